"""LR and AP, from a bank of Kalman filters that are blended by how well each has foretold the sightings.

    (LR, AP) = Σ_k φ_k w_k

Each φ_k is one of the `regressors`, and each 2-vector w_k wanders. The filters differ in the direction that they expect
motion in, and in how much drift. Each runs in two modes, which interact as in Blom and Bar-Shalom's multiple model:
the baseline is steady, or it has lately shifted. One view cannot tell these apart if the shift lay along its beam.
"""

import math
from typing import Annotated

import numpy as np

from kvtrack.geometry import Floats
from kvtrack.jit import kernel
from kvtrack.kernel_state import KernelState
from kvtrack.motion import filter_bank
from kvtrack.motion.filter_bank import LANES, Bank
from kvtrack.motion.parameters import MotionParameters
from kvtrack.motion.plane import Covariance, Direction
from kvtrack.motion.regressors import CREEP, OFFSET, RESIDUAL, TERMS, WANDER

MEMBERS = LANES // 2
"""Member m is steady in lane m, and shifted in lane MEMBERS + m."""
SET_UP_MM, DRIFTING_ODDS, TAIL_DEGREES = 7.0, 0.4, 20.0
_EVIDENCE_PER_DEG = 0.5
_ENDLESS_S = 1e6
_SCALE_RANGE = (1e-3, 1e3)
_LEAST_ACTIVITY, _ACTIVITY_S, _FIRST_SCALE_RATE = 0.3, 1.0, 0.2
_SETTLED = 0.95
"""A shift that is this probable becomes the baseline, so that the next can be feared."""


class HorizontalBank(Bank):
    states = 2 * TERMS


class Blend(KernelState):
    bank: HorizontalBank
    log_prior: Annotated[Floats, MEMBERS]
    evidence: Annotated[Floats, MEMBERS]
    lasting: Annotated[Floats, MEMBERS]
    """The log-likelihood of the recent frames, and a share of it over minutes."""
    weight: Annotated[Floats, MEMBERS]
    shifted: float
    """The probability of that mode."""
    caution: float
    spent_mm2: float
    dissent_caution: float
    doubt: Annotated[Floats, LANES]
    dissent: Annotated[Floats, LANES]
    """The weights for the covariance."""
    scale: Annotated[Floats, LANES]
    """The learned size of the residual."""
    least_scale: float
    views: float
    """How many independent ones there have been."""
    surprise: float
    """The recent mean of the misfit."""
    baseline_mm2: float
    swing_mm2: float
    """The `spreads_mm2` after the last frame."""
    entered_mm2: Annotated[Floats, 3]
    """What the last frame's sudden shifts added to the mixture's offset, for a smoothing pass."""
    rows: Annotated[Floats, 2, 2 * TERMS]


def start(state: Blend, parameters: MotionParameters, ap_per_si: float) -> None:
    """`ap_per_si` is 1 if anterior and superior have the same sign in room axes, else −1."""
    bank, p = state.bank, parameters
    drifting = np.arange(LANES) % 2
    drift = p.drifting_factor**drifting
    terms = (  # variance, lifetime and roundness, in the order of the regressors
        (p.drift_mm2_per_s * _ENDLESS_S / 2 * drift, _ENDLESS_S, p.slow_roundness),
        (p.residual_mm2, p.residual_s, 0.0),
        (p.wander_mm2 * drift, p.wander_s, p.roundness),
        (p.breathing_gain2, math.inf, p.roundness),
        (p.creep_gain2, math.inf, p.slow_roundness),
        (p.band_gain2, math.inf, p.roundness),
        (p.band_gain2, math.inf, p.roundness),
        (p.varying_gain2, p.varying_gain_s, p.roundness),
    )
    angle = np.arange(LANES) * np.pi / MEMBERS
    lr, ap = math.sqrt(p.lr_share) * np.cos(angle), np.sin(angle)
    long = np.array([lr * lr, lr * ap, ap * ap]) / (lr * lr + ap * ap)
    round_ = np.array([[p.lr_share], [0.0], [1.0]]) / (1 + p.lr_share)
    for k, (variance, lifetime_s, roundness) in enumerate(terms):
        xx, xz, zz = variance * (long + roundness * round_) / (1 + roundness)
        bank.stationary[2 * k, 0], bank.stationary[2 * k + 1] = xx, (zz, xz)
        bank.lifetime_s[2 * k : 2 * k + 2] = lifetime_s
    bank.stationary[2 * CREEP + 1, 0] += p.creep_ap_gain2
    filter_bank.start(bank)
    bank.covariance[:2, :2] = SET_UP_MM**2 * np.eye(2)[:, :, None]
    bank.means[:] = 0.0
    bank.means[2 * CREEP + 1] = p.creep_ap_gain * ap_per_si
    state.log_prior[:] = math.log(DRIFTING_ODDS) * drifting[:MEMBERS]
    state.evidence[:] = state.lasting[:] = 0.0
    state.scale[:], state.least_scale = 1.0, _SCALE_RANGE[0]
    state.surprise, state.shifted, state.views, state.caution = 1.0, 0.0, 0.0, p.caution
    state.dissent_caution, state.spent_mm2 = p.caution * p.dissent, p.spent_mm2
    weigh(state)


@kernel
def write_row(row: Floats, regressors: Floats, direction: Direction) -> None:
    for term in range(TERMS):
        row[2 * term], row[2 * term + 1] = regressors[term] * direction[0], regressors[term] * direction[1]


@kernel
def forecast(state: Blend, step_s: float, regressors: Floats) -> tuple[Direction, Covariance]:
    """LR and AP this long after the last frame, and their covariance."""
    bank, lr, ap = state.bank, state.rows[0], state.rows[1]
    filter_bank.set_step(bank, step_s)
    write_row(lr, regressors, (1.0, 0.0))
    write_row(ap, regressors, (0.0, 1.0))
    covariance = filter_bank.covary(bank, lr, lr), filter_bank.covary(bank, lr, ap), filter_bank.covary(bank, ap, ap)
    return (filter_bank.expect(bank, lr), filter_bank.expect(bank, ap)), covariance


@kernel
def spreads_mm2(state: Blend, regressors: Floats) -> tuple[float, float]:
    """The variance of all but the residual in the least known direction, and the residual's in an average one."""
    regressors[RESIDUAL] = 0.0
    xx, xz, zz = forecast(state, 0.0, regressors)[1]
    regressors[RESIDUAL], bank, swing_mm2 = 1.0, state.bank, 0.0
    for lane in range(LANES):
        both_mm2 = bank.stationary[2 * RESIDUAL, 0, lane] + bank.stationary[2 * RESIDUAL + 1, 0, lane]
        swing_mm2 += bank.weight[lane] * state.scale[lane] * both_mm2 / 2
    return (xx + zz) / 2 + math.hypot((xx - zz) / 2, xz), swing_mm2


@kernel
def advance(state: Blend, parameters: MotionParameters) -> None:
    """Takes the step last forecast. A target that has just been surprising is expected to go on being so."""
    bank = state.bank
    activity = (_LEAST_ACTIVITY + (1 - _LEAST_ACTIVITY) * state.surprise) ** parameters.activity
    for lane in range(LANES):
        slow = activity * (1 + parameters.scaled_share * state.scale[lane]) / (1 + parameters.scaled_share)
        for axis in range(2):
            bank.activity[2 * OFFSET + axis, lane] = bank.activity[2 * WANDER + axis, lane] = slow
            bank.activity[2 * RESIDUAL + axis, lane] = activity * state.scale[lane]
    filter_bank.advance(bank)


@kernel
def widen(state: Blend, offset_mm2: Covariance) -> None:
    """Adds this covariance to every filter's offset."""
    state.entered_mm2[0], state.entered_mm2[1], state.entered_mm2[2] = offset_mm2
    for lane in range(LANES):
        state.bank.covariance[0, 0, lane] += offset_mm2[0]
        state.bank.covariance[1, 0, lane] += offset_mm2[1]
        state.bank.covariance[1, 1, lane] += offset_mm2[2]


@kernel
def pending_mm2(state: Blend) -> float:
    """How much less sure of its offset the shifted mode is than the steady one, and how far from it."""
    bank, total_mm2 = state.bank, 0.0
    for axis in range(2):
        for m in range(MEMBERS):
            wider_mm2 = bank.covariance[axis, axis, MEMBERS + m] - bank.covariance[axis, axis, m]
            total_mm2 += state.weight[m] * (wider_mm2 + (bank.means[axis, MEMBERS + m] - bank.means[axis, m]) ** 2)
    return total_mm2


@kernel
def interact(state: Blend, shifting: float, shift_mm2: Covariance) -> None:
    """Mixes the modes, given the probability of a shift in this step, and its covariance times that probability."""
    bank, was, settling = state.bank, state.shifted, state.shifted > _SETTLED or pending_mm2(state) < state.spent_mm2
    state.shifted = shifting + (1 - shifting) * was * (1 - settling)
    to_steady, to_shifted = was * settling / (1 - was + was * settling), shifting * (1 - was) / state.shifted
    for k in range(3):
        state.entered_mm2[k] += shift_mm2[k]
    apart, mean, covariance = bank.spread, bank.means, bank.covariance
    for i in range(2 * TERMS):
        for m in range(MEMBERS):
            apart[i, m] = mean[i, MEMBERS + m] - mean[i, m]
            mean[i, m] += to_steady * apart[i, m]
            mean[i, MEMBERS + m] -= to_shifted * apart[i, m]
        for j in range(i + 1):
            for m in range(MEMBERS):
                wider, both = covariance[i, j, MEMBERS + m] - covariance[i, j, m], apart[i, m] * apart[j, m]
                covariance[i, j, m] += to_steady * (wider + (1 - to_steady) * both)
                covariance[i, j, MEMBERS + m] += to_shifted * ((1 - to_shifted) * both - wider)
    for m in range(MEMBERS):
        larger = state.scale[MEMBERS + m] - state.scale[m]
        state.scale[m] += to_steady * larger
        state.scale[MEMBERS + m] -= to_shifted * larger
        covariance[0, 0, MEMBERS + m] += shift_mm2[0] / state.shifted
        covariance[1, 0, MEMBERS + m] += shift_mm2[1] / state.shifted
        covariance[1, 1, MEMBERS + m] += shift_mm2[2] / state.shifted


@kernel
def credit(state: Blend, parameters: MotionParameters, step_s: float, turned_deg: float) -> None:
    """Judges the members, the modes and the residual's size by the last innovation, as far as its view is new."""
    share = 1 - math.cos(math.radians(turned_deg)) ** 2 * math.exp(-step_s / parameters.independent_s)
    bank, lead, misfit = state.bank, 0.0, 0.0
    for m in range(MEMBERS):
        lead += state.weight[m] * (bank.log_likelihood[MEMBERS + m] - bank.log_likelihood[m])
    most = _EVIDENCE_PER_DEG * turned_deg  # only a turn can tell anything of a shift along the beam
    factor = math.exp(min(max(parameters.shift_evidence * share * lead, -most), most))
    state.shifted = shifted = min(with_odds(state.shifted, factor), 1 - 1e-9)
    faded = -math.expm1(-share * parameters.independent_s / parameters.memory_s)
    slower = parameters.memory_s / parameters.lasting_s
    for m in range(MEMBERS):
        gained = share * ((1 - shifted) * bank.log_likelihood[m] + shifted * bank.log_likelihood[MEMBERS + m])
        state.evidence[m] += gained - faded * state.evidence[m]
        state.lasting[m] += parameters.lasting_share * gained - faded * slower * state.lasting[m]
        misfit += state.weight[m] * ((1 - shifted) * bank.misfit[m] + shifted * bank.misfit[MEMBERS + m])
    state.surprise -= math.expm1(-step_s / _ACTIVITY_S) * (misfit - state.surprise)
    state.views += share
    rate = share * (parameters.scale_rate + _FIRST_SCALE_RATE / (state.views + 1))
    for lane in range(LANES):
        scale = state.scale[lane] * (1 + min(rate, 0.5) * (bank.misfit[lane] - 1))
        state.scale[lane] = min(max(scale, state.least_scale), _SCALE_RANGE[1])


@kernel
def weigh(state: Blend) -> None:
    """Missing a shift costs more than fearing one, so the covariance gives it better odds than the mean does."""
    for m in range(MEMBERS):
        state.weight[m] = state.log_prior[m] + state.lasting[m] + state.evidence[m]
    filter_bank.normalise(state.weight)
    _share_out(state, 1.0, state.bank.weight)
    _share_out(state, state.caution, state.doubt)
    _share_out(state, state.dissent_caution, state.dissent)
    filter_bank.collapse(state.bank, state.doubt, state.dissent)


@kernel
def _share_out(state: Blend, factor: float, weight: Floats) -> None:
    shifted = with_odds(state.shifted, factor)
    for m in range(MEMBERS):
        weight[m], weight[MEMBERS + m] = (1 - shifted) * state.weight[m], shifted * state.weight[m]


@kernel
def with_odds(probability: float, factor: float) -> float:
    return factor * probability / (1 + (factor - 1) * probability)
