"""What goes into one fraction's record, and finding the record that a crash cut short."""

import contextlib
import io
import os
import secrets
import time
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import structlog

from kvtrack import record, tables
from kvtrack.config import CoreSettings, SiteConfig
from kvtrack.couch import Readout
from kvtrack.errors import InputError, without_patient_id
from kvtrack.events import MarkerExcluded, Seen
from kvtrack.frame import Frame
from kvtrack.geometry import Vector
from kvtrack.plan import Plan
from kvtrack.ports import Run
from kvtrack.service.logs import describe
from kvtrack.service.recorder import Append, Appends, Recorder

SOFTWARE = version("kvtrack")
_ENDED = "ended"
_TAIL_BYTES = 256

log = structlog.get_logger()


class Unfinished(NamedTuple):
    """A fraction that a crash cut short, with what the operator had entered."""

    name: str
    plan: Plan
    shifts_mm: list[Vector]
    readout: Readout | None
    excluded: list[int]
    stopped_at: float
    """Unix time."""


class Journal:
    def __init__(
        self, recorder: Recorder, site: SiteConfig, run: Run, plan: Plan, continues: Unfinished | None
    ) -> None:
        started = datetime.now().astimezone()
        self.name = f"{started:%Y-%m-%d_%H%M%S}_{secrets.token_hex(3)}"
        self._folder = site.record.directory / self.name
        self._recorder, self._keeps_frames = recorder, site.record.frames
        self._marker_count = len(plan.markers)
        self._frames = self._dropped = 0
        self.began_s = time.monotonic()
        core = set(CoreSettings.model_fields)
        self._header: dict[str, Any] | None = {
            "format": record.FORMAT,
            "software": SOFTWARE,
            "started": started.isoformat(),
            "began_s": self.began_s,
            "run": run._asdict(),
            "settings": site.model_dump(mode="json", include=core),
            "site": _masked(site.model_dump(mode="json", exclude=core)),
            "plan": plan.model_dump(mode="json"),
            "continues": continues and {"record": continues.name, "shifts_mm": continues.shifts_mm},
        }
        self._offer(tuple)

    @property
    def dropping(self) -> bool:
        return self._dropped > 0

    def add(self, entry: record.Entry, frame: Frame | None = None) -> None:
        if frame and self._keeps_frames:
            self._frames += 1
            entry = entry._replace(pixels=(f"frames/{self._frames:06}.npy", int(frame.full_scale)))
            self._offer(partial(self._entry_appends, entry, frame), frame.pixels.nbytes)
        else:
            self._offer(partial(self._entry_appends, entry, None))

    def note_readout(self, readout: Readout) -> None:
        self._offer(lambda: [self._line("couch-readout", readout._asdict())])

    def end(self, reason: str) -> None:
        end = self._line("end", {"at_s": round(time.monotonic() - self.began_s, 4), "reason": reason})
        ends = [Append(self._folder / name, b"", last=True) for name in ("sightings.csv", "positions.csv")]
        self._offer(lambda: [*ends, end._replace(last=True)])

    def _offer(self, appends: Appends, held_bytes: int = 0) -> None:
        """The header, and a note of what was dropped, go with the first entry that the recorder has room for."""
        header, dropped = self._header, self._dropped
        if self._recorder.offer(lambda: [*self._preamble(header, dropped), *appends()], held_bytes):
            self._header, self._dropped = None, 0
        else:
            self._dropped += 1

    def _preamble(self, header: dict[str, Any] | None, dropped: int) -> Iterator[Append]:
        if header:
            yield self._line("header", header)
            yield self._row("sightings.csv", tables.sighting_columns(self._marker_count))
            yield self._row("positions.csv", list(tables.POSITION_COLUMNS))
        if dropped:
            yield self._line("gap", {"entries": dropped})

    def _entry_appends(self, entry: record.Entry, frame: Frame | None) -> Iterator[Append]:
        if frame and entry.pixels:
            stored = io.BytesIO()
            fits_16_bits = 0 <= frame.pixels.min() <= frame.pixels.max() < 1 << 16
            np.save(stored, frame.pixels.astype(np.uint16) if fits_16_bits else frame.pixels)
            yield Append(self._folder / entry.pixels[0], stored.getvalue(), last=True)
        yield Append(self._folder / record.JOURNAL, record.entry_line(entry))
        if isinstance(entry.event, Seen):
            yield self._row("sightings.csv", tables.sighting_row(entry.event.sightings, self._marker_count))
            yield self._row("positions.csv", tables.position_row(entry.sent))

    def _line(self, kind: str, fields: dict[str, Any]) -> Append:
        return Append(self._folder / record.JOURNAL, record.line(kind, fields))

    def _row(self, name: str, cells: list[str]) -> Append:
        return Append(self._folder / name, tables.csv_bytes([cells]))


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _masked(inner) for key, inner in value.items()}
    return without_patient_id(value) if isinstance(value, str) else value


def find_unfinished(directory: Path, expiry_s: float) -> Unfinished | None:
    """The latest fraction, if it has no end and is recent enough for its patient to be on the couch still."""
    journals = [(path.stat().st_mtime, path) for path in directory.glob(f"*/{record.JOURNAL}")]
    stopped_at, path = max(journals, default=(0.0, directory))
    try:
        if time.time() - stopped_at <= expiry_s and not _has_end(path):
            return _unfinished(record.Record(path), stopped_at)
    except InputError as error:
        log.warning("the last record cannot be continued", cause=str(error))
    except (OSError, KeyError, TypeError, ValueError) as error:
        log.warning("the last record cannot be continued", **describe(error))
    return None


def mark_ended(folder: Path) -> None:
    """For an interrupted fraction. A file of its own, because the journal may stop in the middle of a line."""
    with contextlib.suppress(FileNotFoundError):  # a record that was removed is not offered again either
        (folder / _ENDED).touch(0o640)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _has_end(path: Path) -> bool:
    if path.with_name(_ENDED).exists():
        return True
    with path.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        return b'\n{"type":"end"' in file.read()


def _unfinished(opened: record.Record, stopped_at: float) -> Unfinished:
    shifts_mm = [(x, y, z) for x, y, z in (opened.header.get("continues") or {}).get("shifts_mm", [])]
    excluded = []
    for entry in opened.entries():
        if entry.shift_mm:
            shifts_mm.append(entry.shift_mm)
        if isinstance(entry.event, MarkerExcluded):
            excluded.append(entry.event.marker)
    readouts = [fields for _, fields in opened.lines() if fields.get("type") == "couch-readout"]
    readout = Readout(*(readouts[-1][name] for name in Readout._fields)) if readouts else None
    return Unfinished(opened.folder.name, opened.plan, shifts_mm, readout, excluded, stopped_at)
