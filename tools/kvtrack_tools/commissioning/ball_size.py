"""How large the ball in a scan really is, to explain why the marker finder did badly with the size that was given."""

import math

import numpy as np
from scipy import ndimage

from kvtrack.frame import Frame
from kvtrack_drivers.scans.scan import Scan

_WINDOW_MM, _LARGEST_MM = 35.0, 14.0
_FRAMES_MEASURED = 7
_MIN_SIGNAL_TO_NOISE = 10.0
# A ball's shadow is half as deep as at its centre at this share of its radius.
_HALF_DEPTH_RADIUS = math.sqrt(3) / 2
_SIZE_TOLERANCE = 1.25


def size_advice(scan: Scan, stated_mm: float) -> str:
    """Empty unless the darkest round shadow near the isocentre is clearly of another size."""
    frames = [scan[k] for k in range(0, len(scan), max(len(scan) // _FRAMES_MEASURED, 1))]
    sizes_mm = [size_mm for frame in frames if isinstance(frame, Frame) and (size_mm := _diameter_mm(frame))]
    if 2 * len(sizes_mm) < len(frames) or not sizes_mm:
        return ""
    seen_mm = float(np.median(sizes_mm))
    if 1 / _SIZE_TOLERANCE < seen_mm / stated_mm < _SIZE_TOLERANCE:
        return ""
    return f"The ball in the frames is about {seen_mm:.1f} mm across, not {stated_mm:g} mm. Check --ball-mm."


def _diameter_mm(frame: Frame) -> float | None:
    reach = round(_WINDOW_MM * frame.pixels_per_mm)
    row, column = round(frame.panel.isocentre_row), round(frame.panel.isocentre_column)
    window = frame.pixels[max(row - reach, 0) : max(row + reach, 0), max(column - reach, 0) : max(column + reach, 0)]
    if min(window.shape) < 8:
        return None
    sharp = np.log(window.clip(1))
    brightness = ndimage.gaussian_filter(ndimage.median_filter(sharp, 3), 0.7)  # without faulty pixels
    background = ndimage.grey_closing(brightness, round(_LARGEST_MM * frame.pixels_per_mm))
    in_field = background > background.max() - math.log(2)
    depth = np.where(in_field, background - brightness, 0.0)
    depth -= np.median(depth[in_field])
    if depth.max() <= _MIN_SIGNAL_TO_NOISE * np.median(np.abs(sharp - brightness)[in_field]):
        return None
    labels, _ = ndimage.label(depth > depth.max() / 2)
    area = np.sum(labels == labels.flat[depth.argmax()])
    return float(2 * math.sqrt(area / math.pi) / _HALF_DEPTH_RADIUS / frame.pixels_per_mm)
