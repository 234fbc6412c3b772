"""Reports and the cache: never stale, never half-written, and never running a user's text."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import networks
import pandas as pd
import pyogrio
import pytest
import shapely

from analysis import InputError, Study, cache, files, site, tables
from analysis.cli import ANALYSES, main
from analysis.models import solver
from analysis.report import page
from roadfiles.settings import LINKS

SETTINGS = "data: roads.csv\nlength_unit: km\n"
COMMAND = [sys.executable, "-m", "analysis"]
COLUMNS = {
    "data_summary": "rows links collisions rows_excluded collisions_excluded simulated",
    "zero_calibration": "model mean zeros_observed zeros_expected zeros_sd p_value adjusted_z adjusted_p alpha "
    "alpha_se log_likelihood converged gradient_norm offset_adequate next_step",
    "coefficients": "model mean term estimate se se_clustered",
    "exposure_scaling": "grouping group links collisions intercept beta beta_se beta_aadt beta_aadt_se "
    "beta_length beta_length_se",
    "ksi_by_speed": "speed_limit collisions ksi share lower upper",
    "exposure_specifications": "learner specification deviance gain gain_se",
    "families": "model log_likelihood aic alpha pi converged held_out_log_score recommended",
    "screening": "link observed predicted weight expected sd excess rank aadt length last_year",
    "means": "mean held_out_log_score gain gain_se predicted_over_observed recommended",
    "windows": "route from to observed predicted excess rank",
    "excluded_rows": "link year row reason collisions",
    "crash_records": "status records",
    "model_summary": "mean family deviance_explained",
    "routes": "route links length observed predicted",
    "patterns": "link column value count collisions usual_share probability flagged",
    "spots": "rank x y collisions ksi",
    "crash_assignments": "file row link year status",
    "evaluation": "group method sites before after expected_after cmf lower upper",
}


def project(rows=None):
    (networks.table(lasting=1) if rows is None else rows).to_csv("roads.csv", index=False)
    Path("analysis.yml").write_text(SETTINGS)


def reports(folder="reports"):
    return {path.name: path.read_bytes() for path in Path(folder).rglob("*.*")}


@pytest.mark.parametrize("links", [400, 3])
def test_each_command_writes_its_report_and_tables(links):
    project(networks.table(links=links, lasting=1))
    before = Path("roads.csv").read_bytes()
    assert [main([command, "--out", "out"]) for command in ANALYSES] == [0] * len(ANALYSES)
    assert all(Path("out", command.replace("-", "_") + ".md").stat().st_size > 300 for command in ANALYSES)
    for name, columns in COLUMNS.items():
        assert set(columns.split()) <= set(pd.read_csv(f"out/supporting/{name}.csv"))
    assert all(set(pd.read_csv(path, dtype=str).run) <= {Study().run.id} for path in Path("out").rglob("*.csv"))
    assert Path("roads.csv").read_bytes() == before


def test_a_second_run_fits_nothing_and_writes_the_same(monkeypatch):
    project()
    assert [main([command]) for command in ANALYSES] == [0] * len(ANALYSES)
    monkeypatch.setattr(solver, "_newton", None)
    monkeypatch.setattr(Study, "network", None)
    assert [main([command, "--out", "again"]) for command in ANALYSES] == [0] * len(ANALYSES)
    assert reports("again") == reports()


def test_changed_data_are_noticed_even_with_the_same_size_and_time():
    rows = networks.table(lasting=1).drop(columns="fatal")
    project(rows)
    before, stat = Study().account().collisions, Path("roads.csv").stat()
    rows.loc[rows.collisions.idxmin(), "collisions"] = 1
    project(rows)
    os.utime("roads.csv", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert Path("roads.csv").stat().st_size == stat.st_size
    assert Study().account().collisions == before + 1


def test_changed_settings_and_dataframes_are_noticed():
    rows = networks.table()
    variants = [networks.study(rows), networks.study(rows, seed=2), networks.study(rows, length_unit="mi")]
    variants += [
        networks.study(rows.assign(aadt=rows.aadt + 1)),
        networks.study(rows.rename(columns={"year": "y"})),
    ]
    assert len({study.run.id for study in variants}) == 5
    assert networks.study(rows.copy()).run.id == variants[0].run.id
    rows.loc[0, "collisions"] = 77
    assert variants[0].account().collisions == networks.table().collisions.sum()


def test_settings_by_year_name_a_run():
    wide = networks.table(years=1).eval("later = collisions")
    columns = {"aadt": "aadt", "length": "length"}
    runs = [
        networks.study(wide, columns=columns | {"collisions": {2012: "collisions", year: "later"}})
        for year in (2013, 2014)
    ]
    assert runs[0].run.id != runs[1].run.id


def test_changed_code_is_noticed_and_changed_prose_is_not():
    shutil.copytree(files.PACKAGE, "analysis", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(files.PUBLISHED.parent, files.REPORT)

    def fingerprint_after_editing(name):
        with Path("analysis", name).open("a") as file:
            file.write("# edited\n")
        return subprocess.check_output([sys.executable, "-c", "from analysis.fingerprint import CODE; print(CODE)"])

    first, second = (fingerprint_after_editing("report/text.py") for _ in range(2))
    assert first == second != fingerprint_after_editing("models/likelihoods.py")


def test_data_that_change_during_a_run_poison_nothing():
    project()
    study = Study()
    project(networks.table(seed=5))
    with pytest.raises(InputError, match="changed while"):
        study.account()
    assert not list(Path("cache").glob("*"))


def test_lines_that_change_after_the_rows_were_read_poison_nothing():
    assert main(["simulate", "data", "--scale", "0.001"]) == 0
    study = Study()
    study.account()
    assert main(["simulate", "data", "--scale", "0.001", "--seed", "2"]) == 0
    with pytest.raises(InputError, match="changed while"):
        study.stretches()


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:-1] + bytes([b[-1] ^ 1])],
    ids=["cut", "empty", "flipped"],
)
def test_a_damaged_cache_is_recomputed(damage):
    project()
    assert main(["zero-calibration"]) == 0
    for entry in Path("cache").iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert main(["zero-calibration", "--out", "again"]) == 0
    assert reports("again") == reports()


def test_a_pickle_with_a_true_checksum_is_neither_run_nor_believed():
    payload = b"cos\nmkdir\n(S'ran'\ntR."
    cache.write("entry", "text")
    stored = Path("cache/entry.crashfreq")
    assert stored.read_bytes()[:4] == cache._checksum(stored.read_bytes()[4:])
    stored.write_bytes(cache._checksum(payload) + payload)
    assert cache.read("entry", str) is None
    assert not Path("ran").exists()
    pickle.loads(payload)
    assert Path("ran").exists()


def test_the_cache_is_bounded_and_leaves_other_files_alone(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 5500)
    Path("cache").mkdir()
    Path("cache/thesis.docx").write_bytes(bytes(9000))
    Path(f"cache/.killed{files.PARTIAL}").touch()
    os.utime(f"cache/.killed{files.PARTIAL}", (0, 0))
    for n in range(20):
        cache.write(str(n), "x" * 1000)
        os.utime(f"cache/{n}.crashfreq", (n, n))
    assert {path.stem for path in Path("cache").iterdir()} == {"thesis", "15", "16", "17", "18", "19"}


def test_an_unwritable_cache_only_costs_time(monkeypatch):
    project()
    monkeypatch.setenv("CRASHFREQ_CACHE", "roads.csv/cache")
    assert main(["zero-calibration"]) == 0


def test_a_run_killed_while_writing_leaves_whole_files():
    project()
    assert main(["zero-calibration"]) == 0
    before = reports()
    script = (
        "import os, pyarrow.csv; from analysis.cli import main\n"
        "pyarrow.csv.write_csv = lambda table, path, options: (path.write_text('half'), os._exit(9))\n"
        "main(['zero-calibration'])"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    assert {name: text for name, text in reports().items() if not name.startswith(".")} == before


def test_concurrent_runs_agree_with_a_lone_one(monkeypatch):
    project()
    runs = [subprocess.Popen([*COMMAND, "network-screening"], stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [run.wait() for run in runs] == [0, 0, 0]
    monkeypatch.setenv("CRASHFREQ_CACHE", "another")
    assert main(["network-screening", "--out", "alone"]) == 0
    assert reports() == reports("alone")


def test_an_input_where_an_output_would_go_is_not_overwritten(capsys):
    Path("reports/supporting").mkdir(parents=True)
    networks.table().to_csv("reports/supporting/screening.csv", index=False)
    Path("analysis.yml").write_text(SETTINGS.replace("roads.csv", "reports/supporting/screening.csv"))
    before = reports()
    assert main(["network-screening"]) == 2
    assert "never written to" in capsys.readouterr().err
    assert reports() == before


def test_ids_that_a_spreadsheet_would_run_are_inert_in_csv_and_exact_in_parquet(monkeypatch):
    monkeypatch.setattr(tables, "PARQUET_FROM_LINKS", 100)
    risky, harmless = ["=1+1", "@fig-x", "+A1", "-2+3"], ["-7", "O'Neil", "a|b", 'x,"y" z', "007", "NA"]
    project(networks.table(lasting=1).astype({"link": object}).replace({"link": dict(enumerate(risky + harmless, 1))}))
    assert main(["network-screening"]) == 0
    in_csv = pd.read_csv("reports/supporting/screening.csv", dtype=str, keep_default_na=False).link
    assert {*(f"'{text}" for text in risky), *harmless} <= set(in_csv)
    assert {*risky, *harmless} <= set(pd.read_parquet("reports/supporting/screening.parquet").link)


def test_long_work_shows_progress(capsys, monkeypatch):
    project()
    monkeypatch.setattr("analysis.study.steps._QUIET_SECONDS", 0)
    assert main(["model-checks"]) == 0
    assert "Scoring every family on held-out links" in capsys.readouterr().err


def test_help_imports_nothing_heavy():
    loaded = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "zero-calibration" in loaded.stdout
    assert "numpy" not in loaded.stderr


@pytest.mark.parametrize("name", ["zero_calibration.md", "supporting/coefficients.csv"])
def test_a_file_that_we_did_not_write_is_not_replaced(name, capsys):
    project()
    Path("reports/supporting").mkdir(parents=True)
    Path("reports", name).write_text("my own notes,on simulated data")
    assert main(["zero-calibration"]) == 2
    assert "did not write it" in capsys.readouterr().err
    assert list(reports().values()) == [b"my own notes,on simulated data"]


def test_a_report_uses_the_projects_words_or_else_the_packaged_ones():
    project()
    assert main(["zero-calibration"]) == 0
    assert "NB reproduces the zeros" in Path("reports/zero_calibration.md").read_text()
    Path(files.REPORT).mkdir()
    words = (files.TEMPLATE / files.REPORT / "zeros.md").read_text()
    Path(files.REPORT, "zeros.md").write_text(words.replace("NB reproduces the zeros", "NB will do"))
    assert main(["zero-calibration"]) == 0
    assert "NB will do" in Path("reports/zero_calibration.md").read_text()


def test_a_missing_link_can_be_found_among_the_excluded_rows():
    rows = networks.table(lasting=1)
    project(rows.assign(aadt=rows.aadt.mask(rows.link == 7, 0)))
    assert main(["network-screening"]) == 0
    assert 7 not in set(pd.read_csv("reports/supporting/screening.csv").link)
    gone = pd.read_csv("reports/supporting/excluded_rows.csv")
    assert gone[["link", "year", "row"]].to_numpy().tolist() == [[7, 2012, 20], [7, 2013, 21], [7, 2014, 22]]


def test_the_ranking_opens_in_a_gis():
    assert main(["simulate", "data", "--scale", "0.002"]) == 0
    assert [main(["network-screening"]) for _ in range(2)] == [0, 0]
    meta, table = pyogrio.read_arrow("reports/supporting/screening.gpkg")
    ranks = pd.read_csv("reports/supporting/screening.csv")
    assert table["link"].to_pylist() == ranks.link.tolist()
    lines = pd.read_parquet("data" / LINKS).set_index("link_id").geometry[ranks.link]
    assert shapely.equals(shapely.from_wkb(table["geom"].to_pylist()), shapely.from_wkb(lines.to_numpy())).all()
    assert meta["crs"]


def write(contents):
    for name, text in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture
def quick_site(monkeypatch):
    """A project whose `prepare` computes nothing."""
    assert main(["init", "."]) == 0
    project()
    monkeypatch.setattr(Study, "compute_site", lambda study: [])


@pytest.mark.parametrize("rendering", ["_site", "_pdf"])
def test_a_new_run_removes_all_that_the_last_one_published_and_nothing_else(quick_site, monkeypatch, rendering):
    monkeypatch.setenv("QUARTO_PROJECT_OUTPUT_DIR", rendering)
    assert main(["prepare"]) == 0
    first = Study()
    download, edited, *_ = page.downloads(first, "zero-calibration")
    shutil.copytree("downloads", "_site/downloads", ignore=shutil.ignore_patterns(".*"))
    stamped = f'<span data-run="{first.run.id}">'
    figure = "figure-html/fig-map-output-1.svg"
    pages = {"_site/index.html": stamped, "_site/deleted.html": stamped}
    pages |= {"_site/unstamped.html": '<meta name="generator" content="quarto-1.9">'}
    ours = dict.fromkeys(
        [f"_site/index_files/{figure}", f"index_files/{figure}", f".quarto/_freeze/index/{figure}"], ""
    )
    ours |= {"_pdf/report.pdf": "/Creator (Typst 0.14)"}
    theirs = {download.with_name("notes.txt"): "mine", "downloads/202401151030/extract.csv": "an input"}
    theirs |= {"_site/saved.html": stamped, edited: "my corrections", "_site/index_files/figure-html/mine.svg": ""}
    theirs |= {"_pdf/signed.pdf": "/Creator (Typst 0.14)", "index_files/notes.txt": "", "unstamped.qmd": "```{python}"}
    theirs |= {"_site/references.html": '<meta name="generator" content="quarto-1.9">'}
    index = [{"href": f"{name}.html#top"} for name in ("index", "deleted", "references")]
    write(pages | ours | theirs | {"_site/search.json": json.dumps(index)})

    assert main(["prepare"]) == 0
    assert all(Path(name).read_text() == text for name, text in (pages | ours | theirs).items())
    Path("analysis.yml").write_text(SETTINGS + "publish_links: false\n")
    assert main(["prepare"]) == 0
    assert {name: Path(name).read_text() for name in theirs} == theirs
    assert not [name for name in (*ours, download, "_site" / download, "_site" / edited) if Path(name).exists()]
    assert all("quarto render" in Path(name).read_text() for name in pages)
    assert json.loads(Path("_site/search.json").read_text()) == index[2:]


def test_advice_is_printed_on_every_render_and_a_cached_one_imports_nothing_heavy(quick_site, monkeypatch, capsys):
    monkeypatch.setattr(Study, "compute_site", lambda study: ["ours"])
    Path(files.REPORT, "words.yml").write_text("advice: {ours: Supply a column.}")
    assert main(["prepare"]) == 0
    assert "Supply a column." in capsys.readouterr().err
    log = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "prepare"], capture_output=True, text=True)
    assert (log.returncode, "Supply a column." in log.stderr, "numpy" in log.stderr) == (0, True, False)


def test_prepare_works_as_the_first_process_of_a_container(quick_site, monkeypatch):
    monkeypatch.setenv("QUARTO_PROJECT_DIR", ".")
    monkeypatch.setattr(os, "getppid", lambda: 0)
    monkeypatch.setattr("psutil.Process.ppid", lambda process: 0)
    assert main(["prepare"]) == 0


@pytest.mark.parametrize(("step", "remedy"), [(-1, "crashfreq upgrade"), (1, "newer crashfreq")])
def test_prepare_refuses_a_project_of_another_format(quick_site, capsys, step, remedy):
    config = Path("_quarto.yml")
    config.write_text(config.read_text().replace(f"format: {site.FORMAT}", f"format: {site.FORMAT + step}"))
    assert main(["prepare"]) == 2
    assert remedy in capsys.readouterr().err


def test_a_module_that_would_hide_the_package_is_named(capsys):
    project()
    Path("analysis.py").write_text("")
    assert main(["prepare"]) == 2
    assert "your analysis.py" in capsys.readouterr().err
