"""The couch: where its moves have carried the patient, and what its read-out says."""

from bisect import bisect_right, insort
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kvtrack.frame import Couch
from kvtrack.geometry import Floats, Vector, rotation_matrix, to_couch_axes
from kvtrack_drivers.simulator.motion_settings import NO_OFFSET
from kvtrack_drivers.simulator.settings import CouchMove


class CouchPlace(NamedTuple):
    """A point p of the patient lies at `turn` p + `shift_mm`."""

    turn: Floats
    shift_mm: Floats
    rotation_deg: Vector
    read_out: Couch
    """Along the couch's own axes, as a linac gives it."""


class MovingCouch:
    def __init__(self, moves: Iterable[CouchMove]) -> None:
        self._moves: list[CouchMove] = []
        self._places = [CouchPlace(np.eye(3), np.zeros(3), NO_OFFSET, Couch(NO_OFFSET))]
        for move in sorted(moves, key=_when):
            self.add(move)

    def add(self, move: CouchMove) -> None:
        insort(self._moves, move, key=_when)
        del self._places[bisect_right(self._moves, move.at_s, key=_when) :]
        for later in self._moves[len(self._places) - 1 :]:
            self._places.append(_moved(self._places[-1], later))

    def at(self, time_s: float) -> CouchPlace:
        return self._places[bisect_right(self._moves, time_s, key=_when)]


def _when(move: CouchMove) -> float:
    return move.at_s


def _moved(place: CouchPlace, move: CouchMove) -> CouchPlace:
    rotation_deg, read_out = _sum(place.rotation_deg, move.turn_deg), place.read_out
    turn = rotation_matrix(rotation_deg)
    if move.reported:
        position_mm = _sum(read_out.position_mm or NO_OFFSET, to_couch_axes(move.shift_mm, rotation_deg[2]))
        read_out = Couch(position_mm, _sum(read_out.rotation_deg, move.turn_deg))
    return CouchPlace(turn, turn @ place.turn.T @ place.shift_mm + move.shift_mm, rotation_deg, read_out)


def _sum(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]
