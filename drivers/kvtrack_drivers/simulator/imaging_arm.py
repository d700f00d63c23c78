"""One source with its panel: the frames that it gives, faults of the picture and of the stamp included."""

from collections.abc import Collection

import numpy as np

from kvtrack.frame import Beam, Counts, Exposure, Frame
from kvtrack.geometry import Panel, View, project, to_pixel, turn_deg
from kvtrack_drivers.simulator.aperture import Aperture
from kvtrack_drivers.simulator.beams import Beams
from kvtrack_drivers.simulator.body_shadow import Image
from kvtrack_drivers.simulator.detector import Detector
from kvtrack_drivers.simulator.fault_settings import FaultKind, Injection
from kvtrack_drivers.simulator.machines import FULL_SCALE
from kvtrack_drivers.simulator.patient import Posture
from kvtrack_drivers.simulator.settings import SceneSettings

FALSE_TURN_DEG = 47.0
FALSE_STEP_S = -0.1
BURNT_IN_DEPTH = 0.25
"""About half of a marker's contrast in a patient."""
HOT_GAIN = 25.0
HOT_PATCH = np.s_[-3:0, 5:7]
"""Rows and columns from the marker's pixel."""
_STALE: set[FaultKind] = {"frozen", "resent", "resent-noisy"}


class ImagingArm:
    def __init__(self, settings: SceneSettings, source: Beam, rng: np.random.Generator) -> None:
        self._flex_reported = settings.flex_reported
        self.detector = Detector(settings, source, rng)
        self._beams = Beams(settings, self.detector.shape, self.detector.nominal_panel.pitch_mm)
        self._gains: dict[Injection, Image] = {}
        self._last: Exposure | None = None
        self._last_true: Exposure | None = None
        self._resent = 0

    def frame(
        self,
        exposure: Exposure,
        posture: Posture,
        faults: list[Injection],
        clockwise: bool,
        mv_on: bool,
        aperture: Aperture | None,
    ) -> Frame:
        """`aperture` is the MV arm's field."""
        kinds, view, detector = {fault.kind for fault in faults}, exposure.view, self.detector
        panel = detector.panel(view.angle_deg, clockwise)
        if self._last is None or not kinds & _STALE:
            shift_mm = sum(fault.full_distance_mm for fault in faults if fault.kind == "panel-shifted")
            shifted = panel._replace(isocentre_row=panel.isocentre_row + shift_mm / panel.pitch_mm)
            beat = detector.key(exposure.time_s) / 1000
            if aperture:
                beam = self._beams.mv(posture, view, shifted, kinds, beat, aperture)
            else:
                beam = self._beams.kv(posture, view, shifted, kinds, beat if mv_on else None)
            self._spoil(beam, faults, posture, view, shifted)
            detector.expose(beam, exposure.time_s)
        self._last, self._last_true = self._stamp(exposure, faults), exposure
        reported = panel if self._flex_reported else detector.nominal_panel
        return Frame(self._last, reported, self._read(kinds, exposure.time_s), FULL_SCALE)

    def _spoil(self, beam: Image, faults: list[Injection], posture: Posture, view: View, panel: Panel) -> None:
        """These faults stay on the pixels where their first frame put them."""
        self._gains = {fault: gain for fault, gain in self._gains.items() if fault in faults}
        for fault in faults:
            if fault.kind == "burnt-in" and fault not in self._gains:
                self._gains[fault] = 1 - BURNT_IN_DEPTH * (1 - self._beams.metal(posture, view, panel))
            elif fault.kind == "hot-patch" and fault not in self._gains:
                x, y, z = np.nan_to_num(posture.markers_mm[fault.marker - 1]).tolist()
                column, row = (round(at) for at in to_pixel(*project(x, y, z, view), panel))
                rows, columns = np.mgrid[HOT_PATCH]
                self._gains[fault] = gain = np.ones_like(beam)
                gain[(row + rows).clip(0, len(gain) - 1), (column + columns).clip(0, gain.shape[1] - 1)] = HOT_GAIN
        for gain in self._gains.values():
            beam *= gain

    def _read(self, kinds: Collection[FaultKind], time_s: float) -> Counts:
        self._resent = self._resent + 1 if "resent" in kinds else 0
        pixels = self.detector.read(before_last=self._resent % 2 == 1)
        if "resent-noisy" in kinds:
            pixels += np.random.default_rng(self.detector.key(time_s)).integers(-1, 2, pixels.shape, np.int32)
            pixels.clip(0, FULL_SCALE, pixels)
        return pixels

    def _stamp(self, true: Exposure, faults: list[Injection]) -> Exposure:
        last, last_true = self._last or true, self._last_true or true
        time_s, angle_deg = true.time_s, true.view.angle_deg
        for fault in faults:
            if fault.kind == "gantry-speed":
                angle_deg = last.view.angle_deg + FALSE_TURN_DEG
            elif fault.kind == "time-backwards":
                time_s = last.time_s + FALSE_STEP_S
            elif fault.kind == "angle-late" and true.time_s > last_true.time_s:
                speed_deg_s = turn_deg(last_true.view.angle_deg, true.view.angle_deg) / (true.time_s - last_true.time_s)
                angle_deg -= speed_deg_s * min(fault.late_s, true.time_s - fault.at_s)
        return true._replace(time_s=time_s, view=true.view._replace(angle_deg=angle_deg % 360))
