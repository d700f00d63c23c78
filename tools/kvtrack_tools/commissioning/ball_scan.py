"""Where a calibration ball was seen in each frame of a scan."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from kvtrack.errors import InputError
from kvtrack.frame import Frame
from kvtrack.geometry import Floats, Vector, View, turn_deg
from kvtrack.markers.finder import MarkerFinder
from kvtrack.markers.settings import MarkerSettings
from kvtrack.plan import Marker, Plan
from kvtrack.settings import validate
from kvtrack_drivers.calibration.flex import Turning
from kvtrack_drivers.imagers.folder_settings import FolderSettings
from kvtrack_drivers.scans.scan import open_scan
from kvtrack_tools.commissioning.ball_size import size_advice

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
    speeds_deg_s: Floats
    """The gantry's."""
    size_advice: str = ""
    """Empty unless the ball is clearly not of the size that was given."""

    @property
    def why_missed(self) -> str:
        return self.size_advice or "The ball is often hidden, or at the field's edge. Look with `kvtrack inspect`."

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
    speeds_deg_s: list[float] = []
    wrong_size = ""
    for folder in folders:
        scan, times_s = open_scan(folder, imager).only(imager.source), []
        if not len(scan):
            cause = "holds no MV frames" if imager.source == "mv" else "holds no kV frames; for MV frames add --portal"
            raise InputError(folder, cause)
        wrong_size = wrong_size or size_advice(scan, diameter_mm)
        frames += len(scan)
        flipped_frames += scan.flipped_frames
        finder, turning, seen_before = MarkerFinder(plan, MarkerSettings()), Turning(), len(views)
        for frame in scan:
            if not isinstance(frame, Frame):
                continue
            view = frame.exposure.view
            direction = turning.update(view.angle_deg, frame.exposure.acquisition)
            sightings = finder.find(frame)
            finder.refit()
            if not sightings.faults and np.isfinite(sightings.uv_mm).all():
                views.append(view)
                times_s.append(frame.exposure.time_s)
                uv_mm.append(sightings.uv_mm[0])
                directions.append(direction or "")
                couch_mm = frame.exposure.couch.position_mm if frame.exposure.couch else None
        if (seen := len(views) - seen_before) < _MIN_SIGHTINGS:
            cause = f"a {diameter_mm:g} mm ball was found near the isocentre in {seen} of {len(scan)} frames"
            raise InputError(
                folder, f"{cause}, and {_MIN_SIGHTINGS} are needed. {wrong_size or 'See `kvtrack inspect`.'}"
            )
        speeds_deg_s += _speeds_deg_s(times_s, views[seen_before:])
    return BallSightings(
        views,
        np.array(uv_mm),
        np.array(directions),
        frames,
        flipped_frames,
        couch_mm,
        np.array(speeds_deg_s),
        wrong_size,
    )


def _speeds_deg_s(times_s: list[float], views: list[View]) -> list[float]:
    """The median of the steps near each frame, which passes over a jump of the clock or the gantry between scans."""
    angles_deg = np.array([view.angle_deg for view in views])
    steps_deg_s = turn_deg(angles_deg[:-1], angles_deg[1:]) / np.diff(times_s).clip(1e-3)
    return list(median_filter(np.append(steps_deg_s, steps_deg_s[-1]), 7))
