"""From the checked columns of any source to an ordered frame and an account of what was left out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from analysis import limits, parallel
from analysis.data import plausible
from analysis.data.cells import UNKNOWN, Cells, Origin
from analysis.errors import InputError
from analysis.frame import BLOCK_ROWS, COVARIATE, Array, ByLink, Frame, is_uniform, run_starts
from analysis.network import COVID_YEARS, POSITION, Account, Exclusion, Network, Places
from analysis.settings import STRATA, Settings

BLANK_ROW, NOTE, TOTALS = "a blank row", "a note, which is not a road", "a totals row, which is not a road"
NOT_SELECTED = "not selected by 'where'"
LOGGED = ("aadt", "km", "years")
NO_YES = ("no", "yes")
_ROW_BITS, _YEAR_BITS = 27, 8  # enough for limits.ROWS and limits.YEARS


@dataclass
class Source:
    """What a reader hands over: collisions, aadt, km and years, and any optional columns."""

    name: str
    cells: Cells  # of the file that supplies the rows; it knows which of them are left out
    ids: pa.Array
    id_order: Array  # the positions that sort the ids
    link: Array  # each row's position in `ids`
    per_row: dict[str, Any]  # arrays and Categoricals
    places: Places
    per_link: dict[str, Any] = field(default_factory=dict)
    strays: pd.DataFrame | None = None  # lines of `Network.excluded` for collisions that have no row
    simulated: bool = False
    records: dict[str, int] = field(default_factory=dict)
    match_distances: dict[str, float] = field(default_factory=dict)

    def leave_out_unusable(self) -> None:
        for name, reason in zip(LOGGED, ("no positive AADT", "no positive length", "no positive period"), strict=True):
            if name in self.per_row:
                self.cells.leave_out(~(self.per_row[name] > 0), reason)
            elif not (self.per_link[name] > 0).all():
                self.cells.leave_out(~(self.per_link[name] > 0)[self.link], reason)


def assemble(source: Source, settings: Settings) -> Network:
    """Leave out unusable rows and order the rest by kind of road, link and year."""
    if settings.outcome == "ksi":
        _count_ksi(source)
    source.cells.leave_out(source.per_row["collisions"] == UNKNOWN, "no collision count")
    source.leave_out_unusable()
    exclusions, excluded = _exclusions(source)
    levels = {n: tuple(v.categories) for n, v in (source.per_row | source.per_link).items() if hasattr(v, "categories")}
    limits.enforce(sum(map(len, levels.values())), limits.LEVELS_IN_ALL, f"{source.name}: category levels")
    order, links, sizes = _row_order(source, _link_order(source, levels))
    places = source.places
    has_positions = set(POSITION) <= set(places.names)
    link_entries = order[sizes.cumsum() - 1] if places.by_row else links
    row_entries = order if places.by_row and has_positions else None

    ids, source.ids, source.link = source.ids.take(links), None, links[:0]  # room for the frame
    columns = _gathered(source.per_row, order)
    del order
    per_link = _gathered(source.per_link, links) | {"link": np.arange(len(links), dtype=np.int32)}
    columns |= zip(per_link, parallel.each(lambda values: values.repeat(sizes), list(per_link.values())), strict=True)
    of_links = [name for name in per_link if name.startswith(COVARIATE)]
    del per_link
    columns = {"link": columns.pop("link")} | columns
    years = _add_time(columns, levels)
    plausible.refuse_disguised_outcomes(Frame(columns, levels, len(links)), settings)
    imputed = _impute(columns, levels)
    last_rows = sizes.cumsum() - 1
    columns |= {name: columns[name][last_rows].view(ByLink) for name in of_links if name not in levels}
    frame = Frame(columns, levels, len(links))
    plausible.refuse_overlap(frame, source.name)
    plausible.refuse_repeated_counts(frame, settings)
    shortest, longest = np.exp(frame.span("log_years")).round(6).tolist()
    account = Account(
        source=source.name,
        simulated=source.simulated,
        rows=len(frame),
        links=len(links),
        collisions=frame.collisions,
        zeros=len(frame) - int(np.count_nonzero(frame["collisions"])),
        years=years,
        periods=(shortest, longest),
        speed_unit=settings.speed_unit,
        exclusions=exclusions,
        length_unit=str(settings.length_unit),
        outcome=settings.outcome,
        where=settings.where,
        imputed=imputed,
        constant=tuple(name for name in settings.predictors if not frame.varies(COVARIATE + name)),
        labels=settings.labels,
        has_positions=has_positions,
        has_lines=places.lines is not None,
        bad_lines=0 if places.lacks_line is None else int(places.lacks_line[link_entries].sum()),
        records=source.records,
        match_distances=source.match_distances,
    )
    return Network(frame, ids, account, excluded, places, link_entries, row_entries)


def _gathered(columns: dict[str, Any], rows: Array) -> dict[str, Array]:
    """The columns at `rows`, logged where the frame holds logarithms. Each is freed as its copy is made."""
    gathered = {}
    for name in list(columns):
        pa.default_memory_pool().release_unused()
        values = columns.pop(name)
        values = values.codes if isinstance(values, pd.Categorical) else values
        if is_uniform(values):
            taken = np.broadcast_to(np.log(values[0]) if name in LOGGED else values[0], len(rows))
        else:
            taken = np.empty(len(rows), values.dtype)
            blocks = [slice(start, start + 4 * BLOCK_ROWS) for start in range(0, len(rows), 4 * BLOCK_ROWS)]
            list(parallel.each(partial(_copy, values, rows, taken, name in LOGGED), blocks))
        gathered[f"log_{name}" if name in LOGGED else name] = taken
    return gathered


def _copy(values: Array, rows: Array, taken: Array, logged: bool, block: slice) -> None:
    taken[block] = np.log(values.take(rows[block])) if logged else values.take(rows[block])


def _count_ksi(source: Source) -> None:
    if "ksi" not in source.per_row:
        raise InputError(f"'outcome: ksi' needs the fatal and the serious collisions, which {source.name} lacks.")
    ksi = source.per_row.pop("ksi")
    if (ksi[source.cells.live] % 1).any():
        raise InputError("'outcome: ksi' needs whole counts. Map 'serious' to the unadjusted column.")
    source.per_row["other"] = (source.per_row["collisions"] - ksi).astype(np.int32)
    source.per_row["collisions"] = ksi.astype(np.int32)


def _exclusions(source: Source) -> tuple[tuple[Exclusion, ...], Callable[[], pd.DataFrame]]:
    """The rows left out: their totals by reason, and how to list them."""
    cells = source.cells
    reason = pd.Categorical.from_codes(cells.fault[~cells.live] - 1, cells.reasons)
    rows, reason = np.flatnonzero(cells.fault)[reason != BLANK_ROW], reason[reason != BLANK_ROW]
    counts = np.where(reason.isin([NOTE, TOTALS]), 0, source.per_row["collisions"][rows])
    year = source.per_row["year"][rows] if "year" in source.per_row else np.full(len(rows), UNKNOWN)
    lines = pd.DataFrame({"link": source.link[rows], "year": year, "row": rows, "reason": reason, "collisions": counts})
    exclusions = [
        Exclusion(str(why), len(lost), int(lost.clip(0).sum())) for why, lost in lines.groupby("reason").collisions
    ]
    if not cells.live.any():
        reasons = "; ".join(f"{e.rows:,} with {e.reason}" for e in exclusions)
        raise InputError(f"{cells.file} has no usable rows: {reasons}.")
    if source.strays is not None:
        strays = source.strays.groupby("reason").collisions
        exclusions += [Exclusion(str(why), 0, int(lost.sum())) for why, lost in strays]
    ids = source.ids if len(lines) else source.ids.take(rows)
    return tuple(exclusions), partial(_listed, lines, ids, cells.origin, source.strays)


def _listed(lines: pd.DataFrame, ids: pa.Array, origin: Origin, strays: pd.DataFrame | None) -> pd.DataFrame:
    files, rows = origin.locate(lines.row.to_numpy())
    lines = lines.assign(link=ids.take(lines.link.to_numpy()).to_pandas(), row=rows)
    if len(files.categories) > 1:
        lines["file"] = files
    lines = pd.concat([lines, strays], ignore_index=True).astype({"reason": "str"})
    return lines.assign(**{n: lines[n].astype("Int64").mask(lines[n] == UNKNOWN) for n in ("year", "collisions")})


def _link_order(source: Source, levels: dict[str, tuple[str, ...]]) -> Array:
    order = source.id_order
    for name in reversed([*(name for name in STRATA if name in levels), *sorted(levels.keys() - STRATA)]):
        if name in source.per_link:
            codes = source.per_link[name].codes
        else:
            codes = np.zeros(len(source.ids), source.per_row[name].codes.dtype)
            np.maximum.at(codes, source.link, source.per_row[name].codes * source.cells.live)
        order = order[np.argsort(codes[order], kind="stable")]
    return order


def _row_order(source: Source, link_order: Array) -> tuple[Array, Array, Array]:
    """The rows in use by link and year, their links, and the rows of each. Refuses a repeated link-year."""
    rank = np.zeros(len(source.ids), np.int64)
    rank[link_order] = np.arange(len(link_order))
    # Link, year and position share one integer: sorting values is far quicker than an argsort.
    key, live, year = (rank << _YEAR_BITS)[source.link], source.cells.live, source.per_row.get("year")
    if year is not None:
        dated = live & (year != UNKNOWN)
        first, last = year.min(initial=9999, where=dated), year.max(initial=0, where=dated)
        limits.enforce(last - first + 1, limits.YEARS, f"{source.cells.file}: years from {first} to {last}")
        key += (year - first + 1).clip(0, limits.YEARS)
    key <<= _ROW_BITS
    key += np.arange(len(key), dtype=np.int32)
    key[~live] = -1
    key.sort()
    key = key[len(key) - np.count_nonzero(live) :]
    order = key.astype(np.int32)
    order &= 2**_ROW_BITS - 1
    key >>= _ROW_BITS
    if (key[1:] == key[:-1]).any():
        checked = slice(None) if year is None else year[order] != UNKNOWN
        refuse_duplicates(source.cells, key[checked], order[checked], dated=year is not None)
    key >>= _YEAR_BITS
    starts = run_starts(key)
    return order, link_order[key[starts]], np.diff(starts, append=len(order))


def refuse_duplicates(cells: Cells, sorted_keys: Array, rows: Array, dated: bool) -> None:
    """Stop if two `rows` have one key, showing some that do."""
    repeats = np.flatnonzero(sorted_keys[1:] == sorted_keys[:-1])
    wrong = np.zeros(len(cells), bool)
    wrong[rows[repeats]] = wrong[rows[repeats + 1]] = True
    remedy = "Each must appear once. If several columns make the id, list them under 'link'. "
    if dated:
        cells.refuse(wrong, cells.identifiers[0], "a duplicate link-year", remedy + "Add up a year's months first.")
    else:
        cells.refuse(wrong, cells.identifiers[0], "a duplicate link", remedy + "Map any year column under 'year'.")


def time_flags(year: Array) -> dict[str, Array]:
    return {"covid": (year >= COVID_YEARS[0]) & (year <= COVID_YEARS[-1]), "year_unknown": year == UNKNOWN}


def _add_time(columns: dict[str, Array], levels: dict[str, tuple[str, ...]]) -> tuple[int, ...]:
    """Add the covid flag, and give undated rows a level of their own. Returns the years."""
    if "year" not in columns:
        return ()
    year = columns["year"]
    years = tuple(sorted(set(pa.array(year).unique().to_pylist()) - {UNKNOWN}))
    for name, flag in time_flags(year).items():
        if flag.any():
            columns[name], levels[name] = flag.view(np.int8), NO_YES
    year[year == UNKNOWN] = years[0] if years else 0
    return years


def _impute(columns: dict[str, Array], levels: dict[str, tuple[str, ...]]) -> dict[str, int]:
    """Give blank numeric covariates the median and a flag. Returns how many rows of each took it."""
    imputed = {}
    for name in [name for name in columns if name.startswith(COVARIATE) and name not in levels]:
        column = columns[name]
        if (blank := np.isnan(column)).any():
            column[blank] = 0 if blank.all() else np.median(column[~blank], overwrite_input=True)
            columns[f"{name} missing"], levels[f"{name} missing"] = blank.view(np.int8), NO_YES
            imputed[name.removeprefix(COVARIATE)] = int(blank.sum())
        # As a category, a 0/1 covariate with no collisions on one side is reported, not chased to infinity.
        if ((column == 0) | (column == 1)).all():
            columns[name], levels[name] = column.astype(np.int8), NO_YES
    return imputed
