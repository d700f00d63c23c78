"""What the joint tracker knows, as arrays that its kernels share."""

import math
from typing import NamedTuple

import numpy as np

from kvtrack.geometry import Floats
from kvtrack.kernel_state import Records, flat_record_type
from kvtrack.markers.blobs import BLOB, cell_mm, half_axis_mm
from kvtrack.markers.flatten import Cells
from kvtrack.plan import Plan

NEAR_BLOBS, ALL_BLOBS = 8, 28
"""Candidates kept for each marker: from the usual search, and with those of the wide one."""
MAP_CELLS = 1 << 17
FIT_PIXELS = 3024
FIT_ROWS = 18
PER_MARKER = 6
"""Terms of the layout filter: the offset from the plan (3), and its gain on the target's SI position (3)."""

TRACK = flat_record_type(
    # From the plan.
    "plan_x plan_y plan_z radius_mm half_axis_mm cell_mm opacity "
    # Its history; a usual value of 0 is unknown. A click is in pixels.
    "unseen_s seen_deg absent_deg presence usual_darkness usual_contrast click_column click_row "
    # Predicted for this frame: pixels per mm, the ray's slopes, the centre and the centre-to-end vector in pixels.
    "scale slope_across slope_up planned_column planned_row expected_column expected_row "
    "expected_half_column expected_half_row half_variance "
    # Where the other markers put it.
    "prior_column prior_row prior_variance "
    # Measured in this frame, first from its blob and then by the fit. Variances are in pixels².
    "column row variance half_column half_row fitted_half_variance darkness blob_strength contrast strength "
    "bow structure tilt_per_mm",
    # A coil; left out by the operator; clicked on for this lock-on; found where it was clicked on.
    "flexible excluded clicked vouched "
    # In view; on a blob; sharing a blob; touching, or mostly behind, another; being fitted; dimming others; to refit.
    "on_panel matched merged crowded hidden fitted casts unsettled "
    # Accepted; looking as it used to; clear enough to return from far off; led away from the plan.
    "found typical unmistakable strayed",
)
"""One marker."""

TARGET = flat_record_type(
    # The shift that all markers share, its running mean, the SI that gains start from, and recent speeds in mm/s.
    # The unrest scales the layout's drift.
    "x y z mean_x mean_y mean_z reference_y speed_across speed_up unrest usual_evidence "
    # Since the target was last seen; since the last frame; and how far off the nearest look-alike was, in mm.
    "unseen_s elapsed_s turn_deg clearance_mm "
    # Since more than the close window was searched; the direction in which columns grow; the markers' mean χ².
    "unscouted_s right_x right_z chi_square "
    # This frame's best shared step in mm, its log-likelihood ratio, and its lead over any other step.
    "step_across step_up evidence lead rival_mm matched on_panel",
    "clicked locked near found",
)
"""The markers as a whole."""


class Layout(NamedTuple):
    """A Kalman filter on where each marker lies among the others, and room for its update."""

    mean: Floats
    covariance: Floats
    cross: Floats
    """(measurements, terms): the covariance of each measurement with each term."""
    table: Floats
    """The measurements' covariance, bordered by the innovations; see `gate`."""


class State(NamedTuple):
    target: Records
    """One TARGET."""
    tracks: Records
    axes: Floats
    """(markers, 4, 3): the covariance of each centre-to-end vector in room axes, then the vector."""
    layout: Layout
    blobs: Records
    maps: Cells
    fit_rows: Cells
    fit_system: Floats


def new_state(plan: Plan) -> State:
    count = len(plan.markers)
    tracks, terms = np.zeros(count, TRACK), PER_MARKER * count
    tracks["plan_x"], tracks["plan_y"], tracks["plan_z"] = plan.positions_mm.T
    for track, marker in zip(tracks, plan.markers, strict=True):
        track.radius_mm, track.half_axis_mm, track.cell_mm = (
            marker.diameter_mm / 2,
            half_axis_mm(marker),
            cell_mm(marker, count),
        )
        track.flexible = marker.shape == "coil"
        # The share of the primary beam that it stops. A coil is mostly air.
        track.opacity = 0.95 * (1 - math.exp(-marker.diameter_mm * (1.5 if track.flexible else 3.0)))
    layout = Layout(
        np.zeros(terms), np.zeros((terms, terms)), np.zeros((2 * count, terms)), np.zeros((2 * count + 1,) * 2)
    )
    return State(
        target=np.zeros(1, TARGET),
        tracks=tracks,
        axes=np.zeros((count, 4, 3)),
        layout=layout,
        blobs=np.zeros((count, ALL_BLOBS), BLOB),
        maps=np.zeros((4, MAP_CELLS), np.float32),
        fit_rows=np.zeros(FIT_ROWS * FIT_PIXELS, np.float32),
        fit_system=np.zeros((12, 12)),
    )
