"""Finds the records that a crash split one fraction into."""

import os
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AwareDatetime, BaseModel, Field, FiniteFloat

from kvtrack.errors import InputError
from kvtrack.geometry import Vector
from kvtrack.ports import Run
from kvtrack.record import JOURNAL, Record
from kvtrack.settings import validate

MAX_JOURNAL_GIB = 1
MAX_LINKED = 50
NEIGHBOURS = 8
"""A record is continued by the next one to begin, but names sort only to the second."""


class Link(BaseModel):
    record: Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=100)]
    shifts_mm: list[Vector]


class Header(BaseModel):
    software: str
    started: AwareDatetime
    began_s: FiniteFloat
    run: Run
    site: dict[str, Any]
    continues: Link | None


class Part(NamedTuple):
    record: Record
    header: Header


def _open(path: Path) -> Part:
    record = Record(path)
    if record.journal.stat().st_size > MAX_JOURNAL_GIB << 30:
        raise InputError(record.journal, f"larger than {MAX_JOURNAL_GIB} GiB")
    return Part(record, validate(Header, record.header, record.journal, "header"))


def linked_parts(path: Path) -> list[Part]:
    """The record with those beside it that it continues or that continue it, oldest first."""
    parts = [_open(path)]
    directory = parts[0].record.folder.resolve().parent
    while len(parts) <= MAX_LINKED:
        link = parts[0].header.continues
        if link and (directory / link.record / JOURNAL).is_file():
            parts.insert(0, _open(directory / link.record))
        elif later := _continuation(parts[-1].record.folder.resolve()):
            parts.append(later)
        else:
            return parts
    raise InputError(path, f"more than {MAX_LINKED} records are linked to it")


def _continuation(folder: Path) -> Part | None:
    began = folder.name.rpartition("_")[0]
    # Names alone, since a cohort does this for each of thousands of records.
    later = sorted(name for name in os.listdir(folder.parent) if name > began)  # noqa: PTH208
    journals = filter(Path.is_file, (folder.parent / name / JOURNAL for name in later))
    for journal in islice(journals, NEIGHBOURS):
        try:
            part = _open(journal)
        except (InputError, OSError):
            continue  # another fraction's trouble
        if part.header.continues and part.header.continues.record == folder.name:
            return part
    return None
