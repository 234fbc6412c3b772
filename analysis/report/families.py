"""Sentences and tables for the comparison of count families."""

from typing import Any

import numpy as np

from analysis import tables
from analysis.diagnostics.comparison import TOP_SHARE
from analysis.models.design import MEANS
from analysis.models.fitted import Estimate
from analysis.report.overview import held_out_links
from analysis.report.text import (
    AT_LEVEL,
    MEAN_NAMES,
    MODEL_NAMES,
    NONE,
    bounded,
    interval,
    label,
    listed,
    number,
    percent,
    probability,
    sentences,
    shown,
    table,
)
from analysis.report.zeros import describe_offset
from analysis.study import Study

AXIS_NAMES = {"log_aadt": "AADT", "log_km": "length", "log_mean": "the fitted value"}
_NOTABLE_TOTAL_ERROR = 0.05
_DESCRIPTIONS = {
    "poisson": "Poisson",
    "nb": "NB with a constant dispersion",
    "zip": "zero-inflated Poisson (ZIP)",
    "nb_length": "NB with a dispersion that depends on length",
    "zinb": "zero-inflated NB (ZINB)",
    "nb_class": "a separate NB for each road class",
}


def choice(study: Study) -> tuple[str, str]:
    """The recommended family and its mean."""
    mean = study.offset_test().mean
    return study.recommended(mean), mean


@shown
def chosen(study: Study) -> str:
    name, mean = choice(study)
    return f"{_DESCRIPTIONS[name]}, under the {MEAN_NAMES[mean]} mean"


@shown
def chosen_mean(study: Study) -> str:
    return MEAN_NAMES[choice(study)[1]]


@shown
def headline(study: Study) -> str:
    choice(study)
    return f"**The recommended model is {chosen(study)}.**"


@shown
def margin(study: Study) -> str:
    name, mean = choice(study)
    result = study.held_out(mean)
    others = [MODEL_NAMES[other] for other in result.tied if other != name]
    behind = result.scores.drop(index=result.tied).dropna().sort_values("behind_best")
    ties = others and (f"Held-out links cannot tell it from {listed(others)}, and the simplest of these is preferred.")
    if behind.empty:
        return sentences(ties or None)
    rival = behind.iloc[0]
    return sentences(
        ties or "It has the best score on held-out links.",
        f"The nearest family that is clearly behind, {MODEL_NAMES[str(rival.name)]}, trails the best by "
        f"{interval(rival.behind_best, rival.behind_best_se, 1)} in total log score.",
    )


@shown
def other_mean(study: Study) -> str:
    name, mean = choice(study)
    (other,) = set(MEANS) - {mean}
    winner = study.recommended(other)
    if winner == name:
        return f"The same family wins under the {MEAN_NAMES[other]} mean."
    return f"The choice depends on the mean: under the {MEAN_NAMES[other]} one, {MODEL_NAMES[winner]} would win."


@shown
def beside_zeros(study: Study) -> str:
    """How the zero verdict and the recommendation fit together."""
    (name, mean), step = choice(study), study.zero_calibration().next_step
    ours, misses = MODEL_NAMES[name], study.families(mean).zero_misses[name]
    if step == "inconclusive":
        return f"The zero check is inconclusive, so the choice of {ours} rests on held-out links alone."
    if study.zero_calibration().offset.mean != mean:
        return f"The zero check's sample supports the other mean, so its verdict is no guide to {ours} on every row."
    if step == name:
        return f"The zero check and the held-out links both point to {ours}."
    still = f"{ours} {'misses the zero total as well' if misses else 'does not miss the zero total'}"
    if step == "beyond-nb" and name == "nb":
        return "NB misses the zero total, yet no family tried here predicts held-out links clearly better."
    if step == "beyond-nb":
        return (
            f"NB misses the zero total, and held-out links, which test the whole distribution, favour {ours}. {still}."
        )
    if name == "poisson":
        return "The zero check favours NB, yet NB does not predict held-out links clearly better than Poisson."
    return (
        f"{MODEL_NAMES[step]} is good enough for the zero total, and {ours} still wins on held-out links, which "
        "test the whole distribution." + f" {ours} itself misses the zero total." * bool(misses)
    )


@shown
def curves(study: Study) -> str:
    cures = [cure for cure in study.cures(choice(study)[1]) if np.isfinite(cure.p_value)]
    if failed := [AXIS_NAMES[cure.axis] for cure in cures if cure.rejects]:
        return (
            f"The recommended model's mean does not hold everywhere: its cumulative residuals drift along "
            f"{listed(failed)} ({AT_LEVEL}). That calls for more or better terms in the mean."
        )
    tested = listed([AXIS_NAMES[cure.axis] for cure in cures] or ["any axis"])
    return f"The recommended model's cumulative residuals show no significant drift along {tested}."


def describe_total(predicted_over_observed: float) -> str:
    """Only Poisson is bound to reproduce the total, so another family's is worth a word when it strays."""
    error = predicted_over_observed - 1
    if abs(error) < _NOTABLE_TOTAL_ERROR:
        return ""
    return (
        f"**The model predicts {percent(abs(error), 0)} {'more' if error > 0 else 'fewer'} collisions in all than were "
        "observed,** so its predictions should not be added up without calibration."
    )


@shown
def total(study: Study) -> str:
    return describe_total(study.prediction_shift().predicted_over_observed[choice(study)[0]])


@shown
def verdict(study: Study) -> str:
    choice(study)
    return sentences(headline(study), margin(study), other_mean(study), curves(study), total(study))


@shown
def mean_choice(study: Study) -> str:
    return describe_offset(study.offset_test())


@shown
def held_out(study: Study) -> str:
    return f"They are for {held_out_links(study, study.held_out(choice(study)[1]).links)}."


def _alpha(row: Any) -> str:
    if row["model"] == "nb_class":
        return "by class"
    slope = row["alpha_length_exponent"]
    return number(row["alpha"], 3) + (f" *L*^{number(slope, 2)}^" if np.isfinite(slope) else "")


@shown
def comparison_table(study: Study, mean: str) -> str:
    """Models across and measures down, which fits a page better than the reverse."""
    columns = {}
    for row in tables.families(study, mean).dropna(subset="converged").to_dict("records"):
        name = MODEL_NAMES[row["model"]]
        found = {"Converged": "yes" if row["converged"] else "no"}
        if row["converged"]:
            found |= {
                "Log-likelihood": number(row["log_likelihood"], 1),
                "AIC": number(row["aic"], 1),
                "α": _alpha(row),
                "π": number(row["pi"], 3),
                "Zero gap": number(row["zero_gap"], sign=True),
                "Adjusted *z*": number(row["zero_z"], 2),
                "Log score": number(row.get("held_out_log_score"), 5),
                "Behind best": number(row.get("behind_best"), 1),
                "Paired SE": number(row.get("behind_best_se"), 1),
                "Bias": number(row.get("bias"), 4, sign=True),
                "MAD": number(row.get("mad"), 4),
                "MSPE": number(row.get("mspe"), 4),
            }
        columns[f"{name} ✓" if row["recommended"] else name] = found
    measures = dict.fromkeys(measure for found in columns.values() for measure in found)
    return table({"Measure": m} | {name: found.get(m, NONE) for name, found in columns.items()} for m in measures)


@shown
def zero_inflation(study: Study) -> str:
    mean = choice(study)[1]
    fits = study.families(mean)
    zinb, start = fits.loc["zinb"], f"On this network, under the {MEAN_NAMES[mean]} mean, ZINB"
    if not (zinb.converged and fits.converged["nb"]):
        return f"{start} does not converge, so it says nothing about π."
    if zinb.pi == 0:
        return f"{start} puts π at its boundary of 0 and gains nothing over NB."
    tied = study.held_out(mean).tied
    outcome = "It is not among the leaders on held-out links."
    if "zinb" in tied:
        outcome = (
            "Held-out links cannot tell it from NB."
            if "nb" in tied
            else "On held-out links it is a leader, and NB is not."
        )
    gain = number(zinb.log_likelihood - fits.log_likelihood["nb"], 1)
    return f"{start} estimates π = {number(zinb.pi, 3)} and gains {gain} in log-likelihood over NB. {outcome}"


def alpha_bounds(row: Any) -> tuple[float, float]:
    return Estimate(row.alpha, row.se, row.se_clustered).positive_interval


@shown
def stratification(study: Study) -> str:
    mean, rows = choice(study)[1], study.alpha_by_class()
    classes, pooled = rows.iloc[:-1].dropna(subset="alpha"), rows.alpha.iloc[-1]
    if len(classes) < 2:
        return "On this network fewer than two classes have enough collisions for a fit of their own."
    least, most = classes.loc[classes.alpha.idxmin()], classes.loc[classes.alpha.idxmax()]
    behind = study.held_out(mean).scores.behind_best
    fate = "is among the leaders" if "nb_class" in study.held_out(mean).tied else "is not among the leaders"
    return (
        f"On this network α (Var = μ + αμ²) runs from {number(least.alpha, 2)} ({label(least.road_class)}) to "
        f"{number(most.alpha, 2)} ({label(most.road_class)}), against {number(pooled, 2)} pooled. Separate fits change "
        f"the total held-out log score by {number(behind['nb'] - behind['nb_class'], 1, sign=True)}, "
        f"and NB by class {fate}."
    )


@shown
def alpha_table(study: Study) -> str:
    def estimate(row: Any) -> str:
        if np.isnan(row.alpha):
            return "no fit of its own" if row.collisions else "no collisions"
        return bounded(row.alpha, *alpha_bounds(row)) if row.alpha else "0 (boundary)"

    return table(
        {"Class": label(row.road_class), "Collisions": number(row.collisions), "α (95% interval)": estimate(row)}
        for row in study.alpha_by_class().itertuples()
    )


@shown
def cure_table(study: Study) -> str:
    rows = (
        {"Mean": MEAN_NAMES[mean].capitalize(), "Along": AXIS_NAMES[cure.axis].removeprefix("the ")}
        | {"Outside pointwise limits": percent(cure.share_outside), "Whole-curve *p*": probability(cure.p_value)}
        | {"Finding": "drifts" if cure.rejects else "no drift shown" if np.isfinite(cure.p_value) else "not testable"}
        for mean in MEANS
        for cure in study.cures(mean)
    )
    return table(rows, left=2)


@shown
def consequence(study: Study) -> str:
    shifts = study.prediction_shift()
    if "baseline" not in shifts.index or choice(study) == ("poisson", MEANS[0]):
        return "The recommended model is the Stage 2 Poisson model, so its predictions stay as they are."
    row = shifts.loc["baseline"]
    size = "changes the predictions little" if row.p95 < 0.1 else "changes the predictions noticeably"
    return (
        f"Leaving the Stage 2 Poisson model {size}. The two differ by {percent(row['median'])} on the median link, and "
        f"by more than {percent(row.p95)} on one link in twenty. They share {percent(row.top_shared, 0)} of the "
        f"{TOP_SHARE:.0%} of links with the highest predictions."
    )


@shown
def shift_table(study: Study) -> str:
    name, mean = choice(study)
    shifts = study.prediction_shift().drop(index=["baseline"] * (mean == MEANS[0]), errors="ignore")
    return table(
        {
            "Model": MODEL_NAMES.get(row.Index, "Poisson, Stage 2 mean") + " ✓" * (row.Index == name),
            "Predicted ÷ observed": number(row.predicted_over_observed, 3),
        }
        | {
            "Median link": percent(row.median),
            "95th percentile": percent(row.p95),
            "Top links shared": percent(row.top_shared, 0),
        }
        for row in shifts.itertuples()
    )
