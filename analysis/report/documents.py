"""What the commands write: a Markdown report in the project's words, and its supporting tables."""

import re
from pathlib import Path

import pandas as pd

from analysis import parallel, tables
from analysis.files import replacing
from analysis.report.prose import Prose
from analysis.report.text import label, number, significant, table
from analysis.study import Study


def _plain(rows: pd.DataFrame) -> str:
    """A supporting table as it stands, rounded for reading."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return number(value) if value.is_integer() else significant(value, 4)
        return label(value)

    return table({name: cell(value) for name, value in row.items()} for row in rows.to_dict("records"))


def write_report(study: Study, analysis: str, folder: Path, project: Path | None = None) -> str:
    """Write the report and its tables, once everything is computed. Returns the verdict."""
    built = {name: tables.build(study, how) for name, how in (tables.TABLES["data"] | tables.TABLES[analysis]).items()}
    say, name = (
        Prose(study, project, sites=lambda: study.screening().ranks, tables=built, plain_table=_plain),
        analysis.replace("-", "_"),
    )
    # A report stands alone, with no other chapter to refer to.
    text, verdict = (
        re.sub(r" \(@sec-[\w-]+\)", "", part) for part in (getattr(say.commands, name)(), say.commands.summary(name))
    )

    files = {folder / "supporting" / f"{stem}.csv": rows for stem, rows in built.items()}
    report, listing = folder / f"{name}.md", folder / "supporting" / "screening.parquet"
    mapped = [listing.with_suffix(".gpkg")] if "screening" in built else []
    # An earlier list in another format is replaced or removed too, or it would stand beside a newer CSV.
    if "screening" in built and (len(built["screening"]) >= tables.PARQUET_FROM_LINKS or listing.exists()):
        files[listing] = built["screening"]
    tables.refuse_replacing(study, [*files, *mapped, report])
    study.announce("Writing the report")
    list(parallel.each(lambda path: tables.write(files[path], path), list(files)))
    for path in mapped:
        if study.account().has_lines and len(built["screening"]):
            tables.write_geopackage(study, built["screening"].head(tables.MAPPED_LINKS), path)
        else:
            path.unlink(missing_ok=True)
    with replacing(report) as scratch:
        scratch.write_text(f"{text}\n\nRun `{study.run.id}`.\n", encoding="utf-8")
    return verdict
