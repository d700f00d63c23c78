"""Shows the core a simulated patient, and keeps each frame's errors."""

from typing import NamedTuple

import numpy as np

from kvtrack.config import CoreSettings
from kvtrack.pipeline import Pipeline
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
    """The tracker has no doubt, and the estimator has verified the layout."""
    faults: list

    @property
    def usable(self):
        return np.array([not fault for fault in self.faults])


class Watcher:
    def __init__(self, scene, plan=None, tracker="joint"):
        self.scene, self.pipeline = scene, Pipeline(CoreSettings(markers={"tracker": tracker}), plan or scene.plan)
        self.time_s = self.angle_deg = 0.0

    def watch(self, frames, step_deg=STEP_DEG, period_s=PERIOD_S, **shot):
        """`shot` may ask for MV frames."""
        errors, confirmed, faults = [], [], []
        for _ in range(frames):
            self.time_s, self.angle_deg = self.time_s + period_s, self.angle_deg + step_deg
            self.frame = self.scene.render(self.time_s, self.angle_deg, **shot)
            self.result = self.pipeline.step(self.frame)
            self.last, view = self.result.sightings, self.frame.exposure.view
            seen_openly = shot | {"open_field": True} if shot else {}
            truth = self.scene.sightings(self.time_s, self.angle_deg, **seen_openly).uv_mm[: len(self.last.uv_mm)]
            miss_mm = self.last.uv_mm - np.nan_to_num(truth, nan=np.inf)
            errors.append(np.linalg.norm(miss_mm, axis=1) * view.sad_mm / view.sdd_mm)
            confirmed.append(self.result.belief.learned and self.last.confirmed)
            faults.append(self.last.faults)
        return Seen(np.array(errors), np.array(confirmed), faults)


def confirmed_watcher(places=TRIANGLE, tracker="joint", **keys):
    watcher = Watcher(scene_of(plan_of(places), **keys), tracker=tracker)
    assert watcher.watch(55).confirmed[-1]
    return watcher
