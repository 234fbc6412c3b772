"""Coordinates for a map of the network and its top sites."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from analysis.errors import Unavailable
from analysis.frame import Array
from analysis.network import Network

_MOST_LINES, _CHAIN = 60_000, 60  # of a larger network, the busiest chains of neighbouring links are drawn
_DETAIL = 1 / 2000  # of the map's width


@dataclass(frozen=True)
class Map:
    """Longitudes and latitudes. A row of NaN separates one line from the next."""

    network: pd.DataFrame
    share_drawn: float
    sites: pd.DataFrame  # the middle of each top link that has a line, by rank


def lines_of(network: Network, links: Array) -> tuple[Array, str]:
    if (found := network.lines(links)) is None:
        raise Unavailable("no_lines")
    return found


def well_known_binary(network: Network, links: Array) -> tuple[list[bytes | None], str]:
    lines, crs = lines_of(network, links)
    return [None if line is None else line.wkb for line in lines], crs


def network_map(network: Network, along: Any, top_links: Array) -> Map:
    import shapely
    from pyproj import Transformer

    chain, frame = along // _CHAIN, network.frame
    traffic = np.bincount(chain, frame["log_aadt"][frame.link_starts]) / np.bincount(chain)
    drawn = np.flatnonzero(np.isin(chain, np.argsort(-traffic, kind="stable")[: _MOST_LINES // _CHAIN]))
    lines, crs = lines_of(network, np.concatenate([top_links, drawn]))
    to_degrees = Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    west, south, east, north = shapely.total_bounds(lines)
    simple = shapely.simplify(
        lines[len(top_links) :], _DETAIL * max(east - west, north - south), preserve_topology=False
    )
    points, part = shapely.get_coordinates(shapely.get_parts(simple), return_index=True)
    outline = np.insert(np.column_stack(to_degrees.transform(*points.T)), np.flatnonzero(np.diff(part)) + 1, np.nan, 0)
    top = lines[: len(top_links)]
    middles = shapely.line_interpolate_point(top, 0.5, normalized=True)
    lon, lat = to_degrees.transform(shapely.get_x(middles), shapely.get_y(middles))
    sites = pd.DataFrame({"lon": lon, "lat": lat}, np.arange(1, len(top) + 1))[~shapely.is_missing(top)]
    return Map(pd.DataFrame(outline, columns=["lon", "lat"]), len(drawn) / len(along), sites)
