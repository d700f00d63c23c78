"""Varian OBI .hnd (compressed) and .hnc (plain), with the scan's ProjectionInfo.xml.

The header also holds the patient's ID, which is never read.
"""

import re
import struct
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from kvtrack.frame import Couch
from kvtrack.geometry import Vector, turn_deg
from kvtrack_drivers.files import Cursor, Malformed, check_image_size, find_beside, plausible, read_all, reading
from kvtrack_drivers.images.conventions import Conventions
from kvtrack_drivers.images.header import Header, plausible_angle
from kvtrack_drivers.images.plain import Plain
from kvtrack_drivers.images.varian_compression import Compressed, table_bytes
from kvtrack_drivers.images.vendor_xml import PARSE_ERRORS, new_parser, number_in

MAGIC = b"VARIAN_VA_INTERNAL_HN"
HEADER_BYTES, _HNC_HEADER_BYTES = 1024, 512
INFO_NAME = "ProjectionInfo.xml"
UNSET = 99999999.0
STAMP_OFFSET, SIZE_OFFSET = 44, 120
FLOAT_OFFSETS = {
    "GantryRtn": 168,
    "SAD": 176,
    "IDUPosVrt": 296,
    "PatientSupportAngle": 312,
    "CouchVrt": 328,
    "CouchLng": 336,
    "CouchLat": 344,
    "IDUResolutionX": 352,
    "IDUResolutionY": 360,
    "CTProjectionAngle": 432,
}
_MAX_SDD_DISAGREEMENT_MM = 20.0


def describe(file: BinaryIO, name: str, site: Conventions) -> list[Header]:
    """The frame, without what `pair` adds."""
    cursor = Cursor(file)
    stem, _, suffix = name.lower().rpartition(".")
    compressed = suffix == "hnd"
    stored = cursor.bytes(HEADER_BYTES if compressed else _HNC_HEADER_BYTES, "header")
    if not stored.startswith(MAGIC):
        raise Malformed(f"not a .{suffix} file", "byte 0")
    columns, rows = struct.unpack_from("<2I", stored, SIZE_OFFSET)
    if columns * rows == 0:
        return []
    check_image_size(columns, rows)
    if compressed:
        table_offset = cursor.skip(table_bytes(columns, rows), "compression table")
        pixels_offset = cursor.skip(columns * rows, "pixels")
        pixels_bytes = min(cursor.size - pixels_offset, 4 * columns * rows)
        read_pixels = Compressed(columns, rows, table_offset, pixels_offset, pixels_bytes).read
    else:
        read_pixels = Plain(columns, rows, cursor.skip(2 * columns * rows, "pixels"), "<u2").read

    floats = {field: struct.unpack_from("<d", stored, at)[0] for field, at in FLOAT_OFFSETS.items()}
    fields = {field: plausible(value) for field, value in floats.items()}
    header = Header(columns, rows, site.full_scale or (2**31 - 1 if compressed else 65535), read_pixels)
    header.mirror = header.need("mirror", site.mirror, "the row direction of OBI frames is unconfirmed") or "none"
    header.number = int(digits[0]) if (digits := re.search(r"[0-9]{1,9}$", stem)) else None
    header.whole_second = _whole_second(stored[STAMP_OFFSET : STAMP_OFFSET + 16])
    header.dated = header.whole_second is not None
    header.angle_deg = plausible_angle(fields["CTProjectionAngle"])
    header.pitch_mm = site.pitch_mm or fields["IDUResolutionX"]
    if fields["IDUResolutionY"] not in (None, 0.0, fields["IDUResolutionX"]):
        header.unusable = "IDUResolutionX and IDUResolutionY differ"
    if floats["PatientSupportAngle"] != UNSET and plausible_angle(floats["PatientSupportAngle"]) is None:
        header.unusable = "PatientSupportAngle is not an angle"
    if fields["SAD"] and fields["IDUPosVrt"]:
        header.sad_mm = 10.0 * fields["SAD"]
        header.sdd_mm = header.sad_mm + 10.0 * abs(fields["IDUPosVrt"])
    header.couch = _couch(fields, site)
    return [header]


def _whole_second(stamp: bytes) -> float | None:
    try:
        digits = re.sub(rb"\D", b"", stamp).decode()
        return datetime.fromisoformat(f"{digits[:8]}T{digits[8:14]}Z").timestamp() if len(digits) >= 14 else None
    except ValueError:
        return None


def _couch(fields: dict[str, float | None], site: Conventions) -> Couch | None:
    position_mm, stored_deg = _couch_position_mm(fields, site), fields["PatientSupportAngle"]
    if stored_deg is None:
        return Couch(position_mm) if position_mm else None
    # Straight is 0 on the IEC scale and 180 on Varian's, which runs the other way. No couch turns past 100°.
    yaw_deg = min(turn_deg(0.0, stored_deg), turn_deg(stored_deg, 180.0), key=abs)
    return Couch(position_mm, (0.0, 0.0, yaw_deg))


def _couch_position_mm(fields: dict[str, float | None], site: Conventions) -> Vector | None:
    stored = [value for axis in ("Lat", "Lng", "Vrt") if (value := fields[f"Couch{axis}"]) is not None]
    if site.couch_mm_per_unit is None or len(stored) < 3:
        return None
    # A scale in centimetres shows −0.1 as 999.9.
    x_mm, y_mm, z_mm = (
        mm_per_unit * (value - 1000.0 if abs(mm_per_unit) == 10 and value > 900.0 else value)
        for value, mm_per_unit in zip(stored, site.couch_mm_per_unit, strict=True)
    )
    return x_mm, y_mm, z_mm


def pair(headers: list[Header], folder: str, site: Conventions) -> None:
    """Adds the calibrated distances and the panel's offset, from ProjectionInfo.xml beside or above the frames."""
    path = find_beside(folder, INFO_NAME) or find_beside(Path(folder).absolute().parent, INFO_NAME)
    info = _read_info(path) if path else {}
    sad_mm, sdd_mm, lateral_mm, longitudinal_mm, fan_mm = (
        number_in(info.get(name))
        for name in (
            "CalibratedSAD",
            "CalibratedSID",
            "CalibratedDetectorOffsetX",
            "CalibratedDetectorOffsetY",
            "DetectorPosLat",
        )
    )
    fan_mm = {"halffan": fan_mm, "fullfan": 0.0}.get(info.get("FanType", "").strip().lower())
    for header in headers:
        if sdd_mm and header.sdd_mm and abs(sdd_mm - header.sdd_mm) > _MAX_SDD_DISAGREEMENT_MM and not site.sdd_mm:
            header.unusable = f"its source-detector distance is not the one in {INFO_NAME}"
        header.sad_mm = site.sad_mm or sad_mm or header.sad_mm
        header.sdd_mm = site.sdd_mm or sdd_mm or header.sdd_mm
        if site.panel_offset_mm or lateral_mm is None or longitudinal_mm is None or fan_mm is None:
            header.use_site_offset(site, f"no {INFO_NAME} gives the panel's offset and the fan type")
        else:
            header.set_stored_offset(lateral_mm + fan_mm, 0.0)
            header.add_panel_lng(longitudinal_mm, site, "CalibratedDetectorOffsetY")


def _read_info(path: str) -> dict[str, str]:
    """Each element's text by its name, wherever it is nested. An element given with two values has neither."""
    info: dict[str, str] = {}
    text: list[str] = []

    def end(tag: str) -> None:
        value = "".join(text).strip()
        text.clear()
        if info.setdefault(tag, value) != value:
            info[tag] = ""

    parser = new_parser()
    parser.StartElementHandler = lambda *_: text.clear()
    parser.EndElementHandler = end
    parser.CharacterDataHandler = text.append
    with reading(path) as file:
        try:
            parser.Parse(read_all(file, max_mib=4), True)
        except PARSE_ERRORS:
            raise Malformed("not well-formed XML", f"line {parser.ErrorLineNumber}") from None
    return info
