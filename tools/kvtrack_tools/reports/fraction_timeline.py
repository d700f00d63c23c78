"""A fraction as one table of what was sent, joined across the records that a crash split it into."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtrack import events
from kvtrack.belief import Belief
from kvtrack.couch import Readout
from kvtrack.errors import InputError
from kvtrack.geometry import Floats, Vector
from kvtrack.plan import PATIENT_SIGNS
from kvtrack.record import Entry, Record
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.safety.result import Hold, Result, State
from kvtrack_tools.rehearsal.controller import TIMEOUT_S
from kvtrack_tools.reports.linked_records import Part, linked_parts

Rows = NDArray[np.void]
Mask = NDArray[np.bool_]
ROW = np.dtype(
    [
        ("at_s", "f8"),
        ("state", "i1"),
        ("hold", "i1"),
        ("faults", "i8"),
        ("in_grace", "?"),
        ("position_mm", "f8", 3),
        ("error95_mm", "f8"),
        ("rotation_deg", "f8", 3),
        ("is_frame", "?"),
        ("arrived_s", "f8"),
        ("frame_time_s", "f8"),
        ("acquisition", "i8"),
        ("kv_angle_deg", "f8"),
        ("latency_ms", "f8"),
        ("find_ms", "f8"),
        ("update_ms", "f8"),
    ]
)
"""Vectors are in room axes. `at_s` and `arrived_s` count from the fraction's start, on the host's clock."""

_UNKNOWN = (np.nan,) * 3
_NO_FRAME = (False, np.nan, np.nan, 0, np.nan, *_UNKNOWN)
_WAITING = Result(None, State.SEARCHING, Fault.FRAMES_STOPPED, Hold.FAULT, Belief())
_SILENT = Result(None, State.LOST, NO_FAULT, Hold.FAULT, Belief())
"""A fault with no name stands for a service that sent nothing."""


class Shift(NamedTuple):
    at_s: float
    shift_mm: Vector
    typed: bool


class Action(NamedTuple):
    at_s: float
    words: str


class Timeline:
    def __init__(self, path: Path) -> None:
        self.parts = linked_parts(path)
        first, header = self.parts[0]
        self.name, self.plan, self.settings = first.folder.resolve().name, first.plan, first.settings
        self.started: datetime = header.started
        self.gate = self.settings.gate_for(self.plan)
        self.signs: Floats = np.array(PATIENT_SIGNS[self.plan.patient_position])
        """Room axes times these are the patient's left, superior and anterior."""
        self.simulated = any(part.header.run.simulated for part in self.parts)
        self.shifts: list[Shift] = []
        self.actions: list[Action] = []
        self.dropped = self.missed_deadlines = self.lost_frames = 0
        self.duration_s = 0.0
        self.ended: str | None = None
        """Why the last record was closed; None if it never was."""
        self.rows: Rows = np.concatenate([self._read(part) for part in self.parts])
        self.tracked: Mask = self.rows["is_frame"] & (self.rows["state"] == State.TRACKING)
        self.permitted: Mask = self.rows["hold"] == Hold.NONE
        self.lasts_s: Floats = np.diff(self.rows["at_s"], append=self.duration_s)

    def beyond_gate_mm(self, room_mm: Floats) -> Floats:
        """How far outside the tolerance each position lies on each axis; negative inside."""
        low, high = np.transpose(self.gate.tolerance_mm.ranges)
        return np.asarray(np.maximum(low - room_mm * self.signs, room_mm * self.signs - high))

    def _read(self, part: Part) -> Rows:
        start_s = max((part.header.started - self.started).total_seconds(), self.duration_s)
        try:
            rows = np.fromiter(self._rows(part, start_s), ROW)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise InputError(part.record.journal, "is damaged: a value is of the wrong kind") from None
        vouched_mm = rows["position_mm"][rows["state"] == State.TRACKING]
        if not (np.isfinite(self.duration_s + vouched_mm.sum()) and (np.diff(rows["at_s"]) >= 0).all()):
            raise InputError(part.record.journal, "is damaged: times are out of order, or a position is missing")
        return rows

    def _rows(self, part: Part, start_s: float) -> Iterator[tuple[Any, ...]]:
        times_s, permit_lapses_s = [start_s], np.inf
        yield _verdict(start_s, _WAITING) + _NO_FRAME
        for entry in part.record.entries():
            times_s.append(at_s := start_s + entry.at_s)
            self._note(entry, at_s, linked=part.header.continues is not None)
            if not isinstance(entry.event, events.Seen | events.Interrupted | events.CouchShifted):
                continue  # other commands send nothing
            if at_s > permit_lapses_s:
                yield _verdict(permit_lapses_s, _SILENT) + _NO_FRAME
            permit_lapses_s = at_s + TIMEOUT_S if entry.sent.hold is Hold.NONE else np.inf
            yield _verdict(at_s, entry.sent) + _frame(entry, start_s - part.header.began_s)
        self._read_notes(part.record, times_s)
        if self.ended is None or self.duration_s > permit_lapses_s:
            yield _verdict(min(self.duration_s, permit_lapses_s), _SILENT) + _NO_FRAME

    def _note(self, entry: Entry, at_s: float, linked: bool) -> None:
        if entry.shift_mm:
            self.shifts.append(Shift(at_s, entry.shift_mm, isinstance(entry.event, events.CouchShifted)))
        words = ""
        match entry.event:
            case events.Interrupted(fault):
                self.missed_deadlines += Fault.MISSED_DEADLINE in fault
                self.lost_frames += bool(fault & (Fault.UNREADABLE_FRAME | Fault.MISSING_ANGLE))
            case events.CouchShifted():
                words = "Couch shift entered"
            case events.MarkerExcluded(marker):
                words = f"Marker {marker + 1} excluded"
            case events.Relocked(pixels):
                clicked = ", ".join(str(marker + 1) for marker in sorted(pixels))
                words = f"Re-locked by pointing at marker {clicked}" if pixels else "Markers searched for afresh"
            case events.Restarted():
                words = "Fraction continued after a restart" if linked else "Plan loaded as the service started"
            case events.Resumed():
                words = "Resumed"
        if words:
            self.actions.append(Action(at_s, words))

    def _read_notes(self, record: Record, times_s: list[float]) -> None:
        """The lines that are not entries. One with no time of its own takes that of the entry before it."""
        self.ended, self.duration_s, entries = None, times_s[-1], 0
        for _, fields in record.lines():
            match fields.get("type"):
                case "entry":
                    entries += 1
                case "gap":
                    self.dropped += int(fields["entries"])
                case "couch-readout":
                    readout = (fields[name] for name in Readout._fields)
                    words = "Couch position noted: VRT {:.2f}, LNG {:.2f}, LAT {:.2f} cm".format(*readout)
                    self.actions.append(Action(times_s[min(entries, len(times_s) - 1)], words))
                case "end":
                    self.ended = str(fields["reason"])
                    self.duration_s = max(times_s[0] + fields["at_s"], self.duration_s)
                    self.actions.append(Action(self.duration_s, f"Fraction closed: {self.ended}"))
        self.actions.sort(key=lambda action: action.at_s)


def _verdict(at_s: float, sent: Result) -> tuple[Any, ...]:
    estimate = sent.belief
    position, rotation = estimate.position_mm or _UNKNOWN, estimate.rotation_deg or _UNKNOWN
    return at_s, sent.state, sent.hold, sent.faults, sent.in_grace, position, estimate.error95_mm, rotation


def _frame(entry: Entry, host_to_fraction_s: float) -> tuple[Any, ...]:
    if not isinstance(entry.event, events.Seen):
        return _NO_FRAME
    exposure, arrived_s = entry.event.sightings.exposure, entry.event.arrived_s
    if arrived_s is None:
        raise ValueError("the service stamps every frame's arrival")
    stamps = arrived_s + host_to_fraction_s, exposure.time_s, exposure.acquisition
    return True, *stamps, exposure.view.angle_deg, *(entry.timing or _UNKNOWN)
