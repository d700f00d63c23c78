"""What the page says is wrong: the service's own advice, put in order and set against what the last frame showed."""

from typing import Any

from kvtrack.safety.fault_table import ANOTHER_VIEW, for_this_room

# With no plan nothing else matters, and frames usually stop because of something else.
_FAULT_RANK = {"no_plan": -1, "frames_stopped": 1}
_MARKER_FAULTS = ("low_score", "too_few_markers", "spacing_off_plan", "implausible_jump", "ghost_image")
_KV_HAS_STARTED = {"name": "frames_started", "cause": "kV frames have just started.", "action": "Keep kV on."}

_TRACKER_STATES = {"searching": "Searching", "learning": "Learning", "tracking": "Tracking", "lost": "Paused"}
_TRACKER_FAULTS = {
    "frames_stopped": "Waiting for kV",
    "frames_too_slow": "kV too slow",
    "couch_rotated": "Couch off plan",
    "couch_mismatch": "Shift in doubt",
    "couch_unconfirmed": "Confirming shift",
    "views_disagree": "Views disagree",
    "breathing_lost": "Signal lost",
    "breathing_mismatch": "Signal in doubt",
}
"""The service withdraws the position for these as it does for lost markers, but the markers may be in plain sight."""


def causes(status: dict[str, Any]) -> list[dict[str, str]]:
    named = zip(status["faults"] or [status["hold"]], status["advice"], strict=False)
    told = {name: {"name": name, **advice} for name, advice in named}
    if "frames_stopped" in told and _kv_is_on(status):
        del told["frames_stopped"]
        if not told:
            return [_KV_HAS_STARTED]
    if missing := _missing_markers(status):
        for name in told.keys() & {"low_score", "too_few_markers"}:
            told[name]["cause"] = missing
        if "rotation" in told and status["rotation_deg"] is None:
            told["rotation"]["cause"] = f"{missing} Rotation cannot be measured."
    return sorted(told.values(), key=lambda cause: _FAULT_RANK.get(cause["name"], 0))


def tracker_words(status: dict[str, Any]) -> str:
    names = [cause["name"] for cause in causes(status)]
    if status["couch_entry_in_doubt"]:
        return "Check the couch"
    if status["state"] == "lost" and "frames_stopped" not in names and set(names) & set(_MARKER_FAULTS):
        return "Marker missing" if _missing_markers(status) else "Target lost"
    return next((words for name, words in _TRACKER_FAULTS.items() if name in names), _TRACKER_STATES[status["state"]])


def shift_withheld(status: dict[str, Any]) -> str:
    """Why no couch shift is suggested, if none is."""
    if arc_deg := status["fraction"]["arc_needed_deg"]:
        return f"None until depth is known. {for_this_room(ANOTHER_VIEW, arc_deg, status['pair_possible'])}"
    return "None until the target has been tracked at rest, or through a few breaths."


def _kv_is_on(status: dict[str, Any]) -> bool:
    """A silence stays a fault until the second good frame."""
    return bool(status["source"] == "kv" and status["latency_ms"] is not None)


def _missing_markers(status: dict[str, Any]) -> str:
    """Only while others are found: if none is, or the couch entry may be wrong, no one marker is to blame."""
    fraction = status["fraction"]
    if status["couch_entry_in_doubt"]:
        return ""
    if not fraction or not 0 < len(fraction["unseen"]) < len(fraction["scores"]) - len(fraction["excluded"]):
        return ""
    *others, last = map(str, fraction["unseen"])
    return f"Markers {', '.join(others)} and {last} are not found." if others else f"Marker {last} is not found."
