"""The fit on all patients, and the fits that each leave one out and are then judged on that one."""

import re
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

from kvtrack.errors import InputError
from kvtrack.geometry import Floats
from kvtrack.motion.parameters import FITTED, MotionParameters
from kvtrack.motion.settings import MotionSettings
from kvtrack_tools.analysis.parallel import on_each
from kvtrack_tools.fit.cases import Case, horizontal_cases, si_cases
from kvtrack_tools.fit.search import ABLATIONS, HORIZONTAL, SUPERIOR, loss, scrambled, search
from kvtrack_tools.study.attempt import attempt
from kvtrack_tools.study.runner import load_kernels
from kvtrack_tools.validation.figures import Row, cell, percent, rms
from kvtrack_tools.validation.inputs import Motion
from kvtrack_tools.validation.techniques import TRIGGERED_S, Technique, treat

Folds = dict[str, MotionParameters]
"""For each patient, the parameters to judge on that patient."""


class Cohort(NamedTuple):
    motions: list[tuple[str, Motion]]
    """Each with its patient."""
    horizontal: list[Case]
    superior: list[Case]

    @classmethod
    def of(cls, motions: list[Motion], patient_pattern: str) -> "Cohort":
        """Traces whose names agree in what the pattern matches are one patient's."""
        try:
            matches = [re.search(patient_pattern, motion.fraction.name) for motion in motions]
        except re.error as error:
            raise InputError("--patient", f"not a regular expression ({error})") from None
        named = [(match[0] if match else one.fraction.name, one) for match, one in zip(matches, motions, strict=True)]
        horizontal, superior = ([case for pair in named for case in of(*pair)] for of in (horizontal_cases, si_cases))
        loss(FITTED, horizontal[:1])  # so that the workers share the kernel
        return cls(named, horizontal, superior)

    @property
    def patients(self) -> list[str]:
        return sorted({patient for patient, _ in self.motions})

    def fit(self, start: MotionParameters = FITTED, without: str | None = None) -> MotionParameters:
        for names, cases in ((HORIZONTAL, self.horizontal), (SUPERIOR, self.superior)):
            start = search(start, names, [case for case in cases if case.patient != without])
        return start

    def leave_each_out(self, jobs: int | None) -> Folds:
        if len(patients := self.patients) < 2:
            raise InputError("--leave-out", "needs the traces of at least two patients")
        fits = on_each(lambda k: self.fit(scrambled(FITTED, k), patients[k]), range(len(patients)), "Fitting", jobs)
        return dict(zip(patients, fits, strict=True))


def accuracy(cohort: Cohort, folds: Folds) -> Iterator[Row]:
    """Through the estimator and the pipeline that the service runs."""
    load_kernels(["g-pdf"])
    continuous: dict[str, list[Floats]] = {}
    guided: dict[str, list[Floats]] = {}
    for patient, motion in cohort.motions:
        for fraction in motion.at_each_angle():
            own = attempt(fraction, MotionSettings(), None, folds[patient])
            rows = [own.distances_mm, own.error95_mm, attempt(fraction, MotionSettings(method="g-pdf")).distances_mm]
            triggered = Technique(TRIGGERED_S, TRIGGERED_S, signal=True)
            between = [treat(fraction, triggered, folds[patient]).rows[:2]] if fraction.signal else []
            for site in (fraction.group, "all"):
                continuous.setdefault(site, []).append(np.array(rows))
                guided.setdefault(site, []).extend(between)
    for site in sorted(continuous, key=lambda site: (site == "all", site)):
        error_mm, radius_mm, published_mm = np.hstack(continuous[site])
        stood_s, guided_mm = np.hstack(guided[site] or [np.empty((2, 0))])
        cells = {
            "RMS, mm": cell(rms(error_mm)),
            "Share of G-PDF's": cell(rms(error_mm) / rms(published_mm)),
            "In the median fraction": cell(np.median([rms(own) / rms(other) for own, _, other in continuous[site]])),
            "Inside error95, %": percent(np.sum(error_mm <= radius_mm), len(error_mm)),
            f"RMS with the signal and kV every {TRIGGERED_S:g} s, mm": cell(rms(guided_mm, stood_s)),
        }
        yield Row("3D error", site.title(), "", cells)


def ablation(cohort: Cohort, folds: Folds) -> Iterator[Row]:
    for term, off in ABLATIONS.items():
        cases, changes = cohort.horizontal if off.keys() <= set(HORIZONTAL) else cohort.superior, []
        for patient, fitted in folds.items():
            own = [case for case in cases if case.patient == patient]
            changes.append(loss(replace(fitted, **off), own) - loss(fitted, own))
        cells = {
            "Loss added, %": cell(100 * float(np.mean(changes)), 1),
            "Patients it helps": f"{np.sum(np.greater(changes, 0))} of {len(changes)}",
        }
        yield Row("Without one term", term[0].upper() + term[1:], "", cells)


def as_yaml(parameters: MotionParameters) -> str:
    return "".join(
        f"{name}: {np.format_float_positional(value, trim='0')}\n" for name, value in asdict(parameters).items()
    )
