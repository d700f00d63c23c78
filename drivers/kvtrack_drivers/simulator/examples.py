"""Ready-made scenes, written as the keys of a scene file."""

from typing import Any, NamedTuple

from kvtrack.plan import Marker, Plan
from kvtrack_drivers.simulator.settings import three_seeds


class Example(NamedTuple):
    keys: dict[str, Any]
    plan: Plan


def _gated(plan: Plan, tolerance_mm: float | dict[str, Any]) -> Plan:
    return Plan.model_validate({"markers": plan.markers, "gate": {"tolerance_mm": tolerance_mm, "resume": "automatic"}})


_COILS = Plan(
    markers=[
        Marker(position_mm=at, shape="coil", diameter_mm=0.75, length_mm=5.0)
        for at in [(9.0, 15.0, -6.0), (-13.0, 0.0, -4.0), (4.0, -15.0, 10.0)]
    ]
)
_BALL = Plan(markers=[Marker(position_mm=(0.0, 0.0, 0.0), shape="sphere", diameter_mm=4.0)])
_ONE_TURN = {"arcs": [{"speed_deg_s": 6.0, "duration_s": 60.0}]}
_PATIENT = _ONE_TURN | {"plan_error_mm": 0.3, "setup_error_mm": [0.8, -0.6, 0.5]}

EXAMPLES = {
    "prostate": Example(
        _PATIENT | {"body": "pelvis", "motion": {"kind": "prostate", "excursion_at_s": 35.0}}, three_seeds()
    ),
    "liver": Example(_PATIENT | {"body": "abdomen", "clips": 3, "motion": "breathing"}, _gated(three_seeds(), 5)),
    "lung": Example(
        _PATIENT | {"body": "thorax", "motion": {"kind": "breathing", "inhale_mm": [-2, -14, 5], "hysteresis_deg": 35}},
        _gated(_COILS, 5),
    ),
    "breath-hold": Example(_PATIENT | {"body": "abdomen", "motion": "breath-hold"}, _gated(three_seeds(), 4)),
    "ball": Example(
        {"body": "air", "motion": "static", "flex_mm": 0.8, "arcs": [{"speed_deg_s": 6.0}, {"speed_deg_s": -6.0}]},
        _BALL,
    ),
}
