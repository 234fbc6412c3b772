"""The two tables that every source becomes, their last checks, and the account of what is left out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from roadfiles import hindsight, limits
from roadfiles.doubts import BLANK_ROW, NOT_ROADS, Doubt, in_use, leave_out, stop_unless_confirmed
from roadfiles.errors import InputError
from roadfiles.lines import Lines
from roadfiles.settings import FileSettings, Names
from roadfiles.text import Array, categorical
from roadfiles.values import UNKNOWN

if TYPE_CHECKING:
    from roadfiles.records import Counted

NO_ROW = "collisions that match no row of the traffic file"
_FEW_BLANKS = 0.1
_MUST_BE_POSITIVE = {"aadt": "no positive AADT", "km": "no positive length", "years": "no positive period"}


@dataclass(frozen=True, eq=False)
class Roads:
    """A road network. Each other role, covariate and label is a column of `rows`, or in Stage 2 maybe of `links`."""

    name: str
    columns: Mapping[str, Names]  # the header of each role
    links: pd.DataFrame  # id and id_rank
    rows: pd.DataFrame  # file, row, reason (blank if the row is in use), link, collisions, aadt, km and years
    left_out: pd.DataFrame  # file, row, reason, collisions, year, and the link's id
    lines: Lines | None  # which the column `line` points into
    length_unit: str
    speed_unit: str | None
    simulated: bool
    crashes: "Counted | None" = None


def leave_out_unusable(links: pd.DataFrame, rows: pd.DataFrame, settings: FileSettings, name: str) -> pd.DataFrame:
    if settings.outcome == "ksi" and "ksi" in rows:
        _refuse_blank_severities(rows, settings, name)
    if "collisions" in rows:
        rows = leave_out(rows, outcome(rows, settings, name) == UNKNOWN, "no collision count")
    for column, reason in _MUST_BE_POSITIVE.items():
        if column in rows:
            rows = leave_out(rows, ~(rows[column].to_numpy() > 0), reason)
        elif not (positive := links[column].to_numpy() > 0).all():
            rows = leave_out(rows, ~positive[rows["link"]], reason)
    return rows


def _refuse_blank_severities(rows: pd.DataFrame, settings: FileSettings, name: str) -> None:
    """Only a row with collisions can lack its severities, so leaving many out would make the roads seem safe."""
    some = rows[in_use(rows) & (rows["collisions"] > 0)]
    blank = (some["ksi"] == UNKNOWN).groupby(some["year"] if "year" in some else np.zeros(len(some))).mean()
    if blank.max() > _FEW_BLANKS:
        when = f" in {blank.idxmax()}" if "year" in some else ""
        problem = f"{name}: {blank.max():.0%} of the rows with collisions{when} have a blank severity."
        remedy = "Set 'blank_counts' to zero if that means none, or leave those years or roads out with 'where'."
        stop_unless_confirmed(settings, f"{problem} {remedy}", "outcome", "blanks")


def outcome(rows: pd.DataFrame, settings: FileSettings, name: str) -> Array:
    """The counts that are modelled."""
    if settings.outcome == "all":
        return rows["collisions"].to_numpy()
    if "ksi" not in rows:
        raise InputError(f"'outcome: ksi' needs the fatal and the serious collisions, which {name} lacks.")
    ksi = rows["ksi"].to_numpy()
    if ksi.dtype.kind == "f" and (ksi[in_use(rows)] % 1).any():
        raise InputError("'outcome: ksi' needs whole counts. Map 'serious' to the unadjusted column.")
    return ksi


def duplicates(rows: pd.DataFrame) -> Doubt:
    remedy = "Each must appear once. If several columns of a table make the id, list them under 'link'."
    if "year" in rows:
        return Doubt(_repeated(rows), "a duplicate link-year", f"{remedy} Add up a year's months first.")
    return Doubt(_repeated(rows), "a duplicate link", f"{remedy} Map any year column under 'year'.")


def _repeated(rows: pd.DataFrame) -> Array:
    """A mask of the rows in use that share their link and year. Blank years may differ."""
    judged, key = in_use(rows), rows["link"].to_numpy()
    if "year" in rows:
        year = rows["year"].to_numpy()
        judged &= year != UNKNOWN
        first, last = int(year.min(initial=9999, where=judged)), int(year.max(initial=0, where=judged))
        limits.enforce(last - first + 1, limits.YEARS, f"{rows['file'].iloc[0]}: years from {first} to {last}")
        links = int(key.max(initial=0)) + 1
        key = (year - first).astype(np.int32 if links * limits.YEARS < 2**31 else np.int64) * links + key
    keys = key if judged.all() else key[judged]
    if (keys[1:] > keys[:-1]).all():
        return np.zeros(len(rows), bool)
    keys = np.sort(keys)
    return judged & np.isin(key, keys[1:][keys[1:] == keys[:-1]])


def left_out(rows: pd.DataFrame, ids: pd.Series, settings: FileSettings, name: str) -> pd.DataFrame:
    """A line for each row left out, blank rows aside, with the collisions that go with it."""
    at = np.flatnonzero(~in_use(rows))
    at = at[rows["reason"].array[at] != BLANK_ROW]
    lost = rows[["file", "row", "reason"]].take(at)
    links, link = np.unique(rows["link"].to_numpy()[at], return_inverse=True)
    return lost.assign(
        link=categorical(link, ids.take(links)),
        year=rows["year"].to_numpy()[at].clip(UNKNOWN) if "year" in rows else UNKNOWN,
        collisions=np.where(lost["reason"].isin(NOT_ROADS), 0, outcome(rows, settings, name)[at]).astype(np.int32),
    )


def refuse_false_counts(links: pd.DataFrame, rows: pd.DataFrame, settings: FileSettings, name: str) -> None:
    """The checks that need a link's years side by side."""
    if not in_use(rows).any():
        counts = rows["reason"].value_counts().drop(BLANK_ROW, errors="ignore")
        reasons = "; ".join(f"{count:,} with {reason}" for reason, count in counts.items() if count)
        raise InputError(f"{name} has no usable rows: {reasons}.")
    if "year" in rows and (rows["years"].to_numpy() > 1).any():
        _refuse_overlap(rows.loc[in_use(rows), ["link", "year", "years"]], name)
    step = len(rows) // hindsight.SAMPLE_ROWS + 1
    at = np.flatnonzero(in_use(rows) & (links["id_rank"].to_numpy() % step == 0)[rows["link"].to_numpy()])
    # `take` would first spread a uniform column over every row.
    sample = pd.DataFrame({role: column.array[at] for role, column in rows.items()})
    sample["collisions"] = outcome(rows, settings, name)[at]
    of_links = links.drop(columns="id").take(sample["link"]).reset_index(drop=True)
    sample = pd.concat([sample, of_links], axis=1).sort_values(["id_rank", *{"year"} & set(rows)])
    hindsight.refuse_disguised_outcomes(sample, settings)
    hindsight.refuse_repeated_counts(sample, settings)


def _refuse_overlap(rows: pd.DataFrame, name: str) -> None:
    """Yearly rows that each claim several years would make every rate too low."""
    link, year, periods = rows[rows["year"] != UNKNOWN].sort_values(["link", "year"]).to_numpy(float).T
    overlap = (np.diff(link) == 0) & (np.diff(year) < np.minimum(periods[1:], periods[:-1]) - 0.5)
    if overlap.any():
        at = overlap.argmax()
        raise InputError(
            f"{name}: a link has rows for {year[at]:g} and {year[at + 1]:g} that overlap, since each is said to "
            f"cover {periods[at]:g} years. 'years_per_row' and 'years' are the period of one row."
        )
