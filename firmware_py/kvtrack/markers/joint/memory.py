"""What the joint tracker carries from frame to frame, and how that ages, is learned and is forgotten."""

import math

from kvtrack.geometry import Floats, Vector
from kvtrack.jit import kernel
from kvtrack.kernel_state import Many
from kvtrack.markers.joint.axis import age_axis, forget_axis, learn_axis
from kvtrack.markers.joint.identity import mark_strays
from kvtrack.markers.joint.layout import PLAN_ERROR_MM, SETUP_ROTATION, allow_rotation, forget_marker, loosen
from kvtrack.markers.joint.measure import CONTRAST_PER_DARKNESS, contrast_change
from kvtrack.markers.joint.state import Layout, Target, Track

_CLICKED_MM = 4.0  # the operator may have clicked on a marker because it has migrated
_RETRY_MM, _RETRY_S = 1.0, 0.5
_ESTABLISHED_DEG, _SUSPECT_DEG = 25.0, 25.0
_DRIFT_MM2_PER_S = 0.1**2
_TURNING_PER_S = math.radians(0.8) ** 2
_STRAIN = 0.04
_TURN_PER_MM = math.radians(0.4)
_LONGEST_AGEING_S = 30.0  # or the gate of a marker that has gone would grow until it took in a clip
_LONGEST_AXIS_AGEING_S = 8.0  # for one pause: the rods' directions are how the patient is recognised after it
_RUNNING_MEAN_S = 20.0
_SPEED_MEMORY_S = 4.0
_FIRST_SPEED_MM_S = 6.0
_FIRST_DRIFT_SCALE, _MOST_DRIFT_SCALE = 3.0, 30.0


@kernel
def forget(target: Target, tracks: Many[Track], layout: Layout) -> None:
    """Back to the plan, but for the shared shift."""
    target.locked, target.unseen_s, target.clearance_mm, target.drift_scale = False, 0.0, math.inf, _FIRST_DRIFT_SCALE
    target.speed_across = target.speed_up = _FIRST_SPEED_MM_S
    target.mean_x, target.mean_y, target.mean_z, target.reference_y = target.x, target.y, target.z, target.y
    for k in range(len(tracks)):
        _forget_track(tracks[k], layout, k, _CLICKED_MM if tracks[k].clicked else PLAN_ERROR_MM)
        tracks[k].absent_deg = 0.0
    allow_rotation(layout.covariance, tracks, SETUP_ROTATION**2)


@kernel
def _forget_track(track: Track, layout: Layout, k: int, offset_mm: float) -> None:
    track.unseen_s = track.seen_deg = track.presence = track.usual_darkness = track.usual_contrast = 0.0
    track.vouched = track.found = False
    forget_axis(track.axis, track.half_axis_mm)
    forget_marker(layout, k, offset_mm)


@kernel
def age(target: Target, tracks: Many[Track], covariance: Floats) -> None:
    ageing_s = min(target.elapsed_s, max(_LONGEST_AGEING_S - target.unseen_s, 0.0))
    # Faster drift is a matter of breaths: over a longer time the tissue comes back rather than wandering off.
    drifting_s = ageing_s + (target.drift_scale - 1) * min(ageing_s, max(1.0 - target.unseen_s, 0.0))
    target.unseen_s += target.elapsed_s
    allow_rotation(covariance, tracks, _TURNING_PER_S * drifting_s)
    for k in range(len(tracks)):
        if tracks[k].unseen_s < _LONGEST_AGEING_S:
            loosen(covariance, k, _DRIFT_MM2_PER_S * drifting_s)
            age_axis(tracks[k].axis, tracks[k].half_axis_mm, min(ageing_s, _LONGEST_AXIS_AGEING_S))


@kernel
def take_step(target: Target, tracks: Many[Track], covariance: Floats, right: Vector, sign: float) -> None:
    """Moves the target by the agreed step, or with a sign of −1 takes that back.

    A step also has a part along the beam that no one has seen, so it reopens every offset, depth included.
    """
    move(target, sign * target.step_across, sign * target.step_up, right)
    if not target.locked:
        target.reference_y = target.y
        return
    step_mm = math.hypot(target.step_across, target.step_up)
    allow_rotation(covariance, tracks, sign * (_TURN_PER_MM * min(step_mm, 8.0)) ** 2)
    for k in range(len(tracks)):
        loosen(covariance, k, sign * (_STRAIN * min(step_mm, 20.0)) ** 2)


@kernel
def move(target: Target, across_mm: float, up_mm: float, right: Vector) -> None:
    target.x += across_mm * right[0]
    target.y += up_mm
    target.z += across_mm * right[2]


@kernel
def remember_target(target: Target) -> None:
    share = 1 - math.exp(-min(target.unseen_s, 1.0) / _RUNNING_MEAN_S) if target.locked else 1.0
    target.mean_x += share * (target.x - target.mean_x)
    target.mean_y += share * (target.y - target.mean_y)
    target.mean_z += share * (target.z - target.mean_z)
    if target.locked and 0 < target.unseen_s < 1:
        fade = math.exp(-target.unseen_s / _SPEED_MEMORY_S)
        across, up = target.step_across / target.unseen_s, target.step_up / target.unseen_s
        target.speed_across = math.sqrt(fade * target.speed_across**2 + (1 - fade) * across**2)
        target.speed_up = math.sqrt(fade * target.speed_up**2 + (1 - fade) * up**2)
    target.usual_evidence += (0.3 if target.locked else 1.0) * (target.evidence - target.usual_evidence)
    if target.rival_mm < math.inf:
        target.clearance_mm = target.rival_mm
    # Tissue that keeps surprising the filter is allowed to drift faster.
    target.drift_scale = min(max(target.drift_scale * (0.95 + 0.05 * target.chi_square), 1.0), _MOST_DRIFT_SCALE)
    target.locked, target.unseen_s = True, 0.0


@kernel
def remember_markers(target: Target, tracks: Many[Track], layout: Layout, right: Vector) -> None:
    change = contrast_change(tracks)
    for k in range(len(tracks)):
        track = tracks[k]
        if track.found:
            learn_axis(tracks[k].axis, track, right)
            _remember_look(track)
            track.seen_deg += min(target.turn_deg, 10.0)
            track.unseen_s, track.vouched = 0.0, track.vouched or track.clicked
            track.absent_deg *= track.seen_deg < _ESTABLISHED_DEG
        else:
            track.absent_deg += min(target.turn_deg, 10.0) * (track.on_panel and track.seen_deg < _ESTABLISHED_DEG)
            track.unseen_s += min(target.elapsed_s, _RETRY_S) + 1e-6
            track.usual_contrast *= math.sqrt(change)
        track.clicked = False
    mark_strays(tracks, layout.mean)
    for k in range(len(tracks)):
        # What little was learned of one that is lost early may have been learned from a clip, or from a neighbour.
        if tracks[k].strayed or (tracks[k].seen_deg < _ESTABLISHED_DEG and tracks[k].unseen_s > _RETRY_S):
            _forget_track(tracks[k], layout, k, _RETRY_MM)


@kernel
def is_tentative(track: Track) -> bool:
    """One that has long been in view and not found may have migrated, and what passes its place may be a clip."""
    return bool(track.absent_deg > _SUSPECT_DEG)


@kernel
def _remember_look(track: Track) -> None:
    share = min(0.5, 0.05 * track.strength) if track.usual_contrast > 0 else 1.0
    track.usual_contrast += share * (track.contrast - track.usual_contrast)
    if track.matched:
        track.usual_darkness += share * (track.darkness - track.usual_darkness)
    elif track.usual_darkness == 0:
        track.usual_darkness = track.contrast / CONTRAST_PER_DARKNESS
