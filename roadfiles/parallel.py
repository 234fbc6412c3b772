"""Independent jobs on several cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def threads() -> int:
    asked = os.environ.get("CRASHFREQ_THREADS", "")
    return max(1, int(asked)) if asked.isdecimal() else min(os.cpu_count() or 1, 8)


def together(*jobs: Callable[[], Any]) -> list[Any]:
    """The jobs' results, in order. If several fail, the error raised is the first one's."""
    with ThreadPoolExecutor(threads()) as pool:
        return list(pool.map(lambda job: job(), jobs))
