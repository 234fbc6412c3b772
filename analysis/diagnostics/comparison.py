"""Means and count families compared by how well they predict links that they have not seen."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from analysis import special
from analysis.diagnostics.inference import LEVEL, TIE, ratio, too_little
from analysis.diagnostics.zeros import ZeroCheck
from analysis.errors import Unavailable
from analysis.frame import Array, Frame
from analysis.models.clusters import total_and_se
from analysis.models.design import Term
from analysis.models.fitted import Fit, Model
from analysis.models.fitting import MODELS, RECIPES, Fits, FitsByMean
from analysis.models.likelihoods import ALPHA
from analysis.models.means import FIXED_OFFSET, FREE_EXPONENTS, LADDER, SPEED_BAND
from analysis.models.solver import Evaluation
from analysis.sample import splits

TOP_SHARE = 0.05
TOTAL_WITHIN = 0.05


class Folds:
    """The network split by link, with the training fits that comparisons share."""

    def __init__(self, frame: Frame, seed: int) -> None:
        if reason := too_little(frame):
            raise Unavailable(reason)
        self.frame = frame
        self.pairs = [(FitsByMean(train), test) for train, test in splits(frame, seed)]
        self.links = np.concatenate([test.links for _, test in self.pairs])
        self.rows = sum(len(test) for _, test in self.pairs)
        self.collisions = sum(test.collisions for _, test in self.pairs)

    def score(self, mean: str, name: str) -> tuple[Array, Array]:
        """Each held-out link's log score and Poisson deviance; and the totals of the error, its size and its square."""

        def sums(block: Evaluation) -> tuple[Array, Array, Array]:
            error = block.mean - block.block["collisions"]
            errors = np.array([error.sum(), np.abs(error).sum(), error.dot(error)])
            scores = np.array([block.log_probability(), deviance(block.block["collisions"], block.mean)])
            return block.block.links, block.block.by_link(scores), errors

        scores, errors = np.zeros((2, self.frame.link_count)), np.zeros(3)
        for fits, test in self.pairs:
            model = fits[mean].model(name if name in available(fits.frame) else "nb").for_new_links()
            if not model.converged:
                return np.full((2, len(self.links)), np.nan), errors * np.nan
            for fit, part, _ in model.parts(test):
                for links, by_link, block_errors in fit.each(part, sums):
                    scores[:, links] += by_link
                    errors += block_errors
        return scores[:, self.links], errors

    @cached_property
    def _flat_deviance(self) -> Array:
        """Each held-out link's deviance from one rate for every link and year."""
        by_link = []
        for fits, test in self.pairs:
            rate = max(fits.frame.collisions, 0.5) / (fits.frame.weights @ np.exp(fits.frame["log_years"]))
            by_link.append(test.by_link(deviance(test["collisions"], rate * np.exp(test["log_years"]))))
        return np.concatenate(by_link)

    def compare(self, models: Mapping[str, tuple[str, str]]) -> pd.DataFrame:
        """A row for each named pair of mean and family. The first is the baseline of `gain`."""
        scored = {name: self.score(*model) for name, model in models.items()}
        log_scores = pd.DataFrame({name: by_link[0] for name, (by_link, _) in scored.items()})
        totals, flat = log_scores.sum(skipna=False), self._flat_deviance
        if totals.isna().all():
            raise Unavailable("no_convergence")
        best, baseline = log_scores[totals.round(6).idxmax()].to_numpy(), log_scores.iloc[:, 0].to_numpy()
        rows = {}
        for name, ((scores, deviances), errors) in scored.items():
            row = {"held_out_log_score": totals[name] / self.rows}
            row["bias"], row["mad"], row["mspe"] = errors / self.rows
            row["predicted_over_observed"] = 1 + ratio(errors[0], self.collisions)
            row["behind_best"], row["behind_best_se"] = total_and_se(self.frame, best - scores, self.links)
            row["gain"], row["gain_se"] = total_and_se(self.frame, scores - baseline, self.links)
            left = deviances.sum() / flat.sum()
            row["deviance_explained"] = 1 - left
            influence = (deviances - left * flat) / flat.sum()
            row["deviance_explained_se"] = total_and_se(self.frame, influence, self.links)[1]
            rows[name] = row
        return pd.DataFrame.from_dict(rows, orient="index")


def deviance(observed: Array, predicted: Array) -> Array:
    """Each row's Poisson deviance."""
    return 2 * special.kl_div(observed, predicted)


@dataclass(frozen=True)
class HeldOut:
    links: int
    rows: int
    scores: pd.DataFrame  # held_out_log_score, bias, mad and mspe are per row; behind_best and gain are totals
    within: int  # standard errors of the best, that count as a tie

    @property
    def best(self) -> str:
        return str(self.scores.behind_best.round(6).idxmin())

    @property
    def tied(self) -> list[str]:
        """The models that cannot be told from the best, simplest first."""
        return list(self.scores.index[self.scores.behind_best <= self.within * self.scores.behind_best_se + TIE])


def available(frame: Frame) -> list[str]:
    needs = {"nb_class": "road_class", "nb_length": "log_km"}
    return [name for name in MODELS if name not in needs or frame.varies(needs[name])]


def compare_means(folds: Folds, fits: FitsByMean) -> HeldOut:
    """NB under each rung of the ladder that differs from those below it."""
    rungs: dict[Any, str] = {}
    for mean in [mean for mean, rung in LADDER.items() if rung.by != SPEED_BAND or SPEED_BAND in fits.frame]:
        rungs.setdefault(fits[mean].design.terms, mean)
    scores = folds.compare({mean: (mean, "nb") for mean in rungs.values()})
    return HeldOut(len(folds.links), folds.rows, scores.assign(terms=[len(terms) for terms in rungs]), within=1)


def choose_mean(means: HeldOut, fits: FitsByMean, offset_rejected: bool) -> str:
    """The simplest mean that ties with the best, converges on every row and reproduces their total.

    NB is not bound to reproduce the total. If no tied mean comes close, the closest is taken.
    The fixed offset is no candidate once its own test has rejected it.
    """
    errors = {}
    for mean in [mean for mean in means.tied if mean != FIXED_OFFSET or not offset_rejected] or [FREE_EXPONENTS]:
        if (fit := fits[mean]["nb"]).converged:
            errors[mean] = abs(fit.predicted_by_link(fits.frame).sum() / fits.frame.collisions - 1)
            if errors[mean] <= TOTAL_WITHIN:
                break
    return min(errors, key=errors.__getitem__, default=FIXED_OFFSET)


def compare_families(folds: Folds, mean: str) -> HeldOut:
    scores = folds.compare({name: (mean, name) for name in available(folds.frame)})
    return HeldOut(len(folds.links), folds.rows, scores, within=2)


def lacks_dispersion(fits: Fits, name: str) -> bool:
    """Whether a family without α is rejected for one with it. One black spot can make it tie on held-out links."""
    wider = [other for other, recipe in RECIPES.items() if recipe.nested.get(ALPHA) == name]
    return any(fits.alpha_p_value(other) < LEVEL for other in wider)


def choose_family(families: HeldOut, fits: Fits, zero_check: Callable[[str], ZeroCheck]) -> str:
    """The simplest family that ties with the best and does not miss the zeros, or else the simplest that ties.

    It must converge on every row, and not lack a dispersion.
    """

    def is_sound(name: str) -> bool:
        return fits.model(name).converged and not lacks_dispersion(fits, name)

    by_score = families.scores.behind_best.dropna().round(6).sort_values(kind="stable").index
    fitting_zeros = (name for name in families.tied if is_sound(name) and not zero_check(name).misses)
    if chosen := next(fitting_zeros, None) or next(filter(is_sound, [*families.tied, *by_score]), None):
        return chosen
    raise Unavailable("no_convergence")


def in_sample(fits: Fits, zero_check: Callable[[str], ZeroCheck], km_per_unit: float) -> pd.DataFrame:
    """Each family fitted to every row: likelihood, dispersion, π and the zero check."""
    rows = {}
    for name in available(fits.frame):
        model, zeros = fits.model(name), zero_check(name)
        row = {"log_likelihood": model.log_likelihood, "aic": model.aic, "converged": model.converged}
        row |= {"parameters": model.parameter_count, "zero_gap": zeros.gap, "zero_z": zeros.adjusted_z}
        row |= {"zero_detectable": zeros.detectable, "zero_misses": zeros.misses, "zero_share": zeros.relative_gap}
        row |= {"lacks_dispersion": lacks_dispersion(fits, name), "alpha_p": fits.alpha_p_value()}
        if isinstance(model, Fit):
            row |= {"alpha": model.alpha, "pi": model.pi, "alpha_length_exponent": model.point(Term("log_km"), ALPHA)}
            row["unit_alpha"] = model.alpha * km_per_unit ** np.nan_to_num(row["alpha_length_exponent"])
        rows[name] = row
    return pd.DataFrame.from_dict(rows, orient="index")


def alpha_by_class(fits: Fits) -> pd.DataFrame:
    """α for each class that has a fit of its own, and last the pooled α."""
    model, collisions = fits.by_class(), fits.frame.collisions_by("road_class")
    groups = [(label, collisions[label], model.own.get(label)) for label in fits.frame.present("road_class")]
    rows = []
    for label, count, fit in [*groups, ("All roads, pooled", fits.frame.collisions, model.pooled)]:
        estimate = fit.alpha_estimate() if fit and fit.converged else None
        rows.append((label, count, *((*estimate, *estimate.positive_interval) if estimate else [np.nan] * 5)))
    return pd.DataFrame(rows, columns=["road_class", "collisions", "alpha", "se", "se_clustered", "lower", "upper"])


def prediction_shift(models: Mapping[str, Model], chosen: str, frame: Frame) -> pd.DataFrame:
    """How far each model's link totals are from the chosen one's, and whether they rank links alike."""

    def top(totals: Array) -> Array:
        return totals >= np.quantile(totals, 1 - TOP_SHARE) * (1 - 1e-9)

    ours, rows = models[chosen].predicted_by_link(frame), {}
    used, our_top = ours > 1e-30, top(ours)
    for name, model in models.items():
        if model.converged:
            theirs = ours if name == chosen else model.predicted_by_link(frame)
            shifts = np.quantile(np.abs(theirs[used] / ours[used] - 1), [0.5, 0.95])
            rows[name] = (ratio(theirs.sum(), frame.collisions), *shifts, top(theirs)[our_top].mean())
    columns = ["predicted_over_observed", "median", "p95", "top_shared"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)
