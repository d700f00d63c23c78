"""A 3D trajectory that uses the whole scan.

The service's own inference runs over the sightings in both directions, and decides what can be vouched for. Each
direction is then smoothed, and a frame's position is the mean of the two.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from kvtrack.belief import Belief
from kvtrack.config import CoreSettings
from kvtrack.frame import Breathing, LostFrame, Sightings, Tick
from kvtrack.geometry import Vector
from kvtrack.motion.methods import DepthMethod
from kvtrack.plan import Plan
from kvtrack.safety.faults import NO_FAULT
from kvtrack.safety.gate import Gate
from kvtrack.safety.result import Result, State
from kvtrack_drivers.tables.sightings_file import TableRow
from kvtrack_tools.analysis.offline import Step, offline_gate, run_offline
from kvtrack_tools.scans.refine import mirrored
from kvtrack_tools.scans.smoother import SmoothingEstimator


def whole_scan_results(
    settings: CoreSettings,
    plan: Plan,
    seen: Sequence[TableRow | Tick],
    new_method: Callable[[], DepthMethod] | None = None,
) -> list[Result]:
    """One for each measurement and each tick of coasting. A frame is tracked if either direction vouches for it."""
    measured = [one for one in seen if not isinstance(one, Tick)]
    steps = _smoothed(settings, plan, measured, new_method)
    backwards = (
        step.result
        for step in reversed(_smoothed(settings, plan, [_mirrored(one) for one in reversed(measured)], new_method))
        if not isinstance(step.sightings, Tick)
    )
    gate, results = Gate(offline_gate(settings, plan), plan.patient_position), []
    for _, one, forward in steps:
        backward = forward if isinstance(one, Tick) else next(backwards)
        if forward.time_s is not None and State.TRACKING in (forward.state, backward.state):
            belief = _combined(forward, backward)
            hold = gate.judge(belief, forward.time_s)
            forward = replace(
                forward, state=State.TRACKING, faults=NO_FAULT, hold=hold, belief=belief, in_grace=gate.in_grace
            )
        else:
            gate.withdraw()
        results.append(forward)
    return results


def _mirrored(one: TableRow) -> TableRow:
    if isinstance(one, Sightings):
        return replace(one, exposure=mirrored(one.exposure))
    return one._replace(time_s=-one.time_s) if isinstance(one, Breathing) else one


def _smoothed(
    settings: CoreSettings, plan: Plan, seen: Sequence[TableRow], new_method: Callable[[], DepthMethod] | None
) -> list[Step]:
    made: list[SmoothingEstimator] = []

    def estimator() -> SmoothingEstimator:
        method, lying = new_method() if new_method else None, plan.patient_position
        made.append(SmoothingEstimator(plan.positions_mm, len(plan.markers), settings.motion, lying, method))
        return made[-1]

    steps = list(run_offline(settings, plan, seen, estimator))
    if len(made) == 1 and settings.motion.method == "blend" and not new_method:
        updates = [step.result for step in steps if not isinstance(step.sightings, LostFrame)]
        for index, correction_mm in made[0].corrections().items():
            x, y, z = (correction_mm + np.array(updates[index].belief.position_mm)).tolist()
            updates[index].belief = replace(updates[index].belief, position_mm=(x, y, z))
    return steps


def _combined(forward: Result, backward: Result) -> Belief:
    """The two share their frames, so the doubt is that of the surer one, and no less."""
    beliefs = [one.belief for one in (forward, backward) if one.state in (State.TRACKING, State.LEARNING)]
    surer = min((one.belief for one in (forward, backward) if one.state is State.TRACKING), key=_radius_mm)
    return replace(
        surer,
        position_mm=_mean([(belief.position_mm, belief) for belief in beliefs]),
        rotation_deg=_mean([(belief.rotation_deg, belief) for belief in beliefs if belief.learned]),
        predicted_mm=forward.belief.predicted_mm,
    )


def _radius_mm(belief: Belief) -> float:
    return belief.error95_mm or 0.0


def _mean(vectors: list[tuple[Vector | None, Belief]]) -> Vector | None:
    """A direction counts for less while it is still learning, since smoothing mends little of that."""
    if not (known := [(vector, 1 / (1 + _radius_mm(belief) ** 2)) for vector, belief in vectors if vector]):
        return None
    x, y, z = np.average([vector for vector, _ in known], 0, [weight for _, weight in known]).tolist()
    return x, y, z
