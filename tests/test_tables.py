"""Tables of every ordinary shape, false counts, places, and rows to predict for."""

import json
import re
import sqlite3
import subprocess
import sys
import zipfile
from pathlib import Path

import geopandas as gpd
import networks
import numpy as np
import openpyxl
import pandas as pd
import pyogrio
import pytest
import shapely
import xlwt
from python_calamine import CalamineWorkbook
from ruamel.yaml import YAML

from analysis import InputError
from analysis.fingerprint import Run
from analysis.network import load
from analysis.settings import Settings, input_files, load_settings, parse_settings, portable, with_data
from analysis.simulate import simulate
from roadfiles import formats, values
from roadfiles.lines import hilbert_distance
from roadfiles.settings import COLLISIONS, LINKS

ROWS = networks.table(links=120, rate=1).drop(columns="truth")
PLAIN = ROWS[["link", "year", "collisions", "aadt", "length", "road_class"]]
NAMED = {name: name for name in PLAIN}


def settings_for(data, **given):
    settings = parse_settings({"length_unit": "km"} | given, "test")
    return settings if isinstance(data, pd.DataFrame) else with_data(settings, data)


def read(data, **given):
    return load(settings_for(data, **given), data if isinstance(data, pd.DataFrame) else None)


def saved(rows, name="roads.csv"):
    rows.to_csv(name, index=False)
    return name


def assert_plain(network):
    pd.testing.assert_frame_equal(network.frame.to_pandas(), read(PLAIN).frame.to_pandas(), check_like=True)


def test_several_files_are_one_table():
    for year, rows in PLAIN.groupby("year"):
        saved(rows[list(PLAIN)[::-1]] if year == 2013 else rows, f"roads-{year}.csv")
        rows.drop(columns="year").to_parquet(f"{year}.parquet")
    PLAIN.query("year == 2014").to_excel("last.xlsx", index=False)
    assert_plain(read("roads-*.csv"))
    assert_plain(read(["roads-2012.csv", "roads-2013.csv", "last.xlsx"]))
    assert_plain(read({year: f"{year}.parquet" for year in (2012, 2013, 2014)}))
    settings = settings_for("roads-*.csv")
    assert portable(settings).data == tuple(path.name for path in input_files(settings))
    assert len(input_files(settings)) == 3
    with pytest.raises(InputError, match="named twice"):
        read(["roads-*.csv", "roads-2012.csv"])
    saved(PLAIN.query("year == 2013").assign(aadt=["many"] + [500] * 119), "roads-2013.csv")
    with pytest.raises(InputError, match=r"roads-2013.csv, row 2: link = '1'"):
        read("roads-*.csv")


def test_a_wide_table_gives_a_row_for_each_year():
    wide = PLAIN.pivot(index=["link", "aadt", "length", "road_class"], columns="year", values="collisions")
    columns = {name: name for name in wide.index.names} | {"collisions": {year: f"C{year}" for year in wide}}
    wide = wide.add_prefix("C").reset_index()
    Path(saved(wide)).write_text(Path("roads.csv").read_text() + "\nTotal,,,,{},{},{}\n".format(*wide.sum()[-3:]))
    assert_plain(read("roads.csv", columns=columns))
    del columns["link"]
    assert set(read("roads.csv", columns=columns).ids.to_pylist()) == {f"row {row}" for row in range(2, 122)}


def test_an_id_may_be_made_of_several_columns():
    rows = PLAIN.assign(road=PLAIN.link // 10, link=PLAIN.link % 10)
    network = read(rows, columns=NAMED | {"link": ["road", "link"]})
    assert (network.account.links, network.account.rows) == (120, 360)
    assert "11 3" in network.ids.to_pylist()


def test_older_and_open_workbooks_are_read():
    PLAIN.to_excel("roads.ods", index=False)
    book = xlwt.Workbook()
    sheet = book.add_sheet("Roads")
    for at, value in np.ndenumerate(np.array([list(PLAIN), *PLAIN.to_numpy().tolist()], object)):
        sheet.write(*at, value)
    book.save("roads.xls")
    assert_plain(read("roads.ods"))
    assert_plain(read("roads.xls"))


@pytest.fixture
def cells_held(monkeypatch):
    """The size of the rectangle that calamine fills for each sheet, which is what a workbook costs."""
    sizes = []

    class Watched:
        def from_filelike(file):
            book = CalamineWorkbook.from_filelike(file)
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
            sizes.extend(sheet.height * sheet.width for sheet in sheets)
            return book

    monkeypatch.setattr(formats, "CalamineWorkbook", Watched)
    return sizes


def test_a_stray_far_cell_costs_nothing_and_a_merged_count_is_refused(cells_held):
    PLAIN.to_excel("roads.xlsx", index=False)
    book = openpyxl.load_workbook("roads.xlsx")
    book.active["XFD300"] = book.active["B1000000"] = book.create_sheet("Notes")["XFD1048576"] = "x"
    book.save("roads.xlsx")
    assert_plain(read("roads.xlsx"))
    assert sum(cells_held) == 361 * 6
    book.active.merge_cells("C5:C7")
    book.save("roads.xlsx")
    with pytest.raises(InputError, match=r"(?s)'collisions': a count merged over several rows in 3 rows.*row 5"):
        read("roads.xlsx")


def test_a_stray_far_cell_in_an_open_document_costs_nothing(cells_held):
    PLAIN.to_excel("plain.ods", index=False)
    stray = (
        b'<table:table-row table:number-rows-repeated="900000"><table:table-cell/></table:table-row><table:table-row>'
        b'<table:table-cell table:number-columns-repeated="16000"/><table:table-cell office:value-type="string">'
        b"<text:p>x</text:p></table:table-cell></table:table-row></table:table>"
    )
    with zipfile.ZipFile("plain.ods") as plain, zipfile.ZipFile("roads.ods", "w") as strayed:
        for member in plain.namelist():
            strayed.writestr(member, plain.read(member).replace(b"</table:table>", stray))
    assert_plain(read("roads.ods"))
    assert 361 * 6 <= sum(cells_held) < 50_000


def test_a_file_of_many_blocks_reads_as_a_small_one_does(monkeypatch):
    monkeypatch.setattr(formats, "_BLOCK_BYTES", 1000)
    text = PLAIN.to_csv(index=False).replace("\n61,2012", "\nPage two\n61,2012") + "Notes\n"
    Path("roads.csv").write_text("A title\n\n" + text)
    network = read("roads.csv")
    assert_plain(network)
    assert network.excluded()[["link", "row"]].to_numpy().tolist() == [["Page two", 184], ["Notes", 365]]


@pytest.mark.parametrize("block", [1000, 2**22])
def test_a_word_for_unknown_is_blank_in_a_file_of_any_size(block, monkeypatch):
    monkeypatch.setattr(formats, "_BLOCK_BYTES", block)
    saved(PLAIN.assign(aadt=[*(PLAIN.aadt[:-1] + 0.25), "Unknown"]))
    assert read("roads.csv", missing=["unknown"]).account.rows == 359
    with pytest.raises(InputError, match=r"(?s)not a number.*missing: \[Unknown\].*row 361"):
        read("roads.csv")


def test_each_file_has_its_own_decimal_mark_and_files_may_share_a_name():
    for folder, rows, style in (("a", PLAIN[:200], {"sep": ";", "decimal": ","}), ("b", PLAIN[200:], {})):
        Path(folder).mkdir()
        rows.to_csv(f"{folder}/roads.csv", index=False, **style)
    assert_plain(read("*/roads.csv"))


def test_a_users_columns_may_be_called_as_ours_are():
    rows = PLAIN.assign(row=PLAIN.link % 7, file="x", reason="y")
    network = read(saved(rows), covariates=["row"], labels=["file", "row"], where={"reason": "y"})
    assert network.frame["covariate:row"].sum() == rows.row.sum()
    assert network.labels(np.array([network.ids.to_pylist().index("9")])).to_numpy().tolist() == [["x", "2"]]


def test_every_row_left_out_is_listed_under_its_spreadsheet_number():
    rows = PLAIN.astype(object)
    rows.loc[3, "aadt"], rows.loc[7, "collisions"] = 0, None
    network = read(saved(rows), where={"year": [2012, 2013]})
    listed = network.excluded().set_index("row")
    assert listed.loc[5].tolist() == ["2", 2012, "no positive AADT", PLAIN.collisions[3]]
    assert listed.loc[9, "reason"] == "no collision count"
    assert listed[listed.year == 2014].index.tolist() == list(range(4, 362, 3))
    assert len(listed) == network.account.rows_excluded == 360 - network.account.rows
    assert listed.collisions.sum() + network.account.collisions == rows.collisions.sum()
    with pytest.raises(InputError, match="Did you mean 'Motorway'"):
        read(PLAIN, where={"road_class": "Motorwy"})


def test_a_label_alone_never_drops_a_row():
    rows = PLAIN.astype({"link": str}).replace({"link": {"7": "Total Road"}, "road_class": {"B Road": "Total"}})
    network = read(saved(rows.assign(access=["Total", "Partial", "None"] * 120)), covariates=["access"])
    assert (network.account.rows, network.account.collisions) == (360, PLAIN.collisions.sum())


def test_a_sum_that_could_be_a_road_stops_the_run_by_name():
    extra = pd.DataFrame([["Ring road", 2014, PLAIN.collisions.sum(), 4000, 1.5, "A Road"]], columns=list(PLAIN))
    path = saved(pd.concat([PLAIN, extra]))
    with pytest.raises(InputError, match=r"(?s)looks like a total.*row 362: link = 'Ring road'"):
        read(path)
    assert read(path, confirmed=["collisions"]).account.rows == 361
    assert_plain(read(path, where={"link": list(range(1, 121))}))
    with pytest.raises(InputError, match="link = 'Total'"):
        read(saved(pd.concat([PLAIN, extra.assign(link="Total", collisions=30)])))


def test_nested_subtotals_without_ids_are_found_by_their_sums():
    def with_total(rows, parts):
        return pd.concat([*parts, rows[["collisions", "aadt", "length"]].sum().to_frame().T])

    rows = PLAIN[["collisions", "aadt", "length"]]
    halves = [
        with_total(h, [with_total(h[n : n + 6], [h[n : n + 6]]) for n in range(0, 180, 6)])
        for h in (rows[:180], rows[180:])
    ]
    account = read(saved(with_total(rows, halves))).account
    assert (account.rows, account.collisions, account.rows_excluded) == (360, rows.collisions.sum(), 63)


ROADS = PLAIN.query("year == 2012").drop(columns="year").astype({"link": str}).reset_index(drop=True)
SUBTOTALS = ROADS.groupby(ROADS.index % 8).agg({"collisions": "sum", "aadt": "mean", "length": "sum"})


def summary(link, rows, **change):
    figures = {"collisions": rows.collisions.sum(), "aadt": rows.aadt.mean(), "length": rows.length.sum()}
    return pd.DataFrame([{"link": link, "road_class": "A Road"} | figures | change])


@pytest.mark.parametrize(
    "parts",
    [
        [ROADS[:50], summary("East subtotal", ROADS[35:50]), ROADS[50:]],
        [ROADS[:35], summary("East subtotal", ROADS[35:50]), ROADS[35:]],
        [ROADS[:9], SUBTOTALS.assign(link=[f"Area {n} total" for n in range(8)], road_class="A Road"), ROADS[9:]],
        [ROADS, SUBTOTALS],
    ],
)
def test_subtotals_that_are_plainly_no_road_are_left_out_wherever_they_stand(parts):
    account = read(saved(pd.concat(parts))).account
    assert (account.rows, account.collisions) == (120, ROADS.collisions.sum())


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "extra",
    [
        SUBTOTALS.assign(link=[f"Area {n}" for n in range(8)], road_class="A Road"),
        summary("County", ROADS[2:]),
        summary("Average", ROADS, collisions=2, length=1.1),
    ],
)
def test_summary_rows_that_could_be_roads_stop_the_run(extra, step):
    with pytest.raises(InputError, match=rf"looks like a total of other rows in {len(extra)} row"):
        read(saved(pd.concat([ROADS, extra][::step])))


def test_a_word_that_every_id_has_marks_no_total():
    rows = ROADS[:12].assign(link="Network " + ROADS.link, collisions=[90, *range(11)])
    assert read(rows).account.rows == 12


def test_nothing_is_read_twice():
    saved(ROADS.drop(columns="link"), "roads (1).csv")
    saved(ROADS.drop(columns="link"))
    with pytest.raises(InputError, match="are the same"):
        read("roads*.csv")
    with pytest.raises(InputError, match="one column for two years"):
        read(ROADS, columns={"aadt": "aadt", "length": "length", "collisions": {1: "collisions", 2: "collisions"}})


@pytest.mark.parametrize("form", ["{}/{}*", "{}-{} [note 2]", "{}/{} (p)"])
def test_a_year_may_carry_a_footnotes_mark(form):
    assert_plain(read(saved(PLAIN.assign(year=[form.format(year, year + 1) for year in PLAIN.year]))))


@pytest.mark.parametrize("rate", [0.1, 2, 30])
def test_honest_tables_are_not_refused(rate):
    for seed in range(25):
        rows = networks.table(seed, links=150, years=1 + seed % 3, rate=rate, lasting=1.0).round({"length": 1})
        rows = rows.assign(length=rows.length + 0.1, exposure=rows.aadt * rows.length, trend=rows.link % 3 - 1)
        assert read(rows, covariates=["exposure", "speed_limit", "trend"]).account.rows == len(rows)
        assert read(rows.sort_values("length")).account.rows == len(rows)


@pytest.mark.parametrize(
    ("column", "code"),
    [
        *(("aadt", code) for code in (999999, 9999, 777777)),
        *(("length", code) for code in (99.9, 999, 888)),
        *(("collisions", code) for code in (99, 9999, 255, 32767)),
    ],
)
def test_a_code_for_unknown_stops_the_run_until_it_is_declared(column, code):
    rows = PLAIN.astype({column: float})
    rows.loc[10:39, column] = code
    with pytest.raises(InputError, match=rf"(?s)'{column}': {code}, .* 30 rows.*missing: \[{code}.*row 12:"):
        read(saved(rows))
    account = read("roads.csv", missing=[code]).account
    assert (account.rows, account.collisions) == (330, PLAIN.drop(range(10, 40)).collisions.sum())


@pytest.mark.parametrize(
    ("change", "given", "message"),
    [
        ({"aadt": PLAIN.aadt / 1000}, {}, "in thousands"),
        ({"aadt": PLAIN.aadt // 100}, {}, "in thousands"),
        ({"aadt": np.log(PLAIN.aadt)}, {}, "a logarithm"),
        ({"length": np.log(PLAIN.length)}, {}, "logarithms"),
        ({"limit": [30, 60, 99] * 120}, {"covariates": ["limit"]}, "'limit': 99"),
        ({"lanes": [2, 4, -1] * 120}, {"covariates": ["lanes"]}, "'lanes': a negative value"),
        ({"x": PLAIN.collisions / 5}, {"covariates": ["x"]}, "'x' seems derived"),
        ({"x": PLAIN.collisions / PLAIN.aadt / PLAIN.length}, {"covariates": ["x"]}, "'x' seems derived"),
        ({"x": PLAIN.groupby("link").collisions.transform("mean")}, {"covariates": ["x"]}, "'x' seems derived"),
        ({"x": np.where(PLAIN.collisions > 0, "wet", None)}, {"covariates": ["x"]}, "'x' seems derived"),
        ({"x": np.where(PLAIN.collisions > 2, "high", "low")}, {"covariates": ["x"]}, "'x' seems derived"),
        ({"speed_limit": [30, 60, 88] * 120}, {}, "'speed_limit': 88"),
        ({"speed_limit": [50, 80, 100] * 120}, {"speed_unit": "mph"}, "Check 'speed_unit'"),
        ({"log_seg": np.log1p(PLAIN.length)}, {"columns": NAMED | {"length": "log_seg"}}, "logarithms"),
        ({"aadt": PLAIN.aadt / np.where(PLAIN.year == 2013, 1000, 1)}, {}, "in 2013 under a hundredth"),
        ({"collisions": PLAIN.collisions * (PLAIN.year < 2014)}, {}, "a year of only zeros in 120 rows"),
        ({"collisions": PLAIN.groupby("link").collisions.transform("sum")}, {}, "same in all its years"),
        ({"collisions": PLAIN.collisions.mask((PLAIN.collisions == 0) & (PLAIN.link > 20))}, {}, "'blank_counts'"),
        ({"month": 3}, {"columns": NAMED | {"link": ""}}, "months"),
        ({"year": [f"2019-{n % 12 + 1:02}-01" for n in range(360)]}, {"columns": NAMED | {"link": ""}}, "months"),
    ],
)
def test_false_values_stop_the_run(change, given, message):
    with pytest.raises(InputError, match=message):
        read(saved(PLAIN.assign(**change)), **given)


@pytest.mark.parametrize("blank", ["", "-"])
@pytest.mark.parametrize("column", ["collisions", "serious"])
def test_blanks_that_stand_for_zeros_are_asked_about(column, blank):
    path = saved(ROWS.astype({column: object}).replace({column: {0: blank}}))
    with pytest.raises(InputError, match=f"'{column}': a blank or a dash.*'blank_counts'"):
        read(path)
    pd.testing.assert_frame_equal(read(path, blank_counts="zero").frame.to_pandas(), read(ROWS).frame.to_pandas())
    kept = (ROWS.collisions > 0).sum() if column == "collisions" else 360
    assert read(path, blank_counts="unknown").account.rows == kept


def test_quiet_roads_with_few_collisions_are_read():
    assert read(PLAIN.assign(aadt=PLAIN.aadt / 120, collisions=PLAIN.collisions // 5)).account.rows == 360


def test_the_outcome_may_be_ksi_and_serious_counts_may_be_adjusted():
    account = read(ROWS, outcome="ksi").account
    assert (account.outcome, account.collisions) == ("ksi", (ROWS.fatal + ROWS.serious).sum())
    adjusted = ROWS.assign(serious=ROWS.serious * 0.75)
    assert read(adjusted).frame["ksi"].sum() == (adjusted.fatal + adjusted.serious).sum()
    for rows, message in ((adjusted, "whole counts"), (PLAIN, "needs the fatal and the serious")):
        with pytest.raises(InputError, match=message):
            read(rows, outcome="ksi")


def test_codes_may_be_categories_and_a_constant_covariate_is_named():
    network = read(PLAIN.assign(district=PLAIN.link % 3 * 10, flat=7), categories=["district"], covariates=["flat"])
    assert network.frame.levels["covariate:district"] == ("0", "10", "20")
    assert network.account.constant == ("flat",)


def test_a_stage2_year_without_collisions_is_unknown_and_rows_can_be_chosen():
    folder = networks.stage2(Path("data"), ROWS.astype({"link": str}))
    networks.rewrite(folder / COLLISIONS, lambda rows: rows.query("year != 2013"))
    networks.rewrite(folder / LINKS, lambda rows: rows.query("link_id != '9'"))
    network = read(folder, where={"speed_limit_mph_effective": [30, 50]}, labels=["road_classification"])
    kept = ROWS.query("year != 2013 and speed_limit != 70 and link != 9")
    assert (network.account.rows, network.account.collisions) == (len(kept), kept.collisions.sum())
    assert network.excluded().query("link == '9' and reason.str.contains('link file')").row.tolist() == [25, 26, 27]
    assert network.account.rows + network.account.rows_excluded == 360
    assert set(network.labels(network.frame["link"]).road_classification) == {"A Road", "B Road"}
    assert network.along() is network.positions() is network.lines(np.arange(2)) is None


def test_positions_make_the_id_and_order_the_links():
    rows = PLAIN.assign(route=np.where(PLAIN.link > 60, "01", "02"), to=PLAIN.link % 61 / 10, name=PLAIN.year)
    rows = rows.assign(**{"from": rows.to + 0.1}).drop(columns="link").sample(frac=1, random_state=0)
    network = read(saved(rows), labels=["name"])
    in_order = network.labels(np.argsort(network.along()))
    assert in_order.route.tolist() == ["01"] * 60 + ["02"] * 60
    assert in_order["from"].tolist() == pytest.approx([*np.arange(60) / 10, *np.arange(1, 61) / 10])
    assert set(in_order.name) == {"2014"}
    assert network.positions().link.tolist() == network.frame["link"].tolist()


def mapped():
    rows = PLAIN.query("year == 2012").drop(columns="year").reset_index(drop=True)
    lines = [shapely.LineString([(4e5 + n, 3e5), (4e5 + n, 3e5 + 9)]) for n in rows.link]
    lines[:2] = None, shapely.LineString()
    return gpd.GeoDataFrame(rows, geometry=lines, crs=27700)


@pytest.mark.parametrize("name", ["roads.gpkg", "roads.geojson", "roads.shp", "roads.shp.zip", "roads.parquet", None])
def test_lines_come_from_the_table_or_from_another_file(name):
    shapes = mapped()
    if name:
        shapes.to_parquet(name) if name.endswith("parquet") else shapes.to_file(name)
    beside = [read(PLAIN, geometry={"data": name, "link": "link"})] if name else []
    for network in (read(name or shapes), *beside):
        links = np.array([network.ids.to_pylist().index(link) for link in ("50", "1", "3", "2")])
        lines, crs = network.lines(links)
        assert [line and line.bounds[0] - 4e5 for line in lines] == [50, None, 3, None]
        assert gpd.GeoSeries(lines, crs=crs).crs.to_epsg() == 27700
        assert (network.account.has_lines, network.account.bad_lines) == (True, 2)
        assert sorted(network.along()[links[[1, 3]]]) == [118, 119]


def test_a_links_several_shapes_are_its_parts_and_ids_that_match_none_are_refused():
    mapped().assign(link=lambda rows: rows.link // 2).to_file("parts.gpkg")
    network = read(PLAIN, geometry={"data": "parts.gpkg", "link": "link"})
    assert network.lines(np.array([network.ids.to_pylist().index("5")]))[0][0].length == 18
    with pytest.raises(InputError, match="No link has a line"):
        read(PLAIN, geometry={"data": "parts.gpkg", "link": "road_class"})


def test_the_curve_steps_from_each_square_to_a_neighbour():
    squares = np.indices((16, 16)).reshape(2, -1).T.astype(float)
    assert (abs(np.diff(squares[np.argsort(hilbert_distance(squares))], axis=0)).sum(axis=1) == 1).all()


def test_simulated_routes_are_chains_of_links_whose_lines_are_read_only_when_asked_for(monkeypatch):
    simulate(Path("network"), 0.002)
    with monkeypatch.context() as patch:
        patch.delattr(shapely, "from_wkb")
        network = read("network")
        order = np.argsort(network.along())
    positions, (lines, crs) = network.positions().take(order), network.lines(order)
    joined = (positions.route == positions.route.shift(-1)).to_numpy()[:-1]
    ends = shapely.get_coordinates(lines).reshape(-1, 2, 2)
    assert ends[:-1, 1][joined] == pytest.approx(ends[1:, 0][joined], abs=1e-6)
    assert positions.to[:-1][joined].tolist() == pytest.approx(positions["from"][1:][joined].tolist(), abs=1e-3)
    metres = gpd.GeoSeries(lines, crs=crs).to_crs(32626).length
    assert metres.tolist() == pytest.approx((1000 * (positions.to - positions["from"])).tolist(), rel=0.02)


def test_new_rows_are_coded_as_the_fitted_ones():
    rows = PLAIN.assign(year=PLAIN.year + 7, width=np.where(PLAIN.link < 5, np.nan, PLAIN.link % 7), lit=PLAIN.link % 2)
    given = {"covariates": ["width", "lit"], "length_unit": "mi"}
    network, settings = read(rows, **given), settings_for(rows, **given)
    fitted = network.frame.to_pandas().assign(
        link=lambda f: network.ids.take(f.link.to_numpy()).to_pandas().astype(int)
    )
    fitted = fitted.sort_values(["link", "year"], ignore_index=True).drop(columns=["link", "collisions"])
    new = rows.drop(columns=["link", "collisions"]).assign(road_class=rows.road_class.str.upper(), note="007")
    for part in (slice(None), slice(0, 1)):
        frame, own, _ = network.new_rows(saved(new[part]), settings)
        pd.testing.assert_frame_equal(frame.to_pandas()[list(fitted)], fitted[part], check_dtype=False)
        assert (list(own), set(own.note), frame.collisions) == (list(new), {"007"}, 0)
    for change, message in (({"road_class": "Motorwy"}, "Did you mean 'Motorway'"), ({"aadt": 0}, "'aadt': no pos")):
        with pytest.raises(InputError, match=message):
            network.new_rows(new.assign(**change), settings)
    with pytest.raises(InputError, match="a row for each link and year"):
        network.new_rows(new.drop(columns="year"), settings)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"family": "nb2"}, "Did you mean 'nb'"),
        ({"published_ranks": 5001}, "published_ranks"),
        ({"crashes": {"data": "a.csv", "witin": 5}}, "Did you mean 'within'"),
        ({"columns": {"length": ["a", "b"]}}, "several columns"),
    ],
)
def test_bad_settings_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        parse_settings(given, "test")
    assert parse_settings({}, "test") == Settings()


def test_real_tables_load_whole_and_their_disguised_outcomes_are_refused(real_data):
    for name, answer in json.loads((real_data / "answers.json").read_text()).items():
        account = load(load_settings(real_data / f"{name}.yml")).account
        assert (account.rows, account.collisions) == (answer["rows"], answer["collisions"])
    columns = load_settings(real_data / "montana.yml").columns
    for name in ("AVG_CRASHES", "PER_100M_VMT"):
        with pytest.raises(InputError, match=f"'{name}' seems derived"):
            read(real_data / "montana.csv", columns=columns, length_unit="mi", covariates=[name])


def pasted(error, key):
    """The settings line that a stop prints."""
    return YAML(typ="base").load(re.search(rf"(?m)^    {key}: .*", str(error.value))[0])


def test_a_confirmation_waives_only_the_doubt_that_it_names():
    rows = PLAIN.assign(aadt=[99999] * 9 + [999999] * 9 + PLAIN.aadt[18:].clip(upper=20000).tolist())
    given = {}
    for problem in ("99999, which", "999999, which", "over 900,000"):
        with pytest.raises(InputError, match=problem) as error:
            read(rows, **given)
        given = pasted(error, "confirmed")
    assert read(rows, **given).account.rows == read(rows, confirmed=["aadt"]).account.rows == 360


def test_a_name_alone_does_not_bar_a_covariate():
    rows = PLAIN.assign(pct_urban=PLAIN.link % 11 / 10)
    with pytest.raises(InputError, match="usually derived") as error:
        read(rows, covariates=["pct_urban"])
    given = {"covariates": ["pct_urban"]} | pasted(error, "confirmed")
    assert read(rows, **given).frame.varies("covariate:pct_urban")
    with pytest.raises(InputError, match="seems derived"):
        read(rows.assign(pct_urban=PLAIN.collisions / 20), **given)


@pytest.mark.parametrize(("count", "aadt", "is_true"), [(88, 5000, True), (99, 400_000, True), (99, 5000, False)])
def test_one_large_count_is_a_code_only_if_its_road_cannot_explain_it(count, aadt, is_true):
    road = pd.DataFrame([["Ring road", count, aadt, 1.5, "A Road"]], columns=list(ROADS))
    rows = pd.concat([ROADS[:60], road, ROADS[60:]])
    if is_true:
        assert read(rows).account.collisions == ROADS.collisions.sum() + count
    else:
        with pytest.raises(InputError, match="stands apart"):
            read(rows)


def test_a_where_value_that_no_row_has_stops_the_run_if_rows_are_lost():
    where = {"road_class": ["A Road", "Motor-way"]}
    with pytest.raises(InputError, match=r"lists 'Motor-way'.*Did you mean 'Motorway'") as error:
        read(PLAIN, where=where)
    assert read(PLAIN, where=where, **pasted(error, "confirmed")).frame.levels["road_class"] == ("A Road",)
    assert_plain(read(PLAIN, where={"year": range(2010, 2020)}))


@pytest.mark.parametrize(
    ("text", "unit", "position"),
    [
        ("113+0.887", "mi", 113.887),
        ("004+1.250", "km", 5.25),
        ("12+050", "km", 12.05),
        ("km 12+050,5", "km", 12.0505),
        ("12+050", "m", 12050),
        ("12+50.25", "ft", 1250.25),
        ("12+050", "mi", np.inf),
        ("7.5", "mi", 7.5),
    ],
)
def test_positions_may_be_posts_with_offsets_or_chainage(text, unit, position):
    assert values.positions(pd.Series([text], dtype="category"), unit)[0] == pytest.approx(position)


def test_mileposts_rounded_differently_each_year_are_one_link_and_near_ones_in_one_year_are_two():
    rows = networks.placed(PLAIN.assign(length=PLAIN.length.mask(PLAIN.link == 7, 0.012))).drop(columns="link")
    for year, places in ((2012, 2), (2013, 3)):
        rows.loc[rows.year == year, ["from", "to"]] = rows[["from", "to"]].round(places)
    assert read(saved(rows)).account.links == 120
    both_ways = pd.concat([rows.assign(way="N"), rows.assign(way="S")])
    assert read(both_ways, where={"way": "N"}).account.links == 120
    short = networks.placed(PLAIN.assign(length=PLAIN.length.mask(PLAIN.link == 7, 0.001))).drop(columns="link")
    assert read(short).account.links == 120


def test_a_route_called_na_is_blank():
    rows = networks.placed(PLAIN).replace({"route": {"R1": "NA"}})
    assert set(read(saved(rows)).labels(np.arange(120)).route.dropna()) == {"R0", "R2"}


def drawn(rows=ROADS):
    """Each line is as long as its row says."""
    lines = [shapely.LineString([(4e5, y), (4e5 + 1000 * km, y)]) for y, km in enumerate(rows.length, 300_000)]
    return gpd.GeoDataFrame(rows, geometry=lines, crs=27700)


@pytest.mark.parametrize("crs", [27700, 4326, 3857])
def test_lengths_come_from_the_lines_whatever_their_coordinates(crs):
    shapes = drawn().to_crs(crs).drop(columns="length")
    network = load(Settings(), shapes)
    assert network.frame["log_km"] == pytest.approx(read(ROADS).frame["log_km"], abs=0.001)
    assert network.new_rows(shapes, Settings())[0]["log_km"] == pytest.approx(np.log(ROADS.length), abs=0.001)


def test_a_length_unit_that_the_lines_contradict_stops_the_run():
    with pytest.raises(InputError, match=r"1\.61 times those of the lines") as error:
        read(drawn(), length_unit="mi")
    assert read(drawn(), **pasted(error, "length_unit")).account.rows == 120
    with pytest.raises(InputError, match="remove 'length'"):
        read(drawn().assign(length=ROADS.length * 1.2))
    assert read(drawn().assign(length=ROADS.length * np.linspace(1, 1.4, 120))).account.rows == 120


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_yearly_shapefiles_are_read_without_their_cpg_or_prj(encoding):
    for year, rows in PLAIN.groupby("year"):
        drawn(rows).assign(name="Rue du Café").to_file(f"{year}.shp", encoding=encoding)
        Path(f"{year}.cpg").unlink()
        Path(f"{year}.prj").unlink()
    network = read("*.shp", labels=["name"])
    assert_plain(network)
    assert set(network.labels(np.arange(120)).name) == {"Rue du Café"}
    assert network.lines(np.arange(2)) is None and len(network.along()) == 120


def test_curves_are_lines_and_a_geopackages_key_is_a_column():
    arc = np.array([(1, 8, 3, [4e5, 3e5, 4e5 + 500, 3e5 + 500, 4e5 + 1000, 3e5])], "u1, <u4, <u4, (6,)<f8").tobytes()
    fields = [ROADS.collisions.to_numpy(), ROADS.aadt.to_numpy()]
    arcs = np.array([arc] * 120, object)
    pyogrio.raw.write("a.gpkg", arcs, fields, ["n", "aadt"], geometry_type="Unknown", crs="EPSG:27700")
    network = read("a.gpkg", columns={"link": "fid", "collisions": "n", "aadt": "aadt"})
    assert np.exp(network.frame["log_km"]) == pytest.approx(np.pi / 2, rel=0.002)
    assert network.ids.to_pylist() == [str(key) for key in range(1, 121)]


@pytest.mark.parametrize("parts", [1, 2])
def test_geoarrow_lines_read_as_binary_ones_do(parts):
    shapes = mapped()
    if parts == 2:
        shapes.loc[5, "geometry"] = shapely.MultiLineString([[(0, 0), (1, 1)], [(2, 2), (4, 6)]])
    shapes.to_parquet("arrow.parquet", geometry_encoding="geoarrow", write_covering_bbox=True)
    ours, theirs = read("arrow.parquet"), read(shapes)
    np.testing.assert_array_equal(ours.centres()[0], theirs.centres()[0])
    assert ours.centres()[0][ours.ids.to_pylist().index("6")].tolist() == [[400006, 300004.5], [2, 3]][parts - 1]
    assert (ours.account.bad_lines, len(ours.new_rows("arrow.parquet", Settings())[0])) == (2, 120)


def test_the_run_follows_every_file_that_decides_a_count():
    drawn().to_file("roads.shp")
    for part in list(Path().glob("roads.*")):
        part.rename(part.name.upper())
    drawn().to_file("roads.gpkg")
    Path("schemes.csv").write_text("link,year\n1,2013\n")

    def runs():
        return [Run(settings_for(name, treated="schemes.csv")).id for name in ("ROADS.SHP", "roads.gpkg")]

    first = runs()
    Path("ROADS.DBF").write_bytes(Path("ROADS.DBF").read_bytes().replace(b"Motorway", b"Highway "))
    editor = sqlite3.connect("roads.gpkg", isolation_level=None)
    editor.executescript("PRAGMA journal_mode = WAL; DELETE FROM roads WHERE fid = 1")
    second = runs()
    editor.execute("DELETE FROM roads WHERE fid = 2")
    third = runs()
    assert networks.study("roads.gpkg").account().rows == 118
    assert runs() == third
    Path("schemes.csv").write_text("link,year\n2,2013\n")
    assert first[0] != second[0] == third[0] != runs()[0]
    assert len({first[1], second[1], third[1], runs()[1]}) == 4
    editor.close()


def test_new_rows_unlike_the_fitted_ones_are_flagged_by_column():
    rows = PLAIN.assign(area=np.where(PLAIN.link < 90, "Rural", "Urban"), flat=7, unknown=np.nan, width=PLAIN.link % 7)
    rows = rows.assign(form_of_way="Single", lit=0)
    given = {"covariates": ["flat", "unknown", "width", "lit"], "where": {"area": "Rural", "year": [2012, 2013]}}
    changes = {
        "area": "Urban",
        "flat": 8,
        "unknown": 3,
        "width": None,
        "lit": 1,
        "form_of_way": "Dual",
        "road_class": "",
    }
    usual = rows.iloc[2].to_dict()  # of 2014, since a later year is what predictions are for
    new = pd.DataFrame([usual, *(usual | {name: value} for name, value in changes.items())])
    frame, _, flags = read(rows, **given).new_rows(saved(new), settings_for(rows, **given))
    assert [list(flags.columns[row]) for row in flags.to_numpy()] == [[], *([name] for name in changes)]
    assert np.isnan(frame["speed_limit"]).all() and set(frame["covariate:flat"]) == {7}


def test_the_covid_years_alone_predict_a_later_one():
    rows = networks.table(years=2).assign(year=lambda rows: rows.year + 8)
    study = networks.study(rows)
    predicted = study.predict(pd.concat([rows[:2], rows[:1].assign(year=2022)])).predicted.to_numpy()
    assert predicted[2] == pytest.approx(predicted[1] ** 2 / predicted[0], rel=0.2)


def test_a_table_may_call_itself_simulated():
    assert read(saved(PLAIN.assign(simulated=True))).account.simulated
    assert not read(PLAIN.assign(simulated=PLAIN.link > 1)).account.simulated


def test_roadfiles_stands_apart_from_analysis_and_settings_are_read_without_pandas():
    for path in Path(formats.__file__).parent.glob("*.py"):
        assert not re.search(r"(?m)^\s*(from|import) analysis\b", path.read_text(encoding="utf-8")), path.name
    code = "import sys, roadfiles, analysis.settings, analysis.fingerprint; print({'numpy', 'pandas'} & {*sys.modules})"
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=Path(formats.__file__).parents[1]).strip() == b"set()"
    )
