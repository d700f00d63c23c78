"""What the service tells an operator's tools. Vectors are in room axes, as on the wire."""

import base64
import math
import time
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvtrack import couch
from kvtrack.frame import Counts, Frame, Sightings
from kvtrack.geometry import Floats, project, to_pixel
from kvtrack.ports import Message, Vendor
from kvtrack.record import result_fields
from kvtrack.safety.advice import SUGGESTION_LASTS_S, doubts_couch_entry, next_steps
from kvtrack.safety.fault_table import MV_TROUBLE, for_this_room
from kvtrack.safety.faults import Fault, fault_names
from kvtrack.safety.gate_settings import GateSettings
from kvtrack.safety.result import Hold
from kvtrack.service.commands import Commands
from kvtrack.service.fraction import Fraction, Image
from kvtrack.service.unfinished import Unfinished

PICTURE_MARGIN_MM = 25.0
PICTURE_MOST_PIXELS = 320


def status(commands: Commands, sent: Message) -> dict[str, Any]:
    """`sent` is the last message to go out, so this never says more than the controller was told."""
    result, run, fraction = sent.result, sent.run, commands.fraction
    portal = commands.site.portal is not None or bool(fraction and "mv" in fraction.images)
    pair_possible = portal and not (fraction and fraction.mv_faults)
    arc_needed_deg = fraction.summary.advice.arc_needed_deg if fraction else 0.0
    return {
        "mode": run.mode,
        "portal": portal,
        "pair_possible": pair_possible,
        "couch_entry_in_doubt": doubts_couch_entry(result.faults),
        "simulated": run.simulated,
        "sequence": sent.sequence,
        "sent_s": sent.sent_s,
        "clock_s": time.monotonic(),  # the whole host shares this clock, so a reader can tell how long this waited
        "beam": "permitted" if result.hold is Hold.NONE else "held",
        **result_fields(result),
        "advice": [
            {"cause": cause, "action": for_this_room(action, arc_needed_deg, pair_possible)}
            for cause, action in next_steps(result)
        ],
        "kv_angle_deg": sent.kv_angle_deg if sent.measured else None,
        "latency_ms": 1000 * sent.age_s if sent.measured else None,
        "budget_ms": commands.site.timing.budget_ms,
        "fraction": fraction and _fraction(fraction, commands.site.gate_for(fraction.plan), run.vendor),
        "interrupted": commands.unfinished and _unfinished(commands.unfinished),
    }


def _fraction(fraction: Fraction, gate: GateSettings, vendor: Vendor) -> dict[str, Any]:
    summary, plan, setup, now_s = fraction.summary, fraction.plan, fraction.setup, fraction.journal.clock()
    kv, mv, breathing = fraction.images.get("kv"), fraction.images.get("mv"), fraction.breathing
    suggested = None
    if summary.advice.suggestion and fraction.imaged_s is not None and now_s - fraction.imaged_s < SUGGESTION_LASTS_S:
        shift_mm, basis = summary.advice.suggestion
        readout = couch.to_readout(shift_mm, vendor, fraction.couch_angle_deg)
        suggested = {"shift_mm": shift_mm, **readout._asdict(), "basis": basis}
    return {
        "record": fraction.journal.name,
        "label": plan.label,
        "patient_position": plan.patient_position,
        "gate": gate.model_dump(),
        "kv_interval_s": plan.imaging.kv_interval_s,
        **_markers(fraction, kv),
        "mv": mv and {**_markers(fraction, mv), "age_s": now_s - mv.arrived_s, "trouble": _trouble(fraction.mv_faults)},
        "last_image_age_s": None if fraction.imaged_s is None else now_s - fraction.imaged_s,
        "breathing": breathing and {"value": breathing[0], "age_s": now_s - breathing[1]},
        "excluded": [marker + 1 for marker in setup.excluded],
        "left_out": [marker + 1 for marker in fraction.result.belief.left_out],
        "awaiting_resume": summary.awaiting_resume,
        "grace_left_s": summary.grace_left_s,
        "arc_needed_deg": summary.advice.arc_needed_deg,
        "couch_in_frames": fraction.couch_in_frames,
        "couch_readout": setup.readout and setup.readout._asdict(),
        "couch_angles": couch.Angles(*fraction.couch.rotation_deg if fraction.couch else setup.angles)._asdict(),
        "couch_entries": setup.couch_entries,
        "couch_shifted_mm": list(setup.shifted_mm),
        "suggested_shift": suggested,
        "dropping_frames": fraction.journal.dropping_frames,
    }


def _markers(fraction: Fraction, image: Image | None) -> dict[str, Any]:
    """A marker can have a score and still not count as seen."""
    count = len(fraction.plan.markers)
    scores = image.sightings.scores.tolist() if image else [math.nan] * count
    unseen = [k for k in range(count) if image is None or math.isnan(image.sightings.uv_mm[k, 0])]
    return {
        "scores": [score if math.isfinite(score) else None for score in scores],
        "unseen": [marker + 1 for marker in unseen if marker not in fraction.setup.excluded],
    }


def _trouble(mv_faults: Fault) -> dict[str, str] | None:
    if mv_faults not in MV_TROUBLE:
        return None
    cause, action = MV_TROUBLE[mv_faults]
    return {"name": fault_names(mv_faults)[0], "cause": cause, "action": action}


def _unfinished(unfinished: Unfinished) -> dict[str, Any]:
    return {
        "record": unfinished.name,
        "label": unfinished.plan.label,
        "patient_position": unfinished.plan.patient_position,
        "stopped": datetime.fromtimestamp(unfinished.stopped_at).isoformat(timespec="seconds"),
        "couch_shifted_mm": list(unfinished.setup.shifted_mm),
    }


def picture(frame: Frame, sightings: Sightings, planned_mm: Floats) -> dict[str, Any]:
    """The raw counts round the planned markers, with their planned and found (column, row) in the whole frame."""
    view, panel = frame.exposure.view, frame.panel
    planned = np.column_stack(to_pixel(*project(planned_mm[:, 0], planned_mm[:, 1], planned_mm[:, 2], view), panel))
    found = np.column_stack(to_pixel(sightings.uv_mm[:, 0], sightings.uv_mm[:, 1], panel))
    # Sized by the layout in 3D, so that the picture keeps its scale as the gantry turns.
    reach_mm = np.linalg.norm(planned_mm - planned_mm.mean(axis=0), axis=1).max() + PICTURE_MARGIN_MM
    side = round(2 * reach_mm * frame.pixels_per_mm)
    step = math.ceil(side / PICTURE_MOST_PIXELS)
    column, row = (
        max(0, min(round(centre - side / 2), size - side))
        for centre, size in zip(planned.mean(axis=0), frame.pixels.shape[::-1], strict=True)
    )
    counts = frame.pixels[row : row + side : step, column : column + side : step]
    return {
        "angle_deg": view.angle_deg,
        "first_pixel": (column, row),
        "step": step,
        "rows": counts.shape[0],
        "columns": counts.shape[1],
        "pixels_per_mm": frame.pixels_per_mm,
        "counts_uint16": base64.b64encode(_unsigned(counts).data).decode(),
        "planned": planned.tolist(),
        "found": [None if math.isnan(pixel[0]) else pixel for pixel in found.tolist()],
    }


def _unsigned(counts: Counts) -> NDArray[np.uint16]:
    """Half the bytes to encode and send. Only ratios of counts are shown, so a deeper panel loses its lowest bits."""
    if spare_bits := max(0, int(counts.max()).bit_length() - 16):
        counts = counts >> spare_bits
    return np.maximum(counts, 0, out=np.empty(counts.shape, "<u2"), casting="unsafe")
