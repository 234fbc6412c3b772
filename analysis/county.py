"""A small made-up county, with crash records, past schemes and ready settings."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.files import replacing
from analysis.frame import Array
from analysis.sample import generator

PLANTED_FACTOR = 0.7  # of every scheme
_YEARS = np.arange(2012, 2020)
_GRID = 13  # routes each way; they cross at the junctions
_CENTRE, _KM_PER_DEGREE = -25, (111.32, 110.57)  # on the equator in the Atlantic, where there is no real road
_SETTINGS = f"""\
# A made-up county. Every road, crash and scheme in these files is simulated.
data: roads.csv  # a row for each link and year
columns: {{link: link, year: year, route: route, from: from, to: to, aadt: aadt, length: km,
          road_class: class, speed_limit: mph}}
length_unit: km
speed_unit: mph
labels: [start_junction, end_junction]  # these name each site
geometry: {{data: lines.geojson, link: link}}
crashes:
  data: crashes.csv  # some are on minor roads, which have no traffic count
  columns: {{id: reference, date: date, x: longitude, y: latitude, route: road, severity: severity}}
  crs: EPSG:4326
  fatal: [Fatal]
  serious: [Serious]
  describe: [Cyclist, Light, Surface]  # cyclists and darkness are planted at some bad sites
costs: {{fatal: 2000000, serious: 250000, other: 25000, unit: "£"}}  # illustrative round figures: use your own
treated: schemes.csv  # each scheme multiplies its collisions by {PLANTED_FACTOR}
"""


def simulate_county(folder: Path, seed: int = 1) -> int:
    """Write the county's files and return the number of crash records. No file is ever replaced."""
    if seed < 0:
        raise InputError("The seed must be 0 or more.")
    rng = generator(seed, "county")
    links = _links(rng)
    elapsed = _YEARS - _YEARS[0]
    aadt = np.outer(links.aadt, 1.01**elapsed).round()
    lasting = rng.gamma(3, 1 / 3, len(links)) * np.where(links.bad_junction, 2, 1)
    drifting = np.exp(rng.normal(0, 0.06, aadt.shape).cumsum(axis=1) - 0.02 * elapsed)
    counts = rng.poisson(0.0016 * aadt**0.8 * (links.km**0.7 * lasting).to_numpy()[:, None] * drifting)
    schemes, works = _schemes(links, counts)
    counts = rng.binomial(counts, np.where(works[:, None] < _YEARS, PLANTED_FACTOR, 1))
    crashes = _crashes(links, counts, rng)
    roads = links.loc[links.index.repeat(len(_YEARS)), :"mph"]
    roads = roads.assign(year=np.tile(_YEARS, len(links)), aadt=aadt.ravel().astype(int))

    tables = {"roads.csv": roads, "crashes.csv": crashes, "schemes.csv": schemes}
    texts = {name: rows.assign(simulated=True).to_csv(index=False) for name, rows in tables.items()}
    texts |= {"lines.geojson": _geojson(links), "analysis.yml": _SETTINGS}
    for name, text in texts.items():
        if (folder / name).exists() and (folder / name).read_bytes() != text.encode():
            raise InputError(f"{folder / name} exists already. Nothing was written; choose another folder.")
    for name, text in texts.items():
        with replacing(folder / name) as scratch:
            scratch.write_bytes(text.encode())
    return len(crashes)


def _links(rng: np.random.Generator) -> pd.DataFrame:
    """A crooked grid of routes, closest in the town at its middle. Points are complex numbers, in km."""
    steps = 3 * np.sinh(np.linspace(-2, 2, _GRID))
    junctions = steps + 1j * steps[:, None]
    junctions += (0.15 + 0.04 * abs(junctions)) * (rng.uniform(-1, 1, (_GRID, _GRID, 2)) @ [1, 1j])
    is_bad = rng.random(junctions.shape) < 0.05
    names = np.array([f"Sim {'B' if number % 3 else 'A'}{number + 1}" for number in range(2 * _GRID)]).reshape(2, -1)
    routes = []
    for own, crossed, grid, bad in zip(names, names[::-1], (junctions, junctions.T), (is_bad, is_bad.T), strict=True):
        for name, points, at_bad in zip(own, grid, bad, strict=True):
            km, in_town, is_main = abs(np.diff(points)).round(3), abs(points[:-1]) < 5, "A" in name
            route = {"route": name, "from": (km.cumsum() - km).round(3), "to": km.cumsum().round(3), "km": km}
            route |= {"start_junction": crossed[:-1], "end_junction": crossed[1:]}
            route |= {"class": "A road" if is_main else "B road", "mph": np.where(in_town, 30, 60)}
            route |= {
                "aadt": (14_000 if is_main else 5000) * np.where(in_town, 1.5, 1) * rng.lognormal(0, 0.4, len(km))
            }
            routes.append(pd.DataFrame(route | {"start": points[:-1], "end": points[1:], "bad_junction": at_bad[:-1]}))
    links = pd.concat(routes, ignore_index=True)
    return links.set_axis(links.index + 1).reset_index(names="link")


def _schemes(links: pd.DataFrame, counts: Array) -> tuple[pd.DataFrame, Array]:
    """Schemes at some of the worst records of their day, and each link's last year of works."""
    works = np.full(len(links), np.inf)
    worst_route = links.assign(count=counts[:, _YEARS < 2015].sum(axis=1)).groupby("route")["count"].sum().idxmax()
    corridor = links[links.route == worst_route].iloc[4:8]
    works[corridor.index] = 2016
    extent = {"route": worst_route, "from": corridor["from"].min(), "to": corridor["to"].max()}
    lines = [{"site": "Town corridor", "group": "Speed management", "year": 2015, "end_year": 2016} | extent]
    for year, group in ((2015, "Junction improvements"), (2016, "Speed management")):
        worst = np.argsort(-counts[:, year > _YEARS].sum(axis=1), kind="stable")
        chosen = worst[np.isinf(works[worst])][2:38:3]
        works[chosen] = year
        lines += [{"group": group, "year": year, "link": link} for link in links.link[chosen]]
    return pd.DataFrame(lines).convert_dtypes(), works


def _crashes(links: pd.DataFrame, counts: Array, rng: np.random.Generator) -> pd.DataFrame:
    link, year = np.divmod(np.arange(counts.size).repeat(counts.ravel()), len(_YEARS))
    on = links.iloc[link]
    at_junction = rng.random(len(on)) < np.where(on.bad_junction, 0.5, 0.05)
    share = np.where(at_junction, rng.uniform(0.005, 0.025, len(on)) / on.km, rng.uniform(0.02, 0.98, len(on)))
    # Minor roads are short streets off the counted routes, and a few of them have most of their crashes.
    streets = links.sample(150, random_state=rng)
    middles = ((streets.start + streets.end) / 2 + 0.25j * (streets.end - streets.start)).to_numpy()
    street = rng.choice(len(streets), len(on) // 4, p=rng.dirichlet(np.full(len(streets), 0.7)))
    place = np.append(on.start + share * (on.end - on.start), middles[street] + rng.normal(0, 0.08, len(street)))
    longitude, latitude = _degrees(place + rng.normal(0, 0.002, (len(place), 2)) @ [1, 1j])
    years = _YEARS[np.append(year, rng.integers(len(_YEARS), size=len(street)))]
    worst = np.argsort(-counts.sum(axis=1), kind="stable")[:12]
    link, mph = np.append(link, np.full(len(street), -1)), np.append(on.mph, np.full(len(street), 30))
    cyclist, dark, wet, harm = rng.random((4, len(place)))
    crashes = {
        "date": pd.to_datetime(years.astype(str)) + pd.to_timedelta(rng.integers(365, size=len(place)), "D"),
        "longitude": longitude,
        "latitude": latitude,
        "road": [*on.route, *(f"Sim U{number + 1}" for number in street)],
        "severity": np.select([harm < mph / 3000, harm < 0.08 + mph / 500], ["Fatal", "Serious"], "Slight"),
        "Cyclist": np.where(cyclist < np.where(np.isin(link, worst[::4]), 0.55, 0.12), "Yes", "No"),
        "Light": np.where(dark < np.where(np.isin(link, worst[1::4]), 0.65, 0.25), "Dark", "Daylight"),
        "Surface": np.where(wet < 0.3, "Wet", "Dry"),
    }
    by_date = pd.DataFrame(crashes).sort_values("date", kind="stable")
    return by_date.assign(reference=[f"SIM{number:05}" for number in range(len(by_date))])


def _degrees(points: Array) -> tuple[Array, Array]:
    return (_CENTRE + points.real / _KM_PER_DEGREE[0]).round(6), (points.imag / _KM_PER_DEGREE[1]).round(6)


def _geojson(links: pd.DataFrame) -> str:
    ends = np.stack(_degrees(links[["start", "end"]].to_numpy()), axis=-1).tolist()
    features = [
        {"type": "Feature", "properties": {"link": link, "simulated": True}}
        | {"geometry": {"type": "LineString", "coordinates": line}}
        for link, line in zip(links.link, ends, strict=True)
    ]
    return json.dumps({"type": "FeatureCollection", "features": features})
