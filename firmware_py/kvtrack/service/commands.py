"""The operator's side of a day: plans, couch shifts, resuming and ending."""

import asyncio
import time
from functools import partial

import structlog

from kvtrack import couch, requests
from kvtrack.config import SiteConfig
from kvtrack.errors import InputError
from kvtrack.events import Command, CouchShifted, MarkerExcluded, Relocked, Restarted, Resumed
from kvtrack.pipeline import Pipeline
from kvtrack.plan import Plan
from kvtrack.ports import Run
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.safety.result import Hold
from kvtrack.service.fraction import Fraction
from kvtrack.service.frame_loop import FrameLoop
from kvtrack.service.journal import Journal, Unfinished, mark_ended
from kvtrack.service.recorder import Recorder
from kvtrack.service.worker import Worker

MAX_SHIFT_MM = 100.0
STUCK_S = 1.0
EXPIRY_CHECK_S = 1.0

log = structlog.get_logger()


class Refusal(Exception):
    """A request that changed nothing, and why."""


class Commands:
    def __init__(self, site: SiteConfig, run: Run, frames: FrameLoop, recorder: Recorder, worker: Worker) -> None:
        self.site, self._run, self._frames, self._recorder, self._worker = site, run, frames, recorder, worker
        self.unfinished: Unfinished | None = None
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
                    await self.begin(plan)
                    return f"Plan loaded: {len(plan.markers)} markers. Start kV imaging."
                case requests.MoveCouch():
                    return await self._move_couch(request)
                case requests.ExcludeMarker(marker=marker):
                    return await self._exclude(marker)
                case requests.Relock(pixels=pixels):
                    await self._apply(Relocked({self._index(marker): pixel for marker, pixel in pixels.items()}))
                    return "Searching for the markers again."
                case requests.Plain(command="resume"):
                    return await self._resume()
                case requests.Plain(command="continue"):
                    return await self._continue()
                case _:
                    return await self._end()

    async def begin(self, plan: Plan, continues: Unfinished | None = None, restarted: bool = False) -> Fraction:
        """A new pipeline, so that nothing learned carries over from the last patient."""
        try:
            self.site.check_plan(plan, "the plan")
        except InputError as error:
            raise Refusal(str(error)) from None
        self.end("another plan was loaded")
        pipeline = await self._worker.call(partial(_ready_pipeline, self.site, plan))
        fraction = Fraction(plan, pipeline, Journal(self._recorder, self.site, self._run, plan, continues))
        # Queued before the loop knows the fraction, so that no frame comes first.
        first: list[Command] = [Restarted()] if restarted else []
        for command in first + [MarkerExcluded(marker) for marker in (continues.excluded if continues else [])]:
            self._worker.submit(partial(fraction.consume, command), fraction.note)
        self._frames.fraction = fraction
        log.info("fraction began", record=fraction.journal.name, markers=len(plan.markers))
        return fraction

    def end(self, reason: str) -> None:
        fraction, self._frames.fraction, self.unfinished = self.fraction, None, None
        if fraction:
            self._frames.hold(NO_FAULT)
            fraction.end(reason)

    async def expire_idle(self) -> None:
        """So that a plan left loaded never meets the next patient."""
        expiry_s = 60 * self.site.timing.idle_expiry_min
        while True:
            await asyncio.sleep(min(EXPIRY_CHECK_S, expiry_s))
            if self.fraction and time.monotonic() - self.fraction.active_s > expiry_s:
                self.end("idle")
            if self.unfinished and time.time() - self.unfinished.stopped_at > expiry_s:
                self.unfinished = None

    async def _end(self) -> str:
        if self.unfinished:
            try:
                await asyncio.to_thread(mark_ended, self.site.record.directory / self.unfinished.name)
            except OSError as error:
                raise Refusal(f"its record cannot be marked as ended ({error.strerror})") from None
        self.end("ended by the operator")
        return "No plan is loaded now. The beam is held."

    async def _continue(self) -> str:
        unfinished = self.unfinished
        if unfinished is None:
            raise Refusal("there is no interrupted fraction to continue")
        fraction = await self.begin(unfinished.plan, unfinished, restarted=True)
        fraction.shifts_mm[:0] = unfinished.shifts_mm
        if unfinished.readout:
            self._note_readout(fraction, unfinished.readout)
        return "The interrupted fraction continues in a linked record. With kV only, turn the gantry until it tracks."

    async def _resume(self) -> str:
        result = self._current().result
        if result.in_grace or result.hold in (Hold.OUTSIDE_GATE, Hold.ROTATION):
            raise Refusal("the target is outside the gate")
        await self._apply(Resumed())
        return "Resumed: the beam is permitted once the target is tracked inside the gate."

    async def _exclude(self, marker: int) -> str:
        fraction, index = self._current(), self._index(marker)
        excluded = fraction.pipeline.excluded
        if index in excluded:
            raise Refusal(f"marker {marker} is already excluded")
        least = 3 if self.site.gate_for(fraction.plan).rotation_deg else 1
        if len(fraction.plan.markers) - len(excluded) <= least:
            raise Refusal("the gate limits rotation, which needs three markers" if least > 1 else "it is the last one")
        await self._apply(MarkerExcluded(index))
        return f"Marker {marker} is excluded for the rest of this fraction."

    async def _move_couch(self, request: requests.MoveCouch) -> str:
        fraction, typed = self._current(), couch.Readout(request.vrt_cm, request.lng_cm, request.lat_cm)
        if fraction.pipeline.couch_in_frames:
            raise Refusal("this imager's frames carry the couch position, so shifts are not typed")
        before = fraction.readout
        if request.relative:
            change = typed
            after = before and couch.Readout(*(old + step for old, step in zip(before, typed, strict=True)))
        elif before is None or request.start:
            self._note_readout(fraction, typed)
            return "Noted as the couch's starting position. NO shift was applied: enter the position again after one."
        else:
            change, after = couch.change(before, typed), typed
        shift_mm = couch.to_room_mm(change, self._run.vendor)
        if max(map(abs, shift_mm)) > MAX_SHIFT_MM:
            since = f" from {before}" if before and not request.relative else ""
            raise Refusal(f"that is a shift of over {MAX_SHIFT_MM / 10:g} cm{since}; the values are in centimetres")
        if max(map(abs, shift_mm)) < 1e-6:
            return "The couch has not moved."
        if after:
            self._note_readout(fraction, after)
        await self._apply(CouchShifted(shift_mm), hold=Fault.COUCH_UNCONFIRMED)
        return f"Couch shift of {change} noted. The images must confirm it."

    def _note_readout(self, fraction: Fraction, readout: couch.Readout) -> None:
        fraction.readout = readout
        fraction.journal.note_readout(readout)

    async def _apply(self, command: Command, hold: Fault = NO_FAULT) -> None:
        fraction = self._current()
        fraction.active_s = time.monotonic()
        applied = self._worker.call(partial(fraction.consume, command), fraction.note)
        if hold:
            self._frames.hold(hold)
        if (await applied).event is not command:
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


def _ready_pipeline(site: SiteConfig, plan: Plan) -> Pipeline:
    pipeline = Pipeline(site, plan)
    pipeline.warm_up()
    return pipeline
