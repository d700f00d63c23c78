"""The marker stage: a frame in, sightings out."""

from dataclasses import replace

from kvtrack.frame import Exposure, Frame, Sightings
from kvtrack.geometry import Vector
from kvtrack.markers.confirmation import USUAL
from kvtrack.markers.defects import Defects, warm_up_defects
from kvtrack.markers.image_checks import ImageChecks
from kvtrack.markers.joint.tracker import JointTracker
from kvtrack.markers.settings import MarkerSettings
from kvtrack.markers.tracker import Clicks, Tracker, practice_frame
from kvtrack.plan import Plan
from kvtrack.safety.faults import NO_FAULT

_SURVEY_WHILE_LOST_S = 2.0


class MarkerFinder:
    """Checks each image, then hands it to the chosen tracker."""

    def __init__(self, plan: Plan, settings: MarkerSettings) -> None:
        self._planned_mm = plan.positions_mm
        self._checks = ImageChecks(self._planned_mm)
        self._tracker = _build_tracker(plan, settings)
        self._defects = Defects()
        self._surveyed: Exposure | None = None
        self._confirmed = self._lost = False
        self._arc_deg = USUAL.arc_deg

    def find(self, frame: Frame, expected_mm: Vector | None) -> Sightings:
        """`expected_mm` is the target's last known displacement from the plan. Zeroes the frame's faulty pixels."""
        self._defects.blank_out(frame)
        if (faults := self._checks.faults(frame, expected_mm)) is not NO_FAULT:
            unseen = Sightings.none_in(frame, len(self._planned_mm))
            return replace(unseen, faults=faults, confirmed=self._confirmed, arc_needed_deg=self._arc_deg)
        if self._survey_is_due(frame.exposure):
            self._surveyed = frame.exposure
            self._defects.survey(frame)
            self._defects.blank_out(frame)
        sightings = self._tracker.find(frame, expected_mm)
        self._confirmed, self._arc_deg = sightings.confirmed, sightings.arc_needed_deg
        self._lost = sightings.faults is not NO_FAULT
        return sightings

    def refit(self) -> None:
        self._tracker.refit()

    def shift(self, shift_mm: Vector) -> None:
        """The couch has moved the patient by this much, in room axes."""
        self._tracker.shift(shift_mm)

    def exclude(self, marker: int) -> None:
        self._tracker.exclude(marker)

    def relock(self, pixels: Clicks) -> None:
        """Starts again from the operator's clicks in the latest frame, or from the plan if there are none."""
        self._tracker.relock(pixels)
        self._confirmed, self._arc_deg = False, USUAL.arc_deg

    def warm_up(self) -> None:
        ImageChecks(self._planned_mm).faults(practice_frame(), None)
        warm_up_defects(practice_frame())
        self._tracker.warm_up()

    def _survey_is_due(self, exposure: Exposure) -> bool:
        if self._surveyed is None or exposure.acquisition != self._surveyed.acquisition:
            return True
        return self._lost and abs(exposure.time_s - self._surveyed.time_s) > _SURVEY_WHILE_LOST_S


def _build_tracker(plan: Plan, settings: MarkerSettings) -> Tracker:
    if settings.tracker == "mean-shift":
        from kvtrack.markers.mean_shift.tracker import MeanShiftTracker

        return MeanShiftTracker(plan, settings.mean_shift)
    return JointTracker(plan)
