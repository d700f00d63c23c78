"""Where the target will be after the system's latency, learned online for each axis.

    y(t + h) − y(t) = Σ_i a_i (y(t − lag_i) − y(t)) + b (y − mean) + c × size

The coefficients of the shortest lags, b and c vary with the phase of the breath, as quadratics in the squashed
displacement and velocity, so that breathing in and out may differ. Recursive least squares fits them all, with outliers
weighed down. While the target keeps still the step is dropped, unless it has been coming true: a prostate or a held
breath is best not predicted.
"""

import math
from typing import Annotated

from kvtrack.geometry import Floats, Vector
from kvtrack.jit import kernel
from kvtrack.kernel_state import KernelState, Many, many
from kvtrack.motion import history
from kvtrack.motion.history import LENGTH, History

LAGS_S = (0.2, 0.4, 0.8, 0.6, 1.0, 1.4, 1.8, 2.4, 3.0)
PHASED_LAGS = 3
"""The first so many also enter the phase-dependent part."""
_PLAIN, _PHASED, _PHASES = len(LAGS_S) + 2, PHASED_LAGS + 2, 5
_FEATURES = _PLAIN + _PHASES * _PHASED
_WAITING = 64
"""Forecasts not yet due: a second's worth at any frame rate."""

USUAL_LAG_S = 0.4
PLAIN_PRIOR, PHASED_PRIOR = 0.6, 0.15
"""Variances of the coefficients before any frame."""
DRIFT_PER_FRAME = 1e-5
MEAN_S, SIZE_S, SKILL_S = 8.0, 20.0, 1.5
USELESS_SKILL, FULL_SKILL = 0.3, 0.9
"""The share of the forecast that has lately come true."""
STILLNESS_LAGS, STILL_MM, MOVING_SHARE = 6, 0.45, 0.1
"""The target is still if it has kept this near over the first lags, and moving once this share of its size further."""
LEAST_SIZE_MM2 = 0.05
ERROR_FRAMES = 100
LEAST_STEP_S, LONGEST_STEP_S = 0.02, 0.3
"""A measurement that follows another sooner than the first shares its forecast."""
LEAST_SKILL_MM2 = 1e-4


class Autoregression(KernelState):
    path: History
    horizon_s: float
    watched_s: float
    learned: int
    """How many of the path's entries have been learned from, or skipped."""
    mean_mm: Annotated[Floats, 3]
    size_mm2: Annotated[Floats, 3]
    pace_mm2: Annotated[Floats, 3]
    error_mm2: Annotated[Floats, 3]
    agreement: Annotated[Floats, 3]
    """The recent mean of forecast × outcome."""
    boldness: Annotated[Floats, 3]
    """And of forecast²."""
    weights: Annotated[Floats, 3, _FEATURES]
    covariance: Annotated[Floats, 3, _FEATURES, _FEATURES]
    prior: Annotated[Floats, _FEATURES]
    spread: Annotated[Floats, _FEATURES]
    features: Annotated[Floats, _WAITING, 3, _FEATURES]
    forecast_mm: Annotated[Floats, _WAITING, 3]
    step_mm: Annotated[Floats, 3]


class Predictor:
    def __init__(self, horizon_s: float) -> None:
        self._handle = many(Autoregression, 1)
        self._state = state = self._handle[0]
        state.horizon_s, state.error_mm2[:] = horizon_s, 1.0
        state.prior[:_PLAIN], state.prior[_PLAIN:] = PLAIN_PRIOR, PHASED_PRIOR
        state.covariance[:, range(_FEATURES), range(_FEATURES)] = state.prior

    def predict(self, time_s: float, position_mm: Vector) -> Vector:
        return _predict(self._handle, time_s, position_mm)

    def refit(self) -> None:
        _learn_what_is_due(self._handle)

    def shift(self, shift_mm: Vector) -> None:
        self._state.path.position_mm[:] += shift_mm
        self._state.mean_mm[:] += shift_mm

    def break_off(self) -> None:
        """What follows a jump does not continue what came before."""
        self._state.path.unbroken_from = self._state.path.count


@kernel
def _predict(predictor: Many[Autoregression], time_s: float, position_mm: Vector) -> Vector:
    state = predictor[0]
    path, step = state.path, state.step_mm
    step_s = min(time_s - path.time_s[(path.count - 1) % LENGTH], LONGEST_STEP_S) if path.count else LONGEST_STEP_S
    if step_s >= LEAST_STEP_S:
        slot = path.count % _WAITING
        history.append(path, time_s, position_mm)
        state.watched_s += step_s
        for k in range(len(LAGS_S)):
            earlier = history.position_at(path, time_s - LAGS_S[k])
            for axis in range(3):
                state.features[slot, axis, k] = (earlier[axis] - position_mm[axis]) * USUAL_LAG_S / LAGS_S[k]
        for axis in range(3):
            step[axis] = _step_mm(state, slot, axis, position_mm[axis], step_s)
    return position_mm[0] + step[0], position_mm[1] + step[1], position_mm[2] + step[2]


@kernel
def _step_mm(state: Autoregression, slot: int, axis: int, now_mm: float, step_s: float) -> float:
    """Completes one axis's features, whose lags are already there, and makes its forecast."""
    features = state.features[slot, axis]
    state.mean_mm[axis] += step_s / min(state.watched_s, MEAN_S) * (now_mm - state.mean_mm[axis])
    away_mm, share = now_mm - state.mean_mm[axis], step_s / min(state.watched_s, SIZE_S)
    state.size_mm2[axis] += share * (away_mm**2 - state.size_mm2[axis])
    state.pace_mm2[axis] += share * (features[0] ** 2 - state.pace_mm2[axis])
    size_mm = math.sqrt(state.size_mm2[axis] + LEAST_SIZE_MM2)
    place, pace = (
        math.tanh(away_mm / size_mm),
        math.tanh(features[0] / math.sqrt(state.pace_mm2[axis] + LEAST_SIZE_MM2)),
    )
    features[_PLAIN - 2], features[_PLAIN - 1] = away_mm / 2, size_mm / 3
    phases = place, pace, place * pace, place * place - 1 / 3, pace * pace - 1 / 3
    for phase in range(_PHASES):
        for k in range(_PHASED):
            plain = k if k < PHASED_LAGS else k + _PLAIN - _PHASED
            features[_PLAIN + phase * _PHASED + k] = phases[phase] * features[plain]
    forecast_mm = 0.0
    for k in range(_FEATURES):
        forecast_mm += state.weights[axis, k] * features[k]
    state.forecast_mm[slot, axis] = forecast_mm
    return float(forecast_mm * _trust(state, slot, axis, size_mm))


@kernel
def _trust(state: Autoregression, slot: int, axis: int, size_mm: float) -> float:
    """1 while the target is on the move or the forecasts have been coming true, falling to 0 when neither holds."""
    moved_mm = 0.0
    for k in range(STILLNESS_LAGS):
        moved_mm = max(moved_mm, abs(state.features[slot, axis, k]) * LAGS_S[k] / USUAL_LAG_S)
    moving = (moved_mm - STILL_MM) / (MOVING_SHARE * size_mm)
    skill = state.agreement[axis] / (state.boldness[axis] + LEAST_SKILL_MM2)
    return float(min(max(moving, (skill - USELESS_SKILL) / (FULL_SKILL - USELESS_SKILL), 0.0), 1.0))


@kernel
def _learn_what_is_due(predictor: Many[Autoregression]) -> None:
    state, path = predictor[0], predictor[0].path
    now_s = path.time_s[(path.count - 1) % LENGTH]
    state.learned = max(state.learned, path.unbroken_from, path.count - _WAITING)
    while state.learned < path.count and path.time_s[state.learned % LENGTH] + state.horizon_s <= now_s + 1e-6:
        entry = state.learned % LENGTH
        outcome = history.position_at(path, path.time_s[entry] + state.horizon_s)
        step_s = min(path.time_s[(entry + 1) % LENGTH] - path.time_s[entry], LONGEST_STEP_S)
        for axis in range(3):
            _learn(state, state.learned % _WAITING, axis, outcome[axis] - path.position_mm[entry, axis], abs(step_s))
        state.learned += 1


@kernel
def _learn(state: Autoregression, slot: int, axis: int, outcome_mm: float, step_s: float) -> None:
    forecast_mm = state.forecast_mm[slot, axis]
    # Each frame counts alike, so that a deep breath does not vouch for the hold that follows it.
    size_mm2 = forecast_mm**2 + outcome_mm**2 + LEAST_SKILL_MM2
    state.agreement[axis] += step_s / SKILL_S * (forecast_mm * outcome_mm / size_mm2 - state.agreement[axis])
    state.boldness[axis] += step_s / SKILL_S * (forecast_mm**2 / size_mm2 - state.boldness[axis])
    error_mm, variance = outcome_mm, 0.0
    for i in range(_FEATURES):
        total = 0.0
        for j in range(_FEATURES):
            total += state.covariance[axis, i, j] * state.features[slot, axis, j]
        state.spread[i] = total
        variance += total * state.features[slot, axis, i]
        error_mm -= state.weights[axis, i] * state.features[slot, axis, i]
    usual_mm2 = state.error_mm2[axis] + LEAST_SKILL_MM2
    variance += usual_mm2 * max(1.0, abs(error_mm) / math.sqrt(usual_mm2 + variance))  # Huber's weight
    state.error_mm2[axis] += (min(error_mm**2, 9 * usual_mm2) - state.error_mm2[axis]) / min(
        state.learned + 5, ERROR_FRAMES
    )
    for i in range(_FEATURES):
        gain = state.spread[i] / variance
        state.weights[axis, i] += gain * error_mm
        for j in range(_FEATURES):
            state.covariance[axis, i, j] -= gain * state.spread[j]
        state.covariance[axis, i, i] += DRIFT_PER_FRAME * max(state.prior[i] - state.covariance[axis, i, i], 0.0)
