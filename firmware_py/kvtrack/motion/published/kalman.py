"""The respiratory-phase Kalman filter (Montanaro et al., 2.1.4).

The prediction (x, Σ) is the mean and covariance of the window's tracked positions in the same tenth of the breath. Σ
also keeps its first value, the covariance over the whole breath. The ray corrects the prediction:

    x ← x + K (c − T(x)),      K = Σ Hᵀ (H Σ Hᵀ + R)⁻¹

which is computed here in its equal form  (Σ⁻¹ + Hᵀ R⁻¹ H)⁻¹ Hᵀ R⁻¹,  Hᵀ H being the projection across the ray.
"""

import math

import numpy as np

from kvtrack.geometry import Floats, Vector, magnification
from kvtrack.jit import kernel
from kvtrack.kernel_state import Many, many
from kvtrack.motion import history
from kvtrack.motion.matrices import dot, invert, minus, times
from kvtrack.motion.published.arc import Arc
from kvtrack.motion.published.phase import phase_of
from kvtrack.motion.published.window import PublishedMethod, Rays, column
from kvtrack.motion.ray import Ray

BINS = 10
PIXEL_MM = 0.388
SPREAD_FLOOR_MM, FLOOR_SHARE = 0.6, 0.25
"""Added to Σ, the second as a share of its horizontal variance. The filter is fed its own output, and a long thin Σ
would magnify each depth error into the next, up to metres."""
LEARNING_S, LEARNING_ARC_DEG = 60.0, 90.0
"""The paper starts from a one-minute CBCT."""
STEADYING = 0.3
"""The pull, in frames, of each bin's first position towards that of all bins, and of that towards the plan's."""
_ALL = -1.0


class PhaseKalman(PublishedMethod):
    def __init__(self, window_frames: int) -> None:
        super().__init__(window_frames)
        self._path = many(history.History, 1)
        self._bins = np.zeros(window_frames)
        self._tracked_mm = np.zeros((3, window_frames))
        self._cycle_mm2 = np.zeros((3, 3))
        self._arc = Arc(LEARNING_ARC_DEG)
        self._learning_until_s = math.inf
        self._learning = True

    def _locate(self, ray: Ray, guess_mm: Vector) -> Vector:
        self._arc.add(ray.seen_from.angle_deg)
        self._learning_until_s = min(self._learning_until_s, ray.time_s + LEARNING_S)
        self._learning = ray.time_s < self._learning_until_s or self._arc.needed_deg > 0
        self._bins[self._newest] = _bin_of(self._path, ray.time_s, guess_mm)
        noise_mm = PIXEL_MM / magnification(0.0, ray.seen_from)
        return _correct(self._rays, self._filled, self._newest, self._bins, self._tracked_mm, self._cycle_mm2, noise_mm)

    def refit(self) -> None:
        if self._learning:
            _triangulate_bins(self._rays, self._filled, self._bins, self._tracked_mm)
            self._cycle_mm2[:] = np.cov(self._tracked_mm[:, : self._filled], ddof=0)

    def shift(self, shift_mm: Vector) -> None:
        super().shift(shift_mm)
        self._path[0].position_mm[:] += shift_mm
        self._tracked_mm += np.array(shift_mm)[:, None]


@kernel
def _bin_of(path: Many[history.History], time_s: float, position_mm: Vector) -> int:
    history.append(path[0], time_s, position_mm)
    return int(phase_of(path[0], time_s) * BINS) % BINS


@kernel
def _add_across(matrix: Floats, rays: Rays, slot: int, weight: float, offset_mm: Vector) -> Vector:
    """Adds `weight` × the projection across a ray to `matrix`, and returns the same times `offset_mm`."""
    direction = column(rays.direction, slot)
    length2 = dot(direction, direction)
    for i in range(3):
        for j in range(3):
            matrix[i, j] += weight * ((i == j) - direction[i] * direction[j] / length2)
    along = dot(direction, offset_mm) / length2
    x, y, z = minus(offset_mm, (along * direction[0], along * direction[1], along * direction[2]))
    return weight * x, weight * y, weight * z


@kernel
def _correct(
    rays: Rays, count: int, newest: int, bins: Floats, tracked_mm: Floats, cycle_mm2: Floats, noise_mm: float
) -> Vector:
    mean, matrix, members = np.zeros(3), np.zeros((3, 3)), 0.0
    for i in range(count):
        # Other bins count for next to nothing, so they stand in only while this one is empty.
        weight = 0.0 if i == newest else 1.0 if bins[i] == bins[newest] else 1e-6
        members += weight
        for j in range(3):
            mean[j] += weight * tracked_mm[j, i]
            for k in range(3):
                matrix[j, k] += weight * tracked_mm[j, i] * tracked_mm[k, i]
    members = max(members, 1e-9)
    predicted = mean[0] / members, mean[1] / members, mean[2] / members
    for j in range(3):
        for k in range(3):
            matrix[j, k] = matrix[j, k] / members - predicted[j] * predicted[k] + cycle_mm2[j, k]
    floor_mm2 = SPREAD_FLOOR_MM**2 + FLOOR_SHARE * (matrix[0, 0] + matrix[2, 2]) + 1 / members
    for j in range(3):
        matrix[j, j] += floor_mm2
    invert(matrix, len(matrix))
    pull = _add_across(matrix, rays, newest, 1 / noise_mm**2, minus(column(rays.origin_mm, newest), predicted))
    invert(matrix, len(matrix))
    step = times(matrix, pull)
    for j in range(3):
        tracked_mm[j, newest] = predicted[j] + step[j]
    return column(tracked_mm, newest)


@kernel
def _nearest_point(rays: Rays, count: int, bins: Floats, wanted: float, guess_mm: Vector) -> Vector:
    """The least-squares crossing of one bin's rays, or of all."""
    matrix, x, y, z = np.zeros((3, 3)), 0.0, 0.0, 0.0
    for j in range(3):
        matrix[j, j] = STEADYING
    for i in range(count):
        if wanted == _ALL or bins[i] == wanted:
            pull = _add_across(matrix, rays, i, 1.0, minus(guess_mm, column(rays.origin_mm, i)))
            x, y, z = x + pull[0], y + pull[1], z + pull[2]
    invert(matrix, len(matrix))
    return minus(guess_mm, times(matrix, (x, y, z)))


@kernel
def _triangulate_bins(rays: Rays, count: int, bins: Floats, tracked_mm: Floats) -> None:
    """Stands in for the paper's 4D-CBCT: moves each tracked position along its ray to where its bin's rays cross."""
    middle = _nearest_point(rays, count, bins, _ALL, (0.0, 0.0, 0.0))
    for wanted in range(BINS):
        crossing = _nearest_point(rays, count, bins, float(wanted), middle)
        for i in range(count):
            if bins[i] == wanted:
                origin, direction = column(rays.origin_mm, i), column(rays.direction, i)
                depth = dot(direction, minus(crossing, origin)) / dot(direction, direction)
                for j in range(3):
                    tracked_mm[j, i] = origin[j] + depth * direction[j]
