"""Each rod's centre-to-end vector in the couch's axes, learned by a Kalman filter: its projection is linear in it."""

import math

from kvtrack.geometry import Floats
from kvtrack.jit import kernel
from kvtrack.kernel_state import Many
from kvtrack.markers.joint.state import Target, Track

_VECTOR = 3  # the row after the covariance
_WANDER_PER_S = 0.04**2  # as a share of its length, squared
_LENGTH_ERROR, _LENGTH_ERROR_MM = 0.2, 0.2
_SHAPE_ERROR = 0.04  # as a share of its length: a rod's shadow is not quite the shape that is fitted


@kernel
def forget_axis(axis: Floats, half_axis_mm: float) -> None:
    for i in range(4):
        for j in range(3):
            axis[i, j] = half_axis_mm**2 / 2 if i == j else 0.0


@kernel
def age_axis(axis: Floats, half_axis_mm: float, elapsed_s: float) -> None:
    for i in range(3):
        axis[i, i] += _WANDER_PER_S * half_axis_mm**2 * elapsed_s


@kernel
def project_axis(track: Track, target: Target) -> None:
    axis = track.axis
    track.expected_half_column = track.scale * _row_along(axis, _VECTOR, target.right)
    track.expected_half_row = -track.scale * _row_along(axis, _VECTOR, target.up)
    track.half_variance = track.scale**2 * max(_variance_along(axis, target.right), _variance_along(axis, target.up))


@kernel
def learn_axis(track: Track, target: Target) -> None:
    # A rod looks the same from either end.
    same_way = track.half_column * track.expected_half_column + track.half_row * track.expected_half_row >= 0
    to_mm = (1 if same_way else -1) / track.scale
    track.bow *= 1 if same_way else -1
    variance = track.fitted_half_variance / track.scale**2 + (_SHAPE_ERROR * track.half_axis_mm) ** 2 + 0.05**2
    _update(track.axis, target.right, to_mm * track.half_column, variance)
    _update(track.axis, target.up, -to_mm * track.half_row, variance)


@kernel
def have_planned_lengths(tracks: Many[Track]) -> bool:
    """Whether most of the markers now seen are as long as the plan says."""
    votes = 0
    for k in range(len(tracks)):
        if tracks[k].found:
            votes += 1 if has_planned_length(tracks[k]) else -1
    return votes > 0


@kernel
def has_planned_length(track: Track) -> bool:
    """A coil may have curled a little."""
    axis, allowed_mm = track.axis, _LENGTH_ERROR * track.half_axis_mm + _LENGTH_ERROR_MM
    known_mm2 = axis[_VECTOR, 0] ** 2 + axis[_VECTOR, 1] ** 2 + axis[_VECTOR, 2] ** 2
    unknown_mm2 = 2 * (axis[0, 0] + axis[1, 1] + axis[2, 2])  # one view cannot tell a short rod from a tilted one
    shortest_mm = track.half_axis_mm - allowed_mm * (2 if track.flexible else 1)
    return math.sqrt(known_mm2) <= track.half_axis_mm + allowed_mm and math.sqrt(known_mm2 + unknown_mm2) >= shortest_mm


@kernel
def _row_along(axis: Floats, row: int, direction: Floats) -> float:
    return float(axis[row, 0] * direction[0] + axis[row, 1] * direction[1] + axis[row, 2] * direction[2])


@kernel
def _variance_along(axis: Floats, direction: Floats) -> float:
    total = 0.0
    for i in range(3):
        total += direction[i] * _row_along(axis, i, direction)
    return total


@kernel
def _update(axis: Floats, direction: Floats, measured_mm: float, variance: float) -> None:
    cross = _row_along(axis, 0, direction), _row_along(axis, 1, direction), _row_along(axis, 2, direction)
    total = cross[0] * direction[0] + cross[1] * direction[1] + cross[2] * direction[2] + variance
    surprise = measured_mm - _row_along(axis, _VECTOR, direction)
    for i in range(3):
        axis[_VECTOR, i] += cross[i] * surprise / total
        for j in range(3):
            axis[i, j] -= cross[i] * cross[j] / total
