"""What the joint tracker knows, as records that its kernels share."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from kvtrack.geometry import Floats
from kvtrack.kernel_state import KernelState, Many, many
from kvtrack.markers.blobs import cell_mm, half_axis_mm
from kvtrack.markers.flatten import Cells
from kvtrack.plan import Plan

NEAR_BLOBS, ALL_BLOBS = 8, 28
"""Candidates kept for each marker: from the usual search, and with those of the wide one."""
MAP_CELLS = 1 << 17
FIT_PIXELS = 3024
FIT_ROWS = 18
PER_MARKER = 6
"""Terms of the layout filter: the offset from the plan (3), and its gain on the target's SI position (3)."""


class Track(KernelState):
    """One marker. Places are in pixels and variances in pixels², unless the name says otherwise."""

    # From the plan and the operator.
    plan_x: float
    plan_y: float
    plan_z: float
    radius_mm: float
    half_axis_mm: float
    cell_mm: float
    opacity: float  # the share of the primary beam that it stops
    flexible: bool  # a coil
    excluded: bool
    clicked: bool  # for this lock-on
    click_column: float
    click_row: float
    vouched: bool  # found where it was clicked on

    # Its history. A usual value of 0 is unknown.
    axis: Annotated[Floats, 4, 3]  # the covariance of the centre-to-end vector, then the vector, in mm
    unseen_s: float
    seen_deg: float
    absent_deg: float
    presence: float  # log odds
    usual_darkness: float
    usual_contrast: float

    # Predicted for this frame.
    scale: float  # pixels per mm
    slope_across: float  # of its ray
    slope_up: float
    planned_column: float
    planned_row: float
    expected_column: float
    expected_row: float
    expected_half_column: float  # from the centre to one end
    expected_half_row: float
    half_variance: float
    on_panel: bool

    # Where the other markers put it.
    prior_column: float
    prior_row: float
    prior_variance: float

    # Measured in this frame, first from its blob and then by the fit.
    matched: bool  # it is on a blob
    merged: bool  # which it shares with another
    column: float
    row: float
    variance: float
    half_column: float
    half_row: float
    fitted_half_variance: float
    darkness: float
    blob_strength: float
    contrast: float
    strength: float  # the contrast in standard deviations
    bow: float
    structure: float  # the size of the pattern that the fit leaves
    tilt_per_mm: float  # of the background
    crowded: bool  # it touches another's shadow
    hidden: bool  # or is mostly behind it
    fitted: bool
    casts: bool  # it dims its neighbours' pixels
    unsettled: bool  # it must be fitted again

    # The verdict.
    found: bool
    typical: bool  # it looks as it used to
    unmistakable: bool  # clear enough to return from far off
    strayed: bool  # led away from the plan


class Target(KernelState):
    """The markers as a whole. Lengths are in mm."""

    # The shift from the plan that all markers share, and its running mean.
    x: float
    y: float
    z: float
    mean_x: float
    mean_y: float
    mean_z: float
    reference_y: float  # the SI that the layout's gains start from
    speed_across: float
    speed_up: float
    drift_scale: float  # of the layout's process noise
    usual_evidence: float
    clicked: bool
    locked: bool
    unseen_s: float
    clearance_mm: float  # how far off the nearest look-alike was
    close_only_s: float  # since more than the close window was searched

    # This frame.
    elapsed_s: float
    turn_deg: float
    right_x: float  # the direction in which columns grow
    right_z: float
    on_panel: int
    matched: int
    step_across: float  # the best shared step
    step_up: float
    near: bool  # it is ordinary motion, not a jump
    evidence: float  # its log-likelihood ratio
    lead: float  # and by how much that beats any other step's
    rival_mm: float
    chi_square: float  # the markers' mean
    found: bool


class Workspace(KernelState):
    maps: Annotated[Cells, 4, MAP_CELLS]
    fit_rows: Annotated[Cells, FIT_ROWS * FIT_PIXELS]
    fit_system: Annotated[Floats, 12, 12]


class Layout(NamedTuple):
    """A Kalman filter on where each marker lies among the others, and room for its update."""

    mean: Floats
    covariance: Floats
    cross: Floats
    """(measurements, terms): the covariance of each measurement with each term."""
    table: Floats
    """The measurements' covariance, bordered by the innovations; see `gate`."""


def new_tracks(plan: Plan) -> Many[Track]:
    tracks = many(Track, len(plan.markers))
    for track, marker in zip(tracks, plan.markers, strict=True):
        track.plan_x, track.plan_y, track.plan_z = marker.position_mm
        track.radius_mm, track.half_axis_mm = marker.diameter_mm / 2, half_axis_mm(marker)
        track.cell_mm, track.flexible = cell_mm(marker, len(tracks)), marker.shape == "coil"
        track.opacity = 0.95 * (1 - math.exp(-marker.diameter_mm * (1.5 if track.flexible else 3.0)))  # a coil is airy
    return tracks


def new_layout(count: int) -> Layout:
    terms, rows = PER_MARKER * count, 2 * count
    return Layout(np.zeros(terms), np.zeros((terms, terms)), np.zeros((rows, terms)), np.zeros((rows + 1, rows + 1)))
