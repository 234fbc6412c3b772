"""Link-clustered inference that every diagnostic shares."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from analysis.data.frame import Array, Frame
from analysis.models.fitted import SCORE_PRODUCTS, Model
from analysis.models.solver import Evaluation

LEVEL = 0.01  # of every test that decides a verdict
CRITICAL_Z = float(-special.ndtri(LEVEL / 2))
FEWEST_LINKS, FEWEST_EVENTS = 30, 10


def two_sided(z: float) -> float:
    return float(2 * special.ndtr(-np.abs(z)))


def ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator > 0 else np.nan


def total_and_se(by_link: Array) -> tuple[float, float]:
    """The sum of independent links' contributions, and its standard error."""
    return float(by_link.sum()), float(np.sqrt(len(by_link)) * by_link.std())


def too_little(frame: Frame) -> str | None:
    """Why the frame is too small to compare models on, if it is."""
    links, rows = len(frame.link_starts), len(frame.nonzero)
    if links < FEWEST_LINKS:
        return f"the data have {links} link{'s' * (links != 1)}, and at least {FEWEST_LINKS} are needed"
    if rows < FEWEST_EVENTS:
        return f"the number of rows with a collision is {rows}, and at least {FEWEST_EVENTS} are needed"
    return None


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
    """Observed minus expected values of some statistic on a block's rows."""

    values: Array
    slopes: Sequence[Array]  # of the expected value, in each leading linear predictor
    bins: Array | None = None  # which total each row adds to
    tally: Array | float = 0.0  # anything else to be summed in the same pass


def adjusted_totals(
    model: Model, frame: Frame, residuals: Callable[[Evaluation], Residuals], bins: int = 1
) -> tuple[Array, Array, Any]:
    """Totals of residuals on the rows a model was fitted to, their covariance, and the tally.

    Fitting pulls such totals towards zero. A link's net contribution is its residual less the
    part that its score moved the estimates to absorb: ψ = r − GᵀH⁻¹s.
    """

    def sums(block: Evaluation) -> tuple[Any, ...]:
        values, slopes, where, tally = residuals(block)
        rows = block.block
        if where is None:
            by_link = rows.by_link(values)[None]
            slope = block.chain(slopes, lambda terms: terms.sum(axis=1, keepdims=True))
        else:
            by_link = rows.by_link_and_bin(values, where, bins)
            slope = block.chain(slopes, lambda terms: np.array([np.bincount(where, t, bins) for t in terms]))
        joint = np.vstack([by_link, block.link_scores()])
        return by_link.sum(axis=1), slope, joint.dot(joint.T), tally

    totals, covariance, tallies = np.zeros(bins), np.zeros((bins, bins)), 0.0
    for fit, part, _ in model.parts(frame):
        total, slope, products, tally = fit.total(part, sums)
        if len(part) == len(fit.frame):
            absorbed = slope.T @ fit.covariance
            fit.maximum.findings.setdefault(SCORE_PRODUCTS, products[bins:, bins:])
        else:  # a fit that was only lent to these rows was hardly moved by them
            absorbed = np.zeros_like(slope.T)
        to_psi = np.hstack([np.eye(bins), -absorbed])
        totals, covariance = totals + total, covariance + to_psi @ products @ to_psi.T
        tallies += tally
    return totals, covariance, tallies
