"""Cumulative residuals along a variable, and a test of the whole curve."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from analysis.diagnostics.inference import LEVEL, Residuals, adjusted_totals
from analysis.frame import Array, Frame
from analysis.models.clusters import Z95
from analysis.models.fitted import Model
from analysis.models.solver import Evaluation
from analysis.sample import generator

AXES = ("log_aadt", "log_km", "log_mean")
CHECKPOINTS = 25
SIMULATED_CURVES = 4000
_TIED_WITHIN = 1e-4  # values that agree to 0.01% are ties, which spares sorting the rows
_LEAST_LOG = -25.0
_STEPS = int(-2 * _LEAST_LOG / _TIED_WITHIN) + 2
_PLOTTED_POINTS = 300


@dataclass(frozen=True)
class Cure:
    axis: str
    curve: pd.DataFrame  # value, cumulative, limit
    share_outside: float  # of rows, against the customary pointwise limits
    excursion: float  # the curve's furthest point from zero, as a share of all collisions
    p_value: float  # of the largest excursion at the checkpoints
    band: float  # which a right model's curve stays inside, but for a chance of LEVEL

    @property
    def rejects(self) -> bool:
        return self.p_value < LEVEL


def cures(model: Model, frame: Frame, seed: int = 1) -> list[Cure]:
    """The CURE plot along each axis of a model on the rows it was fitted to. The axes share two passes."""
    sums = np.zeros((len(AXES), 4, _STEPS))

    def tallied(block: Evaluation) -> tuple[list[Array], list[Any]]:
        residual = block.block["collisions"] - block.mean
        return _steps(block), [1.0, block.mean, residual, residual**2]

    for fit, part, _ in model.parts(frame):
        for steps, columns in fit.each(part, tallied):
            for totals, step in zip(sums, steps, strict=True):
                for total, values in zip(totals, columns, strict=True):
                    np.add.at(total, step, values)
    # Checkpoints split the expected collisions evenly, since those set the curve's variance.
    progress = np.cumsum(sums[:, 1], axis=1)
    before = (progress - sums[:, 1]) / progress[:, -1:]
    checkpoints = np.minimum(before * CHECKPOINTS, CHECKPOINTS - 1).astype(np.uint8)

    def residuals(block: Evaluation) -> Residuals:
        bins = [checkpoint[step].astype(np.intp) for checkpoint, step in zip(checkpoints, _steps(block), strict=True)]
        residual = block.block["collisions"] - block.mean

        def by_bin(terms: Array) -> Array:
            return np.array([np.concatenate([np.bincount(at, term, CHECKPOINTS) for at in bins]) for term in terms])

        by_link = np.vstack([block.block.by_link_and_bin(residual, at, CHECKPOINTS) for at in bins])
        return Residuals(by_link, block.chain([block.mean], by_bin))

    totals, spread, *_ = adjusted_totals(model, frame, residuals)
    found = []
    for axis, tally, own in zip(AXES, sums, np.split(np.eye(len(totals)), len(AXES)), strict=True):
        tests = [_largest_excursion(own @ totals, matrix, seed) for matrix in spread.combined(own).covariances(False)]
        found.append(_curve(axis, tally, frame.collisions, *np.max(tests, axis=0).tolist()))
    return found


def _steps(block: Evaluation) -> list[Array]:
    along = (block.block["log_aadt"], block.block["log_km"], block.predictors[0])
    return [((x.clip(_LEAST_LOG, -_LEAST_LOG) - _LEAST_LOG) / _TIED_WITHIN + 0.5).astype(np.intp) for x in along]


def _curve(axis: str, tally: Array, collisions: int, p_value: float, band: float) -> Cure:
    used = np.flatnonzero(tally[0])
    rows, _, residual, squares = tally[:, used]
    cumulative, variance = np.cumsum(residual), np.cumsum(squares)
    limit = Z95 * np.sqrt(variance * (1 - variance / variance[-1]).clip(0))
    # The limits close to nothing at the last point, where only a Poisson curve is bound to end.
    share = float(rows[:-1][(np.abs(cumulative) > limit)[:-1]].sum() / rows.sum())
    shown = _outline(cumulative)
    value = np.exp(used[shown] * _TIED_WITHIN + _LEAST_LOG)
    curve = pd.DataFrame({"value": value, "cumulative": cumulative[shown], "limit": limit[shown]})[used[shown] > 0]
    test = (p_value, band) if len(used) > 2 else (np.nan, np.nan)
    return Cure(axis, curve, share, float(np.abs(cumulative).max() / collisions), *test)


def _largest_excursion(totals: Array, covariance: Array, seed: int) -> tuple[float, float]:
    """How often curves drawn from the adjusted covariance stray as far; and how far they rarely stray."""
    if not np.isfinite(covariance).all():
        return np.nan, np.nan
    variances, axes = np.linalg.eigh(covariance)
    root = (axes * np.sqrt(variances.clip(0))) @ axes.T
    draws = generator(seed, "cure").standard_normal((SIMULATED_CURVES, len(totals))) @ root
    simulated, observed = np.abs(draws.cumsum(axis=1)).max(axis=1), np.abs(totals.cumsum()).max()
    return float((1 + (simulated >= observed).sum()) / (1 + len(simulated))), float(np.quantile(simulated, 1 - LEVEL))


def _outline(curve: Array) -> Array:
    """Enough of a long curve's points to draw it: the ends, and the extremes of each short stretch."""
    if len(curve) <= 2 * _PLOTTED_POINTS:
        return np.arange(len(curve))
    stretches = np.array_split(np.arange(len(curve)), _PLOTTED_POINTS)
    extremes = [at[pick(curve[at])] for at in stretches for pick in (np.argmin, np.argmax)]
    return np.unique([0, *extremes, len(curve) - 1])
