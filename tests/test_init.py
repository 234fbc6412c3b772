import shutil
from pathlib import Path

import geopandas as gpd
import networks
import numpy as np
import pandas as pd
import pytest
from conftest import REPOSITORY
from shapely import LineString

from analysis import InputError, Study
from analysis.cli import main
from analysis.network import load
from analysis.project import init
from analysis.settings import load_settings


def proposed(headers, name="roads.csv", year=2020):
    row = [year if header == "Year" else 1 for header in headers]
    Path(name).write_text(f"A title\n\n{';'.join(headers)}\n{';'.join(map(str, row))}\n")
    assert main(["init", "site", "--data", name]) == 0
    return load_settings("site/analysis.yml"), Path("site/analysis.yml").read_text()


def test_clear_headers_are_mapped():
    headers = [
        "SegmentID",
        "Year",
        "Injury crashes",
        "Fatal crashes",
        "Serious",
        "AADT",
        "Length (mi)",
        "Speed limit (km/h)",
    ]
    settings, text = proposed([*headers, "Route system", "AVG_CRASHES", "ln AADT"], name="O'Neil #1: roads.csv")
    roles = ["link", "year", "collisions", "fatal", "serious", "aadt", "length", "speed_limit", "road_class"]
    assert settings.columns == dict(zip(roles, [*headers, "Route system"], strict=True))
    assert (settings.length_unit, settings.speed_unit) == ("mi", "km/h")
    assert "TODO" not in text
    assert str(Path.cwd()) not in text


def test_what_the_headers_do_not_tell_is_marked_and_not_guessed(capsys):
    settings, text = proposed(["Night crashes", "Day crashes", "AADT", "Length", "Year"], year=10)
    assert settings.columns == {"aadt": "AADT", "length": "Length"}
    assert settings.length_unit is None
    assert 'collisions:  # TODO: required; perhaps "Night crashes" or "Day crashes"' in text
    assert 'years:  # TODO: optional; perhaps "Year"' in text
    assert "length_unit:  # TODO" in capsys.readouterr().out
    assert main(["zero-calibration", "--config", "site/analysis.yml"]) == 2


def test_the_project_has_the_repositorys_own_pages_and_no_copy_of_the_data():
    networks.stage2(Path("network"), networks.table())
    assert main(["init", "site", "--data", "network"]) == 0
    assert all((Path("site") / page.name).read_bytes() == page.read_bytes() for page in REPOSITORY.glob("*.qmd"))
    assert not list(Path("site").rglob("*.parquet"))
    assert Study("site/analysis.yml").account().rows == 1200


def test_nothing_is_overwritten():
    Path("site").mkdir()
    Path("site/index.qmd").write_text("mine")
    assert main(["init", "site"]) == 2
    assert {path.name: path.read_text() for path in Path("site").iterdir()} == {"index.qmd": "mine"}
    assert main(["init", "other", "--data", "gone.csv"]) == 2
    assert not Path("other").exists()


def test_the_readme_takes_montana_to_the_examples_settings(real_data):
    shutil.copy(real_data / "montana.csv", ".")
    shutil.copy(REPOSITORY / "examples" / "montana.yml", ".")
    assert main(["init", "report", "--data", "montana.csv"]) == 0
    settings = Path("report/analysis.yml")
    settings.write_text(settings.read_text().replace("years_per_row:", "years_per_row: 5"))
    assert Study(settings).run.id == Study("montana.yml").run.id
    groups = Study(settings).exposure_scaling().groups
    assert groups.intercept[0] == pytest.approx(0.166013, abs=1e-4)


def test_a_row_counter_is_not_taken_for_the_link_id():
    settings, text = proposed(["ID", "Route Segment ID", "Crashes", "AADT", "km"])
    assert "link" not in settings.columns
    assert 'perhaps "ID" or "Route Segment ID"' in text


@pytest.mark.parametrize(
    ("headers", "asked"),
    [
        (["ID", "Crashes", "AADT", "Length km"], "years_per_row"),
        (["Name", "Year", "Crashes", "AADT", "Length km"], "link"),
        (["ID", "Year", "Month", "Crashes", "AADT", "Length km"], "years_per_row"),
    ],
)
def test_a_run_waits_for_the_answer(headers, asked, capsys):
    _, text = proposed(headers)
    assert [line.split(":")[0].strip() for line in text.splitlines() if "TODO" in line] == [asked]
    assert main(["zero-calibration", "--config", "site/analysis.yml"]) == 2
    assert f"'{asked}'" in capsys.readouterr().err


def test_dates_and_chainage_are_not_proposed_and_an_average_adt_is():
    rows = networks.table(links=30, years=1)
    columns = {"Crash date": "2020-01-02", "Last crash": "02/01/2020", "km": rows.length.cumsum(), "AVG_ADT": rows.aadt}
    pd.DataFrame(columns).to_csv("roads.csv", index=False)
    assert main(["init", "site", "--data", "roads.csv"]) == 0
    assert load_settings("site/analysis.yml").columns == {"aadt": "AVG_ADT"}


def test_a_wide_table_is_proposed_by_year():
    settings, _ = proposed(["ID", "Crashes_2016", "Crashes_2017", "AADT", "Length km"])
    assert settings.columns["collisions"] == {2016: "Crashes_2016", 2017: "Crashes_2017"}
    assert settings.years_per_row == 1


def test_yearly_files_and_a_layer_of_points_need_no_answers():
    lines = [LineString([(4e5, 3e5 + 500 * n), (401e3, 3e5 + 500 * n)]) for n in range(3)]
    for year in (2021, 2022):
        roads = gpd.GeoDataFrame({"ID": range(3), "AADT": year, "Length km": 1}, geometry=lines, crs=27700)
        roads.to_file(f"roads-{year}.gpkg")
    points = gpd.points_from_xy([400_100, 400_200], [3e5, 3e5], crs=27700)
    gpd.GeoDataFrame({"Year": [2021, 2022]}, geometry=points).to_file("crashes.geojson")
    assert main(["init", "site", "--data", "roads-*.gpkg", "--crashes", "crashes.geojson"]) == 0
    assert "TODO" not in Path("site/analysis.yml").read_text()
    account = load(load_settings("site/analysis.yml")).account
    assert (account.years, account.rows, account.records) == ((2021, 2022), 6, {"used": 2})


def british_downloads(labelled=False):
    """Twenty count points along the A1(M), each with a line and with collisions beside it, in DfT's columns."""
    traffic = pd.DataFrame({"count_point_id": np.repeat(np.arange(20), 3), "year": [2021, 2022, 2023] * 20})
    traffic = traffic.assign(
        road_name="A1(M)",
        road_type="Major",
        local_authority_name="Leeds",
        local_authority_code="E08000035",
        start_junction_road_name="A14",
    )
    traffic = traffic.assign(end_junction_road_name="A47", link_length_km=1.0, link_length_miles=0.62)
    traffic.assign(all_motor_vehicles=30_000 + traffic.index * 7).to_csv("dft_traffic_counts_aadf.csv", index=False)
    lines = [LineString([(500_000 + 1000 * n, 300_000), (501_000 + 1000 * n, 300_000)]) for n in range(20)]
    Path("shapes").mkdir()
    gpd.GeoDataFrame({"CP_Number": range(20)}, geometry=lines, crs=27700).to_file("shapes/roads.shp")
    shutil.make_archive("mrdb-2023", "zip", ".", "shapes")
    n = np.arange(72)
    collisions = {
        "collision_index": n,
        "collision_year": 2021 + n // 24,
        "date": [f"{1 + at % 2 * 27}/{at % 24 // 2 + 1:02}/{2021 + at // 24}" for at in n],
        "location_easting_osgr": 500_100 + 200 * n,
        "location_northing_osgr": 300_020,
        "longitude": -0.5,
        "latitude": 52.5,
        "collision_severity": n % 3 + 1,
        "enhanced_severity_collision": -1,
        "first_road_class": np.where(n < 70, 2, 6),
        "first_road_number": np.where(n < 70, 1, 0),
        "local_authority_highway": np.where(n == 1, "E08000032", "E08000035"),
        "light_conditions": 1,
    }
    if labelled:
        collisions["collision_severity"] = np.take(["Fatal", "Serious", "Slight"], n % 3)
        collisions["first_road_class"] = np.where(n < 70, "A(M)", "Unclassified")
        collisions["local_authority_highway"] = np.where(n == 1, "Bradford", "Leeds")
    collisions |= dict.fromkeys(["junction_detail", "weather_conditions", "road_surface_conditions"], -1)
    pd.DataFrame(collisions).to_csv("dft-road-casualty-statistics-collision-last-5-years.csv", index=False)


@pytest.mark.parametrize("labelled", [False, True])
def test_dft_downloads_need_only_their_lines_named_and_match_the_example(labelled):
    british_downloads(labelled)
    records = "dft-road-casualty-statistics-collision-last-5-years.csv"
    assert main(["init", "site", "--data", "dft_traffic_counts_aadf.csv", "--crashes", records]) == 0
    path = Path("site/analysis.yml")
    text = path.read_text()
    assert text.count("TODO") == 1
    path.write_text(text.replace("data:  #", "data: ../mrdb-2023.zip #"))
    example = shutil.copy(REPOSITORY / "examples" / "great-britain.yml", ".")
    for settings in [path] if labelled else [path, example]:
        network = load(load_settings(settings))
        statuses = {"used": 69, "not selected by 'where'": 1, "on a route that is not in the table": 2}
        assert network.account.records == statuses
        assert (len(network.frame), network.frame["ksi"].sum()) == (60, 46)
        assert network.records.filter(like="describe:").count().sort_values().tolist() == [0, 0, 0, 72]


def test_records_that_name_no_route_are_not_offered_a_long_reach():
    british_downloads()
    records = pd.read_csv("dft-road-casualty-statistics-collision-last-5-years.csv")
    records.drop(columns="first_road_number").to_csv("unnamed.csv", index=False)
    init(Path("site"), [Path("dft_traffic_counts_aadf.csv")], [Path("unnamed.csv")])
    assert "within: 50 " in Path("site/analysis.yml").read_text()


def test_every_file_that_is_named_is_read():
    for route in "AB":
        Path(f"roads {route}.csv").write_text(
            f"Route,Begin MP,End MP,AADT,Miles\n{route},0,1,900,1\n{route},1,3,800,2\n"
        )
    for year, route in ((2021, "A"), (2022, "B")):
        Path(f"crashes-{year}.csv").write_text(f"Route,MP,Severity\n{route},0.5,K\n{route},1.5,O\n")
    init(Path("site"), sorted(Path().glob("roads*")), sorted(Path().glob("crashes*")))
    path = Path("site/analysis.yml")
    path.write_text(path.read_text().replace("years_per_row:", "years_per_row: 2"))
    network = load(load_settings(path))
    assert (network.account.rows, network.account.collisions, network.frame["ksi"].sum()) == (4, 4, 2)


def test_settings_that_are_there_are_kept_unless_data_is_named():
    Path("site").mkdir()
    Path("site/analysis.yml").write_text("seed: 5  # TODO\n")
    networks.table().to_csv("roads.csv", index=False)
    with pytest.raises(InputError, match=r"already has analysis\.yml"):
        init(Path("site"), [Path("roads.csv")], [])
    assert init(Path("site"), [], []) == []
    assert load_settings("site/analysis.yml").seed == 5
    assert all(Path("site", name).exists() for name in ("index.qmd", "data/README.md"))
    assert Path("site/.gitignore").read_text().startswith("/data/*\n!/data/README.md\n")
