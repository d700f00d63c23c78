"""What the console remembers of the fraction in hand, so that a page opened or reloaded late shows the same."""

import asyncio
import contextlib
import statistics
from collections import deque
from typing import Any, NamedTuple

from kvtrack.frame import Beam
from kvtrack_tools.console.picture import KEYS, Picture
from kvtrack_tools.console.view import view

TRACE_S = 60.0
MOST_SAMPLES = 10_000


class Sample(NamedTuple):
    """One update's place in the traces, in the patient's directions."""

    at_s: float
    permitted: bool
    imaged: bool
    """A kV frame came with it."""
    breathing: float | None
    position_mm: list[float] | None
    predicted_mm: list[float] | None
    interval95_mm: list[float] | None
    latency_ms: float | None


class Board:
    """Times are `time.monotonic()`, which the service shares."""

    def __init__(self) -> None:
        self.trouble = "Waiting for the kvtrack service."
        """Why no updates can come; empty while they can."""
        self._view: dict[str, Any] | None = None
        self._samples: deque[Sample] = deque(maxlen=MOST_SAMPLES)
        self._pictures: dict[Beam, Picture] = {}
        self._most_arc_deg = 0.0
        self._posted = asyncio.Event()

    def post(self, status: dict[str, Any], at_s: float) -> None:
        shown = view(status)
        if self._view is None or shown["subject"] != self._view["subject"]:
            self._samples.clear()
            self._pictures, self._most_arc_deg = {}, 0.0
        self._view, self.trouble = shown, ""
        if self._samples:  # a page asks for what is newer than its last, so no two updates share a time
            at_s = max(at_s, self._samples[-1].at_s + 1e-6)
        measured = (shown[name] for name in Sample._fields[3:])
        self._samples.append(Sample(at_s, shown["beam"] != "held", KEYS["kv"] in status, *measured))
        while self._samples[0].at_s < at_s - TRACE_S:
            self._samples.popleft()
        if fraction := status["fraction"]:
            needed_deg = fraction["arc_needed_deg"]
            self._most_arc_deg = needed_deg and max(self._most_arc_deg, needed_deg)
            self._pictures |= {beam: Picture(status, beam, at_s) for beam, key in KEYS.items() if key in status}
        self._posted.set()
        self._posted = asyncio.Event()

    async def wait_for_news(self, after_s: float, longest_s: float) -> None:
        if not self._samples or self._samples[-1].at_s <= after_s:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._posted.wait(), longest_s)

    def news(self, after_s: float) -> dict[str, Any]:
        """For a page that has everything up to `after_s`."""
        if self._view is None:
            return {"trouble": self.trouble, "view": None}
        latencies_ms = [sample.latency_ms for sample in self._samples if sample.latency_ms is not None]
        return {
            "trouble": self.trouble,
            "view": self._view,
            "at_s": self._samples[-1].at_s,
            "trace_s": TRACE_S,
            "samples": [sample._asdict() for sample in self._samples if sample.at_s > after_s],
            "pictures": {beam: picture.shown for beam, picture in self._pictures.items() if picture.at_s > after_s},
            "most_arc_deg": self._most_arc_deg,
            "latency_ms": {"median": statistics.median(latencies_ms), "worst": max(latencies_ms)}
            if latencies_ms
            else None,
        }
