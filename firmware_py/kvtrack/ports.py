"""What the service needs from the outside world. Drivers provide it."""

from collections.abc import AsyncIterator
from typing import Literal, NamedTuple, Protocol

from kvtrack.frame import Frame, LostFrame

Vendor = Literal["elekta", "varian"]

KV_MINUS_MV_DEG: dict[Vendor, float] = {"elekta": 90.0, "varian": -90.0}


class Arrival(NamedTuple):
    frame: Frame | LostFrame
    arrived_s: float
    """`time.monotonic()` when the driver first knew that the frame was whole. The budget runs from here."""


class FrameSource(Protocol):
    vendor: Vendor
    simulated: bool

    def warm_up(self) -> None:
        """Compiles and allocates whatever the first frame would wait for. May block; called before `frames`."""

    def frames(self) -> AsyncIterator[Arrival]:
        """Frames taken from now on, until cancelled.

        Never blocks the loop and never queues: a frame that a newer one has overtaken is dropped. Trouble that may
        pass is yielded as a `LostFrame`, and the driver keeps trying.
        """
