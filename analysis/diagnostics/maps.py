"""Coordinates for maps of the network and of the roads around a site. All are longitudes and latitudes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from analysis.errors import Unavailable
from analysis.frame import Array
from analysis.network import Network

_MOST_LINES, _CHAIN = 60_000, 60  # of a larger network, the busiest chains of neighbouring links are drawn
_DETAIL = 1 / 2000  # of the map's width
_NEAREST_LINES = 300


@dataclass(frozen=True)
class Map:
    """A row of NaN separates one line from the next."""

    network: pd.DataFrame
    share_drawn: float
    sites: pd.DataFrame  # the middle of each top link that has a line, by its place in the list


def transformed(points: Array, crs: str, to: str) -> Array:
    from pyproj import Transformer

    return np.column_stack(Transformer.from_crs(crs, to, always_xy=True).transform(*points.T))


def in_degrees(points: Array, crs: str) -> Array:
    return transformed(points, crs, "EPSG:4326")


def lines_of(network: Network, links: Array) -> tuple[Array, str]:
    # Lines in an unknown system can still say which links are neighbours, but not where they are.
    if (found := network.lines(links)) is None or not found[1]:
        raise Unavailable("no_lines")
    return found


def well_known_binary(network: Network, links: Array) -> tuple[list[bytes | None], str]:
    lines, crs = lines_of(network, links)
    return [None if line is None else line.wkb for line in lines], crs


def _outline(lines: Array, crs: str) -> pd.DataFrame:
    """The lines' points, with the position in `lines` of each."""
    import shapely

    parts, line = shapely.get_parts(lines, return_index=True)
    points, part = shapely.get_coordinates(parts, return_index=True)
    ends = np.flatnonzero(np.diff(part, append=-1)) + 1
    outline = pd.DataFrame(np.insert(in_degrees(points, crs), ends, np.nan, 0), columns=["lon", "lat"])
    return outline.assign(line=np.insert(line[part], ends, line[part[ends - 1]]))


def network_map(network: Network, along: Any, top_links: Array) -> Map:
    import shapely

    chain, frame = along // _CHAIN, network.frame
    traffic = np.bincount(chain, frame["log_aadt"][frame.link_starts]) / np.bincount(chain)
    drawn = np.flatnonzero(np.isin(chain, np.argsort(-traffic, kind="stable")[: _MOST_LINES // _CHAIN]))
    lines, crs = lines_of(network, np.concatenate([top_links, drawn]))
    top, others = np.split(lines, [len(top_links)])
    west, south, east, north = shapely.total_bounds(lines)
    simple = shapely.simplify(others, _DETAIL * max(east - west, north - south), preserve_topology=False)
    middles = shapely.line_interpolate_point(top, 0.5, normalized=True)
    points = in_degrees(np.column_stack([shapely.get_x(middles), shapely.get_y(middles)]), crs)
    sites = pd.DataFrame(points, np.arange(1, len(top) + 1), ["lon", "lat"])[~shapely.is_missing(top)]
    return Map(_outline(simple, crs)[["lon", "lat"]], len(drawn) / len(along), sites)


def surroundings(network: Network, places: pd.DataFrame) -> pd.DataFrame:
    """The nearest lines to each place, given its lon, lat and own `link`: lon, lat, route, `place` and `own`."""
    if (found := network.centres()) is None or places.empty:
        raise Unavailable("no_lines")
    centres, crs = found
    nearest = []
    targets = transformed(places[["lon", "lat"]].to_numpy(), "EPSG:4326", crs)
    for (x, y), own in zip(targets, places.link, strict=True):
        distance = np.nan_to_num(np.abs(centres[:, 0] - x) + np.abs(centres[:, 1] - y), nan=np.inf)
        links = np.argpartition(distance, min(_NEAREST_LINES, len(distance) - 1))[:_NEAREST_LINES]
        nearest.append(np.union1d(links, [own] if own >= 0 else links))
    links, place = np.concatenate(nearest), np.repeat(np.arange(len(places)), list(map(len, nearest)))
    wanted, line = np.unique(links, return_inverse=True)
    outline = _outline(*lines_of(network, wanted))
    route = network.labels(wanted).get("route", pd.Series("", range(len(wanted)))).to_numpy()
    shown = {"line": line, "place": places.index[place], "own": links == places.link.to_numpy()[place]}
    return pd.DataFrame(shown).assign(route=route[line]).merge(outline, on="line")
