"""What each link had before and after some works, and what each method forecast for it."""

import numpy as np
import pandas as pd

from analysis.diagnostics.before_after import Histories, forecast
from analysis.diagnostics.dispersion import whole_dispersion
from analysis.diagnostics.inference import FEWEST_EVENTS, FEWEST_LINKS
from analysis.diagnostics.ksi import ksi_and_other, ksi_prior
from analysis.diagnostics.screening import kept_extent, link_totals
from analysis.errors import Unavailable
from analysis.frame import Array, Frame
from analysis.models.fitted import Model

PERIOD = ["last_before", "first_after"]
TRAFFIC_LEAP = np.log(3)  # such a change is more often a renumbered road or a slip, and multiplies the forecast


def histories(frame: Frame, model: Model, periods: pd.DataFrame, treated: Array, outcome: str) -> Histories:
    """For "all" or "ksi", over each of the `periods`. `treated` is a mask of link numbers."""
    frame = frame.assign(count=ksi_and_other(frame)[0] if outcome == "ksi" else frame["collisions"])
    frame = frame.assign(predicted=_scaled_by_year(frame, model.predict(frame), ~treated[frame["link"]]))
    tables = []
    for period, (last_before, first_after) in enumerate(periods[PERIOD].to_numpy()):
        table = _one_period(frame, model, last_before, first_after, outcome)
        table = table.assign(period=period, untreated=~treated[table.link])
        untreated = table[table.untreated]
        if len(untreated) < FEWEST_LINKS or min(untreated.before.sum(), untreated.after.sum()) < FEWEST_EVENTS:
            raise Unavailable("few_untreated")
        tables.append(table)
    return Histories(pd.concat(tables, ignore_index=True))


def _scaled_by_year(frame: Frame, predicted: Array, is_untreated: Array) -> Array:
    """Predictions that add up to each year's untreated total."""
    year = frame["year"] - frame["year"].min()
    seen, foreseen = (np.bincount(year, values * is_untreated) for values in (frame["count"], predicted))
    return predicted * (seen.clip(0.5) / foreseen.clip(1e-300))[year]


def _one_period(frame: Frame, model: Model, last_before: int, first_after: int, outcome: str) -> pd.DataFrame:
    is_before, is_after = frame["year"] <= last_before, frame["year"] >= first_after
    traffic = pd.Series(frame["log_aadt"])
    earlier_traffic, later_traffic = (
        traffic.where(rows).groupby(frame["link"]).mean() for rows in (is_before, is_after)
    )
    is_comparable = (abs(later_traffic - earlier_traffic) <= TRAFFIC_LEAP).to_numpy() & kept_extent(frame)
    earlier, later = (frame.take(rows & is_comparable[frame.link_of_row]) for rows in (is_before, is_after))
    if len(earlier.links) < FEWEST_LINKS or earlier["count"].sum() < FEWEST_EVENTS:
        raise Unavailable("few_untreated")
    (before, predicted, years), (after, predicted_after, years_after) = (
        rows.by_link(np.array([rows["count"], rows["predicted"], np.exp(rows["log_years"])]))
        for rows in (earlier, later)
    )
    growth, longer = predicted_after / predicted, years_after / years
    table = {"link": earlier.links, "before": before, "after": after, "record": before}
    table |= {"naive": longer * before, "naive_variance": longer**2 * before, "with_trend": growth * before}
    totals = link_totals(model, earlier)
    if outcome == "ksi":
        ksi = ksi_prior(totals)
        predicted = ksi.predicted
        table |= {"record": before + ksi.other, "likeness_other": np.log(ksi.other + 0.5)}
    _, alpha = whole_dispersion(totals.assign(collisions=before.round().astype(int), log_predicted=np.log(predicted)))
    classic = forecast(before, predicted, alpha, growth)
    matched = forecast(before, ksi.prior, ksi.alpha, growth) if outcome == "ksi" else classic
    table["empirical_bayes"], table["empirical_bayes_variance"] = classic
    table["matched"], table["matched_variance"] = matched
    return pd.DataFrame(table | {"likeness_count": np.log(before + 0.5), "likeness_predicted": np.log(predicted)})
