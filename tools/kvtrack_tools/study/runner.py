"""Runs the window sweep and then the comparison, on every core."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context

import numpy as np
from rich.console import Console
from rich.progress import Progress

from kvtrack.motion.estimator import MotionEstimator
from kvtrack.motion.settings import PUBLISHED_WINDOW_FRAMES, MethodName, MotionSettings
from kvtrack_tools.study.fraction import Attempt, Fraction, Timing, attempt
from kvtrack_tools.study.published import PUBLISHED_METHODS, WINDOWS_FRAMES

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
    # Spawned, since a fork would copy the progress bar's thread in whatever state it is in.
    pool = ProcessPoolExecutor(jobs, get_context("spawn"))
    with Progress(console=Console(stderr=True)) as progress:
        for method in progress.track(methods, description="Compiling"):
            MotionEstimator(None, 1, MotionSettings(method=method)).warm_up()  # once, for every worker to load
        try:
            sweep = _sweep(pool, progress, swept, windowed) if swept and windowed else {}
            windows = {method: PUBLISHED_WINDOW_FRAMES[method] for method in windowed}
            windows |= {method: min(errors, key=errors.__getitem__) for method, errors in sweep.items()}
            settings = [MotionSettings(method=method, window_frames=windows.get(method)) for method in methods]
            made = _attempts(pool, progress, "Comparing methods", fractions, settings)
            attempts = dict(zip(methods, made, strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
    return Study(fractions, timing, sweep_groups, sweep, windows, attempts)


def _sweep(pool: Executor, progress: Progress, fractions: list[Fraction], methods: list[MethodName]) -> Sweep:
    trials = [(method, window) for method in methods for window in WINDOWS_FRAMES]
    settings = [MotionSettings(method=method, window_frames=window) for method, window in trials]
    sweep: Sweep = {method: {} for method in methods}
    made = _attempts(pool, progress, "Sweeping windows", fractions, settings)
    for (method, window), attempts in zip(trials, made, strict=True):
        sweep[method][window] = math.sqrt(np.mean(np.concatenate([one.distances_mm for one in attempts]) ** 2))
    return sweep


def _attempts(
    pool: Executor, progress: Progress, title: str, fractions: list[Fraction], settings: list[MotionSettings]
) -> Iterator[list[Attempt]]:
    """For each of the settings in turn, its attempt at every fraction."""
    frames = [len(fraction.cbct.time_s) + len(fraction.treatment.time_s) for fraction in fractions]
    bar = progress.add_task(title, total=sum(frames) * len(settings))
    results = pool.map(attempt, fractions * len(settings), [one for one in settings for _ in fractions])
    for _ in settings:
        attempts = []
        for count in frames:
            attempts.append(next(results))
            progress.advance(bar, count)
        yield attempts
