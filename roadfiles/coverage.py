"""Could every row have received a crash? A row that could not would pass for a safe road.

Each group of rows is set against a rough model, in which collisions follow length and traffic. A group's SPREAD is the
negative binomial's dispersion: how far real groups of its kind stray from that model, as a squared share.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betainc

from roadfiles.doubts import in_use, is_confirmed, paste
from roadfiles.errors import InputError
from roadfiles.routes import ELSEWHERE
from roadfiles.settings import FileSettings
from roadfiles.text import Array, distinct
from roadfiles.values import COVID_YEARS

SPREAD = {
    "link": 0.5,
    "route": 0.2,
    "route in a year": 0.1,
    "severity": 0.05,
    "season": 0.05,
    "covid year": 0.04,
    "year": 0.015,
    "end year": 0.0016,
}
_UNLIKELY, _UNLIKELY_RUN = 2e-5, 1e-6  # there are far more runs of links than other groups
_TRAFFIC_POWER = 0.8
_LISTED = 50
_JUDGED = ("link", "year", "period", "years", "aadt", "km", "route", "from", "to", "along", "collisions")


class Shortfall(NamedTuple):
    subject: str  # with `doubt`, its name under `confirmed`
    doubt: str
    sign: str
    links: Sequence[int] = ()  # of a stretch


def chance(observed: Any, expected: Any, spread: Any) -> Any:
    """The probability of so few collisions, or fewer."""
    return betainc(1 / spread, observed + 1, 1 / (1 + spread * expected))


def covered_years(years: pd.Series, are_chosen: bool) -> Array:
    """The years that have records, and those between them that a rare outcome could have left empty."""
    present = np.unique(years)
    if are_chosen or not len(present):
        return present
    between = np.arange(present[0], present[-1] + 1)
    return between if len(years) < 6 * len(present) and len(between) <= 3 * len(present) else present


def refuse_uncovered_years(
    rows: pd.DataFrame, records: pd.DataFrame, severity: pd.Series | None, settings: FileSettings
) -> None:
    """`records` are the collisions of the analysed years."""
    rows = _with_exposure(rows)
    problem = "The crash records seem to cover only part of a year. Mend them, or choose the other years with 'where'."
    if "year" in rows:
        _refuse(_short_years(records, rows.groupby("year")["exposure"].sum()), problem, settings)
    elif (records["year"] >= 0).any() and not (rows["years"] % 1).any():
        _refuse(_short_years(records, pd.Series(1.0, np.unique(records["year"]))), problem, settings)
    if severity is not None:
        problem = f"A year's values of '{severity.name}' seem to be blank or renamed. Under 'crashes', add any new ones"
        problem += " to 'fatal' and 'serious', or choose the other years with 'where'."
        _refuse(_short_severities(records, severity), problem, settings)


def refuse_uncovered_roads(rows: pd.DataFrame, records: pd.DataFrame, ids: pd.Series, settings: FileSettings) -> None:
    rows = _with_exposure(rows)
    problem = "The crash records seem not to cover some roads, which would pass for safe. Add the missing records, "
    problem += "check their routes and locations, or leave those roads out with 'where'."
    if "route" in rows:
        codes, names = distinct(rows["route"])
        rows["group"], names = codes, names.replace("", "(blank)")
        short = list(_short_routes(rows, records, names))
        _refuse(short, problem, settings)
        for route, year, *_ in short:  # these are confirmed, and so are their stretches
            is_theirs = names.to_numpy()[rows["group"]] == route
            rows = rows[~(is_theirs & (rows["period"] == int(year)) if year else is_theirs)]
        short = list(_empty_stretches(rows, "from" if "from" in rows else "along", ids))
        _refuse(short, problem, settings)
        rows = rows[~rows["link"].isin([link for stretch in short for link in stretch.links])]
    if "along" in rows:
        _refuse(_empty_stretches(rows.assign(group=0), "along", ids), problem, settings)


def _with_exposure(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.filter(_JUDGED)[in_use(rows)]
    return rows.assign(exposure=rows["aadt"].astype(float) ** _TRAFFIC_POWER * rows["km"] * rows["years"])


def _refuse(shortfalls: Iterable[Shortfall], problem: str, settings: FileSettings) -> None:
    signs: dict[str, str] = {}
    for subject, doubt, sign, _ in shortfalls:
        if len(signs) < _LISTED and not is_confirmed(settings, subject, doubt):
            signs.setdefault(f"{subject}/{doubt}" if doubt else subject, sign)
    if signs:
        lines = [problem, *(f"  {sign}" for sign in signs.values()), "If the records are complete, set:"]
        raise InputError("\n".join(lines) + paste("confirmed", [*settings.confirmed, *signs]).rstrip())


def _short_years(records: pd.DataFrame, exposures: pd.Series) -> Iterator[Shortfall]:
    """Years that the records cover only in part. `exposures` is by year, and `records` are the collisions of those."""
    used = (records["reason"].isna()).groupby(records["year"])
    read, matched = (counts.reindex(exposures.index, fill_value=0) for counts in (used.size(), used.sum()))
    for year in exposures.index:
        others = exposures.index.drop(year).to_series()
        others = (others - year).abs().nsmallest(4).index
        scale, sign = exposures[year] / exposures[others], ""
        if "date" in records:
            sign = _gap(records["date"][records["year"] == year].dropna(), read.median())
        elif len(others) and year in exposures.index[[0, -1]] and year not in COVID_YEARS:
            # Every road's records show this more surely than those of the table's roads alone.
            fewest = (read[others] * scale.clip(upper=1)).min()
            if chance(read[year], fewest, SPREAD["end year"] + 1 / (1 + read[others].sum())) < 1e-3:
                sign = f"it has {read[year]:,} records and the years beside it have {fewest:,.0f} or more"
        if not sign and len(others):
            usual = (matched[others] * scale).median()
            spread = SPREAD["covid year" if year in COVID_YEARS else "year"] + 1 / (1 + matched[others].sum())
            if chance(matched[year], usual, spread) < 10 * _UNLIKELY:
                sign = f"{matched[year]:,} of its {read[year]:,} records match, where other years suggest {usual:,.0f}"
        if sign:
            yield Shortfall(str(year), "", f"{year}: {sign}")


def _gap(days: pd.Series, usual: float) -> str:
    if days.empty:
        return ""
    numbers = np.unique(days.dt.day_of_year)
    gap = np.diff(numbers, append=numbers[0] + 365).max()  # the year's two ends are one gap
    shortest = 31 if days.dt.day.nunique() <= 4 else 14  # some files give only the month
    if gap <= shortest or len(days) * chance(0, gap / 365 * max(len(days), usual), SPREAD["season"]) > 1e-3:
        return ""
    return f"its dates run from {days.min():%d %B} to {days.max():%d %B}, with a gap of {gap} days"


def _short_severities(records: pd.DataFrame, severity: pd.Series) -> Iterator[Shortfall]:
    """Years in which fatal or serious collisions are far rarer than in the others."""
    kinds = {"fatal": records["fatal"], "serious": records["ksi"] & ~records["fatal"]}
    for kind, is_kind in kinds.items():
        years = is_kind.groupby(records["year"]).agg(["sum", "size"])
        others = years.sum() - years
        expected = years["size"] * others["sum"] / others["size"]
        is_short = chance(years["sum"], expected, SPREAD["severity"] + 1 / (1 + others["sum"])) < 10 * _UNLIKELY
        for year in years.index[is_short]:
            found = severity[records.index[records["year"] == year]].dropna().unique()[:12]
            sign = f"{year}: {years['sum'][year]:,} {kind}, where other years suggest {expected[year]:,.0f}"
            yield Shortfall(str(severity.name), str(year), f"{sign}. Its values are {', '.join(found) or 'blank'}")


def _short_routes(rows: pd.DataFrame, records: pd.DataFrame, names: pd.Series) -> Iterator[Shortfall]:
    """Routes with far too few collisions: in all for their traffic, or in one year for their other years."""
    links = rows.groupby("link", sort=False).agg({"group": "first", "collisions": "sum", "exposure": "sum"})
    routes = links.assign(squares=links["exposure"] ** 2).groupby("group").sum()
    others = routes.sum() - routes
    expected = routes["exposure"] * others["collisions"] / others["exposure"]
    spread = _spread(routes["exposure"], routes["squares"]) + 1 / (1 + others["collisions"])
    unknown = records["route"][records["road"] == ELSEWHERE].dropna().unique().tolist() if "route" in records else []

    def shortfall(route: int, year: str, observed: int, usual: float) -> Shortfall:
        name = names.iloc[route]
        sign = (
            f"the route '{name}'{year and ' in '}{year}: {observed:,} collisions, where about {usual:,.0f} are expected"
        )
        alike = next((f". The records have '{near}'" for near in unknown if _number(near) == _number(name) != []), "")
        return Shortfall(name, year, sign + alike)

    for route in routes.index[chance(routes["collisions"], expected, spread) < _UNLIKELY]:
        yield shortfall(route, "", routes["collisions"][route], expected[route])
    years = rows.groupby(["group", "period"])[["collisions", "exposure"]].sum()
    whole_year = years.groupby("period").transform("sum")
    years["exposure"] *= whole_year["collisions"] / whole_year["exposure"]
    others = years.groupby("group").transform("sum") - years
    expected = years["exposure"] * others["collisions"] / others["exposure"]
    spread = SPREAD["route in a year"] + 1 / (1 + others["collisions"])
    for route, year in years.index[chance(years["collisions"], expected, spread) < _UNLIKELY]:
        yield shortfall(route, str(year), years["collisions"][route, year], expected[route, year])


def _number(route: str) -> list[str]:
    return re.findall(r"[1-9]\d*", route)


def _spread(exposure: Any, squares: Any) -> Any:
    """That of a route or a run, whose links each stray too."""
    return SPREAD["route"] + SPREAD["link"] * squares / exposure**2


def _empty_stretches(rows: pd.DataFrame, along: str, ids: pd.Series) -> Iterator[Shortfall]:
    """Runs of neighbouring links without a collision, over all the years or in one.

    The column `along` orders the links of each `group`.
    """
    links = rows.drop_duplicates("link").sort_values(["group", along])
    years = [("", rows), *(rows.groupby("period") if rows["period"].nunique() > 1 else ())]
    reported = np.zeros(len(links), bool)
    for year, own in years:
        observed, exposures = (
            np.bincount(own["link"], own[name], len(ids))[links["link"]] for name in ("collisions", "exposure")
        )
        for run, expected in _unlikely_runs(links["group"].to_numpy(), observed, exposures * ~reported):
            reported[run] = True
            first, last = links.iloc[run[0]], links.iloc[run[-1]]
            subject, doubt = ids.iloc[first["link"]], "empty"
            place = f"{len(run):,} neighbouring links, such as '{subject}'"
            if along == "from" and first[["route", "from"]].notna().all():
                subject, doubt = first["route"], f"{first['from']:g}"
                place = f"the route '{subject}' from {doubt} to {last['to']:g}"
            sign = f"{place}{year and ' in '}{year}: no collision, where about {expected:,.0f} are expected"
            yield Shortfall(subject, doubt, sign, links["link"].iloc[run].tolist())


def _unlikely_runs(group: Array, observed: Array, exposures: Array) -> list[tuple[Array, float]]:
    """The places of each run of zeros that chance does not explain, and the collisions expected on it."""
    empty = np.flatnonzero((observed == 0) & (exposures > 0))
    if not len(empty) or not observed.any():
        return []
    breaks = np.cumsum((observed > 0) | (np.diff(group, prepend=group[0]) != 0))[empty]
    run = pd.factorize(breaks)[0]
    sizes, squares = np.bincount(run, exposures[empty]), np.bincount(run, exposures[empty] ** 2)
    spread = _spread(sizes, squares) + 1 / observed.sum()
    odd = chance(0, sizes * observed.sum() / exposures.sum(), spread) < 0.01
    expected = sizes * observed.sum() / (exposures.sum() - sizes[odd].sum())  # at the rate of the roads in no doubt
    unlikely = chance(0, expected, spread) < _UNLIKELY_RUN
    if sizes[odd].sum() > exposures.sum() / 3:  # then they are judged as one
        together = _spread(sizes[odd].sum(), squares[odd].sum()) + 1 / observed.sum()
        unlikely |= odd & (chance(0, expected[odd].sum(), together) < _UNLIKELY_RUN)
    return [(empty[run == at], expected[at]) for at in np.flatnonzero(unlikely)[:_LISTED]]
