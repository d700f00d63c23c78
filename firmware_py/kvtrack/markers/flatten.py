"""Takes the anatomy's slow shading out of a part of a frame.

    darkness = mean of ln I over 9 × 9 cells − ln I

A cell is a square of pixels about half a marker wide. Maps are kept as flat arrays, row after row, so that each
filter is one long loop that vectorises.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtrack.frame import Counts, Frame
from kvtrack.jit import kernel

Cells = NDArray[np.float32]

BORDER = 4
"""Cells at each edge of a map where the background is unknown, and the darkness is set to zero."""
DEAD_COUNT = 1
_STAND_IN = 3  # a dead pixel takes the value of one up to this far down and right, clear of a dead row or column

# An unsigned index needs no test for counting from the end, and that test stops a loop from vectorising.
at = np.uintp
f32 = np.float32


class Region(NamedTuple):
    """A block of cells that lies wholly on the panel. Cell (0, 0) starts at pixel (left, top)."""

    left: int
    top: int
    columns: int
    rows: int
    binning: int


@kernel
def region_around(pixels: Counts, centre: tuple[float, float], reach: tuple[float, float], binning: int) -> Region:
    """The cells within `reach` (columns, rows) pixels of `centre`, and a border; empty if off the panel."""
    height, width = pixels.shape
    across, down = reach[0] + (BORDER + 1) * binning, reach[1] + (BORDER + 1) * binning
    left, top = int(max(centre[0] - across, 0.0)), int(max(centre[1] - down, 0.0))
    columns = (int(min(centre[0] + across + 1, width - _STAND_IN)) - left) // binning
    rows = (int(min(centre[1] + down + 1, height - _STAND_IN)) - top) // binning
    if min(columns, rows) < 2 * BORDER + 3:
        return Region(0, 0, 0, 0, binning)
    return Region(left, top, columns, rows, binning)


@kernel
def flatten(pixels: Counts, region: Region, maps: Cells) -> None:
    """Leaves the darkness in maps[0], and uses maps[1] and maps[2]. Each holds the cells, and a row of pixels."""
    darkness, first, second = maps[0], maps[1], maps[2]
    columns, count = region.columns, region.columns * region.rows
    log_cells(pixels, region, darkness, first)
    blend(darkness, first, count, 1, 1 / 3)
    blend(first, second, count, 3, 1 / 3)
    blend(second, first, count, columns, 1 / 3)
    blend(first, second, count, 3 * columns, 1 / 3)
    for i in range(count):
        darkness[i] = second[i] - darkness[i]
    clear_border(darkness, region)


@kernel
def log_cells(pixels: Counts, region: Region, cells: Cells, line: Cells) -> None:
    """The logarithm of each cell's sum. `line` is room for a row of pixels."""
    _bin(pixels, region, cells, line)
    for i in range(region.columns * region.rows):
        cells[i] = _log(cells[i])


@kernel
def clear_border(darkness: Cells, region: Region) -> None:
    columns, count = region.columns, region.columns * region.rows
    for i in range(min(count, BORDER * columns)):
        darkness[i] = darkness[at(count - 1 - i)] = 0.0
    for row in range(1, region.rows):
        for i in range(2 * BORDER):
            darkness[at(row * columns - BORDER + i)] = 0.0


def flattened(frame: Frame, region: Region) -> Cells:
    """The darkness as a new (rows, columns) array."""
    maps = maps_for(region)
    flatten(frame.pixels, region, maps)
    return maps[0, : region.rows * region.columns].reshape(region.rows, region.columns)


def maps_for(region: Region) -> Cells:
    """Room to flatten a region and to search it."""
    return np.zeros((4, region.columns * max(region.rows, region.binning)), np.float32)


@kernel
def blend(source: Cells, target: Cells, count: int, step: int, side_weight: float) -> None:
    """A three-tap filter whose outer taps lie `step` cells either side."""
    side, middle = f32(side_weight), f32(1 - 2 * side_weight)
    for i in range(count - 2 * step):
        target[at(i + step)] = side * (source[i] + source[at(i + 2 * step)]) + middle * source[at(i + step)]
    for i in range(min(step, count)):
        target[i] = source[i]
    for i in range(max(count - step, 0), count):
        target[at(i)] = source[at(i)]


@kernel
def _bin(pixels: Counts, region: Region, cells: Cells, line: Cells) -> None:
    binning, columns, width = region.binning, region.columns, pixels.shape[1]
    flat, stand_in, second = pixels.reshape(-1), 2 * width + 2, _STAND_IN * width + 1
    dead = np.int32(DEAD_COUNT)
    for row in range(region.rows):
        for inner in range(binning):
            start = (region.top + row * binning + inner) * width + region.left
            for i in range(columns * binning):
                count, other = flat[at(start + i)], flat[at(start + stand_in + i)]
                spare = flat[at(start + second + i)]
                other = other if other > dead else spare
                value = f32(count if count > dead else other)
                line[i] = value + line[i] if inner else value
        first = row * columns
        if binning == 1:
            for i in range(columns):
                cells[at(first + i)] = line[i]
        elif binning == 2:  # the usual cases, with a stride that the compiler can see
            for i in range(columns):
                cells[at(first + i)] = line[at(2 * i)] + line[at(2 * i + 1)]
        else:
            for i in range(columns):
                total = f32(0)
                for inner in range(binning):
                    total += line[at(binning * i + inner)]
                cells[at(first + i)] = total


@kernel
def _log(value: np.float32) -> np.float32:
    """ln(value) to 0.001, from the float's own bits: the library's logarithm does not vectorise."""
    bits = f32(value if value > f32(1) else f32(1)).view(np.int32)
    fraction = f32(np.int32(bits & 0x7FFFFF)) * f32(2.0**-23)
    bend = fraction * (f32(1) - fraction) * (f32(0.4228) - f32(0.1582) * fraction)
    return f32(0.693147) * (f32(np.int32(bits - 0x3F800000)) * f32(2.0**-23) + bend)
