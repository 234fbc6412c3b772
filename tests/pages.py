"""A page's cells and inline values, run in order without Quarto."""

import ast
import re
from contextlib import nullcontext
from unittest import mock

from conftest import REPOSITORY

from analysis import Unavailable
from analysis.report.style import Drawing
from analysis.report.text import Note

PAGES = sorted(REPOSITORY.glob("*.qmd"))
_CODE = re.compile(r"(?s)```\{python\}\n(.*?)```|`\{python\} (.*?)`")


def run(page, study, figures=True):
    """The page's Markdown with results in place of code, and its figures by label."""
    displayed, drawn = [], {}
    scope = {"given": study, "display": displayed.append}

    def result(found):
        cell, expression = found.groups()
        if expression:
            return str(eval(expression, scope))
        label = re.search(r"label: (fig-\S+)", cell)
        if label and not figures:
            return ""
        body = ast.parse(cell.replace("Study()", "given")).body
        last = body.pop().value if isinstance(body[-1], ast.Expr) else ast.Constant("", lineno=1, col_offset=0)
        displayed.clear()
        try:
            exec(compile(ast.Module(body, []), page.name, "exec"), scope)
            value = eval(compile(ast.Expression(last), page.name, "eval"), scope)
        except Unavailable as reason:
            return str(reason)
        if label and not isinstance(value, Note):
            drawn[label[1]] = value
            return ""
        drawn.update({f"sheet-{len(drawn) + at}": part for at, part in enumerate(displayed) if type(part) is Drawing})
        return "\n\n".join([*(part for part in displayed if type(part) is not Drawing), value])

    with nullcontext() if figures else mock.patch.multiple("_report.draw_sites", link=_undrawn, spot=_undrawn):
        return _CODE.sub(result, page.read_text()), drawn


def _undrawn(*_):
    return ""


def text(study, name="*"):
    return "\n".join(run(page, study, figures=False)[0] for page in PAGES if page.match(f"{name}.qmd"))
