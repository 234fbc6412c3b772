"""Rankings made on earlier years, judged by what the top links had in later ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from analysis.data.frame import Array, Frame
from analysis.diagnostics.inference import FEWEST_LINKS, too_little
from analysis.diagnostics.screening import TOP_SHARES, empirical_bayes, link_dispersion, link_totals, top_count
from analysis.diagnostics.zeros import OffsetTest
from analysis.errors import Unavailable
from analysis.models.design import FREE_EXPONENTS
from analysis.models.fitting import Fits


@dataclass(frozen=True)
class Backtest:
    earlier: tuple[int, int]
    later: tuple[int, int]
    links: int  # seen in both periods
    trend: float  # later over earlier collisions a year, on those links
    form: str
    table: pd.DataFrame  # a row per top share and ranking; collisions are per year


def rankings(earlier: Frame) -> tuple[Frame, pd.DataFrame, str]:
    """Link totals and each ranking's annual score, from the earlier years alone."""
    free = Fits(earlier, FREE_EXPONENTS)["nb"]
    mean = OffsetTest.of(free).mean
    model = free if mean == FREE_EXPONENTS else Fits(earlier, mean)["nb"]
    if not model.converged:
        raise Unavailable("No test on later years: the model did not converge on the earlier ones.")
    totals = link_totals(earlier, model.for_new_links().predict(earlier))
    dispersion, alpha = link_dispersion(totals)
    observed, predicted = totals["collisions"], np.exp(totals["log_predicted"])
    estimate = empirical_bayes(observed, predicted, alpha)
    scores = {"eb_expected": estimate["expected"], "eb_excess": estimate["excess"], "count": observed}
    scores |= {"rate": observed / np.exp(totals["log_exposure"]), "model": predicted}
    return totals, pd.DataFrame(scores).div(np.exp(totals["log_years"]).round(9), axis=0), dispersion.form


def backtest(frame: Frame, years: tuple[int, ...]) -> Backtest:
    """Rank links on the first half of the years, and see what the top ones had in the rest."""
    if len(years) < 2:
        raise Unavailable("Supply a `year` column with two or more years to test the ranking on later ones.")
    cut = years[(len(years) + 1) // 2 - 1]
    dated = frame["year_unknown"] == 0 if "year_unknown" in frame else True
    earlier = frame.take((frame["year"] <= cut) & dated)
    if reason := too_little(earlier):
        raise Unavailable(f"No test on later years: up to {cut}, {reason}.")
    totals, scores, form = rankings(earlier)
    del earlier
    is_later = frame["year"] > cut
    later_count, later_years = (
        np.bincount(frame["link"][is_later], values, frame.link_count)[totals["link"]]
        for values in (frame["collisions"][is_later], np.exp(frame["log_years"][is_later]))
    )
    both = later_years > 0
    scores, later = scores[both], later_count[both] / later_years[both]
    if both.sum() < FEWEST_LINKS or not later.any() or not scores["count"].any():
        raise Unavailable("No test on later years: too few links with collisions appear in both periods.")
    trend = later.sum() / scores["count"].sum()
    km = np.exp(totals["log_km"][both])
    table = pd.DataFrame([row for share in TOP_SHARES for row in _outcomes(scores, later, km, trend, share)])
    return Backtest((years[0], cut), (years[years.index(cut) + 1], years[-1]), len(later), float(trend), form, table)


def top_weights(score: Array, count: int) -> Array:
    """1 for the top `count` links. Those tied for the last places share them, so no ranking gains by luck."""
    threshold = np.partition(score, -count)[-count]
    above, tied = score > threshold, score == threshold
    return above + tied * (count - above.sum()) / tied.sum()


def _outcomes(scores: pd.DataFrame, later: Array, km: Array, trend: float, share: float) -> list[dict[str, Any]]:
    count = top_count(share, len(later))
    chosen = {name: top_weights(scores[name].to_numpy(), count) for name in scores}
    # Forecasts move with the whole network, so that a trend is not taken for regression to the mean.
    earlier, forecast, model = (trend * scores[name].to_numpy() for name in ("count", "eb_expected", "model"))
    noise = (later - forecast) ** 2

    def against(values: Array, weights: Array, other: Array) -> tuple[float, float]:
        return ((weights - other) * values).sum(), np.sqrt(((weights - other) ** 2 * noise).sum())

    names = ["later", "later_se", "later_lead", "later_lead_se", "excess", "excess_se", "excess_lead", "excess_lead_se"]
    rows = []
    for name, weights in chosen.items():
        row = {"share": share, "ranking": name, "links": count, "km": (weights * km).sum()}
        row |= {"earlier": (weights * earlier).sum(), "forecast": (weights * forecast).sum()}
        found = [
            value
            for values, champion in ((later, "eb_expected"), (later - model, "eb_excess"))
            for pair in (against(values, weights, 0 * weights), against(values, chosen[champion], weights))
            for value in pair
        ]
        rows.append(row | dict(zip(names, found, strict=True)))
    return rows
