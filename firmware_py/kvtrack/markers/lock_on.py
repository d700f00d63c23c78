"""Finds the plan's markers in one frame, with no history."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kvtrack.frame import Frame
from kvtrack.geometry import Floats, Vector, back_project, from_pixel, to_beam_axes
from kvtrack.markers.joint.follower import Follower
from kvtrack.markers.tracker import Clicks, practice_frame
from kvtrack.plan import Plan


class Lock(NamedTuple):
    pixels: Floats
    """(markers, 2) as column and row; NaN where a marker was not found."""
    half_pixels: Floats
    """(markers, 2) from each centre to one end."""
    shift_mm: Vector
    """From the plan. Its part along the beam is only what was expected."""
    lead: float
    """The log-likelihood ratio of this reading of the frame over the next best."""


def lock_on(
    plan: Plan,
    frame: Frame,
    expected_mm: Vector | None = None,
    excluded: Iterable[int] = (),
    clicks: Clicks | None = None,
) -> Lock | None:
    """Searches 25 mm round the expected shift, or round the clicks."""
    follower = Follower(plan, excluded)
    follower.start(starting_shift(plan, frame, expected_mm, clicks or {}), clicks or {})
    if follower.follow(frame, None).faults:
        return None
    follower.learn()
    tracks, target = follower.tracks, follower.target
    pixels = np.column_stack([tracks["column"], tracks["row"]])
    halves = np.column_stack([tracks["half_column"], tracks["half_row"]])
    pixels[~tracks["found"]] = halves[~tracks["found"]] = np.nan
    return Lock(pixels, halves, (float(target.x), float(target.y), float(target.z)), float(target.lead))


def starting_shift(plan: Plan, frame: Frame, expected_mm: Vector | None, clicks: Clicks) -> Vector:
    """The shift from the plan that the clicks ask for on average; without clicks, the expected one."""
    if not clicks:
        return expected_mm or (0.0, 0.0, 0.0)
    view, planned_mm = frame.exposure.view, plan.positions_mm[list(clicks)]
    columns, rows = np.array(list(clicks.values()), np.float64).T
    u, v = from_pixel(columns, rows, frame.panel)
    depth = to_beam_axes(planned_mm[:, 0], planned_mm[:, 2], view)[1]
    x, y, z = (np.column_stack(back_project(u, v, depth, view)) - planned_mm).mean(axis=0).tolist()
    return x, y, z


def warm_up_lock_on(plan: Plan) -> None:
    lock_on(plan, practice_frame())
