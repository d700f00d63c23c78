"""The timeline of a positions.csv that `track` or `infer` wrote."""

import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, get_args

import numpy as np

from kvtrack.couch import Angles
from kvtrack.errors import InputError
from kvtrack.frame import Source
from kvtrack.geometry import Floats
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Hold, State
from kvtrack.tables import AXES, COUCH_COLUMNS
from kvtrack_drivers.tables.table import Table
from kvtrack_tools.rehearsal.controller import TIMEOUT_S
from kvtrack_tools.reports.one_clock import one_clock
from kvtrack_tools.reports.run_file import POSITIONS, read_run_file
from kvtrack_tools.reports.timeline import ROW, Rows, Shift, Timeline, row

COUCH_JITTER_MM = 0.25
MAX_POSITION_MM = 10_000
MAX_DAYS = 7
_REQUIRED = ("time_s", "state", "beam_hold", *(f"{axis}_mm" for axis in AXES))


class OfflineTimeline(Timeline):
    def __init__(self, path: Path) -> None:
        run = read_run_file(path)
        name = path.name.removesuffix(POSITIONS).rstrip(".") or "fraction"
        super().__init__(path, name, run.settings, run.plan)
        self.gate = self.gate.model_copy(update={"resume": "automatic"})
        self.software, self.ended = run.software, "the end of the table"
        table = _Positions(path)
        rows = table.rows()
        out_of_turn = rows["faults"] & Fault.TIME_BACKWARDS != 0
        rows["at_s"], self.unknown_pauses_s = one_clock(np.where(out_of_turn, np.nan, rows["stamped_s"]))
        if not rows["at_s"][-1] < MAX_DAYS * 86400:
            raise InputError(path, f"spans more than {MAX_DAYS} days; times must be in seconds")
        self.lost_frames = int((rows["source"] == "").sum())
        rows["arrived_s"] = rows["stamped_s"] = rows["at_s"]
        self.shifts = _shifts(rows["at_s"], table.vectors("couch_{}_mm"))
        for at_s, angles in zip(rows["at_s"].tolist(), table.numbers(*COUCH_COLUMNS[3:]).tolist(), strict=True):
            self._note_angles(at_s, Angles(*angles))  # NaN is no turn
        steps_s = np.diff(rows["at_s"])
        self.duration_s = float(rows["at_s"][-1] + min(steps_s[-1] if len(steps_s) else 0, TIMEOUT_S) + 1e-3)
        self._keep(_with_silences(rows))


class _Positions:
    """A column that an older version did not write reads as empty."""

    def __init__(self, path: Path) -> None:
        self._table = Table(path, lambda cells: "time_s" in cells, "header row of a positions table")
        header, *self._lines = self._table.rows
        self._names = header.cells
        if missing := [name for name in _REQUIRED if name not in self._names]:
            raise self._table.refuse(header, f"not a table of positions: it has no column {', '.join(missing)}")
        if not self._lines:
            raise self._table.refuse(header, "no rows follow the header")
        if self._lines[-1].line == self._table.unfinished_line and len(self._lines[-1].cells) < len(self._names):
            raise self._table.refuse(self._lines[-1], "the file is cut short")

    def rows(self) -> Rows:
        rows = np.repeat(np.array([row()], ROW), len(self._lines))
        names = ("time_s", "kv_angle_deg", "mv_angle_deg", "error95_mm", "markers_seen", "breathing", "in_grace")
        rows["stamped_s"], kv_deg, mv_deg, *others, in_grace = self.numbers(*names).T
        rows["error95_mm"], rows["markers_seen"], rows["breathing"] = others
        rows["in_grace"] = in_grace == 1
        rows["position_mm"], rows["interval95_mm"] = self.vectors("{}_mm"), self.vectors("{}95_mm")
        rows["rotation_deg"] = self.vectors("about_{}_deg")
        rows["state"] = self._words("state", lambda word: State[word.upper()])
        rows["faults"] = self._words("fault", lambda words: sum({Fault[name.upper()] for name in words.split()}))
        sources = {"": "kv"} | {source: source for source in get_args(Source)}
        rows["source"] = np.where(np.isfinite(rows["stamped_s"]), self._words("source", sources.__getitem__), "")
        rows["angle_deg"] = np.select([rows["source"] == "kv", rows["source"] == "mv"], [kv_deg, mv_deg], np.nan)
        held = self._words("beam_hold", {"0": False, "1": True}.__getitem__)
        cause = self._words("hold_cause", lambda word: Hold[word.upper() or "NOT_TRACKING"])
        rows["hold"] = np.where(held, np.where(rows["faults"], Hold.FAULT, cause), Hold.NONE)
        unplaced = (rows["state"] == State.TRACKING) & ~(np.abs(rows["position_mm"]) < MAX_POSITION_MM).all(axis=1)
        for k in np.flatnonzero(unplaced)[:1]:
            raise self._table.refuse(self._lines[k], "tracking, but with no possible position")
        return rows

    def vectors(self, pattern: str) -> Floats:
        return self.numbers(*map(pattern.format, AXES))

    def _column(self, name: str) -> int:
        return self._names.index(name) if name in self._names else len(self._names)

    def numbers(self, *names: str) -> Floats:
        return self._table.numbers(self._lines, {name: self._column(name) for name in names})

    def _words(self, name: str, meaning: Callable[[str], Any]) -> list[Any]:
        column, meaning, values = self._column(name), cache(meaning), []
        for line in self._lines:
            try:
                values.append(meaning("".join(line.cells[column : column + 1])))
            except KeyError:
                raise self._table.refuse(line, "not a value that this version of kvtrack writes", name) from None
        return values


def _shifts(at_s: Floats, couch_mm: Floats) -> list[Shift]:
    known = np.isfinite(couch_mm).all(axis=1)
    shifts, before_mm = [], couch_mm[known][:1].ravel()
    for time_s, now_mm in zip(at_s[known].tolist(), couch_mm[known], strict=True):
        if math.dist(now_mm, before_mm) > COUCH_JITTER_MM:
            shifts.append(Shift(time_s, tuple((now_mm - before_mm).tolist()), typed=False))
            before_mm = now_mm
    return shifts


def _with_silences(rows: Rows) -> Rows:
    """The table has no row for a time without frames, in which the service would have held the beam."""
    gaps = np.flatnonzero(np.diff(rows["at_s"]) > TIMEOUT_S + 1e-6)
    silences = [row(at_s=at_s + TIMEOUT_S, faults=Fault.FRAMES_STOPPED) for at_s in rows["at_s"][gaps]]
    return np.insert(rows, gaps + 1, np.array(silences, ROW))
