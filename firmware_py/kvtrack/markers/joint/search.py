"""Looks for every marker's blobs, and decides whether the step that they agree on is to be believed."""

import math
from typing import Any

from kvtrack.frame import Counts
from kvtrack.geometry import Vector
from kvtrack.jit import kernel
from kvtrack.markers.blobs import Records, Template, match
from kvtrack.markers.flatten import Cells, Region, flatten, region_around
from kvtrack.markers.joint.state import MAP_CELLS, NEAR_BLOBS

NEAR_MM = 7.0, 14.0
"""How far every frame is searched from the last position, across the beam and along SI."""
LOCK_ON_MM = 29.0, 29.0
WIDE_MM = 29.0, 58.0
"""Round the running mean position."""
_LEAST_EVIDENCE = 5.0
_LEAST_FOR_JUMP = 8.0
_GAP_S = 1.0


@kernel
def count_on_panel(pixels: Counts, tracks: Records, step: tuple[float, float]) -> int:
    count = 0
    for k in range(len(tracks)):
        track = tracks[k]
        column, row = track.expected_column + step[0] * track.scale, track.expected_row - step[1] * track.scale
        margin = (track.half_axis_mm + 4 * track.cell_mm) * track.scale
        inside = margin < column < pixels.shape[1] - margin and margin < row < pixels.shape[0] - margin
        track.on_panel = inside and not track.excluded
        count += track.on_panel
    return count


@kernel
def search(pixels: Counts, track: Any, window: tuple[float, ...], maps: Cells, blobs: Records) -> None:
    """`window` is the centre's step from the expected place, then the reach; each in mm, across and up."""
    binning = max(1, round(track.cell_mm * track.scale))
    template = Template(track.expected_half_column, track.expected_half_row, False)
    wide, tall = abs(template.half_column), abs(template.half_row)
    if track.half_variance > (0.8 * binning) ** 2 or (track.usual_darkness == 0 and track.half_axis_mm > 0):
        wide = tall = track.half_axis_mm * track.scale
        template = Template(wide, 0.0, True)
    centre = track.expected_column + window[0] * track.scale, track.expected_row - window[1] * track.scale
    region = region_around(pixels, centre, (window[2] * track.scale + wide, window[3] * track.scale + tall), binning)
    rows = 0 if track.excluded else min(region.rows, MAP_CELLS // max(region.columns, 1))
    region = Region(region.left, region.top, region.columns, rows, binning)
    if rows:
        flatten(pixels, region, maps)
    match(maps, region, template, blobs)


@kernel
def wide_window(target: Any, right: Vector) -> tuple[float, float, float, float]:
    if not target.locked:
        return 0.0, 0.0, LOCK_ON_MM[0], LOCK_ON_MM[1]
    across = (target.mean_x - target.x) * right[0] + (target.mean_z - target.z) * right[2]
    # Half way to the running mean, which leaves a whole breath hold's reach from the last position too.
    up = (
        min(max((target.mean_y - target.y) / 2, -4.0), 4.0)
        if abs(target.mean_y - target.y) < 45
        else target.mean_y - target.y
    )
    return across, up, WIDE_MM[0], WIDE_MM[1]


@kernel
def clear_wide_blobs(blobs: Records) -> None:
    for k in range(len(blobs)):
        for slot in range(NEAR_BLOBS, blobs.shape[1]):
            blobs[k, slot].strength = 0.0


@kernel
def is_convincing(target: Any) -> bool:
    """Whether there is no call to look further afield."""
    return bool(target.locked and is_believable(target) and 2 * target.matched > target.on_panel)


@kernel
def is_following(target: Any) -> bool:
    """Whether this frame continues the last, with no gap and no jump."""
    return bool(target.locked and target.near and target.unseen_s < _GAP_S)


@kernel
def is_believable(target: Any) -> bool:
    following = is_following(target)
    if target.matched == 0 or target.evidence < (_LEAST_EVIDENCE if following else _LEAST_FOR_JUMP):
        return False
    if target.on_panel <= 1:
        # With no layout to go by, a marker is known only by being nearer than any look-alike was.
        return bool(math.hypot(target.step_across, target.step_up) < max(3.0, target.clearance_mm / 2))
    spare = 2 * target.matched - target.on_panel
    return bool(following or (target.matched >= 2 and spare >= (0 if target.near else 1)))
