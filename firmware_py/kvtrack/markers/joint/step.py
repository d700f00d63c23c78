"""One frame of the joint tracker, kV or MV: predict, look, measure, report."""

import math

from kvtrack.frame import Counts
from kvtrack.geometry import Floats, Panel, Vector, View, from_pixel, to_beam_axes, to_room_axes
from kvtrack.jit import kernel
from kvtrack.kernel_state import Many
from kvtrack.markers.aperture import open_level
from kvtrack.markers.blobs import Blob
from kvtrack.markers.joint.axis import project_axis
from kvtrack.markers.joint.capsule import edge_pixels
from kvtrack.markers.joint.gate import fill_table, gate, place_markers
from kvtrack.markers.joint.identity import is_present, share_out_blobs
from kvtrack.markers.joint.measure import fit_all, judge, judge_portal, start_fits
from kvtrack.markers.joint.memory import age, forget, is_tentative
from kvtrack.markers.joint.search import GAP_S, is_believable, is_following, look, look_where_expected
from kvtrack.markers.joint.state import Target, Track, Workspace

_MOST_DEPTH_MM = 60.0
_LEAST_SIGMA_MM, _MOST_SIGMA_MM = 0.7, 10.0
_AGREED_MM = 3.0  # by which the step that the blobs agreed on may be out
_CLEAR_STRENGTH, _CLEAR_WITHOUT_BLOBS = 4.0, 4.5
_HALF_SCORE_STRENGTH = 3.0
_EDGE_BIAS_MM2 = 1.0
"""In an MV frame a sighting may be off by this times the background's relative slope per mm, steep by a leaf."""


@kernel
def track_frame(
    targets: Many[Target],
    tracks: Many[Track],
    blobs: Many[Blob],
    workspaces: Many[Workspace],
    pixels: Counts,
    view: View,
    panel: Panel,
    since: tuple[float, float],
    position_mm: Vector,
    covariance_mm2: Floats,
    places_mm: Floats,
    places_mm2: Floats,
    planned_mm: Floats,
    couch: Floats,
    uv_mm: Floats,
    scores: Floats,
    sigma_mm: Floats,
) -> tuple[int, bool, float]:
    """Fills in the sightings. Returns how many, whether they can be relied on, and how long the target had been unseen.

    `since` is the seconds and degrees since the last frame, and the arguments after it are those of `Expected`. They
    come one by one because Numba takes longer over a tuple of arrays than over a fit.
    """
    target, workspace = targets[0], workspaces[0]
    target.elapsed_s, target.turn_deg = since
    if target.portal:
        target.open_level = open_level(pixels)
    elif target.locked:
        age(target, tracks)
    else:
        forget(target, tracks)
    unseen_s, target.found = target.unseen_s, False
    centre_mm = _aim(target, position_mm, covariance_mm2, couch, view)
    place_markers(tracks, places_mm, planned_mm, position_mm, centre_mm, view, panel)
    for k in range(len(tracks)):
        tracks[k].swapped = False
        project_axis(tracks[k], target)
    fill_table(workspace.table, tracks, places_mm2, view, 0.0, _AGREED_MM)

    # The last marker in view is not to be relied on, but the operator must be told which it is.
    worth_fitting = look(pixels, target, tracks, blobs, workspace) or (
        target.locked and target.near and target.matched == 1
    )
    alone = -1
    for by_blobs in (True, False):
        if (
            target.found
            or alone >= 0
            or not (worth_fitting if by_blobs else look_where_expected(pixels, target, tracks))
        ):
            continue
        x, z = to_room_axes(target.step_across, 0.0, view)
        seen_mm = centre_mm[0] + x, centre_mm[1] + target.step_up, centre_mm[2] + z
        place_markers(tracks, places_mm, planned_mm, position_mm, seen_mm, view, panel)
        _measure(pixels, target, tracks, workspace, places_mm2, view, panel, by_blobs)
        if target.found:
            target.x, target.y, target.z = seen_mm
        else:
            alone = _last_in_view(tracks)
            place_markers(tracks, places_mm, planned_mm, position_mm, centre_mm, view, panel)

    count = _report(target, tracks, alone, panel, uv_mm, scores, sigma_mm)
    # One marker out of several in view may be any of them.
    return count, target.found and (count > 1 or (count == 1 and target.on_panel <= 2)), unseen_s


@kernel
def _measure(
    pixels: Counts,
    target: Target,
    tracks: Many[Track],
    workspace: Workspace,
    places_mm2: Floats,
    view: View,
    panel: Panel,
    by_blobs: bool,
) -> None:
    """Fits the markers where the step has put them, and sets `found` on those that pass and on the target."""
    step_mm = math.hypot(target.step_across - target.expected_across, target.step_up - target.expected_up)
    step_mm *= target.locked or target.portal
    shift_mm = _AGREED_MM if by_blobs else max(target.sigma_across, target.sigma_up) / 2
    share_out_blobs(tracks)
    fill_table(workspace.table, tracks, places_mm2, view, step_mm, shift_mm)
    gate(workspace.table, tracks)
    start_fits(target, tracks)
    fit_all(pixels, tracks, edge_pixels(panel.pitch_mm, target.portal), workspace, target.portal)
    if target.portal:
        judge_portal(pixels, target, tracks)
    else:
        judge(target, tracks, is_following(target))
    fill_table(workspace.table, tracks, places_mm2, view, step_mm, shift_mm)
    gate(workspace.table, tracks)
    target.found = _still_holds(target, tracks, by_blobs)


@kernel
def _aim(target: Target, position_mm: Vector, covariance_mm2: Floats, couch: Floats, view: View) -> Vector:
    """Sets how far a step is likely to go, and returns the displacement round which to search.

    That is the belief's. But the belief does not follow sightings that it doubts, so while frames come fast the search
    stays where the markers were last seen, and takes only its depth from the belief.
    """
    right_x, right_z = to_room_axes(1.0, 0.0, view)
    for axis in range(3):
        target.right[axis], target.up[axis] = right_x * couch[0, axis] + right_z * couch[2, axis], couch[1, axis]
    across, depth = to_beam_axes(position_mm[0], position_mm[2], view)
    target.expected_across = target.expected_up = 0.0
    if target.locked and target.unseen_s < GAP_S:
        target.expected_across = across - to_beam_axes(target.x, target.z, view)[0]
        target.expected_up = position_mm[1] - target.y
    across_mm2 = right_x**2 * covariance_mm2[0, 0] + right_z**2 * covariance_mm2[2, 2]
    across_mm2 += 2 * right_x * right_z * covariance_mm2[0, 2]
    target.sigma_across = _sigma_mm(across_mm2 + target.expected_across**2)
    target.sigma_up = _sigma_mm(covariance_mm2[1, 1] + target.expected_up**2)
    x, z = to_room_axes(across - target.expected_across, min(max(depth, -_MOST_DEPTH_MM), _MOST_DEPTH_MM), view)
    return x, position_mm[1] - target.expected_up, z


@kernel
def _sigma_mm(variance_mm2: float) -> float:
    return min(math.sqrt(_LEAST_SIGMA_MM**2 + variance_mm2), _MOST_SIGMA_MM)


@kernel
def _still_holds(target: Target, tracks: Many[Track], by_blobs: bool) -> bool:
    """Whether the step is believable on the markers that passed. After a jump only clear ones count."""
    target.matched, total = 0, 0.0
    found = present = 0
    for k in range(len(tracks)):
        present += is_present(tracks[k])
        if tracks[k].found:
            found += 1
            total += tracks[k].strength ** 2
            target.matched += int(target.near or tracks[k].strength > _CLEAR_STRENGTH)
    # One that is suddenly alone may be on a clip, and would lead the others onto each other's shadows.
    if found == 1 and present > 1 and target.on_panel > 2 and is_following(target):
        return False
    if not by_blobs:
        return total > _CLEAR_WITHOUT_BLOBS**2 and 2 * found >= target.on_panel
    return total > _CLEAR_STRENGTH**2 and is_believable(target)


@kernel
def _last_in_view(tracks: Many[Track]) -> int:
    """The only marker that passed, if it is clear and looks as it used to; else −1."""
    found, last = 0, -1
    for k in range(len(tracks)):
        track = tracks[k]
        found += int(track.found)
        if track.found and track.typical and track.usual_contrast > 0 and track.strength > 2 * _CLEAR_STRENGTH:
            last = k
    return last if found == 1 else -1


@kernel
def _report(
    target: Target, tracks: Many[Track], alone: int, panel: Panel, uv_mm: Floats, scores: Floats, sigma_mm: Floats
) -> int:
    """The score is z² / (z² + 9), for a contrast z standard deviations above what the fit leaves unexplained."""
    count = 0
    for k in range(len(tracks)):
        track = tracks[k]
        track.found &= target.found
        uv_mm[k, 0] = uv_mm[k, 1] = scores[k] = sigma_mm[k] = math.nan
        if (track.found or k == alone) and not is_tentative(track):
            count += 1
            uv_mm[k, 0], uv_mm[k, 1] = from_pixel(track.column, track.row, panel)
            scores[k] = track.strength**2 / (track.strength**2 + _HALF_SCORE_STRENGTH**2)
            bias = _EDGE_BIAS_MM2 * track.tilt_per_mm * track.scale * target.portal
            sigma_mm[k] = math.sqrt(track.variance + bias**2) * panel.pitch_mm
    return count
