"""Numbers one panel's acquisitions, by the same rule live and offline."""

from kvtrack_drivers.images.header import Header


class Acquisitions:
    """A new folder or a new series starts one.

    But each triggered image gets a series of its own while the clock runs on, so single images stay together.
    """

    def __init__(self) -> None:
        self.number = -1
        self._folder: str | None = None
        self._last: Header | None = None
        self._last_was_single = False

    def end(self) -> None:
        self._folder = None

    def is_same_series(self, folder: str, header: Header) -> bool:
        return self._last is not None and (folder, header.series) == (self._folder, self._last.series)

    def follow(self, folder: str, header: Header) -> bool:
        """Takes each frame in time order, and says whether it starts an acquisition."""
        last, same_series = self._last, self.is_same_series(folder, header)
        triggered = (
            last is not None
            and self._last_was_single
            and (folder, header.identity) == (self._folder, last.identity)
            and header.dated
            and last.dated
        )
        self._folder, self._last, self._last_was_single = folder, header, not same_series
        starts = not (same_series or triggered)
        self.number += starts
        return starts
