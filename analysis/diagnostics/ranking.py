"""The ranking as people use it: named links, their years, and how their neighbours fare."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis.diagnostics.inference import FEWEST_LINKS, ratio
from analysis.diagnostics.screening import Dispersion, Estimates
from analysis.errors import Unavailable
from analysis.frame import Array, Frame
from analysis.models.clusters import total_and_se
from analysis.models.fitted import Model
from analysis.network import Network
from analysis.settings import KM_PER_UNIT

TOP_SHARE = 0.01
TOP_LINKS = 20
NEIGHBOUR_STEPS = (1, 5, 20)
_CHANGED_LENGTH = 0.05  # in the logarithm


@dataclass(frozen=True)
class RankedLinks:
    dispersion: Dispersion
    table: pd.DataFrame


@dataclass(frozen=True)
class Screening:
    """What a page needs. The whole list is kept apart, since it is as long as the network."""

    links: int
    dispersion: Dispersion
    ranks: pd.DataFrame  # the links with an excess, as far down as the site publishes
    yearly: pd.DataFrame  # rank, year, observed and predicted, for the top links
    weight_quantiles: tuple[float, float, float]  # 5%, median, 95%
    predicted_over_observed: float
    top_links: int  # the top 1%
    top_excess_share: float  # of all positive excess, on those

    @property
    def top(self) -> pd.DataFrame:
        return self.ranks.head(TOP_LINKS)


def with_excess(estimates: Estimates, most: int) -> Array:
    order = estimates.order(most)
    return order[estimates.columns["excess"][order] > 0]


def rank_table(estimates: Estimates, network: Network, order: Array) -> pd.DataFrame:
    """The links at `order`, with what is needed to find each and to judge its record."""
    totals, account, links = estimates.totals, network.account, estimates.totals["link"][order]
    km, years = np.exp(totals["log_km"][order]), np.exp(totals["log_years"][order]).round(9)
    table = pd.DataFrame({"link": network.ids.take(links).to_pandas()}).assign(
        **{name: values[order] for name, values in estimates.columns.items()},
        rank=np.arange(1, len(order) + 1),
        aadt=np.exp(totals["log_aadt"][order]).round(6),
        length=(km / KM_PER_UNIT[account.length_unit]).round(9),
        **_continuity(network.frame, account.years, order),
        years=years,
        km_years=km * years,
    )
    for name in ("observed", "predicted", "expected", "excess"):
        table[f"{name}_per_year"], table[f"{name}_per_km_year"] = table[name] / years, table[name] / table.km_years
    if "road_class" in totals:
        table["road_class"] = pd.Categorical.from_codes(totals["road_class"][order], totals.levels["road_class"])
    labels = network.labels(links).rename(columns={name: f"{name} (label)" for name in table})
    return pd.concat([table, labels], axis=1)


def _continuity(frame: Frame, years: tuple[int, ...], order: Array) -> dict[str, Array]:
    """Signs that a link's record does not describe the road of today."""
    starts = frame.link_starts
    rows = np.diff(starts, append=len(frame))[order]
    longest, shortest = (extreme.reduceat(frame["log_km"], starts)[order] for extreme in (np.maximum, np.minimum))
    last_year = frame["year"][starts[order] + rows - 1] if years else np.full(len(order), np.nan)
    is_panel = len(starts) < len(frame) and len(years) > 1
    return {
        "last_year": last_year,
        "left_inventory": is_panel & (last_year < max(years, default=0)),
        "length_changed": longest - shortest > _CHANGED_LENGTH,
        "years_missing": is_panel & (rows < len(years)),
    }


def summarise(estimates: Estimates, model: Model, network: Network, most: int) -> Screening:
    columns, frame = estimates.columns, network.frame
    order, top_links = with_excess(estimates, most), max(1, round(TOP_SHARE * len(estimates.totals)))
    excess = np.sort(columns["excess"][columns["excess"] > 0])
    yearly = pd.DataFrame(columns=["rank", "year", "observed", "predicted"], dtype=int)
    if len(order) and len(network.account.years) > 1 and len(frame.links) < len(frame):
        rank = pd.Series(np.arange(1, len(order) + 1), frame.links[order]).head(TOP_LINKS)
        rows = frame.take(np.isin(frame["link"], rank.index, kind="table"))
        yearly = pd.DataFrame({"rank": rank[rows["link"]].to_numpy(), "year": rows["year"]})
        yearly = yearly.assign(observed=rows["collisions"], predicted=model.predict(rows))
    low, median, high = np.quantile(columns["weight"], [0.05, 0.5, 0.95])
    return Screening(
        links=len(estimates.totals),
        dispersion=estimates.dispersion,
        ranks=rank_table(estimates, network, order),
        yearly=yearly,
        weight_quantiles=(low, median, high),
        predicted_over_observed=ratio(columns["predicted"].sum(), frame.collisions),
        top_links=top_links,
        top_excess_share=ratio(excess[-top_links:].sum(), excess.sum()),
    )


def neighbour_correlation(estimates: Estimates, along: Array | None) -> pd.DataFrame:
    """The correlation of standardised residuals between links that lie some steps apart along the network."""
    totals, columns = estimates.totals, estimates.columns
    if along is None or len(totals) < FEWEST_LINKS:
        raise Unavailable("no_places")
    order = np.argsort(along[totals["link"]])
    predicted = columns["predicted"].clip(1e-15)
    residual = (columns["observed"] - predicted) / np.sqrt(predicted * (1 + columns["alpha"] * predicted))
    residual = (residual[order] - residual.mean()) / (residual.std() or 1)
    rows = []
    for step in NEIGHBOUR_STEPS:
        products = residual[:-step] * residual[step:]
        rows.append((step, *total_and_se(totals, products / len(products), totals["link"][order[:-step]])))
    return pd.DataFrame(rows, columns=["steps", "correlation", "se"])
