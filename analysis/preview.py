"""What `quarto preview` lacks: following the data and the shared words, and showing an error's message."""

import ast
import hashlib
import html
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import psutil

from analysis import files, wording
from analysis.errors import InputError
from analysis.settings import input_files, load_settings

FROZEN = Path(".quarto/_freeze")  # a preview replays executed pages from here, whatever `freeze` says
_POLL_SECONDS = 0.2
_IDLE_POLLS = 5  # for which Quarto must rest before its render is taken to be over


def running() -> psutil.Process | None:
    """The preview that this process works for, if any."""
    if "QUARTO_PROJECT_DIR" in os.environ:
        for parent in psutil.Process().parents():
            with suppress(psutil.Error):
                for program, command in pairwise(parent.cmdline()):
                    if Path(program).stem == "quarto":
                        return parent if command == "preview" else None
    return None


@contextmanager
def following() -> Iterator[None]:
    """Give a new preview its watcher. Once it is serving, put any error on its pages: Quarto shows an empty box."""
    quarto = running()
    if quarto and _marker(quarto).exists():
        try:
            yield
            for module in Path(files.REPORT).glob("*.py"):
                ast.parse(module.read_bytes(), module)
            wording.words()
        except (InputError, OSError, SyntaxError) as error:
            print(f"crashfreq: {error}", file=sys.stderr)
            _replace_pages(str(error))
        return
    if quarto:
        _marker(quarto).parent.mkdir(exist_ok=True)
        _marker(quarto).touch()
        code = f"from analysis.preview import watch; watch({quarto.pid})"
        subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    yield


def _marker(quarto: psutil.Process) -> Path:
    return Path(".quarto", f"watched-{quarto.pid}-{quarto.create_time():.0f}")


def _sources() -> list[Path]:
    folders = [Path(), *(page.parent.parent.parent.relative_to(FROZEN) for page in FROZEN.rglob("html.json"))]
    return sorted({source for folder in set(folders) for source in folder.glob("*.qmd")})


def _replace_pages(message: str) -> None:
    """Leave the message where the preview looks for each executed page."""
    for source in _sources():
        text = source.read_text(encoding="utf-8")
        title = re.search(r"(?m)^# .*", text)
        notice = f"```{{=html}}\n<pre style='white-space: pre-wrap'>crashfreq: {html.escape(message)}</pre>\n```"
        markdown = f"{title[0] if title else ''}\n\n{notice}\n"
        result = {"engine": "jupyter", "markdown": markdown, "supporting": [], "filters": [], "includes": {}}
        path = FROZEN / source.with_suffix("") / "execute-results" / "html.json"
        with files.replacing(path) as scratch:
            scratch.write_text(json.dumps({"hash": hashlib.md5(text.encode()).hexdigest(), "result": result}))


def forget_pages(unless: str | None = None) -> None:
    """Have the preview execute its pages again, but for those that match a pattern."""
    for executed in FROZEN.rglob("execute-results/*.json"):
        if not (unless and re.search(unless, executed.read_text(encoding="utf-8"))):
            executed.unlink(missing_ok=True)


def _shared_state() -> object:
    """All that every page depends on."""
    try:
        settings = load_settings()
        return settings, wording.edition(), [path.stat().st_ctime_ns for path in input_files(settings)]
    except (InputError, OSError) as error:
        return str(error)


def _page_state() -> object:
    with suppress(OSError):  # an editor's save may remove the file for a moment
        return [source.stat().st_mtime_ns for source in _sources()]
    return None


def _render_again() -> None:
    config = Path("_quarto.yml")
    later = max(time.time(), config.stat().st_mtime + 1)  # Quarto compares whole seconds
    os.utime(config, (later, later))


def watch(pid: int) -> None:
    """Until the preview ends, answer each change by having it render again.

    Quarto credits a render with the files as they stand when it ends. So a save that lands during one,
    even to the page itself, is answered once more when Quarto has come to rest.
    """
    quarto = psutil.Process(pid)
    marker, shared, pages = _marker(quarto), _shared_state(), _page_state()
    idle_polls, overtaken = 0, False
    with suppress(psutil.NoSuchProcess):
        while quarto.is_running() and quarto.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
            shared_before, pages_before = shared, pages
            shared, pages = _shared_state(), _page_state()
            if shared != shared_before:
                _render_again()
            if (shared, pages) != (shared_before, pages_before) and idle_polls < _IDLE_POLLS:
                overtaken = True
            has_work = any(child.pid != os.getpid() for child in quarto.children())
            idle_polls = 0 if quarto.cpu_percent() > 15 or has_work else idle_polls + 1
            if overtaken and idle_polls >= _IDLE_POLLS:
                overtaken = False
                forget_pages()
                _render_again()
    marker.unlink(missing_ok=True)
