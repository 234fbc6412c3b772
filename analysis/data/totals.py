"""Rows of a table that are not roads: blank ones, notes, totals and subtotals."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow.compute as pc

from analysis.data.assemble import BLANK_ROW, NOTE, TOTALS
from analysis.data.cells import UNKNOWN, Cells
from analysis.data.columns import distinct, is_text
from analysis.frame import Array

_TOTAL = r"\b((grand ?|sub[ -]?)?totals?|totale?s|gesamt|summe)\b|^(all|sum|overall|whole|network)\b|^(average|mean)$"
_ONLY_TOTAL = r"^((grand ?|sub[ -]?)?totals?[\s\d:]*|average|mean)?$"
_MANY = 10  # collisions, or rows that have some: a sum of fewer is matched by chance
_ROUNDING = 0.002  # the share by which a sum of lengths or of traffic may be out
_RUN = 5000  # rows searched beside a subtotal, or at a table's edge


def leave_out_notes(cells: Cells, measures: list[str], year: str | None) -> None:
    """A row with no figure in it is a note if it has one cell, or words where figures belong."""
    filled, worded, bare = cells.filled(), np.zeros(len(cells), bool), np.ones(len(cells), bool)
    for name in measures:
        if bare.any():
            values = cells.parse(name, whole=name != measures[-1], codes_too=True)
            bare &= ~np.isfinite(values)
            worded |= np.isinf(values)
    if year and bare.any():
        worded |= (cells.years(year, strict=False) == UNKNOWN) & ~cells.is_blank(year)
    cells.leave_out(filled == 0, BLANK_ROW)
    cells.leave_out(bare & (worded | (filled == 1)), NOTE)


def leave_out_totals(cells: Cells, roles: dict[str, str], link: Array) -> None:
    """Leave out a row whose collisions add up others' beyond chance if it is plainly no road, and else ask."""

    def figures(role: str) -> Array:
        values = cells.parse(roles[role], whole=role != "length").astype(np.float32)
        values[~(np.isfinite(values) & cells.live & (values > 0))] = 0
        return values

    count, length, aadt = map(figures, ("collisions", "length", "aadt"))
    labelled, odd = np.zeros(len(cells), bool), (length == 0) | (aadt == 0)
    for name in [*cells.identifiers, *(roles[role] for role in ("road_class", "form_of_way") if role in roles)]:
        if is_text(cells.columns[name]) and (named := _matching(cells, name, _TOTAL)).mean() <= 0.5:
            labelled |= named
        blank = cells.is_blank(name)
        if name in cells.identifiers or blank.mean() < 0.25:
            odd |= blank
    groups = [np.zeros(len(cells), np.uint8)]
    if "year" in roles:
        year = cells.years(roles["year"], strict=False)
        groups.append(year + 1)
        if (undated := year == UNKNOWN).any():  # a link's own total over its years
            sums, rows = np.bincount(link, count * ~undated), np.bincount(link, ~undated)
            cells.leave_out(undated & (count == sums[link]) & (rows[link] > 1), TOTALS)
    for role in {"road_class", "form_of_way", "route"} & roles.keys():
        groups.append(distinct(cells.columns[roles[role]])[0])
    doubtful, live = np.zeros(len(cells), bool), cells.live

    def judge(row: int, parts: Array) -> bool:
        """Whether the row, whose collisions are the sum of `parts`, is a total."""
        length_too, aadt_too = (np.isclose(v[row], v[parts].sum(), _ROUNDING) and v[row] > 0 for v in (length, aadt))
        large = count[row] >= _MANY and (len(parts) > 2 or labelled[row])
        many = np.count_nonzero(count[parts]) >= (_MANY if 10 * len(parts) > len(cells) else 4 * _MANY)
        # Any one of these happens by chance.
        signs = [large, length_too, aadt_too, labelled[row], length[row] == 0, odd[row] and length_too]
        if len(parts) < 2 or not (many or sum(map(bool, signs)) >= 2):
            return False
        plainly_no_road = odd[row] or aadt_too or (labelled[row] and (many or length_too))
        live[row], doubtful[row] = False, not plainly_no_road
        return True

    suspect = labelled | odd | (count >= _MANY)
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
        live[block], doubtful[block] = False, ~(labelled | odd)[block]
    # One that does not add up may be the total of a table that has since changed.
    vast = (count >= 5 * _MANY) & (3 * count > count.sum(where=live))
    doubtful[live & vast & labelled] = True
    if live.sum() > 3 * _MANY:
        doubtful[live & vast & (3 * length > length.sum(where=live))] = True
    if (live & labelled).any():
        nameless = _matching(cells, cells.identifiers[0], _ONLY_TOTAL) if "link" in roles else odd
        doubtful[live & labelled & nameless] = True
    cells.leave_out(~live & ~doubtful, TOTALS)
    remedy = "If it is a total, delete the row or leave it out with 'where'."
    problem = "what looks like a total of other rows"
    cells.doubt(
        doubtful & cells.selected(cells.settings.where, roles.get("year")), roles["collisions"], problem, remedy
    )


def _matching(cells: Cells, name: str, pattern: str) -> Array:
    codes, text = distinct(cells.columns[name])
    return np.asarray(pc.match_substring_regex(text.fill_null(""), pattern, ignore_case=True))[codes]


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
