"""Sentences and tables for the zero check."""

import numpy as np

from analysis.diagnostics.zeros import MATERIAL_GAP, OffsetTest, ZeroCheck
from analysis.models.design import FIXED_OFFSET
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
    p_equals,
    percent,
    probability,
    scientific,
    sentences,
    shown,
    significant,
    table,
)
from analysis.study import Study

# The upper end of each band of p, its reading, and what the published rule then says of Poisson.
_BANDS = (
    (0.01, "severe shortfall", "NB is a high priority"),
    (0.10, "moderate shortfall", "NB is warranted"),
    (0.25, "marginal shortfall", "the NB check should be run"),
    (0.75, "calibrated", "no change is needed"),
    (0.90, "marginal surplus", "nothing is prescribed"),
    (0.99, "moderate surplus", "nothing is prescribed"),
    (np.inf, "severe surplus", "nothing is prescribed"),
)


def reading(p: float) -> str:
    return next((name for upper, name, _ in _BANDS if p < upper), NONE)


def _gap(name: str, zeros: ZeroCheck) -> str:
    size = f"{number(abs(zeros.gap))} too {'few' if zeros.gap > 0 else 'many'}"
    rarer = "with" if zeros.rarer < zeros.observed else "without"
    share = f"{percent(zeros.relative_gap)} of the rows {rarer} a collision"
    z = f"adjusted *z* = {number(zeros.adjusted_z, 2)}"
    if zeros.misses:
        finding = f"{size}, or {share} ({z})"
    elif zeros.detectable:
        finding = f"{size}. The gap is detectable ({z}), but it is only {share}, and a miss takes {MATERIAL_GAP:.0%}"
    else:
        finding = f"not significantly different {AT_LEVEL} ({z})"
    return f"{name} expects {number(zeros.expected)} zeros, which is {finding}."


@shown
def headline(study: Study) -> str:
    result = study.zero_calibration()
    if result.next_step == "beyond-nb":
        short = result.nb.zeros.gap > 0
        if short:
            advice = "Try a dispersion that varies, and then zero inflation."
        elif result.nb.alpha.value == 0:
            advice = "So does Poisson: the counts vary less than chance allows. Check whether they were capped."
        else:
            advice = "Try a dispersion that varies. A surplus of predicted zeros is no evidence of zero inflation."
        return f"**NB predicts too {'few' if short else 'many'} zeros.** {advice}"
    if result.next_step == "nb":
        poisson = "Poisson does not" if result.poisson.zeros.misses else "the counts are overdispersed"
        return f"**NB reproduces the zeros, and {poisson}.**"
    if result.next_step == "poisson":
        return "**The zeros give no reason to leave Poisson.**"
    return f"**The zero check is inconclusive:** {result.obstacle}."


@shown
def verdict(study: Study) -> str:
    result = study.zero_calibration()
    if result.obstacle:
        return headline(study)
    zeros = result.nb.zeros
    rows = f"a random sample of {number(zeros.rows)}" if zeros.rows < study.account().rows else number(zeros.rows)
    return sentences(
        headline(study),
        f"Of {rows} rows, {number(zeros.observed)} have no collision.",
        f"Under the {MEAN_NAMES[result.offset.mean]} mean,",
        _gap("Poisson", result.poisson.zeros),
        "NB gives the same fit, because α is 0." if result.nb.alpha.value == 0 else _gap("NB", zeros),
    )


def describe_offset(test: OffsetTest) -> str:
    if test.adequate is None:
        return "The traffic exponent cannot be estimated from these data, so the fixed offset is untested."
    found = f"With the other terms held fixed, NB puts the traffic exponent at {interval(test.exponent, test.se)}"
    relation, outcome = (f"does not differ from 1 {AT_LEVEL}", "not ") if test.adequate else ("differs from 1", "")
    return f"{found}. That {relation} ({p_equals(test.p_value)}), so the fixed offset is {outcome}rejected."


@shown
def offset(study: Study) -> str:
    result = study.zero_calibration()
    if result.obstacle:
        return f"No mean is chosen, because {result.obstacle}."
    sampled = result.nb.zeros.rows < study.account().rows
    return sentences(
        "This page describes the sample; the other chapters use every row, and may find otherwise." * sampled,
        describe_offset(result.offset),
        f"The zeros are judged under the {MEAN_NAMES[result.offset.mean]} mean.",
    )


@shown
def results_table(study: Study) -> str:
    rows = []
    for mean, fits in study.zero_calibration().fits.items():
        for model, fit in fits.items():
            zeros = fit.zeros
            row = {
                "Mean": MEAN_NAMES[mean].capitalize(),
                "Model": MODEL_NAMES[model],
                "Observed": number(zeros.observed),
            }
            found = {
                "Expected": number(zeros.expected, 1),
                "SD": number(zeros.sd, 1),
                "*p*": probability(zeros.p_value),
            }
            found |= {"Reading": reading(zeros.p_value), "Adjusted *z*": number(zeros.adjusted_z, 2)}
            rows.append(row | (found if fit.convergence.converged else {"Reading": "not converged"}))
    return table(rows, left=2)


@shown
def published_rule(study: Study) -> str:
    result = study.zero_calibration()
    poisson, nb = (result.fits[FIXED_OFFSET][model].zeros for model in ("poisson", "nb"))
    if result.obstacle:
        return "Neither the published rule nor ours is applied, since the check is inconclusive."
    consequence = next(advice for upper, _, advice in _BANDS if poisson.p_value < upper)
    if not reading(poisson.p_value).endswith("shortfall"):
        step, then = ("poisson" if reading(poisson.p_value) == "calibrated" else None), ""
    elif nb.p_value < _BANDS[1][0]:
        step, then = "beyond-nb", "so the rule goes on to ZIP and ZINB"
    elif reading(nb.p_value) == "calibrated":
        step, then = "nb", "so the rule stops at NB"
    else:
        step, then = None, "for which the rule has no clear instruction"
    return sentences(
        f"The published rule uses the Stage 2 mean and *p* alone. It reads Poisson as “{reading(poisson.p_value)}” "
        f"({p_equals(poisson.p_value)}): {consequence}.",
        then and f"NB reads “{reading(nb.p_value)}” ({p_equals(nb.p_value)}), {then}.",
        f"Our verdict is `{result.next_step}`"
        + (", which agrees." if step == result.next_step else ", which differs." if step else "."),
    )


@shown
def adjustment(study: Study) -> str:
    result = study.zero_calibration()
    zeros = result.nb.zeros
    if result.obstacle:
        return ""
    return (
        f"Here the NB draws have an SD of {number(zeros.sd, 1)} zeros, while the gap's SD after allowing for "
        f"estimation and for links is {number(zeros.adjusted_sd, 1)}."
    )


@shown
def dispersion(study: Study) -> str:
    result = study.zero_calibration()
    if result.obstacle:
        return f"No conclusion about α is drawn, because {result.obstacle}."
    sample = ", in the zero check's sample," * (result.nb.zeros.rows < study.account().rows)
    nb, start = result.nb, f"Under the {MEAN_NAMES[result.offset.mean]} mean{sample}"
    if nb.alpha.value == 0:
        return f"{start} the likelihood is highest at α = 0 (Var = μ + αμ²): the counts vary no more than Poisson's."
    return (
        f"{start} α is {bounded(nb.alpha.value, *nb.alpha.positive_interval, 3)}, with Var = μ + αμ². "
        f"That is {'' if nb.overdispersed else 'not '}significantly above 0 {AT_LEVEL}."
    )


@shown
def dispersion_table(study: Study) -> str:
    def row(mean: str) -> dict[str, str]:
        fit = study.zero_calibration().fits[mean]["nb"]
        if not fit.convergence.converged:
            return {"α (95% interval)": "not converged"}
        alpha = "0 (boundary)" if fit.alpha.value == 0 else bounded(fit.alpha.value, *fit.alpha.positive_interval, 3)
        errors = {"Clustered SE": number(fit.alpha.se_clustered, 3), "Model-based SE": number(fit.alpha.se, 3)}
        return {"α (95% interval)": alpha} | errors

    return table({"Mean": name.capitalize()} | row(mean) for mean, name in MEAN_NAMES.items())


@shown
def convergence_table(study: Study) -> str:
    rows = (
        {"Mean": MEAN_NAMES[mean].capitalize(), "Model": MODEL_NAMES[model]}
        | {"Log-likelihood": number(fit.log_likelihood, 2), "Converged": "yes" if report.converged else "no"}
        | {"Gradient": scientific(report.gradient_norm), "Decrement": scientific(report.decrement)}
        | {"Least curvature": number(report.least_curvature, 3)}
        for mean, fits in study.zero_calibration().fits.items()
        for model, fit in fits.items()
        for report in [fit.convergence]
    )
    return table(rows, left=2)


@shown
def design_notes(study: Study) -> str:
    result = study.zero_calibration()
    empty = [
        f"{label(term)} has no collisions, so it has no finite coefficient; its rate is below "
        f"{significant(bound, 2)} per million vehicle-km (95% bound)."
        for term, _, bound in result.empty_levels.itertuples(index=False)
    ]
    dropped = result.redundant and f"Dropped as redundant: {listed(map(label, result.redundant))}."
    return sentences(*empty, dropped or None) or "No term was redundant, and no category lacked collisions."


@shown
def bands_table() -> str:
    lowers = [0, *(upper for upper, _, _ in _BANDS[:-1])]
    rows = (
        {"*p*": f"{lower:.2f} to {min(upper, 1):.2f}", "Reading": name, "Published consequence for Poisson": advice}
        for lower, (upper, name, advice) in zip(lowers, _BANDS, strict=True)
    )
    return table(rows, left=3)
