"""Couch read-outs as the linac's console shows them: vertical, longitudinal and lateral, in centimetres."""

from typing import NamedTuple

from kvtrack.geometry import Vector
from kvtrack.ports import Vendor

_UP_PER_VRT: dict[Vendor, float] = {"elekta": 1.0, "varian": -1.0}


class Readout(NamedTuple):
    vrt_cm: float
    lng_cm: float
    lat_cm: float

    def __str__(self) -> str:
        return f"VRT {self.vrt_cm:+z.2f}, LNG {self.lng_cm:+z.2f}, LAT {self.lat_cm:+z.2f} cm"


def change(before: Readout, after: Readout) -> Readout:
    """Varian's scale has no minus sign: it shows −0.5 cm as 999.5."""
    return Readout(*((new - old + 500) % 1000 - 500 for old, new in zip(before, after, strict=True)))


def to_room_mm(change: Readout, vendor: Vendor) -> Vector:
    """How the patient moves when the read-out changes by this much."""
    return 10 * change.lat_cm, 10 * change.lng_cm, 10 * change.vrt_cm * _UP_PER_VRT[vendor]


def to_readout(shift_mm: Vector, vendor: Vendor) -> Readout:
    return Readout(shift_mm[2] * _UP_PER_VRT[vendor] / 10, shift_mm[1] / 10, shift_mm[0] / 10)
