"""Marker-like spots in a flattened region: the peaks of a match map.

The match at a cell is the smoothed darkness summed along the marker's projected axis, in units of the map's own
noise and clutter. Where the axis is unknown, it is the best of a fan of directions and lengths.
"""

import math
from typing import NamedTuple

from kvtrack.jit import kernel
from kvtrack.kernel_state import KernelState, Many
from kvtrack.markers.flatten import BORDER, Cells, Region, at, blend, f32
from kvtrack.plan import Marker

_FINEST_CELL_MM = 0.5
_MOST_CELLS_LONG = 40
_TAP_SPACING = 1.6  # cells; closer taps would see the same smoothed noise
_LEAST_STRENGTH = 2.4
_CLEAR_OF_END = 3.0  # cells


class Blob(KernelState):
    column: float
    row: float
    half_column: float  # from the centre to one end
    half_row: float
    darkness: float
    strength: float  # the darkness in standard deviations; 0 marks an empty slot
    support: float  # the evidence of all the markers, if this is one of them


class Template(NamedTuple):
    """A marker's centre-to-end vector in pixels. With `any_direction` only its length counts, as the longest."""

    half_column: float
    half_row: float
    any_direction: bool


def cell_mm(marker: Marker, count: int = 1) -> float:
    """The cell size that suits a marker, at the marker. Many long ones get larger cells, to bound the search's work."""
    cells_long = _MOST_CELLS_LONG / max(count / 3, 1.0) ** 0.5
    return float(max(_FINEST_CELL_MM, marker.diameter_mm / 2, (marker.length_mm or 0.0) / cells_long))


def half_axis_mm(marker: Marker) -> float:
    """Half the length of the line that, thickened to the marker's diameter, casts a shadow of the same area."""
    return max(0.0, (marker.length_mm or 0.0) / 2 - math.pi / 8 * marker.diameter_mm)


@kernel
def match(maps: Cells, region: Region, template: Template, most_noise: float, blobs: Many[Blob]) -> None:
    """Fills `blobs`, strongest first, from the darkness in maps[0]. Overwrites all four maps."""
    for k in range(len(blobs)):
        blobs[k].strength = 0.0
    smooth, best, trial, chosen = maps[0], maps[1], maps[2], maps[3]
    columns, count = region.columns, region.columns * region.rows
    if count == 0:
        return
    known = 0
    for i in range(count):
        known += int(smooth[i] != 0)
    blend(smooth, trial, count, 1, 0.25)
    blend(trial, smooth, count, columns, 0.25)
    noise = min(_spread(smooth, count, known), most_noise)
    fan = _fan_size(template, region.binning)
    _sum_along(smooth, best, region, _fan_member(template, region.binning, 0))
    for i in range(count if fan > 1 else 0):
        chosen[i] = 0.0
    for member in range(1, fan):
        _sum_along(smooth, trial, region, _fan_member(template, region.binning, member))
        for i in range(count):
            new, old, old_member = trial[i], best[i], chosen[i]
            chosen[i] = f32(member) if new > old else old_member
            best[i] = new if new > old else old
    least = f32(_LEAST_STRENGTH * noise)
    for i in range(BORDER * columns, count - BORDER * columns):
        if best[at(i)] > least and _is_peak(best, i, columns):
            half = _fan_member(template, region.binning, int(chosen[i]) if fan > 1 else 0)
            _offer(maps, region, i, half, noise, blobs)


@kernel
def _spread(smooth: Cells, count: int, known: int) -> float:
    """A standard deviation that the markers hardly raise. All but `known` cells are 0: a border, or behind a leaf."""
    spread = 1e3
    for _ in range(3):
        total, cap = f32(0), f32(2 * spread)
        for i in range(count):
            size = abs(smooth[i])
            total += size if size < cap else cap
        spread = 1.28 * float(total) / max(known, 1)
    return max(spread, 1e-3)


@kernel
def _directions(length_cells: float) -> int:
    return 0 if length_cells < 0.7 else 2 * int(0.7 * length_cells + 1.5)


@kernel
def _fan_size(template: Template, binning: int) -> int:
    length = math.hypot(template.half_column, template.half_row) / binning
    return 1 + _directions(length) + _directions(0.55 * length) if template.any_direction else 1


@kernel
def _fan_member(template: Template, binning: int, member: int) -> tuple[float, float]:
    """A centre-to-end vector in cells. The fan holds a point, then full-length rods, then foreshortened ones."""
    if not template.any_direction:
        return template.half_column / binning, template.half_row / binning
    if member == 0:
        return 0.0, 0.0
    length = math.hypot(template.half_column, template.half_row) / binning
    if member > _directions(length):
        member -= _directions(length)
        length *= 0.55
    angle = math.pi * member / _directions(length)
    return length * math.cos(angle), length * math.sin(angle)


@kernel
def _tap_pairs(half: tuple[float, float]) -> tuple[int, float]:
    """How many taps lie on each side of the centre, and the standard deviation of their mean, with it, over one's."""
    length = math.hypot(half[0], half[1])
    return int(length / _TAP_SPACING + 0.6), 1 / math.sqrt(1 + 0.7 * length)


@kernel
def _sum_along(smooth: Cells, target: Cells, region: Region, half: tuple[float, float]) -> None:
    count = region.columns * region.rows
    pairs, spread = _tap_pairs(half)
    weight = f32(1 / ((2 * pairs + 1) * spread))
    for i in range(count):
        target[i] = weight * smooth[i]
    for pair in range(1, pairs + 1):
        step = abs(round(half[1] * pair / pairs) * region.columns + round(half[0] * pair / pairs))
        for i in range(count - 2 * step):
            target[at(i + step)] += weight * (smooth[i] + smooth[at(i + 2 * step)])


@kernel
def _is_peak(cells: Cells, i: int, columns: int) -> bool:
    peak = True
    for step in (1, columns - 1, columns, columns + 1):
        peak &= (cells[at(i)] > cells[at(i - step)]) & (cells[at(i)] >= cells[at(i + step)])
    return peak


@kernel
def _offer(maps: Cells, region: Region, i: int, half: tuple[float, float], noise: float, blobs: Many[Blob]) -> None:
    """Puts the peak at cell `i` in its place among the strongest, marked down if it is only part of a line or edge."""
    smooth, best = maps[0], maps[1]
    slot = len(blobs) - 1
    if best[i] <= blobs[slot].strength * noise:
        return
    spread = _tap_pairs(half)[1]
    darkness = best[i] * spread
    surround = max(_darkest_surround(smooth, region, i, half), _bright_side(smooth, region, i) - 2 * noise)
    darkness = min(darkness, 2 * (darkness - surround) + noise)
    strength = darkness / (spread * noise)
    if strength <= max(_LEAST_STRENGTH, blobs[slot].strength):
        return
    while slot > 0 and blobs[slot - 1].strength < strength:
        blobs[slot] = blobs[slot - 1]
        slot -= 1
    blob, binning = blobs[slot], region.binning
    blob.column = region.left + (i % region.columns + _vertex(best, i, 1) + 0.5) * binning - 0.5
    blob.row = region.top + (i // region.columns + _vertex(best, i, region.columns) + 0.5) * binning - 0.5
    blob.half_column, blob.half_row = half[0] * binning, half[1] * binning
    blob.darkness, blob.strength = darkness, strength


@kernel
def _darkest_surround(smooth: Cells, region: Region, i: int, half: tuple[float, float]) -> float:
    """The darkest of four pairs of opposite points just clear of the marker, one pair being in line with it."""
    length, last = math.hypot(half[0], half[1]), region.columns * region.rows - 1
    across, down = (half[0] / length, half[1] / length) if length > 0 else (1.0, 0.0)
    across, down, darkest = across * (length + _CLEAR_OF_END), down * (length + _CLEAR_OF_END), 0.0
    for _ in range(4):
        step = abs(round(down) * region.columns + round(across))
        darkest = max(darkest, 0.5 * (smooth[max(i - step, 0)] + smooth[min(i + step, last)]))
        across, down = (across - down) * math.sqrt(0.5), (across + down) * math.sqrt(0.5)
    return darkest


@kernel
def _bright_side(smooth: Cells, region: Region, i: int) -> float:
    """Flattening leaves an edge as a dark ridge with a bright one on one side only: by how much, at most."""
    columns, brightest = region.columns, 0.0
    for step in (3, 2 * columns - 2, 3 * columns, 2 * columns + 2):
        before, after = min(smooth[i - step], 0.0), min(smooth[i + step], 0.0)
        brightest = max(brightest, abs(before - after))
    return brightest


@kernel
def _vertex(cells: Cells, i: int, step: int) -> float:
    """Where the parabola through a peak and its two neighbours is highest, in cells from the peak."""
    before, after = float(cells[i - step]), float(cells[i + step])
    return 0.5 * (after - before) / (2 * float(cells[i]) - before - after + 1e-12)
