"""SI between frames, from a bank of Kalman filters:

    SI = offset + smooth, rough and slow residuals + gains on the breathing signal, its bands and their products

The smooth residual is the sum of two opposed processes. The filters differ in the sizes of the residuals, and half
ignore the signal, so the evidence decides how this target moves and what a signal is worth.
"""

import math
from typing import Annotated

import numpy as np

from kvtrack.geometry import Floats, Vector
from kvtrack.jit import kernel
from kvtrack.kernel_state import KernelState
from kvtrack.motion import filter_bank
from kvtrack.motion.filter_bank import LANES, Bank
from kvtrack.motion.parameters import MotionParameters

OFFSET, SLOW, SMOOTH, OPPOSED, ROUGH, GAIN, VARYING_GAIN, QUICK_BAND, SLOW_BAND, SQUARE, LOOP = range(11)
STILL_MM2 = 0.01
SLOW_FACTOR, ROUGH_FACTOR = 6.0, 3.0
"""Between one size and the next."""
FREE = LANES // 2
"""The lanes before this one ignore the signal."""
UNKNOWN_MM, GAIN_MM = 50.0, 8.0
TAIL_DEGREES = 6.0
MOST_LEAD = 10.0
"""In log-likelihood. A patient or a sensor can change at any time, so no filter is ever ruled out."""


class SiBank(Bank):
    states = LOOP + 1


class SiFilter(KernelState):
    bank: SiBank
    evidence: Annotated[Floats, LANES]
    guided: bool
    """Whether the mixture includes the filters that follow the signal."""


def start(state: SiFilter, parameters: MotionParameters) -> None:
    bank, lanes, p = state.bank, np.arange(LANES), parameters
    smooth_mm2 = np.geomspace(STILL_MM2, p.si_smooth_mm2, 4)[lanes % 4] * (lanes < FREE)
    bank.lifetime_s[:] = math.inf
    bank.lifetime_s[SLOW:GAIN] = p.si_slow_s, p.si_smooth_s, p.si_smooth_s / 2, p.si_rough_s
    bank.lifetime_s[VARYING_GAIN] = p.signal_varying_s
    variance = bank.stationary[:, 0]
    variance[OFFSET], variance[SLOW] = UNKNOWN_MM**2, p.si_slow_mm2 * SLOW_FACTOR ** (lanes // 4 % 4)
    # One noise drives both, with opposite signs; their sum then has the variance `smooth_mm2`.
    variance[SMOOTH], variance[OPPOSED], bank.stationary[OPPOSED, 1] = 6 * smooth_mm2, 3 * smooth_mm2, -4 * smooth_mm2
    variance[ROUGH] = p.si_rough_share * smooth_mm2 + p.si_guided_mm2 * ROUGH_FACTOR ** (lanes % 4) * (lanes >= FREE)
    variance[GAIN, FREE:], variance[VARYING_GAIN, FREE:] = GAIN_MM**2, p.signal_varying_mm2
    variance[QUICK_BAND:SQUARE, FREE:], variance[SQUARE:, FREE:] = p.signal_band_mm2, p.signal_square_mm2
    filter_bank.start(bank)
    weigh(state, False)


@kernel
def weigh(state: SiFilter, guided: bool) -> None:
    bank, state.guided = state.bank, guided
    for lane in range(LANES):
        bank.weight[lane] = state.evidence[lane] if guided or lane < FREE else -math.inf
    filter_bank.normalise(bank.weight)
    filter_bank.collapse(bank, bank.weight, bank.weight)


@kernel
def forecast(state: SiFilter, step_s: float, guided: bool, signal: Vector) -> tuple[float, float]:
    """SI and its variance, this long after the last frame. `signal` is the value and its two running means."""
    if guided != state.guided:
        weigh(state, guided)
    bank, row = state.bank, state.bank.row
    filter_bank.set_step(bank, step_s)
    row[OFFSET] = row[SLOW] = row[SMOOTH] = row[OPPOSED] = row[ROUGH] = 1.0
    row[GAIN] = row[VARYING_GAIN] = signal[0]
    row[QUICK_BAND], row[SLOW_BAND] = signal[0] - signal[1], signal[0] - signal[2]
    row[SQUARE] = math.hypot(2.0, signal[0]) * 4 - 8  # a square that stays tame in a deep breath
    row[LOOP] = math.tanh(signal[0]) * row[QUICK_BAND]
    return filter_bank.expect(bank, row), filter_bank.covary(bank, row, row)


@kernel
def gain_mm(state: SiFilter) -> float:
    """How far SI moves for each unit of a breath."""
    mean = state.bank.mixture_mean
    return float(mean[GAIN] + mean[VARYING_GAIN] + mean[SLOW_BAND])


@kernel
def observe(
    state: SiFilter,
    parameters: MotionParameters,
    step_s: float,
    si_mm: float,
    noise_mm2: float,
    shift_mm2: float,
    unseen_mm2: float,
) -> None:
    """Takes in a frame at the moment last forecast, after a sudden shift of this variance.

    Sparse frames can fall in step with the breathing, and then flatter a filter that expects none. One that has no
    signal to follow is therefore judged on a squared miss of at least `unseen_mm2`, as it would have been meanwhile.
    """
    bank = state.bank
    filter_bank.advance(bank)
    for lane in range(LANES):
        bank.covariance[OFFSET, OFFSET, lane] += shift_mm2
    filter_bank.observe(bank, si_mm, noise_mm2, TAIL_DEGREES)
    for lane in range(FREE):
        if unseen_mm2 > bank.innovation[lane] ** 2:
            variance = bank.variance[lane]
            bank.log_likelihood[lane] = filter_bank.log_student(unseen_mm2 / variance, variance, TAIL_DEGREES)
    counted_s = min(step_s, 3 * parameters.si_independent_s)
    kept, share = math.exp(-counted_s / parameters.si_memory_s), -math.expm1(-step_s / parameters.si_independent_s)
    least = -math.inf
    for lane in range(LANES):
        # Without a signal there is nothing to choose between a filter that would follow one and its fellow.
        alike = lane if state.guided else lane % FREE
        state.evidence[lane] = kept * state.evidence[lane] + share * bank.log_likelihood[alike]
        least = max(least, state.evidence[lane] - MOST_LEAD)
    for lane in range(LANES):
        state.evidence[lane] = max(state.evidence[lane], least)
    weigh(state, state.guided)
