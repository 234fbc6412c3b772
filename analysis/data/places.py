"""Where links are: their lines, and an order that keeps neighbours together."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from analysis.frame import Array

NO_LINE = -1
_CURVE_BITS = 16


@dataclass(frozen=True)
class Lines:
    """One file's shapes, which are read and parsed only when asked for."""

    batches: Callable[[], Iterable[pa.Array]]  # of well-known binary
    crs: str  # empty if the file does not say

    def parsed(self, wanted: Array) -> Iterator[tuple[Array, Array]]:
        """In batches, places in `wanted` and their lines. A missing, empty or bad shape is passed over."""
        import shapely

        order, start = np.argsort(wanted), 0
        ascending = wanted[order]
        for batch in self.batches():
            at = order[slice(*np.searchsorted(ascending, [start, start + len(batch)]))]
            binary = batch.take(wanted[at] - start).to_numpy(zero_copy_only=False)
            with np.errstate(invalid="ignore"):
                shapes = shapely.from_wkb(binary, on_invalid="ignore")
                length = shapely.length(shapes)
            good = (shapely.get_dimensions(shapes) == 1) & (length > 0) & np.isfinite(length)
            yield at[good], shapes[good]
            start += len(batch)

    def take(self, wanted: Array) -> Array:
        lines = np.full(len(wanted), None, object)
        for at, shapes in self.parsed(wanted):
            lines[at] = shapes
        return lines

    def gathered(self, owner: Array) -> "Lines":
        """A line for each owner, where `owner` says whose each shape is. One owner's several shapes are its parts."""
        import shapely

        own = np.full(int(owner.max(initial=0)) + 1, None, object)
        shapes = self.take(np.arange(len(owner)))
        own[owner] = shapes
        shared = np.flatnonzero(np.bincount(owner)[owner] > 1)
        shared = shared[np.argsort(owner[shared], kind="stable")]
        parts, source = shapely.get_parts(shapes[shared], return_index=True)
        if len(parts):
            shapely.multilinestrings(parts, indices=owner[shared][source].astype(np.intp), out=own)
        binary = pa.array(shapely.to_wkb(own), pa.large_binary())
        return Lines(lambda: [binary], self.crs)

    def points(self) -> Array:
        """The x and y of a layer of points, NaN where a shape is missing or is not one point."""
        import shapely

        binary = np.concatenate([batch.to_numpy(zero_copy_only=False) for batch in self.batches()])
        shapes = shapely.from_wkb(binary, on_invalid="ignore")
        return np.where(shapely.get_num_coordinates(shapes)[:, None] == 1, shapely.bounds(shapes)[:, :2], np.nan)

    def centres(self, wanted: Array) -> Array:
        """The middle of each line's bounding box, NaN where there is no line."""
        import shapely

        centres = np.full((len(wanted), 2), np.nan)
        for at, shapes in self.parsed(wanted):
            centres[at] = shapely.bounds(shapes).reshape(-1, 2, 2).mean(axis=1)
        return centres


def hilbert_distance(points: Array) -> Array:
    """How far along a Hilbert curve each point lies. Unknown points come last."""
    known, last = ~np.isnan(points[:, 0]), 2**_CURVE_BITS - 1
    if not known.any():
        return np.zeros(len(points))
    shifted = points[known] - points[known].min(axis=0)
    x, y = (shifted.T * (last / (shifted.max() or 1))).astype(np.uint32)
    along = np.zeros(len(x), np.uint32)
    for bit in reversed(range(_CURVE_BITS)):
        right, upper = x >> bit & 1, y >> bit & 1
        along = along << 2 | (3 * right ^ upper)
        # The two lower quadrants hold the curve transposed, and the right one also mirrored.
        mirror, swap = last * (right & ~upper), (x ^ y) * (1 - upper)
        x, y = x ^ mirror ^ swap, y ^ mirror ^ swap
    distance = np.full(len(points), np.inf)
    distance[known] = along
    return distance
