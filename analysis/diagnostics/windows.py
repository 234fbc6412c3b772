"""Windows of a fixed length slid along each route, as in the Highway Safety Manual."""

import numpy as np
import pandas as pd

from analysis.diagnostics.screening import Estimates
from analysis.errors import Unavailable
from analysis.frame import Array, Frame
from analysis.models.fitted import Model

MOST_WINDOWS = 10_000
_SHORTEST = 1e-3  # of a window: the extent given to a segment whose two ends are one


class Segments:
    """Some rows of a network, laid along one axis on which routes follow each other with gaps between."""

    def __init__(self, positions: pd.DataFrame, window: float) -> None:
        self.known = np.flatnonzero(positions[["route", "from", "to"]].notna().all(axis=1))
        if not len(self.known):
            raise Unavailable("no_positions")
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

    def within(self, values: Array, start: Array, end: Array) -> Array:
        """The sum from each start to its end, of values spread evenly along their segments."""
        density = (values / (self.end - self.start))[self.known]
        height = np.cumsum(np.concatenate([density, -density])[self._order])
        running = np.cumulative_sum(height[:-1] * np.diff(self._edges), include_initial=True)
        return np.interp(end, self._edges, running) - np.interp(start, self._edges, running)

    def best(self, values: Array, most: int) -> tuple[Array, Array]:
        """The starts of the windows with the highest positive sums that do not overlap, and a segment in each."""
        # A sum peaks where one of the window's ends meets an end of a segment that adds to it.
        adding = self.known[values[self.known] > 0]
        segment, start = np.tile(adding, 2), np.concatenate([self.start[adding], self.end[adding] - self.window])
        route = self.route[segment]
        start = np.minimum(start, (self.origin + self.last)[route] - self.window)
        start = np.maximum(start, (self.origin + self.first)[route])
        sums = self.within(values, start, start + self.window).round(6)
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


def on_segments(model: Model, frame: Frame, estimates: Estimates, per_row: bool) -> dict[str, Array]:
    """Observed, predicted and excess collisions for each link or, where segments change by year, each row."""
    if not per_row:
        return {name: estimates.columns[name] for name in ("observed", "predicted", "excess")}
    predicted, trust = model.predict(frame), (1 - estimates.columns["weight"])[frame.link_of_row]
    return {
        "observed": frame["collisions"],
        "predicted": predicted,
        "excess": trust * (frame["collisions"] - predicted),
    }


def rank_windows(segments: Segments, values: dict[str, Array]) -> pd.DataFrame:
    start, segment = segments.best(values["excess"], MOST_WINDOWS)
    route = segments.route[segment]
    position = start - segments.origin[route]
    table = {"route": segments.routes[route], "from": position.round(6) + 0.0}
    table |= {"to": np.minimum(position + segments.window, segments.last[route]).round(6)}
    table |= {name: segments.within(values[name], start, start + segments.window).round(6) + 0.0 for name in values}
    return pd.DataFrame(table).assign(rank=np.arange(1, len(start) + 1))
