import networks
import numpy as np
import pandas as pd
import pytest
import towns

from analysis import Unavailable
from analysis.diagnostics.windows import Record, Segments, rank_windows


def random_segments(seed):
    """Routes with gaps, overlaps and segments whose ends are one."""
    rng = np.random.default_rng(seed)
    start = rng.uniform(-3, 8, 60).round(2)
    rows = {"route": pd.Categorical(rng.choice(list("ABC"), 60)), "from": start, "link": np.arange(60)}
    return pd.DataFrame(rows | {"to": start + rng.uniform(0.01, 0.9, 60).round(2), "excess": rng.normal(size=60)})


def naive_sum(rows, route, start, end):
    shared = (rows["to"].clip(upper=end) - rows["from"].clip(lower=start)).clip(0) * (rows.route == route)
    return (rows.excess * shared / (rows["to"] - rows["from"])).sum()


@pytest.mark.parametrize("seed", range(10))
def test_windows_match_a_naive_sum_do_not_overlap_and_start_with_the_best(seed):
    rows = random_segments(seed)
    found = rank_windows(Segments(rows, 0.5), Record(rows.excess.to_numpy(), np.zeros(60), np.ones(60)), np.ones(60))
    naive = [naive_sum(rows, *window) for window in found[["route", "from", "to"]].to_numpy()]
    assert found.excess.tolist() == pytest.approx(naive, abs=1e-5)
    assert found.excess.is_monotonic_decreasing
    assert (found.excess > 0).all()
    assert not (found.sort_values("from").groupby("route")["from"].diff() < 0.5 - 1e-5).any()
    ends = rows.groupby("route").agg({"from": "min", "to": "max"})
    slid = [
        naive_sum(rows, route, at, at + 0.5) for route, (a, b) in ends.iterrows() for at in np.arange(a, b - 0.5, 0.2)
    ]
    assert found.excess[0] >= max(slid) - 1e-5


def test_windows_are_far_steadier_than_segments_when_boundary_crashes_change_sides():
    rng = np.random.default_rng(0)
    rows = networks.table(links=3000, rate=1)[["link", "year", "aadt"]].assign(length=0.05)
    rows = networks.placed(rows.assign(aadt=5000 + rows.link % 100), per_route=300)
    inside, on_boundary = rng.poisson(0.2, len(rows)), rng.poisson(rng.gamma(0.1, 8, 3001)[rows.link])
    moved = pd.Series(on_boundary).shift(-3, fill_value=0)
    one, other = (networks.study(rows.assign(collisions=inside + crashes)) for crashes in (on_boundary, moved))
    same_links = len(set(one.screening().top.link) & set(other.screening().top.link))
    pairs = one.windows().head(20).merge(other.windows().head(20), on="route")
    same_windows = pairs[(pairs.from_x - pairs.from_y).abs() < 0.25].rank_x.nunique()
    assert same_links <= 3
    assert same_windows >= 17


def test_windows_beat_links_on_later_years_when_risk_is_spread_over_short_segments():
    rng = np.random.default_rng(0)
    rows = networks.placed(networks.table(links=20_000, years=4)[["link", "year", "aadt"]].assign(length=0.05), 500)
    risk = rng.gamma(0.5, 2, 2001)[rows.link // 10]
    study = networks.study(rows.assign(aadt=5000 + rows.link % 100, collisions=rng.poisson(0.1 * risk)))
    found = study.backtest().windows.set_index("ranking")
    assert found.length["windows"] == pytest.approx(found.length["links"]) == pytest.approx(10, abs=0.5)
    assert found.excess["windows"] > found.excess["links"] > 3 * found.excess_se["links"]


def test_without_positions_there_are_no_windows():
    with pytest.raises(Unavailable, match="positions along routes"):
        networks.study(networks.table(lasting=1)).windows()


def test_windows_count_records_where_they_lie():
    rows = towns.roads()
    table = towns.records(rows)
    cluster = table.sample(90, random_state=0).assign(route="A3", position=np.linspace(4.8, 5.15, 90).round(2))
    at_the_end = cluster[:60].assign(route="A5", position=10.0)
    table = pd.concat([table, cluster, at_the_end]).assign(id=lambda all: range(len(all)))
    found = towns.study(rows, table, by="position").windows().head(30)
    assert (found.route[0], found["from"][0] <= 4.8, found["to"][0] > 5.15) == ("A3", True, True)
    for route, start, end, observed in found[["route", "from", "to", "observed"]].to_numpy():
        own = table.position[table.route == route]
        assert observed == ((own >= start) & ((own < end) | (end == 10))).sum()


def test_the_later_excess_of_windows_is_for_a_year_whatever_a_row_covers():
    rows = networks.placed(networks.table(links=2000, years=2, rate=2, lasting=1).assign(length=0.2))
    yearly = networks.study(rows).backtest()
    biennial = networks.study(rows.assign(year=2 * rows.year - 2012), years_per_row=2).backtest()
    assert biennial.windows.excess.to_numpy() == pytest.approx(yearly.windows.excess / 2, rel=1e-3)
    assert biennial.table.excess.to_numpy() == pytest.approx(yearly.table.excess / 2, rel=1e-3)
