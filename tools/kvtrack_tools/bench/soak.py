"""Faults at random: in one very long fraction through the whole service, and in many of every technique."""

import asyncio
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kvtrack.safety.result import Hold
from kvtrack_tools.bench.figure import Figure
from kvtrack_tools.bench.fractions import (
    KV_FAULTS,
    MOST_OUTSIDE_ERROR95,
    WRONG_ACROSS_MM,
    cause,
    every_technique,
    is_wrong_across,
    random_faults,
    wrong_across_figure,
)
from kvtrack_tools.bench.process import memory_mb
from kvtrack_tools.bench.workloads import FRAME_S, XVI_512, unpaced_site
from kvtrack_tools.rehearsal.unpaced import UnpacedService

MEMORY_READINGS = 40
FAULT_EVERY_FRAMES, LONGEST_FAULT_S = 250, 6.0
GANTRY_DEG_S = 3.0
MOST_GROWTH_MB, MOST_SLOWING, MOST_HELD = 5.0, 1.2, 0.25
_KINDS = [kind for kind in KV_FAULTS if kind not in ("frames-lagging", "frames-late")]  # those need a host's clock


def soak(folder: Path, frames: int) -> Iterator[Figure]:
    """Half of the frames go to each part."""
    yield from asyncio.run(_long_fraction(folder, frames // 2))
    yield from every_technique(frames - frames // 2)


async def _long_fraction(folder: Path, frames: int) -> list[Figure]:
    scene, random = XVI_512.scene(columns=192, rows=192), np.random.default_rng(0)
    ages_s = np.full(frames, np.nan)
    warm_mb = np.inf
    wrong = Counter[str]()
    permitted = outside = too_deep = 0
    async with UnpacedService(unpaced_site(folder), scene.vendor, scene.plan) as service:
        for k in range(frames):
            time_s = k * FRAME_S
            angle_deg = GANTRY_DEG_S * time_s % 360
            if k and k % (frames // MEMORY_READINGS) == 0:  # the least: what earlier benchmarks left is freed meanwhile
                warm_mb = min(warm_mb, memory_mb(os.getpid(), "VmRSS"))
            if k % FAULT_EVERY_FRAMES == FAULT_EVERY_FRAMES - 1:
                choices = [{"kind": kind, "kv_angle_deg": angle_deg} for kind in _KINDS]
                scene.faults = random_faults(random, choices, time_s, LONGEST_FAULT_S)
            if any(fault.kind == "frames-stopped" for fault in scene.faults_at(time_s)):
                continue
            message = await service.show(scene.grab(time_s, angle_deg))
            estimate = message.result.belief
            if message.result.hold is Hold.NONE:
                error_mm = np.subtract(estimate.position_mm or np.nan, scene.displacement_mm(time_s))
                permitted, ages_s[k] = permitted + 1, message.age_s
                wrong.update([cause(scene, time_s)] * is_wrong_across(error_mm, angle_deg))
                outside += not np.linalg.norm(error_mm) <= (estimate.error95_mm or 0)
                too_deep += not np.linalg.norm(error_mm) <= max(estimate.error95_mm or 0, WRONG_ACROSS_MM)
        growth_mb = memory_mb(os.getpid(), "VmRSS") - warm_mb
    first_s, *_, last_s = map(np.median, np.array_split(ages_s[np.isfinite(ages_s)], 10))
    usual_ms, tail_ms, worst_ms = 1000 * np.nanpercentile(ages_s, [50, 99.9, 100])
    others = f"median {usual_ms:.3f} ms, worst {worst_ms:.1f} ms"
    return [
        Figure("One long fraction: frames", frames, None),
        wrong_across_figure(wrong, permitted),
        Figure("  share of those permitted outside error95", outside / max(permitted, 1), MOST_OUTSIDE_ERROR95),
        Figure("    and also over 2 mm wrong", too_deep / max(permitted, 1), None),
        Figure("  share of frames held", 1 - permitted / frames, MOST_HELD),
        Figure("  memory growth after warm-up", growth_mb, MOST_GROWTH_MB, "MB"),
        Figure("  arrival to send, 99.9th percentile", tail_ms, None, "ms", others),
        Figure("  time a frame, last tenth / first tenth", float(last_s / first_s), MOST_SLOWING, "x"),
    ]
