"""What every page says about its run: the data, the exclusions, the provenance and the downloads."""

import platform
from pathlib import Path

from analysis import fingerprint, tables
from analysis.data.sample import FOLDS
from analysis.report.text import counted, label, number, percent, sentences, shown, table
from analysis.site import DOWNLOADS
from analysis.study import Study

_CSV_ROWS = 500_000  # keeps a download within what static hosts accept


def network_name(study: Study) -> str:
    return "This network (simulated)" if study.account().simulated else "This network"


def run_line(study: Study) -> str:
    account = study.account()
    size = f"{counted(account.rows, 'row')} on {counted(account.links, 'link')}"
    if account.simulated:
        return f"**Simulated data.** These results come from {size} of a made-up network and describe no real road."
    return f"Computed from {label(account.source)}: {size}."


@shown
def banner(study: Study) -> str:
    kind = ".simulated " * study.account().simulated
    return f'[{run_line(study)} Run `{study.run.id}`.]{{.run {kind}data-run="{study.run.id}"}}'


@shown
def data(study: Study) -> str:
    account = study.account()
    years = account.years
    period = "" if not years else f" in {years[0]}" if len(years) == 1 else f" from {years[0]} to {years[-1]}"
    covered = " to ".join(f"{period:g}" for period in dict.fromkeys(account.periods))
    left_out = f"{counted(account.rows_excluded, 'row')} and {counted(account.collisions_excluded, 'collision')}"
    return sentences(
        f"The {'simulated ' * account.simulated}data hold {counted(account.collisions, 'collision')} on "
        f"{counted(account.links, 'link')}{period}.",
        f"Each row is taken to cover {covered} year{'s' * (covered != '1')}.",
        f"Of the {counted(account.rows, 'row')}, {percent(account.zeros / account.rows)} have no collision.",
        "No link has more than one row; if a road recurs from year to year, its id should be mapped as `link`."
        * (len(years) > 1 and account.links == account.rows),
        f"Left out: {left_out}." if account.exclusions else "Nothing was left out.",
    )


@shown
def account_table(study: Study) -> str:
    account = study.account()
    lines = [("Used", account.rows, account.collisions)]
    lines += [(f"Left out: {label(e.reason)}", e.rows, e.collisions) for e in account.exclusions]
    return table({"Status": what, "Rows": number(rows), "Collisions": number(lost)} for what, rows, lost in lines)


def held_out_links(study: Study, links: int) -> str:
    if links == study.account().links:
        return f"all {counted(links, 'link')}, each held out once in {FOLDS} folds"
    return f"{counted(links, 'link')}, a random fifth of the network, held out from fitting"


@shown
def provenance(study: Study) -> str:
    settings, source = study.settings, study.account().source
    generated = settings.data is None and study.account().simulated
    facts = {
        "Run": f"`{study.run.id}`",
        "Input": "Simulated from the seed" if generated else label(source),
        "Input fingerprint (XXH3-128)": "None: no file is read" if generated else f"`{study.run.data}`",
        "Code fingerprint": f"`{fingerprint.CODE}`",
        "Seed": str(settings.seed),
        "Covariates": ", ".join(map(label, settings.covariates)) or "None",
        "Rows in the zero check": number(study.zero_calibration().nb.zeros.rows),
        "Versions": ", ".join(
            f"{n} {v}" for n, v in (fingerprint.VERSIONS | {"Python": platform.python_version()}).items()
        ),
    }
    return table(({"Item": item, "Value": value} for item, value in facts.items()), left=2)


@shown
def downloads(study: Study, analysis: str | None = None) -> str:
    """Write an analysis's tables beside the page, and link to them. By default, the data account's."""
    links = []
    for name, supporting in (tables.TABLES[analysis] if analysis else tables.DATA).items():
        length = study.account().links if name == "screening" else 0
        for suffix in (".csv", ".parquet") if length >= tables.PARQUET_FROM_LINKS else (".csv",):
            path, cut = Path(DOWNLOADS, study.run.id, name + suffix), suffix == ".csv" and length > _CSV_ROWS
            if not path.exists():
                rows = tables.build(study, supporting)
                tables.write(rows.head(_CSV_ROWS) if cut else rows, path)
            extent = f" (the first {number(_CSV_ROWS)} ranks)" * cut
            links.append(f'[{label(path.name)}]({path.as_posix()}){{download="{path.name}"}}{extent}')
    return f"Download: {', '.join(links)}."
