"""Kinds of collision that are commoner at a site than at its like, as in the Highway Safety Manual."""

import numpy as np
import pandas as pd

from analysis import special
from analysis.diagnostics.screening import last_rows
from analysis.errors import Unavailable
from analysis.frame import Array
from analysis.network import Network
from roadfiles.text import DESCRIBE

COLUMNS = ["site", "column", "value", "count", "collisions", "usual_share", "probability", "flagged"]
FEWEST = 3  # at a site. Fewer show no pattern, and would describe single collisions
_SURE, _RAISED = 0.95, 1.25
_MOST_VALUES = 30  # of a column: the commonest
_YES_NO = ({"y", "n"}, {"yes", "no"}, {"true", "false"}, {"1", "0"})
_STRENGTHS = np.geomspace(0.2, 1e5, 80)  # of the prior, in collisions


def patterns_of_links(network: Network, judged: Array, links: Array) -> pd.DataFrame:
    """Patterns at some links, on the rows that are `judged`, against other links of their class.

    `place` is a link's position in `links`, from 1.
    """
    if network.records is None or network.records.filter(like=DESCRIBE).empty:
        raise Unavailable("no_descriptions")
    frame, records = network.frame, network.records[(network.records.link >= 0) & judged[network.records.frame_row]]
    site = records.link.to_numpy()
    kinds = frame["road_class"][last_rows(frame)] if "road_class" in frame else np.zeros(frame.link_count, int)
    table = patterns(records, site, kinds[site], links)
    site = table.pop("site").to_numpy(int)
    table.insert(0, "link", network.ids_of(site).to_numpy())
    return table.assign(place=pd.Index(links).get_indexer(site) + 1).sort_values(
        "place", kind="stable", ignore_index=True
    )


def patterns(records: pd.DataFrame, site: Array, kind: Array, shown: Array) -> pd.DataFrame:
    """Each described value at the `shown` sites, strongest first.

    `site` is each record's site, or -1, and `kind` the group of sites that the record is compared within.
    """
    found = []
    for column in records.filter(like=DESCRIBE):
        values = records[column].cat
        known = pd.DataFrame({"site": site, "kind": kind, "code": values.codes.to_numpy()}).query("code >= 0")
        noes = _noes(values.categories)
        wanted = [code for code in known.code.value_counts().index[:_MOST_VALUES] if code not in noes]
        for _, rows in known.groupby("kind"):
            usual, placed = rows.code.value_counts(normalize=True), rows[rows.site >= 0]
            sites, at = np.unique(placed.site, return_inverse=True)
            is_shown, totals = np.isin(sites, shown), np.bincount(at)
            for code in wanted:
                counts = np.bincount(at[placed.code == code], minlength=len(sites))
                if (listed := is_shown & (counts >= FEWEST)).any():
                    judged = _judged(counts, totals, usual[code], listed)
                    name, value = column.removeprefix(DESCRIBE), values.categories[code]
                    found.append(judged.assign(site=sites[listed], column=name, value=str(value)))
    table = pd.concat(found, ignore_index=True)[COLUMNS] if found else pd.DataFrame(columns=COLUMNS)
    surplus = table["count"] - table.collisions * table.usual_share
    return table.loc[surplus.sort_values(ascending=False, kind="stable").index].astype({"flagged": bool})


def _noes(values: pd.Index) -> list[int]:
    """The code of 'no' in a column of yes and no. That few were cyclists is not what is wrong with a site."""
    words = [str(value).casefold() for value in values]
    is_flag = any(set(words) <= pair for pair in _YES_NO)
    return [code for code, word in enumerate(words) if is_flag and word[0] in "nf0"]


def _judged(counts: Array, totals: Array, usual: float, listed: Array) -> pd.DataFrame:
    """A beta-binomial about the usual share, fitted to every site, and its posterior at the `listed` ones."""
    usual_inside = min(usual, 1 - 1e-9)
    pairs, sites = np.unique(totals * 2**20 + counts, return_counts=True)
    total, count = np.divmod(pairs, 2**20)
    a, b = np.outer([usual_inside, 1 - usual_inside], _STRENGTHS)[:, :, None]
    best = ((special.betaln(a + count, b + total - count) - special.betaln(a, b)) @ sites).argmax()
    count, total = counts[listed], totals[listed]
    yes, no = a[best] + count, b[best] + total - count
    probability = 1 - special.betainc(yes, no, usual_inside)
    flagged = (probability > _SURE) & (yes / (yes + no) >= _RAISED * usual)
    table = {"count": count, "collisions": total, "usual_share": usual, "probability": probability, "flagged": flagged}
    return pd.DataFrame(table)
