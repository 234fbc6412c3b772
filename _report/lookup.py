"""Rows that a table can be searched for, beyond those that it shows."""

import json
from collections.abc import Iterable

from analysis.report.text import Text

SHOWN = 20


def further_rows(table: str, rows: Iterable[dict[str, str]], searched: Iterable[str], status: str) -> Text:
    """Data for the search box of the `searchable` table with this label. Cells are plain text.

    `searched` holds the words by which each row is found. In `status`, FOUND stands for the number that match.
    """
    data = {"rows": [list(row.values()) for row in rows], "searched": list(searched), "status": status}
    # With these escaped, nothing in a label can end the script or start a shortcode.
    inert = json.dumps(data).replace("<", "\\u003c").replace("`", "\\u0060").replace("{{", "\\u007b\\u007b")
    return Text(f'```{{=html}}\n<script type="application/json" data-rows-of="{table}">{inert}</script>\n```')
