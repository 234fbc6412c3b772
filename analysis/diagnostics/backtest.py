"""Rankings made on earlier years, judged by what the top sites had in later ones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from analysis.diagnostics.comparison import available
from analysis.diagnostics.inference import FEWEST_LINKS, earlier_years, ratio, too_little
from analysis.diagnostics.ksi import can_compare_years, has_severity, ksi_and_other
from analysis.diagnostics.screening import Estimates, drifting_sd, kept_extent, link_totals
from analysis.diagnostics.windows import MOST_WINDOWS, Record, Segments
from analysis.errors import Unavailable
from analysis.frame import Array, Frame
from analysis.models.clusters import FEWEST_CLUSTERS, Z95, total_and_se
from analysis.models.design import predictors
from analysis.models.fitted import Model
from analysis.models.fitting import Fits
from analysis.models.means import SPEED_BAND
from analysis.settings import Costs

TOP_SHARES = (0.01, 0.05)
_TYPICAL_DRIFT = 0.05  # only to weight the links when the drift is estimated


@dataclass(frozen=True)
class Backtest:
    """Collisions and costs are for a year."""

    earlier: tuple[int, int]
    later: tuple[int, int]
    links: int  # seen in both periods, with one extent and no works
    trend: float  # later over earlier collisions, on those links
    outcome: str
    ranked: bool  # whether the earlier years give any link an excess
    table: pd.DataFrame  # a row per top share and ranking of the outcome
    by_severity: pd.DataFrame  # the same for the rankings by all collisions, by KSI and by cost, judged by each
    windows: pd.DataFrame  # the top windows beside top links of the same total length, where positions are known
    drift: float  # φ: the squared relative change in a busy site's risk, from one period to the next
    coverage: tuple[float, float]  # of those sites' later counts by 95% intervals, without the drift and with it

    @property
    def share(self) -> float | None:
        """The smallest top share with enough links for an interval."""
        return min(self.table.share[self.table.links >= FEWEST_CLUSTERS], default=None)

    @property
    def top(self) -> pd.DataFrame:
        """Each ranking's row of `table` at that share."""
        return self.table[self.table.share == self.share].set_index("ranking")

    def of_list(self, by: str) -> pd.DataFrame:
        """What the top links by one measure went on to have: a row for the outcome, and one for KSI."""
        if not self.ranked or not self.share:
            return pd.DataFrame()
        if self.by_severity.empty:
            return self.top.loc[["eb_excess"]].set_axis([self.outcome]) if by == self.outcome else pd.DataFrame()
        rows = self.by_severity[(self.by_severity.share == self.share) & (self.by_severity.ranking == by)]
        return rows[rows.measure.isin([self.outcome, "ksi"])].set_index("measure")


def backtest(
    frame: Frame,
    years: tuple[int, ...],
    mean: str,
    family: str,
    segments: Segments | None,
    costs: Costs | None,
    treated: Array,
) -> Backtest:
    """Fit one model to the first half of the years, rank by it, and see what the top sites had in the rest."""
    if len(years) < 2:
        raise Unavailable("no_years")
    earlier = earlier_years(years)
    is_earlier, later = frame["year"] <= earlier[-1], years[len(earlier) :]
    if "year_unknown" in frame:
        is_earlier &= frame["year_unknown"] == 0
    model, totals = _fit_earlier(frame, is_earlier, mean, family)
    predicted = None if segments is None else _on_segments(model, frame, later[0], segments.per_row)
    del model  # it holds a copy of half the rows
    estimates = Estimates.of(totals, costs)
    del totals
    after = np.hstack([_later_sums(block, earlier[-1]) for block in frame.blocks])
    windows, ranked = pd.DataFrame(), bool((estimates.main.excess > 0).any())
    if segments is not None and predicted is not None and estimates.trust.any():
        records = _window_records(frame, estimates, predicted, is_earlier, later, after, segments.per_row)
        windows = _window_contest(frame, segments, *records)

    numbers = estimates.totals["link"]
    pool = np.flatnonzero((after[0, numbers] > 0) & kept_extent(frame)[numbers] & ~np.isin(numbers, treated))
    later_years, *counts = after[:, numbers[pool]]
    if len(pool) < FEWEST_LINKS or not counts[0].any() or not estimates.main.observed[pool].any():
        raise Unavailable("few_earlier")
    links = estimates.totals.take(pool).assign(later_years=later_years)
    counts = counts if can_compare_years(frame) else counts[:1]
    contests = _contests(links, estimates, pool, [count / later_years for count in counts], costs)
    outcome, main = estimates.outcome, contests[estimates.outcome]
    del estimates, after, counts
    scores = {"eb_expected": main.expected, "eb_excess": main.expected - main.predicted, "count": main.earlier}
    scores |= {"raw_excess": main.earlier - main.predicted, "rate": main.earlier / np.exp(links["log_exposure"])}
    table = _compare(main, scores | {"model": main.predicted}, later="eb_expected", excess="eb_excess")
    periods = (earlier[0], earlier[-1]), (later[0], later[-1])
    tables = table, _by_severity(contests), windows
    return Backtest(*periods, len(pool), main.trend, outcome, ranked, *tables, *_drift(main))


def _fit_earlier(frame: Frame, is_earlier: Array, mean: str, family: str) -> tuple[Model, Frame]:
    earlier = frame.only(*predictors(frame), SPEED_BAND, "speed_limit", "ksi", "other", "fatal").take(is_earlier)
    if too_little(earlier):
        raise Unavailable("few_earlier")
    model = Fits(earlier, mean).model(family if family in available(earlier) else "nb").for_new_links()
    if not model.converged:
        raise Unavailable("few_earlier")
    return model, link_totals(model, earlier)


def _on_segments(model: Model, frame: Frame, first_later: int, per_row: bool) -> Array:
    """The prediction for each row, or for each link's later years."""
    if per_row:
        return model.predict(frame)
    return model.by_link(frame, lambda block: block.mean * (block.block["year"] >= first_later))


def _later_sums(block: Frame, cut: int) -> Array:
    """For each link, its later years and its collisions in them; then the KSI and the others, where known."""
    columns = [np.exp(block["log_years"]), block["collisions"], *(ksi_and_other(block) if has_severity(block) else ())]
    return block.by_link(np.array(columns) * (block["year"] > cut))


@dataclass(frozen=True)
class _Contest:
    """One measure of the links in the pool, for a year."""

    links: Frame
    earlier: Array
    predicted: Array
    expected: Array
    sd: Array
    later: Array
    size: float = 1.0  # the least that one collision adds

    @cached_property
    def trend(self) -> float:
        return ratio(self.later.sum(), self.earlier.sum())


def _contests(
    links: Frame, estimates: Estimates, pool: Array, later: list[Array], costs: Costs | None
) -> dict[str, _Contest]:
    outcomes = {"all": later[0]} if len(later) == 1 else {"all": later[1] + later[2], "ksi": later[1]}
    if costs and "ksi" in outcomes:
        outcomes["cost"] = estimates.ksi_cost * later[1] + costs.other * later[2]
    contests, years = {}, np.exp(links["log_years"])
    for name, values in outcomes.items():
        found = estimates.measures[name]
        earlier, predicted, excess, sd = (totals[pool] / years for totals in vars(found).values())
        size = costs.other if costs and name == "cost" else 1.0
        contests[name] = _Contest(links, earlier, predicted, predicted + excess, sd, values, size)
    return contests


def _by_severity(contests: dict[str, _Contest]) -> pd.DataFrame:
    """Each measure's later excess, on its own top links and on those of the other measures and of raw KSI."""
    if "ksi" not in contests or not contests["ksi"].trend > 0:
        return pd.DataFrame()
    scores = {name: contest.expected - contest.predicted for name, contest in contests.items()}
    scores["raw_ksi"] = contests["ksi"].earlier - contests["ksi"].predicted
    tables = [_compare(found, scores, later=name, excess=name).assign(measure=name) for name, found in contests.items()]
    return pd.concat(tables, ignore_index=True)


def top_weights(score: Array, count: int) -> Array:
    """1 for the top `count` links. Those tied for the last places share them, so no ranking gains by luck."""
    threshold = np.partition(score, -count)[-count]
    above, tied = score > threshold, score == threshold
    return above + tied * (count - above.sum()) / tied.sum()


def _compare(contest: _Contest, scores: dict[str, Array], **champions: str) -> pd.DataFrame:
    """A row for each top share and ranking. Each goal, `later` and `excess`, has a champion to be measured against."""
    counts = {share: max(1, round(share * len(contest.links))) for share in TOP_SHARES}
    used, most = np.zeros(len(contest.links), bool), max(counts.values())
    for score in scores.values():  # only links that some ranking may choose, to spare a large network's memory
        used |= score >= np.partition(score, -most)[-most] - 1e-9
    scores = {name: score[used].round(9) for name, score in scores.items()}
    rows = (_outcomes(contest, used, scores, count, champions).assign(share=share) for share, count in counts.items())
    return pd.concat(rows, ignore_index=True)


def _outcomes(
    contest: _Contest, used: Array, scores: dict[str, Array], count: int, champions: dict[str, str]
) -> pd.DataFrame:
    chosen = {name: top_weights(score, count) for name, score in scores.items()}
    links, later = contest.links.take(used), contest.later[used]
    # Forecasts move with the whole network, so that a trend is not taken for regression to the mean.
    earlier, forecast, model = contest.trend * np.array(
        [contest.earlier[used], contest.expected[used], contest.predicted[used]]
    )

    def error(weights: Array) -> float:
        """Clustered, and at least the Poisson noise of the forecast."""
        own = weights != 0
        clustered = total_and_se(links, (weights * (later - forecast))[own], links["link"][own])[1]
        poisson = np.sqrt(contest.size * weights**2 @ (forecast.clip(0) / links["later_years"]))
        return max(clustered, poisson) if count >= FEWEST_CLUSTERS else np.nan

    rows = []
    for name, weights in chosen.items():
        row = {"ranking": name, "links": count, "km": weights @ np.exp(links["log_km"])}
        row |= {"earlier": weights @ earlier, "forecast": weights @ forecast, "predicted": weights @ model}
        for goal, values in (("later", later), ("excess", later - model)):
            lead = chosen[champions[goal]] - weights
            row |= {goal: weights @ values, f"{goal}_se": error(weights)}
            row |= {f"{goal}_lead": lead @ values, f"{goal}_lead_se": error(lead)}
        rows.append(row)
    return pd.DataFrame(rows)


def _drift(contest: _Contest) -> tuple[float, tuple[float, float]]:
    """φ, by moments on the links with the highest estimates; and their coverage without it and with it."""
    count = max(FEWEST_LINKS, round(TOP_SHARES[-1] * len(contest.links)))
    top = pd.Series(contest.expected.round(9)).nlargest(count).index.to_numpy()
    years = contest.links["later_years"][top]
    forecast, sd = contest.trend * years * np.array([contest.expected[top], contest.sd[top]])
    squared, steady = (contest.later[top] * years - forecast) ** 2, forecast + sd**2
    weight = forecast**2 / (steady + _TYPICAL_DRIFT * forecast**2) ** 2
    drift = max(weight @ (squared - steady) / (weight @ (forecast**2 + sd**2)), 0.0)
    drifting = forecast + drifting_sd(forecast, sd, drift) ** 2
    return drift, (np.mean(squared <= Z95**2 * steady), np.mean(squared <= Z95**2 * drifting))


def _window_records(
    frame: Frame,
    estimates: Estimates,
    predicted: Array,
    is_earlier: Array,
    later: tuple[int, ...],
    after: Array,
    per_row: bool,
) -> tuple[Record, Record]:
    """For each row or link, its earlier record, and its later one with weights that make it a year's."""
    trust = np.zeros(frame.link_count)
    trust[estimates.totals["link"]] = estimates.trust
    if per_row:
        before = Record(frame["collisions"], predicted, trust[frame["link"]] * is_earlier)
        a_year = (frame["year"] >= later[0]) / np.exp(frame["log_years"]) / len(later)
        since = Record(frame["collisions"], predicted, a_year)
    else:
        before = Record(np.zeros(len(trust)), np.zeros(len(trust)), trust)
        before.observed[estimates.totals["link"]] = estimates.main.observed
        before.predicted[estimates.totals["link"]] = estimates.main.predicted
        since = Record(after[1], predicted, (after[0] > 0) / after[0].clip(1e-9))
    return before, since


def _window_contest(frame: Frame, segments: Segments, before: Record, after: Record) -> pd.DataFrame:
    """Both rankings take the same length of road: about that of the top 1% of the network."""
    after = after._replace(
        predicted=after.predicted * ratio(after.observed @ after.trust, after.predicted @ after.trust)
    )
    known = segments.known[before.trust[segments.known] > 0]
    links = pd.DataFrame({"link": segments.link[known], "start": segments.start[known], "end": segments.end[known]})
    links["excess"] = (before.trust * (before.observed - before.predicted))[known]
    if segments.per_row:
        links = links.groupby("link", as_index=False).agg({"start": "last", "end": "last", "excess": "sum"})
    wanted = TOP_SHARES[0] * (links.end - links.start).sum() / segments.window
    start, segment = segments.best(before, int(np.clip(wanted, FEWEST_CLUSTERS, MOST_WINDOWS)))
    links = links[links.excess > 0].round({"excess": 9}).sort_values("excess", ascending=False, kind="stable")
    room = len(start) * segments.window - (links.end - links.start).cumsum().shift(fill_value=0)
    links = links.assign(end=np.minimum(links.end, links.start + room))[room > 0]
    sites = {
        "windows": (start, start + segments.window, segments.link[segment]),
        "links": tuple(links[name].to_numpy() for name in ("start", "end", "link")),
    }
    rows = []
    for name, (begin, end, link) in sites.items():
        earlier, later = segments.excess(before, begin, end), segments.excess(after, begin, end)
        # As for the links, the error is that of the later counts, and not the spread between sites.
        se = total_and_se(frame, later - earlier * ratio(later.sum(), earlier.sum()), link)[1]
        rows.append((name, len(link), (end - begin).sum(), later.sum(), se if len(link) >= FEWEST_CLUSTERS else np.nan))
    return pd.DataFrame(rows, columns=["ranking", "sites", "length", "excess", "excess_se"])
