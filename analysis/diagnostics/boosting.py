"""Gradient-boosted Poisson trees on top of a given margin."""

from dataclasses import dataclass

import numpy as np
import xgboost

from analysis.errors import Unavailable
from analysis.frame import Array, Frame
from analysis.models.design import predictors
from analysis.sample import generator, link_folds

_MOST_ROWS = 250_000
_MOST_TREES, _PATIENCE = 200, 8
# One thread for each model, so that sums are added in one order. Models run side by side.
_PARAMETERS = {"objective": "count:poisson", "eta": 0.3, "max_depth": 4, "max_bin": 64, "nthread": 1}
_PARAMETERS |= {"min_child_weight": 20}


def training_rows(train: Frame, expected: Array, seed: int) -> Frame:
    """The rows that trees learn from: all of a small frame, and a weighted sample of a large one.

    A row is kept in proportion to what it can teach, its expected count plus its own.
    """
    weight = train.weights
    if len(train) <= _MOST_ROWS:
        return train.assign(weight=weight)
    size = weight * (expected + train["collisions"])
    chance = np.minimum(size * _MOST_ROWS / size.sum(), 1, out=size)
    keep = generator(seed, "trees").random(len(train), dtype=np.float32) < chance
    return train.take(keep).assign(weight=weight[keep] / chance[keep])


@dataclass(frozen=True)
class Trees:
    booster: xgboost.Booster
    features: list[str]
    level: float  # moves the margin to the training mean, so that no trees are spent on that

    @classmethod
    def fit(cls, rows: Frame, margin: Array, with_exposure: bool, seed: int) -> "Trees":
        """Boost until a fifth of the training links, set aside for the purpose, stop improving."""
        features = [*predictors(rows), "log_exposure"] if with_exposure else predictors(rows)
        weight, collisions = rows["weight"], rows["collisions"]
        level = float(np.log((weight * collisions).sum() / (weight * np.exp(margin)).sum()))
        kinds = ["c" if len(rows.levels.get(name, ())) > 2 else "q" for name in features]
        matrix, aside = _matrix(rows, features), link_folds(rows, seed, "early stopping")[rows["link"]] == 0
        if aside.all() or not aside.any():
            raise Unavailable("few_links")

        def data(mask: Array, like: xgboost.DMatrix | None = None) -> xgboost.DMatrix:
            return xgboost.QuantileDMatrix(
                *(matrix[mask], collisions[mask]),
                weight=weight[mask],
                base_margin=margin[mask] + level,
                feature_types=kinds,
                enable_categorical=True,
                max_bin=_PARAMETERS["max_bin"],
                nthread=1,
                ref=like,
            )

        learn = data(~aside)
        watch = [(data(aside, learn), "aside")]
        booster = xgboost.train(
            _PARAMETERS, learn, _MOST_TREES, evals=watch, early_stopping_rounds=_PATIENCE, verbose_eval=False
        )
        return cls(booster[: booster.best_iteration + 1], features, level)

    def predict(self, frame: Frame, margin: Array) -> Array:
        matrix = _matrix(frame, self.features)
        return self.booster.inplace_predict(matrix, base_margin=margin + self.level).astype(float)


def _matrix(frame: Frame, features: list[str]) -> Array:
    matrix = np.empty((len(frame), len(features)), np.float32)
    for at, name in enumerate(features):
        matrix[:, at] = frame[name]
    return matrix
