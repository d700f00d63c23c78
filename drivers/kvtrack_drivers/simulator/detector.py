"""The flat panel: where it stands, and how a beam becomes counts."""

import math
import struct
import zlib
from typing import NamedTuple

import numpy as np

from kvtrack.frame import Beam, Counts
from kvtrack.geometry import Panel, centred_panel
from kvtrack.jit import kernel
from kvtrack_drivers.simulator.body_shadow import Image
from kvtrack_drivers.simulator.machines import FULL_SCALE
from kvtrack_drivers.simulator.settings import SceneSettings

AIR_COUNTS = 56_000.0
DARK_COUNTS = 20.0
READ_NOISE_COUNTS = 3.0
PHOTONS_PER_COUNT_MM2: dict[Beam, float] = {"kv": 3.0, "mv": 120.0}
LAG_LASTS_S = 1.0
BACKLASH = 0.15  # of the flex
NOISE_POOL = 1 << 16


class _Picture(NamedTuple):
    signal: Image
    time_s: float


class Detector:
    def __init__(self, settings: SceneSettings, source: Beam, rng: np.random.Generator) -> None:
        self._settings = settings
        self.shape, self.nominal_panel = rendered_part(settings, source)
        columns = self.shape[1]
        self._counts_per_photon = 1 / (PHOTONS_PER_COUNT_MM2[source] * self.nominal_panel.pitch_mm**2)
        self._flex_phases = rng.uniform(0, math.tau, 3).tolist()
        self._noise = rng.standard_normal(NOISE_POOL + columns, np.float32)
        self._dead = self._dead_places(rng)
        self._last, self._before_last = (_Picture(np.zeros(self.shape, np.float32), -math.inf) for _ in range(2))

    def panel(self, angle_deg: float, clockwise: bool) -> Panel:
        """The grid as it really lies: the arms sag with the angle, and lag with the direction of turn."""
        pitch_mm, column, row = self.nominal_panel
        angle, (first, second, third) = math.radians(angle_deg), self._flex_phases
        along_u = math.sin(angle + first) + 0.25 * math.sin(2 * angle + second) + (BACKLASH if clockwise else -BACKLASH)
        along_v = 0.6 * math.sin(angle + third)
        pixels = self._settings.flex_mm / pitch_mm
        return Panel(pitch_mm, column + pixels * along_u, row - pixels * along_v)

    def expose(self, beam: Image, time_s: float) -> None:
        """Takes in the beam, over what is left of the frame before."""
        lag = self._settings.lag if 0 < time_s - self._last.time_s < LAG_LASTS_S else 0.0
        self._last, self._before_last = _Picture(self._before_last.signal, time_s), self._last
        _integrate(self._last.signal, self._before_last.signal, beam, lag)

    def read(self, before_last: bool = False) -> Counts:
        """An exposure has the same noise however often it is read."""
        signal, time_s = self._before_last if before_last else self._last
        pixels = np.empty(self.shape, np.int32)
        _digitise(pixels, signal, self._noise, self.key(time_s), self._counts_per_photon)
        pixels.reshape(-1)[self._dead] = 0
        return pixels

    def key(self, time_s: float) -> int:
        """Seeds whatever is random in the frame of that moment."""
        return zlib.crc32(struct.pack("<d", time_s), self._settings.seed)

    def _dead_places(self, rng: np.random.Generator) -> np.ndarray:
        dead = np.zeros(self.shape, bool)
        dead.flat[rng.integers(dead.size, size=self._settings.dead_pixels)] = True
        for line in range(self._settings.dead_lines):
            lines = dead if line % 2 else dead.T
            lines[rng.integers(len(lines))] = True
        return np.flatnonzero(dead)


def rendered_part(settings: SceneSettings, source: Beam) -> tuple[tuple[int, int], Panel]:
    """Its (rows, columns) and its grid. Both panels are cropped to the same size in millimetres."""
    machine = settings.preset
    panel = machine.portal if source == "mv" else machine
    rows, columns = (
        min(round(kept * machine.pitch_mm / panel.pitch_mm), whole) if kept else whole
        for kept, whole in ((settings.rows, panel.rows), (settings.columns, panel.columns))
    )
    offset_mm = machine.half_fan_offset_mm if settings.fan == "half" and source == "kv" else 0.0
    whole = centred_panel(panel.columns, panel.rows, panel.pitch_mm, offset_mm)
    left = min(max(round(whole.isocentre_column - (columns - 1) / 2), 0), panel.columns - columns)
    top = (panel.rows - rows) // 2
    return (rows, columns), Panel(whole.pitch_mm, whole.isocentre_column - left, whole.isocentre_row - top)


@kernel
def _integrate(signal: Image, before: Image, beam: Image, lag: float) -> None:
    kept, fresh = np.float32(lag), np.float32(1 - lag)
    for r in range(signal.shape[0]):
        line, old, new = signal[r], before[r], beam[r]
        for c in range(line.size):
            line[c] = kept * min(old[c], np.float32(FULL_SCALE)) + fresh * new[c]


@kernel
def _digitise(pixels: Counts, signal: Image, noise: Image, key: int, counts_per_photon: float) -> None:
    """Photon noise in its Gaussian limit. Each row takes its draws from a random place in the pool."""
    gain, floor, dark = np.float32(counts_per_photon), np.float32(READ_NOISE_COUNTS**2), np.float32(DARK_COUNTS + 0.5)
    for r in range(pixels.shape[0]):
        key = (key * 1664525 + 1013904223) & 0xFFFFFFFF
        line, mean, draws = pixels[r], signal[r], noise[(key * NOISE_POOL) >> 32 :]
        for c in range(line.size):
            count = dark + mean[c] + draws[c] * np.sqrt(gain * mean[c] + floor)
            line[c] = np.int32(min(max(count, np.float32(0.0)), np.float32(FULL_SCALE)))
