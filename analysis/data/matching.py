"""Points to their nearest lines, and positions to the rows that span them."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from analysis import parallel
from analysis.data.places import hilbert_distance
from analysis.frame import Array, run_starts

NO_MATCH = -1
_FIRST_RADIUS, _WIDENING, _BATCH = 20.0, 3.0, 20_000


def nearest_lines(
    points: Array, lines: Array, within: float, allowed: Callable[[Array, Array], Array] | None = None
) -> tuple[Array, Array]:
    """For each point (a row of x and y), the nearest shapely line within reach, or NO_MATCH, and its distance.

    Units are metres. Of lines equally near, to the millimetre, the first wins. `allowed` takes
    pairs of point and line numbers and says which may match.
    """
    import shapely

    tree = shapely.STRtree(lines)
    found, distances = np.full(len(points), NO_MATCH), np.full(len(points), np.nan)

    def search(batch: Array) -> None:
        # Most crashes lie on their road, so a small box settles them and only the rest look further.
        radius = min(_FIRST_RADIUS, within)
        while len(batch):
            corners = np.stack([points[batch] - radius - 0.001, points[batch] + radius + 0.001], axis=1)
            at, line = tree.query(shapely.linestrings(corners))
            if allowed:
                keep = allowed(batch[at], line)
                at, line = at[keep], line[keep]
            distance = shapely.distance(shapely.points(points[batch])[at], lines[line]).round(3)
            near = np.flatnonzero(distance <= radius)
            if len(near):
                near = near[np.lexsort((line[near], distance[near], at[near]))]
                best = near[run_starts(at[near])]
                found[batch[at[best]]], distances[batch[at[best]]] = line[best], distance[best]
            batch = batch[(found[batch] == NO_MATCH) & (radius < within)]
            radius = min(radius * _WIDENING, within)

    placed = np.flatnonzero(np.isfinite(points).all(axis=1))
    placed = placed[np.argsort(hilbert_distance(points[placed]))]  # neighbours visit the same part of the tree
    list(parallel.each(search, np.split(placed, range(_BATCH, len(placed), _BATCH))))
    return found, distances


def spanning_rows(points: pd.DataFrame, spans: pd.DataFrame, preferred: Array) -> Array:
    """For each point (group, position), the index of the span (group, from, to) that holds it, or NO_MATCH.

    A span holds its start. It holds its end only if no other span holds that place.
    """
    found = np.full(len(points), NO_MATCH)
    points = points.reset_index(drop=True).dropna().sort_values("position")
    for holds in (np.less, np.less_equal):
        for part in (spans[preferred], spans[~preferred]):
            part = part.dropna().sort_values(["from", "to"]).reset_index(names="row")
            pairs = pd.merge_asof(points, part, left_on="position", right_on="from", by="group")
            inside = holds(pairs["position"], pairs["to"]).to_numpy()
            found[points.index[inside]] = pairs["row"][inside]
            points = points[~inside]
    return found
