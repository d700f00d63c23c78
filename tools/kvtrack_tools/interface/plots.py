"""Figures of positions and of frames. They belong to no window: save one, or let a notebook show it."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from kvtrack.errors import InputError
from kvtrack.frame import Frame, Sightings
from kvtrack.geometry import to_pixel
from kvtrack_tools.analysis.arguments import one_or_many
from kvtrack_tools.rehearsal.controller import TIMEOUT_S
from kvtrack_tools.reports.page import AXIS_COLOURS, new_figure

OTHER_STYLES = (("black", "--"), ("#7a4fb3", ":"), ("#e69f00", "-."), ("#777777", "-"))


def plot(
    positions: pd.DataFrame, beside: pd.DataFrame | Iterable[pd.DataFrame] | Mapping[str, pd.DataFrame] | None = None
) -> Figure:
    """The three room axes against time, with each one's 95% interval, on grey while the beam is held.

    `beside` is another table to draw too, such as the truth, or several in a list, or several by their names in the
    legend. Each needs time_s, lr_mm, si_mm and ap_mm.
    """
    own = _drawable("positions", positions)
    others = {name: _drawable(f"beside, {name}", table) for name, table in _named(beside).items()}
    start_s = own["time_s"].min()
    time_s, figure = own["time_s"] - start_s, new_figure(height_in=5.5)
    for axes, (label, colour) in zip(figure.subplots(3, sharex=True), AXIS_COLOURS.items(), strict=True):
        column, half_column = f"{label.lower()}_mm", f"{label.lower()}95_mm"
        axes.plot(time_s, own[column], color=colour, linewidth=1.3, label="Tracked")
        if half_column in own:
            band = own[column] - own[half_column], own[column] + own[half_column]
            axes.fill_between(time_s, *band, color=colour, alpha=0.25, linewidth=0, label="95% interval")
        for k, (name, other) in enumerate(others.items()):
            shade, style = OTHER_STYLES[k % len(OTHER_STYLES)]
            axes.plot(other["time_s"] - start_s, other[column], style, color=shade, linewidth=0.9, label=name)
        if "beam_hold" in own:
            held = own["beam_hold"].ne(0).astype(float)
            style_of_hold = {"step": "post", "color": "#e4e4e4", "linewidth": 0, "zorder": 0, "label": "Beam held"}
            axes.fill_between(time_s, held, transform=axes.get_xaxis_transform(), **style_of_hold)
        axes.set_ylabel(f"{label}, mm")
        axes.margins(x=0)
    axes.set_xlabel("Time, s")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    return figure


def _named(beside: object) -> Mapping[str, object]:
    if beside is None or isinstance(beside, Mapping):
        return beside or {}
    tables = [beside] if hasattr(beside, "positions") else one_or_many(beside)
    return {f"Other {number}" if len(tables) > 1 else "Other": table for number, table in enumerate(tables, 1)}


def _drawable(name: str, table: object) -> pd.DataFrame:
    """Only what is vouched for, with a blank row in each pause to break the curves."""
    columns = [f"{label.lower()}_mm" for label in AXIS_COLOURS]
    table = getattr(table, "positions", table)  # all that `track`, `replay` or `read_record` returned
    if not isinstance(table, pd.DataFrame) or not {"time_s", *columns} <= set(table.columns):
        raise InputError(name, f"expected a table with the columns time_s, {', '.join(columns)}")
    try:
        table = table.astype(dict.fromkeys(["time_s", *columns], float)).dropna(subset="time_s").reset_index(drop=True)
    except (TypeError, ValueError):
        raise InputError(name, f"time_s, {', '.join(columns)} must hold numbers") from None
    if "state" in table:
        table[columns] = table[columns].where(table["state"] == "tracking")
    steps_s = table["time_s"].diff(-1).abs()
    blanks = table.loc[steps_s > max(TIMEOUT_S, 3 * steps_s.median()), ["time_s"]] + TIMEOUT_S
    return pd.concat([table, blanks]).sort_index(kind="stable")


def plot_frame(frame: Frame, sightings: Sightings | None = None) -> Figure:
    """The frame's pixels, with a numbered ring round each marker that was seen."""
    if not isinstance(frame, Frame):
        raise InputError("frame", "expected one Frame; kvtrack.frames_from gives an array of pixels its geometry")
    if not isinstance(sightings, Sightings | None):
        raise InputError("sightings", "expected the Sightings of one frame, such as a result's `sightings`")
    figure = new_figure(4.6, 4.4)
    axes = figure.subplots()
    shade = np.log(frame.pixels.clip(1))
    axes.imshow(shade, cmap="gray", clim=np.percentile(shade, [0.05, 99.5]))
    axes.set(xlabel="Column", ylabel="Row")
    for number, (u, v) in enumerate(sightings.uv_mm.tolist() if sightings else [], 1):
        column, row = to_pixel(u, v, frame.panel)
        axes.plot(column, row, "o", color="#ffd000", markersize=18, fillstyle="none")
        axes.annotate(str(number), (column, row), (11, 6), textcoords="offset points", color="#ffd000", weight="bold")
    return figure
