"""Ways of entering exposure, each as a GLM and as trees, compared on held-out links."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from analysis import parallel
from analysis.diagnostics.calibration import Bins
from analysis.diagnostics.comparison import Folds, deviance
from analysis.diagnostics.exposure import APART, JOINT, groups_of, power_law, why_not_estimable
from analysis.diagnostics.inference import TIE, quantile_edges
from analysis.errors import Unavailable
from analysis.frame import Array, Frame
from analysis.models.clusters import Z95, total_and_se
from analysis.models.design import EXPOSURE, PERIOD, Design, Local, Offset, Term
from analysis.models.fitted import Fit
from analysis.models.fitting import Fits
from analysis.models.means import mean_design
from analysis.sample import random_rows

LEARNERS = ("glm", "xgboost")
SPECIFICATIONS = ("fixed", "learned", "per_class", "split")  # the baseline, then remedies from the simplest
BARE = ("glm", "bare")
_TRAFFIC_FACTORS = 2 ** np.linspace(-2, 2, 9)
_RESPONSE_ROWS, _DECILE_ROWS = 1000, 500_000

Predictors = dict[tuple[str, str], Callable[[Frame], Array]]


@dataclass(frozen=True)
class Specifications:
    links: int  # held out
    scores: pd.DataFrame  # learner, specification, deviance, gain, gain_se, and gaps to the best and to the GLM
    calibration: pd.DataFrame  # observed / predicted for each model, by exposure, traffic and class
    response: pd.DataFrame  # predicted collisions, relative to now, when traffic is scaled

    def ratios(self, axis: str, specification: str = "fixed", learner: str = "glm") -> pd.DataFrame:
        """One model's calibration along one axis."""
        return self.calibration.query("axis == @axis and specification == @specification and learner == @learner")

    def recommended(self, learner: str) -> str | None:
        """The simplest remedy that beats the fixed offset and is not beaten by another."""
        rows = self.scores[(self.scores.learner == learner) & self.scores.specification.isin(SPECIFICATIONS)]
        if "road_class" not in set(self.calibration.axis):
            rows = rows[rows.specification != "per_class"]
        clear = rows[(rows.gain > Z95 * rows.gain_se) & (rows.gain > TIE)]
        if clear.empty:
            return None
        close = clear[clear.behind_best <= 2 * clear.behind_best_se + TIE]
        return str(close.specification.iloc[0] if len(close) else clear.specification[clear.gain.idxmax()])


def fit_glms(train: Frame) -> dict[str, Fit]:
    stage2 = mean_design(train)
    without_length = tuple(term for term in stage2.terms if term.variable != "log_km")
    own = {label: rows for label, rows in groups_of(train, "road_class") if not why_not_estimable(rows)}
    slopes, borrowed = _class_slopes(train, own)
    designs = {
        "fixed": stage2,
        "learned": replace(stage2, terms=(*stage2.terms, Term("log_exposure")), offset=PERIOD),
        "per_class": replace(stage2, offset=(*_class_power_laws(train, own), *PERIOD)),
        "split": replace(stage2, terms=(*without_length, *slopes), offset=(*borrowed, *PERIOD)),
        "bare": replace(stage2, terms=without_length),
    }
    return {name: Fits(train, design)["poisson"].for_new_links() for name, design in designs.items()}


def _coefficients(fit: Fit, label: str | None = None) -> Offset:
    """A fit's terms as an offset, confined to one class if that is given."""
    terms = fit.designs[0].terms
    return tuple((Term(term.variable, "road_class", label) if label else term, fit.point(term)) for term in terms)


def _class_power_laws(train: Frame, own: dict[str, Frame]) -> Offset:
    """a + β log E for each class. One too small for its own takes that of all roads."""
    laws = {label: law for label, rows in own.items() if (law := power_law(rows, JOINT)).converged}
    if not laws:
        return _coefficients(power_law(train, JOINT))
    own_laws = (part for label, law in laws.items() for part in _coefficients(law, label))
    return (*own_laws, *_borrowed(train, laws, JOINT))


def _borrowed(train: Frame, own: Container[str], variables: tuple[str, ...]) -> Offset:
    """The power law of all roads, for each class that has none of its own."""
    if not (small := [label for label in train.levels["road_class"] if label not in own]):
        return ()
    pooled = power_law(train, variables)
    return tuple(part for label in small for part in _coefficients(pooled, label))


def _class_slopes(train: Frame, own: dict[str, Frame]) -> tuple[list[Term], Offset]:
    """Traffic and length terms for each class, and pooled exponents for classes too small for them."""
    if not own:
        return [Term(variable) for variable in APART], ()
    slopes = [Term(variable, "road_class", label) for label in own for variable in APART]
    return slopes, _borrowed(train, own, APART)


def fit_specifications(train: Frame, seed: int) -> Predictors:
    """A predictor for each learner and specification, having seen `train` and nothing else."""
    from analysis.diagnostics.boosting import Trees, training_rows

    glms = fit_glms(train)
    if not glms["fixed"].converged:
        raise Unavailable("no_convergence")
    glms = {name: fit for name, fit in glms.items() if fit.converged}
    offsets = {"fixed": EXPOSURE, "learned": PERIOD}
    if "per_class" in glms:
        offsets["per_class"] = glms["per_class"].designs[0].offset
    if "split" in glms:
        design = glms["split"].designs[0]
        offsets["split"] = (*_coefficients(glms["split"]), *design.offset, *design.empty)
    rows = training_rows(train, glms["fixed"].predict(train), seed)

    def boosted(name: str) -> Callable[[Frame], Array]:
        margin = partial(_offset_values, offsets[name])
        trees = Trees.fit(rows, margin(rows), name == "learned", seed)
        return lambda frame: trees.predict(frame, margin(frame))

    predictors: Predictors = {("glm", name): fit.predict for name, fit in glms.items()}
    keys = [("xgboost", name) for name in offsets]
    return predictors | dict(zip(keys, parallel.each(boosted, list(offsets)), strict=True))


def _offset_values(offset: Offset, frame: Frame) -> Array:
    design = Design((), offset)
    return np.concatenate([Local(design, block).offset() for block in frame.blocks])


def compare_specifications(folds: Folds, seed: int) -> Specifications:
    keys = [*((learner, name) for learner in LEARNERS for name in SPECIFICATIONS), BARE]
    sample = random_rows(folds.frame, _DECILE_ROWS, seed)
    axes = [Bins(sample, axis, quantile_edges(sample[axis], 10)) for axis in ("log_exposure", "log_aadt")]
    if "road_class" in sample:
        axes.append(Bins(sample, "road_class"))
    deviances, sums, responses = [], [], []
    for fits, test in folds.pairs:
        fitted = fit_specifications(fits.frame, seed)
        predictors = [fitted.get(key, lambda rows: np.full(len(rows), np.nan)) for key in keys]
        for by_link, block_sums in parallel.each(partial(_score, predictors, axes), test.blocks):
            deviances.append(by_link)
            sums.append(block_sums)
        responses.append(_response(predictors, random_rows(test, _RESPONSE_ROWS, seed)))
    calibration = []
    for bins, blocks in zip(axes, zip(*sums, strict=True), strict=True):
        shared, *spreads = (sum(others, first) for first, *others in zip(*blocks, strict=True))
        for (learner, name), spread in zip(keys, spreads, strict=True):
            calibration.append(bins.table(shared, spread).assign(learner=learner, specification=name))
    totals = np.sum(responses, axis=0)
    relative = totals / totals[:, [len(_TRAFFIC_FACTORS) // 2]]
    response = [
        (*key, *point)
        for key, row in zip(keys, relative, strict=True)
        for point in zip(_TRAFFIC_FACTORS, row, strict=True)
    ]
    return Specifications(
        len(folds.links),
        _scores(folds, dict(zip(keys, np.hstack(deviances), strict=True))),
        pd.concat(calibration, ignore_index=True),
        pd.DataFrame(response, columns=["learner", "specification", "traffic", "collisions"]),
    )


def _score(predictors: list[Any], axes: list[Bins], block: Frame) -> tuple[Array, list[Any]]:
    """Each model's deviance by link, and the sums behind its observed / predicted."""
    predicted = np.array([predict(block) for predict in predictors])
    by_link = block.by_link(deviance(block["collisions"], predicted))
    return by_link, [bins.sums(block, *predicted) for bins in axes]


def _response(predictors: list[Any], rows: Frame) -> Array:
    """Each model's total prediction for `rows` at each multiple of their traffic."""
    scaled = [rows.assign(log_aadt=rows["log_aadt"] + np.log(factor)) for factor in _TRAFFIC_FACTORS]
    return np.array([[predict(frame).sum() for frame in scaled] for predict in predictors])


def _scores(folds: Folds, by_link: dict[tuple[str, str], Array]) -> pd.DataFrame:
    rows = []
    for (learner, name), own in by_link.items():
        rivals = [by_link[learner, other] for other in SPECIFICATIONS]
        best = rivals[np.nanargmin([rival.sum() for rival in rivals])]
        gaps = (by_link[learner, "fixed"] - own, own - best, by_link["glm", name] - own)
        found = [value for gap in gaps for value in total_and_se(folds.frame, gap, folds.links)]
        rows.append((learner, name, own.sum(), *found))
    columns = ["learner", "specification", "deviance", "gain", "gain_se", "behind_best", "behind_best_se"]
    return pd.DataFrame(rows, columns=[*columns, "gain_over_glm", "gain_over_glm_se"])
