"""The `motion` section of a site file. Imports no Numba."""

from typing import Annotated, Literal

from pydantic import Field

from kvtrack.settings import Number, Settings


class MotionSettings(Settings):
    method: Literal["blend", "g-pdf", "kalman", "idc", "a-pdf"] = "blend"
    predict_ms: Annotated[Number, Field(ge=0, le=1000)] = 0.0
