"""What a link's other collisions say about its risk of fatal and serious (KSI) ones."""

from dataclasses import dataclass

import numpy as np

from analysis.diagnostics.dispersion import AS_PREDICTED, lasting_alpha, whole_dispersion
from analysis.diagnostics.inference import FEWEST_EVENTS
from analysis.frame import Array, Frame
from analysis.models.design import Design, Term
from analysis.models.fitting import Fits
from analysis.settings import Costs

_SHARE_RANGE = (1e-4, 0.99)
_FEW_UNKNOWN = 0.05  # of a year's collisions
_FORMS = ("none", "constant", "length")


@dataclass(frozen=True)
class KsiPrior:
    """For each link of some totals, before its own KSI are weighed."""

    ksi: Array  # with the usual share of any collisions of unknown severity
    other: Array
    predicted: Array  # η_K, for links of its kind
    other_predicted: Array  # η_S
    other_alpha: Array
    prior: Array  # η', given its other collisions too
    alpha: Array  # α', about η'
    least_alpha: Array  # what α' must be at least, since the other collisions are themselves a noisy guide
    power: float  # β, the exponent of the other collisions' relative risk


def has_severity(frame: Frame) -> bool:
    return "ksi" in frame or "other" in frame


def can_compare_years(frame: Frame) -> bool:
    """Whether severity is known for nearly all of every year's collisions. If not, KSI would seem to come and go."""
    if "ksi" not in frame:
        return "other" in frame
    rows = frame.nonzero
    year = rows["year"].clip(0) if "year" in rows else np.zeros(len(rows), int)
    unknown, every = (np.bincount(year, rows["collisions"] * which) for which in (rows["ksi"] < 0, 1))
    return bool((unknown <= _FEW_UNKNOWN * every).all())


def ksi_and_other(rows: Frame) -> tuple[Array, Array]:
    """The two kinds of collision, whichever is the outcome. One of unknown severity is not KSI."""
    if "other" in rows:
        return rows["collisions"], rows["other"]
    ksi = rows["ksi"].clip(0)
    return ksi, rows["collisions"] - ksi


def cost_of_ksi(rows: Frame, costs: Costs) -> float:
    """Of one KSI collision, at these rows' mix of fatal and serious."""
    fatal_share = rows["fatal"].sum() / max(ksi_and_other(rows)[0].sum(), 1)
    return costs.serious + fatal_share * (costs.fatal - costs.serious)


def ksi_prior(totals: Frame, lasting: float = 1.0) -> KsiPrior:
    """From `link_totals`. `lasting` is the share of the outcome's dispersion that lasts."""
    ksi, other = ksi_and_other(totals)
    unknown = totals.columns.get("unknown_severity", 0)
    share, outcome = _ksi_share(totals, ksi, other - unknown), np.exp(totals["log_predicted"])
    ksi, other = ksi + unknown * share, other - unknown * share
    predicted = outcome if "other" in totals else outcome * share
    other_predicted = predicted * (1 - share) / share
    # A link's few KSI cannot show whether the differences in its other collisions last.
    other_alpha = _alpha(totals, other, other_predicted, 1.0 if "other" in totals else lasting)
    relative_risk = (1 + other_alpha * other) / (1 + other_alpha * other_predicted)

    rows = _counting(totals, ksi, predicted).assign(log_risk=np.log(relative_risk))
    fit = Fits(rows, Design.of(rows, ["log_risk"], AS_PREDICTED))["poisson"]
    power = fit.point(Term("log_risk"))
    power = power if fit.converged and power > 0 and ksi.sum() >= FEWEST_EVENTS else 0.0
    prior = predicted * relative_risk**power
    prior *= predicted.sum() / prior.sum()
    least_alpha = power**2 * other_alpha / (1 + other_alpha * other)
    alpha = _alpha(totals, ksi, prior, lasting)
    return KsiPrior(ksi, other, predicted, other_predicted, other_alpha, prior, alpha, least_alpha, power)


def _counting(totals: Frame, counts: Array, predicted: Array, *kept: str) -> Frame:
    """The links with other counts in place of their own. Adjusted counts of serious collisions are fractional."""
    return totals.only(*kept).assign(collisions=np.rint(counts).astype(np.int32), log_predicted=np.log(predicted))


def _alpha(totals: Frame, counts: Array, predicted: Array, lasting: float) -> Array:
    rows = _counting(totals, counts, predicted)
    return lasting_alpha(whole_dispersion(rows, _FORMS)[1], lasting, rows["log_predicted"])


def _ksi_share(totals: Frame, ksi: Array, other: Array) -> Array:
    """The share of collisions that are KSI on links of each kind: log-linear in traffic, length, class and limit."""
    every = ksi + other
    rows = _counting(totals, ksi, every.clip(1e-9), "road_class")
    if "speed_limit" in totals and np.isfinite(limit := totals["speed_limit"]).any():
        rows = rows.assign(speed_limit=np.where(np.isnan(limit), np.nanmedian(limit), limit))
    names = [name for name in ("log_aadt", "log_km", "road_class", "speed_limit") if name in rows]
    share = np.full(len(rows), (ksi.sum() + 0.5) / (every.sum() + 1))
    if ksi.sum() >= FEWEST_EVENTS * len(names):
        seen = rows.take(every > 0)
        fit = Fits(seen, Design.of(seen, names, AS_PREDICTED))["poisson"].for_new_links()
        if fit.converged:
            share = fit.predict(rows.assign(log_predicted=np.zeros(len(rows))))
    return share.clip(*_SHARE_RANGE)
