"""Observed over predicted collisions in bins of some column."""

from typing import Any

import numpy as np
import pandas as pd

from analysis.diagnostics.inference import FEWEST_EVENTS, bin_of, quantile_edges
from analysis.frame import Array, Frame
from analysis.models.clusters import FEWEST_CLUSTERS, Spread
from analysis.models.fitted import Model

_BINS, _ROWS_PER_BIN = (4, 12), 25  # with a collision


class Bins:
    """Bins along one column. A category's code is its bin."""

    def __init__(self, frame: Frame, axis: str, edges: Array | None = None) -> None:
        self.axis, self.labels = axis, frame.levels.get(axis)
        if self.labels:
            edges = np.arange(len(self.labels) - 1)
        elif edges is None:  # equal shares of the rows with a collision
            edges = quantile_edges(frame.nonzero[axis], int(np.clip(len(frame.nonzero) // _ROWS_PER_BIN, *_BINS)))
        self.edges, self.count = edges, len(edges) + 1

    def sums(self, block: Frame, *predictions: Array) -> list[Any]:
        """Totals that add across blocks: those of the rows, then a spread for each of the predictions."""
        values = block["log_aadt" if self.labels else self.axis]
        bins = block[self.axis] if self.labels else bin_of(values, self.edges)
        size, links = np.exp(block["log_km"] + block["log_years"]), len(block.links)
        cell = bins.astype(np.intp) * links + block.link_of_row
        rows, observed, km_years, position, *predicted = (
            np.bincount(cell, column, self.count * links).reshape(self.count, links)
            for column in (None, block["collisions"], size, values, *predictions)
        )
        totals = np.array([column.sum(axis=1) for column in (rows, rows > 0, km_years, position)])
        return [totals, *(Spread.of(block, np.vstack([observed, fitted])) for fitted in predicted)]

    def table(self, totals: Array, spread: Spread) -> pd.DataFrame:
        """The ratio in each bin, with a clustered error where the bin can support one."""
        (rows, links, km_years, position), (observed, predicted) = totals, spread.total.reshape(2, -1)
        with np.errstate(all="ignore"):
            ratio, middle = observed / predicted, np.exp(position / rows)
            se = spread.combined(np.hstack([np.eye(self.count), -np.diag(np.nan_to_num(ratio))])).se()
            # A handful of collisions cannot show their own variance, so it is at least what the prediction implies.
            se = np.where(observed < FEWEST_EVENTS, np.maximum(se, np.sqrt(predicted)), se) / predicted
        enough = (links >= FEWEST_CLUSTERS) & (np.maximum(observed, predicted) >= FEWEST_EVENTS)
        table = {"axis": self.axis, "bin": self.labels or [str(at + 1) for at in range(self.count)], "links": links}
        table |= {"observed": observed, "predicted": predicted, "mean": middle, "km_years": km_years}
        return pd.DataFrame(table | {"ratio": ratio, "se": np.where(enough, se, np.nan)})[predicted > 0]


def binned(model: Model, frame: Frame, *axes: str) -> pd.DataFrame:
    """A model's calibration on `frame`, along each axis."""
    every = [Bins(frame, axis) for axis in axes]
    sums = model.total(frame, lambda block: [total for bins in every for total in bins.sums(block.block, block.mean)])
    return pd.concat([bins.table(*sums[2 * at : 2 * at + 2]) for at, bins in enumerate(every)], ignore_index=True)
