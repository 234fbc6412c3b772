"""The one object that loads, fits and caches, for pages and commands alike."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, wraps
from pathlib import Path
from types import GenericAlias
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints

import pandas as pd

from analysis import cache, fingerprint
from analysis.data.frame import Frame
from analysis.data.network import Account, Network
from analysis.data.sample import random_rows
from analysis.diagnostics import comparison, counts, cure, demonstrations, exposure, zeros
from analysis.diagnostics.backtest import Backtest, backtest
from analysis.diagnostics.screening import RankedLinks, Screening, rank_links
from analysis.diagnostics.severity import Severity, ksi_by_speed
from analysis.diagnostics.specifications import Specifications, compare_specifications
from analysis.errors import InputError, Unavailable
from analysis.models.design import FIXED_OFFSET, FREE_EXPONENTS, MEANS
from analysis.models.fitted import Model
from analysis.models.fitting import Fits
from analysis.settings import load_settings, parse_settings, with_data

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Step = Callable[Concatenate["Study", Arguments], Result]

_QUIET_SECONDS = 2.0


def cached(doing: str) -> Callable[[Step[Arguments, Result]], Step[Arguments, Result]]:
    """Keep a step's result, or its reason for having none, for as long as the run's id holds."""

    def decorate(step: Step[Arguments, Result]) -> Step[Arguments, Result]:
        @wraps(step)
        def stored(study: "Study", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            key = "-".join([study.run.id, step.__name__, *map(str, (*args, *kwargs.values()))])
            if key not in study.results:
                kind = get_type_hints(step)["return"]
                study.results[key] = cache.read(key, GenericAlias(tuple, (kind | None, str)))
            if study.results[key] is None:
                study.announce(doing)
                try:
                    study.results[key] = step(study, *args, **kwargs), ""
                except Unavailable as reason:
                    study.results[key] = None, str(reason)
                cache.write(key, study.results[key])
            result, why_not = study.results[key]
            if result is None:
                raise Unavailable(why_not)
            return result

        return stored

    return decorate


class Study:
    """One network with its settings. Each result is computed when first asked for, and cached.

    `Study()` reads analysis.yml, or the file that CRASHFREQ_CONFIG names; `Study("other.yml")` reads
    that. `Study(data=frame_or_path, columns={...}, length_unit="km")` takes the settings directly.
    A result that the data cannot support raises `Unavailable`, with the reason.
    """

    def __init__(self, config: str | Path | None = None, *, progress: bool = False, **settings: Any) -> None:
        if config and settings:
            raise InputError("Give a settings file or settings, not both.")
        data = settings.pop("data", None)
        if settings and data is None:
            raise InputError("Settings given directly need 'data': a DataFrame, a table or a Stage 2 folder.")
        self.settings = load_settings(config) if data is None else parse_settings(settings, "Study")
        self._table = data.copy(deep=False) if isinstance(data, pd.DataFrame) else None
        if data is not None and self._table is None:
            self.settings = with_data(self.settings, Path(data))
        self.run = fingerprint.Run(self.settings, self._table)
        self.seed = self.settings.seed
        self.results: dict[str, Any] = {}
        self._fits: dict[str, Fits] = {}
        self._progress, self._started = progress, time.monotonic()

    def announce(self, doing: str) -> None:
        """Report progress, unless the whole job is quick."""
        elapsed = time.monotonic() - self._started
        if self._progress and (elapsed > _QUIET_SECONDS or self.run.is_large):
            print(f"[{elapsed:4.0f} s] {doing}", file=sys.stderr, flush=True)

    @cached_property
    def network(self) -> Network:
        from analysis.data.load import load

        network = load(self.settings, self._table)
        self.run.confirm_unchanged()
        if not self.settings.allow_no_zeros:
            zeros.refuse_missing_zeros(network)
        return network

    @property
    def frame(self) -> Frame:
        """The validated rows."""
        return self.network.frame

    def fits(self, mean: str = FIXED_OFFSET) -> Fits:
        """The models of one mean on every row."""
        if mean not in self._fits:
            self._fits[mean] = Fits(self.frame, mean)
        return self._fits[mean]

    @cached("Reading the data")
    def account(self) -> Account:
        return self.network.account

    def compute_all(self) -> None:
        """Every result that the site shows, in one process, so that the data are read once."""
        for name, step in vars(Study).items():
            if hasattr(step, "__wrapped__"):
                for arguments in [(mean,) for mean in MEANS] if "mean" in step.__annotations__ else [()]:
                    with suppress(Unavailable):
                        getattr(self, name)(*arguments)

    # Zero calibration

    @cached("Fitting Poisson and NB, and checking the zeros")
    def zero_calibration(self) -> zeros.ZeroCalibration:
        sample = random_rows(self.frame, self.settings.sample, self.seed)
        by_mean = {mean: self.fits(mean) if sample is self.frame else Fits(sample, mean) for mean in MEANS}
        return zeros.calibrate_zeros(by_mean, self.seed)

    @cached("Fitting a sample again with statsmodels")
    def reference(self) -> demonstrations.Reference:
        return demonstrations.against_statsmodels(self.frame, self.seed)

    @cached("Recovering a planted dispersion")
    def recovery(self) -> demonstrations.Recovery:
        return demonstrations.recover_alpha(self.seed)

    @cached("Simulating misleading zero totals")
    def counterexamples(self) -> demonstrations.Counterexamples:
        return demonstrations.counterexamples(self.seed)

    @cached("Fitting down-sampled rows")
    def downsampling(self) -> pd.DataFrame:
        return demonstrations.downsampling(self.frame, self.seed)

    # Exposure

    @cached("Fitting exposure exponents by group")
    def exposure_scaling(self) -> exposure.ExposureScaling:
        return exposure.exposure_scaling(self.frame)

    @cached("Counting severity by speed limit")
    def severity(self) -> Severity:
        return ksi_by_speed(self.frame)

    @cached("Comparing exposure specifications on held-out links")
    def specifications(self) -> Specifications:
        return compare_specifications(self.frame, self.seed)

    # Model checks

    @cached("Testing the fixed offset")
    def offset_test(self) -> zeros.OffsetTest:
        """On every row, whatever `sample` says. It settles the mean of the recommended model."""
        return zeros.OffsetTest.of(self.fits(FREE_EXPONENTS)["nb"])

    @cached("Fitting every family")
    def families(self, mean: str) -> pd.DataFrame:
        return comparison.in_sample(self.fits(mean), self.seed)

    @cached("Scoring every family on held-out links")
    def held_out(self, mean: str) -> comparison.HeldOut:
        return comparison.held_out(self.frame, mean, self.seed)

    @cached("Choosing a family")
    def recommended(self, mean: str) -> str:
        """The simplest family that ties with the best on held-out links and converges on all of them."""
        for name in self.held_out(mean).tied:
            if self.fits(mean).model(name).converged:
                return name
        raise Unavailable("No family can be recommended: the leading ones did not converge on the whole network.")

    def model(self) -> Model:
        """The recommended family under the mean that the offset test supports."""
        mean = self.offset_test().mean
        return self.fits(mean).model(self.recommended(mean))

    def _converged(self) -> dict[str, Model]:
        mean = self.offset_test().mean
        self.recommended(mean)  # says why, if the data are too few to compare families on
        fits = self.fits(mean)
        return {name: model for name in comparison.available(self.frame) if (model := fits.model(name)).converged}

    @cached("Writing out the recommended model")
    def equations(self) -> list[comparison.Equation]:
        return comparison.equations(self.model(), self.frame)

    @cached("Estimating dispersion by class")
    def alpha_by_class(self) -> pd.DataFrame:
        return comparison.alpha_by_class(self.fits(self.offset_test().mean))

    @cached("Comparing the families' predictions")
    def prediction_shift(self) -> pd.DataFrame:
        models = {"baseline": self.fits(FIXED_OFFSET)["poisson"]} | self._converged()
        return comparison.prediction_shift(models, self.model(), self.frame)

    @cached("Computing rootograms")
    def rootograms(self) -> dict[str, pd.DataFrame]:
        return {name: counts.rootogram(model, self.frame) for name, model in self._converged().items()}

    @cached("Computing PIT histograms")
    def pits(self) -> dict[str, pd.DataFrame]:
        return {name: counts.pit(model, self.frame) for name, model in self._converged().items()}

    @cached("Computing cumulative residuals")
    def cures(self, mean: str) -> list[cure.Cure]:
        """The recommended family's curves under one mean."""
        model = self.fits(mean).model(self.recommended(self.offset_test().mean))
        if not model.converged:
            raise Unavailable("The recommended family did not converge under this mean.")
        return [cure.cure(model, self.frame, axis, self.seed) for axis in cure.AXES]

    # Screening

    @cached("Ranking links")
    def ranked_links(self) -> RankedLinks:
        return rank_links(self.model(), self.frame, self.network.ids)

    @cached("Summarising the ranking")
    def screening(self) -> Screening:
        return Screening.of(self.ranked_links())

    @cached("Testing the ranking on later years")
    def backtest(self) -> Backtest:
        return backtest(self.frame, self.account().years)
