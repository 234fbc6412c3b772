"""Newton's method over blocks of rows: the one solver behind every family."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice
from typing import Any

import numpy as np

from analysis import parallel
from analysis.frame import Array, Frame
from analysis.models.design import Design, Local
from analysis.models.likelihoods import Family
from analysis.models.rising import within_limits

TOLERANCE = 1e-8  # on gᵀH⁻¹g: the estimates are then within 0.0001 standard errors of the maximum
# Over very many rows the likelihood is so nearly quadratic that the last step lands as close from further off.
_LARGE_TOLERANCE = 1e-3
_MAX_PASSES = 80
_SINGULAR_BELOW = 1e-13
_LONGEST_STEP = 2.0  # in log α or logit π, where the likelihood is flat far from its peak


@dataclass(frozen=True)
class Convergence:
    converged: bool
    iterations: int
    gradient_norm: float  # of the log-likelihood per row
    decrement: float  # gᵀH⁻¹g, twice the log-likelihood that is left to gain
    least_curvature: float  # least eigenvalue of minus the Hessian with unit diagonal; positive at a maximum


class Evaluation:
    """A model's linear predictors on one block, and the sums that follow from them."""

    def __init__(self, family: Family, designs: Sequence[Local], theta: Array) -> None:
        self.family, self.designs, self.block = family, designs, designs[0].block
        self.columns = [local.columns() for local in designs]
        ends = list(accumulate(len(local.lift) for local in designs))
        self.spans = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
        self.predictors: list[Any] = [
            local.predictor(theta[span], columns)
            for local, span, columns in zip(designs, self.spans, self.columns, strict=True)
        ]
        if designs[0].design.is_constant:
            self.predictors[0] = np.full(len(self.block), self.predictors[0])

    @cached_property
    def mean(self) -> Array:
        return np.exp(self.predictors[0])

    def derivatives(self, y: Array | None = None) -> Iterator[Any]:
        return self.family.derivatives(self.block["collisions"] if y is None else y, *self.predictors)

    def log_probability(self) -> Array:
        return next(self.derivatives())

    def chain(self, by_predictor: Sequence[Array], add: Callable[[Array], Array]) -> Array:
        """Row derivatives in the leading predictors, as derivatives in θ summed by `add`."""
        sums = [add(columns * values) for columns, values in zip(self.columns, by_predictor, strict=False)]
        result = np.zeros((self.spans[-1].stop, *sums[0].shape[1:]))
        for local, span, summed in zip(self.designs, self.spans, sums, strict=False):
            result[span] = local.lift @ summed
        return result

    def gradient(self, by_predictor: Sequence[Array]) -> Array:
        """Row derivatives in every predictor, as the derivative of their sum in θ."""
        parts = zip(self.designs, self.columns, by_predictor, strict=True)
        # `dot` and not `@` on long rows: only `dot` lets the other threads run meanwhile.
        return np.concatenate([local.lift @ columns.dot(values) for local, columns, values in parts])

    def scores(self, at_zero: Sequence[Array] | None = None) -> Sequence[Array]:
        """Each row's derivative in each predictor. Those for a count of 0, if known, are overwritten to save work."""
        if at_zero is None:
            return next(islice(self.derivatives(), 1, None))
        rows = np.flatnonzero(self.block["collisions"])
        predictors = (values[rows] if np.ndim(values) else values for values in self.predictors)
        _, first = islice(self.family.derivatives(self.block["collisions"][rows], *predictors), 2)
        for scores, exact in zip(at_zero, first, strict=True):
            scores[rows] = exact
        return at_zero

    def link_scores(self, at_zero: Sequence[Array] | None = None) -> Array:
        """The score of each link in the block, as a column."""
        first = self.scores(at_zero)
        if "weight" in self.block:
            first = [values * self.block["weight"] for values in first]
        return self.chain(first, self.block.by_link)

    def newton_sums(self) -> tuple[float, Array, Array]:
        """This block's share of the log-likelihood, its gradient, and minus its Hessian."""
        weight = self.block.columns.get("weight")
        weighted = (lambda values: values) if weight is None else (lambda values: values * weight)
        value, first, second = self.derivatives()
        information = np.empty((self.spans[-1].stop,) * 2)
        for a, (local, span, columns) in enumerate(zip(self.designs, self.spans, self.columns, strict=True)):
            for b, curvature in enumerate(map(weighted, second[a])):
                products = _weighted_products(columns, curvature, self.columns[b], local.design.is_constant)
                part = -local.lift @ products @ self.designs[b].lift.T
                information[span, self.spans[b]], information[self.spans[b], span] = part, part.T
        return weighted(value).sum(), self.gradient([*map(weighted, first)]), information


def _weighted_products(left: Array, weight: Array, right: Array, left_is_ones: bool) -> Array:
    """left diag(weight) rightᵀ. For a few columns, BLAS is twice as quick a row at a time."""
    if left_is_ones:
        return right.dot(weight)[None]
    if left is not right or len(left) > 8:
        return (left * weight).dot(right.T)
    products = np.empty((len(left), len(left)))
    for at, column in enumerate(left):
        products[at, at:] = products[at:, at] = left[at:].dot(column * weight)
    return products


@dataclass(frozen=True)
class Maximum:
    theta: Array
    log_likelihood: float
    information: Array
    convergence: Convergence


def localise(designs: Sequence[Design], frame: Frame) -> list[list[Local]]:
    return [[Local(design, block) for design in designs] for block in frame.blocks]


def maximise(family: Family, designs: Sequence[Design], frame: Frame, start: Array, is_pilot: bool = False) -> Maximum:
    """The maximum likelihood over every row of `frame`. A large frame starts from its pilot's."""
    tolerance = _LARGE_TOLERANCE if frame.is_large or is_pilot else TOLERANCE
    if frame.pilot is not None:
        rough = maximise(family, designs, frame.pilot, start, is_pilot=True)
        start = rough.theta if rough.convergence.converged else start
    return _newton(family, designs, frame, start, tolerance)


def _newton(family: Family, designs: Sequence[Design], frame: Frame, theta: Array, tolerance: float) -> Maximum:
    blocks, mean_terms = localise(designs, frame), len(designs[0].terms)

    def sums(at: Array) -> list[Any]:
        return parallel.total(lambda block: Evaluation(family, block, at).newton_sums(), blocks)

    value, gradient, information = sums(theta)
    passes, iterations, previous = 1, 0, np.inf
    while True:
        step, decrement, curvature = _direction(gradient, information, designs[0], theta)
        # Under a loose tolerance, a flat likelihood needs further steps to show its collapse.
        if not decrement >= TOLERANCE or decrement < min(tolerance, previous / 10) or passes >= _MAX_PASSES:
            break
        step *= min(1, _LONGEST_STEP / np.abs(step[mean_terms:]).max(initial=_LONGEST_STEP))
        # Close to the peak the gain is smaller than rounding in the sum, and a full step is safe.
        rounding = 1e-9 * abs(value) if decrement < 1e-2 else 0
        while passes < _MAX_PASSES:
            trial, passes = sums(theta + step), passes + 1
            if trial[0] >= value - rounding and np.isfinite(trial[2]).all():
                theta, (value, gradient, information) = theta + step, trial
                iterations, previous = iterations + 1, decrement
                break
            step /= 2 if value - trial[0] < 10 * decrement else 8
    # Near a maximum the decrement collapses. When a coefficient is running off to infinity it only
    # shrinks by a steady factor, however small it gets.
    converged = decrement < min(tolerance, previous / 10) and curvature > _SINGULAR_BELOW
    if converged:
        theta, value = theta + step, value + decrement / 2
    gradient_norm = np.linalg.norm(gradient) / len(frame)
    report = Convergence(bool(converged), iterations, float(gradient_norm), decrement, curvature)
    return Maximum(theta, float(value), information, report)


def _direction(gradient: Array, information: Array, mean: Design, theta: Array) -> tuple[Array, float, float]:
    """Newton's step, turned uphill and kept within the mean's limits; its decrement; and the least curvature."""
    if not (np.isfinite(gradient).all() and np.isfinite(information).all()):
        return gradient, np.nan, np.nan
    scale = np.sqrt(np.abs(information.diagonal())).clip(1e-150)
    curvatures, axes = np.linalg.eigh(information / np.outer(scale, scale))
    root = axes / scale[:, None] / np.sqrt(np.abs(curvatures).clip(_SINGULAR_BELOW))
    step = within_limits(mean, theta, root @ (root.T @ gradient), root)
    return step, max(float(gradient @ step), 0.0), float(curvatures.min(initial=1))
