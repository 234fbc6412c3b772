"""Crash records joined to roads, against joins done the slow way."""

import json
import re
from collections import Counter
from itertools import pairwise

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from msgspec.structs import replace
from ruamel.yaml import YAML

from analysis import InputError
from analysis.network import load
from analysis.settings import load_settings, parse_settings
from benchmarks import false_stops
from roadfiles.matching import nearest_lines

YEARS = (2016, 2017)
EAST, NORTH = 400_000, 300_000
BY_POSITION = {"id": "ref", "year": "year", "severity": "harm", "route": "road", "position": "at"}
BY_POINT = {"id": "ref", "year": "year", "severity": "harm", "x": "x", "y": "y"}


def world(seed=0):
    """Three parallel routes 300 m apart, cut differently each year, with gaps, and casualties along them."""
    rng = np.random.default_rng(seed)
    rows = []
    for year in YEARS:
        for number in range(3):
            cuts = np.sort(rng.choice(60, 16, replace=False)) / 10
            rows += [(f"0{number}", year, *ends) for ends in pairwise(cuts) if rng.random() < 0.9]
    roads = pd.DataFrame(rows, columns=["route", "year", "from", "to"])
    aadt = rng.integers(1000, 9000, len(roads)) * (rng.random(len(roads)) < 0.9)
    roads = roads.assign(length=(roads.to - roads["from"]).round(1), aadt=aadt)
    north = NORTH + 300 * roads.route.astype(int)
    ends = np.column_stack([EAST + 1000 * roads["from"], north, EAST + 1000 * roads.to, north]).reshape(-1, 2, 2)
    crashes = pd.DataFrame({"ref": range(300), "year": [*YEARS] * 150, "at": rng.integers(120, size=300) / 20})
    number = rng.choice(4, 300, p=[0.32, 0.32, 0.32, 0.04])
    crashes = crashes.assign(road=[f"0{n}" for n in number], x=EAST + 1000 * crashes["at"] + 7)
    crashes["y"] = NORTH + 300 * number + rng.integers(-20, 20, 300)
    casualties = crashes.loc[crashes.index.repeat(rng.integers(1, 4, 300))].reset_index(drop=True)
    casualties["harm"] = rng.choice(["Fatal", "Serious", "Slight"], len(casualties), p=[0.05, 0.15, 0.8])
    return gpd.GeoDataFrame(roads, geometry=shapely.linestrings(ends), crs=27700), casualties


def join(roads, records, columns, settings=None, **crashes):
    records.to_csv("crashes.csv", index=False)
    given = {"data": "crashes.csv", "columns": columns, "crs": "EPSG:27700", "fatal": "fatal", "serious": "serious"}
    return load(parse_settings({"length_unit": "km", "crashes": given | crashes} | (settings or {}), "test"), roads)


def counted(network, column="collisions"):
    rows = network.positions().assign(year=network.frame["year"], count=network.frame[column]).query("count > 0")
    return dict(zip(zip(rows.route, rows.year, rows["from"], strict=True), rows["count"], strict=True))


def by_position(roads, crash):
    rows = roads[(roads.route == crash.road) & (roads.year == crash.year)]
    inside = rows[(rows["from"] <= crash.at) & (crash.at < rows.to)]
    return inside if len(inside) else rows[rows.to == crash.at]


def by_point(roads, crash):
    rows = roads[roads.year == crash.year]
    distance = shapely.distance(rows.geometry.array, shapely.Point(crash.x, crash.y))
    return rows[(distance == distance.min()) & (distance <= 50)]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("columns", "slowly"), [(BY_POSITION, by_position), (BY_POINT, by_point)])
def test_each_collision_is_counted_once_on_its_row_in_any_order(seed, columns, slowly):
    roads, casualties = world(seed)
    collisions, severe, unmatched, excluded = Counter(), Counter(), 0, 0
    worst = casualties.sort_values("harm").drop_duplicates("ref")
    for crash in worst.itertuples():
        rows = slowly(roads, crash)
        if rows.empty:
            unmatched += 1
        elif rows.aadt.iloc[0] == 0:
            excluded += 1
        else:
            key = (rows.route.iloc[0], crash.year, rows["from"].iloc[0])
            collisions[key] += 1
            severe[key] += crash.harm != "Slight"
    for shuffle in range(2):
        network = join(*(rows.sample(frac=1, random_state=shuffle) for rows in (roads, casualties)), columns)
        records = network.account.records
        assert (counted(network), counted(network, "ksi")) == (collisions, +severe)
        assert sum(records.values()) == len(casualties)
        assert records["used"] == network.account.collisions == 300 - unmatched - excluded
        assert records["on a row that is left out"] == network.account.collisions_excluded == excluded
        assert records["another record of the same collision"] == len(casualties) - 300


@pytest.mark.parametrize("within", [5, 400])
def test_the_nearest_line_is_the_one_that_every_distance_gives(within):
    rng = np.random.default_rng(1)
    lines = shapely.linestrings(rng.random((200, 1, 2)) * 5000 + rng.normal(0, 150, (200, 4, 2)).cumsum(axis=1))
    lines, points = np.append(lines, lines[:20]), rng.random((2000, 2)) * 5000
    every = shapely.distance(shapely.points(points)[:, None], lines).round(3)
    found, distance = nearest_lines(points, shapely.STRtree(lines), within)
    nearest = every.min(axis=1, keepdims=True)
    tied = every <= np.minimum(nearest + 0.5 * (nearest <= 5), within)
    assert found.tolist() == np.where(tied.any(axis=1), tied.argmax(axis=1), -1).tolist()
    assert distance[found >= 0] == pytest.approx(every.min(axis=1)[found >= 0])


@pytest.mark.parametrize("crs", [4326, 3857, "+proj=tmerc +lon_0=-2 +lat_0=52 +datum=WGS84 +units=ft"])
def test_distances_are_metres_whatever_the_coordinate_systems(crs):
    roads, casualties = world()
    points = gpd.points_from_xy(casualties.x, casualties.y, crs=27700).to_crs(4326)
    plain = join(roads, casualties, BY_POINT)
    moved = join(roads.to_crs(crs), casualties.assign(x=points.x, y=points.y), BY_POINT, crs="EPSG:4326")
    assert counted(moved) == counted(plain)
    assert moved.account.match_distances == pytest.approx(plain.account.match_distances, abs=0.1)
    assert plain.account.match_distances["median"] == pytest.approx(10, abs=2)


def test_a_record_goes_only_to_the_route_that_it_names():
    roads, casualties = world()
    network = join(roads, casualties.assign(y=NORTH), BY_POINT | {"route": "road"}, within=5000)
    by_route = network.positions().assign(n=network.frame["collisions"]).groupby("route").n.sum()
    assert by_route.min() > 50
    assert network.account.match_distances["largest"] >= 600


def test_rows_that_no_crash_could_reach_are_not_crash_free():
    roads, casualties = world()
    roads = roads.assign(link=roads.index.astype(str))
    twins = roads[:10].assign(link="twin " + roads.link[:10], geometry=roads[:10].reverse())
    later, lineless = roads[:5].assign(year=2018), roads[:3].assign(link=["x", "y", "z"], geometry=None)
    network = join(pd.concat([twins, roads, later, lineless]), casualties, BY_POINT)
    assert counted(network) == counted(join(roads, casualties, BY_POINT))
    assert network.account.rows == (roads.aadt > 0).sum()
    assert {"a year without crash records", "no line, so no crash could match"} < set(network.excluded().reason)


@pytest.mark.parametrize(
    "redraw",
    [
        lambda lines: lines.segmentize(70),
        lambda lines: lines.translate(0, 1e-4),
        lambda lines: lines.force_3d(12),
        lambda lines: [shapely.MultiLineString([line]) for line in lines],
    ],
)
def test_a_twin_is_found_however_it_is_drawn(redraw):
    roads, casualties = world()
    roads = roads.assign(link=roads.index.astype(str))
    twins = roads.assign(link="twin " + roads.link, geometry=redraw(roads.reverse()))
    assert counted(network := join(pd.concat([roads, twins]), casualties, BY_POINT)) == counted(
        join(roads, casualties, BY_POINT)
    )
    assert network.account.rows == (roads.aadt > 0).sum()


def test_an_id_that_means_blank_merges_nothing():
    roads, casualties = world()
    collisions = casualties.drop_duplicates("ref")
    unnamed = collisions.assign(
        ref=np.select([collisions.ref < 40, collisions.ref < 80], ["n/a", "9999"], collisions.ref.astype(str))
    )
    assert counted(join(roads, unnamed, BY_POINT, {"missing": 9999})) == counted(join(roads, collisions, BY_POINT))


@pytest.mark.parametrize("name", ["crashes.geojson", "crashes.gpkg", "crashes.parquet"])
def test_records_may_be_a_layer_of_points(name):
    roads, casualties = world()
    casualties.loc[casualties.ref < 3, "x"] = np.nan
    points = gpd.GeoSeries.from_xy(casualties.x, casualties.y, crs=27700).where(casualties.x.notna()).to_crs(4326)
    layer = gpd.GeoDataFrame(casualties[["ref", "year", "harm"]], geometry=points)
    layer.to_parquet(name) if name.endswith("parquet") else layer.to_file(name)
    network = join(roads, casualties, {"id": "ref", "year": "year", "severity": "harm"}, data=name, crs="")
    plain = join(roads, casualties, BY_POINT)
    assert (counted(network), network.account.records) == (counted(plain), plain.account.records)
    assert network.account.records["no location"] == 3


def test_a_crash_on_a_road_that_is_not_selected_stays_off_its_neighbours():
    roads, casualties = world()
    whole = counted(join(roads, casualties, BY_POINT, within=400))
    part = counted(join(roads, casualties, BY_POINT, {"where": {"route": "01"}}, within=400))
    assert part == {key: count for key, count in whole.items() if key[0] == "01"}


def test_ksi_can_be_the_outcome_and_a_table_without_years_takes_every_record():
    roads, casualties = world()
    network = join(roads, casualties, BY_POSITION, {"outcome": "ksi"})
    assert counted(network) == counted(join(roads, casualties, BY_POSITION), "ksi")
    assert network.account.records["used"] == network.account.collisions
    undated = roads.query("year == 2016").drop(columns="year")
    with pytest.raises(InputError, match=r"cover 2 years.*'years_per_row'"):
        join(undated, casualties, BY_POSITION)
    total = join(undated, casualties, BY_POSITION, {"years_per_row": 2}).account.collisions
    assert total == join(roads, casualties.assign(year=2016), BY_POSITION).account.collisions


@pytest.mark.parametrize(
    ("columns", "change", "crashes", "message"),
    [
        (BY_POINT | {"x": "y", "y": "x"}, {}, {}, "swapped"),
        (BY_POINT, {}, {"crs": "EPSG:32630"}, "'crs' .* is probably not"),
        (BY_POINT, {}, {"crs": "EPSG:4326"}, "'crs' .* is probably not"),
        (BY_POINT, {}, {"crs": "British"}, "'crs'.* cannot be read"),
        (BY_POINT, {}, {"crs": ""}, "set 'crs'"),
        (BY_POINT, {"y": lambda rows: rows.y + 120}, {}, "raise 'within'"),
        (BY_POSITION, {"road": lambda rows: "SR-" + rows.road}, {}, "spelt differently"),
        (BY_POSITION, {"road": lambda rows: rows.road.replace("02", "2")}, {}, "route '2' and the table '02'"),
        (BY_POSITION, {"at": lambda rows: rows["at"] * 1000}, {}, "'length_unit'"),
        (BY_POSITION, {"at": lambda rows: rows["at"] * 1.609}, {}, "seems to be in km"),
        (BY_POSITION, {"at": lambda rows: rows["at"] / 1.609}, {}, "seems to be in mi"),
        (
            BY_POSITION,
            {"road": lambda rows: rows.road.replace("02", "SR 02")},
            {},
            "route '02': 0 collisions.*have 'SR 02'",
        ),
        (BY_POSITION, {"road": lambda rows: rows.road.where(rows.ref < 150)}, {}, "have no route"),
        (BY_POSITION, {"at": lambda rows: rows["at"].where(rows.ref < 200, 999)}, {}, "If 999 means unknown"),
        (BY_POSITION, {"at": lambda rows: rows["at"].where(rows.ref < 200, 0)}, {}, "If 0 means unknown"),
        (BY_POINT, {"x": lambda rows: EAST + (rows.x - EAST) / 3}, {}, "from 2.1 to 5.9: no collision"),
        (BY_POINT, {"y": lambda rows: rows.y + 9000 * (rows.year == 2017)}, {}, "2017: 0 of its 150 records match"),
        (BY_POINT, {"x": lambda rows: rows.x.where(rows.ref < 150)}, {}, "50% have no location"),
        (BY_POINT, {"year": lambda rows: rows.year.where(rows.ref < 150)}, {}, "have no year"),
        (BY_POINT, {"ref": lambda rows: rows.ref % 100}, {}, "lies somewhere else"),
        ({"year": "year", "x": "x", "y": "y"}, {}, {}, "seem to be casualties"),
        ({"year": "year", "route": "road", "position": "at"}, {"Casualty ref": 1}, {}, "seem to be casualties"),
        (BY_POSITION, {}, {"serious": "Serious injury"}, "list the 'fatal' and 'serious' values"),
        (BY_POSITION, {"year": 2001}, {}, "No row .* is in a year"),
        (BY_POSITION, {}, {"fatal": 1, "serious": 2}, "list the 'fatal' and 'serious' values"),
        ({"year": "year", "x": "x"}, {}, {}, "must name"),
    ],
)
def test_a_poor_match_says_its_likely_cause(columns, change, crashes, message):
    roads, casualties = world()
    with pytest.raises(InputError, match=message):
        join(roads, casualties.assign(**change), columns, **crashes)


def test_rows_that_cover_the_same_stretch_are_refused():
    roads, casualties = world()
    roads = pd.concat([roads, roads.query("aadt > 0")[:1]]).assign(link=lambda rows: range(len(rows)))
    with pytest.raises(InputError, match="another row also covers"):
        join(roads, casualties, BY_POSITION)


def test_a_year_that_stops_early_is_not_taken_for_a_whole_one():
    roads, casualties = world()
    day = pd.to_datetime(casualties.year.astype(str)) + pd.to_timedelta(casualties.ref * 364 // 300, "D")
    casualties["date"] = day.dt.strftime("%d/%m/%Y")
    dated = {role: name for role, name in BY_POSITION.items() if role != "year"} | {"date": "date"}
    assert counted(join(roads, casualties, dated)) == counted(join(roads, casualties, BY_POSITION))
    with pytest.raises(InputError, match=r"(?s)only part of a year.*2017.* to 30 October"):
        join(roads, casualties[day < "2017-11-01"], dated)
    with pytest.raises(InputError, match=r"(?s)only part of a year.*2017.* gap of 9\d days"):
        join(roads, casualties[~day.between("2017-05-01", "2017-07-31")], dated)
    earlier = roads.query("year == 2016").assign(year=2005)
    with pytest.raises(InputError, match=r"(?s)only part of a year.*2005: it has 1 "):
        join(pd.concat([roads, earlier]), pd.concat([casualties, casualties[:1].assign(year=2005)]), BY_POSITION)
    half = casualties[day < "2017-07-01"]
    with pytest.raises(InputError, match=r"(?s)only part of a year.*2017: it has"):
        join(roads, half, BY_POSITION)
    assert join(roads, half, BY_POSITION, {"where": {"year": 2016}}).account.years == (2016,)
    assert join(roads, half, BY_POSITION, {"confirmed": 2017}).account.years == YEARS


def busy(seed=0, rate=4):
    """Four routes of thirty links over three years, and a record for each collision, with its day."""
    rng = np.random.default_rng(seed)
    keys = pd.MultiIndex.from_product([["R1", "R2", "R3", "R4"], range(30), [2016, 2017, 2018]])
    roads = keys.to_frame(index=False, name=["route", "from", "year"])
    roads = roads.assign(to=roads["from"] + 1, length=1, aadt=rng.integers(4000, 6000, len(roads)))
    north = NORTH + 1000 * roads.route.str[1].astype(int)
    ends = np.column_stack([EAST + 1000 * roads["from"], north, EAST + 1000 * roads.to, north]).reshape(-1, 2, 2)
    on = roads.assign(y=north).loc[roads.index.repeat(rng.poisson(rate, len(roads)))].reset_index(drop=True)
    crashes = pd.DataFrame({"ref": on.index, "year": on.year, "road": on.route, "y": on.y + rng.normal(0, 3, len(on))})
    crashes["at"] = on["from"] + rng.integers(1, 100, len(on)) / 100
    crashes["x"] = EAST + 1000 * crashes["at"]
    crashes["day"] = pd.to_datetime(on.year.astype(str)) + pd.to_timedelta(rng.integers(365, size=len(on)), "D")
    crashes["harm"] = rng.choice(["Fatal", "Serious", "Slight"], len(on), p=[0.05, 0.15, 0.8])
    return gpd.GeoDataFrame(roads, geometry=shapely.linestrings(ends), crs=27700), crashes


PLACE = {"route": "road", "position": "at"}
DATED, NAMED = PLACE | {"date": "day"}, BY_POINT | {"route": "road"}


def stop(*arguments, **crashes):
    """The message of a join that must stop, and the names that it offers for `confirmed`."""
    with pytest.raises(InputError) as refusal:
        join(*arguments, **crashes)
    message = str(refusal.value)
    return message, YAML(typ="base").load(message.rpartition("confirmed:")[2])


@pytest.mark.parametrize("kept", [["road", "at"], ["road", "at", "ref"]])
def test_a_file_counted_twice_stops_and_the_right_files_do_not(kept):
    roads, crashes = busy()
    crashes["at"] = crashes["at"].clip(upper=29.5).round(1)  # so that many true collisions are alike
    for year, own in crashes.groupby("year"):
        own[kept].to_csv(f"{year}.csv", index=False)
    files = {year: f"{year}.csv" for year in (2016, 2017, 2018)}
    assert join(roads, crashes, PLACE, data=files).account.collisions == len(crashes)
    crashes.query("year == 2017")[kept][::-1].to_csv("2018.csv", index=False)
    assert "2018.csv, row" in stop(roads, crashes, PLACE, {"confirmed": "crashes"}, data=files)[0]
    assert "copies" in stop(roads, pd.concat([crashes] * 2)[[*kept, "year"]], PLACE | {"year": "year"})[0]


def test_files_that_share_a_month_stop_unless_ids_tell_them_apart():
    roads, crashes = busy()
    crashes[crashes.day < "2017-07-01"].to_csv("early.csv", index=False)
    later, files = crashes[crashes.day >= "2017-06-01"], ["early.csv", "crashes.csv"]
    assert "copies" in stop(roads, later, DATED, data=files)[0]
    assert join(roads, later, DATED | {"id": "ref"}, data=files).account.collisions == len(crashes)


def test_a_few_bare_records_that_are_copies_stop():
    roads, crashes = busy()
    bare = crashes[["year", "x", "y"]]
    assert "copies" in stop(roads, pd.concat([bare, bare[::15]]), {"year": "year", "x": "x", "y": "y"})[0]


def test_casualties_that_differ_are_found_by_their_day_or_their_reference():
    roads, crashes = busy()
    casualties = pd.concat([crashes, crashes[::3].assign(harm="Slight")])
    assert "time and place" in stop(roads, casualties.drop(columns="ref"), DATED)[0]
    year, one_year = roads.query("year == 2016"), casualties.query("year == 2016").sort_values("ref")
    for columns, more in ((PLACE, {"Casualty ref": 1}), ({"x": "x", "y": "y"}, {})):
        bare = one_year.drop(columns=["ref", "day"]).assign(**more)
        assert "time and place" in stop(year, bare, columns | {"year": "year"})[0]
    assert 'id: "ref"' in stop(roads, pd.concat([crashes, crashes[:9].assign(harm="None")]), DATED)[0]


@pytest.mark.parametrize(
    ("columns", "lost", "sign"),
    [
        (BY_POSITION, "road == 'R2' and 10 < at < 25", "'R2' from 10 to 25: no collision"),
        (BY_POSITION, "road == 'R2' and year == 2017", "'R2' in 2017: 0 collisions"),
        (BY_POSITION, "year == 2017 and ref % 2 == 0", "2017: "),
        (BY_POINT, "road == 'R3'", "'R3': 0 collisions"),
        (BY_POINT, "at > 20", "no collision"),
    ],
)
def test_rows_that_the_records_miss_stop_until_they_are_confirmed_by_name(columns, lost, sign):
    roads, crashes = busy()
    crashes = crashes.query(f"not ({lost})")
    message, confirmed = stop(roads, crashes, columns, {"confirmed": "crashes"})
    assert sign in message
    assert join(roads, crashes, columns, {"confirmed": confirmed}).account.collisions == len(crashes)


def test_records_of_other_roads_and_of_the_rest_of_a_route_never_stop_a_run():
    roads, crashes = busy()
    corridor = roads.query("route == 'R1' and 5 <= `from` < 12")
    crashes = crashes[~crashes["at"].between(4.9, 5) & ~crashes["at"].between(12, 12.1)]  # within reach of its ends
    for columns in (BY_POSITION, BY_POINT, NAMED):
        assert join(corridor, crashes, columns).account.collisions == len(crashes.query("road == 'R1' and 5 < at < 12"))


def test_a_kind_of_crash_may_miss_a_route_but_a_chosen_area_may_not():
    roads, crashes = busy()
    crashes = crashes.assign(cycle=(crashes.road != "R1") & (crashes.ref % 2 == 0), county=crashes.road != "R1")
    assert join(roads, crashes, BY_POINT, where={"cycle": "True"}).account.collisions == crashes.cycle.sum()
    assert "'R1': 0 collisions" in stop(roads, crashes, BY_POINT, where={"county": "True"})[0]
    assert "'R1': 0 collisions" in stop(roads, crashes[crashes.county], BY_POINT, where={"cycle": "True"})[0]


@pytest.mark.parametrize("renamed", ["", "Suspected serious"])
def test_a_year_whose_severities_are_blank_or_renamed_stops(renamed):
    roads, crashes = busy()
    crashes.loc[(crashes.year == 2018) & (crashes.harm == "Serious"), "harm"] = renamed
    message, confirmed = stop(roads, crashes, BY_POSITION)
    assert ("2018: 0 serious" in message, renamed in message, confirmed) == (True, True, ["harm/2018"])


def test_the_empty_year_of_a_rare_outcome_is_kept_and_that_of_a_common_one_is_not():
    roads, crashes = busy()
    crashes = crashes.query("year != 2017")
    assert join(roads, crashes[::150], BY_POSITION).account.years == (2016, 2017, 2018)
    assert join(roads, crashes, BY_POSITION).account.years == (2016, 2018)


def test_a_reach_that_loses_half_the_crashes_stops_and_the_one_offered_does_not():
    roads, crashes = busy()
    crashes["y"] += np.random.default_rng(1).exponential(80, len(crashes)).clip(max=240) * (crashes.ref % 5 > 0)
    assert "within" in stop(roads, crashes, BY_POINT)[0]
    message, confirmed = stop(roads, crashes, NAMED)
    assert confirmed == ["crashes/within"]
    within = re.search(r"within: (\d+)", message)[1]
    assert join(roads, crashes, NAMED, within=within).account.collisions > 0.95 * len(crashes)


def test_other_streets_are_normal_until_the_reach_takes_them_in():
    roads, crashes = busy()
    streets = crashes.assign(
        ref=-1 - crashes.ref, y=crashes.y + np.linspace(60, 500, len(crashes))[crashes.ref * 7 % len(crashes)]
    )
    both = pd.concat([crashes, streets])
    assert join(roads, both, BY_POINT).account.collisions == len(crashes)
    assert "other streets" in stop(roads, both, BY_POINT, within=1000)[0]


@pytest.mark.parametrize("columns", [BY_POINT, NAMED])
def test_the_next_authoritys_crashes_stay_off_the_links_at_the_boundary(columns):
    roads, crashes = busy()
    roads["link"] = roads.route + "-" + roads["from"].astype(str)
    roads.drop_duplicates("link").to_file("lines.gpkg")
    ours, lines = pd.DataFrame(roads.query("to <= 15")), {"geometry": {"data": "lines.gpkg", "link": "link"}}
    network = join(ours.drop(columns="geometry"), crashes, columns, lines, within=1000)
    assert network.account.collisions == (crashes["at"] < 15).sum()


def test_one_direction_does_not_take_the_crashes_of_both():
    roads, crashes = busy()
    roads = pd.concat([roads.assign(way=way, link=way + roads.route + roads["from"].astype(str)) for way in "NS"])
    crashes["way"] = np.where(crashes.ref % 2, "N", "S")
    for columns in (BY_POSITION, BY_POINT):
        assert "way: [N]" in stop(roads, crashes, columns, {"where": {"way": "N"}})[0]
        network = join(roads, crashes, columns, {"where": {"way": "N"}}, where={"way": "N"})
        assert network.account.collisions == len(crashes) // 2


def test_rounding_does_not_choose_among_the_arms_of_a_junction():
    roads, crashes = busy()
    snapped = crashes.assign(x=crashes.x.round(-3), y=crashes.y.round(-3), date=crashes.day)
    moved = snapped.assign(x=snapped.x + np.where(snapped.ref % 2, 0.2, -0.2))
    assert counted(join(roads, moved, BY_POINT)) == counted(join(roads, snapped, BY_POINT))


def test_british_roads_are_named_by_codes_or_labels_and_the_toll_road_is_not_crash_free():
    roads, crashes = busy()
    roads["route"] = roads.route.map({"R1": "M6", "R2": "M6Toll", "R3": "A58M", "R4": "A14"})
    crashes["number"] = crashes.road.map({"R1": 6, "R2": 6, "R3": 58, "R4": 14})
    columns = BY_POINT | {"route": ["first_road_class", "number"]}
    for classes in ([1, 1, 2, 3], ["Motorway", "Motorway", "A(M)", "A"]):
        crashes["first_road_class"] = np.take(classes, crashes.road.str[1].astype(int) - 1)
        network = join(roads, crashes, columns, within=1500)
        assert network.account.collisions == (crashes.road != "R2").sum()
        assert set(network.excluded().reason) == {"a route that no crash record can name"}
        assert set(network.records.route) == {"M6", "A58(M)", "A14"}


@pytest.mark.parametrize(
    "write",
    [
        lambda day: day.dt.strftime("%m/%d/%Y 11:30 PM"),
        lambda day: day.dt.strftime("%d.%m.%Y"),
        lambda day: day.dt.strftime("%d-%b-%y"),
        lambda day: day.dt.strftime("%Y%m%d"),
        lambda day: day.dt.strftime("%Y-%m-01"),
        lambda day: (day - pd.Timestamp("1899-12-30")).dt.days + 0.75,
        lambda day: (day - pd.Timestamp("1970-01-01 10:00")) // pd.Timedelta(milliseconds=1),  # midnight in Brisbane
    ],
)
def test_dates_give_their_years_however_they_are_written(write):
    roads, crashes = busy()
    assert join(roads, crashes.assign(day=write(crashes.day)), DATED).records.year.tolist() == crashes.year.tolist()


def test_an_ambiguous_date_asks_for_its_format_and_a_bad_one_is_quoted():
    roads, crashes = busy()
    early = crashes.assign(day=crashes.day.dt.strftime("%y-%m-17"))
    with pytest.raises(InputError, match='date_format: "%y-%m-%d"'):
        join(roads, early, DATED)
    assert join(roads, early, DATED, date_format="%y-%m-%d").records.year.tolist() == crashes.year.tolist()
    with pytest.raises(InputError, match=r"(?s)not a date in 1 row.*row 2: day = 'soon'"):
        join(roads, crashes.assign(day=crashes.day.astype(str).mask(crashes.ref == 0, "soon")), DATED)


def test_years_may_run_from_april_to_march():
    roads, crashes = busy()
    later = crashes.assign(day=crashes.day + pd.DateOffset(months=3))
    financial = roads.assign(year=roads.year.map(lambda year: f"{year}/{year - 1999}"))
    assert counted(join(financial, later, DATED)) == counted(join(roads, crashes, DATED))
    longer = pd.concat([later, crashes[crashes.day < "2016-04-01"].assign(ref=-1 - crashes.ref)])
    with pytest.raises(InputError, match="first_month: 4"):
        join(financial, longer, DATED)
    assert counted(join(financial, longer, DATED, first_month=4)) == counted(join(roads, crashes, DATED))
    undated = roads.query("year == 2016").drop(columns="year")
    assert join(undated, later, DATED, {"years_per_row": 3}).account.collisions == len(crashes)


def test_the_table_of_records_describes_each_collision_by_all_its_casualties():
    roads, crashes = busy()
    drivers = crashes.assign(harm="Serious", user="Driver", dark="N")
    walkers = crashes[::10].assign(harm="Fatal", user="Pedestrian", dark="n/a")
    network = join(roads.query("route != 'R4'"), pd.concat([drivers, walkers]), BY_POINT, describe=["user", "dark"])
    collisions = network.records.query("is_collision")
    assert len(network.records) == len(drivers) + len(walkers)
    assert collisions.groupby(["describe:user", "describe:dark", "fatal", "ksi"]).size().to_dict() == {
        ("Driver", "N", False, True): len(drivers) - len(walkers),
        ("Pedestrian", "N", True, True): len(walkers),
    }
    used = collisions.query("status == 'used'")
    assert np.bincount(used.frame_row, minlength=len(network.frame)).tolist() == network.frame["collisions"].tolist()
    assert network.frame["fatal"].sum() == (walkers.road != "R4").sum()


def test_good_data_is_not_stopped():
    assert [message for _, message in false_stops.trials(9, seed=2, real=False) if message] == []


def test_montanas_posts_are_read_and_238_miles_without_records_stop(real_data):
    settings = load_settings(real_data / "montana-records.yml")
    account = load(settings).account
    assert (account.rows, account.collisions) == (1740, 15028)
    records = pd.read_csv(settings.crashes.data)
    records[(records.CORRIDOR != "C000090") | (records.REF_POINT < "316")].to_csv("part.csv", index=False)
    with pytest.raises(InputError, match=r"'C000090' from 31\d"):
        load(replace(settings, crashes=replace(settings.crashes, data="part.csv")))


def test_cambridgeshires_schematic_lines_need_the_route_and_a_long_reach(real_data):
    settings = load_settings(real_data / "cambridgeshire-programme.yml")
    assert load(settings).account.collisions == 4703
    unnamed = {role: name for role, name in settings.crashes.columns.items() if role != "route"}
    for change, cause in [({"within": 50}, "raise 'within'"), ({"columns": unnamed}, "other streets")]:
        with pytest.raises(InputError, match=cause):
            load(replace(settings, crashes=replace(settings.crashes, **change)))


def test_the_real_joins_give_the_known_counts(real_data):
    for name, answer in json.loads((real_data / "record-answers.json").read_text()).items():
        network = load(load_settings(real_data / f"{name}.yml"))
        account, records = network.account, Counter(network.account.records)
        assert answer == {
            "records": records.total() - records["not selected by 'where'"] - records["in a year that is not analysed"],
            "matched": records["used"] + records["on a row that is left out"],
            "rows": account.rows,
            "collisions": account.collisions,
            "zeros": account.zeros,
            "ksi": network.frame["ksi"].sum(),
        }
