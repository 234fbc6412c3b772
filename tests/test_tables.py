"""Tables of every ordinary shape, false counts, places, and rows to predict for."""

import json
import time
import zipfile
from pathlib import Path

import geopandas as gpd
import networks
import numpy as np
import openpyxl
import pandas as pd
import pytest
import shapely
import xlwt

from analysis import InputError
from analysis.network import load
from analysis.settings import Settings, input_files, load_settings, parse_settings, portable, with_data
from analysis.simulate import simulate
from roadfiles import formats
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


def test_a_stray_far_cell_costs_nothing_and_a_merged_count_is_refused():
    PLAIN.to_excel("roads.xlsx", index=False)
    book = openpyxl.load_workbook("roads.xlsx")
    book.active["XFD300"] = book.active["B1000000"] = book.create_sheet("Notes")["XFD1048576"] = "x"
    book.save("roads.xlsx")
    started = time.monotonic()
    assert_plain(read("roads.xlsx"))
    assert time.monotonic() - started < 5
    book.active.merge_cells("C5:C7")
    book.save("roads.xlsx")
    with pytest.raises(InputError, match=r"(?s)'collisions': a count merged over several rows in 3 rows.*row 5"):
        read("roads.xlsx")


def test_a_stray_far_cell_in_an_open_document_costs_nothing():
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


def test_a_file_of_many_blocks_reads_as_a_small_one_does(monkeypatch):
    monkeypatch.setattr(formats, "_BLOCK_BYTES", 1000)
    text = PLAIN.to_csv(index=False).replace("\n61,2012", "\nPage two\n61,2012") + "Notes\n"
    Path("roads.csv").write_text("A title\n\n" + text)
    network = read("roads.csv")
    assert_plain(network)
    assert network.excluded()[["link", "row"]].to_numpy().tolist() == [["Page two", 184], ["Notes", 365]]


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
