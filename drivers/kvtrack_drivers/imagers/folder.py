"""The `folder` imager: frames that appear as files in a local folder or on a network share."""

import threading
import time
from contextlib import closing

from kvtrack.frame import LostFrame
from kvtrack.ports import Arrival, Deliver
from kvtrack.safety.faults import Fault
from kvtrack_drivers.calibration.panel_settings import PanelSettings
from kvtrack_drivers.imagers.angle_feed import AngleFeed, AngleFeedSettings
from kvtrack_drivers.imagers.file_events import FileEvents
from kvtrack_drivers.imagers.folder_watch import FolderWatch
from kvtrack_drivers.imagers.live_frames import LiveFrames
from kvtrack_drivers.images.conventions import VENDORS
from kvtrack_drivers.images.registry import site_format, warm_up_readers

# Looks are frequent only while frames come, so that waiting all day costs next to nothing.
_BUSY_LOOK_S, _IDLE_LOOK_S, _BUSY_FOR_S = 0.001, 0.025, 3.0
_RETRY_S = 0.5


class FolderImager:
    """If a share hangs, frames stop, and silence holds the beam."""

    simulated = False

    def __init__(self, settings: PanelSettings, feed: AngleFeedSettings | None, delay_s: float) -> None:
        form = site_format(settings)
        assert form is not None
        self.vendor = VENDORS[settings.machine]
        self._root, self._format, self._source = str(settings.path), form, settings.source
        self._feed = AngleFeed(feed) if feed else None
        self._listener: threading.Thread | None = None
        self._live = LiveFrames(settings, form, self._feed.history if self._feed else None, delay_s)

    def warm_up(self) -> None:
        warm_up_readers()

    def run(self, deliver: Deliver, stop: threading.Event) -> None:
        if self._feed and not self._listener:
            self._listener = threading.Thread(target=self._feed.listen, args=(stop,), name="angle-feed", daemon=True)
            self._listener.start()
        while not stop.is_set():
            try:
                self._watch(deliver, stop)
            except OSError as error:
                lost = LostFrame(Fault.IMAGER_UNAVAILABLE, f"the watched folder: {error.strerror}", source=self._source)
                deliver(Arrival(lost, time.monotonic()))
                stop.wait(_RETRY_S)

    def _watch(self, deliver: Deliver, stop: threading.Event) -> None:
        watch = FolderWatch(self._root, self._format.claims)
        self._live.forget()
        busy_until_s = 0.0
        with closing(FileEvents()) as events:
            while not stop.is_set():
                now_s, found = time.monotonic(), watch.look()
                if found or self._live.busy:
                    busy_until_s = now_s + _BUSY_FOR_S
                    if arrival := self._live.take(found, watch.note_kind):
                        deliver(arrival)
                events.wait(watch.source, _BUSY_LOOK_S if now_s < busy_until_s else _IDLE_LOOK_S)
