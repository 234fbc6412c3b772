"""Small networks with a known truth."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import shapely

from analysis import Study
from analysis.frame import LOG_EXPOSURE_UNIT, Frame
from analysis.network import load
from analysis.report import page
from analysis.settings import Settings

CLASSES = {"A Road": 0.0, "B Road": 0.3, "Motorway": -0.4}


def _columns(seed=0, links=400, years=3, rate=0.5, alpha=0.0, lasting=0.0, pi=0.0, **shape):
    """Link-years with `rate` collisions on a typical row.

    `alpha` is drawn anew for each row and `lasting` once for each link. `shape` may set the exponents
    of `traffic`, of `length`, and of length in alpha (`alpha_slope`).
    """
    rng = np.random.default_rng(seed)
    link = np.repeat(np.arange(links), years)
    traffic, log_km = rng.normal(0, 0.8, links)[link], rng.normal(0, 0.8, links)[link]
    kind = rng.integers(3, size=links)[link]
    mean = rate * np.exp(shape.get("traffic", 1) * traffic + shape.get("length", 0.7) * log_km)
    mean *= np.exp(np.array(list(CLASSES.values()))[kind] * shape.get("classes", 1))
    if lasting:
        spread = lasting * np.exp(shape.get("lasting_slope", 0) * log_km[::years])
        mean *= rng.gamma(1 / spread, spread)[link]
    truth = mean.copy()
    if alpha:
        spread = alpha * np.exp(shape.get("alpha_slope", 0) * log_km)
        mean *= rng.gamma(1 / spread, spread)
    collisions = rng.poisson(mean / (1 - pi)) * (rng.random(len(link)) >= pi)
    return {
        "link": link + 1,
        "year": np.tile(2012 + np.arange(years), links),
        "collisions": collisions,
        "aadt": np.rint(5000 * np.exp(traffic)).astype(int),
        "length": np.exp(log_km).round(4),
        "road_class": kind,
        "truth": truth,
    }


def table(seed=0, **truth):
    """The rows as a user would hold them, under the default column names."""
    rows, rng = pd.DataFrame(_columns(seed, **truth)), np.random.default_rng(seed + 1)
    fatal, kind = rng.binomial(rows.collisions, 0.05), rows.road_class.to_numpy()
    return rows.assign(
        road_class=np.array(list(CLASSES))[kind],
        speed_limit=np.array([50, 30, 70])[kind],
        fatal=fatal,
        serious=rng.binomial(rows.collisions - fatal, 0.15),
    )


def frame_of(rows, **settings):
    return load(Settings(length_unit="km", **settings), rows).frame


def frame(seed=0, **truth):
    return frame_of(table(seed, **truth))


def study(rows, **settings):
    return Study(data=rows, **{"length_unit": "km"} | settings)


def bent(seed=0, links=800, bend=1.5):
    """Collisions that rise with traffic up to the middle of its range, and then fall. A `bend` of 1 levels off."""
    rows = table(seed, links=links, rate=2, lasting=0.3).drop(columns=["fatal", "serious"])
    return rows.assign(collisions=np.random.default_rng(seed).poisson(rows.truth / (rows.aadt / 5000).clip(1) ** bend))


def placed(rows, per_route=50):
    """The same links laid end to end along routes."""
    links = rows.drop_duplicates("link").assign(route=lambda r: "R" + (r.link // per_route).astype(str))
    links["to"] = links.groupby("route").length.cumsum().round(4)
    links["from"] = links.groupby("route")["to"].shift(fill_value=0.0)
    return rows.merge(links[["link", "route", "from", "to"]])


def geopackage(rows, path):
    """Write `rows`, whose `geometry` is WKT on the British grid."""
    lines = shapely.to_wkb(shapely.from_wkt(rows.geometry.to_numpy(object, na_value=None)))
    table = pa.Table.from_pandas(rows.assign(geometry=lines), preserve_index=False)
    pyogrio.write_arrow(table, path, geometry_name="geometry", geometry_type="LineString", crs="EPSG:27700")
    return path


def say(study):
    return page.start(study)


def dense(rows, free=False):
    """The Stage 2 design and offset, built independently of the package."""
    design = pd.get_dummies(rows.road_class, prefix="road_class", dtype=float).rename(
        columns=lambda n: n.replace("s_", "s[") + "]"
    )
    design = design.drop(columns=f"road_class[{rows.groupby('road_class').collisions.sum().idxmax()}]")
    design = design.assign(intercept=1.0, log_km=np.log(rows.length), year=rows.year - rows.year.min())
    offset = np.log(rows.aadt * rows.length) + LOG_EXPOSURE_UNIT
    return design.assign(log_aadt=np.log(rows.aadt)) if free else design, offset


def stage2(folder, rows):
    """Write `rows` as a Stage 2 folder."""
    rows = rows.rename(columns={"link": "link_id", "length": "link_length_km", "aadt": "estimated_aadt"})
    rows = rows.rename(columns={"road_class": "road_classification", "speed_limit": "speed_limit_mph_effective"})
    rows = rows.rename(columns={"collisions": "collision_count", "fatal": "fatal_count", "serious": "serious_count"})
    links = rows.drop_duplicates("link_id")
    files = {
        "processed/shapefiles/openroads": links[["link_id", "link_length_km", "road_classification"]],
        "models/aadt_estimates": rows[["link_id", "year", "estimated_aadt"]],
        "features/road_link_annual": rows.query("collision_count != 0")[
            ["link_id", "year", "collision_count", "fatal_count", "serious_count"]
        ].assign(link_length_km=99.0, road_classification="Wrong", pct_dark=0.5),
        "features/network_features": links[["link_id", "speed_limit_mph_effective"]],
    }
    for name, part in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        part.to_parquet(folder / f"{name}.parquet", index=False)
    return folder


def rewrite(path, change):
    change(pd.read_parquet(path)).to_parquet(path, index=False)


def quick_frame(seed, **truth):
    """As `frame` without classes, and skipping validation, for studies of hundreds of runs."""
    rows = _columns(seed, classes=0, **truth)
    columns = {"link": rows["link"] - 1, "collisions": rows["collisions"], "log_aadt": np.log(rows["aadt"])}
    columns |= {"log_km": np.log(rows["length"]), "log_years": np.broadcast_to(0.0, len(rows["link"]))}
    return Frame(columns, {}, rows["link"][-1])
