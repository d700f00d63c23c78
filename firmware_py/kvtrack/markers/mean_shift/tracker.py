"""The tracker of Marchant, Skalski and Matuszewski, Med. Phys. 39 (2012), started by lock-on instead of by hand."""

import numpy as np

from kvtrack.frame import Frame, Sightings
from kvtrack.geometry import Floats, Vector, from_pixel, project, to_pixel
from kvtrack.kernel_state import new
from kvtrack.markers.confirmation import GIVE_UP_DEG, SECOND_OPINION_DEG, LayoutCheck
from kvtrack.markers.lock_on import Lock, lock_on, warm_up_lock_on
from kvtrack.markers.mean_shift.identity import Identity, coincide, identify
from kvtrack.markers.mean_shift.modes import Mode, Modes
from kvtrack.markers.mean_shift.propagation import Propagation, with_gaps_filled
from kvtrack.markers.mean_shift.search import MarkerSearch
from kvtrack.markers.mean_shift.settings import MeanShiftSettings
from kvtrack.markers.mean_shift.step import Step
from kvtrack.markers.tracker import Clicks, practice_frame
from kvtrack.plan import Plan
from kvtrack.safety.faults import NO_FAULT, Fault


class MeanShiftTracker:
    def __init__(self, plan: Plan, settings: MeanShiftSettings) -> None:
        self._plan, self._settings = plan, settings
        self._random = np.random.default_rng(settings.seed)
        self._excluded: set[int] = set()
        self.hypotheses: dict[int, Modes] = {}
        """Every credible mode of the latest frame, by marker."""
        self.relock({})

    def find(self, frame: Frame, expected_mm: Vector | None) -> Sightings:
        propagation = self._propagation
        step = running = Step(frame, propagation.layout(frame), self._settings)
        if self._searches and propagation.continues(frame):
            running.run(self._searches, propagation.offsets, propagation.reliable, self._random)
        if not running.holds or running.seen.sum() < self._wanted or self._second_opinion_due():
            step = self._recover(frame, expected_mm, running)
        self.hypotheses = step.hypotheses
        uv_mm = np.column_stack(from_pixel(step.pixels[:, 0], step.pixels[:, 1], frame.panel))
        if step.holds:
            self._adopt(frame, step, uv_mm, afresh=step.layout is not running.layout)
        faults = NO_FAULT if step.holds else Fault.LOW_SCORE
        confirmed, arc_needed_deg = self._check.confirmed, self._check.arc_needed_deg
        return Sightings(frame.exposure, uv_mm, step.scores, faults, confirmed, frame.panel, arc_needed_deg)

    def refit(self) -> None:
        self._propagation.refit()

    def shift(self, shift_mm: Vector) -> None:
        self._propagation.model.shift(np.array(shift_mm))

    def exclude(self, marker: int) -> None:
        self._excluded.add(marker)
        self._searches.pop(marker, None)

    def relock(self, pixels: Clicks) -> None:
        self._clicks = {marker: pixel for marker, pixel in pixels.items() if marker not in self._excluded}
        self._pointed = bool(self._clicks)
        self._forget()

    def warm_up(self) -> None:
        frame, layout, random = practice_frame(), np.full((1, 2), 32.0), np.random.default_rng(0)
        warm_up_lock_on(self._plan)
        LayoutCheck(self._plan).update(frame.exposure.view, np.zeros((len(self._plan.markers), 2)))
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
        self._propagation = Propagation(self._plan.positions_mm, self._settings.positions_before_fit)
        self._searches: dict[int, MarkerSearch] = {}
        self._check, self._opinion_due_deg = LayoutCheck(self._plan, self._excluded), SECOND_OPINION_DEG

    def _second_opinion_due(self) -> bool:
        """Until the layout is confirmed, the first lock may have been on something else that lined up."""
        due = not (self._check.confirmed or self._pointed) and self._check.turned_deg >= self._opinion_due_deg
        if due:
            self._opinion_due_deg = self._check.turned_deg + SECOND_OPINION_DEG
        return due

    def _recover(self, frame: Frame, expected_mm: Vector | None, running: Step) -> Step:
        """The running step, or one from a fresh lock if that has more to show."""
        fresh = self._lock_afresh(frame, expected_mm, running)
        if fresh is None or not fresh.beats(running):
            return running
        x, y, z = (self._plan.positions_mm + (expected_mm or 0.0)).T
        expected = np.column_stack(to_pixel(*project(x, y, z, frame.exposure.view), frame.panel))
        paused = not self._propagation.lately_seen(frame.exposure)
        identity = identify(fresh, running, self._searches, expected, paused)
        worth_waiting = identity is Identity.UNKNOWN and not paused
        if self._check.confirmed and (identity is Identity.DOUBTFUL or worth_waiting):
            return running
        replaces_first_lock = running.holds and not self._check.confirmed and not coincide(fresh, running)
        if identity is not Identity.SAME or replaces_first_lock:
            self._forget()
        return fresh

    def _lock_afresh(self, frame: Frame, expected_mm: Vector | None, running: Step) -> Step | None:
        """The learned layout is trusted over the lock's own, in which one marker may be a clip, unless it fails."""
        confirmed = self._check.confirmed
        near_mm = expected_mm if confirmed or self._pointed else None
        lock = lock_on(self._plan, frame, near_mm, self._excluded, self._clicks) if self._wanted else None
        if lock is None:
            return None
        fresh = self._step_from(lock, frame, running, running.layout)
        enough = fresh.holds if confirmed else fresh.seen.sum() >= np.isfinite(lock.pixels[:, 0]).sum()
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
            outline_served = self._check.confirmed and (running.seen[k] or not running.seen.any())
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
        if not self._check.confirmed:
            # A faint sighting is the noise nearest to the prediction as often as not, and that agrees with any plan.
            self._check.update(frame.exposure.view, np.where(step.plain[:, None], uv_mm, np.nan))
            if not self._check.confirmed and self._check.turned_deg > GIVE_UP_DEG:
                self.relock({})
