"""One stored frame as its file describes it, in kvtrack's units and signs. Every reader produces these."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeVar

import numpy as np

from kvtrack.frame import Beam, Couch, Counts, Exposure, Frame, LostFrame
from kvtrack.geometry import View, centred_panel
from kvtrack.safety.faults import Fault
from kvtrack_drivers.files import plausible
from kvtrack_drivers.images.conventions import SECTIONS, Conventions, Mirror

# An offset of unconfirmed sign that moves the image less than this is left out rather than refused.
NEGLIGIBLE_OFFSET_MM = 0.25

_MIRRORED_AXES: dict[Mirror, tuple[int, ...]] = {"none": (), "rows": (0,), "columns": (1,), "both": (0, 1)}

Value = TypeVar("Value")


@dataclass(slots=True)
class Header:
    """None stands for a value that the file does not give."""

    columns: int
    rows: int
    full_scale: int
    read_pixels: Callable[[BinaryIO], Counts]
    """From the open file, as stored but with markers dark."""
    source: Beam = "kv"
    number: int | None = None
    """The frame's place in its acquisition."""
    time_s: float | None = None
    whole_second: float | None = None
    """A time stamp too coarse to be `time_s`."""
    dated: bool = False
    """Its time is a date and a time of day, so the clock runs on from one series to the next."""
    angle_deg: float | None = None
    """Of its own source."""
    angle_written_s: float | None = None
    """The modification time of the companion file that gave the angle."""
    sad_mm: float | None = None
    sdd_mm: float | None = None
    pitch_mm: float | None = None
    offset_u_mm: float = 0.0
    offset_v_mm: float = 0.0
    """The panel's middle, from where the isocentre projects."""
    offset_known: bool = False
    mirror: Mirror = "none"
    flipped: bool = False
    """The file says that it is mirrored, but not how."""
    couch: Couch | None = None
    breathing: float | None = None
    series: Any = None
    """Whatever tells this frame's acquisition from others in the same folder."""
    identity: str = field(default="", repr=False)
    """The patient's name and ID, to be masked in file names."""
    exposed: bool = True
    why_no_angle: str = "the file gives no angle"
    unusable: str = ""
    """Why the frame's geometry cannot be used, though its pixels can be shown."""
    unset: dict[str, str] = field(default_factory=dict)
    """The site settings that this frame needs and does not have, each with the reason."""

    @property
    def stamp_s(self) -> float | None:
        """The file's own time, however coarse."""
        return self.whole_second if self.time_s is None else self.time_s

    def need(self, key: str, value: Value | None, because: str) -> Value | None:
        """The site's `value` for `key`, noting it if there is none."""
        if value is None:
            self.unset[key] = because
        return value

    def add_panel_lng(self, stored_mm: float, site: Conventions, field_name: str) -> None:
        if site.panel_lng_sign or abs(stored_mm) > NEGLIGIBLE_OFFSET_MM:
            because = f"the sign of {field_name} is unconfirmed"
            self.offset_v_mm += stored_mm * (self.need("panel_lng_sign", site.panel_lng_sign, because) or 0)

    def set_offset(self, u_mm: float, v_mm: float) -> None:
        self.offset_u_mm, self.offset_v_mm, self.offset_known = u_mm, v_mm, True

    def set_stored_offset(self, u_mm: float, v_mm: float) -> None:
        """For a file that places the isocentre among its stored pixels: that place is mirrored with them."""
        axes = _MIRRORED_AXES[self.mirror]
        self.set_offset(-u_mm if 1 in axes else u_mm, -v_mm if 0 in axes else v_mm)

    def use_site_offset(self, site: Conventions, because: str) -> None:
        if offset_mm := self.need("panel_offset_mm", site.panel_offset_mm, because):
            self.set_offset(*offset_mm)

    def settings_wanted(self) -> str:
        wanted = "; ".join(f"`{key}` ({because})" for key, because in self.unset.items())
        return f"needs, under `{SECTIONS[self.source]}` in a site file: {wanted}"

    def lost(self, name: str) -> LostFrame | None:
        """Why this frame cannot be tracked, if it cannot."""
        if self.unset:
            return LostFrame(Fault.UNREADABLE_FRAME, self.settings_wanted(), name, self.source)
        if self.angle_deg is None:
            return LostFrame(Fault.MISSING_ANGLE, self.why_no_angle, name, self.source)
        cause = self.unusable or self._implausible()
        if not cause and not self.offset_known:
            cause = "the panel's position is not set"
        if not cause and self.time_s is None:
            cause = "the file gives no time"
        return LostFrame(Fault.UNREADABLE_FRAME, cause, name, self.source) if cause else None

    def _implausible(self) -> str:
        """The ranges are narrower than a factor of ten, or nearly, so that centimetres never pass for millimetres."""
        for name, value_mm, low_mm, high_mm in (
            ("source-axis distance", self.sad_mm, 500.0, 2000.0),
            ("source-detector distance", self.sdd_mm, (self.sad_mm or 0.0) + 100.0, 3000.0),
            ("pixel pitch", self.pitch_mm, 0.1, 4.0),
            ("panel's width", (self.pitch_mm or 0.0) * self.columns, 0.0, 600.0),
            ("panel's lateral offset", self.offset_u_mm, -300.0, 300.0),
            ("panel's longitudinal offset", self.offset_v_mm, -300.0, 300.0),
        ):
            if value_mm is None:
                return f"the {name} is not set"
            if not low_mm <= value_mm <= high_mm:
                return f"the {name} is {value_mm:.4g} mm, outside {low_mm:g} to {high_mm:g}"
        return ""

    def oriented_pixels(self, file: BinaryIO) -> Counts:
        pixels, axes = self.read_pixels(file), _MIRRORED_AXES[self.mirror]
        return np.flip(pixels, axes).copy() if axes else pixels

    def frame(self, pixels: Counts, name: str, acquisition: int, delay_s: float = 0.0) -> Frame | LostFrame:
        if lost := self.lost(name):
            return lost
        assert self.time_s is not None and self.angle_deg is not None
        assert self.sad_mm and self.sdd_mm and self.pitch_mm
        view = View(self.angle_deg % 360.0, float(self.sad_mm), float(self.sdd_mm))
        panel = centred_panel(self.columns, self.rows, self.pitch_mm, self.offset_u_mm, self.offset_v_mm)
        exposure = Exposure(self.time_s, view, acquisition, self.couch, name, self.source, delay_s)
        return Frame(exposure, panel, pixels, self.full_scale, self.breathing)


def plausible_angle(value: Any) -> float | None:
    return plausible(value, limit=720.0)
