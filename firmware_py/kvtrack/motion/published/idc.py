"""The interdimensional correlation method (Montanaro et al., 2.1.1).

    (LR, AP) = a y(t) + b y(t − τ) + c

The six coefficients minimise the squared distance across the beam between the model and the window's rays. The position
is the point of the newest ray nearest to the model's.
"""

import numpy as np

from kvtrack.geometry import Floats, Vector
from kvtrack.jit import kernel
from kvtrack.kernel_state import Many, many
from kvtrack.motion import history
from kvtrack.motion.matrices import invert
from kvtrack.motion.published.window import PublishedMethod, Rays, point_at
from kvtrack.motion.ray import Ray

DELAY_S = 0.6
STEADYING = 1.0
"""The pull towards the last fit, in frames: it holds what the window's angles cannot resolve."""
_TERMS = 3


class InterdimensionalCorrelation(PublishedMethod):
    def __init__(self, window_frames: int) -> None:
        super().__init__(window_frames)
        self._path = many(history.History, 1)
        self._signals = np.ones((_TERMS, window_frames))  # y(t), y(t − τ), 1
        self._coefficients = np.zeros(2 * _TERMS)  # LR's, then AP's

    def _locate(self, ray: Ray, guess_mm: Vector) -> Vector:
        return _locate(self._rays, self._newest, self._signals, self._coefficients, self._path, guess_mm)

    def refit(self) -> None:
        _fit(self._rays, self._filled, self._signals, self._coefficients)

    def shift(self, shift_mm: Vector) -> None:
        super().shift(shift_mm)
        lr, si, ap = shift_mm
        self._path[0].position_mm[:] += shift_mm
        self._signals[:2] += si
        model = self._coefficients.reshape(2, _TERMS)
        model[:, 2] += (lr, ap) - si * model[:, :2].sum(1)


@kernel
def _locate(
    rays: Rays, slot: int, signals: Floats, coefficients: Floats, path: Many[history.History], guess_mm: Vector
) -> Vector:
    time_s = rays.time_s[slot]
    history.append(path[0], time_s, guess_mm)
    signals[0, slot], signals[1, slot] = guess_mm[1], history.position_at(path[0], time_s - DELAY_S)[1]
    x, z = -rays.origin_mm[0, slot], -rays.origin_mm[2, slot]
    for k in range(_TERMS):
        x += coefficients[k] * signals[k, slot]
        z += coefficients[_TERMS + k] * signals[k, slot]
    dx, dz = rays.direction[0, slot], rays.direction[2, slot]
    return point_at(rays, slot, (x * dx + z * dz) / (dx * dx + dz * dz))


@kernel
def _sum_of_products(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@kernel
def _fit(rays: Rays, count: int, signals: Floats, coefficients: Floats) -> None:
    size = len(coefficients)
    design, seen_mm = np.empty((size, count)), np.empty(count)
    dx, dz = rays.direction[0], rays.direction[2]  # across the beam is (dz, −dx)
    for i in range(count):
        seen_mm[i] = dz[i] * rays.origin_mm[0, i] - dx[i] * rays.origin_mm[2, i]
    for k in range(_TERMS):
        for i in range(count):
            design[k, i], design[_TERMS + k, i] = dz[i] * signals[k, i], -dx[i] * signals[k, i]
    normal, total = np.empty((size, size)), np.empty(size)
    for j in range(size):
        total[j] = _sum_of_products(design[j], seen_mm) + STEADYING * coefficients[j]
        for k in range(j + 1):
            normal[j, k] = normal[k, j] = _sum_of_products(design[j], design[k]) + STEADYING * (j == k)
    invert(normal, size)
    for j in range(size):
        coefficients[j] = 0.0
        for k in range(size):
            coefficients[j] += normal[j, k] * total[k]
