"""Fractions reduced to what the motion model is given, so that it can be run again quickly with other parameters."""

import heapq
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kvtrack.clock import TICK_S
from kvtrack.frame import Breathing, Sightings, Tick
from kvtrack.geometry import Floats, View
from kvtrack.jit import kernel
from kvtrack.kernel_state import Many, many
from kvtrack.motion import breathing, target
from kvtrack.motion.estimator import MotionEstimator
from kvtrack.motion.matrices import radius95_mm
from kvtrack.motion.parameters import MotionParameters
from kvtrack.motion.ray import Ray
from kvtrack.motion.settings import MotionSettings
from kvtrack_tools.study.fraction import Fraction
from kvtrack_tools.validation.inputs import Motion
from kvtrack_tools.validation.techniques import TRIGGERED_S, signal_samples, time_of
from kvtrack_tools.validation.traces import NOISE_MM

FRAME, SAMPLE, TICK = range(3)
OTHER_ANGLE_DEG = 45.0
FORECAST_S, FORECASTS = 0.18, 400
_COLUMNS = 6 + len(Ray._fields) - 2


class Case(NamedTuple):
    patient: str
    rows: Floats
    """Each is a kind, a time, and a sample's value or whether the frame was a jump; then a frame's view and ray."""
    truth_mm: Floats
    """(rows, 3); NaN where a row is not scored."""


def horizontal_cases(patient: str, motion: Motion) -> Iterator[Case]:
    """Continuous kV from three start angles, the last with noisy sightings."""
    noisy = replace(
        motion.fraction, timing=motion.fraction.timing._replace(start_deg=OTHER_ANGLE_DEG), noise_mm=NOISE_MM
    )
    for fraction in (*motion.at_each_angle(), noisy):
        yield _case(patient, fraction, [fraction.treatment.sightings()], FRAME)


def si_cases(patient: str, motion: Motion) -> Iterator[Case]:
    """Forecasts just before each frame of continuous kV, and triggered kV where that is of use."""
    fractions = [replace(fraction, noise_mm=NOISE_MM / 2) for fraction in motion.at_each_angle()]
    time_s = fractions[0].treatment.time_s[:FORECASTS]
    ticks = map(Tick, (time_s + FORECAST_S).tolist())
    yield _case(patient, fractions[0], [fractions[0].imaged(time_s, NOISE_MM / 2).sightings(), ticks], TICK)
    for fraction in fractions:
        frames = fraction.imaged(fraction.treatment_times_s(1 / TRIGGERED_S), fraction.noise_mm).sightings()
        if fraction.signal:
            yield _case(patient, fraction, [frames, signal_samples(fraction)], SAMPLE)
        elif fraction.group == "prostate":
            yield _case(patient, fraction, [frames, map(Tick, fraction.treatment_times_s(1 / TICK_S).tolist())], TICK)


def _case(patient: str, fraction: Fraction, streams: list[Iterator[Sightings | Breathing | Tick]], scored: int) -> Case:
    estimator, rows = MotionEstimator(None, 1, MotionSettings()), []
    for one in heapq.merge(fraction.cbct.sightings(), *streams, key=time_of):
        frames = estimator.target.frames
        estimator.update(one, time_s := time_of(one))
        if not isinstance(one, Sightings):
            row = [SAMPLE, time_s, one.value] if isinstance(one, Breathing) else [TICK, time_s]
            rows.append(row + [0.0] * (_COLUMNS - len(row)))
        elif estimator.target.frames > frames:
            rows.append([FRAME, time_s, estimator.jumped, *one.exposure.view, *estimator.ray(one.exposure)[2:]])
    table = np.array(rows, np.float64)
    counts = (table[:, 0] == scored) & (table[:, 1] >= fraction.treated_from_s)
    return Case(patient, table, np.where(counts[:, None], fraction.pose(table[:, 1])[:, :3], np.nan))


def errors_mm(case: Case, parameters: MotionParameters) -> tuple[Floats, Floats]:
    """The distance from the truth and error95, for each row that is scored."""
    state, found = many(target.Target, 1), np.empty((len(case.rows), 4))
    target.start(state[0], parameters, 1.0)
    _follow(state, case.rows, found)
    scored = ~np.isnan(case.truth_mm[:, 0])
    return np.linalg.norm(found[scored, :3] - case.truth_mm[scored], axis=1), found[scored, 3]


@kernel
def _follow(states: Many[target.Target], rows: Floats, found: Floats) -> None:
    state = states[0]
    for k in range(len(rows)):
        kind, time_s, value, angle_deg, sad_mm, sdd_mm, a, b, c, d, e, f, g, h = rows[k]
        if kind == SAMPLE:
            breathing.add(state.signal, time_s, value)
        if kind == FRAME:
            target.observe(state, Ray(time_s, View(angle_deg, sad_mm, sdd_mm), a, b, c, d, e, f, g, h), 0.0, value > 0)
        else:
            target.forecast(state, time_s)
        found[k, 0], found[k, 1], found[k, 2] = state.position_mm
        found[k, 3] = radius95_mm(state.covariance_mm2)
