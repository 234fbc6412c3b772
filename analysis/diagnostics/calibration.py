"""Observed over predicted collisions by exposure decile, traffic decile and road class."""

import numpy as np
import pandas as pd

from analysis.data.frame import Array, Frame
from analysis.diagnostics.inference import FEWEST_EVENTS, bin_of, quantile_edges
from analysis.models.fitted import FEWEST_CLUSTERS

_SUMS = ("rows", "mean", "links", "observed", "predicted", "oo", "op", "pp")


def edges(frame: Frame) -> dict[str, Array]:
    """Bin edges along each axis. A class's code is its bin."""
    cuts = {axis: quantile_edges(frame[axis], 10) for axis in ("log_exposure", "log_aadt")}
    if "road_class" in frame:
        cuts["road_class"] = np.arange(len(frame.levels["road_class"]) - 1)
    return cuts


def sums(block: Frame, predictions: Array, cuts: dict[str, Array]) -> Array:
    """Totals that add across blocks, by model, by `_SUMS`, and by the bins of every axis in turn."""
    by_axis = []
    for axis, cut in cuts.items():
        bins, size = bin_of(block[axis], cut), len(cut) + 1
        # A cell is one link's rows in one bin. Links are independent; a link's rows are not.
        cell, where = pd.factorize(block["link"].astype(np.int64) * size + bins)
        where %= size
        seen = np.bincount(cell, block["collisions"])
        value = np.exp(block["log_aadt" if axis == "road_class" else axis])
        shared = [np.bincount(bins, None, size), np.bincount(bins, value, size)]
        by_axis.append(
            [
                shared + [np.bincount(where, part, size) for part in (None, seen, fit, seen**2, seen * fit, fit**2)]
                for fit in (np.bincount(cell, predicted) for predicted in predictions)
            ]
        )
    return np.concatenate(by_axis, axis=2)


def table(models: list[tuple[str, str]], totals: Array, cuts: dict[str, Array], frame: Frame) -> pd.DataFrame:
    """The ratio in each bin, with a link-clustered error where the bin can support one."""
    names = [
        (learner, specification, axis, frame.levels[axis][at] if axis in frame.levels else str(at + 1))
        for learner, specification in models
        for axis, cut in cuts.items()
        for at in range(len(cut) + 1)
    ]
    labels = pd.DataFrame(names, columns=["learner", "specification", "axis", "bin"])
    bins = pd.DataFrame(np.hstack(list(totals)).T, columns=_SUMS).query("predicted > 0")
    ratio = bins.observed / bins.predicted
    squares = (bins.oo - 2 * ratio * bins.op + ratio**2 * bins.pp).clip(0)
    # A handful of collisions cannot show their own variance, so it is at least what the prediction implies.
    squares = squares.where(bins.observed >= FEWEST_EVENTS, np.maximum(squares, bins.predicted))
    enough = (bins.links >= FEWEST_CLUSTERS) & (np.maximum(bins.observed, bins.predicted) >= FEWEST_EVENTS)
    results = bins[["links", "observed", "predicted"]].assign(
        mean=bins["mean"] / bins.rows, ratio=ratio, se=(np.sqrt(squares) / bins.predicted).where(enough)
    )
    return labels.join(results, how="inner").reset_index(drop=True)
