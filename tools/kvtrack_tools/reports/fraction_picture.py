"""The picture of a fraction: the position against the gate, its uncertainty, and what it was measured from."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kvtrack.tables import AXIS_ENDS, AXIS_LABELS
from kvtrack_tools.rehearsal.controller import TIMEOUT_S
from kvtrack_tools.reports.page import AXIS_COLOURS, BREATHING_COLOUR, figure_uri, new_figure
from kvtrack_tools.reports.timeline import Timeline

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHADING_STEPS = 2000


def fraction_picture(timeline: Timeline) -> str:
    panels: list[tuple[Callable[[Axes, Timeline], None], float]] = [(partial(_position, k=k), 1.7) for k in range(3)]
    panels.append((_error95, 1.1))
    if np.isfinite(timeline.rows["breathing"]).any():
        panels.append((_breathing, 1.0))
    panels.append((_views, 0.9))
    heights_in = [height_in for _, height_in in panels]
    figure = new_figure(9, sum(heights_in) + 0.7)
    all_axes = figure.subplots(len(panels), sharex=True, height_ratios=heights_in)
    for (draw, _), axes in zip(panels, all_axes, strict=True):
        draw(axes, timeline)
        mark_holds_and_shifts(axes, timeline)
    all_axes[-1].set(xlabel="Time (s)", xlim=(0, timeline.duration_s))
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=5, frameon=False)
    figure.align_ylabels()
    return figure_uri(figure)


def _position(axes: "Axes", timeline: Timeline, k: int) -> None:
    rows, colour = timeline.rows[timeline.tracked], AXIS_COLOURS[AXIS_LABELS[k]]
    at_s, position_mm = rows["at_s"], rows["position_mm"][:, k] * timeline.signs[k]
    axes.plot(at_s, position_mm, ".", color=colour, markersize=2.5)
    if np.isfinite(interval_mm := rows["interval95_mm"][:, k]).any():
        gaps = np.flatnonzero(np.diff(at_s) > TIMEOUT_S) + 1
        at_s, middle_mm, half_mm = (np.insert(one, gaps, np.nan) for one in (at_s, position_mm, interval_mm))
        axes.fill_between(
            at_s, middle_mm - half_mm, middle_mm + half_mm, color=colour, alpha=0.25, linewidth=0, label="95% interval"
        )
    limits_mm = np.array(timeline.gate.tolerance_mm.ranges[k])
    axes.hlines(limits_mm, 0, timeline.duration_s, "0.3", "dashed", label="gate")
    if timeline.margin_mm is not None:
        outer_mm = limits_mm + np.array([-1, 1]) * timeline.margin_mm
        axes.hlines(outer_mm, 0, timeline.duration_s, "0.45", "dashdot", linewidth=0.8, label="limit of the interval")
    axes.set_ylabel(f"{AXIS_ENDS[AXIS_LABELS[k]][0].capitalize()} (mm)")


def _error95(axes: "Axes", timeline: Timeline) -> None:
    rows = timeline.rows[timeline.tracked]
    axes.plot(rows["at_s"], rows["error95_mm"], "k.", markersize=2)
    if timeline.gate.max_error95_mm:
        axes.axhline(timeline.gate.max_error95_mm, color="0.3", linestyle="dashed")
    axes.set(ylabel="error95 (mm)", ylim=(0, None))


def _breathing(axes: "Axes", timeline: Timeline) -> None:
    rows = timeline.rows[np.isfinite(timeline.rows["breathing"])]
    gaps = np.flatnonzero(np.diff(rows["at_s"]) > TIMEOUT_S) + 1
    at_s, signal = (np.insert(rows[name], gaps, np.nan) for name in ("at_s", "breathing"))
    axes.plot(at_s, signal, ".-", color=BREATHING_COLOUR, linewidth=0.8, markersize=1)
    axes.set_ylabel("Breathing")


def _views(axes: "Axes", timeline: Timeline) -> None:
    """A stroke for each frame, as tall as the share of the markers that it showed."""
    rows = timeline.rows
    count = len(timeline.plan.markers) if timeline.plan else np.nanmax(rows["markers_seen"], initial=1)
    names = [name for name in ("MV", "kV") if name == "kV" or (rows["source"] == name.lower()).any()]
    for level, name in enumerate(names):
        frames = rows[rows["source"] == name.lower()]
        half = 0.4 * np.maximum(np.nan_to_num(frames["markers_seen"] / count, nan=1), 0.1)
        colours = np.where(frames["markers_seen"] == 0, "#b3261e", "#333333").tolist()
        axes.vlines(frames["at_s"], level - half, level + half, colours, linewidth=0.6)
    axes.set(ylim=(-0.5, len(names) - 0.5), yticks=range(len(names)), yticklabels=names, ylabel="Frames")


def mark_holds_and_shifts(axes: "Axes", timeline: Timeline) -> None:
    """Holds are shaded by their share of each step of time, so that any number of them draws alike."""
    edges_s = np.linspace(0, timeline.duration_s, SHADING_STEPS + 1)
    held_so_far_s = np.append(0, np.cumsum(timeline.lasts_s * ~timeline.permitted))
    held_s = np.diff(np.interp(edges_s, np.append(timeline.rows["at_s"], timeline.duration_s), held_so_far_s))
    whole_height = axes.get_xaxis_transform()
    band: dict[str, Any] = {"color": "0.88", "linewidth": 0, "zorder": 0, "step": "post"}
    share = np.append(held_s, 0) / edges_s[1]
    axes.fill_between(edges_s, share, transform=whole_height, label="beam held", **band)
    if times_s := [shift.at_s for shift in timeline.shifts]:
        axes.vlines(times_s, 0, 1, "black", "dotted", transform=whole_height, label="couch shift")
