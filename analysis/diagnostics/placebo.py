"""The before-and-after study of untreated links, many times over. The right answer is no change."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.diagnostics.before_after import MATCHES, Histories, smallest_falls
from analysis.errors import Unavailable
from analysis.frame import Array

RUNS = 1000
SOUND_COVERAGE = 0.9
_WORST_SHARE = 0.05
_FEWEST_SITES, _USUAL_SITES, _MOST_SITES = 10, 100, 500
_POOL = 4  # links to draw from, for each one drawn


class Draw(NamedTuple):
    """Each placebo takes `sites` of the `rows`, with chances in proportion to `weights`."""

    sites: int
    rows: Array
    weights: Array


def worst_records(histories: Histories) -> Draw:
    """Links with the most collisions before, as a programme would choose them."""
    rows = np.flatnonzero(histories["untreated"])
    worst = round(_WORST_SHARE * len(rows))
    sites = int(np.clip(worst // _POOL, _FEWEST_SITES, _USUAL_SITES))
    pool = rows[np.argsort(-histories["record"][rows], kind="stable")][: max(worst, _POOL * sites)]
    pool = pool[histories["record"][pool] > 0]
    if not _POOL * _FEWEST_SITES <= len(pool) <= len(rows) / 2:
        raise Unavailable("few_untreated")
    return Draw(min(sites, len(pool) // _POOL), pool, np.ones(len(pool)))


def like_the_treated(histories: Histories, treated: Array, rng: np.random.Generator) -> Draw:
    """The links nearest to the treated ones, from ever further afield until there are enough to draw from."""
    sites = min(len(treated), _MOST_SITES, len(np.unique(histories["link"][histories["untreated"]])) // _POOL)
    treated, count = rng.permutation(treated)[:sites], 2 * MATCHES
    while True:
        near = histories.nearest(treated, count)
        near = rng.permutation(near[near >= 0])
        _, first, uses = np.unique(histories["link"][near], return_index=True, return_counts=True)
        if len(first) >= _POOL * max(sites, _FEWEST_SITES) or len(near) < count * sites:
            return Draw(min(sites, len(first) // _POOL), near[first], uses)
        count *= 2


def placebo(histories: Histories, draw: Draw, rng: np.random.Generator) -> pd.DataFrame:
    """By method: its bias, how often its interval holds 1, the range of 95% of its factors, and its averages."""
    near = histories.nearest(draw.rows, 5 * MATCHES)  # with spares, since a drawn link is no one's match
    link = histories["link"]
    runs: list[dict[str, Any]] = []
    for _ in range(RUNS):
        drawn = rng.choice(len(draw.rows), draw.sites, replace=False, p=draw.weights / draw.weights.sum())
        rows, candidates = draw.rows[drawn], near[drawn]
        is_free = (candidates >= 0) & ~np.isin(link[candidates], link[rows], kind="table")
        matches = candidates[is_free & (is_free.cumsum(axis=1) <= MATCHES)]
        runs += histories.compare(rows, np.arange(draw.sites), matches)
    answers = pd.DataFrame(runs)
    answers["false_falls"] = answers.upper < 1
    answers["coverage"] = ~(answers.false_falls | (answers.lower > 1))
    by_method = answers.groupby("method", sort=False)
    table = by_method.mean().assign(lower=by_method.cmf.quantile(0.025), upper=by_method.cmf.quantile(0.975))
    table = table.assign(
        bias=table.cmf - 1, sound=table.coverage >= SOUND_COVERAGE, smallest_fall=smallest_falls(table)
    )
    return table.assign(runs=RUNS, sites=draw.sites, pool=len(draw.rows)).reset_index()
