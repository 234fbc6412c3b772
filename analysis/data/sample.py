"""Seeded samples and splits."""

import zlib
from collections.abc import Iterator

import numpy as np

from analysis.data.frame import Array, Frame

FOLDS = 5
_ALL_FOLDS_UP_TO_ROWS = 500_000


def generator(seed: int, purpose: str) -> np.random.Generator:
    """A stream of its own for each purpose, so that one analysis never disturbs another."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


def _choose(size: int, wanted: int, rng: np.random.Generator) -> Array:
    chosen = np.zeros(size, bool)
    chosen[rng.choice(size, min(wanted, size), replace=False, shuffle=False)] = True
    return chosen


def random_rows(frame: Frame, rows: int | None, seed: int) -> Frame:
    """A simple random sample, or the frame itself if that is no larger."""
    if rows is None or rows >= len(frame):
        return frame
    return frame.take(_choose(len(frame), rows, generator(seed, "rows")))


def thin_zeros(frame: Frame, zeros: int, seed: int) -> Frame:
    """Every row with a collision, and at most `zeros` of the others."""
    keep = frame["collisions"] > 0
    keep[~keep] = _choose(len(frame) - len(frame.nonzero), zeros, generator(seed, "zeros"))
    return frame.take(keep)


def link_folds(frame: Frame, seed: int, purpose: str = "folds") -> Array:
    """Each row's fold. It follows from the link and the seed, never from a count."""
    fold = generator(seed, purpose).permutation(frame.link_count) % FOLDS
    return fold.astype(np.int8)[frame["link"]]


def folds_scored(frame: Frame) -> int:
    """Small networks hold out every link in turn; for a large one a fifth is plenty."""
    return FOLDS if len(frame) <= _ALL_FOLDS_UP_TO_ROWS else 1


def splits(frame: Frame, seed: int) -> Iterator[tuple[Frame, Frame]]:
    """Training and held-out frames that share no link."""
    fold = link_folds(frame, seed)
    for held_out in range(folds_scored(frame)):
        yield frame.take(fold != held_out), frame.take(fold == held_out)
