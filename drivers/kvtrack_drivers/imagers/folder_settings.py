"""The `folder` driver's section of a site file. Offline commands read scans with the same settings."""

from typing import Literal, Self

from pydantic import model_validator

from kvtrack.ports import FrameSource
from kvtrack_drivers.calibration.panel_settings import PanelSettings
from kvtrack_drivers.imagers.angle_feed import AngleFeedSettings
from kvtrack_drivers.imagers.settings import ImagerSettings
from kvtrack_drivers.images.conventions import is_iview_folder

# What every frame of a kind needs, so that the service refuses to start instead of refusing each frame.
_ALWAYS_NEEDED = {
    ("kv", "varian-obi"): ("mirror",),
    ("kv", "dicom"): ("angle_is",),
    ("kv", "tiff"): ("angle_is", "mirror", "markers_are", "sad_mm", "sdd_mm", "pitch_mm", "panel_offset_mm"),
    ("mv", "elekta-xvi"): ("mirror",),
}
_NEVER_USED = {
    "varian-truebeam": ("angle_is", "markers_are", "sad_mm", "sdd_mm", "pitch_mm", "panel_offset_mm"),
    "varian-obi": ("angle_is", "markers_are"),
    "elekta-xvi": ("markers_are",),
}
_ONLY_IN_XIM = ("breathing_channel", "couch_tilt_signs")


class FolderSettings(ImagerSettings, PanelSettings):
    driver: Literal["folder"] = "folder"
    angle_feed: AngleFeedSettings | None = None

    @property
    def _kind(self) -> str:
        return self.machine if self.files == "native" else self.files

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        kind = self._kind
        if self.source == "mv" and kind in ("varian-obi", "tiff"):
            raise ValueError(f"{kind} files hold no MV frames; use `files: dicom`")
        if unset := [f"`{key}`" for key in _ALWAYS_NEEDED.get((self.source, kind), ()) if getattr(self, key) is None]:
            raise ValueError(f"{kind} frames need {', '.join(unset)}; docs/formats.md says how to choose")
        if self.angle_feed and kind != "elekta-xvi":
            raise ValueError("`angle_feed` is only for elekta-xvi's own files; other frames carry their angle")
        if unused := [key for key in _NEVER_USED.get(kind, ()) if getattr(self, key) is not None]:
            raise ValueError(f"`{unused[0]}` would have no effect: {kind} files say that themselves")
        if kind != "varian-truebeam" and (unused := [key for key in _ONLY_IN_XIM if getattr(self, key) is not None]):
            raise ValueError(f"`{unused[0]}` is only for varian-truebeam's own files")
        if self.source == "kv" and self.clock_ahead_s is not None:
            raise ValueError("`clock_ahead_s` goes under `portal`")
        if self.angle_feed and self.panel_offset_mm is None:
            raise ValueError("`angle_feed` needs `panel_offset_mm`, as no _Frames.xml gives the panel's position")
        return self

    def build(self) -> FrameSource:
        from kvtrack_drivers.imagers.folder import FolderImager

        return FolderImager(self, self.angle_feed, (self.delay_ms or 0.0) / 1000.0)

    def not_commissioned_because(self) -> str:
        if reason := self.not_calibrated_because():
            return reason
        if self.delay_ms is None:
            return f"the {self.section} has no `delay_ms`, from exposure to arrival; see docs/calibration.md"
        # A feed's angles are looked up at the exposure's time, by its own `frame_delay_ms`.
        if self.angle_delay_ms is None and not self.angle_feed:
            return f"the {self.section} has no `angle_delay_ms`; measure it with `kvtrack calibrate delay`"
        return ""

    def clashes_with(self, portal: ImagerSettings) -> str:
        if not isinstance(portal, FolderSettings):
            return ""
        if portal.machine != self.machine:
            return "its `machine` is not the imager's"
        kv, mv = self.path.resolve(), portal.path.resolve()
        nested = kv.is_relative_to(mv) or (mv.is_relative_to(kv) and not is_iview_folder(mv.relative_to(kv)))
        if self._kind == portal._kind == "elekta-xvi" and nested:
            return ".his files do not say whether they are kV or MV; use separate folders, or a sub-folder named iView"
        return ""
