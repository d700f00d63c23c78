"""The external breathing signal, made into regressors for SI: standardised, and beside its running means."""

import math

from kvtrack.geometry import Vector
from kvtrack.jit import kernel
from kvtrack.kernel_state import KernelState
from kvtrack.motion import history
from kvtrack.motion.history import LENGTH, History
from kvtrack.motion.regressors import MEANS_S, running_mean

STANDARDISING_S = 8.0
"""The signal's centre and unit are those of its first breaths."""
SILENT_S, STUCK_S = 0.5, 0.6
"""A live sensor sends more often than the first, and its noise changes its value more often than the second."""
SLIP_SIGMAS, LEAST_SLIP = 6.0, 0.5
"""A sample that misses its extrapolation by this many usual misses, and this share of the unit, may be a slip."""
_USUAL_SAMPLES = 100
_SPEED_S = 0.1


class Signal(KernelState):
    samples: int
    watched_s: float
    centre: float
    variance: float
    unit: float
    """Zero until the signal has been standardised."""
    time_s: float
    raw: float
    changed_s: float
    usual_miss2: float
    slip: float
    """The sum of the sudden steps that no frame has yet accounted for."""
    path: History
    """The standardised value and its two quickest running means."""


@kernel
def add(signal: Signal, time_s: float, raw: float) -> None:
    step_s = time_s - signal.time_s if signal.samples else 0.0
    if raw != signal.raw or not signal.samples:
        signal.changed_s = time_s
    if signal.unit:
        _extend(signal, time_s, (raw - signal.centre) / signal.unit)
    elif time_s - signal.changed_s < STUCK_S:
        signal.samples += 1
        away = raw - signal.centre
        signal.centre += away / signal.samples
        signal.variance += (away * (raw - signal.centre) - signal.variance) / signal.samples
        signal.watched_s += min(step_s, SILENT_S)
        if signal.watched_s >= STANDARDISING_S:
            signal.unit = math.sqrt(signal.variance)
    signal.time_s, signal.raw = time_s, raw


@kernel
def _extend(signal: Signal, time_s: float, value: float) -> None:
    step_s, path = time_s - signal.time_s, signal.path
    before = history.position_at(path, signal.time_s) if path.count else (value, value, value)
    if path.count and step_s < SILENT_S:
        miss, limit2 = value - at(signal, time_s)[0], SLIP_SIGMAS**2 * signal.usual_miss2 + LEAST_SLIP**2
        if miss**2 > limit2:  # a step is no speed, so the whole past steps with it
            signal.slip, before = signal.slip + miss, (before[0] + miss, before[1] + miss, before[2] + miss)
            _move_path(signal, miss)
        signal.usual_miss2 += (min(miss**2, limit2) - signal.usual_miss2) / min(path.count, _USUAL_SAMPLES)
    quick = running_mean(before[1], before[0], value, step_s / MEANS_S[0])
    history.append(path, time_s, (value, quick, running_mean(before[2], before[0], value, step_s / MEANS_S[1])))


@kernel
def take_back_slip(signal: Signal) -> None:
    """A frame has shown that it was the sensor that stepped, and not the patient."""
    signal.centre += signal.slip * signal.unit
    _move_path(signal, -signal.slip)
    signal.slip = 0.0


@kernel
def _move_path(signal: Signal, by: float) -> None:
    for slot in range(LENGTH):
        for column in range(3):
            signal.path.position_mm[slot, column] += by


@kernel
def is_live(signal: Signal, time_s: float) -> bool:
    return signal.path.count > 0 and time_s - signal.time_s < SILENT_S and signal.time_s - signal.changed_s < STUCK_S


@kernel
def at(signal: Signal, time_s: float) -> Vector:
    """The value and its running means: interpolated, or carried on for a moment beyond the newest sample."""
    path = signal.path
    ahead = min(time_s - path.time_s[(path.count - 1) % LENGTH], 2 * _SPEED_S) / _SPEED_S
    now = history.position_at(path, time_s)
    if ahead <= 0:
        return now
    then = history.position_at(path, signal.time_s - _SPEED_S)
    return now[0] + ahead * (now[0] - then[0]), now[1] + ahead * (now[1] - then[1]), now[2] + ahead * (now[2] - then[2])
