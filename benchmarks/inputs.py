"""The networks that are timed, made once in a working folder."""

import shutil
from pathlib import Path

import duckdb
import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import shapely

from analysis.simulate import simulate
from roadfiles.settings import COLLISIONS, FEATURES, LINKS, STAGE2, TRAFFIC

NATIONAL_ROWS = 21_675_570
VARIANTS = ("sparse", "dense", "shuffled", "covariates", "csv")
_COVARIATES = [f"x{n}" for n in range(10)]
_CSV_SETTINGS = """data: table.csv
length_unit: km
speed_unit: mph
columns: {link: link_id, year: year, collisions: collision_count, aadt: estimated_aadt, length: link_length_km,
  road_class: road_classification, form_of_way: form_of_way, is_trunk: is_trunk, is_primary: is_primary,
  speed_limit: speed_limit_mph_effective, fatal: fatal_count, serious: serious_count}
"""
_RECORD_SETTINGS = """data: roads.parquet
length_unit: km
columns: {link: link_id, year: year, aadt: estimated_aadt, length: link_length_km, road_class: road_classification}
geometry: {data: lines.parquet, link: link_id}
costs: {fatal: 2000000, serious: 250000, other: 25000}
treated: schemes.csv
crashes:
  data: crashes.csv
  columns: {id: id, year: year, x: x, y: y, severity: severity}
  crs: "%s"
  fatal: [Fatal]
  serious: [Serious]
  describe: [light, cyclist]
"""


def network(work: Path, rows: int, variant: str = "sparse") -> Path:
    """The settings file of a simulated network of about `rows` rows."""
    folder = work / f"{variant}-{rows}"
    settings = folder / "analysis.yml"
    if settings.exists():
        return settings
    text = "data: .\n"
    if variant == "sparse":
        simulate(folder, rows / NATIONAL_ROWS, seed=7)  # not the seed that the solver was tuned on
        _as_published(folder / LINKS)
    elif variant == "positions":
        simulate(folder, rows / NATIONAL_ROWS, seed=7)
    elif variant == "csv":
        _as_csv(network(work, rows).parent, folder)
        text = _CSV_SETTINGS
    else:
        shutil.copytree(network(work, rows).parent, folder, ignore=shutil.ignore_patterns("*.yml"), dirs_exist_ok=True)
        {"dense": _densify, "shuffled": _shuffle, "covariates": _add_covariates}[variant](folder)
        if variant == "covariates":
            text += f"covariates: [{', '.join(_COVARIATES)}]\n"
    settings.write_text(text)
    return settings


def new_rows(settings: Path) -> pd.DataFrame:
    """A later year's row for each link of a simulated network."""
    columns = ["link_id", "link_length_km", "road_classification", "form_of_way", "is_trunk", "is_primary"]
    return pd.read_parquet(settings.parent / LINKS, columns=columns).assign(year=2025, estimated_aadt=2000)


def records(work: Path, rows: int) -> Path:
    """The settings of three years of a network's links, with a crash record for every second link, and schemes."""
    folder = work / f"records-{rows}"
    if (settings := folder / "analysis.yml").exists():
        return settings
    folder.mkdir(parents=True, exist_ok=True)
    source, rng = network(work, rows).parent, np.random.default_rng(7)
    links = geopandas.read_parquet(source / LINKS)
    links = links.to_crs(links.estimate_utm_crs())
    links[["link_id", "geometry"]].to_parquet(folder / "lines.parquet")
    traffic = pd.read_parquet(source / TRAFFIC, filters=[("year", "<", 2018)])
    roads = traffic.merge(links[["link_id", "link_length_km", "road_classification"]])
    roads.assign(simulated=True).to_parquet(folder / "roads.parquet")

    risk = traffic.estimated_aadt[: len(links)] * links.link_length_km * rng.gamma(1, 1, len(links))
    count = round(len(links) * 0.554)
    near = rng.choice(len(links), count, p=risk / risk.sum())
    points = links.geometry.take(near).interpolate(rng.random(count), normalized=True)
    crashes = (points.get_coordinates() + rng.normal(0, 5, (count, 2))).round(1)
    crashes["id"], crashes["year"] = np.arange(count), rng.integers(2015, 2018, count)
    crashes["severity"] = rng.choice(["Fatal", "Serious", "Slight"], count, p=[0.02, 0.18, 0.8])
    crashes["light"], crashes["cyclist"] = rng.choice(["Day", "Dark", "Dusk"], count), rng.choice(list("YNNN"), count)
    crashes.to_csv(folder / "crashes.csv", index=False)
    treated = links.link_id[risk.nlargest(3 * max(10, len(links) // 2000)).index[::3]]
    pd.DataFrame({"link": treated, "year": 2016}).to_csv(folder / "schemes.csv", index=False)
    settings.write_text(_RECORD_SETTINGS % links.crs.to_string())
    return settings


def _as_published(file: Path) -> None:
    """The real link file has lines of several vertices, a number for classified roads, and no positions."""
    table, rng = pq.read_table(file), np.random.default_rng(7)
    ends = shapely.get_coordinates(shapely.from_wkb(table["geometry"])).view(complex).reshape(-1, 2)
    sizes = 1 + rng.geometric(1 / 6, len(table))
    link = np.repeat(np.arange(len(table)), sizes)
    share = (np.arange(len(link)) - (sizes.cumsum() - sizes)[link]) / (sizes[link] - 1)
    bow = 1j * rng.normal(0, 0.2, len(table))[link] * share * (1 - share)
    points = ends[link, 0] + (share + bow) * (ends[:, 1] - ends[:, 0])[link]
    lines = shapely.to_wkb(shapely.linestrings(points.real, points.imag, indices=link))
    is_numbered = pc.is_in(table["road_classification"], pa.array(["Motorway", "A Road", "B Road"]))
    number = pc.if_else(is_numbered, table["route"], None)
    table = table.drop_columns(["route", "from_km", "to_km", "geometry"]).append_column("road_number", number)
    pq.write_table(table.append_column("geometry", pa.array(lines, pa.binary())), file)


def _densify(folder: Path) -> None:
    """About five collisions a row, and hundreds on the busiest."""
    rng, rows = np.random.default_rng(7), pd.read_parquet(folder / TRAFFIC)
    links = rows.link_id.nunique()
    lasting = np.tile(rng.gamma(2, 0.5, links), len(rows) // links)
    rows["collision_count"] = rng.poisson(lasting * rows.pop("estimated_aadt") ** 0.8 / 70)
    rows.query("collision_count > 0").to_parquet(folder / COLLISIONS, index=False)


def _shuffle(folder: Path) -> None:
    for file in STAGE2:
        pd.read_parquet(folder / file).sample(frac=1, random_state=7).to_parquet(folder / file, index=False)


def _add_covariates(folder: Path) -> None:
    features = pd.read_parquet(folder / FEATURES)
    features[_COVARIATES] = np.random.default_rng(7).normal(size=(len(features), len(_COVARIATES)))
    features.to_parquet(folder / FEATURES, index=False)


def _as_csv(source: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    links, traffic, collisions, features = (duckdb.read_parquet(str(source / file)) for file in STAGE2)
    counts = ("collision_count", "fatal_count", "serious_count")
    links = links.select("* EXCLUDE (geometry, road_number)")
    joined = traffic.join(links, "link_id").join(features, "link_id").join(collisions, "link_id, year", how="left")
    filled = ", ".join(f"coalesce({name}, 0) AS {name}" for name in counts)
    joined.select(f"* REPLACE ({filled})").write_csv(str(folder / "table.csv"))
