"""Rows to predict for, in the user's own columns, coded as the fitted network's are."""

from pathlib import Path

import numpy as np
import pandas as pd
from msgspec.structs import replace

from analysis.data import formats, stage2
from analysis.data.assemble import BLANK_ROW, NO_YES, time_flags
from analysis.data.cells import FLAGS, UNKNOWN, Cells, value_key
from analysis.data.columns import distinct
from analysis.errors import InputError, nearest
from analysis.frame import BLANK, COVARIATE, Array, Frame
from analysis.network import Network
from analysis.settings import KM_PER_UNIT, ROLES, STRATA, Settings, name_of, stage2_folder


def read_new_rows(data: Path | pd.DataFrame, settings: Settings, network: Network) -> tuple[Frame, pd.DataFrame]:
    """A frame with a row for each of the input's, and the input's own columns."""
    fitted = network.frame
    mapped = stage2.COLUMNS if stage2_folder(settings) or network.account.simulated else settings.columns
    # A table that had a column for each year gives new rows under the roles' own names.
    names = {role: role if isinstance(mapped.get(role), dict) else name_of(mapped.get(role, role)) for role in ROLES}
    table = formats.open_table(data, formats.naming(names.values()))
    roles = {role: names[role] for role in ("aadt", "length")}
    for role in ("year", *STRATA):
        if fitted.varies(role) or (role in fitted and table.has(names[role])):
            roles[role] = names[role]
    if "year" in roles and not table.has(roles["year"]):
        raise InputError(f"{table.name} has no column '{roles['year']}'. Give a row for each link and year to predict.")
    if "years" in settings.columns or (not settings.columns and table.has("years")):
        roles["years"] = names["years"]
    with formats.reading(table.name):
        cells = table.read([*roles.values(), *settings.predictors])
        own = data if isinstance(data, pd.DataFrame) else _echo(table)
        cells.settings = replace(settings, length_unit=network.account.length_unit)
        if own is not data:
            cells.leave_out(own.isna().all(axis=1).to_numpy(), BLANK_ROW)
        if not cells.live.any():
            raise InputError(f"{table.name} has a header but no rows.")
        columns = {name: values[cells.live] for name, values in _columns(cells, roles, network).items()}
    rows = int(cells.live.sum())
    columns["link"] = np.arange(rows, dtype=np.int32)
    for name, column in fitted.columns.items():
        # What is left has no part in the mean, or was the same in every fitted row.
        filler = 0 if name in ("collisions", "ksi") else column[0]
        columns.setdefault(name, np.full(rows, filler, column.dtype))
    frame = Frame({name: columns[name] for name in fitted.columns}, fitted.levels, rows)
    return frame, own if own is data else own[cells.live].reset_index(drop=True)


def _echo(table: formats.Table) -> pd.DataFrame:
    headers = [header for header in table.headers if header.strip() and header != getattr(table, "geometry", None)]
    columns = {name: distinct(column) for name, column in table.read(headers).columns.items()}
    return pd.DataFrame({name: text.take(codes).to_pandas() for name, (codes, text) in columns.items()})


def _columns(cells: Cells, roles: dict[str, str], network: Network) -> dict[str, Array]:
    fitted, settings = network.frame, cells.settings

    def logged(values: Array, name: str) -> Array:
        cells.refuse(~(values > 0), name, "no positive value", "A prediction needs one.")
        return np.log(np.where(cells.live, values, 1))

    length = cells.numbers(roles["length"]) * KM_PER_UNIT[str(settings.length_unit)]
    columns = {
        "log_aadt": logged(cells.numbers(roles["aadt"], whole=True), roles["aadt"]),
        "log_km": logged(length, roles["length"]),
        "log_years": np.full(len(cells), np.log(settings.years_per_row or 1)),
    }
    if "years" in roles:
        columns["log_years"] = logged(cells.periods(roles["years"]), roles["years"])
    if "year" in roles:
        year = cells.years(roles["year"])
        year = np.where((year >= 0) & (year < 100) & (fitted.span("year")[0] > 100), year + 2000, year)
        if "year_unknown" not in fitted:
            cells.refuse(year == UNKNOWN, roles["year"], "no year", "A prediction needs one.")
        columns |= {name: flag.view(np.int8) for name, flag in time_flags(year).items()}
        columns["year"] = np.where(year == UNKNOWN, fitted.span("year")[0], year)
    for role in STRATA:
        if role in roles:
            columns[role] = _level_codes(cells, roles[role], fitted, role)
    for name in settings.predictors:
        term, flag = COVARIATE + name, f"{COVARIATE}{name} missing"
        if term in fitted.levels and flag not in fitted:
            columns[term] = _level_codes(cells, name, fitted, term)
            continue
        values = cells.numbers(name)
        columns[flag] = np.isnan(values).view(np.int8)
        columns[term] = np.where(np.isnan(values), np.median(fitted[term]), values) if columns[flag].any() else values
        if term in fitted.levels:
            cells.refuse(~np.isin(columns[term], (0, 1)), name, "a value other than the fitted 0 and 1")
            columns[term] = columns[term].clip(0, 1).astype(np.int8)
    return columns


def _level_codes(cells: Cells, name: str, fitted: Frame, factor: str) -> Array:
    present = fitted.present(factor)
    known = {value_key(label): fitted.levels[factor].index(label) for label in present}
    if set(present) <= {*NO_YES, BLANK}:
        known |= {spelling: known[flag] for spelling, flag in FLAGS.items() if flag in known}
    codes, text = distinct(cells.columns[name])
    labels = [BLANK if gap else label for label, gap in zip(text.to_pylist(), cells.is_missing(text), strict=True)]
    found = np.array([known.get(value_key(label), UNKNOWN) for label in labels], np.int16)[codes]
    if (unknown := (found == UNKNOWN) & cells.live).any():
        label = labels[codes[unknown.argmax()]]
        cells.refuse(unknown, name, f"a level that the model was not fitted to ('{label}')", nearest(label, present))
    return found.astype(fitted[factor].dtype)
