"""The `crashfreq` command. Each subcommand imports what it needs, so that help is instant."""

import argparse
import io
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from analysis import __version__
from analysis.errors import InputError, Unavailable

ANALYSES = {
    "zero-calibration": "check whether Poisson and NB reproduce the zeros",
    "exposure-scaling": "estimate how collisions grow with traffic and length",
    "model-checks": "compare count families on held-out links",
    "network-screening": "rank links by their empirical Bayes excess",
    "evaluation": "estimate what past schemes did, and test the method on untreated sites",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("crashfreq", description="Crash-frequency models for a road network.")
    parser.add_argument("--version", action="version", version=f"crashfreq {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in (ANALYSES | {"predict": "apply the recommended model to new rows"}).items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("--config", type=Path, metavar="FILE", help="default: $CRASHFREQ_CONFIG or analysis.yml")
        command.add_argument("--out", type=Path, default=Path("reports"), metavar="DIR", help="default: reports")
        command.set_defaults(run=_analyse)
    command.add_argument("rows", type=Path, metavar="FILE", help="a table in the data's own columns")
    command.set_defaults(run=_predict)
    command = commands.add_parser("simulate", help="write a simulated Stage 2 folder")
    command.add_argument("folder", type=Path, metavar="DIR")
    command.add_argument("--scale", type=float, default=0.1, help="1 is 21.7M rows (default: 0.1)")
    command.add_argument("--seed", type=int, default=1, metavar="N")
    command.add_argument("--records", action="store_true", help="a small county with crash records and schemes")
    command.set_defaults(run=_simulate)
    command = commands.add_parser("init", help="make an editable Quarto project")
    command.add_argument("folder", type=Path, metavar="DIR")
    for option, summary in {"--data": "tables, or a Stage 2 folder", "--crashes": "crash records to count"}.items():
        command.add_argument(option, type=Path, nargs="+", action="extend", default=[], metavar="PATH", help=summary)
    command.set_defaults(run=_init)
    command = commands.add_parser("upgrade", help="bring a project from an earlier release up to date")
    command.add_argument("folder", type=Path, nargs="?", default=Path(), metavar="DIR")
    command.set_defaults(run=_upgrade)
    commands.add_parser("prepare", help="compute the site's results; Quarto runs this").set_defaults(run=_prepare)
    return parser


def _analyse(arguments: argparse.Namespace) -> None:
    from analysis.report.documents import write_report
    from analysis.study import Study

    study, project = Study(arguments.config, progress=True), arguments.config and arguments.config.parent
    verdict = write_report(study, arguments.command, arguments.out, project)
    print(re.sub(r"\\(.)|[*`]", lambda mark: mark[1] or "", verdict))  # Markdown, as plain text
    print(f"Wrote the report and its tables to {arguments.out}")


def _predict(arguments: argparse.Namespace) -> None:
    from analysis import tables
    from analysis.study import Study

    study, path = Study(arguments.config, progress=True), arguments.out / "predictions.csv"
    if path.exists() and path.samefile(arguments.rows):
        raise InputError(f"{path} is the input, and inputs are never written to. Choose another --out.")
    tables.refuse_replacing(study, [path])
    rows = study.predict(arguments.rows)
    tables.write(tables.stamped(study, rows), path)
    origin = "simulated data" if study.account().simulated else study.account().source
    print(f"Wrote {path}, from a model of {origin}.")
    print(f"Rows: {len(rows):,}, of which outside the fitted range: {(rows.outside_range != '').sum():,}.")
    print(f"Predicted collisions: {rows.predicted.sum():,.1f}.")


def _upgrade(arguments: argparse.Namespace) -> None:
    from analysis.upgrade import upgrade

    print(*upgrade(arguments.folder), sep="\n")


def _simulate(arguments: argparse.Namespace) -> None:
    from analysis.county import simulate_county
    from analysis.simulate import simulate

    if arguments.records:
        records = simulate_county(arguments.folder, arguments.seed)
        print(f"Wrote a simulated county with {records:,} crash records to {arguments.folder}")
        print(f"To see its report, run `crashfreq init {arguments.folder}`, then `quarto render` in that folder.")
        return
    print(f"Simulating a network at scale {arguments.scale:g}", file=sys.stderr)
    rows = simulate(arguments.folder, arguments.scale, arguments.seed)
    print(f"Wrote {rows:,} simulated link-years to {arguments.folder}")


def _init(arguments: argparse.Namespace) -> None:
    from analysis.project import init

    kept = (arguments.folder / "analysis.yml").exists()
    open_questions = init(arguments.folder, arguments.data, arguments.crashes)
    settings = f"{'It keeps' if kept else 'Check'} {arguments.folder / 'analysis.yml'}."
    print(f"Made a project in {arguments.folder}. {settings}")
    if open_questions:
        print("Fill in what the headers do not tell:", *open_questions, sep="\n  ")
    print("Then run `quarto render` in that folder.")


def _prepare(_: argparse.Namespace) -> None:
    from analysis.site import prepare

    prepare()


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console without α must not end the run
    arguments = _parser().parse_args(argv)
    try:
        arguments.run(arguments)
    except (InputError, Unavailable, OSError) as error:
        print(f"crashfreq: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
