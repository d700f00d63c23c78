"""Uncompressed pixels."""

import io
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from kvtrack.frame import Counts
from kvtrack.jit import kernel
from kvtrack_drivers.files import Cursor

STORED_TYPES = ("<u1", "<u2", "<i4")


class Plain(NamedTuple):
    """Where an uncompressed image lies in its file."""

    columns: int
    rows: int
    offset: int
    dtype: str
    """One of STORED_TYPES."""
    brightest: int | None = None
    """For a file in which markers are bright: stored values are taken from this."""

    def read(self, file: BinaryIO) -> Counts:
        count, dtype = self.columns * self.rows, np.dtype(self.dtype)
        stored = Cursor(file, self.offset).array(count * dtype.itemsize, "pixels").view(dtype)
        pixels = np.empty(count, np.int32)
        _widen(stored, self.brightest is not None, self.brightest or 0, pixels)
        return pixels.reshape(self.rows, self.columns)


def warm_up() -> None:
    for dtype in STORED_TYPES:
        Plain(1, 1, 0, dtype).read(io.BytesIO(bytes(4)))


@kernel
def _widen(stored: Any, inverted: bool, brightest: int, pixels: Counts) -> None:
    for i in range(len(stored)):
        pixels[i] = brightest - stored[i] if inverted else stored[i]
