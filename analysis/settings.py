"""analysis.yml: finding it, reading it, and refusing what it gets wrong."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from ruamel.yaml import YAML, YAMLError

from roadfiles import limits
from roadfiles.errors import InputError
from roadfiles.settings import (
    KM_PER_UNIT,
    STAGE2,
    STRATA,
    UNSET,
    FileSettings,
    Positive,
    input_files,
    located,
    portable,
    refuse_table_settings,
    refuse_unknown,
    stage2_folder,
    validated,
    with_data,
)

__all__ = [
    "KM_PER_UNIT",
    "STRATA",
    "Costs",
    "Settings",
    "input_files",
    "load_settings",
    "parse_settings",
    "portable",
    "stage2_folder",
    "with_data",
]

_CHOICES = {
    "family": ("poisson", "nb", "zip", "nb_length", "zinb", "nb_class"),
    "mean": (
        *("fixed_offset", "free_exponents", "by_class", "bands", "bands_crossed", "bands_by_class", "fine_bands"),
        *("by_speed", "bands_by_speed", "fine_bands_by_speed"),
    ),
    "rank_by": ("all", "ksi", "cost"),
}


class Costs(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Of one collision."""

    fatal: Annotated[float, msgspec.Meta(ge=0, le=1e15)]
    serious: Annotated[float, msgspec.Meta(ge=0, le=1e15)]
    other: Annotated[float, msgspec.Meta(ge=0, le=1e15)]
    unit: str = ""


class Settings(FileSettings, frozen=True):
    """The analysis's own settings, after those of the files. docs/settings.md describes each."""

    family: str | None = None
    mean: str | None = None
    sample: Annotated[int, msgspec.Meta(gt=0)] | None = None
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 1
    allow_no_zeros: bool = False
    publish_links: bool = True
    published_ranks: Annotated[int, msgspec.Meta(gt=0, le=limits.PUBLISHED_RANKS)] = 1000
    window: Positive | None = None
    costs: Costs | None = None
    rank_by: str | None = None
    spot_radius: Annotated[float, msgspec.Meta(ge=10, le=1000)] = 50.0


def parse_settings(given: Mapping[str, Any], origin: str) -> Settings:
    """Validated settings. `origin` names their source in messages."""
    settings = validated(given, Settings, origin)
    for key, choices in _CHOICES.items():
        if chosen := getattr(settings, key):
            refuse_unknown([chosen], choices, f"{origin}: '{key}' cannot be")
    if settings.rank_by == "cost" and settings.costs is None:
        example = "costs: {fatal: 2000000, serious: 250000, other: 25000}"
        raise InputError(f"{origin}: 'rank_by: cost' needs the cost of one collision, as in:\n    {example}")
    return settings


def load_settings(config: str | Path | None = None) -> Settings:
    """Settings from `config`, $CRASHFREQ_CONFIG or ./analysis.yml, with every path made absolute."""
    named = config or os.environ.get("CRASHFREQ_CONFIG")
    path = Path(named or "analysis.yml")
    given = _read_yaml(path) if named or path.exists() else {}
    if given.get("data", True) in UNSET:
        raise InputError(f"{path.name}: 'data' is empty. Name your data, or remove the line.")
    settings, folder = parse_settings(given, path.name), path.absolute().parent
    if settings.data is not None:
        return with_data(settings, settings.data, folder)
    if any((folder / "data" / file).exists() for file in STAGE2):
        return with_data(settings, "data", folder)
    refuse_table_settings(settings, "no 'data' is named")
    return located(settings, folder)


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
