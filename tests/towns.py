"""Small networks with lines, routes and crash records."""

from pathlib import Path

import networks
import numpy as np
import pandas as pd

from analysis import Study

SECRET = "a witness's own words"
JUNCTION = (400_503.3, 300_251.7)  # on a street without a traffic count


def roads(seed=0, links=120, years=4, rate=3):
    """Links of 1 km, ten to a route, and their collisions."""
    rows = networks.table(seed, links=links, years=years, rate=rate, lasting=0.5, length=0, classes=0)
    route, along = np.divmod(rows.link - 1, 10)
    rows = rows.assign(length=1.0, route="A" + (route + 1).astype(str), north=300_000 + 500 * route)
    rows = rows.assign(**{"from": along * 1.0, "to": along + 1.0}, start=[f"B{n}" for n in along])
    return rows.assign(end=[f"B{n + 1}" for n in along]).drop(columns=["fatal", "serious", "truth", "speed_limit"])


def records(rows, seed=0):
    """A record for each collision. Most on the worst link involve a cyclist."""
    rng, each = np.random.default_rng(seed), rows.loc[rows.index.repeat(rows.collisions)].reset_index(drop=True)
    position = (each["from"] + rng.uniform(0.01, 0.99, len(each))).round(3)
    cyclists = np.where(each.link == worst(rows), 0.7, 0.15)
    table = each[["year", "route"]].assign(position=position, x=400_000.25 + 1000 * position, y=each.north + 1.5)
    table["severity"] = rng.choice(["Fatal", "Serious", "Slight"], len(table), p=[0.02, 0.18, 0.8])
    table["Cycle"] = np.where(rng.random(len(table)) < cyclists, "Y", "N")
    table["Weather"] = rng.choice(["Fine", "Rain", "Fog"], len(table), p=[0.6, 0.3, 0.1])
    return table.assign(Notes=[f"{SECRET} {n}" for n in table.index], id=[f"REF{n:05}" for n in table.index])


def with_junction(table, count=40):
    rng = np.random.default_rng(0)
    extra = table.sample(count, random_state=0).assign(route="U9", Weather="Fog", id=[f"J{n}" for n in range(count)])
    x, y = (JUNCTION + rng.normal(0, 6, (count, 2))).round(2).T
    return pd.concat([table, extra.assign(x=x, y=y)], ignore_index=True)


def worst(rows):
    return (rows.collisions - rows.aadt * rows.collisions.sum() / rows.aadt.sum()).groupby(rows.link).sum().idxmax()


def study(rows, table, by="coordinates", folder="town", **settings):
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    east = 400_000 + 1000 * rows[["from", "to"]].to_numpy()
    lines = [f"LINESTRING ({a} {north}, {b} {north})" for (a, b), north in zip(east, rows.north, strict=True)]
    kept = rows.drop(columns=["collisions", "north"])
    if by == "coordinates":
        data = networks.geopackage(kept.assign(geometry=lines), folder / "roads.gpkg")
    else:
        kept.to_csv(data := folder / "roads.csv", index=False)
    table.to_csv(folder / "crashes.csv", index=False)
    place = ["x", "y"] if by == "coordinates" else ["position"]
    crashes = {"data": "crashes.csv", "columns": {role: role for role in ("id", "year", "route", "severity", *place)}}
    crashes |= {"crs": "EPSG:27700", "fatal": "Fatal", "serious": "Serious", "describe": ["Cycle", "Weather", "Notes"]}
    settings = {"data": data.name, "length_unit": "km", "crashes": crashes | settings.pop("crashes", {})} | settings
    (folder / "analysis.yml").write_text(repr(settings))
    return Study(folder / "analysis.yml")


def town(**settings):
    rows = roads()
    return study(rows, with_junction(records(rows)), **{"labels": ["start", "end"]} | settings)
