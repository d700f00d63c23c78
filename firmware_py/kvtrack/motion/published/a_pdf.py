"""The arbitrary-shape PDF method (Montanaro et al., 2.1.3).

The position is the point x of the newest ray that maximises

    f(x) = Π_i exp(−|T_i(x) − c_i|^p / |t − t_i|)

over the window's earlier rays i, where |T_i(x) − c_i| is the distance from x to ray i.
"""

import math

import numpy as np

from kvtrack.geometry import Floats, Vector
from kvtrack.jit import kernel
from kvtrack.motion.matrices import dot, minus
from kvtrack.motion.published.window import PublishedMethod, Rays, column
from kvtrack.motion.ray import Ray, point_on

POWER = 0.1
BLUR_MM = 0.25
"""About a pixel at the isocentre. Without it f has an infinitely sharp peak wherever two rays cross."""
LEAST_REACH_MM, REACH_SPREADS = 0.5, 1.0
"""The search stays this near the window's middle. Recent rays are nearly parallel, so far off f is led by noise."""
SEARCH_STEPS = (8, 3, 3)
"""To each side: the first search spans the reach, each later one the step of the one before."""
MIDDLE_PRIOR_FRAMES = 0.1


class ArbitraryPdf(PublishedMethod):
    def __init__(self, window_frames: int) -> None:
        super().__init__(window_frames)
        self._terms = np.zeros((4, window_frames))

    def _locate(self, ray: Ray) -> Vector:
        return point_on(ray, _most_probable(self._rays, self._filled, self._newest, self._terms))


@kernel
def _horizontal_spread_mm(rays: Rays, count: int, newest: int, depth_mm: float) -> float:
    """The RMS distance in the LR-AP plane between the rays and a point of the newest."""
    origins, directions = rays.origin_mm, rays.direction
    x, z = origins[0, newest] + depth_mm * directions[0, newest], origins[2, newest] + depth_mm * directions[2, newest]
    total = 0.0
    for i in range(count):
        total += ((origins[0, i] - x) * directions[2, i] - (origins[2, i] - z) * directions[0, i]) ** 2
    return math.sqrt(total / count)


@kernel
def _most_probable(rays: Rays, count: int, newest: int, terms: Floats) -> float:
    """At depth s along the newest ray, the squared distance to ray i is  square_i s² + 2 linear_i s + constant_i."""
    square, linear, constant, weight = terms[0], terms[1], terms[2], terms[3]
    origin, direction = column(rays.origin_mm, newest), column(rays.direction, newest)
    total_square, total_linear = MIDDLE_PRIOR_FRAMES, 0.0
    for i in range(count):
        other, apart = column(rays.direction, i), minus(origin, column(rays.origin_mm, i))
        length2 = dot(other, other)
        square[i] = dot(direction, direction) - dot(direction, other) ** 2 / length2
        linear[i] = dot(direction, apart) - dot(direction, other) * dot(apart, other) / length2
        constant[i] = dot(apart, apart) - dot(apart, other) ** 2 / length2 + BLUR_MM**2
        age_s = rays.time_s[newest] - rays.time_s[i]
        weight[i] = 1 / age_s if age_s > 0 else 0.0
        total_square, total_linear = total_square + square[i], total_linear + linear[i]
    best_mm = -total_linear / total_square
    step_mm = LEAST_REACH_MM + REACH_SPREADS * _horizontal_spread_mm(rays, count, newest, best_mm)
    for steps in SEARCH_STEPS:
        centre_mm, least, step_mm = best_mm, math.inf, step_mm / steps
        for k in range(2 * steps + 1):
            depth = centre_mm + (k + 1) // 2 * (-1) ** k * step_mm  # outwards, so a tie stays central
            cost = 0.0
            for i in range(count):
                distance2 = (square[i] * depth + 2 * linear[i]) * depth + constant[i]
                cost += weight[i] * math.exp(POWER / 2 * math.log(distance2))
            if cost < least - 1e-9:
                best_mm, least = depth, cost
    return float(best_mm)
