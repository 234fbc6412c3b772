"""A bounded store of results. Entries are checksummed MessagePack and Arrow: reading runs no code."""

import os
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import platformdirs

from analysis.files import PARTIAL, replacing

MAX_BYTES = 2 * 2**30
MAX_ENTRIES = 1000
_SUFFIX = ".crashfreq"
_ABANDONED_AFTER_SECONDS = 3600


def _folder() -> Path:
    return Path(os.environ.get("CRASHFREQ_CACHE") or platformdirs.user_cache_dir("crashfreq"))


def read(key: str, kind: Any) -> Any:
    """The stored value as a `kind`, or None if it is absent or damaged."""
    path = _folder() / f"{key}{_SUFFIX}"
    try:
        stored = memoryview(path.read_bytes())
    except OSError:
        return None
    if len(stored) <= 4 or stored[:4] != _checksum(stored[4:]):
        return None
    with suppress(OSError):
        os.utime(path)
    try:
        return msgspec.msgpack.decode(stored[4:], type=kind, dec_hook=_decode_table)
    except msgspec.DecodeError:
        return None


def write(key: str, value: Any) -> None:
    body = msgspec.msgpack.encode(value, enc_hook=_encode)
    # A full or read-only cache costs time on the next run, and nothing else.
    with suppress(OSError):
        with replacing(_folder() / f"{key}{_SUFFIX}") as scratch, scratch.open("wb") as file:
            file.writelines([_checksum(body), body])
        _evict()


def _checksum(body: bytes | memoryview) -> bytes:
    return zlib.crc32(body).to_bytes(4)


def _encode(value: Any) -> Any:
    import numpy as np
    import pyarrow as pa

    if isinstance(value, np.generic):
        return value.item()
    table, sink = pa.Table.from_pandas(value), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return memoryview(sink.getvalue())


def _decode_table(_: type, stored: bytes) -> Any:
    import pyarrow as pa

    return pa.ipc.open_stream(stored).read_pandas()


def _evict() -> None:
    """Drop the least recently used entries, and what killed runs left. Other files are not ours."""
    for path in _folder().glob(f".*{PARTIAL}"):
        if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
            path.unlink(missing_ok=True)
    entries = [(path.stat(), path) for path in _folder().glob(f"*{_SUFFIX}")]
    used = 0
    for kept, (stat, path) in enumerate(sorted(entries, key=lambda entry: -entry[0].st_mtime_ns)):
        used += stat.st_size
        if used > MAX_BYTES or kept >= MAX_ENTRIES:
            path.unlink(missing_ok=True)
