"""Made-up fractions for the motion tests: a target's path, its sightings, and the estimates made of them."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from kvtrack.frame import Exposure, Sightings
from kvtrack.geometry import View, project
from kvtrack.motion.estimator import MotionEstimator
from kvtrack.motion.settings import MotionSettings

SAD, SDD = 1000.0, 1500.0
ONE = np.zeros((1, 3))
TRIANGLE = np.array([[-14.0, 12.0, 5.0], [16.0, 3.0, -9.0], [-1.0, -17.0, 7.0]])
FIVE = np.vstack([TRIANGLE, [[9.0, -6.0, 18.0], [-12.0, -4.0, -15.0]]])


def breathing(time):
    """Uneven breaths of about 10 mm, with hysteresis in AP, some way from the plan."""

    def stroke(at):
        return -(10 + 2 * np.sin(at / 5)) * np.sin(np.pi * at / 4 + 0.5 * np.sin(at / 7)) ** 4

    return np.column_stack([2 + 0.25 * stroke(time), 3 + stroke(time), -4 - 0.45 * stroke(time - 0.3)])


@dataclass
class Fraction:
    time: np.ndarray
    angle: np.ndarray
    truth: np.ndarray
    uv: np.ndarray
    scores: np.ndarray

    def between(self, start_s, stop_s=np.inf):
        return (self.time >= start_s) & (self.time < stop_s)

    def sightings(self, k):
        view = View(float(self.angle[k] % 360), SAD, SDD)
        return Sightings(Exposure(float(self.time[k]), view), self.uv[k].copy(), self.scores[k].copy())


def fraction(time=None, angle=None, path=None, markers=ONE, turn_deg=None, noise_mm=0.05):
    """By default a minute of breathing, seen at 5 Hz over one turn."""
    time = np.arange(0, 60, 0.2) if time is None else time
    angle = 20 + 6 * time if angle is None else angle
    path = breathing(time) if path is None else path + np.zeros((len(time), 3))
    turn = Rotation.from_euler("xyz", np.zeros((len(time), 3)) + (0 if turn_deg is None else turn_deg), degrees=True)
    centre = markers.mean(0)
    places = np.einsum("fij,mj->fmi", turn.as_matrix(), markers - centre) + centre + path[:, None]
    uv = np.stack(project(*np.moveaxis(places, -1, 0), View(angle[:, None], SAD, SDD)), -1)
    uv += np.random.default_rng(0).normal(0, noise_mm * SDD / SAD, uv.shape)
    return Fraction(time, angle, path, np.ascontiguousarray(uv), np.full(uv.shape[:2], np.nan))


def scan_then_arc(deg_per_s, arc_s=80.0, pause_s=20.0):
    """The times and angles of a one-minute turn, a pause, and treatment from the angle 0."""
    scan, arc = np.arange(0, 60, 0.2), np.arange(0, arc_s, 0.2)
    return np.r_[scan, 60 + pause_s + arc], np.r_[6 * scan, deg_per_s * arc]


class Run:
    """`before` maps a frame's number to what is done to the estimator just before that frame."""

    def __init__(self, case, plan=None, before=None, patient_position="HFS", **settings):
        estimator = MotionEstimator(plan, case.uv.shape[1], MotionSettings(**settings), patient_position)
        self.estimates = []
        for k in range(len(case.time)):
            if before and k in before:
                before[k](estimator)
            self.estimates.append(estimator.update(case.sightings(k), float(case.time[k])))
            estimator.refit()
        self.position, self.rotation, self.predicted = map(
            self._vectors, ("position_mm", "rotation_deg", "predicted_mm")
        )
        self.error95 = np.array([estimate.error95_mm for estimate in self.estimates], float)
        self.faults = np.array([int(estimate.faults) for estimate in self.estimates])
        self.trusted = np.array([estimate.learned for estimate in self.estimates]) & (self.faults == 0)
        self.error = np.linalg.norm(self.position - case.truth, axis=1)

    def _vectors(self, name):
        return np.array([getattr(estimate, name) or (np.nan,) * 3 for estimate in self.estimates])


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))
