"""One clock for the whole fraction, whatever the clocks of the kV imager, the MV imager and the breathing sensor do.

It runs at the kV imager's pace. Live, the other sources are set against it by their promptest arrivals and their
measured delays. Offline, all stamps are taken to be on one clock.
"""

import math
from collections import deque

from kvtrack.frame import Breathing, Exposure, Frame, Measurement, Sightings, Tick
from kvtrack.geometry import View
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.source_clock import SourceClock, TimingSettings

CONTINUOUS_S = 0.5
"""With continuous imaging, kV frames are never further apart than this."""
SILENCE_PERIODS, SILENCE_INTERVALS = 2.5, 2.0
"""Silence begins this many frame periods after the last kV frame, or this many of the plan's declared intervals."""
INTERVAL_SLACK = 1.1
TICK_S = 0.1
"""Between sparse frames, a verdict is given this often."""
UNKNOWN_PAUSE_S = 60.0
"""Assumed between acquisitions when neither clock tells."""
LEAST_STEP_S = 1e-3
_KEPT_PERIODS = 5
_NO_VIEW = View(0.0, 0.0, 0.0)


class Clock:
    def __init__(self, settings: TimingSettings, kv_interval_s: float | None = None) -> None:
        self._sources = {source: SourceClock(settings) for source in ("mv", "breathing")}
        self._sources["kv"] = SourceClock(settings, SILENCE_INTERVALS * (kv_interval_s or 0.0))
        self._interval_s, self._least_wait_s = kv_interval_s, settings.budget_ms / 1000
        self.time_s = -math.inf
        """Of the latest good measurement. It never runs backwards."""
        self._stamp_offset_s = 0.0
        self._host_offset_s: float | None = None
        self._kv_s = self._silent_from_s = -math.inf
        self._periods_s: deque[float] = deque(maxlen=_KEPT_PERIODS)
        self._slow_frames = 0
        self._ended_silence = False

    def stamp(self, measurement: Measurement, arrived_s: float | None) -> tuple[float, Fault]:
        """The measurement's time, and what is wrong with its stamp or angle. One with a fault gets the present time."""
        if isinstance(measurement, Frame | Sightings):
            exposure, source = measurement.exposure, self._sources[measurement.exposure.source]
        elif isinstance(measurement, Breathing):
            exposure = Exposure(measurement.time_s, _NO_VIEW, delay_s=measurement.delay_s)
            source = self._sources["breathing"]
        else:
            return self._now(measurement, arrived_s), NO_FAULT
        before_s, (faults, restarted) = source.good_s, source.advance(exposure, arrived_s)
        if faults:
            return self._now(None, arrived_s), faults
        kv, step_s = source is self._sources["kv"], exposure.time_s - before_s
        if arrived_s is None:
            if step_s <= 0 and exposure.time_s + self._stamp_offset_s <= self.time_s - self._restarted_within_s(kv):
                self._stamp_offset_s = self.time_s + UNKNOWN_PAUSE_S - exposure.time_s
            time_s = exposure.time_s + self._stamp_offset_s
        else:
            time_s = self._live_time_s(exposure, source.exposed_s(exposure), kv, step_s if restarted else None)
        if kv:
            self._note_kv(time_s, exposure.delay_s)
        self.time_s = max(self.time_s, time_s)
        return time_s, NO_FAULT

    def _restarted_within_s(self, kv: bool) -> float:
        """Sources that share a clock all see it restart, and only the first may add the pause."""
        return 0.0 if kv and self._kv_s == self.time_s else CONTINUOUS_S

    def _live_time_s(self, exposure: Exposure, exposed_s: float, kv: bool, restart_step_s: float | None) -> float:
        if self._host_offset_s is None:
            self._host_offset_s = exposure.time_s - exposed_s
        if not kv:
            return exposed_s + self._host_offset_s
        if restart_step_s is not None:
            least_s = self._kv_s + max(restart_step_s, LEAST_STEP_S) if self._kv_s > -math.inf else -math.inf
            self._stamp_offset_s = max(exposed_s + self._host_offset_s, least_s) - exposure.time_s
        time_s = exposure.time_s + self._stamp_offset_s
        self._host_offset_s = time_s - exposed_s
        return time_s

    def _now(self, tick: Tick | None, arrived_s: float | None) -> float:
        if arrived_s is not None and self._host_offset_s is not None:
            return max(self.time_s, arrived_s + self._host_offset_s)
        if tick and arrived_s is None:
            return max(self.time_s, tick.time_s + self._stamp_offset_s)
        return self.time_s if self.time_s > -math.inf else 0.0

    def _note_kv(self, time_s: float, delay_s: float) -> None:
        period_s, self._kv_s = time_s - self._kv_s, time_s
        slow = INTERVAL_SLACK * (self._interval_s or CONTINUOUS_S / INTERVAL_SLACK) < period_s < math.inf
        self._slow_frames = self._slow_frames + 1 if slow else 0
        self._ended_silence = time_s + delay_s > self._silent_from_s > -math.inf
        if self._ended_silence:
            self._periods_s.clear()  # the next frames may come at another rate
        elif period_s < math.inf:
            self._periods_s.append(period_s)
        wait_s = (
            SILENCE_PERIODS * sorted(self._periods_s)[len(self._periods_s) // 2] if self._periods_s else CONTINUOUS_S
        )
        wait_s = min(max(wait_s, self._least_wait_s), CONTINUOUS_S)
        self._silent_from_s = time_s + delay_s + max(wait_s, SILENCE_INTERVALS * (self._interval_s or 0.0)) + 1e-3

    def pace(self, time_s: float, kv: bool) -> Fault:
        """Whether kV frames are coming as often as the plan says, at the measurement last stamped."""
        if self._slow_frames > 1 and time_s - self._kv_s < UNKNOWN_PAUSE_S:
            return Fault.FRAMES_TOO_SLOW
        return Fault.FRAMES_STOPPED if (self._ended_silence if kv else time_s > self._silent_from_s) else NO_FAULT

    def since_kv_s(self, time_s: float) -> float:
        return time_s - self._kv_s
