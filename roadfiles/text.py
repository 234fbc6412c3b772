"""Text held as categories, so that each distinct value is stored and parsed once, and spellings that count as one."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.api.types import union_categoricals

Array: TypeAlias = NDArray[Any]
Column: TypeAlias = pa.Array | pa.ChunkedArray

COVARIATE, LABEL, DESCRIBE = "covariate:", "label:", "describe:"  # keep users' column names apart from ours
BLANK = "(blank)"  # a level of its own
FLAGS = dict.fromkeys(("yes", "y", "true", "1", "1.0"), "yes") | dict.fromkeys(("no", "n", "false", "0", "0.0"), "no")


def tidy(label: str) -> str:
    """A label without control characters, invisible marks or uneven spaces."""
    return " ".join(re.sub("[\x00-\x1f\x7f\u200b\ufeff]", " ", unicodedata.normalize("NFC", label)).split())


def spelling_key(text: str) -> str:
    """What is left of a header or label when case, width, spaces, underscores and a full stop do not count."""
    return re.sub(r"[\s_]+|\.$", "", unicodedata.normalize("NFKC", tidy(text))).casefold()


def value_key(text: str) -> str:
    """As `spelling_key`, and 2.0 is 2, and 2,5 is 2.5."""
    key = re.sub(r"^(-?\d+),(\d\d?)$", r"\1.\2", spelling_key(text))
    return re.sub(r"^(-?\d+)\.00?$", r"\1", key)


def words(header: str) -> str:
    """A header as lower-case words: 'SegLength_KM' gives 'seg length km'."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header))).casefold()


def is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def as_text(column: Column) -> Column:
    """Trimmed text, null where blank."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
        if pc.all(pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))).as_py():
            column = column.cast(pa.int64())
    text = pc.utf8_trim(column.cast(pa.string()), ' \t\r\n\u00a0"')
    return pc.if_else(pc.equal(text, ""), None, text) if pc.min(pc.binary_length(text)).as_py() == 0 else text


def encoded(chunk: pa.Array) -> pa.DictionaryArray:
    """Codes, as narrow as they can be, into the distinct values. A blank is one of those."""
    if pa.types.is_dictionary(chunk.type):
        chunk = chunk.dictionary_decode()
    coded = pc.dictionary_encode(chunk, null_encoding="encode")
    codes = coded.indices.cast(pa.from_numpy_dtype(np.min_scalar_type(len(coded.dictionary))), safe=False)
    return pa.DictionaryArray.from_arrays(codes, coded.dictionary, safe=False)


def united(chunks: Sequence[pa.DictionaryArray]) -> pa.DictionaryArray:
    """Encoded chunks as one, whose values are trimmed text."""
    chunks = [chunk for chunk in chunks if len(chunk)]
    if not chunks:
        return encoded(pa.array([], pa.string()))
    values = pc.dictionary_encode(pa.chunked_array([chunk.dictionary for chunk in chunks]), null_encoding="encode")
    text = encoded(as_text(values.chunks[-1].dictionary))
    codes = [text.indices.take(own.indices).take(c.indices) for own, c in zip(values.chunks, chunks, strict=True)]
    return pa.DictionaryArray.from_arrays(pa.concat_arrays(codes), text.dictionary, safe=False)


def categorical(codes: Array, values: pa.Array | pd.Series | Sequence[str]) -> pd.Categorical:
    """`values[codes]` as text. The values may repeat, and may be blank."""
    text = pc.dictionary_encode(as_text(values if isinstance(values, pa.Array) else pa.array(values)))
    text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
    recode = text.indices.fill_null(-1).to_numpy().astype(np.min_scalar_type(-len(text.dictionary) - 2))
    return pd.Categorical.from_codes(recode[codes], pd.Index(text.dictionary.to_pandas()), validate=False)


def as_category(column: pd.Series) -> pd.Categorical:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array
    return categorical(*pd.factorize(column, use_na_sentinel=False))


def distinct(column: pd.Series) -> tuple[Array, pd.Series]:
    """Each row's code, and the distinct values as text. The last is "", which the code -1 of a blank picks."""
    values = as_category(column)
    text = pa.chunked_array(pa.array(values.categories, pa.large_string()))
    return values.codes, pd.Series(pd.array(pa.chunked_array([*text.chunks, [""]], text.type), "str"))


def joined(columns: Sequence[pd.Series]) -> pd.Series:
    """One name out of several columns, with spaces between. It is blank if they all are."""
    name = pd.Series(as_category(columns[0]), copy=False)
    for column in columns[1:]:
        (codes, text), (more_codes, more) = distinct(name), distinct(column)
        pair, pairs = pd.factorize(codes.astype(np.int64) % len(text) * len(more) + more_codes % np.int64(len(more)))
        both = text.array.take(pairs // len(more)) + " " + more.array.take(pairs % len(more))
        name = pd.Series(categorical(pair, pd.Series(both)), copy=False)
    return name.rename(", ".join(str(column.name) for column in columns))


def stacked(columns: Sequence[pd.Series]) -> pd.Series:
    """Columns one after another: numbers if they all are, and else text."""
    if len(columns) == 1:
        return columns[0]
    if all(column.dtype != "category" for column in columns):
        return pd.concat(columns, ignore_index=True)
    return pd.Series(union_categoricals([as_category(column) for column in columns]), copy=False)
