"""Kernels against slow, plain versions."""

import numpy as np
import pytest

from kvtrack.kernel_state import new
from kvtrack.motion import blend, filter_bank, history
from kvtrack.motion.matrices import invert
from kvtrack.motion.parameters import FITTED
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
    rng, state = np.random.default_rng(lane), new(blend.Blend)
    blend.start(state, FITTED, 1.0)
    bank = state.bank
    bank.weight[:] = np.arange(filter_bank.LANES) == lane

    def whole(lower):
        return np.tril(lower) + np.tril(lower, -1).T

    mean, covariance = bank.means[:, lane].copy(), whole(bank.covariance[:, :, lane])
    stationary = whole(np.diag(bank.stationary[:, 0, lane]) + np.diag(bank.stationary[1:, 1, lane], -1))
    kept = np.exp(-0.2 / bank.lifetime_s)
    for _ in range(30):
        bank.row[:], measured = rng.normal(size=16), rng.normal()
        row = bank.row.copy()
        mean, covariance = kept * mean, stationary + np.outer(kept, kept) * (covariance - stationary)
        filter_bank.collapse(bank, bank.weight, bank.weight)
        filter_bank.set_step(bank, 0.2)
        forecast = filter_bank.expect(bank, bank.row), filter_bank.covary(bank, bank.row, bank.row)
        assert forecast == pytest.approx((row @ mean, row @ covariance @ row))

        filter_bank.advance(bank)
        filter_bank.observe(bank, measured, 0.03, 20.0)
        gain = covariance @ row / (row @ covariance @ row + 0.03)
        mean, covariance = mean + gain * (measured - row @ mean), covariance - np.outer(gain, row @ covariance)
    assert bank.means[:, lane] == pytest.approx(mean, abs=1e-7)
    assert whole(bank.covariance[:, :, lane]) == pytest.approx(covariance, abs=1e-7)


def test_history_interpolates_around_its_ring_and_stops_at_a_gap():
    path, times = new(history.History), np.cumsum(np.random.default_rng(0).uniform(0.05, 0.3, 700))
    for time in times:
        history.append(path, time, (0.0, np.sin(time), 0.0))
    for time in times[-1] - np.array([0.0, 0.37, 9.1]):
        assert history.position_at(path, time)[1] == pytest.approx(np.interp(time, times, np.sin(times)))
    history.append(path, times[-1] + 20, (1.0, 2.0, 3.0))
    assert history.position_at(path, times[-1]) == (1.0, 2.0, 3.0)


@pytest.mark.parametrize("period_s", [3.0, 5.5])
def test_phase_runs_evenly_through_each_breath(period_s):
    path, lags = new(history.History), []
    for time in np.arange(0, 30, 0.1):
        history.append(path, time, (0.0, 7 + 4 * np.cos(2 * np.pi * time / period_s), 0.0))
        lags.append((phase_of(path, time) - time / period_s + 0.5) % 1 - 0.5)
    assert np.ptp(lags[100:]) < 0.02
