"""Linear predictors: which terms they have, and their values on one block of rows at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from analysis import parallel
from analysis.errors import InputError, nearest
from analysis.frame import COVARIATE, LOG_EXPOSURE_UNIT, Array, Frame, is_uniform
from analysis.network import STRATA

POWERS = ("log_aadt", "log_km")
_NEVER = -200.0  # stands in for log 0: the rate is nil, and arithmetic stays finite
_REDUNDANT_BELOW = 1e-11  # share of a column's sum of squares that earlier columns leave


class Term(NamedTuple):
    """A column of the design: `variable` minus `origin`, on the rows where `factor` is `level`."""

    variable: str | None = None
    factor: str | None = None
    level: str | None = None
    origin: float = 0
    above: bool = False  # zero below the origin, which is then a knot
    length_origin: float | None = None  # if given, the column is multiplied by log_km minus this

    @property
    def name(self) -> str:
        where = self.factor if self.level == "yes" else self.factor and f"{self.factor}[{self.level}]"
        parts = [part.removeprefix(COVARIATE) for part in (where, self.variable) if part]
        if self.above:
            return f"{self.variable}>{np.exp(self.origin):g}"
        if self.length_origin is not None:
            parts.append("log_km")
        return ":".join(parts) or "intercept"

    def write(self, block: Frame, out: Array) -> Array:
        """The term's value on each row, put in `out`."""
        rows = block[self.factor] == block.levels[self.factor].index(str(self.level)) if self.factor else None
        if not self.variable:
            out[:] = 1 if rows is None else rows
            return out
        out[:] = block[self.variable]
        if self.origin:
            out -= self.origin
        if self.above:
            np.maximum(out, 0, out=out)
        if self.length_origin is not None:
            out *= block["log_km"] - self.length_origin
        if rows is not None:
            out *= rows
        return out

    def in_stored_columns(self, block: Frame) -> list[tuple[Term, float]]:
        """The term as a weighted sum of terms that take no arithmetic to read from `block`."""
        if self.above or self.length_origin is not None:
            return [(self, 1.0)]
        constant = self._replace(variable=None, origin=0)
        if self.variable == "log_exposure":
            powers = [(self._replace(variable=name), 1.0) for name in POWERS]
            return [*powers, (constant, LOG_EXPOSURE_UNIT)]
        if self.variable and is_uniform(block.columns[self.variable]):
            return [(constant, block[self.variable][0] - self.origin)]
        if self.origin and self.variable in POWERS:
            return [(self._replace(origin=0), 1.0), (constant, -self.origin)]
        return [(self, 1.0)]

    def within(self, block: Frame) -> Term | None:
        """The simplest term equal to this one on `block`, or None if it is zero there."""
        if self.factor is None:
            return self
        present = block.present(self.factor)
        if self.level not in present:
            return None
        return self._replace(factor=None, level=None) if len(present) == 1 else self


class Limit(NamedTuple):
    """A weighted sum of a design's coefficients that may not go below `floor`."""

    variable: str  # whose exponent it protects
    weights: tuple[float, ...]
    floor: float

    def room(self, theta: Array) -> float:
        return float(np.dot(self.weights, theta[: len(self.weights)]) - self.floor)


INTERCEPT = Term()
Offset = tuple[tuple[Term, float], ...]
PERIOD: Offset = ((Term("log_years"), 1.0),)
EXPOSURE: Offset = ((Term("log_exposure"), 1.0), *PERIOD)


def predictors(frame: Frame) -> list[str]:
    """The columns of the free-exponent mean that `frame` has."""
    names = [*STRATA, "log_km", "log_aadt", "year", "covid", "year_unknown", *frame.covariates]
    return [name for name in names if name in frame]


def _separates(frame: Frame, name: str) -> bool:
    """Whether every collision is on rows at one end of a column's range."""
    if not frame.collisions or not frame.varies(name) or frame.nonzero.varies(name):
        return False
    return frame.nonzero.span(name)[0] in frame.span(name)


@dataclass(frozen=True)
class Design:
    """Terms to estimate, and an offset of terms whose coefficients are given."""

    terms: tuple[Term, ...] = (INTERCEPT,)
    offset: Offset = ()
    empty: Offset = ()  # levels without a collision, which have no finite coefficient
    redundant: tuple[Term, ...] = ()
    separating: tuple[Term, ...] = ()  # covariates left out because they have no finite coefficient either
    limits: tuple[Limit, ...] = ()

    @classmethod
    def of(cls, frame: Frame, names: Iterable[str], offset: Offset = ()) -> Design:
        """An intercept and the named columns of `frame`, leaving out any that do not vary."""
        terms, empty, separating = [INTERCEPT], [], []
        for name in names:
            column = COVARIATE + name if COVARIATE + name in frame and name not in frame else name
            if column not in frame and column != "log_exposure":
                raise InputError(f"The frame has no column '{name}'. {nearest(name, frame.to_pandas())}")
            if column in frame.levels:
                seen = frame.collisions_by(column)
                fitted = [level for level in frame.present(column) if seen[level] or not frame.collisions]
                reference = "no" if "no" in fitted else max(fitted, key=seen.__getitem__)
                terms += [Term(None, column, level) for level in fitted if level != reference]
                empty += [(Term(None, column, level), _NEVER) for level in seen if level not in fitted]
            elif column.startswith(COVARIATE) and _separates(frame, column):
                separating.append(Term(column))
            elif column == "log_exposure" or frame.varies(column):
                terms.append(Term(column, origin=frame.span(column)[0] if column == "year" else 0))
        return cls(tuple(terms), offset, tuple(empty), separating=tuple(separating))

    def without_redundant(self, frame: Frame) -> Design:
        """Drop each term that earlier terms already determine."""
        redundant: list[Term] = []
        # Columns that are independent on some rows are independent on all.
        for rows in dict.fromkeys((frame.roughest, frame)):
            if not (redundant := self._redundant(rows)):
                return self
        kept = tuple(term for term in self.terms if term not in redundant)
        return replace(self, terms=kept, redundant=(*self.redundant, *redundant))

    def _redundant(self, frame: Frame) -> list[Term]:
        def cross_products(block: Frame) -> list[Array]:
            local = Local(self, block)
            columns = local.columns()
            if self.empty:
                columns *= Local(Design((), empty=self.empty), block).offset() == 0
            return [local.lift @ columns.dot(columns.T) @ local.lift.T]

        (left,) = parallel.total(cross_products, frame.blocks)
        whole, redundant = left.diagonal().copy(), []
        for at, term in enumerate(self.terms):
            if left[at, at] <= _REDUNDANT_BELOW * whole[at]:
                redundant.append(term)
            else:
                left -= np.outer(left[at], left[at] / left[at, at])
        return redundant

    def dense(self, frame: Frame) -> tuple[Array, Array]:
        """The whole design matrix and the offset, for handing a modest frame to another program."""
        local = Local(self, frame)
        return (local.lift @ local.columns()).T, local.offset()

    @cached_property
    def is_constant(self) -> bool:
        return self.terms == (INTERCEPT,) and not self.offset and not self.empty


class Local:
    """A design on one block.

    Categories that the block shares fold into its intercept, so it has few columns however many
    terms there are. `lift` maps them back: the design's rows are `lift @ columns()`.
    """

    def __init__(self, design: Design, block: Frame) -> None:
        self.design, self.block = design, block
        sums = [self._simplify([(term, 1.0)]) for term in design.terms]
        self.terms = list(dict.fromkeys(term for weights in sums for term in weights))
        self.lift = np.zeros((len(sums), len(self.terms)))
        column = {term: at for at, term in enumerate(self.terms)}
        for row, weights in zip(self.lift, sums, strict=True):
            row[[column[term] for term in weights]] = list(weights.values())
        # Much of an offset is made of the design's own columns, and rides on their coefficients.
        self._offset = self._simplify([*design.offset, *design.empty])
        self._shift = np.array([self._offset.get(term, 0.0) for term in self.terms])
        self._rest = {term: weight for term, weight in self._offset.items() if term not in column}

    def _simplify(self, weighted: Iterable[tuple[Term, float]]) -> dict[Term, float]:
        weights: dict[Term, float] = defaultdict(float)
        for term, weight in weighted:
            if (local := term.within(self.block)) is not None:
                for part, share in local.in_stored_columns(self.block):
                    weights[part] += weight * share
        return weights

    def columns(self) -> Array:
        columns = np.empty((len(self.terms), len(self.block)))
        for row, term in zip(columns, self.terms, strict=True):
            term.write(self.block, row)
        return columns

    def _add(self, weights: dict[Term, float], total: Array) -> Array:
        for term, weight in weights.items():
            if term == Term(term.variable) and term.variable and weight == 1:
                total += self.block[term.variable]
            else:
                total += weight * term.write(self.block, np.empty(len(total)))
        return total

    def offset(self) -> Array:
        return self._add(self._offset, np.zeros(len(self.block)))

    def predictor(self, coefficients: Array, columns: Array) -> Array | float:
        """The linear predictor: one number if the design is a lone intercept."""
        if self.design.is_constant:
            return coefficients[0]
        return self._add(self._rest, (coefficients @ self.lift + self._shift).dot(columns))
