"""The `folder` imager: frames that appear as files in a local folder or on a network share."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import closing, suppress

from kvtrack.errors import without_patient_id
from kvtrack.frame import LostFrame
from kvtrack.ports import Arrival
from kvtrack.safety.faults import Fault
from kvtrack_drivers.formats.conventions import VENDORS
from kvtrack_drivers.formats.registry import site_format
from kvtrack_drivers.imagers.angle_feed import AngleFeed
from kvtrack_drivers.imagers.file_events import FileEvents
from kvtrack_drivers.imagers.folder_settings import FolderSettings
from kvtrack_drivers.imagers.folder_watch import FolderWatch
from kvtrack_drivers.imagers.live_frames import LiveFrames

# Looks are frequent only while frames come, so that waiting all day costs next to nothing.
_BUSY_LOOK_S, _IDLE_LOOK_S, _BUSY_FOR_S = 0.001, 0.025, 3.0
_RETRY_S = 0.5


class FolderImager:
    """All disk work and decoding is on one thread. If a share hangs it, frames stop, and silence holds the beam."""

    simulated = False

    def __init__(self, settings: FolderSettings) -> None:
        form = site_format(settings)
        assert form is not None
        self.vendor = VENDORS[settings.machine]
        self._root, self._format = str(settings.path), form
        self._feed = AngleFeed(settings.angle_feed) if settings.angle_feed else None
        self._live = LiveFrames(settings, form, self._feed.history if self._feed else None)

    def warm_up(self) -> None:
        if self._format.warm_up:
            self._format.warm_up()

    async def frames(self) -> AsyncIterator[Arrival]:
        loop, stop, ready = asyncio.get_running_loop(), threading.Event(), asyncio.Event()
        newest: list[Arrival | Exception] = []

        def keep(arrival: Arrival | Exception) -> None:
            newest[:] = [arrival]
            ready.set()

        def hand_over(arrival: Arrival | Exception) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(keep, arrival)

        # Daemons, because a thread stuck on a dead share must not keep the process from ending.
        threading.Thread(target=self._run, args=(hand_over, stop), name="folder", daemon=True).start()
        if self._feed:
            threading.Thread(target=self._feed.listen, args=(stop,), name="angle-feed", daemon=True).start()
        try:
            while True:
                await ready.wait()
                ready.clear()
                arrival = newest.pop()
                if isinstance(arrival, Exception):
                    raise arrival
                yield arrival
        finally:
            stop.set()

    def _run(self, hand_over: Callable[[Arrival | Exception], None], stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self._watch(hand_over, stop)
            except OSError as error:
                cause = f"{without_patient_id(self._root)}: {error.strerror}"
                hand_over(Arrival(LostFrame(Fault.IMAGER_UNAVAILABLE, cause), time.monotonic()))
                stop.wait(_RETRY_S)
            except Exception as error:
                hand_over(error)
                return

    def _watch(self, hand_over: Callable[[Arrival], None], stop: threading.Event) -> None:
        watch = FolderWatch(self._root, self._format.claims)
        self._live.forget()
        busy_until_s = 0.0
        with closing(FileEvents()) as events:
            while not stop.is_set():
                now_s, found = time.monotonic(), watch.look()
                if found or self._live.busy:
                    busy_until_s = now_s + _BUSY_FOR_S
                    if arrival := self._live.take(found):
                        hand_over(arrival)
                events.wait(watch.source, _BUSY_LOOK_S if now_s < busy_until_s else _IDLE_LOOK_S)
