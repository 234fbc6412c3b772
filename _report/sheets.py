"""The sheets of the chapter on sites: each is some words, a figure, and more words."""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from _report import draw_sites
from analysis import Study, Unavailable
from analysis.report import page
from analysis.report.text import Text


def _by_place(result: Callable[[], pd.DataFrame]) -> dict[Any, pd.DataFrame]:
    """The rows of each place, or none if the data cannot give them."""
    try:
        return dict(list(result().groupby("place")))
    except Unavailable:
        return {}


def _apart(words: str) -> Text:
    """Quarto runs displayed parts together, and would put the figure inside a paragraph."""
    return Text(f"\n\n{words}\n\n")


def of_links(study: Study, say: Any) -> Iterator[Any]:
    result = study.screening()
    top = page.sites(study).head(len(result.top))
    lines, steps, years = map(_by_place, (study.around_sites, study.along_sites, lambda: result.yearly))
    for row in top.to_dict("records"):
        place = row["place"]
        yield _apart(say.sites.opening(row))
        if place in lines or place in steps or len(years[place]) > 1:
            centre = study.map().sites.loc[place].to_dict() if place in lines else None
            yield draw_sites.link(study, row, years[place], lines.get(place), centre, steps.get(place))
        yield _apart(say.sites.closing(row))


def of_spots(study: Study, say: Any) -> Iterator[Any]:
    result, lines = study.if_published().spots(), _by_place(study.around_spots)
    for row in result.described.to_dict("records"):
        years = result.yearly[result.yearly["rank"] == row["rank"]]
        yield _apart(say.sites.spot_opening(row))
        if row["rank"] in lines or len(years) > 1:
            yield draw_sites.spot(study, row, years, lines.get(row["rank"]))
        yield _apart(say.sites.spot_closing(row))
