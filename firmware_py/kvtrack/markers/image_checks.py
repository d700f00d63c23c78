"""Whether a frame can be used at all, judged from a grid of pixels over the target."""

import math

from kvtrack.frame import Counts, Frame
from kvtrack.geometry import Floats, Panel, Vector, View, magnification, project, to_pixel
from kvtrack.jit import kernel
from kvtrack.markers.aperture import brightest_count
from kvtrack.markers.freshness import Freshness
from kvtrack.safety.faults import NO_FAULT, Fault

BLANK_COUNT = 24.0
"""A mean count under this is the panel's own offset and noise."""
BLANK_PEAK_COUNT = 48.0
"""And that noise does not reach this."""
BLANK_RATIO = 0.06
"""Under this share of the last usable frame's level, a frame holds no more than that frame's after-image."""
DROP_RATIO = 0.25
"""Under this share of the recent level, the after-image of the markers rivals the markers."""
AFTERIMAGE_S = 0.5
"""The time constant with which a brighter past is forgotten."""
SATURATED_SHARE = 0.75
_MARGIN_MM = 15.0
_GRID = 8
_PLANNED = (0.0, 0.0, 0.0)


class ImageChecks:
    def __init__(self, planned_mm: Floats) -> None:
        self._planned_mm = planned_mm
        self._freshness = Freshness()
        self._usable_level = self._level = self._time_s = 0.0
        self._acquisition = 0

    def faults(self, frame: Frame, expected_mm: Vector | None) -> Fault:
        exposure = frame.exposure
        time_s, view, acquisition = exposure.time_s, exposure.view, exposure.acquisition
        level, saturated = _sample(
            frame.pixels, frame.full_scale, self._planned_mm, expected_mm or _PLANNED, view, frame.panel
        )
        same_run = acquisition == self._acquisition
        recent = self._level * math.exp(-abs(time_s - self._time_s) / AFTERIMAGE_S) if same_run else 0.0
        self._time_s, self._acquisition = time_s, acquisition
        if saturated > SATURATED_SHARE:
            # A saturated frame leaves an after-image too, but no markers in it.
            self._level = recent
            return Fault.SATURATED_IMAGE
        self._level = max(level, recent)
        dropped = level < DROP_RATIO * recent
        if level < BLANK_COUNT or (dropped and level < BLANK_RATIO * self._usable_level):
            return Fault.BLANK_IMAGE
        if self._freshness.is_resent(frame):
            return Fault.FROZEN_IMAGE
        if dropped:
            return Fault.EXPOSURE_DROP
        self._usable_level = level
        return NO_FAULT


class PortalChecks:
    """The leaves darken an MV frame at will, so it is blank only if no part of it has any signal."""

    def __init__(self, planned_mm: Floats) -> None:
        self._planned_mm = planned_mm
        self._freshness = Freshness()

    def faults(self, frame: Frame, expected_mm: Vector | None) -> Fault:
        level, _ = _sample(
            frame.pixels, frame.full_scale, self._planned_mm, expected_mm or _PLANNED, frame.exposure.view, frame.panel
        )
        if level < BLANK_COUNT and brightest_count(frame.pixels) < BLANK_PEAK_COUNT:
            return Fault.BLANK_IMAGE
        return Fault.FROZEN_IMAGE if self._freshness.is_resent(frame) else NO_FAULT


@kernel
def _sample(
    pixels: Counts, full_scale: int, planned_mm: Floats, shift_mm: Vector, view: View, panel: Panel
) -> tuple[float, float]:
    """The mean count and the saturated share round the markers."""
    height, width = pixels.shape
    left, top, right, bottom = _target_box(planned_mm, shift_mm, view, panel)
    total = saturated = 0
    for i in range(_GRID**2):
        row = min(max(int(top + (bottom - top) * (i // _GRID + 0.5) / _GRID), 0), height - 1)
        column = min(max(int(left + (right - left) * (i % _GRID + 0.5) / _GRID), 0), width - 1)
        count = pixels[row, column]
        # Stuck pixels are left out of the mean, where one would outweigh all the rest.
        stuck = count >= 0.99 * full_scale
        saturated, total = saturated + stuck, total + count * (not stuck)
    return total / max(_GRID**2 - saturated, 1), saturated / _GRID**2


@kernel
def _target_box(planned_mm: Floats, shift_mm: Vector, view: View, panel: Panel) -> tuple[float, float, float, float]:
    """(left, top, right, bottom) in pixels."""
    left = top = math.inf
    right = bottom = -math.inf
    for k in range(len(planned_mm)):
        x, y, z = planned_mm[k, 0] + shift_mm[0], planned_mm[k, 1] + shift_mm[1], planned_mm[k, 2] + shift_mm[2]
        u, v = project(x, y, z, view)
        column, row = to_pixel(u, v, panel)
        left, top, right, bottom = min(left, column), min(top, row), max(right, column), max(bottom, row)
    margin = _MARGIN_MM * magnification(0.0, view) / panel.pitch_mm
    return left - margin, top - margin, right + margin, bottom + margin
