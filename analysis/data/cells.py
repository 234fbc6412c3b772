"""One file's columns turned into checked values, with errors that name file, column and rows."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from analysis import limits
from analysis.data import numbers
from analysis.data.frame import BLANK, Array
from analysis.errors import InputError, nearest

UNKNOWN = -1  # a blank count or year
_FLAGS = dict.fromkeys(("yes", "y", "true", "1", "1.0"), "yes")
_FLAGS |= dict.fromkeys(("no", "n", "false", "0", "0.0"), "no")


def tidy(label: str) -> str:
    """A label without control characters, invisible marks or uneven spaces."""
    return " ".join(re.sub("[\x00-\x1f\x7f\u200b\ufeff]", " ", unicodedata.normalize("NFC", label)).split())


def spelling_key(text: str) -> str:
    """What is left of a header or label when case, width, spaces, underscores and a full stop do not count."""
    return re.sub(r"[\s_]+|\.$", "", unicodedata.normalize("NFKC", tidy(text))).casefold()


def find_columns(headers: Sequence[str], wanted: Iterable[str], file: str) -> dict[str, int]:
    """The position of each wanted column."""
    positions = {}
    for name in wanted:
        alike = [at for at, header in enumerate(headers) if spelling_key(header) == spelling_key(name)]
        matches = [at for at in alike if headers[at] == name] or alike
        if not matches:
            raise InputError(f"{file} has no column '{name}'. {nearest(name, headers)}")
        if len(matches) > 1:
            raise InputError(f"{file} has {len(matches)} columns called '{name}'. Rename all but one.")
        positions[name] = matches[0]
    return positions


def is_text(column: pa.ChunkedArray) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def as_text(column: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray | pa.Array:
    """Trimmed text, null where blank."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
        if pc.all(pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))).as_py():
            column = column.cast(pa.int64())
    text = pc.utf8_trim(column.cast(pa.string()), ' \t\r\n\u00a0"')
    return pc.if_else(pc.equal(text, ""), None, text) if pc.min(pc.binary_length(text)).as_py() == 0 else text


def distinct(column: pa.ChunkedArray) -> tuple[Array, pa.Array]:
    """Each row's code, and the distinct values as text. A blank is one of the values."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    codes = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])
    return codes, as_text(encoded.chunks[-1].dictionary)


@dataclass
class Cells:
    """The wanted columns of one file, under the names that the settings use for them."""

    file: str
    columns: dict[str, pa.ChunkedArray]
    first_row: int = 1  # as the user's own program would number it
    decimal: str | None = None  # stated by the user, for columns that do not show it
    comma_separated: bool = False
    identifiers: Sequence[str] = ()  # columns that tell rows apart in messages
    ignored: Array | None = None  # a mask of the rows that are not roads
    reread: Callable[[Sequence[str]], "Cells"] | None = None  # for identifiers too large to hold

    def __post_init__(self) -> None:
        self._rows = len(next(iter(self.columns.values())))
        self._parsed: dict[str, Array] = {}

    def __len__(self) -> int:
        return self._rows

    def release(self) -> None:
        """Free the file's columns, but for those that a later message may quote."""
        self.columns = {} if self.reread else {name: self.columns[name] for name in self.identifiers}
        self._parsed = {}

    def refuse(self, wrong: Array, name: str, problem: str, remedy: str = "", also: Sequence[str] = ()) -> None:
        """Stop if any row is `wrong`."""
        if not wrong.any():
            return
        rows = np.flatnonzero(wrong if self.ignored is None else wrong & ~self.ignored)
        if len(rows):
            shown = list(dict.fromkeys([*self.identifiers, *also, name]))
            columns = self.reread(shown).columns if self.reread else self.columns
            examples = "".join(
                f"\n  row {row + self.first_row}: "
                + ", ".join(f"{column} = {columns[column][row].as_py()!r:.60}" for column in shown)
                for row in rows[:4]
            )
            count = f"{len(rows):,} row{'s' * (len(rows) > 1)}"
            raise InputError(f"{self.file}, column '{name}': {problem} in {count}. {remedy}".strip() + examples)

    def numbers(self, name: str, *, whole: bool = False) -> Array:
        """Floats, NaN where blank. `whole` says that three decimal places would be absurd."""
        values = self.parse(name, whole=whole)
        self.refuse(np.isinf(values), name, "a value that is not a number", "Correct it or leave it blank.")
        return values

    def parse(self, name: str, *, whole: bool = False) -> Array:
        """As `numbers`, but infinite where a cell is not a number."""
        column = self.columns[name]
        if is_text(column):
            if name not in self._parsed:
                text = as_text(column)
                decimal = numbers.decimal_mark(text) or self.decimal or self._settle_mark(name, text, whole)
                chunks = [numbers.parse(chunk, decimal) for chunk in text.chunks]
                self._parsed[name] = pa.chunked_array(chunks, pa.float64()).to_numpy()
            return self._parsed[name]
        if pa.types.is_temporal(column.type) or pa.types.is_nested(column.type):
            raise InputError(f"{self.file}, column '{name}': numbers are needed, not {column.type}.")
        return column.cast(pa.float64(), safe=False).to_numpy()

    def _settle_mark(self, name: str, text: pa.ChunkedArray, whole: bool) -> str:
        """The decimal mark of a column that does not show it, from the rest of the file."""
        example = numbers.first_marked(text)
        if example is None:
            return "."
        shown = self._marks_shown or ({"."} if self.comma_separated and (whole or "." in example) else set())
        # Traffic of 7,819 beside a length of 0,43 is more likely thousands in another style than a decimal.
        if len(shown) == 1 and not (whole and min(shown) in example):
            return min(shown)
        raise InputError(
            f"{self.file}, column '{name}': '{example}' could be a decimal or a number of thousands. "
            'Add  decimal: "."  or  decimal: ","  to the settings.'
        )

    @cached_property
    def _marks_shown(self) -> set[str]:
        texts = [as_text(c) for name, c in self.columns.items() if is_text(c) and name not in self.identifiers]
        return {mark for text in texts if (mark := numbers.decimal_mark(text))}

    def counts(self, name: str) -> Array:
        """Whole numbers of collisions, UNKNOWN where blank."""
        return self._whole(name, "count", limits.COUNT, "Give each row's own total, not an average.", np.int32)

    def years(self, name: str) -> Array:
        """Calendar years, UNKNOWN where blank."""
        return self._whole(name, "year", 9999, "The length of a period goes under 'years'.", np.int16)

    def _whole(self, name: str, what: str, most: int, remedy: str, kind: type) -> Array:
        column = self.columns[name]
        if pa.types.is_integer(column.type) and not column.null_count:
            values = column.to_numpy()
        else:
            values = self.numbers(name, whole=True)
            self.refuse(values > np.floor(values), name, f"a fractional {what}", remedy)
        self.refuse(values < 0, name, f"a negative {what}")
        self.refuse(values > most, name, f"a {what} over the limit of {most:,}", remedy)
        return (np.fmax(values, UNKNOWN).clip(max=most) if values.dtype == float else values).astype(kind)

    def periods(self, name: str) -> Array:
        values = self.numbers(name)
        remedy = "A calendar year goes under 'year'; 'years' is how long the row covers."
        self.refuse(values > limits.YEARS, name, f"a period over {limits.YEARS} years", remedy)
        return values

    def speeds(self, name: str) -> Array:
        """Speed limits, NaN where there is none or it is a word such as 'variable'."""
        if is_text(column := self.columns[name]):
            self.columns[name] = pc.replace_substring_regex(column, r"(?i)\s*(mph|km/?h|kph)\s*$", "")
        values = self.parse(name)
        return np.where((values > 0) & (values < 1000), values, np.nan).astype(np.float32)

    def ksi(self, fatal: str, serious: str, total: str) -> Array:
        """Fatal plus serious collisions, UNKNOWN where either is blank."""
        killed, injured, collisions = map(self.counts, (fatal, serious, total))
        excess = (killed.clip(0) + injured.clip(0) > collisions) & (collisions != UNKNOWN)
        problem = f"'{fatal}' plus '{serious}' above '{total}'"
        self.refuse(excess, serious, problem, "They must count collisions, not casualties.", [total, fatal])
        return np.where((killed == UNKNOWN) | (injured == UNKNOWN), UNKNOWN, killed + injured)

    def labels(self, name: str, synonyms: dict[str, str] | None = None) -> pd.Categorical:
        """Categories. Spellings that differ in case or spaces merge under the commonest."""
        codes, spellings = distinct(self.columns[name])
        kept = codes if self.ignored is None else codes[~self.ignored]
        uses = np.bincount(kept, minlength=len(spellings))
        if len(spellings) > 20 * limits.LEVELS:
            raise self._not_a_category(name, len(spellings))
        blank = numbers.is_missing(spellings).to_pylist()
        tidied = [BLANK if gap else tidy(text) for text, gap in zip(spellings.to_pylist(), blank, strict=True)]
        tidied = [(synonyms or {}).get(label.casefold(), label) for label in tidied]
        keys = list(map(spelling_key, tidied))
        ranked = sorted(zip(keys, -uses, tidied, strict=True), reverse=True)
        spelling = dict(sorted({key: label for key, used, label in ranked if used}.items()))
        if len(spelling) > limits.LEVELS or len(spelling) > max(10, len(kept) / 2):
            raise self._not_a_category(name, len(spelling))
        level = {key: code for code, key in enumerate(spelling)}
        recode = np.array([level.get(key, 0) for key in keys], np.int16)
        return pd.Categorical.from_codes(recode[codes], list(spelling.values()) or [BLANK], validate=False)

    def _not_a_category(self, name: str, levels: int) -> InputError:
        return InputError(
            f"{self.file}, column '{name}': {levels:,} different values in {len(self):,} rows look like an id, "
            f"not a category. The limit is {limits.LEVELS} levels, and one for every two rows."
        )

    def flags(self, name: str) -> pd.Categorical:
        return self.labels(name, _FLAGS)

    def covariate(self, name: str) -> Array | pd.Categorical:
        """Numbers if most of the filled cells are numbers, and categories otherwise."""
        if is_text(self.columns[name]):
            values = self.parse(name)
            if np.isinf(values).sum() > np.isfinite(values).sum():
                return self.labels(name, {"true": "yes", "false": "no"})
        elif pa.types.is_boolean(self.columns[name].type):
            return self.flags(name)
        return self.numbers(name)
