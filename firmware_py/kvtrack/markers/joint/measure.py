"""Fits all the markers' shadows together, and judges which are really there."""

import math

from kvtrack.frame import Counts
from kvtrack.jit import kernel
from kvtrack.kernel_state import Many
from kvtrack.markers.joint.capsule import gather, hidden_share, shade_neighbours
from kvtrack.markers.joint.identity import is_present
from kvtrack.markers.joint.search import is_clear_of_leaves
from kvtrack.markers.joint.shadow import fit_shadow
from kvtrack.markers.joint.state import Target, Track, Workspace

CONTRAST_PER_DARKNESS = 1.5
"""Roughly: flattening and smoothing leave a blob less dark than the marker."""
_PASSES = 4
_LEAST_PIXELS = 20
_LEAST_STRENGTH, _LEAST_NEW_STRENGTH = 1.3, 3.0
_CLEAR_BLOB, _CLEAR_FIT, _PLAIN_FIT = 5.0, 8.0, 18.0
_GHOST = 0.15  # of the expected contrast; panel lag leaves a few percent
_FAINTEST = 0.2  # of the markers' mean contrast
_MOST_STRUCTURE, _MOST_TILT_PER_MM = 0.2, 0.4  # of the contrast
_FADED, _PALE, _PALE_ALONE = 0.35, 0.65, 0.72
_NEW_CONDITIONS_S, _STALE_S = 1.0, 5.0
_SHAPE_GATE = 12.0
_RETURN_MM, _NEWCOMER_MM = 1.2, 2.6
_ROTATION_SLACK = 0.03
_HIDDEN_SHARE = 0.3
_MERGED_RADII = 3.0
_MOST_PRESENCE = 5.0  # log odds
_ANATOMY_CONTRAST, _THINNEST = 0.025, 0.04  # a marker that stops less cannot be told from what a leaf leaves
_LONG_MM = 1.4  # from the centre to the end
_PORTAL_STRENGTH, _MOST_PORTAL_STRUCTURE = 6.0, 0.27
_PALEST, _PALEST_ALONE, _DARKEST = 0.15, 0.33, 1.5  # in an MV frame, of what so much gold would stop


@kernel
def start_fits(target: Target, tracks: Many[Track]) -> None:
    """A marker starts from its blob if that passed the gate, or else from where the others put it."""
    usual = _mean_usual_contrast(tracks)
    for k in range(len(tracks)):
        track = tracks[k]
        track.matched = track.found
        if track.merged or not track.matched:
            track.column, track.row, track.blob_strength = track.prior_column, track.prior_row, 0.0
            track.half_column, track.half_row = track.expected_half_column, track.expected_half_row
        # A coil's bow is measured from its axis, whichever way that points.
        way = track.half_column * track.expected_half_column + track.half_row * track.expected_half_row
        track.bow = track.bow if is_present(track) and way > 0 else 0.0
        recognisable = track.on_panel if target.portal else track.usual_contrast > 0 or track.half_axis_mm == 0
        track.fitted = track.unsettled = not track.excluded and (track.matched or track.merged or recognisable)
        track.contrast = min(CONTRAST_PER_DARKNESS * track.darkness, 0.9) if track.matched else usual
        if target.portal:
            track.contrast = track.opacity / 2
        if is_present(track):
            track.contrast = track.usual_contrast
        # One that has been missing must first show itself in what the others leave unexplained.
        track.casts = track.fitted and (is_present(track) or (track.matched and not target.locked))


@kernel
def fit_all(pixels: Counts, tracks: Many[Track], edge: float, workspace: Workspace, portal: bool) -> None:
    """Fits each marker in turn given the others, and again while it overlaps one or has left its pixels behind."""
    rows, system = workspace.fit_rows, workspace.fit_system
    for turn in range(_PASSES):
        for k in range(len(tracks)):
            track = tracks[k]
            if not track.unsettled:
                continue
            count, column, row = gather(pixels, track, edge, rows), track.column, track.row
            if count < _LEAST_PIXELS:
                track.fitted = track.casts = track.unsettled = False
                continue
            half_column, half_row = track.half_column, track.half_row
            track.crowded = crowded = shade_neighbours(tracks, k, edge, rows, count)
            track.hidden = crowded and is_present(track) and hidden_share(track, edge, rows, count) > _HIDDEN_SHARE
            # Until both are in place, one of two that overlap could grow to explain the other away.
            held = crowded and turn == 0 and is_present(track)
            fit_shadow(track, edge, rows, count, system, held, portal)
            moved = math.hypot(track.column - column, track.row - row)
            moved += math.hypot(track.half_column - half_column, track.half_row - half_row)
            track.casts = (
                track.contrast > _FADED * track.usual_contrast if is_present(track) else track.strength > _CLEAR_BLOB
            )
            track.unsettled = held or moved > (0.05 if crowded else 0.5) * track.scale


@kernel
def judge(target: Target, tracks: Many[Track], following: bool) -> None:
    """Sets `found` where the fit is clear of the noise, and as dark as, and shaped like, the marker was."""
    change, usual, lone = contrast_change(tracks), _mean_usual_contrast(tracks), target.matched <= 1
    # A lone marker cannot show a change of scatter from a change of object, unless the frames themselves have stopped.
    interrupted = (
        lone and target.elapsed_s < _NEW_CONDITIONS_S and (not following or target.unseen_s > target.elapsed_s)
    )
    for k in range(len(tracks)):
        track = tracks[k]
        expected = (1.0 if interrupted else change) * (track.usual_contrast if track.usual_contrast > 0 else usual)
        steady = following and is_present(track)
        track.found = track.fitted and _is_there(track, expected) and _same_shape(track, _SHAPE_GATE)
        track.found &= _is_no_edge(track, 2.0 if steady else 1.0)
        # Its own history is no guide if that was learned from the anatomy.
        track.found &= track.strength > _CLEAR_BLOB or track.contrast > _FAINTEST * change * usual
        track.typical = track.found and _same_shape(track, 1.0) and _is_no_edge(track, 0.4)
        if target.locked and (lone or not steady):
            track.found &= _is_recognised(track)
        if target.locked and track.usual_contrast > 0 and (interrupted or not is_present(track)):
            track.found &= not _is_too_pale(track, expected)
        if track.merged and track.half_axis_mm == 0:  # either sphere could be the other, so only the layout can tell
            track.variance += (_MERGED_RADII * track.radius_mm * track.scale) ** 2
        if target.locked and interrupted:
            track.found &= track.typical and (track.strength < _CLEAR_BLOB or track.contrast > _PALE_ALONE * expected)


@kernel
def judge_portal(pixels: Counts, target: Target, tracks: Many[Track]) -> None:
    """Leaves come and go, so an MV frame has no history to go by. But with no scatter, gold's contrast is known."""
    for k in range(len(tracks)):
        track = tracks[k]
        # A steel clip has a third of that contrast.
        palest = track.opacity * (_PALEST if target.matched > 1 and track.matched else _PALEST_ALONE)
        half_mm = math.hypot(track.half_column, track.half_row) / track.scale
        end_on = (track.half_axis_mm + track.radius_mm) / (min(half_mm, track.half_axis_mm) + track.radius_mm)
        track.found = track.fitted and track.strength > _PORTAL_STRENGTH and not track.merged
        track.found &= track.opacity > _THINNEST
        for end in (-1, 1):  # a long one that a leaf cuts short has lost its centre
            column, row = track.column + end * track.half_column, track.row + end * track.half_row
            track.found &= half_mm < _LONG_MM or is_clear_of_leaves(pixels, target, track, column, row)
        track.found &= track.tilt_per_mm < track.contrast
        track.found &= max(palest, _ANATOMY_CONTRAST) < track.contrast < _DARKEST * end_on * track.opacity
        track.found &= (
            _same_shape(track, _SHAPE_GATE)
            and track.structure < _MOST_PORTAL_STRUCTURE * track.contrast + track.contrast / track.strength
        )


@kernel
def _is_too_pale(track: Track, expected_contrast: float) -> bool:
    """A steel clip is about half as dark as gold. After a long absence the expected contrast says too little."""
    pale = track.contrast * (1 + 1 / track.strength) < _PALE * expected_contrast
    return bool(pale and not (track.typical and track.unseen_s > _STALE_S))


@kernel
def _is_recognised(track: Track) -> bool:
    """After a jump or an absence the gate is wide, and may hold a clip or a neighbour, which the shadow fits badly."""
    off_mm = math.hypot(track.column - track.prior_column, track.row - track.prior_row) / track.scale
    off_mm -= _ROTATION_SLACK * track.radial_mm
    if track.usual_contrast == 0:
        return bool(off_mm < _NEWCOMER_MM)
    if is_present(track):
        return bool(track.strength > min(0.6 * track.blob_strength, _PLAIN_FIT))
    clean = track.strength > min(max(0.8 * track.blob_strength, _CLEAR_FIT), _PLAIN_FIT)
    track.unmistakable = clean and _same_shape(track, 0.0)
    return bool(off_mm < _RETURN_MM or track.unmistakable)


@kernel
def _is_there(track: Track, expected_contrast: float) -> bool:
    """A running test of "there, at about the expected contrast" against "gone".

    A clear marker is decided in one frame. One that is barely visible keeps the benefit of the frames before.
    """
    if track.hidden:
        return bool(track.contrast > 0.5 * expected_contrast)
    clear = track.blob_strength > _CLEAR_BLOB and track.strength > (_CLEAR_BLOB if is_present(track) else _CLEAR_FIT)
    expected = 0.8 * expected_contrast * track.strength / track.contrast
    presence = track.presence + expected * (track.strength - expected / 2)
    if clear and track.contrast > _GHOST * expected_contrast:
        presence = _MOST_PRESENCE
    track.presence = min(max(presence, -_MOST_PRESENCE), _MOST_PRESENCE)
    least = _LEAST_STRENGTH if track.usual_contrast > 0 and track.unseen_s < 1 else _LEAST_NEW_STRENGTH
    # A strong blob that the shadow explains badly is an edge or a bone.
    return bool(presence > 0 and track.strength > max(least, min(0.45 * track.blob_strength, _CLEAR_FIT)))


@kernel
def contrast_change(tracks: Many[Track]) -> float:
    """The contrast of the markers on blobs over their usual, which scatter and the beam's energy change for all."""
    now = usual = 0.0
    for k in range(len(tracks)):
        if tracks[k].matched and tracks[k].fitted and is_present(tracks[k]) and tracks[k].strength > 4:
            now, usual = now + tracks[k].contrast, usual + tracks[k].usual_contrast
    return now / usual if usual > 0 else 1.0


@kernel
def _mean_usual_contrast(tracks: Many[Track]) -> float:
    total = count = 0.0
    for k in range(len(tracks)):
        track = tracks[k]
        if track.usual_contrast > 0 or track.matched:
            total += (
                track.usual_contrast if track.usual_contrast > 0 else min(CONTRAST_PER_DARKNESS * track.darkness, 0.9)
            )
            count += 1
    return total / max(count, 1.0)


@kernel
def _is_no_edge(track: Track, leniency: float) -> bool:
    """The edge of a blade or a bone can pass for a marker, but leaves a steep background and a patterned residual."""
    allowed, noise = leniency * track.contrast, track.contrast / track.strength
    return bool(
        track.structure < _MOST_STRUCTURE * allowed + noise and track.tilt_per_mm < _MOST_TILT_PER_MM * allowed + noise
    )


@kernel
def _same_shape(track: Track, chi_square: float) -> bool:
    expected_column, expected_row = track.expected_half_column, track.expected_half_row
    off = min(
        math.hypot(track.half_column - expected_column, track.half_row - expected_row),
        math.hypot(track.half_column + expected_column, track.half_row + expected_row),
    )
    allowed = ((0.5 if track.flexible else 0.12) * track.half_axis_mm + 0.25) * track.scale
    return bool(off**2 < allowed**2 + chi_square * (track.half_variance + track.fitted_half_variance))
