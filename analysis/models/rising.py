"""The limits that keep a mean from falling as traffic or length grows."""

from dataclasses import replace
from itertools import product

import numpy as np

from analysis.frame import Array, Frame
from analysis.models.design import POWERS, Design, Limit, Term

HELD_BELOW = 1e-6  # an exponent this small is at its limit
_LEAST = 1e-9  # so that rounding cannot make a prediction fall


def rising(design: Design, frame: Frame) -> Design:
    """The design, whose offset is the exposure, with every exponent kept at 0 or above over the frame's range."""
    kinds = [(None, None), *dict.fromkeys((t.factor, t.level) for t in design.terms if t.factor and t.variable)]
    limits = []
    for variable, other in (POWERS, POWERS[::-1]):
        knots = [term.origin for term in design.terms if term.above and term.variable == variable]
        # An exponent is constant within a band and linear in the other variable, so its least value is at a corner.
        for kind, band, across in product(kinds, [-np.inf, *knots], frame.span(other)):
            slopes = tuple(_slope(term, variable, kind, band, across) for term in design.terms)
            limits.append(Limit(variable, slopes, _LEAST - 1))
    return replace(design, limits=tuple(limit for limit in dict.fromkeys(limits) if any(limit.weights)))


def _slope(term: Term, variable: str, kind: tuple[str | None, str | None], band: float, across: float) -> float:
    """What a unit of the term's coefficient adds to the exponent of `variable`."""
    if term.length_origin is not None:
        return across - (term.length_origin if variable == "log_aadt" else term.origin)
    if term.variable != variable or (term.factor and (term.factor, term.level) != kind):
        return 0.0
    return float(not term.above or term.origin <= band)


def held(design: Design, theta: Array) -> list[Limit]:
    """The limits that the estimates lie on."""
    return [limit for limit in design.limits if limit.room(theta) < HELD_BELOW]


def as_matrix(limits: list[Limit] | tuple[Limit, ...], parameters: int) -> Array:
    """A row of weights for each limit, over all of a model's parameters."""
    return np.array([np.pad(limit.weights, (0, parameters - len(limit.weights))) for limit in limits])


def within_limits(design: Design, theta: Array, step: Array, root: Array) -> Array:
    """The step nearest to Newton's that keeps to the limits. `root` times its transpose is the inverse curvature."""
    room = np.array([limit.room(theta + step) for limit in design.limits])
    if not (room < 0).any():
        return step
    from scipy.optimize import nnls

    # The least-distance problem, solved through non-negative least squares as Lawson and Hanson do.
    system = np.vstack([(as_matrix(design.limits, len(theta)) @ root).T, -room])
    system /= np.linalg.norm(system[:-1], axis=0)
    scale = system[-1].max()
    system[-1] /= scale
    target = np.eye(len(system))[-1]
    residual = system @ nnls(system, target, maxiter=100 * len(room))[0] - target
    return step - scale * root @ residual[:-1] / residual[-1]
