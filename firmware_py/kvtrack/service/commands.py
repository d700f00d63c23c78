"""The operator's side of a day: plans, couch shifts, resuming and ending.

Each command is put on the disk before it is carried out, so one that succeeds survives a crash, and one that cannot be
stored changes nothing.
"""

import asyncio
import time
from collections.abc import Awaitable
from functools import partial

import numpy as np
import structlog

from kvtrack import requests
from kvtrack.config import SiteConfig
from kvtrack.errors import InputError
from kvtrack.events import Command, CouchShifted, MarkerExcluded, Relocked, Restarted, Resumed
from kvtrack.leverage import has_leverage
from kvtrack.pipeline import Pipeline
from kvtrack.plan import Plan
from kvtrack.ports import Run
from kvtrack.requests import Refusal
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Hold
from kvtrack.service.fraction import Fraction
from kvtrack.service.frame_loop import FrameLoop
from kvtrack.service.journal import Journal
from kvtrack.service.recorder import Recorder
from kvtrack.service.setup import Setup, enter_couch
from kvtrack.service.unfinished import Unfinished, mark_ended
from kvtrack.service.worker import Worker

STUCK_S = 1.0
EXPIRY_CHECK_S = 1.0

log = structlog.get_logger()


class Commands:
    def __init__(self, site: SiteConfig, run: Run, frames: FrameLoop, recorder: Recorder, worker: Worker) -> None:
        self.site, self._run, self._frames, self._recorder, self._worker = site, run, frames, recorder, worker
        self.unfinished: Unfinished | None = None
        self._from_site_file: Fraction | None = None
        self._one_at_a_time = asyncio.Lock()

    @property
    def fraction(self) -> Fraction | None:
        return self._frames.fraction

    @property
    def record(self) -> str:
        """Of the fraction that a command would act on, open or interrupted; empty if there is none."""
        if self.fraction:
            return self.fraction.journal.name
        return self.unfinished.name if self.unfinished else ""

    async def do(self, request: requests.AnyRequest) -> str:
        """Carries out a request and says what was done."""
        if self._worker.busy_s() > STUCK_S:
            raise Refusal("the tracker is not responding; the beam is held")
        async with self._one_at_a_time:
            if request.record not in (None, self.record):
                raise Refusal("the fraction has changed since this was asked")
            match request:
                case requests.LoadPlan(plan=plan):
                    self._check(plan)
                    await self._end("another plan was loaded")
                    await self._begin(plan)
                    return f"Plan loaded: {len(plan.markers)} markers."
                case requests.MoveCouch():
                    return await self._move_couch(request)
                case requests.ExcludeMarker(marker=marker):
                    return await self._exclude(marker)
                case requests.Relock(pixels=pixels):
                    relocked = Relocked({self._index(marker): pixel for marker, pixel in pixels.items()})
                    await self._apply("relock", relocked)
                    return "Searching for the markers again."
                case requests.Plain(command="resume"):
                    return await self._resume()
                case requests.Plain(command="continue"):
                    return await self._continue()
                case _:
                    await self._end("ended by the operator")
                    return "No plan is loaded now. The beam is held."

    async def load_site_plan(self, plan: Plan) -> None:
        try:
            await self._begin(plan, restarted=True)
        except Refusal as refusal:
            log.error("the site file's plan was not loaded", cause=str(refusal))
        self._from_site_file = self.fraction

    async def shut_down(self) -> None:
        """Leaves the fraction to be continued, unless the next start's own plan brings back all of it."""
        if (fraction := self.fraction) is None:
            return
        if fraction is self._from_site_file and fraction.setup == Setup():
            await self._end_regardless("the service stopped")
        else:
            self._forget("the service stopped")

    async def expire_idle(self) -> None:
        """So that a plan left loaded never meets the next patient."""
        expiry_s = 60 * self.site.timing.idle_expiry_min
        while True:
            await asyncio.sleep(min(EXPIRY_CHECK_S, expiry_s))
            async with self._one_at_a_time:
                if self.fraction and self._frames.clock() - self.fraction.active_s > expiry_s:
                    await self._end_regardless("idle")
                if self.unfinished and time.time() - self.unfinished.stopped_at > expiry_s:
                    self.unfinished = None

    def _check(self, plan: Plan) -> None:
        try:
            self.site.check_plan(plan, "the plan")
        except InputError as error:
            raise Refusal(str(error)) from None

    async def _begin(self, plan: Plan, continues: Unfinished | None = None, restarted: bool = False) -> None:
        """A new pipeline, so that nothing learned carries over from the last patient."""
        pipeline = await self._worker.call(partial(_ready_pipeline, self.site, plan))
        journal = Journal(self._recorder, self.site, self._run, plan, continues, self._frames.clock)
        await _stored(journal.open(), "no plan is loaded now, because its record")
        fraction = Fraction(plan, pipeline, journal, continues.setup if continues else Setup())
        # Queued before the loop knows the fraction, so that no frame comes first.
        for command in [Restarted()] if restarted else []:
            self._worker.submit(partial(fraction.consume, command), partial(fraction.note, at_s=journal.began_s))
        for restored in fraction.setup.to_restore():
            note = partial(fraction.note, at_s=journal.began_s, restored=True)
            self._worker.submit(partial(fraction.consume, restored), note)
        self.unfinished = None
        self._frames.track(fraction)
        log.info("fraction began", record=journal.name, markers=len(plan.markers))

    async def _end(self, reason: str) -> None:
        if self.record:
            marking = self._recorder.call(partial(mark_ended, self.site.record.directory / self.record))
            await _stored(marking, "the open fraction stays as it is, because its end")
        self._forget(reason)

    async def _end_regardless(self, reason: str) -> None:
        try:
            await self._end(reason)
        except Refusal:
            self._forget(reason)

    def _forget(self, reason: str) -> None:
        self.unfinished = None
        if fraction := self.fraction:
            self._frames.track(None)
            fraction.end(reason)

    async def _continue(self) -> str:
        if self.unfinished is None:
            raise Refusal("there is no interrupted fraction to continue")
        self._check(self.unfinished.plan)
        await self._begin(self.unfinished.plan, self.unfinished, restarted=True)
        return "The interrupted fraction continues in a linked record."

    async def _resume(self) -> str:
        result = self._current().result
        if result.in_grace or result.hold in (Hold.OUTSIDE_GATE, Hold.ROTATION):
            raise Refusal("the target is outside the gate")
        await self._apply("resume", Resumed())
        return "Resumed: the beam is permitted once the target is tracked inside the gate."

    async def _exclude(self, marker: int) -> str:
        fraction, index = self._current(), self._index(marker)
        excluded = fraction.setup.excluded
        if index in excluded:
            raise Refusal(f"marker {marker} is already excluded")
        others_mm = np.delete(fraction.plan.positions_mm, [*excluded, index], axis=0)
        if not len(others_mm):
            raise Refusal("it is the last one")
        if self.site.gate_for(fraction.plan).rotation_deg and not has_leverage(others_mm):
            raise Refusal("the gate limits rotation, which needs three markers that are not in a line")
        await self._apply("exclude-marker", MarkerExcluded(index), excluded=(*excluded, index))
        return f"Marker {marker} is excluded for the rest of this fraction."

    async def _move_couch(self, request: requests.MoveCouch) -> str:
        fraction = self._current()
        if fraction.couch_in_frames:
            raise Refusal("this imager's frames carry the couch position, so shifts are not typed")
        entry = enter_couch(fraction.setup, request, self._run.vendor, bool(fraction.images), fraction.couch)
        await _stored(fraction.journal.store_command("couch", entry.setup, entry.why))
        fraction.setup, fraction.active_s = entry.setup, self._frames.clock()
        if entry.move:
            await self._consume(fraction, entry.move)
        return entry.words

    async def _apply(self, name: str, command: Command, **changes: object) -> None:
        fraction = self._current()
        await _stored(fraction.journal.store_command(name, fraction.setup.but(**changes)))
        fraction.setup, fraction.active_s = fraction.setup.but(**changes), self._frames.clock()
        await self._consume(fraction, command)

    async def _consume(self, fraction: Fraction, command: Command) -> None:
        applied = self._worker.call(partial(fraction.consume, command), partial(fraction.note, at_s=fraction.active_s))
        if isinstance(command, CouchShifted):
            self._frames.hold(Fault.COUCH_UNCONFIRMED)
        if (await applied).event is not command:
            self._frames.hold(Fault.INTERNAL_ERROR)
            raise Refusal("a software error kept it from being done; see the log")
        log.info("command", command=type(command).__name__)

    def _current(self) -> Fraction:
        if self.fraction is None:
            raise Refusal("no plan is loaded")
        return self.fraction

    def _index(self, marker: int) -> int:
        count = len(self._current().plan.markers)
        if marker > count:
            raise Refusal(f"the plan has only {count} markers")
        return marker - 1


async def _stored(storing: Awaitable[None], what: str = "nothing was changed, because the command") -> None:
    try:
        await storing
    except OSError as error:
        raise Refusal(f"{what} cannot be stored ({error.strerror}); mend the record disk and try again") from None


def _ready_pipeline(site: SiteConfig, plan: Plan) -> Pipeline:
    pipeline = Pipeline(site, plan)
    pipeline.warm_up()
    return pipeline
