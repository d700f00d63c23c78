"""Everything that decides what a simulated frame shows. Imports no Numba."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from kvtrack.plan import MAX_MARKERS, Marker, Plan
from kvtrack.settings import Number, Settings, Switch, Whole
from kvtrack_drivers.simulator.machines import MACHINES, Machine, MachineName
from kvtrack_drivers.simulator.motion_settings import (
    MAX_TIME_S,
    NO_OFFSET,
    Moment,
    Offset,
    Prostate,
    Span,
    TargetMotion,
)

MAX_EVENTS = 1000

BodyName = Literal["pelvis", "abdomen", "thorax", "phantom", "air"]

FaultKind = Literal[
    "blank",
    "saturated",
    "frozen",
    "blade",
    "exposure-drop",
    "marker-gone",
    "all-markers-gone",
    "marker-migrated",
    "jump",
    "missing-angle",
    "gantry-speed",
    "time-backwards",
    "unreadable",
    "frames-stopped",
    "frames-lagging",
]


def three_seeds() -> Plan:
    """The markers that are simulated when no plan is given."""
    places = [(-11.0, 13.0, 5.0), (12.0, 1.0, -8.0), (-1.0, -14.0, 3.0)]
    return Plan(markers=[Marker(position_mm=at, shape="cylinder", diameter_mm=1.0, length_mm=3.0) for at in places])


class Injection(Settings):
    """A fault, and when it is present: always, unless times are given."""

    kind: FaultKind
    at_s: Moment = 0.0
    duration_s: Span = MAX_TIME_S
    marker: Annotated[Whole, Field(ge=1, le=MAX_MARKERS)] = 1
    """The plan's entry, from 1, that is gone or has migrated."""
    offset_mm: Offset = (4.0, 8.0, -4.0)
    """How far the marker has migrated or the target has jumped."""


class CouchMove(Settings):
    at_s: Moment
    shift_mm: Offset
    """How the patient moves, in room axes."""
    reported: Switch = True
    """Whether the couch read-out in the frames follows, on an imager that has one."""


class Arc(Settings):
    """One acquisition."""

    start_deg: Annotated[Number, Field(ge=-360, le=360)] | None = None
    """The kV source's angle. By default where the last arc ended, and 0 for the first."""
    speed_deg_s: Annotated[Number, Field(ge=-60, le=60)] = 6.0
    """Positive is clockwise; 0 is a fixed field."""
    rate_hz: Annotated[Number, Field(ge=0.1)] | None = None
    duration_s: Span = 60.0
    pause_s: Moment = 0.0
    """Time without frames after the arc."""
    mv_on: Switch = False


class SceneSettings(Settings):
    seed: Annotated[Whole, Field(ge=0, lt=2**32)] = 0

    machine: MachineName = "elekta-xvi"
    sdd_mm: Number | None = None
    fan: Literal["full", "half"] = "full"
    columns: Annotated[Whole, Field(ge=16)] | None = None
    rows: Annotated[Whole, Field(ge=16)] | None = None
    """With `columns`, keeps only that much of the panel round the isocentre, which is quicker to render."""
    flex_mm: Annotated[Number, Field(ge=0, le=10)] = 0.0
    flex_reported: Switch = False
    reports_couch: Switch | None = None

    exposure: Annotated[Number, Field(ge=0.01, le=100)] = 1.0
    scatter: Annotated[Number, Field(ge=0, le=10)] = 0.8
    """As a multiple of the primary beam behind the middle of the trunk."""
    mv_scatter: Annotated[Number, Field(ge=0, le=10)] = 0.1
    """Added while the MV beam is on, as a multiple of the primary beam behind 250 mm of tissue."""
    lag: Annotated[Number, Field(ge=0, le=0.5)] = 0.02
    dead_pixels: Annotated[Whole, Field(ge=0, le=10_000)] = 0
    dead_lines: Annotated[Whole, Field(ge=0, le=100)] = 0

    body: BodyName = "pelvis"
    clips: Annotated[Whole, Field(ge=0, le=50)] = 0
    motion: TargetMotion = Field(default_factory=Prostate)
    setup_error_mm: Offset = NO_OFFSET
    rotation_deg: Offset = NO_OFFSET
    plan_error_mm: Annotated[Number, Field(ge=0, le=5)] = 0.0
    """The standard deviation of each marker's true place about its planned one. The centroid is kept."""

    couch_moves: Annotated[list[CouchMove], Field(max_length=MAX_EVENTS)] = Field(default_factory=list)
    faults: Annotated[list[Injection], Field(max_length=MAX_EVENTS)] = Field(default_factory=list)

    @property
    def preset(self) -> Machine:
        return MACHINES[self.machine]

    @model_validator(mode="after")
    def _suits_the_machine(self) -> Self:
        nearest, farthest = self.preset.sdd_range_mm
        if self.sdd_mm is not None and not nearest <= self.sdd_mm <= farthest:
            allowed = f"{nearest:g}" if nearest == farthest else f"from {nearest:g} to {farthest:g}"
            raise ValueError(f"sdd_mm of {self.machine} is {allowed}")
        if (self.columns or 0) > self.preset.columns or (self.rows or 0) > self.preset.rows:
            raise ValueError(f"{self.machine} has only {self.preset.columns} columns and {self.preset.rows} rows")
        return self
