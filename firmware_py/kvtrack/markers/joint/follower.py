"""Runs the joint tracker's kernel on one frame after another."""

import math
from collections.abc import Iterable

import numpy as np

from kvtrack.frame import Exposure, Frame, Sightings
from kvtrack.geometry import Vector, turn_deg
from kvtrack.markers.joint.axis import have_planned_lengths
from kvtrack.markers.joint.box import boxed
from kvtrack.markers.joint.state import new_state
from kvtrack.markers.joint.step import learn_frame, track_frame
from kvtrack.markers.tracker import Clicks
from kvtrack.plan import Plan
from kvtrack.safety.faults import NO_FAULT, Fault

_UNKNOWN = (math.nan, math.nan, math.nan)
_BETWEEN_ACQUISITIONS_S = 5.0  # at least: the imager's clock may have restarted


class Follower:
    """Finds the markers and keeps to them, without asking whether they are the plan's."""

    def __init__(self, plan: Plan, excluded: Iterable[int] = ()) -> None:
        self._state = new_state(plan)
        self._box = boxed(self._state)
        self.target, self.tracks = self._state.target[0], self._state.tracks
        self.tracks["excluded"][list(excluded)] = True
        self.unseen_s = 0.0
        """For how long the target had not been seen, up to the latest frame."""
        self._last: Exposure | None = None
        self._unlearned = False
        self._prepare_sightings()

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
            self.target[axis] += move
            self.target[f"mean_{axis}"] += move
        self.target.reference_y += shift_mm[1]

    def follow(self, frame: Frame, expected_mm: Vector | None) -> Sightings:
        """`target` and `tracks` are up to date, and may be changed, only after `learn`."""
        if self._unlearned:
            self.learn()
        exposure, uv_mm, scores = frame.exposure, self._uv_mm, self._scores
        since = self._since_last(exposure)
        reliable, self.unseen_s = track_frame(
            self._box, frame.pixels, exposure.view, frame.panel, expected_mm or _UNKNOWN, since, uv_mm, scores
        )
        self._unlearned = True
        return Sightings(exposure, uv_mm, scores, NO_FAULT if reliable else Fault.LOW_SCORE, False, frame.panel)

    def learn(self) -> None:
        """Learns from the latest frame, unless it already has."""
        if self._unlearned:
            self._unlearned = False
            learn_frame(self._box)
            self._prepare_sightings()

    def has_planned_lengths(self) -> bool:
        return have_planned_lengths(self.tracks, self._state.axes)

    def has_every_marker(self) -> bool:
        """Whether the latest frame showed each marker that is known and in view, looking as it used to."""
        tracks = self.tracks
        known = tracks["on_panel"] & (tracks["seen_deg"] > 0)
        return bool(tracks["found"].any() and (tracks["found"] & tracks["typical"])[known].all())

    def _prepare_sightings(self) -> None:
        """Each frame's arrays go on to the recorder, so the next frame's are made while nothing waits."""
        self._uv_mm, self._scores = np.empty((len(self.tracks), 2)), np.empty(len(self.tracks))

    def _since_last(self, exposure: Exposure) -> tuple[float, float]:
        """Seconds and degrees."""
        last, self._last = self._last or exposure, exposure
        elapsed_s = abs(exposure.time_s - last.time_s)
        if exposure.acquisition != last.acquisition:
            elapsed_s = max(elapsed_s, _BETWEEN_ACQUISITIONS_S)
        return float(elapsed_s), abs(turn_deg(last.view.angle_deg, exposure.view.angle_deg))
