"""Runs the joint tracker's kernels on one frame after another."""

import math
from collections.abc import Iterable

import numpy as np

from kvtrack.frame import Exposure, Frame, Sightings
from kvtrack.geometry import Vector, turn_deg
from kvtrack.markers.joint import step
from kvtrack.markers.joint.axis import have_planned_lengths
from kvtrack.markers.joint.measure import fit_all
from kvtrack.markers.joint.shadow import edge_pixels
from kvtrack.markers.joint.state import new_state
from kvtrack.markers.tracker import Clicks
from kvtrack.plan import Plan
from kvtrack.safety.faults import NO_FAULT, Fault

_UNKNOWN = (math.nan, math.nan, math.nan)
_BETWEEN_ACQUISITIONS_S = 5.0  # at least: the imager's clock may have restarted


class Follower:
    """Finds the markers and keeps to them, without asking whether they are the plan's."""

    def __init__(self, plan: Plan, excluded: Iterable[int] = ()) -> None:
        self._state = new_state(plan)
        self.target, self.tracks = self._state.target[0], self._state.tracks
        self.tracks["excluded"][list(excluded)] = True
        self._last: Exposure | None = None

    def start(self, shift_mm: Vector, clicks: Clicks) -> None:
        """The next frames are searched afresh, round this shift from the plan."""
        self.target.x, self.target.y, self.target.z = shift_mm
        self.tracks["clicked"] = False
        for marker, (column, row) in clicks.items():
            track = self.tracks[marker]
            track.clicked, track.click_column, track.click_row = True, column, row
        step.forget(self._state.target, self.tracks, self._state.axes, self._state.layout)

    def shift(self, shift_mm: Vector) -> None:
        for axis, move in zip("xyz", shift_mm, strict=True):
            self.target[axis] += move
            self.target[f"mean_{axis}"] += move
        self.target.reference_y += shift_mm[1]

    def follow(self, frame: Frame, expected_mm: Vector | None) -> Sightings:
        target, tracks, axes, layout, blobs, maps, fit_rows, fit_system = self._state
        pixels, view, panel = frame.pixels, frame.exposure.view, frame.panel
        step.predict(
            target, tracks, axes, layout, view, panel, expected_mm or _UNKNOWN, self._since_last(frame.exposure)
        )
        count = 0
        if step.look(pixels, target, tracks, layout.table, blobs, maps, view):
            step.settle(target, tracks, layout, view, panel)
            fit_all(pixels, tracks, edge_pixels(panel.pitch_mm), fit_rows, fit_system)
            count = step.learn(target, tracks, axes, layout, view)
        uv_mm, scores = np.empty((len(tracks), 2)), np.empty(len(tracks))
        step.report(tracks, count > 0, panel, uv_mm, scores)
        # One marker out of several in view may be any of them.
        weak = count == 0 or (count == 1 and self.target.on_panel > 2)
        return Sightings(frame.exposure, uv_mm, scores, Fault.LOW_SCORE if weak else NO_FAULT, False, panel)

    def has_planned_lengths(self) -> bool:
        return have_planned_lengths(self.tracks, self._state.axes)

    def warm_up(self, frame: Frame) -> None:
        """Compiles the kernels that a frame with no markers does not reach. Spoils the state."""
        target, tracks, axes, layout, _, _, fit_rows, fit_system = self._state
        self.start((0.0, 0.0, 0.0), {})
        self.follow(frame, None)
        self.has_planned_lengths()
        step.settle(target, tracks, layout, frame.exposure.view, frame.panel)
        fit_all(frame.pixels, tracks, edge_pixels(frame.panel.pitch_mm), fit_rows, fit_system)
        step.learn(target, tracks, axes, layout, frame.exposure.view)

    def _since_last(self, exposure: Exposure) -> tuple[float, float]:
        """Seconds and degrees."""
        last, self._last = self._last or exposure, exposure
        elapsed_s = abs(exposure.time_s - last.time_s)
        if exposure.acquisition != last.acquisition:
            elapsed_s = max(elapsed_s, _BETWEEN_ACQUISITIONS_S)
        return float(elapsed_s), abs(turn_deg(last.view.kv_angle_deg, exposure.view.kv_angle_deg))
