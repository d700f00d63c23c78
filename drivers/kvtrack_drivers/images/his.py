"""Elekta .his, from XVI (kV) or iView (MV): inverted 16-bit pixels, and nothing on geometry or on which panel it is.

The rest is in _Frames.xml, paired by sequence number.
"""

import re
from functools import lru_cache
from typing import BinaryIO

from kvtrack.frame import Beam
from kvtrack_drivers.files import Cursor, Malformed, check_image_size, find_beside
from kvtrack_drivers.images.conventions import Conventions, source_angle_deg
from kvtrack_drivers.images.frames_xml import FILE_NAME, FramesXml
from kvtrack_drivers.images.header import Header, plausible_angle
from kvtrack_drivers.images.plain import Plain

MAGIC, HEADER_BYTES, UINT16 = 0x7000, 68, 4
LAYOUT = "<3HI7HdH"
PANEL_MM, SAD_MM = 409.6, 1000.0
SDD_MM: dict[Beam, float] = {"kv": 1536.0, "mv": 1600.0}
_SEQUENCE = re.compile(r"\d{1,9}(?!\d)")
_FULL_SCALE = 65534  # stored values of 1 and 0 both mean saturation


def describe(file: BinaryIO, name: str, site: Conventions) -> list[Header]:
    """The frames, without what `pair` adds."""
    cursor = Cursor(file)
    magic, size, _, _, extra, left, top, right, bottom, count, _, _, pixel_type = cursor.unpack(LAYOUT, "header")
    if (magic, size) != (MAGIC, HEADER_BYTES):
        raise Malformed("not a .his file", "byte 0")
    if pixel_type != UINT16:
        raise Malformed(f"pixel type {pixel_type}; only {UINT16} (16 bits, unsigned) is read", "byte 32")
    columns, rows = right - left + 1, bottom - top + 1
    check_image_size(columns, rows)
    cursor.offset = HEADER_BYTES + extra
    prefix = _SEQUENCE.match(name)
    headers = []
    for k in range(count):
        read_pixels = Plain(columns, rows, cursor.skip(2 * columns * rows, "pixels"), "<u2", brightest=65535).read
        header = Header(
            columns, rows, site.full_scale or _FULL_SCALE, read_pixels, site.source, mirror=site.mirror or "none"
        )
        if site.source == "mv":
            header.need("mirror", site.mirror, "the row and column directions of iView frames are unconfirmed")
        header.sad_mm, header.sdd_mm = site.sad_mm or SAD_MM, site.sdd_mm or SDD_MM[site.source]
        header.pitch_mm = site.pitch_mm or PANEL_MM / columns
        if site.panel_offset_mm:
            header.set_offset(*site.panel_offset_mm)
        header.number = int(prefix[0]) + k if prefix else k + 1 if count > 1 else None
        header.series = name[prefix.end() :].lower() if prefix else name
        headers.append(header)
    return headers


def sequence_number(name: str) -> int | None:
    prefix = _SEQUENCE.match(name)
    return int(prefix[0]) if prefix else None


def pair(headers: list[Header], folder: str, site: Conventions) -> None:
    """Adds what the folder's _Frames.xml says of each frame, as far as it has been written."""
    path = find_beside(folder, FILE_NAME)
    listing = _frames_xml(path) if path else None
    if listing:
        listing.refresh()
    for header in headers:
        if listing is None:
            header.why_no_angle = f"no {FILE_NAME} beside it"
        elif header.number is None:
            header.why_no_angle = "its name does not start with a sequence number"
        elif (entry := listing.entries.get(header.number)) is None:
            header.why_no_angle = f"{FILE_NAME} has no single entry with Seq {header.number}"
        else:
            header.angle_written_s = listing.written_s
            header.exposed = entry.is_exposed(site.source)
            header.time_s = None if entry.delta_ms is None else entry.delta_ms / 1000.0
            header.why_no_angle = f"{FILE_NAME} has no GantryAngle for Seq {header.number}"
            if (gantry_deg := plausible_angle(entry.gantry_deg)) is not None:
                header.angle_deg = source_angle_deg(gantry_deg, site.angle_is or "mv-gantry", "elekta", site.source)
            if not site.panel_offset_mm and entry.u_centre_mm is not None and entry.v_centre_mm is not None:
                header.set_stored_offset(-entry.u_centre_mm, entry.v_centre_mm)
            elif site.source == "mv":
                header.use_site_offset(site, f"{FILE_NAME} does not give the panel's position")


def listed_numbers(folder: str, site: Conventions) -> list[int]:
    """The exposed frames that the folder's _Frames.xml names. Call it after `pair`."""
    path = find_beside(folder, FILE_NAME)
    entries = _frames_xml(path).entries if path else {}
    return sorted(seq for seq, entry in entries.items() if entry and entry.is_exposed(site.source))


@lru_cache(maxsize=4)
def _frames_xml(path: str) -> FramesXml:
    return FramesXml(path)
