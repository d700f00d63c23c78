"""Respiratory phase in real time, after Ruan et al.

SI plotted against its delayed self goes round an ellipse once a breath. The conic

    A (p² − q²) + B p q + D p + E q + F = −q²,      p = y(t),  q = y(t − delay)

is fitted to the last few seconds by least squares, and the phase is the angle about its centre once it is stretched
into a circle.
"""

import math

import numpy as np

from kvtrack.jit import kernel
from kvtrack.motion import history
from kvtrack.motion.matrices import invert

DELAY_S = 0.6
SPAN_S, SAMPLES = 7.0, 36
ROUNDING = 1e-3
"""The pull towards a circle about the mean, which decides when the points outline no ellipse, as in a held breath."""
_TERMS = 5


@kernel
def phase_of(path: history.History, time_s: float) -> float:
    """From 0 at the top of the SI stroke, up to 1."""
    now, delayed = np.zeros(SAMPLES), np.zeros(SAMPLES)
    mean = square = 0.0
    for i in range(SAMPLES):
        at_s = time_s - SPAN_S * i / SAMPLES
        now[i], delayed[i] = history.position_at(path, at_s)[1], history.position_at(path, at_s - DELAY_S)[1]
        mean, square = mean + now[i] / SAMPLES, square + now[i] ** 2 / SAMPLES
    size = math.sqrt(max(square - mean * mean, 1e-6))

    normal, total, conic = np.zeros((_TERMS, _TERMS)), np.zeros(_TERMS), np.zeros(_TERMS)
    for i in range(SAMPLES):
        p, q = (now[i] - mean) / size, (delayed[i] - mean) / size
        row = p * p - q * q, p * q, p, q, 1.0
        for j in range(_TERMS):
            total[j] -= row[j] * (p * p + q * q) / 2  # solves for A − 1/2, which is 0 for a circle
            for k in range(_TERMS):
                normal[j, k] += row[j] * row[k] + ROUNDING * (j == k)
    invert(normal, len(normal))
    for j in range(_TERMS):
        for k in range(_TERMS):
            conic[j] += normal[j, k] * total[k]

    a, b, c, d, e = 0.5 + conic[0], conic[1], 0.5 - conic[0], conic[2], conic[3]
    if 4 * a * c <= b * b:
        a, b, c, d, e = 0.5, 0.0, 0.5, 0.0, 0.0
    determinant = 4 * a * c - b * b
    p = (now[0] - mean) / size - (b * e - 2 * c * d) / determinant
    q = (delayed[0] - mean) / size - (b * d - 2 * a * e) / determinant
    return math.atan2(2 * c * q + b * p, math.sqrt(determinant) * p) / math.tau % 1.0
