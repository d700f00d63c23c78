"""The external breathing signal, made into regressors for SI: standardised, and beside its running means."""

import math
from typing import Annotated

from kvtrack.geometry import Floats, Vector
from kvtrack.jit import kernel
from kvtrack.kernel_state import KernelState
from kvtrack.motion import history
from kvtrack.motion.history import LENGTH, History
from kvtrack.motion.regressors import MEANS_S, running_mean

FIRST_SAMPLES, FIRST_STEP_S = 80, 0.095
"""The signal's centre and unit are those of its first eight seconds of breathing."""
SILENT_S, STUCK_S = 0.5, 0.6
"""A live sensor sends more often than the first, and its noise changes its value more often than the second."""
SLIP_SIGMAS, LEAST_SLIP = 6.0, 0.5
"""A sample that misses its extrapolation by this many usual misses, and this share of the unit, may be a slip."""
FLAT, LEVELS = 0.2, 3
"""The signal is flat while it stays within this share of its unit. Pauses are timed at three levels."""
PAUSE_FACTOR, PAUSE_SLACK_S, PAUSE_KEPT, LONGEST_OVERDUE_S = 1.3, 0.4, 0.97, 2.0
_USUAL_SAMPLES = 100
_SPEED_S, _SWING_S = 0.1, 4.0


class Signal(KernelState):
    samples: int
    first: Annotated[Floats, FIRST_SAMPLES]
    sampled_s: float
    centre: float
    unit: float
    """Zero until the signal has been standardised."""
    time_s: float
    raw: float
    changed_s: float
    usual_miss2: float
    slip: float
    """The sum of the sudden steps that no frame has yet accounted for."""
    swing2: float
    """The recent variance of the standardised value about its slower running mean."""
    flat_at: float
    flat_since_s: float
    pauses_s: Annotated[Floats, LEVELS]
    """The longest that it has lately stayed flat, near each end of the breath and between."""
    path: History
    """The standardised value and its two quickest running means."""


@kernel
def add(signal: Signal, time_s: float, raw: float) -> None:
    if raw != signal.raw or not signal.samples:
        signal.changed_s = time_s
    if signal.unit:
        _extend(signal, time_s, (raw - signal.centre) / signal.unit)
    elif time_s - signal.changed_s < STUCK_S and (time_s - signal.sampled_s >= FIRST_STEP_S or not signal.samples):
        signal.first[signal.samples % FIRST_SAMPLES], signal.sampled_s = raw, time_s
        signal.samples += 1
        if signal.samples >= FIRST_SAMPLES:
            _standardise(signal)
    signal.time_s, signal.raw = time_s, raw


@kernel
def _standardise(signal: Signal) -> None:
    """The mean and standard deviation, leaving out spikes."""
    signal.centre, signal.unit = 0.0, math.inf
    for _ in range(6):
        count, total, squares = 0, 0.0, 0.0
        for raw in signal.first:
            if abs(raw - signal.centre) <= 4 * signal.unit:
                count, total, squares = count + 1, total + raw - signal.centre, squares + (raw - signal.centre) ** 2
        signal.centre += total / count
        signal.unit = math.sqrt(max(squares / count - (total / count) ** 2, 0.0))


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
    if abs(value - signal.flat_at) > FLAT or not path.count:
        level, flat_s = _level(signal), time_s - signal.flat_since_s if path.count and step_s < SILENT_S else 0.0
        signal.pauses_s[level] = max(flat_s, PAUSE_KEPT ** min(flat_s, 1.0) * signal.pauses_s[level])
        signal.flat_at, signal.flat_since_s = value, time_s
    quick = running_mean(before[1], before[0], value, step_s / MEANS_S[0])
    slow = running_mean(before[2], before[0], value, step_s / MEANS_S[1])
    signal.swing2 = running_mean(signal.swing2, (before[0] - before[2]) ** 2, (value - slow) ** 2, step_s / _SWING_S)
    history.append(path, time_s, (value, quick, slow))


@kernel
def _level(signal: Signal) -> int:
    return int(signal.flat_at > -0.5) + int(signal.flat_at > 0.5)


@kernel
def overdue_s(signal: Signal) -> float:
    """How much longer the signal has been flat than this patient pauses. A sensor can stick and still be noisy."""
    usual_s = PAUSE_FACTOR * signal.pauses_s[_level(signal)] + PAUSE_SLACK_S
    return max(signal.time_s - signal.flat_since_s - usual_s, 0.0) if signal.path.count > _USUAL_SAMPLES else 0.0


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
    stuck = signal.time_s - signal.changed_s >= STUCK_S or overdue_s(signal) >= LONGEST_OVERDUE_S
    return signal.path.count > 0 and time_s - signal.time_s < SILENT_S and not stuck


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
