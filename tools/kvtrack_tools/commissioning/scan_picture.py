"""Each panel's middle frame as the tracker would get it, beside the angles of all the frames."""

import io
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from kvtrack.errors import InputError
from kvtrack.geometry import centred_panel
from kvtrack.whole_file import write_whole
from kvtrack_drivers.images.conventions import PANEL_NAMES
from kvtrack_drivers.images.header import Header
from kvtrack_drivers.scans.stored_frame import StoredFrame
from kvtrack_tools.commissioning.scan_summary import Survey, angle_text, pixels_of
from kvtrack_tools.reports.new_files import next_free
from kvtrack_tools.reports.page import AXIS_COLOURS, new_figure

_IN_FIELD_LOG = 0.7


def save_picture(survey: Survey, path: Path | None) -> Path:
    if path is None:
        path = next_free(Path("inspect.png"))
    elif path.exists():
        raise InputError(path, "already exists; choose another name or remove it")
    sources, with_angles = survey.sources, sum(header.angle_deg is not None for _, header in survey.readable) > 1
    widths = [7.0 if len(sources) == 1 else 5.5] * len(sources) + [4.5] * with_angles
    figure = new_figure(sum(widths), 6.0)
    grid = figure.add_gridspec(1, len(widths), width_ratios=widths)
    for k, source in enumerate(sources):
        frames = survey.of(source)
        _draw_frame(figure.add_subplot(grid[k]), *frames[len(frames) // 2])
    if with_angles:
        _draw_angles(figure.add_subplot(grid[-1]), survey)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=120)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, png.getvalue())
    return path


def _draw_angles(axes: Axes, survey: Survey) -> None:
    for source, colour in zip(survey.sources, (AXIS_COLOURS["LR"], AXIS_COLOURS["AP"]), strict=False):
        angles = [
            (k, round(frame.header.angle_deg, 1) % 360.0)
            for k, frame in enumerate(survey.index.frames, 1)
            if frame.source == source and frame.header and frame.header.angle_deg is not None
        ]
        axes.plot(*np.reshape(angles, (-1, 2)).T, ".", color=colour, label=f"{PANEL_NAMES[source]} source")
    axes.set(xlabel="Frame, in time order", ylabel="Angle, degrees", ylim=(-5, 365), yticks=range(0, 361, 45))
    axes.legend()
    axes.grid(alpha=0.3)


def _draw_frame(axes: Axes, frame: StoredFrame, header: Header) -> None:
    brightness = np.log(pixels_of(frame, header).clip(1))
    low, high = np.percentile(brightness, (0.1, 99.9))
    if header.source == "mv":  # a marker takes a few percent from the beam, so the greys are spent inside the field
        low = np.percentile(brightness[brightness > high - _IN_FIELD_LOG], 5)
    axes.imshow(brightness, cmap="gray", vmin=low, vmax=high)
    if header.pitch_mm and header.offset_known:
        panel = centred_panel(header.columns, header.rows, header.pitch_mm, header.offset_u_mm, header.offset_v_mm)
        cross = {"color": AXIS_COLOURS["AP"], "markersize": 18, "label": "isocentre"}
        axes.plot(panel.isocentre_column, panel.isocentre_row, "+", **cross)  # type: ignore[arg-type]
        axes.legend(loc="upper right", markerscale=0.6)
    facing = "as stored; site settings are missing" if header.unset else "gantry end at the top, markers dark"
    axes.set(title=f"Middle frame, {angle_text(header)}\n{facing}", xlabel="Column", ylabel="Row")
