"""The open field of an MV frame, and the markers' darkness in it.

A leaf is twenty times as dark as a marker, so a local mean is no background near one. The closing of the log image is:
it fills every dip that is narrower than 7 cells, and leaves an edge as it is.

    darkness = closing of ln I − ln I        in the open field, and 0 elsewhere
"""

import math

import numpy as np

from kvtrack.frame import Counts
from kvtrack.jit import kernel
from kvtrack.markers.flatten import BORDER, Cells, Region, at, blend, clear_border, f32, log_cells
from kvtrack.plan import Marker

_FRAME_GRID = 16
_OF_FRAME = 0.12
"""A pixel with less than this share of the frame's brightest is behind a leaf or a jaw, however thick the patient."""
_OF_REGION = 0.4
_PENUMBRA = 0.4  # a fall in ln I within 3 cells, beyond the marker's own, that no anatomy makes
_UNEVEN, _UNEVEN_PER_OPACITY = 0.07, 1.2
"""How much the pixels round a marker may differ. By a steeper edge, a leaf's corner leaves a spot as dark as it."""
_SAMPLE_CELLS = 4
_CLUTTER = 0.04  # of a marker's opacity


def portal_cell_mm(marker: Marker) -> float:
    """Seven of these just span a marker and its blur, so the closing fills little else."""
    return (marker.diameter_mm + 2.5) / 7


@kernel
def open_level(pixels: Counts) -> float:
    """The count under which a pixel is not in the open field."""
    return _OF_FRAME * brightest_count(pixels)


@kernel
def brightest_count(pixels: Counts) -> int:
    """On a coarse grid over the whole frame."""
    height, width = pixels.shape
    brightest = 0
    for i in range(_FRAME_GRID):
        row = (2 * i + 1) * height // (2 * _FRAME_GRID)
        for j in range(_FRAME_GRID):
            brightest = max(brightest, _sample(pixels, (2 * j + 1) * width // (2 * _FRAME_GRID), row))
    return brightest


@kernel
def _sample(pixels: Counts, column: int, row: int) -> int:
    """The median of three pixels in a row, so that no single faulty one counts."""
    column = min(max(column, 2), pixels.shape[1] - 3)
    line = pixels[at(min(max(row, 0), pixels.shape[0] - 1))]
    left, middle, right = line[at(column - 2)], line[at(column)], line[at(column + 2)]
    return int(max(min(left, right), min(max(left, right), middle)))


@kernel
def is_open(pixels: Counts, column: float, row: float, radius: float, least: float, opacity: float) -> bool:
    """Whether the ring of this radius is in the open field, and clear of its edges."""
    darkest, brightest, across, down = math.inf, 0.0, radius, 0.0
    for _ in range(8):
        count = float(_sample(pixels, round(column + across), round(row + down)))
        if count > 0:  # a faulty line has been zeroed
            darkest, brightest = min(darkest, count), max(brightest, count)
        across, down = (across - down) * math.sqrt(0.5), (across + down) * math.sqrt(0.5)
    return brightest > 0 and darkest > max(least, (1 - _UNEVEN - _UNEVEN_PER_OPACITY * opacity) * brightest)


@kernel
def open_part(pixels: Counts, region: Region, least: float) -> tuple[Region, float]:
    """The part of a region round its open field, which may be empty, and the least count within that field."""
    binning, brightest = region.binning, 0
    left, top, right, bottom = region.columns, region.rows, 0, 0
    for row in range(BORDER + 1, region.rows - BORDER + 1, _SAMPLE_CELLS):
        for column in range(BORDER + 1, region.columns - BORDER + 1, _SAMPLE_CELLS):
            count = _sample(pixels, region.left + column * binning, region.top + row * binning)
            if count > max(least, _OF_REGION * brightest):
                brightest = max(brightest, count)
                left, top, right, bottom = min(left, column), min(top, row), max(right, column), max(bottom, row)
    if brightest == 0:
        return Region(0, 0, 0, 0, binning), least
    margin = BORDER + _SAMPLE_CELLS - 1
    left, top = max(left - margin, 0), max(top - margin, 0)
    columns, rows = min(right + margin + 1, region.columns) - left, min(bottom + margin + 1, region.rows) - top
    part = Region(region.left + left * binning, region.top + top * binning, columns, rows, binning)
    return part, max(least, _OF_REGION * brightest)


@kernel
def flatten_open_field(pixels: Counts, region: Region, least: float, opacity: float, maps: Cells) -> float:
    """Leaves the darkness in maps[0], and uses the other three. Returns the most that its smoothed noise can be.

    In a narrow field, what is left of the leaves' corners would otherwise be taken for noise.
    """
    darkness, first, second, brightest = maps[0], maps[1], maps[2], maps[3]
    columns, count = region.columns, region.columns * region.rows
    log_cells(pixels, region, darkness, first)
    blend(darkness, first, count, 1, 0.25)
    blend(first, second, count, columns, 0.25)
    _spread_out(second, first, count, 1, 1.0)
    _spread_out(first, second, count, 2, 1.0)
    _spread_out(second, first, count, columns, 1.0)
    _spread_out(first, brightest, count, 2 * columns, 1.0)
    _spread_out(brightest, first, count, 1, -1.0)
    _spread_out(first, second, count, 2, 1.0)
    _spread_out(second, first, count, columns, 1.0)
    _spread_out(first, second, count, 2 * columns, 1.0)  # which is now minus the closing
    floor, penumbra = f32(math.log(max(least, 1.0) * region.binning**2)), f32(_PENUMBRA - math.log(1 - opacity))
    deepest = f32(-math.log(1 - opacity))  # or a leaf's tip would count as so much noise that it hid a marker
    for i in range(count):
        level, dip, fall = darkness[i], -second[i] - darkness[i], brightest[i] - darkness[i]
        darkness[i] = (dip if dip < deepest else deepest) if (level > floor) & (fall < penumbra) else f32(0)
    clear_border(darkness, region)
    noise = _cell_noise(darkness, count)
    bias = f32(0.6 * noise)  # a closing rides on the noise's peaks
    for i in range(count):
        darkness[i] -= bias if darkness[i] != 0 else f32(0)
    return max(0.6 * noise, _CLUTTER * opacity)


@kernel
def _cell_noise(darkness: Cells, count: int) -> float:
    """The standard deviation that the steps between neighbouring open cells imply, with the largest cut down."""
    noise = 1.0
    for _ in range(3):
        total, known, cap = f32(0), f32(0), f32(2.5 * noise)
        for i in range(count - 1):
            first, second = darkness[i], darkness[at(i + 1)]
            both, step = f32(1) if first * second != 0 else f32(0), abs(first - second)
            total, known = total + both * (step if step < cap else cap), known + both
        noise = 0.9 * float(total) / max(float(known), 1.0)
    return noise


@kernel
def _spread_out(source: Cells, target: Cells, count: int, step: int, sign: float) -> None:
    """The largest of each cell and those `step` cells either side, all times `sign`."""
    way = f32(sign)
    for i in range(count - 2 * step):
        target[at(i + step)] = _larger(
            _larger(way * source[i], way * source[at(i + step)]), way * source[at(i + 2 * step)]
        )
    for i in range(min(step, count)):
        target[i], target[at(count - 1 - i)] = way * source[i], way * source[at(count - 1 - i)]


@kernel
def _larger(first: np.float32, second: np.float32) -> np.float32:
    return first if first > second else second
