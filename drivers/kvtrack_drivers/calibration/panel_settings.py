"""One panel's conventions together with the calibration that proves them."""

import hashlib
import json
import os

from kvtrack.errors import InputError
from kvtrack.settings import LocalPath, load
from kvtrack_drivers.calibration.calibration_file import Calibration
from kvtrack_drivers.calibration.flex import Flex
from kvtrack_drivers.images.conventions import Conventions, Machine

# Calibration proves nothing about these, so they may change afterwards.
_NOT_CALIBRATED = {
    "calibration",
    "driver",
    "angle_feed",
    "delay_ms",
    "angle_delay_ms",
    "clock_ahead_s",
    "breathing_channel",
}
# Changing these undoes commissioning, but leaves the measured flex true.
_NOT_GEOMETRY = {"path", "frame_rate_hz", "full_scale", "couch_tilt_signs"}


class PanelSettings(Conventions):
    machine: Machine
    path: LocalPath
    calibration: LocalPath | None = None

    def digests(self) -> dict[str, str]:
        """What a calibration keeps of these settings. One that names no source is the kV panel's."""
        left_out = _NOT_CALIBRATED | ({"source"} if self.source == "kv" else set())
        values = self.model_dump(mode="json", exclude=left_out, exclude_none=True)
        values["path"] = os.path.normpath(self.path)
        return {key: _digest(value) for key, value in values.items()}

    def changed_since(self, calibration: Calibration) -> list[str]:
        return sorted({key for key, _ in self.digests().items() ^ calibration.imager.items()} - _NOT_CALIBRATED)

    def flex(self) -> Flex | None:
        """Refuses a flex that was measured on the other panel, or with other signs or distances."""
        if self.calibration is None:
            return None
        calibration = load(Calibration, self.calibration)
        changed = [key for key in self.changed_since(calibration) if key not in _NOT_GEOMETRY]
        if "source" in changed:
            raise InputError(self.calibration, "made for the other panel; `imager` and `portal` each need their own")
        if changed:
            cause = f"made with other {self.section} settings ({', '.join(changed)}); calibrate again"
            raise InputError(self.calibration, cause)
        return calibration.flex

    def not_calibrated_because(self) -> str:
        if self.calibration is None:
            option = " --portal" if self.source == "mv" else ""
            return f"the {self.section} has no `calibration`; run `kvtrack calibrate flex{option}`"
        calibration = load(Calibration, self.calibration)
        if changed := self.changed_since(calibration):
            return f"these {self.section} settings differ from those calibrated: {', '.join(changed)}"
        return calibration.unfinished_because()


def _digest(value: object) -> str:
    """With a prefix, so that YAML never takes it for a number."""
    return "sha256-" + hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
