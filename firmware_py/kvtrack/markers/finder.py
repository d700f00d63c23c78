"""The marker stage: a frame in, sightings out."""

import numpy as np

from kvtrack.belief import Expected
from kvtrack.frame import Exposure, Frame, Sightings
from kvtrack.geometry import Vector
from kvtrack.markers.defects import Defects, warm_up_defects
from kvtrack.markers.image_checks import ImageChecks, PortalChecks
from kvtrack.markers.joint.tracker import JointTracker
from kvtrack.markers.lock_on import as_planned
from kvtrack.markers.settings import MarkerSettings
from kvtrack.markers.tracker import Clicks, Tracker, practice_frame
from kvtrack.plan import Plan
from kvtrack.safety.faults import NO_FAULT

_SURVEY_WHILE_LOST_S = 2.0


class MarkerFinder:
    """Checks each image, then hands it to the chosen tracker."""

    def __init__(self, plan: Plan, settings: MarkerSettings) -> None:
        self._planned = as_planned(plan.positions_mm)
        self._kv_checks, self._mv_checks = ImageChecks(plan.positions_mm), PortalChecks(plan.positions_mm)
        self.tracker = _build_tracker(plan, settings)
        self._defects = {"kv": Defects(), "mv": Defects()}
        self._surveyed: dict[str, Exposure] = {}
        self._lost = False
        self._locks_reported = 0

    def find(self, frame: Frame, expected: Expected | None = None) -> Sightings:
        """With nothing `expected`, the search goes by the plan. Zeroes the frame's faulty pixels."""
        expected, source = expected or self._planned, frame.exposure.source
        if self.tracker.locks_dropped != self._locks_reported:  # so the belief was learned from the lock before
            expected = as_planned(expected.planned_mm, expected.couch)
        defects = self._defects[source]
        defects.blank_out(frame)
        faults = (self._kv_checks if source == "kv" else self._mv_checks).faults(frame, expected.position_mm)
        if faults is not NO_FAULT:
            sightings = Sightings.none_in(frame, len(expected.planned_mm))
            sightings.faults = faults
        else:
            if self._survey_is_due(frame.exposure):
                self._surveyed[source] = frame.exposure
                defects.survey(frame)
                defects.blank_out(frame)
            sightings = self.tracker.find(frame, expected)
            self._lost = sightings.faults is not NO_FAULT if source == "kv" else self._lost
        sightings.confirmed = self.tracker.confirmed
        if self.tracker.locks_dropped != self._locks_reported and _shows_markers(sightings):
            sightings.afresh, self._locks_reported = True, self.tracker.locks_dropped
        return sightings

    def refit(self) -> None:
        self.tracker.refit()

    def shift(self, shift_mm: Vector) -> None:
        """The couch has moved the patient by this much, in room axes."""
        self.tracker.shift(shift_mm)

    def exclude(self, marker: int) -> None:
        self.tracker.exclude(marker)

    def relock(self, pixels: Clicks) -> None:
        """Starts again from the operator's clicks in the latest kV frame, or from the plan if there are none."""
        self.tracker.relock(pixels)

    def warm_up(self) -> None:
        ImageChecks(self._planned.planned_mm).faults(practice_frame(), None)
        PortalChecks(self._planned.planned_mm).faults(practice_frame(), None)
        warm_up_defects(practice_frame())
        self.tracker.warm_up()

    def _survey_is_due(self, exposure: Exposure) -> bool:
        last = self._surveyed.get(exposure.source)
        if last is None or exposure.acquisition != last.acquisition:
            return True
        return self._lost and exposure.source == "kv" and abs(exposure.time_s - last.time_s) > _SURVEY_WHILE_LOST_S


def _shows_markers(sightings: Sightings) -> bool:
    return not sightings.faults and bool(np.isfinite(sightings.uv_mm).any())


def _build_tracker(plan: Plan, settings: MarkerSettings) -> Tracker:
    if settings.tracker == "mean-shift":
        from kvtrack.markers.mean_shift.tracker import MeanShiftTracker

        return MeanShiftTracker(plan, settings.mean_shift)
    return JointTracker(plan)
