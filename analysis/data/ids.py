"""Link ids mapped to integers, in an order that a file's layout cannot change."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import numpy as np
import pyarrow as pa

from analysis.frame import Array
from analysis.parallel import threads

_ONE_AT_A_TIME = threading.Lock()  # a query uses every core, so two at once would only add their memory


@contextmanager
def connect() -> Iterator[duckdb.DuckDBPyConnection]:
    """An in-memory DuckDB that downloads nothing and leaves no files."""
    config = {"threads": threads(), "autoinstall_known_extensions": False, "temp_directory": ""}
    with _ONE_AT_A_TIME, duckdb.connect(config=config) as connection:  # type: ignore[arg-type]
        connection.execute("SET enable_progress_bar = false")
        yield connection


def numbered(ids: pa.Array | pa.ChunkedArray) -> pa.Table:
    """The ids with their positions, in batches that DuckDB's threads can share."""
    table = pa.table({"id": ids, "position": np.arange(len(ids), dtype=np.int32)})
    return pa.Table.from_batches(table.to_batches(100_000), table.schema)


def natural_order(ids: pa.Array | pa.ChunkedArray) -> Array:
    """The positions that sort text ids, with 2 before 10 whether or not they are padded with zeros."""
    with connect() as connection:
        connection.register("ids", numbered(ids))
        # One byte for the length leaves more of the id in the part of the key that DuckDB sorts fastest.
        query = "SELECT position FROM ids ORDER BY least(strlen(ltrim(id, '0')), 255)::UTINYINT, ltrim(id, '0'), id"
        return np.asarray(connection.execute(query).fetchnumpy()["position"])
