"""How much each marker's sighting counts, judged by its match score."""

import math

from kvtrack.geometry import Floats
from kvtrack.jit import kernel
from kvtrack.kernel_state import Record, record_type
from kvtrack.plan import MAX_MARKERS

LEAST_CORRELATION = 0.2
"""A table's sighting with a lower score matched nothing. Our own trackers apply their own thresholds."""
USUAL_FRAMES = 100
SHARPNESS, LEAST_WEIGHT = 8, 0.05
"""A marker's weight is its score's share of its usual score, against the best marker's, to this power."""

MARKERS = record_type(
    active_count=int,
    resolve_rotation=bool,  # whether those active lie far enough from a line
    left_out=int,  # a bit for each marker
    contradicted=(MAX_MARKERS,),  # the recent share of its sightings that the others outvoted
    active=(MAX_MARKERS,),
    usual_score=(MAX_MARKERS,),  # 0 until there is one
    weights=(MAX_MARKERS,),  # of the newest frame: 0 for a marker not to be used, up to 1
)


@kernel
def weigh(markers: Record, uv_mm: Floats, scores: Floats, least_score: float) -> tuple[int, float]:
    """Returns the number of usable markers and their mean score, which is NaN without scores."""
    active, usual, weights = markers.active, markers.usual_score, markers.weights
    seen, total, best = 0, 0.0, 0.0
    for marker in range(len(scores)):
        score, weights[marker] = scores[marker], 0.0
        if active[marker] and abs(uv_mm[marker, 0]) + abs(uv_mm[marker, 1]) < math.inf and not score < least_score:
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
