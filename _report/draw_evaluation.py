"""Figures for the evaluation of past schemes."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from analysis import Study, Unavailable
from analysis.report.style import BLUE, GREY, ORANGE, SERIES, drawn, legend, panels, short
from analysis.report.text import number

METHODS = {"naive": "Naive", "empirical_bayes": "Classic EB", "matched": "Matched"}
OUTCOMES = {"all": "All collisions", "ksi": "KSI"}


@drawn
def split(study: Study, answers: pd.DataFrame) -> Figure:
    """The first matched answer, as steps from the earlier rate to the collisions recorded."""
    if answers.empty or np.isnan((row := answers[answers.method == "matched"].iloc[0]).chance):
        raise Unavailable("no_rows")
    figure, (ax,) = panels(study, 1, 2.4)
    steps = -np.array([row.trend, row.chance, row.prevented])
    starts = np.array([0, *(row.at_earlier_rate + steps.cumsum() - steps), 0])
    sizes = np.array([row.at_earlier_rate, *steps, row.after])
    names = ["At the earlier rate", "Trend and traffic", "Chance", "Effect", "Recorded"]
    ax.barh(names, sizes, left=starts, color=[GREY, ORANGE, ORANGE, BLUE, GREY])
    for at, (end, size) in enumerate(zip(np.maximum(starts, starts + sizes), sizes, strict=True)):
        ax.annotate(number(size, sign=0 < at < 4), (end, at), (4, 0), textcoords="offset points", va="center")
    ax.set(xlabel="Collisions in the after years", xlim=(0, 1.2 * max(*(starts + sizes), 1)))
    ax.xaxis.set(major_locator=MaxNLocator(4, integer=True), major_formatter=StrMethodFormatter("{x:,.0f}"))
    ax.invert_yaxis()
    return figure


@drawn
def factors(study: Study, answers: pd.DataFrame, by: str) -> Figure:
    """Each method's factor and its range, for each value of the column `by`."""
    if answers.empty:
        raise Unavailable("no_rows")
    names = answers[by].unique()[:10]
    figure, (ax,) = panels(study, 1, 0.7 * len(names) + 0.7)
    for place, (method, (colour, marker, _)) in enumerate(zip(METHODS, SERIES[2::-1], strict=True)):
        rows = answers[answers.method == method].head(len(names))
        at = np.arange(len(rows)) + 0.22 * (place - 1)
        ax.hlines(at, rows.lower, rows.upper, color=colour)
        ax.plot(rows.cmf, at, marker, color=colour, label=METHODS[method])
    ax.axvline(1, color=GREY, lw=1)
    wording = OUTCOMES if by == "outcome" else {"all": "All schemes"}
    ax.set_yticks(range(len(names)), [short(wording.get(name, name), 22) for name in names])
    ax.set(xlabel="Crash modification factor", ylim=(len(names) - 0.5, -0.5))
    legend(figure, ax)
    return figure
