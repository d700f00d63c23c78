"""The imagers that the simulator can stand in for."""

from typing import Literal, NamedTuple

from kvtrack_drivers.images import conventions

MachineName = Literal["elekta-xvi", "elekta-xvi-1024", "varian-obi", "varian-truebeam"]

SAD_MM = 1000.0
FULL_SCALE = 65535


class PortalPanel(NamedTuple):
    columns: int
    rows: int
    pitch_mm: float
    sdd_mm: float


class Machine(NamedTuple):
    files_as: conventions.Machine
    columns: int
    rows: int
    pitch_mm: float
    sdd_range_mm: tuple[float, float]
    """The first is the usual one."""
    usual_rate_hz: float
    highest_rate_hz: float
    half_fan_offset_mm: float
    """Where the middle of the panel lies along u."""
    portal: PortalPanel
    reports_couch: bool = False


_IVIEW = PortalPanel(1024, 1024, 0.4, 1600.0)
_AS1000 = PortalPanel(1024, 768, 0.392, 1500.0)
_AS1200 = PortalPanel(1280, 1280, 0.336, 1500.0)

MACHINES: dict[MachineName, Machine] = {
    "elekta-xvi": Machine("elekta-xvi", 512, 512, 0.8, (1536.0, 1536.0), 5.5, 5.5, -115.0, _IVIEW),
    "elekta-xvi-1024": Machine("elekta-xvi", 1024, 1024, 0.4, (1536.0, 1536.0), 5.5, 5.5, -115.0, _IVIEW),
    "varian-obi": Machine("varian-obi", 1024, 768, 0.388, (1500.0, 1800.0), 10.0, 15.0, 148.0, _AS1000),
    "varian-truebeam": Machine(
        "varian-truebeam", 1024, 768, 0.388, (1500.0, 1800.0), 10.0, 15.0, 160.0, _AS1200, reports_couch=True
    ),
}
