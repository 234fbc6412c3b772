import networks
import numpy as np
import pages
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.stats.proportion import proportion_confint

from analysis import Unavailable, fit, sample
from analysis.diagnostics import boosting, specifications
from analysis.diagnostics.comparison import Folds


def groups(rows, **settings):
    return networks.study(rows, **settings).exposure_scaling().groups.set_index("group")


def test_planted_exponents_are_recovered():
    found = groups(networks.table(links=9000, lasting=0.5, traffic=0.6, length=0.9)).drop("all")
    assert ((found.beta_aadt - 0.6).abs() < 3 * found.beta_aadt_se).all()
    assert ((found.beta_length - 0.9).abs() < 3 * found.beta_length_se).all()
    assert (found.beta_aadt_se < 0.04).all()
    assert found.beta.between(0.65, 0.85).all()


@pytest.mark.parametrize(("exponent", "rejected"), [(1, False), (0.8, True)])
def test_the_test_of_proportionality(exponent, rejected):
    found = groups(networks.table(links=3000, lasting=0.5, traffic=exponent, length=exponent)).loc["all"]
    assert (found.beta_p < 0.01) == rejected
    assert found.doubling == pytest.approx(2**exponent, abs=0.1)


def test_group_fits_match_statsmodels():
    rows = networks.table(lasting=1)
    part = rows.query("road_class == 'B Road'")
    design = sm.add_constant(np.log(part.aadt * part.length * 365 / 1e6).to_numpy())
    clustered = {"groups": part.link, "use_correction": False}
    theirs = sm.Poisson(part.collisions.to_numpy(), design).fit(disp=0, cov_type="cluster", cov_kwds=clustered)
    ours = groups(rows).loc["B Road"]
    assert [ours.intercept, ours.beta] == pytest.approx(theirs.params, rel=1e-4)
    assert ours.beta_se >= theirs.bse[1] * (1 - 1e-4)
    assert ours.traffic_doubling == pytest.approx(2**ours.beta_aadt)
    assert ours.traffic_doubling_upper == pytest.approx(2 ** (ours.beta_aadt + 1.959964 * ours.beta_aadt_se))


def test_ten_yearly_rows_and_one_ten_year_total_give_the_same_annual_intercept():
    yearly = networks.table(years=10)
    total = yearly.groupby(["link", "aadt", "length", "road_class"], as_index=False).collisions.sum()
    columns = ["intercept", "beta", "beta_se"]
    pd.testing.assert_frame_equal(groups(yearly)[columns], groups(total, years_per_row=10)[columns], rtol=1e-4)


def test_binned_rates_follow_a_power_law_only_when_there_is_one():
    def worst(rows):
        result = networks.study(rows).exposure_scaling()
        law, points = result.groups.iloc[0], result.binned.query("grouping == 'all'")
        return ((points.rate - np.exp(law.intercept) * points.exposure**law.beta).abs() / points.se).max()

    rows = networks.table(links=4000, traffic=0.7, classes=0)
    bent = np.random.default_rng(0).poisson(rows.truth.clip(upper=0.8))
    assert worst(rows) < 3 < 6 < worst(rows.assign(collisions=bent, fatal=0, serious=0))


def test_tiny_and_empty_groups_get_a_reason():
    rows = networks.table(rate=2)
    rows.loc[rows.link <= 2, "road_class"] = "Tiny"
    rows.loc[rows.link > 350, ["road_class", "collisions", "fatal", "serious"]] = ["Empty", 0, 0, 0]
    found = groups(rows)
    assert found.loc[["Tiny", "Empty"], ["intercept", "beta", "beta_se", "beta_aadt"]].isna().all(axis=None)
    assert found.reason["Tiny"] == "fewer than 10 links"
    exposure = (rows.aadt * rows.length)[rows.link > 350].sum() * 365 / 1e6
    assert (found.reason["Empty"], found.rate_upper["Empty"]) == (
        "no collisions",
        pytest.approx(2.9957 / exposure, 1e-4),
    )


def test_ksi_shares_count_only_rows_with_a_limit_and_a_severity():
    rows = networks.table(rate=2).astype({"speed_limit": float, "fatal": float})
    rows.loc[:99, "speed_limit"], rows.loc[100:149, "fatal"] = np.nan, np.nan
    study = networks.study(rows, speed_unit="km/h")
    expected = rows[150:].assign(ksi=lambda r: r.fatal + r.serious).groupby("speed_limit")[["collisions", "ksi"]].sum()
    found = study.severity().table.set_index("speed_limit")
    assert found[["collisions", "ksi"]].to_numpy().tolist() == expected.to_numpy().tolist()
    lower, upper = proportion_confint(expected.ksi, expected.collisions, method="beta")
    assert (found.lower <= lower + 1e-12).all()
    assert (found.upper - found.lower).to_numpy() == pytest.approx(upper - lower, rel=0.2)
    assert study.severity().collisions_left_out == rows.collisions[:150].sum()
    assert study.account().rows_excluded == 0
    assert "km/h" in pages.text(study, "exposure-scaling")


def test_missing_columns_are_named():
    study = networks.study(networks.table().drop(columns=["speed_limit", "road_class"]))
    with pytest.raises(Unavailable, match="speed limit"):
        study.severity()
    assert "do not give the road class" in networks.say(study).exposure.by_group("road_class")
    assert {"road_class", "speed_limit"} <= set(study.advice())


@pytest.mark.parametrize("most_rows", [400_000, 1500])
def test_changing_held_out_counts_changes_no_fitted_model(most_rows, monkeypatch):
    monkeypatch.setattr(boosting, "_MOST_ROWS", most_rows)
    monkeypatch.setattr(sample, "_ALL_FOLDS_UP_TO_ROWS", 0)
    frame = networks.frame(links=1200, traffic=0.6)
    held_out = sample.link_folds(frame, 1)[frame["link"]] == 0
    changed = frame.assign(collisions=np.where(held_out, frame["collisions"][::-1] + 3, frame["collisions"]))
    before, after = (specifications.compare_specifications(Folds(rows, 1), 1) for rows in (frame, changed))
    assert before.calibration.predicted.equals(after.calibration.predicted)
    assert before.response.equals(after.response)
    assert (before.scores.deviance != after.scores.deviance).all()


def test_splits_share_no_link_and_hold_each_out_once():
    frame = networks.frame()
    pairs = [(set(train["link"]), set(test["link"])) for train, test in sample.splits(frame, 1)]
    assert all(train.isdisjoint(test) and len(train | test) == 400 for train, test in pairs)
    assert sorted(link for _, test in pairs for link in test) == list(range(400))


def test_the_held_out_deviance_and_ratios_match_a_naive_calculation():
    frame = networks.frame(lasting=0.5)
    parts = [test.to_pandas().assign(mu=fit(train, "poisson").predict(test)) for train, test in sample.splits(frame, 1)]
    rows, result = pd.concat(parts), specifications.compare_specifications(Folds(frame, 1), 1)
    assert result.scores.deviance[0] == pytest.approx(sm.families.Poisson().deviance(rows.collisions, rows.mu))
    links = rows.query("road_class == 'Motorway'").groupby("link")[["collisions", "mu"]].sum()
    ratio = links.collisions.sum() / links.mu.sum()
    se = np.linalg.norm(links.collisions - ratio * links.mu) / links.mu.sum()
    ours = result.calibration.query("learner == 'glm' and specification == 'fixed' and bin == 'Motorway'").iloc[0]
    assert [ours.ratio, ours.se] == pytest.approx([ratio, se])


@pytest.mark.parametrize("seed", range(3))
def test_no_remedy_is_recommended_when_the_offset_is_right(seed):
    study = networks.study(networks.table(seed, links=2500, lasting=0.5))
    assert study.specifications().recommended("glm") is None
    assert "Not detectably" in networks.say(study).exposure.busy_roads()
    assert "For a Poisson GLM, none of the simple remedies" in networks.say(study).exposure.recommendation()


@pytest.mark.parametrize("seed", range(3))
def test_a_remedy_is_recommended_when_traffic_is_sublinear(seed):
    study = networks.study(networks.table(seed, links=2500, lasting=0.5, traffic=0.5))
    assert study.specifications().recommended("glm") == "learned"
    assert "over-predicted?** Yes." in networks.say(study).exposure.busy_roads()
    doubled = study.specifications().response.query("traffic == 2").set_index(["learner", "specification"]).collisions
    assert doubled["glm", "fixed"] == pytest.approx(2)
    assert doubled["glm", "learned"] == pytest.approx(2**0.5, abs=0.07)
    assert doubled["xgboost", "fixed"] < 1.75


def test_exponents_that_differ_by_class_call_for_the_split():
    steep, flat = networks.table(1, links=1500, traffic=1.3), networks.table(2, links=1500, traffic=0.5)
    rows = pd.concat([steep.assign(road_class="Motorway"), flat.assign(road_class="Lane", link=flat.link + 9000)])
    assert networks.study(rows).specifications().recommended("glm") == "split"


def test_severe_over_prediction_is_not_mistaken_for_too_little_data():
    rows = networks.table(links=1000, years=1, rate=0.1).drop(columns="fatal")
    rows.loc[rows.aadt > rows.aadt.quantile(0.9), "collisions"] = 0
    assert "over-predicted?** Yes." in networks.say(networks.study(rows)).exposure.busy_roads()


def test_every_specification_gives_a_class_without_collisions_the_pooled_rate():
    steep, flat = networks.table(1, links=500, traffic=1.4), networks.table(2, links=500, traffic=0.5)
    rows = pd.concat([steep.assign(road_class="Steep"), flat.assign(road_class="Flat", link=flat.link + 9000)])
    rows.loc[rows.link <= 30, ["road_class", "collisions", "fatal", "serious"]] = ["Rare", 0, 0, 0]
    frame = networks.frame_of(rows)
    totals = {
        name: model.predict(frame.group("road_class", "Rare")[0]).sum()
        for name, model in specifications.fit_glms(frame).items()
    }
    assert list(totals.values()) == pytest.approx([totals["fixed"]] * 5, rel=0.3)


def test_the_interval_of_a_ksi_share_widens_when_links_differ_in_severity():
    rows = networks.table(rate=5).assign(fatal=0, serious=lambda r: r.collisions * (r.link % 4 == 0))
    found = networks.study(rows).severity().table
    lower, upper = proportion_confint(found.ksi, found.collisions, method="beta")
    assert ((found.upper - found.lower) > 3 * (upper - lower)).all()
