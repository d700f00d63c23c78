"""Bounded reading of files that may be cut short, damaged or hostile."""

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from kvtrack.errors import InputError

MIN_SIDE_PIXELS, MAX_SIDE_PIXELS = 4, 4096
MAX_FRAMES = 200_000


class Malformed(Exception):
    """What is wrong with a file's content. `reading` adds which file."""

    def __init__(self, cause: str, place: str = "") -> None:
        super().__init__(cause, place)


@contextmanager
def reading(path: Path | str) -> Iterator[BinaryIO]:
    """The open file. Whatever goes wrong with it or its content becomes an `InputError`."""
    try:
        with open(path, "rb", io.DEFAULT_BUFFER_SIZE, opener=_open_at_once) as file:
            yield file
    except OSError as error:
        raise InputError(Path(path), error.strerror or "cannot be read") from None
    except Malformed as error:
        raise InputError(Path(path), *error.args) from None


def _open_at_once(path: str, flags: int) -> int:
    """Or opening a pipe that is named like a frame would wait for ever."""
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return descriptor


def read_all(file: BinaryIO, max_mib: int) -> bytes:
    content = file.read((max_mib << 20) + 1)
    if len(content) > max_mib << 20:
        raise Malformed(f"larger than {max_mib} MiB")
    return content


def check_image_size(columns: int, rows: int) -> None:
    if min(columns, rows) < MIN_SIDE_PIXELS or max(columns, rows) > MAX_SIDE_PIXELS:
        allowed = f"each side must be {MIN_SIDE_PIXELS} to {MAX_SIDE_PIXELS}"
        raise Malformed(f"claims {columns} × {rows} pixels; {allowed}", "header")


class Cursor:
    """Walks through a binary file, and never reads or allocates past its end."""

    def __init__(self, file: BinaryIO, offset: int = 0) -> None:
        self._file = file
        self.size = file.seek(0, os.SEEK_END)
        self.offset = offset

    def skip(self, count: int, what: str) -> int:
        """Passes over `count` bytes and returns where they start."""
        if count < 0:
            raise Malformed(f"negative length of the {what}", f"byte {self.offset}")
        if self.offset + count > self.size:
            raise Malformed(f"cut short in the {what}", f"byte {self.size}")
        self.offset += count
        return self.offset - count

    def array(self, count: int, what: str, spare: int = 0) -> NDArray[np.uint8]:
        """The next `count` bytes, followed by `spare` bytes of no meaning."""
        self._file.seek(self.skip(count, what))
        content = np.empty(count + spare, np.uint8)
        if self._file.readinto(content[:count]) != count:  # type: ignore[attr-defined]
            raise Malformed(f"cut short in the {what}")
        return content

    def bytes(self, count: int, what: str) -> bytes:
        self._file.seek(self.skip(count, what))
        content = self._file.read(count)
        if len(content) != count:
            raise Malformed(f"cut short in the {what}")
        return content

    def unpack(self, layout: str, what: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.bytes(struct.calcsize(layout), what))

    def int32(self, what: str) -> int:
        return int(self.unpack("<i", what)[0])


def plausible(value: Any, limit: float = 1e6) -> float | None:
    """A stored number, or None for text, NaN and the huge values with which vendors mark a field as unset."""
    return float(value) if isinstance(value, int | float) and abs(value) < limit else None


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts `frame_9` before `frame_10`."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"([0-9]+)", name.lower()))]


def find_beside(folder: Path | str, name: str) -> str | None:
    """A companion file in the usual letter cases, without listing a folder that may be huge."""
    stem, suffix = name.rsplit(".", 1)
    for spelling in (name, name.lower(), name.upper(), f"{stem}.{suffix.upper()}"):
        if os.path.isfile(path := f"{folder}/{spelling}"):  # noqa: PTH113
            return path
    return None
