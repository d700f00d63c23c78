"""The blind direction: how long the beam stays permitted after a prostate has slid along the kV beam."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kvtrack.motion.parameters import MotionParameters
from kvtrack_drivers.tables.trace_file import Trace
from kvtrack_tools.analysis.parallel import on_each
from kvtrack_tools.study.fraction import FIELD_EVERY_S, Fraction
from kvtrack_tools.study.runner import load_kernels
from kvtrack_tools.validation.figures import Row, basis_of, cell
from kvtrack_tools.validation.inputs import Motion
from kvtrack_tools.validation.techniques import CONTINUOUS, FAR_OUTSIDE_MM, Technique, treat
from kvtrack_tools.validation.traces import Bench

SLIDE_MM, SLIDE_S = 8.0, 2.0
STARTS_S = 3.0 + FIELD_EVERY_S * np.arange(4)
"""Into the treatment, and so just after a fixed field has begun."""
WATCHED_S = 30.0


def slides(motions: list[Motion], bench: Bench) -> Iterator[Row]:
    own = [motion for motion in motions if motion.fraction.group == "prostate"]
    fractions = [fraction for motion in own for fraction in motion.at_each_angle()]
    basis = basis_of(motion.files[0].fingerprint for motion in own)

    def work(task: tuple[Fraction, float, float]) -> list[float]:
        return [permitted_s(*task, technique, bench.parameters) for technique in CONTINUOUS.values()]

    load_kernels([])
    tasks = list(itertools.product(fractions, STARTS_S.tolist(), (SLIDE_MM, -SLIDE_MM)))
    made = on_each(work, tasks, "Slides", bench.jobs)
    for name, each_s in zip(CONTINUOUS, np.transpose(made), strict=False):
        if len(counted_s := each_s[~np.isnan(each_s)]):
            cells = {"Median, s": cell(np.median(counted_s), 1), "Longest, s": cell(counted_s.max(), 1)}
            yield Row("Permitted after a slide along the kV beam", name, basis, {"Slides": str(len(counted_s))} | cells)


def permitted_s(
    fraction: Fraction, after_s: float, slide_mm: float, technique: Technique, parameters: MotionParameters
) -> float:
    """With the target far outside the gate. NaN if the beam was already held when the slide began."""
    start_s, trace = fraction.treated_from_s + after_s, fraction.trace
    if start_s + WATCHED_S > fraction.treated_to_s:
        return math.nan
    timing = fraction.timing._replace(longest_treatment_s=after_s + WATCHED_S, fixed_fields=technique.fixed_fields)
    (beam_rad,) = np.radians(replace(fraction, timing=timing).kv_angle_deg(np.array([start_s])))
    along = math.sin(beam_rad), 0, math.cos(beam_rad), 0, 0, 0
    slid_mm = np.outer(np.interp(trace.time_s, [start_s, start_s + SLIDE_S], [0, slide_mm]), along)
    slid = replace(fraction, timing=timing, trace=Trace(trace.time_s, trace.pose + slid_mm))
    treated = treat(slid, technique, parameters)
    stood_s, _, permitted, off_mm = treated.rows[:, treated.at_s >= start_s]
    return float(stood_s @ (permitted * (off_mm > FAR_OUTSIDE_MM))) if permitted[0] else math.nan
