"""Columns that hold the collisions a second time: as a predictor, or copied from one year to the next."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from roadfiles.doubts import stop_unless_confirmed
from roadfiles.errors import InputError
from roadfiles.settings import FileSettings, name_of
from roadfiles.text import COVARIATE, spelling_key

SAMPLE_ROWS = 200_000
# What Stage 2 files compute from the collisions. Another table may mean something else by these names.
_FROM_COLLISIONS = (
    *("pct_dark", "pct_urban", "pct_junction", "pct_near_crossing", "mean_speed_limit"),
    *("collision_count", "fatal_count", "serious_count", "slight_count", "casualty_count"),
)


def refuse_outcomes(settings: FileSettings, counts: Sequence[str]) -> None:
    """A predictor computed from the collisions would predict them with hindsight."""
    for name in settings.predictors:
        if spelling_key(name) in map(spelling_key, counts):
            raise InputError(f"The covariate '{name}' is derived from the collisions, so it cannot predict them.")
        if spelling_key(name) in map(spelling_key, _FROM_COLLISIONS):
            problem = f"A column called '{name}' is usually derived from the collisions, and then cannot predict them."
            stop_unless_confirmed(settings, f"{problem} Remove it from 'covariates'.", name, "name")


def refuse_disguised_outcomes(rows: pd.DataFrame, settings: FileSettings) -> None:
    """The same, judged by a covariate's values against each row's collisions and each link's."""
    if not settings.predictors:
        return
    own = rows[["collisions", "km", "years"]].assign(exposure=rows["aadt"] * rows["km"] * rows["years"])
    for totals in (own, own.groupby(rows["link"]).transform("sum")):
        for name in settings.predictors:
            values = rows[COVARIATE + name]
            if sign := _sign(values.cat.codes if values.dtype == "category" else values, totals):
                problem = (
                    f"The covariate '{name}' seems derived from the collisions, so it cannot predict them: {sign}."
                )
                stop_unless_confirmed(settings, f"{problem} Remove it from 'covariates'.", name, "not derived")


def _sign(values: pd.Series, totals: pd.DataFrame) -> str | None:
    free = totals["collisions"] == 0
    if free.any():
        usual = values[free].value_counts(dropna=False).index[0]
        unusual = values.notna() if pd.isna(usual) else values.notna() & (values != usual)
        bands = pd.qcut(totals.exposure.rank(method="first"), min(20, len(free)), labels=False)
        expected = free.groupby(bands).transform("mean")[unusual].sum()
        if expected >= 20 and free[unusual].sum() <= expected / 100:
            return f"it has one value wherever there is no collision, and departs from it in {unusual.sum():,} rows"
    by_count = values.groupby(totals["collisions"])
    if by_count.nunique(dropna=False).max() == 1:
        common = by_count.first()[by_count.size() >= 10]
        if ((np.diff(common.index) == 1) & (np.diff(pd.factorize(common)[0]) != 0)).any():
            return "rows with the same number of collisions always have the same value"
    known = ~free & values.notna()
    if known.sum() >= 30 and values[known].nunique() > 2:
        for per in (1, totals.years, totals.km, totals.km * totals.years, totals.exposure):
            rate = (totals["collisions"] / per)[known].round(9)
            if rate.nunique() > 2 and abs(rate.rank().corr(values[known].rank())) > 0.995:
                return f"it ranks {known.sum():,} rows as their collisions or collision rates do"
    return None


def refuse_repeated_counts(rows: pd.DataFrame, settings: FileSettings) -> None:
    """A period's total, copied onto each of a link's years, would count once for each. `rows` are in order of link."""
    counts, link = rows["collisions"].to_numpy(), rows["link"].to_numpy()
    pairs = np.flatnonzero((link[1:] == link[:-1]) & ((counts[1:] > 0) | (counts[:-1] > 0)))
    if len(pairs) >= 30 and np.mean(counts[pairs] == counts[pairs + 1]) > 0.95:
        name = name_of(settings.columns.get("collisions", "collisions"))
        message = (
            f"Column '{name}': a link's count is the same in all its years, so it seems to be the whole period's. "
            "Keep one year with 'where' and set 'years_per_row'."
        )
        stop_unless_confirmed(settings, message, name, "yearly")
