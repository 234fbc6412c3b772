"""Rankings made on earlier years, judged by what the top sites had in later ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from analysis.diagnostics.comparison import available
from analysis.diagnostics.inference import FEWEST_LINKS, ratio, too_little
from analysis.diagnostics.screening import Estimates
from analysis.diagnostics.windows import MOST_WINDOWS, Segments, on_segments
from analysis.errors import Unavailable
from analysis.frame import Array, Frame
from analysis.models.clusters import FEWEST_CLUSTERS, total_and_se
from analysis.models.design import predictors
from analysis.models.fitted import Model
from analysis.models.fitting import Fits

TOP_SHARES = (0.01, 0.05)


@dataclass(frozen=True)
class Backtest:
    earlier: tuple[int, int]
    later: tuple[int, int]
    links: int  # seen in both periods
    trend: float  # later over earlier collisions a year, on those links
    form: str
    table: pd.DataFrame  # a row per top share and ranking; collisions are per year
    windows: pd.DataFrame  # the top windows beside top links of the same total length, where positions are known

    @property
    def share(self) -> float | None:
        """The smallest top share with enough links for an interval."""
        return min(self.table.share[self.table.links >= FEWEST_CLUSTERS], default=None)


def backtest(
    frame: Frame, years: tuple[int, ...], mean: str, family: str, positions: pd.DataFrame | None, window: float
) -> Backtest:
    """Fit one model to the first half of the years, rank by it, and see what the top sites had in the rest."""
    if len(years) < 2:
        raise Unavailable("no_years")
    cut = years[(len(years) + 1) // 2 - 1]
    is_earlier = frame["year"] <= cut
    if "year_unknown" in frame:
        is_earlier &= frame["year_unknown"] == 0
    model, estimates = _fit_earlier(frame.only(*predictors(frame)).take(is_earlier), mean, family)
    form, totals, found = estimates.dispersion.form, estimates.totals, estimates.columns
    windows = pd.DataFrame()
    if form != "none" and positions is not None:
        excess, beyond = _excesses(model, frame, estimates, is_earlier, cut, len(positions) == len(frame))
        del model  # it holds a copy of half the rows
        windows = _window_contest(
            frame, Segments(positions, window), excess, beyond / sum(year > cut for year in years)
        )
    later_count, later_years = np.hstack([_later_sums(block, cut) for block in frame.blocks])[:, totals["link"]]
    both = later_years > 0
    scores = {"eb_expected": found["expected"], "eb_excess": found["excess"], "count": found["observed"]}
    scores |= {"rate": found["observed"] / np.exp(totals["log_exposure"]), "model": found["predicted"]}
    annual = {name: (score / np.exp(totals["log_years"])).round(9)[both] for name, score in scores.items()}
    later = later_count[both] / later_years[both]
    if both.sum() < FEWEST_LINKS or not later.any() or not annual["count"].any():
        raise Unavailable("few_earlier")
    trend = float(later.sum() / annual["count"].sum())
    links = totals.take(both).assign(later=later, later_years=later_years[both])
    table = pd.DataFrame([row for share in TOP_SHARES for row in _outcomes(links, annual, trend, share)])
    periods = (years[0], cut), (years[years.index(cut) + 1], years[-1])
    return Backtest(*periods, len(later), trend, form, table, windows)


def _fit_earlier(earlier: Frame, mean: str, family: str) -> tuple[Model, Estimates]:
    if too_little(earlier):
        raise Unavailable("few_earlier")
    model = Fits(earlier, mean).model(family if family in available(earlier) else "nb").for_new_links()
    if not model.converged:
        raise Unavailable("few_earlier")
    return model, Estimates.of(model, earlier)


def _later_sums(block: Frame, cut: int) -> Array:
    return block.by_link(np.array([block["collisions"], np.exp(block["log_years"])]) * (block["year"] > cut))


def top_weights(score: Array, count: int) -> Array:
    """1 for the top `count` links. Those tied for the last places share them, so no ranking gains by luck."""
    threshold = np.sort(score)[-count]
    above, tied = score > threshold, score == threshold
    return above + tied * (count - above.sum()) / tied.sum()


def _outcomes(links: Frame, annual: dict[str, Array], trend: float, share: float) -> list[dict[str, Any]]:
    count = max(1, round(share * len(links)))
    chosen = {name: top_weights(annual[name], count) for name in annual}
    used = np.any(list(chosen.values()), axis=0)
    links, chosen = links.take(used), {name: weights[used] for name, weights in chosen.items()}
    # Forecasts move with the whole network, so that a trend is not taken for regression to the mean.
    earlier, forecast, model = (trend * annual[name][used] for name in ("count", "eb_expected", "model"))

    def error(weights: Array) -> float:
        """Clustered, and at least the Poisson noise of the forecast."""
        clustered = total_and_se(links, weights * (links["later"] - forecast))[1]
        poisson = np.sqrt(weights**2 @ (forecast / links["later_years"]))
        return max(clustered, poisson) if count >= FEWEST_CLUSTERS else np.nan

    rows = []
    for name, weights in chosen.items():
        row = {"share": share, "ranking": name, "links": count, "km": weights @ np.exp(links["log_km"])}
        row |= {"earlier": weights @ earlier, "forecast": weights @ forecast}
        for outcome, values, champion in (
            ("later", links["later"], "eb_expected"),
            ("excess", links["later"] - model, "eb_excess"),
        ):
            lead = chosen[champion] - weights
            row |= {outcome: weights @ values, f"{outcome}_se": error(weights)}
            row |= {f"{outcome}_lead": lead @ values, f"{outcome}_lead_se": error(lead)}
        rows.append(row)
    return rows


def _excesses(
    model: Model, frame: Frame, estimates: Estimates, is_earlier: Array, cut: int, per_row: bool
) -> tuple[Array, Array]:
    """For each row or link, its earlier excess, and its later collisions beyond predictions scaled to their total."""

    def later(block: Any) -> Array:
        return np.array([block.block["collisions"], block.mean]) * (block.block["year"] > cut)

    excess = np.zeros(len(frame) if per_row else frame.link_count)
    if per_row:
        excess[is_earlier] = on_segments(model, frame.take(is_earlier), estimates, per_row)["excess"]
        observed, predicted = np.array([frame["collisions"], model.predict(frame)]) * (frame["year"] > cut)
    else:
        excess[estimates.totals["link"]] = estimates.columns["excess"]
        observed, predicted = model.by_link(frame, later)
    return excess, observed - predicted * observed.sum() / predicted.sum()


def _window_contest(frame: Frame, segments: Segments, excess: Array, later: Array) -> pd.DataFrame:
    """Both rankings take the same length of road: about that of the top 1% of the network."""
    known = segments.known[excess[segments.known] != 0]
    links = pd.DataFrame({"link": segments.link[known], "start": segments.start[known], "end": segments.end[known]})
    links["excess"] = excess[known]
    if len(segments.link) > frame.link_count:
        links = links.groupby("link", as_index=False).agg({"start": "last", "end": "last", "excess": "sum"})
    wanted = TOP_SHARES[0] * (links.end - links.start).sum() / segments.window
    start, segment = segments.best(excess, int(np.clip(wanted, FEWEST_CLUSTERS, MOST_WINDOWS)))
    links = links[links.excess > 0].round({"excess": 9}).sort_values("excess", ascending=False, kind="stable")
    room = len(start) * segments.window - (links.end - links.start).cumsum().shift(fill_value=0)
    links = links.assign(end=np.minimum(links.end, links.start + room))[room > 0]
    sites = {
        "windows": (start, start + segments.window, segments.link[segment]),
        "links": tuple(links[name].to_numpy() for name in ("start", "end", "link")),
    }
    rows = []
    for name, (begin, end, link) in sites.items():
        before, after = segments.within(excess, begin, end), segments.within(later, begin, end)
        # As for the links, the error is that of the later counts, and not the spread between sites.
        total, se = after.sum(), total_and_se(frame, after - before * ratio(after.sum(), before.sum()), link)[1]
        rows.append((name, len(link), (end - begin).sum(), total, se if len(link) >= FEWEST_CLUSTERS else np.nan))
    return pd.DataFrame(rows, columns=["ranking", "sites", "length", "excess", "excess_se"])
