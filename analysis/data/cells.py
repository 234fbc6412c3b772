"""A table's columns turned into checked values, with errors that name file, column and rows."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from analysis import limits
from analysis.data import numbers
from analysis.data.columns import Column, as_text, distinct, is_text
from analysis.errors import InputError, nearest
from analysis.frame import BLANK, Array
from analysis.settings import Settings

GIVEN_YEAR = "year in the settings"  # the column made for files or columns that are each one year
UNKNOWN = -1  # a blank count or year
FLAGS = dict.fromkeys(("yes", "y", "true", "1", "1.0"), "yes") | dict.fromkeys(("no", "n", "false", "0", "0.0"), "no")
IF_CODE = "If it is a code for unknown, list it under 'missing'."


def tidy(label: str) -> str:
    """A label without control characters, invisible marks or uneven spaces."""
    return " ".join(re.sub("[\x00-\x1f\x7f\u200b\ufeff]", " ", unicodedata.normalize("NFC", label)).split())


def spelling_key(text: str) -> str:
    """What is left of a header or label when case, width, spaces, underscores and a full stop do not count."""
    return re.sub(r"[\s_]+|\.$", "", unicodedata.normalize("NFKC", tidy(text))).casefold()


def value_key(text: str) -> str:
    """As `spelling_key`, and 2.0 is 2."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", spelling_key(text))


def _is_among(text: pa.Array, values: Iterable[str]) -> Array:
    if not (keys := set(map(value_key, values))):
        return np.zeros(len(text), bool)
    return np.array([value_key(cell or "") in keys for cell in text.to_pylist()], bool)


def words(header: str) -> str:
    """A header as lower-case words: 'SegLength_KM' gives 'seg length km'."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header))).casefold()


def is_confirmed(name: str, settings: Settings) -> bool:
    return spelling_key(name) in map(spelling_key, settings.confirmed)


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


@dataclass(frozen=True)
class Origin:
    """Where rows came from: runs of consecutive rows, each with its file, its size and its first row's number."""

    runs: list[tuple[str, int, int]]

    def locate(self, rows: Array) -> tuple[pd.Categorical, Array]:
        """The file of each row, and its number as the user's own program would show it."""
        files, sizes, firsts = zip(*self.runs, strict=True)
        run = np.searchsorted(np.cumsum(sizes), rows, side="right")
        return pd.Categorical(files)[run], rows + (firsts - (np.cumsum(sizes) - sizes))[run]


@dataclass
class Cells:
    """The wanted columns of a table, under the names that the settings use for them."""

    file: str
    columns: dict[str, Column]
    origin: Origin
    comma_separated: bool = False
    merged: dict[str, Array] = field(default_factory=dict)  # masks of the rows that share a workbook's cell
    reread: Callable[[Sequence[str]], "Cells"] | None = None  # for identifiers too large to hold
    settings: Settings = field(default_factory=Settings)
    identifiers: Sequence[str] = ()  # columns that tell rows apart in messages

    def __post_init__(self) -> None:
        self.fault = np.zeros(sum(size for _, size, _ in self.origin.runs), np.int8)  # 0, or 1 + a place in `reasons`
        self.reasons: list[str] = []

    def __len__(self) -> int:
        return len(self.fault)

    @property
    def live(self) -> Array:
        return self.fault == 0

    def leave_out(self, rows: Array, reason: str) -> None:
        """Set rows aside under their first fault. Nothing further in them is refused."""
        if rows.any():
            if reason not in self.reasons:
                self.reasons.append(reason)
            self.fault[rows & self.live] = self.reasons.index(reason) + 1

    def release(self) -> None:
        """Free the file's columns, but for those that a later message may quote."""
        self.columns = {} if self.reread else {name: self.columns[name] for name in self.identifiers}
        pa.default_memory_pool().release_unused()

    def refuse(self, wrong: Array, name: str, problem: str, remedy: str = "", also: Sequence[str] = ()) -> None:
        """Stop if any row in use is `wrong`."""
        if not wrong.any() or not len(rows := np.flatnonzero(wrong & self.live)):
            return
        shown = list(dict.fromkeys([*self.identifiers, *also, name]))
        columns = self.reread(shown).columns if self.reread else self.columns
        count = "1 row" if len(rows) == 1 else f"{len(rows):,} rows"
        lines = [f"{self.file}, column '{name}': {problem} in {count}. {remedy}".strip()]
        for row, place in zip(rows[:4], self.row_names(rows[:4]).to_pylist(), strict=True):
            lines.append(f"{place}: " + ", ".join(f"{c} = {columns[c][row].as_py()!r:.60}" for c in shown))
        raise InputError("\n  ".join(lines))

    def doubt(self, wrong: Array, name: str, problem: str, remedy: str) -> None:
        """As `refuse`, for values that are unlikely but that the user may vouch for."""
        if not is_confirmed(name, self.settings):
            self.refuse(wrong, name, problem, f"{remedy} If the values are right, list '{name}' under 'confirmed'.")

    def row_names(self, rows: Array) -> pa.Array:
        files, places = self.origin.locate(rows)
        prefixes = [f"{file}, row " for file in files.categories] if len(files.categories) > 1 else ["row "]
        return pc.binary_join_element_wise(pa.array(prefixes).take(files.codes), as_text(pa.array(places)), "")

    def is_blank(self, name: str) -> Array:
        if not is_text(column := self.columns[name]):
            return pc.is_null(column, nan_is_null=True).to_numpy(zero_copy_only=False)
        codes, text = distinct(column)
        return text.is_null().to_numpy(zero_copy_only=False)[codes]

    def filled(self) -> Array:
        """How many of each row's own cells hold something."""
        return sum((~self.is_blank(name) for name in self.columns if name != GIVEN_YEAR), np.zeros(len(self), np.uint8))

    def among(self, name: str, values: Iterable[str]) -> Array:
        """A mask of the rows that hold one of `values`, however it is spelt."""
        codes, text = distinct(self.columns[name])
        return _is_among(text, values)[codes]

    def selected(self, where: dict[str, tuple[str, ...]], year: str | None = None) -> Array:
        """A mask of the rows that `where` keeps. A condition that no row meets is taken for a slip."""
        keep = np.ones(len(self), bool)
        for name, values in where.items():
            found = self.among(name, values)
            if year and spelling_key(name) == spelling_key(year):
                found |= np.isin(self.years(name, strict=False), [int(v) for v in values if v.isdecimal()])
            if not found.any():
                hint = nearest("".join(values[:1]), distinct(self.columns[name])[1][:1000].to_pylist())
                raise InputError(f"{self.file}: 'where' keeps no row, as '{name}' is never {', '.join(values)}. {hint}")
            keep &= found
        return keep

    def text(self, name: str) -> pd.Categorical:
        """A column as text, NaN where blank, with its values in alphabetical order."""
        codes, text = distinct(self.columns[name])
        order = pc.sort_indices(text).to_numpy()  # a blank comes last
        recode = np.where(text.is_null(), -1, np.argsort(order)).astype(np.int32)
        return pd.Categorical.from_codes(recode[codes], pd.Index(text.take(order).drop_null().to_pandas()))

    def numbers(self, name: str, *, whole: bool = False) -> Array:
        """Floats, NaN where blank. `whole` says that three decimal places would be absurd."""
        values = self.parse(name, whole=whole)
        self.refuse(np.isinf(values), name, "a value that is not a number", f"Correct it or leave it blank. {IF_CODE}")
        return values

    def parse(self, name: str, *, whole: bool = False, codes_too: bool = False) -> Array:
        """As `numbers`, but infinite where a cell is not a number."""
        column, missing = self.columns[name], pa.array(() if codes_too else self.settings.missing, pa.string())
        if pa.types.is_temporal(column.type) or pa.types.is_nested(column.type):
            raise InputError(f"{self.file}, column '{name}': numbers are needed, not {column.type}.")
        codes: Array | slice = slice(None)
        if is_text(column):
            codes, text = distinct(column)
            decimal = numbers.decimal_mark(text) or self.settings.decimal or self._settle_mark(name, text, whole)
            listed = pc.is_in(pc.utf8_lower(text), pc.utf8_lower(missing))
            column = numbers.parse(pc.if_else(listed, None, text), decimal)
        values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if pa.types.is_float64(self.columns[name].type):
            self.columns[name] = pa.array(values)  # shared with the values, so that the file's copy can go
            pa.default_memory_pool().release_unused()
        if len(missing):
            coded = numbers.parse(missing, ".").to_numpy(zero_copy_only=False)
            values = np.where(np.isin(values, coded[np.isfinite(coded)]), np.nan, values)
        return values[codes]

    def _settle_mark(self, name: str, text: pa.Array, whole: bool) -> str:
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
        texts = [distinct(c)[1] for name, c in self.columns.items() if is_text(c) and name not in self.identifiers]
        return {mark for text in texts if (mark := numbers.decimal_mark(text))}

    def counts(self, name: str, *, adjusted: bool = False) -> Array:
        """Numbers of collisions, UNKNOWN where blank. Only `adjusted` ones may be fractional."""
        if name in self.merged:
            self.refuse(self.merged[name], name, "a count merged over several rows", "Give each row its own count.")
        values, remedy = self.numbers(name, whole=True), "Give each row's own total, not an average."
        fractional = values > np.floor(values)
        if not adjusted:
            self.refuse(fractional, name, "a fractional count", remedy)
        self.refuse(values < 0, name, "a negative count", IF_CODE)
        self.refuse(values > limits.COUNT, name, f"a count over the limit of {limits.COUNT:,}", IF_CODE)
        if self.settings.blank_counts == "zero":
            values = np.where(np.isnan(self.parse(name, whole=True, codes_too=True)), 0, values)
        values = np.fmax(values, UNKNOWN)
        values[values > limits.COUNT] = UNKNOWN
        return values if adjusted and fractional.any() else values.astype(np.int32)

    def years(self, name: str, *, strict: bool = True) -> Array:
        """Calendar years, UNKNOWN where blank. A financial year counts as the year in which it starts."""
        codes, text = distinct(self.columns[name])
        found = np.array([numbers.year(cell or "") for cell in text.to_pylist()], float)
        found[self.is_missing(text)] = UNKNOWN
        short, full = (found >= 0) & (found < 100), found[found >= 100]
        calendar = found[short] + np.where(found[short] < 70, 2000, 1900)
        if len(full):  # among whole years, a 0 or a 99 is a code
            found[short] = np.where((calendar >= full.min() - 3) & (calendar <= full.max() + 3), calendar, np.nan)
        elif short.any() and found[short].max() >= (10 if found[short].min() > 1 else 20):  # 1, 2, 3 only count years
            found[short] = calendar
        if strict and np.isnan(found).any():
            remedy = f"Write it as 2019, 2019/20 or a date. The length of a period goes under 'years'. {IF_CODE}"
            self.refuse(np.isnan(found)[codes], name, "a value that is not a year", remedy)
        return np.nan_to_num(found, nan=UNKNOWN).astype(np.int16)[codes]

    def is_missing(self, text: pa.Array) -> Array:
        return _is_among(text, self.settings.missing) | np.asarray(numbers.is_missing(text))

    def periods(self, name: str) -> Array:
        values = self.numbers(name)
        remedy = "A calendar year goes under 'year'; 'years' is how long the row covers."
        self.refuse(values > limits.YEARS, name, f"a period over {limits.YEARS} years", remedy)
        return values

    def positions(self, name: str) -> Array:
        """Distances along a route or coordinates, NaN where blank or on a row that is left out for its text."""
        return np.nan_to_num(self.numbers(name), nan=np.nan, posinf=np.nan, neginf=np.nan)

    def speeds(self, name: str) -> Array:
        """Speed limits, NaN where there is none or it is a word such as 'variable'."""
        if is_text(self.columns[name]):
            codes, text = distinct(self.columns[name])
            bare = pc.replace_substring_regex(text, r"(?i)\s*(mph|km/?h|kph)\s*$", "")
            self.columns[name] = pa.DictionaryArray.from_arrays(codes, bare)
        values = self.parse(name).astype(np.float32)
        values[(values <= 0) | (values >= 1000)] = np.nan
        return values

    def labels(self, name: str, synonyms: dict[str, str] | None = None) -> pd.Categorical:
        """Categories. Spellings that differ in case or spaces merge under the commonest."""
        codes, spellings = distinct(self.columns[name])
        kept = codes[self.live]
        uses = np.bincount(kept, minlength=len(spellings))
        if np.count_nonzero(uses) > 20 * limits.LEVELS:
            raise self._not_a_category(name, int(np.count_nonzero(uses)))
        gaps = self.is_missing(spellings)
        tidied = [BLANK if gap else tidy(text) for text, gap in zip(spellings.to_pylist(), gaps, strict=True)]
        tidied = [(synonyms or {}).get(label.casefold(), label) for label in tidied]
        keys = list(map(value_key, tidied))
        ranked = sorted(zip(keys, -uses, tidied, strict=True), reverse=True)
        spelling = dict(sorted({key: label for key, used, label in ranked if used}.items()))
        if len(spelling) > limits.LEVELS or len(spelling) > max(10, len(kept) / 2):
            raise self._not_a_category(name, len(spelling))
        level = {key: code for code, key in enumerate(spelling)}
        recode = np.array([level.get(key, 0) for key in keys], np.min_scalar_type(-len(level) - 2))
        return pd.Categorical.from_codes(recode[codes], list(spelling.values()) or [BLANK], validate=False)

    def _not_a_category(self, name: str, levels: int) -> InputError:
        return InputError(
            f"{self.file}, column '{name}': {levels:,} different values in {len(self):,} rows look like an id, "
            f"not a category. The limit is {limits.LEVELS} levels, and one for every two rows."
        )

    def covariate(self, name: str) -> Array | pd.Categorical:
        """Numbers if most of the filled cells are numbers and it is not among `categories`."""
        if name in self.settings.categories:
            return self.labels(name)
        if pa.types.is_boolean(self.columns[name].type):
            return self.labels(name, FLAGS)
        if is_text(self.columns[name]):
            values = self.parse(name)
            if np.isinf(values).sum() > np.isfinite(values).sum():
                return self.labels(name, {"true": "yes", "false": "no"})
        return self.numbers(name)
