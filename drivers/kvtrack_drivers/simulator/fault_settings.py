"""The faults that can be injected into a scene."""

from typing import Annotated, Literal

from pydantic import Field

from kvtrack.frame import Beam
from kvtrack.plan import MAX_MARKERS
from kvtrack.settings import Number, Settings, Whole
from kvtrack_drivers.simulator.motion_settings import MAX_TIME_S, Component, Moment, Offset, Span

FaultKind = Literal[
    # The picture
    "blank",
    "saturated",
    "frozen",
    "resent",
    "resent-noisy",
    "blade",
    "exposure-drop",
    "burnt-in",
    "hot-patch",
    "panel-shifted",
    # The patient
    "marker-gone",
    "all-markers-gone",
    "marker-migrated",
    "marker-creeping",
    "jump",
    "slide",
    "far-slide",
    # The stamp and the delivery
    "missing-angle",
    "gantry-speed",
    "angle-late",
    "time-backwards",
    "unreadable",
    "frames-stopped",
    "frames-lagging",
    "frames-late",
    # The breathing sensor
    "breathing-stuck",
    "breathing-slipped",
    "breathing-silent",
]

SLIDES: tuple[FaultKind, ...] = ("slide", "far-slide")
_USUAL_DISTANCE_MM: dict[FaultKind, float] = {"far-slide": 40.0}
_USUAL_RAMP_S: dict[FaultKind, float] = {"slide": 2.0, "marker-creeping": 30.0}


class Injection(Settings):
    """A fault, and when it is present: always, unless times are given."""

    kind: FaultKind
    at_s: Moment = 0.0
    duration_s: Span = MAX_TIME_S
    panel: Beam = "kv"
    """Whose frames a fault of the picture, the stamp or the delivery spoils."""
    marker: Annotated[Whole, Field(ge=1, le=MAX_MARKERS)] = 1
    """The plan's entry, from 1, that is gone, has moved or has the hot patch beside it."""
    offset_mm: Offset = (4.0, 8.0, -4.0)
    """How far the marker has moved or the target has jumped."""
    distance_mm: Component | None = None
    """Of a slide towards the kV source, a panel's shift along SI, or the motion that a sensor's slip stands for."""
    ramp_s: Moment | None = None
    """How long a move takes."""
    kv_angle_deg: Annotated[Number, Field(ge=-360, le=360)] | None = None
    """The beam that a slide follows. By default that of the arcs at `at_s`."""
    late_s: Annotated[Number, Field(gt=0, le=60)] = 1.0

    @property
    def ends_s(self) -> float:
        return self.at_s + self.duration_s

    @property
    def full_distance_mm(self) -> float:
        return _USUAL_DISTANCE_MM.get(self.kind, 8.0) if self.distance_mm is None else self.distance_mm

    def share_at(self, time_s: float) -> float:
        """How much of its move has been made."""
        ramp_s = _USUAL_RAMP_S.get(self.kind, 0.0) if self.ramp_s is None else self.ramp_s
        return min((time_s - self.at_s) / ramp_s, 1.0) if ramp_s else 1.0
