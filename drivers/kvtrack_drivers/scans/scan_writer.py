"""Writes frames as an XVI, OBI or TrueBeam scan, in the vendor's folder layout."""

import itertools
import struct
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from kvtrack.errors import InputError
from kvtrack.frame import Beam, Frame
from kvtrack.geometry import turn_deg
from kvtrack.ports import KV_MINUS_MV_DEG
from kvtrack_drivers.images import frames_xml, his, hnd, xim
from kvtrack_drivers.images.conventions import Machine
from kvtrack_drivers.images.varian_compression import compress

_Files = Iterator[tuple[Path, bytes]]

# Added to the frames' times, for the formats that hold a date.
EPOCH_S = 1_700_000_000
_HIS_EXTRA_BYTES = 32

CONVENTIONS: dict[Machine, dict[str, object]] = {
    "elekta-xvi": {},
    "varian-truebeam": {"panel_lng_sign": 1},
    "varian-obi": {"mirror": "none", "panel_lng_sign": 1, "couch_mm_per_unit": [10, 10, -10]},
}
"""The site settings that read these scans back. OBI also needs `frame_rate_hz`. Breathing is in channel 0."""
PORTAL_CONVENTIONS: dict[Machine, dict[str, object]] = {
    "elekta-xvi": {"mirror": "none"},
    "varian-truebeam": {"panel_lng_sign": 1},
}
"""The same for their MV frames. OBI's format has none."""


def write_scan(folder: Path, machine: Machine, frames: Iterable[Frame]) -> None:
    """One sub-folder for each kV acquisition, none of which may exist yet. Frames are taken one at a time."""
    latest: int | None = None

    def kv_acquisition(frame: Frame) -> int:
        nonlocal latest
        if frame.exposure.source == "kv" or latest is None:
            latest = frame.exposure.acquisition
        return latest

    acquisitions = itertools.groupby(frames, key=kv_acquisition)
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
    """Each panel has its own folder and listing, and its clock starts at its own first frame."""
    uid = f"2.25.{index + 1}"
    folders: dict[Beam, Path] = {"kv": root / f"img_{uid}", "mv": root / "iView" / f"img_{uid}"}
    entries: dict[Beam, list[str]] = {}
    start_s: dict[Beam, float] = {}
    for frame in frames:
        source, view = frame.exposure.source, frame.exposure.view
        width_mm = frame.panel.pitch_mm * frame.pixels.shape[1]
        if (view.sad_mm, view.sdd_mm, round(width_mm, 3)) != (his.SAD_MM, his.SDD_MM[source], his.PANEL_MM):
            fixed = f"SAD {his.SAD_MM:g} mm, SDD {his.SDD_MM[source]:g} mm and a {his.PANEL_MM:g} mm panel"
            raise InputError(folders[source], f".his files can only stand for {fixed}")
        if source not in entries:
            _new_folder(folders[source])
            entries[source], start_s[source] = [], frame.exposure.time_s
        seq = len(entries[source]) + 1
        yield folders[source] / f"{seq:05}.{uid}.his", his_bytes(frame)
        entries[source].append(frames_xml_entry(frame, seq, start_s[source]))
    for source, listed in entries.items():
        document = f'<?xml version="1.0"?>\n<ProjectionSet><Frames>\n{"".join(listed)}</Frames></ProjectionSet>\n'
        yield folders[source] / frames_xml.FILE_NAME, document.encode()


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
    is_mv = frame.exposure.source == "mv"
    fields = {
        "Seq": seq,
        "DeltaMs": round(1000 * (frame.exposure.time_s - start_s)),
        "GantryAngle": f"{turn_deg(0.0 if is_mv else KV_MINUS_MV_DEG['elekta'], frame.exposure.view.angle_deg):.5f}",
        "Exposed": not is_mv,
        "MVOn": is_mv,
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
        prefix = "MV" if frame.exposure.source == "mv" else "Proj"
        yield folder / f"{prefix}_{number:05}.xim", xim_bytes(frame, xim_properties(frame))


def xim_properties(frame: Frame) -> dict[str, float]:
    exposure, (offset_u_mm, offset_v_mm) = frame.exposure, _panel_offset_mm(frame)
    arm = exposure.source.upper()
    gantry_deg = ((180.0 if exposure.source == "mv" else 90.0) - exposure.view.angle_deg) % 360.0
    seconds, nanoseconds = divmod(round(exposure.time_s * 1e9), 10**9)
    properties = {
        "AcquisitionId": exposure.acquisition + 1,
        "ImageSourceType": xim.SOURCE_TYPES[exposure.source],
        "StartTime": EPOCH_S + seconds,
        "StartTimeRemainder": nanoseconds,
        "GantryRtn": gantry_deg,
        "KVSourceRtn": gantry_deg + 90.0,
        f"{arm}SourceVrt": exposure.view.sad_mm / 10,
        f"{arm}DetectorVrt": (exposure.view.sad_mm - exposure.view.sdd_mm) / 10,
        f"{arm}DetectorLat": offset_u_mm / 10,
        f"{arm}DetectorLng": offset_v_mm / 10,
        "PixelWidth": frame.panel.pitch_mm / 10,
        "PixelHeight": frame.panel.pitch_mm / 10,
        "ImageFlipped": 0,
    }
    if exposure.couch:
        properties["CouchPit"], properties["CouchRol"] = (angle % 360.0 for angle in exposure.couch.rotation_deg[:2])
    if frame.breathing is not None:
        properties["MMAmplitude0"] = float(frame.breathing)
    return properties | _varian_couch(frame, "CouchRtn")


def _varian_couch(frame: Frame, rotation_name: str) -> dict[str, float]:
    if not (couch := frame.exposure.couch):
        return {}
    fields = {rotation_name: 180.0 - couch.rotation_deg[2]}
    if couch.position_mm:
        x_mm, y_mm, z_mm = couch.position_mm
        fields |= {"CouchLat": x_mm / 10, "CouchLng": y_mm / 10, "CouchVrt": -z_mm / 10}
    return fields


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
        if frame.exposure.source == "mv":
            raise InputError(root, "OBI files cannot hold MV frames; choose another machine")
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
        struct.pack_into("<d", header, offset, fields.get(name, hnd.UNSET))
    return b"".join([header, *compress(frame.pixels)])


_FILES: dict[Machine, Callable[[Path, int, Iterable[Frame]], _Files]] = {
    "elekta-xvi": _xvi_files,
    "varian-obi": _obi_files,
    "varian-truebeam": _truebeam_files,
}
