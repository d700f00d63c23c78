"""Work on many inputs, on every core, with a progress bar."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import track

Input = TypeVar("Input")
Outcome = TypeVar("Outcome")

_task: tuple[Callable[[Any], Any], Sequence[Any]]
"""Set in each worker."""


def on_each(work: Callable[[Input], Outcome], inputs: Sequence[Input], title: str, jobs: int | None) -> list[Outcome]:
    """The outcomes, in order. `jobs` is the number of processes; None for one a core.

    The workers are forked, so they share the kernels that are already loaded, and only the outcomes are pickled.
    """
    jobs = min(jobs or len(os.sched_getaffinity(0)), len(inputs))
    # A fork is safe because this bar has no thread.
    bar: dict[str, Any] = {"console": Console(stderr=True), "auto_refresh": False, "total": len(inputs)}
    bar["disable"] = not inputs
    if jobs <= 1:
        return list(track(map(work, inputs), title, **bar))
    pool = ProcessPoolExecutor(jobs, get_context("fork"), _take, ((work, inputs),))
    try:
        return list(track(pool.map(_do, range(len(inputs))), title, **bar))
    finally:
        pool.shutdown(cancel_futures=True)


def _take(task: tuple[Callable[[Any], Any], Sequence[Any]]) -> None:
    global _task
    _task = task


def _do(index: int) -> Any:
    work, inputs = _task
    return work(inputs[index])
