"""DICOM through pydicom, which may raise anything on a damaged file, and quotes values in its warnings."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import pydicom
from pydicom.multival import MultiValue

from kvtrack.errors import InputError
from kvtrack_drivers.files import Malformed
from kvtrack_drivers.images.header import plausible

warnings.filterwarnings("ignore", module=r"pydicom\b")
logging.getLogger("pydicom").disabled = True

UNDEFINED_LENGTH = 0xFFFFFFFF
_MAX_MIB = 4096
_DEFLATED = pydicom.uid.DeflatedExplicitVRLittleEndian.encode()


@contextmanager
def parsing(file: BinaryIO) -> Iterator[pydicom.Dataset]:
    """All but the pixels, at which the file is left. pydicom parses lazily, so use the data set inside this block."""
    if file.seek(0, os.SEEK_END) > _MAX_MIB << 20:
        raise Malformed(f"larger than {_MAX_MIB} MiB")
    file.seek(0)
    if _DEFLATED in file.read(4096):
        raise Malformed("deflated DICOM is not read; export it uncompressed")
    file.seek(0)
    try:
        dataset = pydicom.dcmread(file, force=True, stop_before_pixels=True)
        if any(map(_is_cut_short, dataset.elements())):
            raise Malformed("damaged, cut short or not DICOM")
        yield dataset
    except (Malformed, InputError):
        raise
    except Exception:
        raise Malformed("damaged, cut short or not DICOM") from None


def _is_cut_short(element: Any) -> bool:
    """pydicom takes what there is of a value without complaint."""
    return bool(element.is_raw and len(element.value or b"") < element.length < UNDEFINED_LENGTH)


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
