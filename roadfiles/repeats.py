"""Is a collision counted twice?"""

import re

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from roadfiles.doubts import row_names, stop_unless_confirmed
from roadfiles.routes import is_ours
from roadfiles.settings import FileSettings
from roadfiles.text import words
from roadfiles.values import is_missing

EVENT = r"(crash(es)?|collisions?|accidents?)"
REFERENCE = rf"({EVENT}|case|police|report|incident) ?(id|index|key|ref(erence)?|no|num|number)|case|ref(erence)?"
_OF_A_PERSON = r"(casualty|person|occupant) ?(ref\w*|id|no|num|number|class|severity)"
_DATE = r"(.* )?(date|datetime|dt)( .*)?"


def is_telling(header: str) -> bool:
    """Whether a column, mapped or not, may tell one collision from another."""
    return bool(re.fullmatch(f"{REFERENCE}|{_DATE}", words(header)))


def refuse_repeats(records: pd.DataFrame, cells: pd.DataFrame, settings: FileSettings) -> None:
    """Stop if records that count as separate collisions are alike more often than chance allows."""
    place = records.filter(["road", "position", "x", "y"])[is_ours(records)].dropna()
    if place.empty:
        return
    records, cells = records.loc[place.index], cells.loc[place.index]
    references = [name for name in _called(cells, REFERENCE) if cells[name].nunique() > len(cells) / 5]
    days = [records["date"]] if "date" in records else [cells[name] for name in _called(cells, _DATE)]
    # A column of dates that hardly varies is the day of an export, or of a road's survey.
    day = next((day for day in days if day.nunique() > min(len(day) / 5, 200)), None)
    whole = _hashed(place, cells)
    by_id = "Under 'crashes', in 'columns', map the collision's reference, so that its records count once"
    by_id += f':\n        id: "{references[0]}"' if references else " as 'id'."

    def stop(alike: pd.Series, key: pd.Series, problem: str, remedy: str = by_id) -> None:
        pair = key.index[key == key[alike.idxmax()]][[0, -1]]
        example = " and ".join(row_names(records.loc[pair]))
        message = f"Collisions would count twice: {alike.sum():,} crash records {problem}, such as {example}. {remedy}"
        stop_unless_confirmed(settings, message, "repeats")

    copies = _copies(records, whole, is_distinctive=bool(references) or day is not None)
    if copies.any():
        stop(copies, whole, "are copies of others", "Remove them, and check that no two files share a period.")
    for name in references:
        key = _hashed(place, records["year"], cells[name])[~is_missing(cells[name], settings.missing)]
        if key.duplicated().any():
            stop(key.duplicated(), key, f"repeat another's '{name}', so they seem to be casualties or vehicles")
    # Many true collisions share a junction, but they do not share a time any more often than shuffled ones do.
    time, allowed = (records["year"], 0.03) if day is None else (day.dropna(), 0.08)  # a storm brings several in a day
    shuffled = time.sample(frac=1, random_state=0).set_axis(time.index)
    key, by_chance = (_hashed(place.loc[time.index], times) for times in (time, shuffled))
    repeats = key.duplicated()
    excess = repeats.sum() - by_chance.duplicated().sum()
    if time.nunique() == 1:  # nothing to shuffle. Files are often sorted by position, and seldom by coordinates
        in_a_row = 0 if "position" in place else (key == key.shift(fill_value=0)).sum()
        excess, allowed = repeats.sum() if _called(cells, _OF_A_PERSON) else in_a_row, 0.1
    if excess > max(allowed * len(key), 3 * repeats.sum() ** 0.5):
        stop(repeats, key, "repeat another's time and place, so they seem to be casualties, vehicles or copies")


def _called(cells: pd.DataFrame, pattern: str) -> list[str]:
    return [name for name in cells if re.fullmatch(pattern, words(name))]


def _hashed(*columns: pd.DataFrame | pd.Series) -> pd.Series:
    return pd.util.hash_pandas_object(pd.concat(columns, axis=1, ignore_index=True), index=False)


def _copies(records: pd.DataFrame, whole: pd.Series, is_distinctive: bool) -> pd.Series:
    """A mask of the records that copy another whole, in a way that two collisions would not."""
    file = records["file"].cat.codes
    copies = (file > file.groupby(whole).transform("min")) & is_distinctive
    # Bare records may well be alike. But in a file's year that is a copy, nearly every one occurs just as often as
    # in the original, or an even number of times if the two are together.
    part = file.groupby([file, records["year"]]).ngroup()
    kinds = whole.groupby([part.rename("part"), whole.rename("whole")]).size().reset_index(name="times")
    holds = csr_array((np.ones(len(kinds)), (kinds["part"], kinds.groupby(["whole", "times"]).ngroup())))
    shared = np.tril((holds @ holds.T).toarray(), -1).max(axis=1)
    doubled, sizes = np.bincount(kinds["part"], kinds["times"] % 2 == 0), np.bincount(kinds["part"])
    is_copy = np.maximum(shared, doubled) / sizes > 0.75 + 0.6 / np.sqrt(sizes)
    return copies | (is_copy[part] & whole.duplicated())
