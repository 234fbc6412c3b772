"""What the first page says is what the model and the data show."""

import re

import networks
import numpy as np
import pages
import pandas as pd
import pytest
import towns
from scipy import optimize, stats

from analysis import Design, InputError, Study, fit, wording
from analysis.diagnostics import comparison
from analysis.diagnostics.prediction import doubling
from analysis.diagnostics.zeros import ZeroCheck
from analysis.models.fitting import Fits
from analysis.models.means import LADDER
from analysis.report import prose
from analysis.sample import splits


def mixed(seed=0):
    """Town streets, and busier but safer motorways that only the speed limit tells apart."""
    streets, motorways = (networks.table(s, links=600, rate=r, lasting=0.2, classes=0) for s, r in ((seed, 4), (9, 1)))
    motorways = motorways.assign(link=motorways.link + 1000, aadt=motorways.aadt * 8, speed_limit=70)
    return pd.concat([streets.assign(speed_limit=30), motorways], ignore_index=True).drop(
        columns=["road_class", "fatal"]
    )


def worst_fall(study, rows):
    """The largest fall in a prediction from one step to the next, over the whole range of traffic and length."""
    aadt, length = (np.geomspace(rows[name].min(), rows[name].max(), 30) for name in ("aadt", "length"))
    kinds = rows.drop_duplicates([name for name in ("road_class", "speed_limit") if name in rows] or ["year"])
    grid = kinds.drop(columns=["aadt", "length"]).merge(pd.DataFrame({"aadt": aadt}), how="cross")
    predicted = study.predict(grid.merge(pd.DataFrame({"length": length}), how="cross")).predicted.to_numpy()
    return -min(np.diff(np.log(predicted).reshape(-1, 30, 30), axis=axis).min() for axis in (1, 2))


@pytest.mark.parametrize("mean", [mean for mean in LADDER if "speed" not in mean])
def test_no_prediction_falls_under_any_mean(mean):
    rows = networks.bent(links=500).drop(columns="speed_limit")
    rows["collisions"] = np.random.default_rng(0).poisson(rows.collisions / rows.length.clip(1) ** 2)
    assert worst_fall(networks.study(rows, mean=mean, family="nb"), rows) < 1e-9


def test_the_limited_fit_is_the_best_that_does_not_fall():
    frame = networks.frame_of(networks.bent(links=300))
    fits = Fits(frame, "bands_crossed")
    design, offset = fits.design.dense(frame)
    weights, floors = (np.array([getattr(limit, n) for limit in fits.design.limits]) for n in ("weights", "floor"))

    def loss(theta):
        return -stats.poisson.logpmf(frame["collisions"], np.exp(design @ theta + offset)).sum() / len(frame)

    start = np.zeros(design.shape[1])
    theirs = optimize.minimize(
        loss, start, method="SLSQP", constraints=optimize.LinearConstraint(weights, floors), tol=1e-12
    )
    assert fits["poisson"].converged
    assert fits["poisson"].log_likelihood == pytest.approx(-theirs.fun * len(frame), abs=0.01)
    free = fit(frame, "poisson", Design(fits.design.terms, fits.design.offset))
    assert free.log_likelihood > fits["poisson"].log_likelihood + 5


def test_speed_limits_stand_in_for_classes_only_where_they_predict_better_and_without_hindsight():
    rows = mixed()
    study, blind = networks.study(rows), networks.study(rows.drop(columns="speed_limit"))
    assert "speed" in study.mean()
    assert study.doubling().doubling[0] == pytest.approx(2, rel=0.08)
    assert blind.doubling().doubling[0] < 1.5
    assert ("log_aadt" in blind.equations()[0].held, study.equations()[0].held) == (True, ())
    assert max(worst_fall(study, rows), worst_fall(blind, rows)) < 1e-9
    assert set(study.predict(rows[:3].drop(columns="speed_limit")).outside_range) == {"speed_limit"}

    plain = networks.table(links=1000, rate=0.3, lasting=0.5, classes=0).drop(columns=["road_class", "fatal"])
    assert "speed" not in networks.study(plain).mean()
    from_reports = plain.speed_limit.where(plain.groupby("link").collisions.transform("sum") > 0)
    assert "speed_band" not in networks.study(plain.assign(speed_limit=from_reports)).frame


@pytest.mark.parametrize("family", ["nb", "nb_class"])
def test_the_printed_doubling_is_that_of_predict(family):
    rows = networks.bent()
    study = networks.study(rows, family=family)
    now, doubled = (study.predict(rows.assign(aadt=rows.aadt * times)).predicted for times in (1, 2))
    for row in study.doubling().itertuples():
        own = rows.road_class.eq(row.road_class) | (row.road_class == "all")
        if row.by == "traffic":
            own &= rows.aadt.between(row.aadt_from + 0.5 * (row.aadt_from > rows.aadt.min()), row.aadt_to)
        assert row.doubling == pytest.approx(doubled[own].sum() / now[own].sum(), rel=2e-3)
    assert f"with {doubled.sum() / now.sum():.2f} times" in networks.say(study).findings.twice_the_traffic()


def test_the_interval_of_the_doubling_covers_the_truth():
    covered = []
    for seed in range(150):
        fits = Fits(networks.quick_frame(seed, lasting=0.5, traffic=0.7), "bands")
        row = doubling(fits["nb"], fits.frame, fits.design).iloc[0]
        covered.append(row.lower < 2**0.7 < row.upper)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.045)


def test_a_tied_family_that_fits_the_zeros_is_preferred():
    frame = networks.frame(alpha=1)
    fits, scores = Fits(frame), comparison.compare_families(comparison.Folds(frame, 1), "fixed_offset")
    assert scores.tied[:2] == ["nb", "nb_length"]

    def missing(*families):
        return lambda name: ZeroCheck(1000, 500, 400 if name in families else 500, 10, 0.5, 10, ())

    chosen = [comparison.choose_family(scores, fits, missing(*names)) for names in ((), ("nb",), scores.tied)]
    assert chosen == ["nb", "nb_length", "nb"]


@pytest.mark.parametrize("name", ["montana", "montana-map", "cambridgeshire", "cambridgeshire-records"])
def test_real_models_do_not_miss_the_zeros_and_do_not_fall(name, real_data):
    study = Study(real_data / f"{name}.yml")
    assert not study.trust().zeros.misses
    now = study.model().predict(study.frame)
    for variable in ("log_aadt", "log_km"):
        assert (study.model().predict(study.frame.assign(**{variable: study.frame[variable] + 0.3})) >= now).all()


def test_the_mean_setting_fixes_the_form_and_the_pages_say_so():
    study = networks.study(networks.bent(), mean="free_exponents")
    assert (study.mean(), "bands" in study.recommended_mean()) == ("free_exponents", True)
    assert not study.equations()[0].terms.above.any()
    assert "The author set the model's mean" in networks.say(study).data.source()
    with pytest.raises(InputError, match="'mean' is by_class"):
        networks.study(networks.bent().drop(columns="road_class"), mean="by_class").mean()


@pytest.mark.parametrize("family", ["nb", "nb_class"])
def test_the_worked_link_is_a_real_one_and_its_steps_give_its_prediction(family):
    rows = networks.bent()
    study = networks.study(rows, length_unit="mi", family=family)
    example = study.example()
    own = rows[rows.link == int(example.link.link[0])]
    assert example.rows[["aadt", "length", "observed"]].to_numpy() == pytest.approx(
        own[["aadt", "length", "collisions"]].to_numpy()
    )
    predicted = study.predict(own).predicted.to_numpy()
    assert (example.rows.power_law * example.factors.prod(axis=1)).to_numpy() == pytest.approx(predicted)
    printed = re.search(r"The formula gives ([\d.]+)", networks.say(study).findings.what_to_use())[1]
    assert float(printed) == pytest.approx(predicted[-1], rel=0.05)


def test_predict_flags_a_length_and_a_traffic_that_were_never_seen_together():
    rows = networks.table(alpha=0.5)
    rows["length"] = rows.length**0.2 * 5000 / rows.aadt
    study = networks.study(rows)
    assert (study.predict(rows).outside_range == "").all()
    new = rows[:1].assign(aadt=rows.aadt.quantile(0.99), length=rows.length.quantile(0.99))
    assert study.predict(new).outside_range.tolist() == ["aadt with length"]


def test_shuffled_traffic_and_length_explain_nothing():
    rows = networks.table(links=1000, rate=2, lasting=0.5, classes=0).drop(columns="road_class")
    study = networks.study(rows)
    assert (study.trust().skill, study.trust().deviance_explained > 0.4) == ("some", True)
    source = np.random.default_rng(0).permutation(1000).repeat(3) * 3
    shuffled = networks.study(rows.assign(aadt=rows.aadt.to_numpy()[source], length=rows.length.to_numpy()[source]))
    assert (shuffled.trust().skill, abs(shuffled.trust().deviance_explained) < 0.02) == ("none", True)
    index = pages.text(shuffled, "index")
    assert "explains next to nothing" in index
    assert "Use the [formula]" not in index


def test_skill_matches_a_naive_calculation():
    study, ours, flat = networks.study(networks.table(rate=2, lasting=0.5)), 0, 0
    for train, test in splits(study.frame, 1):
        y, best = test["collisions"], stats.poisson.logpmf(test["collisions"], test["collisions"]).sum()
        ours += best - stats.poisson.logpmf(y, fit(train, study.family(), study.mean()).predict(test)).sum()
        flat += best - stats.poisson.logpmf(y, train["collisions"].mean()).sum()
    assert study.trust().deviance_explained == pytest.approx(1 - ours / flat)


def test_rewording_every_phrase_changes_no_number_and_no_verdict(monkeypatch):
    studies = towns.town(), networks.study(networks.bent(links=200)), networks.study(networks.table(links=20))
    before = [pages.text(study) for study in studies]

    def reworded(value):
        if isinstance(value, dict | list):
            return {k: reworded(v) for k, v in value.items()} if isinstance(value, dict) else [*map(reworded, value)]
        return value.swapcase() if isinstance(value, str) else value

    tidy, read = prose._tidy, wording.read
    monkeypatch.setattr(prose, "_tidy", lambda text: tidy(text).upper())
    monkeypatch.setattr(wording, "read", lambda *names: reworded(read(*names)))
    for study, text in zip(studies, before, strict=True):
        assert pages.text(study) != text
        assert pages.text(study).upper() == text.upper()


def test_the_filter_the_period_and_each_confirmation_are_stated_and_the_counts_add_up():
    study = towns.town(crashes={"where": {"Weather": ["Fine", "Fog"]}}, confirmed=["aadt"])
    table, index = towns.with_junction(towns.records(towns.roads())), pages.text(study, "index")
    wanted = int((table.Weather != "Rain").sum())
    for phrase in (
        "Weather is Fine or Fog",
        "from 2012 to 2015",
        "confirming aadt",
        r"crashes\.csv",
        "Setting crashes",
    ):
        assert phrase in index
    stated = re.search(
        r"Of (\S+) crash records read, (\S+) are counted, (\S+) are outside the selection, and (\S+) are", index
    )
    assert [int(n.replace(",", "")) for n in stated.groups()] == [len(table), wanted - 40, len(table) - wanted, 40]
    assert "40 of the" in networks.say(study).findings.not_counted()


def test_the_trend_is_called_only_when_it_is_more_than_chance():
    rows = networks.table(links=1000, years=4, rate=1, lasting=0.5).drop(columns="fatal")
    assert networks.study(rows).trend().changes.direction.tolist() == [""]
    rows["collisions"] = np.random.default_rng(0).binomial(rows.collisions, 0.9 ** (rows.year - 2012))
    found = networks.study(rows).trend()
    assert found.yearly.collisions.tolist() == rows.groupby("year").collisions.sum().tolist()
    assert (found.changes.direction.tolist(), found.length_change) == (["fell"], 0)


def test_a_report_in_miles_speaks_of_km_only_where_it_quotes_others():
    study = networks.study(networks.placed(networks.table(alpha=0.5, alpha_slope=-1, lasting=0.5)), length_unit="mi")
    lines = [line for line in pages.text(study).splitlines() if re.search(r"\bkm\b", line)]
    assert not [line for line in lines if not re.search("Open Road Risk|download", line)]
    families = study.families(study.mean()).loc["nb_length"]
    assert families.unit_alpha == pytest.approx(families.alpha * 1.609344**families.alpha_length_exponent)


def test_instructions_to_the_author_stand_in_one_note():
    study = networks.study(networks.table(lasting=1)[["collisions", "aadt", "length"]])
    report, _, note = pages.text(study, "index").partition("::: for-authors")
    assert "Supply a `road_class` column" in note
    assert "Supply" not in report + "".join(
        pages.text(study, page.stem) for page in pages.PAGES if page.stem != "index"
    )
    assert study.compute_site() == study.advice()
