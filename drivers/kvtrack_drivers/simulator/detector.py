"""The flat panel: where it stands, and how a beam becomes counts."""

import math
import struct
import zlib

import numpy as np

from kvtrack.frame import Counts
from kvtrack.geometry import Panel, centred_panel
from kvtrack.jit import kernel
from kvtrack_drivers.simulator.anatomy import TISSUE
from kvtrack_drivers.simulator.body_shadow import Image
from kvtrack_drivers.simulator.machines import FULL_SCALE
from kvtrack_drivers.simulator.settings import SceneSettings

AIR_COUNTS = 56_000.0
DARK_COUNTS = 20.0
READ_NOISE_COUNTS = 3.0
PHOTONS_PER_COUNT_MM2 = 3.0
MV_REFERENCE_COUNTS = AIR_COUNTS * math.exp(-250 * TISSUE)
MV_BAND_MM = 19.0
MV_BAND_DEPTH = 0.15
LAG_LASTS_S = 1.0
BACKLASH = 0.15  # of the flex
NOISE_POOL = 1 << 16


class Detector:
    def __init__(self, settings: SceneSettings, rng: np.random.Generator) -> None:
        machine = settings.preset
        self._settings = settings
        self.shape = rows, columns = settings.rows or machine.rows, settings.columns or machine.columns
        offset_mm = machine.half_fan_offset_mm if settings.fan == "half" else 0.0
        whole = centred_panel(machine.columns, machine.rows, machine.pitch_mm, offset_mm)
        left = min(max(round(whole.isocentre_column - (columns - 1) / 2), 0), machine.columns - columns)
        top = (machine.rows - rows) // 2
        self.nominal_panel = Panel(whole.pitch_mm, whole.isocentre_column - left, whole.isocentre_row - top)
        self._flex_phases = rng.uniform(0, math.tau, 3).tolist()
        self._noise = rng.standard_normal(NOISE_POOL + columns, np.float32)
        self._dead = self._dead_places(rng)
        self._signal = np.zeros(self.shape, np.float32)
        self._exposed_s = -math.inf

    def panel(self, kv_angle_deg: float, clockwise: bool) -> Panel:
        """The grid as it really lies: the arms sag with the angle, and lag with the direction of turn."""
        pitch_mm, column, row = self.nominal_panel
        angle, (first, second, third) = math.radians(kv_angle_deg), self._flex_phases
        along_u = math.sin(angle + first) + 0.25 * math.sin(2 * angle + second) + (BACKLASH if clockwise else -BACKLASH)
        along_v = 0.6 * math.sin(angle + third)
        pixels = self._settings.flex_mm / pitch_mm
        return Panel(pitch_mm, column + pixels * along_u, row - pixels * along_v)

    def expose(self, beam: Image, scatter_counts: float, time_s: float, mv_on: bool) -> None:
        """Takes in the primary beam and the scatter, over what is left of the frame before."""
        background = np.full(self.shape[0], scatter_counts, np.float32)
        if mv_on:
            # The linac's pulses beat against the row-by-row read-out.
            cycles = np.arange(self.shape[0]) * self.nominal_panel.pitch_mm / MV_BAND_MM + self._key(time_s) / 1000
            bands = 1 + MV_BAND_DEPTH * np.tanh(3 * np.sin(math.tau * cycles))
            background += self._settings.mv_scatter * MV_REFERENCE_COUNTS * bands
        lag = self._settings.lag if 0 < time_s - self._exposed_s < LAG_LASTS_S else 0.0
        _integrate(self._signal, beam, background, lag)
        self._exposed_s = time_s

    def read(self) -> Counts:
        """The last exposure, with the same noise however often it is read."""
        pixels = np.empty(self.shape, np.int32)
        counts_per_photon = 1 / (PHOTONS_PER_COUNT_MM2 * self.nominal_panel.pitch_mm**2)
        _digitise(pixels, self._signal, self._noise, self._key(self._exposed_s), counts_per_photon)
        pixels.reshape(-1)[self._dead] = 0
        return pixels

    def _key(self, time_s: float) -> int:
        return zlib.crc32(struct.pack("<d", time_s), self._settings.seed)

    def _dead_places(self, rng: np.random.Generator) -> np.ndarray:
        dead = np.zeros(self.shape, bool)
        dead.flat[rng.integers(dead.size, size=self._settings.dead_pixels)] = True
        for line in range(self._settings.dead_lines):
            lines = dead if line % 2 else dead.T
            lines[rng.integers(len(lines))] = True
        return np.flatnonzero(dead)


@kernel
def _integrate(signal: Image, beam: Image, background: Image, lag: float) -> None:
    kept, fresh = np.float32(lag), np.float32(1 - lag)
    for r in range(signal.shape[0]):
        line, primary, scatter = signal[r], beam[r], background[r]
        for c in range(line.size):
            line[c] = kept * min(line[c], np.float32(FULL_SCALE)) + fresh * (primary[c] + scatter)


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
