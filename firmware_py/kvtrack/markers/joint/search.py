"""Looks for every marker's blobs, and decides whether the step that they agree on is to be believed."""

import math

from kvtrack.frame import Counts
from kvtrack.geometry import Floats, Vector
from kvtrack.jit import kernel
from kvtrack.kernel_state import Many
from kvtrack.markers.blobs import Blob, Template, match
from kvtrack.markers.flatten import Cells, Region, flatten, region_around
from kvtrack.markers.joint.consensus import agree
from kvtrack.markers.joint.identity import is_present
from kvtrack.markers.joint.state import MAP_CELLS, NEAR_BLOBS, Target, Track

# How far is searched, across the beam and along SI: from the last position, then round the running mean.
CLOSE_MM = 3.5, 5.5
NEAR_MM = 7.0, 15.0
WIDE_MM = 29.0, 58.0
LOCK_ON_MM = 29.0, 29.0
_CLOSE_EVIDENCE = 10.0  # for each marker, to be content with the closest search
_LEAST_REACH = 9.0  # radii; in a smaller window a large marker would itself be most of the clutter
_MOST_PULL_MM = 5.0
_LEAST_EVIDENCE = 5.0
_LEAST_FOR_JUMP = 8.0
_CHANCE_PER_MARKER = 1.2  # each further marker can pick up some noise
_GAP_S = 1.0
_CLEARANCE_MM, _LOOK_AROUND_S = 10.0, 0.5


@kernel
def look(
    pixels: Counts, target: Target, tracks: Many[Track], table: Floats, blobs: Many[Blob], maps: Cells, right: Vector
) -> bool:
    """Searches ever further until there is no doubt left. Returns whether the target was found."""
    present = 0
    for k in range(len(tracks)):
        present += is_present(tracks[k])
        for slot in range(blobs.shape[1]):
            blobs[k, slot].strength = 0.0
    # A lone marker's look-alikes are only noticed if the search reaches them: often, and always while one is near.
    target.close_only_s += target.elapsed_s
    clear = target.clearance_mm > _CLEARANCE_MM and (
        target.close_only_s < _LOOK_AROUND_S or target.clearance_mm == math.inf
    )
    close = target.locked and target.unseen_s < _GAP_S and (present > 1 or clear)
    for stage in range(0 if close else 1, 3):
        target.close_only_s *= stage == 0
        reach = NEAR_MM if stage else CLOSE_MM
        window = (0.0, 0.0, reach[0], reach[1]) if stage < 2 else _wide_window(target, right)
        first, last = (0, NEAR_BLOBS) if stage < 2 else (NEAR_BLOBS, blobs.shape[1])
        for k in range(len(tracks)):
            _search(pixels, tracks[k], window, maps, blobs[k, first:last])
        agree(target, tracks, blobs, table, right)
        target.on_panel = _count_on_panel(pixels, tracks, (target.step_across, target.step_up))
        if target.locked and is_believable(target) and _is_enough(target, present, stage == 0):
            break
    return is_believable(target)


@kernel
def _is_enough(target: Target, present: int, close: bool) -> bool:
    """Whether nothing better could lie further out. Clips can stand in for markers, but make less of a case."""
    whole = target.matched >= present
    if 2 * target.matched <= target.on_panel:
        return False
    if close:
        return bool(whole and target.evidence > max(_CLOSE_EVIDENCE * present, 0.7 * target.usual_evidence))
    return bool((whole or target.near) and target.evidence > 0.5 * target.usual_evidence)


@kernel
def _count_on_panel(pixels: Counts, tracks: Many[Track], step: tuple[float, float]) -> int:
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
def _search(pixels: Counts, track: Track, window: tuple[float, ...], maps: Cells, blobs: Many[Blob]) -> None:
    """`window` is the centre's step from the expected place, then the reach; each in mm, across and up."""
    binning = max(1, round(track.cell_mm * track.scale))
    template = Template(track.expected_half_column, track.expected_half_row, False)
    wide, tall = abs(template.half_column), abs(template.half_row)
    if track.half_variance > (0.8 * binning) ** 2 or (track.usual_darkness == 0 and track.half_axis_mm > 0):
        wide = tall = track.half_axis_mm * track.scale
        template = Template(wide, 0.0, True)
    centre = track.expected_column + window[0] * track.scale, track.expected_row - window[1] * track.scale
    least = _LEAST_REACH * track.radius_mm
    reach = max(window[2], least) * track.scale + wide, max(window[3], least) * track.scale + tall
    region = region_around(pixels, centre, reach, binning)
    rows = 0 if track.excluded else min(region.rows, MAP_CELLS // max(region.columns, 1))
    region = Region(region.left, region.top, region.columns, rows, binning)
    if rows:
        flatten(pixels, region, maps)
    match(maps, region, template, blobs)


@kernel
def _wide_window(target: Target, right: Vector) -> tuple[float, float, float, float]:
    if not target.locked:
        return 0.0, 0.0, LOCK_ON_MM[0], LOCK_ON_MM[1]
    across = (target.mean_x - target.x) * right[0] + (target.mean_z - target.z) * right[2]
    # The running mean can be anywhere between two breath-hold levels, so the window never leaves the last position far.
    up = min(max(target.mean_y - target.y, -_MOST_PULL_MM), _MOST_PULL_MM)
    return across, up, WIDE_MM[0], WIDE_MM[1]


@kernel
def is_following(target: Target) -> bool:
    """Whether this frame continues the last, with no gap and no jump."""
    return bool(target.locked and target.near and target.unseen_s < _GAP_S)


@kernel
def is_believable(target: Target) -> bool:
    following = is_following(target)
    by_chance = _CHANCE_PER_MARKER * max(target.on_panel - 3, 0.0)
    if target.matched == 0 or target.evidence < by_chance + (_LEAST_EVIDENCE if following else _LEAST_FOR_JUMP):
        return False
    if target.on_panel <= 1:
        # With no layout to go by, a marker is known only by being nearer than any look-alike was.
        return bool(math.hypot(target.step_across, target.step_up) < max(3.0, target.clearance_mm / 2))
    spare = 2 * target.matched - target.on_panel
    return bool(following or (target.matched >= 2 and spare >= (0 if target.near else 1)))
