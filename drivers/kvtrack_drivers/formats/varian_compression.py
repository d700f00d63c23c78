"""The lossless compression of Varian's .xim and .hnd files.

The first W + 1 pixels are stored whole. Each later one is a difference d of 1, 2 or 4 bytes, with

    P[i] = d + P[i − 1] + P[i − W] − P[i − W − 1]

A table gives the lengths, as four 2-bit codes to a byte, lowest bits first.
"""

import io
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtrack.frame import Counts
from kvtrack.jit import kernel
from kvtrack_drivers.formats.files import Cursor, Malformed

# One table byte can ask for this much, and the kernel checks for the end only once a table byte.
_SPARE_BYTES = 40


class Compressed(NamedTuple):
    """Where a compressed image lies in its file."""

    columns: int
    rows: int
    table_offset: int
    pixels_offset: int
    pixels_bytes: int

    def read(self, file: BinaryIO) -> Counts:
        columns, rows = self.columns, self.rows
        table = Cursor(file, self.table_offset).array(table_bytes(columns, rows), "compression table")
        stored = Cursor(file, self.pixels_offset).array(self.pixels_bytes, "pixels", spare=_SPARE_BYTES)
        # Overlapping words, one starting at each byte: any difference is then one load and two shifts.
        words: NDArray[np.int32] = np.ndarray(len(stored) - 3, np.int32, stored, strides=(1,))
        pixels = np.empty((rows, columns), np.int32)
        used = _expand(table, words, self.pixels_bytes, columns, pixels.reshape(-1))
        if used < 0:
            raise Malformed("invalid code in the compression table", f"after byte {self.table_offset}")
        if used > self.pixels_bytes:
            raise Malformed("cut short in the pixels", f"byte {self.pixels_offset + self.pixels_bytes}")
        return pixels


def warm_up() -> None:
    table, stored = compress(np.zeros((2, 4), np.int32))
    Compressed(4, 2, 0, len(table), len(stored)).read(io.BytesIO(table + stored))


def table_bytes(columns: int, rows: int) -> int:
    return (columns * (rows - 1) + 2) // 4


@kernel
def _expand(table: Any, words: Any, stored_bytes: int, columns: int, pixels: Any) -> int:
    """Returns the bytes used, more than `stored_bytes` if they ran out, or −1 for an invalid code.

    P[i] − P[i − W] is the running sum of the differences, so no pixel waits for the store of the one before it.
    Indices are unsigned to spare Numba's test for negative ones.
    """
    at: Any = 4 * (columns + 1)
    if at > stored_bytes:
        return int(at)
    for i in range(columns + 1):
        pixels[i] = words[4 * i]
    rise = np.int64(pixels[columns]) - pixels[0]
    whole_bytes, left_over = divmod(len(pixels) - columns - 1, 4)
    invalid: Any = 0
    for k in range(whole_bytes):
        codes = np.int64(table[np.uint64(k)])
        invalid |= codes & (codes >> 1)
        for j in range(4):
            length = 1 << ((codes >> 2 * j) & 3)
            unused_bits = 64 - 8 * length
            rise += (np.int64(words[np.uint64(at)]) << unused_bits) >> unused_bits
            at += length
            above = 4 * k + j + 1
            pixels[np.uint64(above + columns)] = pixels[np.uint64(above)] + rise
        if at > stored_bytes:
            break
    for j in range(left_over if at <= stored_bytes else 0):
        code = (np.int64(table[whole_bytes]) >> 2 * j) & 3
        invalid |= code & (code >> 1)
        unused_bits = 64 - (8 << code)
        rise += (np.int64(words[at]) << unused_bits) >> unused_bits
        at += 1 << code
        above = 4 * whole_bytes + j + 1
        pixels[above + columns] = pixels[above] + rise
    if invalid & 0b01010101:
        return -1
    return int(at)


def compress(pixels: Counts) -> tuple[bytes, bytes]:
    """The table and the stored pixels."""
    rows, columns = pixels.shape
    flat = pixels.astype("<i4").ravel()
    differences = np.diff(flat[columns:] - flat[:-columns])
    codes = np.zeros(4 * table_bytes(columns, rows), np.uint8)
    used = codes[: len(differences)]
    used += differences != differences.astype(np.int8)
    used += differences != differences.astype(np.int16)
    table = codes[0::4] | codes[1::4] << 2 | codes[2::4] << 4 | codes[3::4] << 6
    kept = np.array([0x0001, 0x0101, 0x01010101], "<u4")[used].view(np.bool_)
    return table.tobytes(), flat[: columns + 1].tobytes() + differences.view(np.uint8)[kept].tobytes()
