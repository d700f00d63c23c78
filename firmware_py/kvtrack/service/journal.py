"""What goes into one fraction's record."""

import io
import secrets
import time
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from kvtrack import record, tables
from kvtrack.config import CoreSettings, SiteConfig
from kvtrack.events import Sampled, Seen
from kvtrack.frame import Breathing, Frame
from kvtrack.plan import Plan
from kvtrack.ports import Clock, Run
from kvtrack.service.recorder import Append, Appends, Recorder
from kvtrack.service.setup import Setup, Why
from kvtrack.service.unfinished import Unfinished

SOFTWARE = version("kvtrack")


class Journal:
    def __init__(
        self,
        recorder: Recorder,
        site: SiteConfig,
        run: Run,
        plan: Plan,
        continues: Unfinished | None,
        clock: Clock = time.monotonic,
    ) -> None:
        started = datetime.now().astimezone()
        self.name = f"{started:%Y-%m-%d_%H%M%S}_{secrets.token_hex(3)}"
        self._folder = site.record.directory / self.name
        self._recorder, self._keeps_frames = recorder, site.record.frames
        self._marker_count = len(plan.markers)
        self._frames = self._dropped = 0
        self.clock, self.began_s, self._latest_s = clock, clock(), 0.0
        core, setup = set(CoreSettings.model_fields), continues.setup if continues else Setup()
        self.header: dict[str, Any] = {
            "format": record.FORMAT,
            "software": SOFTWARE,
            "started": started.isoformat(),
            "began_s": self.began_s,
            "run": run._asdict(),
            "settings": site.model_dump(mode="json", include=core),
            "site": site.model_dump(mode="json", exclude=core),
            "plan": plan.model_dump(mode="json"),
            "continues": continues
            and {"record": continues.name, "shifts_mm": [setup.shifted_mm] * any(setup.shifted_mm)},
            "setup": setup.model_dump(mode="json"),
        }

    async def open(self) -> None:
        """Returns once the header is on the disk, or raises `OSError` and leaves nothing."""
        await self._recorder.store(self._line("header", self.header))
        columns = {
            "sightings.csv": tables.sighting_columns(self._marker_count),
            "positions.csv": tables.POSITION_COLUMNS,
        }
        self._offer(lambda: [self._row(name, list(cells)) for name, cells in columns.items()])

    async def store_command(self, name: str, setup: Setup, why: Why | None = None) -> None:
        """Likewise for a command that is about to be carried out. `why` is a couch entry's."""
        at_s = self._now_s()
        line = self._line("command", {"at_s": at_s, "command": name, "setup": setup.model_dump(mode="json")})
        if why and setup.readout:
            readout = {"at_s": at_s, "why": why, **setup.readout._asdict(), **setup.angles._asdict()}
            line = line._replace(content=line.content + record.line("couch-readout", readout))
        await self._recorder.store(line)

    @property
    def dropping(self) -> bool:
        return self._dropped > 0

    @property
    def dropping_frames(self) -> bool:
        return self._recorder.dropping_frames

    def add(self, entry: record.Entry, frame: Frame | None = None) -> None:
        # A hold can go out before the answer to an earlier event is back from the worker.
        self._latest_s = max(self._latest_s, entry.at_s)
        entry = entry._replace(at_s=self._latest_s)
        if frame and self._keeps_frames:
            self._frames += 1
            name = f"frames/{self._frames:06}.npy"
            if self._recorder.offer_frame(self._folder / name, partial(_npy, frame), frame.pixels.nbytes):
                entry = entry._replace(pixels=(name, int(frame.full_scale)))
        self._offer(partial(self._entry_appends, entry))

    def end(self, reason: str) -> None:
        end = self._line("end", {"at_s": self._now_s(), "reason": reason})
        ends = [Append(self._folder / name, b"", last=True) for name in ("sightings.csv", "positions.csv")]
        self._offer(lambda: [*ends, end._replace(last=True)])

    def _now_s(self) -> float:
        return round(self.clock() - self.began_s, 4)

    def _offer(self, appends: Appends) -> None:
        """A note of what was dropped goes with the first entry that the recorder has room for."""
        gap = [self._line("gap", {"entries": self._dropped})] if self._dropped else []
        self._dropped = 0 if self._recorder.offer(lambda: [*gap, *appends()]) else self._dropped + 1

    def _entry_appends(self, entry: record.Entry) -> Iterator[Append]:
        yield Append(self._folder / record.JOURNAL, record.entry_line(entry))
        match entry.event:
            case Seen(measured) | Sampled(Breathing() as measured):
                yield self._row("sightings.csv", tables.sighting_row(measured, self._marker_count))
        if isinstance(entry.event, Seen | Sampled) and not entry.withheld:
            yield self._row("positions.csv", tables.position_row(entry.sent))

    def _line(self, kind: str, fields: dict[str, Any]) -> Append:
        return Append(self._folder / record.JOURNAL, record.line(kind, fields))

    def _row(self, name: str, cells: list[str]) -> Append:
        return Append(self._folder / name, tables.csv_bytes([cells]))


def _npy(frame: Frame) -> bytes:
    stored = io.BytesIO()
    fits_16_bits = 0 <= frame.pixels.min() <= frame.pixels.max() < 1 << 16
    np.save(stored, frame.pixels.astype(np.uint16) if fits_16_bits else frame.pixels)
    return stored.getvalue()
