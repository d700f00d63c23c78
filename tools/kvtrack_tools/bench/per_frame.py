"""The time that a frame takes once it is in memory."""

import asyncio
import math
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np

from kvtrack.config import CoreSettings
from kvtrack.geometry import Floats
from kvtrack.pipeline import Pipeline
from kvtrack.safety.result import State
from kvtrack_drivers.outputs import native
from kvtrack_drivers.outputs.udp import UdpSink
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_tools.bench import peers
from kvtrack_tools.bench.figure import Figure, against_peer
from kvtrack_tools.bench.workloads import EVERY_SIZE, OBI, Workload, frames, unpaced_site
from kvtrack_tools.rehearsal.controller import udp_receiver
from kvtrack_tools.rehearsal.unpaced import UnpacedService

PEER_FRAMES = 900
TAIL_FRAMES = 2000
SEARCH_FRAMES = 400
SETTLE_S = 0.001
"""Lets the refit and the recorder finish, as they do between real frames."""
MOST_TAIL = 4.0
MOST_ALLOCATED_KB = 2.0
"""Room for the result's own Python objects, but for no part of an image."""
_TURNS = ("peer", "marker stage", "service")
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
    """Frames go first to the peer, the bare marker stage and the whole service by turns.

    Only the first is timed, since it warms the caches for the others.
    """
    scene, refit, site = workload.scene(), peers.GaussianRefit(), unpaced_site(folder)
    bare = Pipeline(site, workload.plan)
    matching_s, whole_peer_s, find_s, to_send_s = [], [], [], []
    with udp_receiver("127.0.0.1", 0) as receiver:
        sink = UdpSink("127.0.0.1", receiver.getsockname()[1], native.encode)
        async with UnpacedService(site, scene.vendor, workload.plan, [sink]) as service:
            for k, frame in enumerate(frames(scene, PEER_FRAMES)):
                first, tracking = _TURNS[k % len(_TURNS)], bare.result.state is State.TRACKING
                if first == "peer" and peers.HAS_OPENCV:
                    true_uv_mm = scene.sightings(frame.exposure.time_s, frame.exposure.view.angle_deg).uv_mm
                    matching_s.append(peers.match_templates_s(frame, true_uv_mm))
                    whole_peer_s.append(matching_s[-1] + refit.time_s())
                if first == "service":
                    await service.show(frame)
                    to_send_s += [service.took_s] * tracking
                began_s = time.perf_counter()
                bare.step(frame)
                find_s += [time.perf_counter() - began_s] * (tracking and first == "marker stage")
                bare.refit()
                if first != "service":
                    await service.show(frame)
                await asyncio.sleep(SETTLE_S)
    if (untracked := 1 - len(to_send_s) * len(_TURNS) / PEER_FRAMES) > 0.5:
        return [Figure(f"Share of frames not tracked: {workload}", untracked, 0.5)]
    return [
        against_peer(f"Marker stage: {workload}", median(find_s), median(matching_s) if matching_s else None),
        against_peer(
            f"Memory to datagram: {workload}", median(to_send_s), median(whole_peer_s) if matching_s else None
        ),
    ]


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
