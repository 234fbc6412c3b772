"""One job, by the product or by a Python peer. Usage: jobs.py JOB SETTINGS [inflated].

Prints the time and the answer as JSON. Each function does its set-up and returns the work to be timed.
Peers get their design matrix free.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import statsmodels.api as sm
from scipy import stats

from analysis import Study, fit
from analysis.diagnostics.exposure import GROUPINGS, group_exponents, groups_of
from analysis.diagnostics.zeros import DRAWS, check_zeros
from analysis.frame import Array, Frame
from analysis.models.fitting import MODELS, Fits
from analysis.models.means import mean_design

Work = Callable[[], list[Any]]  # an answer given as a function is worked out after the clock stops


def _dense(frame: Frame) -> tuple[Array, Array, Array]:
    design, offset = mean_design(frame, "free_exponents").dense(frame)
    return frame["collisions"].astype(float), np.asfortranarray(design), offset


def _inflated(frame: Frame) -> Frame:
    """Counts from a ZINB, so that the fit has an interior maximum to find and cannot stop at π = 0."""
    rng, mean = np.random.default_rng(7), 20 * fit(frame, "poisson").predict(frame)
    counts = rng.negative_binomial(2, 2 / (2 + mean)) * (rng.random(len(frame)) > 0.4)
    return frame.assign(collisions=counts)


def ours(model: str) -> Callable[[Frame], Work]:
    return lambda frame: lambda: [fit(frame.take(slice(None)), model, "free_exponents").log_likelihood]


def glum_poisson(frame: Frame) -> Work:
    from glum import GeneralizedLinearRegressor

    y, design, offset = _dense(frame)

    def work() -> list[Any]:
        model = GeneralizedLinearRegressor(family="poisson", alpha=0).fit(design[:, 1:], y, offset=offset)
        return [lambda: stats.poisson.logpmf(y, model.predict(design[:, 1:], offset=offset)).sum()]

    return work


def statsmodels_nb(frame: Frame) -> Work:
    y, design, offset = _dense(frame)

    def work() -> list[float]:
        start = np.append(sm.GLM(y, design, sm.families.Poisson(), offset=offset).fit().params, 1)
        return [sm.NegativeBinomial(y, design, offset=offset).fit(start, maxiter=500, disp=0).llf]

    return work


def statsmodels_zinb(frame: Frame) -> Work:
    y, design, offset = _dense(frame)
    return lambda: [sm.ZeroInflatedNegativeBinomialP(y, design, offset=offset).fit(maxiter=500, disp=0).llf]


def our_zero_check(frame: Frame) -> Work:
    model = Fits(frame, "free_exponents")["nb"]
    return lambda: [float(np.mean(check_zeros(model, frame).draws))]


def numpy_draws(frame: Frame) -> Work:
    model, rng = Fits(frame, "free_exponents")["nb"], np.random.default_rng(1)
    chance = 1 / (1 + model.alpha * model.predict(frame))
    return lambda: [np.mean([(rng.negative_binomial(1 / model.alpha, chance) == 0).sum() for _ in range(DRAWS)])]


def _each_group(frame: Frame, exponents: Callable[[Frame], list[float]]) -> Work:
    return lambda: [value for name in GROUPINGS for _, rows in groups_of(frame, name) for value in exponents(rows)]


def our_groups(frame: Frame) -> Work:
    names = ("beta", "beta_aadt")  # our errors are rightly wider than a plain sandwich
    return _each_group(frame, lambda rows: list(map(group_exponents(rows)[0].__getitem__, names)))


def statsmodels_groups(frame: Frame) -> Work:
    def exponents(rows: Frame) -> list[float]:
        found = []
        for names in (["log_exposure"], ["log_aadt", "log_km"]):
            design = sm.add_constant(np.column_stack([rows[name] for name in names]))
            clustered = {"groups": rows["link"], "use_correction": False}
            model = sm.Poisson(rows["collisions"], design)  # sm.GLM needs over 24 GiB for the largest group
            result = model.fit(disp=0, cov_type="cluster", cov_kwds=clustered)
            found.append(result.params[1])
        return found

    return _each_group(frame, exponents)


def each_family(frame: Frame) -> Work:
    """The seconds that each family adds, given those before it."""

    def seconds(fits: Fits, name: str) -> float:
        started = time.perf_counter()
        fits.model(name)
        return time.perf_counter() - started

    return lambda: [seconds(fits, name) for fits in [Fits(frame)] for name in MODELS]


def one_dispersion(frame: Frame) -> Work:
    return lambda: [Fits(frame.take(slice(None)))["nb"].log_likelihood]


def dispersion_by_length(frame: Frame) -> Work:
    """From nothing, so its time includes that of the plain NB fit that it starts from."""
    return lambda: [Fits(frame.take(slice(None)))["nb_length"].log_likelihood]


def export_for_r(frame: Frame) -> Work:
    y, design, offset = _dense(frame)
    np.concatenate([[len(y), design.shape[1] + 2], y, offset, design.ravel("F")]).tofile(Path("design.bin"))
    return list


JOBS: dict[str, Callable[[Frame], Work]] = {f"our_{model}": ours(model) for model in ("poisson", "nb", "zinb")}
JOBS |= {job.__name__: job for job in (glum_poisson, statsmodels_nb, statsmodels_zinb, our_zero_check, numpy_draws)}
JOBS |= {job.__name__: job for job in (our_groups, statsmodels_groups, each_family, export_for_r)}
JOBS |= {job.__name__: job for job in (one_dispersion, dispersion_by_length)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job, settings, *options = sys.argv[1:]
    frame = Study(settings).network.frame
    work = JOBS[job](_inflated(frame) if options else frame)
    started = time.perf_counter()
    answer = work()
    seconds = time.perf_counter() - started
    print(json.dumps({"seconds": seconds, "answer": [value() if callable(value) else value for value in answer]}))
