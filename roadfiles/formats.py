"""Headers, columns and shapes out of CSV files, workbooks, Parquet and GIS files, and DataFrames."""

import codecs
import csv
import gzip
import io
import json
import re
import shutil
import warnings
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from roadfiles import limits
from roadfiles.errors import InputError, nearest, reading
from roadfiles.lines import Lines
from roadfiles.settings import parts_of
from roadfiles.text import Array, encoded, spelling_key, united

MERGED = "a merged cell"  # what a workbook's count reads as if it spans several rows
_HEADER_WITHIN_ROWS = 50
_MIB = 2**20
_BLOCK_BYTES = 4 * _MIB
_BATCH_ROWS = 2**15
_SEPARATORS = ",;\t|"
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
UNREADABLE = (
    *(pa.ArrowException, CalamineError, zipfile.BadZipFile, zlib.error, csv.Error),
    *(OSError, EOFError, UnicodeError),
)

Chunks = list[pa.Array]  # one column, in pieces
Score = Callable[[Sequence[str]], int]  # how much a row looks like the header


def naming(wanted: Iterable[str]) -> Score:
    keys = {spelling_key(name) for name in wanted}
    return lambda row: len(keys & {spelling_key(cell) for cell in row})


def _header_at(rows: Sequence[Sequence[str]], score: Score) -> int:
    """The best-scoring row; when none scores, the first of the fullest."""
    scores = list(map(score, rows))
    return int(np.argmax(scores if any(scores) else [sum(map(bool, row)) for row in rows]))


class Table:
    """A file that has been opened, and whose columns have not been read yet."""

    name: str
    headers: list[str]
    first_row = 1  # its number as the user's own program shows it
    lines: Lines | None = None
    favours_points = False  # whether a comma is unlikely to be its decimal mark

    def has(self, name: str) -> bool:
        return spelling_key(name) in map(spelling_key, self.headers)

    def position(self, name: str) -> int:
        alike = [at for at, header in enumerate(self.headers) if spelling_key(header) == spelling_key(name)]
        matches = [at for at in alike if self.headers[at] == name] or alike
        if not matches:
            raise InputError(f"{self.name} has no column '{name}'. {nearest(name, self.headers)}")
        if len(matches) > 1:
            raise InputError(f"{self.name} has {len(matches)} columns called '{name}'. Rename all but one.")
        return matches[0]

    def columns(self, positions: list[int], counts: Collection[int] = ()) -> list[Chunks]:
        """The columns at these distinct positions. `counts` are those whose cells cannot be shared between rows."""
        raise NotImplementedError


def open_table(data: Path | pd.DataFrame, score: Score, sheet: str | None = None) -> Table:
    if isinstance(data, pd.DataFrame):
        return InMemory(data)
    suffix = data.suffix.lower()
    with reading(data.name, UNREADABLE):
        if not data.stat().st_size:
            raise InputError(f"{data.name} is empty.")
        if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            return Workbook(data, score, sheet)
        if suffix in (".parquet", ".pq", ".geoparquet"):
            return Parquet(data, data.name)
        if suffix in (".gpkg", ".geojson", ".json", ".shp", ".zip"):
            return Layer(data, score, sheet)
        return Delimited(data, score)


def _unpacked_bytes(path: Path) -> int:
    if not zipfile.is_zipfile(path):
        return path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


def _best_sheets(scores: dict[str, int], sheet: str | None, file: str) -> list[str]:
    """The named sheet or layer, or else those that look most like the table."""
    named = [name for name in scores if sheet is None or spelling_key(name) == spelling_key(sheet)]
    if not named:
        raise InputError(f"{file} has no sheet '{sheet}'. {nearest(sheet, scores)}" if sheet else f"{file} is empty.")
    return [name for name in named if scores[name] == max(map(scores.__getitem__, named))]


def _chunks(values: Any) -> Chunks:
    series = pd.Series(values, copy=False)
    array = pa.array(series.astype("string") if series.dtype == object else series, from_pandas=True)
    return array.chunks if isinstance(array, pa.ChunkedArray) else [array]


class InMemory(Table):
    name = "the DataFrame"
    first_row = 0

    def __init__(self, table: pd.DataFrame) -> None:
        limits.enforce(len(table), limits.ROWS, f"{self.name}: rows")
        index_is_new = any(table.index.names) and not set(table.index.names) & set(table.columns)
        self._table = table.reset_index() if index_is_new else table
        self.headers = [str(column) for column in self._table.columns]
        if hasattr(type(table), "to_wkb") and table.active_geometry_name:  # a GeoDataFrame
            self.lines = Lines(
                lambda: [pa.array(table.geometry.to_wkb(), pa.binary())], len(table), str(table.crs or "")
            )

    def columns(self, positions: list[int], counts: Collection[int] = ()) -> list[Chunks]:
        return [_chunks(self._table.iloc[:, at]) for at in positions]


class Parquet(Table):
    """Parquet, or GeoParquet with either kind of lines."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        with reading(name, (*UNREADABLE, ValueError, KeyError)), pq.ParquetFile(path) as file:
            self.schema, self.rows = file.schema_arrow, file.metadata.num_rows
            geo = json.loads((file.metadata.metadata or {}).get(b"geo", "{}"))
            shapes = geo.get("columns", {})
            self.headers = [f.name for f in self.schema if f.name not in shapes and not pa.types.is_nested(f.type)]
            self.geometry = column = geo.get("primary_column", "")
            if column in self.schema.names:
                crs, encoding = shapes[column].get("crs", "OGC:CRS84") or "", shapes[column]["encoding"]
                self.lines = Lines(
                    lambda: (_as_wkb(batch, encoding) for batch in self.batches(column)),
                    self.rows,
                    crs if isinstance(crs, str) else json.dumps(crs),
                )
        limits.enforce(self.rows, limits.ROWS, f"{name}: rows")

    def batches(self, header: str) -> Iterator[pa.Array]:
        with reading(self.name, UNREADABLE), pq.ParquetFile(self.path, pre_buffer=False, buffer_size=_MIB) as file:
            yield from (batch[0] for batch in file.iter_batches(_BATCH_ROWS, columns=[header], use_threads=False))

    def columns(self, positions: list[int], counts: Collection[int] = ()) -> list[Chunks]:
        # Decimals seldom repeat. Everything else takes less room as codes.
        return [
            [batch if pa.types.is_floating(batch.type) else encoded(batch) for batch in self.batches(self.headers[at])]
            for at in positions
        ]


def _as_wkb(shapes: pa.Array, encoding: str) -> pa.Array:
    """GeoArrow keeps a shape as lists within lists of points."""
    shapes = shapes.storage if isinstance(shapes, pa.ExtensionArray) else shapes
    if encoding == "WKB":
        return shapes
    import shapely

    points = shapes
    offsets: list[Array] = []
    while not pa.types.is_struct(points.type):
        offsets.insert(0, np.append(0, points.value_lengths().fill_null(0).to_numpy().cumsum()))
        points = points.flatten()
    xy = np.column_stack([axis.to_numpy(zero_copy_only=False) for axis in points.flatten()[:2]])
    with reading("A shape", (shapely.errors.ShapelyError, KeyError)):
        parsed = shapely.from_ragged_array(shapely.GeometryType[encoding.upper()], xy, offsets or None)
    return pa.array(shapely.to_wkb(parsed), pa.binary())


class Layer(Table):
    """A layer of a GeoPackage, a GeoJSON file, or a shapefile, zipped or not."""

    favours_points = True

    def __init__(self, path: Path, score: Score, sheet: str | None) -> None:
        import pyogrio.raw

        self.name = path.name
        limits.enforce(_unpacked_bytes(path), limits.GIS_BYTES, f"{self.name}: unpacked bytes")
        with (
            reading(self.name, (RuntimeError, UnicodeError)),
            TemporaryDirectory() as scratch,
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "Measured")  # a route layer's measures are not needed
            if path.suffix.lower() == ".gpkg" and len(parts := parts_of(path)) > 1:
                # GDAL would fold the -wal into the file, and inputs are never written to.
                path, *_ = [Path(shutil.copyfile(part, Path(scratch, part.name))) for part in parts]
            layers = self._layers(path)
            about = {name: pyogrio.read_info(file, name) for name, file in layers.items()}
            layer, *rivals = _best_sheets({name: score(about[name]["fields"]) for name in layers}, sheet, self.name)
            if rivals:
                raise InputError(f"{self.name}: layers {layer} and {rivals[0]} both have these columns. Set 'sheet'.")
            limits.enforce(about[layer]["features"], limits.SHAPES, f"{self.name}: shapes")
            # Unlike read_arrow, this turns curves into lines and decodes a DBF that has no .cpg.
            meta, keys, shapes, self._fields = pyogrio.raw.read(
                layers[layer], layer=layer, return_fids=True, force_2d=True, datetime_as_string=True
            )
        self.headers = list(meta["fields"])
        if meta["encoding"] == "ISO-8859-1":  # which is how a DBF that states no encoding is read
            headers, *self._fields = _decoded([meta["fields"], *self._fields])
            self.headers = list(headers)
        if (key := about[layer]["fid_column"]) and not self.has(key):
            self.headers, self._fields = [*self.headers, key], [*self._fields, keys]
        if shapes is not None:
            binary = pa.array(shapes, pa.large_binary())
            self.lines = Lines(lambda: [binary], len(binary), meta["crs"] or "")

    def _layers(self, path: Path) -> dict[str, str]:
        """Each layer's name, and what GDAL must open for it."""
        import pyogrio

        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                members = [name for name in archive.namelist() if re.search(r"(?i)(^|/)[^./][^/]*\.shp$", name)]
            if not members:
                raise InputError(f"{self.name} holds no shapefile. Unzip it, and name the table inside.")
            return {Path(member).stem: f"/vsizip/{path.absolute()}/{member}" for member in members}
        # Naming the driver keeps GDAL from following a file that only points at other files or hosts.
        file = f"GeoJSON:{path.absolute()}" if path.suffix.lower().endswith("json") else str(path.absolute())
        return {name: file for name, _ in pyogrio.list_layers(file)}

    def columns(self, positions: list[int], counts: Collection[int] = ()) -> list[Chunks]:
        return [_chunks(self._fields[at]) for at in positions]


def _decoded(fields: list[Array]) -> list[Array]:
    """Fields whose text was read byte for byte, in the encoding that those bytes show."""
    import chardet

    texts = {at: pd.Series(field, dtype="str") for at, field in enumerate(fields) if field.dtype == object}
    sample = " ".join(" ".join(text[~text.str.isascii()].dropna()[:1000]) for text in texts.values()).encode("latin-1")
    encoding = chardet.detect(sample, include_encodings=("utf-8", "cp1252"))["encoding"] or "latin-1"
    decoded = {at: text.str.encode("latin-1").str.decode(encoding, "replace").to_numpy() for at, text in texts.items()}
    return [decoded.get(at, field) for at, field in enumerate(fields)]


class Workbook(Table):
    """The named sheet, or else the one sheet that has the columns."""

    favours_points = True

    def __init__(self, path: Path, score: Score, sheet: str | None) -> None:
        limits.enforce(_unpacked_bytes(path), limits.WORKBOOK_BYTES, f"{path.name}: unpacked bytes")
        book = CalamineWorkbook.from_filelike(_without_stray_cells(path))
        merges = path.suffix.lower() != ".ods"
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=merges) for name in book.sheet_names}
        tops = {
            name: [[self._text(cell) for cell in row] for row in rows]
            for name, found in sheets.items()
            if found.height and (rows := found.to_python(skip_empty_area=False, nrows=_HEADER_WITHIN_ROWS))
        }
        self.sheet, *self.rivals = _best_sheets(
            {n: max(map(score, rows)) for n, rows in tops.items()}, sheet, path.name
        )
        self.name = f"{path.name}, sheet '{self.sheet}'"
        self._file, self._cells = path.name, sheets[self.sheet]
        self._merges = self._cells.merged_cell_ranges if merges else []
        header = _header_at(tops[self.sheet], score)
        self.headers, self.first_row = tops[self.sheet][header], header + 2

    @staticmethod
    def _text(cell: Any) -> str:
        return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)

    def columns(self, positions: list[int], counts: Collection[int] = ()) -> list[Chunks]:
        if self.rivals:
            sheets = ", ".join([self.sheet, *self.rivals])
            raise InputError(f"{self._file}: several sheets have these columns ({sheets}). Set 'sheet'.")
        rows, first = self._cells.to_python(skip_empty_area=False), self.first_row - 1
        for (top, left), (bottom, _) in self._merges or []:
            if first <= top < min(bottom, len(rows)) and left in positions:
                shared = MERGED if left in counts else rows[top][left]
                for row in rows[top : bottom + 1]:
                    row[left] = shared
        return [[self._column([row[at] for row in rows[first:]])] for at in positions]

    def _column(self, cells: list[Any]) -> pa.Array:
        if all(type(cell) in (int, float) or cell == "" for cell in cells):
            return pa.array([None if cell == "" else float(cell) for cell in cells], pa.float64())
        # Among text, a true number must not read as thousands: 1.234 becomes 1.2340.
        texts = [re.sub(r"\.\d{3}$", r"\g<0>0", self._text(c)) if isinstance(c, float) else str(c) for c in cells]
        return pa.array(texts, pa.string())


def _without_stray_cells(path: Path) -> io.BytesIO:
    """The workbook without lone cells far from the rest, for which calamine would fill the whole rectangle."""
    if path.suffix.lower() == ".xls":  # its sheets are small
        return io.BytesIO(path.read_bytes())
    copy = io.BytesIO()
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(copy, "w") as cleaned:
        for member in archive.namelist():
            content = archive.read(member)
            if "worksheets/" in member:
                content = _trimmed(content, path.name)
            elif member == "content.xml":  # an .ods sheet, in which a long run of empty cells or rows is shortened
                content = re.sub(rb'(columns-repeated=")\d{4,}("[^>]*/>)', rb"\g<1>100\2", content)
                empty_row = rb'(rows-repeated=")\d{4,}("[^>]*>(?:<table:table-cell[^>]*/>)*</table:table-row>)'
                content = re.sub(empty_row, rb"\g<1>100\2", content)
            cleaned.writestr(member, content)
    copy.seek(0)
    return copy


def _trimmed(sheet: bytes, file: str) -> bytes:
    def extent(used: list[int], gap: int) -> int:
        """The last row or column before the first wide gap."""
        places = np.unique([0, *used])
        return int(places[np.argmax(np.diff(places, append=np.inf) > gap)])

    def column_number(letters: bytes) -> int:
        return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))

    start = rb'<(?:\w+:)?c\b[^>]*? r="([A-Z]+)(\d+)"'
    filled = re.findall(start + rb"[^>]*(?<!/)>", sheet)
    columns, rows = [column_number(c) for c in {c for c, _ in filled}], [int(r) for r in {r for _, r in filled}]
    if max(columns, default=0) * max(rows, default=0) <= max(_MIB, 4 * len(filled)):
        return sheet
    width, height = extent(columns, 100), extent(rows, 1000)
    below = [int(row) for _, row in filled if int(row) > height]
    if len(below) > 2 * len(set(below)):  # rows this full may be roads
        height = max(below)
    limits.enforce(width * height, limits.WORKBOOK_CELLS, f"{file}: cells in {width:,} columns and {height:,} rows")

    def keep(cell: re.Match[bytes]) -> bytes:
        return cell[0] if column_number(cell[1]) <= width and int(cell[2]) <= height else b""

    return re.sub(start + rb"[^>]*(?<!/)>.*?</(?:\w+:)?c>", keep, sheet, flags=re.DOTALL)


class Delimited(Table):
    """CSV and its relatives, gzipped or not."""

    def __init__(self, path: Path, score: Score) -> None:
        import chardet

        self.path, self.name = path, path.name
        sample = self._measure()
        self.encoding = chardet.detect(sample, max_bytes=len(sample), include_encodings=_ENCODINGS)["encoding"]
        if self.encoding is None:
            raise InputError(f"{self.name} is not a text file. Save it as .xlsx, .csv, .csv.gz or .parquet.")
        self.encoding = codecs.lookup(self.encoding).name.replace("ascii", "utf-8")
        with io.TextIOWrapper(self._open(), self.encoding) as text:
            lines = list(islice(io.StringIO(text.read(_MIB)), _HEADER_WITHIN_ROWS))
        # The separator is the one under which a row reads as the header.
        parsed = {mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in _SEPARATORS}
        if not any(parsed[","]):
            raise InputError(f"{self.name} is empty.")
        headers = [rows[_header_at(rows, score)] for rows in parsed.values()]
        self.delimiter = _SEPARATORS[_header_at(headers, score)]
        rows = parsed[self.delimiter]
        header = _header_at(rows, score)
        self.headers, self.first_row, self.favours_points = rows[header], header + 2, self.delimiter == ","
        first = next(filter(any, rows[header + 1 :]), [])
        if not any(first[len(self.headers) :]):  # some programs end each data row with a separator
            self.headers += first[len(self.headers) :]
        self._title_lines = sum(1 + "".join(row).count("\n") for row in rows[:header])

    def _open(self) -> Any:
        return gzip.open(self.path) if self.path.suffix.lower() == ".gz" else self.path.open("rb")

    def _measure(self) -> bytes:
        """Hold the file to its size limit. Returns the first stretch that shows its encoding."""
        packed, unpacked, sample = self.path.stat().st_size, 0, b"ascii"
        limits.enforce(packed, limits.TEXT_BYTES, f"{self.name}: bytes")
        most = min(limits.TEXT_BYTES, max(packed * limits.COMPRESSION_RATIO, 64 * _MIB))
        with self._open() as file:
            while chunk := file.read(_MIB) + file.readline(_MIB):
                sample = chunk if not unpacked or (sample.isascii() and not chunk.isascii()) else sample
                unpacked += len(chunk)
                limits.enforce(unpacked, most, f"{self.name}: unpacked bytes")
        return sample

    def columns(self, positions: list[int], counts: Collection[int] = ()) -> list[Chunks]:
        columns: list[Chunks] = [[] for _ in positions]
        notes: dict[int, str] = {}
        rows = 0
        for batch in _read_ahead(self._batches(list(map(str, positions)), notes)):
            rows += len(batch)
            limits.enforce(rows, limits.ROWS, f"{self.name}: rows")
            for chunks, text in zip(columns, batch.columns, strict=True):
                chunks.append(encoded(text))
                # Long ids would otherwise be held once for every year.
                if text.nbytes > 28 * len(text) and len(chunks) * chunks[-1].dictionary.nbytes > 192 * _MIB:
                    chunks[:] = [united(chunks)]
        # Each note takes its place again as a row, with its text in the first column, so that it can be listed.
        places = [line - self._title_lines - 2 for line in notes]
        texts = [np.array(list(notes.values()), object), *[np.full(len(notes), None)] * (len(columns) - 1)]
        return [_inserted(chunks, places, cells) for chunks, cells in zip(columns, texts, strict=True)]

    def _batches(self, used: list[str], notes: dict[int, str]) -> Iterator[pa.RecordBatch]:
        def ragged(row: Any) -> str:
            """Blank lines and footnotes hold no road. Any other row of the wrong width is an error."""
            first, *rest = re.split(f"[{_SEPARATORS}]", row.text)
            figures = sum(bool(re.fullmatch(r'[\s"]*[\d.]+[\s"]*', cell)) for cell in (first, *rest))
            if "\n" in row.text or (figures > 1 and ": " not in first):
                return "error"
            notes[row.number] = row.text.strip(f'{_SEPARATORS} "')
            return "skip"

        remedy = "Each row needs as many cells as the header, with quotes round any that hold the separator."
        with reading(self.name, UNREADABLE, remedy), self._open() as file:
            yield from pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(
                    encoding=self.encoding,
                    skip_rows=self._title_lines,
                    skip_rows_after_names=1,
                    column_names=[str(at) for at in range(len(self.headers))],
                    block_size=_BLOCK_BYTES,
                    use_threads=False,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=ragged,
                ),
                pyarrow.csv.ConvertOptions(include_columns=used, column_types=dict.fromkeys(used, pa.string())),
            )


def _read_ahead(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch


def _inserted(chunks: Chunks, places: list[int], cells: Array) -> Chunks:
    """The column with further cells, which end up at `places`."""
    before = np.array(places, int) - np.arange(len(places))
    result, start, done = [], 0, 0
    for chunk in chunks:
        upto = int(np.searchsorted(before, start + len(chunk)))
        result.append(chunk)
        if upto > done:
            text = chunk.to_numpy(zero_copy_only=False)
            result[-1] = pa.array(np.insert(text, before[done:upto] - start, cells[done:upto]), pa.string())
        start, done = start + len(chunk), upto
    return [*result, pa.array(cells[done:], pa.string())]
