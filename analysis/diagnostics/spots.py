"""Small circles in which crash records gather, on any road."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis import parallel
from analysis.diagnostics.inference import earlier_years, rests_on_one_year
from analysis.diagnostics.maps import in_degrees, transformed
from analysis.diagnostics.patterns import FEWEST, patterns
from analysis.errors import Unavailable
from analysis.frame import Array
from analysis.network import Network

FEWEST_COLLISIONS = 5  # in a published spot, so that it locates no one collision
DESCRIBED_SPOTS, TESTED_SPOTS = 10, 20
_GRID = 5.0  # metres, to which centres are rounded before anything is counted


@dataclass(frozen=True)
class Regression:
    """What the first spots of the earlier years did in the later ones. Collisions are for a year."""

    earlier: tuple[int, int]
    later: tuple[int, int]
    spots: int
    before: float
    after: float
    overall_change: float  # of all the records

    @property
    def change(self) -> float:
        return self.after / self.before - 1


@dataclass(frozen=True)
class Spots:
    table: pd.DataFrame  # rank, x, y, collisions, ksi, on_links, roads, lon, lat and one_year
    yearly: pd.DataFrame  # rank, year and observed, for the described spots
    patterns: pd.DataFrame
    collisions: int  # that have coordinates
    regression: Regression | None

    @property
    def described(self) -> pd.DataFrame:
        return self.table.head(DESCRIBED_SPOTS)


def densest(points: Array, radius: float, most: int, fewest: int) -> tuple[Array, Array]:
    """The centres of circles that do not overlap, fullest first, and each point's circle or -1."""
    from scipy.spatial import KDTree

    cells = np.unique(np.rint(points / _GRID) @ [1, 1j])
    centres = np.column_stack([cells.real, cells.imag]) * _GRID
    tree, rivals = KDTree(points, balanced_tree=False), KDTree(centres, balanced_tree=False)
    counts = tree.query_ball_point(centres, radius, return_length=True, workers=parallel.threads())
    candidates = np.flatnonzero(counts >= fewest)
    # Of circles as full, the one whose middle is fullest is the better placed.
    cores = tree.query_ball_point(centres[candidates], radius / 3, return_length=True, workers=parallel.threads())
    free, circle = np.ones(len(centres), bool), np.full(len(points), -1)
    chosen: list[int] = []
    for at in candidates[np.lexsort((-cores, -counts[candidates]))]:
        if free[at] and len(chosen) < most:
            free[rivals.query_ball_point(centres[at], 2 * radius)] = False
            circle[tree.query_ball_point(centres[at], radius)] = len(chosen)
            chosen.append(at)
    return centres[chosen], circle


def spots(network: Network, radius: float, most: int) -> Spots:
    if network.records is None or network.record_crs is None:
        raise Unavailable("no_coordinates")
    records = network.records[network.records.is_collision & network.records.east.notna()]
    points, (own, metric) = records[["east", "north"]].to_numpy(), network.record_crs
    centres, circle = densest(points, radius, most, FEWEST_COLLISIONS) if len(points) else (points, points)
    if not len(centres):
        raise Unavailable("no_spots")
    inside = records.assign(rank=circle + 1, on_links=records.link >= 0)[circle >= 0]
    by_spot, in_own = inside.groupby("rank"), transformed(centres, metric, own)
    # A grid in metres is rounded already. Another system's is rounded to about as fine a step.
    places = 5 if np.abs(in_own).max() <= 360 else 0
    table = pd.DataFrame(in_own.round(places), by_spot.size().index, ["x", "y"]).assign(collisions=by_spot.size())
    table["ksi"] = by_spot.ksi.sum() if "ksi" in inside else np.nan
    table["on_links"], table["roads"] = by_spot.on_links.sum(), _roads(inside)
    table[["lon", "lat"]] = in_degrees(centres, metric).round(5)
    years = np.unique(records.year[records.year >= 0])
    yearly = pd.crosstab(inside["rank"], inside.year).reindex(columns=years, fill_value=0)
    table["one_year"] = rests_on_one_year(yearly.to_numpy(), np.ones(yearly.shape))
    yearly = yearly.head(DESCRIBED_SPOTS).rename_axis(columns="year").stack().reset_index(name="observed")
    found = patterns(records, circle, np.zeros(len(records)), np.arange(DESCRIBED_SPOTS))
    found = found.assign(site=found.site + 1).rename(columns={"site": "rank"})
    regression = _regression(points, records.year.to_numpy(), tuple(years.tolist()), radius)
    return Spots(table.reset_index(), yearly, found, len(records), regression)


def _roads(inside: pd.DataFrame) -> pd.Series:
    """For each spot, the two roads that most of its records name."""
    if "route" not in inside:
        return pd.Series(dtype="str")
    named = inside.groupby(["rank", "route"], observed=True).size().sort_values(ascending=False, kind="stable")
    named = named[named >= FEWEST].groupby("rank").head(2).reset_index().astype({"route": "str"})
    return named.groupby("rank").route.agg(" / ".join)


def _regression(points: Array, year: Array, years: tuple[int, ...], radius: float) -> Regression | None:
    from scipy.spatial import KDTree

    if len(years) < 2:
        return None
    earlier = earlier_years(years)
    later = years[len(earlier) :]
    before, after = points[np.isin(year, earlier)], points[np.isin(year, later)]
    centres, circle = densest(before, radius, TESTED_SPOTS, FEWEST)
    if not len(centres):
        return None
    again = KDTree(centres).query(after, distance_upper_bound=radius + 1e-9)[0] <= radius
    counts = np.count_nonzero(circle >= 0) / len(earlier), np.count_nonzero(again) / len(later)
    overall = (len(after) / len(later)) / (len(before) / len(earlier)) - 1
    return Regression((earlier[0], earlier[-1]), (later[0], later[-1]), len(centres), *counts, overall)
