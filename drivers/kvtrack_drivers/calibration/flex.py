"""The imager's flex: how far the isocentre's image strays as the gantry sags, by angle and direction of turning.

    flex(θ) = c₀ + Σₖ (c₂ₖ₋₁ cos kθ + c₂ₖ sin kθ),   k = 1 … HARMONICS

in millimetres at the isocentre, along u and v.
"""

import math
from typing import Annotated, Literal

from pydantic import Field

from kvtrack.geometry import turn_deg
from kvtrack.settings import Number, Settings
from kvtrack_drivers.images.header import Header

HARMONICS = 3
TERMS = 2 * HARMONICS + 1
# Well above the jitter of a parked gantry's read-out.
_MOVED_DEG = 0.2
# A longer step is a repositioning, which may have gone the long way round.
_LONGEST_STEP_DEG = 90.0

Direction = Literal["clockwise", "anticlockwise"]
DIRECTIONS: tuple[Direction, Direction] = ("clockwise", "anticlockwise")

_Terms = Annotated[list[Annotated[Number, Field(ge=-20, le=20)]], Field(min_length=TERMS, max_length=TERMS)]


def flex_terms(angle_deg: float) -> list[float]:
    angle = math.radians(angle_deg)
    return [1.0, *(wave(k * angle) for k in range(1, HARMONICS + 1) for wave in (math.cos, math.sin))]


class FlexCurve(Settings):
    u_mm: _Terms
    v_mm: _Terms

    def at(self, angle_deg: float) -> tuple[float, float]:
        terms = flex_terms(angle_deg)
        u_mm, v_mm = (sum(c * term for c, term in zip(axis, terms, strict=True)) for axis in (self.u_mm, self.v_mm))
        return u_mm, v_mm


Flex = dict[Direction, FlexCurve]


class Turning:
    """Which way the gantry last turned. A parked gantry keeps the sag of the turn that brought it there."""

    def __init__(self) -> None:
        self._acquisition: int | None = None
        self._angle_deg = 0.0
        self._direction: Direction | None = None

    def update(self, angle_deg: float, acquisition: int) -> Direction | None:
        step_deg = turn_deg(self._angle_deg, angle_deg)
        if acquisition != self._acquisition or abs(step_deg) > _LONGEST_STEP_DEG:
            self._acquisition, self._angle_deg, self._direction = acquisition, angle_deg, None
        elif abs(step_deg) >= _MOVED_DEG:
            self._angle_deg, self._direction = angle_deg, "clockwise" if step_deg > 0 else "anticlockwise"
        return self._direction


class FlexCorrection:
    """Takes frames in time order. Until the direction is known, it uses the mean of the curves that there are."""

    def __init__(self, flex: Flex | None) -> None:
        self._flex = flex
        self._turning = Turning()

    def apply(self, header: Header, acquisition: int) -> None:
        if not self._flex or header.angle_deg is None or not header.sad_mm or not header.sdd_mm:
            return
        direction = self._turning.update(header.angle_deg, acquisition)
        curves = [self._flex[direction]] if direction in self._flex else list(self._flex.values())
        weight = header.sdd_mm / header.sad_mm / len(curves)
        for curve in curves:
            u_mm, v_mm = curve.at(header.angle_deg)
            header.offset_u_mm -= weight * u_mm
            header.offset_v_mm -= weight * v_mm
