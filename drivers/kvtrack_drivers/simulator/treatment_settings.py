"""A scene together with its arcs and its timing. Imports no Numba."""

from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, model_validator

from kvtrack.plan import Plan
from kvtrack.settings import LocalPath, Number, Switch, load
from kvtrack_drivers.simulator.arcs import kv_angle_at
from kvtrack_drivers.simulator.fault_settings import SLIDES, Injection
from kvtrack_drivers.simulator.settings import MAX_EVENTS, Arc, SceneSettings, three_seeds

if TYPE_CHECKING:
    from kvtrack_drivers.simulator.scene import Scene

Delay = Annotated[Number, Field(ge=0, le=10_000)]


def _there_and_back() -> list[Arc]:
    return [Arc(), Arc(speed_deg_s=-6.0)] * 30


class TreatmentSettings(SceneSettings):
    plan: LocalPath | None = None
    """The markers that the simulated patient really has."""
    arcs: Annotated[list[Arc], Field(min_length=1, max_length=MAX_EVENTS)] = Field(default_factory=_there_and_back)
    speed: Annotated[Number, Field(ge=0.1, le=100)] = 1.0
    """How many times faster than the host's clock the scene runs."""
    delay_ms: Delay = 0.0
    """From a frame's exposure to its arrival, in the scene's time."""
    delay_reported: Switch = False
    """Whether the frames declare that delay, as they do at a site that has measured it."""

    @model_validator(mode="after")
    def _rates_suit_the_machine(self) -> Self:
        if any((arc.rate_hz or 0) > self.preset.highest_rate_hz for arc in self.arcs):
            raise ValueError(f"rate_hz of {self.machine} is at most {self.preset.highest_rate_hz:g}")
        return self

    def true_plan(self) -> Plan:
        return load(Plan, self.plan) if self.plan else three_seeds()

    def scene(self, plan: Plan | None = None) -> "Scene":
        """The scene that the driver plays. A frame's `time_s` is this scene's time."""
        from kvtrack_drivers.simulator.scene import Scene

        scene = Scene(self, plan or self.true_plan())
        scene.faults = [self._aimed(fault) for fault in self.faults]
        return scene

    def _aimed(self, fault: Injection) -> Injection:
        if fault.kind in SLIDES and fault.kv_angle_deg is None:
            return fault.model_copy(update={"kv_angle_deg": kv_angle_at(self.arcs, fault.at_s)})
        return fault
