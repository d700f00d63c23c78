"""The whole service on a simulated linac that obeys it, in the scene's own time and so without waiting."""

import asyncio
import tempfile
from typing import NamedTuple

from kvtrack.config import SiteConfig
from kvtrack.ports import Message
from kvtrack.safety.result import Hold, Result
from kvtrack_drivers.simulator.arcs import Shot
from kvtrack_drivers.simulator.playback import Playback
from kvtrack_tools.rehearsal.unpaced import UnpacedService


class Verdict(NamedTuple):
    at_s: float
    """When it is sent, in the scene's time."""
    result: Result
    shot: Shot | None = None
    """The frame that it answers, as it was really taken."""


def treat(playback: Playback) -> list[Verdict]:
    """Everything sent under the default settings and the plan's gate, with an operator who resumes when asked to."""
    with tempfile.TemporaryDirectory(prefix="kvtrack-") as records:
        site = {"mode": "phantom", "imager": {}, "outputs": [{}], "record": {"directory": records}}
        return asyncio.run(_Room(playback, SiteConfig.model_validate(site)).treat())


class _Room:
    """An output of the service."""

    name = "simulated linac"

    def __init__(self, playback: Playback, site: SiteConfig) -> None:
        self._playback = playback
        self._service = UnpacedService(site, playback.scene.vendor, playback.scene.plan, [self], scene_clock=True)
        self._verdicts: list[Verdict] = []
        self._unanswered: Shot | None = None

    async def treat(self) -> list[Verdict]:
        async with self._service as service:
            for arrives_s, _, planned in self._playback.slots():
                await service.wait_until(arrives_s)
                if measurement := self._playback.measure(planned):
                    self._unanswered = self._playback.linac.last_taken if isinstance(planned, Shot) else None
                    if (await service.show(measurement)).result.hold is Hold.AWAITING_RESUME:
                        await service.do("resume")
                    self._unanswered = None
            return list(self._verdicts)

    def send(self, message: Message) -> None:
        self._playback.linac.follow(message.result)
        self._verdicts.append(Verdict(self._service.now_s, message.result, self._unanswered))
        self._unanswered = None

    def close(self) -> None:
        pass
