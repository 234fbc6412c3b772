"""The validated rows of a network, held as columns and walked in blocks."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis import parallel
from roadfiles.text import BLANK as BLANK
from roadfiles.text import COVARIATE as COVARIATE

Array = NDArray[Any]

LOG_EXPOSURE_UNIT = math.log(365 / 1e6)  # from vehicles a day × km to million vehicle-km a year
BLOCK_ROWS = 65_000  # small enough to stay in the processor's cache, and large enough for threads to pay
_PILOT_FROM_ROWS = 150_000
_LARGE_ROWS = 1_000_000
_POOLED_FROM_ROWS = 4_000_000
_POOLED_WITHIN = 0.1  # of log AADT and of log km
_MOST_CELLS = 2**25


def run_starts(values: Array) -> Array:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.concatenate(([True], values[1:] != values[:-1])))


def is_uniform(column: Array) -> bool:
    """Whether the column is one value broadcast to every row, which takes no memory."""
    return column.strides == (0,)


class ByLink(np.ndarray):
    """A column held once for each link number, and spread over rows only when it is read."""


def _compact(rows: Array) -> slice | Array:
    """A mask or ascending positions, as positions, or as a slice if they are consecutive."""
    if rows.dtype == bool:
        first, count = int(rows.argmax()) if len(rows) else 0, int(np.count_nonzero(rows))
        return slice(first, first + count) if rows[first : first + count].all() else np.flatnonzero(rows)
    return slice(rows[0], rows[-1] + 1) if len(rows) and rows[-1] - rows[0] == len(rows) - 1 else rows


@dataclass(frozen=True, eq=False)
class Frame:
    """One row per link and period, in ascending order of the integer `link`.

    Always present: link, collisions, log_aadt, log_km and log_years. A column named in `levels`
    holds codes into those labels. Links of one kind lie together, so most blocks have one kind.
    """

    columns: dict[str, Array]
    levels: dict[str, tuple[str, ...]]
    link_count: int  # of the whole network, so that a subset keeps its links' numbers
    stretches: Array | None = None  # the stretch of each link number, where places are known
    _memo: dict[tuple[str, ...], Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.columns["link"])

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> Array:
        if name == "log_exposure":
            return self["log_aadt"] + self["log_km"] + LOG_EXPOSURE_UNIT
        column = self.columns[name]
        return np.asarray(column).take(self.columns["link"]) if isinstance(column, ByLink) else column

    def take(self, rows: slice | Array) -> Frame:
        """The rows in a slice, a mask or ascending positions. Consecutive rows are not copied."""
        by_row = {name: column for name, column in self.columns.items() if not isinstance(column, ByLink)}
        wanted = rows if isinstance(rows, slice) else _compact(rows)
        if isinstance(wanted, slice):
            return self.assign(**{name: column[wanted] for name, column in by_row.items()})

        def gather(column: Array) -> Array:
            return column[: len(wanted)] if is_uniform(column) else column.take(wanted)

        gathered = (parallel.each if len(wanted) > BLOCK_ROWS else map)(gather, list(by_row.values()))
        return self.assign(**dict(zip(by_row, gathered, strict=True)))

    def group(self, factor: str, *labels: str) -> tuple[Frame, slice | Array]:
        """The rows whose `factor` is one of `labels`, and where they lie in this frame."""
        if (key := ("group", factor, *labels)) in self._memo:
            return self._memo[key]
        rows = _compact(self.having(factor, *labels))
        group = self.take(rows), rows
        if isinstance(rows, slice):  # a view costs nothing to keep
            self._memo[key] = group
        return group

    def only(self, *names: str) -> Frame:
        """The columns that every frame has, and those named. Rows of it are cheaper to take."""
        kept = {"link", "collisions", "log_aadt", "log_km", "log_years", "weight", *names}
        return replace(self, columns={name: column for name, column in self.columns.items() if name in kept})

    def with_stretches(self, stretches: Array) -> Frame:
        """The same rows, which keep the pilot and the ranges that they have worked out."""
        frame = replace(self, stretches=stretches)
        frame._memo.update({key: value for key, value in self._memo.items() if key[0] != "group"})
        vars(frame).update(pilot=self.pilot, stand_in=self.stand_in, link_starts=self.link_starts)
        return frame

    def assign(self, **columns: Array) -> Frame:
        return replace(self, columns=self.columns | columns)

    def having(self, factor: str, *labels: str) -> Array:
        """A mask of the rows whose `factor` is one of `labels`."""
        mask = np.zeros(len(self), bool)
        for label in labels:
            mask |= self[factor] == self.levels[factor].index(label)
        return mask

    @property
    def weights(self) -> Array:
        return self.columns["weight"] if "weight" in self else np.ones(len(self))

    @property
    def is_large(self) -> bool:
        return len(self) > _LARGE_ROWS

    @property
    def covariates(self) -> list[str]:
        return [name for name in self.columns if name.startswith(COVARIATE)]

    @cached_property
    def blocks(self) -> list[Frame]:
        """Consecutive pieces that never split a link."""
        link = self["link"]
        if len(self) <= 2 * BLOCK_ROWS:
            return [self.take(slice(None))]
        cuts = np.unique(np.searchsorted(link, link[::BLOCK_ROWS]))
        return [self.take(slice(start, stop)) for start, stop in pairwise([*cuts, len(self)])]

    @cached_property
    def link_starts(self) -> Array:
        return run_starts(self["link"])[: len(self)].astype(np.int32)

    @cached_property
    def links(self) -> Array:
        return self["link"][self.link_starts]

    @property
    def link_of_row(self) -> Array:
        """Each row's position in `links`."""
        return np.repeat(np.arange(len(self.links)), np.diff(self.link_starts, append=len(self)))

    @cached_property
    def nonzero(self) -> Frame:
        return self.take(self["collisions"] > 0)

    @cached_property
    def collisions(self) -> int:
        return int(self["collisions"].sum(dtype=np.int64))

    def span(self, name: str) -> tuple[float, float]:
        """The least and greatest value of a column."""
        if ("span", name) not in self._memo:
            column = self[name]
            column = column[:1] if is_uniform(column) else column
            self._memo["span", name] = column.min().item(), column.max().item()
        return self._memo["span", name]

    def varies(self, name: str) -> bool:
        return name in self and self.span(name)[0] != self.span(name)[1]

    def present(self, factor: str) -> list[str]:
        """The levels of `factor` that some row has."""
        if ("present", factor) not in self._memo:
            codes = self[factor]
            used = np.flatnonzero(np.bincount(codes[run_starts(codes)])) if self.varies(factor) else codes[:1]
            self._memo["present", factor] = [self.levels[factor][code] for code in used]
        return self._memo["present", factor]

    def collisions_by(self, factor: str) -> dict[str, float]:
        labels = self.levels[factor]
        totals = np.bincount(self.nonzero[factor], self.nonzero["collisions"], len(labels))
        return dict(zip(labels, totals, strict=True))

    def by_link(self, values: Array) -> Array:
        """Row values summed for each link of this frame, along the last axis."""
        if self._rows_per_link:  # a balanced panel, which BLAS sums several times quicker
            return (
                values.reshape(-1, self._rows_per_link)
                .dot(np.ones(self._rows_per_link))
                .reshape(*values.shape[:-1], -1)
            )
        return np.add.reduceat(values, self.link_starts, axis=-1, dtype=float)

    @cached_property
    def _rows_per_link(self) -> int:
        """0 unless every link has as many."""
        rows = np.diff(self.link_starts, append=len(self))
        return int(rows[0]) if len(rows) and not np.ptp(rows) else 0

    def by_link_and_bin(self, values: Array, bins: Array, count: int) -> Array:
        """Row values summed into a table with a row per bin and a column per link. For blocks."""
        links = len(self.links)
        return np.bincount(bins.astype(np.intp) * links + self.link_of_row, values, count * links).reshape(count, links)

    @cached_property
    def pilot(self) -> Frame | None:
        """A weighted twentieth or so of a large frame. It finds starting values and knots, and no estimate."""
        if len(self) < _PILOT_FROM_ROWS:
            return None
        if self.stand_in is not None:
            return self.stand_in
        # Prime strides, so as not to fall in step with the years of a panel.
        zeros = np.arange(0, len(self), 31)
        zeros = zeros[self["collisions"][zeros] == 0]
        nonzero = np.flatnonzero(self["collisions"] > 0)
        stride = 1 if len(nonzero) < len(self) // 25 else 7 if len(nonzero) < len(self) // 4 else 23
        pilot = self.take(np.sort(np.concatenate((zeros, nonzero[::stride])), kind="stable"))
        zero_weight = (len(self) - len(nonzero)) / max(len(zeros), 1)
        weight = np.where(pilot["collisions"] > 0, float(stride), zero_weight)
        return pilot.assign(weight=weight * pilot.columns.get("weight", 1))

    @cached_property
    def stand_in(self) -> Frame | None:
        return self.pooled()

    @property
    def roughest(self) -> Frame:
        """The smallest weighted frame that stands for this one."""
        return self if self.pilot is None else self.pilot.roughest

    def pooled(self, links: Array | None = None) -> Frame | None:
        """A stand-in for a very large, sparse frame, or for the links that a mask picks out of it.

        It has every row with a collision. Of the zero rows that share their categories, their year and
        nearly their traffic, length and period, it has one, weighted by their number.
        """
        measured = any(name not in self.levels for name in self.covariates)
        if len(self) < _POOLED_FROM_ROWS or measured or "weight" in self or len(self.nonzero) > len(self) / 8:
            return None
        steps = dict.fromkeys(["log_aadt", "log_km", "log_years"], _POOLED_WITHIN)
        steps |= dict.fromkeys([*self.levels.keys() - {"covid"}, "year"], 1)
        steps = {name: steps[name] for name in sorted(steps) if self.varies(name)}
        sizes = [int(np.ptp(self.span(name)) / step) + 1 for name, step in steps.items()]
        if math.prod(sizes) > _MOST_CELLS:
            return None

        def cells(block: Frame) -> tuple[Array, Array, Array]:
            cell = np.zeros(len(block), np.intp)
            for (name, step), size in zip(steps.items(), sizes, strict=True):
                position = block[name] - self.span(name)[0]
                cell *= size
                cell += position if step == 1 else (position / step).astype(np.intp)
            wanted, is_zero = True if links is None else links[block["link"]], block["collisions"] == 0
            zeros = np.flatnonzero(is_zero & wanted)
            return cell[zeros], zeros, np.flatnonzero(~is_zero & wanted)

        count, chosen = np.zeros((2, math.prod(sizes)), np.int32)
        start, nonzero = 0, []
        for block, (cell, zeros, others) in zip(self.blocks, parallel.each(cells, self.blocks), strict=True):
            np.add.at(count, cell, np.int32(1))
            chosen[cell] = start + zeros
            nonzero.append(start + others)
            start += len(block)
        rows = np.concatenate([chosen[count > 0], *nonzero])
        weight = np.concatenate([count[count > 0], np.ones(sum(map(len, nonzero)))])
        order = np.argsort(rows)
        return self.take(rows[order]).assign(weight=weight[order])

    def to_pandas(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                name.removeprefix(COVARIATE): pd.Categorical.from_codes(column, self.levels[name])
                if name in self.levels
                else self[name]
                for name, column in self.columns.items()
            }
        )
