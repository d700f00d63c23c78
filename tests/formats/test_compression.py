import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvtrack_drivers.files import Malformed
from kvtrack_drivers.images.varian_compression import Compressed, compress


def expand(table, stored, columns, rows):
    return Compressed(columns, rows, 0, len(table), len(stored)).read(io.BytesIO(table + stored))


def expand_plainly(table, stored, columns, rows):
    pixels = np.frombuffer(stored, "<i4", columns + 1).tolist()
    at = 4 * (columns + 1)
    for k in range(columns * rows - columns - 1):
        length = 1 << (table[k // 4] >> 2 * (k % 4) & 3)
        difference = int.from_bytes(stored[at : at + length], "little", signed=True)
        pixels.append(difference + pixels[-1] + pixels[-columns] - pixels[-columns - 1])
        at += length
    return np.reshape(pixels, (rows, columns))


def test_a_worked_example_with_a_value_past_16_bits():
    pixels = np.array([[10, 11, 12, 13], [10, 12, 300, 13], [9, 12, 70000, 14]], np.int32)
    table, stored = compress(pixels)
    assert (table.hex(), stored[20:].hex()) == ("1428", "011f01e0feff0144100100bdeffeff")
    assert (expand(table, stored, 4, 3) == pixels).all()


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(4, 23), st.integers(2, 9), st.integers(0, 2**32 - 1))
def test_the_kernel_agrees_with_the_plain_loop_at_any_size(columns, rows, seed):
    rng = np.random.default_rng(seed)
    pixels = (rng.normal(size=(rows, columns)) * rng.choice([5, 900, 10**6], (rows, columns))).astype(np.int32)
    table, stored = compress(pixels)
    assert (expand_plainly(table, stored, columns, rows) == pixels).all()
    assert (expand(table, stored, columns, rows) == pixels).all()
    with pytest.raises(Malformed, match="cut short"):
        expand(table, stored[:-1], columns, rows)


def test_only_the_spare_code_may_be_invalid():
    table, stored = compress(np.ones((3, 4), np.int32))
    assert (expand(b"\x00\xc0", stored, 4, 3) == 1).all()
    with pytest.raises(Malformed, match="invalid code"):
        expand(b"\x03" + table[1:], stored, 4, 3)


def test_a_table_that_asks_for_more_bytes_than_there_are_is_refused():
    table, stored = compress(np.ones((64, 64), np.int32))
    with pytest.raises(Malformed, match="cut short"):
        expand(b"\xaa" * len(table), stored, 64, 64)
