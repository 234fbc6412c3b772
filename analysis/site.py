"""What happens before Quarto renders: compute once, and retire what another run left."""

import json
import os
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from msgspec.structs import replace

from analysis import cache, files, preview, wording
from analysis.errors import InputError
from analysis.fingerprint import Run, digest
from analysis.settings import Settings, load_settings

if TYPE_CHECKING:
    from analysis.study import Study

FORMAT = 3  # of the projects that this release makes and renders
DOWNLOADS = "downloads"
_LEDGER = ".written"  # the digest and name of each download in its folder
_FIGURES = "figure-*/*-output-*.*"  # as Quarto names what a cell draws


def prepare() -> None:
    """Fill the cache for every page. When it is full this imports nothing heavy, so an edit renders fast."""
    _refuse_unusable_project()
    with preview.following():
        run = Run(as_published(load_settings())).id
        _retire_other_runs(run)
        if (advice := cache.read(f"{run}-ready", list[str])) is None:
            from analysis.study import Study

            obey_project(study := Study(progress=True))
            advice = study.compute_site()
            cache.write(f"{study.run.id}-ready", advice)
        for code in advice:
            print(wording.words()["advice"].get(code, code), file=sys.stderr)


def _refuse_unusable_project() -> None:
    refuse_newer(found := files.project_format(Path()) or FORMAT)
    if found < FORMAT:
        raise InputError("This project was made by an earlier release. Run `crashfreq upgrade` in its folder.")
    for shadow in (Path("analysis.py"), Path("analysis/__init__.py")):
        if shadow.exists() and not Path("analysis/fingerprint.py").exists():  # a clone has the package itself
            raise InputError(f"The pages would import your {shadow} in place of crashfreq's `analysis`. Rename it.")


def refuse_newer(found: int) -> None:
    if found > FORMAT:
        raise InputError(
            f"This project has format {found}, and this release knows {FORMAT}. Install a newer crashfreq."
        )


def as_published(settings: Settings) -> Settings:
    """`publish_links: false` in _quarto.yml holds for every settings file that the project is rendered with."""
    return replace(settings, publish_links=False) if "false" in _configured("publish_links") else settings


def obey_project(study: "Study") -> None:
    if study.settings.publish_links and not (settings := as_published(study.settings)).publish_links:
        study.settings, study.run = settings, Run(settings, study._table)


def provide(path: Path, write: Callable[[Path], None]) -> None:
    """Write a download if it is missing, and record that it is ours."""
    if not path.exists():
        write(path)
        with (path.parent / _LEDGER).open("a") as ledger:
            ledger.write(f"{digest([path])} {path.name}\n")


def _retire_other_runs(run: str) -> None:
    """Rendering one page or one format, or previewing, would otherwise leave old numbers in the rest."""
    outputs = {Path(name).resolve() for name in _configured("output-dir") or ["_site"]}
    if current := os.environ.get("QUARTO_PROJECT_OUTPUT_DIR"):
        outputs.add(Path(current).resolve())
    for output in outputs:
        last_run = Path(".quarto", f"run-in-{output.name}")
        changed = not last_run.is_file() or last_run.read_text() != run
        _retire_pages(output, run, changed)
        if changed:
            for pdf in (output / f"{Path(name).stem}.pdf" for name in _configured("output-file")):
                if pdf.is_file() and re.search(rb"/Creator ?\(Typst", pdf.read_bytes()):
                    pdf.unlink()
            _remove_working_figures()
            last_run.parent.mkdir(exist_ok=True)
            last_run.write_text(run)
    for ledger in Path(DOWNLOADS).glob(f"*/{_LEDGER}"):
        if ledger.parent.name != run:
            written = ledger.read_text().splitlines()
            for home in (*outputs, Path()):
                present = filter(Path.is_file, (home / ledger.parent).glob("*"))
                _remove([path for path in present if f"{digest([path])} {path.name}" in written], home)
            _remove([ledger], Path())
    preview.forget_pages(unless=f"{run}.*{wording.edition()}")


def _configured(key: str) -> list[str]:
    """A key's values for the site and the PDF. A YAML parser would slow every render."""
    project = Path(os.environ.get("QUARTO_PROJECT_DIR", "."))
    configs = filter(Path.is_file, (project / "_quarto.yml", project / "_quarto-pdf.yml"))
    text = "\n".join(path.read_text(encoding="utf-8", errors="replace") for path in configs)
    return re.findall(rf"""(?m)^[^#\n]*\b{key}: *["']?(.+?)["']? *(?:[,}}]| #|$)""", text)


def _retire_pages(site: Path, run: str, changed: bool) -> None:
    """Put a notice in place of each page of another run, and remove its figures, downloads and searchable text."""
    index = site / "search.json"
    entries = json.loads(index.read_bytes()) if changed and index.is_file() else []
    indexed = {unquote(entry["href"].partition("#")[0]) for entry in entries}
    retired = []
    for page in site.rglob("*.html"):
        name = page.relative_to(site)
        source = name.with_suffix(".qmd")
        if not source.exists() and name.as_posix() not in indexed:
            continue  # Quarto did not make it
        html = page.read_text(encoding="utf-8", errors="replace")
        if stamp := re.search(r'data-run="(\w+)"', html):
            is_stale = stamp[1] != run
        else:
            computes = changed and (not source.exists() or b"{python}" in source.read_bytes())
            is_stale = computes and 'name="generator" content="quarto' in html
        if is_stale:
            downloads = re.findall(rf'href="[./]*({DOWNLOADS}/[0-9a-f]{{12}}/[\w.]+)" download=', html)
            _remove([*page.with_name(f"{page.stem}_files").glob(_FIGURES), *(site / path for path in downloads)], site)
            retired.append(name.as_posix())
    if retired and index.is_file():
        entries = json.loads(index.read_bytes())
        kept = [entry for entry in entries if unquote(entry["href"].partition("#")[0]) not in retired]
        index.write_text(json.dumps(kept))
    for page_name in retired:  # last, so that an interrupted render still finds them stale
        shutil.copyfile(wording.find("outdated.html"), site / page_name)


def _remove_working_figures() -> None:
    """Quarto would copy these into the site along with a page's new ones."""
    for frozen in preview.FROZEN.rglob(_FIGURES):
        page = frozen.parent.parent.relative_to(preview.FROZEN)
        _remove([frozen, *Path(f"{page}_files").glob(_FIGURES)], Path())
    for source in Path().glob("*.qmd"):
        _remove(list(Path(f"{source.stem}_files").glob(_FIGURES)), Path())
    preview.forget_pages()


def _remove(paths: list[Path], home: Path) -> None:
    """Files, and the folders below `home` that this empties."""
    for path in paths:
        path.unlink(missing_ok=True)
        with suppress(OSError):
            for folder in path.relative_to(home).parents[:-1]:
                (home / folder).rmdir()
