"""Collisions counted from crash records. Every record ends with one status.

While they are joined, records and rows both have a `road`, which is a number for their route, and a `period`, which
is their year, or 0 if the table has none.
"""

from difflib import SequenceMatcher
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from roadfiles import coverage, dates, misplaced, values
from roadfiles.cells import filled, name_of_all, open_tables, own_lines, read_cells
from roadfiles.doubts import (
    BLANK_ROW,
    NOT_SELECTED,
    Doubt,
    in_use,
    leave_out,
    refuse,
    stop_unless_confirmed,
    with_columns,
)
from roadfiles.errors import InputError
from roadfiles.formats import Table
from roadfiles.joins import join_records
from roadfiles.lines import Lines
from roadfiles.repeats import is_telling, refuse_repeats
from roadfiles.routes import UNNAMED, compare_routes
from roadfiles.settings import Crashes, FileSettings, listed
from roadfiles.text import DESCRIBE, joined, spelling_key, value_key

_PLACE = ("position", "x", "y")
_YES = ("y", "yes", "true")
_IF_CODE = "If it is a code for unknown, list it under 'missing'."
_PUBLIC = ("file", "row", "status", "year", "road_row", "is_collision", "ksi", "fatal", "route", "east", "north")


class Counted(NamedTuple):
    rows: pd.DataFrame
    records: pd.DataFrame
    distances: dict[str, float]  # from the records used to their lines, in metres
    crs: tuple[str, str] | None  # of x and y, and of east and north
    files: tuple[str, ...]
    simulated: bool


def count_records(rows: pd.DataFrame, links: pd.DataFrame, lines: Lines | None, settings: FileSettings) -> Counted:
    """The rows with their collisions, less those that no record could have reached, and what became of each record."""
    crashes, own_columns = settings.crashes, list(rows)
    assert crashes is not None
    tables = open_tables(crashes.data, _mapped(crashes, *crashes.columns), crashes.sheet)
    points = None if crashes.columns.keys() & _PLACE else own_lines(tables)
    _check_mapping(crashes, rows, lines, points)
    cells, records = _read(tables, crashes, settings)
    records = _with_places(records, cells, points, crashes, settings)
    records, rows = _with_routes(records, cells, rows, crashes, settings)
    records = _with_years(records, cells, rows, crashes, settings)
    records = _with_severities(records, cells, crashes, settings)
    faults = []
    if "year" in rows or (records["year"] >= 0).any():
        faults = list(misplaced.blanks(records[in_use(records)], "year"))
        records = leave_out(records, records["year"].to_numpy() < 0, "no year")
    records = _one_for_each_collision(records, cells, crashes, settings)
    records, rows = _with_periods(records, rows, crashes, settings)
    records["is_collision"] = in_use(records)
    refuse_repeats(records[in_use(records)], cells.drop(columns=_mapped(crashes, *_PLACE)), settings)

    crs = (points and points.crs) or crashes.crs
    join = partial(join_records, rows=rows, links=links, lines=lines, crs=crs, settings=settings)
    records, rows, more_faults, systems = join(records)
    misplaced.refuse_faults([*faults, *more_faults], settings)
    records = leave_out(records, ~in_use(rows)[records["road_row"]], "on a row that is left out")
    severity = next((cells[name] for name in _mapped(crashes, "severity")), None)
    coverage.refuse_uncovered_years(rows, records[records["is_collision"]], severity, settings)
    try:
        coverage.refuse_uncovered_roads(rows, records, links["id"], settings)
    except InputError:
        # A kind of crash may be absent from whole roads, as cyclists' are from a motorway. Then every kind is judged.
        unselected = records[records["reason"] == NOT_SELECTED].reset_index(drop=True)
        if unselected.empty:
            raise
        others = join(unselected.assign(reason=unselected["reason"].cat.set_categories([]))).rows["collisions"]
        if others[rows["collisions"] > 0].sum() < rows["collisions"].sum() / 4:  # so 'where' chooses a place
            raise
        every = rows.assign(collisions=rows["collisions"] + others)
        coverage.refuse_uncovered_roads(every, records, links["id"], settings)

    distances = records.filter(["distance"])[in_use(records)].stack().quantile([0.5, 0.95, 1]).dropna()
    return Counted(
        rows.filter([*own_columns, "collisions", "ksi", "fatal"]),
        _published(records, settings),
        dict(zip(("median", "p95", "largest"), distances.tolist(), strict=False)),
        systems,
        tuple(table.name for table in tables),
        "simulated" in cells and bool(values.among(cells["simulated"].dropna(), (*_YES, "1")).all()),
    )


def _mapped(crashes: Crashes, *roles: str) -> list[str]:
    return [name for role in roles for name in listed(crashes.columns.get(role, ()))]


def _check_mapping(crashes: Crashes, rows: pd.DataFrame, lines: Lines | None, points: Lines | None) -> None:
    given = crashes.columns
    if not all(given.values()) or not (points or given.keys() >= {"route", "position"} or given.keys() >= {"x", "y"}):
        raise InputError("Under 'crashes', 'columns' must name 'route' and 'position', or 'x' and 'y'.")
    if "position" in given and not {"route", "from", "to"} <= set(rows):
        raise InputError("To join crashes by position, map the table's 'route', 'from' and 'to' under 'columns'.")
    if "position" not in given and lines is None:
        raise InputError("To join crashes by coordinates, the roads need lines. Name their file in 'geometry'.")
    if "route" in given and "route" not in rows:
        raise InputError("The crash records name their routes, so map the table's 'route' under 'columns' too.")
    has_years = bool(given.keys() & {"year", "date"}) or isinstance(crashes.data, dict)
    if "year" in rows and (not has_years or (rows["years"][in_use(rows)] != 1).any()):
        raise InputError("The table has years, so each row must be one year, and 'crashes' needs 'year' or 'date'.")


def _read(tables: list[Table], crashes: Crashes, settings: FileSettings) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The records' cells, with the unmapped ones that could show a repeat, and the records that `where` keeps."""
    numbers = _mapped(crashes, *_PLACE)
    named = [*_mapped(crashes, *crashes.columns), *crashes.where, *crashes.describe]
    texts = [name for name in named if name not in numbers]
    texts += ["simulated"] * all(table.has("simulated") for table in tables)
    taken = {"", *map(spelling_key, [*texts, *numbers])}
    headers = [list(map(spelling_key, table.headers)) for table in tables]
    for header, key in zip(tables[0].headers, headers[0], strict=True):
        is_wanted = "id" not in crashes.columns or is_telling(header)
        if is_wanted and key not in taken and all(keys.count(key) == 1 for keys in headers):
            texts.append(header)
    cells, records = read_cells(tables, settings, list(dict.fromkeys(texts)), numbers)
    records = leave_out(records, filled(cells) == 0, BLANK_ROW)
    if not in_use(records).any():
        raise InputError(f"{name_of_all(tables)} has a header but no rows.")
    if numbers:
        records = leave_out(records, filled(cells) == 1, "a note, or a record with one entry")
    year = next((name for name in _mapped(crashes, "year", "date") if name in crashes.where), None)
    selected = values.selected(cells, crashes.where, settings, name_of_all(tables), year, may_be_absent=True)
    return cells, leave_out(records, ~selected, NOT_SELECTED)


def _with_places(
    records: pd.DataFrame, cells: pd.DataFrame, points: Lines | None, crashes: Crashes, settings: FileSettings
) -> pd.DataFrame:
    place = dict(zip("xy", points.points().T, strict=True)) if points else {}
    for role in (role for role in _PLACE if role in crashes.columns):
        column = cells[_mapped(crashes, role)]
        found = values.positions(column.iloc[:, 0], str(settings.length_unit), settings.missing)
        remedy = f"Correct it or leave it blank. {_IF_CODE}"
        refuse(records, column, [Doubt(np.isinf(found), "a value that is not a number", remedy)], settings)
        place[role] = np.where(np.isinf(found), np.nan, found)
    if place.keys() >= {"x", "y"}:
        x, y = place["x"], place["y"]
        unknown = np.isnan(x + y) | ((x == y) & np.isin(x, [0, -1]))  # how police files say so
        place |= {"x": np.where(unknown, np.nan, x), "y": np.where(unknown, np.nan, y)}
    return with_columns(records, place)


def _with_routes(
    records: pd.DataFrame, cells: pd.DataFrame, rows: pd.DataFrame, crashes: Crashes, settings: FileSettings
) -> tuple[pd.DataFrame, pd.DataFrame]:
    if "route" not in crashes.columns:
        return records.assign(road=UNNAMED), rows.assign(road=0)
    routes = compare_routes([cells[name] for name in _mapped(crashes, "route")], rows["route"], settings)
    rows = leave_out(rows, routes.unnameable, "a route that no crash record can name")
    return records.assign(route=routes.names, road=routes.of_record), rows.assign(road=routes.of_row)


def _with_years(
    records: pd.DataFrame, cells: pd.DataFrame, rows: pd.DataFrame, crashes: Crashes, settings: FileSettings
) -> pd.DataFrame:
    """Each record's `year`, as the table counts years, and its `date` if most have one."""
    year, is_financial = pd.Series(np.nan, records.index), isinstance(crashes.data, dict)
    if "year" in crashes.columns:
        column = cells[_mapped(crashes, "year")]
        found, is_financial = values.years(column.iloc[:, 0], settings.missing), values.is_financial(column.iloc[:, 0])
        remedy = f"Write it as 2019 or 2019/20, or map dates as 'date'. {_IF_CODE}"
        refuse(records, column, [Doubt(found == values.NOT_A_YEAR, "a value that is not a year", remedy)], settings)
        year = year.mask(found >= 0, found)
    elif isinstance(crashes.data, dict):
        year = pd.Series(np.array(list(crashes.data), float)[records["file"].cat.codes])
    shift = bool(crashes.first_month) or ("financial" in rows and not is_financial)
    days = _dates(records, cells, crashes, settings, needed=shift or year.isna().all())
    year, kept = year.fillna(days.dt.year), days.where(in_use(records))
    if kept.count() > 0.9 * in_use(records).sum() and kept.dt.day_of_year.nunique() > 1:
        records = records.assign(date=days)
        if shift:
            table_years = rows.get("year", year)[in_use(rows) if "year" in rows else in_use(records)]
            year = dates.financial_years(kept, crashes.first_month, table_years[table_years >= 0])
        elif "year" not in rows and year[in_use(records)].nunique() > np.ceil(rows["years"][in_use(rows)].max()):
            year = dates.years_from_start(kept)
    elif shift:
        message = "The roads are by financial year, but the crash records seem to be by calendar year. Map 'date'."
        stop_unless_confirmed(settings, message, "financial years")
    return records.assign(year=year.fillna(values.UNKNOWN).astype(np.int16))


def _dates(
    records: pd.DataFrame, cells: pd.DataFrame, crashes: Crashes, settings: FileSettings, needed: bool
) -> pd.Series:
    if "date" not in crashes.columns:
        return pd.Series(pd.NaT, records.index, "datetime64[us]")
    (name,) = _mapped(crashes, "date")
    files = values.names(cells[name], settings.missing).groupby(records["file"])
    days = pd.concat(
        dates.dates(column.cat.remove_unused_categories(), file, crashes.date_format, needed) for file, column in files
    )
    unread = days.isna().to_numpy() & ~values.is_missing(cells[name], settings.missing) & needed
    remedy = f"Correct it, or give its form under 'crashes', as in  date_format: \"%d %b %Y\". {_IF_CODE}"
    refuse(records, cells[[name]], [Doubt(unread, "a value that is not a date", remedy)], settings)
    return days


def _with_severities(
    records: pd.DataFrame, cells: pd.DataFrame, crashes: Crashes, settings: FileSettings
) -> pd.DataFrame:
    if "severity" not in crashes.columns:
        if settings.outcome == "ksi":
            raise InputError("'outcome: ksi' needs the records' 'severity'. Map it under 'crashes', in 'columns'.")
        return records
    (name,) = _mapped(crashes, "severity")
    fatal, serious = values.among(cells[name], crashes.fatal), values.among(cells[name], crashes.serious)
    present, given = set(map(value_key, cells[name].cat.categories)), {*map(value_key, crashes.fatal + crashes.serious)}
    # A listed value that no record has may be rare. It is a slip if one that is not listed is nearly the same.
    is_misspelt = any(_are_alike(one, other) for one in given - present for other in present - given)
    is_absent = not serious.any() and len(records) > (500 if fatal.any() else 100) and (crashes.serious or ~fatal.any())
    message = f"Under 'crashes', list the 'fatal' and 'serious' values of '{name}': "
    message += ", ".join(cells[name].cat.categories[:12]) + "."
    if not given:
        raise InputError(message)
    if is_misspelt or is_absent:
        stop_unless_confirmed(settings, message, name, "values")
    return records.assign(ksi=fatal | serious, fatal=fatal)


def _are_alike(one: str, other: str) -> bool:
    is_start = one.startswith(other) or other.startswith(one)
    return not (one + other).isdecimal() and (is_start or SequenceMatcher(None, one, other).ratio() > 0.8)


def _one_for_each_collision(
    records: pd.DataFrame, cells: pd.DataFrame, crashes: Crashes, settings: FileSettings
) -> pd.DataFrame:
    """Keep one record of those that share an id, the same one in any order of rows, with what they all say."""
    records = records.assign(**{DESCRIBE + n: values.names(cells[n], settings.missing) for n in crashes.describe})
    if "id" not in crashes.columns:
        return records
    ids = joined([cells[name] for name in _mapped(crashes, "id")])
    named = records[in_use(records) & ~values.is_missing(ids, settings.missing)]
    named = named.assign(collision=ids.cat.codes[named.index].astype(np.int64) * 10_000 + named["year"])
    place = [*records.filter(_PLACE), "road"]
    shared = named[named.duplicated("collision", keep=False)].sort_values(place, ascending=False)
    repeated, elsewhere = np.zeros((2, len(records)), bool)
    repeated[shared.index] = shared.duplicated("collision")
    elsewhere[shared.index] = shared[place].notna().all(axis=1) & ~shared.duplicated(["collision", *place])
    if np.count_nonzero(elsewhere & repeated) > max(4, len(named) / 100):
        remedy = "'id' must name one collision: list all the columns that make it, and any placeholder under 'missing'."
        doubt = Doubt(elsewhere & repeated, "the id of a record that lies somewhere else", remedy, "shared")
        refuse(records, ids.to_frame(), [doubt], settings)
    for name in records.filter(["ksi", "fatal"]):
        records.loc[shared.index, name] = shared.groupby("collision")[name].transform("max")
    for name in crashes.describe:
        records.loc[shared.index, DESCRIBE + name] = _most_telling(named[DESCRIBE + name], shared["collision"])
    return leave_out(records, repeated, "another record of the same collision")


def _most_telling(column: pd.Series, collision: pd.Series) -> pd.Series:
    """Of each collision's values, a yes or else the rarest: a pedestrian, say, rather than a driver."""
    counts = column.value_counts(sort=False)
    order = counts.mask(counts.index.str.casefold().isin(_YES), -1).sort_values(kind="stable").index
    ranked = column[collision.index].cat.reorder_categories(list(order), ordered=True)
    return ranked.groupby(collision).transform("min").astype(object)


def _with_periods(
    records: pd.DataFrame, rows: pd.DataFrame, crashes: Crashes, settings: FileSettings
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Leave out the years that only one side has."""
    are_chosen = any(value.isdecimal() and len(value) == 4 for kept in crashes.where.values() for value in kept)
    covered = coverage.covered_years(records["year"][in_use(records)], are_chosen or isinstance(crashes.data, dict))
    if "year" not in rows:
        periods = rows["years"][in_use(rows)]
        if (covered >= 0).any() and ((periods - len(covered)).abs() >= 1).any():
            message = (
                f"The crash records cover {len(covered)} years, but the rows cover {periods.iloc[0]:g}. Choose the "
                f"years with 'where' under 'crashes', or set 'years_per_row':\n    years_per_row: {len(covered)}"
            )
            stop_unless_confirmed(settings, message, "years_per_row")
        return records.assign(period=0), rows.assign(period=0)
    if not rows["year"][in_use(rows)].isin(covered).any():
        raise InputError(f"No row of the table is in a year of the crash records: {covered.tolist() or 'none'}.")
    rows = leave_out(rows, ~rows["year"].isin(covered).to_numpy(), "a year without crash records")
    analysed = records["year"].isin(rows["year"][in_use(rows)].unique()).to_numpy()
    records = leave_out(records, ~analysed, "in a year that is not analysed")
    return records.assign(period=records["year"]), rows.assign(period=rows["year"])


def _published(records: pd.DataFrame, settings: FileSettings) -> pd.DataFrame:
    if settings.outcome == "ksi":
        records = leave_out(records, ~records["ksi"].to_numpy(), "neither fatal nor serious")
        records["is_collision"] &= records["ksi"]
    reasons = records["reason"].array
    records = records.assign(status=pd.Categorical.from_codes(reasons.codes + 1, ["used", *reasons.categories]))
    records = records[records["status"] != BLANK_ROW].reset_index(drop=True)
    records["status"] = records["status"].cat.remove_unused_categories()
    return records[[name for name in records if name in (*_PUBLIC, *_PLACE) or name.startswith(DESCRIBE)]]
