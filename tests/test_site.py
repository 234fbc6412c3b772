"""A real install, real renders and a real browser. A render takes a minute, so one site serves nearly every claim."""

import functools
import html
import http.server
import io
import json
import os
import re
import shutil
import signal
import site as site_packages
import socket
import subprocess
import sys
import threading
import time
import venv
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urldefrag
from urllib.request import urlopen

import networks
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pypdf
import pytest
from conftest import REPOSITORY
from matplotlib.image import imsave
from playwright.sync_api import expect, sync_playwright
from renders import faults, run

from analysis.cli import main
from analysis.report.style import short
from roadfiles.settings import LINKS, STAGE2

LABELS = [
    "<script>alert(1)</script>",
    "@fig-x",
    "$a$",
    "a|b",
    "=1+1",
    "O'Neil",
    "{{< env HOME >}}",
    "`{python} 7*191` *b*",
    "国道",
    "= 2 lanes",
    "/ a: b",
    "- a",
    "+ a",
    "1. a",
]


# What reaches past the text's column, or holds more than it shows.
CLIPPED = """() => {
  const edge = document.querySelector("main").getBoundingClientRect().right + 1;
  return [...document.querySelectorAll("main :is(table, td, th, math, img, p, .cell-output-display, [id^=eq-])")]
    .filter((part) => part.checkVisibility())
    .filter((part) => part.getBoundingClientRect().right > edge
      || (part.clientWidth && part.scrollWidth > part.clientWidth + 1))
    .map((part) => part.tagName + " " + part.textContent.trim().slice(0, 40));
}"""
# The smallest size in pixels of the figures' 11-point text.
FIGURE_TEXT = "Math.min(99, ...[...document.querySelectorAll('main img')].map(i => 14.67 * i.width / i.naturalWidth))"


def checkout(folder):
    """The files that a clone of the working tree would have."""
    listed = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard", "-z"], cwd=REPOSITORY, text=True)
    for name in filter(None, listed.split("\0")):
        if (REPOSITORY / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name)
    return folder


def install(requirement, folder):
    """An environment with only crashfreq of its own. It borrows the dependencies, which saves minutes."""
    venv.create(folder)
    python = folder / "bin" / "python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", requirement],
        check=True,
    )
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(site_packages.getsitepackages()[0])
    env = os.environ | {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}", "QUARTO_PYTHON": str(python)}
    env = {name: value for name, value in env.items() if not name.startswith(("CRASHFREQ", "PYTHONPATH"))}
    assert str(folder) in run(python, "-c", "import analysis; print(analysis.__file__)", cwd=folder, env=env)[1]
    return env | {"CRASHFREQ_CACHE": str(folder / "cache")}


def awkward_network(folder):
    """A simulated network whose classes and ids look like markup, with a column that must not be published."""
    assert main(["simulate", str(folder), "--scale", "0.002"]) == 0
    ids = pq.read_table(folder / LINKS)["link_id"].to_pylist()
    label_of = {link: LABELS[at % len(LABELS)] for at, link in enumerate(ids)}
    renamed = {link: f"{label_of[link]} {at}" for at, link in enumerate(ids)}
    for name in STAGE2:
        rows = pq.read_table(folder / name)
        links = rows["link_id"].to_pylist()
        changed = {"link_id": [renamed[link] for link in links], "private": ["must stay private"] * len(links)}
        if name == LINKS:
            changed["road_classification"] = [label_of[link] for link in links]
        columns = {column: rows[column] for column in rows.column_names} | changed
        pq.write_table(pa.table(columns, metadata=rows.schema.metadata), folder / name)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """An organisation's site, made from a wheel, far from the checkout: its folder, its log and its environment."""
    home = tmp_path_factory.mktemp("analyst")
    source, folder = checkout(home / "source"), home / "my report"
    subprocess.run([sys.executable, "-m", "build", "-o", home / "dist", source], check=True, capture_output=True)
    shutil.rmtree(source)
    env = install(next((home / "dist").glob("*.whl")), home / "venv")
    assert run("crashfreq", "init", folder, cwd=home, env=env)[0] == 0
    awkward_network(folder / "data")
    imsave(folder / "logo.png", [[0, 1, 0]])
    (folder / "_brand.yml").write_text("logo:\n  medium: logo.png\n")
    config = folder / "_quarto.yml"
    config.write_text(config.read_text().replace("  # author: Your organisation", "  author: Shire Highways"))
    return folder, render(folder, env | {"QUARTO_USE_FILE_FOR_PROJECT_OUTPUT_FILES": str(home / "listing")}), env


@pytest.fixture(scope="module")
def with_pdf(site, tmp_path_factory):
    folder = shutil.copytree(site[0], tmp_path_factory.mktemp("pdf") / "report")
    render(folder, site[2], "--profile", "pdf")
    return folder


def render(folder, env, *arguments):
    status, log = run("quarto", "render", *arguments, cwd=folder, env=env)
    assert status == 0, log
    return log


def published(folder):
    """The content of each file of the site and the PDF, but for Quarto's libraries."""
    paths = [*folder.glob("_site/**/*.*"), *folder.glob("_pdf/**/*.*")]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if "site_libs" not in path.parts}


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture
def browse():
    """Open a site's pages in Chromium, and collect everything that goes wrong."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert executable, "Install Chromium to run the browser tests."

    def pages(folder, width, name="*"):
        handler = functools.partial(QuietHandler, directory=folder / "_site")
        with (
            http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
            sync_playwright() as playwright,
        ):
            threading.Thread(target=server.serve_forever, daemon=True).start()
            root, problems = f"http://127.0.0.1:{server.server_port}/", []
            page = playwright.chromium.launch(executable_path=executable).new_page(
                viewport={"width": width, "height": 800}
            )
            page.route(
                lambda url: not url.startswith(root),
                lambda route: (problems.append(route.request.url), route.abort()),
            )
            page.on("console", lambda message: message.type == "error" and problems.append(message.text))
            page.on("pageerror", problems.append)
            page.on("dialog", lambda dialog: (problems.append("a script ran"), dialog.dismiss()))
            try:
                for file in sorted((folder / "_site").glob(f"{name}.html")):
                    page.goto(root + file.name)
                    yield page, root
                    assert not problems, file.name
            finally:
                server.shutdown()

    return pages


def check_page(page, root, folder):
    for link in page.eval_on_selector_all("a[href]", "links => links.map(link => link.href)"):
        if link.startswith(root):
            path, anchor = urldefrag(unquote(link.removeprefix(root)))
            target = folder / "_site" / (path or "index.html")
            assert target.is_file(), link
            assert not anchor or f'id="{anchor}"' in target.read_text(), link
    assert page.evaluate("[...document.querySelectorAll('main img')].every(image => image.naturalWidth && image.alt)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{page.url} scrolls sideways"
    assert page.locator("details.code-fold[open]").count() == 0
    assert page.evaluate(CLIPPED) == [], page.url
    assert page.evaluate(FIGURE_TEXT) >= 10, page.url


def test_the_site_renders_cleanly_with_every_chapter_and_says_that_it_is_simulated(site):
    folder, log, _ = site
    assert faults(folder, log) == []
    assert {page.stem for page in folder.glob("_site/*.html")} == {page.stem for page in REPOSITORY.glob("*.qmd")}
    for page in folder.glob("_site/*.html"):
        assert ("Simulated data" in page.read_text()) == (page.stem != "references")
    figures = [html.unescape(figure.read_text()) for figure in folder.glob("_site/*_files/*/*.svg")]
    assert len(figures) > 10
    assert all("Simulated data" in figure for figure in figures)
    assert any(all(f">{short(label, 22)}<" in figure for label in LABELS) for figure in figures)
    assert sum(file.stat().st_size for file in folder.glob("_site/**/*.*")) < 15e6
    assert all(len(table.read_text().splitlines()) > 1 for table in folder.glob("_site/**/*.csv"))


def test_the_search_index_has_prose_and_no_code(site):
    searched = (site[0] / "_site" / "search.json").read_text()
    assert "rootogram" in searched
    assert not re.findall(r"study\.\w|\\\\(?:alpha|mu|frac)", searched)
    citing = {entry["href"] for entry in json.loads(searched) if "Using Rootograms" in entry["text"]}
    assert citing == {"references.html"}


@pytest.mark.parametrize("width", [1024, 800, 375])
def test_the_site_works_offline_in_a_browser(site, browse, width):
    for page, root in browse(site[0], width):
        check_page(page, root, site[0])
        if width == 1024 and page.url.endswith("index.html"):
            assert "Shire Highways" in page.inner_text("main")
            assert page.locator("img.sidebar-logo:visible").evaluate("logo => logo.naturalWidth") == 3
            page.locator("#quarto-search input").fill("rootogram")
            page.locator(".search-result-doc").first.wait_for()
        if width == 1024 and page.url.endswith("exposure-scaling.html"):
            assert set(LABELS) <= set(page.locator("main td").all_inner_texts())
        if width == 800:
            page.emulate_media(media="print")
            assert page.evaluate(CLIPPED) == [], page.url
            page.emulate_media(media="screen")


def test_clipped_content_is_detected_and_the_ranking_can_be_searched_and_sorted(site, browse):
    for page, _ in browse(site[0], 1280, "network-screening"):
        ranks = page.locator("#tbl-top tbody td:first-child")
        assert ranks.all_inner_texts()[:20] == [str(rank) for rank in range(1, 21)]
        for _ in ("ascending", "descending"):
            page.locator("#tbl-top th").first.click()
        places = [int(text.replace(",", "")) for text in ranks.all_inner_texts()]
        assert places[0] > 20
        assert places == sorted(places, reverse=True)
        links = pd.read_csv(next(site[0].glob("_site/downloads/*/screening.csv"))).link
        at = links[30:100].str.fullmatch(r"\D+ \d{4}").idxmax()
        page.locator("#tbl-top input").fill(links[at].lstrip("'").lower())
        expect(ranks).to_have_text([str(at + 1)])
        page.add_style_tag(content="#tbl-top table { min-width: 1500px }")
        assert page.evaluate(CLIPPED)


def test_nothing_published_holds_a_local_path_or_a_copy_of_the_input(site, with_pdf):
    for name, content in published(with_pdf).items():
        assert not name.endswith(".parquet")
        for secret in (site[0].parent, with_pdf.parent, f"{Path.home()}/", sys.prefix, "must stay private"):
            assert str(secret).encode() not in content, (name, secret)


def test_the_pdf_has_the_logo_and_labels_as_text_and_no_code_and_leaves_the_site_alone(site, with_pdf):
    files_now = published(with_pdf)
    sheets = pypdf.PdfReader(io.BytesIO(files_now.pop("_pdf/report.pdf"))).pages
    assert files_now == published(site[0])
    assert "Shire Highways" in sheets[0].extract_text()
    assert (3, 1) in [picture.image.size for picture in sheets[0].images]
    text = " ".join(" ".join(sheet.extract_text() for sheet in sheets).split())
    assert [label for label in LABELS if label.isascii() and label not in text] == []
    assert not re.findall(r"study\.\w|import page|Download:", text)


def test_one_page_of_a_new_run_leaves_nothing_of_the_old_and_broken_prose_is_detected(site, with_pdf, tmp_path):
    folder = shutil.copytree(with_pdf, tmp_path / "report")
    before = published(folder)
    old_run = re.search(rb'data-run="(\w+)"', before["_site/index.html"])[1]
    (folder / "analysis.yml").write_text("publish_links: false\n")
    with (folder / "index.qmd").open("a") as page:
        page.write("\nSee @fig-gone, [@nobody2000] and $\\nosuch{1}$.\n")
    log = render(folder, site[2], "index.qmd")

    after = published(folder)
    unchanged = {name for name in after if after[name] == before.get(name)}
    assert unchanged <= {"_site/_support/site.css", "_site/logo.png", "_site/references.html"}
    assert not [name for name, content in after.items() if old_run in name.encode() + content]
    assert all(Path(name).name.encode() in after["_site/index.html"] for name in after if name.endswith(".svg"))
    assert {entry["href"][:5] for entry in json.loads(after["_site/search.json"])} <= {"index", "refer"}
    found = " ".join(faults(folder, log))
    assert "nobody2000" in found
    assert "fig-gone" in found or "unresolved" in found
    assert 'class="math' in found


def test_a_preview_of_a_clone_loses_no_save_and_shows_errors(tmp_path):
    folder = checkout(tmp_path / "clone")
    for page in folder.glob("*.qmd"):
        page.unlink()
    (folder / "index.qmd").write_text(
        "# Data\n```{python}\nfrom analysis import Study\nfrom analysis.report import page\n"
        "study = Study()\nsay = page.start(study)\n```\n"
        "`{python} say.data.banner()` It has `{python} study.account().links` links. `{python} say.ours.word()`"
    )
    (folder / "second.qmd").write_text("# Second")
    (folder / "_report/ours.md").write_text("{% macro word() %}Ours.{% endmacro %}")
    (folder / "analysis.yml").write_text("data: roads.csv\nlength_unit: km\n")
    networks.table(links=20).to_csv(folder / "roads.csv", index=False)
    # The last step of a render saves whatever waits in `saves`, and then lingers.
    (folder / "save.py").write_text(
        "import pathlib, time\nfor path in pathlib.Path('../saves').glob('*'):\n    path.replace(path.name)\n"
        "    time.sleep(1)\n"
    )
    config = re.sub(r"(    - .*qmd\n)+", "    - index.qmd\n    - second.qmd\n", (folder / "_quarto.yml").read_text())
    (folder / "_quarto.yml").write_text(config.replace("_support/search.py", "[_support/search.py, save.py]"))
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]

    def wait_for(phrase):
        for _ in range(120):
            with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/index.html") as reply:
                if phrase in reply.read().decode():
                    return
            time.sleep(0.5)
        pytest.fail(f"the preview never said '{phrase}'")

    command = ["quarto", "preview", "--no-browser", "--port", str(port)]
    preview = subprocess.Popen(command, cwd=folder, start_new_session=True)
    try:
        wait_for("It has 20 links")
        Path("saves").mkdir()
        networks.table(links=27).to_csv("saves/roads.csv", index=False)
        (folder / "_report/ours.md").write_text("{% macro word() %}{{ misspelt }}{% endmacro %}")
        wait_for("It has 27 links")
        wait_for("misspelt")
        Path("saves/index.qmd").write_text((folder / "index.qmd").read_text() + " Saved late.")
        (folder / "_report/ours.md").write_text("{% macro word() %}Mended.{% endmacro %}")
        wait_for("Mended. Saved late.")
        (folder / "analysis.yml").write_text("sed: 3")
        wait_for("Did you mean")
    finally:
        os.killpg(preview.pid, signal.SIGKILL)
        preview.wait()


def test_the_site_can_be_published_to_github_pages(site, tmp_path):
    folder, remote = shutil.copytree(site[0], tmp_path / "report"), tmp_path / "remote.git"
    env = site[2] | {
        f"GIT_{who}_{what}": "t@example.org" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    for step in (
        f"init -q --bare {remote}",
        "init -q -b main",
        "add .",
        "commit -qm pages",
        f"remote add origin {remote}",
        "push -q origin main main:gh-pages",
    ):
        assert run("git", *step.split(), cwd=folder, env=env)[0] == 0
    status, log = run(
        "quarto", "publish", "gh-pages", "--no-render", "--no-prompt", "--no-browser", cwd=folder, env=env
    )
    assert status == 0, log
    names = run("git", "ls-tree", "-r", "--name-only", "gh-pages", cwd=remote)[1].split()
    assert {"index.html", "search.json", "screening.csv"} <= {Path(name).name for name in names}


def test_a_failing_render_shows_the_message_and_no_traceback():
    assert main(["init", "."]) == 0
    Path("analysis.yml").write_text("sed: 3")
    status, log = run("quarto", "render", cwd=".")
    assert status != 0
    assert "unknown setting 'sed'. Did you mean 'seed'?" in log
    assert "Traceback" not in log
    assert len(log.strip().splitlines()) < 6, log


def test_an_install_from_git_works_without_quarto(tmp_path):
    source = checkout(tmp_path / "source")
    for step in (
        ["init", "-q"],
        ["add", "."],
        ["-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-qm", "."],
    ):
        subprocess.run(["git", *step], cwd=source, check=True)
    env = install(f"git+{source.as_uri()}", tmp_path / "venv") | {"PATH": str(tmp_path / "venv" / "bin")}
    shutil.rmtree(source)
    networks.table(lasting=1).rename(columns={"length": "Length (km)"}).to_excel("roads.xlsx", index=False)
    command = tmp_path / "venv" / "bin" / "crashfreq"
    assert run(command, "init", "report", "--data", "roads.xlsx", cwd=".", env=env)[0] == 0
    assert {page.name for page in REPOSITORY.glob("*.qmd")} == {page.name for page in Path("report").glob("*.qmd")}
    status, output = run(command, "zero-calibration", cwd="report", env=env)
    assert (status, "next_step: nb" in output) == (0, True)
