"""Windows of a fixed length slid along each route, as in the Highway Safety Manual."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis.errors import Unavailable
from analysis.frame import Array
from analysis.network import Network

MOST_WINDOWS = 10_000
_SHORTEST = 1e-3  # of a window: the extent given to a segment whose two ends are one
_HAIR = 1e-5  # of a window: more than rounding, and less than any position's precision


class Record(NamedTuple):
    """Each segment's collisions, its prediction, and the share of their difference that counts."""

    observed: Array
    predicted: Array
    trust: Array


class Segments:
    """Some rows of a network, laid along one axis on which routes follow each other with gaps between.

    `crashes` has the `frame_row` and `position` of every collision, where records give them.
    """

    def __init__(
        self, positions: pd.DataFrame, window: float, crashes: pd.DataFrame | None = None, per_row: bool = False
    ) -> None:
        self.known = np.flatnonzero(positions[["route", "from", "to"]].notna().all(axis=1))
        if not len(self.known):
            raise Unavailable("no_positions")
        self.per_row = per_row  # of the frame, where segments change by year; or else one for each link
        self.window, self.routes = window, positions["route"].cat.categories
        self.link, self.route = positions["link"].to_numpy(), positions["route"].cat.codes.to_numpy()
        start, end = positions["from"].to_numpy(), positions["to"].to_numpy()
        self.first, self.last = np.full(len(self.routes), start[self.known].max()), np.zeros(len(self.routes))
        np.minimum.at(self.first, self.route[self.known], start[self.known])
        self.last += self.first
        np.maximum.at(self.last, self.route[self.known], end[self.known])
        self.origin = np.cumsum(self.last - self.first + 3 * window) - self.last
        self.start = start + self.origin[self.route]
        self.end = np.maximum(end + self.origin[self.route], self.start + _SHORTEST * window)
        edges = np.concatenate([self.start[self.known], self.end[self.known]])
        self._order = np.argsort(edges)
        self._edges = edges[self._order]
        self._crashes = None if crashes is None else self._placed(crashes)

    @classmethod
    def of(cls, network: Network, window: float) -> "Segments":
        if (positions := network.positions()) is None:
            raise Unavailable("no_positions")
        records = network.records
        crashes = records[records.link >= 0] if records is not None and "position" in records else None
        return cls(positions, window, crashes, per_row=len(positions) == len(network.frame))

    def _placed(self, crashes: pd.DataFrame) -> tuple[Array, Array]:
        """The crashes' places on the axis, in order, and their segments."""
        segment = crashes.frame_row.to_numpy()
        route = self.route[segment]
        # A window does not hold its own end, but the last one of a route must.
        place = np.minimum(crashes.position.to_numpy(), self.last[route] - 2 * _HAIR * self.window) + self.origin[route]
        order = np.argsort(place, kind="stable")
        return place[order], segment[order]

    def within(self, values: Array, start: Array, end: Array) -> Array:
        """The sum from each start to its end, of values spread evenly along their segments."""
        density = (values / (self.end - self.start))[self.known]
        height = np.cumsum(np.concatenate([density, -density])[self._order])
        running = np.cumulative_sum(height[:-1] * np.diff(self._edges), include_initial=True)
        return np.interp(end, self._edges, running) - np.interp(start, self._edges, running)

    def collisions(self, record: Record, start: Array, end: Array) -> Array:
        """The trusted collisions from each start to its end: where they lie if that is known, and else pro rata."""
        if self._crashes is None:
            return self.within(record.trust * record.observed, start, end)
        place, segment = self._crashes
        running = np.cumulative_sum(record.trust[segment], dtype=float, include_initial=True)
        first, last = (np.searchsorted(place, edge - _HAIR * self.window) for edge in (start, end))
        return running[last] - running[first]

    def excess(self, record: Record, start: Array, end: Array) -> Array:
        return self.collisions(record, start, end) - self.within(record.trust * record.predicted, start, end)

    def profiles(self, record: Record, sites: pd.DataFrame) -> pd.DataFrame:
        """For each site, the collisions and predictions in equal steps along its route, on it and to either side."""
        found = []
        for site in sites.dropna(subset=["route", "from", "to"]).to_dict("records"):
            route = self.routes.get_loc(site["route"])
            reach = max(site["to"] - site["from"], 2 * self.window)
            step = self.window / 3 * np.ceil(reach / (4 * self.window))
            ends = max(site["from"] - reach, self.first[route]), min(site["to"] + reach, self.last[route])
            start = np.arange(np.floor(ends[0] / step), np.ceil(ends[1] / step)) * step
            edges = [
                (start + shift).clip(self.first[route], self.last[route]) + self.origin[route] for shift in (0, step)
            ]
            found.append(
                pd.DataFrame({"place": site["place"], "from": start, "step": step, "start": edges[0], "end": edges[1]})
            )
        if not found:
            raise Unavailable("no_positions")
        table = pd.concat(found, ignore_index=True)
        start, end = table.pop("start").to_numpy(), table.pop("end").to_numpy()
        predicted = self.within(record.trust * record.predicted, start, end)
        return table.assign(observed=self.collisions(record, start, end), predicted=predicted)

    def best(self, record: Record, most: int) -> tuple[Array, Array]:
        """The starts of the windows with the highest excess that do not overlap, and a segment in each."""
        # A sum peaks where one of the window's ends meets something that adds to it.
        adding = self.known[(record.trust * (record.observed - record.predicted))[self.known] > 0]
        segment, start = np.tile(adding, 2), np.concatenate([self.start[adding], self.end[adding] - self.window])
        if self._crashes is not None:
            start, segment = np.concatenate([start, self._crashes[0]]), np.concatenate([segment, self._crashes[1]])
        route = self.route[segment]
        start = np.minimum(start, (self.origin + self.last)[route] - self.window)
        start = np.maximum(start, (self.origin + self.first)[route])
        sums = self.excess(record, start, start + self.window).round(6)
        order = np.lexsort((start, -sums))
        taken: dict[int, float] = {}  # by whole window lengths along the axis, each of which holds one start at most
        chosen = []
        for at in order[sums[order] > 0].tolist():
            place = float(start[at] / self.window)
            cell = int(place + 1e-7)
            if all(abs(taken.get(near, -np.inf) - place) > 1 - 1e-6 for near in (cell - 1, cell, cell + 1)):
                taken[cell] = place
                chosen.append(at)
                if len(chosen) == most:
                    break
        return start[chosen], segment[chosen]


def rank_windows(segments: Segments, record: Record, counted: Array) -> pd.DataFrame:
    """The best windows. `counted` marks the segments whose collisions and predictions are reported."""
    start, segment = segments.best(record, MOST_WINDOWS)
    route, end = segments.route[segment], start + segments.window
    position = start - segments.origin[route]
    table = {
        "from": position,
        "to": np.minimum(position + segments.window, segments.last[route]),
        "observed": segments.collisions(record._replace(trust=counted), start, end),
        "predicted": segments.within(record.predicted * counted, start, end),
        "excess": segments.excess(record, start, end),
    }
    rounded = {name: values.round(6) + 0.0 for name, values in table.items()}
    return pd.DataFrame({"route": segments.routes[route]} | rounded | {"rank": np.arange(1, len(start) + 1)})
