"""The service from start to stop: one process and one asyncio loop."""

import asyncio
import contextlib
import secrets
import signal
import tempfile
import time
from collections.abc import Coroutine, Sequence
from functools import partial
from typing import Any

import structlog

from kvtrack import compile_notice
from kvtrack.config import SiteConfig
from kvtrack.errors import InputError
from kvtrack.pipeline import Pipeline
from kvtrack.plan import Marker, Plan
from kvtrack.ports import Clock, Follower, PositionSink, Run, Sources
from kvtrack.safety.faults import Fault
from kvtrack.service import real_time, systemd
from kvtrack.service.commands import Commands
from kvtrack.service.control import ControlServer, claim_socket
from kvtrack.service.frame_loop import FrameLoop
from kvtrack.service.journal import SOFTWARE
from kvtrack.service.logs import describe
from kvtrack.service.recorder import Recorder
from kvtrack.service.sources import SourceThreads
from kvtrack.service.transmitter import Transmitter
from kvtrack.service.unfinished import find_unfinished
from kvtrack.service.worker import Worker, post

log = structlog.get_logger()


class Service:
    def __init__(
        self, site: SiteConfig, sources: Sources, sinks: Sequence[PositionSink], clock: Clock = time.monotonic
    ) -> None:
        """Holds start going out as soon as the loop runs."""
        self._site, self._sources, self._loop = site, sources, asyncio.get_running_loop()
        _check_writable(site)
        self._listener = claim_socket(site.socket_path)
        simulated = sources.imager.simulated or bool(sources.portal and sources.portal.simulated)
        run = Run(secrets.randbits(32), site.mode, sources.imager.vendor, simulated, site.motion.predict_ms)
        followers: list[Follower] = [source for source in list[object](sources) if isinstance(source, Follower)]
        self._worker, self._recorder = Worker(), Recorder()
        self._transmitter = Transmitter(run, sinks, followers, clock)
        self.frames = FrameLoop(self._transmitter, self._recorder, self._worker, site.timing.budget_ms / 1000)
        self.commands = Commands(site, run, self.frames, self._recorder, self._worker)
        self._threads = SourceThreads(sources, self.frames.mailbox.deliver, partial(post, self._loop, self.stop), clock)
        self.ready = asyncio.Event()
        self._outcome: asyncio.Future[BaseException | None] = self._loop.create_future()
        self._tasks: list[asyncio.Task[None]] = []

    async def run(self, plan: Plan | None) -> int:
        """Returns the exit status."""
        self._loop.set_exception_handler(lambda _, about: self.stop(about.get("exception")))
        self._spawn(self._start(plan))
        error = await self._outcome
        self.frames.stop(Fault.INTERNAL_ERROR if error else Fault.SHUTTING_DOWN)
        systemd.notify("STOPPING=1")
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await asyncio.to_thread(self._threads.stop)
        if error is None:  # after an error the record stays open, like one that a crash cut short
            await self.commands.shut_down()
        self._worker.stop()
        self._recorder.close()
        self._transmitter.close()
        self._listener.close()
        self._site.socket_path.unlink(missing_ok=True)
        if isinstance(error, InputError):
            raise error
        if error:
            log.error("service failed", **describe(error))
            return 1
        log.info("service stopped")
        return 0

    def stop(self, error: BaseException | None = None) -> None:
        if not self._outcome.done():
            self._outcome.set_result(error)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def on_done(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and task.exception():
                self.stop(task.exception())

        self._tasks.append(asyncio.create_task(work))
        self._tasks[-1].add_done_callback(on_done)

    async def _start(self, plan: Plan | None) -> None:
        site, run = self._site, self._transmitter.run
        log.info("starting", software=SOFTWARE, run_id=run.id, mode=run.mode, simulated=run.simulated)
        await self._worker.call(self._warm_up)
        expiry_s = 60 * site.timing.idle_expiry_min
        self.commands.unfinished = await asyncio.to_thread(find_unfinished, site.record.directory, expiry_s)
        if self.commands.unfinished:
            log.warning("a fraction was interrupted; it can be continued", record=self.commands.unfinished.name)
        elif plan:
            await self.commands.load_site_plan(plan)
        control = ControlServer(self.commands, self._transmitter)
        self.frames.listeners.append(control.publish)
        with contextlib.closing(await control.serve(self._listener)):
            self._spawn(self.commands.expire_idle())
            self._spawn(systemd.feed_watchdog(self._worker.busy_s))
            self._threads.start()
            self.ready.set()
            await asyncio.Event().wait()

    def _warm_up(self) -> None:
        """Kernels do not depend on the plan, so a stand-in compiles them for every patient of the day."""
        stand_in = Plan(markers=[Marker(position_mm=(0, 0, 0), shape="sphere", diameter_mm=2)])
        Pipeline(self._site, stand_in).warm_up()
        for source in filter(None, self._sources):
            source.warm_up()


def _check_writable(site: SiteConfig) -> None:
    try:
        site.record.directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=site.record.directory).close()
    except OSError as error:
        raise InputError(site.record.directory, f"records cannot be written here ({error.strerror})") from None


async def serve(site: SiteConfig, plan: Plan | None, sources: Sources, sinks: Sequence[PositionSink]) -> int:
    """Runs the service as the process's only work, until SIGTERM or SIGINT. Returns the exit status."""
    compile_notice.send_to(log.info)
    service = Service(site, sources, sinks)
    for stopping in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(stopping, service.stop)

    async def announce() -> None:
        await service.ready.wait()
        real_time.settle()
        log.info("ready", memory_locked=real_time.lock_memory())
        systemd.notify("READY=1")

    announcing = asyncio.create_task(announce())
    try:
        return await service.run(plan)
    finally:
        announcing.cancel()
