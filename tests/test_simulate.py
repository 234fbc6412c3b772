from pathlib import Path

import networks
import pytest

from analysis import Study
from analysis.cli import main
from analysis.models.design import Term
from analysis.published import published
from roadfiles.settings import LINKS


def test_the_default_network_has_the_published_shape():
    study, target = Study(), published()
    account, frame = study.account(), study.frame
    assert account.simulated
    assert account.rows == pytest.approx(2_167_557, abs=50)
    assert account.zeros / account.rows == pytest.approx(target["zero_share"], abs=0.001)

    groups = study.exposure_scaling().groups.query("grouping == 'road_class'").set_index("group")
    for name, expected in target["classes"].items():
        assert groups.links[name] == pytest.approx(expected["links"] / 10, abs=1)
        assert groups.collisions[name] == pytest.approx(
            expected["collisions"] / 10, abs=4 * (expected["collisions"] / 10) ** 0.5
        )
    assert (groups.beta < 1).all()

    nb = study.fits("free_exponents")["nb"]
    assert nb.alpha == pytest.approx(2.057, abs=0.15)
    assert 1 + nb.point(Term("log_aadt")) == pytest.approx(0.93, abs=0.03)
    assert 1 + nb.point(Term("log_km")) == pytest.approx(0.34, abs=0.02)
    assert nb.point(Term(None, "covid", "yes")) < -0.05
    assert frame["log_aadt"][frame["year"] == 2020].mean() < frame["log_aadt"][frame["year"] == 2019].mean()
    assert study.screening().dispersion.forms.alpha["constant"] == pytest.approx(2.057, abs=0.1)
    assert study.severity().table.share.tolist() == pytest.approx(list(target["ksi_share_by_mph"].values()), abs=0.025)


def test_a_written_network_is_seeded_and_stays_labelled_as_simulated(capsys):
    for folder, seed in (("a", "5"), ("b", "5"), ("c", "6")):
        assert main(["simulate", folder, "--scale", "0.002", "--seed", seed]) == 0
    a, b, c = (Study(data=folder) for folder in "abc")
    assert a.run.data == b.run.data != c.run.data
    assert {len(link) for link in a.network.ids.to_pylist()} == {36}
    Path("analysis.yml").write_text("data: a")
    assert main(["zero-calibration"]) == 0
    assert "Simulated data" in capsys.readouterr().out
    assert "Simulated data" in Path("reports/zero_calibration.md").read_text()
    assert all(path.read_text().endswith("true\n") for path in Path("reports/supporting").glob("[zc][eo]*.csv"))


def test_real_data_are_never_replaced_and_silly_scales_are_refused():
    links = networks.stage2(Path("real"), networks.table()) / LINKS
    before = links.read_bytes()
    assert main(["simulate", "real", "--scale", "0.001"]) == 2
    assert links.read_bytes() == before
    assert [main(["simulate", "new", "--scale", scale]) for scale in ("0", "nan", "1000")] == [2, 2, 2]
