"""DICOM through pydicom, which may raise anything on a damaged file, and quotes values in its warnings."""

import logging
import os
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pydicom
from pydicom.filereader import read_dataset, read_preamble
from pydicom.multival import MultiValue

from kvtrack.errors import InputError
from kvtrack_drivers.files import Malformed, plausible, read_all, reading

warnings.filterwarnings("ignore", module=r"pydicom\b")
logging.getLogger("pydicom").disabled = True

UNDEFINED_LENGTH = 0xFFFFFFFF
_MAX_MIB, _MAX_INFLATED_MIB = 4096, 128
_DEFLATED = pydicom.uid.DeflatedExplicitVRLittleEndian.encode()


@contextmanager
def parsing(file: BinaryIO) -> Iterator[pydicom.Dataset]:
    """All but the pixels, at which the file is left. pydicom parses lazily, so use the data set inside this block."""
    if file.seek(0, os.SEEK_END) > _MAX_MIB << 20:
        raise Malformed(f"larger than {_MAX_MIB} MiB")
    file.seek(0)
    try:
        if _DEFLATED in file.read(4096):
            _check_inflated_size(file)
        file.seek(0)
        dataset = pydicom.dcmread(file, force=True, stop_before_pixels=True)
        if any(map(_is_cut_short, dataset.elements())):
            raise Malformed("damaged, cut short or not DICOM")
        yield dataset
    except (Malformed, InputError):
        raise
    except Exception:
        raise Malformed("damaged, cut short or not DICOM") from None


def _check_inflated_size(file: BinaryIO) -> None:
    """pydicom inflates a whole file into memory, however large that turns out."""
    file.seek(0)
    read_preamble(file, force=True)
    read_dataset(file, is_implicit_VR=False, is_little_endian=True, stop_when=lambda tag, *_: tag.group != 2)
    most = _MAX_INFLATED_MIB << 20
    if len(zlib.decompressobj(-zlib.MAX_WBITS).decompress(read_all(file, _MAX_INFLATED_MIB), most + 1)) > most:
        raise Malformed(f"inflates to more than {_MAX_INFLATED_MIB} MiB; export it uncompressed")


def _is_cut_short(element: Any) -> bool:
    """pydicom takes what there is of a value without complaint."""
    return bool(element.is_raw and len(element.value or b"") < element.length < UNDEFINED_LENGTH)


def looks_like_dicom(path: Path) -> bool:
    with reading(path) as file:
        start = file.read(132)
    # Without its preamble, a file starts with an element of group 2 or 8.
    return start[128:] == b"DICM" or start[:2] in (b"\x02\0", b"\x08\0")


def patient_identity(dataset: pydicom.Dataset) -> str:
    """Read only to be masked."""
    return f"{dataset.get('PatientID') or ''} {dataset.get('PatientName') or ''}"


def numbers(dataset: pydicom.Dataset, keyword: str) -> list[float]:
    """Empty if the element is absent or empty, or if any of its values is not a number."""
    try:
        stored: Any = dataset.get(keyword)
        values = [plausible(float(value)) for value in (stored if isinstance(stored, MultiValue) else [stored])]
    except (TypeError, ValueError):
        return []
    found = [value for value in values if value is not None]
    return found if len(found) == len(values) else []


def is_unreadable(dataset: pydicom.Dataset, keyword: str) -> bool:
    """Whether the element holds something, but not numbers. That must never be taken for an absent one."""
    try:
        return dataset.get(keyword) not in (None, "") and not numbers(dataset, keyword)
    except (TypeError, ValueError):
        return True


def number(dataset: pydicom.Dataset, keyword: str) -> float | None:
    values = numbers(dataset, keyword)
    return values[0] if len(values) == 1 else None
