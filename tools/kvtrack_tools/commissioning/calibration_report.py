"""The printable page of each calibration step."""

from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from kvtrack_drivers.calibration.calibration_file import Check
from kvtrack_drivers.images.conventions import PANEL_NAMES, Conventions
from kvtrack_tools.commissioning.ball_scan import BallSightings
from kvtrack_tools.commissioning.flex_fit import FlexFit
from kvtrack_tools.commissioning.shift_proof import ShiftProof
from kvtrack_tools.reports.page import AXIS_COLOURS, figure_uri, new_figure, write_page

_COLOURS = {"clockwise": AXIS_COLOURS["LR"], "anticlockwise": AXIS_COLOURS["AP"]}
_AXES = ("u, across the beam", "v, towards the gantry")


def write_flex_report(path: Path, panel: Conventions, fit: FlexFit, advice: str) -> None:
    figure = new_figure(9.0, 6.0)
    grid = figure.subplots(2, 2, sharex=True, sharey="row")
    for direction, curve in fit.fits.items():
        order, colour = np.argsort(curve.angles_deg), _COLOURS[direction]
        for k in range(2):
            grid[0, k].plot(curve.angles_deg, curve.seen_mm[:, k], ".", color=colour, markersize=3, alpha=0.5)
            grid[0, k].plot(curve.angles_deg[order], curve.fitted_mm[order, k], color=colour, label=direction)
            grid[1, k].plot(curve.angles_deg, (curve.seen_mm - curve.fitted_mm)[:, k], ".", color=colour, markersize=3)
    grid[0, 0].set_ylabel("Ball and fitted flex, mm")
    if fit.fits:
        grid[0, 0].legend()
    _label(grid[0], grid[1], figure, panel)
    _write(path, "flex", fit.checks, figure if fit.fits else None, panel=panel, advice=advice, moves=[])


def write_shift_report(path: Path, panel: Conventions, ball: BallSightings, proof: ShiftProof) -> None:
    figure = new_figure(9.0, 3.5)
    row = figure.subplots(1, 2, sharey=True)
    for k in range(2):
        row[k].plot(ball.angles_deg, proof.residuals_mm[:, k], ".", color=AXIS_COLOURS["LR"], markersize=3)
    _label(row, row, figure, panel)
    axes = ("X, to the right facing the gantry", "Y, towards the gantry", "Z, up")
    moves = list(zip(axes, proof.stated_mm, proof.measured_mm, strict=True))
    _write(path, "couch shift", proof.checks, figure, panel=panel, advice=proof.advice, moves=moves)


def _label(top_row: Any, residual_row: Any, figure: Figure, panel: Conventions) -> None:
    for top, bottom, title in zip(top_row, residual_row, _AXES, strict=True):
        top.set_title(title)
        bottom.set(xlabel=f"{PANEL_NAMES[panel.source]} source angle, degrees", xlim=(0, 360), xticks=range(0, 361, 90))
    residual_row[0].set_ylabel("Residual, mm")
    for axes in figure.axes:
        axes.grid(alpha=0.3)


def _write(
    path: Path, step: str, checks: list[Check], figure: Figure | None, panel: Conventions, **values: Any
) -> None:
    write_page(
        path,
        "calibration.html",
        step=step,
        machine=f"{panel.machine}, {PANEL_NAMES[panel.source]} panel",
        checks=checks,
        passed=all(check.passed for check in checks),
        picture=figure_uri(figure) if figure else "",
        made=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        **values,
    )
