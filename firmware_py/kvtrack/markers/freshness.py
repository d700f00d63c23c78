"""Whether a picture is new. A live one has fresh photon noise; a re-sent one has the noise of an earlier picture.

A picture's grain is the difference across each of 64 fixed pairs of nearby pixels. Anatomy is too smooth to add much to
it, so two live pictures differ in grain by more than the grain itself, and a re-sent one by far less.
"""

import math

import numpy as np
from numpy.typing import NDArray

from kvtrack.frame import Counts, Frame
from kvtrack.geometry import Panel
from kvtrack.jit import kernel

PICTURES_KEPT = 1 << 14
"""18 minutes at 15 Hz."""
SAME_GRAIN = 0.33
"""A picture whose grain differs from an earlier one's by less than this share of itself is that picture again."""
LEAST_NOISE_COUNTS, LEAST_NOISE_PER_ROOT_COUNT = 2.0, 0.06
"""Grain is measured in units of the greater of these, which is less than any panel's noise..."""
MOST_UNITS = 3.0
"""...and counts for no more than this, so that edges and a panel's fixed pattern cannot outweigh fresh noise."""
LEAST_GRAIN_UNITS = 30.0
"""With less in all, a likeness may be chance, and only an exact copy counts."""
_PAIRS = 64
_GAP = 2  # the scintillator shares noise between neighbours
_SPREAD_MM = 40.0  # on the panel, about the isocentre, which even a small field includes

Grain = NDArray[np.float32]
Signs = NDArray[np.uint64]
Indices = NDArray[np.int64]


class Freshness:
    """For one panel."""

    def __init__(self) -> None:
        self._grains = np.full((PICTURES_KEPT, _PAIRS), 0, np.float32)  # written now, so that no frame waits for a page
        self._signs = np.zeros(PICTURES_KEPT, np.uint64)
        self._scratch = np.zeros((2, _PAIRS), np.float32)
        self._pairs = np.zeros((2, _PAIRS), np.int64)
        self._shape: tuple[int, ...] = ()
        self._panel = Panel(0.0, 0.0, 0.0)
        self._seen = 0

    def is_resent(self, frame: Frame) -> bool:
        """Remembers the picture if it is new."""
        panel = frame.panel
        if frame.pixels.shape != self._shape or math.dist(panel[1:], self._panel[1:]) * panel.pitch_mm > _SPREAD_MM:
            self._shape, self._panel, self._seen = frame.pixels.shape, panel, 0
            self._pairs = _lay_pairs(self._shape, panel)
        resent = _match_or_keep(
            frame.pixels, frame.full_scale, self._pairs, self._grains, self._signs, self._seen, self._scratch
        )
        self._seen += not resent
        return resent


def _lay_pairs(shape: tuple[int, ...], panel: Panel) -> Indices:
    """(2, pairs) indices into the flattened picture: a sunflower's spiral, wrapped round at the edges."""
    rows, columns = shape
    k = np.arange(_PAIRS)
    radius, angle = _SPREAD_MM / panel.pitch_mm * (k + 1) / (_PAIRS / 2), k * math.pi * (3 - math.sqrt(5))
    row = (panel.isocentre_row + radius * np.sin(angle)).astype(np.int64) % rows
    column = (panel.isocentre_column + radius * np.cos(angle)).astype(np.int64) % max(columns - _GAP, 1)
    return np.stack([row * columns + column, row * columns + np.minimum(column + _GAP, columns - 1)])


@kernel
def _match_or_keep(
    pixels: Counts, full_scale: int, pairs: Indices, grains: Grain, signs: Signs, seen: int, scratch: Grain
) -> bool:
    flat, grain, per_count = pixels.reshape(-1), scratch[0], scratch[1]
    sign = strong = np.uint64(0)
    size, exposed = 0.0, False
    for i in range(_PAIRS):
        first, second = flat[pairs[0, i]], flat[pairs[1, i]]
        grain[i] = first - second
        per_count[i] = 1 / max(LEAST_NOISE_COUNTS, LEAST_NOISE_PER_ROOT_COUNT * math.sqrt(max(first, 0)))
        units = min(abs(grain[i]) * per_count[i], MOST_UNITS)
        size += units
        sign |= np.uint64(first > second) << np.uint64(i)
        strong |= np.uint64(units > 1) << np.uint64(i)
        exposed |= 0 < first < 0.99 * full_scale
    if not exposed:  # clipped pixels have no noise to judge by
        return False
    allowed, most_flips = SAME_GRAIN * size * (size >= LEAST_GRAIN_UNITS), _bits_set(strong) // 4
    for old in range(min(seen, len(signs))):
        # The signs alone rule out nearly every picture, in a nanosecond each.
        if _bits_set((sign ^ signs[old]) & strong) <= most_flips and _apart(grain, grains[old], per_count) <= allowed:
            return True
    signs[seen % len(signs)] = sign
    for i in range(_PAIRS):
        grains[seen % len(signs), i] = grain[i]
    return False


@kernel
def _apart(grain: Grain, other: Grain, per_count: Grain) -> float:
    total = np.float32(0.0)
    for i in range(_PAIRS):
        total += min(abs(grain[i] - other[i]) * per_count[i], np.float32(MOST_UNITS))
    return float(total)


@kernel
def _bits_set(bits: np.uint64) -> int:
    """The compiler makes one instruction of this loop."""
    count = 0
    while bits:
        bits &= bits - np.uint64(1)
        count += 1
    return count
