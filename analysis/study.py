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

from analysis import cache, fingerprint, parallel
from analysis.diagnostics import comparison, counts, cure, demonstrations, exposure, performance, ranking, zeros
from analysis.diagnostics.backtest import Backtest, backtest
from analysis.diagnostics.calibration import binned
from analysis.diagnostics.evaluation import Evaluation, evaluate
from analysis.diagnostics.maps import Map, network_map, well_known_binary
from analysis.diagnostics.screening import Estimates
from analysis.diagnostics.severity import Severity, ksi_by_speed
from analysis.diagnostics.specifications import Specifications, compare_specifications
from analysis.diagnostics.windows import Segments, on_segments, rank_windows
from analysis.errors import InputError, Unavailable
from analysis.frame import Array, Frame
from analysis.models.clusters import FEWEST_STRETCHES, cut_stretches
from analysis.models.design import Design
from analysis.models.fitted import Model
from analysis.models.fitting import Fits, FitsByMean
from analysis.models.means import FIXED_OFFSET, FREE_EXPONENTS
from analysis.network import Account, Network, load
from analysis.sample import random_rows
from analysis.settings import load_settings, parse_settings, stage2_folder, with_data

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Step = Callable[Concatenate["Study", Arguments], Result]

_QUIET_SECONDS = 2.0
_LOCATED_SITES = 100
_WINDOWS = {"km": 0.5, "mi": 0.3, "m": 500.0, "ft": 1584.0}


def cached(doing: str, bulky: bool = False) -> Callable[[Step[Arguments, Result]], Step[Arguments, Result]]:
    """Keep a step's result, or its reason for having none, for as long as the run's id holds.

    A `bulky` result grows with the network, and for a large one costs more to store than to compute.
    """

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
                    study.results[key] = None, reason.code
                if stage2_folder(study.settings):  # its routes and lines are read only when a step asks
                    study.run.confirm_unchanged()
                if not (bulky and study.run.is_large):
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
            self.settings = with_data(self.settings, data)
        self.run = fingerprint.Run(self.settings, self._table)
        self.seed = self.settings.seed
        self.results: dict[str, Any] = {}
        self._progress, self._started = progress, time.monotonic()

    def announce(self, doing: str) -> None:
        """Report progress, unless the whole job is quick."""
        elapsed = time.monotonic() - self._started
        if self._progress and (elapsed > _QUIET_SECONDS or self.run.is_large):
            print(f"[{elapsed:4.0f} s] {doing}", file=sys.stderr, flush=True)

    @cached_property
    def network(self) -> Network:
        network = load(self.settings, self._table)
        self.run.confirm_unchanged()
        if not self.settings.allow_no_zeros:
            column = self.settings.columns.get("collisions", "collisions")
            zeros.refuse_cut_table(network.frame, f"{network.account.source}, column '{column}'")
        return network

    @cached_property
    def frame(self) -> Frame:
        """The validated rows, with their stretches where places are known."""
        frame = self.network.frame
        if frame.link_count < 2 * FEWEST_STRETCHES or not frame.collisions:
            return frame
        along, rough = parallel.together(lambda: self._along, lambda: frame.roughest)
        if along is None:
            return frame
        predicted = Fits(rough)["poisson"].for_new_links().predicted_by_link(frame)
        return frame.with_stretches(cut_stretches(along, predicted))

    @cached_property
    def _along(self) -> Array | None:
        return self.network.along()

    @cached_property
    def _fits(self) -> FitsByMean:
        return FitsByMean(self.frame)

    @cached_property
    def _folds(self) -> comparison.Folds:
        return comparison.Folds(self.frame, self.seed)

    def fits(self, mean: str = FIXED_OFFSET) -> Fits:
        """The models of one mean on every row."""
        return self._fits[mean]

    @cached("Reading the data")
    def account(self) -> Account:
        return self.network.account

    @cached("Listing the rows left out")
    def excluded_rows(self) -> pd.DataFrame:
        return self.network.excluded()

    @cached("Cutting the network into stretches")
    def stretches(self) -> int:
        """How many stretches the intervals are clustered by; 0 if by link alone."""
        return 0 if self.frame.stretches is None else len(pd.unique(self.frame.stretches))

    @cached("Checking the covariates")
    def separating(self) -> list[str]:
        """The numeric covariates that no model can use, because every collision is at one end of their range."""
        return [term.name for term in Design.of(self.frame, self.frame.covariates).separating]

    def compute_site(self) -> None:
        """Every result that the site shows, in one process, so that the data are read once."""
        steps: list[Callable[[], Any]] = [
            *(self.account, self.excluded_rows, self.stretches, self.separating),
            *(self.zero_calibration, self.offset_test, self.reference, self.recovery, self.counterexamples),
            *(self.downsampling, self.exposure_scaling, self.severity, self.specifications, self.family),
            *(lambda: self.recommended(self.mean()), lambda: self.families(self.mean())),
            *(self.equations, self.doubling, self.binned_rates, self.alpha_by_class, self.prediction_shift),
            *(self.rootograms, self.pits, lambda: self.cures(self.mean())),
            lambda: vars(self).pop("_folds", None),  # their copies of rows make room for the backtest's
            *(self.backtest, self.screening, self.neighbours, self.windows, self.map),
            lambda: self.top_lines(len(self.screening().ranks)),
        ]
        for step in steps:
            with suppress(Unavailable):
                step()

    # Zero calibration

    @property
    def is_sampled(self) -> bool:
        return self.settings.sample is not None and self.settings.sample < self.account().rows

    @cached("Fitting Poisson and NB, and checking the zeros")
    def zero_calibration(self) -> zeros.ZeroCalibration:
        fits = FitsByMean(random_rows(self.frame, self.settings.sample, self.seed)) if self.is_sampled else self._fits
        return zeros.calibrate_zeros(fits, self.seed)

    @cached("Testing the fixed offset")
    def offset_test(self) -> zeros.OffsetTest:
        """On every row, whatever `sample` says."""
        return zeros.OffsetTest.of(self.fits(FREE_EXPONENTS)["nb"])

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
        return compare_specifications(self._folds, self.seed)

    # The recommended model

    @cached("Scoring every mean on held-out links")
    def means(self) -> comparison.HeldOut:
        return comparison.compare_means(self._folds, self._fits)

    @cached("Choosing a mean")
    def mean(self) -> str:
        """The recommended mean."""
        return comparison.choose_mean(self.means(), self._fits, self.offset_test().adequate is False)

    @cached("Fitting every family")
    def families(self, mean: str) -> pd.DataFrame:
        checked = {} if self.is_sampled else self.zero_calibration().fits.get(mean, {})
        return comparison.in_sample(self.fits(mean), self.seed, checked.values())

    @cached("Scoring every family on held-out links")
    def held_out(self, mean: str) -> comparison.HeldOut:
        return comparison.compare_families(self._folds, mean)

    @cached("Choosing a family")
    def recommended(self, mean: str) -> str:
        """The family that the data prefer under one mean."""
        return comparison.choose_family(self.held_out(mean), self.fits(mean))

    @cached("Fitting the model")
    def family(self) -> str:
        """The family that every result uses: the recommended one, unless the settings name another."""
        mean, chosen = self.mean(), self.settings.family
        if chosen is None:
            return self.recommended(mean)
        if chosen not in comparison.available(self.frame) or not self.fits(mean).model(chosen).converged:
            raise InputError(f"The setting 'family' is {chosen}, which cannot be fitted to these data. Remove it.")
        return chosen

    def model(self) -> Model:
        """The one model behind the function, the predictions and the ranking."""
        return self.fits(self.mean()).model(self.family())

    def predict(self, rows: pd.DataFrame | str | Path) -> pd.DataFrame:
        """New rows in the data's own columns, with `predicted`, `lower`, `upper` and `outside_range` added."""
        new, given, _ = self.network.new_rows(rows, self.settings)
        found = performance.predict(self.model(), new).set_axis(given.index)
        return pd.concat([given.rename(columns={name: f"{name} (given)" for name in found}), found], axis=1)

    @cached("Writing out the model")
    def equations(self) -> list[performance.Equation]:
        return performance.equations(self.model(), self.frame)

    @cached("Doubling the traffic")
    def doubling(self) -> pd.DataFrame:
        return performance.doubling(self.model(), self.frame, self.fits(self.mean()).design)

    @cached("Setting the model against binned rates")
    def binned_rates(self) -> pd.DataFrame:
        return binned(self.model(), self.frame, "log_aadt", "log_km")

    def _converged(self) -> dict[str, Model]:
        fits = self.fits(self.mean())
        return {name: model for name in comparison.available(self.frame) if (model := fits.model(name)).converged}

    @cached("Estimating dispersion by class")
    def alpha_by_class(self) -> pd.DataFrame:
        return comparison.alpha_by_class(self.fits(self.mean()))

    @cached("Comparing the families' predictions")
    def prediction_shift(self) -> pd.DataFrame:
        models = {"baseline": self.fits(FIXED_OFFSET)["poisson"]} | self._converged()
        return comparison.prediction_shift(models, self.family(), self.frame)

    @cached("Computing rootograms")
    def rootograms(self) -> dict[str, pd.DataFrame]:
        return {name: counts.rootogram(model, self.frame) for name, model in self._converged().items()}

    @cached("Computing PIT histograms")
    def pits(self) -> dict[str, pd.DataFrame]:
        return {name: counts.pit(model, self.frame) for name, model in self._converged().items()}

    @cached("Computing cumulative residuals")
    def cures(self, mean: str) -> list[cure.Cure]:
        """The model's family under one mean."""
        model = self.fits(mean).model(self.family())
        if not model.converged:
            raise Unavailable("no_convergence")
        return cure.cures(model, self.frame, self.seed)

    # Screening

    @cached_property
    def _estimates(self) -> Estimates:
        return Estimates.of(self.model(), self.frame)

    @property
    def window(self) -> float:
        """The length of a sliding window, in the data's unit."""
        return self.settings.window or _WINDOWS[self.account().length_unit]

    def _top_links(self, most: int) -> Array:
        """The link numbers of the first ranks."""
        return self.frame.links[self._estimates.order(most)]

    @cached("Listing every link", bulky=True)
    def ranked_links(self) -> ranking.RankedLinks:
        table = ranking.rank_table(self._estimates, self.network, self._estimates.order())
        return ranking.RankedLinks(self._estimates.dispersion, table)

    @cached("Ranking links")
    def screening(self) -> ranking.Screening:
        return ranking.summarise(self._estimates, self.model(), self.network, self.settings.published_ranks)

    @cached("Sliding windows along the routes")
    def windows(self) -> pd.DataFrame:
        if (positions := self.network.positions()) is None:
            raise Unavailable("no_positions")
        values = on_segments(self.model(), self.frame, self._estimates, per_row=len(positions) == len(self.frame))
        return rank_windows(Segments(positions, self.window), values)

    @cached("Drawing up the map")
    def map(self) -> Map:
        if not self.account().has_lines:
            raise Unavailable("no_lines")
        return network_map(self.network, self._along, self._top_links(min(len(self.screening().ranks), _LOCATED_SITES)))

    @cached("Fetching the top links' lines")
    def top_lines(self, most: int) -> tuple[list[bytes | None], str]:
        """The first ranks' lines as WKB, and their coordinate system."""
        return well_known_binary(self.network, self._top_links(most))

    @cached("Correlating neighbours")
    def neighbours(self) -> pd.DataFrame:
        return ranking.neighbour_correlation(self._estimates, self._along)

    @cached("Testing the ranking on later years")
    def backtest(self) -> Backtest:
        model, places = (self.mean(), self.family()), (self.network.positions(), self.window)
        return backtest(self.frame, self.account().years, *model, *places)

    # Past schemes

    @cached("Comparing sites before and after")
    def evaluation(self) -> Evaluation:
        return evaluate(self.network, self.frame, self.model(), self.mean(), self.family(), self.settings)
