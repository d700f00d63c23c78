"""What the joint tracker carries from frame to frame, and how that ages, is learned and is forgotten."""

import math

from kvtrack.jit import kernel
from kvtrack.kernel_state import Many
from kvtrack.markers.joint.axis import age_axis, forget_axis, has_planned_length, learn_axis
from kvtrack.markers.joint.identity import mark_swaps
from kvtrack.markers.joint.measure import CONTRAST_PER_DARKNESS, contrast_change
from kvtrack.markers.joint.state import Target, Track

_RETRY_S = 0.5
_ESTABLISHED_DEG, _SUSPECT_DEG = 25.0, 25.0
_LONGEST_AGEING_S = 30.0  # or a marker that has gone would come to be matched by a clip of any shape
_LONGEST_STEP_S = 8.0  # for one pause: the rods' directions are how the patient is recognised after it
_GHOST_DEG = 3.0  # of gantry turn, after which shadows that are fixed on the panel no longer lie as the markers do


@kernel
def forget(target: Target, tracks: Many[Track]) -> None:
    target.locked, target.unseen_s, target.clearance_mm = False, 0.0, math.inf
    for k in range(len(tracks)):
        _forget_track(tracks[k])
        tracks[k].absent_deg = 0.0


@kernel
def _forget_track(track: Track) -> None:
    track.unseen_s = track.seen_deg = track.presence = 0.0
    track.usual_darkness = track.usual_contrast = track.darkest = track.checked_darkness = 0.0
    track.vouched = track.found = False
    forget_axis(track.axis, track.half_axis_mm)


@kernel
def age(target: Target, tracks: Many[Track]) -> None:
    ageing_s = min(target.elapsed_s, max(_LONGEST_AGEING_S - target.unseen_s, 0.0), _LONGEST_STEP_S)
    target.unseen_s += target.elapsed_s
    for k in range(len(tracks)):
        if tracks[k].unseen_s < _LONGEST_AGEING_S:
            age_axis(tracks[k].axis, tracks[k].half_axis_mm, ageing_s)


@kernel
def learn_frame(targets: Many[Target], tracks: Many[Track]) -> None:
    """Learns from the kV frame last tracked. Must run once before the next."""
    target = targets[0]
    if not target.found:
        return
    target.usual_evidence += (0.3 if target.locked else 1.0) * (target.evidence - target.usual_evidence)
    if target.rival_mm < math.inf:
        target.clearance_mm = target.rival_mm
    target.locked, target.unseen_s = True, 0.0
    change, turn_deg = contrast_change(tracks), min(target.turn_deg, 10.0)
    for k in range(len(tracks)):
        track = tracks[k]
        if track.found:
            learn_axis(track, target)
            _remember_look(track, turn_deg)
            track.seen_deg += turn_deg
            track.unseen_s, track.vouched = 0.0, track.vouched or track.clicked
            track.absent_deg *= track.seen_deg < _ESTABLISHED_DEG
        else:
            track.absent_deg += turn_deg * (track.on_panel and track.seen_deg < _ESTABLISHED_DEG)
            track.unseen_s += min(target.elapsed_s, _RETRY_S) + 1e-6
            track.usual_contrast *= math.sqrt(change)
        track.clicked = False
    mark_swaps(tracks)
    for k in range(len(tracks)):
        # One that is lost early, or had grown the wrong length, may have been learned from a clip or a neighbour.
        track = tracks[k]
        if track.swapped or (
            track.unseen_s > _RETRY_S and (track.seen_deg < _ESTABLISHED_DEG or not has_planned_length(track))
        ):
            _forget_track(track)


@kernel
def is_tentative(track: Track) -> bool:
    """One that has long been in view and not found may have migrated, and what passes its place may be a clip."""
    return bool(track.absent_deg > _SUSPECT_DEG)


@kernel
def _remember_look(track: Track, turn_deg: float) -> None:
    share = min(0.5, 0.05 * track.strength) if track.usual_contrast > 0 else 1.0
    track.usual_contrast += share * (track.contrast - track.usual_contrast)
    if track.matched:
        track.usual_darkness += share * (track.darkness - track.usual_darkness)
    elif track.usual_darkness == 0:
        track.usual_darkness = track.contrast / CONTRAST_PER_DARKNESS
    kept = math.exp(-turn_deg / _GHOST_DEG)
    track.darkest = max(kept * track.darkest, track.usual_darkness)
    track.checked_darkness = max(kept * track.checked_darkness, track.usual_darkness)
