"""Networks with past schemes of a known effect, which between them reach every sentence about those schemes."""

import tempfile
from dataclasses import replace

import networks
import numpy as np
import pandas as pd

WORKS = 2014
COSTS = {"fatal": 1000, "serious": 100, "other": 10, "unit": "$"}


def drifting(seed=0, links=300, rate=3, drift=0.1):
    """Five years on routes, in which each link's risk wanders and all risks fall."""
    rows, rng = networks.table(seed, links=links, years=5, rate=rate, lasting=0.4), np.random.default_rng([seed, 1])
    walk = rng.normal(-0.03, drift, (links, 5)).cumsum(axis=1).ravel()
    return networks.placed(with_counts(rows, rng.poisson(rows.truth * np.exp(walk)), rng))


def with_counts(rows, collisions, rng):
    fatal = rng.binomial(collisions, 0.05)
    return rows.assign(collisions=collisions, fatal=fatal, serious=rng.binomial(collisions - fatal, 0.15))


def worst(rows, sites, step=3):
    """Some of the links with the most collisions before the works."""
    return rows[rows.year < WORKS].groupby("link").collisions.sum().nlargest(sites * step).index[step - 1 :: step]


def planted(rows, links, factor):
    """Each later collision on `links` is kept, or repeated, `factor` times on average."""
    rng, times = np.random.default_rng(0), np.where(rows.link.isin(links) & (rows.year > WORKS), factor, 1)
    kinds = np.array([rows.fatal, rows.serious, rows.collisions - rows.fatal - rows.serious])
    fatal, serious, other = kinds * times.astype(int) + rng.binomial(kinds, times % 1)
    return rows.assign(collisions=fatal + serious + other, fatal=fatal, serious=serious)


def study(rows, schemes, **settings):
    """`schemes` are lines of the table, whose year is WORKS unless they give another."""
    with tempfile.NamedTemporaryFile("w", suffix=".csv", dir=".", delete=False) as file:
        pd.DataFrame([{"year": WORKS} | line for line in schemes], dtype=object).to_csv(file, index=False)
    return networks.study(rows, treated=file.name, **{"family": "nb"} | settings)


def with_effect(factor, sites=20, rate=3, more=(), **settings):
    rows = drifting(links=150, rate=rate)
    links = worst(rows, sites)
    schemes = [{"link": link, "group": "Signals" if at % 2 else "Signs"} for at, link in enumerate(links)]
    return study(planted(rows, links, factor), [*schemes, *more], **settings)


def doctored():
    """A placebo that failed and a sampled network, which small honest data reach too seldom."""
    found = with_effect(1)
    result = found.evaluation()
    changed = replace(result, placebo=result.placebo.assign(sound=False), sampled_links=100)
    found.results[f"{found.run.id}-evaluation"] = changed, ""
    return found


STRAYS = ({"link": "none such"}, {"route": "R99", "from": 0, "to": 1, "site": "Mill Lane"})
NETWORKS = {
    "schemes that worked": (
        lambda: with_effect(0.5, rate=9, more=STRAYS, costs=COSTS),
        "prevented since the works, valued at",
    ),
    "no schemes": (lambda: networks.study(drifting(links=150)), "The data name no past schemes"),
    "schemes that did nothing": (doctored, "The schemes made no clear difference"),
    "one scheme that did harm": (lambda: with_effect(4, sites=1, rate=1.5), "tends to overstate"),
    "too few schemes": (lambda: with_effect(1, sites=2, rate=0.15), "too few collisions to say whether"),
    "one scheme, withheld": (lambda: with_effect(1, sites=1, publish_links=False), "Only one site could be evaluated"),
    "no scheme matches": (lambda: with_effect(1, sites=0, more=STRAYS), "None of the listed schemes"),
}
