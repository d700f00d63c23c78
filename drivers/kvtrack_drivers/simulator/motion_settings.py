"""How the simulated target moves. Vectors are (lr, si, ap) in room axes."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from kvtrack.settings import LocalPath, Number, Settings

MAX_TIME_S = 1e6

Component = Annotated[Number, Field(ge=-200, le=200)]
Offset = tuple[Component, Component, Component]
Moment = Annotated[Number, Field(ge=0, le=MAX_TIME_S)]
Span = Annotated[Number, Field(gt=0, le=MAX_TIME_S)]

NO_OFFSET = (0.0, 0.0, 0.0)


class Static(Settings):
    kind: Literal["static"] = "static"


class Sinusoid(Settings):
    """amplitude · sin(2π t / period)"""

    kind: Literal["sinusoid"] = "sinusoid"
    amplitude_mm: Offset = (0.0, 10.0, 0.0)
    amplitude_deg: Offset = NO_OFFSET
    period_s: Span = 4.0


class _Breaths(Settings):
    inhale_mm: Offset = (1.5, -10.0, 4.0)
    """From exhale to a usual inhale."""
    inhale_deg: Offset = NO_OFFSET
    period_s: Span = 4.0
    irregularity: Annotated[Number, Field(ge=0, le=0.3)] = 0.15
    """The relative standard deviation of a breath's depth and rate."""
    hysteresis_deg: Annotated[Number, Field(ge=-90, le=90)] = 20.0
    """How far LR and AP lag behind SI in the cycle."""
    drift_mm: Annotated[Number, Field(ge=0, le=20)] = 0.7
    """The standard deviation of the baseline over many minutes, on each axis."""


class Breathing(_Breaths):
    """Free breathing, with exhale at the planned position."""

    kind: Literal["breathing"] = "breathing"


class BreathHold(_Breaths):
    """Free breathing and deep-inspiration holds in turn. The planned position is that of a hold."""

    kind: Literal["breath-hold"] = "breath-hold"
    free_s: Span = 12.0
    hold_s: Span = 25.0
    repeatability_mm: Annotated[Number, Field(ge=0, le=20)] = 0.8
    """The standard deviation of a hold's level along the direction of breathing."""


class Prostate(Settings):
    """A drift that levels off, a slight wander, and one passing excursion if `excursion_at_s` is given."""

    kind: Literal["prostate"] = "prostate"
    drift_mm: Offset = (0.3, -1.2, -1.5)
    drift_s: Span = 240.0
    excursion_at_s: Moment | None = None
    excursion_s: Span = 15.0
    excursion_mm: Offset = (0.5, 5.0, 6.0)


class TraceFile(Settings):
    """A robot or HexaMotion file. The platform rests at the first point until `start_s`, and at the last afterwards."""

    kind: Literal["trace"] = "trace"
    path: LocalPath
    start_s: Annotated[Number, Field(ge=-MAX_TIME_S, le=MAX_TIME_S)] = 0.0


def kind_alone(value: Any) -> Any:
    """Lets `breathing` stand for `{kind: breathing}`."""
    return {"kind": value} if isinstance(value, str) else value


TargetMotion = Annotated[
    Static | Sinusoid | Breathing | BreathHold | Prostate | TraceFile,
    Field(discriminator="kind"),
    BeforeValidator(kind_alone),
]
