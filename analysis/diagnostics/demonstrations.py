"""Evidence about the method itself: a second program, a planted answer, and a sampling trap."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis.diagnostics.zeros import ZeroCheck, check_zeros
from analysis.errors import Unavailable
from analysis.frame import Frame
from analysis.models.fitted import Estimate
from analysis.models.fitting import Fits
from analysis.models.means import FIXED_OFFSET, FREE_EXPONENTS, mean_design
from analysis.published import published
from analysis.sample import generator, random_rows, thin_zeros

_REFERENCE_CELLS = 300_000  # rows × terms that statsmodels fits in about a second
_PLANTED_ROWS = 600_000


@dataclass(frozen=True)
class Reference:
    rows: int
    table: pd.DataFrame  # model, quantity, ours, statsmodels
    largest_difference: float  # of any coefficient, in standard errors


def against_statsmodels(frame: Frame, seed: int) -> Reference:
    """The Stage 2 fits on a modest sample, by this package and by statsmodels from its own start."""
    from statsmodels.discrete.discrete_model import NegativeBinomial, Poisson

    sample = random_rows(frame, _REFERENCE_CELLS // max(len(mean_design(frame).terms), 12), seed)
    # statsmodels would report a finite coefficient for a level without collisions, so those rows go.
    for term, _ in mean_design(sample).empty:
        sample = sample.take(~sample.having(str(term.factor), str(term.level)))
    fits = Fits(sample, mean_design(sample))  # without limits on the exponents, which statsmodels lacks
    if not fits["poisson"].converged:
        raise Unavailable("no_convergence")
    design, offset = fits.design.dense(sample)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = {"poisson": Poisson(sample["collisions"], design, offset=offset).fit(disp=0, maxiter=100)}
        if fits["nb"].converged and not fits["nb"].at_boundary:
            model = NegativeBinomial(sample["collisions"], design, offset=offset)
            start = np.append(theirs["poisson"].params, 1.0)
            theirs["nb"] = model.fit(start, method="bfgs", gtol=1e-9, maxiter=500, disp=0)
    rows, differences = [], []
    for name, result in theirs.items():
        ours, terms = fits[name], len(fits.design.terms)
        rows.append((name, "log-likelihood", ours.log_likelihood, result.llf))
        rows.append((name, "intercept", ours.maximum.theta[0], result.params[0]))
        errors = np.sqrt(ours.covariance.diagonal())[:terms]
        differences.append(np.abs(ours.maximum.theta[:terms] - result.params[:terms]) / errors)
        if name == "nb":
            rows.append((name, "α", ours.alpha, result.params[-1]))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                their_se = np.nan if result.normalized_cov_params is None else result.bse[-1]
            rows.append((name, "model-based SE of α", ours.alpha_estimate().se, their_se))
    table = pd.DataFrame(rows, columns=["model", "quantity", "ours", "statsmodels"])
    return Reference(len(sample), table, float(np.max(differences)))


@dataclass(frozen=True)
class Recovery:
    rows: int
    planted: float
    estimate: Estimate


def _planted(seed: int, rate: float, traffic_exponent: float = 1.0, pi: float = 0.0) -> Frame:
    """Independent simulated rows with the published α, and `rate` collisions on a typical one."""
    rng, alpha = generator(seed, "planted"), published()["zero_check"]["nb"]["alpha"]
    traffic, log_km = rng.normal(0, 1, _PLANTED_ROWS), rng.normal(0, 0.6, _PLANTED_ROWS)
    mean = rate / (1 - pi) * np.exp(traffic_exponent * traffic + 0.7 * log_km)
    counts = rng.negative_binomial(1 / alpha, 1 / (1 + alpha * mean)) * (rng.random(_PLANTED_ROWS) >= pi)
    columns = {"link": np.arange(_PLANTED_ROWS), "collisions": counts, "log_aadt": 8 + traffic, "log_km": log_km}
    return Frame(columns | {"log_years": np.broadcast_to(0.0, _PLANTED_ROWS)}, {}, _PLANTED_ROWS)


def recover_alpha(seed: int) -> Recovery:
    """Fit simulated NB2 counts, many and large enough to pin α to a fraction of a per cent."""
    estimate = Fits(_planted(seed, rate=2))["nb"].alpha_estimate()
    return Recovery(_PLANTED_ROWS, published()["zero_check"]["nb"]["alpha"], estimate)


@dataclass(frozen=True)
class Counterexamples:
    """Two simulated networks on which NB's zero total points the wrong way."""

    rows: int
    pi: float
    inflated: ZeroCheck  # NB on zero-inflated counts
    exponent: float
    wrong_mean: ZeroCheck  # NB on NB counts, with the traffic exponent fixed at 1
    right_mean: ZeroCheck


def counterexamples(seed: int, pi: float = 0.6, exponent: float = 0.7) -> Counterexamples:
    inflated, bent = _planted(seed, 0.005, pi=pi), _planted(seed, 0.1, traffic_exponent=exponent)
    cases = [(inflated, FIXED_OFFSET), (bent, FIXED_OFFSET), (bent, FREE_EXPONENTS)]
    first, second, third = (check_zeros(Fits(frame, mean)["nb"], frame, seed) for frame, mean in cases)
    return Counterexamples(_PLANTED_ROWS, pi, first, exponent, second, third)


def downsampling(frame: Frame, seed: int) -> pd.DataFrame:
    """Poisson fitted to four samples of `frame`, and each fit scored on all of it."""
    run, positive = published(), len(frame.nonzero)
    if not positive:
        raise Unavailable("few_collisions")
    zeros = len(frame) - positive
    # The published cap, in proportion to this network's rows with a collision.
    cap = round(positive * run["zero_check"]["rows"] / run["rows_with_collision"])
    thinned = thin_zeros(frame, positive * run["zeros_per_positive_row"], seed)
    weight = np.where(thinned["collisions"] > 0, 1.0, zeros / max(len(thinned) - positive, 1))
    samples = {
        "random": lambda: random_rows(frame, min(cap, len(frame) // 2 + 1), seed),
        "thinned": lambda: thinned,
        "capped": lambda: thin_zeros(frame, cap - positive, seed),
        "weighted": lambda: thinned.assign(weight=weight),
    }
    rows = []
    for name, draw in samples.items():
        sample = draw()
        fit = Fits(sample)["poisson"].for_new_links()
        totals = fit.total(frame, lambda block: (block.mean.sum(), np.exp(-block.mean).sum()))
        if not fit.converged:
            raise Unavailable("no_convergence")
        predicted, expected = totals
        zero_share = 1 - len(sample.nonzero) / len(sample)
        rows.append((name, len(sample), zero_share, predicted / frame.collisions, zeros - expected))
    return pd.DataFrame(rows, columns=["sample", "rows", "zero_share", "predicted_over_observed", "zero_gap"])
