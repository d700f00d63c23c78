"""Finds the fraction that a crash or a restart cut short. One that is over has an empty file to say so."""

import contextlib
import os
import time
from pathlib import Path
from typing import NamedTuple

import structlog

from kvtrack import record
from kvtrack.errors import InputError
from kvtrack.plan import Plan
from kvtrack.service.logs import describe
from kvtrack.service.recorder import sync_folder
from kvtrack.service.setup import Setup

ENDED = "ended"

log = structlog.get_logger()


class Unfinished(NamedTuple):
    name: str
    plan: Plan
    setup: Setup
    stopped_at: float
    """Unix time."""


def find_unfinished(directory: Path, expiry_s: float) -> Unfinished | None:
    """The latest fraction, if it is not over and is recent enough for its patient to be on the couch still."""
    journals = [(path.stat().st_mtime, path) for path in directory.glob(f"*/{record.JOURNAL}")]
    stopped_at, path = max(journals, default=(0.0, directory))
    try:
        if time.time() - stopped_at <= expiry_s and not path.with_name(ENDED).exists():
            opened = record.Record(path)
            if opened.header["format"] == record.FORMAT:
                return Unfinished(opened.folder.name, opened.plan, _last_setup(opened), stopped_at)
    except InputError as error:
        log.warning("the last record cannot be continued", cause=error.reason)
    except (OSError, KeyError, TypeError, ValueError) as error:
        log.warning("the last record cannot be continued", **describe(error))
    return None


def mark_ended(folder: Path) -> None:
    """An empty file can be made even on a full disk, and even if the journal stops in the middle of a line."""
    with contextlib.suppress(FileNotFoundError):  # a record that was removed is not offered again either
        os.close(os.open(folder / ENDED, os.O_CREAT | os.O_WRONLY, 0o640))
        sync_folder(folder)


def _last_setup(opened: record.Record) -> Setup:
    setup = Setup()
    for _, fields in opened.lines():
        if fields["type"] in ("header", "command"):
            setup = Setup.model_validate(fields["setup"])
        elif "shift_mm" in fields and fields["event"]["kind"] == "frame":
            setup = setup.shifted(fields["shift_mm"], fields["event"]["couch"][1][2])
    if not set(setup.excluded) < set(range(len(opened.plan.markers))):
        raise ValueError("not the plan's markers")
    return setup
