"""One pass through every library that the package uses. `make floors` runs it on their oldest allowed versions."""

import gzip
from pathlib import Path

import networks
import pages
import pandas as pd

from analysis import Study
from analysis.cli import ANALYSES, main


def test_a_stage2_folder_goes_through_every_command_and_page():
    assert main(["simulate", "data", "--scale", "0.002"]) == 0
    assert [main([command]) for command in ANALYSES] == [0] * len(ANALYSES)
    assert Path("reports/supporting/screening.gpkg").exists()
    drawn = [figure for page in pages.PAGES for figure in pages.run(page, Study())[1]]
    assert {"fig-map", "fig-cure", "fig-response"} <= set(drawn)


def test_records_are_joined_to_a_geopackage_and_new_rows_are_predicted():
    roads = networks.table(links=80, years=1, rate=2).assign(length=1.0)
    roads["geometry"] = [f"LINESTRING (400000 {300000 + 500 * n}, 401000 {300000 + 500 * n})" for n in roads.index]
    crashes = pd.DataFrame({"x": 400_500.5, "y": 300_005 + 500 * roads.index.repeat(roads.collisions), "year": 2012})
    crashes["x"] += crashes.index
    networks.geopackage(roads.drop(columns=["collisions", "fatal", "serious"]), "roads.gpkg")
    Path("crashes.csv.gz").write_bytes(
        gzip.compress(crashes.to_csv(sep=";", decimal=",", index=False).encode("utf-16"))
    )
    Path("analysis.yml").write_text(
        "data: roads.gpkg\nlength_unit: km\n"
        "crashes: {data: crashes.csv.gz, columns: {x: x, y: y, year: year}, crs: 'EPSG:27700'}"
    )
    assert Study().account().collisions == roads.collisions.sum()
    roads.to_csv("new.csv", index=False)
    assert main(["predict", "new.csv"]) == 0
    assert pd.read_csv("reports/predictions.csv").predicted.gt(0).all()
