"""Accuracy on patients' measured motion, projected as in the study."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from kvtrack.geometry import Floats
from kvtrack.motion.parameters import MotionParameters
from kvtrack.motion.settings import MotionSettings
from kvtrack.tables import AXIS_LABELS
from kvtrack_drivers.simulator.settings import three_seeds
from kvtrack_tools.analysis.parallel import on_each
from kvtrack_tools.study.attempt import attempt, beliefs
from kvtrack_tools.study.fraction import Fraction
from kvtrack_tools.study.published import METHOD_LABELS, PUBLISHED_METHODS
from kvtrack_tools.study.runner import load_kernels
from kvtrack_tools.validation.figures import Row, basis_of, cell, percent, rms
from kvtrack_tools.validation.inputs import Motion

Outcome = TypeVar("Outcome")

NOISE_MM = 0.1
PREDICT_MS = 400.0
_UNKNOWN = (np.nan,) * 3


class Bench(NamedTuple):
    parameters: MotionParameters
    jobs: int | None


def by_site(
    motions: list[Motion], work: Callable[[Fraction], Outcome], title: str, bench: Bench
) -> Iterator[tuple[str, str, list[Outcome]]]:
    """Each site and then all: its name, its basis and the outcome on each of its fractions."""
    tasks = [(motion, fraction) for motion in motions for fraction in motion.at_each_angle()]
    outcomes = on_each(lambda task: work(task[1]), tasks, title, bench.jobs)
    for site in [*sorted({motion.fraction.group for motion in motions}), "all"]:
        own = [k for k, (_, fraction) in enumerate(tasks) if site in (fraction.group, "all")]
        yield site.title(), basis_of(tasks[k][0].files[0].fingerprint for k in own), [outcomes[k] for k in own]


def accuracy(motions: list[Motion], bench: Bench) -> Iterator[Row]:
    def work(fraction: Fraction) -> Floats:
        own = attempt(fraction, MotionSettings(), None, bench.parameters)
        others = (attempt(fraction, MotionSettings(method=name), None, bench.parameters) for name in PUBLISHED_METHODS)
        return np.array([own.distances_mm, own.error95_mm, *(other.distances_mm for other in others)])

    load_kernels(list(PUBLISHED_METHODS))
    for site, basis, outcomes in by_site(motions, work, "Accuracy", bench):
        errors_mm, radii_mm, *others_mm = np.hstack(outcomes)
        published_mm = {METHOD_LABELS[name]: rms(mm) for name, mm in zip(PUBLISHED_METHODS, others_mm, strict=True)}
        cells = {
            "Fractions": str(len(outcomes)),
            "RMS, mm": cell(rms(errors_mm)),
            "95th percentile, mm": cell(np.percentile(errors_mm, 95)),
            "Share of G-PDF's": cell(rms(errors_mm) / published_mm["G-PDF"]),
            "Inside error95, %": percent(np.sum(errors_mm <= radii_mm), len(errors_mm)),
        }
        yield Row("3D error of the default method on measured motion", site, basis, cells)
        cells = {name: cell(mm) for name, mm in published_mm.items()}
        yield Row("RMS 3D error of the published methods on measured motion, mm", site, basis, cells)


def prediction(motions: list[Motion], bench: Bench) -> Iterator[Row]:
    def work(fraction: Fraction) -> Floats:
        noisy = replace(fraction, noise_mm=NOISE_MM)
        told = beliefs(noisy, MotionSettings(predict_ms=PREDICT_MS), None, bench.parameters)
        later_mm = fraction.pose(noisy.treatment.time_s + PREDICT_MS / 1000)[:, :3]
        both_mm = np.array([(one.predicted_mm or _UNKNOWN, one.position_mm or _UNKNOWN) for one in told])
        return np.asarray(np.nan_to_num(both_mm) - later_mm[:, None])

    load_kernels([], PREDICT_MS)
    for site, basis, outcomes in by_site(motions, work, "Prediction", bench):
        cells = {}
        for name, errors_mm in zip(("predicted", "unpredicted"), np.vstack(outcomes).swapaxes(0, 1), strict=True):
            cells[f"SI, {name}"] = cell(rms(errors_mm[:, 1]))
            cells[f"3D, {name}"] = cell(rms(np.linalg.norm(errors_mm, axis=1)))
        yield Row(f"RMS error {PREDICT_MS:g} ms ahead, mm", site, basis, dict(sorted(cells.items())))


def rotation(motions: list[Motion], bench: Bench) -> Iterator[Row]:
    def work(fraction: Fraction) -> Floats:
        marked = replace(fraction, planned_mm=three_seeds().positions_mm, noise_mm=NOISE_MM)
        told = beliefs(marked, MotionSettings(), None, bench.parameters)
        true_deg = fraction.pose(marked.treatment.time_s)[:, 3:]
        return np.asarray(np.array([one.rotation_deg or _UNKNOWN for one in told]) - true_deg)

    load_kernels([])
    turning = [motion for motion in motions if motion.fraction.trace.pose[:, 3:].any()]
    for site, basis, outcomes in by_site(turning, work, "Rotation", bench) if turning else ():
        errors_deg = np.vstack(outcomes)
        given_deg = errors_deg[np.isfinite(errors_deg[:, 0])]
        cells = {f"About {axis}": cell(rms(deg)) for axis, deg in zip(AXIS_LABELS, given_deg.T, strict=True)}
        cells["Frames with a rotation, %"] = percent(len(given_deg), len(errors_deg))
        yield Row("RMS error of the rotation from three markers, degrees", site, basis, cells)
