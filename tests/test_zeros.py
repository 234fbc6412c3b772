import networks
import numpy as np
import pages
import pytest
import statsmodels.api as sm
from scipy import stats

from analysis import InputError, fit, sample
from analysis.diagnostics import demonstrations
from analysis.diagnostics.zeros import ZeroCheck, binomial_sum, check_zeros
from analysis.models import solver
from analysis.models.clusters import Spread
from analysis.models.fitting import Fits


@pytest.mark.parametrize("name", ["poisson", "nb"])
def test_the_fast_check_matches_drawing_every_row(name):
    frame = networks.frame(alpha=0.15)
    model, rng = fit(frame, name), np.random.default_rng(2)
    mean = np.broadcast_to(model.predict(frame), (6000, len(frame)))
    naive = (rng.poisson(mean * (rng.gamma(1 / model.alpha, model.alpha, mean.shape) if name == "nb" else 1)) == 0).sum(
        axis=1
    )
    check = check_zeros(model, frame)
    assert check.expected == pytest.approx(naive.mean(), abs=0.7)
    assert check.sd == pytest.approx(naive.std(), rel=0.03)
    assert check.p_value == pytest.approx((naive > check.observed).mean(), abs=0.02)
    assert len(check.draws) == 1000
    assert stats.ks_2samp(check.draws, naive).pvalue > 0.01


@pytest.mark.parametrize(("links", "rate"), [(5, 1), (700, 0.01), (700, 30), (700, 0.5)])
def test_p_is_within_a_thousandth_of_exact(links, rate):
    frame = networks.frame(links=links, rate=rate)
    model = fit(frame, "poisson")
    exact = np.ones(1)
    for chance in np.exp(-model.predict(frame)):
        exact = np.convolve(exact, [1 - chance, chance])
    check = check_zeros(model, frame)
    assert check.p_value == pytest.approx(exact[check.observed + 1 :].sum(), abs=1e-4)


def test_the_law_of_a_national_count_matches_the_binomial():
    values, chances = binomial_sum(np.array([2e7]), np.array([0.982]))
    assert chances == pytest.approx(stats.binom.pmf(values, 2e7, 0.982), abs=1e-9)


def test_the_adjusted_poisson_test_agrees_with_the_score_test_of_statsmodels():
    rows = networks.table(links=30_000, years=1, alpha=0.03)
    design, offset = networks.dense(rows)
    result = sm.Poisson(rows.collisions, design.drop(columns="year"), offset=offset).fit(disp=0)
    theirs = result.get_diagnostic().test_poisson_zeroinflation(method="prob")
    frame = networks.frame_of(rows)
    assert check_zeros(fit(frame, "poisson"), frame).adjusted_z == pytest.approx(theirs.statistic, rel=0.03)


@pytest.mark.parametrize(
    ("name", "truth"),
    [("poisson", {}), ("nb", {"alpha": 2}), ("nb", {"lasting": 2})],
    ids=["poisson", "nb", "lasting"],
)
def test_the_adjusted_test_rejects_true_models_at_its_nominal_rate(name, truth):
    frames = (networks.quick_frame(seed, links=3000, years=10, rate=0.02, **truth) for seed in range(400))
    checks = [check_zeros(fit(frame, name), frame) for frame in frames]
    assert 0.03 <= np.mean([check.adjusted_p < 0.05 for check in checks]) <= 0.08
    # The unadjusted check hardly ever rejects, which is why it decides nothing.
    assert np.mean([not 0.025 < check.p_value < 0.975 for check in checks]) < 0.01


@pytest.mark.parametrize(
    ("step", "truth"),
    [
        ("poisson", {}),
        ("nb", {"lasting": 1}),
        ("beyond-nb", {"rate": 6, "pi": 0.3}),
        ("inconclusive", {"links": 29}),
        ("inconclusive", {"rate": 0.001}),
        ("inconclusive", {"rate": 300}),
    ],
)
def test_each_next_step_is_reached(step, truth):
    studies = [networks.study(networks.table(seed, **{"links": 800} | truth)) for seed in range(10)]
    assert sum(study.zero_calibration().next_step == step for study in studies) >= 9


def test_an_unconverged_fit_decides_nothing(monkeypatch):
    monkeypatch.setattr(solver, "_MAX_PASSES", 2)
    study = networks.study(networks.table(alpha=1))
    assert study.zero_calibration().next_step == "inconclusive"
    assert "did not converge" in networks.say(study).zeros.verdict()


def test_a_wrong_mean_is_not_blamed_on_the_family():
    result = networks.study(networks.table(links=8000, rate=1, traffic=0.2)).zero_calibration()
    assert result.fits["fixed_offset"]["poisson"].zeros.misses
    assert result.offset.adequate is False
    assert result.offset.exponent == pytest.approx(0.2, abs=0.03)
    assert result.next_step == "poisson"


def test_a_detectable_gap_is_a_miss_only_if_it_is_large_enough():
    def check(gap):
        return ZeroCheck(100_000, 90_000, 90_000 - gap, 90, 0.1, 10, ())

    assert [(check(gap).detectable, check(gap).misses) for gap in (20, 199, -201)] == [
        (False, False),
        (True, False),
        (True, True),
    ]


def test_readings_cover_every_p():
    say = networks.say(networks.study(networks.table()))
    found = [say.zeros.reading(p) for p in (0, 0.01, 0.1, 0.25, 0.722, 0.8, 0.95, 1)]
    assert found[:3] == ["severe shortfall", "moderate shortfall", "marginal shortfall"]
    assert found[3:] == ["calibrated", "calibrated", "marginal surplus", "moderate surplus", "severe surplus"]


def test_sample_applies_to_the_zero_check_alone():
    rows = networks.table(lasting=1)
    sampled, whole = networks.study(rows, sample=500), networks.study(rows)
    assert sampled.zero_calibration().nb.zeros.rows == 500
    assert "random sample of 500" in networks.say(sampled).zeros.verdict()
    index = pages.text(sampled, "index").replace(sampled.run.id, whole.run.id)
    assert index.replace("| Setting sample | 500 |\n", "") == pages.text(whole, "index")
    assert pages.text(sampled, "crash-frequency-models").count("for a random sample of 500 rows") == 1
    assert sampled.families("fixed_offset").equals(whole.families("fixed_offset"))
    assert sampled.ranked_links().table.equals(whole.ranked_links().table)


def test_downsampling_inflates_predictions_and_weights_undo_it():
    result = demonstrations.downsampling(networks.frame(links=80_000, years=5, rate=0.008), 1).set_index("sample")
    assert result.zero_share[["thinned", "capped"]].tolist() == pytest.approx([10 / 11, 0.8], abs=0.01)
    assert 3 < result.predicted_over_observed["thinned"] < result.predicted_over_observed["capped"]
    assert result.predicted_over_observed[["random", "weighted"]].tolist() == pytest.approx([1, 1], abs=0.15)


def test_the_demonstrations_show_what_the_pages_say_they_do():
    recovery, examples = demonstrations.recover_alpha(1), demonstrations.counterexamples(1)
    assert recovery.estimate.value == pytest.approx(recovery.planted, rel=0.01)
    assert not examples.inflated.misses
    assert examples.wrong_mean.detectable
    assert not examples.right_mean.detectable
    assert demonstrations.against_statsmodels(networks.frame(alpha=1), 1).largest_difference < 0.001


def test_alpha_is_tested_by_its_likelihood_ratio_and_not_by_its_wide_interval():
    rows = networks.table(links=150, alpha=0.05).drop(columns=["fatal", "serious"])
    rows.loc[rows.collisions.idxmin(), "collisions"] = 40
    nb = networks.study(rows).zero_calibration().nb
    assert nb.alpha.value < 2.33 * nb.alpha.se_clustered
    assert nb.overdispersed
    frames = (networks.quick_frame(seed, links=300) for seed in range(300))
    assert 0.01 <= np.mean([Fits(frame).alpha_p_value() < 0.05 for frame in frames]) <= 0.07


def test_a_variance_that_is_only_rounding_is_zero_and_never_negative():
    values = np.random.default_rng(0).normal(size=500)
    spread = Spread.of(networks.quick_frame(0, links=500), np.array([values, 0.1 * values, 0.7 * values]))
    cancelling = np.array([[0.8 * scale, -scale, -scale] for scale in np.linspace(1, 1e6, 50)])
    assert (spread.combined(cancelling).products == 0).all()
    for seed in range(10):
        errors = networks.study(networks.table(seed, links=800, rate=0.001)).zero_calibration().coefficients
        assert not (errors.se_clustered < errors.se * (1 - 1e-9)).any()


@pytest.mark.parametrize(
    "cut",
    [
        lambda rows: rows[(rows.collisions > 0) | (rows.index < 8)],
        lambda rows: rows[rows.collisions >= 3],
        lambda rows: rows[rows.groupby("link").collisions.transform("sum") > 0],
    ],
    ids=["a few zeros survive", "cut at three", "crash-free links gone, crash-free years kept"],
)
def test_a_table_cut_to_roads_with_collisions_is_refused(cut):
    rows = networks.table(links=1500, lasting=0.5)
    assert networks.study(rows).account().rows == 4500
    with pytest.raises(InputError, match=r"column 'collisions'.*probably left out.*allow_no_zeros"):
        networks.study(cut(rows)).account()


@pytest.mark.parametrize("rate", [3, 10, 60])
def test_a_dense_table_is_not_taken_for_a_cut_one(rate):
    assert all(networks.study(networks.table(seed, rate=rate)).account().rows == 1200 for seed in range(8))


def test_a_sample_has_the_size_asked_for_and_favours_no_row():
    frame = networks.quick_frame(0, links=50, years=1)
    drawn = [sample.random_rows(frame, 10, seed)["link"] for seed in range(1000)]
    assert {len(links) for links in drawn} == {10}
    assert stats.chisquare(np.bincount(np.concatenate(drawn))).pvalue > 0.01
