"""The target's pose as a function of time alone, so that any moment can be looked up in any order."""

import math
from collections.abc import Callable

import numpy as np

from kvtrack.geometry import Floats
from kvtrack_drivers.simulator.motion_settings import (
    NO_OFFSET,
    BreathHold,
    Breathing,
    Prostate,
    Sinusoid,
    Static,
    TargetMotion,
    TraceFile,
)
from kvtrack_drivers.tables.trace_file import read_trace

Pose = Callable[[float], Floats]
"""Time to (lr, si, ap in mm, then rotations about them in degrees)."""
Depth = Callable[[float], float]
"""Time to how far the patient has inhaled, in millimetres of the target's motion."""

HOLD_DEPTH = 1.6  # in usual breaths
HOLD_RAMP_S = 2.0
EXCURSION_RAMP_S = 2.5
PROSTATE_WANDER_MM = 0.15
_WAVES = 5


def build_motion(motion: TargetMotion, rng: np.random.Generator) -> Pose:
    match motion:
        case Static():
            return lambda _: np.zeros(6)
        case Sinusoid():
            amplitude = np.array(motion.amplitude_mm + motion.amplitude_deg)
            return lambda time_s: amplitude * math.sin(math.tau * time_s / motion.period_s)
        case Breathing():
            return _breathing(motion, rng)
        case BreathHold():
            return _breath_hold(motion, rng)
        case Prostate():
            return _prostate(motion, rng)
        case TraceFile():
            return _trace(motion)


def build_breath_depth(motion: TargetMotion, rng: np.random.Generator) -> Depth:
    """The breaths of `build_motion`, given a generator in the same state, without the drift."""
    if isinstance(motion, Static | Prostate):  # the patient breathes, though the target does not follow
        motion = Breathing()
    inhale_mm = (0.0, -1.0, 0.0)
    if isinstance(motion, Breathing | BreathHold):
        motion, inhale_mm = motion.model_copy(update={"drift_mm": 0.0}), motion.inhale_mm
    elif isinstance(motion, Sinusoid):
        inhale_mm = motion.amplitude_mm
    pose, axis = build_motion(motion, rng), int(np.abs(inhale_mm).argmax())
    return lambda time_s: math.copysign(1.0, inhale_mm[axis]) * float(pose(time_s)[axis])


def rotation_angles(turn: Floats) -> Floats:
    """The inverse of `geometry.rotation_matrix`."""
    about_y = -math.asin(min(max(turn[2, 0], -1.0), 1.0))
    return np.degrees([math.atan2(turn[2, 1], turn[2, 2]), about_y, math.atan2(turn[1, 0], turn[0, 0])])


class _Wander:
    """Smooth noise of variance 1 that never repeats: a few sinusoids with periods in a range."""

    def __init__(self, rng: np.random.Generator, shortest_s: float, longest_s: float) -> None:
        rates = math.tau / np.exp(rng.uniform(math.log(shortest_s), math.log(longest_s), _WAVES))
        self._waves = list(zip(rates.tolist(), rng.uniform(0, math.tau, _WAVES).tolist(), strict=True))
        self._scale = math.sqrt(2 / _WAVES)

    def at(self, time_s: float) -> float:
        return self._scale * sum(math.sin(rate * time_s + phase) for rate, phase in self._waves)

    def integral(self, time_s: float) -> float:
        return -self._scale * sum(math.cos(rate * time_s + phase) / rate for rate, phase in self._waves)


def _baseline(size_mm: float, rng: np.random.Generator, shortest_s: float, longest_s: float) -> Pose:
    """A wander on each axis that starts from zero."""
    axes = [_Wander(rng, shortest_s, longest_s) for _ in range(3)]
    starts = [(axis, axis.at(0.0)) for axis in axes]
    return lambda time_s: size_mm * np.array([axis.at(time_s) - start for axis, start in starts] + [0.0] * 3)


def _breaths(motion: Breathing | BreathHold, rng: np.random.Generator) -> Pose:
    """inhale · depth(t) · sin⁴(phase(t) / 2), which dwells at exhale as patients do."""
    depth, rate = (_Wander(rng, 2.5 * motion.period_s, 15 * motion.period_s) for _ in range(2))
    inhale: Floats = np.array(motion.inhale_mm + motion.inhale_deg)
    lag = math.radians(motion.hysteresis_deg) * np.array([1.0, 0, 1, 0, 0, 0])

    def pose(time_s: float) -> Floats:
        phase = math.tau * (time_s + motion.irregularity * rate.integral(time_s)) / motion.period_s
        cycle: Floats = np.sin((phase - lag) / 2) ** 4
        return inhale * (1 + motion.irregularity * depth.at(time_s)) * cycle

    return pose


def _breathing(motion: Breathing, rng: np.random.Generator) -> Pose:
    breaths, baseline = _breaths(motion, rng), _baseline(motion.drift_mm, rng, 150, 1500)
    return lambda time_s: breaths(time_s) + baseline(time_s)


def _breath_hold(motion: BreathHold, rng: np.random.Generator) -> Pose:
    breaths, baseline = _breaths(motion, rng), _baseline(motion.drift_mm, rng, 150, 1500)
    inhale: Floats = np.array(motion.inhale_mm + motion.inhale_deg)
    per_mm = inhale / (math.hypot(*motion.inhale_mm) or math.inf)
    levels_mm = rng.normal(0, motion.repeatability_mm, 1024)

    def pose(time_s: float) -> Floats:
        hold, within_s = divmod(time_s, motion.free_s + motion.hold_s + 2 * HOLD_RAMP_S)
        held = _plateau(within_s - motion.free_s, HOLD_RAMP_S, motion.hold_s + 2 * HOLD_RAMP_S)
        level = per_mm * levels_mm[int(hold) % len(levels_mm)]
        mixed: Floats = held * level + (1 - held) * (breaths(time_s) - HOLD_DEPTH * inhale)
        return mixed + baseline(time_s)

    return pose


def _prostate(motion: Prostate, rng: np.random.Generator) -> Pose:
    wander = _baseline(PROSTATE_WANDER_MM, rng, 15, 150)
    drift: Floats = np.array(motion.drift_mm + NO_OFFSET)
    excursion: Floats = np.array(motion.excursion_mm + NO_OFFSET)
    starts_s = math.inf if motion.excursion_at_s is None else motion.excursion_at_s

    def pose(time_s: float) -> Floats:
        away = _plateau(time_s - starts_s, EXCURSION_RAMP_S, motion.excursion_s)
        return wander(time_s) + drift * math.tanh(time_s / motion.drift_s) + excursion * away

    return pose


def _trace(motion: TraceFile) -> Pose:
    trace = read_trace(motion.path)
    return lambda time_s: trace.at(time_s - motion.start_s)


def _plateau(time_s: float, ramp_s: float, whole_s: float) -> float:
    """0 outside [0, whole_s], and 1 inside but for a smooth ramp at each end."""
    rise = min(max(min(time_s, whole_s - time_s) / min(ramp_s, whole_s / 2), 0.0), 1.0)
    return rise * rise * (3 - 2 * rise)
