"""A 3D trajectory that uses the whole scan.

The service's own inference runs over the sightings in both directions, and decides what can be vouched for. The depth
is then a mean of theirs and a smoother's: the smoother is the better on the whole, but errs on different scans.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kvtrack.belief import Belief
from kvtrack.config import CoreSettings
from kvtrack.frame import Exposure, LostFrame, Sightings
from kvtrack.geometry import Vector
from kvtrack.plan import Plan
from kvtrack.safety.faults import NO_FAULT
from kvtrack.safety.frame_clock import FrameClock
from kvtrack.safety.gate import Gate
from kvtrack.safety.result import Result, State
from kvtrack_tools.analysis.offline import offline_gate, run_offline
from kvtrack_tools.scans.refine import mirrored
from kvtrack_tools.scans.smoother import smooth_depths

SMOOTHER_SHARE = 0.55
LEAST_FRAMES_SMOOTHED = 30


class _Vouched(NamedTuple):
    time_s: float
    """On the fraction's clock."""
    exposure: Exposure
    belief: Belief


def whole_scan_results(settings: CoreSettings, plan: Plan, seen: Sequence[Sightings | LostFrame]) -> list[Result]:
    """A frame is tracked if either direction vouches for it."""
    reverse = (replace(s, exposure=mirrored(s.exposure)) if isinstance(s, Sightings) else s for s in reversed(seen))
    results = [step.result for step in run_offline(settings, plan, seen)]
    backwards = [step.result for step in run_offline(settings, plan, reverse)][::-1]
    clock, vouched = FrameClock(settings.timing), {}
    for k, (forward, backward) in enumerate(zip(results, backwards, strict=True)):
        if forward.exposure is None or clock.advance(forward.exposure, None):
            continue
        if State.TRACKING in (forward.state, backward.state):
            vouched[k] = _Vouched(clock.time_s, forward.exposure, _combined(forward, backward))
    if len(vouched) >= LEAST_FRAMES_SMOOTHED:
        _smooth(list(vouched.values()))
    gate = Gate(offline_gate(settings, plan), plan.patient_position)
    for k, (time_s, exposure, estimate) in vouched.items():
        if k - 1 not in vouched:
            gate.withdraw()
        hold = gate.judge(estimate, time_s)
        results[k] = Result(exposure, State.TRACKING, NO_FAULT, hold, estimate, gate.in_grace)
    return results


def _combined(forward: Result, backward: Result) -> Belief:
    """Weighted by inverse variance, and half way back to the forward one where that vouches by itself.

    The two share this frame's error, so the radius is their mean, not less.
    """
    estimates = [one.belief for one in (forward, backward) if one.state in (State.TRACKING, State.LEARNING)]
    radii = np.array([estimate.error95_mm for estimate in estimates], float)
    weights = radii**-2.0 / np.sum(radii**-2.0)
    if forward.state is State.TRACKING:
        weights[0] += 1
    return Belief(
        _mean([estimate.position_mm for estimate in estimates], list(weights)),
        float(np.sum(radii**-1.0) / np.sum(radii**-2.0)),
        _mean([estimate.rotation_deg for estimate in estimates], list(weights)),
        forward.belief.predicted_mm,
        learned=True,
    )


def _mean(vectors: list[Vector | None], weights: list[float]) -> Vector | None:
    known = [(vector, weight) for vector, weight in zip(vectors, weights, strict=True) if vector is not None]
    if not known:
        return None
    x, y, z = np.average([vector for vector, _ in known], 0, [weight for _, weight in known]).tolist()
    return x, y, z


def _smooth(frames: list[_Vouched]) -> None:
    """Changes each estimate's position. The couch's moves are known, so they are taken out meanwhile."""
    couch_mm = np.array([one.exposure.couch.position_mm if one.exposure.couch else (np.nan,) * 3 for one in frames])
    couch_mm = couch_mm - couch_mm[0] if np.isfinite(couch_mm).all() else np.zeros_like(couch_mm)
    positions_mm = np.array([one.belief.position_mm for one in frames])
    times_s, angles_deg = np.transpose([(one.time_s, one.exposure.view.angle_deg) for one in frames])
    smooth_mm = smooth_depths(times_s, angles_deg, positions_mm - couch_mm) + couch_mm
    positions_mm += SMOOTHER_SHARE * (smooth_mm - positions_mm)
    for one, (x, y, z) in zip(frames, positions_mm.tolist(), strict=True):
        one.belief.position_mm = x, y, z
