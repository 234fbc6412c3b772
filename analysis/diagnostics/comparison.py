"""Count families compared under one mean, by how well they predict links they have not seen."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis.data.frame import LOG_EXPOSURE_UNIT, Array, Frame
from analysis.data.sample import splits
from analysis.diagnostics.inference import ratio, too_little, total_and_se
from analysis.diagnostics.zeros import check_zeros
from analysis.errors import Unavailable
from analysis.models.design import Term
from analysis.models.families import ALPHA
from analysis.models.fitted import MEAN, ByClass, Fit, Model
from analysis.models.fitting import MODELS, Fits
from analysis.models.solver import Evaluation

TOP_SHARE = 0.05
_TIE = 1e-6  # in total log score: one model reached by two routes


@dataclass(frozen=True)
class HeldOut:
    links: int
    rows: int
    # By model: held_out_log_score, bias, mad and mspe per row; behind_best and behind_best_se in total.
    scores: pd.DataFrame

    @property
    def best(self) -> str:
        return str(self.scores.held_out_log_score.idxmax())

    @property
    def tied(self) -> list[str]:
        """The models within two paired standard errors of the best, simplest first."""
        return list(self.scores.index[self.scores.behind_best <= 2 * self.scores.behind_best_se + _TIE])


def available(frame: Frame) -> list[str]:
    needs = {"nb_class": "road_class", "nb_length": "log_km"}
    return [name for name in MODELS if name not in needs or frame.varies(needs[name])]


def held_out(frame: Frame, mean: str, seed: int) -> HeldOut:
    """Score each family on links that it was not fitted to. One that fails to converge has no score."""
    if reason := too_little(frame):
        raise Unavailable(f"No family can be recommended: {reason}.")
    by_link: dict[str, list[Array]] = {name: [] for name in available(frame)}
    errors, rows = {name: np.zeros(3) for name in by_link}, 0
    for train, test in splits(frame, seed):
        fits, rows = Fits(train, mean), rows + len(test)
        for name in by_link:
            model = fits.model(name if name in available(train) else "nb").for_new_links()
            usable = 1.0 if model.converged else np.nan
            by_link[name].append(usable * test.by_link(model.rowwise(test, Evaluation.log_probability)))
            error = model.predict(test) - test["collisions"]
            errors[name] += usable * np.array([error.sum(), np.abs(error).sum(), np.square(error).sum()])
    scores = {name: np.concatenate(folds) for name, folds in by_link.items()}
    totals = pd.Series({name: score.sum() for name, score in scores.items()})
    if totals.isna().all():
        raise Unavailable("No family can be recommended: none converged on the training links.")
    best = scores[totals.idxmax()]
    table = {name: (totals[name] / rows, *errors[name] / rows, *total_and_se(best - scores[name])) for name in scores}
    columns = ["held_out_log_score", "bias", "mad", "mspe", "behind_best", "behind_best_se"]
    return HeldOut(len(best), rows, pd.DataFrame.from_dict(table, orient="index", columns=columns))


def in_sample(fits: Fits, seed: int) -> pd.DataFrame:
    """Each family fitted to every row: likelihood, dispersion, π and the zero check."""
    rows = {}
    for name in available(fits.frame):
        model = fits.model(name)
        zeros = check_zeros(model, fits.frame, seed)
        rows[name] = {"log_likelihood": model.log_likelihood, "aic": model.aic, "converged": model.converged}
        rows[name] |= {"parameters": model.parameter_count, "zero_gap": zeros.gap, "zero_z": zeros.adjusted_z}
        rows[name] |= {"zero_detectable": zeros.detectable, "zero_misses": zeros.misses}
        if isinstance(model, Fit):
            slope = model.point(Term("log_km"), ALPHA)
            rows[name] |= {"alpha": model.alpha, "pi": model.pi, "alpha_length_exponent": slope}
    return pd.DataFrame.from_dict(rows, orient="index")


def alpha_by_class(fits: Fits) -> pd.DataFrame:
    """α for each class that has a fit of its own, and last the pooled α."""
    model, collisions = fits.by_class(), fits.frame.collisions_by("road_class")
    rows = [
        (label, collisions[label], *(model.own[label].alpha_estimate if label in model.own else [np.nan] * 3))
        for label in fits.frame.present("road_class")
    ]
    pooled = model.pooled.alpha_estimate if model.pooled.converged else [np.nan] * 3
    rows.append(("All roads, pooled", fits.frame.collisions, *pooled))
    return pd.DataFrame(rows, columns=["road_class", "collisions", "alpha", "se", "se_clustered"])


@dataclass(frozen=True)
class Equation:
    """A fitted model with all that is needed to apply it, and the data it rests on."""

    classes: tuple[str, ...]  # that it holds for; none means all
    terms: pd.DataFrame  # with the offset added in, so that log_aadt and log_km are the exponents
    alpha: float
    pi: float
    reference: dict[str, str]  # the level of each factor that the constant stands for
    empty: tuple[str, ...]
    ranges: dict[str, tuple[float, float]]


def equations(model: Model, frame: Frame) -> list[Equation]:
    found = []
    for fit, rows, _ in model.parts(frame):
        terms = [(predictor, term.name, *term, *fit.coefficient(term, predictor)[::2]) for predictor, term in fit.terms]
        columns = ["predictor", "name", *Term._fields, "estimate", "se_clustered"]
        table = pd.DataFrame(terms, columns=columns).astype({"origin": float})
        offset = {"intercept": LOG_EXPOSURE_UNIT, "log_aadt": 1, "log_km": 1}
        table["estimate"] += table["name"].map(offset).fillna(0) * (table.predictor == MEAN)
        design = fit.designs[0]
        named = {*design.terms, *design.redundant, *(term for term, _ in design.empty)}
        reference = {
            factor: next(level for level in fit.frame.present(factor) if Term(None, factor, level) not in named)
            for factor in dict.fromkeys(term.factor for term in design.terms if term.factor)
        }
        variables = dict.fromkeys(["log_aadt", "log_km", *(term.variable for term in design.terms if term.variable)])
        found.append(
            Equation(
                tuple(rows.present("road_class")) if isinstance(model, ByClass) else (),
                table,
                *(fit.alpha, fit.pi, reference),
                tuple(term.name for term, _ in design.empty if term.within(rows)),
                {variable: rows.span(variable) for variable in variables},
            )
        )
    return found


def prediction_shift(models: Mapping[str, Model], recommended: Model, frame: Frame) -> pd.DataFrame:
    """How far each model's link totals are from the recommended one's, and whether they rank links alike."""
    ours = frame.by_link(recommended.predict(frame))
    used, top = ours > 1e-30, max(1, round(TOP_SHARE * len(ours)))
    our_top = ours >= np.partition(ours, -top)[-top]
    rows = {}
    for name, model in models.items():
        if model.converged:
            theirs = frame.by_link(model.predict(frame))
            shared = (our_top & (theirs >= np.partition(theirs, -top)[-top])).sum() / our_top.sum()
            shifts = np.quantile(np.abs(theirs[used] / ours[used] - 1), [0.5, 0.95])
            rows[name] = (ratio(theirs.sum(), frame.collisions), *shifts, shared)
    return pd.DataFrame.from_dict(
        rows, orient="index", columns=["predicted_over_observed", "median", "p95", "top_shared"]
    )
