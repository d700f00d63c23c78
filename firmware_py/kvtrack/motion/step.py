"""The estimator's kernels: markers → one ray → is it believable? → the target.

With cold caches each call from Python costs more than the arithmetic, so each measurement makes one.
"""

import math
from typing import Annotated

from kvtrack.geometry import Floats, Vector, View, to_beam_axes, to_room_axes
from kvtrack.jit import kernel
from kvtrack.kernel_state import KernelState, Many
from kvtrack.motion import breathing, jumps, target
from kvtrack.motion.jumps import JumpCheck
from kvtrack.motion.layout import body, places, scores, verification
from kvtrack.motion.layout.state import Layout
from kvtrack.motion.layout.verification import QUORUM
from kvtrack.motion.matrices import form, radius95_mm
from kvtrack.motion.ray import Ray
from kvtrack.motion.target import Target

LOCATED, TOO_FEW, OFF_PLAN, SHAPE_LOST, DOUBTED, LIKELY_STEP, UNUSED, LOST_EARLY = range(8)
"""What became of a frame. Only a located one is learned from; a likely step is doubted, but has a position."""
KV, MV = 0, 1
DISAGREEMENT_S = 2.0
"""Once most frames of about this long have contradicted the markers' shape, it is learned and verified afresh."""
WRONG_MV_SIGHTING = 0.01
VIEWS_AGREE_MM, MOST_VIEWS_MISFIT, VIEWS_RATE, VIEWS_LIMIT = 1.0, 9.0, 0.15, 2.5
"""The two views disagree when the running mean of SI's squared miss, over its variance and this, passes the limit."""
MOST_CREEP_ALONE_MM = 1.0
"""If two markers have parted by more than this and only one is left, it may be the one that moved."""
CREEP_SIGMAS = 1.5
_UP = (0.0, 1.0, 0.0)


class Track(KernelState):
    target: Target
    layout: Layout
    jumps: JumpCheck
    forecast_s: float
    """The moment that the target's position was last forecast for; NaN once anything has changed."""
    imaged_s: float
    """Of the last kV frame that was believed."""
    last_beam: int
    views_misfit: float
    views_disagree: bool
    """The newest frame was held against the other view, and they do."""
    ray: Annotated[Floats, len(Ray._fields) - 2]
    """The newest, without its time and view."""
    si_miss_mm: float
    si_miss_mm2: float
    """That ray's innovation along SI, and its variance."""
    doubt_mm2: Annotated[Floats, 3, 3]


Summary = tuple[Vector, float, Vector, Vector, float, float]
"""The position, error95, each axis's standard deviation, the rotation, and the baseline's and the swing's variances."""


@kernel
def forecast(track: Many[Track], time_s: float) -> None:
    state = track[0]
    if time_s != state.forecast_s:
        target.forecast(state.target, time_s)
        state.forecast_s = time_s


@kernel
def expect(track: Many[Track], time_s: float, places_mm: Floats, places_mm2: Floats) -> Vector:
    forecast(track, time_s)
    places.expect(track[0].layout, time_s, _position(track[0]), places_mm, places_mm2)
    return _position(track[0])


@kernel
def breathe(track: Many[Track], time_s: float, value: float) -> None:
    breathing.add(track[0].target.signal, time_s, value)
    track[0].forecast_s = math.nan


@kernel
def has_signal(track: Many[Track], time_s: float) -> bool:
    return breathing.is_live(track[0].target.signal, time_s)


@kernel
def locate(
    track: Many[Track],
    beam: int,
    time_s: float,
    view: tuple[float, float, float],
    uv_mm: Floats,
    match_scores: Floats,
    sigma_mm: Floats,
) -> int:
    state, seen_from = track[0], View(view[0], view[1], view[2])
    layout, covariance = state.layout, state.target.covariance_mm2
    forecast(track, time_s)
    layout.beam, state.views_disagree = beam, False
    seen, score = scores.weigh(layout, uv_mm, match_scores)
    too_few = seen < _fewest_markers(state)
    if too_few and (beam == MV or seen < 2 or layout.verified):
        return TOO_FEW if beam == KV else UNUSED
    x, z = to_room_axes(1.0, 0.0, seen_from)
    across, along, expected_mm = (x, 0.0, z), (-z, 0.0, x), _position(state)
    ray = body.fit(layout, time_s, seen_from, uv_mm, sigma_mm, expected_mm, form(covariance, along, along))
    agreeing = body.count_as_planned(layout)
    if too_few:  # but how two lie tells the tracker where to look for the third
        if agreeing == seen:
            body.learn(layout)
        return LOST_EARLY if body.has_lost_marker(layout) else TOO_FEW
    agree = agreeing >= min(seen, 2 if layout.verified else QUORUM) and 2 * agreeing > seen
    state.si_miss_mm, state.si_miss_mm2 = ray.si_mm - expected_mm[1], form(covariance, _UP, _UP) + ray.variance_mm2
    views_agree = not agree or _views_agree(state, beam)
    if beam == MV:
        if not (agree and views_agree):
            return UNUSED
    else:
        layout.disagreement += min(layout.step_s / DISAGREEMENT_S, 1 / 3) * ((not agree) - layout.disagreement)
        if not agree:
            return SHAPE_LOST if layout.disagreement > 0.5 else OFF_PLAN
        miss_mm = ray.across_mm - to_beam_axes(expected_mm[0], expected_mm[2], seen_from)[0]
        step_s, sigma = time_s - state.imaged_s, math.sqrt(form(covariance, across, across))
        miss = jumps.Miss(step_s, miss_mm, state.si_miss_mm, sigma if state.target.frames else math.inf)
        if not jumps.believe(state.jumps, time_s, miss, score, agreeing):
            _keep(state, ray)
            return LIKELY_STEP if state.jumps.likely_real else DOUBTED
        state.imaged_s = time_s
    wrong = WRONG_MV_SIGHTING**agreeing if beam == MV else 0.0
    target.observe(state.target, ray, wrong, beam == KV and state.jumps.jump_mm > 0)
    state.forecast_s, state.last_beam = math.nan, beam
    _keep(state, ray)
    return LOCATED


@kernel
def learn(track: Many[Track]) -> tuple[int, int, bool]:
    """The layout takes in the frame just located.

    Returns a marker that has migrated, or −1; those left out; and whether one was lost before it had been verified.
    """
    layout = track[0].layout
    return body.learn(layout), layout.left_out, body.has_lost_marker(layout)


@kernel
def known_mm2(track: Many[Track]) -> float:
    return target.known_mm2(track[0].target)


@kernel
def unfollowed_mm2(track: Many[Track]) -> float:
    return target.unfollowed_mm2(track[0].target)


@kernel
def verify(track: Many[Track]) -> int:
    return verification.verify(track[0].layout)


@kernel
def summarise(track: Many[Track], aside_mm: Vector) -> Summary:
    """For the position moved by `aside_mm`, which is where another method puts the target."""
    state = track[0]
    motion, couch, doubt = state.target, state.layout.couch, state.doubt_mm2
    crept_mm2 = (body.creep_mm(state.layout) / CREEP_SIGMAS) ** 2
    for i in range(3):
        for j in range(3):
            doubt[i, j] = motion.covariance_mm2[i, j] + crept_mm2 * (i == j) + aside_mm[i] * aside_mm[j] / 2
    lr, si = (couch[0, 0], couch[1, 0], 0.0), (couch[0, 1], couch[1, 1], 0.0)
    sigmas = math.sqrt(form(doubt, lr, lr)), math.sqrt(form(doubt, si, si)), math.sqrt(doubt[2, 2])
    x, y, z = _position(state)
    position_mm, rotation_deg = (x + aside_mm[0], y + aside_mm[1], z + aside_mm[2]), body.rotation_deg(state.layout)
    return position_mm, radius95_mm(doubt), sigmas, rotation_deg, motion.blend.baseline_mm2, motion.blend.swing_mm2


@kernel
def _position(state: Track) -> Vector:
    return state.target.position_mm[0], state.target.position_mm[1], state.target.position_mm[2]


@kernel
def _fewest_markers(state: Track) -> int:
    layout = state.layout
    if layout.beam == MV and state.target.frames:
        return 1
    if not layout.verified:
        return min(QUORUM, layout.active_count)
    return (
        2
        if body.creep_mm(layout) > MOST_CREEP_ALONE_MM and layout.active_count > 1
        else min(QUORUM, (layout.active_count + 1) // 2)
    )


@kernel
def _views_agree(state: Track, beam: int) -> bool:
    """Both views see SI, so each frame that follows one of the other's is held against it."""
    if beam == state.last_beam or not state.target.frames:
        return True
    misfit = state.si_miss_mm**2 / (state.si_miss_mm2 + VIEWS_AGREE_MM**2)
    state.views_misfit += VIEWS_RATE * (1 if misfit > 1 else 3) * (min(misfit, MOST_VIEWS_MISFIT) - state.views_misfit)
    state.views_disagree = state.views_misfit > VIEWS_LIMIT
    return misfit < MOST_VIEWS_MISFIT and not state.views_disagree


@kernel
def _keep(state: Track, ray: Ray) -> None:
    for k, value in enumerate(ray[2:]):
        state.ray[k] = value
