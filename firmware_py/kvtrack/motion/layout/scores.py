"""How much each marker's sighting counts, judged by its match score."""

import math

from kvtrack.geometry import Floats
from kvtrack.jit import kernel
from kvtrack.motion.layout.state import Layout

USUAL_FRAMES = 100
SHARPNESS, LEAST_WEIGHT = 8, 0.05
"""A marker's weight is its score's share of its usual score, against the best marker's, to this power."""


@kernel
def weigh(state: Layout, uv_mm: Floats, scores: Floats) -> tuple[int, float]:
    """Returns the number of usable markers and their mean score, which is NaN without scores."""
    usual, weights = state.usual_score[state.beam], state.weights
    seen, total, best = 0, 0.0, 0.0
    for marker in range(len(scores)):
        score, weights[marker] = scores[marker], 0.0
        if state.active[marker] and abs(uv_mm[marker, 0]) + abs(uv_mm[marker, 1]) < math.inf:
            weights[marker] = 1.0
            if score > 0:
                before = usual[marker] if usual[marker] else score
                usual[marker] = before + (score - before) / USUAL_FRAMES
                weights[marker] = score / before
            seen, total, best = seen + 1, total + score, max(best, weights[marker])
    for marker in range(len(scores)):
        if weights[marker]:
            weights[marker] = max((weights[marker] / best) ** SHARPNESS, LEAST_WEIGHT)
    return seen, total / seen
