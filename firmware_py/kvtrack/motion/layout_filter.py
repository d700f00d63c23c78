"""The extended Kalman filter that turns several markers' sightings into one ray.

Marker k lies at  c + R(ω) o_k:  c is the centroid, found afresh in each frame; o_k is the marker's offset from it,
which changes only slowly; and the rotation is  ω = set-up + gain × (SI − mean SI) + wobble.  A sighting (u, v) gives
two equations that are linear in the marker's place:

    across + depth u / SDD = u SAD / SDD          Y + depth v / SDD = v SAD / SDD

Their residuals r have the covariance S = H P Hᵀ + noise, and W = S⁻¹.
"""

import math

from kvtrack.geometry import Floats, Vector, View, back_project, to_beam_axes, to_room_axes
from kvtrack.jit import kernel
from kvtrack.kernel_state import Record, record_type
from kvtrack.motion.matrices import dot, invert
from kvtrack.motion.outliers import leave_out_wrong, weigh_down_doubtful, weigh_residuals
from kvtrack.plan import MAX_MARKERS

# Where each part starts in the state. The centroid is in beam axes, from the last estimate; angles are in radians.
ACROSS, SI, DEPTH, SETUP, GAIN, WOBBLE, OFFSETS = 0, 1, 2, 3, 6, 9, 12
_STATES, _ROWS = OFFSETS + 3 * MAX_MARKERS, 2 * MAX_MARKERS

FREE_MM2 = 100.0**2
SETUP_DRIFT_RAD2_PER_S = math.radians(0.1) ** 2
OFFSET_DRIFT_MM2_PER_S = 0.02**2
WOBBLE_S = 2.0
MEAN_PLACE_S = 20.0
LONGEST_STEP_S = 120.0
ADAPTATION, MOST_SURPRISE = 0.03, 6.0
NOISE_RANGE_MM2 = (0.03**2, 0.8**2)
WOBBLE_RANGE_RAD2 = (math.radians(0.05) ** 2, math.radians(4.0) ** 2)
STRAIN = 0.06
"""Tissue is not rigid: a marker may stray by this share of the centroid's distance from its mean place."""

LAYOUT = record_type(
    markers=int,
    planned=bool,
    time_s=float,
    centre_mm=(3,),  # the planned centroid
    mean_place_mm=(3,),
    planned_mm=(3 * MAX_MARKERS,),  # the offsets as planned
    freedom=(3 * MAX_MARKERS, 3 * MAX_MARKERS),  # projects onto changes of shape
    prior=(_STATES,),
    covariance=(_STATES, _STATES),
    noise_mm2=float,
    wobble_rad2=float,
    # The rest describes the newest frame, which `learn` takes in only if it is accepted.
    rows=int,
    kept=int,  # markers
    noise_surprise=float,
    wobble_surprise=float,
    marker_of_row=(_ROWS,),
    weight=(_ROWS,),
    doubt=(_ROWS,),  # extra variance; infinite once the marker is left out
    jacobian=(_ROWS, _STATES),
    spread=(_ROWS, _STATES),  # H P
    residual=(_ROWS,),
    weighted=(_ROWS,),  # W r
    step_s=float,
    excursion_mm=(3,),
    posterior=(_STATES,),
    posterior_covariance=(_STATES, _STATES),  # the lower triangle
)


@kernel
def advance(state: Record, time_s: float, depth_variance_mm2: float) -> None:
    """Lets time pass, and forgets the centroid."""
    size = OFFSETS + 3 * state.markers
    state.step_s = step_s = 0.0 if math.isnan(state.time_s) else min(time_s - state.time_s, LONGEST_STEP_S)
    state.time_s = time_s
    kept = math.exp(-step_s / WOBBLE_S)
    for axis in range(3):
        state.prior[axis] = 0.0
        state.prior[WOBBLE + axis] *= kept
        for i in range(size):
            state.covariance[axis, i] = state.covariance[i, axis] = 0.0
            state.covariance[WOBBLE + axis, i] *= kept
            state.covariance[i, WOBBLE + axis] *= kept
        state.covariance[axis, axis] = depth_variance_mm2 if axis == DEPTH else FREE_MM2
        state.covariance[SETUP + axis, SETUP + axis] += SETUP_DRIFT_RAD2_PER_S * step_s
        state.covariance[WOBBLE + axis, WOBBLE + axis] += state.wobble_rad2 * (1 - kept * kept)
    for i in range(size - OFFSETS):
        for j in range(size - OFFSETS):
            state.covariance[OFFSETS + i, OFFSETS + j] += OFFSET_DRIFT_MM2_PER_S * step_s * state.freedom[i, j]


@kernel
def angles_rad(state: Record) -> Vector:
    values, si_mm = state.posterior, state.excursion_mm[1]
    return (
        values[SETUP] + values[GAIN] * si_mm + values[WOBBLE],
        values[SETUP + 1] + values[GAIN + 1] * si_mm + values[WOBBLE + 1],
        values[SETUP + 2] + values[GAIN + 2] * si_mm + values[WOBBLE + 2],
    )


@kernel
def strain_mm(state: Record) -> float:
    excursion = state.excursion_mm[0], state.excursion_mm[1], state.excursion_mm[2]
    return STRAIN * math.sqrt(dot(excursion, excursion))


@kernel
def _turned(point: Vector, angles: Vector) -> Vector:
    """About X, then Y, then Z."""
    x, y, z = point
    y, z = y * math.cos(angles[0]) - z * math.sin(angles[0]), z * math.cos(angles[0]) + y * math.sin(angles[0])
    z, x = z * math.cos(angles[1]) - x * math.sin(angles[1]), x * math.cos(angles[1]) + z * math.sin(angles[1])
    x, y = x * math.cos(angles[2]) - y * math.sin(angles[2]), y * math.cos(angles[2]) + x * math.sin(angles[2])
    return x, y, z


@kernel
def _measure_excursion(state: Record, uv_mm: Floats, weights: Floats, view: View, expected_mm: Vector) -> None:
    """Roughly how far the centroid is from its mean place, which the rotation and the strain depend on."""
    centre, place = state.centre_mm, state.mean_place_mm
    depth = to_beam_axes(centre[0] + expected_mm[0], centre[2] + expected_mm[2], view)[1]
    total, seen = 0.0, 0
    for marker in range(state.markers):
        if weights[marker]:
            first = OFFSETS + 3 * marker
            offset_depth = to_beam_axes(state.prior[first], state.prior[first + 2], view)[1]
            total += back_project(uv_mm[marker, 0], uv_mm[marker, 1], depth + offset_depth, view)[1]
            total -= state.prior[first + 1]
            seen += 1
    for axis in range(3):
        now = total / seen - centre[1] if axis == 1 else expected_mm[axis]
        if math.isnan(place[axis]):
            place[axis] = now
        state.excursion_mm[axis] = now - place[axis]


@kernel
def write_equations(state: Record, uv_mm: Floats, weights: Floats, view: View, expected_mm: Vector) -> None:
    """Fills in H and r: two rows for each marker that has weight."""
    size = OFFSETS + 3 * state.markers
    _measure_excursion(state, uv_mm, weights, view, expected_mm)
    for i in range(size):
        state.posterior[i] = state.prior[i]
    angles = angles_rad(state)
    turned_axes = _turned((1.0, 0.0, 0.0), angles), _turned((0.0, 1.0, 0.0), angles), _turned((0.0, 0.0, 1.0), angles)
    hinges = turned_axes[0], (-math.sin(angles[2]), math.cos(angles[2]), 0.0), (0.0, 0.0, 1.0)
    centre = state.centre_mm
    centroid = centre[0] + expected_mm[0], centre[1] + expected_mm[1], centre[2] + expected_mm[2]
    state.rows = 0
    for marker in range(state.markers):
        if not weights[marker]:
            continue
        first = OFFSETS + 3 * marker
        x, y, z = offset = _turned((state.prior[first], state.prior[first + 1], state.prior[first + 2]), angles)
        for side in (ACROSS, SI):
            row, lean = state.rows, uv_mm[marker, side] / view.sdd_mm
            normal_x, normal_z = to_room_axes(1.0 - side, lean, view)
            normal = normal_x, float(side), normal_z
            lever = y * normal_z - z * side, z * normal_x - x * normal_z, x * side - y * normal_x
            for i in range(size):
                state.jacobian[row, i] = 0.0
            state.jacobian[row, side], state.jacobian[row, DEPTH] = 1.0, lean
            for axis in range(3):
                state.jacobian[row, SETUP + axis] = state.jacobian[row, WOBBLE + axis] = dot(hinges[axis], lever)
                state.jacobian[row, GAIN + axis] = state.jacobian[row, SETUP + axis] * state.excursion_mm[1]
                state.jacobian[row, first + axis] = dot(turned_axes[axis], normal)
            state.residual[row] = lean * view.sad_mm - dot(normal, centroid) - dot(normal, offset)
            state.marker_of_row[row], state.weight[row], state.doubt[row] = marker, weights[marker], 0.0
            state.rows += 1


@kernel
def weigh_equations(state: Record, precision: Floats) -> None:
    """Fills in H P, and W in `precision`."""
    size = OFFSETS + 3 * state.markers
    for row in range(state.rows):
        for j in range(size):
            state.spread[row, j] = 0.0
        for i in range(size):
            slope = state.jacobian[row, i]
            if slope != 0:
                for j in range(size):
                    state.spread[row, j] += slope * state.covariance[i, j]
        for other in range(row + 1):
            total = state.noise_mm2 / state.weight[row] if other == row else 0.0
            for j in range(size):
                total += state.spread[row, j] * state.jacobian[other, j]
            precision[row, other] = precision[other, row] = total
    invert(precision, state.rows)


@kernel
def _measure_surprise(state: Record, precision: Floats) -> None:
    """The likelihood rises with a variance while more is found along its direction than is expected."""
    found = expected = turn_found = turn_expected = 1e-9
    for row in range(state.rows):
        found += state.weighted[row] ** 2 / state.weight[row]
        expected += precision[row, row] / state.weight[row]
        for other in range(state.rows):
            for i in range(WOBBLE, WOBBLE + 3):
                both = state.jacobian[row, i] * state.jacobian[other, i]
                turn_found += both * state.weighted[row] * state.weighted[other]
                turn_expected += both * precision[row, other]
    state.noise_surprise, state.wobble_surprise = found / expected, turn_found / turn_expected


@kernel
def solve(state: Record, precision: Floats) -> None:
    """Leaves out wrong markers, weighs down doubtful ones and fills in the posterior."""
    weigh_residuals(state, precision)
    state.kept = leave_out_wrong(state, precision, strain_mm(state))
    _measure_surprise(state, precision)
    if state.kept > 2:  # of two, neither can outvote the other
        weigh_down_doubtful(state, precision)
    for row in range(state.rows):
        for i in range(OFFSETS + 3 * state.markers):
            state.posterior[i] += state.spread[row, i] * state.weighted[row]
    for i in range(GAIN):
        _downdate(state, precision, i)


@kernel
def _downdate(state: Record, precision: Floats, i: int) -> None:
    """Fills in row i of  P − (H P)ᵀ W (H P),  up to the diagonal."""
    for j in range(i + 1):
        state.posterior_covariance[i, j] = state.covariance[i, j]
    for row in range(state.rows):
        gain = 0.0
        for other in range(state.rows):
            gain += precision[row, other] * state.spread[other, i]
        for j in range(i + 1):
            state.posterior_covariance[i, j] -= gain * state.spread[row, j]


@kernel
def _adapted(variance: float, surprise: float, limits: tuple[float, float]) -> float:
    return min(max(variance * (1 + ADAPTATION * (min(surprise, MOST_SURPRISE) - 1)), limits[0]), limits[1])


@kernel
def learn(state: Record, precision: Floats) -> None:
    """Takes in the newest frame."""
    size = OFFSETS + 3 * state.markers
    if state.kept > 1:
        state.noise_mm2 = _adapted(state.noise_mm2, state.noise_surprise, NOISE_RANGE_MM2)
        state.wobble_rad2 = _adapted(state.wobble_rad2, state.wobble_surprise, WOBBLE_RANGE_RAD2)
    for axis in range(3):
        state.mean_place_mm[axis] += state.excursion_mm[axis] * min(state.step_s, 1.0) / MEAN_PLACE_S
    for i in range(SETUP, size):
        state.prior[i] = state.posterior[i]
        _downdate(state, precision, i)
        for j in range(i + 1):
            state.covariance[i, j] = state.covariance[j, i] = state.posterior_covariance[i, j]
