"""Runs the window sweep and then the comparison, on every core."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from itertools import product

import numpy as np

from kvtrack.motion.estimator import MotionEstimator
from kvtrack.motion.methods import DepthMethod
from kvtrack.motion.settings import PUBLISHED_WINDOW_FRAMES, MethodName, MotionSettings
from kvtrack_tools.analysis.parallel import on_each
from kvtrack_tools.study.attempt import Attempt, attempt, squared_errors_mm2
from kvtrack_tools.study.fraction import Fraction, Timing
from kvtrack_tools.study.published import PUBLISHED_METHODS, WINDOWS_FRAMES

Methods = Mapping[str, Callable[[], DepthMethod] | None]
"""Each method's name, and for a user's object, what gives it."""
Sweep = dict[MethodName, dict[int, float]]
"""Pooled RMS error in mm, by method and window."""


@dataclass(frozen=True)
class Study:
    fractions: list[Fraction]
    timing: Timing
    sweep_groups: list[str]
    sweep: Sweep
    windows_frames: dict[MethodName, int]
    attempts: dict[MethodName, list[Attempt]]
    """In the order of `fractions`."""

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(fraction.group for fraction in self.fractions))

    def attempts_in(self, group: str, method: MethodName) -> list[Attempt]:
        pairs = zip(self.fractions, self.attempts[method], strict=True)
        return [made for fraction, made in pairs if fraction.group == group]


def run_study(
    fractions: list[Fraction], timing: Timing, methods: Methods, sweep_groups: list[str], jobs: int | None
) -> Study:
    """Each published method gets the window that does best on `sweep_groups`, or with none the paper's."""
    swept = [fraction for fraction in fractions if fraction.group in sweep_groups]
    windowed = [method for method in methods if method in PUBLISHED_METHODS]
    load_kernels([method for method, own in methods.items() if not own])
    sweep = _sweep(swept, windowed, jobs) if swept and windowed else {}
    windows = {method: PUBLISHED_WINDOW_FRAMES[method] for method in windowed}
    windows |= {method: min(errors, key=errors.__getitem__) for method, errors in sweep.items()}

    def try_one(task: tuple[str, Fraction]) -> Attempt:
        method, fraction = task
        if own := methods[method]:  # a copy, so that it learns nothing from other fractions
            return attempt(fraction, MotionSettings(), deepcopy(own()))
        return attempt(fraction, MotionSettings(method=method, window_frames=windows.get(method)))

    made = iter(on_each(try_one, list(product(methods, fractions)), "Comparing methods", jobs))
    attempts = {method: [next(made) for _ in fractions] for method in methods}
    return Study(fractions, timing, sweep_groups, sweep, windows, attempts)


def load_kernels(methods: list[MethodName], predict_ms: float = 0.0) -> None:
    """Before the workers are forked, so that none of them compiles or loads anything."""

    def warm_up(method: MethodName) -> None:
        MotionEstimator(None, 1, MotionSettings(method=method, predict_ms=predict_ms)).warm_up()

    on_each(warm_up, methods or ["blend"], "Compiling", jobs=1)


def _sweep(fractions: list[Fraction], methods: list[MethodName], jobs: int | None) -> Sweep:
    tasks = list(product(fractions, methods))
    sums_mm2 = on_each(lambda task: squared_errors_mm2(*task), tasks, "Sweeping windows", jobs)
    frames = sum(len(fraction.treatment.time_s) for fraction in fractions)
    rms_mm = np.sqrt(np.reshape(sums_mm2, (len(fractions), len(methods), -1)).sum(axis=0) / frames)
    return {
        method: dict(zip(WINDOWS_FRAMES, errors, strict=True))
        for method, errors in zip(methods, rms_mm.tolist(), strict=True)
    }
