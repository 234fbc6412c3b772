"""Does a fitted model produce as many zeros as the data have?"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from analysis.data.frame import Array, Frame
from analysis.data.network import Network
from analysis.data.sample import generator
from analysis.diagnostics.inference import (
    FEWEST_EVENTS,
    LEVEL,
    Residuals,
    adjusted_totals,
    ratio,
    too_little,
    two_sided,
)
from analysis.errors import InputError
from analysis.models.design import FIXED_OFFSET, FREE_EXPONENTS, MEANS, Term
from analysis.models.fitted import Estimate, Fit, Model
from analysis.models.fitting import Fits
from analysis.models.solver import Convergence, Evaluation

DRAWS = 1000
MATERIAL_GAP = 0.02  # of the rarer kind of row
_MANY_ZEROS = 10  # expected; seeing none then has a chance below 1 in 20,000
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
    def misses(self) -> bool:
        return self.detectable and abs(self.gap) >= MATERIAL_GAP * self.rarer


def check_zeros(model: Model, frame: Frame, seed: int = 1) -> ZeroCheck:
    """The simulation check and the adjusted test, on the rows that `model` was fitted to."""
    known = model.maximum.findings if isinstance(model, Fit) and model.frame is frame else {}
    if (ZeroCheck, seed) not in known:
        known[ZeroCheck, seed] = _check_zeros(model, frame, seed)
    return known[ZeroCheck, seed]


def _check_zeros(model: Model, frame: Frame, seed: int) -> ZeroCheck:
    def zero_residuals(block: Evaluation) -> Residuals:
        at_zero = block.derivatives(np.zeros(len(block.block), np.int32))
        chance = np.exp(next(at_zero))
        bins = (chance * _BINS).astype(np.intp).clip(0, _BINS - 1)
        tally = np.array([np.bincount(bins, weights, _BINS) for weights in (None, chance, chance * (1 - chance))])
        slopes = [chance * slope for slope in next(at_zero)]
        return Residuals((block.block["collisions"] == 0) - chance, slopes, tally=tally)

    _, variance, (rows, expected, spread) = adjusted_totals(model, frame, zero_residuals)
    observed, used = len(frame) - int(np.count_nonzero(frame["collisions"])), rows > 0
    if not np.isfinite(expected).all():
        return ZeroCheck(len(frame), observed, np.nan, np.nan, np.nan, np.nan, ())
    values, chances = binomial_sum(rows[used], (expected[used] / rows[used]).clip(0, 1))
    draws = generator(seed, "draws").choice(values, DRAWS, p=chances)
    with np.errstate(invalid="ignore"):
        sds = np.sqrt([max(spread.sum(), 0), variance.item()]).tolist()
    p_value = min(float(chances[values > observed].sum()), 1.0)
    return ZeroCheck(len(frame), observed, float(expected.sum()), sds[0], p_value, sds[1], tuple(draws.tolist()))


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
    def of(cls, free_nb: Fit) -> "OffsetTest":
        extra, _, se = free_nb.coefficient(Term("log_aadt"))
        return cls(float(1 + extra) if free_nb.converged else np.nan, float(se))

    @property
    def p_value(self) -> float:
        return two_sided(ratio(self.exponent - 1, self.se))

    @property
    def adequate(self) -> bool | None:
        """None when the exponent cannot be estimated."""
        return None if np.isnan(self.p_value) else self.p_value >= LEVEL

    @property
    def mean(self) -> str:
        """The mean under which families are judged."""
        return FREE_EXPONENTS if self.adequate is False else FIXED_OFFSET


@dataclass(frozen=True)
class CheckedFit:
    zeros: ZeroCheck
    alpha: Estimate
    log_likelihood: float
    convergence: Convergence

    @property
    def overdispersed(self) -> bool:
        return bool(special.ndtr(-ratio(self.alpha.value, self.alpha.se_clustered)) < LEVEL)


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
            rarer = self.nb.zeros.rarer
            return f"the number of rows without a collision is {rarer}, and at least {FEWEST_EVENTS} are needed"
        deciding = {"Poisson": self.poisson, "NB": self.nb, "free-exponent NB": self.fits[FREE_EXPONENTS]["nb"]}
        failed = [name for name, fit in deciding.items() if not fit.convergence.converged]
        return f"the {failed[0]} fit did not converge" if failed else None

    @property
    def next_step(self) -> str:
        if self.obstacle:
            return "inconclusive"
        if not self.poisson.zeros.misses and not self.nb.overdispersed:
            return "poisson"
        return "beyond-nb" if self.nb.zeros.misses else "nb"


def calibrate_zeros(by_mean: Mapping[str, Fits], seed: int = 1) -> ZeroCalibration:
    frame = by_mean[FIXED_OFFSET].frame
    checked: dict[str, dict[str, CheckedFit]] = {mean: {} for mean in MEANS}
    coefficients = []
    for mean in MEANS:
        for name in ("poisson", "nb"):
            fit = by_mean[mean][name]
            zeros = check_zeros(fit, frame, seed)
            alpha = Estimate(*map(float, fit.alpha_estimate))
            checked[mean][name] = CheckedFit(zeros, alpha, fit.log_likelihood, fit.maximum.convergence)
            coefficients.append(fit.coefficients().assign(model=name, mean=mean))
    design = by_mean[FREE_EXPONENTS].design
    return ZeroCalibration(
        checked,
        OffsetTest.of(by_mean[FREE_EXPONENTS]["nb"]),
        too_little(frame),
        pd.concat(coefficients, ignore_index=True)[["model", "mean", "term", "estimate", "se", "se_clustered"]],
        tuple(term.name for term in design.redundant),
        _empty_levels(frame, [term for term, _ in design.empty]),
    )


def rate_bound(rows: Frame) -> tuple[float, float]:
    """Exposure, and the rate per million vehicle-km at which seeing no collision has a 5% chance."""
    exposure = float(np.exp(rows["log_exposure"] + rows["log_years"]).sum())
    return exposure, -np.log(0.05) / exposure


def _empty_levels(frame: Frame, terms: list[Term]) -> pd.DataFrame:
    groups = {term.name: frame.group(str(term.factor), str(term.level))[0] for term in terms}
    bounds = [(name, *rate_bound(rows)) for name, rows in groups.items() if len(rows)]
    return pd.DataFrame(bounds, columns=["term", "exposure", "rate_upper"])


def refuse_missing_zeros(network: Network) -> None:
    """Stop at a table without zeros where even Poisson, which expects the fewest, expects many."""
    if network.account.zeros:
        return
    poisson = Fits(network.frame, FREE_EXPONENTS)["poisson"]
    if (expected := np.exp(-poisson.predict(network.frame)).sum()) >= _MANY_ZEROS:
        raise InputError(
            f"{network.account.source} has no zeros, where a Poisson model expects {expected:,.0f} rows "
            "without a collision. Crash-free roads were probably left out: add them with a count of 0. "
            "If the table really is complete, set 'allow_no_zeros: true'."
        )
