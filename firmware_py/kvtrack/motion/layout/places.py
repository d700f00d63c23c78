"""Where the layout puts each marker, and how sure that is. The trackers search by this."""

from kvtrack.geometry import Floats, Vector
from kvtrack.jit import kernel
from kvtrack.motion.layout import kalman
from kvtrack.motion.layout.state import ASSUMED, GAIN, OFFSETS, SETUP, WOBBLE, Layout
from kvtrack.motion.matrices import times


@kernel
def expect(state: Layout, time_s: float, position_mm: Vector, places_mm: Floats, places_mm2: Floats) -> None:
    """Fills in the places from the isocentre, and their covariance about the centroid, in room axes.

    The filter is left as it was, so that sightings give the same numbers whether or not their frames were searched.
    """
    step_s, kept = kalman.step_to(state, time_s)
    si_mm = kalman.excursion_mm(state, position_mm)[1]
    angles = kalman.angles_rad(state.prior, si_mm, kept)
    for marker in range(state.markers):
        x, y, z = arm = kalman.turned(kalman.offset_mm(state, marker, si_mm), angles)
        place = times(state.couch, (x + state.centre_mm[0], y + state.centre_mm[1], z + state.centre_mm[2]))
        for axis in range(3):
            places_mm[marker, axis] = place[axis] + position_mm[axis]
            for i in range(3):
                state.levers[3 * marker + axis, OFFSETS + 3 * marker + i] = state.couch[axis, i]
        _write_turning(state, marker, arm, si_mm, kept)
    turning_rad2 = ASSUMED.setup_drift_rad2_per_s * step_s + state.wobble_rad2 * (1 - kept * kept)
    for i in range(3 * state.markers):
        for k in range(SETUP, kalman.state_count(state)):
            state.lever_spread[k] = _along_lever(state, i, state.covariance[k], si_mm)
        for j in range(i + 1):
            total = _along_lever(state, j, state.lever_spread, si_mm)
            for k in range(SETUP, GAIN):
                total += turning_rad2 * state.levers[i, k] * state.levers[j, k]
            places_mm2[i, j] = places_mm2[j, i] = total
        places_mm2[i, i] += ASSUMED.offset_drift_mm2_per_s * step_s + state.noise_mm2[0]  # which is mostly strain


@kernel
def _along_lever(state: Layout, row: int, values: Floats, si_mm: float) -> float:
    total, first = 0.0, OFFSETS + row - row % 3
    for k in range(SETUP, OFFSETS):
        total += state.levers[row, k] * values[k]
    for k in range(first, first + 3):
        total += state.levers[row, k] * (values[k] + si_mm * values[k + 3 * state.markers])
    return total


@kernel
def _write_turning(state: Layout, marker: int, arm: Vector, si_mm: float, kept: float) -> None:
    x, y, z = arm
    swings = (0.0, -z, y), (z, 0.0, -x), (-y, x, 0.0)
    for about in range(3):
        swing = times(state.couch, swings[about])
        for axis in range(3):
            row = 3 * marker + axis
            state.levers[row, SETUP + about], state.levers[row, WOBBLE + about] = swing[axis], kept * swing[axis]
            state.levers[row, GAIN + about] = swing[axis] * si_mm
