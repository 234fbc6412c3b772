"""The named models, each started from the simpler ones that it contains."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from analysis import parallel, special
from analysis.errors import InputError, Unavailable, nearest
from analysis.frame import Array, Frame
from analysis.models.design import INTERCEPT, Design, Local
from analysis.models.fitted import MEAN, ByClass, Fit, Model
from analysis.models.likelihoods import (
    ALPHA,
    PI,
    Family,
    NegativeBinomial,
    Poisson,
    ZeroInflatedNegativeBinomial,
    ZeroInflatedPoisson,
    boundary_score,
)
from analysis.models.means import FIXED_OFFSET, can_stand_alone, mean_design
from analysis.models.rising import rising
from analysis.models.solver import Evaluation, maximise


class Recipe(NamedTuple):
    family: Family
    nested: dict[str, str]  # the model that results when each parameter is zero
    dispersion: tuple[str, ...] = ()  # columns that log α depends on


RECIPES = {
    "poisson": Recipe(Poisson(), {}),
    "nb": Recipe(NegativeBinomial(), {ALPHA: "poisson"}),
    "zip": Recipe(ZeroInflatedPoisson(), {PI: "poisson"}),
    "nb_length": Recipe(NegativeBinomial(), {}, ("log_km",)),
    "zinb": Recipe(ZeroInflatedNegativeBinomial(), {PI: "nb", ALPHA: "zip"}),
}
MODELS = (*RECIPES, "nb_class")  # simplest first, the order in which ties are settled
_STARTS = {ALPHA: np.log(0.5), PI: -2.0}
_NO_GAIN = 1e-4  # in log-likelihood
_CLEAR_Z = 4


class Fits:
    """Every model of one mean on one frame, fitted when first asked for."""

    def __init__(self, frame: Frame, mean: str | Design = FIXED_OFFSET) -> None:
        self.frame, self._asked = frame, mean
        self.design = (mean_design(frame, mean) if isinstance(mean, str) else mean).without_redundant(frame)
        if isinstance(mean, str):
            self.design = rising(self.design, frame)
        self._fits: dict[str, Fit] = {}
        self._by_class: ByClass | None = None

    def __getitem__(self, name: str) -> Fit:
        if name not in self._fits:
            recipe = RECIPES[name]
            self._fits[name] = self.with_dispersion(recipe.dispersion) if recipe.dispersion else self._fit(name)
        return self._fits[name]

    def model(self, name: str) -> Model:
        if name not in MODELS:
            raise InputError(f"There is no model '{name}'. {nearest(name, MODELS)}")
        return self.by_class() if name == "nb_class" else self[name]

    def _fit(self, name: str) -> Fit:
        recipe = RECIPES[name]
        designs = (self.design, *(Design() for _ in recipe.family.parameters))
        if not recipe.nested:
            return self._climb(recipe.family, designs, None)
        # When the pilot is far from every boundary, the simpler families need no fit to every row.
        if self.frame.pilot is not None and len(recipe.nested) == 1:
            ((parameter, nested),) = recipe.nested.items()
            rough = self._rough[nested]
            is_clear = rough.converged and _boundary_z(rough, parameter) > _CLEAR_Z
            if is_clear and (fit := self._climb(recipe.family, designs, rough)).converged:
                return fit
        parameter = max(recipe.nested, key=lambda zero: self._rank(self[recipe.nested[zero]]))
        simpler = self[recipe.nested[parameter]]
        idle = replace(simpler, idle_parameters=simpler.idle_parameters + 1)
        if not simpler.converged:
            return idle
        boundary = replace(idle, at_boundary=(*simpler.at_boundary, parameter))
        if not _boundary_z(simpler, parameter) > 1e-6:
            return boundary
        fit = self._climb(recipe.family, designs, simpler)
        return fit if fit.log_likelihood > simpler.log_likelihood + _NO_GAIN else boundary

    @cached_property
    def _rough(self) -> "Fits":
        return Fits(self.frame.roughest, self.design)

    @staticmethod
    def _rank(fit: Fit) -> tuple[bool, float]:
        return fit.converged, fit.log_likelihood

    def alpha_p_value(self, name: str = "nb") -> float:
        """The boundary likelihood-ratio test of α = 0 in a family that has it (Self and Liang 1987)."""
        gain = self[name].log_likelihood - self[RECIPES[name].nested[ALPHA]].log_likelihood
        return float(special.ndtr(-np.sqrt(2 * gain))) if gain > _NO_GAIN else 1.0

    def with_dispersion(self, names: Iterable[str]) -> Fit:
        """NB2 in which log α is linear in the named columns."""
        constant = self["nb"]
        dispersion = replace(Design.of(self.frame, names), empty=()).without_redundant(self.frame)
        if constant.at_boundary or not constant.converged or dispersion.is_constant:
            return replace(constant, idle_parameters=constant.idle_parameters + len(dispersion.terms) - 1)
        return self._climb(constant.family, (self.design, dispersion), constant)

    def by_class(self) -> ByClass:
        """A separate NB2 for each road class that has enough collisions and converges."""
        if not self.frame.varies("road_class"):
            raise Unavailable("no_classes")
        if self._by_class is None:
            own = {}
            for label in self.frame.present("road_class"):
                rows, _ = self.frame.group("road_class", label)
                if can_stand_alone(rows):
                    own[label] = Fits(rows, self._asked)["nb"]
            self._by_class = ByClass({label: fit for label, fit in own.items() if fit.converged}, self["nb"])
        return self._by_class

    def _climb(self, family: Family, designs: tuple[Design, ...], simpler: Fit | None) -> Fit:
        start = {(name, INTERCEPT): value for name, value in _STARTS.items()}
        if simpler is None:
            start[MEAN, INTERCEPT] = self._log_rate()
        else:
            start |= dict(zip(simpler.terms, simpler.maximum.theta, strict=True))
        predictors = zip((MEAN, *family.parameters), designs, strict=True)
        theta = np.array([start.get((name, term), 0.0) for name, design in predictors for term in design.terms])
        return Fit(family, designs, self.frame, maximise(family, designs, self.frame, theta))

    def _log_rate(self) -> float:
        """The intercept that would match the total if no other term mattered."""

        def sums(block: Frame) -> tuple[Array, Array]:
            weight = block.weights
            return weight @ block["collisions"], (weight * np.exp(Local(self.design, block).offset())).sum()

        collisions, exposure = parallel.total(sums, self.frame.roughest.blocks)
        return float(np.log(max(collisions, 0.5) / max(exposure, 1e-300)))


class FitsByMean(dict[str, Fits]):
    """The `Fits` of each named mean on one frame."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame

    def __missing__(self, mean: str) -> Fits:
        return self.setdefault(mean, Fits(self.frame, mean))


def _boundary_z(simpler: Fit, parameter: str) -> float:
    """How steeply the likelihood rises as `parameter` leaves zero, in standard errors."""

    def sums(block: Evaluation) -> tuple[float, float]:
        score = boundary_score(parameter, block.block["collisions"], block.derivatives())
        score *= block.block.columns.get("weight", 1)
        return score.sum(), score.dot(score)

    score, squares = simpler.total(simpler.frame, sums)
    return score / np.sqrt(squares) if squares > 0 else 0.0


def fit(frame: Frame, model: str = "nb", mean: str | Design = FIXED_OFFSET, dispersion: Iterable[str] = ()) -> Model:
    """Fit one model by maximum likelihood. With `dispersion`, NB's log α is linear in those columns."""
    if dispersion and model != "nb":
        raise InputError("'dispersion' applies only to the model 'nb'.")
    fits = Fits(frame, mean)
    return fits.with_dispersion(dispersion) if dispersion else fits.model(model)
