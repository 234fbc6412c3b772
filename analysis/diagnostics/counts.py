"""The whole count distribution against the data: rootogram and PIT, for any family."""

from typing import Any

import numpy as np
import pandas as pd

from analysis import parallel
from analysis.frame import Array, Frame
from analysis.models.clusters import Z95, Spread
from analysis.models.fitted import Fit, Model
from analysis.models.solver import Evaluation

PIT_BINS = 10
_POOLED_WITHIN = 0.02  # rows whose predictors agree this closely share one predictive distribution


def count_bins(frame: Frame) -> Array:
    """The lowest count of each bin: singly up to 10, then ever wider. The last bin is open."""
    ordered = np.sort(frame.nonzero["collisions"])
    top = max(int(ordered[-min(5, len(ordered))]), 2)
    wide = np.geomspace(10, max(top, 10), min(12, 1 + int(np.log(max(top, 10) / 10) / np.log(1.25))))
    return np.unique(np.concatenate([np.arange(min(top, 10) + 1), np.rint(wide[wide <= top + 0.5])])).astype(int)


def rootogram(model: Model, frame: Frame) -> pd.DataFrame:
    """Observed and expected rows for each count, with the SD that independent rows would have."""
    lowest = count_bins(frame)
    expected, variance = np.zeros(len(lowest)), np.zeros(len(lowest))
    for fit, part, _ in model.parts(frame.stand_in or frame):
        rows, predictors = _pooled_predictors(fit, part)

        def sums(cells: slice, fit: Fit = fit, rows: Array = rows, predictors: Array = predictors) -> Any:
            below = fit.family.cdf(lowest[1:, None] - 1, *predictors[:, cells])
            chance = np.diff(below, axis=0, prepend=0, append=1)
            return chance @ rows[cells], (chance * (1 - chance)) @ rows[cells]

        totals = parallel.total(sums, [slice(at, at + 4096) for at in range(0, len(rows), 4096)])
        expected, variance = expected + totals[0], variance + totals[1]
    observed = np.add.reduceat(np.bincount(frame.nonzero["collisions"], minlength=lowest[-1] + 1), lowest)
    observed[0] = len(frame) - len(frame.nonzero)
    table = {"lowest": lowest, "observed": observed, "expected": expected.clip(0), "sd": np.sqrt(variance.clip(0))}
    return pd.DataFrame(table)


def _pooled_predictors(fit: Fit, frame: Frame) -> tuple[Array, Array]:
    """Cells of near-identical rows: how many rows each holds, and its mean predictors."""

    def pool(rows: Array, predictors: Array) -> Array:
        key = np.zeros(len(rows), np.int64)
        for values in predictors:
            key = key * 2**20 + np.floor(values / _POOLED_WITHIN).astype(np.int64)
        cell = pd.factorize(key)[0]
        count = np.bincount(cell, rows)
        return np.array([count, *(np.bincount(cell, rows * values) / count for values in predictors)])

    def of_block(block: Evaluation) -> Array:
        return pool(block.block.weights, np.array(np.broadcast_arrays(*block.predictors)))

    cells = np.hstack(list(fit.each(frame, of_block)))
    cells = pool(cells[0], cells[1:])
    return cells[0], cells[1:]


def pit(model: Model, frame: Frame) -> pd.DataFrame:
    """The non-randomised PIT histogram of the rows with a collision, given that they have one.

    Zeros are left out because they fill every bar alike and would hide any misfit.
    """
    cuts = np.linspace(0, 1, PIT_BINS + 1)[1:-1, None]

    def sums(block: Evaluation) -> list[Spread]:
        count = block.block["collisions"]
        zero, upto = np.exp(next(block.derivatives(0 * count))), block.family.cdf(count, *block.predictors)
        below = np.maximum(upto - np.exp(block.log_probability()), zero)
        below, upto = ((value - zero) / (1 - zero).clip(1e-300) for value in (below, upto))
        covered = ((cuts - below) / (upto - below).clip(1e-300)).clip(0, 1)
        excess = block.block.by_link(np.diff(covered, axis=0, prepend=0, append=1) * PIT_BINS - 1)
        return [Spread.of(block.block, excess)]

    rows = frame.nonzero
    (spread,) = model.total(rows, sums)
    height, band = 1 + spread.total / len(rows), Z95 * spread.se() / len(rows)
    return pd.DataFrame({"bin": np.arange(PIT_BINS), "height": height, "band": band})
