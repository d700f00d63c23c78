"""The measurements that the core takes: frames, the markers seen in them, breathing samples and ticks."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtrack.geometry import Floats, Panel, Vector, View, magnification
from kvtrack.safety.faults import NO_FAULT, Fault

Counts = NDArray[np.int32]
Beam = Literal["kv", "mv"]
Source = Literal["kv", "mv", "breathing", "coast"]


class Couch(NamedTuple):
    """The couch's own read-out."""

    position_mm: Vector | None = None
    """If the machine gives it. The patient moves with it; only its changes matter."""
    rotation_deg: Vector = (0.0, 0.0, 0.0)
    """Pitch, roll and yaw: right-handed about room X, Y and Z, in that order. The yaw is IEC 61217's couch angle."""
    in_room_axes: bool = False
    """Otherwise the position is along the couch's own axes, which are the room's only while its angle is 0."""


class Exposure(NamedTuple):
    """When and from where a frame was taken. No vendor's signs or units get this far."""

    time_s: float
    """On the imager's clock: only differences within one acquisition mean anything."""
    view: View
    acquisition: int = 0
    """Changes when the imager starts afresh, so that its clock and the gantry may jump."""
    couch: Couch | None = None
    name: str = ""
    """The frame's file name, without its folder."""
    source: Beam = "kv"
    delay_s: float = 0.0
    """From the exposure to the frame's arrival, as the site has measured it."""


class Breathing(NamedTuple):
    """One sample of an external breathing signal, in any unit and of either sign."""

    time_s: float
    """On the sensor's clock."""
    value: float
    delay_s: float = 0.0
    """From the breath to the sample's arrival, as the site has measured it."""


class Tick(NamedTuple):
    """Asks for a verdict between frames."""

    time_s: float
    """Offline, on the kV imager's clock. Live, only the moment of its arrival counts."""


@dataclass(slots=True)
class Frame:
    exposure: Exposure
    panel: Panel
    pixels: Counts
    """(rows, columns), C-ordered and writable. More beam is a higher count, so markers are dark."""
    full_scale: int
    """The count at which the panel saturates."""
    breathing: float | None = None
    """The breathing signal at the exposure, if the frame carries one and the site uses it."""

    @property
    def pixels_per_mm(self) -> float:
        """At the isocentre."""
        return magnification(0.0, self.exposure.view) / self.panel.pitch_mm


@dataclass(slots=True)
class LostFrame:
    """A frame that the imager took but that cannot be used: unreadable, or with no angle."""

    fault: Fault
    cause: str
    """For the log; free of patient details."""
    name: str = ""
    source: Beam = "kv"


@dataclass(slots=True)
class Sightings:
    """The markers seen in one frame, in the plan's order. The arrays belong to this object and are never reused."""

    exposure: Exposure
    uv_mm: Floats
    """(markers, 2) on the panel; NaN where a marker was not seen."""
    scores: Floats
    """(markers,) match quality up to 1; NaN where there is none."""
    faults: Fault = NO_FAULT
    """Why the frame must not be trusted or learned from, even if it holds sightings."""
    confirmed: bool = True
    """False while the tracker is still making sure that these are the plan's markers."""
    panel: Panel | None = None
    """Absent when the sightings came from a table rather than from pixels."""
    afresh: bool = False
    """The tracker has dropped its earlier lock, so what was learned of the layout no longer applies."""
    sigma_mm: Floats | None = None
    """(markers,) each sighting's standard deviation on the panel, along u and along v, if the tracker knows it."""
    breathing: float | None = None
    """The frame's own, if it carries one."""

    @classmethod
    def none_in(cls, frame: Frame, marker_count: int) -> "Sightings":
        return cls(frame.exposure, np.full((marker_count, 2), np.nan), np.full(marker_count, np.nan), panel=frame.panel)


Measurement = Frame | Sightings | Breathing | Tick
