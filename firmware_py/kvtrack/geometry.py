"""The imager's geometry in IEC 61217 fixed axes: millimetres, origin at the isocentre.

With θ the angle of the source, a point (X, Y, Z) falls on the panel at

    m = SDD / (SAD − X sin θ − Z cos θ)      u = m (X cos θ − Z sin θ)      v = m Y

measured from where the isocentre projects. Columns grow with u and rows with −v.

The functions take numbers or arrays, and kernels may call them (see `kvtrack.jit`).
"""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Vector = tuple[float, float, float]
Floats = NDArray[np.float64]
Mm = TypeVar("Mm", float, Floats)


class View(NamedTuple):
    """Where the source and the panel stood for one frame. Always floats, so that kernels compile once."""

    angle_deg: float
    """Of the source: the kV tube's, or the MV gantry's for a portal frame."""
    sad_mm: float
    sdd_mm: float


class Panel(NamedTuple):
    """One frame's pixel grid. Half-fan offset and flex both move the isocentre's pixel, which may be off the panel."""

    pitch_mm: float
    isocentre_column: float
    isocentre_row: float


def centred_panel(
    columns: int, rows: int, pitch_mm: float, offset_u_mm: float = 0.0, offset_v_mm: float = 0.0
) -> Panel:
    """The grid of a panel whose middle lies at (offset_u_mm, offset_v_mm) from the isocentre's projection."""
    return Panel(float(pitch_mm), (columns - 1) / 2 - offset_u_mm / pitch_mm, (rows - 1) / 2 + offset_v_mm / pitch_mm)


def to_beam_axes(x: Mm, z: Mm, view: View) -> tuple[Mm, Mm]:
    """Room X and Z as (across the beam, towards the source). Y is common to both."""
    angle = np.radians(view.angle_deg)
    sin, cos = np.sin(angle), np.cos(angle)
    return x * cos - z * sin, x * sin + z * cos


def to_room_axes(across: Mm, depth: Mm, view: View) -> tuple[Mm, Mm]:
    """The inverse of `to_beam_axes`: (X, Z)."""
    angle = np.radians(view.angle_deg)
    sin, cos = np.sin(angle), np.cos(angle)
    return across * cos + depth * sin, depth * cos - across * sin


def magnification(depth: Mm, view: View) -> Mm:
    """Panel millimetres for each millimetre at `depth` towards the source from the isocentre."""
    return view.sdd_mm / (view.sad_mm - depth)


def project(x: Mm, y: Mm, z: Mm, view: View) -> tuple[Mm, Mm]:
    """A room point's (u, v) on the panel."""
    across, depth = to_beam_axes(x, z, view)
    scale = magnification(depth, view)
    return scale * across, scale * y


def back_project(u: Mm, v: Mm, depth: Mm, view: View) -> tuple[Mm, Mm, Mm]:
    """The room point on the ray through (u, v) that lies `depth` towards the source from the isocentre."""
    scale = magnification(depth, view)
    x, z = to_room_axes(u / scale, depth, view)
    return x, v / scale, z


def to_pixel(u: Mm, v: Mm, panel: Panel) -> tuple[Mm, Mm]:
    """(column, row); (0, 0) is the centre of the first stored pixel."""
    return panel.isocentre_column + u / panel.pitch_mm, panel.isocentre_row - v / panel.pitch_mm


def from_pixel(column: Mm, row: Mm, panel: Panel) -> tuple[Mm, Mm]:
    """(u, v) of a pixel position."""
    return (column - panel.isocentre_column) * panel.pitch_mm, (panel.isocentre_row - row) * panel.pitch_mm


def turn_deg(from_deg: Mm, to_deg: Mm) -> Mm:
    """The shortest signed turn between two angles, in [−180, 180)."""
    return (to_deg - from_deg + 180.0) % 360.0 - 180.0


def between_lines_deg(from_deg: Mm, to_deg: Mm) -> Mm:
    """The signed angle between two lines of sight, in [−90, 90). The opposite view shows nothing new."""
    return turn_deg(2 * from_deg, 2 * to_deg) / 2


def rotation_matrix(angles_deg: Vector) -> Floats:
    """Right-handed about X, then Y, then Z."""
    matrix = np.eye(3)
    for axis, angle in enumerate(np.radians(angles_deg)):
        i, j = (axis + 1) % 3, (axis + 2) % 3
        matrix[[i, j]] = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) @ matrix[[i, j]]
    return matrix


def to_couch_axes(vector: Vector, couch_deg: float) -> Vector:
    """A vector in room axes, in the axes that have turned with the couch."""
    if not couch_deg:
        return vector
    x, y, z = (vector @ rotation_matrix((0.0, 0.0, couch_deg))).tolist()
    return x, y, z


KERNEL_FUNCTIONS = (
    to_beam_axes,
    to_room_axes,
    magnification,
    project,
    back_project,
    to_pixel,
    from_pixel,
    turn_deg,
    between_lines_deg,
)
