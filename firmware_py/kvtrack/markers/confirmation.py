"""Whether the markers being followed are the plan's.

One view cannot tell: other patients' markers, and clips, often line up with a plan from some angle. So the line
between each pair of markers is triangulated over an arc, and its length and direction compared with the plan's.
"""

import math
from collections.abc import Set
from typing import NamedTuple

import numpy as np

from kvtrack.geometry import Floats, View, magnification, to_beam_axes, to_room_axes, turn_deg
from kvtrack.jit import kernel
from kvtrack.kernel_state import KernelState, Many, many
from kvtrack.plan import Plan


class Tolerance(NamedTuple):
    """How far the line between two markers may be from the plan's, once seen over an arc."""

    arc_deg: float
    length_mm: float
    sideways_mm: float
    rotation_deg: float
    """Adds to the sideways allowance, in quadrature."""
    wobble_mm: float
    """RMS of the sightings about the triangulated line: a track that has changed markers fits no one line."""


USUAL = Tolerance(arc_deg=45.0, length_mm=2.1, sideways_mm=2.6, rotation_deg=6.0, wobble_mm=1.5)
TURNED = Tolerance(arc_deg=90.0, length_mm=1.4, sideways_mm=2.0, rotation_deg=15.0, wobble_mm=1.3)
"""A target that is set up turned must show that it has kept its shape."""
SECOND_OPINION_DEG = 3.0
"""Until the layout is confirmed, a tracker in doubt locks on afresh after each such turn."""
GIVE_UP_DEG = 1.5 * TURNED.arc_deg
_ARC_MARGIN_DEG = 3.0  # for the frames at either end
_MOST_WEIGHT_DEG = 15.0  # of one frame
_ROCKING_DEG = 3.3  # RMS, by which breathing may turn the layout to and fro
_SCALE_ERROR = 0.01  # the target's depth, and so its magnification, is not known here


class _Pair(KernelState):
    """Normal equations for how far the line between two markers differs from the plan's, weighted by gantry turn."""

    weight: float
    xx: float
    xz: float
    zz: float
    x: float
    y: float
    z: float
    squares: float


def enough_of(wanted: int) -> int:
    """Most of the markers that are wanted must agree, and at least three if there are three: a pair can by chance."""
    return min(wanted, max(3, wanted // 2 + 1))


class LayoutCheck:
    def __init__(self, plan: Plan, excluded: Set[int] = frozenset()) -> None:
        """`excluded` may grow later."""
        self._planned_mm, self._excluded = plan.positions_mm, excluded
        self._pairs = many(_Pair, len(plan.markers), len(plan.markers))
        self._angle_deg: float | None = None
        self.turned_deg = 0.0
        self.confirmed = False

    def update(self, view: View, uv_mm: Floats, sure: bool = True) -> bool:
        """Adds one frame's sightings. Stays true once true, which it cannot become until the tracker is `sure`."""
        if self.confirmed:
            return True
        turn = 0.0 if self._angle_deg is None else abs(turn_deg(self._angle_deg, view.angle_deg))
        self._angle_deg = view.angle_deg
        self.turned_deg += turn
        _accumulate(self._pairs, self._planned_mm, uv_mm, view, min(turn, _MOST_WEIGHT_DEG))
        for marker in self._excluded:  # or what it agreed with earlier would vouch for the rest
            self.forget(marker)
        wanted = len(self._planned_mm) - len(self._excluded)
        self.confirmed = sure and _matches_plan(self._pairs, self._planned_mm, enough_of(wanted))
        return self.confirmed

    @property
    def arc_needed_deg(self) -> float:
        """The least further rotation that could confirm the layout."""
        if self.confirmed:
            return 0.0
        arcs = (USUAL.arc_deg, TURNED.arc_deg)
        return (
            next((arc - self.turned_deg for arc in arcs if arc + _ARC_MARGIN_DEG > self.turned_deg), USUAL.arc_deg)
            + _ARC_MARGIN_DEG
        )

    def forget(self, marker: int) -> None:
        """Drops what was seen of a marker whose track turned out to be wrong."""
        np.asarray(self._pairs)[marker] = np.asarray(self._pairs)[:, marker] = 0


@kernel
def _accumulate(pairs: Many[_Pair], planned_mm: Floats, uv_mm: Floats, view: View, weight: float) -> None:
    right_x, right_z = to_room_axes(1.0, 0.0, view)
    for i in range(len(planned_mm)):
        first = _off_plan(planned_mm, uv_mm, view, i)
        for j in range(i + 1):
            second = _off_plan(planned_mm, uv_mm, view, j)
            across, up, pair = first[0] - second[0], first[1] - second[1], pairs[i, j]
            if not math.isnan(across):
                pair.weight += weight
                pair.xx += weight * right_x * right_x
                pair.xz += weight * right_x * right_z
                pair.zz += weight * right_z * right_z
                pair.x += weight * right_x * across
                pair.y += weight * up
                pair.z += weight * right_z * across
                pair.squares += weight * (across * across + up * up)


@kernel
def _off_plan(planned_mm: Floats, uv_mm: Floats, view: View, k: int) -> tuple[float, float]:
    across, depth = to_beam_axes(planned_mm[k, 0], planned_mm[k, 2], view)
    scale = magnification(depth, view)
    return uv_mm[k, 0] / scale - across, uv_mm[k, 1] / scale - planned_mm[k, 1]


@kernel
def _matches_plan(pairs: Many[_Pair], planned_mm: Floats, needed: int) -> bool:
    if _count_agreeing(pairs, planned_mm, USUAL) >= max(needed, 1):
        return True
    return _count_agreeing(pairs, planned_mm, TURNED) >= max(needed, 3)


@kernel
def _count_agreeing(pairs: Many[_Pair], planned_mm: Floats, tolerance: Tolerance) -> int:
    """How many markers all agree with one another, once the most disagreeing have been left out in turn."""
    count, kept = len(planned_mm), 0
    for k in range(count):
        kept |= _seen_over(pairs, k, k, tolerance.arc_deg) << k
    while True:
        worst, most, remaining = 0, 0, 0
        for i in range(count):
            if kept >> i & 1:
                remaining += 1
                against = 0
                for j in range(count):
                    if j != i and kept >> j & 1:
                        against += not _agrees(pairs, planned_mm, max(i, j), min(i, j), tolerance)
                if against > most:
                    worst, most = i, against
        if most == 0:
            return remaining
        kept ^= 1 << worst


@kernel
def _seen_over(pairs: Many[_Pair], i: int, j: int, arc_deg: float) -> bool:
    """Views spread evenly over an arc α give a determinant of (1 − (sin α / α)²) / 4 times the weight squared."""
    pair, arc = pairs[i, j], math.radians(arc_deg)
    spread = 4 * (pair.xx * pair.zz - pair.xz**2) / pair.weight**2
    return bool(pair.weight >= 0.6 * arc_deg and spread >= 1 - (math.sin(arc) / arc) ** 2)


@kernel
def _agrees(pairs: Many[_Pair], planned_mm: Floats, i: int, j: int, tolerance: Tolerance) -> bool:
    if not _seen_over(pairs, i, j, 0.9 * tolerance.arc_deg):
        return False
    pair = pairs[i, j]
    determinant = pair.xx * pair.zz - pair.xz**2
    dx, dz = (pair.zz * pair.x - pair.xz * pair.z) / determinant, (pair.xx * pair.z - pair.xz * pair.x) / determinant
    dy = pair.y / pair.weight
    x, y, z = (
        planned_mm[i, 0] - planned_mm[j, 0],
        planned_mm[i, 1] - planned_mm[j, 1],
        planned_mm[i, 2] - planned_mm[j, 2],
    )
    length = math.sqrt(x * x + y * y + z * z)
    stretch = math.sqrt((x + dx) ** 2 + (y + dy) ** 2 + (z + dz) ** 2) - length
    sideways = math.hypot(tolerance.sideways_mm, length * math.radians(tolerance.rotation_deg))
    wobble = (pair.squares - dx * pair.x - dy * pair.y - dz * pair.z) / pair.weight
    return bool(
        abs(stretch) <= tolerance.length_mm + _SCALE_ERROR * length
        and dx * dx + dy * dy + dz * dz - stretch**2 <= sideways**2
        and wobble <= tolerance.wobble_mm**2 + (length * math.radians(min(tolerance.rotation_deg, _ROCKING_DEG))) ** 2
    )
