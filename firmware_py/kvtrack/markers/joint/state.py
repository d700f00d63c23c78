"""What the joint tracker knows, as records that its kernels share."""

import math
from typing import Annotated

from kvtrack.frame import Beam
from kvtrack.geometry import Floats
from kvtrack.kernel_state import KernelState, Many, many
from kvtrack.markers.aperture import portal_cell_mm
from kvtrack.markers.blobs import cell_mm, half_axis_mm
from kvtrack.markers.flatten import Cells
from kvtrack.plan import MAX_MARKERS, Plan

NEAR_BLOBS, ALL_BLOBS = 8, 28
"""Candidates kept for each marker: from the usual search, and with those of the wide one."""
MAP_CELLS = 1 << 17
FIT_PIXELS = 3024
FIT_ROWS = 18
_ROWS = 2 * MAX_MARKERS + 1
_GOLD_PER_MM = {"kv": 3.0, "mv": 0.09}
_SHADOW_WIDTH = {"kv": 1.0, "mv": 0.85}  # of the diameter: MV passes through a marker's thin sides


class Track(KernelState):
    """One marker. Places are in pixels and variances in pixels², unless the name says otherwise."""

    # From the plan and the operator.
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
    axis: Annotated[Floats, 4, 3]  # the covariance of the centre-to-end vector, then the vector, on the couch
    unseen_s: float
    seen_deg: float
    absent_deg: float
    presence: float  # log odds
    usual_darkness: float
    usual_contrast: float
    darkest: float  # that it has been in about this view
    checked_darkness: float  # the same, since the last wide search that found no darker copy

    # Predicted for this frame.
    scale: float  # pixels per mm
    radial_mm: float  # from the gantry's axis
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
    swapped: bool  # it has taken another's place


class Target(KernelState):
    """The markers as a whole. Lengths are in mm."""

    portal: bool  # it is looked for in MV frames, each of which stands alone
    clicked: bool
    locked: bool
    x: float  # the displacement at which it was last seen
    y: float
    z: float
    unseen_s: float
    usual_evidence: float
    clearance_mm: float  # how far off the nearest look-alike was
    close_only_s: float  # since more than the close window was searched

    # This frame. Steps are from the centre of the search, across the beam and up.
    elapsed_s: float
    turn_deg: float
    right: Annotated[Floats, 3]  # the directions in which columns grow and rows fall, in the couch's axes
    up: Annotated[Floats, 3]
    expected_across: float  # the step to where the belief puts it
    expected_up: float
    sigma_across: float  # of the step
    sigma_up: float
    open_level: float  # see `aperture`
    wanted: int  # the markers that are not excluded
    on_panel: int
    matched: int
    step_across: float  # the best shared step
    step_up: float
    near: bool  # it is ordinary motion, not a jump
    evidence: float  # its log-likelihood ratio
    lead: float  # and by how much that beats any other step's
    rival_mm: float
    ghost: bool  # paler copies of the markers lie nearer to where they were expected
    found: bool


class Workspace(KernelState):
    maps: Annotated[Cells, 4, MAP_CELLS]
    fit_rows: Annotated[Cells, FIT_ROWS * FIT_PIXELS]
    fit_system: Annotated[Floats, 12, 12]
    table: Annotated[Floats, _ROWS, _ROWS]  # see `gate`


def new_tracks(plan: Plan, beam: Beam) -> Many[Track]:
    tracks = many(Track, len(plan.markers))
    for track, marker in zip(tracks, plan.markers, strict=True):
        track.radius_mm, track.half_axis_mm = _SHADOW_WIDTH[beam] * marker.diameter_mm / 2, half_axis_mm(marker)
        track.cell_mm = cell_mm(marker, len(tracks)) if beam == "kv" else portal_cell_mm(marker)
        track.flexible = marker.shape == "coil"
        gold_mm = marker.diameter_mm / (2 if track.flexible else 1)  # a coil is mostly air
        track.opacity = 0.95 * (1 - math.exp(-_GOLD_PER_MM[beam] * gold_mm))
    return tracks
