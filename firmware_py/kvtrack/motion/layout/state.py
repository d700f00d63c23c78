"""The one model of where the markers lie among each other, and the numbers that it assumes."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtrack.geometry import Floats
from kvtrack.kernel_state import KernelState
from kvtrack.plan import MAX_MARKERS

# Where each part starts in the state. The centroid is in beam axes, from where it was expected. The rest is in the
# couch's axes, with angles in radians. The markers' offsets are followed by as many gains of those offsets on SI.
ACROSS, SI, DEPTH, SETUP, GAIN, WOBBLE, OFFSETS = 0, 1, 2, 3, 6, 9, 12
STATES, ROWS = OFFSETS + 6 * MAX_MARKERS, 2 * MAX_MARKERS


class LayoutParameters(NamedTuple):
    plan_error_mm: float = 0.7
    unplanned_offset_mm: float = 40.0
    offset_drift_mm2_per_s: float = 0.02**2
    strain: float = 0.06
    """Tissue is not rigid: a marker may stray by this share of the centroid's distance from its mean place."""
    strain_gain: float = 0.04
    """So much of that follows SI, and is learned."""
    mean_place_s: float = 20.0
    setup_rad: float = math.radians(5.0)
    setup_drift_rad2_per_s: float = math.radians(0.1) ** 2
    gain_rad_per_mm: float = math.radians(0.2)
    wobble_rad: float = math.radians(1.0)
    wobble_s: float = 2.0
    noise_mm: float = 0.3
    """Several markers learn their noise, which includes strain, from each other, starting from this."""
    lone_noise_mm: float = 0.1
    """A lone marker has no strain, and cannot learn its noise."""
    adaptation: float = 0.03
    """How far each frame moves the sizes of the noise and the wobble."""
    least_depth_mm: float = 5.0
    """However well the depth is known, the markers' magnification is not held to it more tightly."""


ASSUMED = LayoutParameters()


class Layout(KernelState):
    markers: int
    planned: bool
    verified: bool
    """The shape has been seen from enough sides to know that it is the plan's."""
    time_s: float
    couch: Annotated[Floats, 3, 3]
    """From the couch's axes to the room's, at the planned couch angle."""
    centre_mm: Annotated[Floats, 3]
    """The planned centroid."""
    mean_place_mm: Annotated[Floats, 3]
    planned_mm: Annotated[Floats, 3 * MAX_MARKERS]
    """The offsets as planned."""
    freedom: Annotated[Floats, 3 * MAX_MARKERS, 3 * MAX_MARKERS]
    """Projects onto changes of shape."""
    prior: Annotated[Floats, STATES]
    covariance: Annotated[Floats, STATES, STATES]
    as_verified: Annotated[Floats, STATES]
    disagrees: Annotated[NDArray[np.int64], MAX_MARKERS]
    """For each marker, a bit for each other that it does not lie as planned with."""
    crept_mm: Annotated[Floats, MAX_MARKERS, 3]
    """How far each marker has lately been seen from where it was verified."""
    noise_mm2: Annotated[Floats, 2]
    """Of kV and of MV sightings."""
    wobble_rad2: float
    disagreement: float
    """The recent share of the time in which the markers did not lie as planned."""

    active: Annotated[Floats, MAX_MARKERS]
    active_count: int
    resolves_rotation: bool
    usual_score: Annotated[Floats, 2, MAX_MARKERS]
    contradicted: Annotated[Floats, MAX_MARKERS]
    """The recent share of its sightings that the others outvoted."""
    missing_s: Annotated[Floats, MAX_MARKERS]
    left_out: int
    """A bit for each marker."""

    # The rest describes the newest frame, which is learned from only if it is accepted.
    beam: int
    """0 for kV and 1 for MV."""
    weights: Annotated[Floats, MAX_MARKERS]
    """0 for a marker not to be used, up to 1."""
    rows: int
    kept: int
    noise_surprise: float
    wobble_surprise: float
    spacing_mm: float
    """How much nearer to the source than expected the magnification puts the markers, and its variance."""
    spacing_mm2: float
    marker_of_row: Annotated[Floats, ROWS]
    weight: Annotated[Floats, ROWS]
    own_mm2: Annotated[Floats, ROWS]
    """The variance that the tracker gave."""
    doubt: Annotated[Floats, ROWS]
    """Extra variance; infinite once the marker is left out."""
    jacobian: Annotated[Floats, ROWS, STATES]
    spread: Annotated[Floats, ROWS, STATES]
    """H P"""
    precision: Annotated[Floats, ROWS, ROWS]
    """W"""
    residual: Annotated[Floats, ROWS]
    weighted: Annotated[Floats, ROWS]
    """W r"""
    step_s: float
    excursion_mm: Annotated[Floats, 3]
    posterior: Annotated[Floats, STATES]
    posterior_covariance: Annotated[Floats, STATES, STATES]
    """The lower triangle."""
    levers: Annotated[Floats, 3 * MAX_MARKERS, STATES]
    """How each marker's place changes with the state."""
    lever_spread: Annotated[Floats, STATES]


def start(state: Layout, planned_mm: Floats | None, count: int) -> None:
    """Back to the plan. Which markers are active, and the couch's angle, are kept."""
    state.planned, state.verified, state.disagreement = planned_mm is not None, False, 0.0
    state.markers, state.time_s = count, math.nan
    state.mean_place_mm[:] = state.missing_s[:] = math.nan
    state.prior[:] = state.covariance[:] = state.crept_mm[:] = state.excursion_mm[:] = 0.0
    state.noise_mm2[:] = (ASSUMED.noise_mm if count > 1 else ASSUMED.lone_noise_mm) ** 2, ASSUMED.noise_mm**2
    state.wobble_rad2 = ASSUMED.wobble_rad**2
    size = 3 * count
    offsets = slice(OFFSETS, OFFSETS + size)
    rigid = np.tile(np.eye(3), (count, 1))
    spreads_rad = {GAIN: ASSUMED.gain_rad_per_mm, WOBBLE: ASSUMED.wobble_rad}
    if planned_mm is not None:
        state.centre_mm[:] = planned_mm.mean(0)
        planned = planned_mm - state.centre_mm
        state.prior[offsets] = state.planned_mm[:size] = planned.ravel()
        rigid = np.column_stack([rigid, *(np.cross(axis, planned).ravel() for axis in np.eye(3))])
        spreads_rad[SETUP] = ASSUMED.setup_rad
    # What moves all markers as one belongs to the centroid and the rotation, never to the offsets.
    state.freedom[:size, :size] = freedom = np.eye(size) - rigid @ np.linalg.pinv(rigid)
    spread_mm = ASSUMED.unplanned_offset_mm if planned_mm is None else ASSUMED.plan_error_mm
    state.covariance[offsets, offsets] = spread_mm**2 * freedom
    gains = slice(OFFSETS + size, OFFSETS + 2 * size)
    state.covariance[gains, gains] = ASSUMED.strain_gain**2 * freedom
    for first, spread_rad in spreads_rad.items():
        state.covariance[first : first + 3, first : first + 3] = spread_rad**2 * np.eye(3)
