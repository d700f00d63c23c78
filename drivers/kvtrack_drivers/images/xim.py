"""Varian TrueBeam .xim: pixels first, then named properties in centimetres and on Varian's angle scale."""

import math
import struct
from collections.abc import Callable
from typing import Any, BinaryIO

from kvtrack.frame import Beam, Couch, Counts
from kvtrack.geometry import turn_deg
from kvtrack_drivers.files import Cursor, Malformed, check_image_size, plausible
from kvtrack_drivers.images.conventions import Conventions
from kvtrack_drivers.images.header import NEGLIGIBLE_OFFSET_MM, Header, plausible_angle
from kvtrack_drivers.images.plain import Plain
from kvtrack_drivers.images.varian_compression import Compressed, table_bytes

MAGIC = b"VMS.XI"
INT32, FLOAT64 = 0, 1
SOURCE_TYPES: dict[Beam, int] = {"mv": 1, "kv": 2}
_LED_BY_LENGTH = (2, 4, 5)
_MAX_PROPERTIES = 4096
_MAX_PROPERTY_BYTES = 1 << 20
_UNSET_INT32, _UNSET_FLOAT = 2**31 - 1, 3.4028234663852886e38
# The geometry has no term for a source offset. Up to here, what is left after moving the isocentre's pixel and the
# angle is under 0.15 mm for a marker within 50 mm of the isocentre.
_MAX_SOURCE_OFFSET_MM = 3.0
_MAX_ANGLE_DISAGREEMENT_DEG = 1.0
# A real panel in its place reads up to 0.13°. At this limit a marker 30 mm from the isocentre is 0.26 mm off.
_MAX_PANEL_TURN_DEG = 0.5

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
    source_type = properties.get("ImageSourceType", SOURCE_TYPES["kv"])
    header.source = "mv" if source_type == SOURCE_TYPES["mv"] else "kv"
    header.series = plausible(properties.get("AcquisitionId"), 2**31)
    seconds, nanoseconds = (plausible(properties.get(key), 2**31) for key in ("StartTime", "StartTimeRemainder"))
    if seconds is not None and nanoseconds is not None:
        header.time_s, header.dated = seconds + nanoseconds / 1e9, True
    header.flipped = bool(properties.get("ImageFlipped"))
    if header.flipped:
        because = "ImageFlipped is set, and its meaning is unconfirmed"
        header.mirror = header.need("mirror_when_flipped", site.mirror_when_flipped, because) or "none"
    else:
        header.mirror = site.mirror or "none"
    _set_angle(header, properties)
    _set_panel(header, properties, site)
    if header.source == "kv":
        _set_source_offset(header, properties, site)
    _set_couch(header, properties, site)
    if site.breathing_channel is not None:
        # It is exactly 0 while the gating system is not running.
        header.breathing = plausible(properties.get(f"MMAmplitude{site.breathing_channel}")) or None
    if source_type not in SOURCE_TYPES.values():
        header.unusable = "its ImageSourceType is neither 1 (MV) nor 2 (kV)"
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
    """The properties that are set. Text is never read, so nothing about a patient can get out: it stands as NaN."""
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
                (value,) = struct.unpack_from("<d", block, at - 4)
                at += 4
                if abs(value) != _UNSET_FLOAT:
                    properties[name] = value
            elif kind != INT32:
                properties[name] = math.nan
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
    if header.source == "mv":
        header.angle_deg = None if gantry_deg is None else (180.0 - gantry_deg) % 360.0
    elif gantry_deg is None:
        header.angle_deg = None if source_deg is None else (180.0 - source_deg) % 360.0
    elif source_deg is None or abs(turn_deg(gantry_deg + 90.0, source_deg)) <= _MAX_ANGLE_DISAGREEMENT_DEG:
        header.angle_deg = (90.0 - gantry_deg) % 360.0
    else:
        header.why_no_angle = "GantryRtn and KVSourceRtn disagree"


def _set_panel(header: Header, properties: Properties, site: Conventions) -> None:
    """An MV frame carries the kV arm's properties too, and the other way round."""
    arm = header.source.upper()
    header.sad_mm, behind_mm = _mm(properties, f"{arm}SourceVrt"), _mm(properties, f"{arm}DetectorVrt")
    if header.sad_mm is not None and behind_mm is not None:
        header.sdd_mm = header.sad_mm + abs(behind_mm)
    header.pitch_mm = _mm(properties, "PixelWidth")
    if not math.isclose(header.pitch_mm or 0.0, _mm(properties, "PixelHeight") or 0.0, rel_tol=1e-4):
        header.unusable = "PixelWidth and PixelHeight differ"
    lateral_mm, longitudinal_mm = _mm(properties, f"{arm}DetectorLat"), _mm(properties, f"{arm}DetectorLng")
    if lateral_mm is not None and longitudinal_mm is not None:
        header.set_offset(lateral_mm, 0.0)
        header.add_panel_lng(longitudinal_mm, site, f"{arm}DetectorLng")
    for name in (f"{arm}DetectorRtn", f"{arm}DetectorPitch"):
        if abs(angle_deg := _turn_from(0.0, name, header, properties)) > _MAX_PANEL_TURN_DEG:
            header.unusable = f"the panel is turned or tilted ({name} is {angle_deg:.1f}°)"


def _turn_from(level_deg: float, name: str, header: Header, properties: Properties) -> float:
    """An angle that is not set counts as level, but one that cannot be read spoils the frame."""
    angle_deg = plausible_angle(properties.get(name, level_deg))
    if angle_deg is None:
        header.unusable = f"{name} is not an angle"
    return 0.0 if angle_deg is None else turn_deg(level_deg, angle_deg)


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
    if header.angle_deg is not None:
        header.angle_deg += math.degrees(math.atan(lateral_mm / header.sad_mm))


def _set_couch(header: Header, properties: Properties, site: Conventions) -> None:
    x_mm, y_mm, down_mm = (_mm(properties, f"Couch{axis}") for axis in ("Lat", "Lng", "Vrt"))
    position_mm = None if x_mm is None or y_mm is None or down_mm is None else (x_mm, y_mm, -down_mm)
    pitch_sign, roll_sign = site.couch_tilt_signs or (1, 1)
    rotation_deg = (
        pitch_sign * _turn_from(0.0, "CouchPit", header, properties),
        roll_sign * _turn_from(0.0, "CouchRol", header, properties),
        0.0 - _turn_from(180.0, "CouchRtn", header, properties),
    )
    if position_mm or properties.keys() & {"CouchPit", "CouchRol", "CouchRtn"}:
        header.couch = Couch(position_mm, rotation_deg)
