"""A network from tables with a row per link and period."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from analysis.data import formats, plausible
from analysis.data.assemble import NOT_SELECTED, Source, assemble
from analysis.data.cells import FLAGS, GIVEN_YEAR, Cells, is_confirmed, spelling_key, words
from analysis.data.columns import joined
from analysis.data.ids import natural_order
from analysis.data.places import NO_LINE, Lines
from analysis.data.records import count_records
from analysis.data.stack import Stack
from analysis.data.totals import leave_out_notes, leave_out_totals
from analysis.errors import InputError
from analysis.frame import Array
from analysis.network import POSITION, Network, Places
from analysis.settings import COUNT_ROLES, REQUIRED_ROLES, ROLES, STRATA, Names, Settings, listed, name_of

_UNIT_WORDS = {"km": "kms?|kilomet(re|er)s?", "mi": "mi|miles?", "m": "m|met(re|er)s?", "ft": "ft|feet|foot"}
MONTH = r"((crash|collision|accident|calendar|year) )?(month|quarter|qtr)( (no|num|number|name|of year))?"


def stated_length_unit(header: str) -> str | None:
    units = [unit for unit, names in _UNIT_WORDS.items() if re.search(rf"\b({names})\b", words(header))]
    return units[0] if len(units) == 1 else None


def read_table(data: Names | pd.DataFrame, settings: Settings) -> Network:
    headers = [name for names in settings.columns.values() for name in listed(names)]
    stack = Stack.open(data, formats.naming(headers or ROLES), settings.sheet)
    with formats.reading(stack.name):
        source = _source(stack, settings)
    return assemble(source, settings)


def mapped_columns(table: formats.Table, settings: Settings) -> dict[str, Names]:
    """Which column holds what. With no mapping, columns named after their roles."""
    named: dict[str, Names] = {role: role for role in ROLES if table.has(role)}
    if not named.keys() >= set(POSITION):  # alone, these are as likely to be the names of junctions
        named = {role: name for role, name in named.items() if role not in ("from", "to")}
    return settings.columns or named


def _check_mapping(table: formats.Table, columns: dict[str, Names], settings: Settings) -> None:
    required = [role for role in REQUIRED_ROLES if role != "collisions" or not settings.crashes]
    required += POSITION if {"from", "to"} & columns.keys() else []
    for role in [*required, *columns]:
        if not columns.get(role):
            found = ", ".join(table.headers[:30])
            raise InputError(f"Under 'columns', say which column of {table.name} holds '{role}'. It has: {found}.")
    if settings.crashes and columns.keys() & COUNT_ROLES:
        raise InputError("With 'crashes', collisions are counted from the records. Remove the counts from 'columns'.")
    length = name_of(columns["length"])
    if settings.length_unit is None:
        raise InputError(f"Set 'length_unit' to km, mi, m or ft: the unit of '{length}' is never assumed.")
    if (stated := stated_length_unit(length)) not in (None, settings.length_unit):
        raise InputError(f"'length_unit' is {settings.length_unit}, but the header '{length}' says {stated}.")
    if settings.years_per_row is None and "years" not in columns:
        raise InputError("Set 'years_per_row' to the number of years of collisions that each row counts.")
    plausible.refuse_outcomes(settings.predictors, [n for role in COUNT_ROLES for n in listed(columns.get(role, ()))])
    keys = {role: spelling_key(name_of(names)) for role, names in columns.items()}
    if "link" in keys and keys["link"] in [*map(spelling_key, settings.predictors), *map(keys.get, STRATA)]:
        raise InputError(f"'{columns['link']}' is the link id, so it cannot also be a category or a covariate.")
    for role in COUNT_ROLES:
        if len(set(names := listed(columns.get(role, ())))) < len(names):
            raise InputError(f"Under 'columns', '{role}' names one column for two years, so it would count twice.")
    for role, key in keys.items():
        twins = [other for other in keys if other != role and keys[other] == key and "route" not in (role, other)]
        if twins:
            raise InputError(f"The column '{columns[role]}' is given as both '{role}' and '{twins[0]}'.")


def _source(stack: Stack, settings: Settings) -> Source:
    columns = mapped_columns(stack.tables[0], settings)
    _check_mapping(stack.tables[0], columns, settings)
    id_names = listed(columns.get("link", ()))
    if not id_names and "from" in columns:
        id_names = [*listed(columns["route"]), name_of(columns["from"])]
    texts = [*id_names, *settings.where, *settings.labels, *settings.categories]
    measures = [n for n in (*settings.covariates, *listed(columns["aadt"]), columns["length"]) if n not in texts]
    cells, entries = stack.read([*texts, *columns.values(), *settings.covariates], list(map(str, measures)))
    roles = {role: name_of(names) for role, names in columns.items()}
    if GIVEN_YEAR in cells.columns and roles.setdefault("year", GIVEN_YEAR) != GIVEN_YEAR:
        raise InputError("The years are given in the settings, so remove 'year' from 'columns'.")
    if not len(cells):
        raise InputError(f"{cells.file} has a header but no rows.")
    cells.settings, cells.identifiers = settings, [*id_names, *listed(roles.get("year", ()))]
    if "route" in roles:
        cells.columns[roles["route"]] = pa.DictionaryArray.from_arrays(
            *joined([cells.columns[n] for n in listed(columns["route"])])
        )

    leave_out_notes(cells, [roles[role] for role in REQUIRED_ROLES if role in roles], roles.get("year"))
    link, ids = _links(cells, id_names, entries, roles)
    if "collisions" in roles:
        leave_out_totals(cells, roles, link)
    cells.leave_out(~cells.selected(settings.where, roles.get("year")), NOT_SELECTED)
    if not id_names and settings.years_per_row == 1 and "years" not in roles:
        _refuse_months(stack.tables[0], cells, roles.get("year"))

    per_row = _values(cells, roles)
    places = _places(cells, roles, *_lines(stack, settings, link, ids, entries))
    source = Source(stack.name, cells, ids, natural_order(ids), link, per_row, places)
    if settings.crashes:
        count_records(source, settings, settings.crashes)
    plausible.refuse_low_traffic(cells, roles["aadt"], per_row["aadt"], plausible.collision_rate(cells, per_row))
    cells.release()
    return source


def _values(cells: Cells, roles: dict[str, str]) -> dict[str, Any]:
    readers = {"years": cells.periods, "year": cells.years}
    per_row: dict[str, Any] = {"years": np.broadcast_to(cells.settings.years_per_row or 1.0, len(cells))}
    per_row |= {role: read(roles[role]) for role, read in readers.items() if role in roles}
    if "collisions" in roles:
        total, year = roles["collisions"], per_row.get("year")
        per_row["collisions"] = plausible.counts(cells, total, year)
        if "fatal" in roles and "serious" in roles:
            per_row["ksi"] = plausible.ksi(cells, roles["fatal"], roles["serious"], total, per_row["collisions"], year)
            per_row["fatal"] = cells.counts(roles["fatal"]).clip(0).astype(np.int16)
    per_row |= {"aadt": plausible.traffic(cells, roles["aadt"]), "km": plausible.kilometres(cells, roles["length"])}
    if "year" in roles:
        plausible.refuse_odd_years(cells, roles, per_row)
    if "speed_limit" in roles:
        per_row["speed_limit"] = plausible.speeds(cells, roles["speed_limit"])
    for role in (role for role in STRATA if role in roles):
        per_row[role] = cells.labels(roles[role], FLAGS if role.startswith("is_") else None)
    return per_row | plausible.covariates(cells, cells.settings.predictors)


def _refuse_months(table: formats.Table, cells: Cells, year: str | None) -> None:
    """Without ids, nothing else would show that each row is only part of a year."""
    names = [header for header in table.headers if re.fullmatch(MONTH, words(header))]
    if year and cells.text(year)[cells.live].unique().size > 3 * len(np.unique(cells.years(year))):
        names.append(year)
    if name := next((name for name in names if not is_confirmed(name, cells.settings)), None):
        raise InputError(
            f"{cells.file}, column '{name}': rows seem to be months or quarters, but each is taken to count a year. "
            f"Add up each year's rows, or set 'years_per_row'. If they are yearly, list '{name}' under 'confirmed'."
        )


def _links(cells: Cells, names: list[str], entries: Array, roles: dict[str, str]) -> tuple[Array, pa.Array]:
    """Each row's link, and the ids. A row without an id is a link of its own, named by its place."""
    if not names:
        return entries, cells.row_names(np.arange(entries[-1] + 1))
    parts = [cells.columns[name] for name in names]
    if "link" not in roles:
        parts[-1] = pa.array(cells.parse(roles["from"]))  # so that 0.10 and 0.1 are one place
    link, ids = joined(parts)
    link, unnamed = link.astype(np.int32), np.asarray(ids.is_null())[link]
    if "link" not in roles:
        unnamed |= cells.is_blank(roles["from"]) | cells.is_blank(roles["route"])
    if not unnamed.any():
        return link, ids
    if "year" in roles and (unnamed & cells.live).sum() > max(cells.live.sum() / 10, 10):
        cells.refuse(unnamed, names[0], "no id", "Write the id on each of a link's years.")
    rows, link[unnamed] = np.unique(entries[unnamed], return_inverse=True)
    link[unnamed] += len(ids)
    return link, pa.concat_arrays([ids.fill_null(""), cells.row_names(rows)])


def _lines(stack: Stack, settings: Settings, link: Array, ids: pa.Array, entries: Array) -> tuple[Lines | None, Array]:
    """The shapes, from the table itself or from the `geometry` file, and each row's place among them."""
    if settings.geometry is None:
        return stack.lines, entries
    keys = listed(settings.geometry.link)
    file = formats.open_table(Path(settings.geometry.data), formats.naming(keys))
    if file.lines is None:
        raise InputError(f"{file.name} has no shapes. 'geometry' needs a GeoPackage, GeoJSON, shapefile or GeoParquet.")
    codes, theirs = joined(list(file.read(keys).columns.values()))
    owner = pd.Index(theirs.to_pandas()).get_indexer(ids.to_pandas())
    if (owner == NO_LINE).all():
        raise InputError(
            f"No link has a line in {file.name}: ids under '{name_of(settings.geometry.link)}' look like "
            f"'{theirs[:1].to_pandas().sum()}', and the table's like '{ids[0]}'. Check 'link' under 'geometry'."
        )
    return file.lines.gathered(codes), owner[link]


def _places(cells: Cells, roles: dict[str, str], lines: Lines | None, line: Array) -> Places:
    details = describe(cells, roles)
    if lines is None:
        return Places(list(details), details.__getitem__, by_row=True)
    used, back = np.unique(line, return_inverse=True)
    return Places(list(details), details.__getitem__, lines, line, np.isnan(lines.centres(used)[:, 0])[back], True)


def describe(cells: Cells, roles: dict[str, str]) -> pd.DataFrame:
    """The user's labels, and whichever of route, from and to are mapped."""
    details: dict[str, Any] = {name: cells.text(name) for name in cells.settings.labels}
    if "route" in roles:
        details["route"] = cells.text(roles["route"])
    if "from" in roles:
        ends = [cells.positions(roles[end]) for end in ("from", "to")]
        details |= {"from": np.minimum(*ends), "to": np.maximum(*ends)}
    return pd.DataFrame(details, copy=False)
