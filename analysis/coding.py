"""Rows of a road network, or rows to predict for, coded as a Frame."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import DTypeLike

from analysis import parallel
from analysis.frame import BLANK, BLOCK_ROWS, COVARIATE, Array, ByLink, Frame, is_uniform
from analysis.settings import STRATA, Settings
from roadfiles import limits
from roadfiles.doubts import Doubt, in_use, refuse
from roadfiles.errors import nearest
from roadfiles.text import FLAGS, value_key
from roadfiles.values import COVID_YEARS, UNKNOWN

NO_YES = ("no", "yes")
_LOGGED = ("aadt", "km", "years")
_COUNTS = ("collisions", "ksi", "fatal", "other")
_ROW_BITS, _YEAR_BITS = 27, 8  # enough for limits.ROWS and limits.YEARS
_TIME_FLAGS = {
    "covid": lambda year: (year >= COVID_YEARS[0]) & (year <= COVID_YEARS[-1]),
    "year_unknown": lambda year: year == UNKNOWN,
}


class Coded(NamedTuple):
    frame: Frame
    rows: Array  # the position in `rows` of each frame row
    links: Array  # the position in `links` of each link number
    latest: Array  # the position in `rows` of each link number's last row
    years: tuple[int, ...]
    imputed: dict[str, int]  # for each covariate with blanks, the rows that took its median


def code(links: pd.DataFrame, rows: pd.DataFrame, outcome: str, source: str) -> Coded:
    """The rows in use, ordered by kind of road, link and year, whatever the order of the files."""
    modelled = _modelled(rows) | _modelled(links)
    levels = {name: tuple(column.cat.categories) for name, column in modelled.items() if column.dtype == "category"}
    limits.enforce(sum(map(len, levels.values())), limits.LEVELS_IN_ALL, f"{source}: category levels")
    order, used, sizes = _row_order(rows, _link_order(links, rows, levels))
    columns = {"link": np.arange(len(used), dtype=np.int32)}
    columns |= {_name(name): _gathered(column, order if name in rows else used) for name, column in modelled.items()}
    of_links = {"link", *map(_name, _modelled(links))}

    imputed = {}
    for name in [name for name in modelled if name.startswith(COVARIATE) and name not in levels]:
        found, imputed[name.removeprefix(COVARIATE)] = _imputed(name, columns[name], sizes if name in links else None)
        columns |= found
        levels |= {term: NO_YES for term, values in found.items() if values.dtype == np.int8}
        of_links |= set(found) if name in links else set()
    measures = [name for name in of_links if name.startswith((COVARIATE, "speed_limit")) and name not in levels]
    columns |= {name: columns[name].view(ByLink) for name in measures}
    spread = list(of_links.difference(measures))
    columns |= zip(spread, parallel.each(lambda name: columns[name].repeat(sizes), spread), strict=True)

    columns |= _counts(rows, order, outcome)
    time, years = _time(columns["year"]) if "year" in columns else ({}, ())
    levels |= dict.fromkeys(time.keys() - {"year"}, NO_YES)
    frame = Frame(columns | time, levels, len(used))
    return Coded(
        frame,
        order,
        used,
        order[sizes.cumsum() - 1],
        years,
        {name: blanks for name, blanks in imputed.items() if blanks},
    )


def _counts(rows: pd.DataFrame, order: Array, outcome: str) -> dict[str, Array]:
    counts = {"collisions": _gathered(rows["collisions"], order)}
    some = np.flatnonzero(counts["collisions"] > 0)
    for name in [name for name in ("ksi", "fatal") if name in rows]:
        counts[name] = np.zeros(len(order), rows[name].dtype)
        counts[name][some] = rows[name].to_numpy()[order[some]]
    if outcome == "ksi":
        ksi = counts.pop("ksi").astype(np.int32)
        counts |= {"collisions": ksi, "other": counts["collisions"] - ksi}
    return counts


def _time(year: Array) -> tuple[dict[str, Array], tuple[int, ...]]:
    """The year with whichever flags some row needs, and the years. Undated rows have a level of their own."""
    known = np.array(sorted(pa.array(year).unique().to_pylist()))
    columns = {name: flag(year).view(np.int8) for name, flag in _TIME_FLAGS.items() if flag(known).any()}
    years = tuple(known[known != UNKNOWN].tolist())
    if "year_unknown" in columns:
        columns["year"] = np.where(year == UNKNOWN, years[0] if years else 0, year)
    return columns, years


def _modelled(table: pd.DataFrame) -> dict[str, pd.Series]:
    wanted = ("year", *_LOGGED, "speed_limit", *STRATA)
    return {name: column for name, column in table.items() if name in wanted or name.startswith(COVARIATE)}


def _name(name: str) -> str:
    return f"log_{name}" if name in _LOGGED else name


def _values(column: pd.Series) -> Array:
    return column.array.codes if column.dtype == "category" else column.to_numpy()


def _link_order(links: pd.DataFrame, rows: pd.DataFrame, levels: dict[str, tuple[str, ...]]) -> Array:
    order = np.empty(len(links), np.int32)
    order[links["id_rank"]] = np.arange(len(links), dtype=np.int32)
    for name in reversed([*(name for name in STRATA if name in levels), *sorted(levels.keys() - STRATA)]):
        if name in links:
            codes = _values(links[name])
        else:
            codes = np.zeros(len(links), _values(rows[name]).dtype)
            np.maximum.at(codes, rows["link"].to_numpy(), _values(rows[name]) * in_use(rows))
        order = order[np.argsort(codes[order], kind="stable")]
    return order


def _row_order(rows: pd.DataFrame, link_order: Array) -> tuple[Array, Array, Array]:
    """The rows in use by link and year, their links, and the rows of each."""
    rank = np.zeros(len(link_order), np.int64)
    rank[link_order] = np.arange(len(link_order))
    link, live = rows["link"].to_numpy(), in_use(rows)
    year = rows["year"].to_numpy() if "year" in rows else np.zeros(len(rows), np.int16)
    before_first = year.min(initial=9999, where=live & (year != UNKNOWN)) - 1

    # Link, year and position share one integer: sorting values is far quicker than an argsort.
    def keys(block: slice) -> Array:
        key = rank[link[block]] << _YEAR_BITS | (year[block] - before_first).clip(0, limits.YEARS)
        return np.where(live[block], key << _ROW_BITS | np.arange(block.start, block.stop), -1)

    key = _in_blocks(keys, len(rows), np.int64)
    key.sort()
    starts = np.searchsorted(key, np.arange(len(link_order) + 1) << (_YEAR_BITS + _ROW_BITS))
    key, sizes = key[starts[0] :], np.diff(starts)
    order = _in_blocks(lambda block: key[block] & (2**_ROW_BITS - 1), len(key), np.int32)
    return order, link_order[sizes > 0], sizes[sizes > 0]


def _in_blocks(make: Callable[[slice], Array], size: int, kind: DTypeLike) -> Array:
    """A long array, made on every core and without long temporaries."""
    made = np.empty(size, kind)

    def fill(start: int) -> None:
        block = slice(start, min(start + BLOCK_ROWS, size))
        made[block] = make(block)

    list(parallel.each(fill, range(0, size, BLOCK_ROWS)))
    return made


def _gathered(column: pd.Series, rows: Array) -> Array:
    """The column at `rows`, logged if the frame holds its logarithm."""
    values, finish = _values(column), np.log if column.name in _LOGGED else np.asarray
    if is_uniform(values):
        return np.broadcast_to(finish(values[0]), len(rows))
    return _in_blocks(lambda block: finish(values.take(rows[block])), len(rows), values.dtype)


def _imputed(name: str, values: Array, rows_of_each: Array | None) -> tuple[dict[str, Array], int]:
    """A numeric covariate whose blanks take the rows' median and a flag, and how many rows are blank."""
    blank, found, blanks = np.isnan(values), {name: values}, 0
    if blank.any():
        known = values[~blank] if rows_of_each is None else values[~blank].repeat(rows_of_each[~blank])
        blanks = int(blank.sum() if rows_of_each is None else rows_of_each[blank].sum())
        filled = np.where(blank, np.median(known, overwrite_input=True) if len(known) else 0, values)
        found = {name: filled, f"{name} missing": blank.view(np.int8)}
    # As a category, a 0/1 covariate with no collisions on one side is reported, not chased to infinity.
    if ((found[name] == 0) | (found[name] == 1)).all():
        found[name] = found[name].astype(np.int8)
    return found, blanks


def like(
    fitted: Frame, rows: pd.DataFrame, headers: dict[str, str], settings: Settings
) -> tuple[Frame, dict[str, Array]]:
    """New rows coded as the fitted ones are, and by header, masks of those with a value that the fit never saw."""
    columns = {"link": np.arange(len(rows), dtype=np.int32)}
    columns |= {_name(name): np.log(rows[name].to_numpy()) for name in _LOGGED}
    columns |= {name: np.zeros(len(rows), fitted[name].dtype) for name in _COUNTS if name in fitted}
    unseen = {}
    if "year" in rows:
        year = rows["year"].to_numpy()
        year = np.where((year >= 0) & (year < 100) & (fitted.span("year")[0] > 100), year + 2000, year)
        if fitted.varies("year") and "year_unknown" not in fitted:
            doubt = Doubt(year == UNKNOWN, "no year", "A prediction needs one.")
            refuse(rows, pd.DataFrame({headers["year"]: np.full(len(rows), np.nan)}), [doubt], settings)
        columns |= {name: flag(year).view(np.int8) for name, flag in _TIME_FLAGS.items() if fitted.varies(name)}
        columns["year"] = np.where(year == UNKNOWN, fitted.span("year")[0], year)
    for name in [name for name in rows if name in STRATA or name.startswith(COVARIATE)]:
        flag = f"{name} missing"
        if name in fitted.levels:
            blank = (rows[name] == BLANK).to_numpy()
            columns[name], is_new = _level_codes(fitted, name, rows, headers[name], settings)
        else:
            blank = rows[name].isna().to_numpy()
            usual = np.median(fitted[name]) if blank.any() else 0
            columns[name] = np.where(blank, usual, rows[name])
            is_new = blank
            if not fitted.varies(name):
                is_new = blank | (columns.pop(name) != fitted.span(name)[0])
        if flag in fitted:
            is_new = is_new & ~blank if fitted.varies(flag) else ~blank
            columns |= {flag: blank.view(np.int8)} if fitted.varies(flag) else {}
        unseen[headers[name]] = is_new
    # What is left has no part in the mean, or was the same in every fitted row.
    first = fitted.take(slice(1))
    columns = {name: columns.get(name, first[name].repeat(len(rows))) for name in fitted.columns}
    columns["speed_limit"] = rows["speed_limit"].to_numpy() if "speed_limit" in rows else np.full(len(rows), np.nan)
    return Frame(columns, fitted.levels, len(rows)), unseen


def _level_codes(fitted: Frame, name: str, rows: pd.DataFrame, header: str, settings: Settings) -> tuple[Array, Array]:
    """Each row's fitted level, and a mask of the rows that have none and take the commonest."""
    present, labels = fitted.present(name), rows[name].cat.categories
    known = {value_key(label): fitted.levels[name].index(label) for label in present}
    if set(present) <= {*NO_YES, BLANK}:
        known |= {spelling: known[flag] for spelling, flag in FLAGS.items() if flag in known}
    codes = np.array([known.get(value_key(label), UNKNOWN) for label in labels])[_values(rows[name])]
    is_new = codes == UNKNOWN
    if fitted.varies(name) and (wrong := is_new & (rows[name] != BLANK).to_numpy()).any():
        label = rows[name][wrong].iloc[0]
        doubt = Doubt(wrong, f"a level that the model was not fitted to ('{label}')", nearest(label, present))
        refuse(rows, rows[name].to_frame(header), [doubt], settings)
    if is_new.any():
        codes[is_new] = np.bincount(fitted[name]).argmax()
    return codes.astype(fitted[name].dtype), is_new
