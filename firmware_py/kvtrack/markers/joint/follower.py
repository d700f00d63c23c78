"""Runs the joint tracker's kernels on one panel's frames."""

from collections.abc import Iterable

import numpy as np

from kvtrack.belief import Expected
from kvtrack.frame import Beam, Exposure, Frame, Sightings
from kvtrack.geometry import turn_deg
from kvtrack.kernel_state import many
from kvtrack.markers.blobs import Blob
from kvtrack.markers.joint.axis import forget_axis, have_planned_lengths
from kvtrack.markers.joint.memory import learn_frame
from kvtrack.markers.joint.state import ALL_BLOBS, Target, Workspace, new_tracks
from kvtrack.markers.joint.step import track_frame
from kvtrack.markers.tracker import Clicks
from kvtrack.plan import Plan
from kvtrack.safety.faults import NO_FAULT, Fault


class Follower:
    """Finds the markers and keeps to them, without asking whether they are the plan's."""

    def __init__(self, plan: Plan, beam: Beam = "kv", excluded: Iterable[int] = ()) -> None:
        self._targets, self.tracks = many(Target, 1), new_tracks(plan, beam)
        self._blobs, self._workspaces = many(Blob, len(self.tracks), ALL_BLOBS), many(Workspace, 1)
        self.target = self._targets[0]
        self.target.portal = self._portal = beam == "mv"
        self.tracks["excluded"][list(excluded)] = True
        self.forget_axes()
        self.unseen_s = 0.0
        """For how long the target had not been seen, up to the latest frame."""
        self._last: Exposure | None = None
        self._unlearned = False

    def start(self, clicks: Clicks) -> None:
        """The next frame is searched afresh."""
        self.learn()
        self.target.locked, self.target.clicked, self.tracks["clicked"] = False, bool(clicks), False
        for marker, (column, row) in clicks.items():
            track = self.tracks[marker]
            track.clicked, track.click_column, track.click_row = True, column, row

    def follow(self, frame: Frame, expected: Expected) -> Sightings:
        """`target` and `tracks` are up to date, and may be changed, only after `learn`."""
        self.learn()
        exposure, count = frame.exposure, len(self.tracks)
        last, self._last = self._last or exposure, exposure
        since = float(abs(exposure.time_s - last.time_s)), abs(turn_deg(last.view.angle_deg, exposure.view.angle_deg))
        uv_mm, scores, sigma_mm = np.empty((count, 2)), np.empty(count), np.empty(count)
        seen, reliable, self.unseen_s = track_frame(
            *(self._targets, self.tracks, self._blobs, self._workspaces),
            *(frame.pixels, exposure.view, frame.panel, since),
            *(expected.position_mm, expected.covariance_mm2, expected.places_mm, expected.places_mm2),
            *(expected.planned_mm, expected.couch, uv_mm, scores, sigma_mm),
        )
        self._unlearned = not self._portal
        faults = NO_FAULT
        if not (reliable or self._portal):
            faults = Fault.GHOST_IMAGE if self.target.ghost else Fault.TOO_FEW_MARKERS if seen else Fault.LOW_SCORE
        return Sightings(exposure, uv_mm, scores, faults, False, frame.panel, sigma_mm=sigma_mm)

    def learn(self) -> None:
        """Learns from the latest frame, unless it already has."""
        if self._unlearned:
            self._unlearned = False
            learn_frame(self._targets, self.tracks)

    def pass_over(self) -> None:
        """Learns nothing from the latest frame."""
        self._unlearned = False

    def forget_axes(self) -> None:
        for track in self.tracks:
            forget_axis(track.axis, track.half_axis_mm)

    def has_planned_lengths(self) -> bool:
        return have_planned_lengths(self.tracks)

    def has_every_marker(self) -> bool:
        """Whether the latest frame showed each marker that is known and in view, looking as it used to."""
        tracks = self.tracks
        known = tracks["on_panel"] & (tracks["usual_contrast"] > 0)
        return bool(tracks["found"].any() and (tracks["found"] & tracks["typical"])[known].all())
