"""What the service needs from the outside world. Drivers provide it."""

from collections.abc import Callable
from threading import Event
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from kvtrack.config import Mode
from kvtrack.frame import Breathing, Frame, LostFrame
from kvtrack.safety.result import Result

Vendor = Literal["elekta", "varian"]

KV_MINUS_MV_DEG: dict[Vendor, float] = {"elekta": 90.0, "varian": -90.0}


class Arrival(NamedTuple):
    frame: Frame | LostFrame | Breathing
    """Any source may deliver any of these, and frames of either beam."""
    arrived_s: float
    """`time.monotonic()` when the frame became whole, or before. The budget runs from here."""


Deliver = Callable[[Arrival], None]
Clock = Callable[[], float]


class NotReadyError(Exception):
    """The network is not there yet, so starting again later may well work."""


class Source(Protocol):
    def warm_up(self) -> None:
        """Compiles and allocates whatever the first frame would wait for. Called before `run`."""

    def run(self, deliver: Deliver, stop: Event) -> None:
        """Delivers what is measured from now on, until `stop` is set. It has a thread to itself, and may block.

        `deliver` returns at once. A frame that is still waiting when the next of its kind comes is dropped. A delivered
        frame's pixels are the service's for good, so each needs a new array. Trouble that may pass is delivered as a
        `LostFrame`, and the driver keeps trying.
        """


class FrameSource(Source, Protocol):
    vendor: Vendor
    simulated: bool


class Sources(NamedTuple):
    imager: FrameSource
    portal: FrameSource | None = None
    breathing: Source | None = None


@runtime_checkable
class Follower(Protocol):
    """A source that acts on the verdicts, for example by taking a kV frame when one is wanted."""

    def follow(self, result: Result) -> None:
        """Called on the service's loop with each result that is sent, so it must never block."""


class Run(NamedTuple):
    """What stays the same from the service's start to its stop."""

    id: int
    mode: Mode
    vendor: Vendor
    simulated: bool
    predict_ms: float


class Message(NamedTuple):
    run: Run
    sequence: int
    sent_s: float
    """Since the run began."""
    age_s: float
    """From the measurement's arrival to this send; 0 when there is none."""
    result: Result
    delay_s: float = 0.0
    """From the measurement to its arrival."""
    kv_angle_deg: float = 0.0
    """Where the kV source stood at the latest frame of either panel."""
    triggered: bool = False
    """The plan declares triggered kV, so a permit may rest on an image that is seconds old."""

    @property
    def measured(self) -> bool:
        """It answers a frame, a breathing sample or a tick."""
        return self.result.exposure is not None or self.result.source in ("breathing", "coast")


class PositionSink(Protocol):
    name: str
    """For the log."""

    def send(self, message: Message) -> None:
        """Sends at once or raises `OSError`; never blocks and never queues. A failed sink mends itself."""

    def close(self) -> None: ...
