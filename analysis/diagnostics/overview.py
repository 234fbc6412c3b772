"""What was analysed, and how its collisions changed over the years."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis import parallel
from analysis.diagnostics.ksi import can_compare_years, has_severity, ksi_and_other
from analysis.errors import Unavailable
from analysis.frame import Frame
from analysis.models.clusters import Z95, total_and_se
from analysis.network import Network
from roadfiles.doubts import NOT_SELECTED
from roadfiles.text import DESCRIBE

_SAME_ROADS_WITHIN = 0.02  # of their length
_ODD_YEAR = 0.05  # of the collisions


@dataclass(frozen=True)
class Coverage:
    """Every crash record, or every collision in a table of counts, under one of three heads."""

    counted: int
    not_counted: int  # asked for, but on no row in use
    not_asked_for: int  # outside the chosen subset, years or outcome, or a further record of one collision
    years: tuple[int, ...]  # of the rows, or else of the records

    @property
    def read(self) -> int:
        return self.counted + self.not_counted + self.not_asked_for

    @property
    def share_not_counted(self) -> float:
        return self.not_counted / max(self.counted + self.not_counted, 1)


def coverage(network: Network) -> Coverage:
    account, records = network.account, network.records
    if records is None:
        unwanted = sum(gone.collisions for gone in account.exclusions if gone.reason == NOT_SELECTED)
        return Coverage(account.collisions, account.collisions_excluded - unwanted, unwanted, account.years)
    wanted = int(records.is_collision.sum())
    dated = records.year[records.is_collision & (records.year >= 0)]
    years = account.years or tuple(np.unique(dated).tolist())
    return Coverage(account.collisions, wanted - account.collisions, len(records) - wanted, years)


@dataclass(frozen=True)
class Trend:
    yearly: pd.DataFrame  # year, km, vehicle_km, collisions and perhaps ksi; each for a year
    changes: pd.DataFrame  # by count: first, last, change, and a direction unless chance explains it

    @property
    def length_change(self) -> float:
        """How far the length of road in the data varies between years; 0 if too little to matter."""
        change = self.yearly.km.max() / self.yearly.km.min() - 1
        return change if change > _SAME_ROADS_WITHIN else 0.0

    @property
    def odd_year(self) -> pd.Series | None:
        """The year that lies furthest outside the first and the last, if it does so by much and beyond chance."""
        counts = self.yearly.collisions
        low, high = sorted(counts.iloc[[0, -1]])
        beyond = (counts - counts.clip(low, high)).abs()
        is_odd = beyond.max() > max(_ODD_YEAR * high, 3 * np.sqrt(2 * high))
        return self.yearly.loc[beyond.idxmax()] if is_odd else None


def trend(frame: Frame, years: tuple[int, ...]) -> Trend:
    if len(years) < 2:
        raise Unavailable("no_years")
    if "year_unknown" in frame:
        raise Unavailable("undated_rows")
    if not frame.collisions:
        raise Unavailable("few_collisions")

    def by_year(rows: Frame, values: np.ndarray) -> np.ndarray:
        return np.bincount(rows["year"] - years[0], values, years[-1] - years[0] + 1)

    def sizes(block: Frame) -> list[np.ndarray]:
        return [by_year(block, np.exp(block["log_km"])), by_year(block, np.exp(block["log_exposure"]))]

    yearly = dict(zip(("km", "vehicle_km"), parallel.total(sizes, frame.blocks), strict=True))
    rows, changes = frame.nonzero, {}
    counts = {"collisions": rows["collisions"]}
    if "ksi" in frame and can_compare_years(frame):
        counts["ksi"] = ksi_and_other(rows)[0]
    sign = (rows["year"] == years[-1]).astype(float) - (rows["year"] == years[0])
    for name, values in counts.items():
        annual = values / np.exp(rows["log_years"])
        yearly[name] = by_year(rows, annual)
        first, last = yearly[name][[0, -1]]
        se = max(total_and_se(rows, rows.by_link(annual * sign))[1], np.sqrt(first + last))
        direction = ("rose" if last > first else "fell") if abs(last - first) > Z95 * se else ""
        changes[name] = first, last, last / first - 1 if first else np.nan, direction
    table = pd.DataFrame({"year": np.arange(years[0], years[-1] + 1)} | yearly)
    columns = ["first", "last", "change", "direction"]
    return Trend(table[table.km > 0], pd.DataFrame.from_dict(changes, orient="index", columns=columns))


def wanting(network: Network, has_costs: bool, has_schemes: bool) -> list[str]:
    """Codes for what the author could supply to get more from the report."""
    account, frame, records = network.account, network.frame, network.records
    lacks = {
        "road_class": not frame.varies("road_class"),
        "form_of_way": "form_of_way" not in frame,
        "severity": not has_severity(frame),
        "speed_limit": "speed_limit" not in frame,
        "years": len(account.years) < 2,
        "link": len(account.years) > 1 and account.links == account.rows,
        "positions": not account.has_positions,
        "lines": not account.has_lines,
        "records": records is None,
        "describe": records is not None and records.filter(like=DESCRIBE).empty,
        "costs": has_severity(frame) and not has_costs,
        "treated": not has_schemes,
    }
    return [code for code, is_lacking in lacks.items() if is_lacking]
