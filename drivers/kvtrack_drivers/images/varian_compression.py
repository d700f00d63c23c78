"""The lossless compression of Varian's .xim and .hnd files.

The first W + 1 pixels are stored whole. Each later one is a difference d of 1, 2 or 4 bytes, with

    P[i] = d + P[i − 1] + P[i − W] − P[i − W − 1]

A table gives the lengths, as four 2-bit codes to a byte, lowest bits first.
"""

import io
from typing import Any, BinaryIO, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from kvtrack.frame import Counts
from kvtrack.jit import kernel
from kvtrack_drivers.files import Cursor, Malformed

# A table byte reads 16 stored bytes and writes four pixels, whatever it needs of them.
_SPARE_BYTES, _SPARE_PIXELS = 16, 3

# For each table byte: its four differences' lengths, the 4 bytes that end with each, and the bits to shift out.
_LENGTHS = np.array([1, 2, 4, 4])[(np.arange(256)[:, None] >> np.array([0, 2, 4, 6])) & 3]
_TOTAL_LENGTHS = _LENGTHS.sum(axis=1)
_PLACES = (_LENGTHS.cumsum(axis=1)[..., None] + np.arange(-4, 0)).clip(0).reshape(256, 16).astype(np.uint8)
_RECIPES = np.hstack([_PLACES, (32 - 8 * _LENGTHS).astype("<i4").view(np.uint8)]).ravel()


class Compressed(NamedTuple):
    """Where a compressed image lies in its file."""

    columns: int
    rows: int
    table_offset: int
    pixels_offset: int
    pixels_bytes: int

    def read(self, file: BinaryIO) -> Counts:
        columns, count = self.columns, self.columns * self.rows
        table = Cursor(file, self.table_offset).array(table_bytes(columns, self.rows), "compression table")
        spare_codes = 4 * len(table) - (count - columns - 1)
        table[-1] &= 0xFF >> 2 * spare_codes
        if (table & (table >> 1) & 0b01010101).any():
            raise Malformed("invalid code in the compression table", f"after byte {self.table_offset}")
        stored = Cursor(file, self.pixels_offset).array(self.pixels_bytes, "pixels", spare=_SPARE_BYTES)
        if self.pixels_bytes >= 4 * (columns + 1):
            pixels = np.empty(count + _SPARE_PIXELS, np.int32)
            pixels[: columns + 1] = stored[: 4 * (columns + 1)].view("<i4")
            if _expand(table, stored, columns, pixels) - spare_codes <= self.pixels_bytes:
                return pixels[:count].reshape(self.rows, columns)
        raise Malformed("cut short in the pixels", f"byte {self.pixels_offset + self.pixels_bytes}")


def warm_up() -> None:
    Compressed(4, 4, 0, table_bytes(4, 4), 64).read(io.BytesIO(bytes(100)))


def table_bytes(columns: int, rows: int) -> int:
    return (columns * (rows - 1) + 2) // 4


@kernel
def _expand(table: Any, stored: Any, columns: int, pixels: Any) -> int:
    """Fills in four pixels for each table byte, after the first W + 1. Returns the offset that it reached in `stored`.

    P[i] − P[i − W] is the running sum of the differences, so no pixel waits for the one before it.
    """
    at = 4 * (columns + 1)
    rise = np.int32(pixels[columns] - pixels[0])
    for k in range(len(table)):
        if at > len(stored) - _SPARE_BYTES:
            return len(stored)
        codes = table[k]
        rise = _four_pixels(stored, at, _RECIPES, 32 * codes, pixels, 4 * k + 1, columns, rise)
        at += _TOTAL_LENGTHS[codes]
    return at


@intrinsic  # type: ignore[untyped-decorator]
def _four_pixels(
    _: Any, stored: Any, at: Any, recipes: Any, recipe: Any, pixels: Any, above: Any, columns: Any, rise: Any
) -> Any:
    """One table byte in vector instructions, which is three times as fast as a loop and needs no particular CPU.

    Shuffles the 16 bytes at `at` so that each difference ends its own 32-bit lane, shifts it down with its sign, sums
    along the lanes from `rise`, and adds the four pixels from `above`. Returns the new rise.
    """
    signature = numba.int32(stored, at, recipes, recipe, pixels, above, columns, numba.int32)

    def emit(context: Any, code: Any, _: Any, values: Any) -> Any:
        int32 = ir.IntType(32)
        as_bytes, as_lanes = ir.VectorType(ir.IntType(8), 16), ir.VectorType(int32, 4)

        def address(argument: int, offset: Any, kind: Any) -> Any:
            """In the array that is that argument, `offset` past the index that follows it."""
            data = context.make_array(signature.args[argument])(context, code, values[argument]).data
            return code.bitcast(code.gep(data, [code.add(values[argument + 1], offset)]), kind.as_pointer())

        def load(argument: int, offset: int, kind: Any) -> Any:
            return code.load(address(argument, values[argument + 1].type(offset), kind), align=1)

        def lanes(first: Any, order: list[int]) -> Any:
            """Lanes of `first` in this order; 4 gives zero."""
            return code.shuffle_vector(first, as_lanes(None), as_lanes(order))

        source, places, shuffled = load(0, 0, as_bytes), load(2, 0, as_bytes), as_bytes(None)
        for k in map(int32, range(16)):
            shuffled = code.insert_element(shuffled, code.extract_element(source, code.extract_element(places, k)), k)
        sums = code.ashr(code.bitcast(shuffled, as_lanes), load(2, 16, as_lanes))
        sums = code.add(sums, lanes(sums, [4, 0, 1, 2]))
        sums = code.add(sums, lanes(sums, [4, 4, 0, 1]))
        rises = code.add(sums, lanes(code.insert_element(as_lanes(None), values[7], int32(0)), [0, 0, 0, 0]))
        code.store(code.add(rises, load(4, 0, as_lanes)), address(4, values[6], as_lanes), align=1)
        return code.add(values[7], code.extract_element(sums, int32(3)))

    return signature, emit


def compress(pixels: Counts) -> tuple[bytes, bytes]:
    """The table and the stored pixels."""
    rows, columns = pixels.shape
    flat = np.ascontiguousarray(pixels, "<i4").ravel()
    table, stored = np.zeros(table_bytes(columns, rows), np.uint8), np.empty(4 * flat.size, np.uint8)
    length = _pack(np.diff(flat[columns:] - flat[:-columns]), table, stored)
    return table.tobytes(), flat[: columns + 1].tobytes() + stored[:length].data


@kernel
def _pack(differences: Any, table: Any, stored: Any) -> int:
    """Returns the number of bytes stored. Each difference writes four, and the next overwrites the spare ones."""
    at = 0
    for i in range(len(differences)):
        difference = differences[i]
        code = int(difference != np.int8(difference)) + int(difference != np.int16(difference))
        table[i >> 2] |= code << 2 * (i & 3)
        for byte in range(4):
            stored[np.uintp(at + byte)] = difference >> 8 * byte
        at += 1 << code
    return at
