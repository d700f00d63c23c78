"""Where a calibration ball was seen in each frame of a scan."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtrack.errors import InputError
from kvtrack.frame import Frame
from kvtrack.geometry import Floats, Vector, View, back_project
from kvtrack.markers.finder import MarkerFinder
from kvtrack.markers.settings import MarkerSettings
from kvtrack.plan import Marker, Plan
from kvtrack.settings import validate
from kvtrack_drivers.calibration.flex import Turning
from kvtrack_drivers.imagers.folder_settings import FolderSettings
from kvtrack_drivers.scans.scan import open_scan

_MIN_SIGHTINGS = 20


class BallSightings(NamedTuple):
    """One entry for each frame in which the ball was seen."""

    views: list[View]
    uv_mm: Floats
    """(frames, 2) on the panel."""
    directions: NDArray[np.str_]
    """Empty until the gantry has turned."""
    frames: int
    """Including those in which it was not seen."""
    flipped_frames: int
    couch_mm: Vector | None

    @property
    def angles_deg(self) -> Floats:
        return np.array([view.angle_deg for view in self.views])

    @property
    def at_isocentre_mm(self) -> Floats:
        """`uv_mm` without the magnification."""
        shrink: Floats = np.array([[view.sad_mm / view.sdd_mm] for view in self.views])
        return self.uv_mm * shrink


def find_ball(folders: list[Path], imager: FolderSettings, diameter_mm: float) -> BallSightings:
    """The search starts at the isocentre whatever shift was made, so that a wrong sign is measured and not missed."""
    ball = {"position_mm": (0, 0, 0), "shape": "sphere", "diameter_mm": diameter_mm}
    plan = Plan(markers=[validate(Marker, ball, "--ball-mm")])
    views: list[View] = []
    uv_mm, directions, frames, flipped_frames, couch_mm = [], [], 0, 0, None
    for folder in folders:
        scan = open_scan(folder, imager)
        frames += len(scan)
        flipped_frames += scan.flipped_frames
        finder, turning, expected_mm, seen_before = MarkerFinder(plan, MarkerSettings()), Turning(), None, len(views)
        for frame in scan:
            if not isinstance(frame, Frame):
                continue
            view = frame.exposure.view
            direction = turning.update(view.angle_deg, frame.exposure.acquisition)
            sightings = finder.find(frame, expected_mm)
            finder.refit()
            if not sightings.faults and np.isfinite(sightings.uv_mm).all():
                views.append(view)
                uv_mm.append(sightings.uv_mm[0])
                directions.append(direction or "")
                couch_mm = frame.exposure.couch.position_mm if frame.exposure.couch else None
                expected_mm = back_project(float(uv_mm[-1][0]), float(uv_mm[-1][1]), 0.0, view)
        if (seen := len(views) - seen_before) < _MIN_SIGHTINGS:
            cause = f"a {diameter_mm:g} mm ball was found near the isocentre in {seen} of {len(scan)} frames"
            raise InputError(folder, f"{cause}, and {_MIN_SIGHTINGS} are needed; see `kvtrack inspect`")
    return BallSightings(views, np.array(uv_mm), np.array(directions), frames, flipped_frames, couch_mm)
