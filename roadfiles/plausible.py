"""Values that can be read but are unlikely to be what they claim, and would give a confident wrong verdict."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from roadfiles import values
from roadfiles.doubts import Doubt, in_use, paste
from roadfiles.lines import Lines
from roadfiles.settings import KM_PER_UNIT, FileSettings
from roadfiles.text import Array, distinct, words
from roadfiles.values import UNKNOWN

_NINES = [10**digits - 1 for digits in range(2, 10)]
_CODES = [*_NINES, *(code - 1 for code in _NINES[1:]), 99.9, 99.99, 99.999, 999.9, 999.99, 9999.9, 8888, 88888, 888888]
_RARE_CODES = [88, 97, 98, 255, 777, 888, 997, 999.999, 7777, 9997, 32767, 65535, 77777, 777777]
_NEGATIVE_CODES = (-1, -9, *(-code for code in _CODES))
_MEDIAN_KM = (0.005, 50.0)
_BUSIEST_AADT = 900_000
_FASTEST = {"mph": 85, "km/h": 160, None: 160}
SAMPLE_ROWS = 200_000  # enough to tell what is usual; every row is then judged against that


class Reading(NamedTuple):
    """A column being parsed, beside the rows as far as they are known."""

    cells: pd.Series
    rows: pd.DataFrame
    settings: FileSettings

    def sample(self, parsed: Array) -> Array:
        """Some of the finite values of the rows in use."""
        step = len(parsed) // SAMPLE_ROWS | 1
        some = parsed[::step][in_use(self.rows)[::step]]
        return some[np.isfinite(some)]


def if_code(column: Reading, wrong: Array) -> str:
    """The setting that would make the wrong cells blank."""
    if not wrong.any():
        return ""
    found, text = distinct(column.cells[wrong & in_use(column.rows)][:1000])
    present = text.take(np.unique(found))
    return "If it is a code for unknown, set:" + paste("missing", [*column.settings.missing, *present[:3]])


def codes(column: Reading, parsed: Array) -> Iterator[Doubt]:
    """A value such as 999 is a code for unknown if it lies far beyond the others, or is heaped among them."""
    sample = column.sample(parsed)
    known = np.array(_CODES + _RARE_CODES).astype(parsed.dtype)
    others = sample[~np.isin(sample, known)]
    if not len(others):
        return
    beyond = parsed[(parsed > others.max()) & in_use(column.rows)]
    largest = beyond[~np.isin(beyond, known)].max(initial=others.max())
    for code in known[np.isin(known, sample) | np.isin(known, beyond)]:
        near = np.unique(others[abs(others - code) < 0.2 * code], return_counts=True)[1]
        is_heaped = code in known[: len(_CODES)] and np.count_nonzero(sample == code) >= 5 * near.max(initial=1)
        is_unround = code % 5 and len(others) > 20 and not (others % 5).any()
        if code > 3 * largest or is_heaped or is_unround:
            wrong, name = parsed == code, np.format_float_positional(code, trim="-")
            yield Doubt(wrong, f"{name}, which stands apart from the other values,", if_code(column, wrong), name)


def codes_among_lengths(column: Reading, km: Array) -> Iterator[Doubt]:
    yield from codes(column, values.numbers(column.cells, column.settings.missing))


def codes_among_counts(column: Reading, counts: Array) -> Iterator[Doubt]:
    """Counts have a long tail, so a busy road may truly have 99, and any one road 88."""
    rows = column.rows
    for doubt in codes(column, counts):
        suspects = doubt.wrong & in_use(rows)
        if np.count_nonzero(suspects) == 1 and counts[suspects][0] < 99:
            continue
        if "aadt" in rows and "km" in rows:
            exposure = np.nan_to_num((rows["aadt"] * rows["km"]).to_numpy()).clip(0)
            others = in_use(rows) & ~suspects & (counts != UNKNOWN)
            if (counts[suspects] * exposure[others].sum() < 4 * exposure[suspects] * counts[others].sum()).all():
                continue
        yield doubt


def negative_codes(column: Reading, parsed: Array) -> Iterator[Doubt]:
    sample = column.sample(parsed)
    negative = sample[sample < 0]
    # Beside nothing above 1, -1 is as likely the low end of a scale.
    if np.isin(negative, _NEGATIVE_CODES).all() and ((negative < -1).any() or (parsed > 1).any()):
        wrong = np.isin(parsed, _NEGATIVE_CODES)
        yield Doubt(wrong, "a negative value that looks like a code", if_code(column, wrong), "negative")


def logarithms(column: Reading, parsed: Array) -> Iterator[Doubt]:
    sample = column.sample(parsed)
    named = re.search(r"\b(ln|log\d*)(a?adt|aadf|traffic|len|km|\b(?! mile| point))|^ln ", words(column.cells.name))
    if named or (len(np.unique(sample[sample < 0])) > 3 and np.mean(sample < 0) > 0.02):
        remedy = "Under 'columns', name the unlogged column."
        yield Doubt(in_use(column.rows), "what look like logarithms", remedy, "not logged")


def low_traffic(column: Reading, aadt: Array) -> Iterator[Doubt]:
    """Quiet roads exist, but not with next to no traffic, nor with an absurd collision rate, once that is known."""
    sample = column.sample(aadt)
    if not (sample > 0).any():
        return
    median, high = np.quantile(sample[sample > 0], [0.5, 0.95])
    if high < 500 and (median < 20 or ("collisions" in column.rows and _rate(column.rows) > 30)):
        remedy = "It may be in thousands, or a logarithm. Under 'columns', 'aadt' must name vehicles a day."
        yield Doubt(aadt > 0, f"an AADT far too low (the median is {median:g} vehicles a day)", remedy, "low")


def _rate(rows: pd.DataFrame) -> float:
    """Collisions per million vehicle-km."""
    vehicle_km = (rows["aadt"] * rows["km"] * rows["years"])[in_use(rows)].sum() * 365
    return float(rows["collisions"][in_use(rows)].sum() / max(vehicle_km, 1) * 1e6)


def high_traffic(column: Reading, aadt: Array) -> Iterator[Doubt]:
    wrong = aadt > _BUSIEST_AADT
    yield Doubt(
        wrong, f"an AADT over {_BUSIEST_AADT:,}", f"It must be vehicles a day. {if_code(column, wrong)}", "high"
    )


def wrong_unit(column: Reading, km: Array) -> Iterator[Doubt]:
    sample = column.sample(km)
    median = np.median(sample[sample > 0]) if (sample > 0).any() else 1.0
    if not _MEDIAN_KM[0] <= median <= _MEDIAN_KM[1]:
        problem = f"implausible lengths (read in {column.settings.length_unit}, the median link is {median:,.4g} km)"
        yield Doubt(km > 0, problem, "Check 'length_unit'.", "unit")


def unlike_lines(rows: pd.DataFrame, lines: Lines, unit: str) -> Iterator[Doubt]:
    """Lengths in step with their lines, but on another scale. Schematic lines are only a little short."""
    drawn = np.flatnonzero(in_use(rows) & (rows["km"] > 0) & (rows["line"] >= 0))
    some = rows.take(drawn[:: len(drawn) // 2000 + 1])
    ratio = (some["km"] / lines.km(some["line"].to_numpy())).dropna()
    low, middle, high = ratio.quantile([0.25, 0.5, 0.75])
    is_far_out = high < 1.25 * low and not 0.75 < middle < 1.33
    is_stretched = high < 1.02 * low and middle > 1.1  # as lengths measured on a web map are
    if len(ratio) < 5 or not (is_far_out or is_stretched):
        return
    fitting = [other for other, km in KM_PER_UNIT.items() if 0.97 < middle * km / KM_PER_UNIT[unit] < 1.15]
    remedy = "To take the lengths from the lines, remove 'length' from 'columns'."
    if fitting:
        remedy += f" If they are in {fitting[0]}, set:\n    length_unit: {fitting[0]}"
    problem = f"lengths that, with 'length_unit' {unit}, are {middle:.3g} times those of the lines,"
    yield Doubt(in_use(rows), problem, remedy, "lines")


def too_fast(column: Reading, speeds: Array) -> Iterator[Doubt]:
    fastest = _FASTEST[column.settings.speed_unit]
    remedy = f"Check 'speed_unit'. {if_code(column, speeds > fastest)}"
    yield Doubt(speeds > fastest, f"a speed limit over {fastest}", remedy, "fast")


def _by_year(column: Reading, parsed: Array) -> pd.Series:
    """A sample of the values in use, indexed by year. It is empty if there are no years."""
    if "year" not in column.rows:
        return pd.Series([], dtype=float)
    step = len(parsed) // SAMPLE_ROWS | 1
    used = in_use(column.rows)[::step]
    return pd.Series(parsed[::step][used], column.rows["year"].to_numpy()[::step][used])


def odd_year(column: Reading, parsed: Array) -> Iterator[Doubt]:
    """One year's file or column may be in another unit."""
    sample = _by_year(column, parsed)
    years = sample[sample > 0].groupby(level=0)
    medians = years.median()[years.size() >= 10]
    if medians.max() > 100 * medians.min():
        low = medians.idxmin()
        problem = f"values in {low} under a hundredth of those in {medians.idxmax()}"
        yield Doubt(column.rows["year"].to_numpy() == low, problem, "Give every year in one unit.", f"year {low}")


def year_of_zeros(column: Reading, counts: Array) -> Iterator[Doubt]:
    """A year may hold zeros for collisions not yet counted."""
    sample = _by_year(column, counts)
    years = (sample[sample != UNKNOWN] > 0).groupby(level=0)
    expected = years.size()[~years.any()] * years.mean()[years.any()].min()
    for year in expected.index[expected >= 20]:
        remedy = f"If the collisions of {year} are not known, list only the other years under 'where'."
        yield Doubt(column.rows["year"].to_numpy() == year, "a year of only zeros", remedy, f"year {year}")


def blanks_for_zeros(column: Reading, counts: Array) -> Iterator[Doubt]:
    """The blanks of some year evidently stand for its zeros. Severities are judged where there are collisions."""
    rows = column.rows
    judged = in_use(rows) & (rows["collisions"].to_numpy() > 0 if "collisions" in rows else True)
    blank = (counts == UNKNOWN) & judged
    lists_zeros = "aadt" in rows or "collisions" in rows  # a Stage 2 collision file does not
    if column.settings.blank_counts or not lists_zeros or not blank.any():
        return
    blank &= np.isnan(values.numbers(column.cells))
    year = rows["year"].to_numpy().clip(0) if "year" in rows else np.zeros(len(rows), np.int16)

    def by_year(mask: Array) -> Array:
        return np.bincount(year[mask & judged], minlength=year.max() + 1)

    blanks, zeros, ones, twos = map(by_year, (blank, counts == 0, counts == 1, counts == 2))
    evident = (by_year((counts > 0) & (counts <= 2)) > 0) & (blanks > 10 * zeros) & ((blanks >= 5) | (zeros.sum() == 0))
    # Any mixture of Poisson counts has at least ones² / (2 × twos) zeros.
    evident |= (blanks > zeros + 20) & (2 * zeros < ones**2 / (2 * twos + 2))
    remedy = "Say in 'blank_counts' what a blank means, with one of:\n    blank_counts: zero\n    blank_counts: unknown"
    yield Doubt(blank & evident[year], "a blank or a dash, where the column has too few zeros,", remedy)
