"""Fitted models: their estimates, their covariance and their predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis import parallel, special
from analysis.frame import Array, Frame, run_starts
from analysis.models.clusters import FEWEST_CLUSTERS, Z95, Spread
from analysis.models.design import INTERCEPT, Design, Offset, Term
from analysis.models.likelihoods import ALPHA, PI, Family
from analysis.models.rising import as_matrix, held
from analysis.models.sandwich import Errors, inverse, sandwich
from analysis.models.solver import Evaluation, Maximum, localise

MEAN = "log_mean"


class Estimate(NamedTuple):
    value: float
    se: float = np.nan  # model-based
    se_clustered: float = np.nan

    @property
    def positive_interval(self) -> tuple[float, float]:
        """95% and clustered, symmetric in the logarithm so that it stays above 0."""
        factor = np.exp(min(Z95 * self.se_clustered / self.value, 20)) if self.value > 0 else np.nan
        return self.value / factor, self.value * factor


class Part(NamedTuple):
    """A fit, and the rows of some frame that it answers for."""

    fit: Fit
    frame: Frame
    rows: slice | Array


class Model(ABC):
    """What a diagnostic may ask of any model."""

    @property
    @abstractmethod
    def log_likelihood(self) -> float: ...

    @property
    @abstractmethod
    def parameter_count(self) -> int: ...

    @property
    @abstractmethod
    def converged(self) -> bool: ...

    @abstractmethod
    def parts(self, frame: Frame) -> Iterator[Part]: ...

    @abstractmethod
    def for_new_links(self) -> Model:
        """The model with a finite rate for categories in which it saw no collision."""

    @property
    def aic(self) -> float:
        return 2 * self.parameter_count - 2 * self.log_likelihood

    def total(self, frame: Frame, work: Callable[[Evaluation], Any]) -> list[Any]:
        """Term-by-term sums, over every block of `frame`, of the tuples that `work` returns."""
        first, *others = (fit.total(part, work) for fit, part, _ in self.parts(frame))
        return [sum(rest, one) for one, *rest in zip(first, *others, strict=True)]

    def rowwise(self, frame: Frame, quantity: Callable[[Evaluation], Array]) -> Array:
        """One number for each row of `frame`."""
        values = np.empty(len(frame))
        for fit, part, rows in self.parts(frame):
            start, place = 0, values[rows] if isinstance(rows, slice) else np.empty(len(rows))
            for piece in fit.each(part, quantity):
                place[start : start + len(piece)], start = piece, start + len(piece)
            if not isinstance(rows, slice):
                values[rows] = place
        return values

    def by_link(self, frame: Frame, quantity: Callable[[Evaluation], Array]) -> Array:
        """The sums of one or more quantities over each link of `frame`, with no array as long as its rows."""
        sums, place = None, np.zeros(frame.link_count, np.int32)
        place[frame.links] = np.arange(len(frame.links))
        for fit, part, _ in self.parts(frame):
            for links, piece in fit.each(part, lambda block: (block.block.links, block.block.by_link(quantity(block)))):
                sums = np.zeros((*piece.shape[:-1], len(frame.links))) if sums is None else sums
                sums[..., place[links]] += piece
        return np.asarray(sums)

    def predicted_by_link(self, frame: Frame) -> Array:
        return self.by_link(frame, lambda block: block.mean)

    def predict(self, frame: Frame) -> Array:
        """The expected collisions of each row, over that row's whole period."""
        return self.rowwise(frame, lambda block: block.mean)


@dataclass(frozen=True, eq=False)
class Fit(Model):
    """One family fitted to one frame. At a boundary, `family` is the simpler one that results."""

    family: Family
    designs: tuple[Design, ...]
    frame: Frame
    maximum: Maximum
    at_boundary: tuple[str, ...] = ()  # parameters that were free and whose estimate is zero
    idle_parameters: int = 0  # how many coefficients those have; AIC still pays for them

    @property
    def log_likelihood(self) -> float:
        return self.maximum.log_likelihood

    @property
    def converged(self) -> bool:
        return self.maximum.convergence.converged

    @property
    def parameter_count(self) -> int:
        return len(self.maximum.theta) + self.idle_parameters

    def parts(self, frame: Frame) -> Iterator[Part]:
        yield Part(self, frame, slice(None))

    def for_new_links(self) -> Fit:
        return self._with_empty(tuple((term, self._pooled_effect(term)) for term, _ in self.designs[0].empty))

    def _with_empty(self, empty: Offset) -> Fit:
        mean, *others = self.designs
        return replace(self, designs=(replace(mean, empty=empty), *others))

    def _pooled_effect(self, level: Term) -> float:
        """The effect with which the fitted rows, were they all of this level, would keep their predicted total."""
        factor, mean, rows = str(level.factor), self.designs[0], self.frame.roughest
        if all(term.factor != factor for term in (*mean.terms, *dict(mean.offset))):
            return 0.0
        code = np.broadcast_to(rows.levels[factor].index(str(level.level)), len(rows))
        others = self._with_empty(tuple(entry for entry in mean.empty if entry[0].factor != factor))
        now, relabelled = self.predict(rows), others.predict(rows.assign(**{factor: code}))
        weight = rows.columns.get("weight", 1) * (now > 1e-50)
        return float(np.log((weight * now).sum() / (weight * relabelled).sum())) if self.converged else 0.0

    def each(self, frame: Frame, work: Callable[[Evaluation], Any]) -> Iterator[Any]:
        return parallel.each(lambda block: work(self._on(block)), localise(self.designs, frame))

    def total(self, frame: Frame, work: Callable[[Evaluation], Any]) -> list[Any]:
        return parallel.total(lambda block: work(self._on(block)), localise(self.designs, frame))

    def _on(self, block: Any) -> Evaluation:
        return Evaluation(self.family, block, self.maximum.theta)

    @cached_property
    def terms(self) -> list[tuple[str, Term]]:
        """The predictor and the term of each element of θ."""
        predictors = zip((MEAN, *self.family.parameters), self.designs, strict=True)
        return [(predictor, term) for predictor, design in predictors for term in design.terms]

    @cached_property
    def covariance(self) -> Array:
        """Model-based: the inverse of minus the Hessian."""
        information = self.maximum.information
        if not self.converged:
            return np.full_like(information, np.nan)
        return inverse(information)

    @property
    def free_covariance(self) -> Array:
        """Without the directions in which a limit holds the estimates, since the data cannot move them there."""
        if not self.converged or not (limits := held(self.designs[0], self.maximum.theta)):
            return self.covariance
        weights = as_matrix(limits, len(self.terms))
        across = weights @ self.covariance
        return self.covariance - across.T @ np.linalg.pinv(across @ weights.T, rcond=1e-10, hermitian=True) @ across

    @cached_property
    def errors(self) -> Errors:
        (scores,) = self.total(self.frame, lambda block: [Spread.of(block.block, block.link_scores())])
        return sandwich(self, scores)

    @property
    def clustered_covariance(self) -> Array:
        return self.errors.covariance

    def coefficient(self, term: Term, predictor: str = MEAN, errors: Errors | None = None) -> Estimate:
        """A caller that has already summed the scores can pass the `errors` that follow, and save a pass."""
        if (predictor, term) not in self.terms:
            return Estimate(np.nan)
        at = self.terms.index((predictor, term))
        clustered = (errors or self.errors).se(np.eye(len(self.terms))[at])
        enough = self._links_behind(term) >= FEWEST_CLUSTERS
        return Estimate(self.point(term, predictor), self.covariance[at, at] ** 0.5, clustered if enough else np.nan)

    def _links_behind(self, term: Term) -> int:
        links = 0
        for block in self.frame.blocks:
            if (local := term.within(block)) is not None:
                rows = block.having(local.factor, str(local.level)) if local.factor else slice(None)
                links += len(run_starts(block["link"][rows]))
            if links >= FEWEST_CLUSTERS:
                break
        return links

    def point(self, term: Term = INTERCEPT, predictor: str = MEAN) -> float:
        """A coefficient without its errors, which take a pass over the rows."""
        key = (predictor, term)
        return float(self.maximum.theta[self.terms.index(key)]) if key in self.terms else np.nan

    @property
    def alpha(self) -> float:
        """α, at 1 km if it depends on length; NaN for a family without one."""
        return 0.0 if ALPHA in self.at_boundary else float(np.exp(self.point(INTERCEPT, ALPHA)))

    @property
    def pi(self) -> float:
        return 0.0 if PI in self.at_boundary else float(special.expit(self.point(INTERCEPT, PI)))

    def alpha_estimate(self, errors: Errors | None = None) -> Estimate:
        _, se, se_clustered = map(float, self.coefficient(INTERCEPT, ALPHA, errors))
        return Estimate(self.alpha, self.alpha * se, self.alpha * se_clustered)

    def coefficients(self, errors: Errors | None = None) -> pd.DataFrame:
        rows = [
            (term.name if predictor == MEAN else f"{predictor}:{term.name}", *self.coefficient(term, predictor, errors))
            for predictor, term in self.terms
        ]
        return pd.DataFrame(rows, columns=["term", "estimate", "se", "se_clustered"])


@dataclass(frozen=True, eq=False)
class ByClass(Model):
    """A fit of its own for each road class that can bear one, and the pooled fit for the rest."""

    own: dict[str, Fit]
    pooled: Fit

    def parts(self, frame: Frame) -> Iterator[Part]:
        present = frame.present("road_class")
        shares = [(self.own[label], [label]) for label in present if label in self.own]
        shares.append((self.pooled, [label for label in present if label not in self.own]))
        for fit, labels in shares:
            if labels:
                yield Part(fit, *frame.group("road_class", *labels))

    def for_new_links(self) -> ByClass:
        own = {label: fit.for_new_links() for label, fit in self.own.items()}
        return ByClass(own, self.pooled.for_new_links())

    @cached_property
    def _rest(self) -> Frame:
        frame = self.pooled.frame
        return frame.take(~frame.having("road_class", *self.own))

    @cached_property
    def log_likelihood(self) -> float:
        own = sum(fit.log_likelihood for fit in self.own.values())
        if not len(self._rest):
            return own
        return own + self.pooled.rowwise(self._rest, Evaluation.log_probability).sum()

    @property
    def converged(self) -> bool:
        return self.pooled.converged or not len(self._rest)

    @property
    def parameter_count(self) -> int:
        borrowed = self.pooled.parameter_count if self._rest.collisions else 0
        return borrowed + sum(fit.parameter_count for fit in self.own.values())
