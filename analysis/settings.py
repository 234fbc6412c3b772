"""analysis.yml: finding it, reading it, and refusing what it gets wrong."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from ruamel.yaml import YAML, YAMLError

from analysis import files, limits
from analysis.errors import InputError, nearest

REQUIRED_ROLES = ("collisions", "aadt", "length")
OPTIONAL_ROLES = ("link", "year", "road_class", "form_of_way", "is_trunk", "is_primary")
ROLES = (*REQUIRED_ROLES, *OPTIONAL_ROLES, "speed_limit", "fatal", "serious", "years")
KM_PER_UNIT = {"km": 1.0, "mi": 1.609344, "m": 0.001, "ft": 0.0003048}
_CHOICES = {"length_unit": tuple(KM_PER_UNIT), "speed_unit": ("mph", "km/h"), "decimal": (".", ",")}


class Settings(msgspec.Struct, frozen=True):
    """docs/settings.md describes each field."""

    data: str | None = None
    sheet: str | None = None
    columns: dict[str, str] = {}
    length_unit: Literal["km", "mi", "m", "ft"] | None = None
    speed_unit: Literal["mph", "km/h"] | None = None
    decimal: Literal[".", ","] | None = None
    years_per_row: Annotated[float, msgspec.Meta(gt=0, le=limits.YEARS)] = 1.0
    covariates: tuple[str, ...] = ()
    sample: Annotated[int, msgspec.Meta(gt=0)] | None = None
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 1
    allow_no_zeros: bool = False


def parse_settings(given: Mapping[str, Any], origin: str) -> Settings:
    """Validated settings. `origin` names their source in messages."""
    _refuse_unknown(given, Settings.__struct_fields__, f"{origin}: unknown setting")
    values = dict(given)
    if isinstance(values.get("columns"), dict):
        _refuse_unknown(values["columns"], ROLES, f"{origin}: unknown key under 'columns'")
        values["columns"] = {role: name for role, name in values["columns"].items() if name}
    for key, choices in _CHOICES.items():
        if values.get(key) is not None:
            _refuse_unknown([values[key]], choices, f"{origin}: '{key}' cannot be")
    try:
        settings = msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{origin}: {error}".replace("$.", "")) from None
    limits.enforce(len(settings.covariates), limits.COVARIATES, f"{origin}: covariates")
    if "years" in settings.columns and settings.years_per_row != 1:
        raise InputError(f"{origin}: give the period as 'years_per_row' or as a 'years' column, not both.")
    return settings


def _refuse_unknown(names: Iterable[Any], valid: tuple[str, ...], problem: str) -> None:
    for name in names:
        if name not in valid:
            raise InputError(f"{problem} '{name}'. {nearest(str(name), valid)}")


def load_settings(config: str | Path | None = None) -> Settings:
    """Settings from `config`, $CRASHFREQ_CONFIG or ./analysis.yml, with `data` made absolute."""
    named = config or os.environ.get("CRASHFREQ_CONFIG")
    path = Path(named or "analysis.yml")
    given = _read_yaml(path) if named or path.exists() else {}
    if given.get("data", True) in ("", "~", "null"):
        raise InputError(f"{path.name}: 'data' is empty. Name your data, or remove the line.")
    stated = {key: value for key, value in given.items() if value not in ("", "~", "null")}
    settings = parse_settings(stated, path.name)
    folder = path.absolute().parent
    if settings.data:
        data = folder / Path(settings.data).expanduser()
    elif any((folder / "data" / file).exists() for file in files.STAGE2):
        data = folder / "data"
    else:
        _refuse_table_settings(settings, "no 'data' is named")
        return settings
    return with_data(settings, data)


def with_data(settings: Settings, data: Path) -> Settings:
    """The settings pointed at a table or a complete Stage 2 folder."""
    if not data.exists():
        raise InputError(f"The data file or folder {data} does not exist.")
    if data.is_dir():
        _refuse_table_settings(settings, "'data' is a Stage 2 folder")
        missing = [str(f) for f in files.STAGE2 if f != files.FEATURES and not (data / f).is_file()]
        if missing:
            raise InputError(f"The Stage 2 folder {data} lacks {' and '.join(missing)}.")
    return msgspec.structs.replace(settings, data=str(data.absolute()))


def input_files(settings: Settings) -> list[Path]:
    if settings.data is None:
        return []
    data = Path(settings.data)
    return [data / file for file in files.STAGE2 if (data / file).exists()] if data.is_dir() else [data]


def _refuse_table_settings(settings: Settings, because: str) -> None:
    stray = {
        "columns": settings.columns,
        "sheet": settings.sheet,
        "length_unit": settings.length_unit not in (None, "km"),
        "speed_unit": settings.speed_unit not in (None, "mph"),
        "years_per_row": settings.years_per_row != 1,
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
