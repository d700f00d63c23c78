"""How much each marker's sighting counts, judged by its match score."""

import math

import numpy as np

from kvtrack.frame import Sightings
from kvtrack.geometry import Floats
from kvtrack.jit import kernel

LEAST_CORRELATION = 0.2
"""A table's sighting with a lower score matched nothing. Our own trackers apply their own thresholds."""
USUAL_FRAMES = 100
SHARPNESS, LEAST_WEIGHT = 8, 0.05
"""A marker's weight is its score's share of its usual score, against the best marker's, to this power."""


class MarkerWeights:
    def __init__(self, marker_count: int) -> None:
        self.active = np.ones(marker_count)
        self.weights = np.zeros(marker_count)
        """Of the newest frame: 0 for a marker not to be used, up to 1."""
        self._usual = np.full(marker_count, np.nan)

    def weigh(self, sightings: Sightings) -> tuple[int, float]:
        """Returns the number of usable markers and their mean score, which is NaN without scores."""
        least_score = LEAST_CORRELATION if sightings.panel is None else -math.inf
        return _weigh(sightings.uv_mm, sightings.scores, least_score, self.active, self._usual, self.weights)


@kernel
def _weigh(
    uv_mm: Floats, scores: Floats, least_score: float, active: Floats, usual: Floats, weights: Floats
) -> tuple[int, float]:
    seen, total, best = 0, 0.0, 0.0
    for marker in range(len(active)):
        score, weights[marker] = scores[marker], 0.0
        if active[marker] and abs(uv_mm[marker, 0]) + abs(uv_mm[marker, 1]) < math.inf and not score < least_score:
            weights[marker] = 1.0
            if score > 0:
                before = score if math.isnan(usual[marker]) else usual[marker]
                usual[marker] = before + (score - before) / USUAL_FRAMES
                weights[marker] = score / before
            seen, total, best = seen + 1, total + score, max(best, weights[marker])
    for marker in range(len(active)):
        if weights[marker]:
            weights[marker] = max((weights[marker] / best) ** SHARPNESS, LEAST_WEIGHT)
    return seen, total / seen
