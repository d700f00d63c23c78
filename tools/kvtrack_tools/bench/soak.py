"""One very long fraction through the whole service, unpaced, with faults at random."""

import asyncio
import os
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import numpy as np

from kvtrack.geometry import View, to_beam_axes
from kvtrack.safety.result import Hold
from kvtrack_drivers.simulator.fault_settings import FaultKind, Injection
from kvtrack_tools.bench.figure import Figure
from kvtrack_tools.bench.process import memory_mb
from kvtrack_tools.bench.workloads import FRAME_S, XVI_512, unpaced_site
from kvtrack_tools.rehearsal.unpaced import UnpacedService

FRAMES = 200_000
WARM_UP_FRAMES = 5000
FAULT_EVERY_FRAMES = 250
GANTRY_DEG_S = 3.0
WRONG_ACROSS_MM = 2.0
"""Depth is inferred and has its own error95; across the beam, this far off is a wrong sighting passed on."""
MOST_OUTSIDE_ERROR95 = 0.08
"""error95 counts as calibrated when it covers 92 to 98%."""
MOST_GROWTH_MB, MOST_SLOWING, MOST_HELD = 5.0, 1.2, 0.25
_KINDS = [kind for kind in get_args(FaultKind) if kind != "frames-lagging"]  # that one needs pacing


def soak(folder: Path) -> Iterator[Figure]:
    yield from asyncio.run(_soak(folder))


async def _soak(folder: Path) -> list[Figure]:
    scene, random = XVI_512.scene(columns=192, rows=192), np.random.default_rng(0)
    ages_s = np.full(FRAMES, np.nan)
    warm_mb = np.inf
    permitted = wrong = outside = too_deep = 0
    async with UnpacedService(unpaced_site(folder), scene.vendor, scene.plan) as service:
        for k in range(FRAMES):
            time_s = k * FRAME_S
            if k and k % WARM_UP_FRAMES == 0:  # the least, since what earlier benchmarks left is freed meanwhile
                warm_mb = min(warm_mb, memory_mb(os.getpid(), "VmRSS"))
            if k % FAULT_EVERY_FRAMES == FAULT_EVERY_FRAMES - 1:
                scene.faults = [_random_fault(random, time_s)]
            if any(fault.kind == "frames-stopped" for fault in scene.faults_at(time_s)):
                continue
            message = await service.show(scene.grab(time_s, GANTRY_DEG_S * time_s))
            estimate = message.result.belief
            if message.result.hold is Hold.NONE:
                x, y, z = error_mm = np.subtract(estimate.position_mm or np.nan, scene.displacement_mm(time_s))
                across_mm, _ = to_beam_axes(x, z, View(GANTRY_DEG_S * time_s, 0.0, 0.0))
                permitted, ages_s[k] = permitted + 1, message.age_s
                wrong += not np.hypot(across_mm, y) <= WRONG_ACROSS_MM
                outside += not np.linalg.norm(error_mm) <= (estimate.error95_mm or 0)
                too_deep += not np.linalg.norm(error_mm) <= max(estimate.error95_mm or 0, WRONG_ACROSS_MM)
        growth_mb = memory_mb(os.getpid(), "VmRSS") - warm_mb
    first_s, last_s = np.nanmedian(ages_s[: FRAMES // 10]), np.nanmedian(ages_s[-FRAMES // 10 :])
    usual_ms, tail_ms, worst_ms = 1000 * np.nanpercentile(ages_s, [50, 99.9, 100])
    others = f"median {usual_ms:.3f} ms, worst {worst_ms:.1f} ms"
    return [
        Figure("Permitted and over 2 mm wrong across the beam", wrong, 0, note=f"of {permitted} in {FRAMES} frames"),
        Figure("Share of those permitted outside error95", outside / max(permitted, 1), MOST_OUTSIDE_ERROR95),
        Figure("  and also over 2 mm wrong", too_deep / max(permitted, 1), None),
        Figure("Share of frames held", 1 - permitted / FRAMES, MOST_HELD),
        Figure("Memory growth after warm-up", growth_mb, MOST_GROWTH_MB, "MB"),
        Figure("Arrival to send, 99.9th percentile", tail_ms, None, "ms", others),
        Figure("Time a frame, last tenth / first tenth", float(last_s / first_s), MOST_SLOWING, "x"),
    ]


def _random_fault(random: np.random.Generator, at_s: float) -> Injection:
    x, y, z = random.uniform(-8, 8, 3).tolist()
    return Injection(
        kind=_KINDS[random.integers(len(_KINDS))],
        at_s=at_s,
        duration_s=float(random.uniform(0.1, 6)),
        marker=int(random.integers(1, 4)),
        offset_mm=(x, y, z),
    )
