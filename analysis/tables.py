"""The supporting tables of each analysis, and how they are written. docs/outputs.md lists them."""

import re
import warnings
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from analysis.diagnostics.evaluation import Evaluation
from analysis.diagnostics.schemes import EVALUATED
from analysis.errors import InputError, Unavailable
from analysis.files import replacing
from analysis.models.fitting import MODELS
from analysis.models.means import FIXED_OFFSET, FREE_EXPONENTS, PLAIN_MEANS
from analysis.study import Study

PARQUET_FROM_LINKS = MAPPED_LINKS = 100_000
_FORMULA = r"^([=@\t\r]|[+-].*[^\d.])"  # what a spreadsheet would run; a signed number is harmless
_OURS = rb'\A[^\n]*,"?simulated\b|Run `[0-9a-f]{12}`|\x09simulated|"simulated" BOOLEAN'  # CSV, report, Parquet, GIS


class Supporting(NamedTuple):
    build: Callable[[Study], pd.DataFrame]
    columns: str = ""  # that come first, and stand alone when the data cannot support the table
    on_site: Callable[[Study], pd.DataFrame] | None = None  # what a site offers, where that differs
    about_places: bool = False  # single links, routes or spots, which `publish_links` and `published_ranks` govern


def _data_summary(study: Study) -> pd.DataFrame:
    names = ("rows", "links", "collisions", "rows_excluded", "collisions_excluded", "outcome")
    return pd.DataFrame([{name: getattr(study.account(), name) for name in names} | {"stretches": study.stretches()}])


def _zero_calibration(study: Study) -> pd.DataFrame:
    result = study.zero_calibration()
    rows = [
        {"model": model, "mean": mean, "zeros_observed": fit.zeros.observed, "zeros_expected": fit.zeros.expected}
        | {"zeros_sd": fit.zeros.sd, "p_value": fit.zeros.p_value}
        | {"adjusted_z": fit.zeros.adjusted_z, "adjusted_p": fit.zeros.adjusted_p}
        | {"alpha": fit.alpha.value, "alpha_se": fit.alpha.se_clustered, "log_likelihood": fit.log_likelihood}
        | asdict(fit.convergence)
        | {"offset_adequate": result.offset.adequate, "next_step": result.next_step}
        | {"alpha_se_model": fit.alpha.se, "alpha_p": fit.alpha_p_value, "rows": fit.zeros.rows}
        for mean, fits in result.fits.items()
        for model, fit in fits.items()
    ]
    table = pd.DataFrame(rows)
    table.loc[~table.converged, ["zeros_expected", "zeros_sd", "p_value", "alpha", "log_likelihood"]] = np.nan
    return table


def _by_family(study: Study, mean: str) -> pd.DataFrame:
    """In-sample and held-out results under one mean, a row for each family. The model's own family is marked."""
    fitted = study.families(mean)
    table = fitted[fitted.converged].reindex(MODELS).assign(converged=fitted.converged)
    try:
        table = table.join(study.held_out(mean).scores).assign(recommended=table.index == study.family())
    except Unavailable:
        table["recommended"] = False
    return table.rename_axis("model").reset_index().assign(mean=mean)


def _means(study: Study) -> pd.DataFrame:
    scores = study.means().scores
    return scores.assign(recommended=scores.index == study.mean()).rename_axis("mean").reset_index()


def _recommended_model(study: Study) -> pd.DataFrame:
    terms = pd.concat(equation.terms.assign(classes="; ".join(equation.classes)) for equation in study.equations())
    return terms.assign(mean=study.mean(), model=study.family())


def _cure(study: Study, *other_means: str) -> pd.DataFrame:
    means = dict.fromkeys([*other_means, study.mean()])
    rows = [(mean, c.axis, c.p_value, c.share_outside, c.excursion) for mean in means for c in study.cures(mean)]
    return pd.DataFrame(rows, columns=["mean", "axis", "p_value", "share_outside", "excursion"])


def _stacked(by_model: dict[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(by_model, names=["model"]).reset_index(level=0)


def _model_summary(study: Study) -> pd.DataFrame:
    found = study.trust()
    names = ("deviance_explained", "deviance_se", "predicted_over_observed", "typical_error")
    return pd.DataFrame([{"mean": study.mean(), "family": study.family()} | {n: getattr(found, n) for n in names}])


def _crash_records(study: Study) -> pd.DataFrame:
    distances = {f"{name}_distance_m": metres for name, metres in study.account().match_distances.items()}
    return pd.DataFrame(study.account().records.items(), columns=["status", "records"]).assign(**distances)


def _nothing(_: Study) -> pd.DataFrame:
    return pd.DataFrame()


def _left_out_first(study: Study) -> pd.DataFrame:
    lines = study.evaluation().schemes
    return lines.sort_values("status", key=lambda status: status == EVALUATED, kind="stable") if len(lines) else lines


def _for_readers(study: Study) -> Evaluation:
    return study.evaluation().for_readers(study.settings.publish_links)


_FAMILIES = "model log_likelihood aic alpha pi converged held_out_log_score recommended"
TABLES = {
    "data": {
        "data_summary": Supporting(_data_summary),
        "exclusions": Supporting(lambda s: pd.DataFrame(s.account().exclusions), "reason rows collisions"),
        "excluded_rows": Supporting(Study.excluded_rows, "link year row reason collisions", about_places=True),
        "crash_records": Supporting(_crash_records, "status records"),
        "crash_assignments": Supporting(Study.crash_assignments, "file row link year status", on_site=_nothing),
        "trend": Supporting(lambda s: s.trend().yearly, "year km vehicle_km collisions"),
    },
    "zero-calibration": {
        "zero_calibration": Supporting(_zero_calibration),
        "coefficients": Supporting(lambda s: s.zero_calibration().coefficients),
    },
    "exposure-scaling": {
        "exposure_scaling": Supporting(lambda s: s.exposure_scaling().groups),
        "ksi_by_speed": Supporting(lambda s: s.severity().table, "speed_limit collisions ksi share lower upper"),
        "exposure_specifications": Supporting(
            lambda s: s.specifications().scores.query("specification != 'bare'"),
            "learner specification deviance gain gain_se",
        ),
        "exposure_calibration": Supporting(lambda s: s.specifications().calibration, "learner specification"),
        "traffic_doubling": Supporting(Study.doubling, "by road_class aadt_from aadt_to doubling lower upper"),
    },
    "model-checks": {
        "model_summary": Supporting(_model_summary, "mean family deviance_explained"),
        "means": Supporting(_means, "mean held_out_log_score gain gain_se predicted_over_observed recommended"),
        # Fitting every family under two more means would double a site's time.
        "families": Supporting(lambda s: _by_family(s, FIXED_OFFSET), _FAMILIES, on_site=_nothing),
        "families_free_exponents": Supporting(lambda s: _by_family(s, FREE_EXPONENTS), _FAMILIES, on_site=_nothing),
        "families_recommended_mean": Supporting(lambda s: _by_family(s, s.mean()), _FAMILIES),
        "recommended_model": Supporting(_recommended_model, "classes predictor name estimate se_clustered"),
        "binned_rates": Supporting(Study.binned_rates, "axis bin"),
        "alpha_by_class": Supporting(Study.alpha_by_class, "road_class collisions alpha"),
        "rootogram": Supporting(lambda s: _stacked(s.rootograms()), "model lowest observed expected"),
        "pit": Supporting(lambda s: _stacked(s.pits()), "model bin height band"),
        "cure": Supporting(lambda s: _cure(s, *PLAIN_MEANS), "mean axis p_value share_outside", on_site=_cure),
    },
    "network-screening": {
        "screening_backtest": Supporting(lambda s: s.backtest().table, "share ranking"),
        "severity_backtest": Supporting(lambda s: s.backtest().by_severity, "measure share ranking"),
        "windows_backtest": Supporting(lambda s: s.backtest().windows, "ranking sites length excess excess_se"),
        "windows": Supporting(Study.windows, "route from to observed predicted excess rank", about_places=True),
        "routes": Supporting(Study.routes, "route links length observed predicted", about_places=True),
        "link_years": Supporting(lambda s: s.screening().histories, "link year observed predicted", about_places=True),
        "patterns": Supporting(
            Study.patterns, "link column value count collisions usual_share probability flagged", about_places=True
        ),
        "spots": Supporting(lambda s: s.spots().table, "rank x y collisions ksi", about_places=True),
        "spot_patterns": Supporting(lambda s: s.spots().patterns, "rank column value count", about_places=True),
        "screening": Supporting(  # last, since it is the largest
            lambda s: s.ranked_links().table,
            "link observed predicted weight expected sd excess rank aadt length last_year",
            on_site=lambda s: s.screening().published.round(4),
            about_places=True,
        ),
    },
    "evaluation": {
        "evaluation": Supporting(
            lambda s: s.evaluation().table,
            "group method sites before after expected_after cmf lower upper",
            on_site=lambda s: _for_readers(s).table,
        ),
        "evaluation_ksi": Supporting(lambda s: s.evaluation().ksi, "group method", lambda s: _for_readers(s).ksi),
        "evaluation_placebo": Supporting(lambda s: s.evaluation().placebo, "outcome method bias coverage"),
        "schemes": Supporting(
            lambda s: s.evaluation().schemes, "row site status", on_site=_left_out_first, about_places=True
        ),
    },
}


def for_site(study: Study, analysis: str) -> dict[str, tuple[pd.DataFrame, int]]:
    """The tables of an analysis that a site offers: the rows of each, and how many the command would write."""
    offered = {}
    for name, table in TABLES[analysis].items():
        if table.about_places and not study.settings.publish_links:
            continue
        rows = build(study, table._replace(build=table.on_site or table.build))
        whole = study.account().links if name == "screening" else len(rows)
        if table.about_places and "place" not in rows:  # one that has a place is of the published links already
            rows = rows.head(study.settings.published_ranks)
        if len(rows):
            offered[name] = rows, whole
    return offered


def build(study: Study, table: Supporting) -> pd.DataFrame:
    try:
        rows = table.build(study)
    except Unavailable:
        rows = pd.DataFrame()
    return stamped(study, rows.reindex(columns=list(dict.fromkeys([*table.columns.split(), *rows.columns]))))


def stamped(study: Study, rows: pd.DataFrame) -> pd.DataFrame:
    """Every table names its run, and says whether it is simulated."""
    rows = rows.rename(columns={"run": "run (given)", "simulated": "simulated (given)"})
    return rows.assign(run=pd.Categorical([study.run.id]).repeat(len(rows)), simulated=study.account().simulated)


def refuse_replacing(study: Study, paths: list[Path]) -> None:
    """Only a file that bears our mark is ever replaced."""
    study.run.refuse_overwriting(paths)
    for path in filter(Path.exists, paths):
        with path.open("rb") as file:
            head = file.read(2**17)
            file.seek(max(path.stat().st_size - 2**17, 0))
            if not re.search(_OURS, head + file.read()):
                raise InputError(f"{path} exists, and crashfreq did not write it. Move it, or choose another --out.")


def write(rows: pd.DataFrame, path: Path) -> None:
    """Parquet holds labels exactly. In CSV, one that a spreadsheet would run gets a leading apostrophe."""
    table = pa.Table.from_pandas(rows, preserve_index=False)
    with replacing(path) as scratch:
        if path.suffix == ".parquet":
            pq.write_table(table, scratch, use_dictionary=False, row_group_size=2**17)
        else:
            names = _inert(pa.chunked_array([table.column_names])).to_pylist()
            quoting = "needed" if re.search(r'[",\r\n]', "".join(names)) else "none"
            inert = pa.table([_inert(column) for column in table.columns], names)
            pyarrow.csv.write_csv(inert, scratch, pyarrow.csv.WriteOptions(quoting_header=quoting))


def _inert(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_boolean(column.type):
        return column
    text = column.cast(pa.string())
    if not pc.any(runs := pc.match_substring_regex(text, _FORMULA)).as_py():
        return text
    return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)


def write_geopackage(study: Study, ranks: pd.DataFrame, path: Path) -> None:
    """The first ranks with their lines, for a GIS."""
    from pyogrio import write_arrow

    lines, crs = study.published_lines() if "place" in ranks else study.top_lines(len(ranks))
    # GeoPackage names ignore case, and keep `fid` and `geom` for themselves.
    taken = pd.Index(["fid", "geom", *ranks.columns.str.casefold()]).duplicated()[2:]
    ranks = ranks.set_axis([f"{name}_" if clash else name for name, clash in zip(ranks, taken, strict=True)], axis=1)
    ranks = ranks.astype(dict.fromkeys(ranks.select_dtypes("category"), "str"))
    table = pa.Table.from_pandas(ranks, preserve_index=False).append_column("geom", pa.array(lines, pa.binary()))
    with replacing(path) as scratch, warnings.catch_warnings(action="ignore"):  # GDAL dislikes the scratch name
        write_arrow(table, scratch, "screening", "GPKG", "geom", "Unknown", crs)
