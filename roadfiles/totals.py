"""Rows of a table that are not roads: blank ones, notes, totals and subtotals."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from roadfiles import values
from roadfiles.cells import filled
from roadfiles.doubts import BLANK_ROW, NOTE, in_use, leave_out
from roadfiles.text import Array, distinct

_TOTAL = r"\b((grand ?|sub[ -]?)?totals?|totale?s|gesamt|summe)\b|^(all|sum|overall|whole|network)\b|^(average|mean)$"
_ONLY_TOTAL = r"^((grand ?|sub[ -]?)?totals?[\s\d:]*|average|mean)?$"
_MANY = 10  # collisions, or rows that have some: a sum of fewer is matched by chance
_ROUNDING = 0.002  # the share by which a sum of lengths or of traffic may be out
_RUN = 5000  # rows searched beside a subtotal, or at a table's edge


class _Figures(NamedTuple):
    """Of each row. A figure is 0 where it is not a positive number."""

    count: Array  # type: ignore[assignment]
    length: Array
    aadt: Array
    labelled: Array  # with a word such as Total
    incomplete: Array  # it lacks something that roads have


def leave_out_notes(cells: pd.DataFrame, rows: pd.DataFrame, headers: dict[str, str]) -> pd.DataFrame:
    """A row with no figure in it is a note if it has one cell, or words where figures belong."""
    worded, bare = np.zeros(len(cells), bool), np.ones(len(cells), bool)
    for name in [headers[role] for role in ("collisions", "aadt", "length") if role in headers]:
        if not bare.any():
            return rows
        figures = values.numbers(cells[name])
        bare &= ~np.isfinite(figures)
        worded |= np.isinf(figures)
    if year := headers.get("year"):
        worded |= (values.years(cells[year]) < 0) & cells[year].notna().to_numpy()
    entries = filled(cells)
    return leave_out(leave_out(rows, entries == 0, BLANK_ROW), bare & (worded | (entries == 1)), NOTE)


def find_totals(
    cells: pd.DataFrame, rows: pd.DataFrame, headers: dict[str, str], identifiers: Sequence[str], missing: Sequence[str]
) -> tuple[Array, Array]:
    """Masks of the rows whose collisions add up others' beyond chance: those plainly no road, and the doubtful."""
    figures = _figures(cells, rows, headers, identifiers, missing)
    count, length, aadt, labelled, incomplete = figures
    live, doubtful = in_use(rows), np.zeros(len(rows), bool)
    groups = [np.zeros(len(rows), np.uint8)]
    if "year" in headers:
        year = values.years(cells[headers["year"]], missing)
        groups.append(year.clip(-1) + 1)
        live &= ~_totals_of_links(figures, rows["link"].to_numpy(), live & (year < 0))
    for role in ("road_class", "form_of_way", "route"):
        if role in headers:
            groups.append(distinct(cells[headers[role]])[0] + 1)

    def judge(row: int, parts: Array) -> bool:
        is_total, is_plain = _signs(figures, row, parts)
        if is_total:
            live[row], doubtful[row] = False, not is_plain
        return is_total

    suspect = labelled | incomplete | (count >= _MANY)
    suspect[2:] |= (length[2:] >= 0.99 * (length[1:-1] + length[:-2])) & (aadt[2:] >= aadt[1:-1] + aadt[:-2])
    candidates = np.flatnonzero(live & suspect)
    for _ in range(3):  # a total shows once the subtotals within it are gone
        before = np.count_nonzero(live)
        for step in (1, -1):
            _scan_runs(count, live, candidates, step, judge)
        for row, parts in _group_sums(count, live, candidates, groups):
            judge(row, parts)
        if np.count_nonzero(live) == before:
            break
    for row, parts in _labelled_runs(count, length, live, labelled):
        judge(row, parts)
    for block in _summary_blocks(count, length, live, labelled):
        live[block], doubtful[block] = False, ~(labelled | incomplete)[block]
    plain = in_use(rows) & ~live & ~doubtful
    if (live & labelled).any():
        nameless = _matching(cells[identifiers[0]], _ONLY_TOTAL) if "link" in headers else incomplete
        doubtful |= live & labelled & nameless
    return plain, doubtful | _vast(figures, live)


def _figures(
    cells: pd.DataFrame, rows: pd.DataFrame, headers: dict[str, str], identifiers: Sequence[str], missing: Sequence[str]
) -> _Figures:
    def positive(role: str) -> Array:
        figures = values.numbers(cells[headers[role]], missing).astype(np.float32)
        figures[~(np.isfinite(figures) & in_use(rows) & (figures > 0))] = 0
        return figures

    count, length, aadt = map(positive, ("collisions", "length", "aadt"))
    labelled, incomplete = np.zeros(len(rows), bool), (length == 0) | (aadt == 0)
    for name in [*identifiers, *(headers[role] for role in ("road_class", "form_of_way") if role in headers)]:
        if cells[name].dtype == "category" and (named := _matching(cells[name], _TOTAL)).mean() <= 0.5:
            labelled |= named
        blank = cells[name].isna().to_numpy()
        if name in identifiers or blank.mean() < 0.25:
            incomplete |= blank
    return _Figures(count, length, aadt, labelled, incomplete)


def _matching(column: pd.Series, pattern: str) -> Array:
    codes, text = distinct(column)
    return text.str.contains(pattern.replace("(", "(?:"), case=False).to_numpy()[codes]


def _signs(figures: _Figures, row: int, parts: Array) -> tuple[bool, bool]:
    """Whether a row whose collisions are the sum of `parts` is their total, and whether it is plainly no road."""
    count, length, aadt, labelled, incomplete = (values[row] for values in figures)
    lengths_add_up = length > 0 and np.isclose(length, figures.length[parts].sum(), _ROUNDING)
    traffic_adds_up = aadt > 0 and np.isclose(aadt, figures.aadt[parts].sum(), _ROUNDING)
    is_large = count >= _MANY and (len(parts) > 2 or labelled)
    has_no_length = length == 0
    is_a_bare_sum = incomplete and lengths_add_up
    most_of_the_table = 10 * len(parts) > len(figures.count)
    sums_many_rows = np.count_nonzero(figures.count[parts]) >= (_MANY if most_of_the_table else 4 * _MANY)
    # Any one of these happens by chance.
    signs = [is_large, lengths_add_up, traffic_adds_up, labelled, has_no_length, is_a_bare_sum]
    is_total = len(parts) > 1 and (sums_many_rows or sum(map(bool, signs)) >= 2)
    if count == 0:  # zeros always add up, so other figures must show it
        is_total = is_total and (labelled or (lengths_add_up and traffic_adds_up))
    return bool(is_total), bool(incomplete or traffic_adds_up or (labelled and (sums_many_rows or lengths_add_up)))


def _totals_of_links(figures: _Figures, link: Array, undated: Array) -> Array:
    """Rows without a year that add up their link's years. A row that merely lacks its year often does by chance."""
    if not undated.any():
        return undated
    count, length, aadt, labelled, _ = figures
    sums, years = np.bincount(link, count * ~undated)[link], np.bincount(link, ~undated)[link]
    could_be = undated & (years > 1)
    adds_up = could_be & (count == sums)
    telling = could_be & (count + sums > 0)
    is_the_custom = count[adds_up].sum() >= _MANY and adds_up[telling].mean() > 0.8
    return adds_up & (is_the_custom | labelled | ((length == 0) & (aadt == 0)))


def _vast(figures: _Figures, live: Array) -> Array:
    """A row that does not add up may be the total of a table that has since changed."""
    count, length, _, labelled, _ = figures
    third_of_collisions = (count >= 5 * _MANY) & (3 * count > count.sum(where=live))
    third_of_length = (live.sum() > 3 * _MANY) & (3 * length > length.sum(where=live))
    return live & third_of_collisions & (labelled | third_of_length)


def _scan_runs(count: Array, live: Array, candidates: Array, step: int, judge: Callable[[int, Array], bool]) -> None:
    """Offer each row that adds up all the rows back to the table's edge or to an earlier total."""
    rows, counted = candidates[live[candidates]][::step], np.flatnonzero(live & (count > 0))[::step]
    running = np.append(0, np.cumsum(count[counted], dtype=float))[
        np.searchsorted(counted * step, rows * step, "right")
    ]
    edge = 0 if step == 1 else len(count) - 1
    starts, removed = {0.0: [edge]}, 0.0
    for row, own, through in zip(rows.tolist(), count[rows].tolist(), running.tolist(), strict=True):
        for start in reversed(starts.get(through - removed - 2 * own, [])[-3:]):
            parts = np.arange(start, row, step)
            if judge(row, parts[live[parts]]):
                removed += own
                starts.setdefault(through - removed, []).append(row + step)
                break


def _group_sums(count: Array, live: Array, candidates: Array, groups: list[Array]) -> Iterator[tuple[int, Array]]:
    """Each row that adds up the others of its table, year, class or route, with those others."""
    for group in groups:
        rows = candidates[live[candidates] & (count[candidates] > 0)]
        counted = np.flatnonzero(live & (count > 0))
        sums = np.bincount(group[counted], count[counted])
        for row in rows[2 * count[rows] == sums[group[rows]]]:
            parts = np.flatnonzero(live & (group == group[row]))
            yield row, parts[parts != row]


def _labelled_runs(count: Array, length: Array, live: Array, labelled: Array) -> Iterator[tuple[int, Array]]:
    """Each labelled row that adds up both the collisions and the lengths of some rows next to it, with those rows."""
    for row in np.flatnonzero(live & labelled & (count >= _MANY)).tolist():
        for beside in (np.arange(row - 1, max(row - _RUN, -1), -1), np.arange(row + 1, min(row + _RUN, len(live)))):
            rows = beside[live[beside]]
            adds_up = (count[rows].cumsum() == count[row]) & np.isclose(length[rows].cumsum(), length[row], _ROUNDING)
            if live[row] and adds_up.any():
                yield row, rows[: adds_up.argmax() + 1]


def _summary_blocks(count: Array, length: Array, live: Array, labelled: Array) -> Iterator[Array]:
    """Subtotals that stand apart from their rows, and together add up the rest: labelled, or at the table's edge."""
    marked, half = np.flatnonzero(live & labelled), count.sum(where=live, dtype=float) / 2
    if half < _MANY:
        return
    if 1 < len(marked) <= live.sum() / 3 and count[marked].sum() == half:
        yield marked
        return
    half_length = length.sum(where=live, dtype=float) / 2
    for rows in (np.flatnonzero(live[:_RUN]), len(live) - 1 - np.flatnonzero(live[::-1][:_RUN])):
        edge = rows[: np.count_nonzero(live) // 3]
        adds_up = (count[edge].cumsum() == half) & np.isclose(length[edge].cumsum(), half_length, _ROUNDING)
        # Where the block ends, lengths fall sharply. In a table sorted by length they do not.
        for size in np.flatnonzero(adds_up)[:1] + 1:
            if size > 1 and np.median(length[edge[:size]][-3:]) > 2 * np.median(length[rows[size : size + _MANY]]):
                yield edge[:size]
                return
