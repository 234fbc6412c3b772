"""The Markdown report of each command, from the same sentences and tables as the pages."""

from collections.abc import Callable
from pathlib import Path

from analysis import parallel, tables
from analysis.files import replacing
from analysis.models.design import MEANS
from analysis.report import equation, exposure, families, overview, remedies, screening, severity, zeros
from analysis.report.text import MEAN_NAMES, Note
from analysis.study import Study

Sections = dict[str, list[str]]  # the first is the verdict


def _zero_calibration(study: Study) -> Sections:
    return {
        "Verdict": [zeros.verdict(study), f"next_step: {study.zero_calibration().next_step}"],
        "The mean": [zeros.offset(study), zeros.design_notes(study)],
        "Zeros": [zeros.results_table(study), zeros.published_rule(study)],
        "Dispersion": [zeros.dispersion(study), zeros.dispersion_table(study)],
        "Convergence": [zeros.convergence_table(study)],
    }


def _exposure_scaling(study: Study) -> Sections:
    by_group = {
        f"By {name}": [exposure.by_group(study, grouping), exposure.beta_table(study, grouping)]
        for grouping, name in exposure.GROUPING_NAMES.items()
    }
    return {
        "Verdict": [exposure.verdict(study)],
        "All roads": [exposure.beta_table(study, "all")],
        **by_group,
        "Traffic and length apart": [exposure.apart_table(study)],
        "Severity": [severity.pattern(study), severity.shares_table(study)],
        "What the fixed offset costs": [remedies.busy_roads(study), remedies.motorways(study)],
        "Remedies": [remedies.held_out(study), remedies.specification_table(study), remedies.response(study)],
    }


def _model_checks(study: Study) -> Sections:
    compared = {f"Families under the {MEAN_NAMES[m]} mean": [families.comparison_table(study, m)] for m in MEANS}
    return {
        "Verdict": [families.verdict(study)],
        "The mean": [families.mean_choice(study), families.cure_table(study)],
        **compared,
        "The recommended model": [equation.UNITS, equation.recommended(study)],
        "Dispersion by class": [families.stratification(study), families.alpha_table(study)],
        "Predictions": [families.consequence(study), families.shift_table(study)],
    }


def _network_screening(study: Study) -> Sections:
    return {
        "Verdict": [screening.verdict(study)],
        "Predictions": [screening.predictions(study)],
        "Dispersion of link totals": [screening.dispersion(study), screening.dispersion_table(study)],
        "Top links": [screening.top_table(study)],
        "Later years": [
            screening.periods(study),
            screening.contest(study),
            *(screening.backtest_table(study, outcome) for outcome in ("later", "excess")),
            screening.regression(study),
        ],
    }


_REPORTS: dict[str, Callable[[Study], Sections]] = {
    "zero-calibration": _zero_calibration,
    "exposure-scaling": _exposure_scaling,
    "model-checks": _model_checks,
    "network-screening": _network_screening,
}


def write_report(study: Study, analysis: str, folder: Path) -> str:
    """Write the report and its supporting tables, once everything is computed. Returns the verdict."""
    opening = f"{overview.run_line(study)} Run `{study.run.id}`."
    sections = _REPORTS[analysis](study) | {"Data": [overview.data(study), overview.account_table(study)]}
    built = {
        folder / "supporting" / f"{name}.csv": tables.build(study, table)
        for name, table in (tables.DATA | tables.TABLES[analysis]).items()
    }
    listing = folder / "supporting" / "screening.csv"
    # An earlier Parquet list is replaced too, or it would stand beside a newer CSV.
    if listing in built and (
        len(built[listing]) >= tables.PARQUET_FROM_LINKS or listing.with_suffix(".parquet").exists()
    ):
        built[listing.with_suffix(".parquet")] = built[listing]
    report = folder / f"{analysis.replace('-', '_')}.md"
    study.run.refuse_overwriting([*built, report])
    study.announce("Writing the report")
    list(parallel.each(lambda path: tables.write(built[path], path), list(built)))

    paragraphs = [f"# {analysis.replace('-', ' ').capitalize()}", opening]
    for heading, parts in sections.items():
        notes = [part for part in parts if isinstance(part, Note)]
        paragraphs += [f"## {heading}", *(notes[:1] if len(notes) == len(parts) else dict.fromkeys(parts))]
    with replacing(report) as scratch:
        scratch.write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")
    return "\n".join([opening, overview.data(study), *sections["Verdict"]])
