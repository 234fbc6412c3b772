"""The one object that loads, fits and caches, for pages and commands alike."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from inspect import signature
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from analysis import fingerprint, parallel
from analysis.diagnostics import (
    comparison,
    counts,
    cure,
    demonstrations,
    exposure,
    function,
    maps,
    overview,
    prediction,
    ranking,
    zeros,
)
from analysis.diagnostics.backtest import Backtest, backtest
from analysis.diagnostics.calibration import binned
from analysis.diagnostics.evaluation import Evaluation, evaluate
from analysis.diagnostics.ksi import has_severity
from analysis.diagnostics.patterns import patterns_of_links
from analysis.diagnostics.schemes import last_works
from analysis.diagnostics.screening import Estimates, since_works
from analysis.diagnostics.severity import Severity, ksi_by_speed
from analysis.diagnostics.specifications import Specifications, compare_specifications
from analysis.diagnostics.spots import Spots, spots
from analysis.diagnostics.trust import Trust, trust
from analysis.diagnostics.windows import Segments, rank_windows
from analysis.errors import InputError, Unavailable
from analysis.frame import Array, Frame
from analysis.models.clusters import FEWEST_STRETCHES, cut_stretches
from analysis.models.design import Design
from analysis.models.fitted import Model
from analysis.models.fitting import Fits, FitsByMean
from analysis.models.means import FIXED_OFFSET, FREE_EXPONENTS, with_speed_bands
from analysis.network import Account, Network, load
from analysis.sample import random_rows
from analysis.settings import KM_PER_UNIT, load_settings, parse_settings, portable, stage2_folder, with_data
from analysis.steps import ON_THE_SITE, Steps, cached

_DESCRIBED_SITES = 100
_WINDOWS = {"km": 0.5, "mi": 0.3, "m": 500.0, "ft": 1584.0}


class Study(Steps):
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
        super().__init__(fingerprint.Run(self.settings, self._table), progress)
        self.seed = self.settings.seed
        self._zero_checks: dict[float, zeros.ZeroCheck] = {}

    def confirm_unchanged(self) -> None:
        if stage2_folder(self.settings) or self.settings.treated:  # lines and schemes are read only when a step asks
            self.run.confirm_unchanged()

    def compute_site(self) -> list[str]:
        """Every result that the site shows, in one process, so that the data are read once. Returns `advice`."""
        for step in ON_THE_SITE:
            with suppress(Unavailable):
                step(self, *([self.mean()] if "mean" in signature(step).parameters else []))
        return self.advice()

    def stated_settings(self) -> dict[str, str]:
        """The seed, and every setting that is not the default, with files by name alone."""

        def stated(settings: msgspec.Struct, prefix: str = "") -> Iterator[tuple[str, Any]]:
            for field in msgspec.structs.fields(settings):
                value = getattr(settings, field.name)
                if isinstance(value, msgspec.Struct):
                    yield from stated(value, f"{field.name}: ")
                elif value != field.default and value != {}:
                    yield prefix + field.name, value

        found = dict(stated(portable(self.settings))) | {"seed": self.seed}
        return {name: json.dumps(value, ensure_ascii=False).replace('"', "") for name, value in found.items()}

    def if_published(self) -> "Study":
        """The study, for a page that shows single links or places. It is unavailable if they are withheld."""
        if not self.settings.publish_links:
            raise Unavailable("withheld")
        return self

    # The data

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
        frame = with_speed_bands(self.network.frame)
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

    @cached("Accounting for every collision")
    def coverage(self) -> overview.Coverage:
        return overview.coverage(self.network)

    @cached("Adding up the years")
    def trend(self) -> overview.Trend:
        return overview.trend(self.frame, self.account().years)

    @cached("Listing what the data lack")
    def advice(self) -> list[str]:
        return overview.wanting(self.network, bool(self.settings.costs), bool(self.settings.treated))

    def crash_assignments(self) -> pd.DataFrame:
        """What became of each crash record. It is never cached."""
        if self.settings.crashes is None or (records := self.network.records) is None:
            raise Unavailable("no_records")
        year = records.year.astype("Int64").mask(records.year < 0)
        return records[["file", "row"]].assign(link=records.link_id, year=year, status=records.status)

    @property
    def km_per_unit(self) -> float:
        return KM_PER_UNIT[self.account().length_unit]

    @property
    def distance_unit(self) -> str:
        """The unit of rates and of exposure: miles for data in miles or feet, and otherwise km."""
        return "mi" if self.account().length_unit in ("mi", "ft") else "km"

    # Zero calibration

    @property
    def is_sampled(self) -> bool:
        return self.settings.sample is not None and self.settings.sample < self.account().rows

    @cached("Fitting Poisson and NB, and checking the zeros")
    def zero_calibration(self) -> zeros.ZeroCalibration:
        fits = FitsByMean(random_rows(self.frame, self.settings.sample, self.seed)) if self.is_sampled else self._fits
        result = zeros.calibrate_zeros(fits, self.seed)
        if not self.is_sampled:
            self._zero_checks |= {
                fit.log_likelihood: fit.zeros for each in result.fits.values() for fit in each.values()
            }
        return result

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
        return exposure.exposure_scaling(self.frame, KM_PER_UNIT[self.distance_unit])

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
    def recommended_mean(self) -> str:
        return comparison.choose_mean(self.means(), self._fits, self.offset_test().adequate is False)

    @cached("Fitting the mean")
    def mean(self) -> str:
        """The mean that every result uses: the recommended one, unless the settings name another."""
        if (chosen := self.settings.mean) is None:
            return self.recommended_mean()
        distinct = self.means().scores.index
        if chosen not in distinct or not self.fits(chosen)["nb"].converged:
            raise InputError(
                f"The setting 'mean' is {chosen}, which these data cannot support. They allow: {', '.join(distinct)}."
            )
        return chosen

    def _zero_check(self, mean: str, family: str) -> zeros.ZeroCheck:
        """On every row. One model reached by two routes, as at a boundary, is checked once."""
        model = self.fits(mean).model(family)
        if model.log_likelihood not in self._zero_checks:
            self._zero_checks[model.log_likelihood] = zeros.check_zeros(model, self.frame, self.seed)
        return self._zero_checks[model.log_likelihood]

    @cached("Fitting every family")
    def families(self, mean: str) -> pd.DataFrame:
        return comparison.in_sample(self.fits(mean), partial(self._zero_check, mean), self.km_per_unit)

    @cached("Scoring every family on held-out links")
    def held_out(self, mean: str) -> comparison.HeldOut:
        return comparison.compare_families(self._folds, mean)

    @cached("Choosing a family")
    def recommended(self, mean: str) -> str:
        """The family that the data prefer under one mean."""
        return comparison.choose_family(self.held_out(mean), self.fits(mean), partial(self._zero_check, mean))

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

    def has_model(self) -> bool:
        with suppress(Unavailable):
            return bool(self.family())
        return False

    def predict(self, rows: pd.DataFrame | str | Path) -> pd.DataFrame:
        """New rows in the data's own columns, with `predicted`, `lower`, `upper` and `outside_range` added."""
        new, given, flags = self.network.new_rows(rows, self.settings)
        found = prediction.predict(self.model(), self.frame, new, flags).set_axis(given.index)
        return pd.concat([given.rename(columns={name: f"{name} (given)" for name in found}), found], axis=1)

    @cached("Writing out the model")
    def equations(self) -> list[function.Equation]:
        return function.equations(self.model(), self.frame, self.km_per_unit)

    @cached("Doubling the traffic")
    def doubling(self) -> pd.DataFrame:
        return prediction.doubling(self.model(), self.frame, self.fits(self.mean()).design)

    @cached("Setting the model against binned rates")
    def binned_rates(self) -> pd.DataFrame:
        return binned(self.model(), self.frame, "log_aadt", "log_km")

    @cached("Weighing the model's errors")
    def trust(self) -> Trust:
        mean, family = self.mean(), self.family()
        return trust(self.held_out(mean).scores.loc[family], self.binned_rates(), self._zero_check(mean, family))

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

    @property
    def window(self) -> float:
        """The length of a sliding window, in the data's unit."""
        return self.settings.window or _WINDOWS[self.account().length_unit]

    @property
    def has_crash_positions(self) -> bool:
        return self.settings.crashes is not None and "position" in self.settings.crashes.columns

    @cached_property
    def _segments(self) -> Segments | None:
        with suppress(Unavailable):
            return Segments.of(self.network, self.window)
        return None

    @cached_property
    def _works(self) -> pd.Series:
        return last_works(self.network, self.settings)

    @cached("Testing the ranking on later years")
    def backtest(self) -> Backtest:
        model = self.mean(), self.family()
        vars(self).pop("_folds", None)  # their copies of rows make room for the backtest's
        treated = self._works.index.to_numpy()
        return backtest(self.frame, self.account().years, *model, self._segments, self.settings.costs, treated)

    @cached_property
    def _ranking(self) -> ranking.Ranking:
        if (self.settings.costs or self.settings.rank_by == "ksi") and not has_severity(self.frame):
            raise InputError("'costs' and 'rank_by: ksi' need the fatal and serious collisions, which the data lack.")
        drift = 0.0
        with suppress(Unavailable):
            drift = self.backtest().drift
        judged, unjudged = since_works(self.frame, self._works)
        estimates = Estimates.of(self.model(), judged, self.settings.costs, unjudged)
        by = self.settings.rank_by or ("cost" if self.settings.costs else self.settings.outcome)
        return ranking.Ranking(estimates, self.model(), self.network, judged, self._works, drift, by)

    @cached("Ranking links")
    def screening(self) -> ranking.Screening:
        return self._ranking.summary(self.settings.published_ranks, self.seed)

    @cached("Listing every link", bulky=True)
    def ranked_links(self) -> ranking.RankedLinks:
        return self._ranking.whole()

    @cached("Adding up the routes")
    def routes(self) -> pd.DataFrame:
        return self._ranking.routes()

    @cached("Working through one link")
    def example(self) -> function.Example:
        at = function.typical_link(self.frame, self.model().predicted_by_link(self.frame))
        rows = self.frame.take(self.frame["link"] == self.frame.links[at])
        return function.example(
            self.model(), rows, self._ranking.table(np.array([at])), self.equations(), self.km_per_unit
        )

    @cached("Sliding windows along the routes")
    def windows(self) -> pd.DataFrame:
        if self._segments is None:
            raise Unavailable("no_positions")
        return rank_windows(
            self._segments, *self._ranking.on_segments(per_row=len(self._segments.link) == len(self.frame))
        )

    @cached("Correlating neighbours")
    def neighbours(self) -> pd.DataFrame:
        return ranking.neighbour_correlation(self._ranking.estimates, self._along)

    # The sites

    def _listed(self, most: int) -> Array:
        """The numbers of the first links on the pages."""
        return self._ranking.first(min(most, len(self.screening().ranks)))

    @cached("Looking for patterns")
    def patterns(self) -> pd.DataFrame:
        return patterns_of_links(self.network, self._ranking.frame, self._listed(_DESCRIBED_SITES))

    @cached("Finding where records gather")
    def spots(self) -> Spots:
        return spots(self.network, self.settings.spot_radius, self.settings.published_ranks)

    @cached("Drawing up the map")
    def map(self) -> maps.Map:
        if not self.account().has_lines:
            raise Unavailable("no_lines")
        return maps.network_map(self.network, self._along, self._listed(_DESCRIBED_SITES))

    @cached("Fetching the roads around the top links")
    def around_sites(self) -> pd.DataFrame:
        places = self.map().sites.loc[: ranking.TOP_LINKS]
        return maps.surroundings(self.network, places.assign(link=self._listed(ranking.TOP_LINKS)[places.index - 1]))

    @cached("Fetching the roads around the spots")
    def around_spots(self) -> pd.DataFrame:
        return maps.surroundings(self.network, self.spots().described.set_index("rank").assign(link=-1))

    @cached("Following the routes past the top links")
    def along_sites(self) -> pd.DataFrame:
        if self._segments is None:
            raise Unavailable("no_positions")
        record, counted = self._ranking.on_segments(per_row=len(self._segments.link) == len(self.frame))
        return self._segments.profiles(record._replace(trust=counted), self.screening().top)

    @cached("Fetching the published links' lines")
    def published_lines(self) -> tuple[list[bytes | None], str]:
        """As WKB, in the order of the pages, and their coordinate system."""
        return maps.well_known_binary(self.network, self._ranking.first(self.settings.published_ranks))

    @cached("Fetching the top links' lines", bulky=True)
    def top_lines(self, most: int) -> tuple[list[bytes | None], str]:
        """The same, for the first rows of `ranked_links`."""
        return maps.well_known_binary(self.network, self._ranking.first(most, self.settings.outcome))

    # Past schemes

    @cached("Comparing sites before and after")
    def evaluation(self) -> Evaluation:
        return evaluate(self.network, self.frame, self.model(), self.mean(), self.family(), self.settings)
