"""Which links each past scheme lies on, and whether it can be evaluated."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from analysis.diagnostics.histories import TRAFFIC_LEAP
from analysis.diagnostics.screening import kept_extent
from analysis.frame import BLANK, Frame
from analysis.network import Network
from analysis.settings import Settings
from roadfiles.schemes import read_schemes
from roadfiles.text import value_key

EVALUATED, IN_PART = "evaluated", "evaluated without the links that changed"
_HALF = 0.5 + 1e-9


class Schemes(NamedTuple):
    lines: pd.DataFrame  # of the file, each with its status
    links: pd.DataFrame  # every treated link: line, link, site, group, last_before, first_after, evaluated


def last_works(network: Network, settings: Settings) -> pd.Series:
    """For each link number that schemes cover over half of, the last year of its works."""
    if not settings.treated:
        return pd.Series(dtype=int)
    lines = read_schemes(settings)
    links = _links_of(lines, network)
    links = links[links.groupby("link").share.transform("sum") > _HALF]
    return links.join(lines.end_year, on="line").groupby("link").end_year.max().astype(int)


def clear_years(network: Network) -> int:
    """How far a row's year must lie from the works. A row of several years may reach either way from its own."""
    return math.ceil(network.account.periods[1] - 0.01)


def place_schemes(network: Network, settings: Settings) -> Schemes:
    lines, years = read_schemes(settings), network.account.years
    site = lines.groupby([lines.site.fillna(""), lines.row.where(lines.site.isna(), 0)], sort=False).ngroup()
    of_site = {
        "site": site,
        "group": lines.group.groupby(site).transform("first").replace("all", "all (group)").fillna(BLANK),
        "last_before": lines.year.groupby(site).transform("min") - clear_years(network),
        "first_after": lines.end_year.groupby(site).transform("max") + clear_years(network),
    }
    pairs = _links_of(lines, network).join(pd.DataFrame(of_site), on="line")
    links = pairs.assign(share=pairs.groupby(["site", "link"]).share.transform("sum"))
    links = _with_history(links.drop_duplicates(["site", "link"]), network.frame)
    # Works that ended before the data begin, or began after they end, disturb no other scheme.
    is_live = (links.first_after > min(years, default=0)) & (links.last_before < max(years, default=0))
    links["shared"] = is_live & (is_live.groupby(links.link).transform("sum") > 1)
    links["covered"] = links.share > _HALF
    links["evaluated"] = links.covered & links.has_before & links.has_after & links.kept_extent & ~links.traffic_leapt
    links["covered_km"], links["evaluated_km"] = links.km_years * links.covered, links.km_years * links.evaluated
    sites = links.groupby("site").sum(numeric_only=True).reindex(site, fill_value=0).set_axis(lines.index)
    is_mostly_lost = sites.evaluated_km < _HALF * sites.covered_km
    reasons = {
        "matches no link in use": ~lines.index.isin(pairs.line),
        "no years before the works": sites.has_before == 0,
        "no years after the works": sites.has_after == 0,
        "overlaps another scheme": sites.shared > 0,
        "covers no more than half of any link": sites.covered == 0,
        "lies on links whose traffic changed over threefold": is_mostly_lost & (sites.traffic_leapt > 0),
        "lies on links whose extent changed": is_mostly_lost,
        IN_PART: sites.evaluated < sites.covered,
    }
    lines["status"] = np.select(list(reasons.values()), list(reasons), EVALUATED)
    links["evaluated"] &= links.line.map(lines.status).isin([EVALUATED, IN_PART])
    return Schemes(lines, links[["line", "link", *of_site, "evaluated"]])


def _links_of(lines: pd.DataFrame, network: Network) -> pd.DataFrame:
    """A row for each line and link, with the share of the link that the line covers."""
    named = pc.index_in(pa.array(lines.link, network.ids.type), network.ids).to_pandas().dropna()
    pairs = [(line, link, 1.0) for line, link in named.items()]
    if lines.link.isna().any() and (positions := network.positions()) is not None:
        if len(positions) == len(network.frame) and "year" in network.frame:
            positions = positions.assign(year=network.frame["year"])
        pairs += _by_position(lines[lines.link.isna()], positions)
    return pd.DataFrame(pairs, columns=["line", "link", "share"]).astype({"line": int, "link": int, "share": float})


def _by_position(lines: pd.DataFrame, positions: pd.DataFrame) -> Iterator[tuple[int, int, float]]:
    """The links that lie mostly in a scheme, or hold most of it, as they were in the year nearest its works."""
    on_route = {value_key(str(route)): rows for route, rows in positions.groupby("route").indices.items()}
    for (route, year), schemes in lines.groupby(["route", "year"]):
        rows = positions.iloc[on_route.get(value_key(route), [])].dropna()
        if "year" in rows:
            rows = rows.sort_values("year", key=lambda years: abs(years - year + 0.1)).drop_duplicates("link")
        rows = rows.sort_values("from")
        link, start, end = (rows[name].to_numpy() for name in ("link", "from", "to"))
        reached = np.maximum.accumulate(end)
        for line, low, high in zip(schemes.index, schemes["from"], schemes["to"], strict=True):
            near = slice(np.searchsorted(reached, low), np.searchsorted(start, high, "right"))
            overlap = np.minimum(end[near], high) - np.maximum(start[near], low)
            share = overlap / (end[near] - start[near]).clip(1e-9)
            is_on = (share > _HALF) | (overlap >= (high - low) / 2 - 1e-9)
            yield from ((line, *pair) for pair in zip(link[near][is_on], share[is_on], strict=True))


def _with_history(links: pd.DataFrame, frame: Frame) -> pd.DataFrame:
    frame = frame.take(np.isin(frame["link"], links.link, kind="table"))
    rows = (
        frame.only("year", "year_unknown")
        .to_pandas()
        .reindex(columns=["link", "year", "year_unknown", "log_aadt", "log_km", "log_years"])
    )
    rows = links.reset_index(names="at").merge(rows[rows.year_unknown != "yes"]).set_index("at")
    before = rows.log_aadt[rows.year <= rows.last_before].groupby("at").mean()
    after = rows.log_aadt[rows.year >= rows.first_after].groupby("at").mean()
    return links.assign(
        has_before=links.index.isin(before.index),
        has_after=links.index.isin(after.index),
        traffic_leapt=abs(after - before).reindex(links.index) > TRAFFIC_LEAP,
        kept_extent=links.link.isin(frame.links[kept_extent(frame)] if len(frame) else []),
        km_years=np.exp(rows.log_km + rows.log_years).groupby("at").sum(),
    )
