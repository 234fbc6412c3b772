"""The ranking as people use it: named links, their years, their routes, and how sure each rank is."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from analysis import special
from analysis.diagnostics.dispersion import Dispersion
from analysis.diagnostics.inference import FEWEST_LINKS, ratio, rests_on_one_year
from analysis.diagnostics.ksi import has_severity, ksi_and_other
from analysis.diagnostics.screening import Estimates, Measure, drifting_sd, kept_extent, last_rows, link_totals
from analysis.diagnostics.windows import Record
from analysis.errors import Unavailable
from analysis.frame import Array, Frame
from analysis.models.clusters import Z95, total_and_se
from analysis.models.fitted import Model
from analysis.network import Network
from analysis.sample import generator
from analysis.settings import KM_PER_UNIT

TOP_SHARE = 0.01
TOP_LINKS = 20
SURE = 0.8  # the chance of truly being among the top links that earns a site a recommendation
NEIGHBOUR_STEPS = (1, 5, 20)
_VERY_SHORT_KM = 0.05
_DRAWS, _RIVALS = 1000, 3000
_FLAGS = ["left_inventory", "length_changed", "one_year"]
# Pages look for these, whether or not a run has them, so no label may take one.
_ON_PAGES = (
    *("place", "has_excess", "top_chance", "clear_excess", "one_year", "very_short"),
    *("lower_per_year", "upper_per_year", "on_latest_extent", "treated"),
    *("ksi", "ksi_rank", "fatal", "unknown_severity", "excess_cost"),
)


@dataclass(frozen=True)
class RankedLinks:
    dispersion: Dispersion
    table: pd.DataFrame


@dataclass(frozen=True)
class Screening:
    """What a page needs. The whole list is kept apart, since it is as long as the network."""

    links: int
    dispersion: Dispersion
    by: str  # the measure that sets the order: all, ksi or cost
    published: pd.DataFrame  # the first links in that order, whatever their sign; `place` counts from 1
    histories: pd.DataFrame  # their rows: place, rank, link, year, observed, predicted, and ksi and ends if known
    weight_quantiles: tuple[float, float, float]  # 5%, median, 95%
    predicted_over_observed: float
    top_links: int  # the top 1%
    top_excess_share: float  # of all positive excess, on those
    overlaps: pd.DataFrame  # one, other and shared: how many top links two measures have in common
    truly_top: dict[str, float]  # for each measure, how many of its top links are expected to belong there
    power: float
    ksi_cost: float

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """The published links that have an excess."""
        return self.published[self.published.has_excess]

    @property
    def top(self) -> pd.DataFrame:
        return self.ranks.head(TOP_LINKS)

    @property
    def ksi_ranks(self) -> pd.Series:
        if "ksi_rank" not in self.published:
            raise Unavailable("no_ksi")
        return self.published.ksi_rank

    @property
    def top_size(self) -> int:
        return min(TOP_LINKS, self.links)

    @cached_property
    def yearly(self) -> pd.DataFrame:
        return self.histories[(self.histories.place <= len(self.top)) & self.histories.judged]

    @property
    def start(self) -> pd.Series | None:
        """The first top link that is clearly worse than its kind, probably belongs there, and has a sound record."""
        top = self.top
        earned = top[top.clear_excess & (top.top_chance >= SURE) & ~top[_FLAGS].any(axis=1)]
        return earned.iloc[0] if len(earned) else None


@dataclass(frozen=True)
class Ranking:
    """The estimates, with all that is needed to list them."""

    estimates: Estimates
    model: Model
    network: Network
    frame: Frame
    judged: Array  # a mask of its rows: all but a treated link's up to its works
    works: pd.Series  # the last year of works, by link number
    drift: float
    by: str  # the measure that sets the order on the pages

    @cached_property
    def _orders(self) -> dict[str, Array]:
        return {name: measure.order() for name, measure in self.estimates.measures.items()}

    def first(self, most: int, by: str | None = None) -> Array:
        """The numbers of the first links."""
        return self.frame.links[self._orders[by or self.by][:most]]

    def table(self, order: Array) -> pd.DataFrame:
        """The links at `order`, with what is needed to find each and to judge its record."""
        estimates, account = self.estimates, self.network.account
        totals, main, links = estimates.totals, estimates.main.take(order), estimates.totals["link"][order]
        km, years = np.exp(totals["log_km"][order]), np.exp(totals["log_years"][order]).round(9)
        table = pd.DataFrame({"link": self.network.ids_of(links)}).assign(
            observed=main.observed.astype(np.int32),
            predicted=main.predicted,
            weight=estimates.weight[order],
            expected=main.expected,
            sd=main.sd,
            excess=main.excess,
            alpha=estimates.alpha[order],
            rank=self._rank(estimates.outcome, order),
            sd_with_drift=drifting_sd(main.expected, main.sd, self.drift),
            **self._by_severity(order),
            aadt=np.exp(totals["log_aadt"][order]).round(6),
            length=(km / KM_PER_UNIT[account.length_unit]).round(9),
            **_continuity(self.network.frame, account.years, order),
            years=years,
            km_years=km * years,
        )
        if len(self.works):
            table["treated"] = self.works.reindex(links).to_numpy(float)
        for name in ("observed", "predicted", "expected", "excess"):
            table[f"{name}_per_year"], table[f"{name}_per_km_year"] = table[name] / years, table[name] / table.km_years
        if "road_class" in totals:
            table["road_class"] = pd.Categorical.from_codes(totals["road_class"][order], totals.levels["road_class"])
        labels = self.network.labels(links).rename(columns={name: f"{name} (label)" for name in [*table, *_ON_PAGES]})
        return pd.concat([table, labels], axis=1)

    def _rank(self, measure: str, order: Array) -> Array:
        rank = np.empty(len(self.estimates.totals), np.int32)
        rank[self._orders[measure]] = np.arange(1, len(rank) + 1)
        return rank[order]

    def _by_severity(self, order: Array) -> dict[str, Array]:
        measures = self.estimates.measures
        columns: dict[str, Array] = {}
        if "ksi" in measures:
            ksi = measures["ksi"].take(order)
            columns |= {"ksi": ksi.observed, "ksi_predicted": ksi.predicted, "ksi_expected": ksi.expected}
            columns |= {"ksi_sd": ksi.sd, "ksi_excess": ksi.excess, "ksi_rank": self._rank("ksi", order)}
            totals = self.estimates.totals
            columns |= {name: totals[name][order] for name in ("fatal", "unknown_severity") if name in totals}
        if "cost" in measures:
            columns |= {"excess_cost": measures["cost"].excess[order], "cost_rank": self._rank("cost", order)}
        return columns

    def whole(self) -> RankedLinks:
        return RankedLinks(self.estimates.dispersion, self.table(self._orders[self.estimates.outcome]))

    def summary(self, most: int, seed: int) -> Screening:
        by = self.by
        estimates, measure, order = self.estimates, self.estimates.measures[by], self._orders[by][:most]
        tops = {name: ranked[:TOP_LINKS] for name, ranked in self._orders.items()}
        tops = {name: top[estimates.measures[name].excess[top] > 0] for name, top in tops.items()}
        chances = {name: top_chances(estimates.measures[name], seed) for name in tops}
        published = self.table(order).assign(place=np.arange(1, len(order) + 1), has_excess=measure.excess[order] > 0)
        histories = self._histories(order, published)
        by_year = histories[histories.judged].groupby(["place", "year"], dropna=False)[["observed", "predicted"]]
        grid = by_year.sum().unstack(fill_value=0)
        published = published.assign(
            top_chance=chances[by][order],
            clear_excess=measure.excess[order] > Z95 * measure.sd[order],
            very_short=published.km_years / published.years < _VERY_SHORT_KM,
            one_year=rests_on_one_year(grid.observed.to_numpy(), grid.predicted.to_numpy()),
            **_gamma_interval(published.expected_per_year, published.sd_with_drift / published.years),
        )
        published = published.assign(**self._on_latest_extent(order, published))
        top_links, excess = max(1, round(TOP_SHARE * len(measure.excess))), measure.excess[self._orders[by]].clip(0)
        low, median, high = np.quantile(1 - estimates.trust, [0.05, 0.5, 0.95])
        shared = [(one, other, len(np.intersect1d(tops[one], tops[other]))) for one, other in combinations(tops, 2)]
        return Screening(
            links=len(estimates.totals),
            dispersion=estimates.dispersion,
            by=by,
            published=published,
            histories=histories,
            weight_quantiles=(low, median, high),
            predicted_over_observed=ratio(estimates.main.predicted.sum(), estimates.main.observed.sum()),
            top_links=top_links,
            top_excess_share=ratio(excess[:top_links].sum(), excess.sum()),
            overlaps=pd.DataFrame(shared, columns=["one", "other", "shared"]),
            truly_top={name: float(chances[name][top[:most]].sum()) for name, top in tops.items() if len(top)},
            power=estimates.power,
            ksi_cost=estimates.ksi_cost,
        )

    def _on_latest_extent(self, order: Array, published: pd.DataFrame) -> dict[str, Array]:
        """Each link's collisions that lie between its latest ends, where records have positions."""
        records = self.network.records
        if records is None or "position" not in records:
            return {}
        ends = published[["from", "to"]].set_axis(self.frame.links[order])
        own = records.loc[self.judged[records.frame_row], ["link", "position"]].join(ends, on="link", how="inner")
        inside = own.position.between(own["from"], own["to"]).groupby(own.link).sum()
        return {"on_latest_extent": inside.reindex(ends.index, fill_value=0).to_numpy()}

    def _histories(self, order: Array, published: pd.DataFrame) -> pd.DataFrame:
        frame = self.frame
        spans = zip(frame.link_starts[order], last_rows(frame)[order] + 1, strict=True)
        at = np.sort(np.concatenate([np.arange(*span) for span in spans]))
        rows = frame.take(at)
        named = published.set_index(frame.links[order]).loc[rows["link"], ["place", "rank", "link"]]
        table = named.reset_index(drop=True).assign(
            year=rows.columns.get("year", np.nan),
            judged=self.judged[at],
            observed=rows["collisions"],
            predicted=self.model.predict(rows),
            aadt=np.exp(rows["log_aadt"]).round(6),
            length=(np.exp(rows["log_km"]) / KM_PER_UNIT[self.network.account.length_unit]).round(9),
        )
        if has_severity(rows):
            table["ksi"] = pd.Series(rows.columns.get("ksi", rows["collisions"])).where(lambda ksi: ksi >= 0)
        positions = self.network.positions()
        if positions is not None and len(positions) == len(self.network.frame):
            table[["from", "to"]] = positions[["from", "to"]].to_numpy()[at]
        return table.sort_values(["place", "year"], ignore_index=True)

    def on_segments(self, per_row: bool) -> tuple[Record, Array]:
        """The record of each link or, where segments change by year, of each row; and which of them are judged."""
        main, frame, trust = self.estimates.main, self.frame, self.estimates.trust
        if not per_row:
            return Record(main.observed, main.predicted, trust), np.ones(len(trust))
        return Record(frame["collisions"], self.model.predict(frame), trust[frame["link"]] * self.judged), self.judged

    def routes(self) -> pd.DataFrame:
        """Each route's totals, most collisions first. Its length is that of its latest year."""
        frame, main = self.frame, self.estimates.main
        route = self.network.labels(frame.links).get("route")
        if route is None:
            raise Unavailable("no_routes")
        last = last_rows(frame)
        totals = link_totals(self.model, frame) if len(self.works) else None
        links = pd.DataFrame({"route": route, "observed": main.observed.astype(int), "predicted": main.predicted})
        if totals is not None:  # a route's record has all its years, though a treated link is judged on fewer
            links = links.assign(observed=totals["collisions"], predicted=np.exp(totals["log_predicted"]))
        links["excess"] = main.excess
        year = pd.Series(frame["year"][last] if "year" in frame else np.zeros(len(last)))
        is_current = year == year.groupby(links.route).transform("max")
        links["length"] = np.exp(frame["log_km"][last]) / KM_PER_UNIT[self.network.account.length_unit] * is_current
        if "ksi" in self.estimates.measures:
            links["ksi"] = self.estimates.measures["ksi"].observed if totals is None else ksi_and_other(totals)[0]
        routes = links.assign(links=1).groupby("route", as_index=False).sum()
        if routes.empty:
            raise Unavailable("no_routes")
        return routes.sort_values("observed", ascending=False, kind="stable", ignore_index=True)


def _gamma_interval(mean: pd.Series, sd: pd.Series) -> dict[str, Array]:
    shape, scale = (mean / sd.where(sd > 0)) ** 2, sd**2 / mean
    ends = {"lower_per_year": 0.025, "upper_per_year": 0.975}
    return {name: special.gammaincinv(shape, chance) * scale for name, chance in ends.items()}


def top_chances(measure: Measure, seed: int) -> Array:
    """Each link's chance of truly being among the top links, from draws of the likeliest links' gamma posteriors."""
    reach = (measure.excess + 3 * measure.sd).round(9)
    rivals = pd.Series(reach).nlargest(_RIVALS).index.to_numpy()
    own = measure.take(rivals)
    mean, sd = own.expected.clip(1e-12), own.sd.clip(1e-12)
    draws = generator(seed, "ranks").gamma((mean / sd) ** 2, sd**2 / mean, (_DRAWS, len(rivals))) - own.predicted
    threshold = np.sort(draws, axis=1)[:, [-min(TOP_LINKS, len(rivals))]]
    chances = np.zeros(len(reach))
    chances[rivals] = (draws >= threshold).mean(axis=0)
    return chances


def _continuity(frame: Frame, years: tuple[int, ...], order: Array) -> dict[str, Array]:
    """Signs that a link's record does not describe the road of today."""
    starts = frame.link_starts
    rows = np.diff(starts, append=len(frame))[order]
    last_year = frame["year"][starts[order] + rows - 1] if years else np.full(len(order), np.nan)
    is_panel = len(starts) < len(frame) and len(years) > 1
    is_dated = frame["year_unknown"][starts[order]] == 0 if "year_unknown" in frame else True  # undated rows come first
    return {
        "last_year": last_year,
        "left_inventory": is_panel & is_dated & (last_year < max(years, default=0)),
        "length_changed": ~kept_extent(frame)[order],
        "years_missing": is_panel & (rows < len(years)),
    }


def neighbour_correlation(estimates: Estimates, along: Array | None) -> pd.DataFrame:
    """The correlation of standardised residuals between links that lie some steps apart along the network."""
    totals, main = estimates.totals, estimates.main
    if along is None or len(totals) < FEWEST_LINKS:
        raise Unavailable("no_places")
    order = np.argsort(along[totals["link"]])
    predicted = main.predicted.clip(1e-15)
    residual = (main.observed - predicted) / np.sqrt(predicted * (1 + estimates.alpha * predicted))
    residual = (residual[order] - residual.mean()) / (residual.std() or 1)
    rows = []
    for step in NEIGHBOUR_STEPS:
        products = residual[:-step] * residual[step:]
        rows.append((step, *total_and_se(totals, products / len(products), totals["link"][order[:-step]])))
    return pd.DataFrame(rows, columns=["steps", "correlation", "se"])
