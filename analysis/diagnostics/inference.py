"""Levels, bins and adjusted totals, which every diagnostic shares."""

from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from analysis import special
from analysis.frame import Array, Frame
from analysis.models.clusters import Spread
from analysis.models.fitted import Model
from analysis.models.solver import Evaluation

LEVEL = 0.01  # of the tests of the offset, the zeros, α and the cumulative residuals
CRITICAL_Z = NormalDist().inv_cdf(1 - LEVEL / 2)
FEWEST_LINKS, FEWEST_EVENTS = 30, 10
TIE = 1e-6  # in a total score: one model reached by two routes


def two_sided(z: float) -> float:
    return float(2 * special.ndtr(-np.abs(z)))


def ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator > 0 else np.nan


def too_little(frame: Frame) -> str | None:
    """Why the frame is too small to compare models on, if it is."""
    if len(frame.links) < FEWEST_LINKS:
        return "few_links"
    return "few_collisions" if len(frame.nonzero) < FEWEST_EVENTS else None


def earlier_years(years: tuple[int, ...]) -> tuple[int, ...]:
    """Those on which sites are chosen, when a choice is tested on the rest."""
    return years[: (len(years) + 1) // 2]


def rests_on_one_year(observed: Array, predicted: Array) -> Array:
    """For sites by years: whether one year stands out, both as it is and against its prediction."""
    return (_stands_out(observed, predicted) & _stands_out(observed, predicted > 0)).any(axis=1)


def _stands_out(observed: Array, size: Array) -> Array:
    """The years that have twice the rate of the others, and more than chance would give them."""
    total, share = observed.sum(axis=1, keepdims=True), size / size.sum(axis=1, keepdims=True).clip(1e-300)
    chance = special.betainc(observed.clip(1), total - observed + 1, share) * np.count_nonzero(share, axis=1)[:, None]
    is_double = (observed * (1 - share) >= 2 * (total - observed) * share) & (observed > 0) & (share < 1)
    return is_double & (chance < LEVEL)


def quantile_edges(values: Array, count: int) -> Array:
    """Upper edges that cut `values` into `count` bins of equal size, or fewer where ties prevent it."""
    edges = np.unique(np.quantile(values, np.arange(1, count) / count, method="inverted_cdf"))
    return edges[edges < values.max()]


def bin_of(values: Array, edges: Array) -> Array:
    bins = np.zeros(len(values), np.uint8)
    for edge in edges:  # several times quicker than a binary search, for so few edges
        bins += values > edge
    return bins


class Residuals(NamedTuple):
    """Observed minus expected values of some statistics on a block."""

    by_link: Array  # a row for each statistic
    slopes: Array  # of the expected totals in θ, a column for each statistic
    tally: Array | float = 0.0  # anything else to be summed in the same pass
    scores_at_zero: Sequence[Array] | None = None


class Adjusted(NamedTuple):
    totals: Array
    spread: Spread
    tally: Any
    scores: Sequence[Spread]  # of each of the model's fits, from the same pass


def adjusted_totals(model: Model, frame: Frame, residuals: Callable[[Evaluation], Residuals]) -> Adjusted:
    """Totals of residuals on the rows that a model was fitted to, and their spread.

    Fitting pulls such totals towards zero. A link's net contribution is its residual less the
    part that its score moved the estimates to absorb: ψ = r − GᵀH⁻¹s.
    """

    def sums(block: Evaluation) -> tuple[Any, ...]:
        by_link, slopes, tally, at_zero = residuals(block)
        return Spread.of(block.block, np.vstack([by_link, block.link_scores(at_zero)])), slopes, tally

    totals, spreads, tallies, scores = [], [], [], []
    for fit, part, _ in model.parts(frame):
        joint, slopes, tally = fit.total(part, sums)
        count = slopes.shape[1]
        # A fit that was only lent to these rows was hardly moved by them.
        absorbed = slopes.T @ fit.free_covariance if len(part) == len(fit.frame) else 0 * slopes.T
        totals.append(joint.total[:count])
        spreads.append(joint.combined(np.hstack([np.eye(count), -absorbed])))
        tallies.append(tally)
        scores.append(joint.combined(np.eye(len(joint.total))[count:]))
    return Adjusted(np.sum(totals, axis=0), sum(spreads[1:], spreads[0]), sum(tallies), scores)
