"""A folder of vendor frames, in time order."""

from collections.abc import Iterator
from pathlib import Path

from kvtrack.errors import InputError
from kvtrack.frame import Frame, LostFrame
from kvtrack.ports import Vendor
from kvtrack.safety.faults import Fault
from kvtrack_drivers.formats.conventions import VENDORS, Conventions
from kvtrack_drivers.formats.files import reading
from kvtrack_drivers.formats.header import Header
from kvtrack_drivers.formats.registry import FORMATS


class Scan:
    def __init__(self, vendor: Vendor, stored: list[tuple[Path, Header]]) -> None:
        self.vendor = vendor
        self._stored = stored

    def __len__(self) -> int:
        return len(self._stored)

    def __iter__(self) -> Iterator[Frame | LostFrame]:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, k: int) -> Frame | LostFrame:
        path, header = self._stored[k]
        try:
            with reading(path) as file:
                return header.frame(header.oriented_pixels(file), path.name, 0)
        except InputError as error:
            return LostFrame(Fault.UNREADABLE_FRAME, str(error), path.name)


def open_scan(folder: Path, settings: Conventions | None = None) -> Scan:
    site = settings or Conventions()
    for form in FORMATS.values():
        stored = []
        for path in sorted(path for path in folder.iterdir() if form.claims(path.name)):
            with reading(path) as file:
                stored += [(path, header) for header in form.describe(file, path, site)]
        if stored and form.machine:
            if form.pair:
                form.pair([header for _, header in stored], folder, site)
            return Scan(VENDORS[form.machine], sorted(stored, key=lambda pair: pair[1].time_s or 0.0))
    raise InputError(folder, "holds no frames")
