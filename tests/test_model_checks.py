import networks
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis import InputError, fit, sample
from analysis.diagnostics import comparison, counts
from analysis.diagnostics.cure import cures
from analysis.diagnostics.zeros import OffsetTest, ZeroCheck
from analysis.models.fitting import Fits, FitsByMean

FITTING = ZeroCheck(1000, 500, 500, 10, 0.5, 10, ())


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
    studies = (networks.study(networks.table(seed, links=1000, rate=3, **truth)) for seed in range(20))
    assert np.mean([study.recommended("fixed_offset") == name for study in studies]) >= 0.9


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
    assert (study.family(), study.mean()) == ("poisson", "free_exponents")


def test_fine_zeros_and_another_winner_are_both_reported():
    study = networks.study(networks.table(links=4000, rate=0.5, alpha=0.7, alpha_slope=-0.7))
    assert study.zero_calibration().next_step == "nb"
    assert study.family() == "nb_length"
    assert "depends on length" in networks.say(study).model.beside_zeros()


def test_held_out_scores_match_a_naive_calculation():
    frame, scores, errors = networks.frame(alpha=1), [], []
    for train, test in sample.splits(frame, 1):
        model = fit(train)
        mean = model.predict(test)
        scores += [*stats.nbinom.logpmf(test["collisions"], 1 / model.alpha, 1 / (1 + model.alpha * mean))]
        errors += [*(mean - test["collisions"])]
    ours = comparison.compare_families(comparison.Folds(frame, 1), "fixed_offset").scores.loc["nb"]
    expected = [np.mean(scores), np.mean(errors), np.abs(errors).mean(), np.square(errors).mean()]
    assert ours[["held_out_log_score", "bias", "mad", "mspe"]].tolist() == pytest.approx(expected)


def test_a_class_unseen_in_training_gets_a_finite_score():
    rows = networks.table(rate=2, alpha=0.5)
    rows.loc[rows.link == 7, ["road_class", "collisions"]] = ["Unique", 9]
    scores = networks.study(rows).held_out("fixed_offset").scores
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
    found = cures(model, frame)[0]
    assert found.curve.cumulative.to_numpy() == pytest.approx(cumulative.to_numpy())
    assert found.curve.limit.to_numpy() == pytest.approx(limit.to_numpy(), abs=1e-5)
    assert found.share_outside == pytest.approx(
        residual.size()[:-1][(cumulative.abs() > limit)[:-1]].sum() / len(frame)
    )


@pytest.mark.parametrize(("name", "truth"), [("poisson", {}), ("nb", {"lasting": 1})], ids=["poisson", "lasting"])
def test_the_cure_test_rejects_right_models_at_its_nominal_rate(name, truth):
    frames = (networks.quick_frame(seed, links=1500, years=4, rate=0.3, **truth) for seed in range(200))
    models = ((fit(frame, name), frame) for frame in frames)
    p = np.array([[curve.p_value for curve in cures(*model)] for model in models])
    assert ((p < 0.05).mean(axis=0) >= 0.02).all()
    assert ((p < 0.05).mean(axis=0) <= 0.10).all()


def test_the_cure_test_catches_a_wrong_traffic_exponent():
    frames = [networks.frame(seed, links=1500, years=4, rate=0.3, lasting=1, traffic=0.7) for seed in range(10)]
    assert sum(cures(fit(frame), frame)[0].rejects for frame in frames) >= 9
    assert sum(cures(fit(frame, mean="free_exponents"), frame)[0].rejects for frame in frames) <= 1


def chosen(frame):
    fits, folds = FitsByMean(frame), comparison.Folds(frame, 1)
    rejected = OffsetTest.of(fits["free_exponents"]["nb"]).adequate is False
    return comparison.choose_mean(comparison.compare_means(folds, fits), fits, rejected)


def test_a_planted_power_law_stays_a_power_law():
    means = [chosen(networks.frame(seed, lasting=0.5, traffic=0.7)) for seed in range(50)]
    assert np.isin(means, ["fixed_offset", "free_exponents"]).mean() >= 0.9


@pytest.mark.parametrize("seed", range(5))
def test_a_planted_bend_is_found_and_the_total_holds(seed):
    study = networks.study(networks.bent(seed, bend=1))
    assert "bands" in study.mean()
    assert study.prediction_shift().predicted_over_observed[study.family()] == pytest.approx(1, abs=0.05)
    assert max(curve.excursion for curve in study.cures(study.mean())) < 0.05
    assert max(curve.excursion for curve in study.cures("fixed_offset")) > 0.15
    bins = study.binned_rates()
    assert ((bins.ratio - 1).abs() / bins.se).max() < 4


def test_exponents_that_differ_by_class_are_found_and_give_each_class_its_doubling():
    steep, flat = (networks.table(seed, links=1500, traffic=b, classes=0) for seed, b in ((1, 1.3), (2, 0.5)))
    study = networks.study(
        pd.concat([steep.assign(road_class="Steep"), flat.assign(road_class="Flat", link=flat.link + 9000)])
    )
    assert study.mean() == "by_class"
    found = study.doubling().set_index("road_class")
    assert found.doubling[["Steep", "Flat"]].tolist() == pytest.approx([2**1.3, 2**0.5], rel=0.05)
    assert found.upper["Flat"] < found.doubling["all"] < found.lower["Steep"]


@pytest.mark.parametrize("black_spot", [0, 30])
def test_poisson_is_not_chosen_for_overdispersed_counts(black_spot):
    families = []
    for seed in range(60):
        frame = networks.quick_frame(seed, links=120, rate=0.8, lasting=0.6)
        frame["collisions"][0] += black_spot
        scores = comparison.compare_families(comparison.Folds(frame, 1), "fixed_offset")
        families.append((scores.tied[0], comparison.choose_family(scores, Fits(frame), lambda _: FITTING)))
    unguarded, guarded = np.transpose(families)
    assert (unguarded == "poisson").mean() > 0.1
    assert (guarded == "poisson").mean() < 0.02


def test_the_family_setting_overrides_the_choice_everywhere():
    rows = networks.table(alpha=1)
    study = networks.study(rows, family="zip")
    assert (study.recommended(study.mean()), study.family()) == ("nb", "zip")
    assert study.ranked_links().table.predicted.sum() == pytest.approx(
        fit(study.frame, "zip", study.mean()).predict(study.frame).sum()
    )
    assert "the data prefer NB" in networks.say(study).model.verdict()
    with pytest.raises(InputError, match="'family' is nb_class"):
        networks.study(rows.drop(columns="road_class"), family="nb_class").family()


def test_twice_the_traffic_is_given_for_each_band_of_a_bent_curve():
    study = networks.study(networks.bent(links=3000))
    bands = study.doubling().query("by == 'traffic'")
    assert bands.doubling.iloc[0] > 1.4
    assert bands.doubling.iloc[-1] == pytest.approx(1, abs=0.05)
    assert "It differs by level of traffic" in networks.say(study).exposure.doubling()
    assert networks.say(networks.study(networks.table(traffic=0.5))).exposure.differences() == ""
