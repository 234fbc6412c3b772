"""Collisions counted from crash records. Every record ends with one status."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec.structs import replace

from analysis.data import formats
from analysis.data.assemble import BLANK_ROW, NOT_SELECTED, NOTE, TOTALS, Source
from analysis.data.cells import GIVEN_YEAR, UNKNOWN, Cells, is_confirmed, tidy, value_key, words
from analysis.data.columns import distinct, joined
from analysis.data.matching import NO_MATCH, nearest_lines, spanning_rows
from analysis.data.stack import Stack
from analysis.errors import InputError
from analysis.frame import Array, run_starts
from analysis.network import COVID_YEARS, POSITION
from analysis.settings import KM_PER_UNIT, Crashes, Settings, listed

_STATS19_CLASSES = {"1": "M", "2": "A(M)", "3": "A", "4": "B", "5": "C", "6": "U", "-1": ""}
_UNNAMED, _ELSEWHERE = -1, -2  # a record's route, when it has none or one that the table lacks
_FEW_COPIES = 0.005
_MISSED = 50  # collisions that roads should have had, for having none to show that no record could reach them
_OF_A_PERSON = r"(casualty|person|occupant|vehicle|unit) ?(ref\w*|id|no|num|number|class|severity)"
_YEARS = 2**14  # a route or line and a year share one integer


def count_records(source: Source, settings: Settings, crashes: Crashes) -> None:
    """Give the rows their collisions, and leave out those that no record could have reached."""
    headers = [name for names in crashes.columns.values() for name in listed(names)]
    stack = Stack.open(crashes.data, formats.naming(headers), crashes.sheet)
    records, roles = _read(source, stack, crashes)
    if not crashes.columns.keys() & {"x", "position"} and stack.lines:
        crashes = replace(crashes, crs=stack.lines.crs or crashes.crs)
    rows, by_position = source.cells, "position" in roles
    place = np.column_stack([records.positions(roles[role]) for role in (["position"] if by_position else "xy")])
    if not by_position:
        place[(place == -1).all(axis=1) | (place == 0).all(axis=1)] = np.nan  # how police files say "unknown"
    year, row_year = _years(source, records, roles)
    route, row_route = _routes(source, records, crashes)
    severe = _severe(records, roles, crashes)
    if "id" in roles:
        severe = _merge_casualties(records, listed(crashes.columns["id"]), year, severe, [route, *place.T])
    else:
        _refuse_casualties(source, records, roles, stack.tables[0].headers, np.column_stack([year, route, place]))
    if "year" not in source.per_row:
        year = np.zeros_like(year)
    records.leave_out(~np.isin(year, row_year[rows.live]), "in a year that is not analysed")
    sought, unplaced, off_route = records.live, np.isnan(place).any(axis=1), by_position & (route == _UNNAMED)
    if (share := _share(unplaced, sought & ~off_route & (route != _ELSEWHERE))) > 1 / 3:
        _poor_match(source, f"{share:.0%} have no location, so every road would seem safer than it is.")
    records.leave_out(unplaced | off_route, "no location")
    records.leave_out(route == _ELSEWHERE, "on a route that is not in the table")
    source.leave_out_unusable()

    place[~records.live] = np.nan
    if by_position:
        row = _by_position(source, route * _YEARS + year, place[:, 0], row_route * _YEARS + row_year)
    else:
        row = _by_coordinates(source, crashes, place, (year, route), (row_year, row_route))
    records.leave_out(row == NO_MATCH, "at a position that no row covers" if by_position else "too far from any line")
    records.leave_out(~rows.live[row], "on a row that is left out")
    source.per_row["collisions"] = np.bincount(row[row != NO_MATCH], minlength=len(rows)).astype(np.int32)
    _refuse_lost_year(source, year[sought], row[sought] != NO_MATCH)
    if "route" in roles:
        _refuse_missed_route(source, row_route)
    if "severity" in roles:
        source.per_row["ksi"] = np.bincount(row[(row != NO_MATCH) & severe], minlength=len(rows)).astype(np.int32)
        killed = (row != NO_MATCH) & records.among(roles["severity"], crashes.fatal)
        source.per_row["fatal"] = np.bincount(row[killed], minlength=len(rows)).astype(np.int16)
    if settings.outcome == "ksi":
        records.leave_out(~severe, "neither fatal nor serious")
    statuses = zip(["used", *records.reasons], np.bincount(records.fault).tolist(), strict=False)
    source.records = {status: count for status, count in statuses if count and status != BLANK_ROW}


def _share(some: Array, among: Array) -> float:
    return float(some[among].mean()) if among.any() else 0.0


def _read(source: Source, stack: Stack, crashes: Crashes) -> tuple[Cells, dict[str, str]]:
    given = crashes.columns
    points = None if given.keys() & {"x", "y", "position"} else stack.lines
    if not all(given.values()) or not (points or given.keys() >= {"route", "position"} or given.keys() >= {"x", "y"}):
        raise InputError("Under 'crashes', 'columns' must name 'route' and 'position', or 'x' and 'y'.")
    if "position" in given and not set(POSITION) <= set(source.places.names):
        raise InputError("To join crashes by position, map the table's 'route', 'from' and 'to' under 'columns'.")
    if "position" not in given and source.places.lines is None:
        raise InputError(f"To join crashes by coordinates, {source.name} needs lines. Name their file in 'geometry'.")
    with formats.reading(stack.name):
        records, _ = stack.read([*given.values(), *crashes.where])
    if not len(records):
        raise InputError(f"{records.file} has a header but no rows.")
    roles = {role: listed(names)[0] for role, names in given.items()}
    if stack.years:
        roles.setdefault("year", GIVEN_YEAR)
    if points:
        for axis, values in zip("xy", points.points().T, strict=True):
            roles[axis] = f"{axis} of the point"
            records.columns[roles[axis]] = pa.array(values)
    records.settings, filled = source.cells.settings, records.filled()
    records.leave_out(filled == 0, BLANK_ROW)
    records.leave_out(filled == 1, "a note, or a record with one entry")
    records.leave_out(~records.selected(crashes.where, roles.get("year", roles.get("date"))), NOT_SELECTED)
    return records, roles


def _years(source: Source, records: Cells, roles: dict[str, str]) -> tuple[Array, Array]:
    """Each record's year and each row's, with the rows of years that the records do not cover left out."""
    rows, name = source.cells, roles.get("year", roles.get("date"))
    year = np.zeros(len(records), int) if name is None else records.years(name).astype(int)
    if (share := _share(year == UNKNOWN, records.live)) > 0.1:
        _poor_match(source, f"{share:.0%} have no year under '{name}', so every road would seem safer than it is.")
    records.leave_out(year == UNKNOWN, "no year")
    accepted = is_confirmed("crashes", rows.settings)
    counts = pd.Series(year[records.live]).value_counts().sort_index()
    periods = source.per_row["years"][rows.live]
    if "year" in source.per_row:
        if name is None or (periods != 1).any():
            raise InputError("The table has years, so each row must be one year, and 'crashes' needs 'year' or 'date'.")
        row_year = source.per_row["year"].astype(int)
        if not np.isin(row_year[rows.live], counts.index).any():
            raise InputError(f"No row of {source.name} is in a year of the crash records: {counts.index.tolist()}.")
        rows.leave_out(~np.isin(row_year, counts.index), "a year without crash records")
        analysed = set(np.unique(row_year[rows.live]))
    else:
        row_year, analysed = np.zeros(len(rows), int), set(counts.index)
        if name and (abs(periods - len(counts)) >= 1).any() and not accepted:
            raise InputError(
                f"The crash records cover {len(counts)} years, but the rows of {source.name} cover {periods[0]:g}. "
                "Set 'years_per_row' to match, or choose the years with 'where' under 'crashes'."
            )
    for short, sign in _short_years(records, roles.get("date"), year, counts).items():
        if short in analysed and not accepted and not is_confirmed(str(short), rows.settings):
            raise InputError(
                f"{records.file}: {short} seems to be only part of a year, as {sign}. Leave it out with 'where', "
                f"or list {short} under 'confirmed' if it is whole."
            )
    return year, row_year


def _short_years(records: Cells, date: str | None, year: Array, counts: pd.Series) -> dict[int, str]:
    """Years that the records seem to cover only in part, each with its sign."""
    signs = {}
    if date and (dates := _dates(records, date, year)) is not None:
        for at, days in dates[records.live].dropna().groupby(year[records.live & dates.notna()]):
            numbers = np.unique(days.dt.day_of_year)
            gap = np.diff(numbers, append=numbers[0] + 365).max()  # the year's two ends are one gap
            if gap > 33 and gap / 365 * max(len(days), counts.median()) > 12:
                signs[at] = f"its dates run from {days.min():%d %B} to {days.max():%d %B}, with a gap of {gap} days"
        return signs
    for at, count in counts.items():
        others = counts.drop(at)
        apart = abs(others.index - at)
        beside = others[apart <= max(2, apart.min())].min()
        least = 0.85 if at in counts.index[[0, -1]] and at not in COVID_YEARS else 0.6
        if count < least * beside and beside - count > 3 * (beside + count) ** 0.5:
            signs[at] = f"it has {count:,} records and the years beside it have {beside:,} or more"
    return signs


def _dates(records: Cells, name: str, year: Array) -> pd.Series | None:
    """Each record's date, in whichever form reads the most. None if they are not dates within the records' years."""
    codes, text = distinct(records.columns[name])
    days = text.to_pandas().str.replace(r"[T ]\d\d?:.*", "", regex=True).str.replace(r"[-. ]", "/", regex=True)
    forms = ("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%Y%m%d", "%d/%b/%Y", "%d/%m/%y", "%m/%d/%y", "%d/%b/%y")
    dates = max((pd.to_datetime(days, format=form, errors="coerce") for form in forms), key=pd.Series.count)
    dates = dates.take(codes).reset_index(drop=True)
    return dates if np.mean(dates.dt.year == year) > 0.9 else None


def _route_key(name: str) -> str:
    """A route's name without regard to case, with 'A 14' as A14, and 'A(M) 1' and A1(M) as A1M."""
    name = re.sub(r"^a ?\(m\) (\d+)$", r"a\1m", tidy(name).casefold().replace("motorway ", "m "))
    return re.sub(r"(?<=\D) | (?=\D)", "", name).replace("(m)", "m")


def _routes(source: Source, records: Cells, crashes: Crashes) -> tuple[Array, Array]:
    """A number for each record's route and each row's. Refuses routes that are evidently spelt differently."""
    names = listed(crashes.columns.get("route", ()))
    if not names:
        return np.full(len(records), _UNNAMED), np.zeros(len(source.cells), int)
    if "route" not in source.places.names:
        raise InputError("The crash records name their routes, so map the table's 'route' under 'columns' too.")
    codes, text = joined([records.columns[name] for name in names])
    spelt = [name or "" for name in text.to_pylist()]
    if len(names) == 2 and re.fullmatch(r"(first|1st) road class", words(names[0])):
        pairs = [(_STATS19_CLASSES.get(kind, kind), n) for kind, _, n in (name.partition(" ") for name in spelt)]
        # An unclassified road has no number, and is still not one of the numbered roads.
        spelt = [
            f"{kind} {n}" if kind in ("C", "U") or (kind and n not in ("", "0", "-1")) else "" for kind, n in pairs
        ]
    table = source.places.read(["route"])["route"].cat
    own, known = pd.factorize(table.categories.map(_route_key))
    found = known.get_indexer(list(map(_route_key, spelt)))
    route = np.where(found >= 0, found, [_ELSEWHERE if name else _UNNAMED for name in spelt])[codes]
    row_route = np.append(own, len(known))[table.codes]

    def loosely(name: str) -> str:
        return re.sub(r"(?<!\d)0+(?=\d)|[\W_]", "", name.casefold())

    unreached = source.cells.live & ~np.isin(row_route, route)
    idle = {loosely(name): name for name in table.categories[np.unique(table.codes[unreached & (table.codes >= 0)])]}
    lost = [spelt[code] for code in pd.Series(codes[records.live & (route == _ELSEWHERE)]).value_counts().index]
    pairs = [(name, idle[loosely(name)]) for name in lost if loosely(name) in idle]
    if lost and idle and unreached.sum() > source.cells.live.sum() / 2 and np.mean(route == _ELSEWHERE) > 0.5:
        pairs.append((lost[0], next(iter(idle.values()))))
    if pairs:
        theirs, ours = pairs[0]
        _poor_match(source, f"The routes seem to be spelt differently: they have '{theirs}' and the table '{ours}'.")
    return route, row_route


def _poor_match(source: Source, cause: str) -> None:
    if not is_confirmed("crashes", source.cells.settings):
        raise InputError(
            f"The crash records match the roads poorly. {cause} To accept this, list crashes under 'confirmed'."
        )


def _refuse_lost_year(source: Source, year: Array, matched: Array) -> None:
    """One year's file may have other coordinates, units or spellings than the rest."""
    years = pd.Series(matched).groupby(year)
    shares = years.mean()[years.size() >= 30]
    if shares.min() < shares.max() / 2:
        _poor_match(
            source,
            f"{shares.min():.0%} of those of {shares.idxmin()} match, and {shares.max():.0%} of {shares.idxmax()}. "
            "Check that their locations are written in the same way, or leave the year out with 'where'.",
        )


def _missed(source: Source, group: Array, collisions: Array) -> Array:
    """Rows in use whose group has no collision, though at the other groups' rate it would have many."""
    rows = np.flatnonzero(source.cells.live)
    exposure = np.bincount(group[rows], source.per_row["aadt"][rows] * source.per_row["km"][rows])
    counts = np.bincount(group[rows], collisions[rows])
    missed = (counts == 0) & (exposure * counts.sum() > _MISSED * exposure[counts > 0].sum())
    return rows[missed[group[rows]]]


def _refuse_missed_route(source: Source, row_route: Array) -> None:
    if len(missed := _missed(source, row_route, source.per_row["collisions"])):
        name = source.places.read(["route"])["route"][missed[0]]
        where = "the roads whose route is blank" if pd.isna(name) else f"the route '{name}'"
        _poor_match(source, f"None is on {where}. Name the route as they do, or leave it out with 'where'.")


def _severe(records: Cells, roles: dict[str, str], crashes: Crashes) -> Array:
    if "severity" not in roles:
        return np.zeros(len(records), bool)
    name = roles["severity"]
    severe = records.among(name, [*crashes.fatal, *crashes.serious])
    values = distinct(records.columns[name])[1].drop_null().to_pylist()
    present, given = set(map(value_key, values)), set(map(value_key, crashes.fatal + crashes.serious))
    # A value that no record has is a slip if one that is not listed begins as it does.
    misspelt = {key[:4] for key in given - present} & {key[:4] for key in present - given}
    if misspelt or (not severe.any() and (len(records) > 100 or not given)):
        listing = ", ".join(values[:12])
        raise InputError(f"Under 'crashes', list the 'fatal' and 'serious' values of '{name}': {listing}.")
    return severe


def _refuse_casualties(source: Source, records: Cells, roles: dict[str, str], headers: list[str], place: Array) -> None:
    """Without an id, each casualty would be a collision. Yet in a year many true collisions share a junction."""
    rows = pd.DataFrame(place)
    if "date" in roles:
        rows["day"] = distinct(records.columns[roles["date"]])[0]
    rows = rows[records.live].dropna()
    if "date" in roles or any(re.fullmatch(_OF_A_PERSON, words(header)) for header in headers):
        repeats = rows.duplicated().sum()
    else:  # files are often sorted by position, and seldom by coordinates
        repeats = 0 if "position" in roles else (rows == rows.shift()).all(axis=1).sum()
    if repeats > max(10, len(rows) / 10):
        _poor_match(
            source,
            f"{repeats:,} repeat another's time and place, so they seem to be casualties or vehicles. "
            "Under 'crashes', map the collision's reference as 'id'.",
        )


def _merge_casualties(records: Cells, names: list[str], year: Array, severe: Array, place: list[Array]) -> Array:
    """Keep one record of each collision, the same one in any order of rows. Returns its worst severity."""
    codes, ids = joined([records.columns[name] for name in names])
    rows = np.flatnonzero(records.live & ~records.is_missing(ids)[codes])
    table = pd.DataFrame({"id": codes, "year": year, "severe": severe, "unplaced": np.isnan(sum(place))})
    table = table.join(pd.DataFrame(dict(enumerate(place)))).take(rows)
    table = table.sort_values(["unplaced", *range(len(place))], ascending=[True, *[False] * len(place)])
    severe, (repeated, elsewhere) = severe.copy(), np.zeros((2, len(records)), bool)
    severe[table.index] = table.groupby(["id", "year"]).severe.transform("max")
    repeated[table.index] = table.duplicated(["id", "year"])
    elsewhere[table.index] = ~table.unplaced & ~table.duplicated(["id", "year", *range(len(place))])
    if np.count_nonzero(elsewhere & repeated) > max(4, len(table) / 100):
        remedy = "'id' must name one collision: list all the columns that make it, and any placeholder under 'missing'."
        records.doubt(elsewhere & repeated, names[0], "the id of a record that lies somewhere else", remedy)
    records.leave_out(repeated, "another record of the same collision")
    return severe


def _roads(rows: Cells) -> Array:
    """Rows that a crash can fall on. One that is left out still keeps its crashes off its neighbours."""
    return ~np.isin(rows.fault - 1, [at for at, why in enumerate(rows.reasons) if why in (BLANK_ROW, NOTE, TOTALS)])


def _by_position(source: Source, group: Array, position: Array, row_group: Array) -> Array:
    rows, known = source.cells, source.places.read(POSITION)
    spans = known[["from", "to"]].round(6).assign(group=row_group)
    placed = (known.route.notna() & (spans["from"] < spans["to"])).to_numpy()
    rows.leave_out(~placed, "no route or position, so no crash could match")
    ordered = spans[rows.live].sort_values(["group", "from", "to"])
    reach = ordered.groupby("group")["to"].shift()
    overlapping = np.zeros(len(rows), bool)
    overlapping[ordered.index] = reach - ordered["from"] > (ordered["to"] - ordered["from"]) / 2
    remedy = "A crash there could belong to either. Put the direction in 'route', or choose rows with 'where'."
    rows.refuse(overlapping, rows.identifiers[0], "a stretch of route that another row also covers", remedy)
    usable = placed & _roads(rows)
    row = spanning_rows(pd.DataFrame({"group": group, "position": position.round(6)}), spans[usable], rows.live[usable])
    matched, tried = np.count_nonzero(row != NO_MATCH), np.count_nonzero(np.isfinite(position))
    if matched <= tried / 2:
        _poor_match(
            source,
            f"Only {matched:,} of {tried:,} on its routes lie on a row. Their positions may not be in 'length_unit': "
            f"they reach {np.fmax.reduce(position):g}, and the table's reach {spans['to'].max():g}.",
        )
    routes = pd.Series(position).groupby(group)
    ratio = (routes.max()[routes.count() >= 20] / spans.groupby("group")["to"].max()).dropna()
    for unit, factor in (("km", KM_PER_UNIT["mi"]), ("miles", 1 / KM_PER_UNIT["mi"])):
        if len(ratio) > 2 and np.mean(abs(ratio / factor - 1) < 0.15) > 0.6:
            _poor_match(
                source, f"Their positions seem to be in {unit}. Like the table's, they must be in 'length_unit'."
            )
    return row


def _by_coordinates(
    source: Source, crashes: Crashes, place: Array, of_record: tuple[Array, Array], of_row: tuple[Array, Array]
) -> Array:
    import shapely

    rows, places, (year, route), (row_year, row_route) = source.cells, source.places, of_record, of_row
    assert places.lines and places.line is not None and places.lacks_line is not None
    rows.leave_out(places.lacks_line, "no line, so no crash could match")
    # Ties go to a row in use, then to the longer link, then to the first id.
    ranked = np.lexsort((np.argsort(source.id_order)[source.link], -source.per_row["km"], ~rows.live))
    ranked = ranked[(_roads(rows) & ~places.lacks_line)[ranked]]
    if not len(ranked):
        raise InputError(f"No row of {source.name} has a line, so crashes cannot be joined by coordinates.")
    line, wanted = pd.factorize(places.line[ranked])
    lines, project = _in_metres(places.lines.take(wanted), places.lines.crs, crashes.crs)

    def repeats(keys: pd.DataFrame) -> Array:
        found = np.zeros(len(rows), bool)
        found[ranked] = keys.take(line).assign(year=row_year[ranked], route=row_route[ranked]).duplicated()
        return found

    # A schematic network draws the odd slip road on top of its main line. More than that are twins too.
    twins, copies = repeats(_outline(lines)), repeats(pd.DataFrame(pd.factorize(shapely.to_wkb(lines))[0])) & rows.live
    if copies.sum() < _FEW_COPIES * rows.live.sum():
        twins &= ~copies
    rows.leave_out(twins, "a line that repeats another, so no crash could match")
    keys, first = np.unique((line * _YEARS + row_year[ranked])[~twins[ranked]], return_index=True)
    owners = ranked[~twins[ranked]][first]

    def row_of(record: Array, near: Array) -> Array:
        key = near * _YEARS + year[record]
        at = np.searchsorted(keys, key).clip(max=len(keys) - 1)
        row = owners[at]
        on_route = (route[record] == _UNNAMED) | (route[record] == row_route[row])
        return np.where((keys[at] == key) & on_route, row, NO_MATCH)

    def match(points: Array) -> tuple[Array, Array]:
        return nearest_lines(points, lines, crashes.within, lambda record, near: row_of(record, near) != NO_MATCH)

    points = project(place)
    near, distance = match(points)
    matched, tried = np.count_nonzero(near != NO_MATCH), np.count_nonzero(np.isfinite(place[:, 0]))
    if matched <= tried / 2:
        if np.count_nonzero(match(project(place[:, ::-1]))[0] != NO_MATCH) > 2 * matched:
            _poor_match(source, "'x' and 'y' seem to be swapped: x is the easting or longitude.")
        # Records for a whole country may be joined to one city's roads, so only those nearby are judged.
        low, high = shapely.total_bounds(lines).reshape(2, 2)
        nearby = np.count_nonzero(((points >= low - crashes.within) & (points <= high + crashes.within)).all(axis=1))
        if not nearby:
            _poor_match(source, f"None lies near the network, so 'crs' ({crashes.crs}) is probably not theirs.")
        if matched <= nearby / 3:
            _poor_match(
                source,
                f"Only {matched:,} of the {nearby:,} in its area are within {crashes.within:g} m of a line. Check "
                "'crs', raise 'within' if the lines are schematic, or choose these roads' records with 'where'.",
            )
    row = np.where(near == NO_MATCH, NO_MATCH, row_of(np.arange(len(near)), near))
    if (used := (row != NO_MATCH) & rows.live[row]).any():
        summary = np.quantile(distance[used], [0.5, 0.95, 1]).tolist()
        source.match_distances = dict(zip(("median", "p95", "largest"), summary, strict=True))
        low, high = points[used].min(axis=0) - crashes.within, points[used].max(axis=0) + crashes.within
        bounds, outside = shapely.bounds(lines), np.zeros(len(rows), int)
        outside[ranked] = ((bounds[:, :2] > high) | (bounds[:, 2:] < low)).any(axis=1)[line]
        if len(missed := _missed(source, outside, np.bincount(row[used], minlength=len(rows)))):
            _poor_match(
                source,
                f"{len(missed):,} rows, such as link '{source.ids[source.link[missed[0]]]}', lie outside the area that "
                "they cover, and would seem crash-free. Leave those roads out with 'where'.",
            )
    return row


def _outline(lines: Array) -> pd.DataFrame:
    """Each line's ends, bounds and length to a tenth of a metre, which are the same however it is drawn."""
    import shapely

    points, owner = shapely.get_coordinates(shapely.normalize(lines), return_index=True)
    first = run_starts(owner)
    ends = points[np.column_stack([first, np.append(first[1:], len(owner)) - 1])].round(1)
    ends = np.sort(ends @ [1, 1j], axis=1)
    outline = np.column_stack([ends.real, ends.imag, shapely.bounds(lines), shapely.length(lines)]).round(1)
    return pd.util.hash_pandas_object(pd.DataFrame(outline + 0.0), index=False).to_frame()


def _in_metres(lines: Array, lines_crs: str, points_crs: str | None) -> tuple[Array, Any]:
    """The lines in a system whose unit is a true metre, and a function that takes the records there."""
    import pyproj
    import shapely

    if not lines_crs:
        raise InputError("The lines' file does not state its coordinate system. Save it with one (a shapefile's .prj).")
    if not points_crs:
        raise InputError("Under 'crashes', set 'crs' to the coordinate system of 'x' and 'y', such as EPSG:4326.")

    def mover(origin: Any, target: Any) -> Any:
        transformer = pyproj.Transformer.from_crs(origin, target, always_xy=True)
        return lambda points: np.column_stack(transformer.transform(*points.T))

    with formats.reading("'crs', or the lines' coordinate system,", errors=(pyproj.exceptions.ProjError,)):
        crs = pyproj.CRS(lines_crs)
        stretched = re.search(r'METHOD\["(Popular|Mercator|Equidistant Cyl)', crs.to_wkt())
        if crs.is_projected and crs.axis_info[0].unit_conversion_factor == 1 and not stretched:
            return lines, mover(points_crs, crs)
        longitude, latitude = mover(crs, "OGC:CRS84")(np.median(shapely.bounds(lines)[:, :2], axis=0, keepdims=True))[0]
        local = pyproj.CRS(proj="aeqd", lon_0=longitude, lat_0=latitude, datum="WGS84")
        return shapely.transform(lines, mover(crs, local)), mover(points_crs, local)
