"""The truth: where the target, its markers and the couch are at any time."""

from copy import deepcopy
from typing import NamedTuple

import numpy as np

from kvtrack.errors import InputError
from kvtrack.geometry import Floats, View, rotation_matrix, to_room_axes, turn_deg
from kvtrack.plan import Plan
from kvtrack_drivers.simulator.anatomy import Body, build_body
from kvtrack_drivers.simulator.couch import MovingCouch
from kvtrack_drivers.simulator.fault_settings import SLIDES, Injection
from kvtrack_drivers.simulator.metal import Rods, build_metal
from kvtrack_drivers.simulator.motion import build_breath_depth, build_motion, rotation_angles
from kvtrack_drivers.simulator.settings import SceneSettings


class Posture(NamedTuple):
    """The patient at one moment, in room axes."""

    displacement_mm: Floats
    rotation_deg: Floats
    """Both from the plan, turned to the nearest of its couch angles."""
    markers_mm: Floats
    """(markers, 3); NaN for one that is gone."""
    body: Body
    rods: Rods


class Patient:
    def __init__(self, settings: SceneSettings, plan: Plan, rng: np.random.Generator) -> None:
        # A stream each, so that changing one setting leaves the rest of the patient as it was.
        for_body, for_metal, for_motion, for_plan = rng.spawn(4)
        self._body = build_body(settings.body, for_body)
        self.couch = MovingCouch(settings.couch_moves)
        self._planned_yaws_deg = plan.couch_angles_deg
        self._metal = build_metal(plan.markers, settings.clips, for_metal)
        self._owners = np.array(self._metal.owners)
        self.breath_depth_mm = build_breath_depth(settings.motion, deepcopy(for_motion))
        self._pose = build_motion(settings.motion, for_motion)
        self._setup_mm, self._setup_deg = np.array(settings.setup_error_mm), np.array(settings.rotation_deg)
        self._marker_count = len(plan.markers)
        self._centroid_mm = plan.positions_mm.mean(axis=0)
        implanted = plan.positions_mm + for_plan.normal(0, settings.plan_error_mm, (self._marker_count, 3))
        self._offsets_mm = np.vstack([implanted - implanted.mean(axis=0), self._metal.clip_offsets_mm])

    def posture(self, time_s: float, faults: list[Injection]) -> Posture:
        pose, couch = self._pose(time_s), self.couch.at(time_s)
        inside_mm, offsets_mm = couch.turn @ pose[:3], self._offsets_mm.copy()
        markers = offsets_mm[: self._marker_count]
        for fault in faults:
            if fault.kind == "jump" or fault.kind in SLIDES:
                inside_mm += fault.share_at(time_s) * _move_mm(fault)
            elif fault.kind in ("marker-migrated", "marker-creeping"):
                markers[fault.marker - 1] += fault.share_at(time_s) * _move_mm(fault)
            elif fault.kind == "marker-gone":
                markers[fault.marker - 1] = np.nan
            elif fault.kind == "all-markers-gone":
                markers[:] = np.nan
        whole_body_mm = couch.turn @ self._setup_mm + couch.shift_mm
        turn = couch.turn @ rotation_matrix(tuple((pose[3:] + self._setup_deg).tolist()))
        yaw_deg = min(self._planned_yaws_deg, key=lambda planned: abs(turn_deg(planned, couch.rotation_deg[2])))
        planned_turn = rotation_matrix((0.0, 0.0, yaw_deg))
        displacement_mm = whole_body_mm + inside_mm + (couch.turn - planned_turn) @ self._centroid_mm
        places_mm = planned_turn @ self._centroid_mm + displacement_mm + offsets_mm @ turn.T
        body, rods = self._body, self._metal.rods
        if any(couch.rotation_deg):
            shapes_mm2 = couch.turn @ body.shapes_mm2 @ couch.turn.T
            body = body._replace(centres_mm=body.centres_mm @ couch.turn.T, shapes_mm2=shapes_mm2)
        return Posture(
            displacement_mm,
            rotation_angles(turn @ planned_turn.T),
            places_mm[: self._marker_count],
            body._replace(centres_mm=body.centres_mm + whole_body_mm + body.follows[:, None] * inside_mm),
            rods._replace(centres_mm=places_mm[self._owners] + rods.centres_mm @ turn.T, axes=rods.axes @ turn.T),
        )


def _move_mm(fault: Injection) -> Floats:
    if fault.kind not in SLIDES:
        return np.array(fault.offset_mm)
    if fault.kv_angle_deg is None:
        raise InputError("simulated faults", "without arcs, a slide needs the angle of its beam", "kv_angle_deg")
    x, z = to_room_axes(0.0, fault.full_distance_mm, View(fault.kv_angle_deg, 0.0, 0.0))
    return np.array([x, 0.0, z])
