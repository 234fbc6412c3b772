"""What a page needs besides its results: its sentences, its downloads, and a way to decline."""

import gc
import os
import platform
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from analysis import fingerprint, preview, site, tables, wording
from analysis.errors import Unavailable
from analysis.report.prose import Prose
from analysis.report.text import Note, Text, label
from analysis.study import Study


def start(study: Study) -> Prose:
    """The project's sentences. From here on, a cell whose result is unavailable shows the reason in its place."""
    from IPython import get_ipython

    site.obey_project(study)
    if shell := get_ipython():
        if "QUARTO_PROJECT_DIR" in os.environ:
            gc.freeze()  # or the kernel sweeps every imported library, several times, before it ends
        _show_in_place(shell, Unavailable)
        if preview.running():  # where a page that fails gives an empty box
            _show_in_place(shell, Exception)
            _show_inline_errors(shell)
    versions = fingerprint.VERSIONS | {"Python": platform.python_version()}
    names: dict[str, Any] = {
        "sites": partial(sites, study),
        "downloads": partial(downloads, study),
        "edition": wording.edition(),
    }
    return Prose(study, code=fingerprint.CODE, versions=versions, **names)


def _show_in_place(shell: Any, kind: type[Exception]) -> None:
    from IPython.display import display

    def show(_: Any, __: type, error: Exception, *args: Any, **kwargs: Any) -> None:
        display(Note(error) if isinstance(error, Unavailable) else _error(type(error).__name__, error))

    def forgive(cell: Any) -> None:
        if cell is not None and isinstance(cell.error_in_exec, kind):
            cell.error_in_exec = None

    shell.set_custom_exc((kind,), show)
    shell.events.register("post_run_cell", forgive)


def _show_inline_errors(shell: Any) -> None:
    evaluate = shell.user_expressions

    def evaluate_leniently(expressions: dict[str, str]) -> dict[str, Any]:
        results = evaluate(expressions)
        for key, result in results.items():
            if result["status"] == "error":
                shown = {"text/markdown": _error(result["ename"], result["evalue"])}
                results[key] = {"status": "ok", "data": shown, "metadata": {}}
        return results

    shell.user_expressions = evaluate_leniently


def _error(kind: str, message: object) -> Text:
    return Text(f"[**{kind}:** {label(message)}]{{.text-danger}}")


def sites(study: Study) -> pd.DataFrame:
    """The ranks that the site may show. Every link-level table and figure starts here."""
    site.obey_project(study)
    if (ranks := study.if_published().screening().ranks).empty:
        raise Unavailable("no_excess")
    return ranks


def downloads(study: Study, analysis: str) -> dict[Path, int]:
    """Write an analysis's tables beside the page. Returns each path, with its rows if it was cut short, or else 0."""
    folder, written = Path(site.DOWNLOADS, study.run.id), {}
    for name, (rows, rows_in_all) in tables.for_site(study, analysis).items():
        writers = {".csv": tables.write}
        if name == "screening" and study.account().has_lines:
            writers[".gpkg"] = partial(tables.write_geopackage, study)
        for suffix, write in writers.items():
            with suppress(Unavailable):  # lines without a coordinate system make no GeoPackage
                site.provide(path := folder / f"{name}{suffix}", partial(write, rows))
                written[path] = len(rows) if len(rows) < rows_in_all else 0
    return written
