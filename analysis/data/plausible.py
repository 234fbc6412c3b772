"""Values that can be read but cannot be what they claim, and would give a confident wrong verdict."""

import re

import numpy as np
import pandas as pd

from analysis.data.cells import IF_CODE, UNKNOWN, Cells, is_confirmed, spelling_key, words
from analysis.errors import InputError
from analysis.frame import COVARIATE, Array, Frame
from analysis.settings import KM_PER_UNIT, Settings, name_of

_FROM_COLLISIONS = (
    *("pct_dark", "pct_urban", "pct_junction", "pct_near_crossing", "mean_speed_limit"),
    *("collision_count", "fatal_count", "serious_count", "slight_count", "casualty_count"),
)
_NINES = [10**digits - 1 for digits in range(2, 10)]
_CODES = [*_NINES, *(code - 1 for code in _NINES[1:]), 99.9, 99.99, 99.999, 999.9, 999.99, 9999.9, 8888, 88888, 888888]
_RARE_CODES = [88, 97, 98, 255, 777, 888, 997, 999.999, 7777, 9997, 32767, 65535, 77777, 777777]
_NEGATIVE_CODES = (-1, -9, *(-code for code in _CODES))
_MEDIAN_KM, _LONGEST_KM = (0.005, 50.0), 2000.0
_BUSIEST_AADT = 900_000
_FASTEST = {"mph": 85, "km/h": 160, None: 160}
_SAMPLE_ROWS = 200_000


def _sample(cells: Cells, values: Array) -> Array:
    step = len(values) // _SAMPLE_ROWS | 1
    values = values[::step][cells.live[::step]]
    return values[np.isfinite(values)]


def refuse_codes(cells: Cells, name: str, values: Array) -> None:
    """A value such as 999 is a code for unknown if it lies far beyond the others, or is heaped among them."""
    sample = _sample(cells, values)
    codes = np.array(_CODES + _RARE_CODES).astype(values.dtype)
    others = sample[~np.isin(sample, codes)]
    if not len(others):
        return
    beyond = values[(values > others.max()) & cells.live]
    largest = beyond[~np.isin(beyond, codes)].max(initial=others.max())
    for code in codes[np.isin(codes, sample) | np.isin(codes, beyond)]:
        near = np.unique(others[abs(others - code) < 0.2 * code], return_counts=True)[1]
        heaped = code in codes[: len(_CODES)] and np.count_nonzero(sample == code) >= 5 * near.max(initial=1)
        unround = code % 5 and len(others) > 20 and not (others % 5).any()
        if code > 3 * largest or heaped or unround:
            cells.doubt(values == code, name, f"{code:.9g}, which stands apart from the other values,", IF_CODE)


def _refuse_logarithms(cells: Cells, name: str, values: Array) -> None:
    sample = _sample(cells, values)
    named = re.search(r"\b(ln|log\d*)(a?adt|aadf|traffic|len|km|\b(?! mile| point))|^ln ", words(name))
    if named or (len(np.unique(sample[sample < 0])) > 3 and np.mean(sample < 0) > 0.02):
        cells.doubt(cells.live, name, "what look like logarithms", "Under 'columns', name the unlogged column.")


def refuse_low_traffic(cells: Cells, name: str, aadt: Array, rate: float = 0) -> None:
    """Quiet roads exist, but not with next to no traffic, nor with an absurd `rate` per million vehicle-km."""
    sample = _sample(cells, aadt)
    median, high = np.quantile(sample[sample > 0], [0.5, 0.95]) if (sample > 0).any() else (np.inf, np.inf)
    if high < 500 and (median < 20 or rate > 30):
        remedy = "It may be in thousands, or a logarithm. Under 'columns', 'aadt' must name vehicles a day."
        cells.doubt(aadt > 0, name, f"an AADT far too low (the median is {median:g} vehicles a day)", remedy)


def collision_rate(cells: Cells, per_row: dict[str, Array]) -> float:
    vehicle_km = per_row["aadt"] * per_row["km"]
    vehicle_km *= per_row["years"]
    used = cells.live & (vehicle_km > 0) & (per_row["collisions"] != UNKNOWN)
    return float(per_row["collisions"].sum(where=used) / max(vehicle_km.sum(where=used), 1) * 1e6 / 365)


def traffic(cells: Cells, name: str) -> Array:
    aadt = cells.numbers(name, whole=True)
    _refuse_logarithms(cells, name, aadt)
    refuse_low_traffic(cells, name, aadt)
    refuse_codes(cells, name, aadt)
    cells.doubt(aadt > _BUSIEST_AADT, name, f"an AADT over {_BUSIEST_AADT:,}", f"It must be vehicles a day. {IF_CODE}")
    return aadt


def kilometres(cells: Cells, name: str) -> Array:
    """Lengths in km, refused if no road network could have them in the stated unit."""
    length, unit = cells.numbers(name), str(cells.settings.length_unit)
    _refuse_logarithms(cells, name, length)
    refuse_codes(cells, name, length)
    km = length * KM_PER_UNIT[unit]
    sample = _sample(cells, km)
    median = np.median(sample[sample > 0]) if (sample > 0).any() else 1.0
    if not _MEDIAN_KM[0] <= median <= _MEDIAN_KM[1]:
        problem = f"implausible lengths (read in {unit}, the median link is {median:,.4g} km long)"
        cells.doubt(km > 0, name, problem, "Check 'length_unit'.")
    cells.refuse(km > _LONGEST_KM, name, f"an implausible length (over {_LONGEST_KM:,.0f} km, read in {unit})", IF_CODE)
    return km


def counts(cells: Cells, name: str, year: Array | None, among: Array | None = None, adjusted: bool = False) -> Array:
    """Counts, refused if the blanks of any year evidently stand for its zeros."""
    values = cells.counts(name, adjusted=adjusted)
    refuse_codes(cells, name, values)
    live = cells.live if among is None else cells.live & among
    blank = (values == UNKNOWN) & live
    if cells.settings.blank_counts is None and blank.any():
        blank &= np.isnan(cells.parse(name, whole=True, codes_too=True))
        group = np.zeros(len(values), np.int16) if year is None else year + 1
        masks = (blank, *(live & (values == count) for count in range(3)), live & (values > 0) & (values <= 2))
        blanks, zeros, ones, twos, few = (np.bincount(group[mask], minlength=group.max() + 1) for mask in masks)
        evident = (few > 0) & (blanks > 10 * zeros) & ((blanks >= 5) | (zeros.sum() == 0))
        # Any mixture of Poisson counts has at least ones² / (2 × twos) zeros.
        evident |= (blanks > zeros + 20) & (2 * zeros < ones**2 / (2 * twos + 2))
        remedy = "Set 'blank_counts' to zero if a blank means none, or to unknown if it means not known."
        cells.refuse(blank & evident[group], name, "a blank or a dash, where the column has too few zeros,", remedy)
    return values


def ksi(cells: Cells, fatal: str, serious: str, total: str, collisions: Array, year: Array | None) -> Array:
    """Fatal plus serious collisions, UNKNOWN where either is blank on a row with collisions."""
    killed = counts(cells, fatal, year, collisions > 0)
    injured = counts(cells, serious, year, collisions > 0, adjusted=True)
    severe = killed.clip(0) + injured.clip(0)
    problem, remedy = f"'{fatal}' plus '{serious}' above '{total}'", "They must count collisions, not casualties."
    excess = (severe > collisions) & (collisions != UNKNOWN)
    excess[excess] = severe[excess] > collisions[excess] + 0.01  # adjusted counts are published rounded
    cells.refuse(excess, serious, problem, remedy, [total, fatal])
    np.minimum(severe, collisions, out=severe)
    severe[((killed == UNKNOWN) | (injured == UNKNOWN)) & (collisions != 0)] = UNKNOWN
    return severe.astype(np.float32 if severe.dtype == float else np.min_scalar_type(-int(severe.max(initial=0)) - 1))


def speeds(cells: Cells, name: str) -> Array:
    values, fastest = cells.speeds(name), _FASTEST[cells.settings.speed_unit]
    refuse_codes(cells, name, values)
    cells.doubt(values > fastest, name, f"a speed limit over {fastest}", f"Check 'speed_unit'. {IF_CODE}")
    return values


def refuse_odd_years(cells: Cells, roles: dict[str, str], per_row: dict[str, Array]) -> None:
    """One year's file or column may be in another unit, or hold zeros for collisions not yet counted."""
    year, step = per_row["year"], len(cells) // _SAMPLE_ROWS | 1
    rows = pd.DataFrame({name: values[::step] for name, values in per_row.items()})[cells.live[::step]]
    for role, name in (("aadt", "aadt"), ("length", "km")):
        years = rows[rows[name] > 0].groupby("year")[name]
        medians = years.median()[years.size() >= 10]
        if medians.max() > 100 * medians.min():
            problem = f"values in {medians.idxmin()} under a hundredth of those in {medians.idxmax()}"
            cells.doubt(year == medians.idxmin(), roles[role], problem, "Give every year in one unit.")
    if "collisions" in roles:
        years = (rows[rows.collisions != UNKNOWN].set_index("year").collisions > 0).groupby("year")
        expected = years.size()[~years.any()] * years.mean()[years.any()].min()
        remedy = "If its collisions are not known, leave the year out with 'where'."
        cells.doubt(np.isin(year, expected.index[expected >= 20]), roles["collisions"], "a year of only zeros", remedy)


def covariates(cells: Cells, names: list[str] | tuple[str, ...]) -> dict[str, Array | pd.Categorical]:
    found = {}
    for name in names:
        found[COVARIATE + name] = values = cells.covariate(name)
        if isinstance(values, np.ndarray):
            refuse_codes(cells, name, values)
            negative = _sample(cells, values)
            negative = negative[negative < 0]
            # Beside nothing above 1, -1 is as likely the low end of a scale.
            if np.isin(negative, _NEGATIVE_CODES).all() and ((negative < -1).any() or (values > 1).any()):
                cells.doubt(np.isin(values, _NEGATIVE_CODES), name, "a negative value that looks like a code", IF_CODE)
    return found


def refuse_outcomes(covariates: tuple[str, ...], outcomes: list[str]) -> None:
    """A predictor computed from the collisions would predict them with hindsight."""
    barred = {spelling_key(name) for name in (*_FROM_COLLISIONS, *outcomes)}
    for name in covariates:
        if spelling_key(name) in barred:
            raise InputError(f"The covariate '{name}' is derived from the collisions, so it cannot predict them.")


def refuse_disguised_outcomes(frame: Frame, settings: Settings) -> None:
    """The same, judged by a covariate's values against each row's collisions and each link's."""
    names = [name for name in settings.predictors if not is_confirmed(name, settings)]
    if not names:
        return
    step = len(frame) // _SAMPLE_ROWS + 1
    frame = frame.take(frame["link"] % step == 0)
    exposure, km = np.exp(frame["log_exposure"] + frame["log_years"]), np.exp(frame["log_km"])
    rows = pd.DataFrame({"count": frame["collisions"], "exposure": exposure, "km": km})
    rows["years"] = np.exp(frame["log_years"])
    for totals in (rows, rows.groupby(frame["link"]).transform("sum")):
        for name in names:
            if sign := _hindsight(pd.Series(frame[COVARIATE + name]), totals):
                raise InputError(
                    f"The covariate '{name}' seems derived from the collisions, so it cannot predict them: {sign}. "
                    "Remove it from 'covariates', or list it under 'confirmed' if it was known without them."
                )


def _hindsight(values: pd.Series, totals: pd.DataFrame) -> str | None:
    free = totals["count"] == 0
    if free.any():
        usual = values[free].value_counts(dropna=False).index[0]
        unusual = values.notna() if pd.isna(usual) else values.notna() & (values != usual)
        bands = pd.qcut(totals.exposure.rank(method="first"), min(20, len(free)), labels=False)
        expected = free.groupby(bands).transform("mean")[unusual].sum()
        if expected >= 20 and free[unusual].sum() <= expected / 100:
            return f"it has one value wherever there is no collision, and departs from it in {unusual.sum():,} rows"
    by_count = values.groupby(totals["count"])
    if by_count.nunique(dropna=False).max() == 1:
        common = by_count.first()[by_count.size() >= 10]
        if ((np.diff(common.index) == 1) & (np.diff(common) != 0)).any():
            return "rows with the same number of collisions always have the same value"
    known = ~free & values.notna()
    if known.sum() >= 30 and values[known].nunique() > 2:
        for per in (1, totals.years, totals.km, totals.km * totals.years, totals.exposure):
            rate = (totals["count"] / per)[known].round(9)
            if rate.nunique() > 2 and abs(rate.rank().corr(values[known].rank())) > 0.995:
                return f"it ranks {known.sum():,} rows as their collisions or collision rates do"
    return None


def refuse_repeated_counts(frame: Frame, settings: Settings) -> None:
    """A period's total, copied onto each of a link's years, would count once for each."""
    counts, name = frame["collisions"], name_of(settings.columns.get("collisions", "collisions"))
    pairs = np.flatnonzero((frame["link"][1:] == frame["link"][:-1]) & ((counts[1:] > 0) | (counts[:-1] > 0)))
    if len(pairs) >= 30 and np.mean(counts[pairs] == counts[pairs + 1]) > 0.95 and not is_confirmed(name, settings):
        raise InputError(
            f"Column '{name}': a link's count is the same in all its years, so it seems to be the whole period's. "
            f"Keep one year with 'where' and set 'years_per_row'. If the counts are yearly, list '{name}' under "
            "'confirmed'."
        )


def refuse_overlap(frame: Frame, name: str) -> None:
    """Yearly rows that each claim several years would make every rate too low."""
    if "year" in frame and frame.span("log_years")[1] > 0:
        periods, gaps = np.exp(frame["log_years"]), np.diff(frame["year"])
        overlap = (np.diff(frame["link"]) == 0) & (gaps > 0) & (gaps < np.minimum(periods[1:], periods[:-1]) - 0.5)
        if overlap.any():
            at = overlap.argmax()
            raise InputError(
                f"{name}: a link has rows for {frame['year'][at]} and {frame['year'][at + 1]} that overlap, since "
                f"each is said to cover {periods[at]:g} years. 'years_per_row' and 'years' are the period of one row."
            )
