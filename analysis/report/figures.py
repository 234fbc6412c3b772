"""The figures. Each draws a result that a `Study` has already computed."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from analysis.data.frame import run_starts
from analysis.diagnostics.counts import PIT_BINS
from analysis.diagnostics.screening import TOP_SHARES
from analysis.diagnostics.specifications import LEARNERS, SPECIFICATIONS
from analysis.errors import Unavailable
from analysis.models.design import MEANS
from analysis.models.fitted import Z95
from analysis.report import exposure, families, remedies, screening, severity
from analysis.report.style import BLUE, GREY, ORANGE, PALE, RED, SERIES, drawn, legend, log_scale, panels, short
from analysis.report.text import MEAN_NAMES, MODEL_NAMES
from analysis.study import Study

_EXPOSURE = "Exposure (million vehicle-km a year)"
_MOST_PANELS = 12


@drawn
def zero_draws(study: Study) -> Figure:
    fits = [
        (mean, name, fit.zeros)
        for mean, both in study.zero_calibration().fits.items()
        for name, fit in both.items()
        if fit.convergence.converged
    ]
    if not fits:
        raise Unavailable("No fit converged, so there is nothing to draw from.")
    figure, axes = panels(study, len(fits), 2.0)
    for ax, (mean, name, zeros) in zip(axes, fits, strict=True):
        step = np.ptp(zeros.draws) // 25 + 1
        bins = np.arange(min(zeros.draws), max(zeros.draws) + step + 1, step) - 0.5
        ax.hist(zeros.draws, bins.tolist(), histtype="stepfilled", color=BLUE, label="Simulated from the fit")
        ax.axvline(zeros.observed, color=RED, lw=2, label="Observed")
        ax.set_title(f"{MODEL_NAMES[name]}, {MEAN_NAMES[mean]} mean")
        ax.xaxis.set(major_locator=MaxNLocator(3, integer=True), major_formatter=StrMethodFormatter("{x:,.0f}"))
    figure.supxlabel("Rows with no collision")
    figure.supylabel("Draws")
    legend(figure, axes[0])
    return figure


def _estimated(study: Study) -> pd.DataFrame:
    rows = study.exposure_scaling().groups.dropna(subset="beta")
    if rows.empty:
        raise Unavailable("No group has enough collisions for an estimate.")
    return rows


def _forest(ax: Axes, names: list[str], reference: float) -> None:
    ax.axvline(reference, color=GREY, lw=1)
    ax.set_yticks(range(len(names)), map(short, names))
    ax.set_ylim(len(names) - 0.5, -0.5)


@drawn
def exponents(study: Study) -> Figure:
    rows = _estimated(study)
    figure, (ax,) = panels(study, 1, 0.7 + 0.4 * len(rows))
    kinds = {"beta": "Exposure (β)", "beta_aadt": "Traffic", "beta_length": "Length"}
    for shift, (column, name), (colour, marker, _) in zip((-0.25, 0, 0.25), kinds.items(), SERIES, strict=False):
        at = np.arange(len(rows)) + shift
        ax.errorbar(rows[column], at, xerr=Z95 * rows[f"{column}_se"], fmt=marker, color=colour, label=name)
    for start in run_starts(rows.grouping.to_numpy())[1:]:
        ax.axhline(start - 0.5, color=PALE, lw=1)
    _forest(ax, [exposure.group_name(row) for row in rows.itertuples()], 1)
    ax.set_xlabel("Exponent (1 is proportional)")
    legend(figure, ax)
    return figure


@drawn
def intercept_against_beta(study: Study) -> Figure:
    rows = _estimated(study).query("grouping != 'all'")
    if len(rows) < 2:
        raise Unavailable(
            "Supply a `road_class` or `form_of_way` column with two or more sizeable groups to compare them."
        )
    figure, axes = panels(study, rows.grouping.nunique(), 3.0, columns=1)
    for ax, (grouping, part) in zip(axes, rows.groupby("grouping", sort=False), strict=True):
        part = part.nlargest(_MOST_PANELS, "collisions").sort_values("intercept", ascending=False)
        for at, row in enumerate(part.itertuples()):
            errors = {"xerr": Z95 * row.beta_se, "yerr": Z95 * row.intercept_se}
            ax.errorbar(row.beta, row.intercept, **errors, fmt="osD^v"[at % 5], color=SERIES[at % 4][0], ms=6, lw=1)
        ax.legend(
            ax.containers,
            [f" {short(name, 22)}" for name in part.group],
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            fontsize="small",
        )
        ax.axvline(1, color=GREY, lw=1)
        ax.set(title=f"By {exposure.GROUPING_NAMES[grouping]}", xlabel="β", ylabel="Annual intercept a")
    return figure


@drawn
def power_laws(study: Study) -> Figure:
    rows, binned = _estimated(study), study.exposure_scaling().binned
    rows = rows.loc[sorted(rows.nlargest(_MOST_PANELS, "collisions").index)]
    figure, axes = panels(study, len(rows), 1.8 if len(rows) > 1 else 3.2, columns=3 if len(rows) > 4 else 2)
    for ax, row in zip(axes, rows.itertuples(), strict=True):
        points, ends = (
            binned[(binned.grouping == row.grouping) & (binned.group == row.group)],
            np.array([row.least, row.most]),
        )
        ax.plot(ends, np.exp(row.intercept) * ends**row.beta, color=BLUE, label="Fitted power law")
        points = points[points.rate > 0]
        factor = np.exp(Z95 * points.se / points.rate)
        errors = [points.rate * (1 - 1 / factor), points.rate * (factor - 1)]
        ax.errorbar(points.exposure, points.rate, errors, fmt="o", color=ORANGE, ms=3.5, label="Observed")
        ax.set_title(short(exposure.group_name(row), 22))
        ax.tick_params(labelsize="small")
        log_scale(ax, "x", ticks=3)
        log_scale(ax, "y")
    figure.supxlabel(_EXPOSURE)
    figure.supylabel("Collisions per link a year")
    legend(figure, axes[0])
    return figure


@drawn
def ksi_shares(study: Study) -> Figure:
    rows = study.severity().table
    figure, (ax,) = panels(study, 1, 2.6)
    ax.errorbar(rows.speed_limit, rows.share, [rows.share - rows.lower, rows.upper - rows.share], fmt="o")
    ax.set(xlabel=f"Speed limit ({severity.speed_unit(study)})", ylabel="KSI share of collisions", ylim=(0, None))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


@drawn
def calibration(study: Study) -> Figure:
    remedy = study.specifications().recommended("glm") or "learned"
    figure, axes = panels(study, 4, 2.3, sharey="row")
    layout = [
        (names, axis) for names in (("fixed", remedy), ("fixed", "bare")) for axis in ("log_exposure", "log_aadt")
    ]
    styles = dict(zip(("fixed", remedy, "bare"), SERIES, strict=False))
    for ax, (names, axis) in zip(axes, layout, strict=True):
        for shift, name in zip((-0.12, 0.12), names, strict=True):
            rows, (colour, marker, _) = remedies.calibration(study, axis, name), styles[name]
            ax.errorbar(rows.bin.astype(int) + shift, rows.ratio, Z95 * rows.se, fmt=marker, color=colour, label=name)
        ax.axhline(1, color=GREY, lw=1)
        ax.set_xlabel(f"{'Exposure' if axis == 'log_exposure' else 'Traffic'} decile")
        ax.set_xticks(range(1, 11))
    for ax in axes[1::2]:
        ax.legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5), handletextpad=0.1)
    figure.supylabel("Observed ÷ predicted")
    return figure


@drawn
def traffic_response(study: Study) -> Figure:
    response = study.specifications().response
    figure, axes = panels(study, 2, 3.0, sharey=True)
    for ax, learner in zip(axes, LEARNERS, strict=True):
        for name, (colour, marker, dashes) in zip(SPECIFICATIONS, SERIES, strict=True):
            rows = response[(response.learner == learner) & (response.specification == name)]
            ax.plot(rows.traffic, rows.collisions / rows.traffic, color=colour, marker=marker, ls=dashes, label=name)
        ax.set(title=remedies.LEARNER_NAMES[learner], xlabel="Traffic, as a multiple of now", xscale="log")
        ax.set_xticks([0.25, 0.5, 1, 2, 4], ["¼", "½", "1", "2", "4"])
        ax.minorticks_off()
    axes[0].set_ylabel("Collisions per vehicle-km, relative to now")
    legend(figure, axes[0])
    return figure


@drawn
def alpha_by_class(study: Study) -> Figure:
    rows = study.alpha_by_class().dropna(subset="alpha")
    if len(rows) < 2:
        raise Unavailable("No road class has enough collisions for a fit of its own.")
    figure, (ax,) = panels(study, 1, 0.5 + 0.3 * len(rows))
    lower, upper = np.array([families.alpha_bounds(row) for row in rows.itertuples()]).T
    ax.errorbar(rows.alpha, range(len(rows)), xerr=[rows.alpha - lower, upper - rows.alpha], fmt="o")
    _forest(ax, list(rows.road_class), rows.alpha.iloc[-1])
    ax.set(xlabel="α, where Var = μ + αμ²", xlim=(0, min(ax.get_xlim()[1], 3 * rows.alpha.max() + 0.1)))
    return figure


def _by_family(study: Study, tables: dict[str, pd.DataFrame]) -> tuple[Figure, Any]:
    figure, axes = panels(study, len(tables), 1.8, sharey=False)
    for ax, name in zip(axes, tables, strict=True):
        ax.set_title(MODEL_NAMES[name] + " (recommended)" * (name == families.choice(study)[0]))
    return figure, zip(axes, tables.values(), strict=True)


@drawn
def rootogram(study: Study) -> Figure:
    figure, drawn = _by_family(study, study.rootograms())
    for ax, rows in drawn:
        at, root = np.arange(len(rows)), np.sqrt(rows.expected)
        band = [np.sqrt((rows.expected + sign * Z95 * rows.sd).clip(0)) - root for sign in (-1, 1)]
        ax.stairs(band[1], np.arange(len(rows) + 1) - 0.5, baseline=band[0], fill=True, color=PALE)
        ax.bar(at, np.sqrt(rows.observed) - root, 0.6, color=BLUE)
        ax.axhline(0, color=GREY, lw=1)
        ticks = at[:: len(at) // 8 + 1]
        ax.set_xticks(ticks, [f"{rows.lowest[tick]}{'+' * int(tick == at[-1])}" for tick in ticks])
        ax.use_sticky_edges = False
    figure.supxlabel("Collisions in the row (lowest count of each bin)")
    figure.supylabel("√observed − √expected rows")
    return figure


@drawn
def pit(study: Study) -> Figure:
    figure, drawn = _by_family(study, study.pits())
    edges = np.linspace(0, 1, PIT_BINS + 1)
    for ax, rows in drawn:
        ax.stairs(rows.band, edges, baseline=-rows.band, fill=True, color=PALE)
        ax.bar(edges[:-1] + 0.5 / PIT_BINS, rows.height - 1, 0.6 / PIT_BINS, color=BLUE)
        ax.axhline(0, color=GREY, lw=1)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.use_sticky_edges = False
    figure.supxlabel("Predictive probability of a count no higher (PIT)")
    figure.supylabel("Rows above or below an even share")
    return figure


@drawn
def cure(study: Study) -> Figure:
    curves = {mean: study.cures(mean) for mean in MEANS}
    figure, axes = panels(study, 6, 2.0, sharey="row")
    units = {"log_aadt": "AADT (vehicles a day)", "log_km": "Length (km)", "log_mean": "Fitted collisions"}
    for column, mean in enumerate(MEANS):
        axes[column].set_title(f"{MEAN_NAMES[mean].capitalize()} mean")
        for ax, result in zip(axes[column::2], curves[mean], strict=True):
            value, cumulative, limit = result.curve.to_numpy().T
            ax.fill_between(value, -limit, limit, color=PALE, step="post", label="Pointwise limits")
            ax.plot(value, cumulative, color=BLUE, lw=1.2, drawstyle="steps-post", label="Residuals")
            for sign, name in ((1, "Whole-curve band"), (-1, None)):
                ax.axhline(sign * result.band, color=RED, ls="--", lw=1, label=name)
            ax.set_xlabel(units[result.axis])
            log_scale(ax, "x", ticks=4)
    figure.supylabel("Cumulative observed − fitted collisions")
    legend(figure, axes[0])
    return figure


@drawn
def shrinkage(study: Study) -> Figure:
    result = study.screening()
    figure, (moves, weights) = panels(study, 2, 3.6)
    top = result.top
    moves.hlines(top["rank"], top.predicted, top.observed, color=PALE, lw=2)
    for name, (colour, marker, _) in zip(("expected", "observed", "predicted"), SERIES, strict=False):
        moves.plot(
            top[name], top["rank"], marker, color=colour, label=name.capitalize(), zorder=3 + (name == "expected")
        )
    moves.set(xlabel="Collisions over the period", ylabel="Rank", ylim=(len(top) + 0.7, 0.3), xlim=(0, None))
    moves.set_yticks([rank for rank in top["rank"] if rank == 1 or rank % 5 == 0])
    weights.plot(result.plotted.predicted, result.plotted.weight, ".", color=GREY, alpha=0.5, mew=0)
    weights.set(xlabel="Predicted collisions", ylabel="Weight on the prediction", ylim=(0, 1.03))
    log_scale(weights, "x", ticks=4)
    legend(figure, moves)
    return figure


@drawn
def regression_to_the_mean(study: Study) -> Figure:
    table = study.backtest().table
    figure, axes = panels(study, 2, 2.7, sharey=True)
    for ax, share in zip(axes, TOP_SHARES, strict=True):
        rows = table[table.share == share]
        at = np.arange(len(rows))
        ax.plot(rows.earlier, at - 0.2, "s", color=ORANGE, label="Earlier, on trend")
        ax.plot(rows.forecast, at, "^", color=SERIES[2][0], label="EB forecast")
        ax.errorbar(rows.later, at + 0.2, xerr=Z95 * rows.later_se, fmt="o", color=BLUE, label="Later")
        _forest(ax, [screening.RANKING_NAMES[name] for name in rows.ranking], 0)
        ax.set(title=f"Top {share:.0%}", xlabel="Collisions a year")
        ax.xaxis.set(major_locator=MaxNLocator(4), major_formatter=StrMethodFormatter("{x:,g}"))
    legend(figure, axes[0])
    return figure
