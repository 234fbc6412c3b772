"""How a study's results are kept, and the list of those that a site shows."""

import sys
import time
from collections.abc import Callable
from functools import wraps
from types import GenericAlias
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints

import pyarrow as pa

from analysis import cache
from analysis.errors import Unavailable
from analysis.fingerprint import Run

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Step = Callable[Concatenate[Any, Arguments], Result]

ON_THE_SITE: list[Callable[..., Any]] = []  # in the order of their definitions
_QUIET_SECONDS = 2.0


class Steps:
    """The results of one run."""

    def __init__(self, run: Run, progress: bool) -> None:
        self.run = run
        self.results: dict[str, Any] = {}
        self._progress, self._started = progress, time.monotonic()

    def announce(self, doing: str) -> None:
        """Report progress, unless the whole job is quick."""
        elapsed = time.monotonic() - self._started
        if self._progress and (elapsed > _QUIET_SECONDS or self.run.is_large):
            print(f"[{elapsed:4.0f} s] {doing}", file=sys.stderr, flush=True)

    def confirm_unchanged(self) -> None:
        """Called after each step, before its result is stored."""


def cached(doing: str, bulky: bool = False) -> Callable[[Step[Arguments, Result]], Step[Arguments, Result]]:
    """Keep a step's result, or its reason for having none, for as long as the run's id holds.

    A `bulky` result grows with the network. No site shows it, and a large one costs more to store than to compute.
    """

    def decorate(step: Step[Arguments, Result]) -> Step[Arguments, Result]:
        @wraps(step)
        def stored(study: Steps, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            key = "-".join([study.run.id, step.__name__, *map(str, (*args, *kwargs.values()))])
            if key not in study.results:
                kind = get_type_hints(step)["return"]
                study.results[key] = cache.read(key, GenericAlias(tuple, (kind | None, str)))
            if study.results[key] is None:
                study.announce(doing)
                try:
                    study.results[key] = step(study, *args, **kwargs), ""
                except Unavailable as reason:
                    study.results[key] = None, reason.code
                study.confirm_unchanged()
                if study.run.is_large:
                    pa.system_memory_pool().release_unused()  # what the step freed goes back to the system
                if not (bulky and study.run.is_large):
                    cache.write(key, study.results[key])
            result, why_not = study.results[key]
            if result is None:
                raise Unavailable(why_not)
            return result

        if not bulky:
            ON_THE_SITE.append(stored)
        return stored

    return decorate
