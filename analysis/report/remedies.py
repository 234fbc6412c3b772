"""Sentences and tables for what the fixed offset costs, and for the specifications that could replace it."""

import re
from typing import Any

import numpy as np
import pandas as pd

from analysis.diagnostics.specifications import LEARNERS
from analysis.errors import Unavailable
from analysis.models.fitted import Z95
from analysis.report.overview import held_out_links
from analysis.report.text import (
    AT_LEVEL,
    NONE,
    bounded,
    interval,
    label,
    number,
    percent,
    sentences,
    shown,
    side,
    table,
)
from analysis.study import Study

LEARNER_NAMES = {"glm": "GLM", "xgboost": "XGBoost"}


_MOTORWAY = re.compile(r"^(?!.*\bno[nt]).*(motorway|interstate|freeway|autobahn|autoroute)", re.IGNORECASE)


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
    if direction is None:
        return f"Not detectably, {AT_LEVEL}."
    return "Yes." if direction == suspected else f"No, they are {direction}."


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
