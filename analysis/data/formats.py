"""Headers and columns out of CSV files, workbooks, Parquet files and DataFrames."""

import codecs
import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from analysis import limits
from analysis.data.cells import Cells, find_columns, spelling_key
from analysis.errors import InputError, nearest

_HEADER_WITHIN_ROWS = 50
_CHUNK_BYTES = 2**20
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_UNREADABLE = (
    *(pa.ArrowException, CalamineError, zipfile.BadZipFile, zlib.error, csv.Error),
    *(OSError, EOFError, UnicodeError),
)

Score = Callable[[Sequence[str]], int]  # how much a row looks like the header


class Table(Protocol):
    name: str
    headers: list[str]

    def read(self, wanted: Iterable[str]) -> Cells: ...


def naming(wanted: Iterable[str]) -> Score:
    keys = {spelling_key(name) for name in wanted}
    return lambda row: len(keys & {spelling_key(cell) for cell in row})


def _header_at(rows: Sequence[Sequence[str]], score: Score) -> int:
    """The best-scoring row; when none scores, the first of the fullest."""
    ranks = [(score(row), sum(bool(cell.strip()) for cell in row) * (not score(row))) for row in rows]
    return ranks.index(max(ranks))


@contextmanager
def reading(name: str, remedy: str = "") -> Iterator[None]:
    """Turn a library's complaint about a file into one that names the file."""
    try:
        yield
    except _UNREADABLE as error:
        raise InputError(f"{name} cannot be read: {error}\n{remedy}".strip()) from None


def open_table(path: Path, score: Score, sheet: str | None = None) -> Table:
    suffix = path.suffix.lower()
    with reading(path.name):
        if not path.stat().st_size:
            raise InputError(f"{path.name} is empty.")
        if suffix in (".xlsx", ".xlsm"):
            return Workbook(path, score, sheet)
        if suffix in (".parquet", ".pq"):
            return Parquet(path, path.name)
        if suffix in (".xls", ".xlsb", ".ods", ".zip"):
            raise InputError(f"{path.name}: save it as .xlsx, .csv, .csv.gz or .parquet.")
        return Delimited(path, score)


class InMemory:
    name = "the DataFrame"

    def __init__(self, table: pd.DataFrame) -> None:
        limits.enforce(len(table), limits.ROWS, f"{self.name}: rows")
        self.table = table.reset_index() if any(table.index.names) and self._index_is_new(table) else table
        self.headers = [str(column) for column in self.table.columns]

    @staticmethod
    def _index_is_new(table: pd.DataFrame) -> bool:
        return not set(table.index.names) & set(table.columns)

    def read(self, wanted: Iterable[str]) -> Cells:
        columns = {}
        for name, at in find_columns(self.headers, wanted, self.name).items():
            series = self.table.iloc[:, at]
            array = pa.array(series.astype("string") if series.dtype == object else series, from_pandas=True)
            columns[name] = array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
        return Cells(self.name, columns, first_row=0)


class Parquet:
    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        with reading(name), pq.ParquetFile(path) as file:
            self.schema, self.rows = file.schema_arrow, file.metadata.num_rows
        limits.enforce(self.rows, limits.ROWS, f"{name}: rows")
        self.headers = self.schema.names

    def header(self, name: str) -> str:
        return self.headers[find_columns(self.headers, [name], self.name)[name]]

    def has(self, name: str) -> bool:
        return spelling_key(name) in map(spelling_key, self.headers)

    def read(self, wanted: Iterable[str]) -> Cells:
        stored = {name: self.header(name) for name in wanted}
        with reading(self.name), pq.ParquetFile(self.path) as file:
            table = file.read(list(dict.fromkeys(stored.values())))
        return Cells(self.name, {name: table[header] for name, header in stored.items()}, reread=self.read)


class Workbook:
    """The named sheet, or else the one sheet that has the columns."""

    def __init__(self, path: Path, score: Score, sheet: str | None) -> None:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        limits.enforce(unpacked, limits.WORKBOOK_BYTES, f"{path.name}: unpacked bytes")
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        names = [name for name in book.sheet_names if sheet is None or spelling_key(name) == spelling_key(sheet)]
        if not names:
            raise InputError(f"{path.name} has no sheet '{sheet}'. {nearest(str(sheet), book.sheet_names)}")
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=True) for name in names}
        tops = {
            name: [[self._text(cell) for cell in row] for row in rows]
            for name, found in sheets.items()
            if found.height and (rows := found.to_python(skip_empty_area=False, nrows=_HEADER_WITHIN_ROWS))
        }
        if not tops:
            raise InputError(f"{path.name} is empty.")
        scores = {name: max(map(score, rows)) for name, rows in tops.items()}
        best = [name for name in scores if scores[name] == max(scores.values())]
        self.sheet, self.rivals = best[0], best[1:]
        self.name = f"{path.name}, sheet '{self.sheet}'"
        self._file, self._cells = path.name, sheets[self.sheet]
        self._header_at = _header_at(tops[self.sheet], score)
        self.headers = tops[self.sheet][self._header_at]

    @staticmethod
    def _text(cell: Any) -> str:
        if not isinstance(cell, float):
            return str(cell)
        return str(int(cell)) if cell.is_integer() else repr(cell)

    def read(self, wanted: Iterable[str]) -> Cells:
        positions = find_columns(self.headers, wanted, self.name)
        if self.rivals:
            sheets = ", ".join([self.sheet, *self.rivals])
            raise InputError(f"{self._file}: several sheets have these columns ({sheets}). Set 'sheet'.")
        rows = self._cells.to_python(skip_empty_area=False)
        for (top, left), (bottom, _) in self._cells.merged_cell_ranges or []:
            for row in rows[top + 1 : bottom + 1] if top > self._header_at else []:
                row[left] = rows[top][left]  # a merged cell's value belongs to every row it spans
        body = rows[self._header_at + 1 :]
        columns = {name: self._column([row[at] for row in body]) for name, at in positions.items()}
        return Cells(self.name, columns, self._header_at + 2, comma_separated=True)

    def _column(self, cells: list[Any]) -> pa.ChunkedArray:
        if all(type(cell) in (int, float) or cell == "" for cell in cells):
            return pa.chunked_array([[None if cell == "" else float(cell) for cell in cells]], pa.float64())
        # Among text, a true number must not read as thousands: 1.234 becomes 1.2340.
        return pa.chunked_array([[self._unambiguous(cell) for cell in cells]], pa.string())

    def _unambiguous(self, cell: Any) -> str:
        text = self._text(cell)
        return text + "0" if isinstance(cell, float) and re.fullmatch(r"-?\d+\.\d{3}", text) else text


class Delimited:
    """CSV and its relatives, gzipped or not."""

    def __init__(self, path: Path, score: Score) -> None:
        import chardet
        import clevercsv

        self.path, self.name = path, path.name
        sample = self._measure()
        self.encoding = chardet.detect(sample, max_bytes=len(sample), include_encodings=_ENCODINGS)["encoding"]
        if self.encoding is None:
            raise InputError(f"{self.name} is not a text file. Save it as .xlsx, .csv, .csv.gz or .parquet.")
        self.encoding = codecs.lookup(self.encoding).name.replace("ascii", "utf-8")
        with io.TextIOWrapper(self._open(), self.encoding) as text:
            lines = list(islice(io.StringIO(text.read(_CHUNK_BYTES)), _HEADER_WITHIN_ROWS))
        # The dialect is that of the table, not of any title above it.
        start = _header_at([re.split(r'[,;\t|"]', line) for line in lines] or [[]], score)
        dialect = clevercsv.Sniffer().sniff(
            "".join(lines[start : start + 12])[:20_000].replace("\0", ""), delimiters=",;\t|"
        )
        self.delimiter = (dialect and dialect.delimiter) or ","
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        records = [(row, reader.line_num) for row in reader]
        if not any(row for row, _ in records):
            raise InputError(f"{self.name} is empty.")
        self._header_at = _header_at([row for row, _ in records], score)
        self.headers, self._lines_before_data = records[self._header_at]
        first = next((row for row, _ in records[self._header_at + 1 :] if any(row)), [])
        if not any(first[len(self.headers) :]):  # some programs end each data row with a separator
            self.headers += first[len(self.headers) :]

    def _open(self) -> Any:
        return gzip.open(self.path) if self.path.suffix.lower() == ".gz" else self.path.open("rb")

    def _measure(self) -> bytes:
        """Hold the file to the limits. Returns the first stretch that shows its encoding."""
        packed, unpacked, lines, sample = self.path.stat().st_size, 0, 0, b"ascii"
        limits.enforce(packed, limits.TEXT_BYTES, f"{self.name}: bytes")
        most = min(limits.TEXT_BYTES, max(packed * limits.COMPRESSION_RATIO, 64 * _CHUNK_BYTES))
        with self._open() as file:
            while chunk := file.read(_CHUNK_BYTES) + file.readline(_CHUNK_BYTES):
                sample = chunk if not unpacked or (sample.isascii() and not chunk.isascii()) else sample
                unpacked, lines = unpacked + len(chunk), lines + chunk.count(b"\n")
                limits.enforce(unpacked, most, f"{self.name}: unpacked bytes")
                limits.enforce(lines - 1, limits.ROWS, f"{self.name}: rows")
        return sample

    def read(self, wanted: Iterable[str]) -> Cells:
        positions = {name: str(at) for name, at in find_columns(self.headers, wanted, self.name).items()}
        used = list(dict.fromkeys(positions.values()))
        remedy = "Each row needs as many cells as the header, with quotes round any that hold the separator."
        with reading(self.name, remedy), self._open() as file:
            table = pyarrow.csv.read_csv(
                file,
                pyarrow.csv.ReadOptions(
                    encoding=self.encoding,
                    skip_rows=self._lines_before_data - 1,
                    skip_rows_after_names=1,
                    column_names=[str(at) for at in range(len(self.headers))],
                    block_size=4 * _CHUNK_BYTES,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=self._ragged,
                ),
                pyarrow.csv.ConvertOptions(include_columns=used, column_types=dict.fromkeys(used, pa.string())),
            )
        columns = {name: table[at] for name, at in positions.items()}
        return Cells(self.name, columns, self._header_at + 2, comma_separated=self.delimiter == ",")

    def _ragged(self, row: Any) -> str:
        """Blank lines and footnotes hold no road. Any other row of the wrong width is an error."""
        blank = not row.text.strip(f'{self.delimiter} \t"')
        is_sentence = " " in row.text and len(re.findall("[,;\t|\n]", row.text)) < 3
        is_note = is_sentence and (row.actual_columns == 1 or re.match(r'"?\w+( \w+)?: ', row.text))
        return "skip" if blank or is_note else "error"
