"""The ladder of means, from the fixed offset up to exponents that change by class and by band."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from analysis.errors import InputError, nearest
from analysis.frame import Frame
from analysis.models.clusters import FEWEST_CLUSTERS
from analysis.models.design import EXPOSURE, Design, Term, predictors

FIXED_OFFSET, FREE_EXPONENTS = PLAIN_MEANS = ("fixed_offset", "free_exponents")
POWERS = ("log_aadt", "log_km")
_ROWS_FOR_OWN_TERMS = 20  # with a collision


class Rung(NamedTuple):
    by_class: bool = False
    bands: int = 1
    crossed: bool = False  # the traffic exponent changes with length


LADDER = {  # simplest first, the order in which ties are settled
    FIXED_OFFSET: Rung(),
    FREE_EXPONENTS: Rung(),
    "by_class": Rung(by_class=True),
    "bands": Rung(bands=3),
    "bands_crossed": Rung(bands=3, crossed=True),
    "bands_by_class": Rung(by_class=True, bands=3, crossed=True),
    "fine_bands": Rung(by_class=True, bands=5, crossed=True),
}


def can_stand_alone(rows: Frame) -> bool:
    """Whether a class has the collisions for exponents, or a whole fit, of its own."""
    return len(rows.nonzero) >= _ROWS_FOR_OWN_TERMS and len(rows.nonzero.links) >= FEWEST_CLUSTERS


def mean_design(frame: Frame, mean: str = FIXED_OFFSET) -> Design:
    """One rung's design, with the user's covariates. Its knots come from `frame` alone."""
    if mean not in LADDER:
        raise InputError(f"There is no mean '{mean}'. {nearest(mean, LADDER)}")
    names = [name for name in predictors(frame) if name != "log_aadt" or mean != FIXED_OFFSET]
    design, rung = Design.of(frame, names, EXPOSURE), LADDER[mean]
    if mean in PLAIN_MEANS:
        return design
    typical = {name: knots(frame, name, 2)[0] for name in POWERS if frame.varies(name)}
    terms = list(design.terms)
    if rung.bands > 1:
        terms += [Term(name, origin=knot, above=True) for name in typical for knot in knots(frame, name, rung.bands)]
    if rung.crossed and len(typical) == 2:
        terms.append(Term("log_aadt", origin=typical["log_aadt"], length_origin=typical["log_km"]))
    for term in design.terms:
        if rung.by_class and term.factor == "road_class":
            rows = frame.nonzero.group("road_class", str(term.level))[0]
            if can_stand_alone(rows):
                terms += [term._replace(variable=name, origin=at) for name, at in typical.items() if rows.varies(name)]
    return replace(design, terms=tuple(terms))


def knots(frame: Frame, variable: str, bands: int) -> list[float]:
    """Where to cut a logged variable into bands of equal weight, a row weighing its count plus the mean count."""
    rows = frame.roughest
    weight = rows.weights * (rows["collisions"] + max(np.average(rows["collisions"], weights=rows.weights), 1e-9))
    cuts = np.quantile(rows[variable], np.arange(1, bands) / bands, weights=weight, method="inverted_cdf")
    # Two significant digits, so that the printed function is the fitted one.
    return sorted({float(np.log(float(f"{np.exp(cut):.2g}"))) for cut in cuts})
