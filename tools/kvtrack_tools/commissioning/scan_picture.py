"""A scan's middle frame as the tracker would get it, beside the angles of all its frames."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from kvtrack.errors import InputError
from kvtrack.geometry import centred_panel
from kvtrack_tools.commissioning.scan_summary import Survey, angle_text, pixels_of
from kvtrack_tools.reports.new_files import next_free
from kvtrack_tools.reports.page import AXIS_COLOURS, new_figure


def save_picture(survey: Survey, path: Path | None) -> Path:
    if path is None:
        path = next_free(Path("inspect.png"))
    elif path.exists():
        raise InputError(path, "already exists; choose another name or remove it")
    angles = [
        (k, frame.header.angle_deg % 360.0)
        for k, frame in enumerate(survey.index.frames, 1)
        if frame.header and frame.header.angle_deg is not None
    ]
    with_angles = len(angles) > 1
    figure = new_figure(12.0 if with_angles else 8.0, 6.0)
    grid = figure.add_gridspec(1, 2, width_ratios=(2, 1)) if with_angles else figure.add_gridspec(1, 1)
    _draw_frame(figure.add_subplot(grid[0]), survey)
    if with_angles:
        axes = figure.add_subplot(grid[1])
        axes.plot(*zip(*angles, strict=True), ".", color=AXIS_COLOURS["LR"])
        axes.set(
            xlabel="Frame, in time order", ylabel="kV source angle, degrees", ylim=(-5, 365), yticks=range(0, 361, 45)
        )
        axes.grid(alpha=0.3)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        figure.savefig(file, format="png", dpi=120)
    return path


def _draw_frame(axes: Axes, survey: Survey) -> None:
    frame, header = survey.readable[len(survey.readable) // 2]
    brightness = np.log(pixels_of(frame, header).clip(1))
    low, high = np.percentile(brightness, (0.1, 99.9))
    axes.imshow(brightness, cmap="gray", vmin=low, vmax=high)
    if header.pitch_mm and header.offset_known:
        panel = centred_panel(header.columns, header.rows, header.pitch_mm, header.offset_u_mm, header.offset_v_mm)
        cross = {"color": AXIS_COLOURS["AP"], "markersize": 18, "label": "isocentre"}
        axes.plot(panel.isocentre_column, panel.isocentre_row, "+", **cross)  # type: ignore[arg-type]
        axes.legend(loc="upper right", markerscale=0.6)
    facing = "as stored; site settings are missing" if header.unset else "gantry end at the top, markers dark"
    axes.set(title=f"Middle frame, {angle_text(header)}\n{facing}", xlabel="Column", ylabel="Row")
