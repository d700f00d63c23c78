"""Finds the plan's markers in one frame, kV or MV, with no history."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kvtrack.belief import Expected
from kvtrack.frame import Frame
from kvtrack.geometry import Floats, Vector, back_project, from_pixel, to_beam_axes
from kvtrack.markers.joint.follower import Follower
from kvtrack.markers.joint.search import CLEAR_LEAD
from kvtrack.markers.tracker import Clicks, practice_frame
from kvtrack.plan import Plan

SECOND_OPINION_DEG = 3.0
"""Until the layout is verified, a tracker in doubt locks on afresh after each such turn."""
GIVE_UP_DEG = 135.0
"""A lock that has been seen from every side and is still not verified is dropped."""
_SETUP_MM, _SETUP_RAD, _PLAN_ERROR_MM = 8.0, math.radians(3.5), 0.7
_CLICKED_MM = 4.0  # the operator may have clicked on a marker because it has migrated
_UNTURNED = np.eye(3)


class Lock(NamedTuple):
    pixels: Floats
    """(markers, 2) as column and row; NaN where a marker was not found."""
    half_pixels: Floats
    """(markers, 2) from each centre to one end."""
    shift_mm: Vector
    """From the plan. Its part along the beam is only what was expected."""
    clear: bool
    """No other reading of the frame is nearly as good."""

    @property
    def seen(self) -> int:
        return int(np.isfinite(self.pixels[:, 0]).sum())


def as_planned(planned_mm: Floats, couch: Floats = _UNTURNED) -> Expected:
    """What a patient who has only just been set up would show."""
    arms = planned_mm - planned_mm.mean(0)
    swings = _SETUP_RAD * np.column_stack([np.cross(axis, arms).ravel() for axis in np.eye(3)])
    places_mm2 = _PLAN_ERROR_MM**2 * np.eye(len(swings)) + swings @ swings.T
    return Expected((0.0, 0.0, 0.0), _SETUP_MM**2 * np.eye(3), planned_mm, places_mm2, planned_mm, couch, False)


def moved_to(expected: Expected, position_mm: Vector) -> Expected:
    return expected._replace(position_mm=position_mm, places_mm=expected.places_mm - expected.position_mm + position_mm)


def as_clicked(planned: Expected, frame: Frame, clicks: Clicks) -> Expected:
    """Moved to where the clicks put the markers on average."""
    if not clicks:
        return planned
    view, planned_mm = frame.exposure.view, planned.planned_mm[list(clicks)]
    columns, rows = np.array(list(clicks.values()), np.float64).T
    u, v = from_pixel(columns, rows, frame.panel)
    depth = to_beam_axes(planned_mm[:, 0], planned_mm[:, 2], view)[1]
    x, y, z = (np.column_stack(back_project(u, v, depth, view)) - planned_mm).mean(axis=0).tolist()
    loose = np.repeat([marker in clicks for marker in range(len(planned.planned_mm))], 3)
    return moved_to(planned, (x, y, z))._replace(places_mm2=planned.places_mm2 + np.diag(loose * _CLICKED_MM**2))


def lock_on(
    plan: Plan,
    frame: Frame,
    planned: Expected | None = None,
    excluded: Iterable[int] = (),
    clicks: Clicks | None = None,
) -> Lock | None:
    """Searches 25 mm round the `planned` places, or round the clicks."""
    follower = Follower(plan, frame.exposure.source, excluded)
    follower.start(clicks or {})
    sightings = follower.follow(frame, as_clicked(planned or as_planned(plan.positions_mm), frame, clicks or {}))
    tracks, target = follower.tracks, follower.target
    if sightings.faults or not target.found:
        return None
    pixels = np.column_stack([tracks["column"], tracks["row"]])
    halves = np.column_stack([tracks["half_column"], tracks["half_row"]])
    pixels[~tracks["found"]] = halves[~tracks["found"]] = np.nan
    return Lock(pixels, halves, (float(target.x), float(target.y), float(target.z)), bool(target.lead >= CLEAR_LEAD))


def enough_of(wanted: int) -> int:
    """Most of the markers that are wanted must agree, and at least three if there are three: a pair can by chance."""
    return min(wanted, max(3, wanted // 2 + 1))


def warm_up_lock_on(plan: Plan) -> None:
    follower = Follower(plan)
    follower.follow(practice_frame(), as_planned(plan.positions_mm))
    follower.learn()
    follower.has_planned_lengths()
