"""Kernel state as one structured record: named fields of fixed shape, passed by a single pointer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Record = Any
Records = NDArray[Any]
Handle = Records


def record_type(**shapes: tuple[int, ...] | type | np.dtype[Any]) -> np.dtype[Any]:
    """Each field is a scalar type, another record type, or the shape of an array of floats."""
    fields = [(name, float, shape) if isinstance(shape, tuple) else (name, shape) for name, shape in shapes.items()]
    return np.dtype((np.record, np.dtype(fields, align=True)))


def flat_record_type(numbers: str, flags: str = "") -> np.dtype[Any]:
    """Of floats and then booleans, each given as names with spaces between."""
    return record_type(**dict.fromkeys(numbers.split(), float), **dict.fromkeys(flags.split(), bool))


def zeroed(layout: np.dtype[Any]) -> Record:
    return np.zeros(1, layout)[0]


def handle(record: Record) -> Handle:
    """The array of one that holds `record`. A kernel is handed that in a tenth of the time that the record takes."""
    array: Handle = record.base
    return array
