"""A record's measurements as the offline commands take them: on one clock, with the couch's position in each frame."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar, overload

import numpy as np

from kvtrack.errors import InputError
from kvtrack.events import CouchShifted, Interrupted, Sampled, Seen
from kvtrack.frame import Breathing, Couch, Frame, LostFrame, Sightings, Tick
from kvtrack.geometry import Floats
from kvtrack.record import JOURNAL, Entry, Record
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Result
from kvtrack_drivers.tables.sightings_file import TableRow

Item = TypeVar("Item")
NO_FRAMES = "the record kept no frames; set `frames: true` under `record` in the site file to keep them"
_LOST = Fault.UNREADABLE_FRAME | Fault.MISSING_ANGLE


class Lazy(Sequence[Item], Generic[Item]):
    """Loads an item each time that it is asked for, so that a scan need not fit in memory."""

    def __init__(self, keys: Sequence[Any], load: Callable[[Any], Item]) -> None:
        self._keys, self._load = keys, load

    def __len__(self) -> int:
        return len(self._keys)

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> "Lazy[Item]": ...
    def __getitem__(self, index: int | slice) -> "Item | Lazy[Item]":
        return Lazy(self._keys[index], self._load) if isinstance(index, slice) else self._load(self._keys[index])


def record_at(path: Path) -> Record | None:
    """`path` is a record's folder, its journal or its frames."""
    folder = path.parent if path.name in (JOURNAL, "frames") else path
    return Record(folder) if (folder / JOURNAL).is_file() else None


def stored_frames(record: Record) -> tuple[Sequence[Frame | TableRow], int]:
    """With the breathing samples between them, and how many are frames. A frame that was not stored counts as lost."""
    entries = list(record.entries())
    if not any(entry.pixels for entry in entries):
        raise InputError(record.folder, NO_FRAMES)

    def load(pair: tuple[Entry, TableRow]) -> Frame | TableRow:
        entry, one = pair
        if not isinstance(one, Sightings):
            return one
        if frame := record.frame(entry):
            return replace(frame, exposure=one.exposure)
        return LostFrame(Fault.UNREADABLE_FRAME, "it was not stored", one.exposure.name, one.exposure.source)

    pairs = [pair for pair in measurements(entries) if not isinstance(pair[1], Tick)]
    return Lazy(pairs, load), sum(not isinstance(one, Breathing) for _, one in pairs)


def measurements(entries: Sequence[Entry]) -> Iterator[tuple[Entry, TableRow | Tick]]:
    """The clock is the kV imager's, carried on across restarts. Other sources are set against it by their arrival."""
    kv = (entry.event for entry in entries if isinstance(entry.event, Seen))
    first = next((event for event in kv if event.sightings.exposure.source == "kv"), None)
    last = first.sightings.exposure if first else None
    from_host_s = last.time_s + last.delay_s - (first.arrived_s or 0.0) if first and last else 0.0
    from_stamp_s = 0.0
    typed = np.zeros((2, 3)) if any(isinstance(entry.event, CouchShifted) for entry in entries) else None
    for entry in entries:
        match entry.event:
            case Seen(sightings, arrived_s):
                exposure = sightings.exposure
                time_s = (arrived_s or 0.0) - exposure.delay_s + from_host_s
                if exposure.source == "kv" and last:
                    if exposure.acquisition != last.acquisition and exposure.time_s <= last.time_s:
                        from_stamp_s = time_s - exposure.time_s
                    by_host_s, time_s = time_s, exposure.time_s + from_stamp_s
                    if Fault.TIME_BACKWARDS not in entry.result.faults:
                        from_host_s, last = from_host_s + time_s - by_host_s, exposure
                exposure = exposure._replace(time_s=time_s, delay_s=0.0, couch=_couch(exposure.couch, typed))
                yield entry, replace(sightings, exposure=exposure)
            case Sampled(Breathing(_, value, delay_s), arrived_s):
                yield entry, Breathing((arrived_s or 0.0) - delay_s + from_host_s, value)
            case Sampled(_, arrived_s):
                yield entry, Tick((arrived_s or 0.0) + from_host_s)
            case Interrupted(fault) if fault & _LOST:
                yield entry, LostFrame(fault, "it was lost live")
            case CouchShifted(shift_mm, turn_deg) if typed is not None:
                typed += shift_mm, turn_deg


def _couch(read: Couch | None, typed: Floats | None) -> Couch | None:
    """What the operator typed stands in for a read-out that the frames lack."""
    if typed is None or (read and read.position_mm):
        return read
    position_mm, rotation_deg = map(tuple, typed.tolist())
    return Couch(position_mm, read.rotation_deg if read else rotation_deg, in_room_axes=True)


def as_measured(entries: Sequence[Entry]) -> tuple[list[TableRow | Tick], list[Result]]:
    """Each measurement and the verdict that was sent on it, as an offline run would give them."""
    seen, results = [], []
    for entry, one in measurements(entries):
        seen.append(one)
        result = replace(entry.sent, exposure=None, time_s=None)
        results.append(result if isinstance(one, LostFrame) else result.answering(one))
    return seen, results
