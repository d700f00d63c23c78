"""The `motion` section of a site file. Imports no Numba."""

from typing import Annotated

from pydantic import AfterValidator, Field

from kvtrack.settings import Number, Settings, Whole

ENTRY_POINTS = "kvtrack.methods"
PUBLISHED_WINDOW_FRAMES = {"g-pdf": 600, "kalman": 300, "idc": 500, "a-pdf": 700}
"""Table 1 of Montanaro et al."""
BUILT_IN_METHODS = ("blend", *PUBLISHED_WINDOW_FRAMES)


def _installed(name: str) -> str:
    if name.lower() in BUILT_IN_METHODS:
        return name.lower()
    from importlib.metadata import entry_points

    if name not in (others := entry_points(group=ENTRY_POINTS).names):
        known = ", ".join([*BUILT_IN_METHODS, *sorted(others)])
        raise ValueError(f"expected one of {known}; for another method, install the package that provides it")
    return name


MethodName = Annotated[str, AfterValidator(_installed)]


class MotionSettings(Settings):
    method: MethodName = "blend"
    window_frames: Annotated[Whole, Field(ge=20, le=5000)] | None = None
    """How many recent frames a published method is fitted on; by default the paper's. `blend` has no window."""
    predict_ms: Annotated[Number, Field(ge=0, le=1000)] = 0.0


class StoredMotionSettings(MotionSettings):
    """As kept with results, which must open wherever they are taken."""

    method: str = "blend"
    """Need not be installed here."""
