"""What a QA test finds: figures with their limits, and from those alone the verdict."""

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from kvtrack.geometry import Floats
from kvtrack_tools.reports.timeline import Timeline

Bound = Literal["under", "within ±", "at least", "at most"]
YES_OR_NO = "yes or no"
_COMPARE = {
    "under": operator.lt,
    "within ±": lambda value, limit: abs(value) < limit,
    "at least": operator.ge,
    "at most": operator.le,
}


class Check(NamedTuple):
    name: str
    values: tuple[float | None, ...]
    """One, or one for each axis. NaN could not be measured, and fails; None is not judged."""
    bound: Bound
    limit: float
    unit: str
    advice: str
    """Shown if it fails."""

    def holds(self, value: float | None) -> bool:
        return value is None or bool(_COMPARE[self.bound](value, self.limit))

    @property
    def passed(self) -> bool:
        return all(map(self.holds, self.values))

    @property
    def verdict(self) -> str:
        return "FAIL" if not self.passed else "none" if all(value is None for value in self.values) else "pass"

    def excused(self) -> "Check":
        """What fails is not judged, because a fault that another check names has spoiled it."""
        return self._replace(values=tuple(value if self.holds(value) else None for value in self.values))

    @property
    def tolerance(self) -> str:
        if self.unit == YES_OR_NO:
            return "must be yes"
        return f"{self.bound} {self.limit:g} {self.unit}".replace("± ", "±").strip()

    def shown(self, value: float | None) -> str:
        if value is None:
            return "not judged"
        if math.isnan(value):
            return "no data"
        if self.unit == YES_OR_NO:
            return "yes" if value else "no"
        return f"{value:z.{2 if self.unit in ('mm', '×') else 1 if self.unit in ('s', '%', 'ms') else 0}f}"


def check(
    name: str, measured: float | Iterable[float | None], wanted: tuple[Bound, float, str], advice: str = ""
) -> Check:
    values = measured if isinstance(measured, Iterable) else [measured]
    return Check(name, tuple(None if value is None else float(value) for value in values), *wanted, advice)


def confirm(name: str, holds: bool | Iterable[bool | None], advice: str) -> Check:
    return check(name, holds, ("at least", 1, YES_OR_NO), advice)


class Curves(NamedTuple):
    """What to plot: (frames, 3) each. NaN where there is nothing to show."""

    x: Floats
    measured_mm: Floats
    true_mm: Floats
    x_label: str = "Time since the run began (s)"
    true_label: str = "phantom"


@dataclass
class Findings:
    test: str
    timelines: list[Timeline]
    sections: dict[str, list[Check]] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)
    """Inputs, and figures that have no limit."""
    notes: list[str] = field(default_factory=list)
    """What the test does not show."""
    curves: Curves | None = None

    @property
    def failures(self) -> list[Check]:
        return [check for checks in self.sections.values() for check in checks if not check.passed]

    @property
    def passed(self) -> bool:
        return bool(self.sections) and not self.failures

    @property
    def simulated(self) -> bool:
        return any(timeline.simulated for timeline in self.timelines)


def mean_or_nan(values: Floats) -> Floats:
    return np.asarray(values.mean(axis=0)) if len(values) else np.full(values.shape[1:], np.nan)
