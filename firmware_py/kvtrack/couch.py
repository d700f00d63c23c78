"""Couch read-outs as the linac's console shows them: vertical, longitudinal and lateral in centimetres, and angles."""

from typing import NamedTuple

from kvtrack.geometry import Vector, to_couch_axes
from kvtrack.ports import Vendor

_UP_PER_VRT: dict[Vendor, float] = {"elekta": 1.0, "varian": -1.0}


class Readout(NamedTuple):
    vrt_cm: float
    lng_cm: float
    lat_cm: float

    def __str__(self) -> str:
        return f"VRT {self.vrt_cm:+z.2f}, LNG {self.lng_cm:+z.2f}, LAT {self.lat_cm:+z.2f} cm"


class Angles(NamedTuple):
    """In IEC 61217: right-handed about room X, Y and Z."""

    pitch_deg: float = 0.0
    roll_deg: float = 0.0
    rtn_deg: float = 0.0

    def __str__(self) -> str:
        return f"pitch {self.pitch_deg:+z.1f}, roll {self.roll_deg:+z.1f}, rotation {self.rtn_deg:+z.1f} degrees"


def change(before: Readout, after: Readout) -> Readout:
    """Varian's scale has no minus sign: it shows −0.5 cm as 999.5."""
    return Readout(*((new - old + 500) % 1000 - 500 for old, new in zip(before, after, strict=True)))


def to_room_mm(change: Readout, vendor: Vendor, rtn_deg: float = 0.0) -> Vector:
    """How the patient moves when the read-out changes by this much. The table top's axes turn with the couch."""
    return to_couch_axes((10 * change.lat_cm, 10 * change.lng_cm, 10 * change.vrt_cm * _UP_PER_VRT[vendor]), -rtn_deg)


def to_readout(shift_mm: Vector, vendor: Vendor, rtn_deg: float = 0.0) -> Readout:
    lat_mm, lng_mm, up_mm = to_couch_axes(shift_mm, rtn_deg)
    return Readout(up_mm * _UP_PER_VRT[vendor] / 10, lng_mm / 10, lat_mm / 10)
