"""The second part of a study: the checks, and the choice of one model."""

from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import pandas as pd

from analysis.diagnostics import (
    comparison,
    counts,
    cure,
    demonstrations,
    exposure,
    function,
    prediction,
    zeros,
)
from analysis.diagnostics.calibration import binned
from analysis.diagnostics.severity import Severity, ksi_by_speed
from analysis.diagnostics.specifications import Specifications, compare_specifications
from analysis.diagnostics.trust import Trust, trust
from analysis.errors import InputError, Unavailable
from analysis.models.fitted import Model
from analysis.models.fitting import Fits, FitsByMean
from analysis.models.means import FIXED_OFFSET, FREE_EXPONENTS
from analysis.sample import random_rows
from analysis.settings import KM_PER_UNIT
from analysis.study.data import DataSteps
from analysis.study.steps import cached


class ModelSteps(DataSteps):
    @cached_property
    def _zero_checks(self) -> dict[float, zeros.ZeroCheck]:
        return {}

    @cached_property
    def _fits(self) -> FitsByMean:
        return FitsByMean(self.frame)

    @cached_property
    def _folds(self) -> comparison.Folds:
        return comparison.Folds(self.frame, self.seed)

    def fits(self, mean: str = FIXED_OFFSET) -> Fits:
        """The models of one mean on every row."""
        return self._fits[mean]

    # Zero calibration

    @property
    def is_sampled(self) -> bool:
        return self.settings.sample is not None and self.settings.sample < self.account().rows

    @cached("Fitting Poisson and NB, and checking the zeros")
    def zero_calibration(self) -> zeros.ZeroCalibration:
        fits = FitsByMean(random_rows(self.frame, self.settings.sample, self.seed)) if self.is_sampled else self._fits
        result = zeros.calibrate_zeros(fits, self.seed)
        if not self.is_sampled:
            self._zero_checks.update(
                {fit.log_likelihood: fit.zeros for each in result.fits.values() for fit in each.values()}
            )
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
