"""The time that a frame takes once it is in memory."""

import asyncio
import math
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np

from kvtrack.config import CoreSettings
from kvtrack.frame import Breathing, Frame, Sightings
from kvtrack.geometry import Floats
from kvtrack.pipeline import Pipeline
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import State
from kvtrack_drivers.outputs import native
from kvtrack_drivers.outputs.udp import UdpSink
from kvtrack_drivers.simulator.playback import Playback
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.treatment_settings import TreatmentSettings
from kvtrack_tools.bench import peers
from kvtrack_tools.bench.figure import Figure, against_peer
from kvtrack_tools.bench.workloads import EVERY_SIZE, OBI, TRUEBEAM, Workload, every_source, frames, unpaced_site
from kvtrack_tools.rehearsal.controller import udp_receiver
from kvtrack_tools.rehearsal.unpaced import UnpacedService

PEER_FRAMES = 900
TAIL_FRAMES = 2000
SEARCH_FRAMES = 400
SETTLE_S = 0.001
"""Lets the refit and the recorder finish, as they do between real frames."""
SOURCES_S = 60.0
MOST_MV, MOST_SAMPLE = 2.0, 0.2
MOST_TAIL = 4.0
MOST_ALLOCATED_KB = 2.0
"""Room for the result's own Python objects, but for no part of an image."""
_TURNS = ("peer", "core", "service")
# What sets off every search: a far start, jumps, hidden markers and a blank.
_UPSETS = [
    {"kind": "jump", "at_s": 15, "duration_s": 5, "offset_mm": (5, -14, 5)},
    {"kind": "jump", "at_s": 25, "duration_s": 5, "offset_mm": (0, 50, 0)},
    {"kind": "all-markers-gone", "at_s": 35, "duration_s": 10},
    {"kind": "marker-gone", "at_s": 50, "duration_s": 5},
    {"kind": "blank", "at_s": 60, "duration_s": 3},
]


def against_peers(folder: Path) -> Iterator[Figure]:
    for workload in EVERY_SIZE:
        yield from asyncio.run(_in_turn(workload, folder))


async def _in_turn(workload: Workload, folder: Path) -> list[Figure]:
    """Frames go first to the peer, the bare core and the whole service by turns.

    Only the first is timed, since it warms the caches for the others.
    """
    scene, site = workload.scene(), unpaced_site(folder)
    core, times_s = _TimedCore(site, workload.plan), defaultdict[str, list[float]](list)
    with udp_receiver("127.0.0.1", 0) as receiver:
        sink = UdpSink("127.0.0.1", receiver.getsockname()[1], native.encode)
        async with UnpacedService(site, scene.vendor, workload.plan, [sink]) as service:
            for k, frame in enumerate(frames(scene, PEER_FRAMES)):
                first, tracking = _TURNS[k % len(_TURNS)], core.result.state is State.TRACKING
                took_s = _time_peer(scene, frame) if first == "peer" and peers.HAS_OPENCV else {}
                if first == "service":
                    await service.show(frame)
                    took_s = {"service": service.took_s}
                whole_s = core.time_s(frame)
                if first == "core":
                    took_s = {"finding": core.finding_s, "core": whole_s}
                if first != "service":
                    await service.show(frame)
                for name in took_s if tracking else ():
                    times_s[name].append(took_s[name])
                await asyncio.sleep(SETTLE_S)
    if (untracked := 1 - len(times_s["service"]) * len(_TURNS) / PEER_FRAMES) > 0.5:
        return [Figure(f"Share of frames not tracked: {workload}", untracked, 0.5)]
    usual_s = {name: median(times) for name, times in times_s.items()}
    return [
        against_peer(f"All work on a frame: {workload}", usual_s["core"], usual_s.get("peer")),
        against_peer("  finding the markers, against OpenCV", usual_s["finding"], usual_s.get("matching")),
        Figure("  in the service, arrival to send", 1000 * usual_s["service"], None, "ms"),
    ]


class _TimedCore(Pipeline):
    finding_s = 0.0

    def time_s(self, measurement: Frame | Breathing) -> float:
        """The verdict, and the learning that follows it."""
        began_s = time.perf_counter()
        self.step(measurement)
        self.refit()
        return time.perf_counter() - began_s

    def _find(self, frame: Frame, time_s: float, faults: Fault) -> Sightings:
        began_s = time.perf_counter()
        sightings = super()._find(frame, time_s, faults)
        self.finding_s = time.perf_counter() - began_s
        return sightings


def _time_peer(scene: Scene, frame: Frame) -> dict[str, float]:
    centres = peers.centres(frame, scene.sightings(frame.exposure.time_s, frame.exposure.view.angle_deg).uv_mm)
    templates, refit = peers.some_templates(len(centres)), peers.gaussian_refit()
    began_s = time.perf_counter()
    peers.match_templates(frame.pixels, centres, templates)
    matched_s = time.perf_counter()
    refit()
    return {"matching": matched_s - began_s, "peer": time.perf_counter() - began_s}


def sources(folder: Path) -> Iterator[Figure]:
    """An MV frame and a breathing sample against a kV frame of the same treatment, learning included."""
    playback = Playback(TreatmentSettings.model_validate(every_source(SOURCES_S)), TRUEBEAM.plan)
    core, times_s = _TimedCore(unpaced_site(folder), TRUEBEAM.plan), defaultdict[str, list[float]](list)
    for slot in playback.slots():
        if isinstance(measurement := playback.measure(slot.planned), Frame | Breathing):
            took_s = core.time_s(measurement)
            playback.linac.follow(core.result)
            times_s[core.result.source] += [took_s] * (core.result.state is State.TRACKING)
    kv_s, mv_s, sample_s = (median(times_s[source] or [math.nan]) for source in ("kv", "mv", "breathing"))
    yield Figure(f"A kV frame: {TRUEBEAM}", 1000 * kv_s, None, "ms")
    yield Figure("An MV frame, over that", mv_s / kv_s, MOST_MV, "x", f"{1000 * mv_s:.3f} ms")
    yield Figure("A breathing sample, over that", sample_s / kv_s, MOST_SAMPLE, "x", f"{1000 * sample_s:.3f} ms")


def tails(_: Path) -> Iterator[Figure]:
    half_budget_ms = CoreSettings().timing.budget_ms / 2
    for workload in EVERY_SIZE:
        stages_ms = _stage_times_ms(workload, TAIL_FRAMES)
        usual_ms, tail_ms = np.percentile(stages_ms.sum(axis=1), [50, 99.9])
        note = f"{tail_ms:.3f} ms, median {usual_ms:.3f} ms"
        yield Figure(f"99.9th / median CPU: {workload}", tail_ms / usual_ms, MOST_TAIL, "x", note)
        upset_ms = _stage_times_ms(workload, SEARCH_FRAMES, faults=_UPSETS, setup_error_mm=(14, -15, 14))
        yield Figure(f"Worst frame, searches too: {workload}", upset_ms.sum(axis=1).max(), half_budget_ms, "ms")
        if workload == OBI:
            for stage, times_ms in zip(("step", "refit"), stages_ms.T, strict=True):
                note = f"99.9th percentile {np.percentile(times_ms, 99.9):.3f} ms"
                yield Figure(f"  median {stage}: {workload}", float(np.median(times_ms)), None, "ms", note)
            allocated_kb = _most_allocated_kb(workload)
            yield Figure(f"  allocated before the result: {workload}", allocated_kb, MOST_ALLOCATED_KB, "kB")


def _stage_times_ms(workload: Workload, count: int, **scene: object) -> Floats:
    """(frames, 2). The work is the same in each pass, so the lesser of two leaves out the host's interruptions."""
    passes_s = [list(_stage_times_s(workload.scene(**scene), count)) for _ in range(2)]
    return np.asarray(1000 * np.min(passes_s, axis=0))


def _stage_times_s(scene: Scene, count: int) -> Iterator[Floats]:
    pipeline, clock = Pipeline(CoreSettings(), scene.plan), time.thread_time
    pipeline.warm_up()
    for frame in frames(scene, count):
        began_s = clock()
        pipeline.step(frame)
        updated_s = clock()
        pipeline.refit()
        yield np.diff([began_s, updated_s, clock()])


def _most_allocated_kb(workload: Workload) -> float:
    """Between a frame and its result, once locked on. NumPy and the kernels report to tracemalloc too."""
    pipeline, most_bytes = Pipeline(CoreSettings(), workload.plan), 0
    for frame in frames(workload.scene(), SEARCH_FRAMES):
        if pipeline.result.state is State.TRACKING:
            tracemalloc.start()
        pipeline.step(frame)
        most_bytes = max(most_bytes, tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        pipeline.refit()
    return most_bytes / 1000 if most_bytes else math.nan
