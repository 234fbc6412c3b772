"""Files as two DataFrames with a line for each row: `cells`, in the user's own columns, and `rows`, which says
where each came from."""

import filecmp
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from roadfiles import limits
from roadfiles import numbers as styles
from roadfiles.errors import InputError, reading
from roadfiles.formats import UNREADABLE, Chunks, Table, naming, open_table
from roadfiles.lines import Lines
from roadfiles.settings import FileSettings, Names, listed, parts_of
from roadfiles.text import Array, as_text, categorical, encoded, is_text, stacked, united


def open_tables(data: Names | pd.DataFrame, headers: Iterable[str], sheet: str | None = None) -> list[Table]:
    """Each file, with its header found as the row that has most of `headers`."""
    score = naming(headers)
    if isinstance(data, pd.DataFrame):
        return [open_table(data, score)]
    paths = list(map(Path, listed(data)))
    for one, other in combinations(paths, 2):
        if one == other:
            raise InputError(f"{one.name} is named twice under 'data', so its rows would count twice.")
        if not isinstance(data, dict) and _are_same(one, other):
            raise InputError(f"{one.name} and {other.name} are the same, so their rows would count twice.")
    tables = [open_table(path, score, sheet) for path in paths]
    if len({table.name for table in tables}) < len(tables):
        for place, (table, path) in enumerate(zip(tables, paths, strict=True), 1):
            table.name = f"{table.name} (file {place}, in {path.parent.name})"
    return tables


def _are_same(one: Path, other: Path) -> bool:
    ours, theirs = parts_of(one), parts_of(other)
    return len(ours) == len(theirs) and all(map(filecmp.cmp, ours, theirs, [False] * len(ours)))


def name_of_all(tables: Sequence[Table]) -> str:
    names = [table.name for table in tables]
    return ", ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1} more files"


def own_lines(tables: Sequence[Table]) -> Lines | None:
    """The files' own shapes, one for each row."""
    every = [table.lines for table in tables if table.lines]
    if len(every) < len(tables):
        return None
    if len(systems := {lines.crs for lines in every}) > 1:
        import pyproj

        if "" in systems or not all(pyproj.CRS(crs).equals(every[0].crs, ignore_axis_order=True) for crs in systems):
            remedy = "Save them all in one, and keep each shapefile's .prj."
            raise InputError(f"{name_of_all(tables)} have different coordinate systems. {remedy}")
    count = sum(lines.count for lines in every)
    return Lines(lambda: (batch for lines in every for batch in lines.batches()), count, every[0].crs)


def read_cells(
    tables: Sequence[Table],
    settings: FileSettings,
    texts: Sequence[str],
    numbers: Sequence[str] = (),
    whole: Collection[str] = (),
    counts: Collection[str] = (),
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The named columns of the files, one after another, and each row's `file`, `row` and blank `reason`.

    `texts` are categories. `numbers` are for `values.numbers`: each file's own style of writing them is undone here.
    Of those, `whole` ones cannot have three decimal places, and `counts` cannot be merged over rows.
    """
    files = [_read(table, settings, texts, numbers, whole, counts) for table in tables]
    sizes = [len(file) for file in files]
    limits.enforce(sum(sizes), limits.ROWS, f"{name_of_all(tables)}: rows")
    cells = pd.DataFrame({name: stacked([file[name] for file in files]) for name in files[0]}, copy=False)
    pa.default_memory_pool().release_unused()
    return cells, origins(tables, sizes)


def origins(tables: Sequence[Table], sizes: Sequence[int]) -> pd.DataFrame:
    file = np.arange(len(tables), dtype=np.min_scalar_type(-len(tables) - 1)).repeat(sizes)
    numbers = [
        np.arange(t.first_row, t.first_row + size, dtype=np.int32) for t, size in zip(tables, sizes, strict=True)
    ]
    columns = {
        "file": pd.Categorical.from_codes(file, [table.name for table in tables], validate=False),
        "row": np.concatenate(numbers) if len(tables) > 1 else numbers[0],
        "reason": pd.Categorical.from_codes(np.full(len(file), -1, np.int8), pd.Index([], "str"), validate=False),
    }
    return pd.DataFrame(columns, copy=False)


def filled(cells: pd.DataFrame) -> Array:
    """How many of each row's cells hold something."""
    return sum((column.notna().to_numpy() for _, column in cells.items()), np.zeros(len(cells), np.uint16))


def _read(
    table: Table,
    settings: FileSettings,
    texts: Sequence[str],
    numbers: Sequence[str],
    whole: Collection[str],
    counts: Collection[str],
) -> pd.DataFrame:
    positions = {name: table.position(name) for name in [*texts, *numbers]}
    wanted = list(dict.fromkeys(positions.values()))
    with reading(table.name, UNREADABLE):
        found = dict(zip(wanted, table.columns(wanted, [positions[name] for name in counts]), strict=True))
        raw = {name: found[at] for name, at in positions.items()}
        del found
        as_words = [name for name in numbers if raw[name] and is_text(raw[name][0].type)]
        written = {name: _rewritten(_coded(raw[name]), as_text) for name in as_words}
        raw |= written
        marks = _decimal_marks(table, written, whole, settings)
        written.clear()
        cells = {}
        for name in positions:
            chunks = raw.pop(name)  # so that each is freed as its column is made
            if name in marks:
                chunks = _rewritten(chunks, partial(styles.plain, decimal=marks[name]))
                cells[name] = _category(chunks) if name in (*texts, *counts) else _measures(chunks, settings.missing)
            elif name not in texts and chunks and _is_numeric(chunks[0].type):
                cells[name] = np.concatenate([chunk.cast(pa.float64(), safe=False) for chunk in chunks])
            else:
                cells[name] = _category(chunks)
    return pd.DataFrame(cells, copy=False)


def _is_numeric(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _coded(chunks: Chunks) -> Chunks:
    """Encoded chunks. Only ours have unsigned codes."""
    ours = [pa.types.is_dictionary(c.type) and pa.types.is_unsigned_integer(c.type.index_type) for c in chunks]
    return [chunk if is_ours else encoded(chunk) for chunk, is_ours in zip(chunks, ours, strict=True)]


def _category(chunks: Chunks) -> pd.Categorical:
    column = united(_coded(chunks))
    return categorical(column.indices.to_numpy(), column.dictionary)


def _rewritten(chunks: Chunks, change: Callable[[pa.Array], pa.Array]) -> Chunks:
    return [pa.DictionaryArray.from_arrays(chunk.indices, change(chunk.dictionary), safe=False) for chunk in chunks]


def _decimal_marks(
    table: Table, columns: dict[str, Chunks], whole: Collection[str], settings: FileSettings
) -> dict[str, str]:
    """Each column's decimal mark: its own, else the one in the settings, else that of the file's other columns."""
    values = {name: [chunk.dictionary for chunk in chunks] for name, chunks in columns.items()}
    own = {name: styles.decimal_mark(text) for name, text in values.items()}

    def from_others(name: str) -> str:
        example = styles.first_marked(values[name])
        if example is None:
            return "."
        shown = set(filter(None, own.values()))
        if not shown and table.favours_points and (name in whole or "." in example):
            shown = {"."}
        # Traffic of 7,819 beside a length of 0,43 is more likely thousands in another style than a decimal.
        if len(shown) == 1 and not (name in whole and min(shown) in example):
            return min(shown)
        raise InputError(
            f"{table.name}, column '{name}': '{example}' could be a decimal or a number of thousands. "
            'Set the decimal mark with one of:\n    decimal: "."\n    decimal: ","'
        )

    return {name: own[name] or settings.decimal or from_others(name) for name in columns}


def _measures(chunks: Chunks, missing: Sequence[str]) -> pd.Categorical | Array:
    """Floats, since measures seldom repeat, unless some cells are words that must be kept to be quoted."""
    chunks = _rewritten(chunks, partial(styles.without_missing, missing=missing))
    floats = [styles.parse(chunk.dictionary).to_numpy(zero_copy_only=False) for chunk in chunks]
    if any(np.isinf(values).any() for values in floats):
        return _category(chunks)
    return np.concatenate([values[chunk.indices.to_numpy()] for values, chunk in zip(floats, chunks, strict=True)])
