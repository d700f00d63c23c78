"""The paper's Figures 2 to 5, drawn from this study."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from kvtrack.motion.settings import PUBLISHED_WINDOW_FRAMES, MethodName
from kvtrack_tools.reports.page import new_figure
from kvtrack_tools.study.fraction import TREATMENT_RATE_HZ
from kvtrack_tools.study.measures import AXES, summarise
from kvtrack_tools.study.published import label
from kvtrack_tools.study.runner import Study

COLOURS: dict[MethodName, str] = {
    "idc": "#e69f00",
    "g-pdf": "#0072b2",
    "a-pdf": "#cc79a7",
    "kalman": "#009e73",
    "blend": "#d55e00",
}
OTHER_COLOURS = ("#7a4fb3", "#56b4e9", "#6b6b00", "#777777")
SHOWN_S = 60.0
LINEAR_UP_TO_MM = 15.0  # one method that runs away must not flatten the others' boxes


def _colour(study: Study, method: str) -> str:
    others = [name for name in study.attempts if name not in COLOURS]
    return COLOURS.get(method) or OTHER_COLOURS[others.index(method) % len(OTHER_COLOURS)]


def sweep_figure(study: Study) -> Figure:
    figure = new_figure(height_in=3.8)
    axes = figure.subplots()
    for (method, errors), marker in zip(study.sweep.items(), "os^D", strict=False):
        seconds = [window / TREATMENT_RATE_HZ for window in errors]
        axes.plot(seconds, list(errors.values()), marker=marker, color=_colour(study, method), label=label(method))
    papers = [(PUBLISHED_WINDOW_FRAMES[method], errors) for method, errors in study.sweep.items()]
    rings = [window / TREATMENT_RATE_HZ for window, _ in papers], [errors[window] for window, errors in papers]
    axes.plot(*rings, "ko", markersize=14, fillstyle="none", label="The paper's choice")
    axes.set(xlabel="Window (s)", ylabel="RMS 3D error (mm)")
    axes.set_ylim(0, 1.1 * max(max(errors.values()) for errors in study.sweep.values()))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def box_figure(study: Study) -> Figure:
    figure = new_figure(height_in=6.0)
    width = 0.8 / len(study.attempts)
    panels = zip(figure.subplots(2, sharex=True), ("rms_mm", "p95_mm"), ("RMS", "95th percentile"), strict=True)
    for axes, measure, title in panels:
        for place, method in enumerate(study.attempts):
            groups = [study.attempts_in(group, method) for group in study.groups]
            axes.boxplot(
                [[getattr(summarise([attempt]), measure) for attempt in attempts] for attempts in groups],
                positions=[index - 0.4 + (place + 0.5) * width for index in range(len(groups))],
                widths=0.8 * width,
                patch_artist=True,
                boxprops={"facecolor": _colour(study, method)},
                medianprops={"color": "black"},
                manage_ticks=False,
            )
        axes.set_xticks(range(len(study.groups)), study.groups, parse_math=False)
        axes.set_ylabel(f"{title} 3D error (mm)")
        if axes.dataLim.ymax > LINEAR_UP_TO_MM:
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
        else:
            axes.set_ylim(bottom=0)
        axes.grid(axis="y", alpha=0.3)
    patches = [Patch(color=_colour(study, method), label=label(method)) for method in study.attempts]
    figure.legend(handles=patches, loc="outside upper center", ncols=len(patches), frameon=False)
    return figure


def trajectory_figure(study: Study, index: int, around_worst: bool) -> Figure:
    """A minute of one fraction, true and inferred: the first, or the one that holds the largest error."""
    treatment = study.fractions[index].treatment
    time_s = treatment.time_s - treatment.time_s[0]
    worst_s = time_s[np.sum([attempts[index].distances_mm for attempts in study.attempts.values()], axis=0).argmax()]
    from_s = max(min(worst_s - SHOWN_S / 2, time_s[-1] - SHOWN_S), 0.0) if around_worst else 0.0
    shown = (time_s >= from_s) & (time_s <= from_s + SHOWN_S)
    figure = new_figure(height_in=0.9 + 1.15 * len(study.attempts))
    grid = figure.subplots(len(study.attempts), 2, sharex=True, squeeze=False)
    for row, (method, attempts) in zip(grid, study.attempts.items(), strict=True):
        for axes, axis in zip(row, ("lr", "ap"), strict=True):
            truth_mm = treatment.truth_mm[shown, AXES[axis]]
            inferred_mm = truth_mm + attempts[index].errors_mm[shown, AXES[axis]]
            axes.plot(time_s[shown], truth_mm, color="black", linewidth=0.8)
            axes.plot(time_s[shown], inferred_mm, "--", color=_colour(study, method), linewidth=1.2)
        row[0].set_ylabel(f"{label(method)}\nRMS {summarise([attempts[index]]).rms_mm:.2f}")
    for top, title in zip(grid[0], ("LR (mm)", "AP (mm)"), strict=True):
        top.set_title(title)
    figure.supxlabel("Time in the treatment (s). Solid: true. Dashed: inferred.", fontsize="medium")
    return figure
