"""The logs of a KIM run: one file of markers for each couch position, and the list of those positions.

The last column names each frame's file, which can hold a patient's ID. Only its type and its angle are looked at.
"""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtrack.couch import Readout, change, to_room_mm
from kvtrack.errors import InputError
from kvtrack.geometry import Floats, View, project
from kvtrack.plan import MAX_MARKERS
from kvtrack.ports import Vendor
from kvtrack_drivers.tables.table import Row, Table, mostly_numbers, read_lines

SAD_MM = 1000.0
SDD_MM: dict[Vendor, float] = {"elekta": 1536.0, "varian": 1500.0}
COUCH_FILE = "couchShifts.txt"
LOG_NAME = re.compile(r"(?i)MarkerLocations(GA)?_CouchShift_(\d{1,3})\.txt")
MAX_MARKER_MM, MAX_SHIFT_MM = 300.0, 200.0
MAX_MISFIT_PIXELS = 3.0
TIFF_MINUS_KV_DEG = 180.0
_MARKER_FIELDS = ("LR", "SI", "AP", "X", "Y", "Correlation")
_TIFF_ANGLE = re.compile(r"(?i)_(-?\d{1,3}(?:\.\d{1,9})?)\.tiff?$")
_FRAME_TYPES: dict[Vendor, tuple[str, ...]] = {"elekta": (".his",), "varian": (".tif", ".tiff")}


class KimRun(NamedTuple):
    """One row for each frame."""

    time_s: Floats
    kv_angle_deg: Floats
    sdd_mm: float
    markers_mm: Floats
    """(frames, markers, 3): KIM's own answer, in room axes from the isocentre."""
    scores: Floats
    shifts: NDArray[np.intp]
    """How many couch shifts came before the frame."""
    couch_mm: Floats | None
    """(frames, 3) in room axes, from where the couch began."""
    notes: list[str]

    @property
    def uv_mm(self) -> Floats:
        """KIM puts each marker on the ray through its pixel, after a correction for flex that it does not log."""
        x, y, z = np.moveaxis(self.markers_mm, -1, 0)
        views = View(self.kv_angle_deg[:, None], SAD_MM, self.sdd_mm)  # type: ignore[arg-type]
        return np.stack(project(x, y, z, views), axis=-1)


def read_kim_run(folder: Path, vendor: Vendor, first_log_only: bool = False) -> KimRun:
    logs, notes = _logs(folder), list[str]()
    first = Table(logs[0], lambda cells: "timesec" in map(_key, cells), "header row with Frame No and Time (sec)")
    columns = _columns(first)
    parts = {}
    for number, path in list(logs.items())[: 1 if first_log_only else None]:
        if not number or any(line.strip() for line in read_lines(path)):
            table = Table(path, mostly_numbers, "row of numbers") if number else first
            if rows := _whole_rows(table, first.rows[0], notes):
                _check_vendor(table, rows[0], vendor)
                parts[number] = _numbers(table, rows, columns)
    if not parts:
        raise InputError(logs[0], "the run holds no frames")
    values = np.concatenate(list(parts.values()))
    shifts = np.repeat(list(parts), [len(part) for part in parts.values()])
    markers = values[:, 2:].reshape(len(values), -1, len(_MARKER_FIELDS))
    markers[np.isnan(markers[..., :3]).any(axis=2)] = np.nan
    couch_mm = _couch_mm(folder, vendor, max(parts))
    run = KimRun(
        values[:, 0],
        values[:, 1] % 360,
        SDD_MM[vendor],
        markers[..., :3],
        markers[..., 5],
        shifts,
        None if couch_mm is None else couch_mm[shifts],
        notes,
    )
    _check_rays(logs[0], run.uv_mm, markers[..., 3:5])
    return run


def _key(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _logs(folder: Path) -> dict[int, Path]:
    """By the number of couch shifts. KIM writes each log with and without the gantry angle."""
    if not folder.is_dir():
        raise InputError(folder, "not a folder; give the one that holds MarkerLocationsGA_CouchShift_0.txt")
    named = [(match, path) for path in folder.iterdir() if (match := LOG_NAME.fullmatch(path.name))]
    with_angle = any(match[1] for match, _ in named)
    logs = {int(match[2]): path for match, path in named if bool(match[1]) == with_angle}
    if 0 not in logs:
        raise InputError(folder, "not a KIM run: it has no MarkerLocationsGA_CouchShift_0.txt")
    for missing in sorted(set(range(max(logs))) - set(logs))[:1]:
        raise InputError(folder, f"the log after couch shift {missing} is missing, though a later one is there")
    return dict(sorted(logs.items()))


def _columns(first: Table) -> dict[str, int]:
    """Time, angle and each marker's fields. Without an angle, its place is one that reads as empty."""
    header = first.rows[0]
    keys = [_key(cell) for cell in header.cells]
    count = max(sum(bool(re.fullmatch(r"marker\d+lr", key)) for key in keys), 1)
    if count > MAX_MARKERS:
        raise first.refuse(header, f"more than {MAX_MARKERS} markers")
    names = ["Time (sec)", "Gantry", *(f"Marker_{k}_{field}" for k in range(count) for field in _MARKER_FIELDS)]
    for name in names:
        if _key(name) not in keys and name != "Gantry":
            raise first.refuse(header, f"no column is named {name}")
    return {name: keys.index(_key(name)) for name in names if _key(name) in keys}


def _whole_rows(table: Table, header: Row, notes: list[str]) -> list[Row]:
    rows, width = [row for row in table.rows if row.cells != header.cells], sum(map(bool, header.cells))
    if rows and rows[-1].line == table.unfinished_line and len(rows[-1].cells) < width:
        notes.append(f"The last line of {table.path.name} is cut short, and was left out.")
        rows.pop()
    for row in rows:
        if len(row.cells) < width - 1:  # the file's name may have been removed
            raise table.refuse(row, f"{len(row.cells)} values, but the header of the first log names {width}")
    return rows


def _frame_name(row: Row) -> str:
    return next(filter(None, reversed(row.cells))).lower()


def _check_vendor(table: Table, row: Row, vendor: Vendor) -> None:
    """The wrong one would reverse every vertical couch shift."""
    for other, suffixes in _FRAME_TYPES.items():
        if other != vendor and _frame_name(row).endswith(suffixes):
            raise InputError(table.path, f"its frames are {other.title()}'s {suffixes[-1]} files; check the machine")


def _numbers(table: Table, rows: list[Row], columns: dict[str, int]) -> Floats:
    values = table.numbers(rows, columns)
    for name, column in zip(columns, values.T, strict=True):
        limit = MAX_MARKER_MM if name.endswith(_MARKER_FIELDS[:3]) else 1.001 if "Correlation" in name else 1e9
        for k in np.flatnonzero(np.abs(column) > limit)[:1]:
            raise table.refuse(rows[k], f"{column[k]:g} is outside ±{limit:.0f}", name)
        for k in np.flatnonzero(np.isnan(column))[: not name.startswith("Marker")]:
            raise table.refuse(rows[k], "empty", name)
    if "Gantry" in columns:
        return values
    return np.insert(values, 1, [_angle_in_name_deg(table, row) for row in rows], axis=1)


def _angle_in_name_deg(table: Table, row: Row) -> float:
    if match := _TIFF_ANGLE.search(_frame_name(row)):
        return float(match[1]) - TIFF_MINUS_KV_DEG
    raise table.refuse(row, "holds no gantry angle; use the logs that are named MarkerLocationsGA")


def _check_rays(path: Path, uv_mm: Floats, pixels: Floats) -> None:
    """Between markers the flex cancels, so their pixels must be their projections at one scale."""
    apart_mm, apart = np.diff(uv_mm, axis=1) * (1, -1), np.diff(pixels, axis=1)
    known = np.isfinite(apart_mm + apart).all(axis=2)
    apart_mm, apart = apart_mm[known], apart[known]
    if apart_mm.any():
        per_mm = np.vdot(apart, apart_mm) / np.vdot(apart_mm, apart_mm)
        if np.median(np.linalg.norm(apart - per_mm * apart_mm, axis=1)) > MAX_MISFIT_PIXELS:
            raise InputError(path, "its positions do not project to its pixels, so its angle is not the kV source's")


def _couch_mm(folder: Path, vendor: Vendor, shifts: int) -> Floats | None:
    """(shifts + 1, 3)"""
    path = next((path for path in folder.iterdir() if path.name.lower() == COUCH_FILE.lower()), None)
    if not shifts:
        return None
    if path is None:
        raise InputError(folder / COUCH_FILE, "is missing, but the run has logs from after a couch shift")
    names = ("VRT (cm)", "LNG (cm)", "LAT (cm)")
    table = Table(path, lambda cells: set(map(_key, names)) <= set(map(_key, cells)), f"header {', '.join(names)}")
    header, *rows = table.rows
    if len(rows) <= shifts:
        raise InputError(path, f"needs the first position and one for each of {shifts} shifts, but has {len(rows)}")
    keys = [_key(cell) for cell in header.cells]
    values = table.numbers(rows[: shifts + 1], {name: keys.index(_key(name)) for name in names}).tolist()
    couch_mm = np.array([to_room_mm(change(Readout(*values[0]), Readout(*now)), vendor) for now in values])
    for row, moved_mm in zip(rows, couch_mm, strict=False):
        if any(row.cells[len(keys) :]) or not (np.abs(moved_mm) <= MAX_SHIFT_MM).all():
            raise table.refuse(row, f"expected three positions in cm, within {MAX_SHIFT_MM / 10:g} of the first row's")
    return couch_mm
