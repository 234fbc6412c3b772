"""A simulated national network in the Stage 2 format, shaped on Open Road Risk's published figures."""

import binascii
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from analysis import files
from analysis.errors import InputError
from analysis.frame import Array
from analysis.published import published
from analysis.sample import generator
from roadfiles import limits
from roadfiles.formats import Parquet
from roadfiles.settings import COLLISIONS, FEATURES, LINKS, STAGE2, TRAFFIC
from roadfiles.stage2 import SIMULATED_MARK, is_simulated
from roadfiles.values import COVID_YEARS

DEFAULT_SCALE = 0.1
_FORMS = {"Single Carriageway": 1.0, "Dual Carriageway": 0.85, "Roundabout": 1.3, "Slip Road": 0.7}
_SPEEDS = (20, 30, 40, 50, 60, 70)


class _Kind(NamedTuple):
    """What we assume about a road class. Only its links and collisions are published."""

    median_aadt: float
    median_km: float
    forms: tuple[float, ...]
    speeds: tuple[float, ...]
    trunk: float = 0.0
    primary: float = 0.0


_MINOR, _TOWN = (0.97, 0.01, 0.015, 0.005), (0.2, 0.62, 0.03, 0.01, 0.14, 0)
_KINDS = {
    "Motorway": _Kind(36_000, 0.55, (0.02, 0.55, 0.03, 0.4), (0, 0, 0.02, 0.08, 0.05, 0.85), 0.9, 0.95),
    "A Road": _Kind(10_000, 0.12, (0.62, 0.22, 0.1, 0.06), (0.04, 0.44, 0.16, 0.09, 0.2, 0.07), 0.1, 0.4),
    "B Road": _Kind(3_800, 0.14, (0.9, 0.04, 0.05, 0.01), (0.07, 0.5, 0.12, 0.05, 0.26, 0)),
    "Classified Unnumbered": _Kind(1_700, 0.17, _MINOR, (0.1, 0.48, 0.07, 0.02, 0.33, 0)),
    "Unclassified": _Kind(620, 0.09, _MINOR, _TOWN),
    "Not Classified": _Kind(380, 0.08, _MINOR, _TOWN),
    "Unknown": _Kind(380, 0.11, _MINOR, _TOWN),
}
_LOG_AADT_SD, _LOG_KM_SD, _LOG_AADT_YEARLY_SD = 0.62, 1.0, 0.04
_TRAFFIC_GROWTH, _RISK_TREND = 0.008, -0.02  # a year
_COVID_TRAFFIC, _COVID_RISK = 0.85, 0.88
_FATAL_SHARE_OF_KSI = 0.07
# For each class: its routes' letter, the links in a route, and how far a route bends at each link, in radians.
_ROUTES = (("M", 70, 0.05), ("A", 130, 0.05), ("B", 50, 0.1), ("C", 20, 0.18), *((c, 8, 0.25) for c in "UNX"))
_LINKS_PER_TOWN, _KM_BETWEEN_TOWNS = 8000, 24.0
_CENTRE, _KM_PER_DEGREE = -25 + 0j, 111.0  # in the Atlantic, so that no made-up road lies on a real one
_SHAPES = {"geometry": {"encoding": "WKB", "geometry_types": ["LineString"]}}
_GEOPARQUET = {b"geo": json.dumps({"version": "1.1.0", "primary_column": "geometry", "columns": _SHAPES}).encode()}


def simulate(folder: Path, scale: float = DEFAULT_SCALE, seed: int = 1) -> int:
    """Write the four Stage 2 files and return the number of rows. Real data are never replaced."""
    for file in STAGE2:
        if (folder / file).exists() and not is_simulated(Parquet(folder / file, str(folder / file))):
            raise InputError(f"{folder / file} exists and is not simulated. Choose another folder.")
    tables = _tables(scale, seed)
    # Without its traffic file a folder is refused, so a killed run cannot leave a mix of two networks.
    (folder / TRAFFIC).unlink(missing_ok=True)
    for file, table in tables.items():
        with files.replacing(folder / file) as scratch:
            metadata = SIMULATED_MARK | (_GEOPARQUET if file == LINKS else {})
            pq.write_table(table.replace_schema_metadata(metadata), scratch, store_schema=True)
    return len(tables[TRAFFIC])


def _tables(scale: float, seed: int) -> dict[Path, pa.Table]:
    target, rng = published(), generator(seed, "network")
    years = np.arange(target["first_year"], target["last_year"] + 1)
    national = np.array([target["classes"][name]["links"] for name in _KINDS])
    if not scale > 0 or seed < 0:
        raise InputError("The scale must be above 0, and the seed 0 or more.")
    limits.enforce(national.sum() * len(years) * scale, limits.ROWS, f"Rows at scale {scale:g}")
    sizes = np.maximum(np.rint(national * scale), 1).astype(int)
    kind = rng.permutation(np.repeat(np.arange(len(_KINDS)), sizes))
    median_aadt, median_km, forms, speeds, trunk, primary = map(np.array, zip(*_KINDS.values(), strict=True))
    form, speed = _pick(forms, kind, rng), _pick(speeds, kind, rng)
    km = (median_km[kind] * rng.lognormal(0, _LOG_KM_SD, len(kind))).clip(0.005, 30).round(4)

    covid, elapsed = np.isin(years, COVID_YEARS), years - years[0]
    aadt = rng.lognormal(0, _LOG_AADT_YEARLY_SD, (len(kind), len(years)))
    aadt *= (median_aadt[kind] * rng.lognormal(0, _LOG_AADT_SD, len(kind)))[:, None]
    aadt *= np.exp(_TRAFFIC_GROWTH * elapsed) * np.where(covid, _COVID_TRAFFIC, 1)
    aadt.round(out=aadt)

    mean = aadt ** target["exponents"]["traffic"]
    mean *= np.exp(_RISK_TREND * elapsed) * np.where(covid, _COVID_RISK, 1)
    alpha = target["zero_check"]["nb"]["alpha"]
    lasting = rng.gamma(1 / alpha, alpha, len(kind))
    of_link = km ** target["exponents"]["length"] * np.array(list(_FORMS.values()))[form] * lasting
    totals = np.array([target["classes"][name]["collisions"] for name in _KINDS]) * sizes / national
    mean *= (of_link * (totals / np.bincount(kind, of_link * mean.sum(axis=1)))[kind])[:, None]
    counts = rng.poisson(mean)

    link, year = np.nonzero(counts)
    ksi_share = np.array([target["ksi_share_by_mph"][limit] for limit in _SPEEDS])
    ksi = rng.binomial(counts[link, year], ksi_share[speed[link]])
    fatal = rng.binomial(ksi, _FATAL_SHARE_OF_KSI)
    ids = _ids(len(kind), rng)
    links = {
        "link_id": ids,
        "link_length_km": km,
        "road_classification": pa.array(list(_KINDS)).take(kind),
        "form_of_way": pa.array(list(_FORMS)).take(form),
        "is_trunk": rng.random(len(kind)) < trunk[kind],
        "is_primary": rng.random(len(kind)) < primary[kind],
        **_routes(kind, km, generator(seed, "routes")),
    }
    collisions = {
        "link_id": ids.take(link),
        "year": years[year],
        "collision_count": counts[link, year],
        "fatal_count": fatal,
        "serious_count": ksi - fatal,
    }
    traffic = {
        "link_id": pa.chunked_array([ids] * len(years)),
        "year": np.repeat(years, len(kind)),
        "estimated_aadt": aadt.T.ravel(),
    }
    features = {"link_id": ids, "speed_limit_mph_effective": np.array(_SPEEDS, float)[speed]}
    columns = {LINKS: links, FEATURES: features, COLLISIONS: collisions, TRAFFIC: traffic}
    return {file: pa.table(table) for file, table in columns.items()}


def _routes(kind: Array, km: Array, rng: np.random.Generator) -> dict[str, Any]:
    """Chains of links: main roads run between towns, and lesser ones branch off those already laid."""
    count = len(kind) // _LINKS_PER_TOWN + 3
    towns = (rng.random((count, 2)) - 0.5) @ [1, 1j] * _KM_BETWEEN_TOWNS * count**0.5  # points are complex numbers
    start, step = np.zeros(len(kind), complex), np.zeros(len(kind), complex)
    route, to_km = np.zeros(len(kind), np.int32), np.zeros(len(kind))
    names: list[str] = []
    for level, (letter, size, bend) in enumerate(_ROUTES):
        links = np.flatnonzero(kind == level)
        routes = -(-len(links) // size)
        if letter in "MA":
            origin = rng.choice(towns, routes) + rng.normal(0, 1.5, (routes, 2)) @ [1, 1j]
            heading = np.angle(rng.choice(towns, routes) - origin)
        else:
            parent = rng.choice(np.flatnonzero((kind < level) & (kind > 0)), routes)
            origin, heading = start[parent], np.angle(step[parent] * rng.choice([1j, -1j], routes))
        length = np.resize(km[links], (routes, size))
        steps = length * np.exp(1j * (heading[:, None] + rng.normal(0, bend, length.shape).cumsum(axis=1)))
        step[links] = steps.ravel()[: len(links)]
        start[links] = (origin[:, None] + steps.cumsum(axis=1) - steps).ravel()[: len(links)]
        to_km[links] = length.cumsum(axis=1).ravel()[: len(links)]
        route[links] = len(names) + np.arange(len(links)) // size
        names += [f"Sim {letter}{number + 1}" for number in range(routes)]
    binary = np.zeros(len(kind), [("little_endian", "u1"), ("type", "<u4"), ("points", "<u4"), ("ends", "<c16", 2)])
    binary["little_endian"], binary["type"], binary["points"] = 1, 2, 2
    binary["ends"] = (_CENTRE + np.column_stack([start, start + step]) / _KM_PER_DEGREE).round(7)
    lines = pa.Array.from_buffers(pa.binary(binary.itemsize), len(kind), [None, pa.py_buffer(binary.view("u1"))])
    positions = {"route": pa.array(names).take(route), "from_km": abs(to_km - km).round(4), "to_km": to_km.round(4)}
    return positions | {"geometry": lines.cast(pa.binary())}


def _pick(shares: Array, kind: Array, rng: np.random.Generator) -> Array:
    """One option for each link, drawn from its class's row of `shares`."""
    return (rng.random((len(kind), 1)) > shares.cumsum(axis=1)[kind, :-1]).sum(axis=1)


def _ids(count: int, rng: np.random.Generator) -> pa.Array:
    """Random 36-character ids, like those of OS Open Roads."""
    digits = np.frombuffer(binascii.hexlify(rng.bytes(16 * count)).upper(), np.uint8).reshape(count, 32)
    dashed = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
    return pa.array(dashed.view("S36").ravel()).cast(pa.string())
