"""A service's status in words, in the patient's own directions."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from kvtrack.couch import Angles, Readout
from kvtrack.errors import printable
from kvtrack.geometry import to_couch_axes
from kvtrack.plan import PATIENT_SIGNS, PatientPosition
from kvtrack.tables import AXIS_ENDS


def in_words(vector_mm: Sequence[float], position: PatientPosition, couch_deg: float = 0.0) -> str:
    """A vector in room axes as, for instance, "1.2 mm left, 0.3 mm inferior, 0.0 mm anterior"."""
    x, y, z = vector_mm
    parts = zip(to_couch_axes((x, y, z), couch_deg), PATIENT_SIGNS[position], AXIS_ENDS.values(), strict=True)
    return ", ".join(f"{abs(part):.1f} mm {words[part * sign < 0]}" for part, sign, words in parts)


def status_text(status: dict[str, Any]) -> str:
    return "\n".join(f"{name:<12}{text}" for name, text in _rows(status))


def _rows(status: dict[str, Any]) -> Iterator[tuple[str, str]]:
    warning = " - WARNING: the target is outside the gate, and the grace time is running" * status["in_grace"]
    yield "Beam", status["beam"].upper() + warning
    for name, advice in zip(status["faults"] or [status["hold"]], status["advice"], strict=False):
        yield "  because", f"{advice['cause']} ({name})"
        yield "  to clear", advice["action"]
    yield "State", status["state"]
    yield "Mode", status["mode"] + ", SIMULATED input" * status["simulated"]
    if interrupted := status["interrupted"]:
        yield "Interrupted", f"{printable(interrupted['label']) or 'no label'}, at {interrupted['stopped']}"
        yield "  couch", "had moved " + in_words(interrupted["couch_shifted_mm"], interrupted["patient_position"])
        yield "  to go on", "kvtrack ctl load-plan --interrupted"
    if status["fraction"]:
        yield from _fraction_rows(status, status["fraction"])


def _fraction_rows(status: dict[str, Any], fraction: dict[str, Any]) -> Iterator[tuple[str, str]]:
    lying, couch_deg = fraction["patient_position"], status["couch_deg"]
    yield "Plan", f"{printable(fraction['label']) or 'no label'} ({lying})"
    yield (
        "Markers",
        _scores(fraction, fraction["excluded"]) + " (when last imaged)" * ("frames_stopped" in status["faults"]),
    )
    if mv := fraction["mv"]:
        trouble = mv["trouble"]
        shown = f"{trouble['cause']} {trouble['action']}" if trouble else _scores(mv, fraction["excluded"])
        yield "  in MV", f"{shown} ({mv['age_s']:.1f} s ago)"
    if fraction["kv_interval_s"] and fraction["last_image_age_s"] is not None:
        wanted = "; a kV frame now would help" * status["image_wanted"]
        yield (
            "Last image",
            f"{fraction['last_image_age_s']:.1f} s ago, of {fraction['kv_interval_s']:g} s planned{wanted}",
        )
    if breathing := fraction["breathing"]:
        yield "Breathing", f"{breathing['value']:.4g} ({breathing['age_s']:.1f} s ago)"
    if fraction["left_out"] and not status["couch_entry_in_doubt"]:
        missing = "too_few_markers" in status["faults"]
        why = "not found; exclude a marker that is gone" if missing else "not where the plan says; it may have migrated"
        yield "Left out", f"{', '.join(map(str, fraction['left_out']))}: {why}"
    if status["state"] == "tracking":
        where = in_words(status["position_mm"], lying, couch_deg)
        yield "Target", f"{where}, to within {status['error95_mm']:.1f} mm"
    if fraction["arc_needed_deg"] > 0 and not status["couch_entry_in_doubt"]:
        turn_deg = math.ceil(fraction["arc_needed_deg"])
        pair = ", or take a kV and MV pair" * status["pair_possible"]
        yield "View needed", f"turn the gantry about {turn_deg} degrees with kV only{pair}"
    if fraction["couch_readout"]:
        yield "Couch at", str(Readout(**fraction["couch_readout"]))
    if any(fraction["couch_angles"].values()):
        yield "Couch angle", str(Angles(**fraction["couch_angles"]))
    if any(fraction["couch_shifted_mm"]):
        yield "Couch moved", in_words(fraction["couch_shifted_mm"], lying)
    if shift := fraction["suggested_shift"]:
        yield (
            "To recentre",
            f"move the patient {in_words(shift['shift_mm'], lying, couch_deg)} (from the {shift['basis']})",
        )
        yield "  couch", f"by {Readout(*(shift[name] for name in Readout._fields))}"
    elif fraction["arc_needed_deg"] > 0 and not status["couch_entry_in_doubt"]:
        yield "To recentre", "no shift can be suggested until that view has shown the target's depth"
    if fraction["awaiting_resume"]:
        yield "Resume", "needed: kvtrack ctl resume"
    yield (
        "Record",
        fraction["record"]
        + " (frames are not being kept: the disk is nearly full or slow)" * fraction["dropping_frames"],
    )


def _scores(view: dict[str, Any], excluded: list[int]) -> str:
    def words(marker: int, score: float | None) -> str:
        if marker in excluded:
            return "excluded"
        return "unseen" if marker in view["unseen"] else "seen" if score is None else f"{score:.2f}"

    return ", ".join(f"{marker}: {words(marker, score)}" for marker, score in enumerate(view["scores"], 1))
