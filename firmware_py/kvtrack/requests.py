"""What can be asked of a running service: one JSON object on one line of its control socket."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, RootModel, model_validator

from kvtrack.couch import Readout
from kvtrack.plan import MAX_MARKERS, Plan
from kvtrack.settings import Number, Settings, Switch, Whole

MAX_REQUEST_BYTES = 64 * 1024
_MAX_SOCKET_PATH_BYTES = 100

MarkerNumber = Annotated[int, Field(ge=1, le=MAX_MARKERS)]
Centimetres = Annotated[Number, Field(ge=-1000, le=1000)]
Degrees = Annotated[Number, Field(ge=-360, le=360)]
Pixel = Annotated[Number, Field(ge=0, le=16384)]


class Refusal(Exception):
    """A request that was not carried out, and why."""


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
    """A value that is left out has not changed."""

    command: Literal["couch"]
    vrt_cm: Centimetres | None = None
    lng_cm: Centimetres | None = None
    lat_cm: Centimetres | None = None
    pitch_deg: Degrees | None = None
    roll_deg: Degrees | None = None
    rtn_deg: Degrees | None = None
    relative: Switch = False
    """The values are a change, not a position."""
    start: Switch = False
    """The position replaces the one known, and no shift has been made."""
    couch_entries: Whole | None = None
    """Status's count of entries when this one was begun. It is refused if another has been made since."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        lengths = (self.vrt_cm, self.lng_cm, self.lat_cm)
        if self.relative and self.start:
            raise ValueError("an entry is either a change (--by) or the start (--start)")
        if not self.relative and self.readout and None in lengths:
            raise ValueError("a position needs VRT, LNG and LAT; some of them alone can only be a change (--by)")
        if not self.readout and self.pitch_deg is self.roll_deg is self.rtn_deg is None:
            raise ValueError("no value is given")
        return self

    @property
    def readout(self) -> Readout | None:
        if self.vrt_cm is self.lng_cm is self.lat_cm is None:
            return None
        return Readout(self.vrt_cm or 0.0, self.lng_cm or 0.0, self.lat_cm or 0.0)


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
