"""Sentences and tables for how collisions grow with exposure."""

from typing import Any

import numpy as np
import pandas as pd

from analysis.errors import Unavailable
from analysis.report.remedies import recommendation
from analysis.report.text import (
    AT_LEVEL,
    NONE,
    counted,
    interval,
    label,
    number,
    probability,
    sentences,
    shown,
    side,
    table,
)
from analysis.report.zeros import describe_offset
from analysis.study import Study

GROUPING_NAMES = {"road_class": "road class", "form_of_way": "form of way"}


def group_name(row: Any) -> str:
    return "All roads" if row.grouping == "all" else row.group


def groups(study: Study, grouping: str) -> pd.DataFrame:
    rows = study.exposure_scaling().groups.query("grouping == @grouping")
    if rows.empty:
        raise Unavailable(f"Supply a `{grouping}` column to see β by {GROUPING_NAMES[grouping]}.")
    return rows


def _overall(study: Study) -> Any:
    row = groups(study, "all").iloc[0]
    if np.isnan(row.beta):
        raise Unavailable(f"β cannot be estimated: {row.reason}.")
    return row


@shown
def headline(study: Study) -> str:
    row = _overall(study)
    finding = {
        "below": "Collisions grow more slowly than exposure.",
        "above": "Collisions grow faster than exposure.",
        None: "The data do not reject collisions growing in step with exposure.",
    }[side(row.beta, row.beta_se)]
    return (
        f"**{finding}** Over all roads β is {interval(row.beta, row.beta_se)}, so twice the exposure goes with "
        f"{number(row.doubling, 2)} times the collisions."
    )


@shown
def traffic_or_length(study: Study) -> str:
    row = _overall(study)
    if np.isnan(row.beta_aadt) or np.isnan(row.beta_length):
        raise Unavailable("Traffic and length do not vary independently, so their exponents cannot be separated.")
    found = {"traffic": (row.beta_aadt, row.beta_aadt_se), "length": (row.beta_length, row.beta_length_se)}
    below = [name for name in found if side(*found[name]) == "below"]
    if len(below) == 2:
        finding = f"Both are below 1, and the estimate for {min(found, key=found.__getitem__)} is the lower."
    elif below:
        pulls = ", so that is what pulls β down" * (side(row.beta, row.beta_se) == "below")
        finding = f"Only {below[0]} is significantly below 1{pulls}."
    else:
        finding = f"Neither is significantly below 1 {AT_LEVEL}."
    return (
        f"Taken apart, with no other terms, the exponents are {interval(*found['traffic'])} for traffic and "
        f"{interval(*found['length'])} for length. {finding}"
    )


@shown
def offset(study: Study) -> str:
    _overall(study)
    return describe_offset(study.offset_test())


@shown
def verdict(study: Study) -> str:
    _overall(study)
    adjusted = study.offset_test()
    lead = {
        "below": "**Among like roads, collisions grow more slowly than traffic.**",
        "above": "**Among like roads, collisions grow faster than traffic.**",
        None: "**Among like roads, growth in step with traffic is not rejected overall.**" * bool(adjusted.adequate),
    }[side(adjusted.exponent, adjusted.se)]
    paragraphs = [
        sentences(headline(study), traffic_or_length(study)),
        sentences(lead, offset(study), recommendation(study)),
    ]
    return "\n\n".join(paragraphs)


@shown
def by_group(study: Study, grouping: str) -> str:
    rows = groups(study, grouping)
    fitted = rows.dropna(subset="beta")
    reasons = [f"{label(row.group)} has no estimate ({row.reason})." for row in rows[rows.beta.isna()].itertuples()]
    if fitted.empty:
        return sentences(*reasons)
    sides = [side(row.beta, row.beta_se) for row in fitted.itertuples()]
    least, most = fitted.loc[fitted.beta.idxmin()], fitted.loc[fitted.beta.idxmax()]
    spread = (
        f"It runs from {number(least.beta, 2)} ({label(least.group)}) to {number(most.beta, 2)} ({label(most.group)})."
    )
    return sentences(
        f"By {GROUPING_NAMES[grouping]}, β is significantly below 1 in {sides.count('below')} of "
        f"{counted(len(sides), 'estimated group')}, and above it in {sides.count('above') or 'none'}.",
        spread if len(fitted) > 1 else None,
        *reasons,
    )


@shown
def beta_table(study: Study, grouping: str) -> str:
    return table(
        {"Group": label(group_name(row)), "Links": number(row.links), "Collisions": number(row.collisions)}
        | {"Intercept *a*": number(row.intercept, 2), "β (95% interval)": interval(row.beta, row.beta_se)}
        | {
            "*p* for β = 1": probability(row.beta_p),
            "Doubling": "×" * bool(np.isfinite(row.beta)) + number(row.doubling, 2),
        }
        for row in groups(study, grouping).itertuples()
    )


@shown
def apart_table(study: Study) -> str:
    return table(
        {"Group": label(group_name(row)), "By": GROUPING_NAMES.get(row.grouping, NONE), "Exposure": number(row.beta, 2)}
        | {
            "Traffic": interval(row.beta_aadt, row.beta_aadt_se),
            "Length": interval(row.beta_length, row.beta_length_se),
        }
        for row in study.exposure_scaling().groups.itertuples()
    )
