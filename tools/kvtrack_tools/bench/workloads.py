"""The simulated patients that the benchmarks run on."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from kvtrack.config import SiteConfig
from kvtrack.frame import Frame
from kvtrack.plan import Marker, Plan
from kvtrack_drivers.images.conventions import Machine
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.settings import SceneSettings

GANTRY_DEG_S = 6.0
FRAME_S = 0.18
KV_HZ, MV_HZ, SIGNAL_HZ = 15, 10, 25
OPEN_GATE = {"tolerance_mm": 30, "resume": "automatic"}
_PLACES_MM = [(-11, 13, 5), (12, 1, -8), (-1, -14, 3), (16, 20, 11), (-17, -6, -12), (8, -22, -6)]


class Workload(NamedTuple):
    label: str
    machine: str
    """The simulator's preset."""
    files: Machine
    markers: int = 3

    def __str__(self) -> str:
        return f"{self.label}, {self.markers} marker" + "s" * (self.markers > 1)

    @property
    def plan(self) -> Plan:
        places = _PLACES_MM[: self.markers]
        return Plan(markers=[Marker(position_mm=at, shape="cylinder", diameter_mm=1, length_mm=3) for at in places])

    @property
    def patient(self) -> dict[str, Any]:
        return {"machine": self.machine, "body": "abdomen", "clips": 2, "motion": "breathing", "plan_error_mm": 0.3}

    def scene(self, **changes: Any) -> Scene:
        return Scene(SceneSettings.model_validate(self.patient | changes), self.plan)


XVI_512 = Workload("XVI 512", "elekta-xvi", "elekta-xvi")
XVI_1024 = Workload("XVI 1024", "elekta-xvi-1024", "elekta-xvi")
OBI = Workload("OBI", "varian-obi", "varian-obi")
TRUEBEAM = Workload("TrueBeam", "varian-truebeam", "varian-truebeam")
EVERY_SIZE = [panel._replace(markers=count) for panel in (XVI_512, XVI_1024, OBI) for count in (1, 3, 6)]


def frames(scene: Scene, count: int) -> Iterator[Frame]:
    return (scene.render(k * FRAME_S, k * FRAME_S * GANTRY_DEG_S) for k in range(count))


def every_source(seconds: float) -> dict[str, Any]:
    """A treatment on a TrueBeam with both panels and a breathing signal."""
    arc = {"rate_hz": KV_HZ, "portal_hz": MV_HZ, "duration_s": seconds}
    return TRUEBEAM.patient | {"arcs": [arc], "breathing_signal": {"rate_hz": SIGNAL_HZ}}


def unpaced_site(folder: Path) -> SiteConfig:
    """The defaults, but for a gate that a breathing target stays in."""
    sections = {"imager": {}, "outputs": [{}], "record": {"directory": folder}, "gate": OPEN_GATE}
    return SiteConfig.model_validate({"mode": "phantom"} | sections)
