"""Kernels against slow, plain versions."""

import numpy as np
import pytest

from kvtrack.kernel_state import zeroed
from kvtrack.motion import blend_prior, filter_bank, history
from kvtrack.motion.matrices import invert
from kvtrack.motion.published.phase import phase_of


def test_invert_touches_only_the_leading_block():
    factor = np.random.default_rng(0).normal(size=(6, 6))
    matrix = factor @ factor.T
    expected = matrix.copy()
    expected[:4, :4] = np.linalg.inv(matrix[:4, :4])
    invert(matrix, 4)
    assert matrix == pytest.approx(expected)


@pytest.mark.parametrize("lane", [0, 5, 31])
def test_each_lane_of_the_bank_is_a_textbook_kalman_filter(lane):
    rng, bank = np.random.default_rng(lane), blend_prior.first_bank(1.0)

    def whole_covariance():
        lower = np.tril(bank.covariance[:, :, lane])
        return lower + np.tril(lower, -1).T

    mean, covariance, stationary = bank.belief[:, lane].copy(), whole_covariance(), np.zeros((16, 16))
    for term, (lr, both, ap) in enumerate(bank.stationary[:, :, lane]):
        stationary[2 * term : 2 * term + 2, 2 * term : 2 * term + 2] = [[lr, both], [both, ap]]
    for angle in np.arange(30) * 0.1:
        bank.signals[3:], direction, measured = rng.normal(size=5), (np.cos(angle), -np.sin(angle)), rng.normal()
        along = (np.sin(angle), np.cos(angle))
        filter_bank.foresee(bank, 0.2, 1.0, along)
        filter_bank.depth_given(bank, measured, 0.03, 0.0, np.inf)
        filter_bank.advance(bank)
        filter_bank.look_along(bank, direction)
        filter_bank.observe(bank, measured, 0.03)

        kept, row = np.repeat(np.exp(-0.2 / bank.lifetime_s), 2), np.kron(bank.signals, direction)
        mean, covariance = kept * mean, np.outer(kept, kept) * covariance + (1 - kept**2) * stationary
        gain = covariance @ row / (row @ covariance @ row + 0.03)
        mean, covariance = mean + gain * (measured - row @ mean), covariance - np.outer(gain, row @ covariance)
        row = np.kron(bank.signals, along)
        assert (bank.depth_mm[lane], bank.depth_mm2[lane]) == pytest.approx((row @ mean, row @ covariance @ row))
    assert bank.belief[:, lane] == pytest.approx(mean, abs=1e-8)
    assert whole_covariance() == pytest.approx(covariance, abs=1e-8)


def test_history_interpolates_around_its_ring_and_stops_at_a_gap():
    path, times = zeroed(history.HISTORY), np.cumsum(np.random.default_rng(0).uniform(0.05, 0.3, 700))
    for time in times:
        history.append(path, time, (0.0, np.sin(time), 0.0))
    for time in times[-1] - np.array([0.0, 0.37, 9.1]):
        assert history.position_at(path, time)[1] == pytest.approx(np.interp(time, times, np.sin(times)))
    history.append(path, times[-1] + 20, (1.0, 2.0, 3.0))
    assert history.position_at(path, times[-1]) == (1.0, 2.0, 3.0)


@pytest.mark.parametrize("period_s", [3.0, 5.5])
def test_phase_runs_evenly_through_each_breath(period_s):
    path, lags = zeroed(history.HISTORY), []
    for time in np.arange(0, 30, 0.1):
        history.append(path, time, (0.0, 7 + 4 * np.cos(2 * np.pi * time / period_s), 0.0))
        lags.append((phase_of(path, time) - time / period_s + 0.5) % 1 - 0.5)
    assert np.ptp(lags[100:]) < 0.02
