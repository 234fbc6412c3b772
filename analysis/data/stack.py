"""One long table out of several files, or out of a table with a column for each year."""

import filecmp
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from analysis import limits
from analysis.data.cells import GIVEN_YEAR, Cells, Origin
from analysis.data.columns import Column, as_text, coded, is_text, stacked
from analysis.data.formats import Score, Table, open_table
from analysis.data.places import Lines
from analysis.errors import InputError
from analysis.frame import Array
from analysis.settings import Names, listed, name_of


@dataclass
class Stack:
    tables: list[Table]
    years: list[int]  # of each file, where the settings give them

    @classmethod
    def open(cls, data: Names | pd.DataFrame, score: Score, sheet: str | None) -> "Stack":
        if isinstance(data, pd.DataFrame):
            return cls([open_table(data, score, sheet)], [])
        if len(set(listed(data))) < len(listed(data)):
            raise InputError("A file is named twice under 'data', so its rows would count twice.")
        for one, other in combinations(map(Path, () if isinstance(data, dict) else listed(data)), 2):
            if filecmp.cmp(one, other, shallow=False):
                raise InputError(f"{one.name} and {other.name} are the same, so their rows would count twice.")
        tables = [open_table(Path(name), score, sheet) for name in listed(data)]
        return cls(tables, list(data) if isinstance(data, dict) else [])

    @property
    def name(self) -> str:
        names = [table.name for table in self.tables]
        return ", ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1} more files"

    @property
    def lines(self) -> Lines | None:
        """The files' own shapes, one file after another."""
        every = [table.lines for table in self.tables if table.lines]
        if len(every) < len(self.tables):
            return None
        if len({lines.crs for lines in every}) > 1:
            raise InputError(f"{self.name} have different coordinate systems. Save them all in one.")
        return Lines(lambda: (batch for lines in every for batch in lines.batches()), every[0].crs)

    def read(self, wanted: list[Names], measures: Collection[str] = ()) -> tuple[Cells, Array]:
        """The long table, and where each of its rows lies in the files. A wide table's rows come once a year."""
        wide = [names for names in wanted if isinstance(names, dict)]
        if any(names.keys() != wide[0].keys() for names in wide) or (wide and self.years):
            raise InputError("Give the years once: the same ones for each role under 'columns', or else under 'data'.")
        headers = list(dict.fromkeys(name for names in wanted for name in listed(names)))
        files = [table.read(headers, measures) for table in self.tables]
        for file in files:
            file.columns = {name: coded(cells) if is_text(cells) else cells for name, cells in file.columns.items()}
        limits.enforce(sum(map(len, files)) * len(wide[0] if wide else [0]), limits.ROWS, f"{self.name}: rows")
        entries = np.arange(sum(map(len, files)), dtype=np.int32)
        if len(files) == 1 and not wide and not self.years:
            return files[0], entries
        parts = list(self._parts(files, wanted, wide))
        names = list(parts[0].columns)
        columns = {name: _one_column([part.columns.pop(name) for part in parts]) for name in names}
        merged = {n: np.concatenate([p.merged.get(n, np.zeros(len(p), bool)) for p in parts]) for n in names}
        origin = Origin([run for part in parts for run in part.origin.runs])
        cells = Cells(self.name, columns, origin, all(file.comma_separated for file in files), merged)
        return cells, np.tile(entries, len(parts) // len(files))

    def _parts(self, files: list[Cells], wanted: list[Names], wide: list[dict[int, str]]) -> Iterator[Cells]:
        plain = {name: name for names in wanted if not isinstance(names, dict) for name in listed(names)}
        for year in list(wide[0]) if wide else [0]:
            headers = plain | {name_of(names): names[year] for names in wide}
            for at, file in enumerate(files):
                columns = {name: file.columns[header] for name, header in headers.items()}
                if wide or self.years:
                    columns[GIVEN_YEAR] = pa.array(np.full(len(file), year or self.years[at], np.int16))
                merged = {name: file.merged[header] for name, header in headers.items() if header in file.merged}
                yield Cells(file.file, columns, file.origin, merged=merged)


def _one_column(parts: list[Column]) -> Column:
    if all(part.type == parts[0].type and not is_text(part) for part in parts):
        return pa.chunked_array([chunk for part in parts for chunk in getattr(part, "chunks", [part])], parts[0].type)
    # Among text, a true number must not read as thousands: 1.234 becomes 1.2340.
    texts = [p if is_text(p) else pc.replace_substring_regex(as_text(p), r"(\.\d{3})$", r"\10") for p in parts]
    return stacked([coded(text) for text in texts])
