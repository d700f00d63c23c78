"""A simulated patient on a simulated linac: measurements, and the truth behind them. Nothing here keeps time."""

from functools import cached_property

import numpy as np

from kvtrack.errors import InputError
from kvtrack.frame import Beam, Breathing, Exposure, Frame, LostFrame, Sightings
from kvtrack.geometry import Floats, Panel, Vector, View, project
from kvtrack.plan import Plan
from kvtrack.ports import KV_MINUS_MV_DEG
from kvtrack.safety.faults import Fault
from kvtrack_drivers.images.conventions import VENDORS
from kvtrack_drivers.simulator.aperture import Collimator, shows_clearly
from kvtrack_drivers.simulator.arcs import Shot
from kvtrack_drivers.simulator.breathing_sensor import BreathingSensor
from kvtrack_drivers.simulator.fault_settings import FaultKind, Injection
from kvtrack_drivers.simulator.imaging_arm import ImagingArm
from kvtrack_drivers.simulator.machines import SAD_MM
from kvtrack_drivers.simulator.motion_settings import NO_OFFSET
from kvtrack_drivers.simulator.patient import Patient, Posture
from kvtrack_drivers.simulator.settings import BreathingSignal, CouchMove, SceneSettings, three_seeds

LOST_FRAMES: dict[FaultKind, tuple[Fault, str]] = {
    "missing-angle": (Fault.MISSING_ANGLE, "the simulated frame has no angle"),
    "unreadable": (Fault.UNREADABLE_FRAME, "the simulated frame is damaged"),
}


class Scene:
    """The same settings and plan give the same scene in any process.

    A frame depends only on them, the time, the angle and the couch, except that panel lag and some faults of the
    picture and the stamp build on earlier frames. `faults` may be changed between frames.

    The gantry's place is always given as the kV source's angle. With `source="mv"` the frame is the portal imager's
    at that moment, through the leaves or, with `open_field`, through the jaws alone.
    """

    def __init__(self, settings: SceneSettings, plan: Plan | None = None) -> None:
        self.settings = settings
        self.plan = plan or three_seeds()
        self.vendor = VENDORS[settings.preset.files_as]
        self.faults = list(settings.faults)
        if any(fault.marker > len(self.plan.markers) for fault in self.faults):
            raise InputError("simulated faults", f"the plan has only {len(self.plan.markers)} markers", "marker")
        for_patient, for_kv, self._for_mv, for_leaves, self._for_sensor = np.random.default_rng(settings.seed).spawn(5)
        self._patient = Patient(settings, self.plan, for_patient)
        self._kv = ImagingArm(settings, "kv", for_kv)
        self._collimator = Collimator(settings.portal, self.plan, for_leaves)

    @cached_property
    def _mv(self) -> ImagingArm:
        return ImagingArm(self.settings, "mv", self._for_mv)

    @cached_property
    def _sensor(self) -> BreathingSensor:
        signal = self.settings.breathing_signal or BreathingSignal()
        return BreathingSensor(signal, self._patient.breath_depth_mm, self._for_sensor)

    def faults_at(self, time_s: float, panel: Beam | None = None) -> list[Injection]:
        present = (fault for fault in self.faults if 0 <= time_s - fault.at_s < fault.duration_s)
        return [fault for fault in present if panel in (None, fault.panel)]

    def move_couch(self, time_s: float, shift_mm: Vector, reported: bool = True, turn_deg: Vector = NO_OFFSET) -> None:
        """At `time_s` the couch's pitch, roll and yaw change by `turn_deg`, and then it shifts in room axes."""
        (x, y, z), (pitch, roll, yaw) = map(float, shift_mm), map(float, turn_deg)
        move = CouchMove(at_s=float(time_s), shift_mm=(x, y, z), turn_deg=(pitch, roll, yaw), reported=reported)
        self._patient.couch.add(move)

    def posture(self, time_s: float) -> Posture:
        return self._patient.posture(time_s, self.faults_at(time_s))

    def displacement_mm(self, time_s: float) -> Floats:
        """The true position: how far the markers' centroid is from plan. A marker that migrates does not move it."""
        return self.posture(time_s).displacement_mm

    def breathing(self, time_s: float) -> Breathing | None:
        """The external sensor's sample; None while it is silent."""
        return self._sensor.sample(time_s, self.faults_at(time_s))

    def sightings(
        self, time_s: float, kv_angle_deg: float, *, acquisition: int = 0, source: Beam = "kv", open_field: bool = False
    ) -> Sightings:
        """What a perfect marker finder would report, on a panel without edges. It cannot see behind a leaf."""
        exposure = self._exposure(time_s, kv_angle_deg, acquisition, source)
        x, y, z = self.posture(time_s).markers_mm.T
        uv_mm = np.stack(project(x, y, z, exposure.view), axis=1)
        if source == "mv":
            aperture = self._collimator.aperture(time_s, open_field)
            uv_mm[[not shows_clearly(aperture, exposure.view, u, v) for u, v in uv_mm]] = np.nan
        return Sightings(exposure, uv_mm, np.where(np.isnan(uv_mm[:, 0]), np.nan, 1.0))

    def true_panel(self, kv_angle_deg: float, clockwise: bool = True, source: Beam = "kv") -> Panel:
        """With the flex, whether or not the frames report it."""
        return self._arm(source).detector.panel(self._view(kv_angle_deg, source).angle_deg, clockwise)

    def render(
        self,
        time_s: float,
        kv_angle_deg: float,
        *,
        acquisition: int = 0,
        mv_on: bool = False,
        clockwise: bool = True,
        source: Beam = "kv",
        open_field: bool = False,
    ) -> Frame:
        """The frame, with every present fault that still leaves one; `take` adds those that do not."""
        exposure = self._exposure(time_s, kv_angle_deg, acquisition, source)
        aperture = self._collimator.aperture(time_s, open_field) if source == "mv" else None
        faults = self.faults_at(time_s, source)
        return self._arm(source).frame(exposure, self.posture(time_s), faults, clockwise, mv_on, aperture)

    def take(self, shot: Shot) -> Frame | LostFrame:
        """What a driver would hand over."""
        for fault in self.faults_at(shot.time_s, shot.source):
            if fault.kind in LOST_FRAMES:
                return LostFrame(*LOST_FRAMES[fault.kind], source=shot.source)
        return self.render(**shot._asdict())

    def grab(
        self, time_s: float, kv_angle_deg: float, *, acquisition: int = 0, mv_on: bool = False, source: Beam = "kv"
    ) -> Frame | LostFrame:
        """`take`, for a caller that has no arcs."""
        return self.take(Shot(time_s, kv_angle_deg, acquisition, mv_on, source=source))

    def _arm(self, source: Beam) -> ImagingArm:
        return self._mv if source == "mv" else self._kv

    def _view(self, kv_angle_deg: float, source: Beam) -> View:
        machine = self.settings.preset
        if source == "mv":
            return View((float(kv_angle_deg) - KV_MINUS_MV_DEG[self.vendor]) % 360, SAD_MM, machine.portal.sdd_mm)
        return View(float(kv_angle_deg) % 360, SAD_MM, float(self.settings.sdd_mm or machine.sdd_range_mm[0]))

    def _exposure(self, time_s: float, kv_angle_deg: float, acquisition: int, source: Beam) -> Exposure:
        settings, couch = self.settings, None
        if settings.preset.reports_couch if settings.reports_couch is None else settings.reports_couch:
            couch = self._patient.couch.at(time_s).read_out
        return Exposure(float(time_s), self._view(kv_angle_deg, source), acquisition, couch, source=source)
