import networks
import numpy as np
import pandas as pd
import pytest

from analysis import Unavailable
from analysis.diagnostics.backtest import backtest, top_weights
from analysis.diagnostics.screening import empirical_bayes


@pytest.mark.parametrize(("years", "observed", "answer"), [(1, 12, [0.46, 8.48, 2.14]), (3, 27, [0.22, 23.92, 4.32])])
def test_the_worked_examples_of_hauer_and_others_2002(years, observed, answer):
    found = empirical_bayes(observed, 0.0224 * 4000**0.564 * 1.8 * years, 1 / (2.05 * 1.8))
    assert [found["weight"], found["expected"], found["sd"]] == pytest.approx(answer, abs=0.02)


def test_the_estimate_beats_both_the_count_and_the_model():
    rows = networks.table(links=3000, years=5, rate=0.15, lasting=1)
    ranked = networks.study(rows).ranked_links()
    table = ranked.table.set_index(ranked.table.link.astype(int))
    error = table[["expected", "observed", "predicted"]].sub(rows.groupby("link").truth.sum(), axis=0).pow(2).mean()
    assert error.expected < 0.9 * min(error.observed, error.predicted)
    assert error.expected == pytest.approx(table.sd.pow(2).mean(), rel=0.15)
    assert table.observed.sort_index().tolist() == rows.groupby("link").collisions.sum().tolist()
    assert table.excess.is_monotonic_decreasing
    assert table["rank"].tolist() == list(range(1, 3001))


def test_dispersion_is_that_of_link_totals_and_not_of_rows():
    study = networks.study(networks.table(links=3000, years=10, rate=1, alpha=1, lasting=0.3))
    assert study.zero_calibration().nb.alpha.value > 1.3
    assert study.screening().dispersion.forms.alpha["constant"] < 0.5


@pytest.mark.parametrize(
    ("form", "truth"),
    [("none", {}), ("constant", {"lasting": 1}), ("length", {"lasting": 0.7, "lasting_slope": -1})],
)
def test_the_planted_form_of_dispersion_is_chosen(form, truth):
    assert networks.study(networks.table(links=2000, **truth)).screening().dispersion.form == form


def test_dispersion_by_class_gives_each_link_its_own_class_alpha():
    calm, wild = (
        networks.table(1, links=1000, rate=1, lasting=0.2, classes=0),
        networks.table(2, links=1000, rate=1, lasting=2, classes=0),
    )
    rows = pd.concat([calm.assign(road_class="Calm"), wild.assign(road_class="Wild", link=wild.link + 9999)])
    ranked = networks.study(rows).ranked_links()
    assert ranked.dispersion.form == "class"
    assert ranked.table.groupby("road_class").alpha.mean().tolist() == pytest.approx([0.2, 2], rel=0.3)


def test_without_overdispersion_history_adds_nothing():
    study = networks.study(networks.table())
    table = study.ranked_links().table
    assert (table.weight == 1).all()
    assert (table.excess == 0).all()
    assert "history adds nothing" in networks.say(study).screening.verdict()
    assert study.screening().top.empty


def test_a_link_whose_length_changes_uses_its_mean_length_and_summed_km_years():
    rows = networks.table(links=2000, lasting=0.7, lasting_slope=-1)
    rows.loc[rows.link == 1, "length"] = [1.0, 2.0, 6.0]
    ranked = networks.study(rows).ranked_links()
    link, form = ranked.table.set_index("link").loc["1"], ranked.dispersion.forms.loc["length"]
    assert link.km_years == pytest.approx(9)
    assert link.alpha == pytest.approx(form.alpha * 3**form.alpha_length_exponent)
    assert link.excess_per_km_year == pytest.approx(link.excess / 9)


def test_the_backtest_shows_regression_to_the_mean_and_that_empirical_bayes_allows_for_it():
    study = networks.study(networks.table(links=20_000, years=4, rate=0.1, lasting=0.7))
    top = study.backtest().table.query("share == 0.05").set_index("ranking")
    assert (top.links == 1000).all()
    assert top.later.idxmax() == "eb_expected"
    assert top.excess.idxmax() == "eb_excess"
    count = top.loc["count"]
    assert count.earlier - count.later > 5 * count.later_se
    assert abs(count.forecast - count.later) < 2.5 * count.later_se
    assert top.excess_lead["raw_excess"] > -2 * top.excess_lead_se["raw_excess"]


def test_the_backtest_leaves_out_links_whose_extent_changed():
    rows = networks.table(years=4, lasting=1)
    rows.loc[(rows.link <= 30) & (rows.year == 2015), "length"] *= 2
    assert networks.study(rows).backtest().links == 370


@pytest.mark.parametrize("drift", [0, 0.1])
def test_drift_is_measured_and_restores_the_coverage_of_the_top_sites(drift):
    rows, rng = networks.table(links=6000, years=4, rate=3, lasting=0.5), np.random.default_rng(0)
    change = rng.gamma(1 / max(drift, 1e-9), max(drift, 1e-9), 6001)[rows.link]
    rows = rows.assign(collisions=rng.poisson(rows.truth * np.where(rows.year > 2013, change, 1))).drop(columns="fatal")
    study = networks.study(rows)
    result, first = study.backtest(), study.screening().top.iloc[0]
    assert result.drift == pytest.approx(drift, abs=0.02)
    assert result.coverage[1] == pytest.approx(0.95, abs=0.03)
    assert (result.coverage[0] < 0.8) == (first.sd_with_drift > 3 * first.sd) == (drift > 0)


def test_later_counts_do_not_change_which_links_are_chosen():
    rows = networks.table(links=1000, years=4, lasting=1).drop(columns=["fatal", "serious"])
    changed = rows.assign(collisions=np.where(rows.year > 2013, rows.collisions[::-1], rows.collisions))
    years = (2012, 2013, 2014, 2015)
    before, after = (
        backtest(networks.frame_of(table), years, "bands", "nb", None, None, np.array([])) for table in (rows, changed)
    )
    assert (before.earlier, before.later) == ((2012, 2013), (2014, 2015))
    assert before.table.km.equals(after.table.km)
    assert (before.table.later != after.table.later).all()


def test_tied_links_share_the_last_places():
    assert top_weights(np.array([5, 2, 2, 2, 2, 0]), 3).tolist() == [1, 0.5, 0.5, 0.5, 0.5, 0]


def test_one_year_cannot_be_backtested():
    with pytest.raises(Unavailable, match="two or more separate years"):
        networks.study(networks.table(years=1, lasting=1)).backtest()


@pytest.mark.parametrize(
    ("truth", "share"), [({"alpha": 1}, 0), ({"alpha": 1, "lasting": 0.3}, 0.41), ({"lasting": 1}, 1)]
)
def test_only_dispersion_that_lasts_makes_an_excess(truth, share):
    rows = networks.table(links=4000, rate=1, **truth)
    ranked = networks.study(rows).ranked_links()
    assert ranked.dispersion.lasting == pytest.approx(share, abs=0.1)
    table = ranked.table.set_index(ranked.table.link.astype(int)).sort_index()
    assert (table.excess > 0).any() == (share > 0)
    assert table.weight.to_numpy() == pytest.approx(1 / (1 + table.alpha * table.predicted))
    top = table.excess > table.excess.quantile(0.9)
    real = rows.groupby("link").truth.sum() - table.predicted
    assert table.excess[top].sum() == pytest.approx(real[top].sum(), rel=0.2)


def test_a_handful_of_top_links_gives_no_interval_and_no_finding():
    study = networks.study(networks.table(links=180, years=4, rate=3, lasting=1))
    assert study.backtest().table.later_se.isna().all()
    assert "too few data to tell" in networks.say(study).findings.later()
    assert "too few to compare" in networks.say(study).screening.contest("later")


def test_the_ranking_names_its_links_and_flags_records_that_may_mislead():
    rows = networks.table(years=4, lasting=1).assign(Road=lambda r: "Road " + r.link.astype(str), rank="mine")
    rows = rows.query("not (link == 1 and year > 2013) and not (link == 2 and year == 2013)").copy()
    rows.loc[(rows.link == 3) & (rows.year == 2015), "length"] *= 2
    table = networks.study(rows, length_unit="mi", labels=["Road", "rank"]).ranked_links().table.set_index("link")
    flags = table[["left_inventory", "length_changed", "years_missing"]]
    assert flags.loc[["1", "2", "3"]].to_numpy().tolist() == [[1, 0, 1], [0, 0, 1], [0, 1, 0]]
    assert flags.sum().sum() == 4
    link, own = table.loc["1"], rows.query("link == 1")
    assert (link.Road, link["rank (label)"], link.last_year) == ("Road 1", "mine", 2013)
    assert [link.length, link.aadt] == pytest.approx([own.length.mean(), own.aadt.mean()])
    assert link.observed_per_year == own.collisions.sum() / 2


def test_the_yearly_counts_of_the_top_links_add_up_to_their_totals():
    result = networks.study(networks.table(lasting=1)).screening()
    totals = result.yearly.groupby("rank")[["observed", "predicted"]].sum()
    assert totals.to_numpy() == pytest.approx(result.top[["observed", "predicted"]].to_numpy())
