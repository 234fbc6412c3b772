import shutil
from pathlib import Path

import networks
import pytest
from conftest import REPOSITORY

from analysis import Study
from analysis.cli import main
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
    settings.write_text(settings.read_text().replace("years_per_row: 1", "years_per_row: 5"))
    assert Study(settings).run.id == Study("montana.yml").run.id
    groups = Study(settings).exposure_scaling().groups
    assert groups.intercept[0] == pytest.approx(0.166013, abs=1e-4)


def test_a_row_counter_is_not_taken_for_the_link_id():
    settings, text = proposed(["ID", "Route Segment ID", "Crashes", "AADT", "km"])
    assert "link" not in settings.columns
    assert 'perhaps "ID" or "Route Segment ID"' in text
