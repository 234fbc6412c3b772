"""What a page needs besides its results: its sentences, its downloads, and a way to decline."""

import platform
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from analysis import fingerprint, site, tables
from analysis.errors import Unavailable
from analysis.report.prose import Prose
from analysis.report.text import Note
from analysis.study import Study

_LINK_LEVEL = ("screening", "windows", "excluded_rows", "schemes")


def start(study: Study) -> Prose:
    """The project's sentences. From here on, a cell whose result is unavailable shows the reason in its place."""
    from IPython import get_ipython
    from IPython.display import display

    if shell := get_ipython():
        shell.set_custom_exc((Unavailable,), lambda _, kind, reason, *args, **kwargs: display(Note(reason)))
        shell.events.register("post_run_cell", _forgive)
    versions = fingerprint.VERSIONS | {"Python": platform.python_version()}
    names: dict[str, Any] = {
        "sites": partial(sites, study),
        "downloads": partial(downloads, study),
        "edition": site.edition(),
    }
    return Prose(study, code=fingerprint.CODE, versions=versions, **names)


def _forgive(cell: Any) -> None:
    if cell is not None and isinstance(cell.error_in_exec, Unavailable):
        cell.error_in_exec = None


def sites(study: Study) -> pd.DataFrame:
    """The ranks that the site may show. Every link-level table and figure starts here."""
    if not study.settings.publish_links:
        raise Unavailable("withheld")
    if (ranks := study.screening().ranks).empty:
        raise Unavailable("no_excess")
    return ranks


def downloads(study: Study, analysis: str) -> dict[Path, int]:
    """Write an analysis's tables beside the page. Returns each path, with its rows if it was cut short, or else 0."""
    folder, written = Path(site.DOWNLOADS, study.run.id), {}
    for name, supporting in tables.TABLES[analysis].items():
        if name in _LINK_LEVEL and not study.settings.publish_links:
            continue
        rows = tables.build(study, tables.ON_THE_SITE.get(name, supporting))
        most = study.settings.published_ranks if name in _LINK_LEVEL else len(rows)
        whole = study.account().links if name == "screening" else len(rows)
        rows, writers = rows.head(most), {".csv": tables.write}
        if name == "screening" and study.account().has_lines:
            writers[".gpkg"] = partial(tables.write_geopackage, study)
        for suffix, write in writers.items() if len(rows) else ():
            path = folder / f"{name}{suffix}"
            site.provide(path, partial(write, rows))
            written[path] = len(rows) if len(rows) < whole else 0
    return written
