import warnings

import networks
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from analysis import Design, InputError, fit
from analysis import frame as frames
from analysis.models import solver
from analysis.models.design import Term
from analysis.models.fitting import MODELS, RECIPES, Fits
from analysis.models.likelihoods import _gamma_terms
from roadfiles.settings import FEATURES

COUNTS = np.array([0, 0, 0, 1, 1, 2, 5, 40, 300])


def predictors(name):
    rng = np.random.default_rng(1)
    extra = [rng.normal(size=len(COUNTS)) if name == "nb_length" else -0.4 for _ in RECIPES[name].family.parameters]
    return [rng.normal(0.5, 1.5, len(COUNTS)), *extra]


@pytest.mark.parametrize("name", RECIPES)
def test_derivatives_match_finite_differences(name):
    family, at, step = RECIPES[name].family, predictors(name), 1e-5
    _, first, second = family.derivatives(COUNTS, *at)
    for a in range(len(at)):
        up, down = (
            list(family.derivatives(COUNTS, *(p + s * (i == a) for i, p in enumerate(at)))) for s in (step, -step)
        )
        assert first[a] == pytest.approx((up[0] - down[0]) / (2 * step), rel=1e-5, abs=1e-6)
        for b in range(a + 1):
            assert second[a][b] == pytest.approx((up[1][b] - down[1][b]) / (2 * step), rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("name", RECIPES)
def test_probabilities_match_scipy(name):
    family, at = RECIPES[name].family, predictors(name)
    pi = 1 / (1 + np.exp(-at[-1])) if name.startswith("zi") else 0
    mean = np.exp(at[0]) / (1 - pi)
    law = stats.nbinom(np.exp(-at[1]), 1 / (1 + np.exp(at[1]) * mean)) if "nb" in name else stats.poisson(mean)
    expected = np.where(COUNTS == 0, np.log(pi + (1 - pi) * law.pmf(0)), np.log1p(-pi) + law.logpmf(COUNTS))
    assert next(family.derivatives(COUNTS, *at)) == pytest.approx(expected, rel=1e-9)
    assert family.cdf(COUNTS, *at) == pytest.approx(pi + (1 - pi) * law.cdf(COUNTS), rel=1e-9)


@pytest.mark.parametrize("mean", ["fixed_offset", "free_exponents"])
@pytest.mark.parametrize("name", ["poisson", "nb"])
@pytest.mark.parametrize("block_rows", [100, 50_000])
def test_fits_and_covariances_match_statsmodels(name, mean, block_rows, monkeypatch):
    monkeypatch.setattr(frames, "BLOCK_ROWS", block_rows)
    rows = networks.table(lasting=1)
    design, offset = networks.dense(rows, free=mean == "free_exponents")
    model = (sm.Poisson if name == "poisson" else sm.NegativeBinomial)(rows.collisions, design, offset=offset)
    start = model.fit(method="bfgs", maxiter=500, disp=0).params
    theirs = model.fit(start, method="newton", disp=0)
    clustered = {"groups": rows.link, "use_correction": False}
    robust = model.fit(start, method="newton", disp=0, cov_type="cluster", cov_kwds=clustered)

    ours = fit(networks.frame_of(rows), name, mean)
    terms = ours.coefficients().set_index("term").loc[design.columns]
    assert ours.converged
    assert ours.log_likelihood == pytest.approx(theirs.llf, abs=1e-6)
    assert terms.estimate.to_numpy() == pytest.approx(theirs.params[design.columns].to_numpy(), abs=1e-6)
    assert terms.se.to_numpy() == pytest.approx(theirs.bse[design.columns].to_numpy(), rel=1e-4)
    by_link = pd.Series(np.sqrt(ours.errors.candidates[0].diagonal()), ours.coefficients().term)[design.columns]
    assert by_link.to_numpy() == pytest.approx(robust.bse[design.columns].to_numpy(), rel=1e-4)
    assert (terms.se_clustered >= np.maximum(by_link, terms.se) * (1 - 1e-12)).all()
    if name == "nb":
        assert ours.alpha_estimate() == pytest.approx(
            [theirs.params.alpha, theirs.bse.alpha, robust.bse.alpha], rel=1e-4
        )


@pytest.mark.parametrize("name", ["zip", "zinb"])
def test_zero_inflated_fits_match_statsmodels(name):
    rows = networks.table(links=1000, rate=2, pi=0.3, alpha=0.4)
    design, offset = networks.dense(rows)
    kind = sm.ZeroInflatedPoisson if name == "zip" else sm.ZeroInflatedNegativeBinomialP
    with warnings.catch_warnings(action="ignore"):
        theirs = kind(rows.collisions, design, offset=offset).fit(method="bfgs", maxiter=1000, gtol=1e-8, disp=0)
    ours = fit(networks.frame_of(rows), name)
    assert ours.log_likelihood == pytest.approx(theirs.llf, abs=1e-4)
    assert ours.pi == pytest.approx(1 / (1 + np.exp(-theirs.params.iloc[0])), abs=1e-4)


def test_a_pilot_changes_the_start_and_not_the_answer(monkeypatch):
    rows = networks.table(links=5000, rate=0.3, alpha=1, pi=0.3, alpha_slope=-0.3)
    plain = Fits(networks.frame_of(rows))
    monkeypatch.setattr(frames, "_PILOT_FROM_ROWS", 1000)
    piloted = Fits(networks.frame_of(rows))
    assert piloted.frame.pilot is not None
    monkeypatch.undo()
    assert plain.frame.take(slice(None)).pilot is None
    plain = Fits(plain.frame.take(slice(None)))
    for name in RECIPES:
        assert piloted[name].maximum.theta == pytest.approx(plain[name].maximum.theta, abs=1e-6)


def test_underdispersed_counts_put_every_family_at_its_boundary():
    rows = networks.table().drop(columns="fatal")
    rows["collisions"] = np.random.default_rng(0).binomial(2, (rows.truth / 2).clip(0, 0.8))
    with warnings.catch_warnings(action="error"):
        fits = Fits(networks.frame_of(rows))
        assert [fits[name].alpha for name in ("nb", "nb_length", "zinb")] == [0, 0, 0]
        assert [fits[name].pi for name in ("zip", "zinb")] == [0, 0]
    assert all(fits[name].converged and fits[name].maximum is fits["poisson"].maximum for name in RECIPES)
    assert fits["zinb"].aic == pytest.approx(fits["poisson"].aic + 4)


def test_a_class_without_collisions_has_no_coefficient_and_changes_nothing():
    rows = networks.table(alpha=1)
    rows.loc[rows.road_class == "Motorway", ["collisions", "fatal", "serious"]] = 0
    frame = networks.frame_of(rows)
    whole, without = fit(frame), fit(networks.frame_of(rows.query("road_class != 'Motorway'")))
    assert whole.converged
    assert whole.coefficients().term.tolist() == without.coefficients().term.tolist()
    assert whole.maximum.theta == pytest.approx(without.maximum.theta, abs=1e-7)
    motorways = frame.having("road_class", "Motorway")
    assert whole.predict(frame)[motorways].sum() < 1e-50
    # For new links it takes a rate between those of the other classes.
    rate = whole.for_new_links().predict(frame) / np.exp(
        frame["log_aadt"] + (1 + whole.point(Term("log_km"))) * frame["log_km"]
    )
    a_roads, b_roads = (rate[frame.having("road_class", name)].mean() for name in ("A Road", "B Road"))
    assert min(a_roads, b_roads) < rate[motorways].mean() < max(a_roads, b_roads)


def test_a_redundant_column_is_dropped_and_named():
    rows = networks.table().assign(
        copy=lambda r: 3 * np.log(r.length) + 1, is_trunk=lambda r: r.road_class == "Motorway"
    )
    model = fit(networks.frame_of(rows, covariates=("copy",)), "poisson")
    assert {term.name for term in model.designs[0].redundant} == {"copy", "is_trunk"}
    assert model.log_likelihood == pytest.approx(fit(networks.frame(), "poisson").log_likelihood)


def test_a_coefficient_that_runs_to_infinity_is_not_called_converged():
    rows = networks.table().assign(x=lambda r: np.sin(r.link))
    rows["y"] = rows.x + np.where((rows.collisions == 0) & (rows.link % 5 == 0), 2.5, 0)
    model = fit(networks.frame_of(rows, covariates=("x", "y")), "poisson")
    assert not model.converged
    assert model.coefficients().se.isna().all()


def test_a_fit_cut_short_is_not_called_converged(monkeypatch):
    monkeypatch.setattr(solver, "_MAX_PASSES", 2)
    assert not fit(networks.frame(alpha=1), "nb").converged


def test_a_class_of_two_links_gets_no_clustered_error():
    rows = networks.table(rate=3)
    rows.loc[rows.link <= 2, "road_class"] = "Tiny"
    terms = fit(networks.frame_of(rows), "poisson").coefficients().set_index("term")
    assert np.isnan(terms.se_clustered["road_class[Tiny]"])
    assert terms.se_clustered.drop("road_class[Tiny]").gt(0).all()


def test_the_scale_of_a_covariate_does_not_matter():
    rows = networks.table(alpha=1).assign(x=lambda r: np.sin(r.link))
    small, large = (fit(networks.frame_of(r, covariates=("x",))) for r in (rows, rows.assign(x=rows.x * 1e5 + 4e6)))
    assert large.converged
    assert large.log_likelihood == pytest.approx(small.log_likelihood, abs=1e-6)


def test_nb_by_class_is_the_sum_of_separate_fits():
    rows = networks.table(links=900, alpha=1)
    separate = [fit(networks.frame_of(part)) for _, part in rows.groupby("road_class")]
    model = fit(networks.frame_of(rows), "nb_class")
    assert model.log_likelihood == pytest.approx(sum(part.log_likelihood for part in separate))
    assert model.parameter_count == sum(part.parameter_count for part in separate)


def test_planted_length_dependence_is_recovered():
    model = fit(networks.frame(links=8000, rate=2, alpha=0.5, alpha_slope=-0.7), "nb_length")
    assert model.alpha == pytest.approx(0.5, abs=0.03)
    assert model.point(Term("log_km"), "log_alpha") == pytest.approx(-0.7, abs=0.06)


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    monkeypatch.setattr(frames, "BLOCK_ROWS", 500)
    rows, found = networks.table(links=600, alpha=1, pi=0.2), []
    for threads in "13":
        monkeypatch.setenv("CRASHFREQ_THREADS", threads)
        monkeypatch.setenv("CRASHFREQ_CACHE", f"cache{threads}")
        study = networks.study(rows)
        found.append([study.families("fixed_offset"), study.specifications().scores, study.ranked_links().table])
    assert all(one.equals(other) for one, other in zip(*found, strict=True))


def test_mistyped_names_get_a_hint():
    frame = networks.frame()
    for call, hint in [
        (lambda: fit(frame, "zinbb"), "'zinb'"),
        (lambda: fit(frame, mean="free"), "free_exponents"),
        (lambda: Design.of(frame, ["log_kn"]), "'log_km'"),
    ]:
        with pytest.raises(InputError, match=hint):
            call()
    assert set(MODELS) == {"poisson", "nb", "zip", "nb_length", "zinb", "nb_class"}


def test_a_numeric_covariate_that_separates_is_named_and_the_rest_is_fitted():
    rows = networks.table(alpha=1).assign(width=lambda r: np.where((r.collisions == 0) & (r.link % 5 == 0), 2.5, 7.3))
    study = networks.study(rows, covariates=["width"])
    assert study.separating() == ["width"]
    assert study.model().converged
    assert "width separates the crash-free links" in networks.say(study).data.summary()
    assert networks.study(rows.assign(width=np.sin(rows.link)), covariates=["width"]).separating() == []


@pytest.mark.parametrize("log_alpha", [-15, -3, 0, 4])
def test_gamma_terms_match_their_sums(log_alpha):
    counts, alpha = np.arange(2, 400), np.exp(log_alpha)
    steps = [np.arange(count) * alpha for count in counts]
    exact = [[np.log1p(s).sum(), (s / (1 + s)).sum(), (s / (1 + s) ** 2).sum()] for s in steps]
    assert pytest.approx(np.array(exact), abs=2e-8) == _gamma_terms(counts, np.full(len(counts), alpha)).T


def test_pooled_zeros_stand_in_for_the_rows_to_half_a_standard_error(monkeypatch):
    monkeypatch.setattr(frames, "_POOLED_FROM_ROWS", 0)
    frame = networks.frame(links=60_000, years=5, rate=0.02, lasting=1, traffic=0.8)
    training = np.arange(frame.link_count) % 5 > 0
    pooled, rows = frame.pooled(training), frame.take(training[frame["link"]])
    assert (pooled["weight"].sum(), pooled.collisions) == (len(rows), rows.collisions)
    assert len(pooled) < len(rows) / 4
    rough, exact = (fit(train, "nb", "free_exponents").coefficients() for train in (pooled, rows))
    assert ((rough.estimate - exact.estimate).abs() / exact.se).max() < 0.5


def test_the_looser_tolerance_of_large_frames_reaches_the_same_maximum(monkeypatch):
    rows = networks.table(links=30_000, rate=0.2, alpha=1)
    strict = fit(networks.frame_of(rows)).coefficients()
    monkeypatch.setattr(frames, "_LARGE_ROWS", 0)
    loose = fit(networks.frame_of(rows)).coefficients()
    assert ((loose.estimate - strict.estimate).abs() / strict.se).max() < 1e-4


def test_a_covariate_held_by_link_gives_the_fit_of_one_held_by_row(tmp_path):
    rows = networks.table(alpha=1).assign(bends=lambda r: np.sin(r.link))
    folder = networks.stage2(tmp_path / "data", rows)
    networks.rewrite(folder / FEATURES, lambda links: links.assign(bends=np.sin(links.link_id)))
    by_link, by_row = networks.Study(data=folder, covariates=["bends"]), networks.study(rows, covariates=["bends"])
    assert len(by_link.frame.columns["covariate:bends"]) == 400
    pd.testing.assert_frame_equal(by_link.frame.to_pandas(), by_row.frame.to_pandas(), check_like=True)
    pd.testing.assert_frame_equal(by_link.means().scores, by_row.means().scores)
