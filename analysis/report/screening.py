"""Sentences and tables for network screening."""

from typing import Any

import numpy as np

from analysis.diagnostics.screening import TOP_SHARES, top_count
from analysis.report import families
from analysis.report.text import (
    AT_LEVEL,
    NONE,
    counted,
    interval,
    label,
    listed,
    number,
    percent,
    sentences,
    shown,
    side,
    table,
)
from analysis.study import Study

RANKING_NAMES = {
    "eb_expected": "EB expected",
    "eb_excess": "EB excess",
    "count": "Raw count",
    "rate": "Raw rate",
    "model": "Model alone",
}
_RIVALS = {"count": "the raw count", "rate": "the raw rate", "model": "the model alone"}
_FORM_NAMES = {"none": "None (Poisson)", "constant": "Constant", "length": "By length", "class": "By class"}


@shown
def headline(study: Study) -> str:
    result = study.screening()
    if result.dispersion.form == "none":
        return (
            "**A link's own history adds nothing here.** Link totals show no clear overdispersion about their "
            "predictions, so every estimate equals the prediction and no link has an excess."
        )
    first, top = result.top.iloc[0], top_count(TOP_SHARES[0], result.links)
    return (
        f"**The top {TOP_SHARES[0]:.0%} of links ({number(top)} of {number(result.links)}) hold "
        f"{percent(result.top_excess_share, 0)} of the excess collisions.** The first is link {label(first.link)}, "
        f"with {number(first.observed)} observed, {number(first.predicted, 1)} predicted and "
        f"{number(first.expected, 1)} expected (SD {number(first.sd, 1)})."
    )


@shown
def verdict(study: Study) -> str:
    bias = study.screening().predicted_over_observed
    caution = families.describe_total(bias)
    return sentences(
        headline(study),
        excess_contest(study),
        caution,
        caution and f"Excesses are too {'low' if bias > 1 else 'high'} on average.",
    )


@shown
def predictions(study: Study) -> str:
    study.screening()
    return f"The predictions come from the recommended model: {families.chosen(study)}."


def _alpha(study: Study, form: str) -> str:
    dispersion = study.screening().dispersion
    if form == "class":
        alphas = list(dispersion.by_class.values()) or [np.nan]
        return f"{number(min(alphas), 2)} to {number(max(alphas), 2)}"
    row = dispersion.forms.loc[form]
    power = f" *L*^{number(row.alpha_length_exponent, 2)}^" if np.isfinite(row.alpha_length_exponent) else ""
    return "0" if form == "none" else number(row.alpha, 3) + power


@shown
def dispersion(study: Study) -> str:
    result = study.screening()
    form, (low, median, high) = result.dispersion.form, result.weight_quantiles
    if form == "none":
        return "The link totals support no dispersion beyond Poisson's, so α is taken as 0 and every weight is 1."
    kind = {
        "constant": "one α for all links",
        "length": "an α that depends on length *L* in km",
        "class": "an α for each class",
    }
    return (
        f"The link totals support {kind[form]}: α = {_alpha(study, form)}, with Var = η + αη². The median link puts a "
        f"weight of {number(median, 2)} on its prediction; nine links in ten lie between "
        f"{number(low, 2)} and {number(high, 2)}."
    )


@shown
def dispersion_table(study: Study) -> str:
    dispersion = study.screening().dispersion
    return table(
        {"Form": _FORM_NAMES[row.Index] + " ✓" * (row.Index == dispersion.form), "α": _alpha(study, row.Index)}
        | {"Log-likelihood": number(row.log_likelihood, 1), "BIC": number(row.bic, 1)}
        for row in dispersion.forms.itertuples()
    )


@shown
def top_table(study: Study) -> str:
    rows = (
        {"Rank": number(row.rank), "Link": label(row.link), "Observed": number(row.observed)}
        | {"Predicted": number(row.predicted, 1), "Weight": number(row.weight, 2)}
        | {"Expected ± SD": f"{number(row.expected, 1)} ± {number(row.sd, 1)}", "Excess": number(row.excess, 1)}
        | {"Excess per km-year": number(row.excess_per_km_year, 2)}
        for row in study.screening().top.itertuples()
    )
    return table(rows, left=2)


def _span(years: tuple[int, int]) -> str:
    return str(years[0]) if years[0] == years[1] else f"{years[0]}–{years[1]}"


@shown
def periods(study: Study) -> str:
    result = study.backtest()
    return (
        f"Links are ranked on {_span(result.earlier)} and judged on {_span(result.later)}. The test covers the "
        f"{counted(result.links, 'link')} seen in both periods, whose collisions a year changed by "
        f"{percent(result.trend - 1, sign=True)} in all."
    )


def _top(study: Study, share: float) -> Any:
    return study.backtest().table.query("share == @share").set_index("ranking")


def _against_rivals(rows: Any, outcome: str) -> str:
    sides = {name: side(rows[f"{outcome}_lead"][name], rows[f"{outcome}_lead_se"][name], 0) for name in _RIVALS}
    phrases = {"above": "more than", "below": "fewer than", None: "not clearly different from"}
    clauses = [
        f"{phrase} {listed(rivals)}"
        for direction, phrase in phrases.items()
        if (
            rivals := [
                f"{_RIVALS[name]} ({number(rows[outcome][name], 1)})" for name in sides if sides[name] == direction
            ]
        )
    ]
    return f"That is {', and '.join(clauses)}."


@shown
def contest(study: Study) -> str:
    rows = _top(study, TOP_SHARES[0])
    return (
        f"Ranked on {_span(study.backtest().earlier)} by expected collisions, the top {TOP_SHARES[0]:.0%} went on "
        f"to have {number(rows.later['eb_expected'], 1)} collisions a year. {_against_rivals(rows, 'later')}"
    )


@shown
def excess_contest(study: Study) -> str:
    rows, result = _top(study, TOP_SHARES[0]), study.backtest()
    if result.form == "none":
        return "The earlier years alone show no overdispersion, so they give no ranking by excess."
    return (
        f"Ranked on {_span(result.earlier)} by excess, the top {TOP_SHARES[0]:.0%} went on to have "
        f"{number(rows.excess['eb_excess'], 1)} collisions a year beyond their prediction. "
        + _against_rivals(rows, "excess")
    )


@shown
def regression(study: Study) -> str:
    row = _top(study, TOP_SHARES[0]).loc["count"]
    change = {"below": "a fall", "above": "a rise", None: f"no significant change {AT_LEVEL}"}
    return (
        f"Had the top {TOP_SHARES[0]:.0%} by raw count simply followed the network's trend, they would have had "
        f"{number(row.earlier, 1)} collisions a year. They had {interval(row.later, row.later_se, 1)}: "
        f"{change[side(row.later, row.later_se, row.earlier)]} ({percent(row.later / row.earlier - 1, 0, sign=True)}). "
        f"Empirical Bayes forecast {number(row.forecast, 1)} for the same links."
    )


@shown
def backtest_table(study: Study, outcome: str) -> str:
    """`outcome` is 'later' for all later collisions, or 'excess' for those beyond the prediction."""
    heading, champion = {"later": ("Collisions", "EB expected"), "excess": ("Excess", "EB excess")}[outcome]
    rows = (
        {"Top": f"{row['share']:.0%}", "Ranked by": RANKING_NAMES[row["ranking"]], "km": number(row["km"], 1)}
        | {f"{heading} a year": number(row[outcome], 1)}
        | {f"Behind {champion}": interval(row[f"{outcome}_lead"], se, 1) if se > 0 else NONE}
        for row in study.backtest().table.to_dict("records")
        for se in [row[f"{outcome}_lead_se"]]
    )
    return table(rows, left=2)
