"""Empirical Bayes estimates for links, ranked by excess."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from analysis import parallel
from analysis.data.frame import Array, Frame
from analysis.diagnostics.comparison import available
from analysis.diagnostics.inference import ratio
from analysis.errors import Unavailable
from analysis.models.design import Design, Term
from analysis.models.families import ALPHA
from analysis.models.fitted import Fit, Model
from analysis.models.fitting import Fits
from analysis.models.solver import Evaluation

FORMS = {"none": "poisson", "constant": "nb", "length": "nb_length", "class": "nb_class"}
TOP_SHARES = (0.01, 0.05)
TOP_LINKS = 20
_PLOTTED_LINKS = 600
_AS_PREDICTED = Design((), ((Term("log_predicted"), 1.0),))


def empirical_bayes(observed: Array, predicted: Array, alpha: Array | float) -> dict[str, Array]:
    """Weight, estimate, SD and excess for totals over one period (Hauer et al. 2002)."""
    weight = 1 / (1 + alpha * predicted)
    excess = (1 - weight) * (observed - predicted) + 0.0  # adding 0 turns −0 into 0
    expected = predicted + excess
    return {"weight": weight, "expected": expected, "sd": np.sqrt((1 - weight) * expected), "excess": excess}


def link_totals(frame: Frame, predicted: Array) -> Frame:
    """One row per link: its totals, its mean length, and the class of its latest row."""

    def sums(block: Frame) -> Array:
        years = np.exp(block["log_years"])
        km_years = years * np.exp(block["log_km"])
        return block.by_link(np.array([block["collisions"], years, km_years, km_years * np.exp(block["log_aadt"])]))

    observed, years, km_years, traffic = np.hstack(list(parallel.each(sums, frame.blocks)))
    last = np.concatenate((frame.link_starts[1:], [len(frame)])) - 1
    columns = {name: frame[name][last] for name in ("link", "road_class") if name in frame}
    columns |= {"collisions": observed.astype(np.int64), "log_predicted": np.log(frame.by_link(predicted))}
    columns |= {
        "log_km": np.log(km_years / years).round(12),
        "log_aadt": np.log(traffic / km_years),
        "log_years": np.log(years),
    }
    return Frame(columns, {name: frame.levels[name] for name in columns if name in frame.levels}, frame.link_count)


@dataclass(frozen=True)
class Dispersion:
    """The forms that the α of link totals could take, and the one with the lowest BIC."""

    forms: pd.DataFrame  # by form: log_likelihood, parameters, bic, alpha, alpha_length_exponent
    by_class: dict[str, float]

    @property
    def form(self) -> str:
        return str(self.forms.bic.idxmin())


def link_dispersion(totals: Frame) -> tuple[Dispersion, Array]:
    """The dispersion of link totals about their predictions, and each link's α."""
    fits = Fits(totals, _AS_PREDICTED)
    models = {form: fits.model(name) for form, name in FORMS.items() if name in available(totals)}
    rows = {
        form: {"log_likelihood": model.log_likelihood, "parameters": model.parameter_count}
        | {"bic": model.parameter_count * np.log(len(totals)) - 2 * model.log_likelihood}
        | (
            {"alpha": model.alpha, "alpha_length_exponent": model.point(Term("log_km"), ALPHA)}
            if isinstance(model, Fit)
            else {}
        )
        for form, model in models.items()
        if model.converged
    }
    own = fits.by_class().own if "class" in models else {}
    dispersion = Dispersion(
        pd.DataFrame.from_dict(rows, orient="index"), {label: fit.alpha for label, fit in own.items()}
    )

    def alpha(block: Evaluation) -> Array:
        return np.broadcast_to(np.exp(block.predictors[1]) if block.family.parameters else 0.0, len(block.block))

    return dispersion, models[dispersion.form].rowwise(totals, alpha)


@dataclass(frozen=True)
class Screening:
    """What a page needs. The whole list is kept apart, since it is as long as the network."""

    links: int
    dispersion: Dispersion
    top: pd.DataFrame
    plotted: pd.DataFrame  # links with a collision, evenly spaced down the ranking
    weight_quantiles: tuple[float, float, float]  # 5%, median, 95%
    predicted_over_observed: float
    top_excess_share: float  # of all positive excess, on the top 1% of links

    @classmethod
    def of(cls, ranked: "RankedLinks") -> "Screening":
        table = ranked.table
        with_collisions = np.flatnonzero(table.observed > 0)
        plotted = table.iloc[with_collisions[:: len(with_collisions) // _PLOTTED_LINKS + 1]]
        excess = table.excess.clip(0).to_numpy()
        share = ratio(excess[: top_count(TOP_SHARES[0], len(table))].sum(), excess.sum())
        low, median, high = table.weight.quantile([0.05, 0.5, 0.95])
        return cls(
            links=len(table),
            dispersion=ranked.dispersion,
            top=table.head(TOP_LINKS),
            plotted=plotted.drop(columns="link"),
            weight_quantiles=(low, median, high),
            predicted_over_observed=ratio(table.predicted.sum(), table.observed.sum()),
            top_excess_share=share,
        )


@dataclass(frozen=True)
class RankedLinks:
    dispersion: Dispersion
    table: pd.DataFrame


def top_count(share: float, links: int) -> int:
    return max(1, round(share * links))


def rank_links(model: Model, frame: Frame, ids: pa.Array) -> RankedLinks:
    """Every link by its excess of expected over predicted collisions."""
    if not model.converged:
        raise Unavailable("No screening: the model did not converge.")
    totals = link_totals(frame, model.predict(frame))
    dispersion, alpha = link_dispersion(totals)
    predicted = np.exp(totals["log_predicted"]).round(15)
    columns = {"observed": totals["collisions"], "predicted": predicted}
    columns |= empirical_bayes(totals["collisions"], predicted, alpha)
    km_years = np.exp(totals["log_km"] + totals["log_years"])
    order = np.lexsort((-predicted, -columns["excess"]))
    table = pd.DataFrame(
        {"link": ids.take(totals["link"][order]).to_pandas()} | {n: v[order] for n, v in columns.items()}
    )
    table["rank"], table["km_years"], table["alpha"] = (np.arange(1, len(table) + 1), km_years[order], alpha[order])
    for name in ("observed", "predicted", "expected", "excess"):
        table[f"{name}_per_km_year"] = table[name] / table.km_years
    if "road_class" in totals:
        table["road_class"] = pd.Categorical.from_codes(totals["road_class"][order], totals.levels["road_class"])
    return RankedLinks(dispersion, table)
