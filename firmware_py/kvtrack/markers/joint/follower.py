"""Runs the joint tracker's kernel on one frame after another."""

import math
from collections.abc import Iterable

import numpy as np

from kvtrack.frame import Exposure, Frame, Sightings
from kvtrack.geometry import Vector, turn_deg
from kvtrack.kernel_state import many
from kvtrack.markers.blobs import Blob
from kvtrack.markers.joint.axis import have_planned_lengths
from kvtrack.markers.joint.state import ALL_BLOBS, Target, Workspace, new_layout, new_tracks
from kvtrack.markers.joint.step import SCORE, SIGMA, learn_frame, track_frame
from kvtrack.markers.tracker import Clicks
from kvtrack.plan import Plan
from kvtrack.safety.faults import NO_FAULT, Fault

_UNKNOWN = (math.nan, math.nan, math.nan)
_BETWEEN_ACQUISITIONS_S = 5.0  # at least: the imager's clock may have restarted


class Follower:
    """Finds the markers and keeps to them, without asking whether they are the plan's."""

    def __init__(self, plan: Plan, excluded: Iterable[int] = ()) -> None:
        self._targets, self.tracks = many(Target, 1), new_tracks(plan)
        self.target = self._targets[0]
        self._blobs, self._workspaces = many(Blob, len(self.tracks), ALL_BLOBS), many(Workspace, 1)
        self._layout = new_layout(len(self.tracks))
        self.tracks["excluded"][list(excluded)] = True
        self.unseen_s = 0.0
        """For how long the target had not been seen, up to the latest frame."""
        self._last: Exposure | None = None
        self._unlearned = False

    def start(self, shift_mm: Vector, clicks: Clicks) -> None:
        """The next frames are searched afresh, round this shift from the plan."""
        self.look_at(shift_mm)
        self.target.locked, self.target.clicked, self.tracks["clicked"] = False, bool(clicks), False
        for marker, (column, row) in clicks.items():
            track = self.tracks[marker]
            track.clicked, track.click_column, track.click_row = True, column, row

    def look_at(self, shift_mm: Vector) -> None:
        """Keeps all that was learned, but expects the target at this shift from the plan."""
        self.learn()
        target = self.target
        target.x, target.y, target.z = target.mean_x, target.mean_y, target.mean_z = shift_mm

    def shift(self, shift_mm: Vector) -> None:
        self.learn()
        for axis, move in zip("xyz", shift_mm, strict=True):
            self._targets[axis] += move
            self._targets[f"mean_{axis}"] += move
        self.target.reference_y += shift_mm[1]

    def follow(self, frame: Frame, expected_mm: Vector | None) -> Sightings:
        """`target` and `tracks` are up to date, and may be changed, only after `learn`."""
        if self._unlearned:
            self.learn()
        exposure, seen = frame.exposure, np.empty((len(self.tracks), 4))
        since = self._since_last(exposure)
        reliable, self.unseen_s = track_frame(
            self._targets,
            self.tracks,
            self._blobs,
            self._workspaces,
            self._layout,
            frame.pixels,
            exposure.view,
            frame.panel,
            expected_mm or _UNKNOWN,
            since,
            seen,
        )
        self._unlearned = True
        faults = NO_FAULT if reliable else Fault.LOW_SCORE
        return Sightings(
            exposure,
            seen[:, :2].copy(),
            seen[:, SCORE].copy(),
            faults,
            False,
            frame.panel,
            sigma_mm=seen[:, SIGMA].copy(),
        )

    def learn(self) -> None:
        """Learns from the latest frame, unless it already has."""
        if self._unlearned:
            self._unlearned = False
            learn_frame(self._targets, self.tracks, self._layout)

    def has_planned_lengths(self) -> bool:
        return have_planned_lengths(self.tracks)

    def has_every_marker(self) -> bool:
        """Whether the latest frame showed each marker that is known and in view, looking as it used to."""
        tracks = self.tracks
        known = tracks["on_panel"] & (tracks["seen_deg"] > 0)
        return bool(tracks["found"].any() and (tracks["found"] & tracks["typical"])[known].all())

    def _since_last(self, exposure: Exposure) -> tuple[float, float]:
        """Seconds and degrees."""
        last, self._last = self._last or exposure, exposure
        elapsed_s = abs(exposure.time_s - last.time_s)
        if exposure.acquisition != last.acquisition:
            elapsed_s = max(elapsed_s, _BETWEEN_ACQUISITIONS_S)
        return float(elapsed_s), abs(turn_deg(last.view.angle_deg, exposure.view.angle_deg))
