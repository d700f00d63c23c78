"""The interdimensional correlation method (Montanaro et al., 2.1.1).

    (LR, AP) = a y(t) + b y(t − τ) + c

The six coefficients minimise the squared distance across the beam between the model and the window's rays. The position
is the point of the newest ray nearest to the model's.
"""

import numpy as np

from kvtrack.geometry import Floats, Vector
from kvtrack.jit import kernel
from kvtrack.motion import history
from kvtrack.motion.matrices import invert
from kvtrack.motion.published.window import PublishedMethod, Rays
from kvtrack.motion.ray import Ray, point_on
from kvtrack.motion.records import Record, zeroed

DELAY_S = 0.6
STEADYING = 1.0
"""The pull towards the last fit, in frames: it holds what the window's angles cannot resolve."""
_TERMS = 3


class InterdimensionalCorrelation(PublishedMethod):
    def __init__(self, window_frames: int) -> None:
        super().__init__(window_frames)
        self._path = zeroed(history.HISTORY)
        self._signals = np.ones((window_frames, _TERMS))  # y(t), y(t − τ), 1
        self._coefficients = np.zeros(2 * _TERMS)  # LR's, then AP's

    def _locate(self, ray: Ray) -> Vector:
        return _locate(self._rays, self._newest, self._signals, self._coefficients, self._path, ray)

    def refit(self) -> None:
        _fit(self._rays, self._filled, self._signals, self._coefficients)

    def shift(self, shift_mm: Vector) -> None:
        super().shift(shift_mm)
        lr, si, ap = shift_mm
        self._path.position_mm += shift_mm
        self._signals[:, :2] += si
        model = self._coefficients.reshape(2, _TERMS)
        model[:, 2] += (lr, ap) - si * model[:, :2].sum(1)


@kernel
def _locate(rays: Rays, slot: int, signals: Floats, coefficients: Floats, path: Record, ray: Ray) -> Vector:
    history.append(path, ray.time_s, point_on(ray, ray.depth_mm))
    signals[slot, 0], signals[slot, 1] = ray.si_mm, history.position_at(path, ray.time_s - DELAY_S)[1]
    x, z = -rays.origin_mm[0, slot], -rays.origin_mm[2, slot]
    for k in range(_TERMS):
        x += coefficients[k] * signals[slot, k]
        z += coefficients[_TERMS + k] * signals[slot, k]
    dx, dz = rays.direction[0, slot], rays.direction[2, slot]
    return point_on(ray, (x * dx + z * dz) / (dx * dx + dz * dz))


@kernel
def _fit(rays: Rays, count: int, signals: Floats, coefficients: Floats) -> None:
    size = len(coefficients)
    normal, total, row = np.zeros((size, size)), np.zeros(size), np.zeros(size)
    for i in range(count):
        across_x, across_z = rays.direction[2, i], -rays.direction[0, i]
        for k in range(_TERMS):
            row[k], row[_TERMS + k] = across_x * signals[i, k], across_z * signals[i, k]
        seen_mm = across_x * rays.origin_mm[0, i] + across_z * rays.origin_mm[2, i]
        for j in range(2 * _TERMS):
            total[j] += row[j] * seen_mm
            for k in range(2 * _TERMS):
                normal[j, k] += row[j] * row[k]
    for j in range(size):
        normal[j, j] += STEADYING
        total[j] += STEADYING * coefficients[j]
    invert(normal, size)
    for j in range(size):
        coefficients[j] = 0.0
        for k in range(size):
            coefficients[j] += normal[j, k] * total[k]
