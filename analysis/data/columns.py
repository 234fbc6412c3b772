"""Arrow columns held as small codes into their distinct values, so that text is stored and parsed once."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from analysis.frame import Array

Column: TypeAlias = pa.Array | pa.ChunkedArray


def is_text(column: Column) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def as_text(column: Column) -> Column:
    """Trimmed text, null where blank."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
        if pc.all(pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))).as_py():
            column = column.cast(pa.int64())
    text = pc.utf8_trim(column.cast(pa.string()), ' \t\r\n\u00a0"')
    return pc.if_else(pc.equal(text, ""), None, text) if pc.min(pc.binary_length(text)).as_py() == 0 else text


def coded(column: Column) -> pa.DictionaryArray:
    """The column as text. A blank is one of the distinct values, and the codes are as narrow as they can be."""
    if isinstance(column, pa.DictionaryArray) and pa.types.is_unsigned_integer(column.type.index_type):
        return column
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    return stacked([pc.dictionary_encode(chunk, null_encoding="encode") for chunk in chunks])


def stacked(parts: Sequence[pa.DictionaryArray]) -> pa.DictionaryArray:
    """Coded columns, one after another."""
    parts = [part for part in parts if len(part)]
    if not parts:
        return pa.DictionaryArray.from_arrays(np.empty(0, np.uint8), pa.array([], pa.string()))
    values = pc.dictionary_encode(pa.chunked_array([part.dictionary for part in parts]), null_encoding="encode").chunks
    text = pc.dictionary_encode(as_text(values[-1].dictionary), null_encoding="encode")
    recode = text.indices.to_numpy().astype(np.min_scalar_type(len(text.dictionary)))
    own = zip(values, parts, strict=True)
    codes = np.concatenate([recode[value.indices.to_numpy()][part.indices.to_numpy()] for value, part in own])
    return pa.DictionaryArray.from_arrays(codes, text.dictionary, safe=False)


def distinct(column: Column) -> tuple[Array, pa.Array]:
    """Each row's code, and the distinct values as text."""
    column = coded(column)
    return column.indices.to_numpy(), column.dictionary


def joined(columns: Sequence[Column]) -> tuple[Array, pa.Array]:
    """As `distinct`, for a name that several columns make. It is blank if they all are."""
    codes, text = distinct(columns[0])
    for column in columns[1:]:
        more_codes, more = distinct(column)
        codes, pairs = pd.factorize(codes.astype(np.int64) * len(more) + more_codes)
        left, right = text.take(pairs // len(more)), more.take(pairs % len(more))
        both = pc.binary_join_element_wise(left, right, " ", null_handling="replace")
        codes, text = distinct(stacked([pa.DictionaryArray.from_arrays(codes, both)]))
    return codes, text
