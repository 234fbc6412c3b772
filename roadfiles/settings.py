"""The settings that say which files to read and how, and the paths that they name."""

import glob
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec.structs import replace

from roadfiles import limits
from roadfiles.errors import InputError, nearest

REQUIRED_ROLES = ("collisions", "aadt", "length")
STRATA = ("road_class", "form_of_way", "is_trunk", "is_primary")
ROLES = (*REQUIRED_ROLES, "link", "year", *STRATA, "speed_limit", "fatal", "serious", "years", "route", "from", "to")
COUNT_ROLES = ("collisions", "fatal", "serious")
RECORD_ROLES = ("id", "year", "date", "severity", "route", "position", "x", "y")
KM_PER_UNIT = {"km": 1.0, "mi": 1.609344, "m": 0.001, "ft": 0.0003048}
_CHOICES = {
    "length_unit": tuple(KM_PER_UNIT),
    "speed_unit": ("mph", "km/h"),
    "decimal": (".", ","),
    "blank_counts": ("zero", "unknown"),
    "outcome": ("all", "ksi"),
}
_LISTS = ("covariates", "categories", "labels", "missing", "confirmed", "fatal", "serious", "describe")
UNSET = ("", "~", "null", None)

LINKS = Path("processed/shapefiles/openroads.parquet")
TRAFFIC = Path("models/aadt_estimates.parquet")
COLLISIONS = Path("features/road_link_annual.parquet")
FEATURES = Path("features/network_features.parquet")
STAGE2 = (LINKS, TRAFFIC, COLLISIONS, FEATURES)
# What GDAL and SQLite open beside the file that is named.
_BESIDE = {".shp": (".dbf", ".shx", ".prj", ".cpg"), ".gpkg": (".gpkg-wal",)}

Names: TypeAlias = str | tuple[str, ...] | dict[int, str]  # of files or columns: one, several, or one for each year
Positive: TypeAlias = Annotated[float, msgspec.Meta(gt=0, le=1e6)]


class Geometry(msgspec.Struct, frozen=True):
    data: str
    link: str | tuple[str, ...]


class Crashes(msgspec.Struct, frozen=True):
    data: Names
    columns: dict[str, Names] = {}
    sheet: str | None = None
    crs: str | None = None
    within: Positive = 50.0
    where: dict[str, tuple[str, ...]] = {}
    fatal: tuple[str, ...] = ()
    serious: tuple[str, ...] = ()
    describe: tuple[str, ...] = ()
    date_format: str | None = None
    first_month: Annotated[int, msgspec.Meta(ge=1, le=12)] | None = None


class FileSettings(msgspec.Struct, frozen=True):
    """docs/settings.md describes each field."""

    data: Names | None = None
    sheet: str | None = None
    columns: dict[str, Names] = {}
    length_unit: Literal["km", "mi", "m", "ft"] | None = None
    speed_unit: Literal["mph", "km/h"] | None = None
    decimal: Literal[".", ","] | None = None
    years_per_row: Annotated[float, msgspec.Meta(gt=0, le=limits.YEARS)] | None = 1.0  # None: asked, and not answered
    covariates: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    confirmed: tuple[str, ...] = ()
    blank_counts: Literal["zero", "unknown"] | None = None
    where: dict[str, tuple[str, ...]] = {}
    outcome: Literal["all", "ksi"] = "all"
    geometry: Geometry | None = None
    crashes: Crashes | None = None
    treated: str | None = None

    @property
    def predictors(self) -> tuple[str, ...]:
        """The covariates, with those named only under `categories`."""
        return tuple(dict.fromkeys((*self.covariates, *self.categories)))


Kind = TypeVar("Kind", bound=FileSettings)


def listed(names: Names) -> list[str]:
    if isinstance(names, str):
        return [names]
    return list(names.values() if isinstance(names, dict) else names)


def name_of(names: Names) -> str:
    """What the one column that several make is called."""
    return ", ".join(listed(names))


def validated(given: Mapping[str, Any], kind: type[Kind], origin: str) -> Kind:
    """Validated settings. `origin` names their source in messages."""
    values = _section(given, kind, ROLES, f"{origin}: unknown setting")
    for key, section in (("geometry", Geometry), ("crashes", Crashes)):
        if isinstance(values.get(key), Mapping):
            values[key] = _section(values[key], section, RECORD_ROLES, f"{origin}, '{key}': unknown setting")
    for key, choices in _CHOICES.items():
        if key in values:
            refuse_unknown([values[key]], choices, f"{origin}: '{key}' cannot be")
    if given.get("years_per_row", 1) in UNSET:
        values["years_per_row"] = None
    try:
        settings = msgspec.convert(values, kind, strict=False, str_keys=True)
    except msgspec.ValidationError as error:
        raise InputError(f"{origin}: {error}".replace("$.", "")) from None
    limits.enforce(len(settings.predictors), limits.COVARIATES, f"{origin}: covariates")
    if "years" in settings.columns and settings.years_per_row not in (1, None):
        raise InputError(f"{origin}: give the period as 'years_per_row' or as a 'years' column, not both.")
    return settings


def _section(given: Mapping[str, Any], kind: Any, roles: tuple[str, ...], problem: str) -> dict[str, Any]:
    """One level of settings without its blanks, and with a list of text wherever one value would also do."""
    refuse_unknown(given, kind.__struct_fields__, problem)
    values = {key: value for key, value in given.items() if value not in UNSET}
    values |= {key: _texts(values[key]) for key in _LISTS if key in values}
    if isinstance(values.get("where"), Mapping):
        values["where"] = {column: _texts(kept) for column, kept in values["where"].items()}
    if isinstance(values.get("columns"), Mapping):
        refuse_unknown(values["columns"], roles, f"{problem} under 'columns'")
        values["columns"] = {role: name for role, name in values["columns"].items() if name not in UNSET}
        for role, name in values["columns"].items():
            if isinstance(name, Mapping) and role not in (*COUNT_ROLES, "aadt"):
                raise InputError(f"Only collisions, fatal, serious and aadt can have a column a year, not '{role}'.")
            if isinstance(name, list | tuple) and role not in ("link", "route", "id"):
                raise InputError(f"Only link, route and id can be made of several columns, not '{role}'.")
    if "data" in values:
        values["data"] = msgspec.to_builtins(values["data"], enc_hook=os.fspath)
    return values


def _texts(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value  # for msgspec to refuse
    return [str(item) for item in (value if isinstance(value, list | tuple | range) else [value])]


def refuse_unknown(names: Iterable[Any], valid: tuple[str, ...], problem: str) -> None:
    for name in names:
        if name not in valid:
            raise InputError(f"{problem} '{name}'. {nearest(str(name), valid)}")


def with_data(settings: Kind, data: Any, folder: Path = Path()) -> Kind:
    """The settings pointed at tables or a complete Stage 2 folder, with every path found from `folder`."""
    settings = located(replace(settings, data=validated({"data": data}, FileSettings, "Settings").data), folder)
    if stage2 := stage2_folder(settings):
        refuse_table_settings(settings, "'data' is a Stage 2 folder")
        missing = [str(f) for f in STAGE2 if f != FEATURES and not (stage2 / f).is_file()]
        if missing:
            raise InputError(f"The Stage 2 folder {stage2} lacks {' and '.join(missing)}.")
    return settings


def located(settings: Kind, folder: Path) -> Kind:
    """The settings with every path and pattern found from `folder`."""

    def find(name: str) -> list[str]:
        path = folder.absolute() / Path(name).expanduser()
        if path.exists():
            return [str(path)]
        matches = glob.glob(str(Path(name).expanduser()), root_dir=folder)  # noqa: PTH207, as it may be absolute
        if not matches:
            raise InputError(f"The data file or folder {path} does not exist.")
        return sorted(str(folder.absolute() / match) for match in matches)

    return _with_paths(settings, find)


def portable(settings: Kind) -> Kind:
    """The settings with every path reduced to its file name."""
    return _with_paths(settings, lambda path: [Path(path).name])


def _with_paths(settings: Kind, find: Callable[[str], list[str]]) -> Kind:
    def one(name: str) -> str:
        if len(found := find(name)) > 1:
            raise InputError(f"'{name}' matches {len(found)} files, where one is needed.")
        return found[0]

    def every(names: Names) -> Names:
        if isinstance(names, dict):
            return {year: one(name) for year, name in names.items()}
        found = tuple(path for name in listed(names) for path in find(name))
        if not found:
            raise InputError("'data' is empty. Name your data.")
        return found[0] if len(found) == 1 else found

    geometry, crashes = settings.geometry, settings.crashes
    return replace(
        settings,
        data=None if settings.data is None else every(settings.data),
        geometry=geometry and replace(geometry, data=one(geometry.data)),
        crashes=crashes and replace(crashes, data=every(crashes.data)),
        treated=settings.treated and one(settings.treated),
    )


def stage2_folder(settings: FileSettings) -> Path | None:
    return Path(settings.data) if isinstance(settings.data, str) and Path(settings.data).is_dir() else None


def input_files(settings: FileSettings) -> list[Path]:
    """Every file that is read."""
    if folder := stage2_folder(settings):
        paths = [folder / file for file in STAGE2 if (folder / file).exists()]
    else:
        parts = (settings, settings.geometry, settings.crashes)
        paths = [Path(name) for part in parts if part and part.data for name in listed(part.data)]
    if settings.treated:
        paths.append(Path(settings.treated))
    return [part for path in paths for part in parts_of(path)]


def parts_of(path: Path) -> list[Path]:
    """A file, and those beside it that hold the rest of its contents, in any letter case."""
    names = {(path.stem + suffix).casefold() for suffix in _BESIDE.get(path.suffix.lower(), ())}
    if not names:
        return [path]
    beside = [other for other in path.parent.iterdir() if other.name.casefold() in names]
    # Merely opening a GeoPackage can leave an empty -wal.
    return [path, *sorted(other for other in beside if other.stat().st_size)]


def refuse_table_settings(settings: FileSettings, because: str) -> None:
    stray = {
        "columns": settings.columns,
        "sheet": settings.sheet,
        "length_unit": settings.length_unit not in (None, "km"),
        "speed_unit": settings.speed_unit not in (None, "mph"),
        "years_per_row": settings.years_per_row not in (None, 1),
        "geometry": settings.geometry,
        "crashes": settings.crashes,
    }
    for key, is_set in stray.items():
        if is_set:
            raise InputError(f"The setting '{key}' describes a single table, but {because}.")
