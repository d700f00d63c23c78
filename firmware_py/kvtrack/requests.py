"""What can be asked of a running service: one JSON object on one line of its control socket."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, RootModel

from kvtrack.plan import MAX_MARKERS, Plan
from kvtrack.settings import Number, Settings, Switch, Whole

MAX_REQUEST_BYTES = 64 * 1024
_MAX_SOCKET_PATH_BYTES = 100

MarkerNumber = Annotated[int, Field(ge=1, le=MAX_MARKERS)]
Centimetres = Annotated[Number, Field(ge=-1000, le=1000)]
Pixel = Annotated[Number, Field(ge=0, le=16384)]


class _Addressed(Settings):
    record: str | None = None
    """The open or interrupted fraction that a command is meant for, or "" for none. It is refused for any other."""


class Plain(_Addressed):
    """`watch` is answered with a status, and the frame's picture, after every send until the caller hangs up."""

    command: Literal["status", "watch", "resume", "end", "continue"]


class LoadPlan(_Addressed):
    command: Literal["load-plan"]
    plan: Plan


class MoveCouch(_Addressed):
    command: Literal["couch"]
    vrt_cm: Centimetres
    lng_cm: Centimetres
    lat_cm: Centimetres
    relative: Switch = False
    """The values are a change, not a position."""
    start: Switch = False
    """The position replaces the one known, and no shift has been made."""


class ExcludeMarker(_Addressed):
    command: Literal["exclude-marker"]
    marker: Annotated[Whole, Field(ge=1, le=MAX_MARKERS)]


class Relock(_Addressed):
    command: Literal["relock"]
    pixels: dict[MarkerNumber, tuple[Pixel, Pixel]] = Field(default_factory=dict)


AnyRequest = Plain | LoadPlan | MoveCouch | ExcludeMarker | Relock


class Request(RootModel[Annotated[AnyRequest, Field(discriminator="command")]]):
    pass


@contextlib.contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A Unix socket's address is short, so a long path is reached through its open folder."""
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH_BYTES:
        yield str(path)
        return
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
