"""The likelihoods, each written once with its first and second derivatives.

A family has linear predictors: the log of the expected count, then any of log α and logit π.
"""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from analysis import special
from analysis.frame import Array

ALPHA, PI = "log_alpha", "logit_pi"
_LOG_ALPHA_RANGE = (-20.0, 20.0)
_SUMMED_TERMS = 8  # past this, Stirling's series is good to nine places


class Family:
    parameters: ClassVar[tuple[str, ...]] = ()

    def derivatives(self, y: Array, *predictors: Any) -> Iterator[Any]:
        """Yield, for each row and only as far as the caller reads:

        the log-probability of `y`; its derivative in each predictor; and the second derivatives,
        where `[a][b]` is given for b ≤ a.
        """
        raise NotImplementedError

    def cdf(self, y: Array, *predictors: Any) -> Array:
        raise NotImplementedError


def _above_one(y: Array) -> Array:
    """The gamma-function terms vanish for counts of 0 and 1, which on most networks is nearly all."""
    return np.flatnonzero(y > 1)


def _log_factorial(counts: Array) -> Array:
    return special.gammaln(np.arange(counts.max(initial=0) + 1) + 1)[counts]


def _gamma_terms(counts: Array, alpha: Array) -> Array:
    """Σ log(1 + jα) over j below the count, and its two derivatives in log α.

    The first terms are added up, and the rest come from Stirling's series. Unlike differences of
    gamma functions, that is quick and keeps its precision as α nears 0.
    """
    product, sums = np.ones(len(counts)), np.zeros((3, len(counts)))
    for j in range(1, min(counts.max(initial=0), _SUMMED_TERMS)):
        factor = 1 + j * alpha * (counts > j)
        product *= factor
        rest = 1 / factor
        share = 1 - rest
        sums[1] += share
        sums[2] += share * rest
    sums[0] = np.log(product)
    if len(large := np.flatnonzero(counts > _SUMMED_TERMS)):
        sums[:, large] += _stirling(counts[large], alpha[large]) - _stirling(_SUMMED_TERMS, alpha[large])
    return sums


def _stirling(count: Any, alpha: Array) -> Array:
    """The three sums of `_gamma_terms`, but for what does not depend on the count."""
    size, log = 1 / alpha, np.log1p(count * alpha)
    inverse = 1 / (size + count)
    square = inverse * inverse
    log_gamma = (size + count - 0.5) * log - count + inverse * (1 / 12 - square * (1 / 360 - square / 1260))
    digamma = size * (log - inverse / 2 - square * (1 / 12 - square * (1 / 120 - square / 252)))
    trigamma = size * inverse * (size * (inverse / 2 + square * (1 / 6 - square * (1 / 30 - square / 42))) - count)
    return np.array([log_gamma, count - digamma, digamma + trigamma])


def _shared_gamma_terms(counts: Array, alpha: float) -> Iterator[Array]:
    """One α needs each count only once."""
    steps = np.arange(counts.max(initial=0)) * alpha
    for terms in (np.log1p(steps), steps / (1 + steps), steps / (1 + steps) ** 2):
        yield np.cumsum(terms)[counts - 1]


class Poisson(Family):
    def derivatives(self, y: Array, *predictors: Any) -> Iterator[Any]:
        (log_mean,) = predictors
        mean, count, many = np.exp(log_mean), y.astype(float), _above_one(y)
        value = count * log_mean
        value -= mean
        value[many] -= _log_factorial(y[many])
        yield value
        yield [count - mean]
        yield [[-mean]]

    def cdf(self, y: Array, *predictors: Any) -> Array:
        return special.pdtr(y, np.exp(predictors[0]))


class NegativeBinomial(Family):
    """NB2: Var = μ + α μ²."""

    parameters = (ALPHA,)

    def derivatives(self, y: Array, *predictors: Any) -> Iterator[Any]:
        log_mean, log_alpha = predictors
        mean, alpha = np.exp(log_mean), np.exp(np.clip(log_alpha, *_LOG_ALPHA_RANGE))
        count, many = y.astype(float), _above_one(y)
        gamma_terms = iter(
            _gamma_terms(y[many], alpha[many]) if np.ndim(alpha) else _shared_gamma_terms(y[many], alpha)
        )
        spread = alpha * mean
        inflation = 1 + spread
        log_spread = np.log(inflation)  # twice as quick as log1p, and as exact as the gamma terms
        scaled_log = log_spread / alpha
        value = count * (log_mean - log_spread)
        value -= scaled_log
        value[many] += next(gamma_terms) - _log_factorial(y[many])
        yield value

        shrink = 1 / inflation
        by_mean = (count - mean) * shrink
        shrunk_mean, weight = mean * shrink, spread * shrink
        gap = scaled_log - shrunk_mean
        by_alpha = gap - count * weight
        by_alpha[many] += next(gamma_terms)
        yield [by_mean, by_alpha]

        mixed = -by_mean * weight
        twice_alpha = mixed - gap
        twice_alpha[many] += next(gamma_terms)
        yield [[mixed - shrunk_mean], [mixed, twice_alpha]]

    def cdf(self, y: Array, *predictors: Any) -> Array:
        mean, alpha = np.exp(predictors[0]), np.exp(np.clip(predictors[1], *_LOG_ALPHA_RANGE))
        return special.betainc(1 / alpha, y + 1, 1 / (1 + alpha * mean))


class ZeroInflated(Family):
    """A share π of structural zeros, and another family for the rest.

    The first predictor stays the log of the expected count, structural zeros included. That keeps
    the intercept from trading off against π, and gives every family's coefficients one meaning.
    """

    counts: ClassVar[Family]

    def derivatives(self, y: Array, *predictors: Any) -> Iterator[Any]:
        log_mean, *others, logit = predictors
        odds, log_rest = np.exp(logit), -np.logaddexp(0, logit)
        share, is_zero = odds / (1 + odds), y == 0
        inner = self.counts.derivatives(y, log_mean - log_rest, *others)
        inner_value = next(inner)
        either = odds + np.exp(inner_value)
        yield log_rest + np.where(is_zero, np.log(either), inner_value)

        structural = is_zero * (odds / either)
        ordinary, first = 1 - structural, next(inner)
        by_mean = ordinary * first[0]
        yield [by_mean, *(ordinary * d for d in first[1:]), structural - share + share * by_mean]

        doubt = structural * ordinary
        doubtful = [doubt * d for d in first]
        second = [
            [ordinary * d + doubtful[a] * first[b] for b, d in enumerate(row)] for a, row in enumerate(next(inner))
        ]
        mixed = [share * row[0] - d for row, d in zip(second, doubtful, strict=True)]
        twice = doubt + share * (mixed[0] - doubtful[0]) + share * (1 - share) * (by_mean - 1)
        yield [*second, [*mixed, twice]]

    def cdf(self, y: Array, *predictors: Any) -> Array:
        log_mean, *others, logit = predictors
        share = special.expit(logit)
        return share + (1 - share) * self.counts.cdf(y, log_mean + np.logaddexp(0, logit), *others)


class ZeroInflatedPoisson(ZeroInflated):
    parameters = (PI,)
    counts = Poisson()


class ZeroInflatedNegativeBinomial(ZeroInflated):
    parameters = (ALPHA, PI)
    counts = NegativeBinomial()


def boundary_score(parameter: str, y: Array, derivatives: Iterator[Any]) -> Array:
    """Each row's score for raising α or π from zero, given the derivatives of a family without it."""
    value, (by_mean, *_) = next(derivatives), next(derivatives)
    if parameter == PI:
        return (y == 0) * np.exp(np.minimum(-value, 200)) - 1 + by_mean
    return (next(derivatives)[0][0] + by_mean**2 - by_mean) / 2
