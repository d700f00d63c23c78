"""The service from start to stop: one process and one asyncio loop."""

import asyncio
import contextlib
import secrets
import signal
import tempfile
import threading
import time
from collections.abc import Coroutine, Sequence
from typing import Any

import structlog

from kvtrack.config import SiteConfig
from kvtrack.errors import InputError
from kvtrack.frame import LostFrame
from kvtrack.pipeline import Pipeline
from kvtrack.plan import Marker, Plan
from kvtrack.ports import Arrival, Follower, FrameSource, PositionSink, Run
from kvtrack.safety.faults import Fault
from kvtrack.service import real_time, systemd
from kvtrack.service.commands import Commands
from kvtrack.service.control import ControlServer, claim_socket
from kvtrack.service.frame_loop import FrameLoop
from kvtrack.service.journal import SOFTWARE, find_unfinished
from kvtrack.service.logs import describe
from kvtrack.service.recorder import Recorder
from kvtrack.service.transmitter import Transmitter
from kvtrack.service.worker import Worker, post

RETRY_IMAGER_S = 1.0
IMAGER_CLOSE_S = 1.0
"""How long a driver has to release its hardware when the service stops."""

log = structlog.get_logger()


class Service:
    def __init__(self, site: SiteConfig, source: FrameSource, sinks: Sequence[PositionSink]) -> None:
        """Holds start going out as soon as the loop runs."""
        self._site, self._source, self._loop = site, source, asyncio.get_running_loop()
        _check_writable(site)
        self._listener = claim_socket(site.socket_path)
        run = Run(secrets.randbits(32), site.mode, source.vendor, source.simulated, site.motion.predict_ms)
        self._worker, self._recorder, self._transmitter = Worker(), Recorder(), Transmitter(run, sinks)
        self.frames = FrameLoop(self._transmitter, self._recorder, self._worker, site.timing.budget_ms / 1000)
        self.commands = Commands(site, run, self.frames, self._recorder, self._worker)
        if isinstance(source, Follower):
            self.frames.after_send.append(lambda: source.follow(self._transmitter.last.result))
        self.ready = asyncio.Event()
        self._outcome: asyncio.Future[BaseException | None] = self._loop.create_future()
        self._tasks: list[asyncio.Task[None]] = []
        self._stopping = threading.Event()
        # A daemon, because a thread stuck on a dead share must not keep the process from ending.
        self._imager = threading.Thread(target=self._take_frames, name="imager", daemon=True)

    async def run(self, plan: Plan | None) -> int:
        """Returns the exit status."""
        self._loop.set_exception_handler(lambda _, about: self.stop(about.get("exception")))
        self._spawn(self._start(plan))
        error = await self._outcome
        self.frames.stop(Fault.INTERNAL_ERROR if error else Fault.SHUTTING_DOWN)
        systemd.notify("STOPPING=1")
        self._stopping.set()
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        if self._imager.is_alive():
            await asyncio.to_thread(self._imager.join, IMAGER_CLOSE_S)
        if error is None and self.commands.fraction:  # after an error it stays open, so that it can be continued
            self.commands.end("the service stopped")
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
            await self.commands.begin(plan, restarted=True)
        control = ControlServer(self.commands, self._transmitter)
        self.frames.after_send.append(control.publish)
        with contextlib.closing(await control.serve(self._listener)):
            self._spawn(self.commands.expire_idle())
            self._spawn(systemd.feed_watchdog(self._worker.busy_s))
            self._imager.start()
            self.ready.set()
            await asyncio.Event().wait()

    def _warm_up(self) -> bool:
        """Kernels do not depend on the plan, so a stand-in compiles them for every patient of the day."""
        stand_in = Plan(markers=[Marker(position_mm=(0, 0, 0), shape="sphere", diameter_mm=2)])
        Pipeline(self._site, stand_in).warm_up()
        self._source.warm_up()
        return True

    def _take_frames(self) -> None:
        while not self._stopping.is_set():
            try:
                self._source.run(self.frames.arrive, self._stopping)
            except InputError as error:
                post(self._loop, self.stop, error)
                return
            except Exception as error:  # a site's own driver may raise anything
                log.error("imager failed", **describe(error))
            if not self._stopping.is_set():
                stopped = LostFrame(Fault.IMAGER_UNAVAILABLE, "the driver stopped")
                self.frames.arrive(Arrival(stopped, time.monotonic()))
            self._stopping.wait(RETRY_IMAGER_S)


def _check_writable(site: SiteConfig) -> None:
    try:
        site.record.directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=site.record.directory).close()
    except OSError as error:
        raise InputError(site.record.directory, f"records cannot be written here ({error.strerror})") from None


async def serve(site: SiteConfig, plan: Plan | None, source: FrameSource, sinks: Sequence[PositionSink]) -> int:
    """Runs the service as the process's only work, until SIGTERM or SIGINT. Returns the exit status."""
    service = Service(site, source, sinks)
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
