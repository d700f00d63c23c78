"""Varian TrueBeam .xim: pixels first, then named properties in centimetres and on Varian's angle scale."""

import math
import struct
from collections.abc import Callable
from typing import Any, BinaryIO

from kvtrack.frame import Couch, Counts
from kvtrack.geometry import turn_deg
from kvtrack_drivers.files import Cursor, Malformed, check_image_size
from kvtrack_drivers.images.conventions import Conventions
from kvtrack_drivers.images.header import NEGLIGIBLE_OFFSET_MM, Header, plausible, plausible_angle
from kvtrack_drivers.images.plain import Plain
from kvtrack_drivers.images.varian_compression import Compressed, table_bytes

MAGIC = b"VMS.XI"
INT32, FLOAT64 = 0, 1
_LED_BY_LENGTH = (2, 4, 5)
_MAX_PROPERTIES = 4096
_MAX_PROPERTY_BYTES = 1 << 20
_UNSET_INT32 = 2**31 - 1
# The geometry has no term for a source offset. Up to here, what is left after moving the isocentre's pixel and the
# angle is under 0.15 mm for a marker within 50 mm of the isocentre.
_MAX_SOURCE_OFFSET_MM = 3.0
_MAX_ANGLE_DISAGREEMENT_DEG = 1.0

Properties = dict[str, Any]


def describe(file: BinaryIO, name: str, site: Conventions) -> list[Header]:
    cursor = Cursor(file)
    magic, _, columns, rows, bits, pixel_bytes, compressed = cursor.unpack("<8s6i", "header")
    if magic.strip(b"\0") != MAGIC:
        raise Malformed("not a .xim file", "byte 0")
    if columns * rows == 0:
        return []
    check_image_size(columns, rows)
    read_pixels = _compressed(cursor, columns, rows) if compressed else _plain(cursor, columns, rows, pixel_bytes)
    cursor.skip(4 * cursor.int32("histogram"), "histogram")
    properties = _read_properties(cursor)

    header = Header(columns, rows, site.full_scale or 2 ** (bits if 8 <= bits < 32 else 31) - 1, read_pixels)
    header.series = properties.get("AcquisitionId")
    seconds, nanoseconds = (plausible(properties.get(key), 2**31) for key in ("StartTime", "StartTimeRemainder"))
    if seconds is not None and nanoseconds is not None:
        header.time_s = seconds + nanoseconds / 1e9
    header.flipped = bool(properties.get("ImageFlipped"))
    if header.flipped:
        because = "ImageFlipped is set, and its meaning is unconfirmed"
        header.mirror = header.need("mirror_when_flipped", site.mirror_when_flipped, because) or "none"
    else:
        header.mirror = site.mirror or "none"
    _set_angle(header, properties)
    _set_panel(header, properties, site)
    _set_source_offset(header, properties, site)
    header.couch = _couch(properties)
    return [header]


def _compressed(cursor: Cursor, columns: int, rows: int) -> Callable[[BinaryIO], Counts]:
    table_size = cursor.int32("compression table")
    table_offset = cursor.skip(table_size, "compression table")
    pixels_size = cursor.int32("pixels")
    if table_size < table_bytes(columns, rows) or not columns * rows <= pixels_size <= 4 * columns * rows + 16:
        raise Malformed(f"the stored sizes do not suit {columns} × {rows} pixels", "header")
    pixels_offset = cursor.skip(pixels_size, "pixels")
    cursor.skip(4, "pixels")
    return Compressed(columns, rows, table_offset, pixels_offset, pixels_size).read


def _plain(cursor: Cursor, columns: int, rows: int, pixel_bytes: int) -> Callable[[BinaryIO], Counts]:
    size = cursor.int32("pixels")
    if pixel_bytes not in (1, 2, 4) or size != columns * rows * pixel_bytes:
        raise Malformed(f"the stored size does not suit {columns} × {rows} pixels", "header")
    return Plain(columns, rows, cursor.skip(size, "pixels"), "<i4" if pixel_bytes == 4 else f"<u{pixel_bytes}").read


def _read_properties(cursor: Cursor) -> Properties:
    """The numeric properties. Text ones are never read, so nothing about a patient can get out."""
    count = cursor.int32("properties")
    if not 0 < count <= _MAX_PROPERTIES:
        raise Malformed(f"claims {count} properties", f"byte {cursor.offset - 4}")
    start = cursor.offset
    block = cursor.bytes(min(cursor.size - start, _MAX_PROPERTY_BYTES), "properties")
    properties: Properties = {}
    at = 0
    try:
        for _ in range(count):
            (name_bytes,) = struct.unpack_from("<I", block, at)
            name = block[at + 4 : at + 4 + min(name_bytes, 64)].decode("latin-1")
            kind, word = struct.unpack_from("<2i", block, at + 4 + name_bytes)
            at += name_bytes + 12
            if not name or (kind not in (INT32, FLOAT64) and (kind not in _LED_BY_LENGTH or word < 0)):
                raise Malformed("damaged property", f"byte {start + at - name_bytes - 12}")
            if kind == FLOAT64:
                (properties[name],) = struct.unpack_from("<d", block, at - 4)
                at += 4
            elif kind != INT32:
                at += word
            elif word != _UNSET_INT32:
                properties[name] = word
    except struct.error:
        at = len(block) + 1
    if at > len(block):
        raise Malformed("cut short in the properties", f"byte {start + len(block)}")
    return properties


def _mm(properties: Properties, name: str) -> float | None:
    centimetres = plausible(properties.get(name))
    return None if centimetres is None else 10.0 * centimetres


def _set_angle(header: Header, properties: Properties) -> None:
    gantry_deg, source_deg = (plausible_angle(properties.get(key)) for key in ("GantryRtn", "KVSourceRtn"))
    source_deg = source_deg or None  # some machines leave it at exactly 0
    if gantry_deg is None:
        header.kv_angle_deg = None if source_deg is None else (180.0 - source_deg) % 360.0
    elif source_deg is None or abs(turn_deg(gantry_deg + 90.0, source_deg)) <= _MAX_ANGLE_DISAGREEMENT_DEG:
        header.kv_angle_deg = (90.0 - gantry_deg) % 360.0
    else:
        header.why_no_angle = "GantryRtn and KVSourceRtn disagree"


def _set_panel(header: Header, properties: Properties, site: Conventions) -> None:
    header.sad_mm, behind_mm = _mm(properties, "KVSourceVrt"), _mm(properties, "KVDetectorVrt")
    if header.sad_mm is not None and behind_mm is not None:
        header.sdd_mm = header.sad_mm + abs(behind_mm)
    header.pitch_mm = _mm(properties, "PixelWidth")
    if not math.isclose(header.pitch_mm or 0.0, _mm(properties, "PixelHeight") or 0.0, rel_tol=1e-4):
        header.unusable = "PixelWidth and PixelHeight differ"
    lateral_mm, longitudinal_mm = _mm(properties, "KVDetectorLat"), _mm(properties, "KVDetectorLng")
    if lateral_mm is not None and longitudinal_mm is not None:
        header.set_offset(lateral_mm, 0.0)
        header.add_panel_lng(longitudinal_mm, site, "KVDetectorLng")


def _set_source_offset(header: Header, properties: Properties, site: Conventions) -> None:
    """A source moved by s casts the isocentre to −s (SDD − SAD) / SAD, and a lateral s turns the view by s / SAD."""
    if not header.sad_mm or not header.sdd_mm:
        return
    lever = (header.sdd_mm - header.sad_mm) / header.sad_mm
    offsets_mm = []
    for name, key, mm_per_unit in (
        ("KVSourceLat", "source_lat_mm_per_unit", site.source_lat_mm_per_unit),
        ("KVSourceLng", "source_lng_mm_per_unit", site.source_lng_mm_per_unit),
    ):
        stored = plausible(properties.get(name)) or 0.0
        if abs(10.0 * stored * lever) > NEGLIGIBLE_OFFSET_MM:
            header.need(key, mm_per_unit, f"the sign and unit of {name} are unconfirmed")
        offsets_mm.append(stored * (mm_per_unit or 0))
    lateral_mm, longitudinal_mm = offsets_mm
    if math.hypot(lateral_mm, longitudinal_mm) > _MAX_SOURCE_OFFSET_MM:
        header.unusable = f"the source is more than {_MAX_SOURCE_OFFSET_MM:g} mm off the central axis"
    header.offset_u_mm += lever * lateral_mm
    header.offset_v_mm += lever * longitudinal_mm
    if header.kv_angle_deg is not None:
        header.kv_angle_deg += math.degrees(math.atan(lateral_mm / header.sad_mm))


def _couch(properties: Properties) -> Couch | None:
    lateral_mm, longitudinal_mm, vertical_mm = (_mm(properties, f"Couch{axis}") for axis in ("Lat", "Lng", "Vrt"))
    if lateral_mm is None or longitudinal_mm is None or vertical_mm is None:
        return None
    turns_deg = [
        turn_deg(level_deg, angle_deg)
        for name, level_deg in (("CouchRtn", 180.0), ("CouchPit", 0.0), ("CouchRol", 0.0))
        if (angle_deg := plausible_angle(properties.get(name))) is not None
    ]
    return Couch((lateral_mm, longitudinal_mm, -vertical_mm), (0.0, 0.0, max(map(abs, turns_deg), default=0.0)))
