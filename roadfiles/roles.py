"""What a column can hold. Tables, Stage 2 folders and rows to predict for are all parsed by this one table of roles."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from roadfiles import limits, plausible, values
from roadfiles.cells import read_cells
from roadfiles.doubts import Doubt, in_use, refuse, with_columns
from roadfiles.formats import MERGED, Table
from roadfiles.plausible import Reading, if_code
from roadfiles.settings import COUNT_ROLES, KM_PER_UNIT, STRATA, FileSettings, Names, listed
from roadfiles.text import BLANK, COVARIATE, FLAGS, LABEL, Array, categorical, distinct, tidy, value_key
from roadfiles.values import NOT_A_YEAR, UNKNOWN

_NUMERIC = (*COUNT_ROLES, "aadt", "length", "years", "speed_limit", "from", "to")
_LONGEST_KM = 2000

Check = Callable[[Reading, Any], Iterator[Doubt]]


class Role(NamedTuple):
    parse: Callable[[Reading], Any]
    faults: Sequence[Check] = ()  # cells that cannot be right
    doubts: Sequence[Check] = ()  # cells that are unlikely beside the rest of a network


def _numbers(column: Reading) -> Array:
    return values.numbers(column.cells, column.settings.missing)


def _km(column: Reading) -> Array:
    factor = KM_PER_UNIT[str(column.settings.length_unit)]
    return _numbers(column) if factor == 1 else _numbers(column) * factor


def _years(column: Reading) -> Array:
    return values.years(column.cells, column.settings.missing)


def _positions(column: Reading) -> Array:
    return values.positions(column.cells, str(column.settings.length_unit), column.settings.missing)


def _route(column: Reading) -> pd.Series:
    return values.names(column.cells, column.settings.missing)


def _label(column: Reading) -> pd.Categorical:
    return categorical(*distinct(column.cells))


def _counts(column: Reading) -> Array:
    """Numbers of collisions, UNKNOWN where blank. They are integers unless some rows in use have fractions."""
    counts = _numbers(column)
    if column.settings.blank_counts == "zero":
        counts = np.where(np.isnan(values.numbers(column.cells)), 0, counts)
    counts = np.where((counts >= 0) & (counts <= limits.COUNT), counts, UNKNOWN)
    whole = counts.astype(np.int32)
    return counts if (in_use(column.rows) & (whole != counts)).any() else whole


def _speeds(column: Reading) -> Array:
    """Speed limits, NaN where there is none or it is a word such as 'variable'."""
    cells = column.cells
    if cells.dtype == "category":
        codes, text = distinct(cells)
        cells = pd.Series(categorical(codes, text.str.replace(r"(?i)\s*(mph|km/?h|kph)\s*$", "", regex=True)))
    speeds = values.numbers(cells, column.settings.missing).astype(np.float32)
    return np.where((speeds > 0) & (speeds < 1000), speeds, np.float32("nan"))


def _levels(column: Reading, synonyms: dict[str, str] | None = None) -> pd.Categorical:
    """The categories of the rows in use. Spellings that differ in case or spaces merge under the commonest."""
    codes, text = distinct(column.cells)
    uses = np.roll(np.bincount(codes[in_use(column.rows)] + 1, minlength=len(text)), -1)  # a blank's code is -1
    if np.count_nonzero(uses) > 20 * limits.LEVELS:  # no spelling could merge so many
        refuse(column.rows, column.cells.to_frame(), [_an_id(column, np.count_nonzero(uses))], column.settings)
    labels = [tidy(label) for label in text.mask(values.is_missing(text, column.settings.missing), BLANK).tolist()]
    labels = [(synonyms or {}).get(label.casefold(), label) for label in labels]
    keys = list(map(value_key, labels))
    commonest_last = sorted(zip(keys, -uses, labels, strict=True), reverse=True)
    spelling = dict(sorted({key: label for key, used, label in commonest_last if used}.items()))
    level = {key: code for code, key in enumerate(spelling)}
    recode = np.array([level.get(key, 0) for key in keys], np.min_scalar_type(-len(level) - 2))
    return pd.Categorical.from_codes(recode[codes], list(spelling.values()) or [BLANK], validate=False)


def _not_numbers(column: Reading, parsed: Array) -> Iterator[Doubt]:
    wrong = np.isinf(parsed)
    yield Doubt(wrong, "a value that is not a number", f"Correct it or leave it blank. {if_code(column, wrong)}")


def _not_counts(column: Reading, parsed: Array) -> Iterator[Doubt]:
    if (parsed != UNKNOWN).all():
        return
    merged = values.among(column.cells, [MERGED])
    yield Doubt(merged, "a count merged over several rows", "Give each row its own count.")
    counts = _numbers(column)
    yield from _not_numbers(column, counts)
    yield Doubt(counts < 0, "a negative count", if_code(column, counts < 0))
    vast = counts > limits.COUNT
    yield Doubt(vast, f"a count over the limit of {limits.COUNT:,}", if_code(column, vast))


def _fractions(column: Reading, counts: Array) -> Iterator[Doubt]:
    if counts.dtype == float:
        yield Doubt(counts % 1 > 0, "a fractional count", "Give each row's own total, not an average.")


def _not_years(column: Reading, year: Array) -> Iterator[Doubt]:
    wrong, remedy = (
        year == NOT_A_YEAR,
        "Write it as 2019, 2019/20 or a date. The length of a period goes under 'years'.",
    )
    yield Doubt(wrong, "a value that is not a year", f"{remedy} {if_code(column, wrong)}")


def _not_periods(column: Reading, years: Array) -> Iterator[Doubt]:
    remedy = "A calendar year goes under 'year'; 'years' is how long the row covers."
    yield Doubt(years > limits.YEARS, f"a period over {limits.YEARS} years", remedy)


def _not_positions(column: Reading, parsed: Array) -> Iterator[Doubt]:
    wrong, remedy = np.isinf(parsed), "Write it in 'length_unit' as 113.887 or 113+0.887, or as chainage: 12+050."
    yield Doubt(wrong, "a position that is not a number", f"{remedy} {if_code(column, wrong)}")


def _too_long(column: Reading, km: Array) -> Iterator[Doubt]:
    problem = f"an implausible length (over {_LONGEST_KM:,} km, read in {column.settings.length_unit})"
    yield Doubt(km > _LONGEST_KM, problem, f"Check 'length_unit'. {if_code(column, km > _LONGEST_KM)}")


def _too_many_levels(column: Reading, levels: pd.Categorical) -> Iterator[Doubt]:
    if len(levels.categories) > min(limits.LEVELS, max(10, np.count_nonzero(in_use(column.rows)) / 2)):
        yield _an_id(column, len(levels.categories))


def _an_id(column: Reading, levels: Any) -> Doubt:
    remedy = f"The limit is {limits.LEVELS} levels, and one for every two rows."
    return Doubt(in_use(column.rows), f"{levels:,} different values, which look like an id and not a category,", remedy)


_CATEGORY = Role(_levels, [], [_too_many_levels])
_FLAG = Role(lambda column: _levels(column, FLAGS), [], [_too_many_levels])
_WORDS = Role(lambda column: _levels(column, {"true": "yes", "false": "no"}), [], [_too_many_levels])
_POSITION = Role(_positions, [_not_positions])
_MEASURE = Role(_numbers, [_not_numbers], [plausible.codes, plausible.negative_codes])
_OF_COUNTS = [plausible.codes_among_counts, plausible.blanks_for_zeros]

# In this order, since a role's doubts may consult those above it.
ROLES = {
    "year": Role(_years, [_not_years]),
    "years": Role(_numbers, [_not_numbers, _not_periods]),
    "aadt": Role(
        _numbers,
        [_not_numbers],
        [plausible.logarithms, plausible.low_traffic, plausible.codes, plausible.high_traffic, plausible.odd_year],
    ),
    "length": Role(
        _km,
        [_not_numbers, _too_long],
        [plausible.logarithms, plausible.codes_among_lengths, plausible.wrong_unit, plausible.odd_year],
    ),
    "collisions": Role(_counts, [_not_counts, _fractions], [*_OF_COUNTS, plausible.year_of_zeros]),
    "fatal": Role(_counts, [_not_counts, _fractions], _OF_COUNTS),
    "serious": Role(_counts, [_not_counts], _OF_COUNTS),
    "speed_limit": Role(_speeds, [], [plausible.codes, plausible.too_fast]),
    **{role: _FLAG if role.startswith("is_") else _CATEGORY for role in STRATA},
    "route": Role(_route),
    "from": _POSITION,
    "to": _POSITION,
}


def read_roles(
    tables: Sequence[Table], headers: Mapping[str, Names], also: Iterable[str], settings: FileSettings
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cells of these roles, covariates and labels, with some further columns as text, and their rows."""

    def of(roles: Iterable[str]) -> list[str]:
        return [header for role in roles for header in listed(headers.get(role, ()))]

    numeric = [*_NUMERIC, *(COVARIATE + name for name in settings.predictors if name not in settings.categories)]
    # A footnote's text is listed from the first column read.
    texts = of(sorted((role for role in headers if role not in numeric), key=lambda role: role != "link"))
    return read_cells(tables, settings, [*texts, *also], of(numeric), of(["aadt", *COUNT_ROLES]), of(COUNT_ROLES))


def parse_roles(
    cells: pd.DataFrame,
    rows: pd.DataFrame,
    headers: dict[str, str],
    settings: FileSettings,
    identifiers: Sequence[str] = (),
    is_network: bool = True,
) -> pd.DataFrame:
    """`rows` with a column for each role, covariate and label that `headers` finds in `cells`.

    Messages quote the `identifiers`. Rows that are no network, as those to predict for, raise no doubts.
    """
    for name in [*(role for role in ROLES if role in headers), *(name for name in headers if ":" in name)]:
        column = Reading(cells[headers[name]], rows, settings)
        role = ROLES.get(name) or _own_role(name, column, is_network)
        parsed = role.parse(column)
        checks = [*role.faults, *(role.doubts if is_network else ())]
        for doubt in chain.from_iterable(check(column, parsed) for check in checks):
            if doubt.wrong.any():
                refuse(rows, cells[[*identifiers, headers[name]]], [doubt], settings)
        rows = with_columns(rows, {"km" if name == "length" else name: parsed})
    if "fatal" in rows and "serious" in rows:
        names = [headers[role] for role in ("collisions", "fatal", "serious")]
        rows = _with_ksi(rows, cells[[*identifiers, *names]], settings)
    else:
        rows = rows.drop(columns=["fatal", "serious"], errors="ignore")
    if "from" in headers:
        ends = rows["from"].to_numpy(), rows["to"].to_numpy()
        known = np.isfinite(ends[0]) & np.isfinite(ends[1])
        ordered = {"from": np.minimum(*ends), "to": np.maximum(*ends)}
        rows = with_columns(rows, {end: np.where(known, place, np.nan) for end, place in ordered.items()})
    return rows


def own_headers(settings: FileSettings) -> dict[str, str]:
    """The covariates and labels, as `parse_roles` takes them."""
    return {COVARIATE + name: name for name in settings.predictors} | {LABEL + name: name for name in settings.labels}


def _own_role(name: str, column: Reading, is_network: bool) -> Role:
    """A covariate is a measure if most of its filled cells are numbers and it is not among `categories`."""
    if name.startswith(LABEL):
        return Role(_label)
    if column.cells.name in column.settings.categories:
        return _CATEGORY
    if is_network and column.cells.dtype == "category":
        numbers = _numbers(column)
        if np.isinf(numbers).sum() > np.isfinite(numbers).sum():
            return _WORDS
    return _MEASURE


def _with_ksi(rows: pd.DataFrame, shown: pd.DataFrame, settings: FileSettings) -> pd.DataFrame:
    """`ksi` in place of `serious`. It is UNKNOWN where either severity is blank on a row with collisions."""
    collisions, fatal, serious = (rows[role].to_numpy() for role in COUNT_ROLES)
    ksi = fatal.clip(0) + serious.clip(0)
    excess = (ksi > collisions) & (collisions != UNKNOWN)
    excess[excess] = ksi[excess] > collisions[excess] + 0.01  # adjusted counts are published rounded
    problem = "'{1}' plus '{2}' above '{0}'".format(*shown.columns[-3:])
    refuse(rows, shown, [Doubt(excess, problem, "They must count collisions, not casualties.")], settings)
    np.minimum(ksi, collisions, out=ksi)
    ksi[((fatal == UNKNOWN) | (serious == UNKNOWN)) & (collisions != 0)] = UNKNOWN
    ksi = ksi.astype(np.float32 if ksi.dtype == float else np.min_scalar_type(-int(ksi.max(initial=0)) - 1))
    return with_columns(rows.drop(columns="serious"), {"ksi": ksi, "fatal": fatal.clip(0, 2**15 - 1).astype(np.int16)})
