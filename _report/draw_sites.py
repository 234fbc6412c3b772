"""The figure on each sheet, and the trend. A sheet's layout is fixed, since working it out thirty times is slow."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from analysis import Study
from analysis.report.style import BLUE, GREY, ORANGE, RED, drawn, panels, short
from analysis.settings import KM_PER_UNIT
from analysis.wording import words

_KM_PER_DEGREE = 111.2
_LEAST_REACH_KM, _FURTHEST_KM = 0.5, 2.0
_ROAD = "#7B858F"


def _sheet(study: Study, count: int) -> tuple[Figure, list[Axes]]:
    figure, axes = panels(study, count, 1.75)
    figure.set_layout_engine("none")
    top = 0.76 if study.account().simulated else 0.85
    for at, ax in enumerate(axes):
        ax.set_position((0.02 + 0.5 * at if count > 1 else 0.15, 0.2, 0.46 if count > 1 else 0.7, top - 0.2))
    return figure, axes


def _years(ax: Axes, rows: pd.DataFrame) -> None:
    """Bars with their counts written on them, so that no axis is needed."""
    bars = ax.bar(rows.year, rows.observed, 0.75, color=ORANGE)
    if "predicted" in rows:
        ax.plot(rows.year, rows.predicted, ".-", color=BLUE)
    if len(rows) <= 12:
        ax.bar_label(bars, fontsize="small" if len(rows) > 7 else "medium")
        ax.set_yticks([])
        ax.spines.left.set_visible(False)
    ax.set_xticks(rows.year.iloc[:: -(-len(rows) // 5)])
    ax.margins(y=0.2)
    ax.set_title("Collisions each year", pad=3)


def _roads(study: Study, ax: Axes, lines: pd.DataFrame, centre: Any, radius_km: float = 0) -> None:
    """The roads around a link or a spot, in km from its centre."""
    x = (lines.lon - centre["lon"]) * _KM_PER_DEGREE * np.cos(np.radians(centre["lat"]))
    y = (lines.lat - centre["lat"]) * _KM_PER_DEGREE
    own = lines.own.to_numpy()
    distance = np.hypot(x, y)
    # The whole link, or for a spot the nearest road that can be named.
    wanted = distance[own].max() if own.any() else min(distance.min(), _FURTHEST_KM)
    reach = max(1.3 * wanted, _LEAST_REACH_KM, 3 * radius_km)
    box = ax.get_position()
    ax.set_position((box.x0, 0.03, box.width, box.y1 + 0.09))
    wide = reach * ax.bbox.width / ax.bbox.height
    ax.plot(x, y, color=_ROAD, lw=1)
    ax.plot(x[own], y[own], color=RED, lw=3)
    if radius_km:
        ax.add_patch(Circle((0, 0), radius_km, color=RED, alpha=0.8, zorder=3))
    _name_routes(ax, pd.DataFrame({"x": x / wide, "y": y / reach, "route": lines.route}), np.array([wide, reach]))
    unit = KM_PER_UNIT[study.distance_unit]
    bar = max(step for step in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50) if step * unit <= 0.7 * reach or step == 0.1)
    ax.plot([-0.93 * wide, -0.93 * wide + bar * unit], [-0.9 * reach] * 2, color="black", lw=2)
    ax.text(-0.93 * wide, -0.84 * reach, f"{bar:g} {study.distance_unit}")
    ax.set(xlim=(-wide, wide), ylim=(-reach, reach), xticks=[], yticks=[])
    ax.spines[:].set(visible=True, color=_ROAD, linewidth=0.5)


def _name_routes(ax: Axes, points: pd.DataFrame, reach: np.ndarray) -> None:
    """Each of the nearest routes, named once where there is room. `points` are scaled so that the edges are at 1."""
    ends = points[["x", "y"]]
    along = [(ends * share + ends.shift(-1) * (1 - share)).assign(route=points.route) for share in np.linspace(0, 1, 9)]
    inside = pd.concat(along).dropna().query("abs(x) < 0.72 and abs(y) < 0.85 and route != ''")
    inside = inside.iloc[np.argsort(np.abs(np.hypot(inside.x, inside.y) - 0.6))]
    taken = [(0.0, 0.0), (-0.75, -0.8)]
    for route in inside.route.unique()[:5]:
        places = inside[inside.route == route][["x", "y"]].to_numpy()
        free = places[(np.abs(places[:, None] - taken) > [0.5, 0.24]).any(axis=2).all(axis=1)]
        if len(free):
            taken.append(free[0])
            box = {"boxstyle": "round,pad=0.1", "fc": "white", "ec": "none", "alpha": 0.85}
            x, y = free[0] * reach
            ax.text(x, y, short(route, 10), ha="center", va="center", color=GREY, bbox=box)


def _along(study: Study, ax: Axes, steps: pd.DataFrame, row: dict[str, Any]) -> None:
    """Where the collisions lie along the route, for a link that has a position and no line."""
    edges = np.append(steps["from"], steps["from"].iloc[-1] + steps.step.iloc[0])
    ax.axvspan(row["from"], row["to"], ymin=0.95, color=RED, lw=1.5)
    ax.stairs(steps.observed, edges, fill=True, color=ORANGE)
    ax.stairs(steps.predicted, edges, baseline=None, color=BLUE, lw=1.5)
    box = ax.get_position()
    ax.set_position((box.x0 + 0.07, box.y0, box.width - 0.07, box.height))
    ax.set_ylim(0, 1.12 * max(steps.observed.max(), steps.predicted.max()))
    ax.xaxis.set_major_locator(MaxNLocator(3))
    ax.yaxis.set_major_locator(MaxNLocator(3, integer=True))
    unit = study.account().length_unit
    ax.set_title(f"In all, in each {steps.step.iloc[0]:.3g} {unit}", pad=3)
    ax.set_xlabel(f"Position along the route ({unit})", labelpad=0)


@drawn
def link(study: Study, row: dict[str, Any], years: pd.DataFrame, lines: Any, centre: Any, steps: Any) -> Figure:
    """A map, or else the route, and the years. Whatever the data lack is None."""
    figure, axes = _sheet(study, (lines is not None or steps is not None) + (len(years) > 1))
    if lines is not None:
        _roads(study, axes[0], lines, centre)
    elif steps is not None:
        _along(study, axes[0], steps, row)
    if len(years) > 1:
        _years(axes[-1], years)
    return figure


@drawn
def spot(study: Study, row: dict[str, Any], years: pd.DataFrame, lines: Any) -> Figure:
    figure, axes = _sheet(study, (lines is not None) + (len(years) > 1))
    if lines is not None:
        _roads(study, axes[0], lines, row, study.settings.spot_radius / 1000)
    if len(years) > 1:
        _years(axes[-1], years)
    return figure


@drawn
def trend(study: Study, yearly: pd.DataFrame) -> Figure:
    counts = [name for name in ("collisions", "ksi") if name in yearly]
    figure, axes = panels(study, len(counts), 1.3)
    for ax, name in zip(axes, counts, strict=True):
        ax.plot(yearly.year, yearly[name], "o-", color=BLUE if name == "collisions" else RED)
        ax.set(ylim=(0, 1.2 * max(yearly[name].max(), 1)), xticks=yearly.year.iloc[:: -(-len(yearly) // 4)])
        ax.set_title(f"{words()['yearly'][name]}")
        ax.yaxis.set(major_locator=MaxNLocator(3, integer=True), major_formatter=StrMethodFormatter("{x:,.0f}"))
    return figure
