"""The truth: where the target, its markers and the couch are at any time."""

from typing import NamedTuple

import numpy as np

from kvtrack.geometry import Floats
from kvtrack.plan import Plan
from kvtrack_drivers.simulator.anatomy import build_body
from kvtrack_drivers.simulator.metal import Rods, build_metal
from kvtrack_drivers.simulator.motion import build_motion, rotation_matrix
from kvtrack_drivers.simulator.settings import Injection, SceneSettings


class Posture(NamedTuple):
    """The patient at one moment, in room axes."""

    displacement_mm: Floats
    rotation_deg: Floats
    markers_mm: Floats
    """(markers, 3); NaN for one that is gone."""
    body_centres_mm: Floats
    rods: Rods


class Patient:
    def __init__(self, settings: SceneSettings, plan: Plan, rng: np.random.Generator) -> None:
        # A stream each, so that changing one setting leaves the rest of the patient as it was.
        for_body, for_metal, for_motion, for_plan = rng.spawn(4)
        self.body = build_body(settings.body, for_body)
        self.couch_moves = list(settings.couch_moves)
        self._metal = build_metal(plan.markers, settings.clips, for_metal)
        self._owners = np.array(self._metal.owners)
        self._pose = build_motion(settings.motion, for_motion)
        self._setup_mm, self._setup_deg = np.array(settings.setup_error_mm), np.array(settings.rotation_deg)
        self._marker_count = len(plan.markers)
        self._centroid_mm = plan.positions_mm.mean(axis=0)
        implanted = plan.positions_mm + for_plan.normal(0, settings.plan_error_mm, (self._marker_count, 3))
        self._offsets_mm = np.vstack([implanted - implanted.mean(axis=0), self._metal.clip_offsets_mm])

    def couch_mm(self, time_s: float, as_reported: bool = False) -> Floats:
        moves = (move for move in self.couch_moves if move.at_s <= time_s and (move.reported or not as_reported))
        return sum((np.array(move.shift_mm) for move in moves), np.zeros(3))

    def posture(self, time_s: float, faults: list[Injection]) -> Posture:
        pose = self._pose(time_s)
        inside_mm, rotation_deg = pose[:3], pose[3:] + self._setup_deg
        offsets_mm = self._offsets_mm.copy()
        markers = offsets_mm[: self._marker_count]
        for fault in faults:
            if fault.kind == "jump":
                inside_mm = inside_mm + fault.offset_mm
            elif fault.kind == "marker-migrated":
                markers[fault.marker - 1] += fault.offset_mm
            elif fault.kind == "marker-gone":
                markers[fault.marker - 1] = np.nan
            elif fault.kind == "all-markers-gone":
                markers[:] = np.nan
        whole_body_mm = self._setup_mm + self.couch_mm(time_s)
        displacement_mm = whole_body_mm + inside_mm
        turn = rotation_matrix(rotation_deg).T
        places_mm = self._centroid_mm + displacement_mm + offsets_mm @ turn
        rods = self._metal.rods
        return Posture(
            displacement_mm,
            rotation_deg,
            places_mm[: self._marker_count],
            self.body.centres_mm + whole_body_mm + self.body.follows[:, None] * inside_mm,
            rods._replace(centres_mm=places_mm[self._owners] + rods.centres_mm @ turn, axes=rods.axes @ turn),
        )
