"""The Gaussian PDF method (Montanaro et al., 2.1.2).

The target's positions are taken as draws from N(μ, Σ), fitted to the window's rays by maximum likelihood. The position
is the most probable point of the newest ray o + s d:

    s = dᵀ Σ⁻¹ (μ − o) / dᵀ Σ⁻¹ d,      with variance 1 / dᵀ Σ⁻¹ d
"""

import numpy as np

from kvtrack.geometry import Floats, Vector
from kvtrack.jit import kernel
from kvtrack.motion.matrices import dot, invert, minus, times
from kvtrack.motion.published.window import PublishedMethod, Rays, column, point_at
from kvtrack.motion.ray import Ray

EM_STEPS = 20
SPREAD_FLOOR_MM = 0.1
"""Added at every step. Without it the Gaussian collapses on a slow gantry, and errors pass 100 mm."""
PRIOR_SPREAD_MM = 3.0
"""The first Gaussian, which goes on counting as one frame."""


class GaussianPdf(PublishedMethod):
    def __init__(self, window_frames: int) -> None:
        super().__init__(window_frames)
        self._mean_mm = np.zeros(3)
        self._precision = np.eye(3) / PRIOR_SPREAD_MM**2

    def _locate(self, ray: Ray, guess_mm: Vector) -> Vector:
        return _most_probable(self._rays, self._newest, self._mean_mm, self._precision)

    def refit(self) -> None:
        _fit(self._rays, self._filled, self._mean_mm, self._precision)

    def shift(self, shift_mm: Vector) -> None:
        super().shift(shift_mm)
        self._mean_mm += shift_mm


@kernel
def _most_probable(rays: Rays, slot: int, mean_mm: Floats, precision: Floats) -> Vector:
    direction = column(rays.direction, slot)
    pulled = times(precision, direction)
    to_mean_mm = minus((mean_mm[0], mean_mm[1], mean_mm[2]), column(rays.origin_mm, slot))
    return point_at(rays, slot, dot(pulled, to_mean_mm) / dot(pulled, direction))


@kernel
def _fit(rays: Rays, count: int, mean_mm: Floats, precision: Floats) -> None:
    """Expectation-maximisation, with each ray's depth as the hidden variable. Written out so that it vectorises."""
    origins, directions = rays.origin_mm, rays.direction
    for _ in range(EM_STEPS):
        mean_x, mean_y, mean_z = mean_mm[0], mean_mm[1], mean_mm[2]
        p_xx, p_yy, p_zz = precision[0, 0], precision[1, 1], precision[2, 2]
        p_xy, p_xz, p_yz = precision[0, 1], precision[0, 2], precision[1, 2]
        sum_x = sum_y = sum_z = xy = xz = yz = 0.0
        xx = yy = zz = PRIOR_SPREAD_MM**2
        for i in range(count):
            dx, dy, dz = directions[0, i], directions[1, i], directions[2, i]
            x, y, z = origins[0, i] - mean_x, origins[1, i] - mean_y, origins[2, i] - mean_z
            px, py, pz = (
                p_xx * dx + p_xy * dy + p_xz * dz,
                p_xy * dx + p_yy * dy + p_yz * dz,
                p_xz * dx + p_yz * dy + p_zz * dz,
            )
            variance = 1 / (px * dx + py * dy + pz * dz)
            depth = -variance * (px * x + py * y + pz * z)
            x, y, z = x + depth * dx, y + depth * dy, z + depth * dz
            sum_x, sum_y, sum_z = sum_x + x, sum_y + y, sum_z + z
            xx, yy, zz = (
                xx + x * x + variance * dx * dx,
                yy + y * y + variance * dy * dy,
                zz + z * z + variance * dz * dz,
            )
            xy, xz, yz = (
                xy + x * y + variance * dx * dy,
                xz + x * z + variance * dx * dz,
                yz + y * z + variance * dy * dz,
            )
        moved = sum_x / count, sum_y / count, sum_z / count
        moments = (xx, xy, xz), (xy, yy, yz), (xz, yz, zz)
        for i in range(3):
            mean_mm[i] += moved[i]
            for j in range(3):
                precision[i, j] = (moments[i][j] - count * moved[i] * moved[j]) / (count + 1)
            precision[i, i] += SPREAD_FLOOR_MM**2
        invert(precision, len(precision))
