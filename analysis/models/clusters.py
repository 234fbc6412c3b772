"""The clusters behind every interval and test: links, and stretches of road where places are known."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from analysis import special
from analysis.frame import Array, Frame

Z95 = NormalDist().inv_cdf(0.975)
FEWEST_CLUSTERS = 10  # below this a clustered standard error is noise, and for two links exactly 0
FEWEST_STRETCHES, MOST_STRETCHES = 20, 50
_LINKS_PER_STRETCH = 20_000


def cut_stretches(along: Array, predicted: Array) -> Array:
    """Each link's stretch: consecutive links that hold an equal share of the predicted collisions."""
    count = int(np.clip(len(along) // _LINKS_PER_STRETCH, FEWEST_STRETCHES, MOST_STRETCHES))
    # Whole numbers, so that rounding in the predictions cannot move a link across a cut.
    size = np.rint(predicted / predicted.mean() * 1000) + 1
    ordered = np.bincount(along, size)
    middle = np.cumsum(ordered) - ordered / 2
    return (middle * count // size.sum()).astype(np.uint8)[along]


def student(stretches: int) -> float:
    """What turns a sum of squares over stretches into a variance whose ±1.96 SD is Student's interval."""
    return stretches / (stretches - 1) * float(special.stdtrit(stretches - 1, 0.975) / Z95) ** 2


@dataclass(frozen=True)
class Spread:
    """Totals of what links contribute to some statistics, and how far chance could move them.

    Spreads of separate links add. The variance is the larger of those by link and by stretch.
    """

    links: int
    total: Array
    products: Array  # of each link's contributions
    by_stretch: Array  # a column of totals for each stretch
    links_by_stretch: Array

    @classmethod
    def of(cls, frame: Frame, values: Array, links: Array | None = None) -> Spread:
        """`values` has a column for each of `links`, by default the links of `frame`."""
        values = np.atleast_2d(values)
        products = values.dot(values.T)
        by_stretch, sizes = np.zeros((len(values), MOST_STRETCHES)), np.zeros(MOST_STRETCHES)
        if frame.stretches is not None:
            stretch = frame.stretches[frame.links if links is None else links].astype(np.intp)
            sizes += np.bincount(stretch, None, MOST_STRETCHES)
            for at in np.flatnonzero(products.diagonal()):  # most terms are zero on any one block
                by_stretch[at] = np.bincount(stretch, values[at], MOST_STRETCHES)
        return cls(values.shape[1], values.sum(axis=1), products, by_stretch, sizes)

    def __add__(self, other: Spread) -> Spread:
        return Spread(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    def combined(self, weights: Array) -> Spread:
        """The spread of weighted sums of the statistics, one for each row of `weights`."""
        products = weights @ self.products @ weights.T
        # What is left when far larger terms cancel is rounding, of either sign.
        real = products.diagonal() > 1e-13 * (np.abs(weights) @ np.sqrt(self.products.diagonal())) ** 2
        products = products * np.outer(real, real)
        return Spread(self.links, weights @ self.total, products, weights @ self.by_stretch, self.links_by_stretch)

    @property
    def stretches(self) -> Array:
        """The stretches that these links lie in, or none if they are too few to cluster by."""
        used = np.flatnonzero(self.links_by_stretch)
        return used if len(used) >= FEWEST_CLUSTERS else used[:0]

    def covariances(self, about_mean: bool = True) -> list[Array]:
        """By link, and by stretch if there are stretches. A test of a zero total may take links about zero."""
        found = [self.products - np.outer(self.total, self.total) / max(self.links, 1) if about_mean else self.products]
        if len(self.stretches):
            totals = self.by_stretch[:, self.stretches]
            totals = totals - totals.mean(axis=1, keepdims=True)
            found.append(totals @ totals.T * student(len(self.stretches)))
        return found

    def se(self, about_mean: bool = True) -> Array:
        return np.sqrt(np.max([matrix.diagonal() for matrix in self.covariances(about_mean)], axis=0).clip(0))


def total_and_se(frame: Frame, by_link: Array, links: Array | None = None) -> tuple[float, float]:
    """The sum of one value for each link, and its standard error."""
    spread = Spread.of(frame, by_link, links)
    return spread.total.item(), spread.se().item()
