"""Holds each track to the plan, which the filter, following small steps, could otherwise be led away from."""

import math
from typing import Any

from kvtrack.geometry import Floats
from kvtrack.jit import kernel
from kvtrack.markers.blobs import Records
from kvtrack.markers.joint.state import PER_MARKER

_LEASH_MM = 3.5
_LEASH_PER_ARM = 0.17  # a rotation of ten degrees
_MERGING_MM = 1.2
_MOST_APART_MM = 60.0  # for a swap; further apart, rotation alone can reverse two markers
_SWAPPED_MM = 1.8
_SWAPPED_MM_PER_DEG = 0.04  # the longer that two have been told apart, the less likely a swap


@kernel
def mark_strays(tracks: Records, mean: Floats) -> None:
    """Sets `strayed` on the marker that is furthest beyond its leash, and on any two that have changed places."""
    count, worst, most = len(tracks), -1, 1.0
    for k in range(count):
        excess = _pull_on_leash(tracks, mean, k) if count > 2 and not tracks[k].vouched else 0.0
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
def _pull_on_leash(tracks: Records, mean: Floats, k: int) -> float:
    """Its offset from the others' mean offset, over the most that plan error, strain and rotation explain."""
    others, offset_mm2 = len(tracks) - 1, 0.0
    for axis in range(3):
        offset = 0.0
        for j in range(len(tracks)):
            offset += (mean[PER_MARKER * k + axis] - mean[PER_MARKER * j + axis]) / others
        offset_mm2 += offset**2
    x = y = z = 0.0
    for j in range(len(tracks)):
        x += (tracks[k].plan_x - tracks[j].plan_x) / others
        y += (tracks[k].plan_y - tracks[j].plan_y) / others
        z += (tracks[k].plan_z - tracks[j].plan_z) / others
    return math.sqrt(offset_mm2) / math.hypot(_LEASH_MM, _LEASH_PER_ARM * 1.5 * math.sqrt(x * x + y * y + z * z))


@kernel
def _has_taken_place(track: Any, other: Any) -> bool:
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
def is_present(track: Any) -> bool:
    """Whether it was seen when the target last was."""
    return bool(track.usual_contrast > 0 and track.unseen_s == 0)


@kernel
def share_out_blobs(tracks: Records) -> None:
    """Markers that are expected to merge make one blob that is neither's centre; any others cannot share a blob."""
    for i in range(len(tracks)):
        tracks[i].merged = False
        for j in range(i):
            first, second = tracks[i], tracks[j]
            if first.excluded or second.excluded:
                continue
            touching = (first.radius_mm + second.radius_mm + _MERGING_MM) * first.scale
            expected = math.hypot(
                first.expected_column - second.expected_column, first.expected_row - second.expected_row
            )
            if expected < touching and is_present(first) and is_present(second):
                first.merged = second.merged = True
                first.variance, second.variance = first.variance + touching**2 / 4, second.variance + touching**2 / 4
            elif (
                first.matched
                and second.matched
                and math.hypot(first.column - second.column, first.row - second.row) < touching / 2
            ):
                if is_present(first) != is_present(second):
                    tracks[j if is_present(first) else i].matched = False
                elif expected > touching:
                    tracks[j if _off_expected(first) < _off_expected(second) else i].matched = False
    for k in range(len(tracks)):
        tracks[k].found = tracks[k].matched  # subject to the gate


@kernel
def _off_expected(track: Any) -> float:
    return math.hypot(track.column - track.expected_column, track.row - track.expected_row)
