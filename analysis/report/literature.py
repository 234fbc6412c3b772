"""Published figures, and this network beside them."""

import numpy as np

from analysis.errors import Unavailable
from analysis.models.design import FIXED_OFFSET
from analysis.published import published
from analysis.report.overview import network_name
from analysis.report.text import NONE, listed, number, percent, probability, shown, table
from analysis.study import Study


@shown
def dispersion_table(study: Study) -> str:
    result, motorway = study.zero_calibration(), published("chengye2013")
    low, high = published("alomari2021")["k"]
    ours = NONE if result.obstacle else number(result.nb.alpha.value, 2)
    by_ramp = " to ".join(number(alpha, 3) for alpha in motorway["alpha_by_ramp_type"])
    run = number(published()["zero_check"]["nb"]["alpha"], 3)
    rows = [
        (network_name(study), "Var = μ + αμ²", ours, ours),
        ("Open Road Risk, link-years", "Var = μ + αμ²", run, run),
        ("@chengye2013, pooled", "Var = μ + αμ²", *[number(motorway["alpha"], 3)] * 2),
        ("@chengye2013, by ramp type", "Var = μ + αμ²", by_ramp, by_ramp),
        ("@alomari2021, if *k* = α", "Var = μ + *k*μ²", *[f"{low} to {high}"] * 2),
        ("@alomari2021, if *k* = 1/α", "Var = μ + μ²/*k*", f"{low} to {high}", f"{1 / high:.2f} to {1 / low:.2f}"),
    ]
    return table((dict(zip(("Source", "Variance", "As reported", "As α"), row, strict=True)) for row in rows), left=2)


@shown
def zeros_table(study: Study) -> str:
    run, fits = published()["zero_check"], study.zero_calibration().fits[FIXED_OFFSET]
    if not all(fit.convergence.converged for fit in fits.values()):
        raise Unavailable("There is no converged fit to set beside the published run.")
    poisson, nb = fits["poisson"].zeros, fits["nb"].zeros
    rows = [
        ("Rows", number, run["rows"], nb.rows),
        ("Observed zeros", number, run["zeros"], nb.observed),
        ("Share of zeros", percent, run["zeros"] / run["rows"], nb.observed / nb.rows),
        ("Poisson: expected zeros", number, run["poisson"]["zeros_expected"], poisson.expected),
        ("Poisson: SD", number, run["poisson"]["zeros_sd"], poisson.sd),
        ("Poisson: *p*", probability, run["poisson"]["p_value"], poisson.p_value),
        ("NB: expected zeros", number, run["nb"]["zeros_expected"], nb.expected),
        ("NB: *p*", probability, run["nb"]["p_value"], nb.p_value),
        ("NB: α (Var = μ + αμ²)", lambda alpha: number(alpha, 3), run["nb"]["alpha"], fits["nb"].alpha.value),
        ("NB: model-based SE of α", lambda se: number(se, 3), run["nb"]["alpha_se"], fits["nb"].alpha.se),
    ]
    return table(
        {"Quantity": name, "Open Road Risk": show(theirs), network_name(study): show(ours)}  # type: ignore[operator]
        for name, show, theirs, ours in rows
    )


@shown
def zeros_resemblance(study: Study) -> str:
    if study.account().simulated:
        return "The simulation was shaped on the published figures, so a resemblance is built in and confirms nothing."
    return "The two columns describe different data, so they need not agree."


@shown
def context_exponents() -> str:
    return " to ".join(number(exponent, 2) for exponent in published("alomari2021")["traffic_exponents"])


@shown
def pew() -> str:
    study = published("pew2020")
    values = listed(f"{number(p, 2)} for {model}" for model, p in study["zero_check"].items())
    return f"{number(study['intersections'])} signalised intersections in Utah, where the check gave {values}"


@shown
def exposure_table(study: Study) -> str:
    run, ours = published(), study.exposure_scaling().groups.query("grouping != 'all'")
    beta = dict(zip(ours.group.str.casefold(), ours.beta, strict=True))
    years = run["last_year"] - run["first_year"] + 1
    rows = [
        {"Group": name, "Links": number(row["links"]), "Collisions": number(row["collisions"])}
        | {"*a* as published": number(row["intercept"], 2), "*a* per year": number(row["intercept"] - np.log(years), 2)}
        | {"β": number(row["beta"], 2)}
        for name, row in run["classes"].items()
    ] + [{"Group": name, "β": number(value, 2)} for name, value in run["beta_by_form"].items()]
    if any(row["Group"].casefold() in beta for row in rows):
        heading = f"β, {network_name(study).lower()}"
        rows = [row | {heading: number(beta.get(row["Group"].casefold(), np.nan), 2)} for row in rows]
    return table(rows)


@shown
def exposure_resemblance(study: Study) -> str:
    return (
        "The simulated network has those two exponents built in, so agreement confirms nothing."
        * study.account().simulated
    )


@shown
def pooled_exponents() -> str:
    exponents = published()["exponents"]
    return f"{number(exponents['traffic'], 2)} for traffic and {number(exponents['length'], 2)} for length"
