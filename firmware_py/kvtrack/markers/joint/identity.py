"""Holds each track to the plan, which the filter, following small steps, could otherwise be led away from."""

import math

from kvtrack.geometry import Floats
from kvtrack.jit import kernel
from kvtrack.kernel_state import Many
from kvtrack.markers.joint.state import PER_MARKER, Track

_MOST_OFFSET_MM = 3.5
_MOST_ROTATION = math.radians(15)
_EARLY_STRETCH_MM, _EARLY_DEG = 2.3, 45.0
_MERGING_MM = 1.2
_MOST_APART_MM = 60.0  # for a swap; further apart, rotation alone can reverse two markers
_SWAPPED_MM = 1.8
_SWAPPED_MM_PER_DEG = 0.04  # the longer that two have been told apart, the less likely a swap


@kernel
def mark_strays(tracks: Many[Track], mean: Floats) -> None:
    """Sets `strayed` on the marker that is furthest from its planned place, and on any two that have changed places."""
    count, worst, most = len(tracks), -1, 1.0
    for k in range(count):
        excess = _offset_from_plan(tracks, mean, k) if count > 2 and not tracks[k].vouched else 0.0
        if excess > most:
            worst, most = k, excess
    if worst >= 0:
        tracks[worst].strayed = True
    for i in range(count):
        for j in range(count):
            if _has_taken_place(tracks[i], tracks[j]) and (
                not tracks[j].found or _has_taken_place(tracks[j], tracks[i])
            ):
                tracks[i].strayed = tracks[j].strayed = True


@kernel
def _offset_from_plan(tracks: Many[Track], mean: Floats, k: int) -> float:
    """How far it has been led from the plan, over the most that plan error, strain and rotation explain."""
    pull = stretch_mm = 0.0
    for j in range(len(tracks)):
        first, second, a, b = tracks[k], tracks[j], PER_MARKER * k, PER_MARKER * j
        x, y, z = first.plan_x - second.plan_x, first.plan_y - second.plan_y, first.plan_z - second.plan_z
        dx, dy, dz = mean[a] - mean[b], mean[a + 1] - mean[b + 1], mean[a + 2] - mean[b + 2]
        length = math.sqrt(x * x + y * y + z * z)
        pull += math.sqrt(dx * dx + dy * dy + dz * dz) / math.hypot(_MOST_OFFSET_MM, _MOST_ROTATION * length)
        stretch_mm += abs(math.sqrt((x + dx) ** 2 + (y + dy) ** 2 + (z + dz) ** 2) - length) / (1 + 0.005 * length)
    # Early on, a track that changes the layout's shape has more likely started on the wrong thing than been strained.
    early = stretch_mm / _EARLY_STRETCH_MM if tracks[k].seen_deg < _EARLY_DEG else 0.0
    return max(pull, early) / (len(tracks) - 1)


@kernel
def _has_taken_place(track: Track, other: Track) -> bool:
    """Whether it was found far from its own planned place, and much nearer the other's."""
    if (
        not track.found
        or track.vouched
        or math.hypot(track.plan_x - other.plan_x, track.plan_z - other.plan_z) > _MOST_APART_MM
    ):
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
