"""From the checked columns of any source to an ordered frame and an account of what was left out."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from analysis import limits, parallel
from analysis.data.cells import UNKNOWN, Cells, spelling_key
from analysis.data.frame import COVARIATE, Array, Frame, is_uniform, run_starts
from analysis.data.ids import natural_order
from analysis.errors import InputError

COVID_YEARS = (2020, 2021)
STRATA = ("road_class", "form_of_way", "is_trunk", "is_primary")
_FROM_COLLISIONS = (
    *("pct_dark", "pct_urban", "pct_junction", "pct_near_crossing", "mean_speed_limit"),
    *("collision_count", "fatal_count", "serious_count", "slight_count", "casualty_count"),
)
_PLAUSIBLE_MEDIAN_KM = (0.005, 50.0)
_LONGEST_KM = 2000.0
_ROW_BITS, _YEAR_BITS = 27, 8  # enough for limits.ROWS and limits.YEARS

Values: TypeAlias = Array | pd.Categorical


@dataclass(frozen=True)
class Exclusion:
    reason: str
    rows: int
    collisions: int


@dataclass(frozen=True)
class Account:
    """What was read, what is used and what was left out."""

    source: str
    simulated: bool
    rows: int
    links: int
    collisions: int
    zeros: int
    years: tuple[int, ...]
    periods: tuple[float, float]  # the shortest and longest that a row covers, in years
    speed_unit: str | None
    exclusions: tuple[Exclusion, ...]

    @property
    def rows_excluded(self) -> int:
        return sum(exclusion.rows for exclusion in self.exclusions)

    @property
    def collisions_excluded(self) -> int:
        return sum(exclusion.collisions for exclusion in self.exclusions)


@dataclass(frozen=True)
class Network:
    frame: Frame
    ids: pa.Array  # the user's id of each link number
    account: Account


@dataclass
class Source:
    """What a reader hands over: collisions, aadt, km and years, and any optional columns."""

    name: str
    cells: Cells  # of the file that supplies the rows
    ids: pa.Array
    link: Array  # each row's position in `ids`
    per_row: dict[str, Any]  # of Values
    per_link: dict[str, Any] = field(default_factory=dict)
    unusable: dict[str, Array] = field(default_factory=dict)  # masks of rows with no link, by reason
    exclusions: list[Exclusion] = field(default_factory=list)
    simulated: bool = False
    speed_unit: str | None = None


def refuse_outcomes(covariates: tuple[str, ...], outcomes: list[str]) -> None:
    """A predictor computed from the collisions would predict them with hindsight."""
    barred = {spelling_key(name) for name in (*_FROM_COLLISIONS, *outcomes)}
    for name in covariates:
        if spelling_key(name) in barred:
            raise InputError(f"The covariate '{name}' is derived from the collisions, so it cannot predict them.")


def checked_km(cells: Cells, name: str, unit: str, km_per_unit: float) -> Array:
    """Lengths in km, refused if no road network could have them in the stated unit."""
    km = cells.numbers(name) * km_per_unit
    usable = km[km > 0 if cells.ignored is None else (km > 0) & ~cells.ignored]
    median = np.median(usable[:: len(usable) // 100_000 + 1]) if len(usable) else 1.0
    if not _PLAUSIBLE_MEDIAN_KM[0] <= median <= _PLAUSIBLE_MEDIAN_KM[1]:
        raise InputError(
            f"{cells.file}, column '{name}': read in {unit}, the median link is {median:,.4g} km long, "
            "which is implausible. Check the length unit ('length_unit')."
        )
    cells.refuse(km > _LONGEST_KM, name, f"an implausible length (over {_LONGEST_KM:,.0f} km, read in {unit})")
    return km


def assemble(source: Source) -> Network:
    """Exclude unusable rows and order the rest by kind of road, link and year."""
    every = source.per_row | source.per_link
    levels = {name: tuple(v.categories) for name, v in every.items() if isinstance(v, pd.Categorical)}
    limits.enforce(sum(map(len, levels.values())), limits.LEVELS_IN_ALL, f"{source.name}: category levels")
    del every
    link_order, keep = parallel.together(lambda: _link_order(source, levels), lambda: _usable(source))
    order, rank = _row_order(source, link_order, keep)
    starts = run_starts(rank)
    links, sizes = link_order[rank[starts]], np.diff(starts, append=len(order))
    numbers = np.repeat(np.arange(len(starts), dtype=np.int32), sizes)
    del rank

    def gather(name: str) -> Array:
        # Popping frees each column as its ordered copy is made.
        per_row = name in source.per_row
        values = (source.per_row if per_row else source.per_link).pop(name)
        values = values.codes if isinstance(values, pd.Categorical) else values
        logged = np.log if name in ("aadt", "km", "years") else lambda same: same
        if is_uniform(values):
            return np.broadcast_to(logged(values[0]), len(order))
        return logged(values.take(order)) if per_row else logged(values[links]).repeat(sizes)

    names = [*source.per_row, *source.per_link]
    renamed = [f"log_{name}" if name in ("aadt", "km", "years") else name for name in names]
    columns = {"link": numbers} | dict(zip(renamed, parallel.each(gather, names), strict=True))
    years = _add_time(columns, levels)
    _zero_one_as_flags(columns, levels)
    frame = Frame(columns, levels, len(starts))
    _refuse_overlap(frame, source.name)
    zeros = len(frame) - np.count_nonzero(frame["collisions"])
    shortest, longest = np.exp(frame.span("log_years")).round(6).tolist()
    account = Account(
        source=source.name,
        simulated=source.simulated,
        rows=len(frame),
        links=len(starts),
        collisions=frame.collisions,
        zeros=int(zeros),
        years=years,
        periods=(shortest, longest),
        speed_unit=source.speed_unit,
        exclusions=tuple(e for e in source.exclusions if e.rows or e.collisions),
    )
    return Network(frame, source.ids.take(links), account)


def _usable(source: Source) -> Array:
    """A mask of the rows to keep. Each of the others is counted under its first fault."""

    def rows_where(name: str, test: np.ufunc, *against: float) -> Array:
        if name in source.per_row:
            return test(source.per_row[name], *against)
        return test(source.per_link[name], *against)[source.link]

    faults = source.unusable | {
        "no collision count": rows_where("collisions", np.equal, UNKNOWN),
        "no positive AADT": ~rows_where("aadt", np.greater, 0),
        "no positive length": ~rows_where("km", np.greater, 0),
        "no positive period": ~rows_where("years", np.greater, 0),
    }
    for name, values in (source.per_row | source.per_link).items():
        if name.startswith(COVARIATE) and not isinstance(values, pd.Categorical):
            faults[f"no value for {name.removeprefix(COVARIATE)}"] = rows_where(name, np.isnan)
    ignored = source.cells.ignored
    keep = np.ones(len(source.link), bool) if ignored is None else ~ignored
    for reason, fault in faults.items():
        if not fault.any():
            continue
        lost = source.per_row["collisions"][fault & keep]
        source.exclusions.append(Exclusion(reason, len(lost), int(lost.clip(0).sum())))
        keep &= ~fault
    if not keep.any():
        reasons = "; ".join(f"{e.rows:,} with {e.reason}" for e in source.exclusions if e.rows)
        raise InputError(f"{source.cells.file} has no usable rows: {reasons}.")
    return keep


def _link_order(source: Source, levels: dict[str, tuple[str, ...]]) -> Array:
    order = natural_order(source.ids)
    for name in reversed([*(name for name in STRATA if name in levels), *sorted(levels.keys() - STRATA)]):
        if name in source.per_link:
            codes = source.per_link[name].codes
        else:
            codes = np.zeros(len(source.ids), source.per_row[name].codes.dtype)
            np.maximum.at(codes, source.link, source.per_row[name].codes)
        order = order[np.argsort(codes[order], kind="stable")]
    return order


def _row_order(source: Source, link_order: Array, keep: Array) -> tuple[Array, Array]:
    """Positions of the kept rows by link and year, and their links' ranks. Refuses a repeated link-year."""
    rank = np.empty(len(link_order), np.int64)
    rank[link_order] = np.arange(len(link_order))
    # Link, year and position share one integer: sorting values is far quicker than an argsort.
    key = (rank << _YEAR_BITS).take(source.link)
    unidentified = [*source.unusable.values(), *([] if source.cells.ignored is None else [source.cells.ignored])]
    year = source.per_row.get("year")
    if year is not None:
        unidentified.append(year == UNKNOWN)
        dated = year[~np.logical_or.reduce(unidentified)]
        first, last = (dated.min(), dated.max()) if len(dated) else (0, 0)
        limits.enforce(last - first + 1, limits.YEARS, f"{source.cells.file}: years from {first} to {last}")
        key += (year - first + 1).clip(0, limits.YEARS)
    key <<= _ROW_BITS
    key += np.arange(len(key), dtype=np.int32)
    key.sort()
    order = key & (2**_ROW_BITS - 1)
    key >>= _ROW_BITS
    if (key[1:] == key[:-1]).any():
        checked = ~np.logical_or.reduce([np.zeros(len(key), bool), *unidentified])[order]
        refuse_duplicates(source.cells, key[checked], order[checked])
    key >>= _YEAR_BITS
    kept = slice(None) if keep.all() else keep[order]
    return order[kept], key[kept]


def refuse_duplicates(cells: Cells, sorted_keys: Array, rows: Array) -> None:
    """Stop if two `rows` have one key, showing some that do."""
    repeats = np.flatnonzero(sorted_keys[1:] == sorted_keys[:-1])
    if len(repeats):
        wrong = np.zeros(len(cells), bool)
        wrong[rows[repeats]] = wrong[rows[repeats + 1]] = True
        what = "link-year" if len(cells.identifiers) > 1 else "link"
        remedy = "Each must appear once" + ("." if what == "link-year" else ", unless a year column is mapped.")
        cells.refuse(wrong, cells.identifiers[0], f"a duplicate {what}", remedy)


def _add_time(columns: dict[str, Array], levels: dict[str, tuple[str, ...]]) -> tuple[int, ...]:
    """Add the covid flag, and give undated rows a level of their own. Returns the years."""
    if "year" not in columns:
        return ()
    year = columns["year"]
    years = tuple(sorted(set(pd.unique(year).tolist()) - {UNKNOWN}))
    flags = {"covid": (year >= COVID_YEARS[0]) & (year <= COVID_YEARS[-1]), "year_unknown": year == UNKNOWN}
    for name, flag in flags.items():
        if flag.any():
            columns[name], levels[name] = flag.view(np.int8), ("no", "yes")
    year[flags["year_unknown"]] = years[0] if years else 0
    return years


def _refuse_overlap(frame: Frame, name: str) -> None:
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


def _zero_one_as_flags(columns: dict[str, Array], levels: dict[str, tuple[str, ...]]) -> None:
    """As a category, a 0/1 covariate with no collisions on one side is reported, not chased to infinity."""
    for name, column in columns.items():
        if name.startswith(COVARIATE) and name not in levels and ((column == 0) | (column == 1)).all():
            columns[name], levels[name] = column.astype(np.int8), ("no", "yes")
