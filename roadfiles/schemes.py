"""The `treated` table: where and when past schemes were built."""

import numpy as np
import pandas as pd

from roadfiles import values
from roadfiles.cells import filled, open_tables, read_cells
from roadfiles.doubts import Doubt, refuse
from roadfiles.errors import InputError
from roadfiles.settings import FileSettings

_NAMES, _ENDS, _YEARS = ["site", "group", "link", "route"], ["from", "to"], ["year", "end_year"]


def read_schemes(settings: FileSettings) -> pd.DataFrame:
    """A row for each line that is not blank: row, site, group, link, route, from, to, year and end_year."""
    (table,) = open_tables(str(settings.treated), [*_NAMES, *_ENDS, *_YEARS])
    if not table.has("year") or not (table.has("link") or all(map(table.has, ["route", *_ENDS]))):
        raise InputError(
            f"{table.name}, named under 'treated', needs the column 'year', and either 'link' or 'route', 'from' "
            f"and 'to'. It has: {', '.join(table.headers[:30])}."
        )
    texts, numbers = ([name for name in names if table.has(name)] for names in ([*_NAMES, *_YEARS], _ENDS))
    cells, rows = read_cells([table], settings, texts, numbers)
    is_line = filled(cells) > 0
    cells, rows = (part[is_line].reset_index(drop=True) for part in (cells, rows))
    cells = cells.reindex(columns=[*_NAMES, *_ENDS, *_YEARS])

    lines = rows[["row"]].assign(**{name: values.names(cells[name]).astype("str") for name in _NAMES})
    start, end = (values.positions(cells[name], settings.length_unit or "km") for name in _ENDS)
    year, end_year = (values.years(cells[name]) for name in _YEARS)
    # Works in 2015/16 may reach into 2016.
    last_named = cells.end_year.astype("str").fillna(cells.year.astype("str"))
    end_year = np.where(end_year == values.UNKNOWN, year, end_year) + _is_span(last_named)
    has_place = lines.link.notna() | (lines.route.notna() & np.isfinite(start + end))
    groups = lines.group.groupby(lines.site).transform("nunique")
    doubts = {
        "year": Doubt(year < 0, "no year of the works", "Give one year, such as 2019, and any last one in 'end_year'."),
        "end_year": Doubt(end_year < year, "something other than a year from 'year' onwards"),
        "link" if table.has("link") else "route": Doubt(
            ~has_place.to_numpy(), "no place", "Give a link, or a route with numbers under 'from' and 'to'."
        ),
        "site": Doubt((groups > 1).to_numpy(), "a site with more than one 'group'", "Give its lines the same one."),
    }
    for name, doubt in doubts.items():
        refuse(rows, cells[[name]], [doubt], settings)
    return lines.assign(**{"from": np.fmin(start, end), "to": np.fmax(start, end)}, year=year, end_year=end_year)


def _is_span(years: pd.Series) -> pd.Series:
    return years.isin([year for year in years.dropna().unique() if values.is_financial(pd.Series([year]))])
