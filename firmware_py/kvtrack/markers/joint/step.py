"""One frame of the joint tracker: predict, look, measure, learn."""

import math

from kvtrack.frame import Counts
from kvtrack.geometry import Floats, Panel, Vector, View, from_pixel, to_beam_axes, to_room_axes
from kvtrack.jit import kernel
from kvtrack.kernel_state import Many
from kvtrack.markers.blobs import Blob
from kvtrack.markers.joint.axis import project_axis
from kvtrack.markers.joint.capsule import edge_pixels
from kvtrack.markers.joint.identity import is_present, share_out_blobs
from kvtrack.markers.joint.layout import fill_table, gate, learn_layout, place_markers
from kvtrack.markers.joint.measure import fit_all, judge, start_fits
from kvtrack.markers.joint.memory import (
    age,
    forget,
    is_tentative,
    move,
    remember_markers,
    remember_target,
    take_step,
)
from kvtrack.markers.joint.search import is_believable, is_following, look
from kvtrack.markers.joint.state import Layout, Target, Track, Workspace

SCORE, SIGMA = 2, 3
"""The columns of the sightings after u and v."""
_MOST_DEPTH_MM = 40.0
_CLEAR_STRENGTH = 4.0
_HALF_SCORE_STRENGTH = 3.0


@kernel
def track_frame(
    targets: Many[Target],
    tracks: Many[Track],
    blobs: Many[Blob],
    workspaces: Many[Workspace],
    layout: Layout,
    pixels: Counts,
    view: View,
    panel: Panel,
    expected_mm: Vector,
    since: tuple[float, float],
    sightings: Floats,
) -> tuple[bool, float]:
    """Fills in the sightings. Returns whether they can be relied on, and for how long the target had not been seen.

    `since` is the seconds and degrees since the last frame. Of `expected_mm`, which may be NaN, only the depth is
    wanted: the rest is better known here.
    """
    target, workspace = targets[0], workspaces[0]
    target.right_x, target.right_z = to_room_axes(1.0, 0.0, view)
    right = target.right_x, 0.0, target.right_z
    target.elapsed_s, target.turn_deg = since
    if target.locked:
        _set_depth(target, expected_mm, view)
        age(target, tracks, layout.covariance)
    else:
        forget(target, tracks, layout)
    unseen_s, found = target.unseen_s, False
    place_markers(target, tracks, layout.mean, view, panel)
    for k in range(len(tracks)):
        tracks[k].strayed = False
        project_axis(tracks[k].axis, tracks[k], right)
    fill_table(layout, tracks, right, target.y - target.reference_y)

    if look(pixels, target, tracks, layout.table, blobs, workspace.maps, right):
        take_step(target, tracks, layout.covariance, right, 1.0)
        place_markers(target, tracks, layout.mean, view, panel)
        share_out_blobs(tracks)
        gate(layout, tracks, right, target.y - target.reference_y)
        start_fits(tracks, target.locked)
        fit_all(pixels, tracks, edge_pixels(panel.pitch_mm), workspace.fit_rows, workspace.fit_system)
        judge(target, tracks, is_following(target))
        target.chi_square = gate(layout, tracks, right, target.y - target.reference_y)
        found = _still_holds(target, tracks)
        if not found:
            take_step(target, tracks, layout.covariance, right, -1.0)

    target.found = found
    count = _report(tracks, found, panel, sightings)
    # One marker out of several in view may be any of them.
    return count > 1 or (count == 1 and target.on_panel <= 2), unseen_s


@kernel
def learn_frame(targets: Many[Target], tracks: Many[Track], layout: Layout) -> None:
    """Learns from the frame last tracked. Must run once before the next."""
    target = targets[0]
    if target.found:
        right = target.right_x, 0.0, target.right_z
        across_mm, up_mm = learn_layout(layout, tracks)
        move(target, across_mm, up_mm, right)
        remember_target(target)
        remember_markers(target, tracks, layout, right)


@kernel
def _set_depth(target: Target, expected_mm: Vector, view: View) -> None:
    across, depth = to_beam_axes(target.x, target.z, view)
    if not math.isnan(expected_mm[0]):
        depth = to_beam_axes(expected_mm[0], expected_mm[2], view)[1]
    target.x, target.z = to_room_axes(across, min(max(depth, -_MOST_DEPTH_MM), _MOST_DEPTH_MM), view)


@kernel
def _still_holds(target: Target, tracks: Many[Track]) -> bool:
    """Whether the step is believable on the markers that passed. After a jump only clear ones count."""
    target.matched, total = 0, 0.0
    found = present = 0
    for k in range(len(tracks)):
        present += is_present(tracks[k])
        if tracks[k].found:
            found += 1
            total += tracks[k].strength ** 2
            target.matched += target.near or tracks[k].strength > _CLEAR_STRENGTH
    # One that is suddenly alone may be on a clip, and would lead the others onto each other's shadows.
    if found == 1 and present > 1 and target.on_panel > 2 and is_following(target):
        return False
    return total > _CLEAR_STRENGTH**2 and is_believable(target)


@kernel
def _report(tracks: Many[Track], any_found: bool, panel: Panel, sightings: Floats) -> int:
    """The score is z² / (z² + 9), for a contrast z standard deviations above what the fit leaves unexplained."""
    count = 0
    for k in range(len(tracks)):
        track = tracks[k]
        track.found &= any_found
        sightings[k, 0] = sightings[k, 1] = sightings[k, SCORE] = sightings[k, SIGMA] = math.nan
        if track.found and not is_tentative(track):
            count += 1
            sightings[k, SIGMA] = math.sqrt(track.variance) * panel.pitch_mm
            sightings[k, 0], sightings[k, 1] = from_pixel(track.column, track.row, panel)
            sightings[k, SCORE] = track.strength**2 / (track.strength**2 + _HALF_SCORE_STRENGTH**2)
    return count
