"""The markers as one body: their centroid's ray, their rotation, and whether they lie as the plan says."""

import math
from typing import NamedTuple

from kvtrack.geometry import Floats, Vector, View, to_beam_axes
from kvtrack.jit import kernel
from kvtrack.motion.layout import kalman
from kvtrack.motion.layout.state import ACROSS, DEPTH, GAIN, OFFSETS, SETUP, SI, WOBBLE, Layout
from kvtrack.motion.layout.verification import QUORUM
from kvtrack.motion.matrices import dot, times
from kvtrack.motion.ray import Ray


class Tolerance(NamedTuple):
    """How far the markers may be from the plan's shape and orientation."""

    stray_mm: float
    rotation_deg: float


AS_PLANNED = Tolerance(2.0, 15.0)
"""Any two triangles of like size match at some rotation, so that is limited too."""
ONCE_VERIFIED = Tolerance(4.0, 25.0)
UNPLANNED = Tolerance(math.inf, math.inf)
CONTRADICTED_S, LEFT_OUT_SHARE, TAKEN_BACK_SHARE = 5.0, 0.7, 0.3
"""A marker is named as left out once the others have lately outvoted this share of its sightings."""
MISSING_S = 0.5
CREEP_S, USUAL_CREEP_MM = 2.0, 0.5
RESOLVED_DEG = 3.0
"""A rotation with a larger standard deviation is not reported."""


@kernel
def fit(
    state: Layout, time_s: float, view: View, uv_mm: Floats, sigma_mm: Floats, expected_mm: Vector, depth_mm2: float
) -> Ray:
    """The centroid's posterior given its depth."""
    kalman.advance(state, time_s)
    kalman.free_centroid(state, depth_mm2)
    kalman.write_equations(state, uv_mm, sigma_mm, view, expected_mm)
    kalman.weigh_equations(state)
    kalman.solve(state)
    covariance, deeper = state.posterior_covariance, state.posterior[DEPTH]
    depth_variance = covariance[DEPTH, DEPTH]
    across_slope, si_slope = covariance[DEPTH, ACROSS] / depth_variance, covariance[DEPTH, SI] / depth_variance
    variance = (covariance[ACROSS, ACROSS] + covariance[SI, SI] - (across_slope**2 + si_slope**2) * depth_variance) / 2
    across_mm, depth_mm = to_beam_axes(expected_mm[0], expected_mm[2], view)
    return Ray(
        time_s=time_s,
        seen_from=view,
        across_mm=across_mm + state.posterior[ACROSS] - across_slope * deeper,
        si_mm=expected_mm[1] + state.posterior[SI] - si_slope * deeper,
        depth_mm=depth_mm,
        across_slope=across_slope,
        si_slope=si_slope,
        variance_mm2=max(variance, 1e-6),
        spacing_depth_mm=depth_mm + state.spacing_mm,
        spacing_variance_mm2=state.spacing_mm2,
    )


@kernel
def _stray_mm(state: Layout, marker: int) -> float:
    """How far a marker's learned offset is from the plan's, beyond what strain explains."""
    squared = 0.0
    for i in range(3 * marker, 3 * marker + 3):
        squared += (state.posterior[OFFSETS + i] - state.planned_mm[i]) ** 2
    return math.sqrt(squared) - kalman.strain_mm(state)


@kernel
def count_as_planned(state: Layout) -> int:
    """Of the frame last fitted: the markers that agree with the others, and whose offset is near the plan's."""
    tolerance = UNPLANNED if not state.planned else ONCE_VERIFIED if state.verified else AS_PLANNED
    angles, count = kalman.angles_rad(state.posterior, state.excursion_mm[1], 1.0), 0
    if math.degrees(math.sqrt(dot(angles, angles))) <= tolerance.rotation_deg:
        for row in range(0, state.rows, 2):
            near = _stray_mm(state, int(state.marker_of_row[row])) <= tolerance.stray_mm
            count += near and state.doubt[row] < math.inf
    return count


@kernel
def learn(state: Layout) -> int:
    """Accepts the frame last fitted. Returns the worst migrated marker if a quorum and a majority remain, else −1."""
    kalman.learn(state)
    _watch_markers(state)
    worst, most_mm = -1, AS_PLANNED.stray_mm
    if state.planned and state.active_count > max(QUORUM, state.markers // 2 + 1):
        for marker in range(state.markers):
            if state.active[marker] and _stray_mm(state, marker) > most_mm:
                worst, most_mm = marker, _stray_mm(state, marker)
    if worst >= 0:
        state.left_out |= 1 << worst
    return worst


@kernel
def has_lost_marker(state: Layout) -> bool:
    """A marker that is lost before it is verified may have been learned from a clip or a neighbour."""
    lost = False
    for marker in range(0 if state.verified or state.beam else state.markers):
        missing_s = state.missing_s[marker] + state.step_s  # NaN until it has been seen
        state.missing_s[marker] = 0.0 if state.weights[marker] else missing_s
        lost |= bool(state.active[marker] and state.missing_s[marker] > MISSING_S)
    return lost


@kernel
def _watch_markers(state: Layout) -> None:
    """A marker that has moved far is outvoted frame by frame. One that creeps takes the layout with it."""
    step_s = min(state.step_s, 1.0)
    for row in range(state.rows):
        marker, outvoted = int(state.marker_of_row[row]), state.doubt[row] == math.inf
        state.contradicted[marker] += step_s / 2 / CONTRADICTED_S * (outvoted - state.contradicted[marker])
        if state.contradicted[marker] > LEFT_OUT_SHARE:
            state.left_out |= 1 << marker
        elif state.contradicted[marker] < TAKEN_BACK_SHARE:
            state.left_out &= ~(1 << marker)
        if state.verified and state.kept > 1 and not state.beam:
            noise_mm2 = state.noise_mm2[0] / state.weight[row] + state.own_mm2[row] + state.doubt[row]
            crept_mm = 0.0 if outvoted else noise_mm2 * state.weighted[row]
            for i in range(SETUP, 0 if outvoted else OFFSETS + 3 * state.markers):
                if not GAIN <= i < WOBBLE:
                    crept_mm += state.jacobian[row, i] * (state.prior[i] - state.as_verified[i])
            crept, seen_along = state.crept_mm[marker], state.jacobian[row, OFFSETS + 3 * marker :]
            for axis in range(3):
                crept_mm -= seen_along[axis] * crept[axis]
            for axis in range(3):
                crept[axis] += min(step_s / CREEP_S, 1.0) * crept_mm * seen_along[axis]


@kernel
def creep_mm(state: Layout) -> float:
    """How far the centroid is out if the change of shape since it was verified is one marker's doing."""
    most_mm = 0.0
    for marker in range(state.markers):
        crept = state.crept_mm[marker, 0], state.crept_mm[marker, 1], state.crept_mm[marker, 2]
        most_mm = max(most_mm, state.active[marker] * math.sqrt(dot(crept, crept)))
    return max(most_mm - USUAL_CREEP_MM, 0.0) / max(state.active_count - 1, 1)


@kernel
def rotation_deg(state: Layout) -> Vector:
    """In room axes. NaN if too few markers were seen, or the set-up part of some angle is not resolved."""
    resolved = state.resolves_rotation and state.rows >= 2 * QUORUM
    for i in range(SETUP, SETUP + 3):
        resolved &= state.posterior_covariance[i, i] < math.radians(RESOLVED_DEG) ** 2
    x, y, z = times(state.couch, kalman.angles_rad(state.posterior, state.excursion_mm[1], 1.0))
    return (math.degrees(x), math.degrees(y), math.degrees(z)) if resolved else (math.nan, math.nan, math.nan)
