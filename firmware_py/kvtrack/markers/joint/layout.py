"""Where each marker lies among the others. Tissue is not rigid, so a Kalman filter follows

    marker = plan + shared shift + offset + gain × (SI − SI at lock-on)

in which the offset starts as the plan's error and the set-up's rotation, and then drifts. The shared shift is no
term of the filter: it is measured afresh in each frame. Measurements are in mm at the marker, to the right and up.
"""

import math

import numpy as np

from kvtrack.geometry import Floats, Panel, Vector, View, magnification, project, to_beam_axes, to_pixel
from kvtrack.jit import kernel
from kvtrack.kernel_state import Many
from kvtrack.markers.joint.state import PER_MARKER, Layout, Target, Track

PLAN_ERROR_MM = 0.7
SETUP_ROTATION = math.radians(3.5)
GAIN = 0.05
"""The usual share of the target's motion by which a marker strays from the others."""
_NEWCOMER_GATE, _GATE, _FAMILIAR_GATE = 11.0, 16.0, 40.0  # χ² with two degrees of freedom
_FAMILIAR_S = 0.5
_JITTER_MM2 = 0.12**2
_SHIFT_MM2 = 3.0**2  # about the step that the blobs agreed on
_DEPTH_MM2 = 6.0**2


@kernel
def forget_marker(layout: Layout, k: int, offset_mm: float) -> None:
    """Puts one marker back at its planned place, give or take `offset_mm`."""
    for term in range(PER_MARKER * k, PER_MARKER * (k + 1)):
        layout.mean[term] = 0.0
        for other in range(len(layout.mean)):
            layout.covariance[term, other] = layout.covariance[other, term] = 0.0
        layout.covariance[term, term] = offset_mm**2 if term % PER_MARKER < 3 else GAIN**2


@kernel
def loosen(covariance: Floats, k: int, variance_mm2: float) -> None:
    for term in range(PER_MARKER * k, PER_MARKER * k + 3):
        covariance[term, term] += variance_mm2


@kernel
def allow_rotation(covariance: Floats, tracks: Many[Track], variance: float) -> None:
    """A small random rotation moves arms a and b with covariance `variance` × ((a·b) I − b aᵀ)."""
    x = y = z = 0.0
    count = len(tracks)
    for k in range(count):
        x, y, z = x + tracks[k].plan_x / count, y + tracks[k].plan_y / count, z + tracks[k].plan_z / count
    for k in range(count):
        a = tracks[k].plan_x - x, tracks[k].plan_y - y, tracks[k].plan_z - z
        for other in range(count):
            b = tracks[other].plan_x - x, tracks[other].plan_y - y, tracks[other].plan_z - z
            dot = a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
            for i in range(3):
                for j in range(3):
                    covariance[PER_MARKER * k + i, PER_MARKER * other + j] += variance * (dot * (i == j) - b[i] * a[j])


@kernel
def place_markers(target: Target, tracks: Many[Track], mean: Floats, view: View, panel: Panel) -> None:
    """Each marker's expected pixel, were the target where it was last seen."""
    lever = target.y - target.reference_y
    for k in range(len(tracks)):
        track, first = tracks[k], PER_MARKER * k
        x = track.plan_x + target.x + mean[first] + lever * mean[first + 3]
        y = track.plan_y + target.y + mean[first + 1] + lever * mean[first + 4]
        z = track.plan_z + target.z + mean[first + 2] + lever * mean[first + 5]
        u, v = project(x, y, z, view)
        track.expected_column, track.expected_row = to_pixel(u, v, panel)
        planned = project(track.plan_x + target.x, track.plan_y + target.y, track.plan_z + target.z, view)
        track.planned_column, track.planned_row = to_pixel(planned[0], planned[1], panel)
        track.scale = magnification(to_beam_axes(x, z, view)[1], view) / panel.pitch_mm
        track.slope_across, track.slope_up = u / view.sdd_mm, v / view.sdd_mm


@kernel
def fill_table(layout: Layout, tracks: Many[Track], right: Vector, lever_mm: float) -> None:
    """The covariance of the expected places. Measurement 2k is marker k's across the beam, and 2k + 1 its SI."""
    covariance, cross, table = layout.covariance, layout.cross, layout.table
    for i in range(len(cross)):
        for term in range(len(covariance)):
            cross[i, term] = _seen(covariance, term, i, right, lever_mm)
    for i in range(len(cross)):
        for j in range(len(cross)):
            shared = _DEPTH_MM2 * _slope(tracks, i) * _slope(tracks, j) + _SHIFT_MM2 * (i % 2 == j % 2)
            table[i, j] = _seen(cross, i, j, right, lever_mm) + shared + _JITTER_MM2 * (i == j)


@kernel
def _seen(terms: Floats, row: int, measurement: int, right: Vector, lever_mm: float) -> float:
    """What a row of values, one for each term, adds up to in a measurement."""
    first = PER_MARKER * (measurement // 2)
    if measurement % 2:
        return float(terms[row, first + 1] + lever_mm * terms[row, first + 4])
    x, z = (
        terms[row, first] + lever_mm * terms[row, first + 3],
        terms[row, first + 2] + lever_mm * terms[row, first + 5],
    )
    return float(right[0] * x + right[2] * z)


@kernel
def _slope(tracks: Many[Track], measurement: int) -> float:
    track = tracks[measurement // 2]
    return float(track.slope_up if measurement % 2 else track.slope_across)


@kernel
def gate(layout: Layout, tracks: Many[Track], right: Vector, lever_mm: float) -> float:
    """Takes `found` from each marker that lies too far from where the others put it, and sets every marker's prior.

    Returns the mean χ² of those that stay.

    Sweeping the table on the found markers leaves −S⁻¹ in their block and S⁻¹ν in their border, which give each one's
    leave-one-out error. The others get their covariance, and their innovation, given the found.
    """
    fill_table(layout, tracks, right, lever_mm)
    table, border = layout.table, len(layout.cross)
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
            _sweep(table, i, 1.0)
    for _ in range(len(tracks)):
        worst = _worst(table, tracks)
        if worst < 0:
            break
        tracks[worst].found = False
        for i in range(2 * worst, 2 * worst + 2):
            _sweep(table, i, -1.0)
    total = count = 0.0
    for k in range(len(tracks)):
        track = tracks[k]
        if track.found:
            total, count = total + _chi_square(table, k), count + 1
        across, up, variance = _against_others(table, k, track.found)
        track.prior_column -= across * track.scale
        track.prior_row += up * track.scale
        track.prior_variance = variance * track.scale**2
    return total / max(count, 1.0)


@kernel
def _sweep(table: Floats, pivot: int, direction: float) -> None:
    inverse = 1 / table[pivot, pivot]
    for i in range(len(table)):
        if i != pivot:
            factor = table[i, pivot] * inverse
            for j in range(len(table)):
                table[i, j] -= factor * table[pivot, j]
            table[i, pivot] = direction * factor
    for j in range(len(table)):
        table[pivot, j] *= direction * inverse
    table[pivot, pivot] = -inverse


@kernel
def _against_others(table: Floats, k: int, swept: bool | np.bool_) -> tuple[float, float, float]:
    """Marker k's error across and up, against where the other found markers put it, and the larger variance."""
    a, b, c = table[2 * k, 2 * k], table[2 * k, 2 * k + 1], table[2 * k + 1, 2 * k + 1]
    across, up = table[2 * k, len(table) - 1], table[2 * k + 1, len(table) - 1]
    if not swept:
        return across, up, max(a, c)
    determinant = a * c - b * b
    return (b * up - c * across) / determinant, (b * across - a * up) / determinant, -min(a, c) / determinant


@kernel
def _chi_square(table: Floats, k: int) -> float:
    across, up, _ = _against_others(table, k, np.bool_(True))  # a plain True would be compiled as a second version
    return float(across * table[2 * k, len(table) - 1] + up * table[2 * k + 1, len(table) - 1])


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
            excess = _chi_square(table, k) / (
                _FAMILIAR_GATE if familiar else _GATE if track.usual_contrast > 0 else _NEWCOMER_GATE
            )
            # Two that disagree are equally far out, so the blame goes to the one whose shadow has fitted worse.
            blame = excess * (1 + 2 / (track.strength + 5))
            if excess > 1 and blame > most:
                worst, most = k, blame
    return worst


@kernel
def learn_layout(layout: Layout, tracks: Many[Track]) -> tuple[float, float]:
    """The Kalman update, from a table that `gate` has swept. Returns what is left of the shared step, across and up."""
    mean, covariance, cross, table = layout
    border, across, up = len(cross), 0.0, 0.0
    for i in range(border):
        if not tracks[i // 2].found:
            continue
        across += _SHIFT_MM2 * table[i, border] * (1 - i % 2)
        up += _SHIFT_MM2 * table[i, border] * (i % 2)
        for term in range(len(mean)):
            mean[term] += cross[i, term] * table[i, border]
    for term in range(len(mean)):
        for i in range(border):
            if tracks[i // 2].found:
                gain = 0.0
                for j in range(border):
                    gain += table[i, j] * cross[j, term] if tracks[j // 2].found else 0.0
                for other in range(len(mean)):
                    covariance[term, other] += gain * cross[i, other]
    for term in range(len(mean)):  # rounding must not be left to grow into asymmetry
        for other in range(term):
            covariance[other, term] = covariance[term, other]
    return across, up
