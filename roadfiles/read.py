"""The ways in: a network, and rows to predict for."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from roadfiles import values
from roadfiles.account import Roads
from roadfiles.cells import read_cells
from roadfiles.doubts import BLANK_ROW, Doubt, in_use, leave_out, refuse, with_columns
from roadfiles.errors import InputError
from roadfiles.formats import naming, open_table
from roadfiles.roads import LINE_LENGTH, line_lengths, read_tables
from roadfiles.roles import parse_roles, read_roles
from roadfiles.settings import STRATA, FileSettings, Names, name_of, stage2_folder
from roadfiles.stage2 import read_stage2
from roadfiles.text import COVARIATE


def read_roads(settings: FileSettings, table: pd.DataFrame | None = None) -> Roads:
    """The network in `table`, or else in the files that the settings name."""
    if table is not None:
        return read_tables(table, settings)
    if settings.data is None:
        raise InputError("No 'data' is named.")
    folder = stage2_folder(settings)
    return read_stage2(folder, settings) if folder else read_tables(settings.data, settings)


def new_headers(settings: FileSettings, mapped: Mapping[str, Names]) -> dict[str, str]:
    """The header of each role and covariate in rows to predict for. Those that had a column a year take its name."""
    roles = ["aadt", "length", "year", "speed_limit", *STRATA]
    roles += ["years"] if "years" in settings.columns or not settings.columns else []
    headers = {role: role if isinstance(mapped.get(role), dict) else name_of(mapped.get(role, role)) for role in roles}
    return headers | {COVARIATE + name: name for name in settings.predictors}


def read_new_rows(
    data: Path | pd.DataFrame, headers: dict[str, str], needed: Collection[str], settings: FileSettings
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The parsed rows, the input's own columns, and for each column under `where` a mask of the rows outside it."""
    table = open_table(data, naming(headers.values()))
    if "year" in needed and not table.has(headers["year"]):
        raise InputError(
            f"{table.name} has no column '{headers['year']}'. Give a row for each link and year to predict."
        )
    required = {"aadt", *needed} | ({"years"} & settings.columns.keys())
    required |= set() if table.lines else {"length"}
    headers = {role: header for role, header in headers.items() if role in required or table.has(header)}
    where = {name: kept for name, kept in settings.where.items() if table.has(name) and name != headers.get("year")}
    cells, rows = read_roles([table], headers, where, settings)
    if "length" not in headers:
        headers["length"] = LINE_LENGTH
        cells[LINE_LENGTH] = line_lengths(table.lines, np.arange(len(rows)), settings)
    if isinstance(data, pd.DataFrame):
        own = data
    else:
        own = read_cells([table], settings, [header for header in table.headers if header.strip()])[0].astype("str")
        rows = leave_out(rows, own.isna().all(axis=1).to_numpy(), BLANK_ROW)
        own = own[in_use(rows)].reset_index(drop=True)
    if not in_use(rows).any():
        raise InputError(f"{table.name} has a header but no rows.")

    rows = with_columns(rows, {"years": np.full(len(rows), settings.years_per_row or 1.0)})
    rows = parse_roles(cells, rows, headers, settings, is_network=False)
    for role, column in (("aadt", "aadt"), ("length", "km"), ("years", "years")):
        if role in headers:
            doubt = Doubt(~(rows[column].to_numpy() > 0), "no positive value", "A prediction needs one.")
            refuse(rows, cells[[headers[role]]], [doubt], settings)
    outside = pd.DataFrame({name: ~values.among(cells[name], kept) for name, kept in where.items()}, rows.index)
    return rows[in_use(rows)].reset_index(drop=True), own, outside[in_use(rows)].reset_index(drop=True)
