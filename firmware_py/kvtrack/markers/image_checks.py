"""Whether a frame can be used at all, judged from a grid of pixels over the target."""

import math

from kvtrack.frame import Counts, Frame
from kvtrack.geometry import Floats, Panel, Vector, View, project, to_pixel
from kvtrack.jit import kernel
from kvtrack.safety.faults import NO_FAULT, Fault

BLANK_COUNT = 14.0
"""A mean count under this is the panel's own noise."""
SATURATED_SHARE = 0.75
DROP_RATIO = 0.25
"""Under this share of the recent level, the panel's after-image of the markers rivals the markers."""
AFTERIMAGE_S = 0.5
"""The time constant with which a brighter past is forgotten."""
_MARGIN_MM = 15.0
_GRID = 10


class ImageChecks:
    def __init__(self, planned_mm: Floats) -> None:
        self._planned_mm = planned_mm
        self._fingerprint = -1
        self._level = 0.0
        self._time_s = 0.0
        self._acquisition = 0

    def faults(self, frame: Frame, expected_mm: Vector | None) -> Fault:
        exposure = frame.exposure
        box = _target_box(self._planned_mm, expected_mm or (0.0, 0.0, 0.0), exposure.view, frame.panel)
        level, saturated, fingerprint = _sample(frame.pixels, frame.full_scale, box)
        repeated, self._fingerprint = fingerprint == self._fingerprint, fingerprint
        elapsed_s = exposure.time_s - self._time_s if exposure.acquisition == self._acquisition else math.inf
        recent = self._level * math.exp(-abs(elapsed_s) / AFTERIMAGE_S)
        self._level, self._time_s, self._acquisition = max(level, recent), exposure.time_s, exposure.acquisition
        if level < BLANK_COUNT:
            return Fault.BLANK_IMAGE
        if saturated > SATURATED_SHARE:
            return Fault.SATURATED_IMAGE
        if repeated:
            return Fault.FROZEN_IMAGE
        return Fault.EXPOSURE_DROP if level < DROP_RATIO * recent else NO_FAULT


@kernel
def _target_box(planned_mm: Floats, shift_mm: Vector, view: View, panel: Panel) -> tuple[float, float, float, float]:
    """(left, top, right, bottom) in pixels."""
    left = top = math.inf
    right = bottom = -math.inf
    for k in range(len(planned_mm)):
        u, v = project(
            planned_mm[k, 0] + shift_mm[0], planned_mm[k, 1] + shift_mm[1], planned_mm[k, 2] + shift_mm[2], view
        )
        column, row = to_pixel(u, v, panel)
        left, top, right, bottom = min(left, column), min(top, row), max(right, column), max(bottom, row)
    margin = _MARGIN_MM * view.sdd_mm / view.sad_mm / panel.pitch_mm
    return left - margin, top - margin, right + margin, bottom + margin


@kernel
def _sample(pixels: Counts, full_scale: int, box: tuple[float, float, float, float]) -> tuple[float, float, int]:
    """The mean count and the saturated share in the box, and a hash of pixels that do not depend on the box."""
    height, width = pixels.shape
    total = saturated = fingerprint = 0
    for down in range(_GRID):
        row = min(max(int(box[1] + (box[3] - box[1]) * (down + 0.5) / _GRID), 0), height - 1)
        for across in range(_GRID):
            column = min(max(int(box[0] + (box[2] - box[0]) * (across + 0.5) / _GRID), 0), width - 1)
            if pixels[row, column] >= 0.99 * full_scale:
                saturated += 1
            else:
                total += pixels[row, column]
            fixed = pixels[(2 * down + 1) * height // (2 * _GRID), (2 * across + 1) * width // (2 * _GRID)]
            fingerprint = (31 * fingerprint + fixed) & (2**56 - 1)
    # Stuck pixels are left out of the mean, where one would outweigh all the rest.
    level = total / (_GRID**2 - saturated) if saturated < _GRID**2 else float(full_scale)
    return level, saturated / _GRID**2, fingerprint
