"""What happens before Quarto renders: compute once, and clear out what another run left."""

import os
import re
import shutil
from pathlib import Path

from analysis import cache
from analysis.fingerprint import Run
from analysis.settings import load_settings

DOWNLOADS = "downloads"


def prepare() -> None:
    """Fill the cache for every page. When it is full this imports nothing heavy, so an edit renders fast."""
    run = Run(load_settings()).id
    if not cache.read(f"{run}-ready", bool):
        from analysis.study import Study

        study = Study(progress=True)
        study.compute_all()
        run = study.run.id
        cache.write(f"{run}-ready", True)
    _clear_other_runs(run, Path(os.environ.get("QUARTO_PROJECT_OUTPUT_DIR", "_site")))


def _clear_other_runs(run: str, site: Path) -> None:
    """Rendering one page, or previewing, would otherwise leave old numbers on the rest."""
    stamped = {page: re.search(rb'data-run="(\w+)"', page.read_bytes()) for page in site.glob("*.html")}
    stale = [page for page, stamp in stamped.items() if stamp and stamp[1].decode() != run]
    for path in [*stale, *[site / "search.json"] * bool(stale)]:
        path.unlink(missing_ok=True)
    for folder in [*Path(DOWNLOADS).glob("*"), *(site / DOWNLOADS).glob("*")]:
        if re.fullmatch(r"[0-9a-f]{12}", folder.name) and folder.name != run:
            shutil.rmtree(folder)
    # Quarto's preview replays executed pages from here, whatever `freeze` says.
    for executed in Path(".quarto/_freeze").glob("*/execute-results/*.json"):
        if run.encode() not in executed.read_bytes():
            shutil.rmtree(executed.parents[1], ignore_errors=True)
