"""The core on a simulated linac that obeys it, without waiting.

The host's clock is simulated too, so late frames, coasting and the three sources' timing are as they would be live.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from kvtrack.config import CoreSettings
from kvtrack.events import Interrupted, Resumed
from kvtrack.frame import LostFrame, Tick
from kvtrack.pipeline import Pipeline
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Hold, Result
from kvtrack_drivers.simulator.arcs import Shot
from kvtrack_drivers.simulator.playback import Playback

TICK_S, SILENCE_S = 0.1, 0.5


class Verdict(NamedTuple):
    at_s: float
    """When it is given, in the scene's time."""
    result: Result
    shot: Shot | None


def treat(playback: Playback) -> Iterator[Verdict]:
    """Stands in for the service, and for an operator who resumes whenever asked to."""
    plan = playback.scene.plan
    pipeline, judged_s, kv_s = Pipeline(CoreSettings(), plan), 0.0, 0.0

    def obeyed(at_s: float, result: Result, shot: Shot | None = None) -> Verdict:
        playback.linac.follow(result)
        if result.hold is Hold.AWAITING_RESUME:
            pipeline.update(Resumed())
        return Verdict(at_s, result, shot)

    for arrives_s, _, planned in playback.slots():
        if plan.imaging.kv_interval_s:
            while judged_s + TICK_S < arrives_s:
                judged_s += TICK_S
                yield obeyed(judged_s, pipeline.step(Tick(judged_s), judged_s))
        elif kv_s + SILENCE_S < arrives_s:
            yield obeyed(kv_s + SILENCE_S, pipeline.update(Interrupted(Fault.FRAMES_STOPPED)))
            kv_s = math.inf
        if measurement := playback.measure(planned):
            shot, judged_s = playback.linac.last_taken if isinstance(planned, Shot) else None, arrives_s
            kv_s = arrives_s if shot and shot.source == "kv" else kv_s
            if isinstance(measurement, LostFrame):
                yield obeyed(arrives_s, pipeline.update(Interrupted(measurement.fault)), shot)
            else:
                yield obeyed(arrives_s, pipeline.step(measurement, arrives_s), shot)
