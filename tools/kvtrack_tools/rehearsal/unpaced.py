"""The whole service inside this process, given frames as fast as it answers them."""

import asyncio
import queue
import time
from collections.abc import Sequence
from contextlib import suppress
from threading import Event
from typing import Any, Self

from kvtrack.config import SiteConfig
from kvtrack.frame import Frame, LostFrame
from kvtrack.plan import Plan
from kvtrack.ports import Arrival, Deliver, Message, PositionSink, Vendor
from kvtrack.requests import Request
from kvtrack.service.main import Service
from kvtrack.service.status import status

_STOP_CHECK_S = 0.02


class UnpacedService:
    """Stands in for both the imager and the last of the outputs."""

    name = "unpaced"
    simulated = True

    def __init__(
        self, site: SiteConfig, vendor: Vendor, plan: Plan | None = None, sinks: Sequence[PositionSink] = ()
    ) -> None:
        self.vendor = vendor
        self._site, self._plan, self._sinks = site, plan, sinks
        self._answer: asyncio.Future[Message] | None = None
        self._reply: Message | None = None
        self._shown: queue.SimpleQueue[Frame | LostFrame] = queue.SimpleQueue()
        self._arrived_s = 0.0
        self.took_s = 0.0
        """From the last frame's arrival until every other output had the answer."""

    async def __aenter__(self) -> Self:
        self.service = Service(self._site, self, [*self._sinks, self])
        self.service.frames.after_send.append(self._hand_back)
        self._running = asyncio.create_task(self.service.run(self._plan))
        ready = asyncio.create_task(self.service.ready.wait())
        await asyncio.wait([ready, self._running], return_when=asyncio.FIRST_COMPLETED)
        if not ready.done():
            ready.cancel()
            raise RuntimeError(f"the service ended at start with status {self._running.result()}")
        return self

    async def __aexit__(self, *_: object) -> None:
        self.service.stop()
        await self._running

    async def show(self, frame: Frame | LostFrame) -> Message:
        """The message that answers the frame."""
        self._answer = answer = asyncio.Future[Message]()
        self._shown.put(frame)
        return await answer

    async def do(self, command: str, **arguments: Any) -> str:
        return await self.service.commands.do(Request.model_validate({"command": command, **arguments}).root)

    def status(self) -> dict[str, Any]:
        return status(self.service.commands, self.last)

    def warm_up(self) -> None:
        pass

    def run(self, deliver: Deliver, stop: Event) -> None:
        while not stop.is_set():
            with suppress(queue.Empty):
                frame = self._shown.get(timeout=_STOP_CHECK_S)
                self._arrived_s = time.monotonic()
                deliver(Arrival(frame, self._arrived_s))

    def send(self, message: Message) -> None:
        self.last = message
        if message.age_s > 0:
            self.took_s, self._reply = time.monotonic() - self._arrived_s, message

    def _hand_back(self) -> None:
        if self._answer and self._reply:
            self._answer.set_result(self._reply)
            self._answer = self._reply = None

    def close(self) -> None:
        pass
