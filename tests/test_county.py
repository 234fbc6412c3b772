"""The made-up county: readable, marked as simulated, harmless to real files, and true to what was planted."""

import json

import pandas as pd
import pytest

from analysis import InputError, Study
from analysis.county import PLANTED_FACTOR, simulate_county


def test_the_county_is_read_whole_and_its_study_recovers_the_planted_effect(tmp_path):
    records = simulate_county(tmp_path, 1)
    study = Study(tmp_path / "analysis.yml")
    account, result = study.account(), study.evaluation()
    assert account.simulated and not account.exclusions
    assert sum(account.records.values()) == records
    assert account.records["used"] == (~pd.read_csv("crashes.csv").road.str.contains("U")).sum() < records
    assert set(result.schemes.status) == {"evaluated"}
    matched = result.table[result.table.method == "matched"]
    assert len(matched) == 3
    assert ((matched.lower < PLANTED_FACTOR) & (matched.upper > PLANTED_FACTOR) & (matched.verdict == "fell")).all()
    assert matched.cmf.iloc[0] == pytest.approx(PLANTED_FACTOR, abs=0.05)
    assert matched.links.iloc[0] > matched.sites.iloc[0], "the corridor is one site"


def test_every_table_is_marked_and_every_road_is_at_sea(tmp_path):
    simulate_county(tmp_path, 2)
    assert [pd.read_csv(path).simulated.all() for path in tmp_path.glob("*.csv")] == [True] * 3
    for feature in json.loads((tmp_path / "lines.geojson").read_text())["features"]:
        assert feature["properties"]["simulated"] is True
        assert all(abs(lon + 25) < 1 and abs(lat) < 1 for lon, lat in feature["geometry"]["coordinates"])


def test_a_seed_gives_the_same_county_and_no_other_file_is_replaced(tmp_path):
    assert simulate_county(tmp_path / "again", 1) == simulate_county(tmp_path / "again", 1)
    (tmp_path / "analysis.yml").write_text("data: mine.csv")
    with pytest.raises(InputError, match=r"analysis\.yml exists"):
        simulate_county(tmp_path, 1)
    assert (tmp_path / "analysis.yml").read_text() == "data: mine.csv"
    assert not (tmp_path / "roads.csv").exists()
