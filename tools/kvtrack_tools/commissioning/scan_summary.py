"""What was understood of a scan, in words. Only numbers are taken from the files, so no patient can be named."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from kvtrack.errors import InputError
from kvtrack.frame import Counts
from kvtrack.geometry import turn_deg
from kvtrack_drivers.files import reading
from kvtrack_drivers.images.header import Header
from kvtrack_drivers.scans.scan_index import ScanIndex
from kvtrack_drivers.scans.stored_frame import StoredFrame

_MOST_LISTED = 8

Line = tuple[str, str]


class Survey:
    """Decodes every frame, so that one whose pixels are damaged is counted too."""

    def __init__(self, path: Path, index: ScanIndex) -> None:
        self.index = index
        self.readable: list[tuple[StoredFrame, Header]] = []
        for frame in index.frames:
            if frame.header:
                try:
                    pixels_of(frame, frame.header)
                    self.readable.append((frame, frame.header))
                except InputError as error:
                    frame.error = error
        if not self.readable:
            errors = (frame.error for frame in index.frames if frame.error)
            raise next(errors, InputError(path, "holds no exposed kV frames"))

    def lines(self) -> Iterator[Line]:
        headers = [header for _, header in self.readable]
        usable = sum(not header.lost("") for header in headers)
        left_out = (
            f"; {len(self.index.left_out)} more left out as empty, unexposed or not kV" if self.index.left_out else ""
        )
        yield "Format", self.index.format.title
        yield "Frames", f"{len(self.index.frames)}, of which {usable} can be tracked{left_out}"
        yield from self._motion_lines()
        yield from _geometry_lines(headers)
        for key, because in {key: because for header in headers for key, because in header.unset.items()}.items():
            yield "Needs setting", f"{key}: {because}"
        yield from self._problem_lines()

    def _motion_lines(self) -> Iterator[Line]:
        runs = [
            [header for _, header in run] for _, run in groupby(self.readable, key=lambda pair: pair[0].acquisition)
        ]
        for k, run in enumerate(runs[:_MOST_LISTED], 1):
            yield f"Acquisition {k}", f"{_timing(run)}; {_turning(run)}"
        if len(runs) > _MOST_LISTED:
            yield "", f"and {len(runs) - _MOST_LISTED} more acquisitions"

    def _problem_lines(self) -> Iterator[Line]:
        counts: Counter[str] = Counter()
        examples: dict[str, str] = {}
        for frame in self.index.frames:
            if frame.error:
                cause = frame.error.args[1]
            elif frame.header and not frame.header.unset and (lost := frame.header.lost("")):
                cause = lost.cause
            else:
                continue
            kind = "".join(character for character in cause if not character.isdigit())
            counts[kind] += 1
            examples.setdefault(kind, f"{frame.name}: {cause}")
        for kind, count in counts.most_common(_MOST_LISTED):
            yield "Not usable", examples[kind] + (f" (and {count - 1} more like it)" if count > 1 else "")


def pixels_of(frame: StoredFrame, header: Header) -> Counts:
    with reading(frame.path) as file:
        return header.oriented_pixels(file)


def angle_text(header: Header) -> str:
    if header.angle_deg is None:
        return "angle not interpreted" if "angle_is" in header.unset else "no angle"
    return f"{header.source[0].replace('m', 'M')}V source at {round(header.angle_deg, 1) % 360.0:.1f}°"


def _timing(run: list[Header]) -> str:
    times_s = [header.time_s for header in run if header.time_s is not None]
    count = "1 frame" if len(run) == 1 else f"{len(run)} frames"
    if len(times_s) < 2 or (step_s := float(np.median(np.diff(times_s)))) <= 0:
        return count
    return f"{count} in {times_s[-1] - times_s[0]:.1f} s, at {1 / step_s:.3g} Hz"


def _turning(run: list[Header]) -> str:
    angles_deg = np.array([round(header.angle_deg, 1) % 360.0 for header in run if header.angle_deg is not None])
    if not len(angles_deg):
        return angle_text(run[0])
    steps_deg = turn_deg(angles_deg[:-1], angles_deg[1:])
    turns = [
        f"{total_deg:.0f}° {direction}"
        for direction, total_deg in (
            ("clockwise", steps_deg.clip(0).sum()),
            ("anticlockwise", (-steps_deg).clip(0).sum()),
        )
        if total_deg >= 1.0
    ]
    if not turns:
        return f"kV source at {angles_deg[0]:.1f}°"
    return f"kV source from {angles_deg[0]:.1f}° to {angles_deg[-1]:.1f}°, turning {' and '.join(turns)}"


def _geometry_lines(headers: list[Header]) -> Iterator[Line]:
    yield "Size", ", ".join(dict.fromkeys(f"{header.columns} × {header.rows}" for header in headers)) + " pixels"
    yield "Pixel pitch", _span((header.pitch_mm for header in headers), digits=3)
    yield "Source to axis", _span(header.sad_mm for header in headers)
    yield "Source to panel", _span(header.sdd_mm for header in headers)
    placed = [header for header in headers if header.offset_known]
    offset_u, offset_v = _span(h.offset_u_mm for h in placed), _span(h.offset_v_mm for h in placed)
    half_fan = " (half fan)" if any(abs(header.offset_u_mm) > 50 for header in placed) else ""
    yield "Panel's middle", f"u {offset_u}, v {offset_v} from the isocentre{half_fan}" if placed else "not given"
    if couches := [header.couch for header in headers if header.couch]:
        places = [couch.position_mm or (0.0, 0.0, 0.0) for couch in couches]
        axes = ", ".join(f"{axis} {_span(place[k] for place in places)}" for k, axis in enumerate("XYZ"))
        turn_deg = max(abs(angle) for couch in couches for angle in couch.rotation_deg)
        yield "Couch read-out", f"{axes}; turned up to {turn_deg:.1f}°"


def _span(values_mm: Iterable[float | None], digits: int = 1) -> str:
    known = [round(value, digits) + 0.0 for value in values_mm if value is not None]
    if not known:
        return "not given"
    return " to ".join(dict.fromkeys(f"{value:.{digits}f}" for value in (min(known), max(known)))) + " mm"
