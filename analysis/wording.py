"""The files that hold a project's words and published figures: its own, or else the packaged copies."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from analysis.errors import InputError
from analysis.files import REPORT, TEMPLATE
from analysis.fingerprint import digest

PACKAGED = TEMPLATE / REPORT


def report_folders(project: Path | None = None) -> list[Path]:
    """Where to look, in order."""
    homes = [os.environ.get("QUARTO_PROJECT_DIR"), project, Path.cwd()]
    return [*(Path(home, REPORT) for home in homes if home), PACKAGED]


def find(name: str, project: Path | None = None) -> Path:
    return next(path for folder in report_folders(project) if (path := folder / name).is_file())


def read(name: str, project: Path | None = None) -> dict[str, Any]:
    try:
        return _parsed(find(name, project).read_bytes())
    except YAMLError as error:
        raise InputError(f"{REPORT}/{name} cannot be read: {error}") from None


@lru_cache(maxsize=8)
def _parsed(text: bytes) -> dict[str, Any]:
    return YAML(typ="safe").load(text)


def words() -> dict[str, Any]:
    return read("words.yml")


def edition() -> str:
    """A name for the present state of the project's shared words and drawing code."""
    return digest(sorted(Path(REPORT).glob("*.*")))[:12]
