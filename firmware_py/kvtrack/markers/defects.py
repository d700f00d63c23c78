"""The panel's faulty pixels, hot patches and lines, which are found and set to zero.

Dark ones are as sharp as markers, and bright ones make their surroundings look dark. Trackers pass over zeros.
"""

import numpy as np
from numpy.typing import NDArray

from kvtrack.frame import Counts, Frame
from kvtrack.jit import kernel
from kvtrack.markers.flatten import at

MOST_PIXELS = 20_000
MOST_LINES = 200
_NOISE_COUNTS = 40
_LINE_RATIO = 0.92
_GAP = 2  # a line is compared with the lines this far off, so that two side by side are still found
_PATCH = 4  # a hot patch is at most this many pixels wide and tall

Indices = NDArray[np.int64]


class Defects:
    def __init__(self) -> None:
        self._shape: tuple[int, ...] = ()
        self._pixels = self._rows = self._columns = np.zeros(0, np.int64)
        self._any = False

    def survey(self, frame: Frame) -> None:
        """Adds the faults that this frame shows."""
        pixels = frame.pixels
        if pixels.shape != self._shape:
            self._shape = pixels.shape
            self._pixels = self._rows = self._columns = np.zeros(0, np.int64)
        row_votes, column_votes = (np.zeros((2, size), np.int32) for size in pixels.shape)
        _vote(pixels, row_votes, column_votes)
        # Noise alone leaves a pixel beyond both of its neighbours a third of the time.
        self._rows = np.union1d(self._rows, np.flatnonzero(row_votes.max(axis=0) > pixels.shape[1] / 2))[:MOST_LINES]
        columns = np.flatnonzero(column_votes.max(axis=0) > pixels.shape[0] / 2)
        self._columns = np.union1d(self._columns, columns)[:MOST_LINES]
        found = np.empty(MOST_PIXELS, np.int64)
        for find in (_find_lone, _find_hot):
            self._pixels = np.union1d(self._pixels, found[: find(pixels, found)])[:MOST_PIXELS]
        self._any = bool(len(self._pixels) or len(self._rows) or len(self._columns))

    def blank_out(self, frame: Frame) -> None:
        if self._any and frame.pixels.shape == self._shape:
            _zero(frame.pixels, self._pixels, self._rows, self._columns)


def warm_up_defects(frame: Frame) -> None:
    Defects().survey(frame)
    none = np.zeros(0, np.int64)
    _zero(frame.pixels, none, none, none)


@kernel
def _vote(pixels: Counts, row_votes: Counts, column_votes: Counts) -> None:
    """For each line, how many pixels are darker (first row of votes) and brighter than those to both sides."""
    height, width = pixels.shape
    ratio = np.float32(_LINE_RATIO)
    for row in range(_GAP, height - _GAP):
        line, above, below = pixels[row], pixels[row - _GAP], pixels[row + _GAP]
        darker = brighter = 0
        for i in range(width):
            darker += int(np.float32(line[i]) < ratio * np.float32(min(above[i], below[i])))
            brighter += int(ratio * np.float32(line[i]) > np.float32(max(above[i], below[i])))
        row_votes[0, row], row_votes[1, row] = darker, brighter
        for i in range(width - 2 * _GAP):
            value, left, right = np.float32(line[at(i + _GAP)]), line[i], line[at(i + 2 * _GAP)]
            column_votes[0, at(i + _GAP)] += value < ratio * np.float32(min(left, right))
            column_votes[1, at(i + _GAP)] += ratio * value > np.float32(max(left, right))


@kernel
def _find_lone(pixels: Counts, found: Indices) -> int:
    """Pixels unlike all four of their neighbours. Even the smallest marker darkens its neighbours too."""
    height, width = pixels.shape
    count = 0
    for row in range(_GAP, height - _GAP):
        line, above, below, odd = pixels[row], pixels[row - 1], pixels[row + 1], 0
        for i in range(width - 2):
            odd += _stands_out(line[at(i + 1)], (line[i], line[at(i + 2)], above[at(i + 1)], below[at(i + 1)]))
        for i in range(_GAP, width - _GAP if odd else 0):
            if count < len(found) and _stands_out(line[i], (line[i - 1], line[i + 1], above[i], below[i])):
                near = line[i - 1] + line[i + 1] + above[i] + below[i]
                if near > 0.87 * (line[i - 2] + line[i + 2] + pixels[row - 2, i] + pixels[row + 2, i]):
                    found[count] = row * width + i
                    count += 1
    return count


@kernel
def _find_hot(pixels: Counts, found: Indices) -> int:
    """Pixels far brighter than a ring about them. Nothing in a patient is so small and lets so much more through."""
    height, width = pixels.shape
    count = 0
    for row in range(_PATCH, height - _PATCH):
        line, above, below, odd = pixels[row], pixels[row - _PATCH], pixels[row + _PATCH], 0
        for i in range(width - 2 * _PATCH):
            middle = at(i + _PATCH)
            odd += _outshines(line[middle], (line[i], line[at(i + 2 * _PATCH)], above[middle], below[middle]))
        for i in range(_PATCH, width - _PATCH if odd else 0):
            left, right = i - _PATCH, i + _PATCH
            sides = line[left], line[right], above[i], below[i]
            corners = above[left], above[right], below[left], below[right]
            if count < len(found) and _outshines(line[i], sides) and _outshines(line[i], corners):
                found[count] = row * width + i
                count += 1
    return count


@kernel
def _outshines(value: int, around: tuple[int, int, int, int]) -> bool:
    brightest = max(max(around[0], around[1]), max(around[2], around[3]))
    return 2 * value > 3 * brightest + 2 * _NOISE_COUNTS


@kernel
def _stands_out(value: int, around: tuple[int, int, int, int]) -> bool:
    darkest = min(min(around[0], around[1]), min(around[2], around[3]))
    return (3 * value + 2 * _NOISE_COUNTS < 2 * darkest) | _outshines(value, around)


@kernel
def _zero(pixels: Counts, lone: Indices, rows: Indices, columns: Indices) -> None:
    flat = pixels.reshape(-1)
    for index in lone:
        flat[index] = 0
    for row in rows:
        for i in range(pixels.shape[1]):
            pixels[row, i] = 0
    for column in columns:
        for i in range(pixels.shape[0]):
            pixels[i, column] = 0
