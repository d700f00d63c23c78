"""Keeps each track on its own marker where two come close."""

import math

from kvtrack.jit import kernel
from kvtrack.kernel_state import Many
from kvtrack.markers.joint.state import Track

_MERGING_MM = 1.2
_MOST_RADIAL_MM = 60.0  # for a swap; further out, rotation alone can reverse two markers
_SWAPPED_MM = 1.8
_SWAPPED_MM_PER_DEG = 0.04  # the longer that two have been told apart, the less likely a swap


@kernel
def mark_swaps(tracks: Many[Track]) -> None:
    """Sets `swapped` on any two that have changed places, and on one that has taken the place of a missing one."""
    for i in range(len(tracks)):
        for j in range(len(tracks)):
            first, second = tracks[i], tracks[j]
            if _has_taken_place(first, second) and (not second.found or _has_taken_place(second, first)):
                first.swapped = second.swapped = True


@kernel
def _has_taken_place(track: Track, other: Track) -> bool:
    """Whether it was found far from its own planned place, and much nearer the other's."""
    if not track.found or track.vouched or max(track.radial_mm, other.radial_mm) > _MOST_RADIAL_MM:
        return False
    own = math.hypot(track.column - track.planned_column, track.row - track.planned_row)
    others = math.hypot(track.column - other.planned_column, track.row - other.planned_row)
    least_mm = _SWAPPED_MM + _SWAPPED_MM_PER_DEG * min(track.seen_deg, other.seen_deg, 60.0)
    return bool(own > least_mm * track.scale and others < 0.6 * own)


@kernel
def is_present(track: Track) -> bool:
    """Whether it was seen when the target last was."""
    return bool(track.usual_contrast > 0 and track.unseen_s == 0)


@kernel
def share_out_blobs(tracks: Many[Track]) -> None:
    """Markers that are expected to merge make one blob that is neither's centre; any others cannot share a blob."""
    for i in range(len(tracks)):
        tracks[i].merged = tracks[i].unmistakable = False
        for j in range(i):
            if not (tracks[i].excluded or tracks[j].excluded):
                _share_out(tracks, i, j)
    for k in range(len(tracks)):
        tracks[k].found = tracks[k].matched  # subject to the gate


@kernel
def _share_out(tracks: Many[Track], i: int, j: int) -> None:
    first, second = tracks[i], tracks[j]
    touching = (first.radius_mm + second.radius_mm + _MERGING_MM) * first.scale
    merging = (
        math.hypot(first.expected_column - second.expected_column, first.expected_row - second.expected_row) < touching
    )
    if is_present(first) and is_present(second):
        if merging:
            first.merged = second.merged = True
            first.variance, second.variance = first.variance + touching**2 / 4, second.variance + touching**2 / 4
    elif (
        first.matched
        and second.matched
        and math.hypot(first.column - second.column, first.row - second.row) < touching / 2
    ):
        first_keeps = is_present(first) or (not is_present(second) and _off_expected(first) < _off_expected(second))
        loser = tracks[j if first_keeps else i]
        loser.matched, loser.merged = False, merging


@kernel
def _off_expected(track: Track) -> float:
    return math.hypot(track.column - track.expected_column, track.row - track.expected_row)
