"""Everything that can happen to a fraction. The record keeps these in the order consumed, so it can be replayed."""

from dataclasses import dataclass

from kvtrack.frame import Breathing, Sightings, Tick
from kvtrack.geometry import Vector
from kvtrack.safety.faults import NO_FAULT, Fault


@dataclass(slots=True)
class Seen:
    sightings: Sightings
    arrived_s: float | None = None
    """On the host's clock; None offline."""
    io_faults: Fault = NO_FAULT
    """The outputs' and the recorder's faults at that moment."""


@dataclass(slots=True)
class Sampled:
    """A moment between frames."""

    sample: Breathing | Tick
    arrived_s: float | None = None
    io_faults: Fault = NO_FAULT


@dataclass(slots=True)
class Interrupted:
    """Silence, a missed deadline, a frame that cannot be used, or an exception."""

    fault: Fault


@dataclass(slots=True)
class CouchShifted:
    shift_mm: Vector
    """How the patient moved, in room axes."""
    turn_deg: Vector = (0.0, 0.0, 0.0)
    """The change of the couch's pitch, roll and yaw, which turn the patient about the isocentre."""


@dataclass(slots=True)
class MarkerExcluded:
    marker: int
    """From 0."""


@dataclass(slots=True)
class Relocked:
    pixels: dict[int, tuple[float, float]]
    """Each marker that the operator pointed at, from 0, with its (column, row). Empty to search afresh."""


@dataclass(slots=True)
class Restarted:
    """The fraction began without an operator's say-so, or continues an interrupted one."""


@dataclass(slots=True)
class Resumed:
    pass


Command = CouchShifted | MarkerExcluded | Relocked | Restarted | Resumed
Event = Seen | Sampled | Interrupted | Command
