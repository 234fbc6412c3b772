"""Figures that are too long for a cell. Each takes the study, for its units and its mark, and a result to draw."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from analysis import Study, Unavailable
from analysis.report.style import BLUE, GREEN, GREY, ORANGE, PALE, RED, SERIES, drawn, legend, log_scale, panels, short
from analysis.report.text import Z95
from analysis.settings import KM_PER_UNIT
from analysis.wording import words


def _rows(ax: Axes, names: Any, reference: float) -> None:
    """Named rows from the top down, against a vertical line."""
    ax.axvline(reference, color=GREY, lw=1)
    ax.set_yticks(range(len(names)), [short(name, 22) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)


def _plain_ticks(axis: Any, most: int = 3) -> None:
    axis.set(major_locator=MaxNLocator(most, integer=True), major_formatter=StrMethodFormatter("{x:,.0f}"))


def _log_bars(ax: Axes, x: Any, rate: Any, se: Any) -> None:
    """Rates with 95% intervals that are symmetric on a logarithmic axis."""
    factor = np.exp(Z95 * se / rate)
    ax.errorbar(x, rate, [rate * (1 - 1 / factor), rate * (factor - 1)], fmt="o", color=ORANGE, label="Recorded")


def _estimated(groups: pd.DataFrame) -> pd.DataFrame:
    if groups.beta.isna().all():
        raise Unavailable("no_estimates")
    return groups.dropna(subset="beta").assign(name=groups.group.mask(groups.grouping == "all", "All roads"))


@drawn
def rates(study: Study, bins: pd.DataFrame, *axes: str) -> Figure:
    unit, length = study.distance_unit, f"Link length ({study.account().length_unit})"
    scales = {"log_aadt": (1, "Traffic (vehicles a day)"), "log_km": (study.km_per_unit, length)}
    figure, plots = panels(study, len(axes), 2.5, columns=1)
    for ax, axis in zip(plots, axes, strict=True):
        rows, (per, title) = bins[(bins.axis == axis) & (bins.observed > 0)], scales[axis]
        predicted = rows.predicted / rows.km_years * KM_PER_UNIT[unit]
        ax.plot(rows["mean"] / per, predicted, ".-", color=BLUE, label="Predicted")
        _log_bars(ax, rows["mean"] / per, predicted * rows.ratio, predicted * rows.se)
        ax.set(xlabel=title, ylabel=f"Collisions per {words()['units'][unit]}\na year")
        log_scale(ax, "x")
        log_scale(ax, "y")
    legend(figure, plots[0])
    return figure


@drawn
def intervals(study: Study, names: Any, value: Any, lower: Any, upper: Any, line: float, title: str) -> Figure:
    figure, (ax,) = panels(study, 1, 0.5 + 0.27 * len(names))
    ax.errorbar(value, range(len(names)), xerr=[value - lower, upper - value], fmt="o")
    _rows(ax, names, line)
    ax.set(xlabel=title, xlim=(0, min(ax.get_xlim()[1] * 1.1, 3 * max(value.max(), line) + 0.1)))
    return figure


@drawn
def network(study: Study, found: Any, numbered: int) -> Figure:
    sites, stretch = found.sites.loc[:numbered], 1 / np.cos(np.radians(found.network.lat.mean()))
    width, height = (found.network.max() - found.network.min()) * [1, stretch]
    figure, (ax,) = panels(study, 1, np.clip(5 * height / max(width, 1e-9), 2, 4.2))
    ax.plot(
        found.network.lon,
        found.network.lat,
        color="#7B858F",
        lw=0.4 if len(found.network) > 50_000 else 0.8,
        rasterized=True,
    )
    ax.plot(sites.lon, sites.lat, "o", color=RED, ms=4)
    # Numbers go to the nearest free place on a grid, so that those of close sites do not cover each other.
    step, taken = max(width / 16, height / 13, 1e-9) * np.array([1, 1 / stretch]), set()
    near = sorted(((x, y) for x in range(-4, 5) for y in range(-4, 5)), key=lambda move: np.hypot(*move))
    taken |= {tuple(np.rint(point / step)) for point in sites.to_numpy()}
    for rank, point in zip(sites.index, sites.to_numpy(), strict=True):
        cell = next(cell for move in near if (cell := tuple(np.rint(point / step) + move)) not in taken)
        taken.add(cell)
        ax.plot(*np.transpose([point, cell * step]), color=RED, lw=0.6)
        box = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": RED, "lw": 0.6}
        ax.annotate(str(rank), cell * step, ha="center", va="center", bbox=box)
    per_degree = 111.2 / stretch / KM_PER_UNIT[study.distance_unit]
    bar = 10 ** np.floor(np.log10(max(width * per_degree / 3, 1e-3)))
    left, bottom = found.network.min() - [0, step[1]]
    ax.plot([left, left + bar / per_degree], [bottom] * 2, color="black", lw=2)
    ax.text(left + bar / per_degree, bottom, f" {bar:g} {study.distance_unit}", va="center")
    ax.set_aspect(stretch)
    ax.axis("off")
    return figure


@drawn
def zero_draws(study: Study, fits: dict[str, dict[str, Any]], deciding: str | None = None) -> Figure:
    checks = [(mean, name, fit.zeros) for mean in fits for name, fit in fits[mean].items() if fit.convergence.converged]
    if not checks:
        raise Unavailable("no_convergence")
    figure, axes = panels(study, len(checks), 1.8)
    for ax, (mean, name, zeros) in zip(axes, checks, strict=True):
        step = np.ptp(zeros.draws) // 25 + 1
        bins = np.arange(min(zeros.draws), max(zeros.draws) + step + 1, step) - 0.5
        heights, *_ = ax.hist(zeros.draws, bins.tolist(), histtype="stepfilled", color=PALE, label="Simulation check")
        ranges = {"Adjusted test": (zeros.test_reach, BLUE, 0.6), "A gap of 2%": (zeros.material_gap, GREEN, 0.3)}
        for title, (reach, colour, height) in ranges.items():
            ends = zeros.expected + np.array([-reach, reach])
            ax.plot(ends, [height * np.max(heights)] * 2, "|-", color=colour, lw=2.5, ms=9, mew=1.5, label=title)
        ax.axvline(zeros.observed, color=RED, lw=2, label="Observed")
        title = f"{words()['models'][name]}, {words()['means'][mean]}"
        ax.set_title(title + "\n(decides)" * (mean == deciding), weight="bold" if mean == deciding else "normal")
        ax.set_yticks([])
        ax.margins(x=0.15)
        _plain_ticks(ax.xaxis, 2)
    figure.supxlabel("Rows with no collision")
    legend(figure, axes[0], columns=2)
    return figure


@drawn
def exponents(study: Study, groups: pd.DataFrame) -> Figure:
    rows = _estimated(groups)
    figure, (ax,) = panels(study, 1, 0.7 + 0.38 * len(rows))
    kinds = {"beta": "Exposure (β)", "beta_aadt": "Traffic", "beta_length": "Length"}
    for shift, (column, name), (colour, marker, _) in zip((-0.25, 0, 0.25), kinds.items(), SERIES, strict=False):
        at = np.arange(len(rows)) + shift
        ax.errorbar(rows[column], at, xerr=Z95 * rows[f"{column}_se"], fmt=marker, color=colour, label=name)
    for start in np.flatnonzero(rows.grouping != rows.grouping.shift())[1:]:
        ax.axhline(start - 0.5, color=PALE, lw=1)
    _rows(ax, rows.name, 1)
    ax.set_xlabel("Exponent (1 is proportional)")
    legend(figure, ax)
    return figure


@drawn
def intercepts(study: Study, groups: pd.DataFrame) -> Figure:
    rows = _estimated(groups).query("grouping != 'all'")
    if len(rows) < 2:
        raise Unavailable("no_groups")
    figure, axes = panels(study, rows.grouping.nunique(), 2.6, columns=1)
    for ax, (grouping, part) in zip(axes, rows.groupby("grouping", sort=False), strict=True):
        part = part.nlargest(9, "collisions").sort_values("unit_intercept", ascending=False)
        for at, row in enumerate(part.itertuples()):
            errors = {"xerr": Z95 * row.beta_se, "yerr": Z95 * row.unit_intercept_se}
            ax.errorbar(
                row.beta, row.unit_intercept, **errors, fmt="osD^v"[at % 5], color=SERIES[at % 4][0], ms=6, lw=1
            )
        names = [f" {short(name, 20)}" for name in part.name]
        ax.legend(ax.containers, names, loc="center left", bbox_to_anchor=(1, 0.5), labelspacing=0.2)
        ax.axvline(1, color=GREY, lw=1)
        ax.set(title=f"By {words()['variables'][grouping]}", xlabel="β", ylabel="Annual intercept a")
    return figure


@drawn
def power_laws(study: Study, groups: pd.DataFrame, binned: pd.DataFrame) -> Figure:
    rows = _estimated(groups).nlargest(6, "collisions").sort_index()
    figure, axes = panels(study, len(rows), 1.7 if len(rows) > 1 else 2.8)
    for ax, row in zip(axes, rows.itertuples(), strict=True):
        points = binned[(binned.grouping == row.grouping) & (binned.group == row.group) & (binned.rate > 0)]
        exposure = points.exposure / KM_PER_UNIT[study.distance_unit]
        ends = np.array([exposure.min() / 2, exposure.max() * 2])
        ax.plot(ends, np.exp(row.unit_intercept) * ends**row.beta, color=BLUE, label="Fitted power law")
        _log_bars(ax, exposure, points.rate, points.se)
        ax.set_title(short(row.name, 22))
        log_scale(ax, "x", ticks=3)
        log_scale(ax, "y", ticks=3)
    figure.supxlabel(f"Exposure (million {words()['exposure_units'][study.distance_unit]} a year)")
    figure.supylabel("Collisions per link a year")
    legend(figure, axes[0])
    return figure


@drawn
def severity(study: Study, shares: pd.DataFrame) -> Figure:
    figure, (ax,) = panels(study, 1, 2.3)
    errors = np.array([shares.share - shares.lower, shares.upper - shares.share])
    ax.errorbar(shares.speed_limit, 100 * shares.share, 100 * errors, fmt="o")
    ax.set(xlabel=f"Speed limit ({study.account().speed_unit or 'unit not stated'})", ylabel="KSI share (%)", ylim=0)
    return figure


@drawn
def calibration(study: Study, result: Any) -> Figure:
    remedy = result.recommended("glm") or "learned"
    styles = dict(zip(("fixed", remedy, "bare"), SERIES, strict=False))
    figure, axes = panels(study, 4, 1.9, sharey="row")
    for row, other in enumerate((remedy, "bare")):
        for ax, (axis, title) in zip(
            axes[2 * row :], (("log_exposure", "Exposure"), ("log_aadt", "Traffic")), strict=False
        ):
            for shift, name in ((-0.15, "fixed"), (0.15, other)):
                bins, (colour, marker, _) = result.ratios(axis, name), styles[name]
                ax.errorbar(
                    bins.bin.astype(int) + shift, bins.ratio, Z95 * bins.se, fmt=marker, color=colour, label=name
                )
            ax.axhline(1, color=GREY, lw=1)
            ax.set(xlabel=f"{title} decile", xticks=[1, 4, 7, 10])
    figure.legend(handles=[*axes[0].containers, axes[2].containers[1]], loc="outside upper left", ncols=3)
    figure.supylabel("Observed ÷ predicted")
    return figure


@drawn
def traffic_response(study: Study, response: pd.DataFrame) -> Figure:
    figure, axes = panels(study, 2, 2.6, sharey=True)
    for ax, (learner, curves) in zip(axes, response.groupby("learner"), strict=True):
        for (name, rows), (colour, marker, dashes) in zip(
            curves.groupby("specification", sort=False), SERIES, strict=False
        ):
            ax.plot(rows.traffic, rows.collisions / rows.traffic, color=colour, marker=marker, ls=dashes, label=name)
        ax.set(title=words()["learners"][learner], xscale="log")
        ax.set_xticks([0.25, 0.5, 1, 2, 4], ["¼", "½", "1", "2", "4"])
        ax.minorticks_off()
    figure.supxlabel("Traffic, as a multiple of now")
    axes[0].set_ylabel("Collisions per vehicle,\nrelative to now")
    legend(figure, axes[0])
    return figure


def _by_family(study: Study, tables: dict[str, pd.DataFrame]) -> tuple[Figure, Any]:
    figure, axes = panels(study, len(tables), 1.6)
    for ax, name in zip(axes, tables, strict=True):
        ax.set_title(words()["models"][name], weight="bold" if name == study.family() else "normal")
        ax.axhline(0, color=GREY, lw=1)
        ax.use_sticky_edges = False
    return figure, zip(axes, tables.values(), strict=True)


@drawn
def rootograms(study: Study, tables: dict[str, pd.DataFrame]) -> Figure:
    figure, plots = _by_family(study, tables)
    for ax, rows in plots:
        at, root = np.arange(len(rows)), np.sqrt(rows.expected)
        band = [np.sqrt((rows.expected + sign * Z95 * rows.sd).clip(0)) - root for sign in (-1, 1)]
        ax.stairs(band[1], np.arange(len(rows) + 1) - 0.5, baseline=band[0], fill=True, color=PALE)
        ax.bar(at, np.sqrt(rows.observed) - root, 0.6, color=BLUE)
        ticks = np.unique(np.linspace(0, at[-1], 4).round().astype(int))
        ax.set_xticks(ticks, [*map(str, rows.lowest[ticks[:-1]]), f"{rows.lowest.iloc[-1]}+"])
    figure.supxlabel("Collisions in the row (lowest count of each bin)")
    figure.supylabel("√observed − √expected rows")
    return figure


@drawn
def pits(study: Study, tables: dict[str, pd.DataFrame]) -> Figure:
    figure, plots = _by_family(study, tables)
    for ax, rows in plots:
        edges = np.linspace(0, 1, len(rows) + 1)
        ax.stairs(rows.band, edges, baseline=-rows.band, fill=True, color=PALE)
        ax.bar(edges[:-1] + edges[1] / 2, rows.height - 1, 0.6 * edges[1], color=BLUE)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.set_xticks([0, 0.5, 1])
    figure.supxlabel("Predictive probability of a count no higher (PIT)")
    figure.supylabel("Rows above or below an even share")
    return figure


@drawn
def cure(study: Study, curves: list[Any]) -> Figure:
    length = f"Length ({study.account().length_unit})"
    titles = {"log_aadt": "AADT (vehicles a day)", "log_km": length, "log_mean": "Fitted collisions"}
    figure, axes = panels(study, len(curves), 1.7, columns=1)
    for ax, result in zip(axes, curves, strict=True):
        value, cumulative, limit = result.curve.to_numpy().T
        value = value / (study.km_per_unit if result.axis == "log_km" else 1)
        ax.fill_between(value, -limit, limit, color=PALE, step="post", label="Pointwise")
        ax.plot(value, cumulative, color=BLUE, lw=1.2, drawstyle="steps-post", label="Residuals")
        ax.axhline(result.band, color=RED, ls="--", lw=1, label="Whole curve")
        ax.axhline(-result.band, color=RED, ls="--", lw=1)
        ax.set_xlabel(titles[result.axis])
        log_scale(ax, "x")
    figure.supylabel("Cumulative observed − fitted collisions")
    legend(figure, axes[0])
    return figure


@drawn
def shrinkage(study: Study, top: pd.DataFrame) -> Figure:
    figure, (ax,) = panels(study, 1, 0.8 + 0.13 * len(top))
    ax.hlines(top["place"], top.predicted, top.observed, color=PALE, lw=2)
    for name, (colour, marker, _) in zip(("predicted", "observed", "expected"), SERIES[2::-1], strict=True):
        ax.plot(top[name], top["place"], marker, color=colour, label=name.capitalize())
    ax.set(xlabel="Collisions over the period", ylabel="Rank", ylim=(len(top) + 0.7, 0.3), xlim=(0, None))
    ax.set_yticks([rank for rank in top["place"] if rank == 1 or rank % 5 == 0])
    legend(figure, ax)
    return figure
