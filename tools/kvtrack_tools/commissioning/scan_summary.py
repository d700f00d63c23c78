"""What was understood of a scan, in words. Only numbers are taken from the files, so no patient can be named."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, groupby

import numpy as np

from kvtrack.errors import InputError
from kvtrack.frame import Beam, Counts
from kvtrack.geometry import turn_deg
from kvtrack_drivers.files import reading
from kvtrack_drivers.images.conventions import PANEL_NAMES, SECTIONS
from kvtrack_drivers.images.header import Header
from kvtrack_drivers.scans.gaps import find_gaps
from kvtrack_drivers.scans.scan_index import ScanIndex
from kvtrack_drivers.scans.stored_frame import StoredFrame

_MOST_LISTED = 8

Line = tuple[str, str]


class Survey:
    """Decodes every frame, so that one whose pixels are damaged is counted too."""

    def __init__(self, index: ScanIndex) -> None:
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
            raise next(frame.error for frame in index.frames if frame.error)

    def of(self, source: Beam) -> list[tuple[StoredFrame, Header]]:
        return [(frame, header) for frame, header in self.readable if header.source == source]

    @property
    def sources(self) -> list[Beam]:
        return [source for source in PANEL_NAMES if self.of(source)]

    def lines(self) -> Iterator[Line]:
        headers = [header for _, header in self.readable]
        frames = f"{len(self.index.frames)}, of which {sum(not header.lost('') for header in headers)} can be tracked"
        if self.index.left_out:
            frames += f"; {len(self.index.left_out)} more left out as empty, unexposed or of another kind"
        only_mv = self.sources == ["mv"]
        yield "Format", self.index.format.title.replace("XVI", "iView") if only_mv else self.index.format.title
        yield "Frames", frames
        for source in self.sources:
            own = [header for _, header in self.of(source)]
            if self.sources != ["kv"]:
                yield f"{PANEL_NAMES[source]} panel", _count(own)
            indent = "" if self.sources == ["kv"] else "  "
            unset = {key: because for header in own for key, because in header.unset.items()}
            needs = (("Needs setting", f"{key}: {why} (under `{SECTIONS[source]}`)") for key, why in unset.items())
            for name, value in chain(self._motion_lines(source), _geometry_lines(own), needs):
                yield indent + name, value
        yield from _couch_lines(headers)
        if signal := [header.breathing for header in headers if header.breathing is not None]:
            yield "Breathing", f"{min(signal):.3g} to {max(signal):.3g}, in {len(signal)} frames"
        if self.index.two_clocks:
            yield "Not usable", self.index.two_clocks.reason
        yield from self._gap_lines()
        yield from self._problem_lines()

    def _motion_lines(self, source: Beam) -> Iterator[Line]:
        runs = groupby(self.of(source), key=lambda pair: pair[0].acquisition)
        by_number = [(number, [header for _, header in run]) for number, run in runs]
        for number, run in by_number[:_MOST_LISTED]:
            yield f"Acquisition {number + 1}", f"{_timing(run)}; {_turning(run)}"
        if len(by_number) > _MOST_LISTED:
            yield "", f"and {len(by_number) - _MOST_LISTED} more acquisitions"

    def _gap_lines(self) -> Iterator[Line]:
        """Times count from the acquisition's first frame."""
        starts_s = {frame.acquisition: frame.time_s for frame in self.index.frames[::-1] if frame.time_s is not None}
        gaps = list(find_gaps(self.index.frames))
        for gap in gaps[:_MOST_LISTED]:
            yield "Gap", f"Acquisition {gap.acquisition + 1}. {gap.text(starts_s[gap.acquisition])}"
        if len(gaps) > _MOST_LISTED:
            yield "", f"and {len(gaps) - _MOST_LISTED} more gaps"

    def _problem_lines(self) -> Iterator[Line]:
        counts: Counter[str] = Counter()
        examples: dict[str, str] = {}
        for frame in self.index.frames:
            if frame.error:
                cause = frame.error.cause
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
    return f"{PANEL_NAMES[header.source]} source at {round(header.angle_deg, 1) % 360.0:.1f}°"


def _count(run: list[Header]) -> str:
    return "1 frame" if len(run) == 1 else f"{len(run)} frames"


def _timing(run: list[Header]) -> str:
    times_s = [header.time_s for header in run if header.time_s is not None]
    count = _count(run)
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
    source = f"{PANEL_NAMES[run[0].source]} source"
    if not turns:
        return f"{source} at {angles_deg[0]:.1f}°"
    return f"{source} from {angles_deg[0]:.1f}° to {angles_deg[-1]:.1f}°, turning {' and '.join(turns)}"


def _geometry_lines(headers: list[Header]) -> Iterator[Line]:
    yield "Size", ", ".join(dict.fromkeys(f"{header.columns} × {header.rows}" for header in headers)) + " pixels"
    yield "Pixel pitch", _span((header.pitch_mm for header in headers), digits=3)
    yield "Source to axis", _span(header.sad_mm for header in headers)
    yield "Source to panel", _span(header.sdd_mm for header in headers)
    placed = [header for header in headers if header.offset_known]
    offset_u, offset_v = _span(h.offset_u_mm for h in placed), _span(h.offset_v_mm for h in placed)
    half_fan = " (half fan)" if any(abs(h.offset_u_mm) > 50 and h.source == "kv" for h in placed) else ""
    yield "Panel's middle", f"u {offset_u}, v {offset_v} from the isocentre{half_fan}" if placed else "not given"


def _couch_lines(headers: list[Header]) -> Iterator[Line]:
    couches = [header.couch for header in headers if header.couch]
    if places_mm := [couch.position_mm for couch in couches if couch.position_mm]:
        yield "Couch read-out", ", ".join(f"{axis} {_span(at[k] for at in places_mm)}" for k, axis in enumerate("XYZ"))
    if couches:
        turns = (_span((couch.rotation_deg[k] for couch in couches), unit="°") for k in (2, 0, 1))
        yield "Couch angle", "{}, pitch {}, roll {}".format(*turns)


def _span(values: Iterable[float | None], digits: int = 1, unit: str = " mm") -> str:
    known = [round(value, digits) + 0.0 for value in values if value is not None]
    if not known:
        return "not given"
    return " to ".join(dict.fromkeys(f"{value:.{digits}f}" for value in (min(known), max(known)))) + unit
