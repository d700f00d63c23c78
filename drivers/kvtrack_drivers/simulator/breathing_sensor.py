"""An external breathing sensor: it follows the breaths late and with noise, and knows nothing of the target's drift."""

import numpy as np

from kvtrack.frame import Breathing
from kvtrack_drivers.simulator.fault_settings import Injection
from kvtrack_drivers.simulator.motion import Depth
from kvtrack_drivers.simulator.settings import BreathingSignal

_NOISE_POOL = 100_003


class BreathingSensor:
    def __init__(self, settings: BreathingSignal, depth_mm: Depth, rng: np.random.Generator) -> None:
        self._settings, self._depth_mm = settings, depth_mm
        self._noise_mm = rng.normal(0, settings.noise_mm, _NOISE_POOL)

    def sample(self, time_s: float, faults: list[Injection]) -> Breathing | None:
        """None while it is silent."""
        sensed_s, slip_mm = time_s, 0.0
        for fault in faults:
            if fault.kind == "breathing-silent":
                return None
            if fault.kind == "breathing-stuck":
                sensed_s = min(sensed_s, fault.at_s)
            elif fault.kind == "breathing-slipped":
                slip_mm += fault.full_distance_mm * fault.share_at(time_s)
        noise_mm = float(self._noise_mm[round(1000 * sensed_s) % _NOISE_POOL])
        depth_mm = self._depth_mm(sensed_s - self._settings.lag_s) + slip_mm + noise_mm
        return Breathing(float(time_s), self._settings.per_mm * depth_mm)
