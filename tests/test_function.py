"""The safety performance function, applied from its file, from its page and by `predict`."""

import re
from pathlib import Path

import networks
import numpy as np
import pandas as pd
import pytest

from analysis import InputError, fit
from analysis.cli import main
from analysis.diagnostics.prediction import predict


def with_covariates(rows):
    rng = np.random.default_rng(5)
    return rows.assign(built=rng.integers(1930, 2010, 9999)[rows.link], area=np.where(rows.link % 2, "Town", "Country"))


def two_classes(**second):
    one, other = networks.bent(1, links=1200), networks.table(2, links=1200, rate=2, **second)
    return pd.concat(
        [one.assign(road_class="One"), other.assign(road_class="Other", link=other.link + 2000)[list(one)]]
    )


NETWORKS = {
    "fixed_offset": lambda: networks.table(rate=2, alpha=0.5),
    "free_exponents": lambda: networks.table(links=1000, rate=3, alpha=0.7, alpha_slope=-1, traffic=0.6),
    "bands": networks.bent,
    "by class and band": lambda: two_classes(traffic=1.3, lasting=0.3),
}


def project(name, **settings):
    rows = with_covariates(NETWORKS[name]()).drop(columns="truth").reset_index(drop=True)
    rows.to_csv("roads.csv", index=False)
    settings = {"data": "roads.csv", "length_unit": "mi", "covariates": ["built", "area"]} | settings
    Path("analysis.yml").write_text(repr(settings))
    return rows, networks.Study()


@pytest.mark.parametrize("family", ["nb_length", "nb_class"])
@pytest.mark.parametrize("name", NETWORKS)
def test_the_file_alone_reproduces_the_predictions(name, family):
    rows, _ = project(name, family=family)
    assert [main([command]) for command in ("model-checks", "network-screening")] == [0, 0]
    rows = rows.assign(log_aadt=np.log(rows.aadt), log_km=np.log(rows.length * 1.609344), log_years=0.0)
    log_mean = np.zeros(len(rows))
    for term in pd.read_csv("reports/supporting/recommended_model.csv").query("predictor == 'log_mean'").itertuples():
        x = rows[term.variable] - term.origin if pd.notna(term.variable) else 1
        x = np.maximum(x, 0) if term.above else x
        x = x * (rows.log_km - term.length_origin) if pd.notna(term.length_origin) else x
        x = x * (rows[term.factor] == term.level) if pd.notna(term.factor) else x
        x = x * rows.road_class.isin(term.classes.split("; ")) if pd.notna(term.classes) else x
        log_mean += term.estimate * x
    ranked = pd.read_csv("reports/supporting/screening.csv").set_index("link").predicted.sort_index()
    assert np.exp(log_mean).groupby(rows.link).sum().to_numpy() == pytest.approx(ranked.to_numpy(), rel=1e-9)


@pytest.mark.parametrize("name", NETWORKS)
def test_the_printed_function_reproduces_the_predictions_in_the_users_unit(name):
    rows, study = project(name, family="nb")
    assert name in study.mean() or ("class" in name and study.mean() in ("bands_by_class", "fine_bands"))
    names = {"AADT": rows.aadt, "L": rows.length, "T": 1, "exp": np.exp, "ln": np.log, **rows[["year", "built"]]}

    def value(printed):
        plain = re.sub(r"\^(.*?)\^", r"**(\1)", printed.replace("*", "").replace(",", ""))
        return eval(plain.replace("×", "*").replace("÷", "/").replace("−", "-").replace("above", ">"), names)

    text = networks.say(study).function.written()
    mean = value(re.search(r"μ = (.*?) × every", text)[1])
    for where, factor in re.findall(r"(?m)^\| (?!Where)(.*?) \| (.*?) \|", text):
        column, _, level = where.replace("road class", "road_class").partition(" is ")
        applies = rows[column] == level if level else value(where) if "above" in where else True
        mean = mean * np.where(applies, value(factor), 1)
    assert mean.to_numpy() == pytest.approx(study.predict(rows).predicted.to_numpy(), rel=5e-4)


def test_predict_takes_next_years_rows_in_the_users_columns(capsys):
    rows, study = project("free_exponents")
    new = rows.query("year == 2014").drop(columns=["collisions", "fatal", "serious"]).sample(frac=1, random_state=0)
    now = study.predict(new)
    assert now.link.tolist() == new.link.tolist()
    assert (now.outside_range == "").all()
    assert ((now.lower < now.predicted) & (now.predicted < now.upper)).all()
    fitted = study.model().predict(study.frame)[study.frame["year"] == 2014]
    assert np.sort(now.predicted) == pytest.approx(np.sort(fitted))

    new.assign(aadt=new.aadt * 1.1, road_class=new.road_class.str.lower() + " ").to_csv("busier.csv", index=False)
    assert main(["predict", "busier.csv"]) == 0
    busier = pd.read_csv("reports/predictions.csv")
    assert busier.predicted.to_numpy() == pytest.approx(now.predicted * 1.1 ** study.doubling().exponent[0])
    assert (busier.outside_range == "aadt").tolist() == (new.aadt * 1.1 > rows.aadt.max()).tolist()
    assert main(["predict", "reports/predictions.csv"]) == 2
    assert "never written to" in capsys.readouterr().err
    assert study.predict(new[:1].assign(year=2030, built=1800)).outside_range.tolist() == ["built; year"]
    with pytest.raises(InputError, match="Lane"):
        study.predict(new.assign(road_class="Lane"))


def test_prediction_intervals_cover_the_true_mean():
    new = pd.DataFrame({"year": [2013], "aadt": [9000], "length": [2.0], "road_class": ["B Road"]})
    truth, covered = 0.5 * (9000 / 5000) ** 0.7 * 2**0.7 * np.exp(0.3), []
    for seed in range(200):
        network = networks.load(networks.Settings(length_unit="km"), networks.table(seed, lasting=0.5, traffic=0.7))
        frame, _, flags = network.new_rows(new, networks.Settings(length_unit="km"))
        found = predict(fit(network.frame, "nb", "free_exponents"), network.frame, frame, flags).iloc[0]
        covered.append(found.lower < truth < found.upper)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.03)


def test_a_class_without_collisions_gets_no_prediction():
    rows = networks.table(alpha=1)
    rows.loc[rows.road_class == "Motorway", ["collisions", "fatal", "serious"]] = 0
    found = networks.study(rows).predict(rows)
    assert found.predicted.isna().tolist() == (rows.road_class == "Motorway").tolist()
    assert set(found.outside_range) == {"", "road_class[Motorway]"}
