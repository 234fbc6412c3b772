"""The before-and-after study: against the manual, on planted effects and placebos, and in what it lists."""

from pathlib import Path

import networks
import numpy as np
import pages
import pandas as pd
import pytest
import treated_networks as treated
from conftest import REPOSITORY
from msgspec.structs import replace
from treated_networks import WORKS, drifting, planted, worst

from analysis import InputError, Study, Unavailable
from analysis.diagnostics import evaluation, placebo
from analysis.diagnostics.before_after import METHODS, Expectation, Histories, forecast
from analysis.diagnostics.schemes import last_works, place_schemes


def evaluated(study, frame=None, **settings):
    """Without the search for a mean and a family, which is most of a study's time."""
    frame, model = frame or study.frame, study.fits("bands")["nb"]
    return evaluation.evaluate(study.network, frame, model, "bands", "nb", replace(study.settings, **settings))


def matched(table, at=0):
    return table[table.method == "matched"].iloc[at]


def on_links(links, **columns):
    return [{"link": link} | columns for link in links]


@pytest.fixture
def few_runs(monkeypatch):
    monkeypatch.setattr(placebo, "RUNS", 5)


def test_the_classic_method_gives_the_manuals_answer(real_data):
    rows = pd.read_csv(real_data / "hsm-9-10.csv").eval("mu = aadt * length_mi * 365e-6 * exp(-0.312)")
    before, after = (rows[rows.period == period].groupby("site") for period in ("before", "after"))
    alpha, growth = 0.236 / before.length_mi.first(), after.mu.sum() / before.mu.sum()
    expected, variance = forecast(before.crashes.sum(), before.mu.sum(), alpha, growth)
    table = pd.DataFrame({"link": expected.index, "before": before.crashes.sum(), "after": after.crashes.sum()})
    table = table.assign(**dict.fromkeys([*METHODS, "with_trend"], expected))
    table = table.assign(**{f"{method}_variance": variance for method in METHODS})
    _, classic, _ = Histories(table).compare(*[np.arange(len(table))] * 3)
    se = classic["cmf"] * np.log(classic["upper"] / classic["cmf"]) / 1.96
    assert (classic["expected_after"], variance.sum()) == pytest.approx((42.88, 11.162), abs=0.005)
    assert (classic["cmf"], se) == pytest.approx((0.695, 0.138), abs=0.0005)


def test_the_smallest_fall_is_revealed_four_times_in_five():
    expected, rng = Expectation(300, 0.004), np.random.default_rng(0)

    def revealed(fall):
        counts = rng.poisson((1 - fall) * 300 * rng.gamma(250, 0.004, 4000))
        return np.mean([expected.factor(count)[2] < 1 for count in counts])

    assert revealed(expected.smallest_fall() - 0.02) < 0.8 < revealed(expected.smallest_fall()) + 0.01
    assert Expectation(3, 0.1).smallest_fall() == 1


@pytest.mark.parametrize("seed", [0, 1])
def test_on_drifting_sites_only_the_matched_placebo_holds(seed):
    result = evaluated(networks.study(drifting(seed, links=10_000, drift=0.2).drop(columns=["fatal", "serious"])))
    naive, classic, ours = result.placebo.itertuples()
    assert abs(ours.bias) < 0.03 and 0.9 <= ours.coverage <= 0.98 and ours.sound
    assert not naive.sound and not classic.sound
    assert result.table.empty and result.ksi.empty and result.placebo_works == WORKS


@pytest.mark.parametrize("name", ["washington-state", "cambridgeshire"])
def test_the_matched_placebo_holds_on_real_roads(name, real_data):
    found = evaluated(Study(real_data / f"{name}.yml")).placebo.set_index(["outcome", "method"])
    assert abs(found.bias["all", "matched"]) < 0.03
    assert found.coverage[:, "matched"].between(0.9, 0.98).all()
    assert found.bias["all", "naive"] < -0.1 and found.bias["ksi", "empirical_bayes"] > 0.15


@pytest.mark.parametrize("most_links", [10_000, 2000])
def test_a_planted_effect_is_recovered_whatever_the_years(most_links, monkeypatch, few_runs):
    monkeypatch.setattr(evaluation, "MOST_LINKS", most_links)
    rows = drifting(links=6000)
    links = worst(rows, 600)
    schemes = [*on_links(links[::2]), *on_links(links[1::2], year=WORKS, end_year=WORKS + 1)]
    result = evaluated(treated.study(planted(rows, links, 0.8), schemes, costs=treated.COSTS))
    ours = matched(result.table)
    assert ours.cmf == pytest.approx(0.8, abs=0.03) and ours.verdict == "fell"
    assert result.table.cmf[0] < 0.75 and matched(result.ksi).lower < 0.8 < matched(result.ksi).upper
    assert ours.trend + ours.chance + ours.prevented == pytest.approx(ours.at_earlier_rate - ours.after)
    assert ours.trend > 0 and ours.chance > 0
    assert ours.cost_saved / ours.prevented == pytest.approx(0.05 * 1000 + 0.1425 * 100 + 0.8075 * 10, rel=0.06)
    assert result.sampled_links == (2000 if most_links == 2000 else None)


def test_the_years_of_the_works_and_a_new_class_change_nothing(few_runs):
    rows = drifting()
    links = worst(rows, 20)
    changed = rows.copy()
    changed.loc[rows.link.isin(links) & (rows.year == WORKS), "collisions"] += 9
    changed.loc[rows.link.isin(links) & (rows.year > WORKS), "road_class"] = "Motorway"
    plain, other = (evaluated(treated.study(table, on_links(links))).table for table in (rows, changed))
    assert list(other.cmf) == pytest.approx(list(plain.cmf), rel=0.005)
    assert plain.before[0] == rows[rows.link.isin(links) & (rows.year < WORKS)].collisions.sum()


def test_a_corridor_is_one_site_with_a_wider_interval(few_runs):
    rows = drifting(drift=0.25)
    corridor = rows[rows.link.between(60, 75)]
    by_position = [{"route": "r1", "from": corridor["to"].max(), "to": corridor["from"].min()}]
    tables = (by_position, on_links(range(60, 76), site="A"), on_links(range(60, 76)))
    one, named, apart = (matched(evaluated(treated.study(rows, table)).table) for table in tables)
    assert (one.sites, named.sites, apart.sites, one.links) == (1, 1, 16, 16)
    assert one.upper == pytest.approx(named.upper)
    assert one.upper / one.lower > 1.2 * apart.upper / apart.lower


def test_with_ksi_as_the_outcome_the_study_is_of_ksi(few_runs):
    rows = drifting(links=2000)
    study = treated.study(planted(rows, links := worst(rows, 200), 0.6), on_links(links), outcome="ksi")
    result = evaluated(study)
    assert result.table.before[0] == rows[rows.link.isin(links) & (rows.year < WORKS)].eval("fatal + serious").sum()
    assert matched(result.table).lower < 0.6 < matched(result.table).upper < 1
    assert matched(result.ksi).cmf == matched(result.table).cmf and set(result.placebo.outcome) == {"ksi"}


def inventory():
    """Links of 1 km on one route. From 2015, the one at km 30 is two, and the one at km 40 has tenfold traffic."""
    rows = drifting(links=60).assign(length=1.0, route="R", **{"from": lambda r: r.link - 1.0, "to": lambda r: r.link})
    rows.loc[(rows.link == 41) & (rows.year > WORKS), "aadt"] *= 10
    is_split = (rows.link == 31) & (rows.year > WORKS)
    halves = [
        rows[is_split].assign(length=0.5, to=30.5, collisions=3),
        rows[is_split].assign(length=0.5, link=99, **{"from": 30.5}),
    ]
    return pd.concat([rows[~is_split], *halves], ignore_index=True)


def along(start, end, **columns):
    return {"route": "R", "from": start, "to": end} | columns


def test_every_line_is_listed_with_what_became_of_it(few_runs):
    lines = [
        ({"link": 1}, "evaluated"),
        ({"link": 1, "year": 2001}, "no years before the works"),
        ({"link": 2, "end_year": 2016}, "no years after the works"),
        ({"link": 777}, "matches no link in use"),
        (along(80, 90), "matches no link in use"),
        ({"link": 5}, "overlaps another scheme"),
        (along(3, 6, year=2013), "overlaps another scheme"),
        (along(10.2, 10.4), "covers no more than half of any link"),
        (along(11.5, 11.5), "covers no more than half of any link"),
        (along(12.1, 12.4, site="Two parts"), "evaluated"),
        (along(12.5, 12.9, site="Two parts"), "evaluated"),
        (along(14.8, 17.6), "evaluated"),
        (along(17.6, 19), "evaluated"),
        (along(28, 33), "evaluated without the links that changed"),
        ({"link": 41}, "lies on links whose traffic changed over threefold"),
    ]
    study = treated.study(inventory(), [line for line, _ in lines])
    result = evaluated(study)
    assert list(result.schemes.status) == [status for _, status in lines]
    assert list(result.schemes.row) == list(range(2, len(lines) + 2)) and result.left_out == 9
    assert (result.table.sites[0], result.table.links[0]) == (5, 1 + 1 + 3 + 1 + 4)
    works = last_works(study.network, study.settings)
    works.index = study.network.ids.take(works.index.to_numpy()).to_pylist()
    assert dict(works[["1", "2", "4", "13", "99"]]) == {"1": WORKS, "2": 2016, "4": 2013, "13": WORKS, "99": WORKS}
    assert (
        not {"11", "15"} & set(works.index) and last_works(study.network, replace(study.settings, treated=None)).empty
    )
    changed = place_schemes(study.network, treated.study(inventory(), [along(30, 31)]).settings)
    assert list(changed.lines.status) == ["lies on links whose extent changed"]


def test_schemes_are_listed_even_when_no_study_is_possible():
    rows = drifting(links=20)
    assert evaluated(treated.study(rows, on_links([1]))).statuses == {"too few untreated links and collisions": 1}
    undated = treated.study(rows[rows.year == WORKS].drop(columns="year"), on_links([1]))
    assert evaluated(undated).statuses == {"no years before the works": 1}
    for table, code in ((rows, "few_untreated"), (drifting(links=60).query("year < 2014"), "few_years")):
        with pytest.raises(Unavailable) as reason:
            evaluated(networks.study(table))
        assert reason.value.code == code
    assert networks.say(networks.study(table)).evaluation.verdict() == str(Unavailable(code))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("road,year\n1,2014", "needs the column 'year', and either 'link'"),
        ("link,year\n1,soon", "no year of the works"),
        ("link,year,end_year\n1,2014,2013", "a year from 'year' onwards"),
        ("route,from,to,year\nR,1,,2014", "no place"),
        ("link,year,site,group\n1,2014,A,x\n2,2014,A,y", "more than one 'group'"),
    ],
)
def test_a_faulty_table_of_schemes_is_refused_by_name(text, message):
    Path("schemes.csv").write_text(text)
    study = networks.study(inventory(), treated="schemes.csv")
    with pytest.raises(InputError, match=rf"(?s)schemes\.csv.*{message}"):
        place_schemes(study.network, study.settings)


def test_a_table_of_schemes_is_read_as_people_save_it_and_an_edit_is_seen():
    Path("schemes.csv").write_text("Past works\n\nRoute;From;To;Year;End year\nR;1,2;3,9;2013/14;\n\nR;7;9;2014;2015\n")
    study = networks.study(inventory(), treated="schemes.csv")
    lines = place_schemes(study.network, study.settings).lines
    assert lines[["row", "from", "year", "end_year"]].to_numpy().tolist() == [[4, 1.2, 2013, 2014], [6, 7, 2014, 2015]]
    Path("schemes.csv").write_text("link,year\n")
    edited = networks.study(inventory(), treated="schemes.csv")
    assert edited.run.id != study.run.id and not evaluated(edited).statuses


def test_no_single_site_is_shown_when_links_are_withheld(few_runs):
    more = [{"link": 150, "group": "Mill Lane"}, {"link": "Stray Street"}]
    for publish in (True, False):
        text, figures = pages.run(
            REPOSITORY / "evaluation.qmd", treated.with_effect(1, more=more, publish_links=publish)
        )
        files = {path: path.read_text() for path in Path("downloads").rglob("*.csv")}
        for shown in (text, "".join(files.values())):
            assert ["Mill Lane" in shown, "Stray Street" in shown, "Signals" in shown] == [publish] * 3
        assert "All schemes" in text and ("Mill Lane" in figures["fig-cmf"]) == publish
        for path in files:
            path.unlink()
