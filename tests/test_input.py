"""Files as people save them, and the mistakes they make."""

import gzip
import zipfile
from pathlib import Path

import networks
import numpy as np
import openpyxl
import pandas as pd
import pytest

from analysis import InputError, Study
from analysis.cli import main
from roadfiles import limits
from roadfiles.settings import COLLISIONS, FEATURES, LINKS, TRAFFIC

HEADERS = {
    "link": "Site ID",
    "year": "Year",
    "collisions": "Crashes",
    "aadt": "AADT",
    "length": "Length",
    "road_class": "Class",
}
CLEAN = networks.table(links=60, rate=1).replace({"B Road": "Côte – B"})[list(HEADERS)].rename(columns=HEADERS)


def load(path, **settings):
    return Study(data=path, **{"columns": HEADERS, "length_unit": "km"} | settings)


def saved(content, name="roads.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def csv(rows=CLEAN, **options):
    return rows.to_csv(index=False, lineterminator=options.pop("lineterminator", "\n"), **options)


def assert_clean(study):
    pd.testing.assert_frame_equal(study.frame.to_pandas(), load(CLEAN).frame.to_pandas())
    assert study.account().collisions_excluded == 0


def grouped(mark):
    return CLEAN.assign(AADT=[f"{value:,}".replace(",", mark) for value in CLEAN.AADT])


def padded(line, cells):
    return line + "," * (6 - cells) + "\n"


TOTALS = f"{CLEAN.Crashes.sum()},,{CLEAN.Length.sum():.2f},\n"
SAVED_AS = {
    "plain": csv(),
    "semicolons and decimal commas": csv(sep=";", decimal=","),
    "tabs": csv(sep="\t"),
    "thousands commas": csv(grouped(",")),
    "thousands points": csv(grouped("."), sep=";", decimal=","),
    "thousands spaces": csv(grouped("\u00a0"), sep=";", decimal=",").encode("cp1252"),
    "quoted decimal commas": csv(decimal=","),
    "BOM": csv().encode("utf-8-sig"),
    "Windows-1252": csv().encode("cp1252"),
    "UTF-16": csv(sep="\t", lineterminator="\r\n").encode("utf-16"),
    "old Mac line ends": csv(lineterminator="\r"),
    "no last line end": csv().strip(),
    "title": 'Crashes, by site; 2012 to 2014\n\n"Exported\nby the county"\n' + csv(),
    "padded title": padded("Crashes", 1) + padded("", 1) + csv(),
    "separator line": "sep=;\n" + csv(sep=";"),
    "blank rows": csv().replace("\n3,", "\n\n,,,,,\n  \n3,") + "\n,,,,,\n",
    "footnote": csv() + "\nSource: county records\n",
    "header case and spaces": csv(CLEAN.rename(columns=lambda name: f" {name.upper()} ")),
    "label case and spaces": csv().replace("A Road", " a  ROAD", 5).replace("Motorway", "MOTORWAY ", 2),
    "spaces after separators": csv(quoting=1).replace('","', '", "'),
    "leading zeros": csv(CLEAN.assign(**{"Site ID": CLEAN["Site ID"].map("{:05}".format)})),
    "shuffled": csv(CLEAN.sample(frac=1, random_state=0)),
    "counts as floats": csv(CLEAN.astype({"Crashes": float, "Year": float})),
    "labelled totals": csv() + "Total,," + TOTALS,
    "totals labelled in a number column": csv() + ",Grand total," + TOTALS,
    "unlabelled totals": csv() + ",," + TOTALS,
    "totals of every column": csv() + ",".join(map(str, CLEAN.drop(columns="Class").sum())) + ",\n",
    "yearly totals, labelled": csv()
    + "".join(f"Total {year},{year},{n},5000,30,\n" for year, n in CLEAN.groupby("Year").Crashes.sum().items()),
    "yearly totals, unlabelled": csv()
    + csv(
        CLEAN.groupby("Year", as_index=False)[["Crashes", "Length"]]
        .sum()
        .assign(AADT=5000)
        .reindex(columns=list(CLEAN)),
        header=False,
    ),
    "running subtotals": csv(CLEAN[:0])
    + "".join(
        csv(part, header=False) + f",,{part.Crashes.sum()},,{part.Length.sum()},\n" for part in (CLEAN[:90], CLEAN[90:])
    ),
    "footnote with a comma": csv() + "Source: the county, 2020\n",
    "a separator ends each data row": csv().replace("\n", ",\n").replace(",\n", "\n", 1),
    "subtotals": csv().replace("\n31,2012", f"\n,,{CLEAN.Crashes[:90].sum()},9000,30.5,North Total\n31,2012"),
    "a total on top": csv().replace("\n", "\nAll roads,," + TOTALS, 1),
    "each link's total": csv(CLEAN[:0])
    + "".join(
        csv(rows, header=False) + f"{link},Total,{rows.Crashes.sum()},,,\n" for link, rows in CLEAN.groupby("Site ID")
    ),
    "each link's total, unlabelled": csv(CLEAN[:0])
    + "".join(
        csv(rows, header=False) + f"{link},,{rows.Crashes.sum()},{rows.AADT.max()},{rows.Length.max()},\n"
        for link, rows in CLEAN.groupby("Site ID")
    ),
    "one-word footnotes": csv() + "Notes\n1. Provisional\n",
    "a padded footnote": csv() + padded("Source:,the county", 2),
    "a repeated header": csv(CLEAN[:90]) + csv(CLEAN[90:]),
    "financial years": csv(CLEAN.assign(Year=[f"{year}/{year % 100 + 1}" for year in CLEAN.Year])),
    "two-digit years": csv(CLEAN.assign(Year=CLEAN.Year - 2000)),
    "ISO dates": csv(CLEAN.assign(Year=[f"{year}-12-31" for year in CLEAN.Year])),
    "a spreadsheet's days": csv(CLEAN.assign(Year=CLEAN.Year.map({2012: 40909, 2013: 41275, 2014: 42004}))),
    "ArcGIS dates, ten hours east": csv(
        CLEAN.assign(Year=[pd.Timestamp(f"{year}-01-01 00:00+10:00").value // 10**6 for year in CLEAN.Year])
    ),
    "day-first dates": csv(CLEAN.assign(Year=[f"31/12/{year % 100}" for year in CLEAN.Year])),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_saved_file_gives_the_clean_frame(way):
    assert_clean(load(saved(SAVED_AS[way])))


def test_gzip_parquet_and_odd_paths_give_the_clean_frame():
    Path("déjà [vu]").mkdir()
    CLEAN.to_parquet("déjà [vu]/roads.parquet")
    assert_clean(load("déjà [vu]/roads.parquet"))
    assert_clean(load(saved(gzip.compress(csv().encode()), "ROADS.CSV.GZ")))


def test_an_accent_far_down_a_file_settles_its_encoding():
    rows = networks.table(links=25_000)[list(HEADERS)].rename(columns=HEADERS)
    rows.loc[len(rows) - 30 :, "Class"] = "Côte"
    assert "Côte" in load(saved(csv(rows).encode("cp1252"))).frame.levels["road_class"]


def workbook(*extra_sheets):
    book = openpyxl.Workbook()
    book.active.title = "Legend"
    for header in CLEAN:
        book.active.append([header, "What this column means"])
    for name in ("Segments", *extra_sheets):
        sheet = book.create_sheet(name)
        for row in [
            ["Crashes by site"],
            [],
            list(CLEAN),
            *CLEAN.to_numpy().tolist(),
            [],
            ["Total", None, CLEAN.Crashes.sum()],
        ]:
            sheet.append(row)
        sheet["D4"] = f"{CLEAN.AADT[0]:,}"
        sheet.merge_cells("F4:F6")
    book.save("roads.xlsx")
    return "roads.xlsx"


def test_a_workbook_with_a_legend_a_title_and_merged_cells_gives_the_clean_frame():
    assert_clean(load(workbook()))
    assert_clean(load(workbook("Copy"), sheet="copy"))
    with pytest.raises(InputError, match=r"several sheets .*Segments, Copy"):
        load(workbook("Copy")).account()
    with pytest.raises(InputError, match="Did you mean 'Segments'"):
        load(workbook(), sheet="Segmnts").account()


def test_ids_keep_their_leading_zeros():
    ids = CLEAN["Site ID"].map(lambda link: "0" * (link % 2) + str((link + 1) // 2))
    assert set(load(saved(csv(CLEAN.assign(**{"Site ID": ids})))).network.ids.to_pylist()) == set(ids)


def changed(column, value, rows=(4,)):
    table = CLEAN.astype(object)
    table.loc[list(rows), column] = value
    return saved(csv(table))


@pytest.mark.parametrize("gap", ["", "NA", "#DIV/0!", "n/a", "NaN"])
@pytest.mark.parametrize(("column", "reason"), [("Crashes", "count"), ("AADT", "AADT"), ("Length", "length")])
def test_a_gap_in_a_required_column_excludes_the_row_and_is_counted(column, reason, gap):
    row = CLEAN.Crashes.idxmax()
    account = load(changed(column, gap, [row])).account()
    (exclusion,) = account.exclusions
    assert reason in exclusion.reason
    assert (account.rows, exclusion.rows) == (len(CLEAN) - 1, 1)
    assert exclusion.collisions == (0 if column == "Crashes" else CLEAN.Crashes[row])


@pytest.mark.parametrize("rate", [0.1, 1, 8])
def test_a_row_without_a_year_is_kept_even_if_its_count_is_the_sum_of_its_links_others(rate):
    by_chance = 0
    for seed in range(4):
        rows = networks.table(seed, links=100, rate=rate)
        blank = np.random.default_rng(seed).random(len(rows)) < (0.02, 0.2)[seed % 2]
        others = rows.collisions.mask(blank).groupby(rows.link).transform("sum", min_count=2)
        by_chance += (blank & (rows.collisions == others)).sum()
        frame = networks.frame_of(rows.assign(year=rows.year.mask(blank)))
        assert (len(frame), frame.collisions) == (len(rows), rows.collisions.sum())
        assert frame["year_unknown"].sum() == blank.sum()
    assert by_chance > 0


@pytest.mark.parametrize("column", ["Class", "Year", "Site ID"])
def test_a_gap_in_an_optional_column_drops_no_row(column):
    study = load(changed(column, "", range(12)))
    assert study.account().rows == len(CLEAN)
    assert study.zero_calibration().nb.convergence.converged


def test_an_optional_column_may_be_wholly_empty():
    assert load(changed("Class", "", CLEAN.index)).account().rows == len(CLEAN)


def test_covariates_may_be_numbers_or_categories():
    rows = CLEAN.assign(width=np.linspace(3, 9, len(CLEAN)), area=["town", "Country ", None] * 60)
    rows.loc[:1, "width"] = np.nan
    study = load(saved(csv(rows)), covariates=["width", "area"])
    assert (study.account().rows, study.account().imputed) == (len(rows), {"width": 2})
    assert study.frame["covariate:width"][study.frame["covariate:width missing"] == 1] == pytest.approx(
        [rows.width.median()] * 2
    )
    assert study.frame.levels["covariate:area"] == ("(blank)", "Country", "town")
    assert "width" in set(study.zero_calibration().coefficients.term)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("Crashes", -1, "a negative count"),
        ("Crashes", 0.5, "a fractional count"),
        ("Crashes", 10**7, "over the limit"),
        ("AADT", "about 500", "not a number"),
        ("Length", "1,5", "not a number"),
        ("Length", "inf", "not a number"),
        ("Length", 5000, "implausible length"),
        ("Year", "2012-16", "not a year"),
        ("Year", "2012 to 2016", "not a year"),
        ("Year", "99", "not a year"),
    ],
)
def test_a_bad_value_is_named_with_its_file_column_and_row(column, value, message):
    with pytest.raises(InputError, match=rf"(?s)roads.csv, column '{column}': .*{message}.*row 6: Site ID = '2'"):
        load(changed(column, value)).account()


def test_a_category_that_begins_with_total_is_not_a_totals_row():
    assert load(saved(csv(CLEAN.replace({"Motorway": "Total access control"})))).account().rows == len(CLEAN)


def test_thousands_and_decimals_that_share_a_mark_ask():
    path = saved(csv(grouped(","), sep=";", decimal=","))
    with pytest.raises(InputError, match=r"column 'AADT'.*thousands"):
        load(path).account()
    assert_clean(load(path, decimal="."))


def test_words_in_the_speed_limit_matter_only_to_severity():
    rows = networks.table(rate=2).replace({"speed_limit": {30: "30 mph", 50: "Variable", 70: "70"}})
    assert networks.study(rows).severity().table.speed_limit.tolist() == [30, 70]


def test_a_number_that_could_be_read_two_ways_asks():
    path = saved(csv(grouped(".").assign(Length=1 + CLEAN.index % 3), sep=";"))
    with pytest.raises(InputError, match=r"column 'AADT'.*could be a decimal or a number of thousands"):
        load(path).account()
    assert np.exp(load(path, decimal=",").frame["log_aadt"]).sum() == pytest.approx(CLEAN.AADT.sum())


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (pd.concat([CLEAN, CLEAN[3:4]]), {}, r"(?s)duplicate link-year.*row 5: .*row 182: "),
        (CLEAN, {"columns": HEADERS | {"year": ""}}, "duplicate link.*year column"),
        (CLEAN, {"columns": HEADERS | {"aadt": "ADT"}}, "roads.csv has no column 'ADT'. Did you mean 'AADT'"),
        (CLEAN, {"columns": {"collisions": "Crashes"}}, "which column of roads.csv holds 'aadt'"),
        (CLEAN.assign(aadt=1), {"columns": HEADERS | {"aadt": "Aadt"}}, "2 columns called"),
        (CLEAN, {"length_unit": None}, "never assumed"),
        (CLEAN, {"length_unit": "m"}, "implausible"),
        (CLEAN.assign(Length=CLEAN.Length * 1000), {}, "implausible"),
        (CLEAN.assign(Miles=1), {"columns": HEADERS | {"length": "Miles"}}, "header 'Miles' says mi"),
        (CLEAN, {"columns": HEADERS | {"road_class": "Site ID"}}, "is the link id"),
        (CLEAN.assign(Class=[f"S{n}" for n in CLEAN.index]), {}, "look like an id"),
        (
            CLEAN.assign(F=1, S=0),
            {"columns": HEADERS | {"fatal": "F", "serious": "S"}},
            "'F' plus 'S' above 'Crashes'",
        ),
        (
            CLEAN,
            {"columns": HEADERS | {"year": "", "link": "", "years": "Year"}},
            "A calendar year goes under 'year'",
        ),
        (CLEAN.query("Crashes > 0"), {}, "Crash-free roads were probably left out"),
        (CLEAN.assign(pct_dark=0.5), {"covariates": ["pct_dark"]}, "derived from the collisions"),
        (CLEAN, {"covariates": ["crashes"]}, "derived from the collisions"),
        (CLEAN.assign(AADT=0), {}, "no usable rows: 180 with no positive AADT"),
        (CLEAN[:0], {}, "no rows"),
        (CLEAN, {"years_per_row": 3}, "overlap"),
        (CLEAN.assign(**{"Site ID": CLEAN["Site ID"].where(CLEAN.Year == 2012)}), {}, "no id in 120 rows"),
        (CLEAN.assign(Length_ft=1), {"columns": HEADERS | {"length": "Length_ft"}}, "says ft"),
    ],
)
def test_mistakes_are_caught(rows, settings, message):
    with pytest.raises(InputError, match=message):
        load(saved(csv(rows)), **settings).account()


def test_a_table_without_zeros_is_accepted_if_none_are_expected_or_the_user_insists():
    assert networks.study(networks.table(rate=500)).account().zeros == 0
    assert load(CLEAN.query("Crashes > 0"), allow_no_zeros=True).account().zeros == 0


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("roads.csv", b"", "is empty"),
        ("roads.csv", csv() + "61,2012,1\n", "Expected 6 columns"),
        ("roads.csv", csv().replace("\n3,2012", '\n3,"2012'), "roads.csv"),
        ("roads.csv", csv() + "61;2012;1;500;0.4;A Road\n", "Expected 6 columns"),
        ("roads.csv", bytes(range(256)) * 9, "roads.csv"),
        ("roads.csv.gz", gzip.compress(csv().encode())[:-40], "cannot be read"),
        ("roads.xlsx", csv(), "cannot be read"),
        ("roads.parquet", csv(), "cannot be read"),
    ],
    ids=["empty", "cut short", "open quote", "another separator", "binary", "cut gzip", "not xlsx", "not parquet"],
)
def test_a_damaged_file_is_refused(name, content, message):
    with pytest.raises(InputError, match=message):
        load(saved(content, name)).account()


def test_limits_are_enforced(monkeypatch):
    with pytest.raises(InputError, match="unpacked bytes"):
        load(saved(gzip.compress(b"0" * 80 * 2**20, 1), "bomb.csv.gz")).account()
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 2**20)
    with zipfile.ZipFile("bomb.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", b" " * 2**21)
    with pytest.raises(InputError, match="unpacked bytes"):
        load("bomb.xlsx").account()
    with pytest.raises(InputError, match="look like an id"):
        networks.study(networks.table().assign(road_class=lambda rows: rows.link % 201)).account()
    monkeypatch.setattr(limits, "ROWS", 100)
    CLEAN.to_parquet("roads.parquet")
    for data in (saved(csv()), "roads.parquet", CLEAN):
        with pytest.raises(InputError, match=r"rows: .* over the limit of 100"):
            load(data).account()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lenght_unit: km", "unknown setting 'lenght_unit'. Did you mean 'length_unit'"),
        ("columns: {colisions: N}", "Did you mean 'collisions'"),
        ("length_unit: kms", "Did you mean 'km'"),
        ("rank_by: cost", "costs: {fatal"),
        ("seed: one", "seed"),
        ("sample: 0", "sample"),
        ("seed: 1\nseed: 2", "duplicate key"),
        ("data: [", "not valid YAML"),
        ("- data", "name: value"),
        ("data: gone.csv", "gone.csv does not exist"),
        ("data:", "'data' is empty"),
        ("columns: {aadt: AADT}", "no 'data' is named"),
    ],
)
def test_bad_settings_stop_the_command_and_never_fall_back_to_simulation(text, message, capsys):
    saved(text, "analysis.yml")
    assert main(["zero-calibration"]) == 2
    assert message in capsys.readouterr().err
    assert not Path("reports").exists()


def test_paths_are_relative_to_the_settings_file_that_the_environment_names(monkeypatch):
    Path("elsewhere").mkdir()
    saved(csv(CLEAN.rename(columns={"Crashes": "No"})), "elsewhere/roads.csv")
    saved(
        "data: roads.csv\ncolumns: {collisions: No, aadt: AADT, length: Length}\nlength_unit: mi".encode("utf-16"),
        "elsewhere/my.yml",
    )
    monkeypatch.setenv("CRASHFREQ_CONFIG", "elsewhere/my.yml")
    assert np.exp(Study().frame["log_km"]).sum() == pytest.approx(CLEAN.Length.sum() * 1.609344)
    monkeypatch.setenv("CRASHFREQ_CONFIG", "gone.yml")
    with pytest.raises(InputError, match="does not exist"):
        Study()


ROWS = networks.table(links=100).assign(link=lambda rows: rows.link.astype(str))


@pytest.mark.parametrize("folder", ["data", "year=1 [x]/O'Neil*/data"])
@pytest.mark.parametrize("kind", [str, int, "category"])
def test_a_stage2_folder_gives_the_same_frame_as_one_table(folder, kind):
    networks.stage2(Path(folder), ROWS.astype({"link": kind}).sample(frac=1, random_state=0))
    study = Study(saved("", Path(folder).parent / "analysis.yml"))
    pd.testing.assert_frame_equal(study.frame.to_pandas(), networks.frame_of(ROWS).to_pandas(), check_like=True)
    assert not study.account().simulated


def test_collisions_and_rows_that_match_nothing_are_counted():
    folder = networks.stage2(Path("data"), ROWS)
    networks.rewrite(folder / LINKS, lambda links: links.query("link_id not in ['1', '2', '3']"))
    networks.rewrite(folder / TRAFFIC, lambda rows: rows.query("link_id != '50' or year != 2013"))
    networks.rewrite(folder / FEATURES, lambda rows: rows[:80])
    account, gone = (
        Study().account(),
        ROWS.query("link in ['1', '2', '3'] or (link == '50' and year == 2013)"),
    )
    assert (account.rows, account.rows_excluded) == (290, 9)
    assert account.collisions_excluded == gone.collisions.sum() > 0
    assert account.collisions == ROWS.collisions.sum() - gone.collisions.sum()


def test_stage2_covariates_come_from_the_feature_file():
    folder = networks.stage2(Path("data"), ROWS)
    networks.rewrite(folder / FEATURES, lambda rows: rows.assign(bends=rows.link_id.astype(int), area="town")[:90])
    study = Study(data=folder, covariates=["bends", "area"])
    ids = [int(study.network.ids[n].as_py()) for n in study.frame["link"]]
    assert study.frame["covariate:bends"].tolist() == [link if link <= 90 else 45.5 for link in ids]
    assert (study.account().rows, study.account().imputed) == (300, {"bends": 30})
    with pytest.raises(InputError, match="Did you mean 'bends'"):
        Study(data=folder, covariates=["bend"]).account()


@pytest.mark.parametrize("order", [["year", "link"], ["link", "year"], ["aadt"]])
def test_a_stage2_traffic_file_may_be_in_any_order(order):
    rows = networks.table(links=6000).assign(
        link=lambda rows: (rows.link * 2654435761 % 2**32).map("{:08X}-".format) * 4
    )
    folder = networks.stage2(Path("data"), rows.sort_values(order))
    frame = Study(data=folder).network.frame
    assert frame["collisions"].tolist() == rows.sort_values(["road_class", "link", "year"]).collisions.tolist()


def test_a_stage2_road_number_is_the_route():
    folder = networks.stage2(Path("data"), ROWS)
    networks.rewrite(folder / LINKS, lambda links: links.assign(road_number=links.link_id.map({"7": "A14"})))
    network = Study(data=folder).network
    routes = network.labels(np.arange(100)).route.set_axis(network.ids.to_pylist())
    assert routes.dropna().to_dict() == {"7": "A14"}


def twice(rows):
    return pd.concat([rows, rows[:1]])


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (LINKS, twice, "duplicate link"),
        (FEATURES, twice, "duplicate link"),
        (TRAFFIC, twice, r"(?s)duplicate link-year.*year = '2012', link_id = '1'"),
        (COLLISIONS, twice, "duplicate link-year"),
        (TRAFFIC, lambda rows: rows.drop(columns="estimated_aadt"), "no column 'estimated_aadt'"),
        (COLLISIONS, lambda rows: rows.assign(collision_count=-1), "negative count"),
        (COLLISIONS, lambda rows: rows.assign(fatal_count=99), "above 'collision_count'"),
        (COLLISIONS, lambda rows: rows.astype({"link_id": int}), "text in .* but integers in"),
        (COLLISIONS, lambda rows: rows.assign(link_id="osgb" + rows.link_id), "does not join"),
        (COLLISIONS, lambda rows: rows.assign(year=rows.year - 100), "does not join"),
        (TRAFFIC, lambda rows: rows.assign(link_id=rows.link_id.str.zfill(3)), "does not join"),
        (LINKS, lambda rows: rows.assign(link_length_km=rows.link_length_km * 1000), "implausible"),
    ],
)
def test_stage2_mistakes_name_the_file(file, change, message):
    networks.rewrite(networks.stage2(Path("data"), ROWS) / file, change)
    with pytest.raises(InputError, match=message) as error:
        Study().account()
    assert file.name in str(error.value)


def test_part_of_a_stage2_folder_is_an_error():
    (networks.stage2(Path("data"), ROWS) / TRAFFIC).unlink()
    with pytest.raises(InputError, match=r"lacks models.aadt_estimates.parquet"):
        Study()
