"""Seeded samples and splits."""

import zlib
from collections.abc import Iterator

import numpy as np

from analysis.frame import Array, Frame

FOLDS = 5
_ALL_FOLDS_UP_TO_ROWS, _MOST_HELD_OUT_ROWS = 500_000, 2_000_000


def generator(seed: int, purpose: str) -> np.random.Generator:
    """A stream of its own for each purpose, so that one analysis never disturbs another."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


def _choose(size: int, wanted: int, rng: np.random.Generator) -> Array:
    """A mask of a simple random sample. Drawing a few too many and putting them back needs no list of every row."""
    if wanted >= size:
        return np.ones(size, bool)
    chosen = np.zeros(size, bool)
    while np.count_nonzero(chosen) < wanted:
        chosen = rng.random(size, np.float32) < (wanted + 5 * wanted**0.5) / size
    drawn = np.flatnonzero(chosen)
    chosen[rng.choice(drawn, len(drawn) - wanted, replace=False)] = False
    return chosen


def random_rows(frame: Frame, rows: int | None, seed: int) -> Frame:
    """A simple random sample, or the frame itself if that is no larger."""
    if rows is None or rows >= len(frame):
        return frame
    return frame.take(_choose(len(frame), rows, generator(seed, "rows")))


def random_links(frame: Frame, links: int, seed: int) -> Frame:
    return frame.take(_choose(frame.link_count, links, generator(seed, "links"))[frame["link"]])


def thin_zeros(frame: Frame, zeros: int, seed: int) -> Frame:
    """Every row with a collision, and at most `zeros` of the others."""
    keep = frame["collisions"] > 0
    keep[~keep] = _choose(len(frame) - len(frame.nonzero), zeros, generator(seed, "zeros"))
    return frame.take(keep)


def link_folds(frame: Frame, seed: int, purpose: str = "folds", count: int = FOLDS) -> Array:
    """Each link number's fold. It follows from the link and the seed, never from a count."""
    fold = generator(seed, purpose).permutation(frame.link_count) % count
    return fold.astype(np.int8)


def splits(frame: Frame, seed: int) -> Iterator[tuple[Frame, Frame]]:
    """Training and held-out frames that share no link. Of a large network, one held-out part is plenty."""
    fold = link_folds(frame, seed, count=max(FOLDS, len(frame) // _MOST_HELD_OUT_ROWS))
    for held_out in range(FOLDS if len(frame) <= _ALL_FOLDS_UP_TO_ROWS else 1):
        is_test = (fold == held_out)[frame["link"]]
        yield frame.pooled(fold != held_out) or frame.take(~is_test), frame.take(is_test)
