"""Sentences and tables for severity by speed limit."""

from typing import Any

import numpy as np

from analysis.published import published
from analysis.report.text import bounded, counted, number, percent, sentences, shown, table
from analysis.study import Study


def speed_unit(study: Study) -> str:
    return study.account().speed_unit or "unit not stated"


@shown
def pattern(study: Study) -> str:
    result = study.severity()
    rows, unit = result.table, study.account().speed_unit or ""
    least, most = rows.loc[rows.upper.idxmin()], rows.loc[rows.lower.idxmax()]

    def at(row: Any) -> str:
        return f"{percent(row.share)} of {counted(row.collisions, 'collision')} at {row.speed_limit:g} {unit}".strip()

    contrast = f"The clearest contrast is between {at(least)} and {at(most)}."
    return sentences(
        f"Overall, {percent(rows.ksi.sum() / rows.collisions.sum())} of these collisions were fatal or serious.",
        contrast if most.lower > least.upper else "The intervals of all the speed limits overlap." * (len(rows) > 1),
        f"Left out for want of a speed limit or a severity: {counted(result.collisions_left_out, 'collision')}."
        * (result.collisions_left_out > 0),
        "The simulation has the published shares built in." * study.account().simulated,
    )


@shown
def shares_table(study: Study) -> str:
    theirs = published()["ksi_share_by_mph"] if speed_unit(study) == "mph" else {}
    return table(
        {
            f"Limit ({speed_unit(study)})": f"{row.speed_limit:g}",
            "Collisions": number(row.collisions),
            "KSI": number(row.ksi),
        }
        | {"KSI share, % (95% interval)": bounded(100 * row.share, 100 * row.lower, 100 * row.upper, 1)}
        | ({"Open Road Risk, %": number(100 * theirs.get(row.speed_limit, np.nan), 1)} if theirs else {})
        for row in study.severity().table.itertuples()
    )
