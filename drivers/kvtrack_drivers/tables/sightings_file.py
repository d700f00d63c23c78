"""A table of sightings: for each frame its time and geometry, and each marker's place on the panel."""

import re
from pathlib import Path

import numpy as np

from kvtrack.frame import Exposure, Sightings
from kvtrack.geometry import Floats, View
from kvtrack.plan import MAX_MARKERS
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack_drivers.tables.table import Row, Table

_FRAME_COLUMNS = ("time_s", "kv_angle_deg", "sad_mm", "sdd_mm")
_MARKER_COLUMN = re.compile(r"[uv](\d{1,3})(?:mm|cm|px)?|score(\d{1,3})")
_RANGES = {"kv_angle_deg": (-36000, 36000), "sad_mm": (500, 2000), "sdd_mm": (600, 3000)}
_MAX_PANEL_MM = 1000


def read_sightings(path: Path) -> list[Sightings]:
    """One for each row. A row with no angle has the fault MISSING_ANGLE, and NaN for what it lacks."""
    table = Table(path, _is_header, f"header row with {', '.join(_FRAME_COLUMNS)}")
    header, *rows = table.rows
    keys = [_key(cell) for cell in header.cells]
    # Joined files repeat their header.
    rows = [row for row in rows if row.cells != header.cells and not _is_units(row.cells)]
    _check_shape(table, rows, width=1 + max(k for k, key in enumerate(keys) if key))
    markers = range(1, _marker_count(keys) + 1)
    if len(markers) > MAX_MARKERS:
        raise table.refuse(header, f"more than {MAX_MARKERS} markers")
    required = [*_FRAME_COLUMNS, *(f"{axis}{k}_mm" for k in markers for axis in "uv")]
    names = [*required, *(f"score{k}" for k in markers), "acquisition"]
    values = table.numbers(rows, {name: _column(table, keys, name, optional=name not in required) for name in names})
    _check_ranges(table, rows, values, names)
    frames, uv_mm, extras = np.split(values, [len(_FRAME_COLUMNS), len(required)], axis=1)
    uv_mm = uv_mm.reshape(len(rows), -1, 2)
    _check_complete(table, rows, frames, uv_mm)
    scores = np.where(np.isnan(uv_mm[..., 0]), np.nan, extras[:, :-1])
    acquisitions = np.nan_to_num(extras[:, -1]).tolist()
    file_column = _column(table, keys, "file", optional=True)

    sightings = []
    for k, (time_s, angle_deg, sad_mm, sdd_mm) in enumerate(frames.tolist()):
        name = "".join(rows[k].cells[file_column : file_column + 1])
        exposure = Exposure(time_s, View(angle_deg, sad_mm, sdd_mm), int(acquisitions[k]), name=name)
        faults = Fault.MISSING_ANGLE if np.isnan(angle_deg) else NO_FAULT
        sightings.append(Sightings(exposure, uv_mm[k].copy(), scores[k].copy(), faults))
    return sightings


def _key(name: str) -> str:
    """`Time (s)`, `TIME_S` and `time s` are the same column."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _is_header(cells: list[str]) -> bool:
    return len({_key(name) for name in _FRAME_COLUMNS} & {_key(cell) for cell in cells}) >= 2


def _is_units(cells: list[str]) -> bool:
    return "mm" in "".join(cells) and all(_key(cell) in ("", "s", "deg", "degrees", "mm") for cell in cells)


def _check_shape(table: Table, rows: list[Row], width: int) -> None:
    if not rows:
        raise table.refuse(table.rows[0], "no rows follow the header")
    for row in rows:
        if any(row.cells[width:]):
            raise table.refuse(row, "more cells than the header has names; is a decimal comma splitting numbers?")
    if rows[-1].line == table.unfinished_line and len(rows[-1].cells) < width:
        raise table.refuse(rows[-1], "the file is cut short")


def _marker_count(keys: list[str]) -> int:
    return max((int(match[1] or match[2]) for key in keys if (match := _MARKER_COLUMN.fullmatch(key))), default=1)


def _column(table: Table, keys: list[str], name: str, optional: bool) -> int:
    """An optional column that is absent gets a place past every row's end, where cells read as empty."""
    count = keys.count(_key(name))
    if count > 1 or not (count or optional):
        raise table.refuse(table.rows[0], f"{'more than one column' if count else 'no column'} is named {name}")
    return keys.index(_key(name)) if count else len(keys)


def _check_ranges(table: Table, rows: list[Row], values: Floats, names: list[str]) -> None:
    for name, column in zip(names, values.T, strict=True):
        low, high = _RANGES.get(name, (-np.inf, np.inf))
        if name[0] in "uv":
            low, high = -_MAX_PANEL_MM, _MAX_PANEL_MM
        elif name.startswith("score"):
            low, high = -1.001, 1.001
        for k in np.flatnonzero((column < low) | (column > high))[:1]:
            raise table.refuse(rows[k], f"{column[k]:g} is outside {low:.0f} to {high:.0f}", name)


def _check_complete(table: Table, rows: list[Row], frames: Floats, uv_mm: Floats) -> None:
    has_angle = ~np.isnan(frames[:, 1])
    for k, column in np.argwhere(np.isnan(frames) & has_angle[:, None])[:1]:
        raise table.refuse(rows[k], "empty", _FRAME_COLUMNS[column])
    for k in np.flatnonzero(frames[:, 3] <= frames[:, 2])[:1]:
        raise table.refuse(rows[k], "must be more than sad_mm", "sdd_mm")
    for k, marker in np.argwhere(np.isnan(uv_mm[..., 0]) != np.isnan(uv_mm[..., 1]))[:1]:
        raise table.refuse(rows[k], f"only one of u{marker + 1}_mm and v{marker + 1}_mm is given")
