"""`crashfreq upgrade`: bring a project of any earlier format up to date, keeping all that its author changed.

A format is a recorded template, `formatN.zip`. What the templates cannot tell is in `changes.yml`.
"""

import os
import re
import shutil
from itertools import count
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from ruamel.yaml import YAML, YAMLError

from analysis import files, site
from analysis.errors import InputError
from analysis.upgrade.parts import Files
from analysis.upgrade.plan import edits, plan

_HERE = Path(__file__).parent
_READY = ".crashfreq-upgrade"  # the backup, with the new files waiting in it, until the last of them is in place
_WAITING, _REPORT = ".waiting", "upgrade.txt"
_NOT_THEIRS = r"\..*|_site|_backup-\d+|node_modules|site-packages"
_SIGNS_OF_ANOTHER_TREE = ("pyvenv.cfg", "conda-meta", "_quarto.yml")


def upgrade(folder: Path) -> list[str]:
    """Migrate the project in place, or finish doing so. Returns what was changed."""
    ready, changes = folder / _READY, YAML(typ="safe").load(_HERE / "changes.yml")
    if not ready.exists():
        if (found := files.project_format(folder)) is None:
            raise InputError(f"{folder} holds no project that this release can upgrade.")
        site.refuse_newer(found)
        if found == site.FORMAT:
            return [f"The project in {folder} is up to date."]
        _stage(folder, *_planned(folder, found, changes))
    for name in changes["retired"]:
        if os.path.lexists(folder / name):
            (ready / name).parent.mkdir(exist_ok=True)
            (folder / name).rename(ready / name)
    waiting = [path.relative_to(ready / _WAITING) for path in (ready / _WAITING).rglob("*") if path.is_file()]
    for name in sorted(waiting, key=lambda name: name == Path("_quarto.yml")):  # the format's mark comes last
        if (folder / name).exists() and not ((ready / name).exists() and _read(ready / name) == _read(folder / name)):
            raise InputError(f"{name} has changed since this upgrade was interrupted. Move it aside, and run it again.")
        (folder / name).parent.mkdir(exist_ok=True)
        (ready / _WAITING / name).replace(folder / name)
    shutil.rmtree(ready / _WAITING, ignore_errors=True)
    report = _read(ready / _REPORT).splitlines()
    backup = ready.rename(next(path for n in count(1) if not os.path.lexists(path := folder / f"_backup-{n}")))
    return [*report, f"The earlier files and this list are in {backup}. Run `quarto render` to make the site again."]


def _read(path: Path) -> str:
    return path.read_bytes().decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")


def _their_files(folder: Path, template: set[str], retired: list[str]) -> Files:
    """The project's pages and the code that uses it. Environments, other projects and linked folders are not its."""
    found = {name: _read(folder / name) for name in template if (folder / name).is_file()}
    for parent, folders, names in os.walk(folder):
        paths = {Path(parent, name).relative_to(folder).as_posix(): Path(parent, name) for name in names + folders}
        for name, path in paths.items():
            if path.name in folders:
                is_foreign = any((path / sign).exists() for sign in _SIGNS_OF_ANOTHER_TREE)
                if is_foreign or name in retired or re.fullmatch(_NOT_THEIRS, path.name):
                    folders.remove(path.name)
            elif re.fullmatch(r".*\.(qmd|py|ipynb)|_report/\w+\.md", name) and path.is_file():
                uses_us = re.search(r"\b(from|import) (analysis|_report)\b", text := _read(path))
                if uses_us or name.endswith(".qmd") or name.startswith("_report/"):
                    found[name] = text
    return found


def _planned(folder: Path, found: int, changes: dict[str, Any]) -> tuple[Files, list[str]]:
    """The new text of each file that changes, and the report."""
    with ZipFile(_HERE / f"format{found}.zip") as recorded:
        base = {name: recorded.read(name).decode() for name in recorded.namelist() if not name.endswith("/")}
    template = (path for pattern in files.PROJECT_FILES for path in sorted(files.TEMPLATE.glob(pattern)))
    new = {path.relative_to(files.TEMPLATE).as_posix(): _read(path) for path in template if path.parent.name != "data"}
    theirs = _their_files(folder, {*base, *new, ".gitignore"}, changes["retired"])
    try:
        merged, notes = plan(base, theirs, new, changes)
    except YAMLError as error:
        raise InputError(f"Nothing was changed, because a YAML file in {folder} cannot be read: {error}") from None
    if lacking := [line for line in changes["ignored"] if line not in theirs.get(".gitignore", line).split()]:
        merged[".gitignore"] = "\n".join([theirs[".gitignore"].rstrip("\n"), *lacking, ""])

    changed, report = {}, []
    for name, text in sorted(merged.items()):
        if name.endswith(".ipynb") or ((folder / name).is_symlink() and name not in new):
            if text != theirs[name] or "analysis.report" in text:
                report.append(f"{name}: left alone, as a notebook or a link. Check its calls.")
        elif text != theirs.get(name):
            if (folder / name).parent.is_symlink():
                raise InputError(
                    f"Nothing was changed, because {Path(name).parent} is a link. Put a copy in its place."
                )
            if re.search("[\udc80-\udcff]", text):
                raise InputError(f"Nothing was changed, because {name} is not UTF-8. Save it as that.")
            changed[name] = text
            report.append(f"{name}: {_outcome(name, text, theirs, new)}")
        elif new.get(name) not in (None, text, base.get(name)):
            report.append(f"{name}: kept as you had it. Compare it with the new one, {files.TEMPLATE / name}.")
    retired = [f"{name}: moved to the backup." for name in changes["retired"] if (folder / name).exists()]
    return changed, [*report, *retired, *sorted(set(notes))]


def _outcome(name: str, text: str, theirs: Files, new: Files) -> str:
    if name not in theirs:
        return "added."
    if name not in new:
        return "yours, brought up to date."
    if text == new[name]:
        return "replaced, since you had not edited it."
    kept = "; ".join(edits(name, text, new[name]))
    return f"renewed, with your edits.{f' Check that these still hold: {kept}' if kept else ''}"


def _stage(folder: Path, changed: Files, report: list[str]) -> None:
    """Write the backup and the new files out of sight. One renaming then commits the project to them."""
    draft = folder / f"{_READY}-draft"
    shutil.rmtree(draft, ignore_errors=True)
    for name, text in changed.items():
        waiting = draft / _WAITING / name
        waiting.parent.mkdir(parents=True, exist_ok=True)
        waiting.write_text(text, encoding="utf-8")
        if (folder / name).exists():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(folder / name, draft / name)
            shutil.copymode(folder / name, waiting)
    (draft / _REPORT).write_text("\n".join([*report, ""]), encoding="utf-8")
    draft.rename(folder / _READY)
