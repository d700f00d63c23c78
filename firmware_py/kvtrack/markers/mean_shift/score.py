"""The four-part score of a hypothesis (Marchant et al., II.F, equation 3).

    π = α_Ms S_Ms + α_Mu S_Mu + α_Mv S_Mv + α_Ds S_Ds

S_Ms is the mode's similarity, S_Mu and S_Mv are Gaussians about the predicted u and v, and S_Ds grows with the
distance to the nearest other marker until that counts as apart. Each is at most 1.
"""

import math
from typing import NamedTuple

from kvtrack.geometry import Floats
from kvtrack.jit import kernel
from kvtrack.markers.mean_shift.modes import Modes


class Prediction(NamedTuple):
    """Where a marker should be, and how sure that is, in pixels. An infinite σ takes that part out of the choice."""

    column: float
    row: float
    sigma_columns: float
    sigma_rows: float
    apart: float


class Weights(NamedTuple):
    similarity: float
    u: float
    v: float
    distance: float


@kernel
def best_mode(modes: Modes, prediction: Prediction, others: Floats, weights: Weights) -> tuple[int, float]:
    """The index and score of the best of `modes`, or (−1, 0). `others` are the other markers' pixels, or NaN."""
    best, best_score = -1, 0.0
    for index in range(len(modes)):
        column, row = modes[index].column, modes[index].row
        nearest = prediction.apart
        for other in range(len(others)):
            distance = math.hypot(others[other, 0] - column, others[other, 1] - row)
            if distance < nearest:
                nearest = distance
        score = (
            weights.similarity * modes[index].similarity
            + weights.u * math.exp(-0.5 * ((column - prediction.column) / prediction.sigma_columns) ** 2)
            + weights.v * math.exp(-0.5 * ((row - prediction.row) / prediction.sigma_rows) ** 2)
            + weights.distance * nearest / prediction.apart
        )
        if score > best_score:
            best, best_score = index, score
    return best, best_score / (weights.similarity + weights.u + weights.v + weights.distance)
