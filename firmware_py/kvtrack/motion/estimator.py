"""Measurements in, one belief out. `step` does the arithmetic; here are the faults, the couch and the options."""

import math
from dataclasses import replace
from typing import Protocol

import numpy as np

from kvtrack.belief import RESOLVED_MM, SIGMAS_95, Belief, Expected
from kvtrack.couch_follower import CouchMove
from kvtrack.frame import Breathing, Exposure, Sightings, Tick
from kvtrack.geometry import Floats, View, rotation_matrix
from kvtrack.kernel_state import many
from kvtrack.leverage import has_leverage
from kvtrack.motion import couch_moves, step, target
from kvtrack.motion.couch_check import NEGLIGIBLE_MM, CouchCheck
from kvtrack.motion.layout import state as layout
from kvtrack.motion.layout.verification import REFUTED, VERIFIED
from kvtrack.motion.methods import DepthMethod, depth_method
from kvtrack.motion.parameters import FITTED, MotionParameters
from kvtrack.motion.prediction import Predictor
from kvtrack.motion.ray import Ray, point_on
from kvtrack.motion.settings import MotionSettings
from kvtrack.motion.sparse_watch import SparseWatch
from kvtrack.plan import PATIENT_SIGNS, PatientPosition
from kvtrack.safety.faults import NO_FAULT, Fault

VIEWS_DISAGREE_S = 1.0
"""The fault stands this long after an MV frame. A hold stops those, so it must clear without them."""
LARGEST_SIGNAL = 1e15
"""Anything else, NaN included, is no sample."""
LONG_AFTER_S = 5.0
"""By then a forecast no longer leans on the phase of the last breath."""
MOST_RELEARNINGS = 3
_ZERO = (0.0, 0.0, 0.0)


class Estimator(Protocol):
    """What `Pipeline` asks of one. Times are on the fraction's clock."""

    def predict(self, time_s: float) -> Expected:
        """What a frame taken then should show."""

    def update(self, measurement: Sightings | Breathing | Tick, time_s: float) -> Belief:
        """The belief at the measurement's time. Sightings with a fault are not learned from."""

    def refit(self) -> None:
        """Work that can wait until the result has been sent."""

    def move_couch(self, move: CouchMove) -> Belief:
        """Moves all that was learned with the patient."""

    def exclude(self, marker: int) -> None: ...

    def warm_up(self) -> None:
        """Compiles every kernel, and leaves no state."""


class MotionEstimator:
    """`blend` always runs. Another method, if there is one, gives the position, and `blend` says how far off it is."""

    def __init__(
        self,
        planned_mm: Floats | None,
        marker_count: int,
        settings: MotionSettings,
        patient_position: PatientPosition = "HFS",
        method: DepthMethod | None = None,
        parameters: MotionParameters = FITTED,
    ) -> None:
        self._settings, self._planned_mm, self._marker_count = settings, planned_mm, marker_count
        self._track = many(step.Track, 1)
        self._state = state = self._track[0]
        # Kept, because taking a nested state out costs as much as a kernel does.
        self._layout, self._jumps, self.target = state.layout, state.jumps, state.target
        self._beam = self._track["layout"]["beam"]
        _, superior, anterior = PATIENT_SIGNS[patient_position]
        self._ap_per_si, self._parameters = superior * anterior, parameters
        target.start(state.target, parameters, self._ap_per_si)
        state.forecast_s, state.layout.couch[:], state.layout.active[:marker_count] = math.nan, np.eye(3), 1.0
        self._belief = Belief()
        self._start_layout()
        self._count_active()
        self._places = np.zeros((marker_count, 3)), np.zeros((3 * marker_count, 3 * marker_count))
        self._no_sigma = np.zeros(marker_count)
        self._turn_plan(0.0)
        self._method, self._aside_mm = method or depth_method(settings), _ZERO
        self._predictor = Predictor(settings.predict_ms / 1000) if settings.predict_ms else None
        self._sparse = SparseWatch(self._track)
        self._couch_check: CouchCheck | None = None
        self._left_out: tuple[int, ...] = ()
        self._resolved = self._verified = self._refuted = self._refit_due = False
        self._confirmed, self._relearnings = True, 0
        self._imaged_s = self._breathed_s = self._views_disagree_s = -math.inf

    def predict(self, time_s: float) -> Expected:
        self.refit()
        position_mm = step.expect(self._track, time_s, *self._places)
        return Expected(position_mm, self._covariance, *self._places, *self._turned_plan, self._verified)

    def update(self, measurement: Sightings | Breathing | Tick, time_s: float) -> Belief:
        self.refit()
        if isinstance(measurement, Sightings):
            belief = self._see(measurement, time_s)
        else:
            if isinstance(measurement, Breathing):
                self._breathe(time_s, measurement.value)
            belief = self._forecast(time_s)
        if faults := self._standing_faults(time_s):
            return replace(belief, faults=belief.faults | faults)
        return belief

    def _breathe(self, time_s: float, value: float) -> None:
        if abs(value) < LARGEST_SIGNAL and time_s > self._breathed_s:
            self._breathed_s = time_s
            step.breathe(self._track, time_s, float(value))

    def _see(self, sightings: Sightings, time_s: float) -> Belief:
        exposure, portal = sightings.exposure, sightings.exposure.source == "mv"
        if sightings.breathing is not None:
            self._breathe(time_s, sightings.breathing)
        if sightings.afresh:
            self._start_layout()
        if sightings.faults:
            return self._forecast(time_s) if portal else self._belief
        if self._couch_check and not self._couch_check.announced:
            self._begin_couch_check(self._couch_check, time_s)
        sigma_mm = self._no_sigma if sightings.sigma_mm is None else sightings.sigma_mm
        outcome = step.locate(
            self._track, int(portal), time_s, exposure.view[:], sightings.uv_mm, sightings.scores, sigma_mm
        )
        if portal and self._state.views_disagree:
            self._views_disagree_s = time_s
        if outcome == step.UNUSED:
            return self._forecast(time_s)
        if outcome in (step.DOUBTED, step.LIKELY_STEP):
            self._sparse.see(time_s)
        if outcome != step.LOCATED:
            return self._refuse(outcome, exposure)
        self._refit_due, self._imaged_s = True, max(time_s, self._imaged_s)
        if not portal:
            self._confirmed = sightings.confirmed
            self._follow_method(exposure._replace(time_s=time_s) if self._method else exposure)
        self._judge_trust()
        belief = self._conclude(time_s, at_kv_frame=not portal)
        if not portal:
            belief.coast95_mm = self._sparse.see(time_s)
        return belief

    def _follow_method(self, exposure: Exposure) -> None:
        if self._method:
            own_mm, blended_mm = self._method.locate(self.ray(exposure)), self.target.position_mm.tolist()
            self._aside_mm = own_mm[0] - blended_mm[0], own_mm[1] - blended_mm[1], own_mm[2] - blended_mm[2]
        if self._predictor and self.jumped:
            self._predictor.break_off()

    def _judge_trust(self) -> None:
        """The baseline is resolved, the layout verified and a couch move confirmed by evidence, and stay so."""
        if not self._resolved:
            self._resolved = step.known_mm2(self._track) < RESOLVED_MM**2
        if check := self._couch_check:
            covariance_mm2 = np.diag(np.minimum(self._covariance.diagonal(), RESOLVED_MM**2 / 2))
            if check.refutes(self.target.position_mm, covariance_mm2 if self._resolved else self._covariance):
                self._doubt_baseline(check.size_mm)
            elif check.seen_enough and self._resolved:
                self._couch_check = None
        if self._resolved and not self._verified:
            self.refit()
            verdict = step.verify(self._track)
            self._verified, self._refuted = verdict == VERIFIED, verdict == REFUTED

    def _forecast(self, time_s: float) -> Belief:
        if self._belief.position_mm is None:
            return self._belief
        step.forecast(self._track, time_s)
        return self._conclude(time_s)

    def _conclude(self, time_s: float, at_kv_frame: bool = False) -> Belief:
        position_mm, error95_mm, sigmas, rotation_deg, baseline_mm2, swing_mm2 = step.summarise(
            self._track, self._aside_mm
        )
        # Only a kV frame is expected to show every marker, so its rotation stands until the next.
        measured_deg = None if math.isnan(rotation_deg[0]) else rotation_deg
        self._belief = Belief(
            position_mm,
            error95_mm,
            measured_deg if at_kv_frame else self._belief.rotation_deg,
            self._predictor.predict(time_s, position_mm) if self._predictor else None,
            (SIGMAS_95 * sigmas[0], SIGMAS_95 * sigmas[1], SIGMAS_95 * sigmas[2]),
            self._couch_deg,
            self._resolved and self._verified and self._confirmed,
            NO_FAULT,
            self._left_out,
            max(time_s - self._imaged_s, 0.0),
            self._belief.coast95_mm,
            baseline_mm2,
            swing_mm2,
        )
        return self._belief

    def _refuse(self, outcome: int, exposure: Exposure) -> Belief:
        if outcome == step.LOST_EARLY:
            self._relearn_layout()
        if outcome in (step.TOO_FEW, step.LOST_EARLY):
            missing = np.flatnonzero(self._layout.active * (self._layout.weights == 0)).tolist()
            return replace(self._belief, faults=Fault.TOO_FEW_MARKERS, left_out=tuple(missing))
        if outcome == step.LIKELY_STEP:
            ray = self.ray(exposure)
            position_mm, error95_mm = point_on(ray, ray.depth_mm), (self._belief.error95_mm or 0.0)
            shown = replace(
                self._belief, position_mm=position_mm, predicted_mm=self._belief.predicted_mm and position_mm
            )
            return replace(shown, error95_mm=error95_mm + self._jumps.jump_mm, faults=Fault.IMPLAUSIBLE_JUMP)
        if outcome == step.SHAPE_LOST:
            self._start_layout()
        off_plan = outcome != step.DOUBTED and self._planned_mm is not None
        return replace(self._belief, faults=Fault.SPACING_OFF_PLAN if off_plan else Fault.IMPLAUSIBLE_JUMP)

    def _standing_faults(self, time_s: float) -> Fault:
        faults = self._sparse.faults(time_s)
        if self._refuted:
            faults |= Fault.SPACING_OFF_PLAN
        if time_s - self._views_disagree_s < VIEWS_DISAGREE_S:
            faults |= Fault.VIEWS_DISAGREE
        if self._couch_check:
            faults |= Fault.COUCH_MISMATCH if self._couch_check.mismatch else Fault.COUCH_UNCONFIRMED
        return faults

    def ray(self, exposure: Exposure) -> Ray:
        """Of the frame just located. It does not depend on the method."""
        return Ray(exposure.time_s, exposure.view, *self._state.ray.tolist())

    @property
    def jumped(self) -> bool:
        """Whether the frame just located confirmed a jump."""
        return bool(self._jumps.jump_mm)

    def refit(self) -> None:
        if self._refit_due:
            self._refit_due = False
            migrated, left_out, lost_early = step.learn(self._track)
            self._left_out = tuple(k for k in range(self._marker_count) if left_out >> k & 1) if left_out else ()
            if migrated >= 0:
                self.exclude(migrated)
                self._start_layout()
            elif lost_early:
                self._relearn_layout()
            if self._method and self._beam.item() == step.KV:
                self._method.refit()
        if self._predictor:
            self._predictor.refit()

    def move_couch(self, move: CouchMove) -> Belief:
        self.refit()
        state, turned_deg = self._state, move.planned_deg - self._couch_deg
        shift_mm = couch_moves.carry(state, move) if self._belief.position_mm else None
        self._turn_plan(move.planned_deg)
        state.forecast_s = math.nan
        if shift_mm is None:  # nothing has been seen that the move could make wrong
            return self._belief
        if turned_deg:
            couch_moves.turn_habit(state.target, turned_deg, self._parameters, self._ap_per_si)
        x, y, z = shift_mm.tolist()
        for part in (self._method, self._predictor):
            if part:
                part.shift((x, y, z))
        self._couch_check = self._couch_check or CouchCheck()
        self._couch_check.add(shift_mm, move.typed)
        return replace(self._forecast(state.target.frame_s), faults=self._standing_faults(state.target.frame_s))

    def _begin_couch_check(self, check: CouchCheck, time_s: float) -> None:
        step.forecast(self._track, time_s + LONG_AFTER_S)
        check.announced = self.target.position_mm.copy(), self._covariance.copy()
        if check.typed_mm > NEGLIGIBLE_MM:
            self._doubt_baseline(check.typed_mm)

    def _doubt_baseline(self, move_mm: float) -> None:
        couch_moves.doubt(self.target, 2 * move_mm)  # as far out as a move typed with the wrong sign
        self._state.forecast_s, self._resolved = math.nan, False

    def exclude(self, marker: int) -> None:
        self.refit()
        self._layout.active[marker] = 0.0
        self._count_active()
        if not self._verified:  # it may have been pulling the others out of place
            self._start_layout()

    def warm_up(self) -> None:
        planned_mm, view = 20 * np.eye(4, 3), View(0.0, 1000.0, 1000.0)
        spare = MotionEstimator(planned_mm, 4, self._settings)
        for time_s in (0.0, 1.0):
            spare.predict(time_s)
            spare.update(Sightings(Exposure(time_s, view), planned_mm[:, :2].copy(), np.ones(4), breathing=0.0), time_s)
        step.verify(spare._track)
        step.has_signal(spare._track, 0.0)
        step.unfollowed_mm2(spare._track)
        point_on(spare.ray(Exposure(0.0, view)), 0.0)
        spare.move_couch(CouchMove(_ZERO, _ZERO, (0.0, 0.0, 10.0), 10.0, True))
        spare._doubt_baseline(1.0)

    def _start_layout(self) -> None:
        layout.start(self._layout, self._planned_mm, self._marker_count)
        self._verified = self._refuted = False
        self._belief = replace(self._belief, learned=False)

    def _relearn_layout(self) -> None:
        """Only a few times, or a marker that keeps fading would keep the rest from being verified."""
        if self._relearnings < MOST_RELEARNINGS:
            self._relearnings += 1
            self._start_layout()

    def _count_active(self) -> None:
        state = self._layout
        active = np.flatnonzero(state.active)
        state.active_count = len(active)
        state.resolves_rotation = self._planned_mm is not None and has_leverage(self._planned_mm[active])

    def _turn_plan(self, couch_deg: float) -> None:
        self._couch_deg, self._covariance = couch_deg, self.target.covariance_mm2
        self._layout.couch[:] = turn = rotation_matrix((0.0, 0.0, couch_deg))
        self._turned_plan = (self._places[0] if self._planned_mm is None else self._planned_mm) @ turn.T, turn
