"""What can go wrong between sparse kV frames: a target that moves too much, or a breathing signal that misleads."""

import math

from kvtrack.belief import SIGMAS_95
from kvtrack.clock import CONTINUOUS_S
from kvtrack.kernel_state import Many
from kvtrack.motion import si_filter, step
from kvtrack.plan import MAX_KV_INTERVAL_S
from kvtrack.safety.faults import NO_FAULT, Fault

ALLOWANCE_MM, MISFIT_KEPT, MISFIT_LIMIT = 0.7, 0.6, 8.0
"""The signal no longer holds once a fading sum of SI's squared misses, over their variances, passes the limit."""
SURE = 0.95
"""A breathing target relies on the signal once the filters that follow it have had this share of the weight."""
LEAST_WATCHED_S = 8.0
"""Sparse frames can fall in step with the breathing, so only this much continuous imaging shows how a target moves."""


class SparseWatch:
    def __init__(self, track: Many[step.Track]) -> None:
        self._track, self._state = track, track[0]
        self._si, self._covariance_mm2 = self._state.target.si, self._state.target.covariance_mm2
        self._guided = track["target"]["si"]["guided"]  # a view, read in a tenth of the time that a field takes
        self._guided_weights = self._si.bank.weight[si_filter.FREE :]
        self._frame_s, self._gap_s, self._interval_s = -math.inf, math.inf, 0.0
        self._relies_on_signal, self._misfit, self._guided_share = False, 0.0, 0.0
        self._watched_s = 0.0
        self._regressors = self._state.target.regressors

    def see(self, time_s: float) -> float:
        """Takes the kV frame just fitted. Returns how wide an interval grows by the next."""
        gap_s = time_s - self._frame_s
        self._interval_s = min(gap_s, self._gap_s, MAX_KV_INTERVAL_S)  # one long gap is a pause
        self._frame_s, self._gap_s = time_s, gap_s
        state, sparse = self._state, gap_s > CONTINUOUS_S
        self._watched_s += 0.0 if sparse else gap_s
        guided = bool(self._guided.item())
        if guided:
            self._guided_share = float(self._guided_weights.sum())
            self._relies_on_signal |= self._guided_share > SURE and self._regressors.creeping < 0.5
        misfit = state.si_miss_mm**2 / (state.si_miss_mm2 + ALLOWANCE_MM**2) if sparse and guided else 0.0
        self._misfit = MISFIT_KEPT * min(self._misfit, MISFIT_LIMIT) + misfit
        if self._interval_s <= CONTINUOUS_S:
            return 0.0
        if self._watched_s < LEAST_WATCHED_S:
            return si_filter.UNKNOWN_MM
        if guided and self._guided_share > 0.5:
            return SIGMAS_95 * math.sqrt(step.unfollowed_mm2(self._track))
        step.forecast(self._track, time_s + self._interval_s)
        return SIGMAS_95 * math.sqrt(self._covariance_mm2.diagonal().max())

    def faults(self, time_s: float) -> Fault:
        if not self._relies_on_signal or max(self._gap_s, time_s - self._frame_s) <= CONTINUOUS_S:
            return NO_FAULT
        if not step.has_signal(self._track, time_s):
            return Fault.BREATHING_LOST
        return Fault.BREATHING_MISMATCH if self._misfit > MISFIT_LIMIT or self._guided_share < 1 - SURE else NO_FAULT
