"""Empirical Bayes estimates for links: of all their collisions, of the fatal and serious ones, and of their cost."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis.diagnostics.dispersion import Dispersion, link_dispersion
from analysis.diagnostics.ksi import KsiPrior, cost_of_ksi, has_severity, ksi_and_other, ksi_prior
from analysis.frame import Array, Frame
from analysis.models.fitted import Model
from analysis.models.solver import Evaluation
from analysis.settings import Costs

_CHANGED_LENGTH = 0.05  # in the logarithm


def empirical_bayes(observed: Array, predicted: Array, alpha: Array | float) -> dict[str, Array]:
    """Weight, estimate, SD and excess for totals over one period (Hauer et al. 2002)."""
    weight = 1 / (1 + alpha * predicted)
    excess = (1 - weight) * (observed - predicted) + 0.0  # adding 0 turns −0 into 0
    expected = predicted + excess
    return {"weight": weight, "expected": expected, "sd": np.sqrt((1 - weight) * expected), "excess": excess}


def drifting_sd(expected: Array, sd: Array, drift: float) -> Array:
    """The SD of an estimate taken for a later period, by when the site's risk may have changed."""
    return np.sqrt(sd**2 * (1 + drift) + drift * expected**2)


def last_rows(frame: Frame) -> Array:
    """The position of each link's latest row."""
    return np.concatenate((frame.link_starts[1:], [len(frame)])) - 1


def kept_extent(frame: Frame) -> Array:
    """A mask of the frame's links whose length held steady."""
    longest, shortest = (end.reduceat(frame["log_km"], frame.link_starts) for end in (np.maximum, np.minimum))
    return longest - shortest <= _CHANGED_LENGTH


def since_works(frame: Frame, works: pd.Series) -> tuple[Array, Array]:
    """A mask of the rows by which links are judged: for a treated link, those since its works.

    Also the treated links that have none. They keep their rows, which describe a road that has gone.
    """
    if works.empty or "year" not in frame:
        return np.broadcast_to(True, len(frame)), works.index.to_numpy()
    after = np.full(frame.link_count, -1, np.int16)
    after[works.index] = works
    unjudged = frame.links[frame["year"][last_rows(frame)] <= after[frame.links]]
    after[unjudged] = -1
    return frame["year"] > after[frame["link"]], unjudged


def link_totals(model: Model, frame: Frame) -> Frame:
    """One row per link: its totals, its mean length and traffic, and the class and limit of its latest row."""
    by_severity = [name for name in ("ksi", "other", "fatal") if name in frame]

    def values(block: Evaluation) -> Array:
        rows = block.block
        years, squared = np.exp(rows["log_years"]), (rows["collisions"] - block.mean) ** 2
        km_years = years * np.exp(rows["log_km"])
        traffic = km_years * np.exp(rows["log_aadt"])
        return np.array([rows["collisions"], block.mean, years, km_years, traffic, block.mean**2, squared, squared**2])

    observed, predicted, years, km_years, traffic, mean_squares, squares, fourths = model.by_link(frame, values)
    latest = frame.only("road_class", "speed_limit").take(last_rows(frame))
    columns = {name: latest[name] for name in ("link", "road_class", "speed_limit") if name in frame}
    columns |= {"collisions": observed.astype(np.int32), "log_predicted": np.log(predicted)}
    columns |= {"log_km": np.log(km_years / years).round(12), "log_aadt": np.log(traffic / km_years)}
    for name in by_severity:
        rows = np.flatnonzero(frame[name] > 0)
        columns[name] = np.bincount(frame["link"][rows], frame[name][rows], frame.link_count)[frame.links]
    if "ksi" in frame and len(blank := frame.take(frame["ksi"] < 0)):
        columns["unknown_severity"] = np.bincount(blank["link"], blank["collisions"], frame.link_count)[frame.links]
    # Sums over pairs of a link's different rows: of predictions, of residuals, and of squared residuals.
    columns |= {"log_years": np.log(years), "mean_pairs": predicted**2 - mean_squares}
    columns |= {"residual_pairs": (observed - predicted) ** 2 - squares, "square_pairs": squares**2 - fourths}
    levels = {name: frame.levels[name] for name in columns if name in frame.levels}
    return Frame(columns, levels, frame.link_count, frame.stretches)


@dataclass(frozen=True)
class Measure:
    """Something that links can be ranked by, as totals over each link's period."""

    observed: Array
    predicted: Array
    excess: Array
    sd: Array

    @property
    def expected(self) -> Array:
        return self.predicted + self.excess

    def take(self, links: Array) -> "Measure":
        return Measure(*(values[links] for values in vars(self).values()))

    def plus(self, other: "Measure", own_weight: float = 1, other_weight: float = 1) -> "Measure":
        """A weighted sum. The SDs add, since a link that is worse than we think in one is so in the other."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        observed, predicted, excess, sd = (own_weight * ours + other_weight * theirs for ours, theirs in pairs)
        return Measure(observed, predicted, excess, np.abs(sd))

    def order(self) -> Array:
        """Positions by falling excess, then prediction. Rounding first keeps like links in the order of their ids."""
        return np.lexsort((-self.predicted.round(9), -self.excess.round(9)))


@dataclass(frozen=True)
class Estimates:
    """Empirical Bayes for every link of a frame, in the order of `totals`."""

    totals: Frame
    dispersion: Dispersion
    alpha: Array  # that weights each link's record of the outcome
    weight: Array  # on its prediction or, for KSI, on that as moved by the other collisions
    trust: Array  # in its own record of the outcome, with no other evidence
    measures: dict[str, Measure]  # "all"; and "ksi" and "cost", where severity and costs are known
    outcome: str
    power: float  # with which other collisions bear on KSI
    ksi_cost: float  # of one, at the network's mix of fatal and serious

    @property
    def main(self) -> Measure:
        return self.measures[self.outcome]

    @classmethod
    def of(cls, totals: Frame, costs: Costs | None = None, unjudged: Array | None = None) -> "Estimates":
        """From `link_totals`. `unjudged` are the numbers of links whose record says nothing of today's road."""
        dispersion, alpha = link_dispersion(totals)
        judged = ~np.isin(totals["link"], () if unjudged is None else unjudged)
        predicted = np.exp(totals["log_predicted"]).round(15)
        measures = {"all": _weighed(totals["collisions"], predicted, alpha * judged)}
        trust = 1 - 1 / (1 + alpha * judged * predicted)
        outcome, prior_mean, power, ksi_cost = "all", predicted, np.nan, np.nan
        if has_severity(totals):
            prior = ksi_prior(totals, dispersion.lasting)
            measures["ksi"], power = _ksi_measure(ksi_and_other(totals)[0], prior, judged), prior.power
            if "other" in totals:
                other = _weighed(prior.other, prior.other_predicted, prior.other_alpha * judged)
                measures["all"] = measures["ksi"].plus(other)
                outcome, prior_mean, alpha = "ksi", prior.prior, prior.alpha
            if costs:
                ksi_cost = cost_of_ksi(totals, costs)
                measures["cost"] = measures["ksi"].plus(measures["all"], ksi_cost - costs.other, costs.other)
        weight = 1 / (1 + alpha * judged * prior_mean)
        kept = totals.only("road_class", "fatal", "unknown_severity")
        return cls(kept, dispersion, alpha * judged, weight, trust, measures, outcome, power, ksi_cost)


def _weighed(observed: Array, predicted: Array, alpha: Array) -> Measure:
    found = empirical_bayes(observed, predicted, alpha)
    return Measure(observed, predicted, found["excess"], found["sd"])


def _ksi_measure(recorded: Array, prior: KsiPrior, judged: Array) -> Measure:
    found = empirical_bayes(prior.ksi, prior.prior, prior.alpha)
    doubt = np.maximum(prior.alpha, prior.least_alpha) * prior.prior
    sd = np.sqrt(found["expected"] * doubt / (1 + doubt))
    return Measure(recorded, prior.predicted, (found["expected"] - prior.predicted) * judged + 0.0, sd * judged)
