"""A file's shapes: as lines, as points, and their true lengths."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from roadfiles.errors import reading
from roadfiles.text import Array

NO_LINE = -1
_CURVE_BITS = 16
_WKB_HEADER = np.dtype([("little_endian", "u1"), ("type", "<u4"), ("points", "<u4")])
_WKB_POINT = np.dtype(("<f8", 2))


@dataclass(frozen=True)
class Lines:
    """Shapes numbered from 0, which are read and parsed only when asked for."""

    batches: Callable[[], Iterable[pa.Array]]  # of well-known binary
    count: int
    crs: str  # empty if the file does not say

    def _parsed(self, wanted: Array) -> Iterator[tuple[Array, Array]]:
        """In batches, places in `wanted` and their shapely lines."""
        order, start = np.argsort(wanted), 0
        ascending = wanted[order]
        for batch in self.batches():
            at = order[slice(*np.searchsorted(ascending, [start, start + len(batch)]))]
            yield at, _as_lines(batch.take(wanted[at] - start))
            start += len(batch)

    def take(self, wanted: Array) -> Array:
        """Shapely lines, and None for NO_LINE or a shape that is missing, empty, damaged or not a line."""
        lines = np.full(len(wanted), None, object)
        for at, shapes in self._parsed(wanted):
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
        return Lines(lambda: [binary], len(own), self.crs)

    def points(self) -> Array:
        """The x and y of a layer of points, NaN where a shape is missing or is not one point."""
        import shapely

        binary = np.concatenate([batch.to_numpy(zero_copy_only=False) for batch in self.batches()])
        shapes = shapely.from_wkb(binary, on_invalid="ignore")
        return np.where(shapely.get_num_coordinates(shapes)[:, None] == 1, shapely.bounds(shapes)[:, :2], np.nan)

    def middles(self) -> Array:
        """The point half-way between each line's ends, NaN where there is no line."""
        return np.concatenate([np.empty((0, 2)), *(_middles(batch) for batch in self.batches() if len(batch))])

    def km(self, wanted: Array) -> Array:
        """Lengths on the ground, whatever the coordinate system stretches. NaN where there is no line."""
        import pyproj
        import shapely

        with reading("The lines' coordinate system", (pyproj.exceptions.ProjError,)):
            to_degrees = pyproj.Transformer.from_crs(self.crs, "OGC:CRS84", always_xy=True)
        km = np.zeros(len(wanted))
        for at, shapes in self._parsed(wanted):
            parts, line = shapely.get_parts(shapes, return_index=True)
            points, part = shapely.get_coordinates(parts, return_index=True)
            if len(points):
                steps = pyproj.Geod(ellps="WGS84").line_lengths(*to_degrees.transform(*points.T))
                within = part[1:] == part[:-1]
                km[at] = np.bincount(line[part[1:][within]], steps[within], len(at)) / 1000
        return np.where(km > 0, km, np.nan)


def _as_lines(binary: pa.Array) -> Array:
    import shapely

    with np.errstate(invalid="ignore"), reading("A shape", (NotImplementedError,), "Save the file as a GeoPackage."):
        shapes = shapely.from_wkb(binary.to_numpy(zero_copy_only=False), on_invalid="ignore")
        length = shapely.length(shapes)
    shapes[~((shapely.get_dimensions(shapes) == 1) & (length > 0) & np.isfinite(length))] = None
    return shapes


def _middles(binary: pa.Array) -> Array:
    """Most shapes are plain lines, whose ends can be taken from the bytes far quicker than they can be parsed."""
    binary = binary.cast(pa.large_binary())
    _, offsets, content = binary.buffers()
    bounds = np.frombuffer(offsets, np.int64)[binary.offset : binary.offset + len(binary) + 1]
    middles = np.full((len(binary), 2), np.nan)

    def read(kind: np.dtype, starts: Array) -> Array:
        windows = np.ndarray(len(content) - kind.itemsize + 1, f"V{kind.itemsize}", content, strides=1)
        return np.frombuffer(windows[starts], kind)

    size = np.diff(bounds) - _WKB_HEADER.itemsize
    if len(at := np.flatnonzero(size >= 2 * _WKB_POINT.itemsize)):
        header = read(_WKB_HEADER, bounds[at])
        first, last = read(_WKB_POINT, bounds[at + 1] - size[at]), read(_WKB_POINT, bounds[at + 1] - 16)
        is_plain = (header["little_endian"] == 1) & (header["type"] == 2) & (header["points"] * 16 == size[at])
        is_plain &= (first[:, 0] != last[:, 0]) | (first[:, 1] != last[:, 1])
        middles[at[is_plain]] = (first[is_plain] + last[is_plain]) / 2
    if len(others := np.flatnonzero(~np.isfinite(middles[:, 0] + middles[:, 1]))):
        import shapely

        points, owner = shapely.get_coordinates(_as_lines(binary.take(others)), return_index=True)
        drawn, first, sizes = np.unique(owner, return_index=True, return_counts=True)
        middles[others] = np.nan
        middles[others[drawn]] = (points[first] + points[first + sizes - 1]) / 2
    return middles


def hilbert_distance(points: Array) -> Array:
    """How far along a Hilbert curve each point lies. Unknown points come last."""
    known, last = ~np.isnan(points[:, 0]), 2**_CURVE_BITS - 1
    distance = np.full(len(points), 2**32 - 1, np.uint32)
    if not known.any():
        return distance
    shifted = [axis[known] - np.nanmin(axis) for axis in points.T]
    scale = last / (max(axis.max() for axis in shifted) or 1)
    x, y = ((axis * scale).astype(np.uint16) for axis in shifted)
    along = np.zeros(len(x), np.uint32)
    for bit in reversed(range(_CURVE_BITS)):
        right, upper = x >> bit & 1, y >> bit & 1
        along = along << 2 | (3 * right ^ upper)
        # The two lower quadrants hold the curve transposed, and the right one also mirrored.
        mirror, swap = last * (right & ~upper), (x ^ y) * (1 - upper)
        x, y = x ^ mirror ^ swap, y ^ mirror ^ swap
    distance[known] = along
    return distance
