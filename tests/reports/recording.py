"""Records made unpaced: exact sightings through the real pipeline into the real journal, on a clock of the test's."""

import asyncio
import json
from datetime import timedelta
from pathlib import Path

import numpy as np

from kvtrack.config import SiteConfig
from kvtrack.events import Interrupted, Resumed, Sampled, Seen
from kvtrack.frame import Breathing, Exposure, Sightings, Tick
from kvtrack.geometry import View, project
from kvtrack.pipeline import Pipeline
from kvtrack.ports import Run
from kvtrack.record import JOURNAL, Entry, Record, Timing, line
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.safety.result import Hold
from kvtrack.service.journal import Journal
from kvtrack.service.setup import Setup
from kvtrack_drivers.simulator.settings import three_seeds
from kvtrack_tools.reports.linked_records import Header

RATE_HZ = 5
LATENCY_S = 0.002


class Recording:
    def __init__(self, directory, *, simulated=False, continues=None, later_s=0, **plan):
        self.plan = type(three_seeds()).model_validate(three_seeds().model_dump() | plan)
        site = SiteConfig(mode="phantom", imager={}, outputs=[{}], record={"directory": Path(directory)})
        self._pipeline, self._lines, self.now_s = Pipeline(site, self.plan), [], 0.0
        self.journal = Journal(
            self, site, Run(1, "phantom", "elekta", simulated, 0.0), self.plan, continues, lambda: self.now_s
        )
        asyncio.run(self.journal.open())
        self.folder = Path(directory) / self.journal.name
        header = json.loads(self._lines[0])
        self.started = Header.model_validate(header).started + timedelta(seconds=later_s)
        self._lines[0] = line("header", header | {"started": self.started.isoformat()})
        self._acquisition = 0
        self._noise = np.random.default_rng(1)

    async def store(self, append):
        self._lines.append(append.content)

    def note_readout(self, readout, why):
        asyncio.run(self.journal.store_command("couch", Setup(readout=readout), why))

    def offer(self, appends):
        self._lines += [append.content for append in appends() if append.path.name == JOURNAL]
        return True

    def do(self, event, timing=None, overruled=NO_FAULT, **more):
        result = self._pipeline.update(event)
        self.journal.add(Entry(self.now_s, event, result, overruled, timing, self._pipeline.take_shift(), **more))
        return result

    def arc(
        self,
        seconds,
        position_mm=lambda _: (0, 0, 0),
        *,
        delay_s=0.0,
        deg_per_s=6.0,
        from_deg=0.0,
        faults=lambda _: NO_FAULT,
        flex_mm=lambda _: 0,
    ):
        """One acquisition, whose own clock starts at 0. The operator resumes when asked to."""
        start_s, self._acquisition = self.now_s, self._acquisition + 1
        for within_s in np.arange(round(seconds * RATE_HZ)) / RATE_HZ:
            arrived_s = start_s + within_s
            view = View((from_deg + deg_per_s * arrived_s) % 360, 1000.0, 1500.0)
            markers_mm = self.plan.positions_mm + position_mm(arrived_s - delay_s)
            uv_mm = np.column_stack(project(*markers_mm.T, view)) + self._noise.normal(0, 0.1, (3, 2))
            uv_mm += flex_mm(view.angle_deg)
            seen = Sightings(Exposure(within_s, view, self._acquisition), uv_mm, np.ones(3), faults(arrived_s))
            self.now_s = arrived_s + LATENCY_S
            result = self.do(Seen(seen, self.journal.began_s + arrived_s), Timing(1000 * LATENCY_S, 1.5))
            if result.hold is Hold.AWAITING_RESUME:
                self.do(Resumed())
        self.now_s = start_s + seconds
        return self

    def sparse(self, seconds, position_mm, *, kv_s=3.0, mv=False, closed=False, breathing=None, deg_per_s=6.0):
        """A measurement every 100 ms: a kV frame when due, else an MV frame, a breathing sample or a tick.

        Each source has a clock of its own. A leaf always hides one marker, or with `closed` all.
        """
        start_s, self._acquisition = self.now_s, self._acquisition + 1
        for step in range(round(10 * seconds)):
            at_s = start_s + step / 10
            is_kv = step % round(10 * kv_s) == 0
            if is_kv or mv:
                view = View((deg_per_s * at_s + 90 * (not is_kv)) % 360, 1000.0, 1500.0)
                uv_mm = np.column_stack(project(*(self.plan.positions_mm + position_mm(at_s)).T, view))
                uv_mm[slice(None) if closed else step % 3] += 0 if is_kv else np.nan
                exposure = Exposure(
                    step / 10 + 700 * (not is_kv), view, self._acquisition, source="kv" if is_kv else "mv"
                )
                event = Seen(Sightings(exposure, uv_mm + self._noise.normal(0, 0.1, (3, 2)), np.ones(3)))
            else:
                event = Sampled(Breathing(at_s + 300, breathing(at_s)) if breathing else Tick(at_s))
            event.arrived_s, self.now_s = self.journal.began_s + at_s, at_s + LATENCY_S
            if self.do(event, Timing(1000 * LATENCY_S, 1.5)).hold is Hold.AWAITING_RESUME:
                self.do(Resumed())
        self.now_s = start_s + seconds
        return self

    def pause(self, seconds):
        self.do(Interrupted(Fault.FRAMES_STOPPED))
        self.now_s += seconds
        return self

    def crash(self):
        self.folder.mkdir(parents=True)
        (self.folder / JOURNAL).write_bytes(b"".join(self._lines))
        return Record(self.folder).folder

    def end(self):
        self._lines.append(line("end", {"at_s": self.now_s, "reason": "ended by the operator"}))
        return self.crash()
