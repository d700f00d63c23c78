"""The ways of imaging a treatment, side by side on measured motion, with the default 3 mm gate.

The loop is closed as far as a trace allows: MV frames need a permit, and a kV frame can be asked for. The gantry keeps
turning during a hold.
"""

import heapq
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from kvtrack.clock import TICK_S
from kvtrack.config import CoreSettings
from kvtrack.frame import Breathing, Sightings, Tick
from kvtrack.geometry import Floats
from kvtrack.motion.parameters import MotionParameters
from kvtrack.plan import Imaging, Plan
from kvtrack.safety.result import Hold
from kvtrack_drivers.simulator.aperture import Collimator, shows_clearly
from kvtrack_drivers.simulator.arcs import LEAST_DEMAND_GAP_S, PORTAL_OFFSET_S
from kvtrack_drivers.simulator.settings import Portal, three_seeds
from kvtrack_tools.analysis.parallel import on_each
from kvtrack_tools.analysis.runs import Choices
from kvtrack_tools.study.fraction import TREATMENT_RATE_HZ, Fraction
from kvtrack_tools.study.runner import load_kernels
from kvtrack_tools.validation.figures import Row, basis_of, cell, percent, rms
from kvtrack_tools.validation.inputs import Motion
from kvtrack_tools.validation.traces import NOISE_MM, Bench

MV_RATE_HZ, MV_NOISE_MM = 4.0, 0.25
TRIGGERED_S, LONGEST_ON_DEMAND_S = 3.0, 6.0
WELL_INSIDE_MM, FAR_OUTSIDE_MM = 2.5, 5.0
_ROUNDING_S = 1e-6


class Technique(NamedTuple):
    kv_every_s: float
    declared_s: float | None = None
    """The plan's `kv_interval_s`."""
    portal: bool = False
    signal: bool = False
    on_demand: bool = False
    fixed_fields: bool = False


_EVERY_S = 1 / TREATMENT_RATE_HZ
CONTINUOUS = {
    "Continuous kV": Technique(_EVERY_S),
    "Continuous kV with MV": Technique(_EVERY_S, portal=True),
    "Continuous kV, fixed fields": Technique(_EVERY_S, fixed_fields=True),
    "Continuous kV with MV, fixed fields": Technique(_EVERY_S, portal=True, fixed_fields=True),
}


class Treated(NamedTuple):
    rows: Floats
    """For each verdict: how long it stood, its 3D error, whether it permitted, and the truth's largest coordinate."""
    kv_frames: int
    at_s: Floats


def treat(fraction: Fraction, technique: Technique, parameters: MotionParameters) -> Treated:
    plan = three_seeds().model_copy(update={"imaging": Imaging(kv_interval_s=technique.declared_s)})
    timing = fraction.timing._replace(fixed_fields=technique.fixed_fields)
    fraction = replace(fraction, timing=timing, planned_mm=plan.positions_mm, noise_mm=NOISE_MM)
    pipeline = Choices(CoreSettings(), plan, None, parameters).pipeline()
    chances = fraction.imaged(fraction.treatment_times_s(1 / TICK_S), NOISE_MM).sightings()
    streams: list[Iterator[Sightings | Breathing]] = [fraction.cbct.sightings(), chances]
    streams += [_portal_frames(fraction, plan)] if technique.portal else []
    streams += [signal_samples(fraction)] if technique.signal else []
    verdicts, kv_frames, last_s, due_s = [], 0, -np.inf, fraction.treated_from_s
    for one in heapq.merge(*streams, key=time_of):
        time_s, before = time_of(one), pipeline.result
        treating = time_s >= fraction.treated_from_s
        measurement: Sightings | Breathing | Tick = one
        if isinstance(one, Sightings) and one.exposure.source == "mv":
            if before.hold is not Hold.NONE:
                continue
        elif isinstance(one, Sightings) and treating:
            asked = technique.on_demand and before.image_wanted and time_s - last_s > LEAST_DEMAND_GAP_S - _ROUNDING_S
            if asked or time_s > due_s - _ROUNDING_S:
                kv_frames, last_s = kv_frames + 1, time_s
                due_s = min(max(due_s, time_s - TICK_S + 2 * _ROUNDING_S), time_s) + technique.kv_every_s
            elif technique.signal or not technique.declared_s:
                continue
            else:
                measurement = Tick(time_s)
        result = pipeline.step(measurement)
        if treating:
            verdicts.append((time_s, result.hold is Hold.NONE, *(result.belief.position_mm or (0.0, 0.0, 0.0))))
    at_s, permitted, *position_mm = np.array(verdicts).T
    truth_mm = fraction.pose(at_s)[:, :3]
    errors_mm = np.linalg.norm(np.transpose(position_mm) - truth_mm, axis=1)
    stood_s = np.minimum(np.diff(at_s, append=fraction.treated_to_s), _EVERY_S)  # no verdict outlasts its field
    return Treated(np.array([stood_s, errors_mm, permitted, np.abs(truth_mm).max(axis=1)]), kv_frames, at_s)


def time_of(one: Sightings | Breathing | Tick) -> float:
    return one.exposure.time_s if isinstance(one, Sightings) else one.time_s


def _portal_frames(fraction: Fraction, plan: Plan) -> Iterator[Sightings]:
    """Through the simulator's sweeping leaves."""
    leaves = Collimator(Portal(), plan, np.random.default_rng(0))
    for seen in fraction.imaged(
        fraction.treatment_times_s(MV_RATE_HZ)[:-1] + PORTAL_OFFSET_S, MV_NOISE_MM, "mv"
    ).sightings():
        aperture = leaves.aperture(seen.exposure.time_s, open_field=False)
        seen.uv_mm[[not shows_clearly(aperture, seen.exposure.view, u, v) for u, v in seen.uv_mm.tolist()]] = np.nan
        yield seen


def signal_samples(fraction: Fraction) -> Iterator[Breathing]:
    assert fraction.signal
    time_s = np.arange(TICK_S / 2, fraction.treated_to_s, TICK_S)
    values = CubicSpline(fraction.signal.time_s, fraction.signal.value)(time_s)
    return map(Breathing, time_s.tolist(), values.tolist())


def _each_technique(fraction: Fraction, parameters: MotionParameters) -> dict[str, Treated]:
    signal = fraction.signal is not None
    chosen = CONTINUOUS | {f"kV every {TRIGGERED_S:g} s": Technique(TRIGGERED_S, TRIGGERED_S)}
    if signal:
        chosen[f"kV every {TRIGGERED_S:g} s with the signal"] = Technique(TRIGGERED_S, TRIGGERED_S, signal=True)
    treated = {name: treat(fraction, technique, parameters) for name, technique in chosen.items()}
    on_demand = Technique(LONGEST_ON_DEMAND_S, LONGEST_ON_DEMAND_S, signal=signal, on_demand=True)
    treated["kV on demand" + " with the signal" * signal] = asked = treat(fraction, on_demand, parameters)
    every_s = (fraction.treated_to_s - fraction.treated_from_s) / asked.kv_frames
    evenly = on_demand._replace(kv_every_s=every_s, on_demand=False)
    return treated | {"As many frames, evenly spaced": treat(fraction, evenly, parameters)}


def techniques(motions: list[Motion], bench: Bench) -> Iterator[Row]:
    targets = {
        "prostate": [one for one in motions if one.fraction.group == "prostate" and not one.fraction.signal],
        "free breathing": [one for one in motions if one.fraction.signal],
    }
    load_kernels([])
    for target, own in targets.items():
        fractions = [fraction for motion in own for fraction in motion.at_each_angle()]
        made = on_each(lambda one: _each_technique(one, bench.parameters), fractions, target.capitalize(), bench.jobs)
        basis = basis_of(found.fingerprint for motion in own for found in motion.files)
        for name in made[0] if made else ():
            yield Row(f"Techniques: {target}", name, basis, _cells([each[name] for each in made]))


def _cells(treated: list[Treated]) -> dict[str, str]:
    stood_s, errors_mm, permitted, off_mm = np.hstack([one.rows for one in treated])
    inside_s, permitted_s = stood_s * (off_mm < WELL_INSIDE_MM), stood_s * permitted
    return {
        "RMS 3D error, mm": cell(rms(errors_mm, stood_s)),
        "While permitted, mm": cell(rms(errors_mm, permitted_s)),
        "Needless holds, %": percent(inside_s @ (1 - permitted), inside_s.sum()),
        f"Permits over {FAR_OUTSIDE_MM:g} mm off, %": percent(
            permitted_s @ (off_mm > FAR_OUTSIDE_MM), permitted_s.sum(), 2
        ),
        "kV frames a minute": cell(60 * sum(one.kv_frames for one in treated) / stood_s.sum(), 1),
    }
