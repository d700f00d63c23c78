"""What flows from stage to stage: a frame, the markers seen in it, and the 3D estimate made of them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtrack.geometry import Floats, Panel, Vector, View, magnification
from kvtrack.safety.faults import NO_FAULT, Fault

Counts = NDArray[np.int32]


class Couch(NamedTuple):
    """The couch's own read-out. The patient moves with `position_mm`, in room axes; only its changes matter."""

    position_mm: Vector
    rotation_deg: float = 0.0
    """The largest of the couch's yaw, pitch and roll."""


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


@dataclass(slots=True)
class Frame:
    exposure: Exposure
    panel: Panel
    pixels: Counts
    """(rows, columns), C-ordered and writable. More beam is a higher count, so markers are dark."""
    full_scale: int
    """The count at which the panel saturates."""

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
    arc_needed_deg: float = 0.0
    """While not confirmed: about how much more gantry rotation that takes."""

    @classmethod
    def none_in(cls, frame: Frame, marker_count: int) -> "Sightings":
        return cls(frame.exposure, np.full((marker_count, 2), np.nan), np.full(marker_count, np.nan), panel=frame.panel)


@dataclass(slots=True)
class Estimate:
    """Where the target is: the displacement of the planned markers' centroid, in room axes."""

    position_mm: Vector | None = None
    """After a faulty frame, the last good one; but a doubted step that is likely real is shown, with its fault."""
    error95_mm: float | None = None
    rotation_deg: Vector | None = None
    predicted_mm: Vector | None = None
    arc_needed_deg: float = 0.0
    """How much more gantry rotation is needed before depth can be vouched for."""
    learned: bool = False
    """Enough has been seen for `error95_mm` to be relied on."""
    faults: Fault = NO_FAULT
    """Why this frame's sightings were not used."""
    left_out: tuple[int, ...] = ()
    """The markers, from 0, that are not being used because they have migrated or the others keep outvoting them."""
