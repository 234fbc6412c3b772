"""Did a record go to the wrong road, or get lost?

Only records that claim to be on the table's roads are judged. Those of other roads are normal.
"""

import re
from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd

from roadfiles.doubts import stop_unless_confirmed
from roadfiles.matching import RoadMap, moved, spanning_rows, with_year
from roadfiles.routes import ELSEWHERE, UNNAMED, is_ours, route_key
from roadfiles.settings import KM_PER_UNIT, FileSettings

TOLERATED = 0.2  # the share of these roads' records that may go astray, all causes together
_SAMPLE = 10_000  # records are enough to show how they lie about the lines
_ON_THE_ROAD = 50  # metres


class Fault(NamedTuple):
    share: float  # of these roads' records; 1 for a fault that cannot be tolerated at all
    name: str  # under `confirmed`, after crashes/
    cause: str


def refuse_faults(faults: list[Fault], settings: FileSettings) -> None:
    faults = sorted(faults, reverse=True)
    while np.prod([1 - fault.share for fault in faults]) < 1 - TOLERATED:
        _, name, cause = faults.pop(0)
        stop_unless_confirmed(settings, f"The crash records match the roads poorly. {cause}", "crashes", name)


def _share(some: float, among: float) -> float:
    """A share that is not made large by a handful of records."""
    return max(some - 2 * np.sqrt(max(some, 0)), 0) / max(among, 1)


def blanks(records: pd.DataFrame, name: str) -> Iterator[Fault]:
    """Records without a `name`, among those that could be on these roads."""
    ours, place = is_ours(records), records["position" if "position" in records else "x"]
    if name == "year":
        blank = records["year"][ours] < 0
    elif name == "location":
        blank = place[ours].isna()
    else:  # a street that has no route has no distance along one either
        blank = records["road"][place > 0] == UNNAMED
    cause = f"{blank.mean():.0%} have no {name}, so every road would seem safer than it is. Fill it in."
    yield Fault(_share(blank.sum(), len(blank)), name, cause)


def misspelt_routes(records: pd.DataFrame, rows: pd.DataFrame) -> Iterator[Fault]:
    """Routes that differ from one of the table's only in punctuation or leading zeros."""

    def loosely(name: str) -> str:
        return re.sub(r"(?<!\d)0+(?=\d)|[\W_]", "", route_key(name))

    ours = {loosely(name): name for name in rows["route"].dropna().unique()}
    counts = records["route"][records["road"] == ELSEWHERE].value_counts()
    known = records["route"][records["road"] >= 0].value_counts().groupby(loosely).sum()
    for name, count in counts[counts > 0].items():
        if loosely(name) in ours and count > known.get(loosely(name), 0) / 20:
            cause = f"{count:,} have the route '{name}' and the table '{ours[loosely(name)]}'."
            yield Fault(1, "spelling", f"{cause} The routes seem to be spelt differently: write them alike.")
    if ours and counts.any() and not known.any():
        cause = f"None names a route of the table: they have '{counts.idxmax()}' and it has '{min(ours.values())}'."
        yield Fault(1, "spelling", f"{cause} If the routes are spelt differently, write them alike.")


def wrong_positions(records: pd.DataFrame, rows: pd.DataFrame, name: str, unit: str) -> Iterator[Fault]:
    """Positions in another unit than the table's, or a code for unknown. `name` is their column."""
    records = records[records["road"] >= 0].dropna(subset="position")
    ends = records.groupby("road")["position"].agg(["min", "max", "size"]).query("size >= 20")
    ends = ends.join(rows.groupby("road").agg({"from": "min", "to": "max"}), how="inner")
    for (ours, our_km), (theirs, their_km) in permutations(KM_PER_UNIT.items(), 2):
        factor = our_km / their_km
        # A table may hold part of a route, but seldom the same part of each.
        is_telling = len(ends) >= 3 if 0.1 < factor < 10 else factor > 1 and ours == unit
        gaps = np.maximum((ends["min"] / factor - ends["from"]).abs(), (ends["max"] / factor - ends["to"]).abs())
        if is_telling and (gaps < 0.15 * ends["to"]).mean() > 0.65 and not _follow_traffic(records, rows, factor):
            cause = f"'{name}' seems to be in {theirs} and the table's positions in {ours}."
            yield Fault(1, "unit", f"{cause} Both must be in 'length_unit'.")
    if len(records) and (records["road_row"] < 0).all():
        reach = f"'{name}' reaches {records['position'].max():g} and the table {rows['to'].max():g}"
        yield Fault(1, "unit", f"None lies on a row: {reach}. Both must be in 'length_unit'.")
    piles = records["position"].value_counts()
    if len(piles) > 1 and piles.iloc[0] > max(20, piles.sum() / 50, 8 * piles.iloc[1]):
        value, count = piles.index[0], piles.iloc[0]
        cause = f"{count:,} have {value:g} under '{name}', and no other value has over {piles.iloc[1]:,}."
        cause += f" If {value:g} means unknown, blank those cells."
        if (records["road_row"][records["position"] == value] < 0).all():
            yield Fault(count / piles.sum(), "location", cause)
        elif value == 0:  # anywhere else on a row, it may be a true blackspot
            yield Fault(1, "zero", cause)


def _follow_traffic(records: pd.DataFrame, rows: pd.DataFrame, factor: float) -> bool:
    """Whether the records fall on their routes' busier rows more as they are than when divided by `factor`."""
    spans = rows[rows["aadt"] > 0].assign(group=lambda rows: with_year(rows["road"], rows["period"]))
    busyness = np.log(spans["aadt"] / spans.groupby("road")["aadt"].transform("mean"))
    points = records[["position"]].assign(group=with_year(records["road"], records["period"]))
    kept, converted = (
        busyness.reindex(spanning_rows(points.assign(position=at), spans, np.ones(len(spans), bool)))
        for at in (points["position"], points["position"] / factor)
    )
    return bool(kept.mean() - converted.mean() > 1.5 * np.hypot(kept.sem(), converted.sem()))


def wrong_distances(records: pd.DataFrame, roads: RoadMap, within: float, crs: tuple[str, str]) -> Iterator[Fault]:
    """How the records lie about the lines shows a wrong `within` or `crs`."""
    records = records[is_ours(records)].dropna(subset=["x", "y"])
    records = records.sort_values(["x", "y"]).iloc[:: 1 + len(records) // _SAMPLE]  # the same in any order of rows
    found = roads.match(records, max(8 * within, 2000)).query("row >= 0")
    matched = (found["distance"] <= within).sum()
    if matched < len(records) / 2:
        east, north = moved(records[["y", "x"]].to_numpy(), *crs).T
        if (roads.match(records.assign(east=east, north=north), within)["row"] >= 0).sum() > 2 * matched + 2:
            yield Fault(1, "swapped", "'x' and 'y' seem to be swapped: x is the easting or longitude.")
            return
    is_named = records["road"][found.index] != UNNAMED
    lost = found["distance"][is_named & found["beside"] & (found["distance"] > within)]
    if len(lost):
        enough = np.ceil(lost.quantile(0.9) / 50) * 50
        yield Fault(
            _share(len(lost), len(lost) + matched),
            "within",
            f"{len(lost) / (len(lost) + matched):.0%} lie beside the route that they name, but over {within:g} m from "
            f"it. Check 'crs'. If the lines are schematic, raise 'within' under 'crashes':\n      within: {enough:g}",
        )
    yield from _unnamed_distances(found["distance"][~is_named], within, matched)


def _unnamed_distances(distance: pd.Series, within: float, matched: int) -> Iterator[Fault]:
    """A road's own crashes pile up near its line and thin out. Those of other streets keep coming."""

    def band(near: float, far: float) -> int:
        return int(distance.between(near * within, far * within, inclusive="right" if near else "both").sum())

    inner, outer, beyond = band(0, 0.5), band(0.5, 1), band(1, 2)
    if inner <= 1.3 * outer and beyond > 20 + (inner + outer) / 2:
        cause = "They are no commoner on the lines than off them. Check 'crs', or raise 'within' for schematic lines."
        yield Fault(1, "within", cause)
    # Own crashes just out of reach stand above the other streets': in a heap, or in a tail that starts within reach.
    lost = max(beyond - band(2, 3), band(1, 4) - 10 * band(4, 8), 2 * (min(2 * outer, beyond) - band(4, 8) / 4))
    yield Fault(
        _share(lost, lost + matched),
        "within",
        f"Many lie just over {within:g} m from a line, and seem to be these roads' own. Check 'crs'. If the lines are "
        f"schematic, map the records' 'route' and raise 'within' under 'crashes':\n      within: {4 * within:g}",
    )
    for far in (2.0**-halvings for halvings in reversed(range(12))):
        nearer, further = band(far / 4, far / 2), band(far / 2, far)
        if far * within >= 2 * _ON_THE_ROAD and further > nearer + 2 * np.sqrt(nearer + further):
            strays = band(far / 2, 1)
            yield Fault(
                _share(strays, matched),
                "strays",
                f"{strays / matched:.0%} of those matched lie over {far * within / 2:.0f} m from a line, and seem to be"
                f" on other streets. Under 'crashes', map their 'route', or lower 'within':\n      within: 50",
            )
            break
