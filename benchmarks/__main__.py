"""Print the tables of docs/performance.md."""

import argparse
import re
import shutil
import sys
import tempfile
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis.cli import ANALYSES
from analysis.models.fitting import MODELS
from benchmarks.inputs import NATIONAL_ROWS, VARIANTS, network, new_rows, records
from benchmarks.measure import CRASHFREQ, PYTHON, Measured, measure, median_of, print_header, print_row

HERE = Path(__file__).parent
PAGES = ["index", "crash-frequency-models", *ANALYSES, "sites"]
_TRIVIAL_BOOK = "project: {type: book}\nbook: {title: Trivial, chapters: [index.qmd]}\nexecute: {daemon: false}\n"
_FEATURES = {
    "records": ("reading and joining", "ranking by KSI and cost", "map", "sheets", "spots", "evaluation"),
    "positions": ("windows", "`predict`"),
}
_TARGET_COLUMNS = ("Job", "Peer", "Peer s", "Peer GiB", "Ours s", "Ours GiB", "Ratio", "Target", "Met", "Answers")


class Bench:
    def __init__(self, work: Path, rscript: str, pages: bool) -> None:
        self.work, self.rscript, self.pages, self.disagreements = work, rscript, pages, 0
        self.recipe = cache(lambda: measure(PYTHON, HERE / "recipe.py", network(work, NATIONAL_ROWS).parent))

    def job(self, name: str, rows: int, *options: str, repeats: int = 1) -> Measured:
        return median_of(repeats, PYTHON, HERE / "jobs.py", name, network(self.work, rows), *options, cwd=self.work)

    def in_r(self, package: str, rows: int, *options: str) -> Measured:
        self.job("export_for_r", rows, *options)
        return measure(self.rscript, HERE / "peers.R", package, self.work / "design.bin")

    def command(self, name: str, settings: Path, repeats: int = 1, **options: Any) -> Measured:
        return median_of(repeats, CRASHFREQ, name, "--out", self.work / "reports", config=settings, **options)

    def project(self) -> Path:
        shutil.rmtree(self.work / "site", ignore_errors=True)
        measure(CRASHFREQ, "init", self.work / "site")
        return self.work / "site"

    def compare(self, names: str, peer: Measured, ours: Measured, target: float, **limits: float) -> None:
        """One row of a table. `within` is how far the answers may differ, and `gib` caps our memory."""
        ratio, agreement = peer.seconds / ours.seconds, "–"
        if "within" in limits:
            difference = np.abs(np.subtract(peer.answer[: len(ours.answer)], ours.answer)).max()
            self.disagreements += not difference <= limits["within"]
            agreement = f"{'agree' if difference <= limits['within'] else 'DIFFER'} ({difference:.1g})"
        met = ratio >= target and ours.gib <= limits.get("gib", np.inf)
        goal = f"{target:.2g}×" + (f", {limits['gib']:g} GiB" if "gib" in limits else "")
        costs = [f"{value:.3g}" for run in (peer, ours) for value in (run.seconds, run.gib)]
        print_row(
            names,
            *costs,
            f"{ratio:.3g}×" if ratio < 999 else f"{ratio:,.0f}×",
            goal,
            "yes" if met else "**no**",
            agreement,
        )

    def headline(self) -> None:
        print_header("Headline", *_TARGET_COLUMNS)
        self.national()
        self.site(NATIONAL_ROWS)
        self.site(1500)
        rows = 2_000_000
        poisson, nb = (self.job(f"our_{job}", rows, repeats=3) for job in ("poisson", "nb"))
        self.compare("Poisson, 2M rows | glum", self.job("glum_poisson", rows, repeats=3), poisson, 3, within=0.5)
        self.compare("NB2, 2M rows | fixest", self.in_r("fixest", rows), nb, 15, within=0.5)
        self.compare("NB2, 2M rows | statsmodels", self.job("statsmodels_nb", rows), nb, 30, within=0.5)
        dense = network(self.work, rows, "dense")
        plain, by_length = (
            median_of(3, PYTHON, HERE / "jobs.py", name, dense) for name in ("one_dispersion", "dispersion_by_length")
        )
        self.compare("NB by length, 2M dense rows | plain NB", plain, by_length, 1 / 3)
        theirs, ours = (measure(PYTHON, HERE / "join.py", who) for who in ("geopandas", "crashfreq"))
        self.compare("1.2M points onto 2.2M lines | `sjoin_nearest`", theirs, ours, 2, within=1e-3, gib=4)

        print_header("Limits", "Job", "s", "GiB", "Target", "Met")
        for variant, gib in (("csv", 3), ("covariates", 4)):
            run = self.command("network-screening", network(self.work, NATIONAL_ROWS, variant))
            self.limit(f"`network-screening`, 21.7M rows, {variant}", run, f"{gib} GiB", run.gib <= gib)
        slowest = max((self.command(name, network(self.work, 1500)) for name in ANALYSES), key=lambda run: run.seconds)
        self.limit("The slowest command, 1,500 rows", slowest, "4 s", slowest.seconds <= 4)

    @staticmethod
    def limit(job: str, run: Measured, target: str, met: bool) -> None:
        print_row(job, f"{run.seconds:.3g}", f"{run.gib:.3g}", target, "yes" if met else "**no**")

    def fits(self) -> None:
        print_header("Slower peers", *_TARGET_COLUMNS)
        rows = 2_000_000
        check = self.job("our_zero_check", rows, repeats=3)
        self.compare("NB zero check, 2M rows | NumPy draws", self.job("numpy_draws", rows), check, 200, within=30)
        zinb = self.job("our_zinb", rows, "inflated", repeats=3)
        self.compare(
            "ZINB, 2M rows | statsmodels", self.job("statsmodels_zinb", rows, "inflated"), zinb, 10, within=0.5
        )
        self.compare("ZINB, 2M rows | pscl", self.in_r("pscl", rows, "inflated"), zinb, 10, within=0.5)

    def groups(self) -> None:
        print_header("Exposure fits", *_TARGET_COLUMNS)
        theirs, ours = (self.job(f"{who}_groups", NATIONAL_ROWS) for who in ("statsmodels", "our"))
        self.compare("Per-group fits, 21.7M rows | statsmodels", theirs, ours, 10, within=1e-4)

    def national(self) -> None:
        settings, recipe = network(self.work, NATIONAL_ROWS), self.recipe()
        sampled = settings.with_name("sampled.yml")
        sampled.write_text("data: .\nsample: 2000000\n")
        for name, config, target in (("every row", settings, 20), ("2M sample", sampled, 30)):
            ours = self.command("zero-calibration", config, repeats=3)
            ours.answer = [pd.read_csv(self.work / "reports/supporting/zero_calibration.csv").alpha[1]]
            # The samples differ, so α can agree only to within its sampling error.
            self.compare(
                f"`zero-calibration`, {name} | recipe", recipe, ours, target, within=4 * recipe.answer[1], gib=2.2
            )

    def site(self, rows: int) -> None:
        """A cold render, and then each page after an edit to its prose."""
        with tempfile.TemporaryDirectory() as kept:
            where: dict[str, Any] = {"cwd": self.project(), "cache": Path(kept), "config": network(self.work, rows)}
            whole, edits = measure("quarto", "render", **where), {}
            if rows == NATIONAL_ROWS:
                self.compare("The whole site, 21.7M rows | recipe", self.recipe(), whole, 2.5, gib=2.5)
            for page in PAGES:
                with (where["cwd"] / f"{page}.qmd").open("a") as file:
                    file.write("\nAn edit.\n")
                edits[page] = measure("quarto", "render", f"{page}.qmd", **where)
            page = max(edits, key=lambda page: edits[page].seconds)
            slowest = median_of(3, "quarto", "render", f"{page}.qmd", **where)
        job = f"The slowest page edit (`{page}`), {rows:,} rows | a trivial page"
        self.compare(job, self.trivial_page(), slowest, 1 / 1.5)

    def features(self) -> None:
        """Each feature by every route that reaches it."""
        columns = {}
        for rows in (15_000, NATIONAL_ROWS):
            placed, joined = network(self.work, rows, "positions"), records(self.work, rows)
            cells: dict[str, str] = {}
            for kind, settings in (("records", joined), ("positions", placed)):
                seconds = measure(PYTHON, "-m", "benchmarks.features", kind, settings).answer
                cells |= {f"API: {name}": f"{s:.1f}" for name, s in zip(_FEATURES[kind], seconds, strict=True)}
            runs = {
                f"`{name}` from records": self.command(name, joined) for name in ("network-screening", "evaluation")
            }
            new_rows(placed).to_csv(new := self.work / "new.csv", index=False)
            runs["`predict`, a row for each link"] = measure(CRASHFREQ, "predict", new, cwd=self.work, config=placed)
            with tempfile.TemporaryDirectory() as kept:
                where: dict[str, Any] = {"cwd": self.project(), "cache": Path(kept), "config": joined}
                runs["The site from records"] = measure("quarto", "render", **where)
                for page in ("sites", "evaluation"):
                    runs[f"Then `{page}.qmd` alone"] = measure("quarto", "render", f"{page}.qmd", **where)
                runs["Then the PDF"] = measure("quarto", "render", "--profile", "pdf", **where)
            cells |= {name: f"{run.seconds:.1f} ({run.gib:.1f})" for name, run in runs.items()}
            columns[f"{rows // 10:,} links"] = cells
        print_header("Features: seconds (GiB)", "", *columns)
        for name in cells:
            print_row(name, *(column[name] for column in columns.values()))

    def trivial_page(self) -> Measured:
        (book := self.work / "trivial").mkdir(exist_ok=True)
        (book / "_quarto.yml").write_text(_TRIVIAL_BOOK)
        (book / "index.qmd").write_text("# Trivial\n\n```{python}\n1 + 1\n```\n")
        measure("quarto", "render", cwd=book)
        return median_of(3, "quarto", "render", "index.qmd", cwd=book)

    def scaling(self) -> None:
        print_header("Growth of `zero-calibration`", "Rows", "s", "GiB", "s per added 1M rows", "GiB per added 1M rows")
        sizes = (2_000_000, 5_000_000, 10_000_000, NATIONAL_ROWS)
        runs = [self.command("zero-calibration", network(self.work, rows)) for rows in sizes]
        for at, (rows, run) in enumerate(zip(sizes, runs, strict=True)):
            added = (rows - sizes[at - 1]) / 1e6
            slopes = [(run.seconds - runs[at - 1].seconds) / added, (run.gib - runs[at - 1].gib) / added]
            print_row(f"{rows:,}", f"{run.seconds:.1f}", f"{run.gib:.2f}", *(f"{s:.2f}" if at else "–" for s in slopes))

    def small(self) -> None:
        print(f"\n`crashfreq --help`: {median_of(5, CRASHFREQ, '--help').seconds:.2f} s")
        self.grid(1500)

    def medium(self) -> None:
        self.grid(230_000)

    def large(self) -> None:
        self.grid(NATIONAL_ROWS)

    def grid(self, rows: int) -> None:
        """Every command cold, every family, and every page with the commands' results in the cache."""
        columns = {}
        for variant in VARIANTS:
            settings, cells = network(self.work, rows, variant), {}
            with tempfile.TemporaryDirectory() as kept:
                for name in ANALYSES:
                    run = self.command(name, settings, cache=Path(kept, name))
                    cells[f"`{name}`"] = f"{run.seconds:.1f} ({run.gib:.1f})"
                    shutil.copytree(Path(kept, name), Path(kept, "all"), dirs_exist_ok=True)
                families = measure(PYTHON, HERE / "jobs.py", "each_family", settings).answer
                cells |= {f"Fit {name}": f"{seconds:.2f}" for name, seconds in zip(MODELS, families, strict=True)}
                cells |= self.page_times(settings, Path(kept, "all")) if self.pages else {}
            print(f"Timed {variant} at {rows:,} rows: {cells}", file=sys.stderr)
            columns[variant] = cells
        print_header(f"{rows:,} rows: seconds (GiB)", "", *columns)
        for name in cells:
            print_row(name, *(column[name] for column in columns.values()))

    def page_times(self, settings: Path, cache: Path) -> dict[str, str]:
        render = measure("quarto", "render", cwd=self.project(), cache=cache, config=settings)
        starts = [(0.0, "Before the pages")]
        starts += [(at, f"`{page[1]}`") for at, line in render.lines if (page := re.search(r"\d\] (\S+qmd)", line))]
        return {page: f"{end - start:.1f}" for (start, page), (end, _) in pairwise(starts)}


def main() -> int:
    parts = ["headline", "features", "fits", "groups", "scaling", "small", "medium", "large"]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; default: headline")
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--work", type=Path, help="a folder in which to keep the inputs between runs")
    parser.add_argument("--no-pages", action="store_true", help="skip the renders of small, medium and large")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown part: {unknown.pop()}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench((arguments.work or Path(scratch)).absolute(), arguments.rscript, not arguments.no_pages)
        for part in arguments.parts or parts[:1]:
            getattr(bench, part)()
    return int(bench.disagreements > 0)


raise SystemExit(main())
