"""Turns the couch's read-outs and the operator's entries into moves, and knows which of the plan's angles it is at."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from kvtrack.frame import Beam, Couch
from kvtrack.geometry import Vector, to_couch_axes, turn_deg

JITTER_MM, JITTER_DEG = 0.25, 0.15
"""A read-out that changes by less has not moved."""
MOST_CORRECTION_DEG = 3.5
"""Six-axis couches correct a set-up by up to 3 degrees."""
_ZERO = (0.0, 0.0, 0.0)


class CouchMove(NamedTuple):
    """The patient turns about the isocentre from one pitch, roll and yaw to another, and then shifts."""

    shift_mm: Vector
    before_deg: Vector
    after_deg: Vector
    planned_deg: float
    """The plan's couch angle that is nearest afterwards."""
    typed: bool


class CouchFollower:
    def __init__(self, planned_deg: Sequence[float]) -> None:
        self._planned_deg = planned_deg
        self._position_mm: Vector | None = None
        self._rotation_deg = _ZERO
        self._read: dict[Beam, Couch] = {}
        self.last_move = self._move(_ZERO, _ZERO, False)

    def read(self, couch: Couch | None, source: Beam) -> CouchMove | None:
        """The move that a frame's read-out shows, if any.

        Only what has changed since the same panel's last frame counts: the other's may be older, or may lack an axis.
        """
        if couch is None or couch == (before := self._read.get(source)):
            return None
        if not math.isfinite(sum(couch.position_mm or (), sum(couch.rotation_deg))):
            return None
        if before is None:
            before = couch._replace(rotation_deg=(0.0, 0.0, math.nan) if self._read else (math.nan,) * 3)
        self._read[source], shift_mm = couch, _ZERO
        if couch.position_mm:
            known_mm = self._position_mm = self._position_mm or couch.position_mm
            if couch.position_mm != before.position_mm and math.dist(known_mm, couch.position_mm) > JITTER_MM:
                shift_mm, self._position_mm = _minus(couch.position_mm, known_mm), couch.position_mm
                shift_mm = shift_mm if couch.in_room_axes else to_couch_axes(shift_mm, -couch.rotation_deg[2])
        angles = zip(self._rotation_deg, couch.rotation_deg, before.rotation_deg, strict=True)
        x, y, z = (turn_deg(known, now) * (now != then) for known, now, then in angles)
        turned_deg = (x, y, z) if math.hypot(x, y, z) > JITTER_DEG else _ZERO
        return self._move(shift_mm, turned_deg, False) if any(shift_mm + turned_deg) else None

    def typed(self, shift_mm: Vector, turned_deg: Vector) -> CouchMove:
        return self._move(shift_mm, turned_deg, True)

    def _move(self, shift_mm: Vector, turned_deg: Vector, typed: bool) -> CouchMove:
        before_deg = self._rotation_deg
        pitch, roll, yaw = self._rotation_deg = _minus(before_deg, _minus(_ZERO, turned_deg))
        planned_deg = min(self._planned_deg, key=lambda angle: abs(turn_deg(angle, yaw)))
        self.off_plan = max(abs(pitch), abs(roll), abs(turn_deg(planned_deg, yaw))) > MOST_CORRECTION_DEG
        self.last_move = CouchMove(shift_mm, before_deg, self._rotation_deg, turn_deg(0.0, float(planned_deg)), typed)
        return self.last_move


def _minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]
