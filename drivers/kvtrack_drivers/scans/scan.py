"""A folder of vendor frames, kV and MV, in time order."""

from collections.abc import Iterator
from pathlib import Path

from kvtrack.errors import InputError
from kvtrack.frame import Beam, Frame, LostFrame
from kvtrack.ports import Vendor
from kvtrack.safety.faults import Fault
from kvtrack_drivers.calibration.flex import FlexCorrection
from kvtrack_drivers.calibration.panel_settings import PanelSettings
from kvtrack_drivers.files import reading
from kvtrack_drivers.images.conventions import VENDORS, Conventions
from kvtrack_drivers.scans.gaps import find_gaps
from kvtrack_drivers.scans.scan_index import index_scan
from kvtrack_drivers.scans.stored_frame import StoredFrame


class Scan:
    """Frames are decoded when asked for. One that cannot be used keeps its place, as a `LostFrame`."""

    def __init__(self, vendor: Vendor, frames: list[StoredFrame]) -> None:
        self.vendor = vendor
        self.flipped_frames = sum(frame.header.flipped for frame in frames if frame.header)
        self.gaps = list(find_gaps(frames))
        self._frames = frames

    def only(self, source: Beam) -> "Scan":
        """One panel's frames."""
        return Scan(self.vendor, [frame for frame in self._frames if frame.source == source])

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
        return LostFrame(Fault.UNREADABLE_FRAME, str(InputError(name, error.cause, error.place)), name, stored.source)


def open_scan(folder: Path, settings: PanelSettings | None = None, portal: PanelSettings | None = None) -> Scan:
    """Refuses a scan that needs a site setting which is unset, or in which no frame can be used."""
    flex = {panel.source: FlexCorrection(panel.flex()) for panel in (settings, portal) if panel}
    index = index_scan(folder, settings or Conventions(), portal)
    described = [(frame, frame.header) for frame in index.frames if frame.header]
    for frame, header in described:
        if header.unset:
            raise InputError(frame.path, header.settings_wanted())
        if header.source in flex:
            flex[header.source].apply(header, frame.acquisition)
    if index.two_clocks:
        raise index.two_clocks
    machine = index.format.machine or (settings.machine if settings else None)
    if machine is None or all(header.lost("") for _, header in described):
        raise _why_unusable(folder, index.frames)
    return Scan(VENDORS[machine], index.frames)


def _why_unusable(folder: Path, frames: list[StoredFrame]) -> InputError:
    for frame in frames:
        if frame.header and (lost := frame.header.lost("")):
            return InputError(frame.path, f"{lost.cause}, and no other frame can be used either")
    return next((frame.error for frame in frames if frame.error), InputError(folder, "holds no exposed frames"))
