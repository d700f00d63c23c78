"""The default tracker: follows all the markers together, and vouches for them once sure that they are the plan's."""

import numpy as np

from kvtrack.frame import Frame, Sightings
from kvtrack.geometry import Vector
from kvtrack.markers.confirmation import STRICT, LayoutCheck
from kvtrack.markers.joint.follower import Follower
from kvtrack.markers.lock_on import lock_on, starting_shift, warm_up_lock_on
from kvtrack.markers.tracker import Clicks, practice_frame
from kvtrack.plan import Plan

_CLEAR_LEAD = 4.0
_SECOND_OPINION_DEG = 3.0
_GIVE_UP_DEG = 1.5 * STRICT.arc_deg
_GIVE_UP_S = 1.0
_SAME_MM = 2.0


class JointTracker:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._follower = Follower(plan)
        self._excluded: set[int] = set()
        self.relock({})

    def find(self, frame: Frame, expected_mm: Vector | None) -> Sightings:
        if self._confirmed:
            sightings = self._follower.follow(frame, expected_mm)
        else:
            sightings = self._find_unconfirmed(frame, expected_mm)
        sightings.confirmed = self._confirmed
        return sightings

    def refit(self) -> None:
        """Everything is learned within the frame."""

    def shift(self, shift_mm: Vector) -> None:
        self._follower.shift(shift_mm)

    def exclude(self, marker: int) -> None:
        self._excluded.add(marker)
        self._follower.tracks["excluded"][marker] = True

    def relock(self, pixels: Clicks) -> None:
        self._clicks = {marker: pixel for marker, pixel in pixels.items() if marker not in self._excluded}
        self._locked = self._confirmed = False

    def warm_up(self) -> None:
        warm_up_lock_on(self._plan)
        LayoutCheck(self._plan).update(practice_frame().exposure.view, np.zeros((len(self._plan.markers), 2)))

    def _find_unconfirmed(self, frame: Frame, expected_mm: Vector | None) -> Sightings:
        if not self._locked:
            return self._start(frame)
        sightings = self._follower.follow(frame, expected_mm)
        for marker in self._follower.tracks["strayed"].nonzero()[0].tolist():
            self._check.forget(marker)
        if self._in_doubt and self._check.turned_deg >= self._opinion_due_deg and self._is_outvoted(frame, sightings):
            return self._start(frame)
        sure = not self._in_doubt and (self._clicked or self._follower.has_planned_lengths())
        self._confirmed = self._check.update(frame.exposure.view, sightings.uv_mm, sure)
        if not self._confirmed and self._has_failed():
            self._locked = False
        return sightings

    def _start(self, frame: Frame) -> Sightings:
        """Starts from the plan, never from the estimate, which may have been made of the wrong markers."""
        follower = self._follower
        follower.start(starting_shift(self._plan, frame, None, self._clicks), self._clicks)
        sightings = follower.follow(frame, None)
        self._locked = not sightings.faults
        self._check, self._opinion_due_deg = LayoutCheck(self._plan, self._excluded), _SECOND_OPINION_DEG
        complete = follower.target.matched >= follower.target.on_panel
        self._in_doubt = not self._clicks and (follower.target.lead < _CLEAR_LEAD or not complete)
        self._clicked = bool(self._clicks)
        if self._locked:
            self._clicks = {}
        return sightings

    def _is_outvoted(self, frame: Frame, sightings: Sightings) -> bool:
        """Locks on afresh from this new angle. A clear answer either ends the doubt or replaces the lock."""
        self._opinion_due_deg = self._check.turned_deg + _SECOND_OPINION_DEG
        lock = lock_on(self._plan, frame, None, self._excluded)
        if lock is None or lock.lead < _CLEAR_LEAD:
            return False
        tracks = self._follower.tracks
        apart_mm = np.hypot(tracks["column"] - lock.pixels[:, 0], tracks["row"] - lock.pixels[:, 1]) / tracks["scale"]
        fresh = ~np.isnan(apart_mm)
        if (apart_mm[fresh & tracks["found"]] < _SAME_MM).sum() > fresh.sum() / 2:
            self._in_doubt = bool(fresh.sum() > tracks["found"].sum())
            return self._in_doubt
        return bool(fresh.sum() >= tracks["found"].sum())

    def _has_failed(self) -> bool:
        return bool(self._check.turned_deg > _GIVE_UP_DEG or self._follower.target.unseen_s > _GIVE_UP_S)
