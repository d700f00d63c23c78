"""Runs the window sweep and then the comparison, on every core."""

from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from typing import TypeVar

import numpy as np
from rich.console import Console
from rich.progress import Progress

from kvtrack.motion.estimator import MotionEstimator
from kvtrack.motion.settings import PUBLISHED_WINDOW_FRAMES, MethodName, MotionSettings
from kvtrack_tools.study.attempt import Attempt, attempt, squared_errors_mm2
from kvtrack_tools.study.fraction import Fraction, Timing
from kvtrack_tools.study.published import PUBLISHED_METHODS, WINDOWS_FRAMES

Choice = TypeVar("Choice")
Outcome = TypeVar("Outcome")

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
    fractions: list[Fraction], timing: Timing, methods: list[MethodName], sweep_groups: list[str], jobs: int
) -> Study:
    """Each published method gets the window that does best on `sweep_groups`, or with none the paper's."""
    swept = [fraction for fraction in fractions if fraction.group in sweep_groups]
    windowed = [method for method in methods if method in PUBLISHED_METHODS]
    # Forked after compiling, so that no worker imports or loads anything. A fork is safe as the bar has no thread.
    pool = ProcessPoolExecutor(min(jobs, len(fractions) * len(methods)), get_context("fork"))
    with Progress(console=Console(stderr=True), auto_refresh=False) as progress:
        for method in progress.track(methods, description="Compiling"):
            MotionEstimator(None, 1, MotionSettings(method=method)).warm_up()
        try:
            sweep = _sweep(pool, progress, swept, windowed) if swept and windowed else {}
            windows = {method: PUBLISHED_WINDOW_FRAMES[method] for method in windowed}
            windows |= {method: min(errors, key=errors.__getitem__) for method, errors in sweep.items()}
            settings = [MotionSettings(method=method, window_frames=windows.get(method)) for method in methods]
            made = _on_each(pool, progress, "Comparing methods", attempt, fractions, settings)
        finally:
            pool.shutdown(cancel_futures=True)
    return Study(fractions, timing, sweep_groups, sweep, windows, dict(zip(methods, made, strict=True)))


def _sweep(pool: Executor, progress: Progress, fractions: list[Fraction], methods: list[MethodName]) -> Sweep:
    sums_mm2 = _on_each(pool, progress, "Sweeping windows", squared_errors_mm2, fractions, methods)
    rms_mm = np.sqrt(np.sum(sums_mm2, axis=1) / sum(len(fraction.treatment.time_s) for fraction in fractions))
    return {
        method: dict(zip(WINDOWS_FRAMES, errors, strict=True))
        for method, errors in zip(methods, rms_mm.tolist(), strict=True)
    }


def _on_each(
    pool: Executor,
    progress: Progress,
    title: str,
    work: Callable[[Fraction, Choice], Outcome],
    fractions: list[Fraction],
    choices: list[Choice],
) -> list[list[Outcome]]:
    """For each choice, the work's outcome on every fraction."""
    bar = progress.add_task(title, total=sum(fraction.frames for fraction in fractions) * len(choices))
    futures = [[pool.submit(work, fraction, choice) for fraction in fractions] for choice in choices]
    for row in futures:
        for fraction, future in zip(fractions, row, strict=True):
            future.result()
            progress.update(bar, advance=fraction.frames, refresh=True)
    return [[future.result() for future in row] for row in futures]
