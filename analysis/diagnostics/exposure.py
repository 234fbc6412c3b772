"""How collisions grow with exposure, and with traffic and length apart, group by group."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from analysis.diagnostics.calibration import binned
from analysis.diagnostics.inference import FEWEST_EVENTS, ratio, two_sided
from analysis.diagnostics.zeros import rate_bound
from analysis.frame import Frame
from analysis.models.clusters import FEWEST_CLUSTERS, Z95
from analysis.models.design import INTERCEPT, PERIOD, Design, Term
from analysis.models.fitted import Fit
from analysis.models.fitting import Fits

GROUPINGS = ("road_class", "form_of_way")
JOINT, APART = ("log_exposure",), ("log_aadt", "log_km")
_FEWEST_LINKS_WITH_COLLISIONS = 5
_COLUMNS = (
    *("grouping", "group", "links", "collisions", "intercept", "beta", "beta_se", "beta_aadt", "beta_aadt_se"),
    *("beta_length", "beta_length_se", "intercept_se", "beta_p", "doubling", "least", "most", "reason"),
    *("rate_upper", "traffic_doubling", "traffic_doubling_lower", "traffic_doubling_upper"),
    *("unit_intercept", "unit_intercept_se"),
)


@dataclass(frozen=True)
class ExposureScaling:
    groups: pd.DataFrame
    binned: pd.DataFrame  # observed annual rates along each group's exposure


def groups_of(frame: Frame, factor: str) -> Iterator[tuple[str, Frame]]:
    slim = frame.only(factor)
    for label in frame.present(factor) if factor in frame else ():
        yield label, slim.group(factor, label)[0].only()


def why_not_estimable(rows: Frame) -> str | None:
    if not rows.collisions:
        return "no collisions"
    if len(rows.link_starts) < FEWEST_CLUSTERS:
        return f"fewer than {FEWEST_CLUSTERS} links"
    if rows.collisions < FEWEST_EVENTS:
        return f"fewer than {FEWEST_EVENTS} collisions"
    if len(rows.nonzero.link_starts) < _FEWEST_LINKS_WITH_COLLISIONS:
        return f"collisions on fewer than {_FEWEST_LINKS_WITH_COLLISIONS} links"
    return None


def power_law(rows: Frame, variables: tuple[str, ...]) -> Fit:
    """Poisson: annual collisions as a constant times a power of each variable."""
    return Fits(rows, Design((INTERCEPT, *map(Term, variables)), PERIOD))["poisson"]


def exposure_scaling(frame: Frame, km_per_unit: float) -> ExposureScaling:
    """`unit_intercept` is for a million vehicles over the unit of distance. All else is in km."""
    described, rates = [], []
    for grouping in ("all", *GROUPINGS):
        for group, rows in [("all", frame.only())] if grouping == "all" else groups_of(frame, grouping):
            named = {"grouping": grouping, "group": group}
            exponents, joint = group_exponents(rows)
            if joint is not None:
                at_unit = np.array([1, np.log(km_per_unit)])
                exponents["unit_intercept"] = at_unit @ joint.maximum.theta
                exponents["unit_intercept_se"] = joint.errors.se(at_unit)
                bins = binned(joint, rows, "log_exposure")
                # Drawn at the curve's height times observed / fitted, so that a bin's width adds no error.
                height = np.exp(exponents["intercept"]) * bins["mean"] ** exponents["beta"]
                points = {"exposure": bins["mean"], "rate": height * bins.ratio, "se": height * bins.se}
                rates.append(pd.DataFrame(points | named))
                exponents |= dict(zip(("least", "most"), _exposure_range(rows), strict=True))
            described.append(named | {"links": len(rows.links), "collisions": rows.collisions} | exponents)
    groups = pd.DataFrame(described, columns=_COLUMNS).astype({"reason": "str"})
    return ExposureScaling(groups, pd.concat(rates, ignore_index=True) if rates else pd.DataFrame())


def _exposure_range(rows: Frame) -> tuple[float, float]:
    ends = np.exp([block.span("log_exposure") for block in rows.blocks])
    return ends.min(), ends.max()


def group_exponents(rows: Frame) -> tuple[dict[str, Any], Fit | None]:
    """The exponents of one group with their clustered errors and its power law, or the reason for having none."""
    if reason := why_not_estimable(rows):
        return {"reason": reason, "rate_upper": np.nan if rows.collisions else rate_bound(rows)[1]}, None
    joint = power_law(rows, JOINT)
    if joint.designs[0].redundant or not joint.converged:
        return {"reason": "exposure does not vary" if joint.converged else "the fit did not converge"}, None
    (intercept, _, intercept_se), (beta, _, se) = map(joint.coefficient, joint.designs[0].terms)
    found = {"intercept": intercept, "intercept_se": intercept_se, "beta": beta, "beta_se": se}
    found |= {"beta_p": two_sided(ratio(beta - 1, se)), "doubling": 2**beta}
    apart = power_law(rows, APART)
    # If each is a power of the other, the one that stays in the fit would stand for both.
    tied = apart.designs[0].redundant and all(map(rows.varies, APART))
    if apart.converged and not tied:
        for name, variable in zip(("beta_aadt", "beta_length"), APART, strict=True):
            found[name], _, found[f"{name}_se"] = apart.coefficient(Term(variable))
        for suffix, sign in (("", 0), ("_lower", -1), ("_upper", 1)):
            found[f"traffic_doubling{suffix}"] = 2 ** min(found["beta_aadt"] + sign * Z95 * found["beta_aadt_se"], 99)
    return found, joint
