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
_CBCT = {"speed_deg_s": 6.0, "rate_hz": 5.0, "duration_s": 35.0, "pause_s": 10.0}
_TRUEBEAM = _PATIENT | {"machine": "varian-truebeam", "columns": 512, "rows": 512}
_TRIGGERED = {"arcs": [_CBCT, {"speed_deg_s": -3.0, "kv_interval_s": 3.0, "mv_on": True}]}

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
    "portal": Example(
        _TRUEBEAM
        | {
            "arcs": [_CBCT, {"speed_deg_s": -2.0, "rate_hz": 5.0, "portal_hz": 4.0, "duration_s": 30.0}],
            "faults": [{"kind": "slide", "at_s": 60.0}],
        },
        three_seeds(),
    ),
    "triggered": Example(
        _TRUEBEAM | _TRIGGERED | {"motion": {"kind": "prostate", "excursion_at_s": 75.0}}, three_seeds()
    ),
    "breathing-signal": Example(
        _TRUEBEAM | _TRIGGERED | {"body": "abdomen", "motion": "breathing", "breathing_signal": {}},
        _gated(three_seeds(), 5),
    ),
    "ball": Example(
        {"body": "air", "motion": "static", "flex_mm": 0.8, "portal": {"gap_mm": 400.0}}
        | {"arcs": [{"speed_deg_s": 6.0}, {"speed_deg_s": -6.0}]},
        _BALL,
    ),
}
