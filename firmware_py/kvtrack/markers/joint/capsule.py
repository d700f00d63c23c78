"""A marker's shadow as a blurred capsule, and the patch of pixels that it is fitted to.

The shadow is a smooth step in the distance from the marker's projected axis, which for a sphere is a point and for a
coil may bow.
"""

import math
from typing import NamedTuple

import numpy as np

from kvtrack.frame import Counts
from kvtrack.jit import kernel
from kvtrack.kernel_state import Many
from kvtrack.markers.flatten import DEAD_COUNT, Cells, at, f32
from kvtrack.markers.joint.state import FIT_PIXELS, Track

_BLUR_MM, _PORTAL_BLUR_MM = 0.3, 0.55  # of the focal spot and the scintillator, on the panel

# Rows of the work array. Fixed offsets into one array let the compiler see that they do not overlap.
X, Y, VALUE, DIMMED, PASSED, WEIGHT, SLOPES = (row * FIT_PIXELS for row in range(7))


class Capsule(NamedTuple):
    """In pixels, about the patch's origin. Its shadow fades out over the last 1 / `steep` before `outer`."""

    x: np.float32
    y: np.float32
    half_x: np.float32
    half_y: np.float32
    bow: np.float32
    """How far the ends lie to the side of the middle, over the length of (half_x, half_y)."""
    outer: np.float32
    steep: np.float32


@kernel
def edge_pixels(pitch_mm: float, portal: bool) -> float:
    """Half the width of a smooth step as wide as the blur and the pixel together."""
    return math.sqrt(5 * (((_PORTAL_BLUR_MM if portal else _BLUR_MM) / pitch_mm) ** 2 + 1 / 12))


@kernel
def capsule_of(track: Track, origin: tuple[float, float], edge: float) -> Capsule:
    outer = track.radius_mm * track.scale + edge
    x, y = f32(track.column - origin[0]), f32(track.row - origin[1])
    half_x, half_y, steep = f32(track.half_column), f32(track.half_row), f32(1 / min(outer, 2 * edge))
    return Capsule(x, y, half_x, half_y, f32(track.bow), f32(outer), steep)


@kernel
def from_axis(capsule: Capsule, x: np.float32, y: np.float32) -> tuple[np.float32, np.float32, np.float32]:
    """The nearest point of the axis (−1 to 1), and the vector from there to (x, y)."""
    x, y = x - capsule.x, y - capsule.y
    along = (x * capsule.half_x + y * capsule.half_y) * (
        f32(1) / (capsule.half_x * capsule.half_x + capsule.half_y * capsule.half_y + f32(1e-6))
    )
    along = _clamp(along, f32(-1), f32(1))
    aside = capsule.bow * (along * along - f32(1 / 3))  # which leaves the centroid at the centre
    return (
        along,
        x - along * capsule.half_x + aside * capsule.half_y,
        y - along * capsule.half_y - aside * capsule.half_x,
    )


@kernel
def _clamp(value: np.float32, low: np.float32, high: np.float32) -> np.float32:
    value = value if value > low else low
    return value if value < high else high


@kernel
def shade(capsule: Capsule, x: np.float32, y: np.float32) -> tuple[np.float32, np.float32]:
    """The shadow at (x, y) from the axis, and its fall for each pixel of distance, over that distance."""
    distance = f32(math.sqrt(x * x + y * y + f32(1e-6)))
    depth = _clamp((capsule.outer - distance) * capsule.steep, f32(0), f32(1))
    return depth * depth * (f32(3) - f32(2) * depth), f32(6) * depth * (f32(1) - depth) * capsule.steep / distance


@kernel
def gather(pixels: Counts, track: Track, edge: float, rows: Cells) -> int:
    """Copies the working pixels on and round the marker, about its centre. Returns how many; 0 if it is cut off."""
    capsule = capsule_of(track, (track.column, track.row), edge)
    reach = capsule.outer + max(1.8, 0.6 * track.scale, 0.4 * track.radius_mm * track.scale)
    wide, tall = abs(track.half_column), abs(track.half_row)
    height, width = pixels.shape
    sag = abs(track.bow) * math.hypot(wide, tall) * 2 / 3
    if not (
        wide + edge <= track.column <= width - 1 - wide - edge and tall + edge <= track.row <= height - 1 - tall - edge
    ):
        return 0
    area = math.pi * (reach + 1) ** 2 + 4 * (reach + 1) * math.hypot(wide, tall)
    stride, count = int(math.sqrt(1.1 * area / FIT_PIXELS)) + 1, 0
    left, right = (
        max(int(track.column - wide - reach - sag) + 1, 0),
        min(int(track.column + wide + reach + sag) + 1, width),
    )
    top, bottom = max(int(track.row - tall - reach - sag) + 1, 0), min(int(track.row + tall + reach + sag) + 1, height)
    for row in range(top, bottom, stride):
        for column in range(left, right, stride):
            x, y, value = f32(column - track.column), f32(row - track.row), pixels[at(row), at(column)]
            _, across, down = from_axis(capsule, x, y)
            rows[at(X + count)], rows[at(Y + count)], rows[at(VALUE + count)] = x, y, value
            if across * across + down * down < reach**2 and value > DEAD_COUNT and count < FIT_PIXELS - 1:
                count += 1
    return count


@kernel
def shade_neighbours(tracks: Many[Track], k: int, edge: float, rows: Cells, count: int) -> bool:
    """Works out G and T for marker k's pixels. Returns whether any neighbour is close enough to matter."""
    track, crowded = tracks[k], False
    for i in range(count):
        rows[at(DIMMED + i)] = rows[at(PASSED + i)] = 1.0
    for j in range(len(tracks)):
        other = tracks[j]
        apart = math.hypot(other.column - track.column, other.row - track.row)
        extent = math.hypot(track.half_column, track.half_row) + math.hypot(other.half_column, other.half_row)
        if (
            j == k
            or not other.casts
            or apart > extent + (1.4 * track.radius_mm + other.radius_mm + 1) * track.scale + 2 * edge
        ):
            continue
        capsule, covered = capsule_of(other, (track.column, track.row), edge), f32(0)
        contrast, opacity = f32(other.contrast), f32(max(other.opacity, other.contrast))
        for i in range(count):
            _, x, y = from_axis(capsule, rows[at(X + i)], rows[at(Y + i)])
            shadow = shade(capsule, x, y)[0]
            rows[at(DIMMED + i)] -= contrast * shadow * rows[at(PASSED + i)]
            rows[at(PASSED + i)] *= f32(1) - opacity * shadow
            covered += shadow
        crowded |= bool(covered > 0.5)
    return crowded


@kernel
def hidden_share(track: Track, edge: float, rows: Cells, count: int) -> float:
    """How much of the marker's shadow falls where its neighbours have already stopped the beam."""
    capsule, whole, shown = capsule_of(track, (track.column, track.row), edge), f32(0), f32(0)
    for i in range(count):
        _, x, y = from_axis(capsule, rows[at(X + i)], rows[at(Y + i)])
        shadow = shade(capsule, x, y)[0]
        whole += shadow
        shown += shadow * rows[at(PASSED + i)]
    return float(1 - shown / whole)
