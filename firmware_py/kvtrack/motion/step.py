"""All that a frame's position needs, as one kernel: markers → one ray → is it believable? → depth along it.

With cold caches each call from Python costs more than the arithmetic, and so does each NamedTuple that crosses over.
"""

import math

from kvtrack.geometry import Floats, Vector, View
from kvtrack.jit import kernel
from kvtrack.kernel_state import Handle, Record, record_type
from kvtrack.motion import blend, jumps, layout, scores
from kvtrack.motion.layout import QUORUM, Fit
from kvtrack.motion.layout_filter import LAYOUT
from kvtrack.motion.ray import Ray, point_on

DISAGREEMENT_S = 2.0
"""Once most frames of about this long have contradicted the markers' shape, it is learned and verified afresh."""

LOCATED, TOO_FEW, DISAGREEING, SHAPE_LOST, DOUBTED, LIKELY_STEP = range(6)
"""What became of a frame. Only a located one is learned from; a likely step is doubted, but has a position."""
_NOWHERE = (math.nan, math.nan, math.nan)

TRACK = record_type(
    expected_mm=(3,),  # blend's last position
    depth95_mm=float,
    disagreement=float,
    fitted_s=float,
    ray=(len(Ray._fields) - 2,),  # the newest, without its time and view
    jumps=jumps.JUMP_CHECK,
    markers=scores.MARKERS,
    layout=LAYOUT,
    blend=blend.BLEND,
)

Outcome = tuple[int, Vector, float, float, Vector, int, float]
"""What became of the frame; the position, its 95% radius in depth and its variance across; the rotation, or NaN; the
number of markers seen; and the size of the jump that the frame confirms."""


@kernel
def locate(
    track: Handle,
    precision: Floats,
    uv_mm: Floats,
    match_scores: Floats,
    least_score: float,
    time_s: float,
    view: tuple[float, float, float],
    learning: bool,
) -> Outcome:
    state = track[0]
    markers = state.markers
    seen, score = scores.weigh(markers, uv_mm, match_scores, least_score)
    if seen < max(min(QUORUM, (markers.active_count + 1) // 2), 1):
        return _refused(TOO_FEW, _NOWHERE, 0.0)
    expected_mm = state.expected_mm[0], state.expected_mm[1], state.expected_mm[2]
    seen_from = View(view[0], view[1], view[2])
    layout.write(state.layout, time_s, seen_from, uv_mm, markers.weights, expected_mm, state.depth95_mm / 2)
    fit = layout.conclude(state.layout, precision, seen_from, expected_mm, learning, score)
    ray = fit.ray
    if not _markers_agree(state, fit, learning):
        return _refused(SHAPE_LOST if state.disagreement > 0.5 else DISAGREEING, _NOWHERE, 0.0)
    if not jumps.believe(state.jumps, fit, state.depth95_mm):
        radius_mm = state.depth95_mm + math.hypot(fit.moved_across_mm, fit.moved_si_mm)
        return _refused(LIKELY_STEP if state.jumps.likely_real else DOUBTED, point_on(ray, ray.depth_mm), radius_mm)
    position_mm, state.depth95_mm = blend.locate(state.blend, ray, state.jumps.jump_mm, state.jumps.jolt_mm)
    state.expected_mm[0], state.expected_mm[1], state.expected_mm[2] = position_mm
    for k, value in enumerate(ray[2:]):
        state.ray[k] = value
    rotation_deg = layout.rotation_deg(state.layout) if markers.resolve_rotation and seen >= 3 else _NOWHERE
    return LOCATED, position_mm, state.depth95_mm, ray.variance_mm2, rotation_deg, seen, state.jumps.jump_mm


@kernel
def _refused(outcome: int, position_mm: Vector, radius_mm: float) -> Outcome:
    return outcome, position_mm, radius_mm, 0.0, _NOWHERE, 0, 0.0


@kernel
def learn(track: Handle, precision: Floats) -> tuple[int, int]:
    """Takes in the frame just located. Returns a marker to drop as migrated, or −1, and a bit for each left out."""
    state = track[0]
    blend.learn(state.blend)
    migrated = layout.learn(state.layout, precision, state.markers)
    return migrated, layout.note_left_out(state.layout, state.markers, migrated)


@kernel
def _markers_agree(state: Record, fit: Fit, learning: bool) -> bool:
    agree = fit.as_planned >= min(fit.seen, QUORUM if learning else 2) and 2 * fit.as_planned > fit.seen
    step_s, state.fitted_s = min(fit.ray.time_s - state.fitted_s, DISAGREEMENT_S / 3), fit.ray.time_s
    state.disagreement += step_s / DISAGREEMENT_S * ((not agree) - state.disagreement)
    return agree
