"""One frame of the joint tracker: predict, look, measure, learn."""

import math
from typing import Any

from kvtrack.frame import Counts
from kvtrack.geometry import Floats, Panel, Vector, View, from_pixel, to_beam_axes, to_room_axes
from kvtrack.jit import kernel
from kvtrack.markers.blobs import Records
from kvtrack.markers.flatten import Cells
from kvtrack.markers.joint.axis import age_axis, forget_axis, learn_axis, project_axis
from kvtrack.markers.joint.consensus import agree
from kvtrack.markers.joint.identity import mark_strays, share_out_blobs
from kvtrack.markers.joint.layout import (
    PLAN_ERROR_MM,
    SETUP_ROTATION,
    age_layout,
    allow_rotation,
    fill_table,
    forget_marker,
    gate,
    learn_layout,
    loosen,
    place_markers,
)
from kvtrack.markers.joint.measure import contrast_change, judge, start_fits
from kvtrack.markers.joint.search import (
    NEAR_MM,
    clear_wide_blobs,
    count_on_panel,
    is_believable,
    is_convincing,
    is_following,
    search,
    wide_window,
)
from kvtrack.markers.joint.state import NEAR_BLOBS, Layout

_CLICKED_MM = 4.0  # the operator may have clicked on a marker because it has migrated
_RETRY_MM = 1.0
_CLEAR_STRENGTH = 4.0
_STRAIN = 0.04
_TURN_PER_MM = math.radians(0.4)
_ESTABLISHED_DEG = 25.0
_RETRY_S = 0.5
_LONGEST_AGEING_S = 30.0
_MOST_DEPTH_MM = 40.0
_RUNNING_MEAN_S = 20.0
_SPEED_MEMORY_S = 4.0
_FIRST_SPEED_MM_S = 6.0
_FIRST_UNREST, _MOST_UNREST = 3.0, 30.0
_HALF_SCORE_STRENGTH = 3.0


@kernel
def forget(target: Records, tracks: Records, axes: Floats, layout: Layout) -> None:
    """Back to the plan, but for the shared shift."""
    whole = target[0]
    whole.locked, whole.unseen_s, whole.clearance_mm = False, 0.0, math.inf
    whole.speed_across = whole.speed_up = _FIRST_SPEED_MM_S
    whole.unrest = _FIRST_UNREST
    for k in range(len(tracks)):
        _forget_track(tracks, axes, layout, k, _CLICKED_MM if tracks[k].clicked else PLAN_ERROR_MM)
    allow_rotation(layout.covariance, tracks, SETUP_ROTATION**2)


@kernel
def _forget_track(tracks: Records, axes: Floats, layout: Layout, k: int, offset_mm: float) -> None:
    track = tracks[k]
    track.unseen_s = track.seen_deg = track.presence = track.usual_darkness = track.usual_contrast = 0.0
    track.vouched = False
    forget_axis(axes[k], track.half_axis_mm)
    forget_marker(layout, k, offset_mm)


@kernel
def _right(view: View) -> Vector:
    x, z = to_room_axes(1.0, 0.0, view)
    return x, 0.0, z


@kernel
def predict(
    target: Records,
    tracks: Records,
    axes: Floats,
    layout: Layout,
    view: View,
    panel: Panel,
    expected_mm: Vector,
    since: tuple[float, float],
) -> None:
    """`expected_mm` may be NaN. Once locked on, only its depth is wanted: the rest is better known here."""
    whole, right = target[0], _right(view)
    whole.elapsed_s, whole.turn_deg = since
    for k in range(len(tracks)):
        tracks[k].strayed = False
    if whole.locked:
        across, depth = to_beam_axes(whole.x, whole.z, view)
        if not math.isnan(expected_mm[0]):
            depth = to_beam_axes(expected_mm[0], expected_mm[2], view)[1]
        whole.x, whole.z = to_room_axes(across, min(max(depth, -_MOST_DEPTH_MM), _MOST_DEPTH_MM), view)
        whole.unseen_s += whole.elapsed_s
        ageing_s = (
            min(whole.elapsed_s, _LONGEST_AGEING_S) if whole.unseen_s - whole.elapsed_s < _LONGEST_AGEING_S else 0.0
        )
        age_layout(layout.covariance, tracks, ageing_s * whole.unrest)
        for k in range(len(tracks)):
            age_axis(axes[k], tracks[k].half_axis_mm, ageing_s if tracks[k].unseen_s < _LONGEST_AGEING_S else 0.0)
    else:
        whole.mean_x, whole.mean_y, whole.mean_z, whole.reference_y = whole.x, whole.y, whole.z, whole.y
    place_markers(whole, tracks, layout.mean, view, panel)
    for k in range(len(tracks)):
        project_axis(axes[k], tracks[k], right)
    fill_table(layout, tracks, right, whole.y - whole.reference_y)


@kernel
def look(
    pixels: Counts,
    target: Records,
    tracks: Records,
    table: Floats,
    blobs: Records,
    maps: Cells,
    view: View,
) -> bool:
    """Searches near the last position, then widely if that leaves doubt. Returns whether the target was found."""
    whole, right = target[0], _right(view)
    window, first, last = (0.0, 0.0, NEAR_MM[0], NEAR_MM[1]), 0, NEAR_BLOBS
    clear_wide_blobs(blobs)
    for _ in range(2):
        for k in range(len(tracks)):
            search(pixels, tracks[k], window, maps, blobs[k, first:last])
        agree(whole, tracks, blobs, table, right)
        whole.on_panel = count_on_panel(pixels, tracks, (whole.step_across, whole.step_up))
        if is_convincing(whole):
            break
        window, first, last = wide_window(whole, right), NEAR_BLOBS, blobs.shape[1]
    return is_believable(whole)


@kernel
def settle(target: Records, tracks: Records, layout: Layout, view: View, panel: Panel) -> None:
    """Moves the target by the agreed step, gates the blobs, and gives each fit its start and its prior."""
    whole, right = target[0], _right(view)
    _move(whole, whole.step_across, whole.step_up, right)
    if not whole.locked:
        whole.reference_y = whole.y
    _strain(whole, tracks, layout.covariance, 1.0)
    place_markers(whole, tracks, layout.mean, view, panel)
    share_out_blobs(tracks)
    for k in range(len(tracks)):
        tracks[k].found = tracks[k].matched
    fill_table(layout, tracks, right, whole.y - whole.reference_y)
    gate(layout.table, tracks)
    start_fits(tracks, whole.locked)


@kernel
def learn(target: Records, tracks: Records, axes: Floats, layout: Layout, view: View) -> int:
    """Judges and gates the fits, and learns from those that pass. Returns how many did."""
    whole, right = target[0], _right(view)
    judge(tracks, is_following(whole))
    fill_table(layout, tracks, right, whole.y - whole.reference_y)
    surprise = gate(layout.table, tracks)
    count = whole.matched = 0
    chi_square = 0.0
    for k in range(len(tracks)):
        count += tracks[k].found
        chi_square += tracks[k].strength ** 2 if tracks[k].found else 0.0
        whole.matched += tracks[k].found and (whole.near or tracks[k].strength > _CLEAR_STRENGTH)
    if chi_square < _CLEAR_STRENGTH**2 or not is_believable(whole):
        _move(whole, -whole.step_across, -whole.step_up, right)
        _strain(whole, tracks, layout.covariance, -1.0)
        return 0
    across, up = learn_layout(layout, tracks)
    _move(whole, across, up, right)
    _follow(whole)
    # Tissue that keeps surprising the filter is allowed to drift faster.
    whole.unrest = min(max(whole.unrest * (0.95 + 0.05 * surprise), 1.0), _MOST_UNREST)
    change = contrast_change(tracks)
    for k in range(len(tracks)):
        track = tracks[k]
        if track.found:
            learn_axis(axes[k], track, right)
            _remember(track, whole.turn_deg)
            continue
        track.unseen_s += whole.elapsed_s
        track.usual_contrast *= math.sqrt(change)
        if track.seen_deg < _ESTABLISHED_DEG and track.unseen_s > _RETRY_S:
            # What little was learned may have been learned from a clip, or from a neighbour.
            _forget_track(tracks, axes, layout, k, _RETRY_MM)
    mark_strays(tracks, layout.mean)
    for k in range(len(tracks)):
        if tracks[k].strayed:
            _forget_track(tracks, axes, layout, k, _RETRY_MM)
            count, tracks[k].found = count - tracks[k].found, False
    return count


@kernel
def _strain(target: Any, tracks: Records, covariance: Floats, sign: float) -> None:
    """A step also has a part along the beam that no one has seen, so it reopens every offset, depth included."""
    step_mm = math.hypot(target.step_across, target.step_up) if target.locked else 0.0
    allow_rotation(covariance, tracks, sign * (_TURN_PER_MM * min(step_mm, 8.0)) ** 2)
    for k in range(len(tracks)):
        loosen(covariance, k, sign * (_STRAIN * min(step_mm, 20.0)) ** 2)


@kernel
def _move(target: Any, across_mm: float, up_mm: float, right: Vector) -> None:
    target.x += across_mm * right[0]
    target.y += up_mm
    target.z += across_mm * right[2]


@kernel
def _follow(target: Any) -> None:
    """Updates the running mean, the speeds, and the distance to the nearest look-alike."""
    share = 1 - math.exp(-min(target.unseen_s, 1.0) / _RUNNING_MEAN_S) if target.locked else 1.0
    target.mean_x += share * (target.x - target.mean_x)
    target.mean_y += share * (target.y - target.mean_y)
    target.mean_z += share * (target.z - target.mean_z)
    if target.locked and 0 < target.unseen_s < 1:
        fade = math.exp(-target.unseen_s / _SPEED_MEMORY_S)
        across, up = target.step_across / target.unseen_s, target.step_up / target.unseen_s
        target.speed_across = math.sqrt(fade * target.speed_across**2 + (1 - fade) * across**2)
        target.speed_up = math.sqrt(fade * target.speed_up**2 + (1 - fade) * up**2)
    if target.rival_mm < math.inf:
        target.clearance_mm = target.rival_mm
    target.locked, target.unseen_s = True, 0.0


@kernel
def _remember(track: Any, turn_deg: float) -> None:
    share = min(0.5, 0.05 * track.strength) if track.usual_contrast > 0 else 1.0
    track.usual_contrast += share * (track.contrast - track.usual_contrast)
    if track.matched or track.usual_darkness == 0:
        track.usual_darkness += share * (
            (track.darkness if track.matched else track.contrast / 1.5) - track.usual_darkness
        )
    track.seen_deg += min(turn_deg, 10.0)
    track.unseen_s, track.vouched, track.clicked = 0.0, track.vouched or track.clicked, False


@kernel
def report(tracks: Records, any_found: bool, panel: Panel, uv_mm: Floats, scores: Floats) -> None:
    """The score is z² / (z² + 9), for a contrast z standard deviations above what the fit leaves unexplained."""
    for k in range(len(tracks)):
        track = tracks[k]
        track.found &= any_found
        uv_mm[k, 0] = uv_mm[k, 1] = scores[k] = math.nan
        if track.found:
            uv_mm[k, 0], uv_mm[k, 1] = from_pixel(track.column, track.row, panel)
            scores[k] = track.strength**2 / (track.strength**2 + _HALF_SCORE_STRENGTH**2)
