"""The page and tables of `kvtrack report`."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kvtrack.couch import to_readout
from kvtrack.tables import AXIS_ENDS
from kvtrack_tools.control.status_text import in_words
from kvtrack_tools.reports import fraction_figures
from kvtrack_tools.reports.fraction_tables import TABLES, write_table
from kvtrack_tools.reports.fraction_timeline import Timeline
from kvtrack_tools.reports.new_files import new_private_file
from kvtrack_tools.reports.page import AXIS_COLOURS, figure_uri, new_figure, write_page

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_LISTED = 500
SHADING_STEPS = 2000


def write_report(timeline: Timeline, out: Path, with_tables: bool) -> list[Path]:
    page = new_private_file(out / f"{timeline.name}.html")
    write_page(page, "fraction.html", **_values(timeline))
    written = [page]
    for name in TABLES if with_tables else ():
        written.append(new_private_file(out / f"{page.stem}.{name}.csv"))
        write_table(written[-1], name, timeline)
    return written


def _values(timeline: Timeline) -> dict[str, Any]:
    holds, header = fraction_figures.holds(timeline), timeline.parts[0].header
    seconds: Counter[fraction_figures.Cause] = Counter()
    for held in holds:
        seconds.update(held.causes_s)
    begun = Counter(next(iter(held.causes_s)) for held in holds)
    settings = timeline.settings.model_dump(mode="json") | {"gate": timeline.gate.model_dump(mode="json")}
    if timeline.settings.markers.tracker != "mean-shift":
        del settings["markers"]["mean_shift"]
    return {
        "timeline": timeline,
        "header": header,
        "frames": timeline.rows["is_frame"].sum(),
        "tracked_s": fraction_figures.tracked_s(timeline),
        "permitted_s": timeline.lasts_s[timeline.permitted].sum(),
        "picture": _picture(timeline) if timeline.tracked.any() else None,
        "motion": {
            "While tracked": fraction_figures.motion(timeline, timeline.tracked),
            "While the beam was permitted": fraction_figures.motion(timeline, timeline.permitted),
        },
        "outside": fraction_figures.outside_gate(timeline),
        "holds": holds,
        "causes": [(cause, begun[cause], stood_s) for cause, stood_s in seconds.most_common()],
        "total_shift_mm": np.reshape([shift.shift_mm for shift in timeline.shifts], (-1, 3)).sum(axis=0),
        "latency": fraction_figures.latency_ms(timeline),
        "settings": list(_flattened(settings | header.site)),
        "settings_changed": any(part.record.settings != timeline.settings for part in timeline.parts),
        "most_listed": MOST_LISTED,
        "clock": lambda at_s: f"{timeline.started + timedelta(seconds=at_s):%H:%M:%S}",
        "in_words": lambda room_mm: in_words(room_mm, timeline.plan.patient_position),
        "readout": lambda room_mm: to_readout(room_mm, header.run.vendor),
    }


def _flattened(settings: dict[str, Any], under: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{under}{key}.")
        elif isinstance(value, float):
            yield under + key, f"{value:g}"
        else:
            yield under + key, "none" if value is None else str(value).replace("'", "")


def _picture(timeline: Timeline) -> str:
    figure = new_figure(9, 6.5)
    all_axes = figure.subplots(4, sharex=True, height_ratios=[3, 3, 3, 2])
    rows = timeline.rows[timeline.tracked]
    position_mm = rows["position_mm"] * timeline.signs
    for k, (axis, colour) in enumerate(AXIS_COLOURS.items()):
        all_axes[k].plot(rows["at_s"], position_mm[:, k], ".", color=colour, markersize=2.5)
        all_axes[k].hlines(timeline.gate.tolerance_mm.ranges[k], 0, timeline.duration_s, "0.3", "dashed", label="gate")
        all_axes[k].set_ylabel(f"{AXIS_ENDS[axis][0].capitalize()} (mm)")
    all_axes[3].plot(rows["at_s"], rows["error95_mm"], "k.", markersize=2)
    if timeline.gate.max_error95_mm:
        all_axes[3].axhline(timeline.gate.max_error95_mm, color="0.3", linestyle="dashed")
    all_axes[3].set(xlabel="Time (s)", ylabel="error95 (mm)", ylim=(0, None), xlim=(0, timeline.duration_s))
    for axes in all_axes:
        mark_holds_and_shifts(axes, timeline)
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False)
    return figure_uri(figure)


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
