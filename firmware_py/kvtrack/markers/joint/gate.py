"""Where each marker should lie among the others, and the χ² gate on that.

The places and their joint covariance are the belief's. The shift that all markers share is measured afresh in each
frame. Measurement 2k is marker k's place across the beam and 2k + 1 its SI, in mm at the marker.
"""

import math

import numpy as np

from kvtrack.geometry import Floats, Panel, Vector, View, magnification, project, to_beam_axes, to_pixel, to_room_axes
from kvtrack.jit import kernel
from kvtrack.kernel_state import Many
from kvtrack.markers.joint.state import Track

STRAIN = 0.05
"""The usual share of a step by which a marker strays from the others."""
_TURN_PER_MM, _LONGEST_TURNING_MM = math.radians(0.4), 8.0
_NEWCOMER_GATE, _GATE, _FAMILIAR_GATE = 11.0, 16.0, 40.0  # χ² with two degrees of freedom
_FAMILIAR_S = 0.5
_JITTER_MM2 = 0.12**2
_DEPTH_MM2 = 6.0**2


@kernel
def place_markers(
    tracks: Many[Track],
    places_mm: Floats,
    planned_mm: Floats,
    position_mm: Vector,
    shift_mm: Vector,
    view: View,
    panel: Panel,
) -> None:
    """Each marker's expected and planned pixel, were the target at `shift_mm` in place of `position_mm`."""
    dx, dy, dz = shift_mm[0] - position_mm[0], shift_mm[1] - position_mm[1], shift_mm[2] - position_mm[2]
    for k in range(len(tracks)):
        track = tracks[k]
        x, y, z = planned_mm[k, 0] + shift_mm[0], planned_mm[k, 1] + shift_mm[1], planned_mm[k, 2] + shift_mm[2]
        u, v = project(x, y, z, view)
        track.planned_column, track.planned_row = to_pixel(u, v, panel)
        x, y, z = places_mm[k, 0] + dx, places_mm[k, 1] + dy, places_mm[k, 2] + dz
        u, v = project(x, y, z, view)
        track.expected_column, track.expected_row = to_pixel(u, v, panel)
        track.scale = magnification(to_beam_axes(x, z, view)[1], view) / panel.pitch_mm
        track.slope_across, track.slope_up = u / view.sdd_mm, v / view.sdd_mm
        track.radial_mm = math.hypot(planned_mm[k, 0], planned_mm[k, 2])


@kernel
def fill_table(
    table: Floats, tracks: Many[Track], places_mm2: Floats, view: View, step_mm: float, shift_mm: float
) -> None:
    """The covariance of the expected places, which may all be out by `shift_mm` together.

    A step of `step_mm` that the belief did not expect may have strained and turned the tissue.
    """
    right_x, right_z = to_room_axes(1.0, 0.0, view)
    directions = (right_x, 0.0, right_z), (0.0, 1.0, 0.0)
    own_mm2 = _JITTER_MM2 + (STRAIN * step_mm) ** 2
    turn = (_TURN_PER_MM * min(step_mm, _LONGEST_TURNING_MM) * view.sad_mm) ** 2
    for i in range(2 * len(tracks)):
        for j in range(i + 1):
            first, second, a, b = tracks[i // 2], tracks[j // 2], 3 * (i // 2), 3 * (j // 2)
            total = shift_mm**2 * (i % 2 == j % 2) + own_mm2 * (i == j)
            for p in range(3):
                for q in range(3):
                    total += directions[i % 2][p] * places_mm2[a + p, b + q] * directions[j % 2][q]
            total += _DEPTH_MM2 * _slope(first, i % 2) * _slope(second, j % 2)
            total += turn * _slope(first, 1 - i % 2) * _slope(second, 1 - j % 2) * (1 if i % 2 == j % 2 else -1)
            table[i, j] = table[j, i] = total


@kernel
def _slope(track: Track, up: int) -> float:
    return float(track.slope_up if up else track.slope_across)


@kernel
def gate(table: Floats, tracks: Many[Track]) -> None:
    """Takes `found` from each marker that lies too far from where the others put it, and sets every marker's prior.

    The table is given a border of innovations. Sweeping it on the found markers leaves −S⁻¹ in their block and S⁻¹ν in
    their border, which give each one's leave-one-out error. The others get their covariance, and their innovation,
    given the found.
    """
    border = 2 * len(tracks)
    for k in range(len(tracks)):
        track = tracks[k]
        across = (track.column - track.expected_column) / track.scale if track.found else 0.0
        up = (track.expected_row - track.row) / track.scale if track.found else 0.0
        for i in range(2 * k, 2 * k + 2):
            table[i, border] = table[border, i] = up if i % 2 else across
            table[i, i] += track.variance / track.scale**2 if track.found else 0.0
        track.prior_column, track.prior_row = (
            track.expected_column + across * track.scale,
            track.expected_row - up * track.scale,
        )
    for i in range(border):
        if tracks[i // 2].found:
            _sweep(table, border + 1, i, 1.0)
    for _ in range(len(tracks)):
        worst = _worst(table, tracks)
        if worst < 0:
            break
        tracks[worst].found = False
        for i in range(2 * worst, 2 * worst + 2):
            _sweep(table, border + 1, i, -1.0)
    for k in range(len(tracks)):
        track = tracks[k]
        across, up, variance = _against_others(table, border, k, track.found)
        track.prior_column -= across * track.scale
        track.prior_row += up * track.scale
        track.prior_variance = variance * track.scale**2


@kernel
def _sweep(table: Floats, size: int, pivot: int, direction: float) -> None:
    inverse = 1 / table[pivot, pivot]
    for i in range(size):
        if i != pivot:
            factor = table[i, pivot] * inverse
            for j in range(size):
                table[i, j] -= factor * table[pivot, j]
            table[i, pivot] = direction * factor
    for j in range(size):
        table[pivot, j] *= direction * inverse
    table[pivot, pivot] = -inverse


@kernel
def _against_others(table: Floats, border: int, k: int, swept: bool | np.bool_) -> tuple[float, float, float]:
    """Marker k's error across and up, against where the other found markers put it, and the larger variance."""
    a, b, c = table[2 * k, 2 * k], table[2 * k, 2 * k + 1], table[2 * k + 1, 2 * k + 1]
    across, up = table[2 * k, border], table[2 * k + 1, border]
    if not swept:
        return across, up, max(a, c)
    determinant = a * c - b * b
    return (b * up - c * across) / determinant, (b * across - a * up) / determinant, -min(a, c) / determinant


@kernel
def _chi_square(table: Floats, border: int, k: int) -> float:
    across, up, _ = _against_others(
        table, border, k, np.bool_(True)
    )  # a plain True would be compiled as a second version
    return float(across * table[2 * k, border] + up * table[2 * k + 1, border])


@kernel
def _worst(table: Floats, tracks: Many[Track]) -> int:
    """The marker furthest outside its gate, or −1."""
    worst, most = -1, 0.0
    for k in range(len(tracks)):
        track = tracks[k]
        if track.found:
            # A clear marker that has only just been seen is hardly a stranger: the tissue has moved.
            recent = track.usual_contrast > 0 and track.unseen_s < _FAMILIAR_S and track.blob_strength > 5
            familiar = recent or track.unmistakable
            excess = _chi_square(table, 2 * len(tracks), k) / (
                _FAMILIAR_GATE if familiar else _GATE if track.usual_contrast > 0 else _NEWCOMER_GATE
            )
            # Two that disagree are equally far out, so the blame goes to the one whose shadow has fitted worse.
            blame = excess * (1 + 2 / (track.strength + 5))
            if excess > 1 and blame > most:
                worst, most = k, blame
    return worst
