"""The one step that brings the most markers onto blobs.

Each blob proposes the step that would put its marker on it. The markers' evidence is summed over that shared step,
less what the step itself costs. Every figure is a log-likelihood ratio against there being only anatomy and noise.
"""

import math

from kvtrack.geometry import Floats
from kvtrack.jit import kernel
from kvtrack.kernel_state import Many
from kvtrack.markers.blobs import Blob
from kvtrack.markers.joint.gate import STRAIN
from kvtrack.markers.joint.state import Target, Track

_BLOB_ERROR_MM = 0.35
_NOISE_LIMIT = 4.5  # blobs stronger than this are never noise, but may be anatomy or clips
_ANATOMY_LIMIT = 12.0  # and these are metal, but may be clips
_SURE = 14.0
_JUMP_COST = 10.0
_FAR_ACROSS_MM, _FAR_UP_MM = 12.0, 25.0
_PORTAL_JUMP_COST, _PORTAL_FAR_UP_MM = 7.5, 3.0  # kV has just seen SI, but is blind across the MV beam
_MEMORY_S = 5.0  # for which a marker's darkness says something about its next
_SAME_STEP_MM = 3.0
_CLICK_MM = 3.0
_FADED, _DARKER, _MUCH_DARKER = 0.75, 1.2, 1.4


@kernel
def agree(target: Target, tracks: Many[Track], blobs: Many[Blob], table: Floats) -> None:
    """Sets the target's step and the evidence for it, and gives each marker the blob that fits, if there is one."""
    best = -math.inf
    best_anchor = best_slot = 0
    for anchor in range(len(tracks)):
        for slot in range(blobs.shape[1]):
            if blobs[anchor, slot].strength == 0:
                continue
            step = _step(tracks[anchor], blobs[anchor, slot])
            total = -_step_cost(target, step)[0]
            for k in range(len(tracks)):
                total += _best_blob(tracks, blobs, table, k, (anchor, slot))[1]
            blobs[anchor, slot].support = total
            if total > best:
                best, best_anchor, best_slot = total, anchor, slot
    target.evidence = best
    _assign(target, tracks, blobs, table, (best_anchor, best_slot))
    target.lead = best - _best_rival(target, tracks, blobs)
    # Shadows that have burnt into the panel stay just where the markers are expected, but are paler than they are.
    target.ghost = False
    if not target.portal and (target.matched > 2 or has_faded(tracks)):
        for slot in range(blobs.shape[1]):
            if _is_darker_copy(tracks, blobs, table, (best_anchor, slot)):
                target.ghost = True
                _assign(target, tracks, blobs, table, (best_anchor, slot))
    if not target.portal and target.matched > 2:
        for anchor in range(len(tracks)):
            for slot in range(blobs.shape[1]):
                if _is_partial_copy(target, tracks, blobs, table, (anchor, slot)):
                    target.ghost, best_anchor = True, anchor
                    _assign(target, tracks, blobs, table, (anchor, slot))
    target.rival_mm = _nearest_rival_mm(tracks[best_anchor], blobs[best_anchor, :])


@kernel
def _assign(target: Target, tracks: Many[Track], blobs: Many[Blob], table: Floats, proposer: tuple[int, int]) -> None:
    target.matched = 0
    across = up = 0.0
    for k in range(len(tracks)):
        track = tracks[k]
        slot = _best_blob(tracks, blobs, table, k, proposer)[0] if target.evidence > -math.inf else -1
        track.matched = slot >= 0
        if track.matched:
            _take(track, blobs[k, slot])
            step = _step(track, blobs[k, slot])
            across, up, target.matched = across + step[0], up + step[1], target.matched + 1
    target.step_across, target.step_up = across / max(target.matched, 1), up / max(target.matched, 1)
    target.near = _step_cost(target, (target.step_across, target.step_up))[1]


@kernel
def _best_rival(target: Target, tracks: Many[Track], blobs: Many[Blob]) -> float:
    """The evidence for the best reading that puts a marker somewhere else, or 0 for there being none."""
    most = 0.0
    for k in range(len(tracks)):
        track = tracks[k]
        column = track.column if track.matched else track.expected_column + target.step_across * track.scale
        row = track.row if track.matched else track.expected_row - target.step_up * track.scale
        for slot in range(blobs.shape[1]):
            blob = blobs[k, slot]
            apart_mm = math.hypot(blob.column - column, blob.row - row) / track.scale
            if blob.strength > 0 and apart_mm > _SAME_STEP_MM + track.half_axis_mm:
                most = max(most, blob.support)
    return most


@kernel
def has_faded(tracks: Many[Track]) -> bool:
    """Whether the matched blobs are much paler than the markers have been since the last wide search."""
    now = before = 0.0
    for k in range(len(tracks)):
        if tracks[k].matched:
            now, before = now + tracks[k].darkness, before + tracks[k].checked_darkness
    return now < _FADED * before


@kernel
def _is_darker_copy(tracks: Many[Track], blobs: Many[Blob], table: Floats, proposer: tuple[int, int]) -> bool:
    """Whether the proposer's step gives every marker that is now matched a darker blob."""
    anchor = tracks[proposer[0]]
    if (
        not anchor.matched
        or blobs[proposer].strength < _NOISE_LIMIT
        or blobs[proposer].darkness < _DARKER * anchor.darkness
    ):
        return False
    for k in range(len(tracks)):
        if tracks[k].matched:
            slot, evidence = _best_blob(tracks, blobs, table, k, proposer)
            if evidence <= 0 or blobs[k, slot].darkness < _DARKER * tracks[k].darkness:
                return False
    return True


@kernel
def _is_partial_copy(
    target: Target, tracks: Many[Track], blobs: Many[Blob], table: Floats, proposer: tuple[int, int]
) -> bool:
    """Whether the proposer's step gives half of the matched markers, and at least two, their lost darkness back.

    A real marker may have gone or left the picture while its shadow stays. But two clips often lie as two markers do,
    so being darker is not enough here.
    """
    if not _restores(tracks[proposer[0]], blobs[proposer]):
        return False
    restored, now, darker = 0, 0.0, 0.0
    for k in range(len(tracks)):
        slot, evidence = _best_blob(tracks, blobs, table, k, proposer)
        if evidence > 0 and _restores(tracks[k], blobs[k, slot]):
            restored, now, darker = restored + 1, now + tracks[k].darkness, darker + blobs[k, slot].darkness
    return restored >= 2 and 2 * restored >= target.matched and darker > _MUCH_DARKER * now


@kernel
def _restores(track: Track, blob: Blob) -> bool:
    """Whether the marker is matched to something paler than it has been in this view, and this blob is darker."""
    faded = track.matched and track.darkness < _FADED * track.darkest
    return bool(faded and blob.strength >= _NOISE_LIMIT and blob.darkness > _DARKER * track.darkness)


@kernel
def _step(track: Track, blob: Blob) -> tuple[float, float]:
    return (blob.column - track.expected_column) / track.scale, (track.expected_row - blob.row) / track.scale


@kernel
def _step_cost(target: Target, step: tuple[float, float]) -> tuple[float, bool]:
    """The cheaper of ordinary motion and a jump to somewhere round the expected place, and whether it is the first."""
    if target.clicked and not target.locked:
        missed_mm = math.hypot(step[0], step[1])
        return (missed_mm / _CLICK_MM) ** 2 if missed_mm < 3 * _CLICK_MM else 1e4, True
    across_mm, up_mm = target.sigma_across, target.sigma_up
    ordinary = ((step[0] / across_mm) ** 2 + (step[1] / up_mm) ** 2) / 2 + math.log(2 * math.pi * across_mm * up_mm)
    across, up = step[0] - target.expected_across, step[1] - target.expected_up
    cost, far_up_mm = (_PORTAL_JUMP_COST, _PORTAL_FAR_UP_MM) if target.portal else (_JUMP_COST, _FAR_UP_MM)
    jump = cost + ((across / _FAR_ACROSS_MM) ** 2 + (up / max(far_up_mm, up_mm)) ** 2) / 2
    return min(ordinary, jump), ordinary < jump


@kernel
def _best_blob(
    tracks: Many[Track], blobs: Many[Blob], table: Floats, k: int, proposer: tuple[int, int]
) -> tuple[int, float]:
    """The slot and evidence of marker k's best blob, if the proposer's blob is right; (−1, 0) if none adds any."""
    track, (anchor, anchor_slot) = tracks[k], proposer
    if k == anchor:
        return anchor_slot, _evidence(track, blobs[k, anchor_slot])
    step = _step(tracks[anchor], blobs[anchor, anchor_slot])
    slack = blob_variance_mm2(track) + blob_variance_mm2(tracks[anchor]) + 2 * STRAIN**2 * (step[0] ** 2 + step[1] ** 2)
    i, j = 2 * k, 2 * anchor
    across_mm2 = table[i, i] + table[j, j] - 2 * table[i, j] + slack
    up_mm2 = table[i + 1, i + 1] + table[j + 1, j + 1] - 2 * table[i + 1, j + 1] + slack
    chosen, best_bet, most = -1, 0.0, 0.0
    for slot in range(blobs.shape[1]):
        if blobs[k, slot].strength > 0:
            own = _step(track, blobs[k, slot])
            misfit = ((own[0] - step[0]) ** 2 / across_mm2 + (own[1] - step[1]) ** 2 / up_mm2) / 2
            if misfit < 8:
                chance = math.log(2 * math.pi * math.sqrt(across_mm2 * up_mm2))
                evidence = _evidence(track, blobs[k, slot]) - chance
                # Among blobs that are all surely metal, the nearest is the best bet, not the darkest.
                bet = min(evidence, _SURE + 0.2 * (evidence - _SURE)) - 2 * misfit
                if bet > best_bet:
                    chosen, best_bet, most = slot, bet, evidence - 2 * misfit
    return chosen, most


@kernel
def blob_variance_mm2(track: Track) -> float:
    return float(_BLOB_ERROR_MM**2 + (0.08 * track.half_axis_mm) ** 2 + (0.2 * track.cell_mm) ** 2)


@kernel
def _evidence(track: Track, blob: Blob) -> float:
    if track.clicked:
        missed_mm = math.hypot(blob.column - track.click_column, blob.row - track.click_row) / track.scale
        if missed_mm > _CLICK_MM + track.half_axis_mm + track.radius_mm:
            return -100.0
    strength, cost = blob.strength, 0.0
    if track.usual_darkness > 0:
        ratio, memory = blob.darkness / track.usual_darkness, _MEMORY_S / (_MEMORY_S + track.unseen_s)
        strength = min(strength, max(_NOISE_LIMIT, 1.2 * strength / ratio))  # darker than the marker is no better
        cost = 8 * memory * math.log(1.6 * ratio) ** 2 if 1.6 * ratio < 1 else 0.0
    elif track.half_axis_mm > 0:
        cost = 2.0  # the best of a fan of directions
    if strength < _NOISE_LIMIT:
        return float(strength**2 / 2 - cost)
    beyond_anatomy = max(strength / _ANATOMY_LIMIT, 1.0)
    return _NOISE_LIMIT**2 / 2 + 10 * math.log(strength / _NOISE_LIMIT) - 6 * math.log(beyond_anatomy) - cost


@kernel
def _take(track: Track, blob: Blob) -> None:
    track.column, track.row, track.variance = blob.column, blob.row, blob_variance_mm2(track) * track.scale**2
    track.half_column, track.half_row = blob.half_column, blob.half_row
    track.darkness, track.blob_strength = blob.darkness, blob.strength


@kernel
def _nearest_rival_mm(track: Track, blobs: Many[Blob]) -> float:
    """How far it is from the marker's blob to another that could be taken for it."""
    nearest = math.inf
    for slot in range(len(blobs)):
        blob = blobs[slot]
        if blob.strength > _NOISE_LIMIT and blob.darkness > 0.4 * track.darkness:
            distance = math.hypot(blob.column - track.column, blob.row - track.row) / track.scale
            if distance > 1 + track.half_axis_mm + track.radius_mm:
                nearest = min(nearest, distance)
    return nearest
