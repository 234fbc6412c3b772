"""The model as a safety performance function: written out, and worked through for one link."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from analysis.diagnostics.screening import kept_extent, last_rows
from analysis.frame import COVARIATE, LOG_EXPOSURE_UNIT, Frame
from analysis.models.clusters import Z95
from analysis.models.design import INTERCEPT, POWERS, Term
from analysis.models.fitted import MEAN, ByClass, Fit, Model
from analysis.models.likelihoods import ALPHA
from analysis.models.rising import HELD_BELOW, held

TRAFFIC, LENGTH = map(Term, POWERS)
# The offset as coefficients of ordinary terms, so that a table of terms is the whole function.
_OFFSET = {INTERCEPT: LOG_EXPOSURE_UNIT, TRAFFIC: 1.0, LENGTH: 1.0, Term("log_years"): 1.0}
_EXAMPLE_YEARS = 5


@dataclass(frozen=True)
class Equation:
    """A fitted model with all that is needed to apply it. `terms`, `alpha` and `ranges` are for km."""

    classes: tuple[str, ...]  # that it holds for; none means all
    terms: pd.DataFrame  # with the offset added in; a reference level has 0, and one without collisions −∞
    alpha: float
    pi: float
    ranges: dict[str, tuple[float, float]]
    constant: float  # this and the rest are for the data's own unit of length
    factors: pd.DataFrame  # that multiply the power law, by the name of their term
    unit_alpha: float
    alpha_exponent: float  # of length
    usual_lengths: tuple[float, float]  # of nine links in ten
    held: tuple[str, ...]  # variables with an exponent that is held at 0 somewhere

    @cached_property
    def mean(self) -> pd.DataFrame:
        """The terms of the mean, by name."""
        return self.terms[self.terms.predictor == MEAN].set_index("name")

    @property
    def inputs(self) -> list[str]:
        """The columns that the mean reads, besides traffic."""
        names = [
            LENGTH.name,
            *self.mean.factor.dropna(),
            *self.mean.variable.dropna(),
            *["road_class"] * bool(self.classes),
        ]
        return [name for name in dict.fromkeys(names) if name not in (TRAFFIC.name, "log_years")]

    @property
    def exponents_by(self) -> str | None:
        """The category whose levels have exponents of their own."""
        return "road_class" if self.classes else next(iter(self.factors.factor[self.factors.kind == "power"]), None)


def equations(model: Model, frame: Frame, km_per_unit: float) -> list[Equation]:
    found = []
    for fit, rows, _ in model.parts(frame):
        terms, design = _terms(fit, rows), fit.designs[0]
        mean = terms[terms.predictor == MEAN].set_index("name")
        slope = np.nan_to_num(fit.point(LENGTH, ALPHA))
        variables = dict.fromkeys([*POWERS, *(term.variable for term in design.terms if term.variable)])
        shortest, longest = np.exp(np.quantile(rows["log_km"][rows.link_starts], [0.05, 0.95])) / km_per_unit
        equation = Equation(
            classes=tuple(rows.present("road_class")) if isinstance(model, ByClass) else (),
            terms=terms,
            alpha=fit.alpha,
            pi=fit.pi,
            ranges={name.removeprefix(COVARIATE): rows.span(name) for name in variables},
            constant=np.exp(mean.estimate[INTERCEPT.name]) * km_per_unit ** mean.estimate[LENGTH.name],
            factors=_factors(mean, km_per_unit),
            unit_alpha=fit.alpha * km_per_unit**slope,
            alpha_exponent=slope,
            usual_lengths=(shortest, longest),
            held=tuple(dict.fromkeys(limit.variable for limit in held(design, fit.maximum.theta))),
        )
        found.append(equation)
    return found


def _terms(fit: Fit, rows: Frame) -> pd.DataFrame:
    design = fit.designs[0]
    terms = {(MEAN, term): (given, np.nan) for term, given in _OFFSET.items()}
    for predictor, term in fit.terms:
        value, _, se = fit.coefficient(term, predictor)
        terms[predictor, term] = (terms.get((predictor, term), [0])[0] + value, se)
    terms |= {(MEAN, term): (-np.inf, np.nan) for term, _ in design.empty if term.within(rows)}
    for factor in dict.fromkeys(term.factor for term in design.terms if term.factor):
        for level in rows.present(factor):
            terms.setdefault((MEAN, Term(None, factor, level)), (0.0, np.nan))
    table = pd.DataFrame(
        [(predictor, term.name, *term, *estimate) for (predictor, term), estimate in terms.items()],
        columns=["predictor", "name", *Term._fields, "estimate", "se_clustered"],
    ).astype({"origin": float, "length_origin": float, "variable": "str", "factor": "str", "level": "str"})
    return table.assign(**{name: table[name].str.removeprefix(COVARIATE) for name in ("variable", "factor")})


def _factors(mean: pd.DataFrame, km_per_unit: float) -> pd.DataFrame:
    """The terms beyond the power law that change anything, with their origins as a traffic or a length."""
    rest = mean.drop([term.name for term in _OFFSET])
    is_power = rest.variable.isin(POWERS)
    rest = rest[np.isfinite(rest.estimate) & (rest.estimate.abs() > HELD_BELOW * is_power)]
    is_power, unit = is_power[rest.index], np.where(rest.variable == "log_km", km_per_unit, 1)
    kinds = {"crossed": rest.length_origin.notna(), "band": rest.above, "power": is_power}
    kinds |= {"year": rest.variable == "year", "number": rest.variable.notna()}
    reach = Z95 * rest.se_clustered
    ratios = {"ratio": rest.estimate, "lower": rest.estimate - reach, "upper": rest.estimate + reach}
    return rest.assign(
        kind=np.select(list(kinds.values()), list(kinds), "level"),
        origin=rest.origin.mask(is_power, np.exp(rest.origin.where(is_power)) / unit),
        length_origin=np.exp(rest.length_origin) / km_per_unit,
        **{name: np.exp(values.clip(-30, 30)).mask(is_power) for name, values in ratios.items()},
    )


@dataclass(frozen=True)
class Example:
    """One link's latest years, put through the printed function."""

    link: pd.DataFrame  # one row, as in the ranking
    equation: Equation
    rows: pd.DataFrame  # year, years, aadt, length, power_law, predicted and observed
    factors: pd.DataFrame  # a column for each of the equation's factors that applies


def typical_link(frame: Frame, predicted: np.ndarray) -> int:
    """The position of a link of a usual length and history, with the prediction of the middle collision's link."""
    rows, length = np.diff(frame.link_starts, append=len(frame)), frame["log_km"][frame.link_starts]
    shortest, longest = np.quantile(length, [0.25, 0.75])
    is_usual = kept_extent(frame) & (rows == rows.max()) & (length >= shortest) & (length <= longest)
    for factor in frame.levels.keys() - {"covid"}:
        is_usual &= frame[factor][frame.link_starts] == frame[factor][last_rows(frame)]
    steady = np.flatnonzero(is_usual & (predicted > 1e-30))
    pool = steady if len(steady) else np.arange(len(rows))
    middle = np.quantile(predicted[pool], 0.5, weights=predicted[pool] + 1e-300, method="inverted_cdf")
    return int(pool[np.abs(predicted[pool] - middle).round(9).argmin()])


def example(model: Model, rows: Frame, link: pd.DataFrame, every: list[Equation], km_per_unit: float) -> Example:
    """`rows` are the link's own."""
    fit, rows, _ = next(model.parts(rows.take(slice(-_EXAMPLE_YEARS, None))))
    equation = next(found for found in every if not found.classes or rows.present("road_class")[0] in found.classes)
    exponents = equation.mean.estimate
    aadt, length, years = (np.exp(rows[name]) for name in ("log_aadt", "log_km", "log_years"))
    length = length / km_per_unit
    table = {"year": rows.columns.get("year", np.nan), "years": years, "aadt": aadt, "length": length}
    table["power_law"] = years * equation.constant * aadt ** exponents[TRAFFIC.name] * length ** exponents[LENGTH.name]
    table |= {"predicted": fit.predict(rows), "observed": rows["collisions"]}
    factors = {
        term.name: np.exp(fit.point(term) * values)
        for term in fit.designs[0].terms
        if term.name in equation.factors.index and (values := term.write(rows, np.empty(len(rows)))).any()
    }
    return Example(link, equation, pd.DataFrame(table), pd.DataFrame(factors))
