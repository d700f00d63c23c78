"""One marker's appearance, and the search for it near a predicted pixel."""

import math

import numpy as np

from kvtrack.frame import Frame
from kvtrack.geometry import Floats
from kvtrack.kernel_state import many
from kvtrack.markers.flatten import flattened, region_around
from kvtrack.markers.mean_shift.modes import (
    SURROUND_CELLS,
    Mode,
    Modes,
    Outline,
    clutter_share,
    draw_starts,
    nudge_outline,
    outline_from_moments,
    seek_modes,
)
from kvtrack.markers.mean_shift.settings import PAPER_PIXEL_MM, MeanShiftSettings
from kvtrack.plan import Marker

INTENSITY_PER_DARKNESS = 1000 / 6.0
"""The scale 0-1000 spans the attenuation of 30 cm of water, about the range of a whole projection image."""
CELLS_ACROSS = 4
"""A wider marker is binned further, or flattening would hollow it out."""
BLUR_CELLS = 0.6
INTENSITY_GAIN = 0.3
CLEAR_SIGNIFICANCE = 6.0


class MarkerSearch:
    """Positions go in and come out as the frame's pixels. In between they are cells of a flattened patch."""

    def __init__(self, marker: Marker, settings: MeanShiftSettings, frame: Frame, half_pixels: Floats) -> None:
        """`half_pixels` runs from the marker's centre to its end, as (columns, rows)."""
        self._settings = settings
        self._binning = max(1, round(max(PAPER_PIXEL_MM, marker.diameter_mm / CELLS_ACROSS) * frame.pixels_per_mm))
        self._cells_per_mm = frame.pixels_per_mm / self._binning
        half_width = marker.diameter_mm / 2 * self._cells_per_mm + BLUR_CELLS
        self._longest = (marker.length_mm or marker.diameter_mm) / 2 * self._cells_per_mm + BLUR_CELLS
        half_length = min(math.hypot(*half_pixels) / self._binning + half_width, self._longest)
        self.outline = Outline(max(half_length, half_width), half_width, math.atan2(half_pixels[1], half_pixels[0]))
        self.intensity = math.inf
        """As it has lately been; infinite until the marker has been seen."""
        self.significance = 0.0
        self._patch = np.zeros((0, 0), np.float32)
        self._origin = np.zeros(2)

    @property
    def half_pixels(self) -> Floats:
        """From the centre to the centre of the rounded end."""
        length = (self.outline.half_length - self.outline.half_width) * self._binning
        return np.array([length * math.cos(self.outline.angle_rad), length * math.sin(self.outline.angle_rad)])

    def follow(self, frame: Frame, pixel: Floats) -> Modes:
        """The one mode that the enlarged kernel climbs to."""
        return self._seek(self._cut(frame, pixel)[None], self._settings.kernel_scale_apart)

    def sample(self, frame: Frame, pixel: Floats, random: np.random.Generator) -> Modes:
        """Every mode that the small kernel climbs to, from `pixel` and from random starts around it."""
        starts = np.tile(self._cut(frame, pixel), (self._settings.samples + 1, 1))
        half_window = self._settings.sampling_window_mm / 2 * self._cells_per_mm
        draw_starts(self._patch, half_window, np.sort(random.random(self._settings.samples)), starts)
        return self._seek(starts, self._settings.kernel_scale_close)

    def is_clear(self, mode: Mode) -> bool:
        """Whether a mode of the last search stands well above the noise and passes the clutter test."""
        settings, (column, row) = self._settings, self._cell_of(mode)
        half_window = settings.clutter_window_mm / 2 * self._cells_per_mm
        share = clutter_share(self._patch, column, row, half_window, mode.intensity, settings.clutter_intensity)
        return bool(share <= settings.clutter_share and mode.significance >= CLEAR_SIGNIFICANCE)

    def learn(self, mode: Mode, reliable: bool) -> float:
        """Takes a mode of the last search as the marker. Returns the factor by which `intensity` changed."""
        (column, row), seen = self._cell_of(mode), float(mode.intensity)
        if reliable:
            self.outline = outline_from_moments(self._patch, column, row, self.outline, seen, self._longest)
        elif mode.significance >= CLEAR_SIGNIFICANCE:
            # The paper holds the kernel still here, but a rod turns far during a long crossing.
            self.outline = nudge_outline(self._patch, column, row, self.outline, self._longest)
        before = seen if math.isinf(self.intensity) else self.intensity
        self.intensity = before + INTENSITY_GAIN * (seen - before)
        self.significance = float(mode.significance)
        return self.intensity / before

    def _cut(self, frame: Frame, pixel: Floats) -> Floats:
        """Flattens the patch around `pixel`, and returns that pixel's place in it."""
        sampled = self._settings.sampling_window_mm / 2 * self._cells_per_mm + self._longest + 2 * SURROUND_CELLS
        reach = max(sampled, self._settings.clutter_window_mm / 2 * self._cells_per_mm) * self._binning
        region = region_around(frame.pixels, (float(pixel[0]), float(pixel[1])), (reach, reach), self._binning)
        self._patch = flattened(frame, region)
        self._patch *= INTENSITY_PER_DARKNESS
        self._origin = np.array([region.left, region.top]) + (self._binning - 1) / 2
        cell: Floats = (pixel - self._origin) / self._binning
        return cell

    def _seek(self, starts: Floats, scale: float) -> Modes:
        modes = many(Mode, len(starts))
        modes = modes[: seek_modes(self._patch, starts, self.outline, scale, self.intensity, modes)]
        modes["column"] = self._origin[0] + modes["column"] * self._binning
        modes["row"] = self._origin[1] + modes["row"] * self._binning
        return modes

    def _cell_of(self, mode: Mode) -> tuple[float, float]:
        return (mode.column - self._origin[0]) / self._binning, (mode.row - self._origin[1]) / self._binning
