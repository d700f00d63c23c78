"""Motion traces as the 6-DoF robot and the HexaMotion platform take them."""

import re
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline

from kvtrack.errors import InputError
from kvtrack.geometry import Floats
from kvtrack_drivers.tables.table import Table, mostly_numbers

_HEXAMOTION_STEP_S = 0.02
_HEXAMOTION_COLUMNS = ("x", "y", "z")
_ROBOT_COLUMNS = ("time", "lr", "si", "ap", "about lr", "about si", "about ap")
_AXIS_NAMES = {"x": 0, "lr": 0, "y": 1, "si": 1, "z": 2, "ap": 2}
_MAX_POSE = 500.0


class Trace:
    def __init__(self, time_s: Floats, pose: Floats) -> None:
        self.time_s = time_s
        """(n,), rising from 0."""
        self.pose = pose
        """(n, 6): lr, si and ap in mm, then the rotations about them in degrees."""
        self.duration_s = float(time_s[-1])
        self._spline = CubicSpline(time_s, pose)

    def at(self, time_s: float | Floats) -> Floats:
        """The pose, (6,) or (times, 6), on a cubic spline. Before the start and after the end it stands still."""
        return np.asarray(self._spline(np.clip(time_s, self.time_s[0], self.duration_s)))


def read_trace(path: Path) -> Trace:
    table = Table(path, mostly_numbers, "row of 7 numbers (robot), or of 3 after the line `trajectory` (HexaMotion)")
    rows = table.rows
    hexamotion = any(re.match(r"\W*trajectory\W*$", title.lower()) for title in table.titles)
    if table.width == 3 and not hexamotion:
        raise table.refuse(rows[0], "3 numbers, but no line `trajectory` above them to mark a HexaMotion trace")
    # A robot trace may leave out its rotations.
    names = _HEXAMOTION_COLUMNS if hexamotion else _ROBOT_COLUMNS[:4] if table.width == 4 else _ROBOT_COLUMNS
    values = table.full_rows(names)
    _check_column_names(table)
    if len(rows) < 2:
        raise InputError(path, "a trace needs at least two rows")

    pose = np.zeros((len(rows), 6))
    if hexamotion:
        time_s = _HEXAMOTION_STEP_S * np.arange(len(rows), dtype=np.float64)
        pose[:, :3] = values * (-1.0, 1.0, 1.0)  # the platform's x runs to the patient's right
    else:
        time_s = values[:, 0] - values[0, 0]
        pose[:, : len(names) - 1] = values[:, 1:]
    table.check_rising(time_s)
    for k in np.flatnonzero(np.abs(pose).max(axis=1) > _MAX_POSE)[:1]:
        raise table.refuse(rows[k], f"a move of more than {_MAX_POSE:g} mm or degrees")
    return Trace(time_s, pose)


def _check_column_names(table: Table) -> None:
    """Neither format has a header, but one that was added must not contradict the format."""
    line, header = max(((k, title) for k, title in enumerate(table.titles, 1) if title.strip()), default=(0, ""))
    words = re.findall(r"[a-z]+", header.lower())
    axes = [_AXIS_NAMES[word] for word in words if word in _AXIS_NAMES][:3]
    if len(axes) == 3 and (axes != [0, 1, 2] or {"cm", "ms", "rad"} & set(words)):
        raise InputError(table.path, "the columns must be X (LR), Y (SI), Z (AP), in mm, s and degrees", f"line {line}")
