"""One frame of a scan, described but not decoded."""

from dataclasses import dataclass, field
from pathlib import Path

from kvtrack.errors import InputError
from kvtrack.frame import Beam
from kvtrack_drivers.identity import without_identity
from kvtrack_drivers.images.header import Header


@dataclass(slots=True)
class StoredFrame:
    path: Path
    header: Header | None
    """None for a file that cannot be read; `error` says why."""
    error: InputError | None = None
    acquisition: int = 0
    source: Beam = "kv"
    identity: str = field(default="", repr=False)
    """Like `source`, it is its header's, or for a file that cannot be read, a neighbour's."""
    missing_before: tuple[int, ...] = ()
    missing_after: tuple[int, ...] = ()
    """The numbers of listed frames that have no file: since the frame before, and after the listing's last frame."""

    @property
    def name(self) -> str:
        """What results may call it."""
        return without_identity(self.path.name, self.identity)

    @property
    def time_s(self) -> float | None:
        return self.header.time_s if self.header else None
