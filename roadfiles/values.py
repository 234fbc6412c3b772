"""Columns of cells as numbers, years, positions and names. Each function returns a new array, and refuses nothing."""

import math
import re
from collections.abc import Collection
from difflib import get_close_matches

import numpy as np
import pandas as pd
import pyarrow as pa

from roadfiles import numbers as styles
from roadfiles.doubts import stop_unless_confirmed
from roadfiles.errors import InputError, nearest
from roadfiles.settings import FileSettings
from roadfiles.text import Array, categorical, distinct, value_key

UNKNOWN = -1  # a blank count or year
NOT_A_YEAR = -2
COVID_YEARS = (2020, 2021)
_YEAR_FORMS = (
    r"(?:FY ?|')?(\d{1,2}|[12][,. \xa0\u202f'’]?\d{3})(?:[.,]0+)?",
    r"((?:19|20)\d\d)[01]\d(?:[0-3]\d)?",
    r"\d\d?[-/. ](?:\d\d?(?=[/.])|[a-z]{3,9})[-/. ](\d\d)(?: \d\d?:.*)?",
    r"(?!.*total|.*\d{4}\D+(?:19|20)\d\d\b)(?:.*?\D)??((?:19|20)\d\d)(?:\D.*)?",
)
_SPAN = r"(?i)(?:FY ?)?(\d\d|\d{4}) ?[-–/_] ?(\d\d|\d{4})"
_FOOTNOTE_MARK = r"(?<=\d) ?([*†‡¹²³]+|\[[^]]*\]|\([a-z ]+\d?\))$"
_POST_AND_OFFSET = r"^(?i:km|pk|pr|ch|sta|rp|mp)?\.? ?(\d+) ?\+ ?(\d+)(?:[.,](\d+))?$"


def among(column: pd.Series, values: Collection[str]) -> Array:
    """A mask of the rows that hold one of `values`, however it is spelt."""
    if not (keys := set(map(value_key, values))):
        return np.zeros(len(column), bool)
    codes, text = distinct(column)
    return np.array([value_key(cell) in keys for cell in text.tolist()])[codes]


def is_missing(column: pd.Series, missing: Collection[str] = ()) -> Array:
    """A mask of the cells that are empty, such as NA, or listed under `missing`."""
    codes, text = distinct(column)
    return text.str.lower().isin(styles.MISSING).to_numpy()[codes] | among(column, missing)


def names(column: pd.Series, missing: Collection[str] = ()) -> pd.Series:
    """Text, blank where it is missing, with its categories in alphabetical order."""
    codes, text = distinct(column)
    found = categorical(codes, text.mask(is_missing(text, missing)))
    return pd.Series(found.reorder_categories(found.categories.sort_values()), name=column.name, copy=False)


def numbers(column: pd.Series, missing: Collection[str] = ()) -> Array:
    """Floats: NaN where a cell is missing, and infinite where it is not a number."""
    if column.dtype == "category":
        codes, text = distinct(column)
        return numbers(styles.parse(styles.without_missing(pa.array(text), missing)).to_pandas(), missing)[codes]
    values = column.to_numpy(float)
    unknown = styles.parse(pa.array(missing, pa.string())).to_numpy()
    unknown = unknown[np.isfinite(unknown)]
    return np.where(np.isin(values, unknown), np.nan, values) if len(unknown) else values


def positions(column: pd.Series, unit: str, missing: Collection[str] = ()) -> Array:
    """As `numbers`, for distances along a route in `unit`: 113.887, the post and offset 113+0.887, or chainage."""
    if column.dtype != "category":
        return numbers(column, missing)
    codes, text = distinct(column)
    values = numbers(text.astype("category"), missing)
    odd = np.isinf(values)
    post, whole, decimals = (part for _, part in text[odd].str.extract(_POST_AND_OFFSET).items())
    post, offset = post.astype(float), (whole + "." + decimals.fillna("0")).astype(float)
    if unit == "mi":
        found = (post + offset).where(decimals.notna() | (offset == 0))
    elif unit == "km":  # 12+050 is kilometres and metres
        found = post + offset.where(decimals.notna() & (whole.str.len() < 3), offset / 1000)
    else:  # stations are 100 apart, as in 12+50, or 1000
        found = post * (1000 if (whole.str.len() > 2).any() else 100) + offset
    values = values.copy()
    values[odd] = found.round(9).fillna(np.inf)
    return values[codes]


def years(column: pd.Series, missing: Collection[str] = ()) -> Array:
    """Calendar years, UNKNOWN or NOT_A_YEAR. A financial year counts as the year in which it starts."""
    codes, text = distinct(column)
    found = np.array([_year(cell) for cell in text.tolist()], float)
    found[is_missing(text, missing)] = UNKNOWN
    short, full = (found >= 0) & (found < 100), found[found >= 100]
    calendar = found[short] + np.where(found[short] < 70, 2000, 1900)
    if len(full):  # among whole years, a 0 or a 99 is a code
        found[short] = np.where((calendar >= full.min() - 3) & (calendar <= full.max() + 3), calendar, np.nan)
    elif short.any() and found[short].max() >= (10 if found[short].min() > 1 else 20):  # 1, 2, 3 only count years
        found[short] = calendar
    return np.nan_to_num(found, nan=NOT_A_YEAR).astype(np.int16)[codes]


def is_financial(column: pd.Series) -> bool:
    """Whether the years are written as 2019/20 or FY2019."""
    cells = [re.sub(_FOOTNOTE_MARK, "", cell) for cell in distinct(column)[1].tolist()]
    spans = [cell for cell in cells if re.fullmatch(_SPAN, cell)]
    return any(cell.upper().startswith("FY") for cell in cells) or (bool(spans) and all(map(_is_one_year, spans)))


def _is_one_year(span: str) -> bool:
    first, last = map(int, re.findall(r"\d+", span))
    return (last - first) % 100 == 1


def _year(text: str) -> float:
    """The year of 2019, 19, 2019/20, FY2019 or a date; NaN for anything else, a span of years included."""
    text = re.sub(_FOOTNOTE_MARK, "", text)
    if span := re.fullmatch(_SPAN, text):
        if _is_one_year(text):
            return int(span[1])
        if len(span[1]) == len(span[2]) or min(map(int, span.groups())) > 12:  # so not a year and a month
            return math.nan
    if re.fullmatch(r"[2-5]\d{4}(\.\d+)?", text):  # a spreadsheet's count of days
        return (pd.Timestamp("1899-12-30") + pd.Timedelta(days=float(text))).year
    if re.fullmatch(r"([3-9]|[12]\d)\d{11}", text):  # ArcGIS's milliseconds
        moment = pd.Timestamp(int(text), unit="ms")
        # On the hour or half hour, it is midnight in some time zone.
        return (moment.round("D") if moment == moment.round("30min") else moment).year
    found = (match[1] for form in _YEAR_FORMS if (match := re.fullmatch(form, text, re.IGNORECASE)))
    return float(re.sub(r"\D", "", next(found, "")) or "nan")


def matching(column: pd.Series, values: Collection[str], is_year: bool = False) -> Array:
    """As `among`. In a column of years or dates, 2019 also stands for every date in it."""
    found = among(column, values)
    return found | np.isin(years(column), [int(v) for v in values if v.isdecimal()]) if is_year else found


def selected(
    cells: pd.DataFrame,
    where: dict[str, tuple[str, ...]],
    settings: FileSettings,
    file: str,
    year: str | None = None,
    may_be_absent: bool = False,
) -> Array:
    """A mask of the rows that `where` keeps. A value that no row has is taken for a slip.

    If values `may_be_absent`, as a rare kind of crash may, that is only when a rejected value is much like it.
    """
    keep = np.ones(len(cells), bool)
    for name, wanted in where.items():
        codes, text = distinct(cells[name])
        kept = matching(text, wanted, name == year)
        present = set(map(value_key, text[kept])) | set(map(str, years(text[kept]) if name == year else ()))
        rejected = text[~kept & (text != "")][:1000].tolist()
        if not kept[codes].any():
            hint = nearest("".join(wanted[:1]), rejected)
            raise InputError(f"{file}: 'where' keeps no row, as '{name}' is never {', '.join(wanted)}. {hint}")
        for value in (value for value in wanted if rejected and value_key(value) not in present):
            alike = get_close_matches(value.casefold(), map(str.casefold, rejected), cutoff=0.75)
            if not may_be_absent or (alike and not value.isdecimal()):
                problem = f"{file}: 'where' lists '{value}', but '{name}' is never that. {nearest(value, rejected)}"
                stop_unless_confirmed(settings, f"{problem} Correct it or remove it.", name, value)
        keep &= kept[codes]
    return keep
