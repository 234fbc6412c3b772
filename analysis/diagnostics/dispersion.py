"""How far link totals scatter about their predictions, and how much of that lasts from year to year."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis.diagnostics.comparison import available
from analysis.diagnostics.inference import LEVEL, ratio, two_sided
from analysis.frame import Array, Frame
from analysis.models.clusters import total_and_se
from analysis.models.design import Design, Offset, Term
from analysis.models.fitted import Fit, Model
from analysis.models.fitting import Fits
from analysis.models.likelihoods import ALPHA
from analysis.models.solver import Evaluation

FORMS = {"none": "poisson", "constant": "nb", "length": "nb_length", "class": "nb_class"}
AS_PREDICTED: Offset = ((Term("log_predicted"), 1.0),)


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


def whole_dispersion(totals: Frame, forms: Iterable[str] = FORMS) -> tuple[Dispersion, Array]:
    """The dispersion of link totals about their predictions, lasting or not, and each link's α in the best form."""
    fits = Fits(totals.only("log_predicted", "road_class"), Design((), AS_PREDICTED))
    models: dict[str, Model] = {form: fits.model(FORMS[form]) for form in forms if FORMS[form] in available(totals)}
    rows = {}
    for form, model in models.items():
        if model.converged:
            bic = model.parameter_count * np.log(len(totals)) - 2 * model.log_likelihood
            rows[form] = {"log_likelihood": model.log_likelihood, "parameters": model.parameter_count, "bic": bic}
            if isinstance(model, Fit):
                rows[form] |= {"alpha": model.alpha, "alpha_length_exponent": model.point(Term("log_km"), ALPHA)}
    by_class = {label: fit.alpha for label, fit in fits.by_class().own.items()} if "class" in models else {}
    dispersion = Dispersion(pd.DataFrame.from_dict(rows, orient="index"), by_class, np.nan)

    def own_alpha(block: Evaluation) -> Array:
        return np.broadcast_to(np.exp(block.predictors[1]) if block.family.parameters else 0.0, len(block.block))

    return dispersion, models[dispersion.form].rowwise(fits.frame, own_alpha)


def link_dispersion(totals: Frame) -> tuple[Dispersion, Array]:
    """The dispersion of link totals, and the α that weights each link's record."""
    whole, alpha = whole_dispersion(totals)
    lasting = _lasting_share(totals, alpha)
    return Dispersion(whole.forms, whole.by_class, lasting), lasting_alpha(alpha, lasting, totals["log_predicted"])


def lasting_alpha(alpha: Array, lasting: float, log_predicted: Array) -> Array:
    """Passing noise makes a record less telling, over and above leaving less to tell."""
    return lasting * alpha / (1 + (1 - lasting) * alpha * np.exp(log_predicted)) if lasting < 1 else alpha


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
