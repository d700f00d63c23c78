"""The timeline of a record, joined across the records that a crash split its fraction into."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from kvtrack import events
from kvtrack.couch import Angles, Readout
from kvtrack.errors import InputError
from kvtrack.frame import Breathing
from kvtrack.record import Entry, Record
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Hold, Result, State
from kvtrack_tools.rehearsal.controller import TIMEOUT_S
from kvtrack_tools.reports.linked_records import Part, linked_parts
from kvtrack_tools.reports.timeline import ROW, UNKNOWN, Action, Rows, Shift, Timeline, row

SILENT_AFTER_S = 1.5 * TIMEOUT_S
"""The service ends a permit itself as the controller's time runs out, so a hold a moment later is no silence."""
RESTORING_S = 0.5
OPERATORS_ENDS = ("ended by the operator", "another plan was loaded")
READOUT_WORDS = {
    "start": "Starting couch position noted: {}",
    "corrected": "Starting couch position corrected to {}; the couch did not move",
    "moved": "New couch position typed: {}",
}


class RecordedTimeline(Timeline):
    started: datetime

    def __init__(self, path: Path) -> None:
        parts = linked_parts(path)
        first, header = parts[0]
        super().__init__(first.folder, first.folder.resolve().name, first.settings, first.plan)
        self.parts, self.started, self.software = parts, header.started, header.software
        self.simulated = any(part.header.run.simulated for part in parts)
        if first.header["format"] == 1:
            self.margin_mm = None
        self._keep(np.concatenate([self._read(part) for part in parts]))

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
        times_s, permit_s = [start_s], np.inf
        yield row(at_s=start_s, state=State.SEARCHING, faults=Fault.FRAMES_STOPPED)
        self._angles = Angles()
        for entry in part.record.entries():
            times_s.append(at_s := start_s + entry.at_s)
            self._note(entry, at_s, part)
            sends = isinstance(entry.event, events.Seen | events.Sampled | events.Interrupted | events.CouchShifted)
            if entry.withheld or not sends:
                continue
            if at_s > permit_s + SILENT_AFTER_S:
                yield row(at_s=permit_s + TIMEOUT_S)
            permit_s = at_s if entry.sent.hold is Hold.NONE else np.inf
            yield row(at_s=at_s, **_verdict(entry.sent), **_measurement(entry, start_s - part.header.began_s))
        self._read_notes(part.record, times_s)
        if self.ended is None or self.duration_s > permit_s + SILENT_AFTER_S:
            yield row(at_s=min(self.duration_s, permit_s + TIMEOUT_S))
        elif part is not self.parts[-1]:
            yield row(at_s=self.duration_s)

    def _note(self, entry: Entry, at_s: float, part: Part) -> None:
        event, linked = entry.event, part.header.continues is not None
        # Format 1 did not mark what it put back, but did so before anyone could type.
        restored = entry.restored or (linked and part.record.header["format"] == 1 and entry.at_s < RESTORING_S)
        words, angles = "", self._angles
        match event:
            case events.Seen(sightings) if sightings.exposure.couch:
                angles = Angles(*sightings.exposure.couch.rotation_deg)
            case events.Interrupted(fault):
                self.missed_deadlines += Fault.MISSED_DEADLINE in fault
                self.lost_frames += bool(fault & (Fault.UNREADABLE_FRAME | Fault.MISSING_ANGLE))
            case events.CouchShifted(_, turn_deg):
                words = "Couch turn entered" if any(turn_deg) else "Couch shift entered"
                angles = Angles(*np.add(angles, turn_deg).tolist())
            case events.MarkerExcluded(marker):
                words = f"Marker {marker + 1} excluded"
            case events.Relocked(pixels):
                clicked = ", ".join(str(marker + 1) for marker in sorted(pixels))
                words = f"Re-locked by pointing at marker {clicked}" if pixels else "Markers searched for afresh"
            case events.Restarted():
                told = "Fraction continued after a restart" if linked else "Plan loaded as the service started"
                self.actions.append(Action(at_s, told, by_operator=False))
            case events.Resumed():
                words = "Resumed"
        if words:
            self.actions.append(Action(at_s, f"Restored: {words.lower()}" if restored else words, not restored))
        if entry.shift_mm and any(entry.shift_mm):
            typed = isinstance(event, events.CouchShifted)
            self.shifts.append(Shift(at_s, entry.shift_mm, typed, angles.rtn_deg))
        if restored:
            self._angles = angles
        self._note_angles(at_s, angles)

    def _read_notes(self, record: Record, times_s: list[float]) -> None:
        """The lines that are not entries."""
        self.ended, self.duration_s, entries = None, times_s[-1], 0
        for _, fields in record.lines():
            match fields.get("type"):
                case "entry":
                    entries += 1
                case "gap":
                    self.dropped += int(fields["entries"])
                case "couch-readout":
                    readout = "VRT {:.2f}, LNG {:.2f}, LAT {:.2f} cm".format(*(fields[key] for key in Readout._fields))
                    if "at_s" in fields:
                        at_s, words = times_s[0] + fields["at_s"], READOUT_WORDS[fields["why"]].format(readout)
                    else:  # format 1
                        at_s = times_s[min(entries, len(times_s) - 1)]
                        words = f"Couch position noted, at this time or later: {readout}"
                    self.duration_s = max(at_s, self.duration_s)
                    self.actions.append(Action(at_s, words))
                case "end":
                    self.ended = str(fields["reason"])
                    self.duration_s = max(times_s[0] + fields["at_s"], self.duration_s)
                    self.actions.append(
                        Action(self.duration_s, f"Fraction closed: {self.ended}", self.ended in OPERATORS_ENDS)
                    )
        self.actions.sort(key=lambda action: action.at_s)


def _verdict(sent: Result) -> dict[str, Any]:
    belief = sent.belief
    return {
        "state": sent.state,
        "hold": sent.hold,
        "faults": sent.faults,
        "in_grace": sent.in_grace,
        "position_mm": belief.position_mm or UNKNOWN,
        "error95_mm": belief.error95_mm,
        "interval95_mm": belief.interval95_mm or UNKNOWN,
        "rotation_deg": belief.rotation_deg or UNKNOWN,
    }


def _measurement(entry: Entry, host_to_fraction_s: float) -> dict[str, Any]:
    fields: dict[str, Any]
    match entry.event:
        case events.Seen(sightings, arrived_s):
            exposure = sightings.exposure
            stamped_s, delay_s = exposure.time_s, exposure.delay_s
            fields = {
                "source": exposure.source,
                "acquisition": exposure.acquisition,
                "angle_deg": exposure.view.angle_deg,
                "markers_seen": np.isfinite(sightings.uv_mm[:, 0]).sum(),
                "breathing": sightings.breathing,
            }
        case events.Sampled(Breathing(stamped_s, value, delay_s), arrived_s):
            fields = {"source": "breathing", "breathing": value}
        case events.Sampled(_, arrived_s):
            fields, stamped_s, delay_s = {"source": "coast"}, arrived_s or 0.0, 0.0
        case _:
            return {}
    if arrived_s is None:
        raise ValueError("the service stamps every arrival")
    stamps = {"arrived_s": arrived_s - delay_s + host_to_fraction_s, "stamped_s": stamped_s}
    return fields | stamps | (entry.timing._asdict() if entry.timing else {})
