"""A simulated patient on a simulated imager: frames, and the truth behind them. Nothing here waits or keeps time."""

import math
from collections.abc import Collection

import numpy as np

from kvtrack.errors import InputError
from kvtrack.frame import Couch, Exposure, Frame, LostFrame, Sightings
from kvtrack.geometry import Floats, Panel, Vector, View, project, to_pixel
from kvtrack.plan import Plan
from kvtrack.safety.faults import Fault
from kvtrack_drivers.images.conventions import VENDORS
from kvtrack_drivers.simulator.body_shadow import cast_body, enlarge
from kvtrack_drivers.simulator.detector import AIR_COUNTS, Detector
from kvtrack_drivers.simulator.machines import FULL_SCALE, SAD_MM
from kvtrack_drivers.simulator.metal_shadow import cast_metal
from kvtrack_drivers.simulator.patient import Patient, Posture
from kvtrack_drivers.simulator.settings import CouchMove, FaultKind, Injection, SceneSettings, three_seeds

GRID_MM = 1.6
EXPOSURE_FACTORS: dict[FaultKind, float] = {"blank": 0.0, "saturated": 1e5, "exposure-drop": 0.1}
BLADE_SCATTER = 0.3
BLADE_PAST_MARKERS_MM = 15.0
FALSE_TURN_DEG = 47.0
FALSE_STEP_S = -0.1
LOST_FRAMES: dict[FaultKind, tuple[Fault, str]] = {
    "missing-angle": (Fault.MISSING_ANGLE, "the simulated frame has no angle"),
    "unreadable": (Fault.UNREADABLE_FRAME, "the simulated frame is damaged"),
}


class Scene:
    """The same settings and plan give the same scene in any process.

    A frame depends only on them, the time, the angle and the couch, except that panel lag and three faults (frozen,
    gantry speed, time backwards) build on the frame before. `faults` may be changed between frames.
    """

    def __init__(self, settings: SceneSettings, plan: Plan | None = None) -> None:
        self.settings = settings
        self.plan = plan or three_seeds()
        self.vendor = VENDORS[settings.preset.files_as]
        self.faults = list(settings.faults)
        if any(fault.marker > len(self.plan.markers) for fault in self.faults):
            raise InputError("simulated faults", f"the plan has only {len(self.plan.markers)} markers", "marker")
        for_patient, for_detector = np.random.default_rng(settings.seed).spawn(2)
        self._patient = Patient(settings, self.plan, for_patient)
        self._detector = Detector(settings, for_detector)
        rows, columns = self._detector.shape
        self._step = round(GRID_MM / settings.preset.pitch_mm)
        self._coarse = np.zeros((rows // self._step + 2, columns // self._step + 2), np.float32)
        self._wide = np.zeros((len(self._coarse), columns), np.float32)
        self._beam, self._shade = np.zeros((2, rows, columns), np.float32)
        self._last: Exposure | None = None

    def faults_at(self, time_s: float) -> list[Injection]:
        return [fault for fault in self.faults if 0 <= time_s - fault.at_s < fault.duration_s]

    def move_couch(self, time_s: float, shift_mm: Vector, reported: bool = True) -> None:
        """From `time_s` on the patient lies `shift_mm` further along the room's axes."""
        x, y, z = map(float, shift_mm)
        self._patient.couch_moves.append(CouchMove(at_s=float(time_s), shift_mm=(x, y, z), reported=reported))

    def posture(self, time_s: float) -> Posture:
        return self._patient.posture(time_s, self.faults_at(time_s))

    def displacement_mm(self, time_s: float) -> Floats:
        """The true position: how far the markers' centroid is from plan. A marker that migrates does not move it."""
        return self.posture(time_s).displacement_mm

    def sightings(self, time_s: float, kv_angle_deg: float, *, acquisition: int = 0) -> Sightings:
        """What a perfect marker finder would report, on a panel without edges."""
        exposure = self._exposure(time_s, kv_angle_deg, acquisition)
        x, y, z = self.posture(time_s).markers_mm.T
        uv_mm = np.stack(project(x, y, z, exposure.view), axis=1)
        return Sightings(exposure, uv_mm, np.where(np.isnan(x), np.nan, 1.0))

    def true_panel(self, kv_angle_deg: float, clockwise: bool = True) -> Panel:
        """With the flex, whether or not the frames report it."""
        return self._detector.panel(kv_angle_deg, clockwise)

    def render(
        self, time_s: float, kv_angle_deg: float, *, acquisition: int = 0, mv_on: bool = False, clockwise: bool = True
    ) -> Frame:
        """The frame, with every present fault that still leaves one; `grab` adds those that do not."""
        faults = self.faults_at(time_s)
        kinds = {fault.kind for fault in faults}
        exposure = self._exposure(time_s, kv_angle_deg, acquisition)
        panel = self.true_panel(kv_angle_deg, clockwise)
        if "frozen" not in kinds or self._last is None:
            scatter_counts = self._cast(self._patient.posture(time_s, faults), exposure.view, panel, kinds)
            self._detector.expose(self._beam, scatter_counts, time_s, mv_on and "blank" not in kinds)
        self._last = _misreported(exposure, self._last or exposure, kinds)
        reported_panel = panel if self.settings.flex_reported else self._detector.nominal_panel
        return Frame(self._last, reported_panel, self._detector.read(), FULL_SCALE)

    def grab(
        self, time_s: float, kv_angle_deg: float, *, acquisition: int = 0, mv_on: bool = False, clockwise: bool = True
    ) -> Frame | LostFrame:
        """What a driver would hand over."""
        for fault in self.faults_at(time_s):
            if fault.kind in LOST_FRAMES:
                return LostFrame(*LOST_FRAMES[fault.kind])
        return self.render(time_s, kv_angle_deg, acquisition=acquisition, mv_on=mv_on, clockwise=clockwise)

    def _exposure(self, time_s: float, kv_angle_deg: float, acquisition: int) -> Exposure:
        settings, couch = self.settings, None
        if settings.preset.reports_couch if settings.reports_couch is None else settings.reports_couch:
            x, y, z = self._patient.couch_mm(time_s, as_reported=True).tolist()
            couch = Couch((x, y, z))
        view = View(float(kv_angle_deg) % 360, SAD_MM, float(settings.sdd_mm or settings.preset.sdd_range_mm[0]))
        return Exposure(float(time_s), view, acquisition, couch)

    def _cast(self, posture: Posture, view: View, panel: Panel, kinds: Collection[FaultKind]) -> float:
        """Leaves the primary beam in `_beam`, and returns the scatter."""
        step, coarse = self._step, self._coarse
        air_counts = AIR_COUNTS * self.settings.exposure * math.prod(EXPOSURE_FACTORS.get(kind, 1.0) for kind in kinds)
        grid = Panel(panel.pitch_mm * step, panel.isocentre_column / step, panel.isocentre_row / step)
        through_trunk = cast_body(coarse, grid, view, self._patient.body, posture.body_centres_mm)
        np.exp(coarse, out=coarse)
        coarse *= air_counts
        enlarge(coarse, step, self._wide, self._beam)
        cast_metal(self._beam, self._shade, panel, view, posture.rods)
        scatter_counts = self.settings.scatter * air_counts * math.exp(-through_trunk) if through_trunk else 0.0
        if "blade" in kinds:
            # It comes in from the top until it hides every marker, and the narrower field scatters less.
            lowest_mm = self.plan.positions_mm[:, 1].min() + posture.displacement_mm[1] - BLADE_PAST_MARKERS_MM
            _, edge = to_pixel(*project(0.0, lowest_mm, 0.0, view), panel)
            self._beam[: max(round(edge), 0)] = 0.0
            scatter_counts *= BLADE_SCATTER
        return scatter_counts


def _misreported(exposure: Exposure, last: Exposure, kinds: Collection[FaultKind]) -> Exposure:
    if "gantry-speed" in kinds:
        angle_deg = (last.view.angle_deg + FALSE_TURN_DEG) % 360
        exposure = exposure._replace(view=exposure.view._replace(angle_deg=angle_deg))
    if "time-backwards" in kinds:
        exposure = exposure._replace(time_s=last.time_s + FALSE_STEP_S)
    return exposure
