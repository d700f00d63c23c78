"""Looks for every marker's blobs, and decides whether the step that they agree on is to be believed."""

import math

from kvtrack.frame import Counts
from kvtrack.jit import kernel
from kvtrack.kernel_state import Many
from kvtrack.markers.aperture import flatten_open_field, is_open, open_part
from kvtrack.markers.blobs import Blob, Template, match
from kvtrack.markers.flatten import Cells, Region, flatten, region_around
from kvtrack.markers.joint.consensus import agree, has_faded
from kvtrack.markers.joint.identity import is_present
from kvtrack.markers.joint.state import MAP_CELLS, NEAR_BLOBS, Target, Track, Workspace

# How far is searched at least, across the beam and along SI.
CLOSE_MM = 3.5, 5.5
NEAR_MM = 7.0, 15.0
WIDE_MM = 29.0, 58.0
LOCK_ON_MM = 29.0, 29.0
PORTAL_CLOSE_MM = 2.5, 2.5
PORTAL_WIDE_MM = 16.0, 7.0
"""What kV cannot see lies across the MV beam. Along SI there is room to notice that the two panels disagree."""
_REACH_SIGMAS = 3.0
CLEAR_LEAD = 4.0
_KNOWN_SI_MM = 7.0  # less than the set-up error
_WELL_KNOWN_MM, _FAINT_EVIDENCE = 1.5, 20.0
_RING_MM = 1.0  # from a marker's side to the pixels that must be in the open field
_CLOSE_EVIDENCE = 10.0  # for each marker, to be content with the closest search
_LEAST_REACH = 9.0  # radii; in a smaller window a large marker would itself be most of the clutter
_LEAST_EVIDENCE = 5.0
_LEAST_FOR_JUMP = 8.0
_CHANCE_PER_MARKER = 1.2  # each further marker can pick up some noise
GAP_S = 1.0
_CLOSE, _NEAR, _WIDE = range(3)
_CLEARANCE_MM, _LOOK_AROUND_S = 10.0, 0.5


@kernel
def look(pixels: Counts, target: Target, tracks: Many[Track], blobs: Many[Blob], workspace: Workspace) -> bool:
    """Searches ever further until there is no doubt left. Returns whether the target was found."""
    present = target.wanted = 0
    for k in range(len(tracks)):
        present, target.wanted = present + is_present(tracks[k]), target.wanted + (not tracks[k].excluded)
        for slot in range(blobs.shape[1]):
            blobs[k, slot].strength = 0.0
    # A lone marker's look-alikes are only noticed if the search reaches them: often, and always while one is near.
    target.close_only_s += target.elapsed_s
    clear = target.clearance_mm > _CLEARANCE_MM and (
        target.close_only_s < _LOOK_AROUND_S or target.clearance_mm == math.inf
    )
    close = target.portal or (target.locked and target.unseen_s < GAP_S and (present > 1 or clear))
    for stage in range(3):
        if (stage == _CLOSE and not close) or (stage == _NEAR and target.portal):
            continue
        target.close_only_s *= stage == _CLOSE
        first, last = (NEAR_BLOBS, blobs.shape[1]) if stage == _WIDE else (0, NEAR_BLOBS)
        for k in range(len(tracks)):
            _search(pixels, target, tracks[k], _reach_mm(target, stage), workspace.maps, blobs[k, first:last])
        agree(target, tracks, blobs, workspace.table)
        target.on_panel = _count_on_panel(pixels, target, tracks)
        if stage == _WIDE:
            for k in range(len(tracks)):
                tracks[k].checked_darkness *= target.ghost  # or the next frame would be content with the shadows
        elif is_believable(target) and _is_enough(target, present, stage == _CLOSE) and not has_faded(tracks):
            break
    return is_believable(target)


@kernel
def look_where_expected(pixels: Counts, target: Target, tracks: Many[Track]) -> bool:
    """Takes the step that the belief expects, if that is well known and the markers may be there without making blobs.

    The fit sees more than the search does: markers at the limit of the noise, and those beside a leaf.
    """
    faint = target.locked and target.unseen_s < GAP_S and target.usual_evidence < _FAINT_EVIDENCE and target.wanted > 1
    unopposed = target.portal and (target.near or target.evidence < _FAINT_EVIDENCE)
    if not (faint or unopposed) or max(target.sigma_across, target.sigma_up) > _WELL_KNOWN_MM:
        return False
    target.step_across, target.step_up, target.near = target.expected_across, target.expected_up, True
    target.matched = 0
    for k in range(len(tracks)):
        tracks[k].matched = False
    target.on_panel = _count_on_panel(pixels, target, tracks)
    return target.on_panel > 0


@kernel
def _reach_mm(target: Target, stage: int) -> tuple[float, float]:
    if target.portal:
        across_mm, up_mm = PORTAL_CLOSE_MM if stage == _CLOSE else PORTAL_WIDE_MM
    else:
        across_mm, up_mm = (CLOSE_MM, NEAR_MM, WIDE_MM if target.locked else LOCK_ON_MM)[stage]
    if stage == _WIDE or target.portal:
        return max(across_mm, _REACH_SIGMAS * target.sigma_across), max(up_mm, _REACH_SIGMAS * target.sigma_up)
    return across_mm, up_mm


@kernel
def _is_enough(target: Target, present: int, close: bool) -> bool:
    """Whether nothing better could lie further out. Clips can stand in for markers, but make less of a case."""
    whole = target.matched >= present
    if target.portal:
        return bool(target.near and target.matched >= target.on_panel)
    if not target.locked or target.unseen_s > GAP_S or 2 * target.matched <= target.on_panel:
        return False
    if close:
        return bool(whole and target.evidence > max(_CLOSE_EVIDENCE * present, 0.7 * target.usual_evidence))
    return bool((whole or target.near) and target.evidence > 0.5 * target.usual_evidence)


@kernel
def _count_on_panel(pixels: Counts, target: Target, tracks: Many[Track]) -> int:
    """The markers that should be in view after the step: in an MV frame, those that are clear of the leaves."""
    count = 0
    for k in range(len(tracks)):
        track = tracks[k]
        column = track.expected_column + target.step_across * track.scale
        row = track.expected_row - target.step_up * track.scale
        margin = (track.half_axis_mm + 4 * track.cell_mm) * track.scale
        inside = margin < column < pixels.shape[1] - margin and margin < row < pixels.shape[0] - margin
        track.on_panel = inside and not track.excluded
        if target.portal:
            track.on_panel &= is_clear_of_leaves(pixels, target, track, column, row)
        count += track.on_panel
    return count


@kernel
def _search(
    pixels: Counts, target: Target, track: Track, reach_mm: tuple[float, float], maps: Cells, blobs: Many[Blob]
) -> None:
    binning = max(1, round(track.cell_mm * track.scale))
    template = Template(track.expected_half_column, track.expected_half_row, False)
    wide, tall = abs(template.half_column), abs(template.half_row)
    unknown = track.usual_darkness == 0 and track.half_axis_mm > 0 and not target.portal
    if unknown or track.half_variance > (0.8 * binning) ** 2:
        wide = tall = track.half_axis_mm * track.scale
        template = Template(wide, 0.0, True)
    least = _LEAST_REACH * track.radius_mm / (2 if target.portal else 1)
    reach = max(reach_mm[0], least) * track.scale + wide, max(reach_mm[1], least) * track.scale + tall
    region = region_around(pixels, (track.expected_column, track.expected_row), reach, binning)
    rows = 0 if track.excluded else min(region.rows, MAP_CELLS // max(region.columns, 1))
    region = Region(region.left, region.top, region.columns, rows, binning)
    most_noise = math.inf
    if target.portal:
        region, level = open_part(pixels, region, target.open_level)
        if region.rows:
            most_noise = flatten_open_field(pixels, region, level, track.opacity, maps)
    elif rows:
        flatten(pixels, region, maps)
    match(maps, region, template, most_noise, blobs)
    for slot in range(len(blobs) if target.portal else 0):
        blob = blobs[slot]
        if blob.strength > 0 and not is_clear_of_leaves(pixels, target, track, blob.column, blob.row):
            blob.strength = 0.0


@kernel
def is_clear_of_leaves(pixels: Counts, target: Target, track: Track, column: float, row: float) -> bool:
    return is_open(pixels, column, row, (track.radius_mm + _RING_MM) * track.scale, target.open_level, track.opacity)


@kernel
def is_following(target: Target) -> bool:
    """Whether this frame continues the last, with no gap and no jump."""
    return bool(target.locked and target.near and target.unseen_s < GAP_S)


@kernel
def is_believable(target: Target) -> bool:
    following = is_following(target)
    by_chance = _CHANCE_PER_MARKER * max(target.on_panel - 3, 0.0)
    if target.matched == 0 or target.evidence < by_chance + (
        _LEAST_EVIDENCE if following or target.portal else _LEAST_FOR_JUMP
    ):
        return False
    if target.portal:
        # The leaves may leave a single marker in view, which is then known only by its SI.
        at_its_si = target.sigma_up < _KNOWN_SI_MM and abs(target.step_up) < _REACH_SIGMAS * target.sigma_up
        known = target.matched > 1 or target.wanted == 1 or at_its_si
        return bool(known and target.lead > CLEAR_LEAD and 2 * target.matched > target.on_panel - target.near)
    if target.on_panel <= 1:
        # With no layout to go by, a marker is known only by being nearer than any look-alike was.
        return bool(math.hypot(target.step_across, target.step_up) < max(3.0, target.clearance_mm / 2))
    spare = 2 * target.matched - target.on_panel
    return bool(following or (target.matched >= 2 and spare >= (0 if target.near else 1)))
