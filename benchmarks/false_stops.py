"""How often the input checks stop good data. Usage: python -m benchmarks.false_stops [TRIALS [SEED]].

Trials are simulated tables and records and, where ../shared/data is present, subsets of the real networks in it.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from msgspec.structs import replace
from numpy.random import Generator

from analysis import InputError
from analysis.network import load
from analysis.settings import Settings, load_settings, parse_settings
from roadfiles.settings import listed

REAL_DATA = Path(__file__).parents[2] / "shared" / "data"
SMALLEST = 30  # rows of a subset


class Real(NamedTuple):
    """A network's columns to take subsets by."""

    aadt: str
    route: str | None = None
    position: str | None = None
    speed: str | None = None
    year: str | None = None


NETWORKS = {
    "washington-records": Real("aadt", "road_inv", "begmp", "spd_limt", "year"),
    "montana-records": Real("TYC_AADT", "CORR_ID", "CORR_MIOFF", None, "YEAR"),
    "cambridgeshire-programme": Real("all_motor_vehicles", "road_name", "northing", None, "year"),
    "washington-state": Real("AADT", "route", "from", "Speed limit (mph)", "Year"),
    "washington-roads": Real("AADT", None, None, "speed50", "Year"),
    "montana": Real("TYC_AADT", "CORRIDOR"),
    "queensland": Real("AADT", None, None, "SP"),
}


@cache
def _real(name: str) -> tuple[Settings, pd.DataFrame]:
    settings = load_settings(REAL_DATA / f"{name}.yml")
    assert settings.data is not None
    files = [pd.read_csv(path, dtype=str) for path in listed(settings.data)]
    if isinstance(settings.data, dict):
        files = [file.assign(year=str(year)) for year, file in zip(settings.data, files, strict=True)]
        settings = replace(settings, columns=settings.columns | {"year": "year"})
    table = pd.concat(files, ignore_index=True)
    for column, kept in settings.where.items():
        table = table[table[column].isin(kept)]
    if name == "washington-state":
        table[["route", "from"]] = table["Segment"].str.split("@", expand=True)
    return replace(settings, where={}), table


def _subset(table: pd.DataFrame, columns: Real, kind: str, rng: Generator) -> pd.Series:
    if kind == "traffic":
        rank = table[columns.aadt].astype(float).rank(pct=True)
        return rank.between(low := rng.uniform(0, 0.8), rng.uniform(low + 0.1, 1.2))
    column = table[getattr(columns, "route" if kind == "corridor" else kind)]
    if kind == "year":
        return column.between(*sorted(rng.choice(column.dropna().unique(), 2)))
    chosen = column.isin(column.dropna().sample(rng.choice([1, 1, 2, 3, 5, 10]), random_state=rng))
    if kind != "corridor":
        return chosen
    along = table[columns.position][chosen].astype(float).groupby(column).rank(pct=True).reindex(table.index)
    return along.between(low := rng.uniform(-0.2, 0.7), low + rng.uniform(0.1, 0.6))


def real_subset(name: str, folder: Path, rng: Generator) -> tuple[str, Settings]:
    """Some of a real network's rows, cut from the file or chosen with `where`, and perhaps only their records."""
    (settings, table), columns = _real(name), NETWORKS[name]
    needs = {"route": columns.route, "corridor": columns.position, "speed": columns.speed, "year": columns.year}
    kind = str(rng.choice(["traffic", *(kind for kind, column in needs.items() if column)]))
    while (keep := _subset(table, columns, kind, rng)).sum() < SMALLEST:
        pass
    if len(table) < 20_000 and rng.random() < 0.3:
        table, settings = table.assign(chosen=keep), replace(settings, where={"chosen": ("True",)})
    else:
        table = table[keep]
    table.to_csv(folder / "roads.csv", index=False)
    if settings.crashes and "position" in settings.crashes.columns and rng.random() < 0.5:
        records = _real_records(name)
        records = records[records[settings.crashes.columns["route"]].isin(table[columns.route])]
        records.to_csv(folder / "crashes.csv", index=False)
        settings = replace(settings, crashes=replace(settings.crashes, data=str(folder / "crashes.csv")))
    return f"{name} by {kind}", replace(settings, data=str(folder / "roads.csv"))


@cache
def _real_records(name: str) -> pd.DataFrame:
    crashes = _real(name)[0].crashes
    assert crashes is not None
    return pd.concat(pd.read_csv(path, dtype=str) for path in listed(crashes.data))


def _simulated_rows(rng: Generator) -> pd.DataFrame:
    """Parallel routes 1 km apart, whose rates differ by link, by route and by year."""
    routes, each, years = rng.integers(1, 12), rng.integers(8, 60), rng.integers(1, 7)
    links = pd.DataFrame({"route": np.arange(routes).repeat(each)}).rename_axis("link").reset_index()
    links["length"] = rng.lognormal(-0.5, 0.8, len(links)).round(2) + 0.02
    links["to"] = links.groupby("route")["length"].cumsum().round(2)
    links["from"] = (links["to"] - links["length"]).round(2)
    links["aadt"] = rng.lognormal(8.5, 0.8, routes)[links["route"]] * rng.lognormal(0, 0.3, len(links))
    alpha = rng.uniform(0.05, 1.5)
    links["risk"] = rng.gamma(1 / alpha, alpha, len(links)) * rng.lognormal(0, 0.3, routes)[links["route"]]
    rows = links.merge(pd.DataFrame({"year": 2012 + np.arange(years), "level": rng.normal(1, 0.03, years)}), "cross")
    rows["aadt"] = (rows["aadt"] * rng.normal(1, 0.02, len(rows))).round()
    mean = rows["aadt"] ** rng.uniform(0.6, 1) * rows["length"] * rows["risk"] * rows["level"]
    rows["collisions"] = rng.poisson(mean * max(10 ** rng.uniform(-1.2, 0.8) / mean.mean(), 25 / mean.sum()))
    return rows.drop(columns=["risk", "level"])


def simulated_table(folder: Path, rng: Generator) -> tuple[str, Settings]:
    _simulated_rows(rng).to_csv(folder / "roads.csv", index=False)
    return "simulated table", parse_settings({"data": str(folder / "roads.csv"), "length_unit": "km"}, "study")


def simulated_records(folder: Path, rng: Generator) -> tuple[str, Settings]:
    rows = _simulated_rows(rng)
    records = rows.loc[rows.index.repeat(rows.pop("collisions"))].reset_index(drop=True)
    count, by_position = len(records), rng.random() < 0.5
    records["position"] = rng.uniform(records["from"], records["to"]).round(rng.integers(1, 4))
    records["date"] = pd.to_datetime(records["year"].astype(str)) + pd.to_timedelta(rng.integers(365, size=count), "D")
    records["severity"] = rng.choice(["Fatal", "Serious", "Slight"], count, p=[0.02, 0.13, 0.85])
    records["x"] = 400_000 + 1000 * records["position"]
    off_road = (rng.random(count) < rng.uniform(0, 0.5)) * rng.uniform(0, 1000, count)  # other streets' crashes
    records["y"] = (300_000 + 1000 * records["route"] + rng.normal(0, rng.uniform(1, 15), count) + off_road).round()
    place = ["route", "position"] if by_position else ["x", "y"]
    names = [*place, "severity", str(rng.choice(["year", "date"]))]
    records[names].to_csv(folder / "crashes.csv", index=False)
    crashes = {"data": str(folder / "crashes.csv"), "columns": dict(zip(names, names, strict=True))}
    crashes |= {"crs": "EPSG:27700", "fatal": "Fatal", "serious": "Serious"}

    import geopandas

    north = 300_000 + 1000 * rows["route"]
    ends = np.column_stack([400_000 + 1000 * rows["from"], north, 400_000 + 1000 * rows["to"], north])
    lines = shapely.linestrings(ends.reshape(-1, 2, 2))
    geopandas.GeoDataFrame(rows, geometry=lines, crs=27700).to_parquet(folder / "roads.parquet")
    settings = parse_settings({"data": str(folder / "roads.parquet"), "length_unit": "km", "crashes": crashes}, "study")
    return f"simulated records by {'position' if by_position else 'coordinates'}", settings


def trials(count: int, seed: int, real: bool) -> Iterator[tuple[str, str]]:
    """Each trial's kind, and the message that stopped it or nothing."""
    makers: list[Callable[[Path, Generator], tuple[str, Settings]]] = [simulated_table, *[simulated_records] * 2]
    if real:
        makers += [partial(real_subset, name) for name in NETWORKS]
    for trial in range(count):
        with tempfile.TemporaryDirectory() as folder:
            kind, settings = makers[trial % len(makers)](Path(folder), np.random.default_rng([seed, trial]))
            try:
                load(settings)
            except InputError as error:
                yield kind, f"trial {trial}, {kind}: {error}"
            else:
                yield kind, ""


def main(count: int = 1000, seed: int = 1) -> None:
    tried, stopped = Counter[str](), Counter[str]()
    for kind, message in trials(count, seed, REAL_DATA.is_dir()):
        tried[kind] += 1
        if message:
            stopped[kind] += 1
            print(message, flush=True)
    for kind in sorted(tried):
        print(f"{kind}: {stopped[kind]} of {tried[kind]}")
    print(f"False stops: {stopped.total()} of {count}, or {stopped.total() / count:.2%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
