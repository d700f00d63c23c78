"""The `folder` driver's section of a site file. Offline commands read scans with the same settings."""

import hashlib
import json
import os
from ipaddress import IPv4Address
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from kvtrack.errors import InputError
from kvtrack.ports import FrameSource
from kvtrack.settings import LocalPath, Number, Settings, Whole, load
from kvtrack_drivers.imagers.calibration import Calibration
from kvtrack_drivers.imagers.flex import Flex
from kvtrack_drivers.imagers.settings import ImagerSettings
from kvtrack_drivers.images.conventions import Conventions, Machine

# Changing these undoes commissioning, but leaves the measured flex true.
_NOT_GEOMETRY = {"path", "angle_feed", "frame_rate_hz", "full_scale"}
# What every frame of a kind needs, so that the service refuses to start instead of refusing each frame.
_ALWAYS_NEEDED = {
    "varian-obi": ("mirror",),
    "dicom": ("angle_is",),
    "tiff": ("angle_is", "mirror", "markers_are", "sad_mm", "sdd_mm", "pitch_mm", "panel_offset_mm"),
}
_NEVER_USED = {
    "varian-truebeam": ("angle_is", "markers_are", "sad_mm", "sdd_mm", "pitch_mm", "panel_offset_mm"),
    "varian-obi": ("angle_is", "markers_are"),
    "elekta-xvi": ("markers_are",),
}


class AngleFeedSettings(Settings):
    port: Annotated[Whole, Field(ge=1, le=65535)]
    frame_delay_ms: Annotated[Number, Field(ge=0, le=1000)]
    """From a frame's exposure to its file's appearance, less the feed's own delay."""
    host: IPv4Address = IPv4Address("127.0.0.1")
    """The address of this computer to listen on."""
    sender: IPv4Address | None = None
    """The only address whose datagrams count."""

    @model_validator(mode="after")
    def _knows_its_sender(self) -> Self:
        if not self.host.is_loopback and self.sender is None:
            raise ValueError("a feed that listens beyond this computer needs `sender`")
        return self


class FolderSettings(ImagerSettings, Conventions):
    driver: Literal["folder"] = "folder"
    machine: Machine
    path: LocalPath
    angle_feed: AngleFeedSettings | None = None
    calibration: LocalPath | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        kind = self.machine if self.files == "native" else self.files
        if unset := [f"`{key}`" for key in _ALWAYS_NEEDED.get(kind, ()) if getattr(self, key) is None]:
            raise ValueError(f"{kind} frames need {', '.join(unset)}; docs/formats.md says how to choose")
        if self.angle_feed and kind != "elekta-xvi":
            raise ValueError("`angle_feed` is only for elekta-xvi's own files; other frames carry their angle")
        if unused := [key for key in _NEVER_USED.get(kind, ()) if getattr(self, key) is not None]:
            raise ValueError(f"`{unused[0]}` would have no effect: {kind} files say that themselves")
        if self.angle_feed and self.panel_offset_mm is None:
            raise ValueError("`angle_feed` needs `panel_offset_mm`, as no _Frames.xml gives the panel's position")
        return self

    def build(self) -> FrameSource:
        from kvtrack_drivers.imagers.folder import FolderImager

        return FolderImager(self)

    def digests(self) -> dict[str, str]:
        """What a calibration keeps of these settings."""
        values = self.model_dump(mode="json", exclude={"calibration", "driver"}, exclude_none=True)
        values["path"] = os.path.normpath(self.path)
        return {key: _digest(value) for key, value in values.items()}

    def changed_since(self, calibration: Calibration) -> list[str]:
        return sorted({key for key, _ in self.digests().items() ^ calibration.imager.items()})

    def flex(self) -> Flex | None:
        """Refuses a flex that was measured with other signs or distances."""
        if self.calibration is None:
            return None
        calibration = load(Calibration, self.calibration)
        if changed := [key for key in self.changed_since(calibration) if key not in _NOT_GEOMETRY]:
            raise InputError(
                self.calibration, f"made with other imager settings ({', '.join(changed)}); calibrate again"
            )
        return calibration.flex

    def not_commissioned_because(self) -> str:
        if self.calibration is None:
            return "the imager has no `calibration`; run `kvtrack calibrate`"
        calibration = load(Calibration, self.calibration)
        if changed := self.changed_since(calibration):
            return f"these imager settings differ from those calibrated: {', '.join(changed)}"
        return calibration.unfinished_because()


def _digest(value: object) -> str:
    """With a prefix, so that YAML never takes it for a number."""
    return "sha256-" + hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
