"""Projects as earlier releases made them, edited as authors edit them."""

import os
import re
import shutil
import sys
from pathlib import Path

import networks
import pages
import pytest
from renders import faults, run
from ruamel.yaml import YAML

from analysis import Study, files, site
from analysis.cli import main
from analysis.report import page
from analysis.upgrade import upgrade
from analysis.upgrade.pages import LABEL, blocks

FORMATS = range(1, site.FORMAT)
SETTINGS = "# ours\ndata: roads.csv\nlength_unit: km\n"


def unpack(number, folder="."):
    shutil.unpack_archive(files.PACKAGE / "upgrade" / f"format{number}.zip", folder)


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new, 1))


def append(name, text):
    with Path(name).open("a") as file:
        file.write(text)


def cell(code):
    return f"\n```{{python}}\n{code}\n```\n"


def contents(folder="."):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A network, and a cache that its results stay in."""
    folder = tmp_path_factory.mktemp("network")
    rows = networks.table(links=200, lasting=1, traffic=0.6)
    rows.assign(link="secret" + rows.link.astype(str)).to_csv(folder / "roads.csv", index=False)
    return folder


@pytest.fixture
def read(home, monkeypatch):
    """Run the upgraded project's cells, with its own `_report`. Returns each page's text."""
    monkeypatch.setenv("CRASHFREQ_CACHE", str(home / "cache"))
    monkeypatch.syspath_prepend(Path.cwd())
    shutil.copy(home / "roads.csv", ".")
    ours = {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith("_report")}

    def read_pages(figures=False):
        texts = {}
        for source in Path().glob("*.qmd"):
            runnable = Path(source.with_suffix(".run"))
            runnable.write_text(re.sub(r"(?m)^(```{python}\n(#.*\n|\n)*)```$", r"\1''\n```", source.read_text()))
            text = pages.run(runnable, Study(data="roads.csv", length_unit="km"), figures)[0]
            texts[source.stem] = re.sub(r"(?s)<!--.*?-->", "", text)
        return texts

    yield read_pages
    for name in [name for name in sys.modules if name.startswith("_report")]:
        del sys.modules[name]
    sys.modules.update(ours)


@pytest.mark.parametrize("number", FORMATS)
def test_an_unedited_project_becomes_a_new_one_and_keeps_a_backup(number, capsys):
    unpack(number)
    before = contents()
    assert main(["upgrade"]) == 0
    assert "commented out" not in capsys.readouterr().out
    after = contents()
    for path in (path for pattern in files.PROJECT_FILES for path in files.TEMPLATE.glob(pattern)):
        name = path.relative_to(files.TEMPLATE).as_posix()
        assert after.get(name) == (None if name.startswith("data/") else path.read_bytes())
    assert all(content in (after.get(f"_backup-1/{name}"), after[name]) for name, content in before.items())
    assert main(["upgrade"]) == 0
    assert contents() == after


@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize("number", FORMATS)
def test_edits_to_every_block_macro_and_function_survive_and_the_pages_run(number, step, read, monkeypatch):
    """If this fails on a result's field that a release has removed, list that under `gone` in changes.yml."""
    unpack(number)
    if step == 1:  # every edit conflicts, so that all of the old code meets the new package
        monkeypatch.setattr("analysis.upgrade.parts.merge_lines", lambda *versions: None)
    marks = []

    def marked(text):
        marks.append(f"edit{len(marks)}x")
        return text.replace("MARK", marks[-1])

    for source in Path().glob("*.qmd"):
        edited = blocks(source.read_text())
        for at, block in list(enumerate(edited))[::step]:
            if block.startswith("```"):
                edited[at] = marked(block.removesuffix("\n```") + "  # MARK\n```")
            elif not re.match(r":::|#|\$\$|\|", block):
                edited[at] = marked(f"{block} MARK")
        source.write_text("\n\n".join(edited))
    for pattern, start, addition in [("*.md", r"{% macro .*", "<!-- MARK -->"), ("*.py", r"def .*:", "    # MARK")]:
        for source in Path(files.REPORT).glob(pattern):
            text = source.read_text()
            for line in re.findall(f"(?m)^{start}$", text)[::step]:
                text = text.replace(f"{line}\n", f"{line}\n{marked(addition)}\n")
            source.write_text(text)

    upgrade(Path())
    sources = [path.read_text() for path in (*Path().glob("*.qmd"), *Path(files.REPORT).glob("*.*"))]
    assert set(marks) - set(re.findall(r"edit\d+x", " ".join(sources))) == set()
    texts = read(figures=step == 1 and number == FORMATS[-1])
    assert all(len(re.findall(r"(?m)^:::+ *\S", text)) * 2 >= text.count("\n:::") for text in texts.values())
    live = re.sub(r"(?s)<!--.*?-->|\n# #[^\n]*", "", " ".join(path.read_text() for path in Path().glob("*.qmd")))
    labels = re.findall(LABEL, live)
    assert len(labels) == len(set(labels))
    assert set(re.findall(r"@((?:fig|tbl|eq|sec)-[\w-]*\w)", " ".join(texts.values()))) <= set(labels)


def test_renamed_calls_run_however_they_were_imported_and_others_are_commented_out(read):
    unpack(1)
    renamed = YAML(typ="safe").load(files.PACKAGE / "upgrade" / "changes.yml")["renamed"]
    setup = "import analysis.report.screening as ranks\nimport analysis.report\nfrom analysis import Study\n"
    setup += "from analysis.report import (\n    figures, overview,\n)\nfrom analysis.report.overview import banner\n"
    setup += "from analysis.report.text import MODEL_NAMES, number\n\nstudy = Study()"
    text = cell(setup) + "".join(f"`{{python}} {call}`\n" for call in renamed if call.endswith(")"))
    text += cell("#| label: tbl-mine\ndrawn = figures.cure(study)\ncount = study.account().links\ndrawn")
    text += "A`{python} banner(study)` B`{python} overview.banner(study)` C`{python} ranks.top_table(study)`"
    Path("ours.qmd").write_text(text + "D`{python} MODEL_NAMES['nb']` E`{python} number(count)` (@tbl-mine)")
    report = "\n".join(upgrade(Path()))
    assert re.search(r"A\[Computed.* B\[Computed.* CD E200$", read()["ours"])
    assert all(call in report and call in Path("ours.qmd").read_text() for call in ("top_table(study)", "MODEL_NAMES"))
    assert not Path("_report/earlier").exists()


def test_the_old_report_functions_that_the_last_upgrade_supplied_give_way(read):
    unpack(2)
    Path("_report/earlier").mkdir()
    Path("_report/earlier/overview.py").write_text("from analysis.report import page  # as I edited it")
    setup = cell("from analysis import Study\nfrom _report.earlier import overview\nstudy = Study()")
    Path("ours.qmd").write_text(setup + "`{python} overview.banner(study)`" + cell("overview.account_table(study)"))
    upgrade(Path())
    assert "Computed from" in read()["ours"]
    assert not Path("_report/earlier").exists()
    assert "as I edited it" in Path("_backup-1/_report/earlier/overview.py").read_text()


def macro(call, body):
    return f"{{% macro {call} %}}\n{body}\n{{% endmacro %}}\n\n"


OLD = {
    "index.qmd": "# Title\n"
    + cell("from _report import draw\nfrom analysis.report.text import number\n\nstudy = 1\nhalf = 0.5")
    + "\n## One\n\nA false claim that stands.\nIts second line.\n\n::: optional\nInside the block.\n"
    + cell("#| label: fig-a\n#| fig-cap: Old.\n#| fig-alt: Old.\ndraw.gone(study)")
    + ":::\n\n## Two\n\nAnother paragraph here.\n\n## Three\n\nThe last words.\n",
    "_report/data.md": macro("kept()", "Old fact.\nPlain.")
    + macro("gone()", "x")
    + macro("caller()", "It is {{ say.data.gone() }}")
    + macro("wide(a)", "{{ a }}"),
    "_report/draw.py": "import math\n\n\ndef gone(study):\n    return 1\n\n\ndef kept(study):\n    return math.pi\n",
    "_report/words.yml": "a: one\nb: {c: two, d: three}\ndropped: four\nwanted: five\n",
    "_support/site.css": "a { color: blue; }\np { margin: 0; }\n",
}
NEW = {
    "index.qmd": "# Title\n"
    + cell("from _report import draw\n\nstudy = 1")
    + "\n## First\n\nA true claim that stands.\nIts second line.\n\n::: optional\nInside the block.\n"
    + cell("#| label: fig-a\n#| fig-cap: New.\n#| fig-alt: New.\ndraw.kept(study)")
    + ":::\n\n## Two\n\nAnother paragraph here.\n\nWith an addition.\n\n## Three\n\nThe last words.\n",
    "sites.qmd": "# Sites\n",
    "_report/data.md": macro("kept()", "New fact.\nPlain.")
    + macro("caller()", "New.")
    + macro("wide(b, a)", "{{ b }}{{ a }}")
    + macro("added()", "Ours."),
    "_report/draw.py": "def kept(study):\n    return 3\n",
    "_report/words.yml": "a: uno\nb: {c: dos, d: tres}\n",
    "_support/site.css": "a { color: navy; }\np { margin: 1px; }\n",
}
LAST = "The last words.\n"
ENDS = "{{ a }}\n{% endmacro %}\n"
EDITS = {  # a file, the author's replacement in it, and a pattern for the upgraded file
    "one line of a paragraph": ("index.qmd", "second line", "other line", r"true claim that stands.\nIts other line"),
    "a line that changed too": ("index.qmd", "false claim", "bold claim", r"First\n\nA bold claim[^#]*line.\n\n:::"),
    "a heading": ("index.qmd", "## Two", "## Mine", r":::\n\n## Mine\n\nAnother"),
    "a caption": ("index.qmd", "cap: Old.", "cap: Mine.", r"cap: Mine.\n#\| fig-alt: New.\ndraw.kept"),
    "a call that has gone": ("index.qmd", "gone(study)", "gone(2)", r"\n# draw.gone\(2\)\ndraw.kept\(study\)\n```"),
    "a paragraph after a div": ("index.qmd", "## Two", "Mine.\n\n## Two", r"```\n:::\n\nMine.\n\n## Two"),
    "a section": (
        "index.qmd",
        "## Three",
        "## Mine\n\nMine.\n\n## Three",
        r"addition.\n\n## Mine\n\nMine.\n\n## Three",
    ),
    "a div": ("index.qmd", LAST, f"::: note\n{LAST}:::\n", r"Three\n\n::: note\nThe last words.\n:::\n$"),
    "a section removed": ("index.qmd", "## Two\n\nAnother paragraph here.\n\n", "", r":::\n\n## Three"),
    "front matter": ("index.qmd", "# Title", "---\n# why\ntoc: false\n---\n# Title", r"^---\n# why\ntoc: false\n---\n"),
    "an import that has gone": ("index.qmd", LAST, "`{python} number(2)`", r"(?s)import number.*`{python} number"),
    "a variable that has gone": ("index.qmd", "last words", "last words `{python} half`", r"words <!-- half -->"),
    "other arguments": ("index.qmd", LAST, cell("say.data.wide(1)\nx = 2"), r"# say.data.wide_earlier\(1\)\nx = 2"),
    "a macro's words": ("_report/data.md", "Plain.", "Mine.", r"New fact.\nMine."),
    "a broken macro": ("_report/data.md", "It is", "Mine", r"(?s)<!--.*Mine.*-->\s*{% macro caller\(\) %}\nNew."),
    "a dropped macro": ("_report/data.md", "\nx\n", "\nMine.\n", r"macro gone\(\) %}\nMine."),
    "an added macro": (
        *("_report/data.md", ENDS, ENDS + "{% macro mine() %}Mine {{ say.data.gone() }}{% endmacro %}"),
        r"\n{% macro mine\(\) %}Mine <!-- {{ say.data.gone\(\) }} -->",
    ),
    "a namesake": (
        *("_report/data.md", ENDS, ENDS + "{% macro added() %}Mine.{% endmacro %}"),
        r"(?s)added_earlier\(\) %}Mine.*added\(\) %}\nOurs",
    ),
    "a function": ("_report/draw.py", "math.pi", "math.e", r"(?s)import math\n.*def kept\(study\):\n    return math.e"),
    "a broken function": ("_report/draw.py", "math.pi", "gone(study)", r"#     return gone\(study\)\n+def kept"),
    "a word": ("_report/words.yml", "two", "mine", r"^a: uno\nb: {c: mine, d: tres}\n$"),
    "a style": ("_support/site.css", "blue", "red", r"navy; }\np { margin: 1px; }\s*a { color: red; }\n$"),
}


@pytest.fixture
def small_templates(monkeypatch, tmp_path_factory):
    """A project of a made-up format, and the template of the next."""
    template, recorded = tmp_path_factory.mktemp("template"), tmp_path_factory.mktemp("recorded")
    config = "crashfreq-format: %d\nproject:\n  pre-render: _support/prepare.py\nbook:\n  chapters: [%s]\n"
    for folder, texts in (
        (Path(), OLD | {"_quarto.yml": config % (2, "index.qmd")}),
        (template, NEW | {"_quarto.yml": config % (site.FORMAT, "index.qmd, sites.qmd")}),
    ):
        for name, text in texts.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
    shutil.make_archive(recorded / "format2", "zip", ".")
    shutil.copy(files.PACKAGE / "upgrade" / "changes.yml", recorded)
    monkeypatch.setattr(files, "TEMPLATE", template)
    monkeypatch.setattr("analysis.upgrade._HERE", recorded)


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_takes_its_place_in_the_new_text(name, small_templates):
    file, old, new, expected = EDITS[name]
    edit(file, old, new)
    upgrade(Path())
    assert re.search(expected, Path(file).read_text()), Path(file).read_text()
    assert all(Path(other).read_text() == NEW[other] for other in NEW.keys() - {file})


def test_a_dropped_word_stays_while_it_is_used_and_an_authors_page_keeps_its_name(small_templates):
    Path("sites.qmd").write_text("# Mine `{python} say.words['wanted']`")
    edit("_quarto.yml", "[index.qmd]", "[{part: Ours, chapters: [index.qmd]}, sites.qmd]")
    upgrade(Path())
    assert Path("_report/words.yml").read_text() == NEW["_report/words.yml"] + "wanted: five\n"
    assert Path("sites.qmd").read_text().startswith("# Mine")
    assert "[index.qmd, crashfreq-sites.qmd]}, sites.qmd]" in Path("_quarto.yml").read_text()


def test_an_upgrade_that_is_interrupted_anywhere_ends_the_same(small_templates, monkeypatch, tmp_path_factory):
    edit("index.qmd", "false claim", "bold claim")
    edit("_report/data.md", "It is", "Mine")
    Path("_report/earlier").mkdir()
    Path("_report/earlier/zeros.py").touch()
    steps = 0

    def interrupting(act):
        def step(*arguments, **options):
            nonlocal steps
            if (steps := steps - 1) == 0:
                raise KeyboardInterrupt
            return act(*arguments, **options)

        return step

    whole = shutil.copytree(".", tmp_path_factory.mktemp("whole") / "project")
    report = upgrade(whole)[:-1]
    for owner, name in [*((os, name) for name in ("mkdir", "rename", "replace", "rmdir", "chmod")), (Path, "open")]:
        monkeypatch.setattr(owner, name, interrupting(getattr(owner, name)))
    for allowed in range(1, 1000):
        steps, folder = 0, shutil.copytree(".", tmp_path_factory.mktemp("cut") / "project")
        steps = allowed
        if main(["upgrade", str(folder)]) == 0:
            break
        if files.project_format(folder) == site.FORMAT:
            assert contents(folder)["index.qmd"] == contents(whole)["index.qmd"]
        assert upgrade(folder)[:-1] == report
        assert contents(folder) == contents(whole)
    assert 40 < allowed < 999


def test_an_edit_made_after_an_interruption_is_not_overwritten(small_templates, monkeypatch, capsys):
    with monkeypatch.context() as full_disk:
        full_disk.setattr(os, "replace", lambda *paths: os.stat("missing"))  # noqa: PTH116
        assert main(["upgrade"]) == 2
    append("index.qmd", "Later.")
    assert main(["upgrade"]) == 2
    assert "index.qmd has changed" in capsys.readouterr().err
    assert Path("index.qmd").read_text().endswith("Later.")


TOP = r"(?s)```{python}\n#\| label: tbl-top.*?```"
WITHHOLDINGS = {
    "nothing": ("index.qmd", "Findings", "Ours"),
    "the chapter": ("_quarto.yml", "    - network-screening.qmd", "    # - network-screening.qmd"),
    "the table": ("network-screening.qmd", TOP, ""),
    "the table, hidden": ("network-screening.qmd", TOP, r"::: {.content-hidden}\n\g<0>\n:::"),
    "the table, in a comment": ("network-screening.qmd", TOP, r"<!--\n\g<0>\n-->"),
    "the download": ("network-screening.qmd", r'`{python} [\w.(, ]*"network-screening"\)`', ""),
}


@pytest.mark.parametrize("withheld", WITHHOLDINGS)
@pytest.mark.parametrize("number", FORMATS)
def test_links_that_were_kept_off_the_site_stay_off_under_any_settings(number, withheld, read):
    unpack(number)
    name, pattern, replacement = WITHHOLDINGS[withheld]
    Path(name).write_text(re.sub(pattern, replacement, Path(name).read_text()))
    upgrade(Path())
    page.start(study := Study(data="roads.csv", length_unit="km"))
    assert study.settings.publish_links == (withheld == "nothing")
    if withheld in ("nothing", "the chapter"):
        assert ("secret" in " ".join(read().values())) == (withheld == "nothing")
        assert any(b"secret" in table for table in contents("downloads").values()) == (withheld == "nothing")
        assert ("sites.qmd" in Path("_quarto.yml").read_text()) <= (withheld == "nothing")


def test_environments_and_the_targets_of_links_are_left_alone(tmp_path, monkeypatch):
    unpack(1, "project")
    unpack(1, "elsewhere")
    for name in ("elsewhere/old.py", "project/env/lib/old.py", "project/conda/lib/old.py", "project/old.py"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("from analysis.report import zeros\nzeros.results_table(1)\n")
    Path("project/env/pyvenv.cfg").touch()
    Path("project/conda/conda-meta").mkdir()
    Path("project/index.qmd").unlink()
    for link, target in {"index.qmd": "index.qmd", "linked.py": "old.py", "linked": "."}.items():
        Path("project", link).symlink_to(tmp_path / "elsewhere" / target)
    before = [contents(folder) for folder in ("elsewhere", "project/env", "project/conda")]
    report = upgrade(Path("project"))
    assert [contents(folder) for folder in ("elsewhere", "project/env", "project/conda")] == before
    assert Path("project/linked.py").is_symlink()
    assert any(line.startswith("linked.py: left alone") for line in report)
    assert "\n# analysis.report.zeros.results_table(1)" in Path("project/old.py").read_text()


@pytest.mark.parametrize("fault", ["yaml", "encoding", "linked folder", "newer"])
def test_an_upgrade_that_cannot_finish_changes_nothing(fault):
    unpack(1)
    if fault == "linked folder":
        Path("_support").symlink_to(Path("_support").rename("shared"))
    elif fault == "encoding":
        Path("index.qmd").write_bytes(b"# Caf\xe9")
    else:
        append("_quarto.yml", "a: [" if fault == "yaml" else f"crashfreq-format: {site.FORMAT + 1}")
    before = contents()
    assert main(["upgrade"]) == 2
    assert contents() == before


def test_an_edited_project_renders(home):
    unpack(1)
    shutil.copy(home / "roads.csv", ".")
    Path("county.yml").write_text(SETTINGS)
    config = re.sub(r"    - (?!index|references).*qmd\n", "", Path("_quarto.yml").read_text())
    Path("_quarto.yml").write_text(config.replace("Crash-frequency methodology", "County roads  # ours"))
    edit("references.bib", "@misc{", "@misc{county, title = {Our county plan}}\n\n@misc{")
    edit("index.qmd", "## The data", "A foreword [@county]. `{python} families.alpha_table(study)`\n\n## The data")
    append("index.qmd", cell("#| label: tbl-ours\n#| tbl-cap: Ours.\nscreening.top_table(study)") + "\nSee @tbl-ours.")
    assert main(["upgrade"]) == 0
    env = os.environ | {"CRASHFREQ_CONFIG": "county.yml", "CRASHFREQ_CACHE": str(home / "cache")}
    status, log = run("quarto", "render", cwd=".", env=env)
    assert (status, faults(Path(), log)) == (0, []), log
    assert all(
        phrase in Path("_site/index.html").read_text() for phrase in ("County roads", "A foreword", "ref-county")
    )
    assert not [name for name, content in contents("_site").items() if b"secret" in content and "site_libs" not in name]
    assert "# ours" in Path("_quarto.yml").read_text()
    assert Path("county.yml").read_text() == SETTINGS
