"""Rows of a table that are not roads: blank ones, totals and subtotals."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from analysis import parallel
from analysis.data.cells import Cells, as_text, distinct, is_text
from analysis.data.frame import Array

_TOTAL = r"(grand ?|sub[ -]?)?totals?"
_FEWEST_SUMMED = 3  # rows
_BEYOND_CHANCE = 10  # collisions


def not_roads(cells: Cells, roles: dict[str, str]) -> tuple[Array, Array]:
    """Masks of the blank rows and of the totals rows."""
    blank, totals = np.ones(len(cells), bool), np.zeros(len(cells), bool)
    unnamed = np.zeros(len(cells), bool)

    def scan(name: str) -> tuple[Array, Array | bool]:
        column = as_text(cells.columns[name]) if is_text(cells.columns[name]) else cells.columns[name]
        labelled = is_text(column) and _labelled(column, is_id=name in cells.identifiers)
        return pc.is_null(column, nan_is_null=True).to_numpy(), labelled

    for name, (empty, labelled) in zip(cells.columns, parallel.each(scan, list(cells.columns)), strict=True):
        blank &= empty
        totals |= labelled
        unnamed |= empty & (name == roles.get("link"))

    count, length = cells.parse(roles["collisions"], whole=True), cells.parse(roles["length"])
    count, length = (np.where(np.isfinite(values), values, 0) for values in (count, length))

    def mark_sums(group: Array, eligible: Array | bool) -> None:
        """Unlabelled, a total gives itself away by adding up the other rows of its group."""
        live = ~blank & ~totals
        at = np.flatnonzero((2 * count == np.bincount(group, count * live)[group]) & (count > 0) & live & eligible)
        if len(at):
            adds_up = np.isclose(2 * length[at], np.bincount(group, length * live)[group[at]], rtol=0.002)
            no_length = (length[at] == 0) & (count[at] >= _BEYOND_CHANCE)
            totals[at] = (adds_up | no_length) & (np.bincount(group, live)[group[at]] > _FEWEST_SUMMED)

    for role in ("year", "road_class"):
        if role in roles:
            mark_sums(distinct(cells.columns[roles[role]])[0], count >= _BEYOND_CHANCE)
    if (unnamed & ~blank).any():
        mark_sums(np.cumsum(unnamed & ~blank) - (unnamed & ~blank), unnamed)  # each with the rows above it
    mark_sums(np.zeros(len(cells), np.intp), True)
    return blank, totals


def _labelled(text: pa.ChunkedArray, is_id: bool) -> Array | bool:
    """Rows called 'Total', or 'Total 2016' or 'A Road total'. A category such as 'Total closure' is not."""
    raw = (bytes(chunk.buffers()[2] or b"").lower() for chunk in text.chunks)
    if not any(b"total" in letters or b"sum" in letters for letters in raw):  # ten times quicker than the pattern
        return False
    loosely = pc.match_substring_regex(text, rf"^({_TOTAL}\b|sum$)|\s{_TOTAL}:?$", ignore_case=True)
    rows = loosely.fill_null(False).to_numpy().copy()
    if rows.any() and not is_id:
        labels = text.filter(rows).to_pandas()
        rows[rows] = labels.str.fullmatch(f"({_TOTAL}|sum):?", case=False) | ~labels.duplicated(keep=False)
    return rows
