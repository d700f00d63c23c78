"""Made-up treatments for the core's tests: measurements of a known path, and what the offline core makes of them."""

from dataclasses import dataclass

import numpy as np

from kvtrack.frame import Breathing, Exposure, Sightings
from kvtrack.geometry import View, project, rotation_matrix
from kvtrack.plan import Plan
from kvtrack.safety.result import Hold, State
from kvtrack_tools.analysis.offline import offline_settings, run_offline
from motion.made_up import SAD, SDD, TRIANGLE

SCAN_S = np.arange(0, 60, 0.2)


def still(time_s):
    return np.zeros((len(time_s), 3))


def plan_of(markers=TRIANGLE, **more):
    entries = [{"position_mm": place, "shape": "sphere", "diameter_mm": 2} for place in markers.tolist()]
    return Plan.model_validate({"markers": entries, **more})


def frames(time_s, angle_deg, path=still, source="kv", couch=None, turn_deg=(0, 0, 0), markers=TRIANGLE):
    """The patient is turned about the isocentre by `turn_deg`, path and all."""
    time_s = np.asarray(time_s, float)
    angle_deg = (angle_deg + 0 * time_s) % 360
    places = (markers + path(time_s)[:, None]) @ rotation_matrix(turn_deg).T
    uv_mm = np.stack(project(*np.moveaxis(places, -1, 0), View(angle_deg[:, None], SAD, SDD)), -1)
    uv_mm += np.random.default_rng(len(time_s)).normal(0, 0.3 if source == "mv" else 0.1, uv_mm.shape)
    return [
        Sightings(Exposure(at_s, View(angle, SAD, SDD), 0, couch, source=source), uv.copy(), np.full(len(uv), np.nan))
        for at_s, angle, uv in zip(time_s.tolist(), angle_deg.tolist(), uv_mm, strict=True)
    ]


def scan(path=still, **more):
    return frames(SCAN_S, 6 * SCAN_S, path, **more)


def samples(time_s, values):
    noise = np.random.default_rng(0).normal(0, 0.01 * np.std(values), len(values))
    return [Breathing(*pair) for pair in zip(time_s.tolist(), (values + noise).tolist(), strict=True)]


def time_of(measurement):
    return measurement.time_s if isinstance(measurement, Breathing) else measurement.exposure.time_s


@dataclass
class Outcome:
    results: list

    @classmethod
    def of(cls, measurements, plan=None, order=time_of):
        steps = run_offline(offline_settings(None), plan or plan_of(), sorted(measurements, key=order))
        return cls([step.result for step in steps])

    def between(self, start_s, stop_s=np.inf, source=None):
        return Outcome([one for one in self.results if start_s <= one.time_s < stop_s and source in (None, one.source)])

    def share(self, test):
        return np.mean([bool(test(result)) for result in self.results])

    @property
    def permitted(self):
        return self.share(lambda result: result.hold is Hold.NONE)

    @property
    def tracking(self):
        return self.share(lambda result: result.state is State.TRACKING)

    def errors(self, path):
        truth = path(np.array([result.time_s for result in self.results]))
        return np.linalg.norm([result.belief.position_mm for result in self.results] - truth, axis=1)

    @property
    def error95(self):
        return np.array([result.belief.error95_mm for result in self.results])
