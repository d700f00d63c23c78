"""A folder of vendor frames, in time order."""

from collections.abc import Iterator
from pathlib import Path

from kvtrack.errors import InputError
from kvtrack.frame import Frame, LostFrame
from kvtrack.ports import Vendor
from kvtrack.safety.faults import Fault
from kvtrack_drivers.files import frame_cause, reading
from kvtrack_drivers.imagers.flex import FlexCorrection
from kvtrack_drivers.imagers.folder_settings import FolderSettings
from kvtrack_drivers.images.conventions import VENDORS, Conventions
from kvtrack_drivers.scans.scan_index import StoredFrame, index_scan


class Scan:
    """Frames are decoded when asked for. One that cannot be used keeps its place, as a `LostFrame`."""

    def __init__(self, vendor: Vendor, frames: list[StoredFrame]) -> None:
        self.vendor = vendor
        self.flipped_frames = sum(frame.header.flipped for frame in frames if frame.header)
        self._frames = frames

    def __len__(self) -> int:
        return len(self._frames)

    def __iter__(self) -> Iterator[Frame | LostFrame]:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, k: int) -> Frame | LostFrame:
        stored = self._frames[k]
        name, error = stored.name, stored.error
        if stored.header:
            try:
                with reading(stored.path) as file:
                    return stored.header.frame(stored.header.oriented_pixels(file), name, stored.acquisition)
            except InputError as unreadable:
                error = unreadable
        assert error is not None
        return LostFrame(Fault.UNREADABLE_FRAME, frame_cause(error, stored.identity), name)


def open_scan(folder: Path, settings: FolderSettings | None = None) -> Scan:
    """Refuses a scan that needs a site setting which is unset, or in which no frame can be used."""
    flex = FlexCorrection(settings.flex() if settings else None)
    index = index_scan(folder, settings or Conventions())
    described = [(frame, frame.header) for frame in index.frames if frame.header]
    for frame, header in described:
        if header.unset:
            raise InputError(frame.path, header.settings_wanted()).masked(frame.identity)
        flex.apply(header, frame.acquisition)
    machine = index.format.machine or (settings.machine if settings else None)
    if machine is None or all(header.lost("") for _, header in described):
        raise _why_unusable(folder, index.frames)
    return Scan(VENDORS[machine], index.frames)


def _why_unusable(folder: Path, frames: list[StoredFrame]) -> InputError:
    for frame in frames:
        if frame.header and (lost := frame.header.lost("")):
            return InputError(frame.path, f"{lost.cause}, and no other frame can be used either").masked(frame.identity)
    return next((frame.error for frame in frames if frame.error), InputError(folder, "holds no exposed kV frames"))
