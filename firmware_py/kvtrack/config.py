"""The site file. Each driver validates its own section, so those are kept here as they were written."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from kvtrack.errors import InputError, Source
from kvtrack.leverage import has_leverage
from kvtrack.markers.settings import MarkerSettings
from kvtrack.motion.settings import MotionSettings
from kvtrack.plan import Plan
from kvtrack.safety.gate_settings import GateSettings
from kvtrack.settings import DriverSection, LocalPath, Settings, Switch, load
from kvtrack.source_clock import TimingSettings

MAX_OUTPUTS = 8

Mode = Literal["phantom", "commissioned"]


class CoreSettings(Settings):
    """Everything that decides the results, live, offline or in replay."""

    gate: GateSettings = Field(default_factory=GateSettings)
    markers: MarkerSettings = Field(default_factory=MarkerSettings)
    motion: MotionSettings = Field(default_factory=MotionSettings)
    timing: TimingSettings = Field(default_factory=TimingSettings)

    def gate_for(self, plan: Plan | None) -> GateSettings:
        return plan.gate if plan and plan.gate else self.gate

    def load_plan(self, path: Path) -> Plan:
        return self.check_plan(load(Plan, path), path)

    def check_plan(self, plan: Plan, source: Source) -> Plan:
        """The plan, if its gate can ever permit the beam with these settings."""
        gate = self.gate_for(plan)
        self.check_gate(gate, source)
        if gate.rotation_deg and len(plan.markers) < 3:
            raise InputError(source, "the gate limits rotation, which needs three or more markers")
        if gate.rotation_deg and not has_leverage(plan.positions_mm):
            raise InputError(source, "the gate limits rotation, but the markers lie too nearly in a line to show it")
        return plan

    def check_gate(self, gate: GateSettings, source: Source) -> None:
        if gate.judge == "predicted" and not self.motion.predict_ms:
            raise InputError(source, "the gate judges the predicted position, but motion.predict_ms is 0")


class RecordSettings(Settings):
    directory: LocalPath
    frames: Switch = False


class SiteSections(CoreSettings):
    """A site file as the offline commands read it: every section may be left out."""

    mode: Mode | None = None
    imager: DriverSection | None = None
    portal: DriverSection | None = None
    breathing: DriverSection | None = None
    plan: LocalPath | None = None
    outputs: list[DriverSection] = Field(default_factory=list)
    record: RecordSettings | None = None
    control_socket: LocalPath | None = None


class SiteConfig(SiteSections):
    """A site file as the service needs it."""

    mode: Mode
    imager: DriverSection
    outputs: Annotated[list[DriverSection], Field(min_length=1, max_length=MAX_OUTPUTS)]
    record: RecordSettings

    @property
    def socket_path(self) -> Path:
        return self.control_socket or self.record.directory / "control.sock"
