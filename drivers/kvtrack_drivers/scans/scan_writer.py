"""Writes frames as an XVI, OBI or TrueBeam scan, in the vendor's folder layout."""

import itertools
import struct
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from kvtrack.errors import InputError
from kvtrack.frame import Frame
from kvtrack.geometry import turn_deg
from kvtrack_drivers.images import frames_xml, his, hnd, xim
from kvtrack_drivers.images.conventions import Machine
from kvtrack_drivers.images.varian_compression import compress

_Files = Iterator[tuple[Path, bytes]]

# Added to the frames' times, for the formats that hold a date.
EPOCH_S = 1_700_000_000
_HIS_EXTRA_BYTES = 32
_HND_UNSET = 99999999.0

CONVENTIONS: dict[Machine, dict[str, object]] = {
    "elekta-xvi": {},
    "varian-truebeam": {"panel_lng_sign": 1},
    "varian-obi": {"mirror": "none", "panel_lng_sign": 1, "couch_mm_per_unit": [10, 10, -10]},
}
"""The site settings that read these scans back. OBI also needs `frame_rate_hz`."""


def write_scan(folder: Path, machine: Machine, frames: Iterable[Frame]) -> None:
    """One sub-folder for each acquisition, none of which may exist yet. Frames are taken one at a time."""
    acquisitions = itertools.groupby(frames, key=lambda frame: frame.exposure.acquisition)
    files = (file for index, (_, run) in enumerate(acquisitions) for file in _FILES[machine](folder, index, run))
    # Writing a frame takes about as long as making the next, so the two overlap.
    with ThreadPoolExecutor(1) as disk:
        file = next(files, None)
        while file:
            writing = disk.submit(Path.write_bytes, *file)
            file = next(files, None)
            writing.result()


def _new_folder(folder: Path) -> Path:
    if folder.exists():
        raise InputError(folder, "already exists")
    folder.mkdir(parents=True)
    return folder


def _panel_offset_mm(frame: Frame) -> tuple[float, float]:
    """(u, v) of the panel's middle."""
    (rows, columns), panel = frame.pixels.shape, frame.panel
    return (
        ((columns - 1) / 2 - panel.isocentre_column) * panel.pitch_mm,
        (panel.isocentre_row - (rows - 1) / 2) * panel.pitch_mm,
    )


def _xvi_files(root: Path, index: int, frames: Iterable[Frame]) -> _Files:
    uid = f"2.25.{index + 1}"
    folder = _new_folder(root / f"img_{uid}")
    entries, start_s = [], None
    for seq, frame in enumerate(frames, 1):
        view, width_mm = frame.exposure.view, frame.panel.pitch_mm * frame.pixels.shape[1]
        if (view.sad_mm, view.sdd_mm, round(width_mm, 3)) != (his.SAD_MM, his.SDD_MM, his.PANEL_MM):
            fixed = f"SAD {his.SAD_MM:g} mm, SDD {his.SDD_MM:g} mm and a {his.PANEL_MM:g} mm panel"
            raise InputError(folder, f"XVI files can only stand for {fixed}")
        start_s = frame.exposure.time_s if start_s is None else start_s
        yield folder / f"{seq:05}.{uid}.his", his_bytes(frame)
        entries.append(frames_xml_entry(frame, seq, start_s))
    document = f'<?xml version="1.0"?>\n<ProjectionSet><Frames>\n{"".join(entries)}</Frames></ProjectionSet>\n'
    yield folder / frames_xml.FILE_NAME, document.encode()


def his_bytes(frame: Frame) -> bytes:
    rows, columns = frame.pixels.shape
    pixels_offset = his.HEADER_BYTES + _HIS_EXTRA_BYTES
    sizes = (his.HEADER_BYTES, 100, pixels_offset + 2 * rows * columns, _HIS_EXTRA_BYTES)
    header = struct.pack(his.LAYOUT, his.MAGIC, *sizes, 1, 1, columns, rows, 1, 0, 0.0, his.UINT16)
    counts = np.empty((rows, columns), "<u2")
    frame.pixels.clip(1, 65534, counts, casting="unsafe")
    return header.ljust(pixels_offset, b"\0") + np.subtract(65535, counts, out=counts).data


def frames_xml_entry(frame: Frame, seq: int, start_s: float) -> str:
    offset_u_mm, offset_v_mm = _panel_offset_mm(frame)
    fields = {
        "Seq": seq,
        "DeltaMs": round(1000 * (frame.exposure.time_s - start_s)),
        "GantryAngle": f"{turn_deg(90.0, frame.exposure.view.angle_deg):.5f}",
        "Exposed": True,
        "MVOn": False,
        "UCentre": f"{-offset_u_mm:.5f}",
        "VCentre": f"{offset_v_mm:.5f}",
        "Inactive": False,
    }
    return f"<Frame>{_elements(fields)}</Frame>\n"


def _elements(fields: dict[str, object]) -> str:
    return "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())


def _truebeam_files(root: Path, index: int, frames: Iterable[Frame]) -> _Files:
    folder = _new_folder(root / "Acquisitions" / str(index + 1))
    for number, frame in enumerate(frames):
        yield folder / f"Proj_{number:05}.xim", xim_bytes(frame, xim_properties(frame))


def xim_properties(frame: Frame) -> dict[str, float]:
    exposure, (offset_u_mm, offset_v_mm) = frame.exposure, _panel_offset_mm(frame)
    gantry_deg = (90.0 - exposure.view.angle_deg) % 360.0
    seconds, nanoseconds = divmod(round(exposure.time_s * 1e9), 10**9)
    properties = {
        "AcquisitionId": exposure.acquisition + 1,
        "StartTime": EPOCH_S + seconds,
        "StartTimeRemainder": nanoseconds,
        "GantryRtn": gantry_deg,
        "KVSourceRtn": gantry_deg + 90.0,
        "KVSourceVrt": exposure.view.sad_mm / 10,
        "KVDetectorVrt": (exposure.view.sad_mm - exposure.view.sdd_mm) / 10,
        "KVDetectorLat": offset_u_mm / 10,
        "KVDetectorLng": offset_v_mm / 10,
        "PixelWidth": frame.panel.pitch_mm / 10,
        "PixelHeight": frame.panel.pitch_mm / 10,
        "ImageFlipped": 0,
    }
    return properties | _varian_couch(frame, "CouchRtn")


def _varian_couch(frame: Frame, rotation_name: str) -> dict[str, float]:
    if not (couch := frame.exposure.couch):
        return {}
    x_mm, y_mm, z_mm = couch.position_mm or (0.0, 0.0, 0.0)
    return {
        "CouchLat": x_mm / 10,
        "CouchLng": y_mm / 10,
        "CouchVrt": -z_mm / 10,
        rotation_name: 180.0 - couch.rotation_deg[2],
    }


def xim_bytes(frame: Frame, properties: dict[str, float]) -> bytes:
    rows, columns = frame.pixels.shape
    table, stored = compress(frame.pixels)
    parts = [
        struct.pack("<8s7i", b"\0" + xim.MAGIC, 0, columns, rows, frame.full_scale.bit_length(), 4, 1, len(table)),
        table,
        struct.pack("<i", len(stored)),
        stored,
        struct.pack("<3i", 4 * rows * columns, 0, len(properties)),
    ]
    for name, value in properties.items():
        typed = (
            struct.pack("<2i", xim.INT32, value) if isinstance(value, int) else struct.pack("<id", xim.FLOAT64, value)
        )
        parts.append(struct.pack("<i", len(name)) + name.encode() + typed)
    return b"".join(parts)


def _obi_files(root: Path, index: int, frames: Iterable[Frame]) -> _Files:
    """OBI holds one panel position for a whole scan: the first frame's. Flex is left for calibration to find."""
    folder = _new_folder(root / f"Acquisition{index + 1}" / "Scan0")
    for number, frame in enumerate(frames):
        if number == 0:
            yield folder.parent / hnd.INFO_NAME, _projection_info(frame).encode()
        yield folder / f"Proj_{number:05}.hnd", hnd_bytes(frame)


def _projection_info(frame: Frame) -> str:
    offset_u_mm, offset_v_mm = _panel_offset_mm(frame)
    fan_mm = round(offset_u_mm) if abs(offset_u_mm) > 50 else 0
    fields = {
        "CalibratedSAD": frame.exposure.view.sad_mm,
        "CalibratedSID": frame.exposure.view.sdd_mm,
        "CalibratedDetectorOffsetX": f"{offset_u_mm - fan_mm:.5f}",
        "CalibratedDetectorOffsetY": f"{offset_v_mm:.5f}",
        "DetectorPosLat": fan_mm,
        "FanType": "HalfFan" if fan_mm else "FullFan",
    }
    return f'<?xml version="1.0"?>\n<ProjectionInfo>{_elements(fields)}</ProjectionInfo>\n'


def hnd_bytes(frame: Frame) -> bytes:
    rows, columns = frame.pixels.shape
    view = frame.exposure.view
    fields = _varian_couch(frame, "PatientSupportAngle") | {
        "GantryRtn": (view.angle_deg + 90.0) % 360.0,
        "SAD": view.sad_mm / 10,
        "IDUPosVrt": (view.sad_mm - view.sdd_mm) / 10,
        "IDUResolutionX": frame.panel.pitch_mm,
        "IDUResolutionY": frame.panel.pitch_mm,
        "CTProjectionAngle": turn_deg(0.0, view.angle_deg),
    }
    header = bytearray(hnd.HEADER_BYTES)
    struct.pack_into("<32sI", header, 0, hnd.MAGIC + b"D_1.0", hnd.HEADER_BYTES + 4 * rows * columns)
    stamp = datetime.fromtimestamp(EPOCH_S + frame.exposure.time_s, UTC).strftime("%Y%m%d%H:%M:%S")
    struct.pack_into("16s", header, hnd.STAMP_OFFSET, stamp.encode())
    struct.pack_into("<2I", header, hnd.SIZE_OFFSET, columns, rows)
    for name, offset in hnd.FLOAT_OFFSETS.items():
        struct.pack_into("<d", header, offset, fields.get(name, _HND_UNSET))
    return b"".join([header, *compress(frame.pixels)])


_FILES: dict[Machine, Callable[[Path, int, Iterable[Frame]], _Files]] = {
    "elekta-xvi": _xvi_files,
    "varian-obi": _obi_files,
    "varian-truebeam": _truebeam_files,
}
