"""Every cell and sentence of every page, on networks that between them reach every branch of every verdict."""

import functools
import re
import runpy
import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import jinja2
import matplotlib
import networks
import numpy as np
import pages
import pandas as pd
import pytest
import towns
import treated_networks
from conftest import REPOSITORY
from jinja2 import nodes

from analysis import Study, Unavailable, wording
from analysis.cli import ANALYSES
from analysis.diagnostics import demonstrations
from analysis.diagnostics.zeros import ZeroCheck
from analysis.report import style
from analysis.report.documents import write_report
from analysis.report.text import interval
from analysis.simulate import simulate

REQUIRED = ["collisions", "aadt", "length"]
JARGON = r"Stage 2|β|α|(?i:fixed offset|held-out|dispersion|exponent|Poisson)|\bGLM|\bsplit\b|\bNB\b"


def study(settings=None, **truth):
    return networks.study(networks.table(**truth), **settings or {})


def tiny_and_empty_classes():
    rows = networks.table(lasting=1).drop(columns="fatal")
    rows.loc[rows.link <= 2, "road_class"] = "Tiny"
    rows.loc[rows.link > 380, ["road_class", "collisions"]] = ["Empty", 0]
    rows = rows.assign(form_of_way=np.where(rows.link % 2, "Single", None), flat=1, copy=np.log(rows.length))
    rows = rows.assign(width=np.sin(rows.link).where(rows.link % 9 > 0), gate=(rows.collisions == 0) * (rows.link % 3))
    return networks.study(rows, covariates=["flat", "copy", "width", "gate"])


def risk_along_routes():
    rows = networks.placed(networks.table(links=1200, years=4, lasting=0.3, alpha=0.3, traffic=1.4))
    risk = np.random.default_rng(0).gamma(2, 0.5, 200)[rows.link // 10] * np.random.default_rng(1).gamma(
        3, 1 / 3, len(rows)
    )
    rows = rows.assign(collisions=np.random.default_rng(0).poisson(rows.truth * risk), Road="High Street")
    rows = rows.assign(fatal=0, serious=rows.collisions * (rows.speed_limit == 70) * (rows.link % 2))
    rows.loc[rows.link == 5, "speed_limit"] = np.nan
    is_worst = rows.link == rows.groupby("link").collisions.sum().idxmax()
    return networks.study(rows[~is_worst | (rows.year < 2015)], labels=["Road"])


def two_classes():
    one, other = (networks.table(seed, links=500, rate=2, alpha=a, lasting=a, traffic=b) for seed, a, b in CLASSES)
    rows = pd.concat([one.assign(road_class="Lane"), other.assign(road_class="Street", link=other.link + 999)])
    return networks.study(rows.assign(route="R"), family="nb_class")


def from_records():
    roads = networks.table(links=40, years=1).assign(length=1.0).drop(columns=["collisions", "fatal", "serious"])
    roads["geometry"] = [f"LINESTRING (400000 {300000 + 500 * n}, 401000 {300000 + 500 * n})" for n in roads.index]
    networks.geopackage(roads, "roads.gpkg")
    north = 300_005 + 500 * np.random.default_rng(0).integers(0, 40, 60)
    pd.DataFrame({"x": 400_500, "y": north, "year": 2012}).to_csv("crashes.csv", index=False)
    crashes = {"data": "crashes.csv", "columns": {"x": "x", "y": "y", "year": "year"}, "crs": "EPSG:27700"}
    return Study(data="roads.gpkg", length_unit="km", crashes=crashes)


def with_a_bad_line():
    roads = networks.table(links=60, years=1, rate=3, alpha=1)
    roads["geometry"] = [f"LINESTRING (400000 {300000 + 500 * n}, 401000 300000)" if n else None for n in roads.index]
    return Study(data=networks.geopackage(roads, "lines.gpkg"), length_unit="km")


def simulated():
    simulate(Path("network"), 0.002)
    return doctored(Study(data="network"), "map", share_drawn=0.25)


def doctored(study, step, **changes):
    """A study with one result altered, for a branch that small honest data reach too seldom."""
    result = getattr(study, step)()
    study.results[f"{study.run.id}-{step}"] = replace(result, **changes), ""
    return study


def small_gap():
    found = study(links=100, lasting=1)
    result = found.zero_calibration()
    small = ZeroCheck(100_000, 90_000, 89_900, 90, 0.1, 10, ())
    result.fits[result.offset.mean]["nb"] = replace(result.nb, zeros=small)
    return found


def drifting():
    rows = networks.bent(links=300).query("year != 2013")
    return networks.study(rows, mean="fixed_offset", allow_no_zeros=True)


def bent_about_one():
    found = networks.study(networks.bent(links=200))
    found.doubling().loc[0, ["exponent", "doubling", "lower", "upper"]] = [1, 2, 1.8, 2.2]
    return found


def unconverged():
    found = study(alpha=1, links=100)
    zeros, fits, scores = found.zero_calibration(), found.families(found.mean()), found.specifications().scores
    for by_model in zeros.fits.values():
        by_model["nb"] = replace(by_model["nb"], convergence=replace(by_model["nb"].convergence, converged=False))
    fits.loc["zinb", "converged"], scores.loc[1, "deviance"] = False, np.nan
    return doctored(found, "trust", predicted_over_observed=1.5)


def town_by_position():
    """The worst link loses most of its extent in the last year, and the next has one bad year."""
    rows = towns.roads()
    table, latest = towns.records(rows), rows[(rows.link == towns.worst(rows)) & (rows.year == 2015)]
    rows.loc[latest.index, ["to", "length"]] = [latest["from"].item() + 0.3, 0.3]
    rows = pd.concat([rows, latest.assign(link=999, length=0.7, **{"from": latest["from"] + 0.3})])
    burst = table[:40].assign(year=2013, route="A1", position=np.linspace(0.1, 0.9, 40), id=range(40))
    crashes = {"where": {"Weather": ["Fine", "Rain"]}}
    return towns.study(rows, pd.concat([table, burst]), "position", "posts", crashes=crashes, confirmed=["aadt"])


def tied_but_missing_the_zeros(study):
    fits = study.families(study.mean())
    fits["zero_misses"] = fits.index != study.family()
    return study


def with_named_columns():
    rows = networks.table(links=250, years=4, rate=2, lasting=1).rename(columns={"collisions": "Night"})
    rows["fatal"] = rows.fatal.mask(rows.index % 70 == 0)
    columns = {role: role for role in ("link", "year", "aadt", "length", "fatal", "serious")} | {"collisions": "Night"}
    return networks.study(rows.assign(treated="no"), columns=columns, costs=treated_networks.COSTS, labels=["treated"])


def by_speed():
    rows = networks.table(links=600, rate=2, lasting=0.3, classes=3).drop(columns="road_class")
    rows = rows.assign(length=rows.length / 20, collisions=rows.collisions * np.where(rows.year == 2013, 2, 1))
    rows = rows.assign(route="A1", start="B1", end="B1").query("year > 2012 or link > 100")
    return networks.study(rows, published_ranks=50, labels=["start", "end"])


CLASSES = ((1, 0.1, 0.5), (2, 1.0, 1.3))
NETWORKS = {
    "poisson": (study, "no reason to leave Poisson"),
    "nb": (
        lambda: tied_but_missing_the_zeros(study(lasting=1, traffic=0.5)),
        "NB reproduces the zeros, and Poisson does not",
    ),
    "mildly overdispersed": (lambda: study(rate=6, lasting=0.03), "and the counts are overdispersed"),
    "nothing lasts": (lambda: study(alpha=1, links=1000), "does not foretell another"),
    "inflated": (lambda: study(rate=8, pi=0.3), "NB predicts too few zeros"),
    "inflated and overdispersed": (lambda: study(rate=8, pi=0.3, alpha=0.3, traffic=0), "not clearly more in all"),
    "hurdle": (
        lambda: networks.study(networks.table(alpha=2).eval("collisions = collisions + (link % 4 > 0)")),
        "no evidence of zero inflation",
    ),
    "capped": (
        lambda: networks.study(networks.table(rate=2)[REQUIRED].eval("collisions = (collisions > 0) * 1")),
        "may have been capped",
    ),
    "a small gap": (small_gap, "but it is only 1.0% of the rows with a collision"),
    "a fifth held out": (lambda: doctored(study(links=100), "means", links=20), "a random 20% of the network"),
    "bent": (lambda: networks.study(networks.bent(), sample=900), "an exponent is held at 0"),
    "drifting": (drifting, "The drift along traffic"),
    "bent about 1": (bent_about_one, "cannot be told apart from a simple doubling"),
    "along routes": (risk_along_routes, "So risk runs along the road"),
    "two classes": (two_classes, "The author set the model's family"),
    "a subset of the serious": (
        lambda: study({"outcome": "ksi", "where": {"year": [2012]}, "family": "poisson"}, rate=9, lasting=2),
        "Only a subset is modelled",
    ),
    "withheld": (lambda: study({"publish_links": False}, lasting=1), "kept off this report"),
    "records": (from_records, "Of 60 crash records read, 60 are counted"),
    "a town": (lambda: towns.town(costs=treated_networks.COSTS), "The first spot is U9"),
    "by position": (town_by_position, "lie on the stretch named"),
    "by speed": (by_speed, "holds the speed limit equal"),
    "a skill unknown": (lambda: doctored(study(links=60), "trust", deviance_se=1), "too few data to tell**"),
    "named columns": (with_named_columns, "The severity of"),
    "a bad line": (with_a_bad_line, "without a usable line: 1"),
    "simulated": (simulated, "Simulated data"),
    "unconverged": (unconverged, "a fit did not converge"),
    "no ids": (
        lambda: networks.study(networks.table(lasting=1).drop(columns="link")),
        "years are taken to be unrelated",
    ),
    "required only": (lambda: networks.study(networks.table(alpha=1)[REQUIRED]), "only the family differs"),
    "tiny and empty classes": (tiny_and_empty_classes, "has no finite coefficient"),
    "constant traffic and length": (
        lambda: networks.study(networks.table(lasting=1).assign(aadt=900, length=1)),
        "exposure does not vary",
    ),
    "few collisions": (lambda: study(rate=0.008), "Of the 1,200 rows"),
    "no collisions": (lambda: networks.study(networks.table()[REQUIRED].assign(collisions=0)), "inconclusive"),
    "no zeros": (lambda: study(rate=400, alpha=0.1), "fewer than 10 rows are without a collision"),
    "25 links": (lambda: study(links=25), "fewer than 30 links"),
    "one row": (lambda: study(links=1, years=1, rate=9), "on 1 link in 2012"),
} | treated_networks.NETWORKS
DRAWN = (
    "along routes",
    "by position",
    "schemes that worked",
    "few collisions",
    "constant traffic and length",
    "one row",
    "no collisions",
)
ABOUT_SCHEMES = ("index", "sites", "evaluation")


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    """Each network's pages and reports, and the branches of the shared sentences that none of them took."""
    every, taken, parse = set(), set(), jinja2.Environment._parse

    def marked(environment, source, name, filename):
        tree = parse(environment, source, name, filename)
        for node in list(tree.find_all(nodes.If)):
            for body in filter(None, (node.body, node.else_)):
                every.add(branch := f"{name}:{body[0].lineno}")
                call = nodes.Call(nodes.Name("took", "load"), [nodes.Const(branch)], [], None, None)
                body.insert(0, nodes.ExprStmt(call).set_lineno(1).set_environment(environment))
        return tree

    def compiled_once(environment, source, name, filename):
        environment.globals["took"] = taken.add
        if name not in code:
            code[name] = compile_afresh(environment, source, name, filename)
        return code[name]

    texts, code, compile_afresh = {}, {}, jinja2.Environment.compile
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("pages"))
        patch.setenv("CRASHFREQ_CACHE", str(folder / "cache"))
        patch.setattr(jinja2.Environment, "_parse", marked)
        patch.setattr(jinja2.Environment, "compile", compiled_once)
        for slow in ("counterexamples", "recover_alpha"):
            patch.setattr(demonstrations, slow, functools.cache(getattr(demonstrations, slow)))
        for name, (make, _) in NETWORKS.items():
            found = make()
            wanted = [page for page in pages.PAGES if not found.settings.treated or page.stem in ABOUT_SCHEMES]
            texts[name] = {page.stem: pages.run(page, found, figures=name in DRAWN)[0] for page in wanted}
            if name in ("along routes", "one row", "a town"):
                texts[name] |= {
                    command: texts[name][command] + write_report(found, command, Path(name)) for command in ANALYSES
                }
    return texts, every - taken


@pytest.mark.parametrize("name", NETWORKS)
def test_pages_hold_for(name, rendered):
    text = "\n".join(rendered[0][name].values())
    assert NETWORKS[name][1] in text
    assert not re.findall(r".{30}(?:\bnan\b|\binf\b|np\.\w|\bNone\b(?! \(|:| \|)|\{\{|\{%)", text)
    prose = [line for line in text.splitlines() if not line.startswith("|")]
    assert not [line for line in prose if re.search(r"(?<!\d)–", line)], "a sentence quotes a missing number"
    assert not re.findall(JARGON, re.sub("`.*?`", "", rendered[0][name]["index"].partition("## Provenance")[0]))


def test_every_branch_of_every_sentence_is_rendered(rendered):
    assert not rendered[1], " ".join(sorted(rendered[1]))


def test_no_page_names_a_link_when_they_are_withheld(rendered):
    assert not re.search(r"link \d+", "\n".join(rendered[0]["withheld"].values()))
    assert not re.search(r"screening\.(csv|gpkg)", rendered[0]["withheld"]["network-screening"])
    assert re.search(r"link \d+", rendered[0]["nb"]["index"])


def test_every_page_says_when_a_subset_or_the_serious_collisions_are_modelled(rendered):
    for page, text in rendered[0]["a subset of the serious"].items():
        assert (
            "killed or seriously injured (KSI) are counted" in text and "year is 2012" in text
        ) or page == "references"


def test_the_package_holds_no_reason_that_the_project_does_not_word():
    source = "".join(path.read_text() for path in (REPOSITORY / "analysis").rglob("*.py"))
    assert set(re.findall(r'Unavailable\("(.*?)"\)', source)) <= set(wording.words()["unavailable"])
    assert str(Unavailable("An author's own reason.")) == "An author's own reason."


def test_a_stored_figure_follows_its_data_its_style_and_its_code():
    found = study()
    shutil.copytree(REPOSITORY / "_report", "mine")

    def drawing(study=found, axis="log_aadt"):
        return runpy.run_path("mine/draw.py")["rates"](study, study.binned_rates(), axis)

    first = drawing()
    assert drawing() == first
    assert len({first, drawing(study(seed=1)), drawing(axis="log_km")}) == 3
    with matplotlib.rc_context({"font.size": 17}):
        assert "17px" in drawing()
    Path("mine/draw.py").write_text(Path("mine/draw.py").read_text().replace('label="Recorded"', 'label="Seen"'))
    assert "Seen" in drawing()


def test_a_label_in_another_script_draws_without_a_warning():
    rows = networks.table().replace({"Motorway": "国道"})
    with warnings.catch_warnings(record=True, action="always") as caught:
        runpy.run_path(style.__file__)  # pytest resets the filter that importing it set
        figures = pages.run(REPOSITORY / "model-checks.qmd", networks.study(rows))[1]
    assert "国道" in figures["fig-alpha-class"]
    assert not [warning for warning in caught if "Glyph" in str(warning.message)]


def test_a_narrow_interval_is_not_rounded_to_certainty():
    assert interval(0.7012, 0.001).split() == ["0.701", "(0.699", "to", "0.703)"]
