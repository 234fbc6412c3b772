"""How far the model can be trusted, as sizes that a director can weigh."""

import math
from dataclasses import dataclass

import pandas as pd

from analysis.diagnostics.comparison import TOTAL_WITHIN
from analysis.diagnostics.inference import FEWEST_EVENTS
from analysis.diagnostics.zeros import ZeroCheck
from analysis.models.clusters import Z95

_NEXT_TO_NOTHING = 0.02  # of the deviance
_PRECISE_WITHIN = 0.5  # a group whose interval reaches further than this share of its prediction shows nothing


@dataclass(frozen=True)
class Trust:
    deviance_explained: float  # on held-out links, against one rate for every link and year
    deviance_se: float
    predicted_over_observed: float
    groups: pd.DataFrame  # of roads by traffic and by length, that are large enough to judge
    zeros: ZeroCheck

    @property
    def skill(self) -> str:
        """'some', 'none', or 'unknown' if the data allow either."""
        lower, upper = (self.deviance_explained + sign * Z95 * self.deviance_se for sign in (-1, 1))
        if lower > 0 and self.deviance_explained >= _NEXT_TO_NOTHING:
            return "some"
        return "none" if lower > 0 or upper < 5 * _NEXT_TO_NOTHING else "unknown"

    @property
    def total_is_close(self) -> bool:
        return abs(self.predicted_over_observed - 1) <= TOTAL_WITHIN

    @property
    def typical_error(self) -> float:
        """The median group's prediction is out by this share of its record."""
        return float(self.groups.error.abs().median())

    @property
    def worst_group(self) -> pd.Series:
        return self.groups.loc[self.groups.error.abs().idxmax()]

    @property
    def zeros_can_be_judged(self) -> bool:
        return self.zeros.rarer >= FEWEST_EVENTS and math.isfinite(self.zeros.adjusted_z)


def trust(scores: pd.Series, bins: pd.DataFrame, zeros: ZeroCheck) -> Trust:
    """From the model's row of held-out scores, its binned rates and its zero check."""
    one_axis = bins[bins.axis == bins.axis.iloc[0]]
    groups = bins[(Z95 * bins.se < _PRECISE_WITHIN) & (bins.observed > 0)]
    total = one_axis.predicted.sum() / one_axis.observed.sum()
    groups = groups.assign(error=groups.predicted / groups.observed - 1)
    return Trust(scores.deviance_explained, scores.deviance_explained_se, total, groups, zeros)
