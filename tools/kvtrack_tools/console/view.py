"""A service's status as the page shows it. Every vector here is in the patient's own directions."""

from collections.abc import Sequence
from typing import Any

from kvtrack.plan import PATIENT_SIGNS, PatientPosition
from kvtrack.tables import AXES

# With no plan nothing else matters, and frames usually stop because of something else.
_FAULT_RANK = {"no_plan": -1, "frames_stopped": 1}


def view(status: dict[str, Any]) -> dict[str, Any]:
    fraction, interrupted = status["fraction"], status["interrupted"]
    record = (fraction or interrupted or {"record": ""})["record"]
    # Between one plan and the next, the last message sent can still be about the patient before.
    permitted = fraction and status["beam"] == "permitted"
    causes = sorted(
        zip(status["faults"] or [status["hold"]], status["advice"], strict=False),
        key=lambda cause: _FAULT_RANK.get(cause[0], 0),
    )
    return {
        **{name: status[name] for name in ("mode", "simulated", "state", "latency_ms", "budget_ms")},
        "record": record,
        "subject": f"interrupted {record}" if interrupted else record,  # traces and dialogs last while this does
        "beam": ("grace" if status["in_grace"] else "permitted") if permitted else "held",
        "causes": [{"name": name, **advice} for name, advice in causes],
        **_target(status),
        "fraction": fraction and _fraction(fraction),
        "interrupted": interrupted and _with_couch(interrupted),
    }


def _target(status: dict[str, Any]) -> dict[str, Any]:
    """Nothing unless the service vouches for it."""
    fraction = status["fraction"]
    if not fraction or status["state"] != "tracking":
        return dict.fromkeys(("position_mm", "predicted_mm", "rotation_deg", "error95_mm", "worst"))
    lying, gate = fraction["patient_position"], fraction["gate"]
    return {
        "position_mm": _for_patient(status["position_mm"], lying),
        "predicted_mm": _for_patient(status["predicted_mm"], lying) if gate["judge"] == "predicted" else None,
        "rotation_deg": _for_patient(status["rotation_deg"], lying),
        "error95_mm": status["error95_mm"],
        "worst": _worst(status, gate),
    }


def _worst(status: dict[str, Any], gate: dict[str, Any]) -> dict[str, Any] | None:
    """The furthest that the target could truly be along one axis with the beam on: the widest limit, plus error95."""
    if status["error95_mm"] is None:
        return None
    basis = "outer limit" if status["in_grace"] else "tolerance"
    limits = gate["outer_limit_mm" if status["in_grace"] else "tolerance_mm"]
    limit_mm = max(abs(end) for axis in AXES for end in limits[axis])
    # A gate that judges the prediction can permit the beam while the target is still outside it.
    if status["beam"] == "permitted" and (measured_mm := max(map(abs, status["position_mm"]))) > limit_mm:
        basis, limit_mm = "measured", measured_mm
    error95_mm = min(status["error95_mm"], gate["max_error95_mm"] or status["error95_mm"])  # any more holds the beam
    return {"total_mm": limit_mm + error95_mm, "basis": basis, "limit_mm": limit_mm, "error95_mm": error95_mm}


def _fraction(fraction: dict[str, Any]) -> dict[str, Any]:
    shift = fraction["suggested_shift"]
    suggested = shift and shift | {"shift_mm": _for_patient(shift["shift_mm"], fraction["patient_position"])}
    return _with_couch(fraction) | {"suggested_shift": suggested}


def _with_couch(fraction: dict[str, Any]) -> dict[str, Any]:
    return fraction | {"couch_shifted_mm": _for_patient(fraction["couch_shifted_mm"], fraction["patient_position"])}


def _for_patient(vector: Sequence[float] | None, lying: PatientPosition) -> list[float] | None:
    return None if vector is None else [part * sign for part, sign in zip(vector, PATIENT_SIGNS[lying], strict=True)]
