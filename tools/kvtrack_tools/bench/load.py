"""All three sources at full size and pace, while other work keeps every core busy."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kvtrack.config import CoreSettings
from kvtrack.safety.faults import Fault
from kvtrack_tools.bench.figure import Figure
from kvtrack_tools.bench.process import UNIT_PRIORITY, give_priority
from kvtrack_tools.bench.workloads import KV_HZ, MV_HZ, OPEN_GATE, TRUEBEAM, every_source
from kvtrack_tools.rehearsal.rig import Rig

MOST_TAIL_OF_BUDGET, MOST_UNANSWERED = 0.2, 0.01
_BUSY_WHILE_PARENT_LIVES = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(100_000))"


def under_load(folder: Path, frames: int) -> Iterator[Figure]:
    """`frames` counts those of both panels."""
    seconds = frames / (KV_HZ + MV_HZ)
    site = {"imager": {"driver": "simulated", **every_source(seconds + 120)}, "gate": OPEN_GATE}
    with Rig(folder, site, TRUEBEAM.plan) as rig:
        assert rig.process is not None
        prioritised = give_priority(rig.process.pid)
        rig.wait_for(lambda heard: heard.packet and heard.packet.source == "mv")
        with _every_core_busy():
            since = len(rig.heard)
            time.sleep(seconds)
            packets = [heard.packet for heard in rig.heard[since:] if heard.packet]
    ages_ms = [packet.age_ms for packet in packets if packet.age_ms and packet.source in ("kv", "mv")]
    budget_ms, answers = CoreSettings().timing.budget_ms, (packet for packet in packets if packet.age_ms)
    missed = sum(Fault.MISSED_DEADLINE in packet.faults or (packet.age_ms or 0) > budget_ms for packet in answers)
    usual_ms, tail_ms, worst_ms = np.percentile(ages_ms or [np.nan], [50, 99.9, 100])
    others = f"median {usual_ms:.2f} ms, worst {worst_ms:.1f} ms"
    figures = [
        Figure("Missed deadlines", missed, 0, note=f"in {len(ages_ms)} frames, and the samples between them"),
        Figure("Arrival to send, 99.9th percentile", tail_ms, MOST_TAIL_OF_BUDGET * budget_ms, "ms", others),
        Figure("Share of frames with no answer", max(0.0, 1 - len(ages_ms) / frames), MOST_UNANSWERED),
    ]
    if not prioritised:
        yield Figure("At the unit's priority", None, None, note=f"needs root, or `ulimit -r {UNIT_PRIORITY}`; without:")
    yield from (figure if prioritised else figure._replace(most=None) for figure in figures)


@contextlib.contextmanager
def _every_core_busy() -> Iterator[None]:
    with contextlib.ExitStack() as loops:
        for _ in os.sched_getaffinity(0):
            command = [sys.executable, "-c", _BUSY_WHILE_PARENT_LIVES, str(os.getpid())]
            loops.callback(loops.enter_context(subprocess.Popen(command)).kill)
        yield
