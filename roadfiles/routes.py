"""The routes that crash records name, set against those of the road table."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd

from roadfiles import values
from roadfiles.settings import FileSettings
from roadfiles.text import Array, categorical, distinct, joined, tidy, value_key, words

UNNAMED, ELSEWHERE = -1, -2  # a record's road, when it names none or one that the table lacks
BRITISH_CLASS = r"(first |1st )?road class"
STATS19_CLASSES = {"1": "M", "2": "A(M)", "3": "A", "4": "B", "5": "C", "6": "U"}
_CLASS_NAMES = {name.casefold(): name for name in STATS19_CLASSES.values()} | {"motorway": "M", "unclassified": "U"}
_MINOR = "a road without a number"


class Routes(NamedTuple):
    names: pd.Categorical  # of the records, as people write them
    of_record: Array  # a number for each route of the table, UNNAMED or ELSEWHERE
    of_row: Array
    unnameable: Array  # a mask of the rows whose route the records have no way to write


def route_key(name: str) -> str:
    """A route's name without regard to case, with 'A 14' as A14, 'A(M) 1' and A1(M) as A1M, and 2.0 as 2."""
    name = re.sub(r"(?<=\d)[.,]00?\b", "", unicodedata.normalize("NFKC", tidy(name)).casefold())
    name = re.sub(r"^a ?\(m\) (\d+)$", r"a\1m", name)
    return re.sub(r"(?<=\D) | (?=\D)", "", name).replace("(m)", "m")


def is_ours(records: pd.DataFrame) -> pd.Series:
    """A mask of the records that could be on the table's roads. A position means nothing without its route."""
    return records["road"] >= (0 if "position" in records else UNNAMED)


def compare_routes(columns: list[pd.Series], of_table: pd.Series, settings: FileSettings) -> Routes:
    """`columns` are those that make the records' route."""
    parts = [values.names(column, [*settings.missing, "unknown"]) for column in columns]
    classes = _british_classes(parts)
    codes, names = distinct(joined(parts) if classes is None else _british_names(classes, parts[1]))
    row_codes, row_names = distinct(of_table)
    keys, row_keys = names.map(route_key), row_names.map(route_key)
    unnameable = (row_keys == "m6toll") & (keys != "m6toll").all()
    if classes is not None:
        row_keys = row_keys.replace(["", "c", "u"], _MINOR)
        keys = keys.mask(keys.str.match("[cu]") & ~keys.isin(row_keys), _MINOR)
        unnameable = ~row_keys.str.fullmatch(rf"[abcmu]\d+m?|{_MINOR}")
        names = names.replace(["B", "C", "U"], "")
    # The crashes of such a road are recorded under its number, and must not go to the road that truly has it.
    row_keys = row_keys.mask(unnameable, row_keys.str.extract(r"^([abm]\d+)")[0].fillna(row_keys))
    of_row, known = pd.factorize(row_keys)
    found = np.where(keys.isin(row_keys[np.unique(row_codes)]), known.get_indexer(keys), ELSEWHERE)
    of_record = np.where(keys == "", UNNAMED, found)
    return Routes(categorical(codes, names), of_record[codes], of_row[row_codes], unnameable.to_numpy()[row_codes])


def _british_classes(parts: list[pd.Series]) -> pd.Series | None:
    """M, A(M), A, B, C or U for each record, if the two columns are a British road's class and number."""
    header = re.fullmatch(BRITISH_CLASS, words(str(parts[0].name)))
    if len(parts) != 2 or not header:
        return None
    codes, text = distinct(parts[0])
    known = _CLASS_NAMES | (STATS19_CLASSES if header[1] else {})  # only STATS19's own column has its codes
    classes = pd.Series(categorical(codes, text.map(value_key).map(known).astype("str")))
    return classes if classes.count() > 0.9 * parts[0].count() else None


def _british_names(classes: pd.Series, numbers: pd.Series) -> pd.Series:
    codes, text = distinct(numbers)
    number = text.str.extract(r"^([1-9]\d*)(?:\.0+)?$")[0]  # 0, -1 and words all mean that there is none
    codes, names = distinct(joined([classes, pd.Series(categorical(codes, number))]))
    names = names.str.replace(r"^A\(M\) (\d+)$", r"A\1(M)", regex=True).str.replace(" ", "")
    # A major road without its number could be any of them, but a minor road is still not one of them.
    return pd.Series(categorical(codes, names.str.replace(r"^(A|M|A\(M\)|\d+)$", "", regex=True)))
