import re

import networks
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis import fit
from analysis.data import sample
from analysis.diagnostics import comparison, counts
from analysis.diagnostics.cure import cure
from analysis.report import equation, families


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("poisson", {}),
        ("nb", {"alpha": 1}),
        ("nb_length", {"alpha": 0.7, "alpha_slope": -1}),
        ("zinb", {"alpha": 0.4, "pi": 0.3}),
    ],
)
def test_the_planted_family_is_recommended(name, truth):
    studies = (networks.study(networks.table(seed, links=1000, rate=3, **truth)) for seed in range(30))
    assert np.mean([families.choice(study)[0] == name for study in studies]) >= 0.9


def test_classes_that_differ_get_their_own_fits():
    calm, wild = (
        networks.table(1, links=800, rate=2, alpha=0.1, classes=0),
        networks.table(2, links=800, rate=2, alpha=2, classes=0),
    )
    study = networks.study(
        pd.concat([calm.assign(road_class="Calm"), wild.assign(road_class="Wild", link=wild.link + 999)])
    )
    assert study.recommended("fixed_offset") == "nb_class"
    assert study.alpha_by_class().alpha[:2].tolist() == pytest.approx([0.1, 2], rel=0.3)
    assert [equation.classes for equation in study.equations()] == [("Calm",), ("Wild",)]


def test_a_wrong_mean_is_not_mistaken_for_a_wrong_family():
    study = networks.study(networks.table(links=1500, rate=2, traffic=0.4))
    assert study.recommended("fixed_offset") != "poisson"
    assert families.choice(study) == ("poisson", "free_exponents")
    assert "depends on the mean" in families.verdict(study)


def test_fine_zeros_and_another_winner_are_both_reported():
    study = networks.study(networks.table(links=4000, rate=0.5, alpha=0.7, alpha_slope=-0.7))
    assert study.zero_calibration().next_step == "nb"
    assert "NB is good enough for the zero total, and NB by length still wins" in families.beside_zeros(study)


def test_held_out_scores_match_a_naive_calculation():
    frame, scores, errors = networks.frame(alpha=1), [], []
    for train, test in sample.splits(frame, 1):
        model = fit(train)
        mean = model.predict(test)
        scores += [*stats.nbinom.logpmf(test["collisions"], 1 / model.alpha, 1 / (1 + model.alpha * mean))]
        errors += [*(mean - test["collisions"])]
    ours = comparison.held_out(frame, "fixed_offset", 1).scores.loc["nb"]
    expected = [np.mean(scores), np.mean(errors), np.abs(errors).mean(), np.square(errors).mean()]
    assert ours[["held_out_log_score", "bias", "mad", "mspe"]].tolist() == pytest.approx(expected)


def test_a_class_unseen_in_training_gets_a_finite_score():
    rows = networks.table(rate=2, alpha=0.5)
    rows.loc[rows.link == 7, ["road_class", "collisions"]] = ["Unique", 9]
    scores = comparison.held_out(networks.frame_of(rows), "fixed_offset", 1).scores
    assert scores.held_out_log_score.between(-3, 0).all()


def law_of(model, frame):
    return stats.nbinom(1 / model.alpha, 1 / (1 + model.alpha * model.predict(frame)))


@pytest.mark.parametrize("rate", [0.01, 40])
def test_the_rootogram_matches_a_naive_sum(rate):
    frame = networks.frame(links=3000, rate=rate, alpha=2)
    model = fit(frame)
    found, law = counts.rootogram(model, frame), law_of(model, frame)
    at_least = np.array([law.sf(lowest - 1).sum() for lowest in found.lowest])
    assert found.expected.to_numpy() == pytest.approx(-np.diff(at_least, append=0), rel=2e-3)
    assert found.observed.tolist() == np.histogram(frame["collisions"], [*found.lowest, 10**6])[0].tolist()
    assert 3 <= len(found) <= 23


def test_the_pit_matches_the_average_of_randomised_ones():
    frame = networks.frame(alpha=1)
    model, rows = fit(frame), frame.nonzero
    law, y = law_of(model, rows), rows["collisions"]
    drawn = law.cdf(y - 1) + np.random.default_rng(0).random((2000, len(y))) * law.pmf(y)
    naive = np.histogram((drawn - law.pmf(0)) / law.sf(0), 10, (0, 1), density=True)[0]
    assert counts.pit(model, frame).height.to_numpy() == pytest.approx(naive, abs=0.012)


@pytest.mark.parametrize(
    "shape", [{"links": 40_000, "rate": 0.01}, {"links": 1000, "rate": 30}], ids=["sparse", "dense"]
)
def test_rootogram_and_pit_accept_the_right_family_and_reject_a_wrong_one(shape):
    frame = networks.frame(alpha=2, **shape)

    def worst(name):
        root, pit = counts.rootogram(fit(frame, name), frame), counts.pit(fit(frame, name), frame)
        return ((root.observed - root.expected).abs() / root.sd).max(), (1.96 * (pit.height - 1).abs() / pit.band).max()

    assert max(worst("nb")) < 4 < min(worst("poisson"))


def test_the_cure_curve_matches_a_naive_one():
    rows = networks.table(links=200, alpha=1).assign(aadt=lambda r: r.aadt.round(-2) + 100)
    frame = networks.frame_of(rows)
    model = fit(frame)
    residual = pd.Series(frame["collisions"] - model.predict(frame)).groupby(frame["log_aadt"])
    cumulative, squares = residual.sum().cumsum(), residual.apply(lambda r: (r**2).sum()).cumsum()
    limit = 1.959964 * np.sqrt(squares * (1 - squares / squares.iloc[-1]))
    found = cure(model, frame, "log_aadt")
    assert found.curve.cumulative.to_numpy() == pytest.approx(cumulative.to_numpy())
    assert found.curve.limit.to_numpy() == pytest.approx(limit.to_numpy(), abs=1e-5)
    assert found.share_outside == pytest.approx(
        residual.size()[:-1][(cumulative.abs() > limit)[:-1]].sum() / len(frame)
    )


@pytest.mark.parametrize(("name", "truth"), [("poisson", {}), ("nb", {"lasting": 1})], ids=["poisson", "lasting"])
def test_the_cure_test_rejects_right_models_at_its_nominal_rate(name, truth):
    frames = (networks.quick_frame(seed, links=1500, years=4, rate=0.3, **truth) for seed in range(200))
    models = ((fit(frame, name), frame) for frame in frames)
    p = np.array([[cure(*model, axis).p_value for axis in ("log_aadt", "log_km", "log_mean")] for model in models])
    assert ((p < 0.05).mean(axis=0) >= 0.02).all()
    assert ((p < 0.05).mean(axis=0) <= 0.10).all()


def test_the_cure_test_catches_a_wrong_traffic_exponent():
    frames = [networks.frame(seed, links=1500, years=4, rate=0.3, lasting=1, traffic=0.7) for seed in range(10)]
    assert sum(cure(fit(frame), frame, "log_aadt").rejects for frame in frames) >= 9
    assert sum(cure(fit(frame, mean="free_exponents"), frame, "log_aadt").rejects for frame in frames) <= 1


@pytest.mark.parametrize("truth", [{"alpha": 0.7, "alpha_slope": -1, "traffic": 0.6}, {"alpha": 0.4, "pi": 0.3}])
def test_the_printed_equation_reproduces_the_predictions(truth):
    study = networks.study(networks.table(links=1000, rate=3, **truth).eval("year = 2 * year - 2014"), years_per_row=2)
    text, rows = (
        equation.recommended(study).replace("−", "-").replace("\\[", "[").replace("\\]", "]"),
        study.frame.to_pandas(),
    )
    mantissa, power, traffic, length = map(
        float, re.search(r"= (\S+) .times 10\^{(.*?)}.*?\^{(.*?)}.*?\^{(.*?)}", text).groups()
    )
    mean = mantissa * 10**power * 2 * np.exp(traffic * rows.log_aadt + length * rows.log_km)
    for level, b in re.findall(r"\*b\*: road._class\[(.*?)\] \| (\S+)", text):
        mean *= np.exp(float(b) * (rows.road_class == level))
    origin, b = re.search(r"year - (\d+) \| (\S+)", text).groups()
    mean *= np.exp(float(b) * (rows.year - int(origin)))
    assert mean.to_numpy() == pytest.approx(study.model().predict(study.frame), rel=2e-3)
    assert ("\\pi =" in text) == ("pi" in truth)


def test_a_total_that_strays_is_reported_and_one_that_holds_is_not():
    rows = networks.table(links=1000, rate=1, alpha=1).drop(columns="fatal")
    assert families.total(networks.study(rows)) == ""
    saturating = np.random.default_rng(0).negative_binomial(1, 1 / (1 + 3 * rows.truth.clip(upper=1) ** 3))
    capped = networks.study(rows.assign(collisions=saturating))
    assert "more collisions in all than were observed" in families.verdict(capped)
