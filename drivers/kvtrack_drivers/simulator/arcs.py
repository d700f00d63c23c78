"""When and from where the frames of a list of arcs are taken."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kvtrack_drivers.simulator.machines import Machine
from kvtrack_drivers.simulator.settings import Arc


class Shot(NamedTuple):
    """The arguments of `Scene.grab`, by name."""

    time_s: float
    kv_angle_deg: float
    acquisition: int
    mv_on: bool
    clockwise: bool


def frame_count(arc: Arc, machine: Machine) -> int:
    return max(math.ceil(round(arc.duration_s * (arc.rate_hz or machine.usual_rate_hz), 6)), 1)


def shots(arcs: Sequence[Arc], machine: Machine) -> Iterator[Shot]:
    start_s = angle_deg = 0.0
    for acquisition, arc in enumerate(arcs):
        if arc.start_deg is not None:
            angle_deg = arc.start_deg
        for index in range(frame_count(arc, machine)):
            within_s = index / (arc.rate_hz or machine.usual_rate_hz)
            turned_deg = (angle_deg + arc.speed_deg_s * within_s) % 360
            yield Shot(start_s + within_s, turned_deg, acquisition, arc.mv_on, arc.speed_deg_s >= 0)
        start_s += arc.duration_s + arc.pause_s
        angle_deg += arc.speed_deg_s * arc.duration_s
