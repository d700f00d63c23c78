"""The gate as a plan or site file writes it, in the patient's own directions: + is left, superior and anterior."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from kvtrack.settings import Number, Settings

MAX_LIMIT = 100


def _both_ways(limit: Any) -> Any:
    if isinstance(limit, list | tuple):
        return limit
    if isinstance(limit, bool) or not isinstance(limit, int | float) or not 0 < limit <= MAX_LIMIT:
        raise ValueError(f"expected a number above 0 and up to {MAX_LIMIT}, or [lowest, highest]")
    return -limit, limit


Range = Annotated[
    tuple[Annotated[Number, Field(ge=-MAX_LIMIT, lt=0)], Annotated[Number, Field(gt=0, le=MAX_LIMIT)]],
    BeforeValidator(_both_ways),
]


class Limits(Settings):
    """Lowest and highest value on each axis. One number stands for both ways, or for all three axes."""

    lr: Range
    si: Range
    ap: Range

    @model_validator(mode="before")
    @classmethod
    def _all_axes(cls, limit: Any) -> Any:
        if isinstance(limit, list):
            raise ValueError("name the axes, as in {lr: 3, si: [-2, 5], ap: 3}")
        return limit if isinstance(limit, dict | cls) else dict.fromkeys(("lr", "si", "ap"), _both_ways(limit))

    @property
    def ranges(self) -> tuple[Range, Range, Range]:
        return self.lr, self.si, self.ap


class GateSettings(Settings):
    tolerance_mm: Limits = Field(default_factory=lambda: Limits.model_validate(3))
    rotation_deg: Limits | None = None
    margin_mm: Annotated[Number, Field(ge=0, le=MAX_LIMIT)] = 2.0
    """On each axis, the position's 95% interval may reach this far beyond the tolerance."""
    max_error95_mm: Annotated[Number, Field(gt=0, le=MAX_LIMIT)] | None = None
    judge: Literal["measured", "predicted"] = "measured"
    grace_s: Annotated[Number, Field(ge=0, le=60)] = 0.0
    outer_limit_mm: Limits | None = None
    resume: Literal["manual", "automatic"] = "manual"

    @model_validator(mode="after")
    def _grace_is_bounded(self) -> Self:
        if self.grace_s and self.outer_limit_mm is None:
            raise ValueError("grace_s needs outer_limit_mm, the displacement that holds the beam at once")
        if self.outer_limit_mm is not None:
            pairs = zip(self.tolerance_mm.ranges, self.outer_limit_mm.ranges, strict=True)
            if any(outer[0] > inner[0] or outer[1] < inner[1] for inner, outer in pairs):
                raise ValueError("outer_limit_mm lies inside tolerance_mm")
        return self
