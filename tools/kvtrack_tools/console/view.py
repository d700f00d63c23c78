"""A service's status as the page shows it. Every vector here is in the patient's own directions."""

from collections.abc import Sequence
from typing import Any

from kvtrack.geometry import to_couch_axes
from kvtrack.plan import PATIENT_SIGNS, PatientPosition
from kvtrack.tables import AXES
from kvtrack_tools.console.wording import causes, shift_withheld, tracker_words

SIGNAL_LIVE_S = 0.5
_MEASURED = ("position_mm", "predicted_mm", "rotation_deg", "error95_mm", "interval95_mm")


def view(status: dict[str, Any]) -> dict[str, Any]:
    fraction, interrupted = status["fraction"], status["interrupted"]
    record = (fraction or interrupted or {"record": ""})["record"]
    # Between one plan and the next, the last message sent can still be about the patient before.
    permitted = fraction and status["beam"] == "permitted"
    signal = fraction and fraction["breathing"]
    return {
        **{name: status[name] for name in ("mode", "simulated", "state", "latency_ms", "budget_ms")},
        **{name: status[name] for name in ("portal", "image_wanted")},
        "record": record,
        "subject": f"interrupted {record}" if interrupted else record,  # traces and dialogs last while this does
        "beam": ("grace" if status["in_grace"] else "permitted") if permitted else "held",
        "causes": causes(status),
        "tracker": fraction and tracker_words(status),
        **_target(status),
        "breathing": signal["value"] if signal and signal["age_s"] < SIGNAL_LIVE_S else None,
        "worst": fraction and _worst(status, fraction["gate"]),
        "fraction": fraction and _fraction(status, fraction),
        "interrupted": interrupted and _with_couch(interrupted, 0.0),
    }


def for_patient(vector: Sequence[float] | None, lying: PatientPosition, couch_deg: float) -> list[float] | None:
    """A vector in room axes as left, superior and anterior."""
    if vector is None:
        return None
    x, y, z = vector
    return [part * sign for part, sign in zip(to_couch_axes((x, y, z), couch_deg), PATIENT_SIGNS[lying], strict=True)]


def _target(status: dict[str, Any]) -> dict[str, Any]:
    """Nothing unless the service vouches for it."""
    fraction = status["fraction"]
    if not fraction or status["state"] != "tracking":
        return dict.fromkeys(_MEASURED)
    shown = {name: status[name] for name in _MEASURED}  # the intervals are along the couch's axes already
    if fraction["gate"]["judge"] != "predicted":
        shown["predicted_mm"] = None
    for name in ("position_mm", "predicted_mm", "rotation_deg"):
        shown[name] = for_patient(shown[name], fraction["patient_position"], status["couch_deg"])
    return shown


def _worst(status: dict[str, Any], gate: dict[str, Any]) -> dict[str, Any]:
    """How far a 95% interval may reach along one axis with the beam on, and the terms of that sum."""
    limit = "outer limit" if status["in_grace"] else "tolerance"
    limits = gate["outer_limit_mm" if status["in_grace"] else "tolerance_mm"]
    limit_mm = max(abs(end) for axis in AXES for end in limits[axis])
    sums = [{limit: limit_mm, "margin": gate["margin_mm"]}]
    if (gate["max_error95_mm"] or gate["margin_mm"]) < gate["margin_mm"]:
        sums = [{limit: limit_mm, "error95 limit": gate["max_error95_mm"]}]
    if gate["judge"] == "predicted" and status["beam"] == "permitted":  # the target itself may still be outside
        axes = zip(to_couch_axes(status["position_mm"], status["couch_deg"]), status["interval95_mm"], strict=True)
        sums += [{"measured": abs(mm), "interval": reach_mm} for mm, reach_mm in axes]
    terms = max(sums, key=lambda terms: sum(terms.values()))
    return {"total_mm": sum(terms.values()), "terms_mm": terms}


def _fraction(status: dict[str, Any], fraction: dict[str, Any]) -> dict[str, Any]:
    shift, couch_deg = fraction["suggested_shift"], status["couch_deg"]
    suggested = shift and shift | {"shift_mm": for_patient(shift["shift_mm"], fraction["patient_position"], couch_deg)}
    return _with_couch(fraction, couch_deg) | {"suggested_shift": suggested, "shift_withheld": shift_withheld(status)}


def _with_couch(fraction: dict[str, Any], couch_deg: float) -> dict[str, Any]:
    shifted_mm = for_patient(fraction["couch_shifted_mm"], fraction["patient_position"], couch_deg)
    return fraction | {"couch_shifted_mm": shifted_mm}
