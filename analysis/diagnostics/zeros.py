"""Does a fitted model produce as many zeros as the data have?"""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from analysis import special
from analysis.diagnostics import inference
from analysis.diagnostics.inference import CRITICAL_Z, FEWEST_EVENTS, LEVEL, Residuals, ratio, two_sided
from analysis.errors import InputError
from analysis.frame import Array, Frame
from analysis.models.clusters import Spread
from analysis.models.design import Term
from analysis.models.fitted import Estimate, Fit, Model
from analysis.models.fitting import Fits, FitsByMean
from analysis.models.means import FIXED_OFFSET, FREE_EXPONENTS, PLAIN_MEANS
from analysis.models.sandwich import Errors, sandwich
from analysis.models.solver import Convergence, Evaluation
from analysis.sample import generator, random_links

DRAWS = 1000
MATERIAL_GAP = 0.02  # of the rarer kind of row
_HIGHEST_CUT, _CUT_BELOW, _CUT_CHANCE = 20, 0.2, 5e-5  # a count; a share of the rows expected under it; a p-value
_FAR_SHORT, _CALIBRATED = 0.1, (0.25, 0.75)  # the published bands of p
_BINS = 4096  # rows whose chance of a zero agrees to 1/4096 are pooled into one binomial


@dataclass(frozen=True)
class ZeroCheck:
    rows: int
    observed: int
    expected: float
    sd: float
    p_value: float  # P(more zeros than observed), with the parameters taken as known
    adjusted_sd: float  # of the gap, allowing for estimation and for links
    draws: tuple[int, ...]

    @property
    def gap(self) -> float:
        """Positive when the data have more zeros than the model expects."""
        return self.observed - self.expected

    @property
    def adjusted_z(self) -> float:
        return ratio(self.gap, self.adjusted_sd)

    @property
    def adjusted_p(self) -> float:
        return two_sided(self.adjusted_z)

    @property
    def rarer(self) -> int:
        return min(self.observed, self.rows - self.observed)

    @property
    def relative_gap(self) -> float:
        return ratio(abs(self.gap), self.rarer)

    @property
    def detectable(self) -> bool:
        return self.adjusted_p < LEVEL

    @property
    def test_reach(self) -> float:
        """The largest gap that the adjusted test accepts."""
        return CRITICAL_Z * self.adjusted_sd

    @property
    def material_gap(self) -> float:
        """The smallest gap that matters."""
        return MATERIAL_GAP * self.rarer

    @property
    def misses(self) -> bool:
        return self.detectable and abs(self.gap) >= self.material_gap


def check_zeros(model: Model, frame: Frame, seed: int = 1) -> ZeroCheck:
    """The simulation check and the adjusted test, on the rows that `model` was fitted to."""
    return _check_zeros(model, frame, seed)[0]


def _check_zeros(model: Model, frame: Frame, seed: int) -> tuple[ZeroCheck, Spread]:
    def zero_residuals(block: Evaluation) -> Residuals:
        value, scores = islice(block.derivatives(np.zeros(len(block.block), np.int32)), 2)
        chance = np.exp(value)
        bins = (chance * _BINS).astype(np.intp).clip(0, _BINS - 1)
        tally = np.hstack([chance.dot(1 - chance), np.bincount(bins, None, _BINS), np.bincount(bins, chance, _BINS)])
        slopes = block.gradient([chance * score for score in scores])
        return Residuals(block.block.by_link((block.block["collisions"] == 0) - chance), slopes[:, None], tally, scores)

    _, spread, tally, scores = inference.adjusted_totals(model, frame, zero_residuals)
    variance, (rows, expected) = tally[0], tally[1:].reshape(2, _BINS)
    observed, used = len(frame) - len(frame.nonzero), rows > 0
    if not np.isfinite(expected).all():
        return ZeroCheck(len(frame), observed, np.nan, np.nan, np.nan, np.nan, ()), scores[0]
    values, chances = binomial_sum(rows[used], (expected[used] / rows[used]).clip(0, 1))
    draws = tuple(generator(seed, "draws").choice(values, DRAWS, p=chances).tolist())
    p_value = min(float(chances[values > observed].sum()), 1.0)
    sd, adjusted_sd = float(max(variance, 0) ** 0.5), spread.se(about_mean=False).item()
    return ZeroCheck(len(frame), observed, float(expected.sum()), sd, p_value, adjusted_sd, draws), scores[0]


def binomial_sum(trials: Array, chance: Array) -> tuple[Array, Array]:
    """The values and probabilities of a sum of binomials, by inverting its characteristic function."""
    mean, variance = trials @ chance, trials @ (chance * (1 - chance))
    reach = int(10 * np.sqrt(variance)) + 20
    values = np.arange(-reach, reach + 1) + int(mean)
    angles = 2 * np.pi * np.arange(reach + 1) / len(values)
    # The function's modulus is below exp(−variance (1 − cos t)), so only a few angles matter.
    angles = angles[variance * (1 - np.cos(angles)) < 40]
    logs = (trials * np.log1p(chance * np.expm1(-1j * angles[:, None]))).sum(axis=1)
    chances = np.fft.irfft(np.exp(logs + 1j * angles * values[0]), len(values)).clip(0)
    possible = (values >= 0) & (values <= trials.sum())
    return values[possible], chances[possible] / chances[possible].sum()


@dataclass(frozen=True)
class OffsetTest:
    """Whether collisions are proportional to traffic, from the free-exponent NB."""

    exponent: float
    se: float

    @classmethod
    def of(cls, free_nb: Fit, errors: Errors | None = None) -> "OffsetTest":
        extra, _, se = free_nb.coefficient(Term("log_aadt"), errors=errors)
        return cls(float(1 + extra) if free_nb.converged else np.nan, float(se))

    @property
    def p_value(self) -> float:
        return two_sided(ratio(self.exponent - 1, self.se))

    @property
    def interval(self) -> tuple[float, float]:
        """The exponents that the test does not reject."""
        return self.exponent - CRITICAL_Z * self.se, self.exponent + CRITICAL_Z * self.se

    @property
    def adequate(self) -> bool | None:
        """None when the exponent cannot be estimated."""
        return None if np.isnan(self.p_value) else self.p_value >= LEVEL

    @property
    def mean(self) -> str:
        """The mean under which the zeros are judged."""
        return FREE_EXPONENTS if self.adequate is False else FIXED_OFFSET


@dataclass(frozen=True)
class CheckedFit:
    zeros: ZeroCheck
    alpha: Estimate
    log_likelihood: float
    convergence: Convergence
    alpha_p_value: float  # of the likelihood-ratio test for α = 0 under this mean

    @property
    def overdispersed(self) -> bool:
        return self.alpha_p_value < LEVEL


@dataclass(frozen=True)
class ZeroCalibration:
    fits: dict[str, dict[str, CheckedFit]]  # by mean, then by model
    offset: OffsetTest
    too_little: str | None
    coefficients: pd.DataFrame
    redundant: tuple[str, ...]
    empty_levels: pd.DataFrame  # term, exposure, and an upper bound on the rate

    @property
    def poisson(self) -> CheckedFit:
        return self.fits[self.offset.mean]["poisson"]

    @property
    def nb(self) -> CheckedFit:
        return self.fits[self.offset.mean]["nb"]

    @property
    def obstacle(self) -> str | None:
        """Why no verdict can be given, if none can."""
        if self.too_little:
            return self.too_little
        if self.nb.zeros.rarer < FEWEST_EVENTS:
            return "few_zeros"
        deciding = (self.poisson, self.nb, self.fits[FREE_EXPONENTS]["nb"])
        return None if all(fit.convergence.converged for fit in deciding) else "no_convergence"

    @property
    def next_step(self) -> str:
        if self.obstacle:
            return "inconclusive"
        if not self.poisson.zeros.misses and not self.nb.overdispersed:
            return "poisson"
        return "beyond-nb" if self.nb.zeros.misses else "nb"

    @property
    def published_step(self) -> str | None:
        """Where Open Road Risk's rule ends: at 'poisson', 'nb' or 'zero_inflation', or 'unclear'."""
        poisson, nb = (fit.zeros.p_value for fit in self.fits[FIXED_OFFSET].values())
        if self.obstacle or np.isnan(poisson + nb):
            return None
        if poisson >= _CALIBRATED[0]:
            return "poisson"
        return "zero_inflation" if nb < _FAR_SHORT else "nb" if _CALIBRATED[0] <= nb < _CALIBRATED[1] else "unclear"


def calibrate_zeros(fits: FitsByMean, seed: int = 1) -> ZeroCalibration:
    frame, coefficients = fits.frame, []
    checked: dict[str, dict[str, CheckedFit]] = {mean: {} for mean in PLAIN_MEANS}
    for mean in PLAIN_MEANS:
        for name in ("poisson", "nb"):
            fit = fits[mean][name]
            zeros, scores = _check_zeros(fit, frame, seed)
            errors = sandwich(fit, scores)
            checked[mean][name] = CheckedFit(
                zeros,
                fit.alpha_estimate(errors),
                fit.log_likelihood,
                fit.maximum.convergence,
                fits[mean].alpha_p_value(),
            )
            coefficients.append(fit.coefficients(errors).assign(model=name, mean=mean))
            if (mean, name) == (FREE_EXPONENTS, "nb"):
                offset = OffsetTest.of(fit, errors)
    design = fits[FREE_EXPONENTS].design
    return ZeroCalibration(
        fits=checked,
        offset=offset,
        too_little=inference.too_little(frame),
        coefficients=pd.concat(coefficients, ignore_index=True)[
            ["model", "mean", "term", "estimate", "se", "se_clustered"]
        ],
        redundant=tuple(term.name for term in design.redundant),
        empty_levels=_empty_levels(frame, [term for term, _ in design.empty]),
    )


def rate_bound(rows: Frame) -> tuple[float, float]:
    """Exposure, and the rate per million vehicle-km at which seeing no collision has a 5% chance."""
    exposure = float(np.exp(rows["log_exposure"] + rows["log_years"]).sum())
    return exposure, -np.log(0.05) / exposure


def _empty_levels(frame: Frame, terms: list[Term]) -> pd.DataFrame:
    groups = {term.name: frame.group(str(term.factor), str(term.level))[0] for term in terms}
    bounds = [(name, *rate_bound(rows)) for name, rows in groups.items() if len(rows)]
    return pd.DataFrame(bounds, columns=["term", "exposure", "rate_upper"])


def refuse_cut_table(frame: Frame, column: str) -> None:
    """Stop where rows or links with low counts are far fewer than even Poisson, which expects the fewest, allows."""
    if len(frame.nonzero.links) < (1 - _CUT_BELOW) * len(frame.links):
        return
    frame = random_links(frame, 20_000, seed=1)
    poisson = Fits(frame, FREE_EXPONENTS)["poisson"]
    counts, predicted = frame["collisions"], poisson.predict(frame)
    units = {"rows": (counts, predicted), "links": (frame.by_link(counts), frame.by_link(predicted))}
    for unit, (observed, mean) in units.items():
        for least in range(_HIGHEST_CUT, 0, -1):
            seen, expected = np.count_nonzero(observed < least), special.pdtr(least - 1, mean).sum()
            if seen <= _CUT_BELOW * expected and special.pdtr(seen, expected) < _CUT_CHANCE:
                raise InputError(
                    f"{column}: {seen:,} of {len(observed):,} {unit} have a count under {least}, where a Poisson model "
                    f"expects {expected:,.0f}. Crash-free roads were probably left out, with any others under that "
                    "count: add them. If the table really is complete, set 'allow_no_zeros: true'."
                )
