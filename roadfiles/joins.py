"""The two ways of giving each crash record its row: by route and position, and by coordinates."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from roadfiles import matching, misplaced
from roadfiles.doubts import NOT_ROADS, NOT_SELECTED, Doubt, in_use, leave_out, refuse, with_columns
from roadfiles.errors import InputError
from roadfiles.lines import NO_LINE, Lines, hilbert_distance
from roadfiles.matching import NO_MATCH, NOT_OURS, with_year
from roadfiles.misplaced import Fault
from roadfiles.routes import ELSEWHERE, UNNAMED
from roadfiles.settings import FileSettings, name_of
from roadfiles.text import Array, spelling_key


class Joined(NamedTuple):
    records: pd.DataFrame  # with `road_row`
    rows: pd.DataFrame
    faults: list[Fault]
    crs: tuple[str, str] | None = None


def join_records(
    records: pd.DataFrame,
    rows: pd.DataFrame,
    links: pd.DataFrame,
    lines: Lines | None,
    crs: str | None,
    settings: FileSettings,
) -> Joined:
    """The records with their rows, the rows with their counts, and what seems wrong with the match."""
    if "position" in records:
        join = _by_position(records, rows, settings)
    else:
        assert lines is not None
        join = _by_coordinates(records, rows, links, lines, crs, settings)
    matched = join.records[join.records["road_row"] >= 0].assign(collisions=True)
    counts: dict[str, Array] = {
        name: np.bincount(matched["road_row"][matched[name]], minlength=len(rows)).astype(kind)
        for name, kind in {"collisions": np.int32, "ksi": np.int32, "fatal": np.int16}.items()
        if name in matched
    }
    return join._replace(rows=with_columns(join.rows, counts))


def _by_position(records: pd.DataFrame, rows: pd.DataFrame, settings: FileSettings) -> Joined:
    assert settings.crashes is not None
    spans = rows[["from", "to"]].round(6).assign(group=with_year(rows["road"], rows["period"]))
    is_placed = (rows["route"].notna() & (spans["from"] < spans["to"])).to_numpy()
    rows = leave_out(rows, ~is_placed, "no route or position, so no crash could match")
    remedy = "A crash there could belong to either. Put the direction in 'route', or choose rows with 'where'."
    overlaps = rows.index.isin(matching.overlapping(spans[in_use(rows)]))
    doubt = Doubt(overlaps, "a stretch of route that another row also covers", remedy)
    refuse(rows, rows[["route", "to", "from"]], [doubt], settings)

    sought = records[in_use(records)]
    records = _without_unplaced(records, records["position"].isna() | (records["road"] == UNNAMED))
    points = pd.DataFrame({"group": with_year(records["road"], records["period"])})
    points["position"] = records["position"].where(in_use(records)).round(6)
    usable = is_placed & _are_roads(rows)
    records["road_row"] = matching.spanning_rows(points, spans[usable], in_use(rows)[usable])
    records = leave_out(records, records["road_row"].to_numpy() == NO_MATCH, "at a position that no row covers")

    unselected = spans[usable & (rows["reason"] == NOT_SELECTED)]
    middles = unselected[["group"]].assign(position=(unselected["from"] + unselected["to"]) / 2)
    shared = matching.spanning_rows(middles, spans[in_use(rows)], np.ones(in_use(rows).sum(), bool))
    name, unit = name_of(settings.crashes.columns["position"]), str(settings.length_unit)
    faults = [
        *misplaced.blanks(sought, "location"),
        *misplaced.blanks(sought, "route"),
        *misplaced.misspelt_routes(sought, rows),
        *misplaced.wrong_positions(records.loc[sought.index], rows[usable], name, unit),
        *_shared_with_unselected(records, shared, settings),
    ]
    return Joined(records, rows, faults)


def _by_coordinates(
    records: pd.DataFrame,
    rows: pd.DataFrame,
    links: pd.DataFrame,
    lines: Lines,
    crs: str | None,
    settings: FileSettings,
) -> Joined:
    assert settings.crashes is not None
    if not crs:
        raise InputError("Under 'crashes', set 'crs' to the coordinate system of 'x' and 'y', such as EPSG:4326.")
    rows = leave_out(rows, rows["line"].to_numpy() == NO_LINE, "no line, so no crash could match")
    if not in_use(rows).any():
        raise InputError("No row in use has a line, so crashes cannot be joined by coordinates.")
    # Ties go to a row in use, then to the longer link, then to the first id.
    ranked = np.lexsort((links["id_rank"].to_numpy()[rows["link"]], -rows["km"], ~in_use(rows)))
    ranked = ranked[(_are_roads(rows) & (rows["line"] != NO_LINE).to_numpy())[ranked]]
    ranked = rows[["line", "period", "road", "reason"]].take(ranked)
    shapes, metric = matching.in_metres(lines.take(np.arange(lines.count)), lines.crs)
    is_ours = np.bincount(ranked["line"], minlength=lines.count) > 0
    own, others = shapes.copy(), shapes[~is_ours]
    own[~is_ours] = None

    first = matching.first_with_same_line(ranked, own)
    is_twin = first != ranked.index
    rows = leave_out(
        rows, rows.index.isin(ranked.index[is_twin]), "a line that repeats another, so no crash could match"
    )
    rows["along"] = hilbert_distance(shapely.bounds(own).reshape(-1, 2, 2).mean(axis=1))[rows["line"]]
    roads = matching.RoadMap(ranked[~is_twin], shapely.STRtree(own), shapely.STRtree(others))

    records = records.copy(deep=False)
    records[["east", "north"]] = matching.moved(records[["x", "y"]].to_numpy(), crs, metric)
    sought = records[in_use(records)]
    records = _without_unplaced(records, records["x"].isna())
    found = roads.match(records[in_use(records)], settings.crashes.within)
    row = found["row"].reindex(records.index, fill_value=NO_MATCH).to_numpy()
    records = leave_out(records, row == NOT_OURS, "on a line that is not in the table")
    records = leave_out(records, row == NO_MATCH, "too far from any line")
    records = records.assign(road_row=row.clip(min=NO_MATCH), distance=found["distance"])

    shared = first[is_twin & (ranked["reason"] == NOT_SELECTED)]
    faults = [
        *misplaced.blanks(sought, "location"),
        *(misplaced.misspelt_routes(sought, rows) if "route" in sought else ()),
        *misplaced.wrong_distances(sought, roads, settings.crashes.within, (crs, metric)),
        *_shared_with_unselected(records, shared[in_use(rows)[shared]], settings),
    ]
    if not in_use(records).any():
        faults.append(Fault(0.25, "crs", f"None lies near the network, so 'crs' ({crs:.40}) is probably not theirs."))
    return Joined(records, rows, faults, (crs, metric))


def _are_roads(rows: pd.DataFrame) -> Array:
    """Rows that a crash can fall on. One that is left out still keeps its crashes off its neighbours."""
    return ~rows["reason"].isin(NOT_ROADS).to_numpy()


def _without_unplaced(records: pd.DataFrame, unplaced: pd.Series) -> pd.DataFrame:
    records = leave_out(records.copy(deep=False), unplaced.to_numpy(), "no location")
    return leave_out(records, records["road"].to_numpy() == ELSEWHERE, "on a route that is not in the table")


def _shared_with_unselected(records: pd.DataFrame, shared: Array, settings: FileSettings) -> Iterator[Fault]:
    """Where one direction of a road is selected, it would take the crashes of both. `shared` are such rows."""
    assert settings.crashes is not None
    matched = records["road_row"][records["road_row"] >= 0]
    theirs = settings.crashes.where
    is_mirrored = any(
        spelling_key(name) in map(spelling_key, theirs) or kept in theirs.values()
        for name, kept in settings.where.items()
    )
    if not is_mirrored and matched.isin(shared).sum() > len(matched) / 50:
        lines = "".join(f"\n        {name}: [{', '.join(kept)}]" for name, kept in settings.where.items())
        cause = "Rows that 'where' leaves out lie on the same stretches as rows in use, which would take their crashes."
        yield Fault(1, "where", f"{cause} Choose the records in the same way, under 'crashes':\n      where:{lines}")
