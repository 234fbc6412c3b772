"""Rows that are left out, and rows that stop the run.

`rows` is any table with the columns `file`, `row` and `reason`, which is blank for a row in use.
"""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from roadfiles.errors import InputError
from roadfiles.settings import FileSettings
from roadfiles.text import Array, spelling_key

BLANK_ROW, NOTE, TOTALS = "a blank row", "a note, which is not a road", "a totals row, which is not a road"
NOT_ROADS = [BLANK_ROW, NOTE, TOTALS]
NOT_SELECTED = "not selected by 'where'"


class Doubt(NamedTuple):
    """Something wrong with some of a column's cells."""

    wrong: Array
    problem: str
    remedy: str = ""
    name: str = ""  # under which the user may vouch for the cells; without one, they must be corrected


def with_columns(rows: pd.DataFrame, columns: dict[str, Any]) -> pd.DataFrame:
    """As `assign`, which would copy each new column."""
    rows = rows.copy(deep=False)
    for name, column in columns.items():
        rows[name] = pd.Series(column, rows.index, copy=False)
    return rows


def in_use(rows: pd.DataFrame) -> Array:
    return rows["reason"].array.codes < 0


def leave_out(rows: pd.DataFrame, wrong: Array, reason: str) -> pd.DataFrame:
    """The table with some more rows set aside. A row keeps its first reason, and nothing further in it is refused."""
    if not wrong.any():
        return rows
    reasons = rows["reason"].array
    names = list(dict.fromkeys([*reasons.categories, reason]))
    codes = np.where(wrong & in_use(rows), np.int8(names.index(reason)), reasons.codes)
    return with_columns(rows, {"reason": pd.Categorical.from_codes(codes, names, validate=False)})


def row_names(rows: pd.DataFrame) -> pd.Series:
    """Such as 'row 7', or 'a.csv, row 7' where there are several files."""
    names = "row " + rows["row"].astype("str")
    return rows["file"].astype("str") + ", " + names if len(rows["file"].cat.categories) > 1 else names


def paste(key: str, values: Iterable[str]) -> str:
    """A line for the settings file, to end a sentence of a message."""
    quoted = [
        value if re.fullmatch(r"-?\w([\w ./]*\w)?", value) else json.dumps(value, ensure_ascii=False)
        for value in values
    ]
    return f"\n    {key}: [{', '.join(quoted)}]\n"


def is_confirmed(settings: FileSettings, subject: str, doubt: str = "") -> bool:
    """Whether `confirmed` lists this doubt, as in AADT/9999, or vouches for the whole of its subject."""
    return not {spelling_key(subject), spelling_key(f"{subject}/{doubt}")}.isdisjoint(
        map(spelling_key, settings.confirmed)
    )


def stop_unless_confirmed(settings: FileSettings, message: str, subject: str, doubt: str = "") -> None:
    if not is_confirmed(settings, subject, doubt):
        raise InputError(f"{message.rstrip()}\n{_to_confirm(settings, subject, doubt)}".rstrip())


def _to_confirm(settings: FileSettings, subject: str, doubt: str) -> str:
    name = f"{subject}/{doubt}" if doubt else subject
    return "If the data are right as they are, set:" + paste("confirmed", [*settings.confirmed, name])


def refuse(rows: pd.DataFrame, shown: pd.DataFrame, doubts: Iterable[Doubt], settings: FileSettings) -> None:
    """Stop at the first doubt that touches a row in use, quoting `shown`, whose last column is the one at fault."""
    column = shown.columns[-1]
    for doubt in doubts:
        if not doubt.wrong.any() or (doubt.name and is_confirmed(settings, column, doubt.name)):
            continue
        wrong = np.flatnonzero(np.asarray(doubt.wrong) & in_use(rows))
        if not len(wrong):
            continue
        count = "1 row" if len(wrong) == 1 else f"{len(wrong):,} rows"
        lines = [f"{rows['file'].iloc[wrong[0]]}, column '{column}': {doubt.problem} in {count}. {doubt.remedy}"]
        if doubt.name:
            lines.append(_to_confirm(settings, column, doubt.name))
        for at, name in zip(wrong[:4], row_names(rows.take(wrong[:4])), strict=True):
            cells = {header: _quoted(cells.iloc[at]) for header, cells in shown.items()}
            lines.append(f"  {name}: " + ", ".join(f"{header} = {cell}" for header, cell in cells.items()))
        raise InputError("\n".join(line.rstrip() for line in lines))


def _quoted(cell: Any) -> str:
    if pd.isna(cell):
        return "(blank)"
    return f"{cell!r:.60}" if isinstance(cell, str) else f"{cell:.12g}"
