"""The extended Kalman filter that turns several markers' sightings into one ray.

Marker k lies at  c + R(ω) o_k:  c is the centroid, found afresh in each frame; o_k is the marker's offset from it,
which is a slowly changing part + strain × (SI − mean SI); and the rotation is  ω = set-up + gain × (SI − mean SI) +
wobble.  A sighting (u, v) gives two equations that are linear in the marker's place:

    across + depth u / SDD = u SAD / SDD          Y + depth v / SDD = v SAD / SDD

Their residuals r have the covariance S = H P Hᵀ + noise, and W = S⁻¹.
"""

import math

from kvtrack.geometry import Floats, Vector, View, back_project, to_beam_axes, to_room_axes
from kvtrack.jit import kernel
from kvtrack.motion.layout.outliers import leave_out_wrong, weigh_down_doubtful, weigh_residuals
from kvtrack.motion.layout.state import ACROSS, ASSUMED, DEPTH, GAIN, OFFSETS, SETUP, SI, WOBBLE, Layout
from kvtrack.motion.matrices import dot, invert, times, times_transposed

FREE_MM2 = 100.0**2
LONGEST_STEP_S = 120.0
MOST_SURPRISE = 6.0
NOISE_RANGE_MM2 = (0.03**2, 0.8**2)
WOBBLE_RANGE_RAD2 = (math.radians(0.05) ** 2, math.radians(4.0) ** 2)


@kernel
def state_count(state: Layout) -> int:
    return OFFSETS + 6 * state.markers


@kernel
def offset_mm(state: Layout, marker: int, si_mm: float) -> Vector:
    """From the centroid, before the rotation, when SI is this far from its mean."""
    values, first = state.prior, OFFSETS + 3 * marker
    gain = first + 3 * state.markers
    return (
        values[first] + values[gain] * si_mm,
        values[first + 1] + values[gain + 1] * si_mm,
        values[first + 2] + values[gain + 2] * si_mm,
    )


@kernel
def step_to(state: Layout, time_s: float) -> tuple[float, float]:
    """The seconds since the last frame, and the share of the wobble that is left after them."""
    step_s = min(time_s - state.time_s, LONGEST_STEP_S) if time_s > state.time_s else 0.0
    return step_s, math.exp(-step_s / ASSUMED.wobble_s)


@kernel
def advance(state: Layout, time_s: float) -> None:
    """Lets time pass. A frame that comes out of order is taken as of the one before."""
    size, (step_s, kept) = state_count(state), step_to(state, time_s)
    state.step_s, state.time_s = step_s, state.time_s if time_s < state.time_s else time_s
    for axis in range(3):
        state.prior[WOBBLE + axis] *= kept
        for i in range(size):
            state.covariance[WOBBLE + axis, i] *= kept
            state.covariance[i, WOBBLE + axis] *= kept
        state.covariance[SETUP + axis, SETUP + axis] += ASSUMED.setup_drift_rad2_per_s * step_s
        state.covariance[WOBBLE + axis, WOBBLE + axis] += state.wobble_rad2 * (1 - kept * kept)
    for i in range(3 * state.markers):
        for j in range(3 * state.markers):
            state.covariance[OFFSETS + i, OFFSETS + j] += ASSUMED.offset_drift_mm2_per_s * step_s * state.freedom[i, j]


@kernel
def free_centroid(state: Layout, depth_mm2: float) -> None:
    """Each frame finds the centroid afresh. `depth_mm2` is how far off in depth it may be from where it is expected."""
    for axis in range(3):
        for i in range(state_count(state)):
            state.covariance[axis, i] = state.covariance[i, axis] = 0.0
        state.covariance[axis, axis] = ASSUMED.least_depth_mm**2 + depth_mm2 if axis == DEPTH else FREE_MM2


@kernel
def angles_rad(values: Floats, si_mm: float, wobble_kept: float) -> Vector:
    return (
        values[SETUP] + values[GAIN] * si_mm + wobble_kept * values[WOBBLE],
        values[SETUP + 1] + values[GAIN + 1] * si_mm + wobble_kept * values[WOBBLE + 1],
        values[SETUP + 2] + values[GAIN + 2] * si_mm + wobble_kept * values[WOBBLE + 2],
    )


@kernel
def strain_mm(state: Layout) -> float:
    excursion = state.excursion_mm[0], state.excursion_mm[1], state.excursion_mm[2]
    return ASSUMED.strain * math.sqrt(dot(excursion, excursion))


@kernel
def turned(point: Vector, angles: Vector) -> Vector:
    """About X, then Y, then Z."""
    x, y, z = point
    y, z = y * math.cos(angles[0]) - z * math.sin(angles[0]), z * math.cos(angles[0]) + y * math.sin(angles[0])
    z, x = z * math.cos(angles[1]) - x * math.sin(angles[1]), x * math.cos(angles[1]) + z * math.sin(angles[1])
    x, y = x * math.cos(angles[2]) - y * math.sin(angles[2]), y * math.cos(angles[2]) + x * math.sin(angles[2])
    return x, y, z


@kernel
def excursion_mm(state: Layout, position_mm: Vector) -> Vector:
    """How far the centroid is from its mean place, which the rotation and the strain depend on."""
    (x, y, z), mean = times_transposed(state.couch, position_mm), state.mean_place_mm
    return (0.0, 0.0, 0.0) if math.isnan(mean[0]) else (x - mean[0], y - mean[1], z - mean[2])


@kernel
def _rough_si_mm(state: Layout, uv_mm: Floats, view: View, centroid: Vector) -> float:
    total, seen = 0.0, 0
    for marker in range(state.markers):
        if state.weights[marker]:
            first = OFFSETS + 3 * marker
            x, y, z = times(state.couch, (state.prior[first], state.prior[first + 1], state.prior[first + 2]))
            depth = to_beam_axes(centroid[0] + x, centroid[2] + z, view)[1]
            total, seen = total + back_project(uv_mm[marker, 0], uv_mm[marker, 1], depth, view)[1] - y, seen + 1
    return total / seen


@kernel
def write_equations(state: Layout, uv_mm: Floats, sigma_mm: Floats, view: View, expected_mm: Vector) -> None:
    """Fills in H and r: two rows for each marker that has weight."""
    size = state_count(state)
    centre = times(state.couch, (state.centre_mm[0], state.centre_mm[1], state.centre_mm[2]))
    centroid = centre[0] + expected_mm[0], centre[1] + expected_mm[1], centre[2] + expected_mm[2]
    roughly = expected_mm[0], _rough_si_mm(state, uv_mm, view, centroid) - centre[1], expected_mm[2]
    if math.isnan(state.mean_place_mm[0]):
        state.mean_place_mm[0], state.mean_place_mm[1], state.mean_place_mm[2] = times_transposed(state.couch, roughly)
    state.excursion_mm[0], state.excursion_mm[1], state.excursion_mm[2] = excursion_mm(state, roughly)
    for i in range(size):
        state.posterior[i] = state.prior[i]
    angles = angles_rad(state.prior, state.excursion_mm[1], 1.0)
    turned_axes = turned((1.0, 0.0, 0.0), angles), turned((0.0, 1.0, 0.0), angles), turned((0.0, 0.0, 1.0), angles)
    hinges = turned_axes[0], (-math.sin(angles[2]), math.cos(angles[2]), 0.0), (0.0, 0.0, 1.0)
    state.rows = 0
    for marker in range(state.markers):
        if not state.weights[marker]:
            continue
        first = OFFSETS + 3 * marker
        x, y, z = offset = turned(offset_mm(state, marker, state.excursion_mm[1]), angles)
        own_mm = sigma_mm[marker] * view.sad_mm / view.sdd_mm
        for side in (ACROSS, SI):
            row, lean = state.rows, uv_mm[marker, side] / view.sdd_mm
            normal_x, normal_z = to_room_axes(1.0 - side, lean, view)
            in_room = normal_x, float(side), normal_z
            a, b, c = normal = times_transposed(state.couch, in_room)
            lever = y * c - z * b, z * a - x * c, x * b - y * a
            for i in range(size):
                state.jacobian[row, i] = 0.0
            state.jacobian[row, side], state.jacobian[row, DEPTH] = 1.0, lean
            for axis in range(3):
                state.jacobian[row, SETUP + axis] = state.jacobian[row, WOBBLE + axis] = dot(hinges[axis], lever)
                state.jacobian[row, GAIN + axis] = state.jacobian[row, SETUP + axis] * state.excursion_mm[1]
                state.jacobian[row, first + axis] = along = dot(turned_axes[axis], normal)
                state.jacobian[row, first + axis + 3 * state.markers] = along * state.excursion_mm[1]
            state.residual[row] = lean * view.sad_mm - dot(in_room, centroid) - dot(normal, offset)
            state.marker_of_row[row], state.weight[row], state.doubt[row] = marker, state.weights[marker], 0.0
            state.own_mm2[row] = own_mm**2 if own_mm > 0 else 0.0
            state.rows += 1


@kernel
def weigh_equations(state: Layout) -> None:
    """Fills in H P, and W."""
    size = state_count(state)
    for row in range(state.rows):
        for j in range(size):
            state.spread[row, j] = 0.0
        for i in range(size):
            slope = state.jacobian[row, i]
            if slope != 0:
                for j in range(size):
                    state.spread[row, j] += slope * state.covariance[i, j]
        for other in range(row + 1):
            total = state.noise_mm2[state.beam] / state.weight[row] + state.own_mm2[row] if other == row else 0.0
            for j in range(size):
                total += state.spread[row, j] * state.jacobian[other, j]
            state.precision[row, other] = state.precision[other, row] = total
    invert(state.precision, state.rows)


@kernel
def _measure_surprise(state: Layout) -> None:
    """The likelihood rises with a variance while more is found along its direction than is expected."""
    found = expected = turn_found = turn_expected = 1e-9
    for row in range(state.rows):
        found += state.weighted[row] ** 2 / state.weight[row]
        expected += state.precision[row, row] / state.weight[row]
        for other in range(state.rows):
            for i in range(WOBBLE, WOBBLE + 3):
                both = state.jacobian[row, i] * state.jacobian[other, i]
                turn_found += both * state.weighted[row] * state.weighted[other]
                turn_expected += both * state.precision[row, other]
    state.noise_surprise, state.wobble_surprise = found / expected, turn_found / turn_expected


@kernel
def _measure_spacing(state: Layout) -> None:
    """The depth that the magnification alone suggests. It says less when the markers also misfit in other ways."""
    pull = stiffness = misfit = 0.0
    for row in range(state.rows):
        pull += state.jacobian[row, DEPTH] * state.weighted[row]
        misfit += state.residual[row] * state.weighted[row]
        for other in range(state.rows):
            stiffness += state.jacobian[row, DEPTH] * state.precision[row, other] * state.jacobian[other, DEPTH]
    state.spacing_mm, state.spacing_mm2 = 0.0, FREE_MM2
    if state.kept > 1 and stiffness > 0:
        otherwise = max((misfit - pull * pull / stiffness) / (2 * state.kept - 3), 1.0)
        state.spacing_mm = pull / stiffness
        state.spacing_mm2 = otherwise * max(1 / stiffness - state.covariance[DEPTH, DEPTH], 1e-2)


@kernel
def solve(state: Layout) -> None:
    """Leaves out wrong markers, weighs down doubtful ones and fills in the posterior."""
    weigh_residuals(state)
    state.kept = leave_out_wrong(state, strain_mm(state))
    _measure_surprise(state)
    _measure_spacing(state)
    if state.kept > 2:  # of two, neither can outvote the other
        weigh_down_doubtful(state)
    for row in range(state.rows):
        for i in range(state_count(state)):
            state.posterior[i] += state.spread[row, i] * state.weighted[row]
    for i in range(GAIN):
        _downdate(state, i)


@kernel
def _downdate(state: Layout, i: int) -> None:
    """Fills in row i of  P − (H P)ᵀ W (H P),  up to the diagonal."""
    for j in range(i + 1):
        state.posterior_covariance[i, j] = state.covariance[i, j]
    for row in range(state.rows):
        gain = 0.0
        for other in range(state.rows):
            gain += state.precision[row, other] * state.spread[other, i]
        for j in range(i + 1):
            state.posterior_covariance[i, j] -= gain * state.spread[row, j]


@kernel
def _adapted(variance: float, surprise: float, limits: tuple[float, float]) -> float:
    return min(max(variance * (1 + ASSUMED.adaptation * (min(surprise, MOST_SURPRISE) - 1)), limits[0]), limits[1])


@kernel
def learn(state: Layout) -> None:
    """Takes in the newest frame."""
    size = state_count(state)
    if state.kept > 1:
        state.noise_mm2[state.beam] = _adapted(state.noise_mm2[state.beam], state.noise_surprise, NOISE_RANGE_MM2)
        state.wobble_rad2 = _adapted(state.wobble_rad2, state.wobble_surprise, WOBBLE_RANGE_RAD2)
    for axis in range(3):
        state.mean_place_mm[axis] += state.excursion_mm[axis] * min(state.step_s, 1.0) / ASSUMED.mean_place_s
    for i in range(SETUP, size):
        state.prior[i] = state.posterior[i]
        _downdate(state, i)
        for j in range(i + 1):
            state.covariance[i, j] = state.covariance[j, i] = state.posterior_covariance[i, j]
