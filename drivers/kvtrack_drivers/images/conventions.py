"""What a site must say about its imager's files, because the files do not, or because sources disagree.

Nothing here has a default that is a guess. A frame that needs a key which is unset is refused.
"""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from kvtrack.frame import Beam
from kvtrack.ports import KV_MINUS_MV_DEG, Vendor
from kvtrack.settings import Number, Settings, Whole

Machine = Literal["elekta-xvi", "varian-obi", "varian-truebeam"]
AngleMeaning = Literal["kv-source", "kv-panel", "mv-gantry"]
Mirror = Literal["none", "rows", "columns", "both"]

VENDORS: dict[Machine, Vendor] = {"elekta-xvi": "elekta", "varian-obi": "varian", "varian-truebeam": "varian"}

PANEL_NAMES: dict[Beam, str] = {"kv": "kV", "mv": "MV"}
SECTIONS: dict[Beam, str] = {"kv": "imager", "mv": "portal"}
"""The site file's section for each panel."""

MAX_ANGLE_DELAY_MS = 2000

_Sign = Literal[1, -1]
_Offset = Annotated[Number, Field(ge=-300, le=300)]
_MmPerUnit = Literal[1, -1, 10, -10]


class Conventions(Settings):
    source: Beam = "kv"
    """Which panel these are for."""
    machine: Machine | None = None
    files: Literal["native", "dicom", "tiff"] = "native"
    angle_is: AngleMeaning | None = None
    """Whose angle a DICOM image or a TIFF's name gives. In _Frames.xml it is the MV gantry's unless set."""
    angle_delay_ms: Annotated[Number, Field(ge=-MAX_ANGLE_DELAY_MS, le=MAX_ANGLE_DELAY_MS)] | None = None
    """How long before its exposure a frame's angle was read, as `kvtrack calibrate delay` measures it."""
    clock_ahead_s: Annotated[Number, Field(ge=-1e10, le=1e10)] | None = None
    """For a stored scan: an MV frame's own time less that of a kV frame taken at the same moment."""
    mirror: Mirror | None = None
    """What to reverse so that the first row is the gantry end and columns grow with u."""
    mirror_when_flipped: Mirror | None = None
    """The same, for a .xim whose ImageFlipped is set."""
    markers_are: Literal["dark", "bright"] | None = None
    panel_lng_sign: _Sign | None = None
    """+1 if a positive longitudinal panel offset is towards the gantry."""
    source_lat_mm_per_unit: _MmPerUnit | None = None
    """Millimetres along +u for each unit of a .xim's KVSourceLat."""
    source_lng_mm_per_unit: _MmPerUnit | None = None
    """Millimetres towards the gantry for each unit of a .xim's KVSourceLng."""
    couch_mm_per_unit: tuple[_MmPerUnit, _MmPerUnit, _MmPerUnit] | None = None
    """The patient's move along X, Y and Z for each unit of an .hnd's CouchLat, CouchLng and CouchVrt."""
    couch_tilt_signs: tuple[_Sign, _Sign] | None = None
    """For a .xim's CouchPit and CouchRol: −1 for one that does not follow IEC 61217."""
    breathing_channel: Literal[0, 1, 2] | None = None
    """Which of a .xim's MMAmplitude0 to MMAmplitude2 is the breathing signal."""
    frame_rate_hz: Annotated[Number, Field(ge=0.1, le=60)] | None = None
    sad_mm: Annotated[Number, Field(ge=500, le=2000)] | None = None
    sdd_mm: Annotated[Number, Field(ge=600, le=3000)] | None = None
    pitch_mm: Annotated[Number, Field(ge=0.1, le=4)] | None = None
    panel_offset_mm: tuple[_Offset, _Offset] | None = None
    """(u, v) of the panel's middle. It replaces what _Frames.xml, ProjectionInfo.xml or a DICOM image says."""
    image_rows: Annotated[Whole, Field(ge=2)] | None = None
    """How many of a TIFF's rows are picture; a frame grabber may append rows of other data."""
    full_scale: Annotated[Whole, Field(ge=255, lt=2**31)] | None = None
    """The count at which the panel saturates, if that is less than the file can hold."""

    @property
    def section(self) -> str:
        return SECTIONS[self.source]

    def for_portal(self) -> "Conventions":
        """For MV frames at a site with no `portal` section: what holds for the machine, and nothing of the kV panel."""
        shared = ("machine", "files", "couch_tilt_signs", "breathing_channel")
        return Conventions(source="mv", **{key: getattr(self, key) for key in shared})


def is_iview_folder(folder: Path) -> bool:
    """A .his file does not say which panel it is from, so iView's are told by a folder that is named after it."""
    return any(part.lower() in ("iview", "iviewgt") for part in folder.parts)


def source_angle_deg(angle_deg: float, meaning: AngleMeaning, vendor: Vendor, source: Beam) -> float:
    """The angle of the kV or the MV source, from a stored angle with that meaning."""
    kv_from_mv_deg = KV_MINUS_MV_DEG[vendor]
    kv_deg = angle_deg + {"kv-source": 0.0, "kv-panel": -180.0, "mv-gantry": kv_from_mv_deg}[meaning]
    return (kv_deg if source == "kv" else kv_deg - kv_from_mv_deg) % 360.0
