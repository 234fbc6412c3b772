"""Clustered errors of a fit's coefficients, which hold on small networks and along routes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from analysis.frame import Array
from analysis.models.clusters import Spread, student
from analysis.models.solver import Evaluation

if TYPE_CHECKING:
    from analysis.models.fitted import Fit


@dataclass(frozen=True)
class Errors:
    """Covariances that are each too small in some circumstances. Every estimate takes the largest."""

    candidates: list[Array]

    def se(self, contrasts: Array) -> Any:
        """The standard error of a weighted sum of coefficients, or of one for each row."""
        return np.sqrt(np.max([((contrasts @ matrix) * contrasts).sum(axis=-1) for matrix in self.candidates], axis=0))

    @property
    def covariance(self) -> Array:
        """One matrix: the correlations of the sandwich by link, with each coefficient's largest error."""
        by_link = self.candidates[0]
        widening = self.se(np.eye(len(by_link))) / np.sqrt(by_link.diagonal().clip(1e-300))
        return by_link * np.outer(widening, widening)


def inverse(information: Array) -> Array:
    """Scaled first, so that the units of a covariate cost no precision. A direction with no data gets 0."""
    size = np.sqrt(np.abs(information.diagonal())).clip(1e-150)
    scale = np.outer(size, size)
    return np.linalg.pinv(information / scale, rcond=1e-14, hermitian=True) / scale


def sandwich(fit: Fit, scores: Spread) -> Errors:
    """The sandwich by link and by stretch, and the model's own errors. Small networks need two more safeguards."""
    if not fit.converged:
        return Errors([fit.covariance])
    candidates = [*scores.combined(fit.covariance).covariances(about_mean=False), fit.covariance]
    if not fit.frame.is_large:
        if not fit.family.parameters:
            candidates.append(_under_overdispersion(fit))
        if len(scores.stretches):
            candidates.append(_leaving_out_stretches(fit, scores))
    return Errors(candidates)


def _under_overdispersion(fit: Fit) -> Array:
    """A Poisson fit's covariance if link totals were NB. A few busy links hide their own residuals from a sandwich."""

    def sums(block: Evaluation) -> list[Array]:
        slopes = block.chain([block.mean], block.block.by_link)
        return [slopes.dot(slopes.T)]

    observed, predicted = fit.frame.by_link(fit.frame["collisions"]), fit.predicted_by_link(fit.frame)
    alpha = 0.0
    for _ in range(20):  # moments, each link weighted by the inverse of its variance
        weight = (1 + alpha * predicted) ** -2
        alpha = max(weight @ ((observed - predicted) ** 2 - observed) / (weight @ predicted**2), 0)
    (products,) = fit.total(fit.frame, sums)
    return fit.covariance + alpha * fit.covariance @ products @ fit.covariance


def _leaving_out_stretches(fit: Fit, scores: Spread) -> Array:
    """The jackknife, with one Newton step for each stretch left out."""
    assert fit.frame.stretches is not None
    stretch_of_row, whole, shifts = fit.frame.stretches[fit.frame["link"]], fit.maximum.information, []
    for stretch in scores.stretches:
        (own,) = fit.total(fit.frame.take(stretch_of_row == stretch), lambda block: block.newton_sums()[2:])
        # Keeping a sliver of the stretch leaves something to invert when it holds a whole class.
        shifts.append(inverse(whole - 0.99 * own) @ scores.by_stretch[:, stretch])
    count, stacked = len(shifts), np.array(shifts)
    return stacked.T @ stacked * student(count) * ((count - 1) / count) ** 2
