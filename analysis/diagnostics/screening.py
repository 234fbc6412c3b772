"""Empirical Bayes estimates for links, ranked by excess."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis.diagnostics.comparison import available
from analysis.diagnostics.inference import LEVEL, ratio, two_sided
from analysis.frame import Array, Frame
from analysis.models.clusters import total_and_se
from analysis.models.design import Design, Term
from analysis.models.fitted import Fit, Model
from analysis.models.fitting import Fits
from analysis.models.likelihoods import ALPHA
from analysis.models.solver import Evaluation

FORMS = {"none": "poisson", "constant": "nb", "length": "nb_length", "class": "nb_class"}
_AS_PREDICTED = Design((), ((Term("log_predicted"), 1.0),))


def empirical_bayes(observed: Array, predicted: Array, alpha: Array | float) -> dict[str, Array]:
    """Weight, estimate, SD and excess for totals over one period (Hauer et al. 2002)."""
    weight = 1 / (1 + alpha * predicted)
    excess = (1 - weight) * (observed - predicted) + 0.0  # adding 0 turns −0 into 0
    expected = predicted + excess
    return {"weight": weight, "expected": expected, "sd": np.sqrt((1 - weight) * expected), "excess": excess}


def link_totals(model: Model, frame: Frame) -> Frame:
    """One row per link: its totals, its mean length and traffic, and the class of its latest row."""

    def values(block: Evaluation) -> Array:
        rows = block.block
        years, squared = np.exp(rows["log_years"]), (rows["collisions"] - block.mean) ** 2
        km_years = years * np.exp(rows["log_km"])
        traffic = km_years * np.exp(rows["log_aadt"])
        return np.array([rows["collisions"], block.mean, years, km_years, traffic, block.mean**2, squared, squared**2])

    observed, predicted, years, km_years, traffic, mean_squares, squares, fourths = model.by_link(frame, values)
    last = np.concatenate((frame.link_starts[1:], [len(frame)])) - 1
    columns = {name: frame[name][last] for name in ("link", "road_class") if name in frame}
    columns |= {"collisions": observed.astype(np.int32), "log_predicted": np.log(predicted)}
    columns |= {"log_km": np.log(km_years / years).round(12), "log_aadt": np.log(traffic / km_years)}
    # Sums over pairs of a link's different rows: of predictions, of residuals, and of squared residuals.
    columns |= {"log_years": np.log(years), "mean_pairs": predicted**2 - mean_squares}
    columns |= {"residual_pairs": (observed - predicted) ** 2 - squares, "square_pairs": squares**2 - fourths}
    levels = {name: frame.levels[name] for name in columns if name in frame.levels}
    return Frame(columns, levels, frame.link_count, frame.stretches)


@dataclass(frozen=True)
class Dispersion:
    """The forms that the α of link totals could take, and how much of it lasts from year to year."""

    forms: pd.DataFrame  # by form: log_likelihood, parameters, bic, alpha, alpha_length_exponent
    by_class: dict[str, float]
    lasting: float  # a share; NaN if links have one row each, when all is taken to last

    @property
    def best_fitting(self) -> str:
        return str(self.forms.bic.round(6).idxmin())

    @property
    def form(self) -> str:
        return "none" if self.lasting == 0 else self.best_fitting


def link_dispersion(totals: Frame) -> tuple[Dispersion, Array]:
    """The dispersion of link totals about their predictions, and the α that weights each link's record."""
    fits = Fits(totals.only("log_predicted", "road_class"), _AS_PREDICTED)
    models = {form: fits.model(name) for form, name in FORMS.items() if name in available(totals)}
    rows = {}
    for form, model in models.items():
        if model.converged:
            bic = model.parameter_count * np.log(len(totals)) - 2 * model.log_likelihood
            rows[form] = {"log_likelihood": model.log_likelihood, "parameters": model.parameter_count, "bic": bic}
            if isinstance(model, Fit):
                rows[form] |= {"alpha": model.alpha, "alpha_length_exponent": model.point(Term("log_km"), ALPHA)}
    forms = pd.DataFrame.from_dict(rows, orient="index")
    by_class = {label: fit.alpha for label, fit in fits.by_class().own.items()} if "class" in models else {}

    def own_alpha(block: Evaluation) -> Array:
        return np.broadcast_to(np.exp(block.predictors[1]) if block.family.parameters else 0.0, len(block.block))

    alpha = models[Dispersion(forms, by_class, np.nan).form].rowwise(fits.frame, own_alpha)
    lasting = _lasting_share(totals, alpha)
    if lasting < 1:  # passing noise makes a record less telling, over and above leaving less to tell
        alpha = lasting * alpha / (1 + (1 - lasting) * alpha * np.exp(totals["log_predicted"]))
    return Dispersion(forms, by_class, lasting), alpha


def _lasting_share(totals: Frame, alpha: Array) -> float:
    """The covariance between a link's years, as a share of the overdispersion of its total.

    It is 0 unless the years clearly covary, and 1 unless it is clearly less.
    """
    observed, predicted = totals["collisions"], np.exp(totals["log_predicted"])
    weight = alpha / (1 + alpha * predicted) ** 2 * (totals["mean_pairs"] > 1e-9 * predicted**2)
    if not weight.any():
        return np.nan
    # If years were independent, each product of residuals would as likely have had the other sign.
    z = ratio(weight @ totals["residual_pairs"], np.sqrt(2 * weight**2 @ totals["square_pairs"].clip(0)))
    if not (z > 0 and two_sided(z) < 2 * LEVEL):
        return 0.0
    lasting = weight * totals["residual_pairs"] / (weight * alpha @ totals["mean_pairs"])
    whole = weight * ((observed - predicted) ** 2 - observed) / (weight * alpha @ predicted**2)
    passing, se = total_and_se(totals, whole - lasting)
    return float(lasting.sum() / whole.sum()) if passing > 2 * se else 1.0


@dataclass(frozen=True)
class Estimates:
    """Empirical Bayes for every link of a frame."""

    totals: Frame
    dispersion: Dispersion
    columns: dict[str, Array]  # observed, predicted, weight, expected, sd, excess and alpha, in the order of `totals`

    @classmethod
    def of(cls, model: Model, frame: Frame) -> "Estimates":
        totals = link_totals(model, frame)
        dispersion, alpha = link_dispersion(totals)
        observed, predicted = totals["collisions"], np.exp(totals["log_predicted"]).round(15)
        columns = {"observed": observed, "predicted": predicted} | empirical_bayes(observed, predicted, alpha)
        return cls(totals.only("road_class"), dispersion, columns | {"alpha": alpha})

    def order(self, most: int | None = None) -> Array:
        """Positions by falling excess, then prediction. Rounding first keeps like links in the order of their ids."""
        excess = self.columns["excess"].round(9)
        rivals = np.flatnonzero(excess >= np.sort(excess)[-min(most or len(excess), len(excess))])
        return rivals[np.lexsort((-self.columns["predicted"][rivals].round(9), -excess[rivals]))][:most]
