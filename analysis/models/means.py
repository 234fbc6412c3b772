"""The ladder of means, from the fixed offset up to exponents that change by class and by band."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from analysis.errors import InputError, nearest
from analysis.frame import BLANK, Array, Frame
from analysis.models.clusters import FEWEST_CLUSTERS
from analysis.models.design import EXPOSURE, POWERS, Design, Term, predictors

FIXED_OFFSET, FREE_EXPONENTS = PLAIN_MEANS = ("fixed_offset", "free_exponents")
SPEED_BAND = "speed_band"
_ROWS_FOR_OWN_TERMS = 20  # with a collision
_SPEED_BANDS = 4
_LIMITS_KNOWN = 0.8  # of crash-free links


class Rung(NamedTuple):
    by: str | None = None  # the category whose levels have exponents of their own
    bands: int = 1
    crossed: bool = False  # the traffic exponent changes with length


LADDER = {  # simplest first, the order in which ties are settled
    FIXED_OFFSET: Rung(),
    FREE_EXPONENTS: Rung(),
    "by_class": Rung("road_class"),
    "by_speed": Rung(SPEED_BAND),
    "bands": Rung(bands=3),
    "bands_crossed": Rung(bands=3, crossed=True),
    "bands_by_class": Rung("road_class", bands=3, crossed=True),
    "bands_by_speed": Rung(SPEED_BAND, bands=3, crossed=True),
    "fine_bands": Rung("road_class", bands=5, crossed=True),
    "fine_bands_by_speed": Rung(SPEED_BAND, bands=5, crossed=True),
}


def can_stand_alone(rows: Frame) -> bool:
    """Whether a class has the collisions for exponents, or a whole fit, of its own."""
    return len(rows.nonzero) >= _ROWS_FOR_OWN_TERMS and len(rows.nonzero.links) >= FEWEST_CLUSTERS


def mean_design(frame: Frame, mean: str = FIXED_OFFSET) -> Design:
    """One rung's design, with the user's covariates. Its knots come from `frame` alone."""
    if mean not in LADDER:
        raise InputError(f"There is no mean '{mean}'. {nearest(mean, LADDER)}")
    names = [name for name in predictors(frame) if name != "log_aadt" or mean != FIXED_OFFSET]
    rung = LADDER[mean]
    if rung.by == SPEED_BAND and SPEED_BAND in frame:
        names.insert(0, SPEED_BAND)
    design = Design.of(frame, names, EXPOSURE)
    if mean in PLAIN_MEANS:
        return design
    typical = {name: knots(frame, name, 2)[0] for name in POWERS if frame.varies(name)}
    terms = list(design.terms)
    if rung.bands > 1:
        terms += [Term(name, origin=knot, above=True) for name in typical for knot in knots(frame, name, rung.bands)]
    if rung.crossed and len(typical) == 2:
        terms.append(Term("log_aadt", origin=typical["log_aadt"], length_origin=typical["log_km"]))
    for term in design.terms:
        if rung.by and term.factor == rung.by:
            rows = frame.nonzero.group(rung.by, str(term.level))[0]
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


def with_speed_bands(frame: Frame) -> Frame:
    """The frame with bands of the speed limit, if it has limits and no classes."""
    if frame.varies("road_class") or "speed_limit" not in frame or not len(cuts := _speed_cuts(frame)):
        return frame
    # A limit that is taken from the crash reports is blank wherever there were none, and would predict by hindsight.
    crash_free = frame.link_starts[~np.isin(frame.links, frame.nonzero.links)]
    if np.isfinite(frame["speed_limit"][crash_free]).sum() < _LIMITS_KNOWN * len(crash_free):
        return frame
    middle = (f"over {low:g}, up to {high:g}" for low, high in pairwise(cuts))
    labels = (f"up to {cuts[0]:g}", *middle, f"over {cuts[-1]:g}", BLANK)
    banded = frame.assign(**{SPEED_BAND: speed_bands(frame, frame)})
    return replace(banded, levels=frame.levels | {SPEED_BAND: labels})


def speed_bands(rows: Frame, fitted: Frame) -> Array:
    """Each row's band among those of the fitted frame. A blank limit has the last."""
    cuts, limit = _speed_cuts(fitted), rows["speed_limit"]
    return np.where(np.isnan(limit), len(cuts) + 1, np.searchsorted(cuts, limit)).astype(np.int8)


def _speed_cuts(frame: Frame) -> Array:
    """The top of every band but the last. Bands hold about equal numbers of links."""
    limits = frame["speed_limit"][frame.link_starts]
    limits = limits[np.isfinite(limits)]
    if not len(limits):
        return limits
    cuts = np.unique(np.quantile(limits, np.arange(1, _SPEED_BANDS) / _SPEED_BANDS, method="inverted_cdf"))
    # If the highest limit holds several bands' worth, it makes a band by itself.
    below = limits[limits < limits.max()]
    return np.unique(np.minimum(cuts, below.max())) if len(below) else below
