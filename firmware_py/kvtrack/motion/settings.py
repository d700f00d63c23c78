"""The `motion` section of a site file. Imports no Numba."""

from typing import Annotated, Literal

from pydantic import Field

from kvtrack.settings import Number, Settings, Whole

MethodName = Literal["blend", "g-pdf", "kalman", "idc", "a-pdf"]

PUBLISHED_WINDOW_FRAMES: dict[MethodName, int] = {"idc": 500, "g-pdf": 600, "a-pdf": 700, "kalman": 300}
"""Table 1 of Montanaro et al."""


class MotionSettings(Settings):
    method: MethodName = "blend"
    window_frames: Annotated[Whole, Field(ge=20, le=5000)] | None = None
    """How many recent frames a published method is fitted on; by default the paper's. `blend` has no window."""
    predict_ms: Annotated[Number, Field(ge=0, le=1000)] = 0.0
