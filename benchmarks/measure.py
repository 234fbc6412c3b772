"""Time and peak memory of a command, each run in a fresh process."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

PYTHON = sys.executable
CRASHFREQ = Path(PYTHON).with_name("crashfreq")


@dataclass
class Measured:
    seconds: float
    gib: float
    answer: list[float] = field(default_factory=list)
    lines: list[tuple[float, str]] = field(default_factory=list)  # the output, with when each line came


def measure(*command: Any, cwd: Path | None = None, cache: Path | None = None, config: Path | None = None) -> Measured:
    """Run `command` with an empty cache unless one is given.

    A command that prints a JSON object last may give its own `seconds`, to leave out its set-up.
    """
    with tempfile.TemporaryDirectory() as empty:
        env = os.environ | {"CRASHFREQ_CACHE": str(cache or empty), "CRASHFREQ_CONFIG": str(config or "")}
        started, peak = time.perf_counter(), [0]
        process = psutil.Popen(
            list(map(str, command)), cwd=cwd, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        threading.Thread(target=_watch_memory, args=(process, peak), daemon=True).start()
        lines = [(time.perf_counter() - started, line.strip()) for line in process.stdout]
        status, seconds = process.wait(), time.perf_counter() - started
    if status:
        raise SystemExit("\n".join([f"{command} ended with status {status}:", *(line for _, line in lines)]))
    reported: dict[str, Any] = next((json.loads(line) for _, line in reversed(lines) if line.startswith('{"')), {})
    return Measured(reported.get("seconds", seconds), peak[0] / 2**30, reported.get("answer", []), lines)


def _watch_memory(process: psutil.Process, peak: list[int]) -> None:
    """The most that the process and its children hold at once, sampled twenty times a second."""
    while process.is_running():
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak[0] = max(peak[0], sum(member.memory_info().rss for member in family))
        time.sleep(0.05)


def median_of(repeats: int, *command: Any, **options: Any) -> Measured:
    return sorted((measure(*command, **options) for _ in range(repeats)), key=lambda run: run.seconds)[repeats // 2]


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(title: str, *cells: str) -> None:
    print(f"\n## {title}\n")
    print_row(*cells)
    print_row(*["---"] * len(cells))
