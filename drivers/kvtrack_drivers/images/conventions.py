"""What a site must say about its imager's files, because the files do not, or because sources disagree.

Nothing here has a default that is a guess. A frame that needs a key which is unset is refused.
"""

from typing import Annotated, Literal

from pydantic import Field

from kvtrack.ports import KV_MINUS_MV_DEG, Vendor
from kvtrack.settings import Number, Settings, Whole

Machine = Literal["elekta-xvi", "varian-obi", "varian-truebeam"]
AngleMeaning = Literal["kv-source", "kv-panel", "mv-gantry"]
Mirror = Literal["none", "rows", "columns", "both"]

VENDORS: dict[Machine, Vendor] = {"elekta-xvi": "elekta", "varian-obi": "varian", "varian-truebeam": "varian"}

_Offset = Annotated[Number, Field(ge=-300, le=300)]
_MmPerUnit = Literal[1, -1, 10, -10]


class Conventions(Settings):
    machine: Machine | None = None
    files: Literal["native", "dicom", "tiff"] = "native"
    angle_is: AngleMeaning | None = None
    """Whose angle a DICOM image or a TIFF's name gives. In _Frames.xml it is the MV gantry's unless set."""
    mirror: Mirror | None = None
    """What to reverse so that the first row is the gantry end and columns grow with u."""
    mirror_when_flipped: Mirror | None = None
    """The same, for a .xim whose ImageFlipped is set."""
    markers_are: Literal["dark", "bright"] | None = None
    panel_lng_sign: Literal[1, -1] | None = None
    """+1 if a positive longitudinal panel offset is towards the gantry."""
    source_lat_mm_per_unit: _MmPerUnit | None = None
    """Millimetres along +u for each unit of a .xim's KVSourceLat."""
    source_lng_mm_per_unit: _MmPerUnit | None = None
    """Millimetres towards the gantry for each unit of a .xim's KVSourceLng."""
    couch_mm_per_unit: tuple[_MmPerUnit, _MmPerUnit, _MmPerUnit] | None = None
    """The patient's move along X, Y and Z for each unit of an .hnd's CouchLat, CouchLng and CouchVrt."""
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


def kv_source_angle_deg(angle_deg: float, meaning: AngleMeaning, vendor: Vendor) -> float:
    turn_deg = {"kv-source": 0.0, "kv-panel": -180.0, "mv-gantry": KV_MINUS_MV_DEG[vendor]}[meaning]
    return (angle_deg + turn_deg) % 360.0
