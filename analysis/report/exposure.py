"""Sentences and tables for exposure scaling and severity."""

import re
from typing import Any

import numpy as np
import pandas as pd

from analysis.diagnostics.specifications import LEARNERS
from analysis.errors import Unavailable
from analysis.models.fitted import Z95
from analysis.published import published
from analysis.report.overview import held_out_links, network_name
from analysis.report.text import (
    AT_LEVEL,
    NONE,
    bounded,
    counted,
    interval,
    label,
    number,
    percent,
    probability,
    sentences,
    shown,
    side,
    table,
)
from analysis.report.zeros import describe_offset
from analysis.study import Study

GROUPING_NAMES = {"road_class": "road class", "form_of_way": "form of way"}
LEARNER_NAMES = {"glm": "GLM", "xgboost": "XGBoost"}
_MOTORWAY = re.compile(r"^(?!.*\bno[nt]).*(motorway|interstate|freeway|autobahn|autoroute)", re.IGNORECASE)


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
        {
            "Group": label(group_name(row)),
            "By": GROUPING_NAMES.get(row.grouping, NONE),
            "Exposure": number(row.beta, 2),
        }
        | {
            "Traffic": interval(row.beta_aadt, row.beta_aadt_se),
            "Length": interval(row.beta_length, row.beta_length_se),
        }
        for row in study.exposure_scaling().groups.itertuples()
    )


@shown
def published_table(study: Study) -> str:
    run, ours = published(), study.exposure_scaling().groups.query("grouping != 'all'")
    beta = dict(zip(ours.group.str.casefold(), ours.beta, strict=True))
    years = run["last_year"] - run["first_year"] + 1
    rows = [
        {"Group": name, "Links": number(row["links"]), "Collisions": number(row["collisions"])}
        | {
            "*a* as published": number(row["intercept"], 2),
            "*a* per year": number(row["intercept"] - np.log(years), 2),
        }
        | {"β": number(row["beta"], 2)}
        for name, row in run["classes"].items()
    ] + [{"Group": name, "β": number(value, 2)} for name, value in run["beta_by_form"].items()]
    if any(row["Group"].casefold() in beta for row in rows):
        heading = f"β, {network_name(study).lower()}"
        rows = [row | {heading: number(beta.get(row["Group"].casefold(), np.nan), 2)} for row in rows]
    return table(rows)


@shown
def resemblance(study: Study) -> str:
    return (
        "The simulated network has those two exponents built in, so agreement confirms nothing."
        * study.account().simulated
    )


@shown
def published_exponents() -> str:
    exponents = published()["exponents"]
    return f"{number(exponents['traffic'], 2)} for traffic and {number(exponents['length'], 2)} for length"


def speed_unit(study: Study) -> str:
    return study.account().speed_unit or "unit not stated"


@shown
def severity(study: Study) -> str:
    result = study.severity()
    rows, unit = result.table, study.account().speed_unit or ""
    least, most = rows.loc[rows.upper.idxmin()], rows.loc[rows.lower.idxmax()]

    def at(row: Any) -> str:
        return f"{percent(row.share)} of {counted(row.collisions, 'collision')} at {row.speed_limit:g} {unit}".strip()

    contrast = f"The clearest contrast is between {at(least)} and {at(most)}."
    return sentences(
        f"Overall, {percent(rows.ksi.sum() / rows.collisions.sum())} of these collisions were fatal or serious.",
        contrast if most.lower > least.upper else "The intervals of all the speed limits overlap." * (len(rows) > 1),
        f"Left out for want of a speed limit or a severity: {counted(result.collisions_left_out, 'collision')}."
        * (result.collisions_left_out > 0),
        "The simulation has the published shares built in." * study.account().simulated,
    )


@shown
def severity_table(study: Study) -> str:
    theirs = published()["ksi_share_by_mph"] if speed_unit(study) == "mph" else {}
    return table(
        {
            f"Limit ({speed_unit(study)})": f"{row.speed_limit:g}",
            "Collisions": number(row.collisions),
            "KSI": number(row.ksi),
        }
        | {"KSI share, % (95% interval)": bounded(100 * row.share, 100 * row.lower, 100 * row.upper, 1)}
        | ({"Open Road Risk, %": number(100 * theirs.get(row.speed_limit, np.nan), 1)} if theirs else {})
        for row in study.severity().table.itertuples()
    )


def calibration(study: Study, axis: str, specification: str = "fixed", learner: str = "glm") -> pd.DataFrame:
    return study.specifications().calibration.query(
        "axis == @axis and specification == @specification and learner == @learner"
    )


def _ratio(row: Any) -> str:
    return bounded(row.ratio, np.maximum(row.ratio - Z95 * row.se, 0), row.ratio + Z95 * row.se)


def _misprediction(row: Any) -> tuple[str | None, str]:
    direction = {"below": "over-predicted", "above": "under-predicted", None: None}[side(row.ratio, row.se)]
    return direction, f"observed ÷ predicted is {_ratio(row)}"


def _answer(row: Any, suspected: str) -> str:
    direction, _ = _misprediction(row)
    if np.isnan(row.se):
        return "There are too few collisions to say."
    return (
        "Yes."
        if direction == suspected
        else f"No, they are {direction}."
        if direction
        else f"Not detectably, {AT_LEVEL}."
    )


@shown
def busy_roads(study: Study) -> str:
    bins = calibration(study, "log_aadt")
    if len(bins) < 2:
        return "**Are busy roads over-predicted?** Traffic varies too little to say."
    top = bins.iloc[-1]
    return (
        f"**Are busy roads over-predicted?** {_answer(top, 'over-predicted')} In the top traffic bin "
        f"(mean AADT {number(top['mean'])}), {_misprediction(top)[1]}."
    )


@shown
def motorways(study: Study) -> str:
    question, classes = "**Are motorways under-predicted?**", calibration(study, "road_class")
    if classes.empty:
        return f"{question} Supply a `road_class` column to find out."
    named = classes[[bool(_MOTORWAY.search(name)) for name in classes.bin]]
    row = (classes if named.empty else named).sort_values("mean").iloc[-1]
    stand_in = "No class is named as a motorway, so the busiest class stands in." * named.empty
    return sentences(
        question,
        stand_in,
        _answer(row, "under-predicted"),
        f"For {label(row.bin)}, {_misprediction(row)[1]}.",
        "The model has a term for each class, which holds this ratio near 1 whatever the offset does."
        * bool(abs(row.ratio - 1) < 0.25),
    )


@shown
def class_table(study: Study) -> str:
    if (classes := calibration(study, "road_class")).empty:
        raise Unavailable("Supply a `road_class` column to see the same ratio by class.")
    trees = calibration(study, "road_class", learner="xgboost").set_index("bin").reindex(classes.bin)
    return table(
        {
            "Class": label(row.bin),
            "Links": number(row.links),
            "Observed": number(row.observed),
            "Predicted": number(row.predicted),
        }
        | {"Ratio, GLM": _ratio(row), "Ratio, XGBoost": _ratio(tree)}
        for row, tree in zip(classes.itertuples(), trees.itertuples(), strict=True)
    )


def _scores(study: Study) -> pd.DataFrame:
    return study.specifications().scores.set_index(["learner", "specification"])


@shown
def recommendation(study: Study) -> str:
    scores, best = _scores(study), {learner: study.specifications().recommended(learner) for learner in LEARNERS}

    def advice(learner: str, subject: str) -> str:
        if (name := best[learner]) is None:
            return f"For {subject}, no remedy shows a clear gain over the fixed offset on held-out links."
        share = scores.gain[learner, name] / scores.deviance[learner, "fixed"]
        return f"For {subject}, `{name}` predicts better: it lowers held-out deviance by {percent(share, 2)}."

    adequate, by_class = study.offset_test().adequate, best["glm"] in ("per_class", "split")
    return sentences(
        advice("glm", "the GLM"),
        "The offset can be wrong and still cost little in prediction." * (adequate is False and not best["glm"]),
        "One exponent for all roads can hide classes that differ, and the model checks keep a single one." * by_class,
        "That gain is for Poisson, which weights busy links more than NB does."
        * (bool(adequate) and best["glm"] == "learned"),
        advice("xgboost", "XGBoost"),
    )


@shown
def trees_against_glm(study: Study) -> str:
    trees = _scores(study).loc["xgboost", "fixed"]
    finding = {"above": "better than", "below": "worse than", None: "about as well as"}
    return (
        f"With the fixed offset, the trees predict {finding[side(trees.gain_over_glm, trees.gain_over_glm_se, 0)]} "
        f"the GLM: their gain is {interval(trees.gain_over_glm, trees.gain_over_glm_se, 1)}."
    )


@shown
def held_out(study: Study) -> str:
    return f"The scores are for {held_out_links(study, study.specifications().links)}."


@shown
def bare_offset(study: Study) -> str:
    scores = _scores(study)
    bare, stage2 = scores.loc["glm", "bare"], scores.deviance["glm", "fixed"]
    finding = {"below": "worse", "above": "better", None: "not clearly different"}[side(bare.gain, bare.gain_se, 0)]
    return f"Its held-out deviance is {number(bare.deviance)} against {number(stage2)} for Stage 2, which is {finding}."


@shown
def specification_table(study: Study) -> str:
    def finding(row: Any) -> str:
        if row.specification == "fixed" or np.isnan(row.deviance):
            return "baseline" if row.specification == "fixed" else "not converged"
        if row.specification == study.specifications().recommended(row.learner):
            return "**recommended**"
        return {"above": "better", "below": "worse", None: "no clear difference"}[side(row.gain, row.gain_se, 0)]

    rows = (
        {
            "Learner": LEARNER_NAMES[row.learner],
            "Specification": f"`{row.specification}`",
            "Deviance": number(row.deviance, 1),
        }
        | {"Gain (95% interval)": NONE if row.specification == "fixed" else interval(row.gain, row.gain_se, 1)}
        | {"Finding": finding(row)}
        for row in study.specifications().scores.query("specification != 'bare'").itertuples()
    )
    return table(rows, left=2)


@shown
def response(study: Study) -> str:
    doubled = study.specifications().response.query("traffic == 2").set_index(["learner", "specification"]).collisions
    return (
        f"When every link's traffic is doubled, the fixed-offset GLM multiplies its prediction by "
        f"{number(doubled['glm', 'fixed'], 2)}. Trees on the same offset multiply theirs by "
        f"{number(doubled['xgboost', 'fixed'], 2)}, and the GLM with a learned exponent by "
        f"{number(doubled['glm', 'learned'], 2)}."
    )
