"""Everything that decides what a simulated frame shows. Imports no Numba."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from kvtrack.plan import Marker, Plan
from kvtrack.settings import Number, Settings, Switch, Whole
from kvtrack_drivers.simulator.fault_settings import Injection as Injection
from kvtrack_drivers.simulator.machines import MACHINES, Machine, MachineName
from kvtrack_drivers.simulator.motion_settings import (
    NO_OFFSET,
    Moment,
    Offset,
    Prostate,
    Span,
    TargetMotion,
)

MAX_EVENTS = 1000

BodyName = Literal["pelvis", "abdomen", "thorax", "phantom", "air"]


def three_seeds() -> Plan:
    """The markers that are simulated when no plan is given."""
    places = [(-11.0, 13.0, 5.0), (12.0, 1.0, -8.0), (-1.0, -14.0, 3.0)]
    return Plan(markers=[Marker(position_mm=at, shape="cylinder", diameter_mm=1.0, length_mm=3.0) for at in places])


class CouchMove(Settings):
    at_s: Moment
    shift_mm: Offset = NO_OFFSET
    """How the patient moves, in room axes, after any turn."""
    turn_deg: Offset = NO_OFFSET
    """The change of pitch, roll and yaw, which turn the patient about the isocentre."""
    reported: Switch = True
    """Whether the couch read-out in the frames follows, on an imager that has one."""


class Arc(Settings):
    """One acquisition."""

    start_deg: Annotated[Number, Field(ge=-360, le=360)] | None = None
    """The kV source's angle. By default where the last arc ended, and 0 for the first."""
    speed_deg_s: Annotated[Number, Field(ge=-60, le=60)] = 6.0
    """Positive is clockwise; 0 is a fixed field."""
    rate_hz: Annotated[Number, Field(ge=0.1)] | None = None
    kv_interval_s: Annotated[Number, Field(ge=0.2, le=600)] | None = None
    """Triggered imaging, in place of `rate_hz`."""
    on_demand: Switch = False
    """A triggered frame is taken sooner when the tracker asks for one."""
    duration_s: Span = 60.0
    pause_s: Moment = 0.0
    """Time without frames after the arc."""
    mv_on: Switch = False
    portal_hz: Annotated[Number, Field(ge=0, le=25)] = 0.0
    """MV frames a second, which need the treatment beam."""
    stops_on_hold: Switch = False
    """The gantry waits while the beam is held, as in VMAT."""
    setup_pair: Switch = False
    """Only one kV frame and one MV frame of the open field, with the gantry parked."""

    @property
    def treats(self) -> bool:
        return self.mv_on or self.portal_hz > 0

    @model_validator(mode="before")
    @classmethod
    def _a_pair_is_brief_and_parked(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and any(str(key).lower() == "setup_pair" and keys[key] for key in keys):
            return {"speed_deg_s": 0.0, "duration_s": 1.0} | keys
        return keys

    @model_validator(mode="after")
    def _one_way_of_imaging(self) -> Self:
        if self.rate_hz and self.kv_interval_s:
            raise ValueError("give rate_hz or kv_interval_s, not both")
        if self.on_demand and not self.kv_interval_s:
            raise ValueError("on_demand needs kv_interval_s, the longest wait for a frame")
        if self.setup_pair and (self.speed_deg_s or self.rate_hz or self.kv_interval_s or self.treats):
            raise ValueError("a setup_pair takes only start_deg, duration_s and pause_s")
        return self


class Portal(Settings):
    """The treatment field, as the portal imager sees it."""

    gap_mm: Annotated[Number, Field(ge=0, le=400)] = 28.0
    """Between opposite leaves, at the isocentre."""
    sweep_s: Span = 11.0
    """The gap crosses the target and comes back in this time."""
    collimator_deg: Annotated[Number, Field(ge=-360, le=360)] = 15.0
    exposure: Annotated[Number, Field(ge=0.01, le=100)] = 1.0


class BreathingSignal(Settings):
    rate_hz: Annotated[Number, Field(ge=1, le=100)] = 25.0
    lag_s: Annotated[Number, Field(ge=-2, le=2)] = 0.15
    """How far the surface lags behind the target."""
    noise_mm: Annotated[Number, Field(ge=0, le=20)] = 0.15
    """As the motion of the target that it stands for."""
    per_mm: Annotated[Number, Field(ge=-1e6, le=1e6)] = 0.1
    """The signal's rise for each millimetre of inhaling."""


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
    portal: Portal = Field(default_factory=Portal)
    breathing_signal: BreathingSignal | None = None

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
