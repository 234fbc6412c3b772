"""analysis.yml: finding it, reading it, and refusing what it gets wrong."""

import glob
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec.structs import replace
from ruamel.yaml import YAML, YAMLError

from analysis import files, limits
from analysis.errors import InputError, nearest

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
    "family": ("poisson", "nb", "zip", "nb_length", "zinb", "nb_class"),
    "mean": ("fixed_offset", "free_exponents", "by_class", "bands", "bands_crossed", "bands_by_class", "fine_bands"),
    "rank_by": ("all", "ksi", "cost"),
}
_LISTS = ("covariates", "categories", "labels", "missing", "confirmed", "fatal", "serious", "describe")
_BLANK = ("", "~", "null", None)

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


class Costs(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Of one collision."""

    fatal: Annotated[float, msgspec.Meta(ge=0, le=1e15)]
    serious: Annotated[float, msgspec.Meta(ge=0, le=1e15)]
    other: Annotated[float, msgspec.Meta(ge=0, le=1e15)]
    unit: str = ""


class Settings(msgspec.Struct, frozen=True):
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
    family: str | None = None
    mean: str | None = None
    geometry: Geometry | None = None
    crashes: Crashes | None = None
    sample: Annotated[int, msgspec.Meta(gt=0)] | None = None
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 1
    allow_no_zeros: bool = False
    publish_links: bool = True
    published_ranks: Annotated[int, msgspec.Meta(gt=0, le=limits.PUBLISHED_RANKS)] = 1000
    window: Positive | None = None
    costs: Costs | None = None
    rank_by: str | None = None
    spot_radius: Annotated[float, msgspec.Meta(ge=10, le=1000)] = 50.0
    treated: str | None = None

    @property
    def predictors(self) -> tuple[str, ...]:
        """The covariates, with those named only under `categories`."""
        return tuple(dict.fromkeys((*self.covariates, *self.categories)))


def listed(names: Names) -> list[str]:
    if isinstance(names, str):
        return [names]
    return list(names.values() if isinstance(names, dict) else names)


def name_of(names: Names) -> str:
    """What the one column that several make is called."""
    return ", ".join(listed(names))


def parse_settings(given: Mapping[str, Any], origin: str) -> Settings:
    """Validated settings. `origin` names their source in messages."""
    values = _section(given, Settings, ROLES, f"{origin}: unknown setting")
    for key, kind in (("geometry", Geometry), ("crashes", Crashes)):
        if isinstance(values.get(key), Mapping):
            values[key] = _section(values[key], kind, RECORD_ROLES, f"{origin}, '{key}': unknown setting")
    for key, choices in _CHOICES.items():
        if key in values:
            _refuse_unknown([values[key]], choices, f"{origin}: '{key}' cannot be")
    if given.get("years_per_row", 1) in _BLANK:
        values["years_per_row"] = None
    try:
        settings = msgspec.convert(values, Settings, strict=False, str_keys=True)
    except msgspec.ValidationError as error:
        raise InputError(f"{origin}: {error}".replace("$.", "")) from None
    limits.enforce(len(settings.predictors), limits.COVARIATES, f"{origin}: covariates")
    if "years" in settings.columns and settings.years_per_row not in (1, None):
        raise InputError(f"{origin}: give the period as 'years_per_row' or as a 'years' column, not both.")
    return settings


def _section(given: Mapping[str, Any], kind: Any, roles: tuple[str, ...], problem: str) -> dict[str, Any]:
    """One level of settings without its blanks, and with a list of text wherever one value would also do."""
    _refuse_unknown(given, kind.__struct_fields__, problem)
    values = {key: value for key, value in given.items() if value not in _BLANK}
    values |= {key: _texts(values[key]) for key in _LISTS if key in values}
    if isinstance(values.get("where"), Mapping):
        values["where"] = {column: _texts(kept) for column, kept in values["where"].items()}
    if isinstance(values.get("columns"), Mapping):
        _refuse_unknown(values["columns"], roles, f"{problem} under 'columns'")
        values["columns"] = {role: name for role, name in values["columns"].items() if name not in _BLANK}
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


def _refuse_unknown(names: Iterable[Any], valid: tuple[str, ...], problem: str) -> None:
    for name in names:
        if name not in valid:
            raise InputError(f"{problem} '{name}'. {nearest(str(name), valid)}")


def load_settings(config: str | Path | None = None) -> Settings:
    """Settings from `config`, $CRASHFREQ_CONFIG or ./analysis.yml, with every path made absolute."""
    named = config or os.environ.get("CRASHFREQ_CONFIG")
    path = Path(named or "analysis.yml")
    given = _read_yaml(path) if named or path.exists() else {}
    if given.get("data", True) in _BLANK:
        raise InputError(f"{path.name}: 'data' is empty. Name your data, or remove the line.")
    settings, folder = parse_settings(given, path.name), path.absolute().parent
    if settings.data is not None:
        return with_data(settings, settings.data, folder)
    if any((folder / "data" / file).exists() for file in files.STAGE2):
        return with_data(settings, "data", folder)
    _refuse_table_settings(settings, "no 'data' is named")
    return settings


def with_data(settings: Settings, data: Any, folder: Path = Path()) -> Settings:
    """The settings pointed at tables or a complete Stage 2 folder, with every path found from `folder`."""

    def find(name: str) -> list[str]:
        path = folder.absolute() / Path(name).expanduser()
        if path.exists():
            return [str(path)]
        matches = glob.glob(str(Path(name).expanduser()), root_dir=folder)  # noqa: PTH207, as it may be absolute
        if not matches:
            raise InputError(f"The data file or folder {path} does not exist.")
        return sorted(str(folder.absolute() / match) for match in matches)

    settings = _with_paths(replace(settings, data=parse_settings({"data": data}, "Settings").data), find)
    if stage2 := stage2_folder(settings):
        _refuse_table_settings(settings, "'data' is a Stage 2 folder")
        missing = [str(f) for f in files.STAGE2 if f != files.FEATURES and not (stage2 / f).is_file()]
        if missing:
            raise InputError(f"The Stage 2 folder {stage2} lacks {' and '.join(missing)}.")
    return settings


def portable(settings: Settings) -> Settings:
    """The settings with every path reduced to its file name."""
    return _with_paths(settings, lambda path: [Path(path).name])


def _with_paths(settings: Settings, find: Callable[[str], list[str]]) -> Settings:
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


def stage2_folder(settings: Settings) -> Path | None:
    return Path(settings.data) if isinstance(settings.data, str) and Path(settings.data).is_dir() else None


def input_files(settings: Settings) -> list[Path]:
    """Every file that is read."""
    if folder := stage2_folder(settings):
        return [folder / file for file in files.STAGE2 if (folder / file).exists()]
    parts = (settings, settings.geometry, settings.crashes)
    paths = [Path(name) for part in parts if part and part.data for name in listed(part.data)]
    shapefiles = [path for path in paths if path.suffix.lower() == ".shp"]
    sidecars = [path.with_suffix(suffix) for path in shapefiles for suffix in (".dbf", ".shx", ".prj", ".cpg")]
    return [*paths, *filter(Path.exists, sidecars)]


def _refuse_table_settings(settings: Settings, because: str) -> None:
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


def _read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"The settings file {path} does not exist.")
    limits.enforce(path.stat().st_size, limits.SETTINGS_BYTES, f"{path.name}: bytes")
    try:
        # The base loader leaves every value as text, so a column called `No` or `007` keeps its name.
        given = YAML(typ="base").load(path.read_bytes()) or {}
    except YAMLError as error:
        raise InputError(f"{path.name} is not valid YAML: {error}") from None
    if not isinstance(given, dict):
        raise InputError(f"{path.name} must hold 'name: value' lines.")
    return given
