"""Whether the layout that has been learned is the plan's.

One view cannot tell: other patients' markers, and clips, often line up with a plan from some angle. So the line between
each two markers is compared with the plan's, once the filter's covariance says that it has been measured.
"""

import math
from typing import NamedTuple

from kvtrack.geometry import Vector
from kvtrack.jit import kernel
from kvtrack.motion.layout import kalman
from kvtrack.motion.layout.state import ASSUMED, OFFSETS, SETUP, WOBBLE, Layout
from kvtrack.motion.matrices import dot

QUORUM = 3
"""This many markers, or all of fewer, must lie as planned, and more than half: two can do so by chance."""
UNDECIDED, VERIFIED, REFUTED = range(3)


class Tolerance(NamedTuple):
    """How far the line between two markers may be from the plan's, and the standard deviations that it is known to."""

    length_mm: float
    sideways_mm: float
    rotation_deg: float
    """Adds to the sideways allowance, in quadrature."""
    length_sigma_mm: float
    sideways_sigma_mm: float
    rotation_sigma_deg: float


USUAL = Tolerance(2.1, 2.6, 6.0, length_sigma_mm=0.5, sideways_sigma_mm=0.9, rotation_sigma_deg=2.0)
TURNED = Tolerance(1.4, 2.0, 15.0, length_sigma_mm=0.45, sideways_sigma_mm=0.7, rotation_sigma_deg=2.0)
"""A target that is set up turned must show that it has kept its shape."""
_SCALE_ERROR = 0.01
_MARGIN_SIGMAS = 0.6  # every frame is another chance to pass, so a close call waits for more


@kernel
def verify(state: Layout) -> int:
    """Sets `verified` if a quorum agrees with the plan. It is refuted if no further view is likely to bring one."""
    count = state.active_count
    needed = min(count, max(QUORUM, count // 2 + 1))
    state.verified = _agreeing(state, USUAL, False) >= needed or _agreeing(state, TURNED, False) >= max(needed, QUORUM)
    for i in range(OFFSETS + 3 * state.markers):
        state.as_verified[i] = 0.0 if WOBBLE <= i < OFFSETS else state.prior[i]
    if state.verified:
        return VERIFIED
    possible = _agreeing(state, USUAL, True) >= needed or _agreeing(state, TURNED, True) >= max(needed, QUORUM)
    return UNDECIDED if possible else REFUTED


@kernel
def _agreeing(state: Layout, tolerance: Tolerance, possibly: bool) -> int:
    """How many markers all agree with one another, once the most disagreeing have been left out in turn."""
    kept = 0
    for i in range(state.markers):
        kept |= int(state.active[i]) << i
        state.disagrees[i] = 0
        for j in range(i):
            if not _agrees(state, i, j, tolerance, possibly):
                state.disagrees[i] |= 1 << j
                state.disagrees[j] |= 1 << i
    while True:
        worst, most, remaining = 0, 0, 0
        for i in range(state.markers):
            if kept >> i & 1:
                against = 0
                for j in range(state.markers):
                    against += (state.disagrees[i] & kept) >> j & 1
                remaining += 1
                if against > most:
                    worst, most = i, against
        if most == 0:
            return remaining
        kept ^= 1 << worst


@kernel
def _agrees(state: Layout, i: int, j: int, tolerance: Tolerance, possibly: bool) -> bool:
    """Whether the line from marker j to marker i is known to be the plan's, or `possibly` is."""
    prior, plan, a, b = state.prior, state.planned_mm, 3 * i, 3 * j
    line = (
        prior[OFFSETS + a] - prior[OFFSETS + b],
        prior[OFFSETS + a + 1] - prior[OFFSETS + b + 1],
        prior[OFFSETS + a + 2] - prior[OFFSETS + b + 2],
    )
    length = math.sqrt(dot(line, line)) + 1e-9
    length_mm2 = _variance_mm2(state, i, j, line, (line[0] / length, line[1] / length, line[2] / length))
    sideways_mm2 = -length_mm2
    for axis in ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)):
        sideways_mm2 += _variance_mm2(state, i, j, line, axis)
    allowed_mm2 = tolerance.sideways_sigma_mm**2 + (length * math.radians(tolerance.rotation_sigma_deg)) ** 2
    measured = length_mm2 <= tolerance.length_sigma_mm**2 and sideways_mm2 <= allowed_mm2
    if not (measured and state.planned):
        return measured or possibly
    planned = plan[a] - plan[b], plan[a + 1] - plan[b + 1], plan[a + 2] - plan[b + 2]
    x, y, z = kalman.turned(line, (prior[SETUP], prior[SETUP + 1], prior[SETUP + 2]))
    off = x - planned[0], y - planned[1], z - planned[2]
    stretch = length - math.sqrt(dot(planned, planned))
    # The filter started from the plan, and has moved only part of the way to what the frames show.
    plan_mm2 = 2 * ASSUMED.plan_error_mm**2
    margin = -_MARGIN_SIGMAS if possibly else _MARGIN_SIGMAS
    stretch_mm = abs(stretch) * plan_mm2 / (plan_mm2 - length_mm2) + margin * math.sqrt(max(length_mm2, 0.0))
    aside_mm = math.sqrt(max(dot(off, off) - stretch**2, 0.0)) + margin * math.sqrt(max(sideways_mm2, 0.0))
    sideways_mm = math.hypot(tolerance.sideways_mm, length * math.radians(tolerance.rotation_deg))
    return stretch_mm <= tolerance.length_mm + _SCALE_ERROR * length and aside_mm <= sideways_mm


@kernel
def _variance_mm2(state: Layout, i: int, j: int, line: Vector, direction: Vector) -> float:
    """Of the line's component along `direction`, from the set-up's rotation and the two markers' offsets."""
    (x, y, z), (a, b, c) = line, direction
    slopes = y * c - z * b, z * a - x * c, x * b - y * a, a, b, c, -a, -b, -c
    firsts, total = (SETUP, OFFSETS + 3 * i, OFFSETS + 3 * j), 0.0
    for p in range(9):
        for q in range(9):
            total += slopes[p] * state.covariance[firsts[p // 3] + p % 3, firsts[q // 3] + q % 3] * slopes[q]
    return total
