"""Settings proposed from headers. What the headers do not tell is left blank, so that a run waits for it."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from roadfiles import values
from roadfiles.cells import read_cells
from roadfiles.errors import InputError
from roadfiles.formats import Table, Workbook, open_table
from roadfiles.repeats import EVENT, REFERENCE
from roadfiles.roads import MONTH, stated_length_unit
from roadfiles.routes import BRITISH_CLASS
from roadfiles.settings import COUNT_ROLES, REQUIRED_ROLES, FileSettings, listed, stage2_folder, with_data
from roadfiles.text import words

Patterns = dict[str, tuple[str, ...]]

_DERIVED = r"(?!.*\b(rate|per|pct|percent|log|ln)\b)"
_NOT_A_COUNT = r"(?!.*\b(avg|average|mean|date|dt|id|ref|index|type|severity|costs?)\b|.*\b(time|day|month|year|yr)$)"
_START, _END = r"(from|beg(in)?|start)", r"(to|end)"
_POST = r"(mp|mile ?(post|point)?|km|chainage|measure)"
_ROUTE = (r"route( (id|no|number|name))?|rte|corr(idor)?( id)?|(road|rd) inv", r"road( (name|number))?")
# For each role, patterns on a header's words from the surest down. Only a lone match is proposed.
_ROADS: Patterns = {
    # One pattern, since a bare ID beside a segment id may be only a row counter.
    "link": (r"id|key|link|segment|section|(.* )?(link|seg(ment)?|sec(tion)?|site|road|point) ?(id|key|no|number)",),
    "year": (r"(calendar |financial |fiscal )?year|yr|fy",),
    "collisions": (
        rf"((total|all|n|no|num|number)( of)? )?{EVENT}( ?(count|tot|total))?",
        rf"{_NOT_A_COUNT}(?!.*\b(fatal|serious)\b).*\b{EVENT}(\b|\d).*",
    ),
    "aadt": (r"a?adt|traffic|all motor vehicles", r"(?!.*\b(year|date)\b).*\b(a?adt|aadf|traffic)\b.*"),
    "length": (r"link length km", r"length( \w+)?", r"(?!shape).*\b(length|len|lnt|lng|lgth)\b.*", r"km|miles"),
    "road_class": (r"(road |functional )?class(ification)?|route system|road category", r"road type"),
    "form_of_way": (r"form of way|carriageway( type)?",),
    "speed_limit": (r"(posted )?(speed|spd)( limi?t)?( mph| km h| kmh| kph)?",),
    "fatal": (rf"fatal( {EVENT}| count)?",),
    "serious": (rf"serious( injury)?( {EVENT}| count)?",),
    "years": (r"years|period|duration",),
    "route": _ROUTE,
    "from": (rf"{_START} ?{_POST}|{_POST} {_START}",),
    "to": (rf"{_END} ?{_POST}|{_POST} {_END}",),
}
_RECORDS: Patterns = {
    "id": (rf"{EVENT} index", REFERENCE, r"id"),
    "year": (rf"({EVENT} |acc ?)?(year|yr)",),
    "date": (rf"({EVENT} )?date",),
    "severity": (rf"({EVENT} )?severity", r".*\bseverity"),
    "route": _ROUTE,
    "position": (rf"{_POST}|position|ref(erence)? (point|post)",),
    "x": (r"(location )?easting( osgr)?", r"x( coord\w*)?", r"lon(g|gitude)?|lng"),
    "y": (r"(location )?northing( osgr)?", r"y( coord\w*)?", r"lat(itude)?"),
}
_BRITISH_ROAD: Patterns = {
    "class": (BRITISH_CLASS,),
    "number": (r"(first |1st |main )?(road|rd) (number|no)",),
}
_DESCRIBED = (
    rf"(light(ing)?|weather|(road )?surface)( conditions?)?|junction detail|{EVENT} type|manner of {EVENT}"
    r"|(pedal |bi|motor)?cycl(e|ist)|ped(estrian)?|twmv"
)
_AUTHORITY = r"local authority (highway( current)?|ons district)"
_SEVERITIES = {"fatal": r"fatal|killed|^k$", "serious": r"serious|severe|incapacitating"}
_FEW_AUTHORITIES = 20


def candidates(headers: Sequence[str], patterns: Patterns = _ROADS) -> dict[str, list[str]]:
    """For each role, the headers that could hold it."""
    matches = {
        role: [[header for header in headers if re.fullmatch(f"{_DERIVED}({p})", words(header))] for p in tiers]
        for role, tiers in patterns.items()
    }
    return {role: next(filter(None, tiers), []) for role, tiers in matches.items()}


def proposed_settings(folder: Path, data: Sequence[Path], crashes: Sequence[Path]) -> str:
    """The text of an analysis.yml for `folder`. Each path may be a pattern."""
    if stage2_folder(with_data(FileSettings(), data)):
        if crashes:
            raise InputError("A Stage 2 folder has its own collisions. With --crashes, --data must be a table.")
        lines = [f"data: {_quoted(_relative(data[0], folder))}"]
    else:
        roads, named = _open(data, _ROADS, folder)
        required, more = {*REQUIRED_ROLES} - ({"length"} if roads[0].lines else set()), []
        if crashes:
            records, their_names = _open(crashes, _RECORDS, folder)
            required -= {"collisions"}
            required |= {"route", "from", "to"} if _by_position(records[0], roads[0]) else set()
            more = list(_record_settings(records, their_names, roads))
        lines = [f"data: {_quoted(named)}", *_road_settings(roads[0], required, isinstance(named, dict)), *more]
    return "\n".join(["# Proposed from the headers: check every line. Paths are relative to this file.", *lines, ""])


def _relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()


def _open(given: Sequence[Path], patterns: Patterns, folder: Path) -> tuple[list[Table], object]:
    """The files, and what to write under `data`: a file for each year, if only their names tell the year."""
    paths = list(map(Path, listed(with_data(FileSettings(), given).data or ())))
    if any(path.is_dir() for path in paths):
        raise InputError("A folder can be given only as the one --data. Name the files in it.")
    tables = [open_table(path, lambda row: sum(map(bool, candidates(row, patterns).values()))) for path in paths]
    found, files = candidates(tables[0].headers, patterns), {path.name: _relative(path, folder) for path in paths}
    years = _by_year(list(files))
    if len(years) == len(paths) and not found["year"] and not found.get("date"):
        return tables, {year: files[name] for year, name in years.items()}
    named = [_relative(path, folder) for path in given]
    return tables, named if len(named) > 1 else named[0]


def _column(tables: Sequence[Table], name: str) -> pd.Series:
    return read_cells([table for table in tables if table.has(name)], FileSettings(), [name])[0][name]


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _options(headers: list[str]) -> str:
    return f"perhaps {' or '.join(map(_quoted, headers))}" if headers else "no header matched"


def _line(role: str, headers: list[str], required: bool) -> str:
    if len(headers) == 1:
        return f"{role}: {_quoted(headers[0])}"
    if required or headers:
        return f"{role}:  # TODO: {'required' if required else 'optional'}; {_options(headers)}"
    return f"# {role}:  # optional; {_options(headers)}"


def _sheet(table: Table) -> Iterator[str]:
    if isinstance(table, Workbook):
        others = f"  # TODO: confirm; others are {', '.join(map(_quoted, table.rivals))}" if table.rivals else ""
        table.rivals = []
        yield f"sheet: {_quoted(table.sheet)}{others}"


def _judged_by_values(table: Table) -> dict[str, list[str]]:
    """The candidates, without those whose values show them to be something else."""
    found = candidates(table.headers)
    if len(found["year"]) == 1 and not (values.numbers(_column([table], found["year"][0])) > 12).any():
        found["years"], found["year"] = found["year"], []  # small numbers under "Year" are more likely durations
    for role in ("collisions", "length"):
        for name in list(found[role]):
            text = _column([table], name).cat.categories.to_series()
            is_date = text.str.match(r"\d+[-/.]\w+[-/.]\d\d|(19|20)\d{6}$").mean() > 0.5
            # Lengths go up and down, and chainage only goes up.
            steps = np.diff(text.str.extract(r"^(\d+\.?\d*)$")[0].dropna().astype(float))
            if is_date or (role == "length" and len(steps) > 10 and np.mean(steps > 0) > 0.85):
                found[role].remove(name)
    if not all(len(found[role]) == 1 for role in ("route", "from", "to")):
        found["from"] = found["to"] = []
    return found


def _road_settings(table: Table, required: set[str], yearly_files: bool) -> Iterator[str]:
    yield from _sheet(table)
    found, is_dft = _judged_by_values(table), table.has("count_point_id") and table.has("all_motor_vehicles")
    if is_dft:
        found["road_class"] = []
    mapped = {role: headers[0] for role, headers in found.items() if len(headers) == 1}
    dated = yearly_files or "year" in mapped
    yearly = {role: _by_year(found[role]) for role in ("collisions", "aadt") if not dated}
    yield "columns:"
    for role, headers in found.items():
        if role in COUNT_ROLES and "collisions" not in required:
            continue
        if yearly.get(role):
            yield f"  {role}: {_quoted(yearly[role])}"
        elif role == "link" and role not in mapped and dated and "from" not in mapped:
            yield f"  link: []  # TODO: the column or columns that name a road in every year; {_options(headers)}"
        elif role == "years" and headers and not re.fullmatch(_ROADS["years"][0], words(headers[0])):
            yield f"  years:  # TODO: optional; perhaps {_quoted(headers[0])}"
        else:
            yield "  " + _line(role, headers, role in required)
    is_measured = table.lines and not found["length"] and not found["from"]  # the lines give the lengths
    unit = "km" if is_measured else stated_length_unit(mapped.get("length", ""))
    yield f"length_unit: {unit}" if unit else "length_unit:  # TODO: km, mi, m or ft; the header does not say"
    if "speed_limit" in mapped:
        stated = re.search(r"\b(?:(mph)|km h|kmh|kph)\b", words(mapped["speed_limit"]))
        yield f"speed_unit: {stated[1] or 'km/h'}" if stated else "speed_unit:  # TODO: mph or km/h"
    if months := [header for header in table.headers if re.fullmatch(MONTH, words(header))]:
        yield f"years_per_row:  # TODO: 1 if rows are yearly; if they are by {_quoted(months[0])}, add them up first"
    elif not dated and not any(yearly.values()) and words(mapped.get("years", "year")) in ("year", "yr"):
        yield "years_per_row:  # TODO: how many years of collisions does each row count?"
    if is_dft:
        yield "where: {road_type: Major}  # DfT gives minor roads no length"
        yield f"labels: {_quoted([name for name in table.headers if name.endswith('junction_road_name')])}"


def _by_year(headers: list[str]) -> dict[str, str]:
    """Headers that differ only in a year, as in a wide table."""
    parts = [re.split(r"(?<!\d)((?:19|20)\d\d)(?!\d)", header) for header in headers]
    dated = {part[1]: "".join(part) for part in parts if len(part) == 3}
    return dated if len(dated) > 1 and len({(part[0], part[2]) for part in parts if len(part) == 3}) == 1 else {}


def _by_position(records: Table, roads: Table) -> bool:
    found = candidates(records.headers, _RECORDS)
    return bool(found["position"]) and not ((found["x"] or records.lines) and roads.lines)


def _record_settings(tables: list[Table], named: object, road_tables: list[Table]) -> Iterator[str]:
    table, roads = tables[0], road_tables[0]
    found, road = candidates(table.headers, _RECORDS), candidates(table.headers, _BRITISH_ROAD)
    by_position = _by_position(table, roads)
    is_stats19, is_dft = table.has("location_easting_osgr"), roads.has("count_point_id")
    has_routes = len(candidates(roads.headers)["route"]) == 1
    is_british = has_routes and bool(road["class"] and road["number"])
    if is_stats19:
        yield 'missing: [-1, "Data missing or out of range"]  # as STATS19 writes unknown'
    if not by_position and roads.lines is None:
        yield from _geometry(is_dft)
    yield from ("crashes:", f"  data: {_quoted(named)}", *(f"  {line}" for line in _sheet(table)), "  columns:")
    place = ["route", "position"] if by_position else [] if table.lines else ["x", "y"]
    for role in dict.fromkeys(("id", "year", "date", "severity", "route", *place)):
        if role == "route" and is_british:
            yield f"    route: {_quoted([road['class'][0], road['number'][0]])}"
        elif role != "route" or has_routes or by_position:
            yield "    " + _line(role, found[role], role in place)
    if "x" in place:
        if is_stats19 or (is_dft and "easting" in words("".join(found["x"]))):
            yield "  crs: EPSG:27700"
        elif words("".join(found["y"])).startswith("lat"):
            yield "  crs: EPSG:4326"
        else:
            yield "  crs:  # TODO: required; the coordinate system of x and y, such as EPSG:27700"
    if is_dft and (is_british or (has_routes and len(found["route"]) == 1)):
        yield "  within: 1000  # metres; DfT's lines are schematic, and a record goes only to the road that it names"
    elif not by_position:
        yield "  within: 50  # metres; more would take in other streets' crashes, unless the records name their route"
    if is_dft:
        yield from _authorities(tables, road_tables)
    if len(found["severity"]) == 1:
        yield from _severities(_column(tables, found["severity"][0]), is_stats19)
    if described := [header for header in table.headers if re.fullmatch(_DESCRIBED, words(header))]:
        yield f"  describe: {_quoted(described)}  # columns to look for patterns in"


def _geometry(is_dft: bool) -> Iterator[str]:
    yield "geometry:"
    if is_dft:
        yield "  data:  # TODO: required; DfT's major road network, mrdb-YYYY.zip, still zipped"
        yield "  link: CP_Number  # CP in older networks"
    else:
        yield "  data:  # TODO: required; the GeoPackage, GeoJSON or zipped shapefile that holds the roads' lines"
        yield "  link:  # TODO: required; its column of link ids"


def _authorities(tables: list[Table], roads: list[Table]) -> Iterator[str]:
    """Keep the records of the authorities whose roads these are, or the links at the boundary would take others'."""
    own = [_column(roads, name) for name in ("local_authority_code", "local_authority_name") if roads[0].has(name)]
    names = [header for header in tables[0].headers if re.fullmatch(_AUTHORITY, words(header))]
    if not own or not names or own[0].nunique() > _FEW_AUTHORITIES:
        return
    ours = [value for column in own for value in column.cat.categories]
    columns = [_column(tables, name) for name in sorted(names)]
    column = max(columns, key=lambda column: values.among(column, ours).sum())
    kept = column[values.among(column, ours)].unique().tolist()
    if len(kept) == own[0].nunique():
        yield f"  where: {_quoted({column.name: sorted(kept)})}  # the roads' own authority"
    elif column.nunique() > own[0].nunique():
        whose = ", ".join(own[-1].cat.categories)
        yield f"  where:  # TODO: optional; {{{column.name}: [CODE]}}, to keep only the records of {_quoted(whose)}"


def _severities(column: pd.Series, is_stats19: bool) -> Iterator[str]:
    present = sorted(column.cat.categories)
    affirmed = [value for value in present if not re.search(r"(?i)\b(non|not?\b)", value)]
    chosen = {key: [v for v in affirmed if re.search(pattern, v, re.I)] for key, pattern in _SEVERITIES.items()}
    if is_stats19 and {"1", "2", "3"} & set(present):
        chosen = {"fatal": ["1", *chosen["fatal"]], "serious": ["2", *chosen["serious"]]}
    elif "K" in present and set(present) <= set("KABCOU"):
        chosen["serious"] = ["A"]
    for key, found in chosen.items():
        if found and set(chosen["fatal"]).isdisjoint(chosen["serious"]):
            yield f"  {key}: {_quoted(found)}"
        else:
            yield f"  {key}:  # TODO: required; which of {_quoted(present[:12])} are {key}?"
