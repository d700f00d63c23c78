"""Shows a marker finder a simulated patient, and keeps each frame's errors."""

from typing import NamedTuple

import numpy as np

from kvtrack.markers.finder import MarkerFinder
from kvtrack.markers.settings import MarkerSettings
from kvtrack.plan import Marker, Plan
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.settings import SceneSettings

TRIANGLE = [(-11, 13, 5), (12, 1, -8), (-1, -14, 3)]
SEED = {"shape": "cylinder", "diameter_mm": 1.0, "length_mm": 4.0}
BALL = {"shape": "sphere", "diameter_mm": 2.0}
COIL = {"shape": "coil", "diameter_mm": 0.75, "length_mm": 10.0}
PERIOD_S, STEP_DEG = 0.2, 1.0


def plan_of(places, kind=SEED):
    return Plan(markers=[Marker(position_mm=tuple(map(float, place)), **kind) for place in places])


def scene_of(plan, **keys):
    usual = {"columns": 256, "rows": 320, "body": "abdomen", "motion": "breathing", "plan_error_mm": 0.3}
    return Scene(SceneSettings(**usual | keys), plan)


class Seen(NamedTuple):
    error_mm: np.ndarray
    """(frames, markers) at the isocentre; NaN where none was reported, and inf where one that is gone was."""
    confirmed: np.ndarray
    faults: list

    @property
    def usable(self):
        return np.array([not fault for fault in self.faults])


class Watcher:
    def __init__(self, scene, plan=None):
        self.scene, self.finder = scene, MarkerFinder(plan or scene.plan, MarkerSettings())
        self.time_s = self.angle_deg = 0.0

    def watch(self, frames, step_deg=STEP_DEG):
        errors, confirmed, faults = [], [], []
        for _ in range(frames):
            self.time_s, self.angle_deg = self.time_s + PERIOD_S, self.angle_deg + step_deg
            self.frame = self.scene.render(self.time_s, self.angle_deg)
            self.last = self.finder.find(self.frame, None)
            count = len(self.last.uv_mm)
            truth = np.nan_to_num(self.scene.sightings(self.time_s, self.angle_deg).uv_mm[:count], nan=np.inf)
            view = self.frame.exposure.view
            errors.append(np.linalg.norm(self.last.uv_mm - truth, axis=1) * view.sad_mm / view.sdd_mm)
            confirmed.append(self.last.confirmed)
            faults.append(self.last.faults)
        return Seen(np.array(errors), np.array(confirmed), faults)


def confirmed_watcher(places=TRIANGLE, **keys):
    watcher = Watcher(scene_of(plan_of(places), **keys))
    assert watcher.watch(55).confirmed[-1]
    return watcher
