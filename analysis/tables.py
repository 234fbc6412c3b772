"""The supporting tables of each analysis, and how they are written. docs/outputs.md lists them."""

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

from analysis.errors import Unavailable
from analysis.files import replacing
from analysis.models.design import FIXED_OFFSET, FREE_EXPONENTS, MEANS
from analysis.models.fitting import MODELS
from analysis.study import Study

PARQUET_FROM_LINKS = 100_000
_FORMULA = r"^([=@\t\r]|[+-].*[^\d.])"  # what a spreadsheet would run; a signed number is harmless


class Supporting(NamedTuple):
    build: Callable[[Study], pd.DataFrame]
    columns: str = ""  # that come first, and stand alone when the data cannot support the table


def _data_summary(study: Study) -> pd.DataFrame:
    names = ("rows", "links", "collisions", "rows_excluded", "collisions_excluded", "simulated")
    return pd.DataFrame([{name: getattr(study.account(), name) for name in names} | {"run": study.run.id}])


def _zero_calibration(study: Study) -> pd.DataFrame:
    result = study.zero_calibration()
    rows = [
        {"model": model, "mean": mean, "zeros_observed": fit.zeros.observed, "zeros_expected": fit.zeros.expected}
        | {"zeros_sd": fit.zeros.sd, "p_value": fit.zeros.p_value}
        | {"adjusted_z": fit.zeros.adjusted_z, "adjusted_p": fit.zeros.adjusted_p}
        | {"alpha": fit.alpha.value, "alpha_se": fit.alpha.se_clustered, "log_likelihood": fit.log_likelihood}
        | asdict(fit.convergence)
        | {"offset_adequate": result.offset.adequate, "next_step": result.next_step}
        | {"alpha_se_model": fit.alpha.se, "rows": fit.zeros.rows}
        for mean, fits in result.fits.items()
        for model, fit in fits.items()
    ]
    table = pd.DataFrame(rows)
    table.loc[~table.converged, ["zeros_expected", "zeros_sd", "p_value", "alpha", "log_likelihood"]] = np.nan
    return table


def families(study: Study, mean: str) -> pd.DataFrame:
    """In-sample and held-out results side by side, a row for each model."""
    fitted = study.families(mean)
    table = fitted[fitted.converged].reindex(MODELS).assign(converged=fitted.converged)
    try:
        table = table.join(study.held_out(mean).scores)
        table["recommended"] = table.index == study.recommended(mean)
    except Unavailable:
        table["recommended"] = False
    return table.rename_axis("model").reset_index().assign(mean=mean)


def _cure(study: Study) -> pd.DataFrame:
    rows = [(mean, c.axis, c.p_value, c.share_outside) for mean in MEANS for c in study.cures(mean)]
    return pd.DataFrame(rows, columns=["mean", "axis", "p_value", "share_outside"])


def _stacked(by_model: dict[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(by_model, names=["model"]).reset_index(level=0)


_FAMILIES = "model log_likelihood aic alpha pi converged held_out_log_score recommended"
DATA = {
    "data_summary": Supporting(_data_summary),
    "exclusions": Supporting(lambda s: pd.DataFrame(s.account().exclusions), "reason rows collisions"),
}
TABLES = {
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
    },
    "model-checks": {
        "families": Supporting(lambda s: families(s, FIXED_OFFSET), _FAMILIES),
        "families_free_exponents": Supporting(lambda s: families(s, FREE_EXPONENTS), _FAMILIES),
        "recommended_model": Supporting(
            lambda s: pd.concat(e.terms.assign(classes="; ".join(e.classes)) for e in s.equations()), "classes name"
        ),
        "alpha_by_class": Supporting(lambda s: s.alpha_by_class(), "road_class collisions alpha"),
        "rootogram": Supporting(lambda s: _stacked(s.rootograms()), "model lowest observed expected"),
        "pit": Supporting(lambda s: _stacked(s.pits()), "model bin height band"),
        "cure": Supporting(_cure, "mean axis p_value share_outside"),
    },
    "network-screening": {
        "screening": Supporting(
            lambda s: s.ranked_links().table, "link observed predicted weight expected sd excess rank"
        ),
        "screening_backtest": Supporting(lambda s: s.backtest().table, "share ranking"),
    },
}


def build(study: Study, table: Supporting) -> pd.DataFrame:
    try:
        rows = table.build(study)
    except Unavailable:
        rows = pd.DataFrame()
    rows = rows.reindex(columns=list(dict.fromkeys([*table.columns.split(), *rows.columns])))
    return rows.assign(simulated=study.account().simulated)


def write(rows: pd.DataFrame, path: Path) -> None:
    """Parquet holds labels exactly. In CSV, one that a spreadsheet would run gets a leading apostrophe."""
    table = pa.Table.from_pandas(rows, preserve_index=False)
    with replacing(path) as scratch:
        if path.suffix == ".parquet":
            pq.write_table(table, scratch, use_dictionary=False)
        else:
            inert = pa.table([_inert(column) for column in table.columns], table.column_names)
            pyarrow.csv.write_csv(inert, scratch, pyarrow.csv.WriteOptions(quoting_header="none"))


def _inert(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_boolean(column.type):
        return column
    text = column.cast(pa.string())
    return pc.if_else(pc.match_substring_regex(text, _FORMULA), pc.binary_join_element_wise("'", text, ""), text)
