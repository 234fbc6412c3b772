"""What a result depends on: the data, the settings and the code that computes it."""

import hashlib
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
from xxhash import xxh3_128

import roadfiles
from analysis import __version__, files
from analysis.errors import InputError
from analysis.settings import Settings, input_files, portable


def digest(paths: Iterable[Path]) -> str:
    """The XXH3-128 of one file, or of several files' digests. It keeps pace with the disk."""
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, xxh3_128).hexdigest())
    return digests[0] if len(digests) == 1 else xxh3_128("".join(digests).encode()).hexdigest()


# Taken at import, so that code edited during a run is not credited with that run's results.
_SOURCES = [
    *(
        path
        for folder in ("", "models", "diagnostics", "study")
        for path in sorted((files.PACKAGE / folder).glob("*.py"))
    ),
    *sorted(Path(roadfiles.__file__).parent.glob("*.py")),
]
CODE = digest([*_SOURCES, files.PUBLISHED])
_XGBOOST = "xgboost" if sys.platform == "darwin" else "xgboost-cpu"
_COMPUTING = ("numpy", "scipy", "pandas", "pyarrow", "duckdb", "statsmodels", _XGBOOST)
_READING = ("chardet", "python-calamine", "pyogrio", "shapely", "pyproj", "python-dateutil", "msgspec", "ruamel.yaml")
# Wheels carry their own GDAL, GEOS and PROJ. Conda installs them apart, and names each with its version.
_NATIVE = ("libgdal-core", "libgdal", "geos", "proj", "proj-data")


def _versions() -> dict[str, str]:
    """From the names of the folders that record an install, since opening each would hold up every page."""
    installed: dict[str, str] = {}
    for folder in reversed(sys.path):
        for record in Path(folder).glob("*.dist-info"):
            name, _, release = record.stem.partition("-")
            installed[re.sub(r"[_.]", "-", name.lower())] = release
    found = {
        name: installed.get(name.replace(".", "-")) or _recorded_version(name) for name in (*_COMPUTING, *_READING)
    }
    conda = [record.stem.rsplit("-", 2) for record in sorted(Path(sys.prefix, "conda-meta").glob("*-*-*.json"))]
    return found | {name: release for name, release, _ in conda if name in _NATIVE}


def _recorded_version(name: str) -> str:
    from importlib.metadata import version

    return version(name)


VERSIONS = {"crashfreq": __version__} | _versions()


class Run:
    """A name for one combination of data, settings and code, the same wherever they are kept."""

    def __init__(self, settings: Settings, table: Any = None) -> None:
        self._paths = input_files(settings)
        self._stamps = self._stamp()
        self.is_large = table is None and not 0 < sum(size for size, _ in self._stamps) < 20 * 2**20
        self.data = digest(self._paths) if table is None else _table_digest(table) + digest(self._paths)
        described = [self.data, msgspec.to_builtins(portable(settings), str_keys=True), CODE, VERSIONS]
        self.id = xxh3_128(msgspec.json.encode(described, order="deterministic")).hexdigest()[:12]

    def _stamp(self) -> list[tuple[int, int]]:
        return [(stat.st_size, stat.st_ctime_ns) for stat in map(Path.stat, self._paths)]

    def confirm_unchanged(self) -> None:
        """Results must never be filed under the digest of data that they were not computed from."""
        if self._stamp() != self._stamps:
            raise InputError("The data changed while the analysis was running. Run it again.")

    def refuse_overwriting(self, outputs: Iterable[Path]) -> None:
        for output in outputs:
            if output.exists() and any(map(output.samefile, self._paths)):
                raise InputError(f"{output} is the input, and inputs are never written to. Choose another --out.")


def _table_digest(table: Any) -> str:
    import pandas as pd

    described = xxh3_128(repr([list(table.dtypes.items()), table.index.names]).encode())
    for column in (table.index, *(table.iloc[:, at] for at in range(table.shape[1]))):
        values = column.map(str) if column.dtype == object else column
        described.update(pd.util.hash_pandas_object(values, index=False).to_numpy().tobytes())
    return described.hexdigest()
