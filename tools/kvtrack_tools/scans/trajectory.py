"""A 3D trajectory that uses the whole scan: the service's own inference, run in both directions and combined."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kvtrack.config import CoreSettings
from kvtrack.frame import Estimate, LostFrame, Sightings
from kvtrack.geometry import Vector
from kvtrack.plan import Plan
from kvtrack.safety.faults import NO_FAULT
from kvtrack.safety.gate import Gate
from kvtrack.safety.result import Result, State
from kvtrack_tools.offline import run_offline
from kvtrack_tools.scans.refine import mirrored


def whole_scan_results(settings: CoreSettings, plan: Plan, seen: Sequence[Sightings | LostFrame]) -> list[Result]:
    """A frame is tracked if either direction vouches for it."""
    reverse = (replace(s, exposure=mirrored(s.exposure)) if isinstance(s, Sightings) else s for s in reversed(seen))
    forwards = [step.result for step in run_offline(settings, plan, seen)]
    backwards = [step.result for step in run_offline(settings, plan, reverse)][::-1]
    gate = Gate(settings.gate_for(plan).model_copy(update={"resume": "automatic"}), plan.patient_position)
    results = []
    for forward, backward in zip(forwards, backwards, strict=True):
        vouching = [result.estimate for result in (forward, backward) if result.state is State.TRACKING]
        if vouching and forward.exposure:
            estimate = replace(_combined(vouching), predicted_mm=forward.estimate.predicted_mm)
            hold = gate.judge(estimate, forward.exposure.time_s)
            results.append(Result(forward.exposure, State.TRACKING, NO_FAULT, hold, estimate, gate.in_grace))
        else:
            gate.withdraw()
            results.append(forward)
    return results


def _combined(estimates: list[Estimate]) -> Estimate:
    """Weighted by inverse variance. The two share this frame's error, so the radius is their mean, not less."""
    radii = np.array([estimate.error95_mm for estimate in estimates], float)
    weights = list(radii**-2.0)
    return Estimate(
        _mean([estimate.position_mm for estimate in estimates], weights),
        float(np.average(radii, weights=weights)),
        _mean([estimate.rotation_deg for estimate in estimates], weights),
        learned=True,
    )


def _mean(vectors: list[Vector | None], weights: list[float]) -> Vector | None:
    known = [(vector, weight) for vector, weight in zip(vectors, weights, strict=True) if vector is not None]
    if not known:
        return None
    x, y, z = np.average([vector for vector, _ in known], 0, [weight for _, weight in known]).tolist()
    return x, y, z
