"""Updates as the service words them, for tests that need no service."""

import time

from kvtrack.safety.gate_settings import GateSettings

LABEL = "<b>Doe</b>, Jane 4711"


def update(record="first", lying="HFS", gate=None, **changes):
    now_s = time.monotonic()
    fraction = {
        "record": record,
        "label": LABEL,
        "patient_position": lying,
        "gate": GateSettings.model_validate(gate or {}).model_dump(),
        "arc_needed_deg": 0.0,
        "scores": [0.9, 0.9, 0.8],
        "unseen": [],
        "excluded": [],
        "breathing": None,
        "couch_shifted_mm": [1.0, 2.0, 3.0],
        "suggested_shift": {"shift_mm": [-1.0, -2.0, 0.5], "vrt_cm": 0.05, "lng_cm": -0.2, "lat_cm": -0.1},
    }
    return {
        "mode": "phantom",
        "simulated": True,
        "portal": False,
        "pair_possible": False,
        "couch_entry_in_doubt": False,
        "source": "kv",
        "image_wanted": False,
        "sent_s": now_s,
        "clock_s": now_s,
        "beam": "permitted",
        "state": "tracking",
        "faults": [],
        "hold": "none",
        "in_grace": False,
        "position_mm": [1.0, 2.0, -0.5],
        "error95_mm": 1.25,
        "interval95_mm": [1.0, 0.25, 0.5],
        "rotation_deg": [1.0, 2.0, 3.0],
        "predicted_mm": None,
        "couch_deg": 0.0,
        "advice": [],
        "latency_ms": 1.0,
        "budget_ms": 50.0,
        "fraction": fraction if record else None,
        "interrupted": None,
    } | changes
