"""The model applied to other rows: new ones, and the fitted ones with twice their traffic."""

from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd

from analysis import parallel
from analysis.diagnostics.inference import bin_of
from analysis.frame import COVARIATE, Array, Frame
from analysis.models.clusters import Z95
from analysis.models.design import POWERS, Design, Local
from analysis.models.fitted import Fit, Model
from analysis.models.means import SPEED_BAND, speed_bands
from analysis.models.solver import Evaluation

_CELL = np.log(1.5)  # a row within this ratio of a fitted one, in both traffic and length, is always among the seen
_NAMES = {"log_aadt": "aadt", "log_km": "length"}


def predict(model: Model, fitted: Frame, new: Frame, flags: pd.DataFrame) -> pd.DataFrame:
    """Expected collisions on new rows, with a 95% interval, and whatever lies beyond the fitted rows."""
    outside = {name: flags[name].to_numpy(copy=True) for name in flags}
    if SPEED_BAND in fitted:
        new, unseen = _banded(new, fitted)
        if any(term.factor == SPEED_BAND for fit, _, _ in model.parts(new) for term in fit.designs[0].terms):
            outside["speed_limit"] = unseen
    log_mean, se = np.empty((2, len(new)))
    for fit, part, rows in model.parts(new):

        def error(block: Evaluation, errors: Any = fit.errors) -> Array:
            contrasts = np.zeros((len(block.block), block.spans[-1].stop))
            contrasts[:, block.spans[0]] = (block.designs[0].lift @ block.columns[0]).T
            return errors.se(contrasts)

        log_mean[rows], se[rows] = fit.rowwise(part, lambda block: block.predictors[0]), fit.rowwise(part, error)
        beyond = _beyond(fit, part)
        for term, _ in fit.designs[0].empty:
            beyond[term.name] = part.having(str(term.factor), str(term.level))
            log_mean[np.arange(len(new))[rows][beyond[term.name]]] = np.nan
        for name, mask in beyond.items():
            outside.setdefault(name, np.zeros(len(new), bool))[rows] |= mask
    named = np.full(len(new), "", object)
    for name, mask in outside.items():
        named[mask] += f"{name}; "
    signs = {"predicted": 0, "lower": -1, "upper": 1}
    table = pd.DataFrame({name: np.exp(log_mean + sign * Z95 * se) for name, sign in signs.items()})
    return table.assign(outside_range=pd.Series(named, dtype="str").str.removesuffix("; "))


def _banded(new: Frame, fitted: Frame) -> tuple[Frame, Array]:
    """The rows with their bands of the speed limit, and a mask of those with a limit unlike any that was fitted."""
    band, limits = speed_bands(new, fitted), fitted["speed_limit"]
    unseen = ~np.isin(band, np.unique(fitted[SPEED_BAND]))
    band[unseen] = np.bincount(fitted[SPEED_BAND]).argmax()
    unseen |= (new["speed_limit"] < np.nanmin(limits)) | (new["speed_limit"] > np.nanmax(limits))
    return Frame(new.columns | {SPEED_BAND: band}, fitted.levels, new.link_count), unseen


def _beyond(fit: Fit, new: Frame) -> dict[str, Array]:
    """Masks of the rows outside each variable's fitted range, and of those that only pair traffic and length anew."""
    masks = {}
    for name in dict.fromkeys([*POWERS, *(term.variable for term in fit.designs[0].terms if term.variable)]):
        low, high = fit.frame.span(name)
        masks[_NAMES.get(name, name.removeprefix(COVARIATE))] = (new[name] < low - 1e-9) | (new[name] > high + 1e-9)

    def cells(rows: Frame) -> Array:
        traffic, length = (np.floor(rows[name] / _CELL).astype(np.int64) for name in POWERS)
        return traffic * 2**16 + length

    seen = np.unique(np.concatenate(list(parallel.each(lambda block: pd.unique(cells(block)), fit.frame.blocks))))
    near = [seen + down * 2**16 + across for down, across in product((-1, 0, 1), repeat=2)]
    masks["aadt with length"] = ~(np.isin(cells(new), near) | masks["aadt"] | masks["length"])
    return masks


def doubling(model: Model, frame: Frame, design: Design) -> pd.DataFrame:
    """Predicted collisions with twice the traffic, over those with the present traffic.

    For all roads, for each class or band of the speed limit, and between the traffic knots of `design`.
    """
    knots = np.array([term.origin for term in design.terms if term.above and term.variable == "log_aadt"])
    factor = SPEED_BAND if any(term.factor == SPEED_BAND for term in design.terms) else "road_class"
    kinds = frame.levels[factor] if frame.varies(factor) else ()
    by = "speed" if factor == SPEED_BAND else "roads"
    groups = [("roads", "all", np.nan, np.nan), *((by, label, np.nan, np.nan) for label in kinds)]
    if len(knots):
        ends = np.exp([frame.span("log_aadt")[0], *knots, frame.span("log_aadt")[1]]).round(6)
        groups += [("traffic", "all", *band) for band in pairwise(ends)]

    def members(block: Frame) -> Array:
        masks = [np.ones(len(block), bool), *(block.having(factor, label) for label in kinds)]
        band = bin_of(block["log_aadt"], knots)
        return np.array([*masks, *(band == at for at in range(len(groups) - len(masks)))])

    def sums(fit: Fit, now: Evaluation) -> tuple[Array, Array]:
        """Each group's total, now and doubled, and the derivatives of those in θ."""
        busier = now.block.assign(log_aadt=now.block["log_aadt"] + np.log(2))
        doubled = Evaluation(fit.family, [Local(fit.designs[0], busier)], fit.maximum.theta)
        inside = members(now.block)
        used = inside.any(axis=1)
        totals, slopes = np.zeros((2, len(groups))), np.zeros((2, len(groups), now.spans[-1].stop))
        for at, block in enumerate((now, doubled)):
            weights = inside[used] * block.mean
            totals[at, used] = weights.sum(axis=1)
            slopes[at, used, now.spans[0]] = (block.designs[0].lift @ block.columns[0].dot(weights.T)).T
        return totals, slopes

    fits = [(fit, fit.total(part, partial(sums, fit))) for fit, part, _ in model.parts(frame)]
    now, doubled = np.sum([totals for _, (totals, _) in fits], axis=0).clip(1e-300)
    variance = np.zeros(len(groups))
    for fit, (_, slopes) in fits:  # the delta method, on the logarithm of the ratio
        variance += fit.errors.se(slopes[1] / doubled[:, None] - slopes[0] / now[:, None]) ** 2
    table = pd.DataFrame(groups, columns=["by", "road_class", "aadt_from", "aadt_to"])
    table["exponent"] = np.log2(doubled / now)
    # A mean that fixes the exponent leaves only rounding here.
    table["se"] = pd.Series(np.sqrt(variance) / np.log(2)).where(lambda se: se > 1e-7)
    table["doubling"] = doubled / now
    table["lower"], table["upper"] = (2 ** (table.exponent + sign * Z95 * table.se).clip(upper=99) for sign in (-1, 1))
    return table[now > 1e-30]
