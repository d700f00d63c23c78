"""The markers as one body: their centroid's ray, their rotation, and whether they lie as the plan says."""

import math
from typing import NamedTuple

import numpy as np

from kvtrack.geometry import Floats, Vector, View, to_beam_axes
from kvtrack.jit import kernel
from kvtrack.kernel_state import Record, zeroed
from kvtrack.motion import layout_filter
from kvtrack.motion.layout_filter import ACROSS, DEPTH, GAIN, OFFSETS, SETUP, SI, WOBBLE
from kvtrack.motion.matrices import dot
from kvtrack.motion.ray import Ray

PLAN_ERROR_MM = 0.7
UNPLANNED_OFFSET_MM = 40.0
SETUP_ROTATION_DEG = 5.0
ROTATION_GAIN_DEG_PER_MM = 0.2
FIRST_WOBBLE_DEG = 1.0
FIRST_NOISE_MM, LONE_NOISE_MM = 0.3, 0.1
"""Several markers learn their noise, which includes strain, from each other. A lone one has no strain, and cannot."""
LEAST_DEPTH_DOUBT_MM = 5.0
LEAST_LEVER_MM = 7.0
"""With less leverage about some axis, the plan's own half millimetre of error would be 4 degrees or more."""
RESOLVED_DEG = 3.0
"""A rotation with a larger standard deviation is not reported."""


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
QUORUM = 3
"""This many markers, or all of fewer, must lie as planned throughout the learning arc: two can do so by chance."""


class Fit(NamedTuple):
    """What the markers of one frame say together."""

    ray: Ray
    seen: int
    as_planned: int
    """Those that agree with the others, and whose learned offset is within the tolerance of the plan's."""
    moved_across_mm: float
    moved_si_mm: float
    """From the last estimate."""
    score: float
    """The mean of those seen; NaN without scores."""


def first_layout(planned_mm: Floats | None, count: int) -> Record:
    state = zeroed(layout_filter.LAYOUT)
    state.planned = planned_mm is not None
    state.markers, state.time_s, state.mean_place_mm = count, math.nan, math.nan
    state.noise_mm2 = (FIRST_NOISE_MM if count > 1 else LONE_NOISE_MM) ** 2
    state.wobble_rad2 = math.radians(FIRST_WOBBLE_DEG) ** 2
    size = 3 * count
    offsets = slice(OFFSETS, OFFSETS + size)
    rigid = np.tile(np.eye(3), (count, 1))
    spreads_deg = {GAIN: ROTATION_GAIN_DEG_PER_MM, WOBBLE: FIRST_WOBBLE_DEG}
    if planned_mm is not None:
        state.centre_mm = planned_mm.mean(0)
        planned = planned_mm - state.centre_mm
        state.prior[offsets] = state.planned_mm[:size] = planned.ravel()
        rigid = np.column_stack([rigid, *(np.cross(axis, planned).ravel() for axis in np.eye(3))])
        spreads_deg[SETUP] = SETUP_ROTATION_DEG
    # What moves all markers as one belongs to the centroid and the rotation, never to the offsets.
    state.freedom[:size, :size] = freedom = np.eye(size) - rigid @ np.linalg.pinv(rigid)
    spread_mm = UNPLANNED_OFFSET_MM if planned_mm is None else PLAN_ERROR_MM
    state.covariance[offsets, offsets] = spread_mm**2 * freedom
    for first, spread_deg in spreads_deg.items():
        state.covariance[first : first + 3, first : first + 3] = math.radians(spread_deg) ** 2 * np.eye(3)

    return state


def has_leverage(places_mm: Floats) -> bool:
    """Whether markers at these places can resolve a rotation about every axis."""
    if len(places_mm) < 3:
        return False
    extents = np.linalg.svd(places_mm - places_mm.mean(0), compute_uv=False)
    return math.hypot(*extents[1:]) >= LEAST_LEVER_MM


@kernel
def write(
    state: Record, time_s: float, view: View, uv_mm: Floats, weights: Floats, expected_mm: Vector, doubt_mm: float
) -> None:
    """Sets up one frame's equations. `doubt_mm` is how far off in depth `expected_mm` may be."""
    layout_filter.advance(state, time_s, LEAST_DEPTH_DOUBT_MM**2 + doubt_mm**2)
    layout_filter.write_equations(state, uv_mm, weights, view, expected_mm)


@kernel
def _stray_mm(state: Record, marker: int) -> float:
    """How far a marker's learned offset is from the plan's, beyond what strain explains."""
    squared = 0.0
    for i in range(3 * marker, 3 * marker + 3):
        squared += (state.posterior[OFFSETS + i] - state.planned_mm[i]) ** 2
    return math.sqrt(squared) - layout_filter.strain_mm(state)


@kernel
def learn(state: Record, precision: Floats, markers: Record) -> int:
    """Accepts the frame last fitted. Returns the worst migrated marker if a quorum and a majority remain, else −1."""
    layout_filter.learn(state, precision)
    worst, most_mm = -1, AS_PLANNED.stray_mm
    if not state.planned or markers.active_count <= max(QUORUM, state.markers // 2 + 1):
        return worst
    for marker in range(state.markers):
        stray_mm = _stray_mm(state, marker)
        if markers.active[marker] and stray_mm > most_mm:
            worst, most_mm = marker, stray_mm
    return worst


@kernel
def note_left_out(state: Record, markers: Record, migrated: int) -> int:
    """A marker that has moved far is outvoted frame by frame, so its offset is never learned and never strays."""
    rate = min(state.step_s, 1.0) / CONTRADICTED_S
    for row in range(0, state.rows, 2):
        marker = int(state.marker_of_row[row])
        markers.contradicted[marker] += rate * ((state.doubt[row] == math.inf) - markers.contradicted[marker])
        if markers.contradicted[marker] > LEFT_OUT_SHARE:
            markers.left_out |= 1 << marker
        elif markers.contradicted[marker] < TAKEN_BACK_SHARE:
            markers.left_out &= ~(1 << marker)
    if migrated >= 0:
        markers.left_out |= 1 << migrated
    return int(markers.left_out)


@kernel
def _count_as_planned(state: Record, tolerance: Tolerance) -> int:
    angles = layout_filter.angles_rad(state)
    count = 0
    if math.degrees(math.sqrt(dot(angles, angles))) <= tolerance.rotation_deg:
        for row in range(0, state.rows, 2):
            count += (
                state.doubt[row] < math.inf and _stray_mm(state, int(state.marker_of_row[row])) <= tolerance.stray_mm
            )
    return count


@kernel
def conclude(state: Record, precision: Floats, view: View, expected_mm: Vector, learning: bool, score: float) -> Fit:
    """The ray is the centroid's posterior given its depth; the spacing's depth is that posterior less its prior."""
    tolerance = UNPLANNED if not state.planned else AS_PLANNED if learning else ONCE_VERIFIED
    layout_filter.weigh_equations(state, precision)
    layout_filter.solve(state, precision)
    covariance = state.posterior_covariance
    depth_variance = covariance[DEPTH, DEPTH]
    across_slope, si_slope = covariance[DEPTH, ACROSS] / depth_variance, covariance[DEPTH, SI] / depth_variance
    variance = (covariance[ACROSS, ACROSS] + covariance[SI, SI] - (across_slope**2 + si_slope**2) * depth_variance) / 2
    deeper = state.posterior[DEPTH]
    moved_across, moved_si = state.posterior[ACROSS] - across_slope * deeper, state.posterior[SI] - si_slope * deeper
    spacing_variance = 1 / max(1 / depth_variance - 1 / state.covariance[DEPTH, DEPTH], 1e-6)
    last_across, last_depth = to_beam_axes(expected_mm[0], expected_mm[2], view)
    ray = Ray(
        time_s=state.time_s,
        seen_from=view,
        across_mm=last_across + moved_across,
        si_mm=expected_mm[1] + moved_si,
        depth_mm=last_depth,
        across_slope=across_slope,
        si_slope=si_slope,
        variance_mm2=max(variance, 0.0),
        spacing_depth_mm=last_depth + deeper * spacing_variance / depth_variance,
        spacing_variance_mm2=spacing_variance,
    )
    return Fit(ray, state.rows // 2, _count_as_planned(state, tolerance), moved_across, moved_si, score)


@kernel
def rotation_deg(state: Record) -> Vector:
    """NaN while the set-up part of some angle is not resolved."""
    for i in range(SETUP, SETUP + 3):
        if state.posterior_covariance[i, i] >= math.radians(RESOLVED_DEG) ** 2:
            return math.nan, math.nan, math.nan
    x, y, z = layout_filter.angles_rad(state)
    return math.degrees(x), math.degrees(y), math.degrees(z)
