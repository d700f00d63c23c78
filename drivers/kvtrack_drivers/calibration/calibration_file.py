"""The file that `kvtrack calibrate` writes: the flex, the checks, and the settings that they were made with."""

from typing import Self

from kvtrack.settings import Number, Settings, Switch, Triple
from kvtrack_drivers.calibration.flex import Flex


class Check(Settings):
    name: str
    measured: Number
    limit: Number
    at_least: Switch = False

    @classmethod
    def of(cls, name: str, measured: float, limit: float, at_least: bool = False) -> Self:
        return cls(name=name, measured=round(float(measured), 3), limit=limit, at_least=at_least)

    @property
    def bound(self) -> str:
        return f"at {'least' if self.at_least else 'most'} {self.limit:g}"

    @property
    def passed(self) -> bool:
        return self.measured >= self.limit if self.at_least else self.measured <= self.limit


class Calibration(Settings):
    imager: dict[str, str]
    """A digest of each imager setting that was set, since a path may hold a patient's ID."""
    flex: Flex
    couch_mm: Triple | None = None
    """The couch's read-out with the ball at the isocentre."""
    flex_checks: list[Check]
    shift_checks: list[Check] = []  # noqa: RUF012

    def unfinished_because(self) -> str:
        for step, checks in (("flex", self.flex_checks), ("shift", self.shift_checks)):
            if not checks:
                return f"`kvtrack calibrate {step}` has not been run"
            if failed := [check.name for check in checks if not check.passed]:
                return f"`kvtrack calibrate {step}` did not pass ({failed[0]})"
        return ""
