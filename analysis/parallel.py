"""Threads whose number never changes a result: work is cut the same way and summed in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from roadfiles.parallel import threads

Item = TypeVar("Item")
Result = TypeVar("Result")

_AHEAD = 24


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def each(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`work` applied to every item, in order."""

    def quietly(item: Item) -> Result:
        # A trial step may overflow; the solver sees that in the result and steps back.
        with np.errstate(all="ignore"):
            return work(item)

    with _libraries().limit(limits=1, user_api="blas"):
        if len(items) < 2:
            yield from map(quietly, items)
        else:
            with ThreadPoolExecutor(threads()) as pool:
                # Only a few results wait at a time, however slowly the caller takes them.
                waiting: deque[Future[Result]] = deque()
                for item in items:
                    waiting.append(pool.submit(quietly, item))
                    if len(waiting) > _AHEAD:
                        yield waiting.popleft().result()
                yield from (future.result() for future in waiting)


def together(*jobs: Callable[[], Any]) -> list[Any]:
    """The results of independent jobs. If several fail, the error raised is the first one's."""
    return list(each(lambda job: job(), jobs))


def total(work: Callable[[Item], Iterable[Any]], items: Sequence[Item]) -> list[Any]:
    """Term-by-term sums of the tuples that `work` returns."""
    results = each(work, items)
    sums = list(next(results))
    for result in results:
        with np.errstate(all="ignore"):
            sums = [so_far + term for so_far, term in zip(sums, result, strict=True)]
    return sums
