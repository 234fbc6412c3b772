"""Three ways to say what sites would have had without their works: naive, empirical Bayes and matched."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis import special
from analysis.diagnostics.inference import ratio
from analysis.frame import Array
from analysis.models.clusters import Z95

METHODS = ("naive", "empirical_bayes", "matched")
MATCHES = 10
POWER = 0.8
_MOST_IF_NONE_SEEN = -np.log(0.025)  # the upper 95% limit of a Poisson mean


class Expectation(NamedTuple):
    """The collisions that sites would have had afterwards, had nothing been done."""

    collisions: float
    relative_variance: float
    ratio_bias: float = 0.0  # by which a ratio to this estimate runs high

    def factor(self, after: float) -> tuple[float, float, float]:
        """The crash modification factor and its 95% interval."""
        expected = self.collisions * (1 + self.ratio_bias)
        if not expected > 0:
            return np.nan, np.nan, np.nan
        if not after:
            return 0.0, 0.0, _MOST_IF_NONE_SEEN / expected * np.exp(Z95 * np.sqrt(self.relative_variance))
        cmf, reach = after / expected, np.exp(Z95 * np.sqrt(1 / after + self.relative_variance))
        return cmf, cmf / reach, cmf * reach

    def smallest_fall(self) -> float:
        """The smallest true fall that the interval would show four times in five. It is 1 if none would be."""
        if not self.collisions > 0:
            return 1.0
        counts = np.arange(1, self.collisions + 1)
        upper = counts * np.exp(Z95 * np.sqrt(1 / counts + self.relative_variance))
        most_shown = counts[upper < self.collisions].max(initial=-1)
        falls, size = np.arange(1, 100) / 100, 1 / max(self.relative_variance, 1e-9)
        # The chance that a negative binomial count is at most `most_shown`.
        power = special.betainc(size, most_shown + 1, size / (size + (1 - falls) * self.collisions))
        return float(falls[power >= POWER].min(initial=1))


def smallest_falls(answers: pd.DataFrame) -> list[float]:
    return [Expectation(row.expected_after, row.relative_variance).smallest_fall() for row in answers.itertuples()]


def forecast(before: Array, predicted: Array, alpha: Array, growth: Array) -> tuple[Array, Array]:
    """Each link's empirical Bayes estimate carried on to the after years, and its variance."""
    expected = growth * predicted * (1 + alpha * before) / (1 + alpha * predicted)
    return expected, expected**2 * alpha / (1 + alpha * before)


class Histories:
    """Links' records before and after, with their forecasts: a row for each link and each period of works."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table
        self._columns = {name: table[name].to_numpy() for name in table}

    def __getitem__(self, name: str) -> Array:
        return self._columns[name]

    def nearest(self, rows: Array, count: int) -> Array:
        """For each row, the rows of the untreated links most like it over the same years; -1 once they run out."""
        from scipy.spatial import KDTree

        likeness = self.table.filter(like="likeness").to_numpy()
        found = np.full((len(rows), count), -1)
        for period, at in pd.Series(rows).groupby(self["period"][rows]).indices.items():
            untreated = np.flatnonzero((self["period"] == period) & self["untreated"])
            places = KDTree(likeness[untreated]).query(likeness[rows[at]], count)[1]
            found[at] = np.append(untreated, -1)[places]
        return found

    def compare(self, rows: Array, site: Array, matches: Array) -> Iterator[dict[str, Any]]:
        """Each method's answer for the links at `rows`. `site` numbers their sites; `matches` may repeat a row."""
        before, after, naive, with_trend = (
            self[name][rows].sum() for name in ("before", "after", "naive", "with_trend")
        )
        for method in METHODS:
            expected = self._matched(rows, site, matches) if method == "matched" else self._summed(rows, method)
            cmf, lower, upper = expected.factor(after)
            trend = 0.0 if method == "naive" else naive - with_trend
            yield {
                **{"method": method, "before": before, "after": after, "expected_after": expected.collisions},
                **{"cmf": cmf, "lower": lower, "upper": upper, "relative_variance": expected.relative_variance},
                # The fall from the earlier rate, in three parts.
                **{"at_earlier_rate": naive, "trend": trend, "chance": naive - trend - expected.collisions},
                "prevented": expected.collisions - after,
            }

    def _summed(self, rows: Array, method: str) -> Expectation:
        total = self[method][rows].sum()
        relative_variance = ratio(self[f"{method}_variance"][rows].sum(), total**2)
        return Expectation(total, relative_variance, ratio_bias=relative_variance)  # as the manual has it

    def _matched(self, rows: Array, site: Array, matches: Array) -> Expectation:
        after, expected, variance = (self[name][matches] for name in ("after", "matched", "matched_variance"))
        if not after.any():
            return Expectation(np.nan, np.nan)
        correction = after.sum() / expected.sum()
        error = after - correction * expected
        drift = max(0, (error**2 - after - correction**2 * variance).sum() / ((correction * expected) ** 2).sum())
        # A corridor's links drift together, and a link that is used twice errs twice.
        by_site = np.bincount(site, self["matched"][rows])
        by_match = np.bincount(np.unique(self["link"][matches], return_inverse=True)[1], error)
        of_sites = (self["matched_variance"][rows].sum() + drift * by_site @ by_site) / by_site.sum() ** 2
        of_matches = by_match @ by_match / after.sum() ** 2
        # The sites' own scatter is in the ratio's numerator, so it widens the interval and biases nothing.
        return Expectation(correction * by_site.sum(), of_sites + of_matches, ratio_bias=of_matches)
