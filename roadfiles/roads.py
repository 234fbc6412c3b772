"""Roads from tables with a row per link and period, or a column for each year."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec.structs import replace

from roadfiles import account, limits, plausible, values
from roadfiles.account import Roads
from roadfiles.cells import name_of_all, open_tables, own_lines, read_cells
from roadfiles.doubts import (
    NOT_SELECTED,
    TOTALS,
    Doubt,
    in_use,
    leave_out,
    refuse,
    row_names,
    stop_unless_confirmed,
    with_columns,
)
from roadfiles.errors import InputError
from roadfiles.formats import Table, naming, open_table
from roadfiles.hindsight import refuse_outcomes
from roadfiles.ids import natural_ranks, same_starts
from roadfiles.lines import NO_LINE, Lines
from roadfiles.roles import own_headers, parse_roles, read_roles
from roadfiles.settings import COUNT_ROLES, KM_PER_UNIT, ROLES, STRATA, FileSettings, Names, listed, name_of
from roadfiles.text import Array, distinct, joined, spelling_key, stacked, words
from roadfiles.totals import find_totals, leave_out_notes

MONTH = r"((crash|collision|accident|calendar|year) )?(month|quarter|qtr)( (no|num|number|name|of year))?"
POSITION = ("route", "from", "to")
_UNIT_WORDS = {"km": "kms?|kilomet(re|er)s?", "mi": "mi|miles?", "m": "m|met(re|er)s?", "ft": "ft|feet|foot"}
_GIVEN_YEAR, LINE_LENGTH = "year in the settings", "length of the line"  # columns that no file has


def read_tables(data: Names | pd.DataFrame, settings: FileSettings) -> Roads:
    mapped = [header for names in settings.columns.values() for header in listed(names)]
    tables = open_tables(data, mapped or ROLES, settings.sheet)
    name, columns = name_of_all(tables), _mapping(tables, settings)
    settings = replace(settings, length_unit=settings.length_unit or "km")
    links, rows, lines, simulated = _parsed(tables, columns, settings)
    pa.default_memory_pool().release_unused()
    rows, counted = account.leave_out_unusable(links, rows, settings, name), None
    if settings.crashes and in_use(rows).any():
        from roadfiles.records import count_records

        counted = count_records(rows, links, lines, settings)
        rows, simulated = counted.rows, simulated or counted.simulated
    account.refuse_false_counts(links, rows, settings, name)
    traffic = plausible.Reading(rows["aadt"].rename(name_of(columns["aadt"])), rows, settings)
    refuse(rows, traffic.cells.to_frame(), plausible.low_traffic(traffic, rows["aadt"].to_numpy()), settings)
    left_out = account.left_out(rows, links["id"], settings, name)
    return Roads(
        name, columns, links, rows, left_out, lines, str(settings.length_unit), settings.speed_unit, simulated, counted
    )


def stated_length_unit(header: str) -> str | None:
    units = [unit for unit, names in _UNIT_WORDS.items() if re.search(rf"\b({names})\b", words(header))]
    return units[0] if len(units) == 1 else None


def _mapping(tables: list[Table], settings: FileSettings) -> dict[str, Names]:
    """Which column holds what. With no `columns`, those named after their roles."""
    table = tables[0]
    named: dict[str, Names] = {role: role for role in ROLES if table.has(role)}
    if not named.keys() >= set(POSITION):  # alone, these are as likely to be the names of junctions
        named = {role: name for role, name in named.items() if role not in ("from", "to")}
    columns = settings.columns or named
    required = ["aadt"] if settings.crashes else ["collisions", "aadt"]
    required += [] if settings.geometry or own_lines(tables) else ["length"]
    required += POSITION if {"from", "to"} & columns.keys() else []
    for role in [*required, *columns]:
        if not columns.get(role):
            found = ", ".join(table.headers[:30])
            raise InputError(f"Under 'columns', say which column of {table.name} holds '{role}'. It has: {found}.")
    _refuse_unstated_units(columns, settings)
    _refuse_clashes(columns, settings)
    return columns


def _refuse_unstated_units(columns: dict[str, Names], settings: FileSettings) -> None:
    for header in (name_of(columns[role]) for role in ("length", "from") if role in columns):
        if settings.length_unit is None:
            raise InputError(f"Set 'length_unit' to km, mi, m or ft: the unit of '{header}' is never assumed.")
    length = name_of(columns.get("length", ""))
    if (stated := stated_length_unit(length)) not in (None, settings.length_unit):
        problem = f"'length_unit' is {settings.length_unit}, but the header '{length}' says {stated}."
        raise InputError(f"{problem} Rename the column, or set:\n    length_unit: {stated}")
    if settings.years_per_row is None and "years" not in columns:
        raise InputError("Set 'years_per_row' to the number of years of collisions that each row counts.")


def _refuse_clashes(columns: dict[str, Names], settings: FileSettings) -> None:
    if settings.crashes and columns.keys() & COUNT_ROLES:
        raise InputError("With 'crashes', collisions are counted from the records. Remove the counts from 'columns'.")
    refuse_outcomes(settings, [header for role in COUNT_ROLES for header in listed(columns.get(role, ()))])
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
    years = [set(names) for names in columns.values() if isinstance(names, dict)]
    if any(some != years[0] for some in years) or (years and isinstance(settings.data, dict)):
        raise InputError("Give the years once: the same ones for each role under 'columns', or else under 'data'.")
    if "year" in columns and (years or isinstance(settings.data, dict)):
        raise InputError("The years are given in the settings, so remove 'year' from 'columns'.")


def _parsed(
    tables: list[Table], columns: dict[str, Names], settings: FileSettings
) -> tuple[pd.DataFrame, pd.DataFrame, Lines | None, bool]:
    """The links, the rows, their lines, and whether the table calls itself simulated."""
    cells, rows, entry = _long_table(tables, columns, settings)
    headers = {role: name_of(names) for role, names in columns.items()}
    rows = leave_out_notes(cells.drop(columns=_GIVEN_YEAR, errors="ignore"), rows, headers)
    if _GIVEN_YEAR in cells:
        headers["year"] = _GIVEN_YEAR
    if len(parts := listed(columns.get("route", ()))) > 1:
        cells[headers["route"]] = joined([values.names(cells[part], settings.missing) for part in parts])
    ids, id_headers = _ids(cells, listed(columns.get("link", ())), headers, settings)
    identifiers = [*id_headers, *listed(headers.get("year", ()))]
    links, rows = _links(rows, ids, entry, "year" in headers, settings)
    lines, rows = _lines(tables, links, rows, entry, settings)
    if "length" not in headers:
        headers["length"] = LINE_LENGTH
        cells[LINE_LENGTH] = line_lengths(lines, rows["line"].to_numpy(), settings)
    rows = _chosen_roads(cells, rows, headers, identifiers, settings)
    if ids is None and settings.years_per_row == 1 and "years" not in headers:
        _refuse_months(tables[0], cells[headers["year"]][in_use(rows)] if "year" in headers else None, settings)

    rows = with_columns(rows, {"years": np.broadcast_to(settings.years_per_row or 1.0, len(rows))})
    rows = parse_roles(cells, rows, headers | own_headers(settings), settings, identifiers)
    if "year" in headers and values.is_financial(cells[headers["year"]]):
        rows = with_columns(rows, {"financial": np.broadcast_to(True, len(rows))})
    if lines and lines.crs and "length" in columns:
        doubts = plausible.unlike_lines(rows, lines, str(settings.length_unit))
        refuse(rows, cells[[*identifiers, headers["length"]]], doubts, settings)
    if ids is not None:
        refuse(rows, cells[[*identifiers, identifiers[0]]], [account.duplicates(rows)], settings)
    simulated = "simulated" in cells and values.among(cells["simulated"], ["true", "yes", "1"])[in_use(rows)].all()
    return links, rows, lines, bool(simulated)


def _chosen_roads(
    cells: pd.DataFrame, rows: pd.DataFrame, headers: dict[str, str], identifiers: list[str], settings: FileSettings
) -> pd.DataFrame:
    """The rows with totals left out, and then those that `where` rejects."""
    kept = values.selected(cells, settings.where, settings, ", ".join(rows["file"].cat.categories), headers.get("year"))
    if "collisions" in headers:
        totals, doubtful = find_totals(cells, rows, headers, identifiers, settings.missing)
        rows = leave_out(rows, totals, TOTALS)
        remedy = "If it is a total, delete the row or leave it out with 'where'."
        doubt = Doubt(doubtful & kept, "what looks like a total of other rows", remedy, "no total")
        refuse(rows, cells[[*identifiers, headers["collisions"]]], [doubt], settings)
    return leave_out(rows, ~kept, NOT_SELECTED)


def _long_table(
    tables: list[Table], columns: dict[str, Names], settings: FileSettings
) -> tuple[pd.DataFrame, pd.DataFrame, Array]:
    """The cells, their rows, and where each row lies in the files. A wide table's rows come once for each year."""
    also = [*settings.where, *(["simulated"] if all(table.has("simulated") for table in tables) else [])]
    cells, rows = read_roles(tables, {**columns, **own_headers(settings)}, also, settings)
    if not len(rows):
        raise InputError(f"{name_of_all(tables)} has a header but no rows.")
    entry = np.arange(len(rows), dtype=np.int32)
    if isinstance(settings.data, dict):
        return cells.assign(**{_GIVEN_YEAR: np.array(list(settings.data))[rows["file"].cat.codes]}), rows, entry
    wide = {name_of(names): names for names in columns.values() if isinstance(names, dict)}
    if not wide:
        return cells, rows, entry
    years = list(next(iter(wide.values())))
    limits.enforce(len(rows) * len(years), limits.ROWS, f"{name_of_all(tables)}: rows")
    by_year = {name: stacked([cells[headers[year]] for year in years]) for name, headers in wide.items()}
    by_year[_GIVEN_YEAR] = np.repeat(years, len(rows))
    entry = np.tile(entry, len(years))
    return cells.take(entry).reset_index(drop=True).assign(**by_year), rows.take(entry).reset_index(drop=True), entry


def _ids(
    cells: pd.DataFrame, parts: list[str], headers: dict[str, str], settings: FileSettings
) -> tuple[pd.Series | None, list[str]]:
    """Each row's id, from the `parts` of `link` or else from its route and start, and the headers that make it."""
    if parts:
        return joined([cells[part] for part in parts]), parts
    if "from" not in headers:
        return None, []
    unit, route = str(settings.length_unit), values.names(cells[headers["route"]], settings.missing)
    start = values.positions(cells[headers["from"]], unit, settings.missing)  # so that 0.10 and 0.1 are one place
    start = np.where(np.isfinite(start) & route.notna(), start, np.nan)
    if "year" in headers:
        start = same_starts(route, start, values.years(cells[headers["year"]], settings.missing), unit)
    ids = joined([route, pd.Series(start, name=headers["from"])]).mask(np.isnan(start))
    return ids, [headers["route"], headers["from"]]


def _links(
    rows: pd.DataFrame, ids: pd.Series | None, entry: Array, has_years: bool, settings: FileSettings
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The links, and the rows with theirs. A row without an id is a link of its own, named by its place."""
    if ids is None:
        link, names = entry, row_names(rows[: entry.max() + 1])
    else:
        codes, names = distinct(ids)
        link, unnamed = codes.astype(np.int32), codes < 0
        if has_years and np.count_nonzero(unnamed & in_use(rows)) > max(np.count_nonzero(in_use(rows)) / 10, 10):
            refuse(rows, ids.to_frame(), [Doubt(unnamed, "no id", "Write the id on each of a link's years.")], settings)
        places, own = np.unique(entry[unnamed], return_inverse=True)
        link[unnamed] = len(names) - 1 + own
        names = pd.concat([names[:-1], row_names(rows.take(places))], ignore_index=True)
    ranks, _ = natural_ranks(pa.chunked_array(pa.array(names)).combine_chunks())
    return pd.DataFrame({"id": names, "id_rank": ranks}), with_columns(rows, {"link": link})


def _refuse_months(table: Table, year: pd.Series | None, settings: FileSettings) -> None:
    """Without ids, nothing else would show that each row is only part of a year."""
    suspects = [header for header in table.headers if re.fullmatch(MONTH, words(header))]
    if year is not None and year.nunique(dropna=False) > 3 * len(np.unique(values.years(year))):
        suspects.append(str(year.name))
    for header in suspects:
        message = (
            f"{table.name}, column '{header}': rows seem to be months or quarters, but each is taken to count a year. "
            "Add up each year's rows, or set 'years_per_row'."
        )
        stop_unless_confirmed(settings, message, header, "yearly")


def _lines(
    tables: list[Table], links: pd.DataFrame, rows: pd.DataFrame, entry: Array, settings: FileSettings
) -> tuple[Lines | None, pd.DataFrame]:
    """The shapes, from the table itself or from the `geometry` file, and the rows with their places among them."""
    lines, line = own_lines(tables), entry
    if settings.geometry:
        keys = listed(settings.geometry.link)
        file = open_table(Path(settings.geometry.data), naming(keys))
        if file.lines is None:
            raise InputError(f"{file.name} has no shapes. 'geometry' needs a GIS file or GeoParquet.")
        cells, _ = read_cells([file], settings, keys)
        codes, theirs = distinct(joined([cells[key] for key in keys]))
        owner = pd.Index(theirs[:-1]).get_indexer(links["id"])
        if (owner == NO_LINE).all():
            raise InputError(
                f"No link has a line in {file.name}: ids under '{', '.join(keys)}' look like '{theirs[0]}', "
                f"and the table's like '{links['id'][0]}'. Check 'link' under 'geometry'."
            )
        lines, line = file.lines.gathered(codes.astype(int) % len(theirs)), owner[rows["link"]]
    if lines is None:
        return None, rows
    is_drawn = ~np.isnan(lines.middles()[:, 0])
    return lines, with_columns(rows, {"line": np.where(is_drawn[line], line, NO_LINE).astype(np.int32)})


def line_lengths(lines: Lines | None, line: Array, settings: FileSettings) -> Array:
    if lines is None or not lines.crs:
        raise InputError(
            "Lengths cannot be taken from lines whose file does not state its coordinate system (a shapefile's .prj). "
            "Save it with one, or map 'length' under 'columns'."
        )
    line, wanted = pd.factorize(line)
    return (lines.km(wanted) / KM_PER_UNIT[str(settings.length_unit)])[line]
