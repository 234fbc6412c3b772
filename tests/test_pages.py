"""Every cell and inline expression of every page, on networks that reach each verdict and each gap."""

import re

import matplotlib
import networks
import numpy as np
import pytest
from conftest import REPOSITORY

from analysis.report import figures
from analysis.report.style import Drawing
from analysis.report.text import Text, interval

EXPRESSIONS = [
    expression
    for page in sorted(REPOSITORY.glob("*.qmd"))
    for pattern in (r"`{python} (.*?)`", r"(?m)^(\w+\.\w+\(.*\))\n```")
    for expression in re.findall(pattern, page.read_text())
]
REQUIRED = ["collisions", "aadt", "length"]


def tiny_and_empty_classes():
    rows = networks.table(lasting=1).drop(columns="fatal")
    rows.loc[rows.link <= 2, "road_class"] = "Tiny"
    rows.loc[rows.link > 380, ["road_class", "collisions"]] = ["Empty", 0]
    return rows.assign(form_of_way=np.where(rows.link % 2, "Single", None))


NETWORKS = {
    "poisson": (lambda: networks.table(), "no reason to leave Poisson"),
    "nb": (lambda: networks.table(lasting=1, traffic=0.5), "NB reproduces the zeros"),
    "inflated": (lambda: networks.table(rate=8, pi=0.3), "NB predicts too few zeros"),
    "hurdle": (
        lambda: networks.table(alpha=2).eval("collisions = collisions + (link % 9 > 0)"),
        "NB predicts too many zeros",
    ),
    "required columns only": (lambda: networks.table(alpha=1)[REQUIRED], "Supply a `road_class` column"),
    "tiny and empty classes": (tiny_and_empty_classes, "has no finite coefficient"),
    "constant traffic and length": (
        lambda: networks.table(lasting=1).assign(aadt=900, length=1),
        "exposure does not vary",
    ),
    "few collisions": (lambda: networks.table(rate=0.008), "Of the 1,200 rows"),
    "no collisions": (lambda: networks.table().assign(collisions=0, fatal=0, serious=0), "inconclusive"),
    "no zeros": (lambda: networks.table(rate=400, alpha=0.1), "inconclusive"),
    "five links": (lambda: networks.table(links=5), "the data have 5 links"),
    "one row": (lambda: networks.table(links=1, years=1, rate=9), "the data have 1 link,"),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_pages_hold_for(name):
    rows, phrase = NETWORKS[name]
    scope = {"study": networks.study(rows())}
    for page in REPOSITORY.glob("*.qmd"):
        exec("\n".join(re.findall(r"from analysis.report import .*", page.read_text())), scope)
    results = [eval(expression, scope) for expression in dict.fromkeys(EXPRESSIONS)]
    assert len(results) > 70
    assert all(isinstance(result, Text | Drawing) for result in results)
    text = "\n".join(result for result in results if isinstance(result, Text))
    assert phrase in text
    assert not re.search(r"\bnan\b|\binf\b|np\.\w", text)
    prose = [line for line in text.splitlines() if not line.startswith("|")]
    assert not [line for line in prose if re.search(r"(?<!\d)–", line)], "a sentence quotes a missing number"


def test_a_stored_figure_follows_the_data_and_the_style():
    study = networks.study(networks.table())
    first = figures.ksi_shares(study)
    assert figures.ksi_shares(study) == first != figures.ksi_shares(networks.study(networks.table(seed=1)))
    with matplotlib.rc_context({"font.size": 17}):
        assert "17px" in figures.ksi_shares(study)


def test_a_narrow_interval_is_not_rounded_to_certainty():
    assert interval(0.7012, 0.001).split() == ["0.701", "(0.699", "to", "0.703)"]
