"""Severity, cost, patterns and spots, and what may be published of them."""

import re
from pathlib import Path

import networks
import numpy as np
import pages
import pandas as pd
import pytest
import towns

from analysis import InputError, Study, tables
from analysis.cli import main
from analysis.diagnostics.inference import rests_on_one_year
from analysis.diagnostics.patterns import patterns
from analysis.diagnostics.ranking import top_chances
from analysis.diagnostics.screening import Measure, empirical_bayes
from analysis.diagnostics.spots import densest
from analysis.report import page

COSTS = {"fatal": 1000, "serious": 100, "other": 10, "unit": "£"}


def later_ksi(earlier, later, excess):
    """The later KSI on the 5% of the length that has the most excess for its length."""
    ranked = earlier.assign(score=excess / earlier.length).sort_values("score", ascending=False)
    return later.reindex(ranked.link[ranked.length.cumsum() <= 0.05 * ranked.length.sum()]).sum()


def by_ksi_alone(table, rows):
    alone = networks.study(rows.assign(collisions=rows.fatal + rows.serious).drop(columns=["fatal", "serious"]))
    return alone.ranked_links().table.set_index("link").excess[table.link].to_numpy()


@pytest.mark.parametrize("outcome", ["all", "ksi"])
def test_other_collisions_estimate_ksi_better_than_ksi_alone(outcome):
    rows = networks.table(links=3000, rate=1, lasting=0.7)
    table = networks.study(rows, outcome=outcome).ranked_links().table
    truth = (rows.groupby("link").truth.sum() * (0.05 + 0.95 * 0.15))[table.link.astype(int)].to_numpy()
    ours, alone = table.ksi_expected, table.ksi_predicted + by_ksi_alone(table, rows)
    assert np.mean((ours - truth) ** 2) < 0.6 * np.mean((alone - truth) ** 2)
    assert np.mean((ours - truth) ** 2) == pytest.approx(table.ksi_sd.pow(2).mean(), rel=0.3)
    assert table.sort_values("ksi_rank").ksi_excess.is_monotonic_decreasing
    assert table["rank"].equals(table.ksi_rank) == (outcome == "ksi")


def test_other_collisions_are_ignored_when_they_say_nothing_about_ksi():
    rows = networks.table(links=3000, rate=1, lasting=0.7)
    ksi = networks.table(links=3000, rate=0.3).collisions
    result = networks.study(rows.assign(collisions=rows.collisions + ksi, fatal=0, serious=ksi)).screening()
    assert result.power < 0.1


def test_the_ksi_ranking_beats_ksi_alone_on_washingtons_later_years(real_data):
    rows = pd.read_csv(real_data / "washington-state.csv.gz").query("AADT > 0 and `Length (mi)` > 0")
    names = {"Segment": "link", "Year": "year", "Injury crashes": "collisions", "AADT": "aadt", "Length (mi)": "length"}
    rows = rows.rename(columns=names | {"Fatal": "fatal", "Serious": "serious"}).astype({"link": str})
    earlier = rows.query("year < 2009")[[*names.values(), "fatal", "serious"]]
    later = rows.query("year >= 2009").eval("fatal + serious").groupby(rows.link).sum()
    table = networks.study(earlier, mean="bands", family="nb").ranked_links().table
    assert later_ksi(table, later, table.ksi_excess) > 1.1 * later_ksi(table, later, by_ksi_alone(table, earlier))


def test_cost_is_excess_ksi_at_the_networks_mix_and_sets_the_order():
    rows = networks.table(links=1000, rate=2, lasting=0.7)
    study = networks.study(rows, costs=COSTS)
    table, mix = study.ranked_links().table, np.average([1000, 100], weights=[rows.fatal.sum(), rows.serious.sum()])
    assert table.excess_cost.to_numpy() == pytest.approx(
        mix * table.ksi_excess + 10 * (table.excess - table.ksi_excess)
    )
    assert study.screening().published.cost_rank.tolist() == list(range(1, 1001))
    assert networks.study(rows, costs=COSTS, rank_by="ksi").screening().top.ksi_rank.tolist() == list(range(1, 21))
    shared = study.screening().overlaps.set_index(["one", "other"]).shared
    assert shared["all", "ksi"] == ((table["rank"] <= 20) & (table.ksi_rank <= 20)).sum()
    assert set(study.backtest().by_severity.measure) == {"all", "ksi", "cost"}
    with pytest.raises(InputError, match="fatal and serious"):
        networks.study(rows.drop(columns="fatal"), costs=COSTS).screening()


def test_the_chance_of_being_in_the_top_twenty_is_calibrated():
    claimed, right = 0, 0
    for seed in range(20):
        rng, predicted = np.random.default_rng(seed), np.full(500, 3.0)
        risk = rng.gamma(2, 0.5, 500)
        found = empirical_bayes(observed := rng.poisson(predicted * risk), predicted, 0.5)
        measure = Measure(observed, predicted, found["excess"], found["sd"])
        claimed += top_chances(measure, 1)[measure.order()[:20]].sum()
        right += len(np.intersect1d(measure.order()[:20], np.argsort(-risk)[:20]))
    assert claimed == pytest.approx(right, rel=0.1)
    assert claimed < 0.7 * 400


def test_a_site_must_earn_the_first_recommendation():
    assert networks.study(networks.table(links=3000, rate=0.02, lasting=1)).screening().start is None
    rows = networks.table(years=4, rate=2, lasting=0.5).drop(columns="fatal")
    first = networks.study(rows).screening().start
    assert first.place == 1
    rows.loc[(rows.link == int(first.link)) & (rows.year == 2013), "collisions"] += 150
    result = networks.study(rows).screening()
    assert (result.top.link[0], result.top.one_year[0]) == (first.link, True)
    assert result.start.place > 1


def test_a_record_rests_on_one_year_only_if_chance_and_the_prediction_do_not_explain_it():
    observed = np.array([[20, 107, 30], [50, 60, 47], [0, 2, 0], [20, 107, 30], [9, 0, 0], [51, 37, 36]])
    predicted = np.array([[1, 1, 1], [1, 1, 1], [1, 1, 1], [1, 4, 1], [1, 0, 0], [2, 2, 0.3]])
    assert rests_on_one_year(observed, predicted).tolist() == [True, False, False, False, False, False]


def test_a_treated_link_is_judged_on_its_years_since_the_works():
    rows = networks.table(years=5, rate=2, lasting=0.5)
    first, second = networks.study(rows).screening().top.link[:2]
    pd.DataFrame({"link": [first, second], "year": [2014, 2016]}).to_csv("schemes.csv", index=False)
    table = networks.study(rows, treated="schemes.csv").ranked_links().table.set_index("link")
    since = rows.query(f"link == {first} and year > 2014").collisions.sum()
    assert table.loc[first, ["observed", "years", "treated"]].tolist() == [since, 2, 2014]
    assert table.loc[second, ["excess", "ksi_excess", "treated"]].tolist() == [0, 0, 2016]
    assert table.treated.count() == 2


def test_routes_keep_a_treated_links_earlier_years_and_a_small_scheme_treats_no_link():
    rows = towns.roads(years=5)
    schemes = {"route": ["A1", "A2"], "from": [0, 3.1], "to": [2, 3.2], "year": 2014}
    pd.DataFrame(schemes).to_csv("schemes.csv", index=False)
    study = networks.study(rows, treated="schemes.csv")
    assert sorted(study.screening().published.dropna(subset="treated").link) == ["1", "2"]
    assert study.routes().observed.sum() == study.screening().histories.observed.sum() == rows.collisions.sum()
    assert (~study.screening().histories.judged).sum() == 6


def test_years_without_severities_give_no_ksi_trend_and_bias_no_estimate():
    rows = networks.table(links=1000, years=4, rate=2, lasting=0.5)
    blank = rows.assign(fatal=rows.fatal.mask(rows.year < 2014), serious=rows.serious.mask(rows.year < 2014))
    whole, partial = networks.study(rows), networks.study(blank, blank_counts="unknown")
    assert ("ksi" in whole.trend().yearly, "ksi" in partial.trend().yearly) == (True, False)
    assert partial.backtest().by_severity.empty
    expected = [study.ranked_links().table.ksi_expected.sum() for study in (whole, partial)]
    assert expected[1] == pytest.approx(expected[0], rel=0.05)
    with pytest.raises(InputError, match="in 2012 have a blank severity"):
        networks.study(blank, blank_counts="unknown", outcome="ksi").account()
    assert networks.study(blank, outcome="ksi", where={"year": [2014, 2015]}).account().rows == 2000


def test_ksi_as_the_outcome_has_windows():
    study = networks.study(networks.placed(networks.table(links=1000, rate=3, lasting=0.7)), outcome="ksi")
    assert study.windows().excess[0] > 1


def test_a_map_of_an_earlier_run_is_not_left_beside_a_new_list():
    towns.town()
    assert main(["network-screening", "--config", "town/analysis.yml"]) == 0
    assert Path("reports/supporting/screening.gpkg").exists()
    towns.study(towns.roads(), towns.records(towns.roads()), by="position")
    assert main(["network-screening", "--config", "town/analysis.yml"]) == 0
    assert not Path("reports/supporting/screening.gpkg").exists()


def test_a_planted_pattern_is_flagged_and_worded():
    study = towns.town()
    link = str(towns.worst(towns.roads()))
    table = towns.records(towns.roads())
    (found,) = study.patterns().query("flagged and column == 'Cycle'").itertuples()
    assert (found.link, found.value) == (link, "Y")
    assert found.collisions == study.ranked_links().table.set_index("link").observed[link]
    classes = towns.roads().road_class.repeat(towns.roads().collisions).to_numpy()
    like = classes == towns.roads().query(f"link == {link}").road_class.iloc[0]
    assert found.usual_share == pytest.approx((table.Cycle[like] == "Y").mean())
    text = pages.text(study, "sites")
    assert f"{found[4]} of {found.collisions} involved a cyclist" in text
    assert re.search(r"### 1\. A\d+\\?, between the B\d+ and the B\d+", text)


def test_shuffled_columns_flag_under_two_per_cent_of_sites():
    flagged = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        site = np.repeat(np.arange(400), rng.negative_binomial(1, 0.05, 400))
        values = {
            f"describe:{n}": pd.Categorical(rng.choice(list("abcd"), len(site), p=[0.6, 0.25, 0.1, 0.05]))
            for n in range(6)
        }
        found = patterns(pd.DataFrame(values), site, site % 2, np.argsort(-np.bincount(site))[:100])
        flagged.append(found[found.flagged].site.nunique())
    assert np.mean(flagged) < 2


@pytest.mark.parametrize("seed", range(3))
def test_spots_match_a_naive_count_and_do_not_overlap(seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, 3000, (30, 2))[rng.integers(30, size=600)] + rng.normal(0, 40, (600, 2))
    centres, circle = densest(points, 50, 1000, 5)
    inside = np.linalg.norm(points - centres[:, None], axis=2) <= 50
    assert inside.sum(axis=1).tolist() == np.bincount(circle[circle >= 0]).tolist() == sorted(inside.sum(axis=1))[::-1]
    assert inside.sum(axis=1).min() >= 5
    assert np.sort(np.linalg.norm(centres - centres[:, None], axis=2))[:, 1].min() > 100
    assert inside[0].sum() >= (np.linalg.norm(points - points[:, None], axis=2) <= 50).sum(axis=1).max() - 2


def test_a_junction_on_an_uncounted_street_is_the_first_spot_and_spots_fall_by_themselves():
    result = towns.town().spots()
    first = result.table.iloc[0]
    assert (first.collisions, first.on_links, first.roads) == (40, 0, "U9")
    assert np.hypot(*(first[["x", "y"]].to_numpy(float) - towns.JUNCTION)) < 15
    assert not (result.table[["x", "y"]] % 5).any(axis=None)
    assert result.patterns.query("flagged and rank == 1").value.tolist() == ["Fog"]
    assert result.regression.change < result.regression.overall_change - 0.2


def test_the_first_cambridgeshire_spot_and_pattern(real_data):
    study = Study(real_data / "cambridgeshire-programme.yml")
    assert study.spots().table.loc[0, ["x", "y", "collisions"]].tolist() == [545135, 257630, 46]
    assert study.patterns().loc[0, ["column", "count", "collisions"]].tolist() == ["Cycle", 83, 124]
    assert study.routes().set_index("route").excess["M11"] < 0


def test_every_link_and_route_is_published_whatever_its_sign_and_every_record_is_assigned():
    rows, study = towns.roads(), towns.town()
    offered = {name: table for name, (table, _) in tables.for_site(study, "network-screening").items()}
    assert (len(offered["screening"]), offered["screening"].excess.min() < 0) == (120, True)
    yearly = offered["link_years"].astype({"link": int}).sort_values(["link", "year"])
    assert yearly.observed.tolist() == rows.collisions.tolist()
    routes = offered["routes"].set_index("route").sort_index()
    assert routes.observed.tolist() == rows.groupby("route").collisions.sum().tolist()
    assert (routes.length == 10).all()
    assert "crash_assignments" not in tables.for_site(study, "data")
    assert main(["network-screening", "--config", "town/analysis.yml"]) == 0
    assigned = pd.read_csv("reports/supporting/crash_assignments.csv")
    assert assigned.status.eq("used").sum() == len(assigned) - 40 == rows.collisions.sum()
    assert assigned.link.value_counts().to_dict() == rows.groupby("link").collisions.sum()[lambda n: n > 0].to_dict()
    assert "between the B" in Path("reports/network_screening.md").read_text()


def everything_published(study):
    """The pages with their figures, and the downloads."""
    shown = [
        pages.run(path, study, figures=path.stem in ("index", "sites", "network-screening")) for path in pages.PAGES
    ]
    files = [path for analysis in tables.TABLES for path in page.downloads(study, analysis)]
    text = "\n".join(text + "".join(map(str, figures.values())) for text, figures in shown)
    return text.encode() + b"".join(path.read_bytes() for path in files), {path.stem for path in files}


def test_no_record_reaches_the_site_or_the_cache_and_withholding_leaves_no_place():
    table = towns.with_junction(towns.records(towns.roads()))
    published, _ = everything_published(towns.town())
    cached = b"".join(path.read_bytes() for path in Path("cache").iterdir())
    positions = [form for x in table.x[-40:] if x % 5 for form in (str(x).encode(), np.float64(x).tobytes())]
    for secret in (towns.SECRET.encode(), b"REF0", *positions):
        assert secret not in published + cached

    withheld, files = everything_published(towns.town(publish_links=False, folder="withheld"))
    signs = rb"\bA\d+\b|\bB\d+\b|link \d+|U9|40050\d|openstreetmap|cyclist\b,|#site-|#spot-"
    assert len(set(re.findall(signs, published))) > 20
    assert not re.findall(signs, withheld.replace(b"A4", b""))
    assert not files & {"screening", "link_years", "routes", "patterns", "spots", "spot_patterns", "windows"}


def test_a_sheet_says_which_extent_its_figures_cover():
    rows = towns.roads()
    table, link = towns.records(rows), towns.worst(rows)
    own = rows[rows.link == link].iloc[0]
    latest = rows[(rows.link == link) & (rows.year == 2015)]
    rest = latest.assign(link=999, length=0.7, **{"from": own["from"] + 0.3})
    rows.loc[latest.index, ["to", "length"]] = [own["from"] + 0.3, 0.3]
    text = pages.text(towns.study(pd.concat([rows, rest]), table, by="position"), "sites")
    named = table[(table.route == own.route) & table.position.between(own["from"], own["from"] + 0.3)]
    assert f"{own['from']:.2f} to {own['to']:.2f} km in 2012, 2013 and 2014" in text
    assert f"{len(named)} lie on the stretch named" in text
