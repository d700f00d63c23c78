"""The default tracker: follows all the markers together, and says whether it has any doubt of its own about them.

Whether they lie as the plan says is for the estimator to verify. The doubts here are those that only pictures raise:
another reading of the first frame, rods of the wrong length, and after a pause rods that point another way.
"""

import numpy as np

from kvtrack.belief import Expected
from kvtrack.frame import Frame, Sightings
from kvtrack.geometry import Vector
from kvtrack.markers.joint.follower import Follower
from kvtrack.markers.joint.search import CLEAR_LEAD
from kvtrack.markers.lock_on import (
    GIVE_UP_DEG,
    SECOND_OPINION_DEG,
    Lock,
    as_clicked,
    as_planned,
    enough_of,
    lock_on,
    moved_to,
    warm_up_lock_on,
)
from kvtrack.markers.tracker import Clicks
from kvtrack.plan import Plan
from kvtrack.safety.faults import Fault

_SAME_MM = 2.0
_LOST_S = 1.0
_PAUSE_S = 20.0
"""Longer than this unseen, and it may be another patient."""
_TRIES_AFTER_PAUSE = 8
_TRIES_FROM_CLICKS = 30


class JointTracker:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._kv, self._mv = Follower(plan), Follower(plan, "mv")
        self._excluded: set[int] = set()
        self.locks_dropped, self._locked = 0, False
        self.relock({})

    @property
    def confirmed(self) -> bool:
        return self._sure and not self._tries_left

    def find(self, frame: Frame, expected: Expected) -> Sightings:
        if frame.exposure.source == "mv":
            return self._find_in_portal(frame, expected)
        if not self._locked:
            return self._start(frame, expected)
        sightings = self._kv.follow(frame, expected)
        self._verified |= self._sure and expected.verified
        if not self._verified:
            self._make_sure(frame, expected, sightings)
        elif self._tries_left or self._kv.unseen_s > _LOST_S:
            return self._recover(frame, expected, sightings)
        return sightings

    def refit(self) -> None:
        self._kv.learn()

    def shift(self, shift_mm: Vector) -> None:
        target = self._kv.target
        target.x, target.y, target.z = np.add((target.x, target.y, target.z), shift_mm)

    def exclude(self, marker: int) -> None:
        self._excluded.add(marker)
        self._kv.learn()
        self._kv.tracks[marker].excluded = self._mv.tracks[marker].excluded = True

    def relock(self, pixels: Clicks) -> None:
        self._clicks = {marker: pixel for marker, pixel in pixels.items() if marker not in self._excluded}
        self.locks_dropped += self._locked
        self._locked = self._sure = self._verified = self._ambiguous = self._incomplete = self._rescued = False
        self._failed_starts = self._tries_left = 0
        self._turned_deg, self._opinion_due_deg, self._rescue_due_s = 0.0, SECOND_OPINION_DEG, _LOST_S
        self._mv.forget_axes()

    def warm_up(self) -> None:
        warm_up_lock_on(self._plan)

    @property
    def _wanted(self) -> int:
        return len(self._plan.markers) - len(self._excluded)

    def _start(self, frame: Frame, expected: Expected) -> Sightings:
        """Starts from the plan, never from the estimate, which may have been made of the wrong markers."""
        follower, target = self._kv, self._kv.target
        follower.start(self._clicks)
        planned = as_planned(expected.planned_mm, expected.couch)
        sightings = follower.follow(frame, as_clicked(planned, frame, self._clicks))
        self._locked = not sightings.faults
        self._failed_starts += not self._locked
        if self._failed_starts > _TRIES_FROM_CLICKS:  # the picture that was clicked on is out of date by now
            self._clicks = {}
        self._ambiguous = not self._clicks and target.lead < CLEAR_LEAD
        self._incomplete = not self._clicks and target.matched < target.on_panel
        self._weigh_doubts()
        return sightings

    def _find_in_portal(self, frame: Frame, expected: Expected) -> Sightings:
        """Uses the rods' directions that kV has learned, and changes nothing of the kV track."""
        if self._locked:
            self._kv.learn()
            self._mv.tracks["axis"] = self._kv.tracks["axis"]
        sightings = self._mv.follow(frame, expected)
        # A leaf may be hiding a lone marker's look-alike.
        if self._locked and self._ambiguous and self._wanted > 1:
            lock = self._lock_afresh(frame, expected)
            if lock and lock.seen >= enough_of(self._wanted) and _coincide(lock, self._mv):
                self._ambiguous = False
                self._weigh_doubts()
        return sightings

    def _make_sure(self, frame: Frame, expected: Expected, sightings: Sightings) -> None:
        """Another view gives a second opinion. A clear one either ends the doubt or replaces the lock."""
        follower = self._kv
        self._turned_deg += follower.target.turn_deg
        if (self._ambiguous or self._incomplete) and self._turned_deg >= self._opinion_due_deg:
            self._opinion_due_deg = self._turned_deg + SECOND_OPINION_DEG
            lock = self._lock_afresh(frame, expected)
            if lock and _coincide(lock, follower):
                self._ambiguous = self._incomplete = False
            elif lock and lock.seen >= follower.tracks["found"].sum():
                sightings.faults |= Fault.LOW_SCORE
                self.relock({})
                return
        self._weigh_doubts()
        if self._turned_deg > GIVE_UP_DEG or (sightings.faults and follower.unseen_s > _LOST_S):
            sightings.faults |= Fault.LOW_SCORE
            self.relock({})

    def _weigh_doubts(self) -> None:
        self._kv.learn()
        self._sure = self._locked and not self._ambiguous and (bool(self._clicks) or self._kv.has_planned_lengths())

    def _recover(self, frame: Frame, expected: Expected, sightings: Sightings) -> Sightings:
        """After a pause, only the whole layout that was learned, shapes included, keeps its confirmation."""
        follower = self._kv
        if follower.unseen_s > _PAUSE_S and not self._tries_left:
            self._tries_left = _TRIES_AFTER_PAUSE
        if sightings.faults:
            sightings = self._rescue(frame, expected) or sightings
        if sightings.faults:
            return sightings
        self._rescue_due_s, self._rescued = _LOST_S, False
        if follower.has_every_marker():
            self._tries_left = 0
        elif self._tries_left == 1:
            sightings.faults |= Fault.LOW_SCORE
            self.relock({})
        elif self._tries_left:
            self._tries_left -= 1
            follower.pass_over()  # or another patient's rods would be learned, and then recognised
        return sightings

    def _rescue(self, frame: Frame, expected: Expected) -> Sightings | None:
        """The plan's markers may be in plain sight, but far from where they were lost, or no longer as they were."""
        # A lone marker that is lost could be replaced by any look-alike.
        if self._kv.unseen_s < self._rescue_due_s or (self._wanted < 2 and not self._tries_left):
            return None
        self._rescue_due_s = self._kv.unseen_s + _LOST_S
        lock = self._lock_afresh(frame, expected)
        if lock is None or lock.seen < enough_of(self._wanted):
            return None
        if self._rescued or self._wanted < 2:
            self.relock({})
            return None
        self._rescued = True
        return self._kv.follow(frame, moved_to(expected, lock.shift_mm))

    def _lock_afresh(self, frame: Frame, expected: Expected) -> Lock | None:
        lock = lock_on(self._plan, frame, as_planned(expected.planned_mm, expected.couch), self._excluded)
        return lock if lock and lock.clear else None


def _coincide(lock: Lock, follower: Follower) -> bool:
    tracks = follower.tracks
    apart_mm = np.hypot(tracks["column"] - lock.pixels[:, 0], tracks["row"] - lock.pixels[:, 1]) / tracks["scale"]
    return bool((apart_mm[tracks["found"]] < _SAME_MM).sum() > lock.seen / 2)
