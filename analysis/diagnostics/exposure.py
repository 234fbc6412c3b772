"""How collisions grow with exposure, and with traffic and length apart, group by group."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from analysis import parallel
from analysis.data.frame import Frame
from analysis.diagnostics.inference import FEWEST_EVENTS, bin_of, quantile_edges, ratio, two_sided
from analysis.diagnostics.zeros import rate_bound
from analysis.models.design import INTERCEPT, PERIOD, Design, Term
from analysis.models.fitted import FEWEST_CLUSTERS, Fit
from analysis.models.fitting import Fits

GROUPINGS = ("road_class", "form_of_way")
JOINT, APART = ("log_exposure",), ("log_aadt", "log_km")
_FEWEST_LINKS_WITH_COLLISIONS = 5
_CURVE_BINS, _ROWS_PER_BIN = (4, 16), 25  # with a collision
_COLUMNS = (
    *("grouping", "group", "links", "collisions", "intercept", "beta", "beta_se", "beta_aadt", "beta_aadt_se"),
    *("beta_length", "beta_length_se", "intercept_se", "beta_p", "doubling", "least", "most", "reason"),
)


@dataclass(frozen=True)
class ExposureScaling:
    groups: pd.DataFrame
    binned: pd.DataFrame  # observed annual rates along each group's exposure


def groups_of(frame: Frame, factor: str) -> Iterator[tuple[str, Frame]]:
    for label in frame.present(factor) if factor in frame else ():
        yield label, frame.group(factor, label)[0]


def why_not_estimable(rows: Frame) -> str | None:
    if not rows.collisions:
        return f"no collisions: the rate is below {rate_bound(rows)[1]:.2g} per million vehicle-km (95% bound)"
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


def exposure_scaling(frame: Frame) -> ExposureScaling:
    described, binned = [], []
    for grouping in ("all", *GROUPINGS):
        for group, rows in [("all", frame)] if grouping == "all" else groups_of(frame, grouping):
            named = {"grouping": grouping, "group": group}
            exponents = group_exponents(rows)
            if "beta" in exponents:
                binned.append(_binned(rows, exponents).assign(**named))
                exponents |= dict(zip(("least", "most"), np.exp(rows.span("log_exposure")), strict=True))
            described.append(named | {"links": len(rows.link_starts), "collisions": rows.collisions} | exponents)
    groups = pd.DataFrame(described, columns=_COLUMNS).astype({"reason": "str"})
    return ExposureScaling(groups, pd.concat(binned, ignore_index=True) if binned else pd.DataFrame())


def group_exponents(rows: Frame) -> dict[str, Any]:
    """The exponents of one group with their clustered errors, or the reason for having none."""
    if reason := why_not_estimable(rows):
        return {"reason": reason}
    joint = power_law(rows, JOINT)
    if joint.designs[0].redundant or not joint.converged:
        return {"reason": "exposure does not vary" if joint.converged else "the fit did not converge"}
    (intercept, _, intercept_se), (beta, _, se) = map(joint.coefficient, joint.designs[0].terms)
    found = {"intercept": intercept, "intercept_se": intercept_se, "beta": beta, "beta_se": se}
    found |= {"beta_p": two_sided(ratio(beta - 1, se)), "doubling": 2**beta}
    apart = power_law(rows, APART)
    # If each is a power of the other, the one that stays in the fit would stand for both.
    tied = apart.designs[0].redundant and all(map(rows.varies, APART))
    if apart.converged and not tied:
        for name, variable in zip(("beta_aadt", "beta_length"), APART, strict=True):
            found[name], _, found[f"{name}_se"] = apart.coefficient(Term(variable))
    return found


def _binned(rows: Frame, exponents: dict[str, Any]) -> pd.DataFrame:
    """Observed annual rates in bins that hold equal shares of the rows with a collision."""
    count = int(np.clip(len(rows.nonzero) // _ROWS_PER_BIN, *_CURVE_BINS))
    edges = quantile_edges(rows.nonzero["log_exposure"], count)
    size, beta = len(edges) + 1, exponents["beta"]

    def sums(block: Frame) -> tuple[Any, ...]:
        log_exposure, years = block["log_exposure"], np.exp(block["log_years"])
        bins, collisions = bin_of(log_exposure, edges), block["collisions"]
        fitted = years * np.exp(exponents["intercept"] + beta * log_exposure)
        totals = [np.bincount(bins, values, size) for values in (collisions, fitted, fitted * log_exposure)]
        return *totals, np.square(block.by_link_and_bin(collisions - fitted, bins, size)).sum(axis=1)

    observed, fitted, weighted_log, squares = parallel.total(sums, rows.blocks)
    used = fitted > 0
    exposure = np.exp(weighted_log[used] / fitted[used])
    # Drawn at the curve's height times observed / fitted, so that a bin's width adds no error.
    height = np.exp(exponents["intercept"]) * exposure**beta / fitted[used]
    return pd.DataFrame({"exposure": exposure, "rate": height * observed[used], "se": height * np.sqrt(squares[used])})
