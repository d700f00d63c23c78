"""Phantom runs without a linac: the real service on the simulated imager, leaving the files that a real run would."""

import json
import time
from collections.abc import Callable
from datetime import time as Clock
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kvtrack.config import SiteSections
from kvtrack.couch import to_readout
from kvtrack.errors import InputError
from kvtrack.geometry import Floats
from kvtrack.plan import Imaging
from kvtrack.safety.result import Hold
from kvtrack.settings import load, validate
from kvtrack_drivers.imagers.simulated_settings import SimulatedSettings
from kvtrack_drivers.images.conventions import VENDORS
from kvtrack_drivers.simulator.motion import build_motion
from kvtrack_drivers.simulator.motion_settings import Breathing
from kvtrack_drivers.simulator.settings import three_seeds
from kvtrack_drivers.tables.trace_file import read_trace
from kvtrack_tools.qa.measures import DIRECTIONS
from kvtrack_tools.rehearsal.rig import Rig
from kvtrack_tools.reports.recorded_timeline import RecordedTimeline

IMAGER = {"driver": "simulated", "body": "phantom", "delay_ms": 150}
SET_BY_THE_TEST = {"plan", "motion", "arcs", "couch_moves", "speed"}
STATIC_SPEED = 4
"""A still phantom looks the same at any pace."""
TRACE_STEP_S = 0.05
PLATFORM_STARTS_S = 2.0
LONGEST_RUN_S = 120.0
POLL_S = 0.05
CONTINUOUS_ARC_S = 30.0
LATER_ARCS = {"mv": {"portal_hz": 4}, "triggered": {"kv_interval_s": 3}, "breathing": {"kv_interval_s": 3}}


class PlayedRun(NamedTuple):
    record: Path
    trace: Path
    started: Clock | None


class Simulation:
    """Of a site file it takes the tracking settings and a simulated imager's keys, and never the outputs."""

    def __init__(self, folder: Path, site_file: Path | None, tell: Callable[[str], None]) -> None:
        site = load(SiteSections, site_file) if site_file else SiteSections()
        own = site.imager if site.imager and site.imager.get("driver") == "simulated" else {}
        self._imager = IMAGER | {key: value for key, value in own.items() if key.lower() not in SET_BY_THE_TEST}
        self._settings = validate(SimulatedSettings, self._imager, site_file or folder, "imager")
        self._tracking = site.model_dump(mode="json", include={"markers", "motion", "timing"}, exclude_defaults=True)
        self._folder, self._tell = folder.absolute(), tell

    def static(self, shift_mm: float) -> dict[str, Path]:
        records = {}
        for place, direction in DIRECTIONS.items():
            move = {"at_s": 0, "shift_mm": [shift_mm * part for part in direction], "reported": False}
            scene = {"motion": "static", "couch_moves": [move], "speed": STATIC_SPEED}
            records[place] = self._run(place, scene, [{"duration_s": 25}]).records()[-1]
        return records

    def dynamic(self, trace: Path | None, imaging: str = "continuous") -> PlayedRun:
        """A user's trace may move too little or too regularly to show a delay, so its start is not told."""
        own = trace is not None
        if trace is None and imaging == "triggered":  # a breathing target would be held, so a prostate's wandering
            there_mm = np.array([0.5, 2.5, 2.0])
            trace = self._write_trace(70, lambda at_s: np.outer(_ramp(at_s, 14, 8) - _ramp(at_s, 36, 25), there_mm))
        elif trace is None:
            pose = build_motion(Breathing(inhale_mm=(2.5, -10.0, 4.0)), np.random.default_rng(self._settings.seed))
            trace = self._write_trace(60, lambda time_s: np.array([pose(at_s)[:3] for at_s in time_s]))
        duration_s = min(PLATFORM_STARTS_S + read_trace(trace).duration_s, LONGEST_RUN_S)
        arcs: list[dict[str, Any]] = [{"duration_s": duration_s}]
        if imaging != "continuous":
            first_s = min(CONTINUOUS_ARC_S, duration_s / 2)
            arcs = [{"duration_s": first_s}, {"duration_s": duration_s - first_s} | LATER_ARCS[imaging]]
        rig = self._run("dynamic", _playing(trace) | ({"breathing_signal": {}} if imaging == "breathing" else {}), arcs)
        return PlayedRun(rig.records()[-1], trace, None) if own else self._played(rig, trace)

    def interruption(self) -> PlayedRun:
        """The phantom leaves the gate as a prostate does; kV stops, the couch brings it back, and an arc follows."""
        away_mm = np.array([1.0, 5.0, 4.0])
        trace = self._write_trace(65, lambda time_s: np.outer(_ramp(time_s, 22, 4), away_mm))
        x, y, z = (-away_mm).tolist()
        scene = _playing(trace) | {"couch_moves": [{"at_s": 35, "shift_mm": [x, y, z]}]}
        typed = to_readout((x, y, z), VENDORS[self._settings.preset.files_as])._asdict()
        arcs = [{"duration_s": 33, "pause_s": 6}, {"duration_s": 26}]
        return self._played(self._run("interruption", scene, arcs, (36, typed)), trace)

    def latency(self) -> tuple[Path, Path]:
        """The record and the reference log, of eight cycles and then rest."""
        amplitude_mm: Floats = np.array([0.0, 10.0, 0.0])
        trace = self._write_trace(32, lambda time_s: np.sin(2 * np.pi * time_s / 4)[:, None] * amplitude_mm)
        record = self._run("latency", _playing(trace), [{"duration_s": 42}]).records()[-1]
        played_s = np.arange(-15, 45, TRACE_STEP_S)
        timeline = RecordedTimeline(record)
        unix_s = timeline.started.timestamp() + self._platform_started_s(timeline) + played_s
        reference = self._folder / "reference.csv"
        np.savetxt(reference, np.c_[unix_s, read_trace(trace).at(played_s)[:, 1]], "%.4f", ",", header="time_s,si_mm")
        return record, reference

    def daily(self, moved: str, shift_mm: float) -> tuple[Path, Path]:
        """The record and the controller's log."""
        move_mm = shift_mm * np.array(DIRECTIONS[moved], np.float64)
        trace = self._write_trace(50, lambda time_s: np.outer(_ramp(time_s, 18, 2) - _ramp(time_s, 33, 2), move_mm))
        rig = self._run("daily", _playing(trace), [{"duration_s": 50}])
        to_unix_s, log = time.time() - time.monotonic(), self._folder / "controller.jsonl"
        lines = (
            {"at": round(to_unix_s + at_s, 3), "beam": "held" if because else "permitted", "because": because}
            for at_s, because, _ in rig.heard
        )
        log.write_text("".join(json.dumps(line) + "\n" for line in lines))
        return rig.records()[-1], log

    def _write_trace(self, duration_s: float, position_mm: Callable[[Floats], Floats]) -> Path:
        time_s = np.linspace(0, duration_s, round(duration_s / TRACE_STEP_S) + 1)
        self._folder.mkdir(parents=True, exist_ok=True)
        np.savetxt(self._folder / "trace.txt", np.c_[time_s, position_mm(time_s), np.zeros((len(time_s), 3))], "%.4f")
        return self._folder / "trace.txt"

    def _run(
        self, name: str, scene: dict[str, Any], arcs: list[Any], couch: tuple[float, dict[str, float]] | None = None
    ) -> Rig:
        """Plays the operator, who resumes when asked to and types the couch shift at its time."""
        scene_s = sum(arc["duration_s"] + arc.get("pause_s", 0) for arc in arcs) + self._settings.delay_ms / 1000
        seconds = scene_s / scene.get("speed", 1)
        self._tell(f"Simulating the {name} run, {seconds:.0f} s")
        imaging = Imaging(kv_interval_s=arcs[-1].get("kv_interval_s"))
        plan = three_seeds().model_copy(update={"label": "Simulated QA phantom", "imaging": imaging})
        with Rig(self._folder / name, self._tracking | {"imager": self._imager | scene | {"arcs": arcs}}, plan) as rig:
            began_s = time.monotonic()
            while (elapsed_s := time.monotonic() - began_s) < seconds:
                if couch and elapsed_s > couch[0] + self._settings.delay_ms / 1000:
                    rig.ask("couch", relative=True, **couch[1])  # refused, rightly, where the frames carry the couch
                    couch = None
                if rig.heard and (packet := rig.heard[-1].packet) and packet.hold is Hold.AWAITING_RESUME:
                    rig.ask("resume")
                    time.sleep(10 * POLL_S)
                time.sleep(POLL_S)
            rig.ask("end")
        return rig

    def _played(self, rig: Rig, trace: Path) -> PlayedRun:
        timeline = RecordedTimeline(rig.records()[-1])
        started = timeline.started + timedelta(seconds=self._platform_started_s(timeline))
        return PlayedRun(rig.records()[-1], trace, started.time())

    def _platform_started_s(self, timeline: RecordedTimeline) -> float:
        """The simulated imager stamps frames with the scene's time, and hands none over sooner than its delay."""
        frames = timeline.rows[timeline.rows["source"] == "kv"]
        if not len(frames):
            raise InputError(self._folder, "the simulated imager gave no frames")
        least_s = float((frames["arrived_s"] - frames["stamped_s"]).min())
        undeclared_s = 0.0 if self._settings.delay_reported else self._settings.delay_ms / 1000
        return least_s - undeclared_s + PLATFORM_STARTS_S


def _playing(trace: Path) -> dict[str, Any]:
    return {"motion": {"kind": "trace", "path": str(trace.absolute()), "start_s": PLATFORM_STARTS_S}}


def _ramp(time_s: Floats, from_s: float, lasting_s: float) -> Floats:
    return np.asarray((1 - np.cos(np.pi * np.clip((time_s - from_s) / lasting_s, 0, 1))) / 2)
