"""Elekta's _Frames.xml, whole or still growing: each frame's time, angle and panel position."""

import os
import time
from functools import lru_cache
from typing import NamedTuple

from kvtrack.frame import Beam
from kvtrack_drivers.files import MAX_FRAMES, Malformed, reading
from kvtrack_drivers.images.vendor_xml import PARSE_ERRORS, new_parser, number_in

FILE_NAME = "_Frames.xml"
_MAX_MIB = 128
_MAX_NESTING = 16
_OVERLAP_BYTES = 512
_GROWING_S = 3.0
_FIELDS = ("Seq", "DeltaMs", "GantryAngle", "Exposed", "MVOn", "UCentre", "VCentre")


class Entry(NamedTuple):
    """One <Frame>, as stored. None stands for a value that is absent or not a number."""

    delta_ms: float | None
    gantry_deg: float | None
    u_centre_mm: float | None
    v_centre_mm: float | None
    kv_on: bool
    mv_on: bool

    def is_exposed(self, source: Beam) -> bool:
        return self.mv_on if source == "mv" else self.kv_on


class FramesXml:
    """Each `refresh` parses only what was added, so a long acquisition costs no more per frame than a short one."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.entries: dict[int, Entry | None] = {}
        """By Seq. None where two entries that differ claim the same one."""
        self._frames_end = 0
        self._before_end = b""
        self._opening = b""
        self._stamp = (0, 0)
        self._growing_until_s = 0.0

    @property
    def written_s(self) -> float | None:
        """None while it is seen to grow: Windows may not update the time of a file that is still open."""
        return None if time.monotonic() < self._growing_until_s else self._stamp[1] / 1e9

    def refresh(self) -> None:
        with reading(self._path) as file:
            status = os.fstat(file.fileno())
            if (status.st_size, status.st_mtime_ns) == self._stamp:
                return
            if status.st_size > _MAX_MIB << 20:
                raise Malformed(f"larger than {_MAX_MIB} MiB")
            file.seek(self._frames_end - len(self._before_end))
            if status.st_size <= self._stamp[0] or file.read(len(self._before_end)) != self._before_end:
                self._start_afresh()
                file.seek(0)
            elif self.entries:
                self._growing_until_s = time.monotonic() + _GROWING_S
            self._parse(file.read(status.st_size))
            self._stamp = (status.st_size, status.st_mtime_ns)

    def _parse(self, added: bytes) -> None:
        """A writer may append, or rewrite the closing tags each time, so parsing resumes after the last </Frame>."""
        content = self._opening + added
        walk = _Walk(content)
        for fields in walk.frames:
            self._add(fields)
        if walk.frames and b"\0" not in content[:4]:  # UTF-16 is parsed whole each time
            end = content.index(b">", walk.last_end_tag) + 1
            self._frames_end += end - len(self._opening)
            self._before_end = (self._before_end + content[len(self._opening) : end])[-_OVERLAP_BYTES:]
            self._opening = b"".join(b"<%s>" % tag.encode("ascii", "replace") for tag in walk.around_frames)

    def _add(self, fields: dict[str, str]) -> None:
        seq, delta_ms, gantry_deg, u_mm, v_mm = (
            number_in(fields.get(name)) for name in ("Seq", "DeltaMs", "GantryAngle", "UCentre", "VCentre")
        )
        if seq is None:
            return
        if len(self.entries) >= MAX_FRAMES:
            raise Malformed(f"more than {MAX_FRAMES:,} frames")
        kv_on, mv_on = (fields.get(name, "").strip().lower() not in ("false", "0") for name in ("Exposed", "MVOn"))
        entry = Entry(delta_ms, gantry_deg, u_mm, v_mm, kv_on, mv_on)
        if self.entries.setdefault(int(seq), entry) != entry:
            self.entries[int(seq)] = None


class _Walk:
    """The complete <Frame> elements of a document that may stop anywhere."""

    def __init__(self, content: bytes) -> None:
        self.frames: list[dict[str, str]] = []
        self.around_frames: list[str] = []
        self.last_end_tag = 0
        self._open: list[str] = []
        self._fields: dict[str, str] = {}
        self._text: list[str] = []
        self._parser = new_parser()
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.CharacterDataHandler = self._text.append
        try:
            self._parser.Parse(content, False)
        except PARSE_ERRORS:
            # Space that a writer has reserved but not filled is zeros.
            if content[max(self._parser.ErrorByteIndex, 0) :].strip(b"\0"):
                raise Malformed("not well-formed XML", f"line {self._parser.ErrorLineNumber}") from None

    def _start(self, tag: str, _: dict[str, str]) -> None:
        if len(self._open) >= _MAX_NESTING:
            raise Malformed(f"nested more than {_MAX_NESTING} deep", f"line {self._parser.CurrentLineNumber}")
        self._open.append(tag)
        self._text.clear()
        if len(self._open) == 3:
            self._fields = {}

    def _end(self, tag: str) -> None:
        self._open.pop()
        if len(self._open) == 3 and (name := _field_named(tag)):
            # Of two elements that may both be this field, neither is believed.
            self._fields[name] = "" if name in self._fields else "".join(self._text)
        elif len(self._open) == 2 and "Seq" in self._fields:
            self.frames.append(self._fields)
            self.around_frames = list(self._open)
            self.last_end_tag = self._parser.CurrentByteIndex


@lru_cache(maxsize=256)
def _field_named(tag: str) -> str | None:
    """Anonymisers delete a patient's initials wherever they occur, which leaves `Gantryngle` or `Uentre`."""

    def is_left_of(name: str) -> bool:
        letters = iter(name.lower())
        return len(name) - len(tag) <= min(2, len(name) // 3) and all(letter in letters for letter in tag.lower())

    names = [name for name in _FIELDS if is_left_of(name)]
    return names[0] if len(names) == 1 else None
