"""When and from where the frames of a list of arcs are taken, and how the linac answers the tracker."""

import heapq
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kvtrack.frame import Beam
from kvtrack.safety.result import Hold, Result
from kvtrack_drivers.simulator.machines import Machine
from kvtrack_drivers.simulator.settings import Arc

PAIR_GAP_S = 0.3
"""From a set-up pair's kV frame to its MV frame."""
PORTAL_OFFSET_S = 0.04
"""The two panels are never read at the same moment."""
DEMAND_STEP_S, LEAST_DEMAND_GAP_S = 0.25, 0.5
"""On demand, a kV frame can be taken about this often, but no sooner than this after the last."""
_ROUNDING_S = 1e-6


class Shot(NamedTuple):
    """The arguments of `Scene.render`, by name."""

    time_s: float
    kv_angle_deg: float
    acquisition: int = 0
    mv_on: bool = False
    clockwise: bool = True
    source: Beam = "kv"
    open_field: bool = False


class _Series(NamedTuple):
    """One panel's frames in one arc."""

    first_s: float
    rate_hz: float
    frames: int


def _series(arc: Arc, machine: Machine, source: Beam) -> _Series:
    if arc.setup_pair:
        return _Series(min(PAIR_GAP_S, arc.duration_s / 2) if source == "mv" else 0.0, 1.0, 1)
    if source == "mv":
        count = math.ceil((arc.duration_s - PORTAL_OFFSET_S) * arc.portal_hz)
        return _Series(PORTAL_OFFSET_S, arc.portal_hz, max(count, 0))
    rate_hz = arc.rate_hz or machine.usual_rate_hz
    if arc.kv_interval_s:
        rate_hz = (math.ceil(arc.kv_interval_s / DEMAND_STEP_S) if arc.on_demand else 1) / arc.kv_interval_s
    return _Series(0.0, rate_hz, max(math.ceil(round(arc.duration_s * rate_hz, 6)), 1))


def frame_count(arc: Arc, machine: Machine, source: Beam) -> int:
    return _series(arc, machine, source).frames


def _starts(arcs: Sequence[Arc]) -> Iterator[tuple[Arc, float, float]]:
    """Each arc, with its first time and angle."""
    start_s = angle_deg = 0.0
    for arc in arcs:
        if arc.start_deg is not None:
            angle_deg = arc.start_deg
        yield arc, start_s, angle_deg
        start_s += arc.duration_s + arc.pause_s
        angle_deg += arc.speed_deg_s * arc.duration_s


def kv_angle_at(arcs: Sequence[Arc], time_s: float) -> float:
    """As planned: a gantry that has stopped for a hold lags behind."""
    arc, start_s, angle_deg = [start for start in _starts(arcs) if start[1] <= time_s][-1]
    return (angle_deg + arc.speed_deg_s * min(time_s - start_s, arc.duration_s)) % 360


def panel_shots(arcs: Sequence[Arc], machine: Machine, source: Beam) -> Iterator[Shot]:
    """Every frame that one panel may take. `Linac` says which of them it does."""
    for acquisition, (arc, start_s, angle_deg) in enumerate(_starts(arcs)):
        first_s, rate_hz, count = _series(arc, machine, source)
        for index in range(count):
            within_s = first_s + index / rate_hz
            turned_deg = (angle_deg + arc.speed_deg_s * within_s) % 360
            clockwise = arc.speed_deg_s >= 0
            yield Shot(start_s + within_s, turned_deg, acquisition, arc.treats, clockwise, source, arc.setup_pair)


def shots(arcs: Sequence[Arc], machine: Machine) -> Iterator[Shot]:
    """Of both panels, in time order."""
    return heapq.merge(panel_shots(arcs, machine, "kv"), panel_shots(arcs, machine, "mv"))


def length_s(arcs: Sequence[Arc]) -> float:
    """To the end of the last arc."""
    return sum(arc.duration_s + arc.pause_s for arc in arcs) - arcs[-1].pause_s


def sample_times_s(arcs: Sequence[Arc], rate_hz: float) -> Iterator[float]:
    """A breathing sensor runs through the pauses as well, and is never read at the same moment as a panel."""
    return ((index + 0.3) / rate_hz for index in range(math.floor(length_s(arcs) * rate_hz)))


class Linac:
    """Obeys the tracker: a hold stops the treatment beam, and a request triggers a kV frame."""

    def __init__(self, arcs: Sequence[Arc]) -> None:
        self._arcs = arcs
        self._permitted = self._image_wanted = False
        self._last = Shot(0.0, 0.0)
        self._last_kv = Shot(0.0, 0.0, acquisition=-1)
        self._behind_deg = 0.0
        self.last_taken: Shot | None = None

    def follow(self, result: Result) -> None:
        """May be called from another thread."""
        self._permitted, self._image_wanted = result.hold is Hold.NONE, result.image_wanted

    def fire(self, shot: Shot) -> Shot | None:
        """The planned frame as it is really taken, if it is. Takes the frames in time order."""
        arc, permitted = self._arcs[shot.acquisition], self._permitted
        if shot.acquisition != self._last.acquisition:
            self._behind_deg *= arc.start_deg is None
        elif arc.stops_on_hold and not permitted:
            self._behind_deg += arc.speed_deg_s * (shot.time_s - self._last.time_s)
        self._last = shot
        if shot.source == "kv":
            if not self._kv_is_due(shot, arc):
                return None
            self._last_kv = shot
        elif not (permitted or arc.setup_pair):
            return None
        angle_deg = (shot.kv_angle_deg - self._behind_deg) % 360
        self.last_taken = shot._replace(kv_angle_deg=angle_deg, mv_on=shot.mv_on and permitted)
        return self.last_taken

    def _kv_is_due(self, shot: Shot, arc: Arc) -> bool:
        if not (arc.on_demand and arc.kv_interval_s) or shot.acquisition != self._last_kv.acquisition:
            return True
        gap_s = min(LEAST_DEMAND_GAP_S, arc.kv_interval_s) if self._image_wanted else arc.kv_interval_s
        return shot.time_s - self._last_kv.time_s > gap_s - _ROUNDING_S
