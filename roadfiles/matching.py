"""Points to their nearest lines, and positions to the rows that span them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyproj
import shapely

from roadfiles import parallel
from roadfiles.doubts import in_use
from roadfiles.errors import InputError, reading
from roadfiles.lines import hilbert_distance
from roadfiles.routes import UNNAMED
from roadfiles.text import Array

NO_MATCH, NOT_OURS = -1, -2  # the second lies on a line that the table has no row for
TIE = 0.5  # metres. Crashes are often snapped to a junction, and then rounding would choose among its arms
_SNAPPED = 5.0  # metres from a line. Further off, half a metre would be many metres along the road
_FIRST_RADIUS, _WIDENING, _BATCH = 20.0, 3.0, 20_000
_FEW_COPIES = 0.005
_YEARS = 2**14  # a route or line and a year share one integer


def with_year(number: Any, year: Any) -> Array:
    return np.asarray(number, np.int64) * _YEARS + np.asarray(year)


def spanning_rows(points: pd.DataFrame, spans: pd.DataFrame, preferred: Array) -> Array:
    """For each point (group, position), the index of the span (group, from, to) that holds it, or NO_MATCH.

    A span holds its start. It holds its end only if no other span holds that place.
    """
    found = np.full(len(points), NO_MATCH)
    points = points.reset_index(drop=True).dropna().sort_values("position")
    for holds in (np.less, np.less_equal):
        for part in (spans[preferred], spans[~preferred]):
            part = part[["group", "from", "to"]].sort_values(["from", "to"]).reset_index(names="row")
            pairs = pd.merge_asof(points, part, left_on="position", right_on="from", by="group")
            inside = holds(pairs["position"], pairs["to"]).to_numpy()
            found[points.index[inside]] = pairs["row"][inside]
            points = points[~inside]
    return found


def overlapping(spans: pd.DataFrame) -> pd.Index:
    """The spans that share most of their length, or most of the previous span's, with an earlier one."""
    spans = spans.sort_values(["group", "from", "to"])
    length = spans["to"] - spans["from"]
    reach = spans.groupby("group")["to"].cummax().groupby(spans["group"]).shift()
    shared = np.minimum(reach, spans["to"]) - spans["from"]
    return spans.index[shared > np.minimum(length, length.shift()) / 2]


def nearest_lines(
    points: Array, tree: shapely.STRtree, within: float, rank: Callable[[Array, Array], Array] | None = None
) -> tuple[Array, Array]:
    """For each point (a row of x and y), the rank of the nearest line within reach, or NO_MATCH, and its distance.

    Of lines equally near (to within TIE, for a point on the road), the lowest rank wins. `rank` takes pairs of point
    and line numbers, and gives NO_MATCH for those that may not match. Without it, a line's rank is its number.
    """
    found, distances = np.full(len(points), NO_MATCH), np.full(len(points), np.nan)

    def search(batch: Array) -> None:
        # Most crashes lie on their road, so a small box settles them and only the rest look further.
        radius = min(_FIRST_RADIUS, within)
        while len(batch):
            corners = np.stack([points[batch] - radius - TIE, points[batch] + radius + TIE], axis=1)
            at, line = tree.query(shapely.linestrings(corners))
            ranks = rank(batch[at], line) if rank else line
            at, line, ranks = (pairs[ranks != NO_MATCH] for pairs in (at, line, ranks))
            distance = shapely.distance(shapely.points(points[batch])[at], tree.geometries[line]).round(3)
            nearest, best = np.full(len(batch), np.inf), np.full(len(batch), np.iinfo(int).max)
            np.minimum.at(nearest, at, distance)
            tied = distance <= np.minimum(nearest + TIE * (nearest <= _SNAPPED), within)[at]
            np.minimum.at(best, at[tied], ranks[tied])
            settled = nearest <= radius
            found[batch[settled]], distances[batch[settled]] = best[settled], nearest[settled]
            batch = batch[~settled & (radius < within)]
            radius = min(radius * _WIDENING, within)

    placed = np.flatnonzero(np.isfinite(points).all(axis=1))
    placed = placed[np.argsort(hilbert_distance(points[placed]))]  # neighbours visit the same part of the tree
    parallel.together(*(partial(search, batch) for batch in np.split(placed, range(_BATCH, len(placed), _BATCH))))
    return found, distances


@dataclass(frozen=True)
class RoadMap:
    """Lines in metres, and the rows that they stand for."""

    rows: pd.DataFrame  # line, period and road of each row that can take a crash, in the order that settles ties
    lines: shapely.STRtree
    other_lines: shapely.STRtree  # those that no row has, such as the next authority's

    def match(self, records: pd.DataFrame, within: float) -> pd.DataFrame:
        """Each record's row, its distance, and whether it lies beyond the line's end rather than beside it."""
        points = records[["east", "north"]].to_numpy()
        period, road = records["period"].to_numpy(), records["road"].to_numpy()
        keys, owners = np.unique(with_year(self.rows["line"], self.rows["period"]), return_index=True)
        owners_road = self.rows["road"].to_numpy()[owners]

        def rank(record: Array, line: Array) -> Array:
            key = with_year(line, period[record])
            at = np.searchsorted(keys, key).clip(max=len(keys) - 1)
            on_route = (road[record] == UNNAMED) | (road[record] == owners_road[at])
            return np.where((keys[at] == key) & on_route, owners[at], NO_MATCH)

        ranks, distance = nearest_lines(points, self.lines, within, rank)
        row = np.where(ranks == NO_MATCH, NO_MATCH, self.rows.index[ranks])
        # A schematic line may be further from its own crashes than another road is, but they lie beside it.
        named = np.flatnonzero((road != UNNAMED) & (distance > TIE))
        ends = shapely.boundary(self.lines.geometries[self.rows["line"].to_numpy()[ranks[named]]])
        beside = np.zeros(len(records), bool)
        beside[named] = ~(shapely.distance(shapely.points(points[named]), ends) < distance[named] + 0.01)
        found = pd.DataFrame({"row": row, "distance": distance, "beside": beside}, records.index)
        if len(self.other_lines):
            found.loc[self._on_other_lines(points, road, found, within), "row"] = NOT_OURS
        return found

    def _on_other_lines(self, points: Array, road: Array, found: pd.DataFrame, within: float) -> Array:
        distance = found["distance"].fillna(np.inf).to_numpy()
        doubtful = (
            (distance > TIE) & ~found["beside"].to_numpy() & np.isin(road, [UNNAMED, *self.rows["road"].unique()])
        )
        _, to_other = nearest_lines(np.where(doubtful[:, None], points, np.nan), self.other_lines, within)
        theirs, is_named = to_other < distance - TIE, road != UNNAMED
        # If the records stop at the boundary, the few just over it are ours: schematic lines do not end exactly there.
        go_on = np.count_nonzero(theirs & is_named & np.isinf(distance)) > 10
        return theirs & (go_on | ~is_named)


def first_with_same_line(rows: pd.DataFrame, lines: Array) -> Array:
    """For each row, the index of the first row of its road and period whose line is the same, however it is drawn."""
    outline = pd.factorize(_outlines(lines))[0][rows["line"]]
    alike = rows.index.to_series().groupby([with_year(outline, rows["period"]), rows["road"].to_numpy()], sort=False)
    first = alike.transform("first").to_numpy(copy=True)
    # A schematic network draws the odd slip road on top of its main line. More than that are twins too.
    twins = rows.index.to_numpy() != first
    exact = shapely.equals_exact(lines[rows["line"][twins]], lines[rows["line"][first[twins]]])
    copies = np.flatnonzero(twins)[exact & in_use(rows)[twins]]
    if len(copies) < _FEW_COPIES * in_use(rows).sum():
        first[copies] = rows.index[copies]
    return first


def _outlines(lines: Array) -> Array:
    """A hash of each line's ends, bounds and length to a tenth of a metre."""
    points, owner = shapely.get_coordinates(shapely.normalize(lines), return_index=True)
    drawn, first, sizes = np.unique(owner, return_index=True, return_counts=True)
    ends = np.zeros((len(lines), 2), complex)
    ends[drawn] = np.sort(points[np.column_stack([first, first + sizes - 1])].round(1) @ [1, 1j], axis=1)
    outline = np.column_stack([ends.real, ends.imag, shapely.bounds(lines), shapely.length(lines)]).round(1)
    return pd.util.hash_pandas_object(pd.DataFrame(outline + 0.0), index=False).to_numpy()


def moved(points: Array, origin: str, target: str) -> Array:
    with reading("'crs', or the lines' coordinate system,", (pyproj.exceptions.ProjError,)):
        transformer = pyproj.Transformer.from_crs(origin, target, always_xy=True)
    points = np.column_stack(transformer.transform(*points.T))
    return np.where(np.isinf(points), np.nan, points)


def in_metres(lines: Array, crs: str) -> tuple[Array, str]:
    """The lines in a system whose unit is a true metre, and that system."""
    if not crs:
        raise InputError("The lines' file does not state its coordinate system. Save it with one (a shapefile's .prj).")
    longitude, latitude = moved(np.nanmedian(shapely.bounds(lines)[:, :2], axis=0, keepdims=True), crs, "OGC:CRS84")[0]
    own = pyproj.CRS(crs)
    is_stretched = re.search(r'METHOD\["(Popular|Mercator|Equidistant Cyl)', own.to_wkt())
    if own.is_projected and own.axis_info[0].unit_conversion_factor == 1 and not is_stretched:
        return lines, crs
    local = f"+proj=aeqd +lon_0={longitude:.4f} +lat_0={latitude:.4f} +datum=WGS84 +type=crs"
    return shapely.transform(lines, partial(moved, origin=crs, target=local)), local
