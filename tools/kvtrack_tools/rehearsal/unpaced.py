"""The whole service inside this process, given measurements as fast as it answers them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from threading import Event
from typing import Any, Self

from kvtrack.config import SiteConfig
from kvtrack.frame import Breathing, Frame, LostFrame
from kvtrack.plan import Plan
from kvtrack.ports import Arrival, Clock, Deliver, Message, PositionSink, Sources, Vendor
from kvtrack.requests import Request
from kvtrack.service.main import Service
from kvtrack.service.status import status


class UnpacedService:
    """Stands in for both the imager and the last of the outputs.

    With `scene_clock`, the service's time stands still except in `wait_until`. Ticks and silence then come as they
    would live, and no deadline is ever missed.
    """

    name = "unpaced"
    simulated = True

    def __init__(
        self,
        site: SiteConfig,
        vendor: Vendor,
        plan: Plan | None = None,
        sinks: Sequence[PositionSink] = (),
        scene_clock: bool = False,
    ) -> None:
        self.vendor = vendor
        self._site, self._plan, self._sinks = site, plan, sinks
        self.scene_clock, self.now_s = scene_clock, 0.0
        self.on_send: Callable[[Message], object] = lambda _: None
        self._clock: Clock = (lambda: self.now_s) if scene_clock else time.monotonic
        self._changed = asyncio.Event()
        self._answer: Message | None = None
        self._shown_s = 0.0
        self.took_s = 0.0
        """From the last measurement's arrival until every other output had the answer."""

    async def __aenter__(self) -> Self:
        self.service = Service(self._site, Sources(self), [*self._sinks, self], self._clock)
        self.service.frames.listeners.append(self._changed.set)
        self._running = asyncio.create_task(self.service.run(self._plan))
        self._running.add_done_callback(lambda _: self._changed.set())
        ready = asyncio.create_task(self.service.ready.wait())
        await asyncio.wait([ready, self._running], return_when=asyncio.FIRST_COMPLETED)
        if not ready.done():
            ready.cancel()
            raise RuntimeError(f"the service ended at start with status {self._running.result()}")
        return self

    async def __aexit__(self, *_: object) -> None:
        self.service.stop()
        await self._running

    async def show(self, measurement: Frame | LostFrame | Breathing) -> Message:
        """The message that answers the measurement, or else the last one sent."""
        await self._settle()
        self._answer, self._shown_s = None, time.monotonic()
        self.service.frames.mailbox.deliver(Arrival(measurement, self._clock()))
        await self._settle()
        return self._answer or self.last

    async def wait_until(self, time_s: float) -> None:
        """Moves the scene clock on, through everything that the service does by itself meanwhile."""
        frames = self.service.frames
        await self._settle()
        while frames.due_s < time_s:
            self.now_s = max(self.now_s, frames.due_s)
            await self._settle()
        self.now_s = max(self.now_s, time_s)

    async def _settle(self) -> None:
        frames = self.service.frames
        frames.advance()
        while frames.in_hand:
            if self._running.done():
                raise RuntimeError(f"the service ended with status {self._running.result()}")
            self._changed.clear()
            await self._changed.wait()

    async def do(self, command: str, **arguments: Any) -> str:
        return await self.service.commands.do(Request.model_validate({"command": command, **arguments}).root)

    def status(self) -> dict[str, Any]:
        return status(self.service.commands, self.last)

    def warm_up(self) -> None:
        pass

    def run(self, deliver: Deliver, stop: Event) -> None:
        stop.wait()

    def send(self, message: Message) -> None:
        self.last = message
        self.on_send(message)
        if self._answer is None and message.measured:
            self.took_s, self._answer = time.monotonic() - self._shown_s, message

    def close(self) -> None:
        pass
