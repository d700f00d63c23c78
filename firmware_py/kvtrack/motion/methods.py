"""Other ways from a ray to a position: the published methods, and a user's own."""

import math
import reprlib
import traceback
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Protocol

from kvtrack.errors import InputError
from kvtrack.geometry import Vector
from kvtrack.motion.ray import Ray
from kvtrack.motion.settings import ENTRY_POINTS, PUBLISHED_WINDOW_FRAMES, MotionSettings

_PUBLISHED = {
    "g-pdf": ("g_pdf", "GaussianPdf"),
    "kalman": ("kalman", "PhaseKalman"),
    "idc": ("idc", "InterdimensionalCorrelation"),
    "a-pdf": ("a_pdf", "ArbitraryPdf"),
}
_CALLS = ("locate", "refit", "shift")


class DepthMethod(Protocol):
    """One fraction's. `blend` runs beside it, and says how far off its positions may be."""

    def locate(self, ray: Ray) -> Vector:
        """The target's displacement from the plan in room axes, for each kV frame that is believed."""

    def refit(self) -> None:
        """Work that can wait until the position has been sent."""

    def shift(self, shift_mm: Vector) -> None:
        """The couch has moved the patient by this much."""


class OwnMethod:
    """A user's method. Whatever goes wrong in it is an `InputError` that names it."""

    def __init__(self, given: Any, name: str = "") -> None:
        """`given` is an object, or a class or function that makes one."""
        self._name = f"the method {name or getattr(given, '__name__', type(given).__name__)}"
        is_maker = isinstance(given, type) or (callable(given) and not hasattr(given, "locate"))
        self._method = self._call("calling it with no arguments", given) if is_maker else given
        if missing := [call for call in _CALLS if not callable(getattr(self._method, call, None))]:
            raise InputError(self._name, f"expected an object with {', '.join(missing)}")

    def locate(self, ray: Ray) -> Vector:
        answer = self._call("locate", self._method.locate, ray)
        try:
            x, y, z = map(float, answer)
        except (TypeError, ValueError):
            raise InputError(self._name, f"locate must return three numbers, not {reprlib.repr(answer)}") from None
        if not math.isfinite(x + y + z):
            raise InputError(self._name, f"locate must return three finite numbers, not ({x:g}, {y:g}, {z:g})")
        return x, y, z

    def refit(self) -> None:
        self._call("refit", self._method.refit)

    def shift(self, shift_mm: Vector) -> None:
        self._call("shift", self._method.shift, shift_mm)

    def _call(self, what: str, function: Callable[..., Any], *arguments: object) -> Any:
        """The error's own words are left out, since they may hold a path and this may be logged."""
        try:
            return function(*arguments)
        except Exception as error:
            inside = traceback.extract_tb(error.__traceback__)[1:]
            where = f" at line {inside[0].lineno} of {Path(inside[0].filename).name}" if inside else ""
            refusal = InputError(self._name, f"{what} raised {type(error).__name__}{where}")
            raise refusal.with_traceback(error.__traceback__) from error  # so that the service logs where


def depth_method(settings: MotionSettings) -> DepthMethod | None:
    """A new one; None for `blend`."""
    name = settings.method
    if name == "blend":
        return None
    if name not in _PUBLISHED:
        return OwnMethod(_plug_in(name), name)
    module, kind = _PUBLISHED[name]
    window_frames = settings.window_frames or PUBLISHED_WINDOW_FRAMES[name]
    method: DepthMethod = getattr(import_module(f"kvtrack.motion.published.{module}"), kind)(window_frames)
    return method


def _plug_in(name: str) -> Any:
    source, installed = f"the method {name}", entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        raise InputError(source, "is not installed; install the package that provides it, or choose another method")
    try:
        return installed[name].load()
    except Exception as error:  # importing a package may raise anything
        why = f"{type(error).__name__}: {error.strerror if isinstance(error, OSError) else error}"
        cause = f"its entry point {installed[name].value} cannot be loaded ({why}); mend and reinstall its package"
        raise InputError(source, cause) from error
