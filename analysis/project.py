"""`crashfreq init`: an editable Quarto project, with settings proposed from the data's headers."""

import os
from pathlib import Path

from analysis.errors import InputError
from analysis.files import PROJECT_FILES, TEMPLATE
from roadfiles.proposal import proposed_settings

_SETTINGS, _IGNORE, _DATA_README = Path("analysis.yml"), Path(".gitignore"), Path("data/README.md")
_IGNORED = (
    *("/data/*", f"!/{_DATA_README.as_posix()}", "/_site/", "/_pdf/", "/.quarto/", "/downloads/", "/reports/"),
    *("*_files/", "__pycache__/", "**/*.quarto_ipynb*"),
)


def init(folder: Path, data: list[Path], crashes: list[Path]) -> list[str]:
    """Create the project, or nothing if one of its pages exists. Returns the lines left to fill in.

    Without `data`, settings that are already in the folder are kept.
    """
    if crashes and not data:
        raise InputError("--crashes needs --data: the roads that the records are joined to.")
    settings = proposed_settings(folder, data, crashes) if data else (TEMPLATE / _SETTINGS).read_text(encoding="utf-8")
    contents = {
        path.relative_to(TEMPLATE): path.read_bytes() for pattern in PROJECT_FILES for path in TEMPLATE.glob(pattern)
    }
    contents |= {_SETTINGS: settings.encode(), _IGNORE: "\n".join([*_IGNORED, ""]).encode()}
    existing = {name for name in contents if os.path.lexists(folder / name)}
    if clashes := existing - {_IGNORE, _DATA_README} - (set() if data else {_SETTINGS}):
        names = ", ".join(sorted(map(str, clashes)))
        raise InputError(f"{folder} already has {names}. Nothing was written; choose another folder.")
    for name in contents.keys() - existing:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("xb") as file:
            file.write(contents[name])
    return [line.strip() for line in settings.splitlines() if "TODO" in line and _SETTINGS not in existing]
