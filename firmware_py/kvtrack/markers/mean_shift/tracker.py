"""The tracker of Marchant, Skalski and Matuszewski, Med. Phys. 39 (2012), started by lock-on instead of by hand."""

import numpy as np

from kvtrack.belief import Expected
from kvtrack.frame import Frame, Sightings
from kvtrack.geometry import Floats, Vector, from_pixel, project, to_pixel, turn_deg
from kvtrack.kernel_state import new
from kvtrack.markers.joint.follower import Follower
from kvtrack.markers.lock_on import (
    GIVE_UP_DEG,
    SECOND_OPINION_DEG,
    Lock,
    as_planned,
    lock_on,
    moved_to,
    warm_up_lock_on,
)
from kvtrack.markers.mean_shift.identity import Identity, coincide, identify
from kvtrack.markers.mean_shift.modes import Mode, Modes
from kvtrack.markers.mean_shift.propagation import Propagation, with_gaps_filled
from kvtrack.markers.mean_shift.search import MarkerSearch
from kvtrack.markers.mean_shift.settings import MeanShiftSettings
from kvtrack.markers.mean_shift.step import Step
from kvtrack.markers.tracker import Clicks, practice_frame
from kvtrack.plan import Plan
from kvtrack.safety.faults import NO_FAULT, Fault

_FAINT_SIGMA_MM = 10.0
_FADED = 0.7


class MeanShiftTracker:
    def __init__(self, plan: Plan, settings: MeanShiftSettings) -> None:
        self._plan, self._settings = plan, settings
        self._random = np.random.default_rng(settings.seed)
        self._excluded: set[int] = set()
        self.hypotheses: dict[int, Modes] = {}
        """Every credible mode of the latest frame, by marker."""
        self._portal, self._planned_mm = Follower(plan, "mv"), plan.positions_mm
        self._searches: dict[int, MarkerSearch] = {}
        self.locks_dropped = 0
        self.relock({})

    @property
    def confirmed(self) -> bool:
        return bool(self._searches)

    def find(self, frame: Frame, expected: Expected) -> Sightings:
        if frame.exposure.source == "mv":  # the paper has no MV frames
            return self._portal.follow(frame, expected)
        if not np.array_equal(expected.planned_mm, self._planned_mm):  # the couch has turned
            self._planned_mm = expected.planned_mm.copy()
            self._propagation = Propagation(expected.places_mm.copy(), self._settings.positions_before_fit)
        propagation, self._verified = self._propagation, expected.verified
        step = running = Step(frame, propagation.layout(frame), self._settings)
        if self._searches and propagation.continues(frame):
            running.run(self._searches, propagation.offsets, propagation.reliable, self._random)
        if not running.holds or running.seen.sum() < self._wanted or self._second_opinion_due(running):
            step = self._recover(frame, expected, running)
        self.hypotheses = step.hypotheses
        uv_mm = np.column_stack(from_pixel(step.pixels[:, 0], step.pixels[:, 1], frame.panel))
        if step.holds:
            self._adopt(frame, step, uv_mm, afresh=step.layout is not running.layout)
        faults = NO_FAULT if step.holds and self._searches else Fault.LOW_SCORE
        # A faint sighting is the noise nearest to the prediction as often as not, and that would verify any plan.
        sigma_mm = None if self._verified else np.where(step.plain, 0.0, _FAINT_SIGMA_MM)
        return Sightings(frame.exposure, uv_mm, step.scores, faults, panel=frame.panel, sigma_mm=sigma_mm)

    def refit(self) -> None:
        self._propagation.refit()

    def shift(self, shift_mm: Vector) -> None:
        self._propagation.model.shift(np.array(shift_mm))

    def exclude(self, marker: int) -> None:
        self._excluded.add(marker)
        self._searches.pop(marker, None)
        self._portal.tracks[marker].excluded = True

    def relock(self, pixels: Clicks) -> None:
        self._clicks = {marker: pixel for marker, pixel in pixels.items() if marker not in self._excluded}
        self._pointed = bool(self._clicks)
        self._forget()

    def warm_up(self) -> None:
        frame, layout, random = practice_frame(), np.full((1, 2), 32.0), np.random.default_rng(0)
        warm_up_lock_on(self._plan)
        search = MarkerSearch(self._plan.markers[0], self._settings, frame, np.zeros(2))
        Step(frame, layout, self._settings).run({0: search}, 0 * layout, np.ones(1, bool), random)
        mode = new(Mode)
        mode.column, mode.row, mode.significance, mode.intensity = 32.0, 32.0, 100.0, 100.0
        search.is_clear(mode)
        search.learn(mode, reliable=True)
        search.learn(mode, reliable=False)

    @property
    def _wanted(self) -> int:
        return len(self._plan.markers) - len(self._excluded)

    def _forget(self) -> None:
        self.locks_dropped += bool(self._searches)
        self._propagation = Propagation(self._planned_mm, self._settings.positions_before_fit)
        self._searches, self._verified = {}, False
        self._angle_deg: float | None = None
        self._turned_deg, self._opinion_due_deg, self._checked_intensity = 0.0, SECOND_OPINION_DEG, 0.0

    def _second_opinion_due(self, running: Step) -> bool:
        """The first lock may have been on something else that lined up, and faded markers may be burnt-in shadows."""
        intensity = float(running.chosen["intensity"].sum())
        faded = intensity < _FADED * self._checked_intensity
        self._checked_intensity = intensity if faded else max(intensity, self._checked_intensity)
        due = not (self._verified or self._pointed) and self._turned_deg >= self._opinion_due_deg
        if due:
            self._opinion_due_deg = self._turned_deg + SECOND_OPINION_DEG
        return due or faded

    def _recover(self, frame: Frame, expected: Expected, running: Step) -> Step:
        """The running step, or one from a fresh lock if that has more to show."""
        fresh = self._lock_afresh(frame, expected, running)
        if fresh is None or not fresh.beats(running):
            return running
        x, y, z = expected.places_mm.T
        pixels = np.column_stack(to_pixel(*project(x, y, z, frame.exposure.view), frame.panel))
        paused = not self._propagation.lately_seen(frame.exposure)
        identity = identify(fresh, running, self._searches, pixels, paused)
        worth_waiting = identity is Identity.UNKNOWN and not paused
        if self._verified and (identity is Identity.DOUBTFUL or worth_waiting):
            return running
        replaces_first_lock = running.holds and not self._verified and not coincide(fresh, running)
        if identity is not Identity.SAME or replaces_first_lock:
            self._forget()
        return fresh

    def _lock_afresh(self, frame: Frame, expected: Expected, running: Step) -> Step | None:
        """The learned layout is trusted over the lock's own, in which one marker may be a clip, unless it fails."""
        confirmed = self._verified
        planned = as_planned(expected.planned_mm, expected.couch)
        near = moved_to(planned, expected.position_mm) if confirmed or self._pointed else planned
        lock = lock_on(self._plan, frame, near, self._excluded, self._clicks) if self._wanted else None
        if lock is None:
            return None
        fresh = self._step_from(lock, frame, running, running.layout)
        enough = fresh.holds if confirmed else fresh.seen.sum() >= lock.seen
        if enough or (running.holds and confirmed):
            return fresh
        return self._step_from(lock, frame, running, running.layout + with_gaps_filled(lock.pixels - running.layout))

    def _step_from(self, lock: Lock, frame: Frame, running: Step, layout: Floats) -> Step:
        searches = {
            k: MarkerSearch(marker, self._settings, frame, np.nan_to_num(lock.half_pixels[k]))
            for k, marker in enumerate(self._plan.markers)
            if k not in self._excluded
        }
        for k, known in running.searches.items():
            searches[k].intensity = known.intensity
            # A marker that alone was lost may have been lost for its outline's sake.
            outline_served = self._verified and (running.seen[k] or not running.seen.any())
            if outline_served or np.isnan(lock.pixels[k, 0]):
                searches[k].outline = known.outline
        step = Step(frame, layout, self._settings)
        step.run(searches, with_gaps_filled(lock.pixels - layout), np.zeros(len(layout), bool), self._random)
        return step

    def _adopt(self, frame: Frame, step: Step, uv_mm: Floats, afresh: bool) -> None:
        self._searches, self._clicks, seen = step.searches, {}, step.seen
        changes = [search.learn(step.chosen[k], step.reliable[k]) for k, search in step.searches.items() if seen[k]]
        for k, search in step.searches.items():
            if not seen[k]:  # the contrast changes with the angle for all alike
                search.intensity *= sum(changes) / len(changes)
        self._propagation.learn(frame, step.pixels, uv_mm, step.reliable, afresh)
        if not self._verified:
            angle_deg = frame.exposure.view.angle_deg
            self._turned_deg += 0.0 if self._angle_deg is None else abs(turn_deg(self._angle_deg, angle_deg))
            self._angle_deg = angle_deg
            if self._turned_deg > GIVE_UP_DEG:
                self.relock({})
