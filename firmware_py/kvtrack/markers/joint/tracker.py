"""The default tracker: follows all the markers together, and vouches for them once sure that they are the plan's."""

import numpy as np

from kvtrack.frame import Frame, Sightings
from kvtrack.geometry import Vector
from kvtrack.markers.confirmation import GIVE_UP_DEG, SECOND_OPINION_DEG, LayoutCheck, enough_of
from kvtrack.markers.joint.follower import Follower
from kvtrack.markers.lock_on import lock_on, starting_shift
from kvtrack.markers.tracker import Clicks, practice_frame
from kvtrack.plan import Plan
from kvtrack.safety.faults import Fault

_CLEAR_LEAD = 4.0
_SAME_MM = 2.0
_LOST_S = 1.0
_PAUSE_S = 20.0
"""Longer than this unseen, and it may be another patient."""
_TRIES_AFTER_PAUSE = 8
_TRIES_FROM_CLICKS = 30


class JointTracker:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._follower = Follower(plan)
        self._excluded: set[int] = set()
        self.relock({})

    def find(self, frame: Frame, expected_mm: Vector | None) -> Sightings:
        if not self._locked:
            sightings = self._start(frame)
        else:
            sightings = self._follower.follow(frame, expected_mm)
            if self._check.confirmed and not self._tries_left and self._follower.unseen_s <= _LOST_S:
                sightings.confirmed = True
                return sightings
            self._follower.learn()
            if self._check.confirmed:
                self._recover(frame, sightings)
            else:
                self._make_sure(frame, sightings)
        sightings.confirmed = self._check.confirmed and not self._tries_left
        sightings.arc_needed_deg = self._check.arc_needed_deg
        return sightings

    def refit(self) -> None:
        self._follower.learn()

    def shift(self, shift_mm: Vector) -> None:
        self._follower.shift(shift_mm)

    def exclude(self, marker: int) -> None:
        self._excluded.add(marker)
        self._follower.learn()
        self._follower.tracks["excluded"][marker] = True

    def relock(self, pixels: Clicks) -> None:
        self._clicks = {marker: pixel for marker, pixel in pixels.items() if marker not in self._excluded}
        self._check, self._opinion_due_deg = LayoutCheck(self._plan, self._excluded), SECOND_OPINION_DEG
        self._locked = self._in_doubt = False
        self._failed_starts = 0
        self._tries_left, self._rescue_due_s, self._rescued = 0, _LOST_S, False

    def warm_up(self) -> None:
        follower, frame = Follower(self._plan), practice_frame()
        follower.has_planned_lengths()
        LayoutCheck(self._plan).update(frame.exposure.view, follower.follow(frame, None).uv_mm)
        follower.learn()

    def _start(self, frame: Frame) -> Sightings:
        """Starts from the plan, never from the estimate, which may have been made of the wrong markers."""
        follower = self._follower
        follower.start(starting_shift(self._plan, frame, None, self._clicks), self._clicks)
        sightings = follower.follow(frame, None)
        follower.learn()
        self._locked = not sightings.faults
        self._failed_starts += not self._locked
        if self._failed_starts > _TRIES_FROM_CLICKS:  # the picture that was clicked on is out of date by now
            self._clicks = {}
        complete = follower.target.matched >= follower.target.on_panel
        self._in_doubt = not self._clicks and (follower.target.lead < _CLEAR_LEAD or not complete)
        return sightings

    def _make_sure(self, frame: Frame, sightings: Sightings) -> None:
        follower, check = self._follower, self._check
        if self._in_doubt and check.turned_deg >= self._opinion_due_deg and self._is_outvoted(frame):
            sightings.faults |= Fault.LOW_SCORE
            self.relock({})
            return
        for marker in follower.tracks["strayed"].nonzero()[0].tolist():
            check.forget(marker)
        sure = not self._in_doubt and (bool(self._clicks) or follower.has_planned_lengths())
        if check.update(frame.exposure.view, sightings.uv_mm, sure):
            return
        if check.turned_deg > GIVE_UP_DEG or (sightings.faults and follower.unseen_s > _LOST_S):
            self.relock({})

    def _is_outvoted(self, frame: Frame) -> bool:
        """Locks on afresh from this new angle. A clear answer either ends the doubt or replaces the lock."""
        self._opinion_due_deg = self._check.turned_deg + SECOND_OPINION_DEG
        lock = lock_on(self._plan, frame, None, self._excluded)
        if lock is None or lock.lead < _CLEAR_LEAD:
            return False
        tracks = self._follower.tracks
        apart_mm = np.hypot(tracks["column"] - lock.pixels[:, 0], tracks["row"] - lock.pixels[:, 1]) / tracks["scale"]
        fresh = ~np.isnan(apart_mm)
        if (apart_mm[fresh & tracks["found"]] < _SAME_MM).sum() > fresh.sum() / 2:
            self._in_doubt = False
            return False
        return bool(fresh.sum() >= tracks["found"].sum())

    def _recover(self, frame: Frame, sightings: Sightings) -> None:
        """After a pause, only the whole layout that was learned, shapes included, keeps its confirmation."""
        follower = self._follower
        if follower.unseen_s > _PAUSE_S and not self._tries_left:
            self._tries_left = _TRIES_AFTER_PAUSE
        if sightings.faults:
            self._rescue(frame)
            return
        self._rescue_due_s, self._rescued = _LOST_S, False
        if self._tries_left == 1 and not follower.has_every_marker():
            self.relock({})
        elif self._tries_left:
            self._tries_left = 0 if follower.has_every_marker() else self._tries_left - 1

    def _rescue(self, frame: Frame) -> None:
        """The plan's markers may be in plain sight, but far from where they were lost, or no longer as they were."""
        wanted = len(self._plan.markers) - len(self._excluded)
        # A lone marker that is lost could be replaced by any look-alike.
        if self._follower.unseen_s < self._rescue_due_s or (wanted < 2 and not self._tries_left):
            return
        self._rescue_due_s = self._follower.unseen_s + _LOST_S
        lock = lock_on(self._plan, frame, None, self._excluded)
        if lock is None or lock.lead < _CLEAR_LEAD or (~np.isnan(lock.pixels[:, 0])).sum() < enough_of(wanted):
            return
        if self._rescued or wanted < 2:
            self.relock({})
        else:
            self._rescued = True
            self._follower.look_at(lock.shift_mm)
