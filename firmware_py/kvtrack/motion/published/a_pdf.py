"""The arbitrary-shape PDF method (Montanaro et al., 2.1.3).

The position is the point x of the newest ray that maximises

    f(x) = Π_i exp(−|T_i(x) − c_i|^p / |t − t_i|)

over the window's earlier rays i, where |T_i(x) − c_i| is the distance from x to ray i.
"""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from kvtrack.geometry import Floats, Vector
from kvtrack.jit import kernel
from kvtrack.motion.matrices import dot, minus
from kvtrack.motion.published.window import PublishedMethod, Rays, column, point_at
from kvtrack.motion.ray import Ray

POWER = 0.1
BLUR_MM = 0.25
"""About a pixel at the isocentre. Without it f has an infinitely sharp peak wherever two rays cross."""
LEAST_REACH_MM, REACH_SPREADS = 0.5, 1.0
"""The search stays this near the window's middle. Recent rays are nearly parallel, so far off f is led by noise."""
SEARCH_STEPS = (8, 3, 3)
"""To each side: the first search spans the reach, each later one the step of the one before."""
MIDDLE_PRIOR_FRAMES = 0.1

# Highest power first. The exponents are those of squared distances from BLUR_MM to a few metres.
_OF_MANTISSA, _OF_EXPONENT = (
    tuple(Chebyshev.interpolate(function, degree, domain).convert(kind=Polynomial).coef[::-1].tolist())
    for function, degree, domain in (
        (lambda mantissa: mantissa ** (POWER / 2), 10, (1, 2)),
        (lambda exponent: 2 ** (exponent * POWER / 2), 7, (-4, 24)),
    )
)


class ArbitraryPdf(PublishedMethod):
    def __init__(self, window_frames: int) -> None:
        super().__init__(window_frames)
        self._terms = np.zeros((4, window_frames))

    def _locate(self, ray: Ray, guess_mm: Vector) -> Vector:
        return _most_probable(self._rays, self._filled, self._newest, self._terms)


@kernel
def distance_power(distance2: float) -> float:
    """distance^p to nine digits, from the float's own bits: the library's power does not vectorise."""
    bits = np.float64(distance2).view(np.int64)
    mantissa = np.int64(bits & (1 << 52) - 1 | 1023 << 52).view(np.float64)
    return _polynomial(_OF_MANTISSA, float(mantissa)) * _polynomial(_OF_EXPONENT, float(np.int32(bits >> 52) - 1023))


@kernel
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@kernel
def _horizontal_spread_mm(rays: Rays, count: int, newest: int, depth_mm: float) -> float:
    """The RMS distance in the LR-AP plane between the rays and a point of the newest."""
    origins, directions = rays.origin_mm, rays.direction
    x, _, z = point_at(rays, newest, depth_mm)
    total = 0.0
    for i in range(count):
        total += ((origins[0, i] - x) * directions[2, i] - (origins[2, i] - z) * directions[0, i]) ** 2
    return math.sqrt(total / count)


@kernel
def _most_probable(rays: Rays, count: int, newest: int, terms: Floats) -> Vector:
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
                cost += weight[i] * distance_power(distance2)
            if cost < least - 1e-9:
                best_mm, least = depth, cost
    return point_at(rays, newest, best_mm)
