"""The recommended model as a safety performance function: written out, applied, and asked about traffic."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from analysis.diagnostics.inference import bin_of
from analysis.frame import COVARIATE, LOG_EXPOSURE_UNIT, Array, Frame
from analysis.models.clusters import Z95
from analysis.models.design import INTERCEPT, Design, Local, Term
from analysis.models.fitted import MEAN, ByClass, Model
from analysis.models.means import POWERS
from analysis.models.solver import Evaluation

# The offset as coefficients of ordinary terms, so that a table of terms is the whole function.
_OFFSET = {INTERCEPT: LOG_EXPOSURE_UNIT, Term("log_aadt"): 1.0, Term("log_km"): 1.0, Term("log_years"): 1.0}
_NUDGE = 1e-6


@dataclass(frozen=True)
class Equation:
    """A fitted model with all that is needed to apply it. Lengths are in km."""

    classes: tuple[str, ...]  # that it holds for; none means all
    terms: pd.DataFrame  # with the offset added in; a reference level has 0, and one without collisions −∞
    alpha: float
    pi: float
    ranges: dict[str, tuple[float, float]]


def equations(model: Model, frame: Frame) -> list[Equation]:
    found = []
    for fit, rows, _ in model.parts(frame):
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
        for column in ("variable", "factor"):
            table[column] = table[column].str.removeprefix(COVARIATE)
        classes = tuple(rows.present("road_class")) if isinstance(model, ByClass) else ()
        ranges = {name.removeprefix(COVARIATE): rows.span(name) for name in _variables(design)}
        found.append(Equation(classes, table, fit.alpha, fit.pi, ranges))
    return found


def _variables(design: Design) -> list[str]:
    return list(dict.fromkeys([*POWERS, *(term.variable for term in design.terms if term.variable)]))


def predict(model: Model, new: Frame) -> pd.DataFrame:
    """Expected collisions on new rows, with a 95% interval, and the variables that lie outside the fitted range."""
    log_mean, se, outside = np.empty(len(new)), np.empty(len(new)), np.full(len(new), "", object)
    for fit, part, rows in model.parts(new):

        def error(block: Evaluation, errors: Any = fit.errors) -> Array:
            contrasts = np.zeros((len(block.block), block.spans[-1].stop))
            contrasts[:, block.spans[0]] = (block.designs[0].lift @ block.columns[0]).T
            return errors.se(contrasts)

        log_mean[rows], se[rows] = fit.rowwise(part, lambda block: block.predictors[0]), fit.rowwise(part, error)
        for name in _variables(fit.designs[0]):
            low, high = fit.frame.span(name)
            beyond = (part[name] < low - 1e-9) | (part[name] > high + 1e-9)
            shown = {"log_aadt": "aadt", "log_km": "length"}.get(name, name.removeprefix(COVARIATE))
            outside[rows] += np.where(beyond, f"{shown}; ", "").astype(object)
        for term, _ in fit.designs[0].empty:
            unrated = np.arange(len(new))[rows][part.having(str(term.factor), str(term.level))]
            log_mean[unrated] = np.nan
            outside[unrated] += f"{term.name}; "
    signs = {"predicted": 0, "lower": -1, "upper": 1}
    table = pd.DataFrame({name: np.exp(log_mean + sign * Z95 * se) for name, sign in signs.items()})
    return table.assign(outside_range=pd.Series(outside, dtype="str").str.removesuffix("; "))


def doubling(model: Model, frame: Frame, design: Design) -> pd.DataFrame:
    """What twice the traffic goes with: for all roads, for each class, and between the traffic knots of `design`.

    That is 2 to the power of the model's traffic exponent at each row's present traffic, averaged
    over the predicted collisions.
    """
    knots = np.array([term.origin for term in design.terms if term.above and term.variable == "log_aadt"])
    classes = frame.levels["road_class"] if frame.varies("road_class") else ()
    ends = np.exp([frame.span("log_aadt")[0], *knots, frame.span("log_aadt")[1]]).round(6)
    groups = [("roads", label, np.nan, np.nan) for label in ("all", *classes)]
    if len(knots):
        groups += [("traffic", "all", *band) for band in pairwise(ends)]

    def members(block: Frame) -> Array:
        masks = [np.ones(len(block), bool), *(block.having("road_class", label) for label in classes)]
        band = bin_of(block["log_aadt"], knots)
        return np.array([*masks, *(band == at for at in range(len(groups) - len(masks)))])

    def sums(block: Evaluation) -> tuple[Array, Array]:
        rows, local = block.block, block.designs[0]
        nudged, inside = Local(local.design, rows.assign(log_aadt=rows["log_aadt"] + _NUDGE)), members(rows)
        used = inside.any(axis=1)
        weights, totals = inside[used] * block.mean, np.zeros(len(groups))
        change = nudged.lift @ nudged.columns().dot(weights.T) - local.lift @ block.columns[0].dot(weights.T)
        slopes = np.zeros((len(groups), block.spans[-1].stop))
        totals[used], slopes[used, block.spans[0]] = weights.sum(axis=1), change.T / _NUDGE
        return totals, slopes

    total, slope, variance = np.zeros((3, len(groups)))
    for fit, part, _ in model.parts(frame):
        totals, slopes = fit.total(part, sums)
        total, slope, variance = (
            total + totals,
            slope + slopes @ fit.maximum.theta,
            variance + fit.errors.se(slopes) ** 2,
        )
    table = pd.DataFrame(groups, columns=["by", "road_class", "aadt_from", "aadt_to"])
    table["exponent"] = 1 + slope / total.clip(1e-30)
    # A mean that fixes the exponent leaves only rounding here.
    table["se"] = pd.Series(np.sqrt(variance) / total.clip(1e-30)).where(lambda se: se > 1e-7)
    table["doubling"] = 2**table.exponent
    table["lower"], table["upper"] = (2 ** (table.exponent + sign * Z95 * table.se).clip(upper=99) for sign in (-1, 1))
    return table[total > 1e-30]
