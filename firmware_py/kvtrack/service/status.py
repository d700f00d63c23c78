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
from kvtrack.geometry import Floats, Vector, project, to_pixel
from kvtrack.ports import Message, Vendor
from kvtrack.record import result_fields
from kvtrack.safety.gate_settings import GateSettings
from kvtrack.safety.result import Hold, advice
from kvtrack.service.commands import Commands
from kvtrack.service.fraction import Fraction
from kvtrack.service.journal import Unfinished

PICTURE_MARGIN_MM = 25.0
PICTURE_MOST_PIXELS = 320


def status(commands: Commands, sent: Message) -> dict[str, Any]:
    """`sent` is the last message to go out, so this never says more than the controller was told."""
    result, run, fraction = sent.result, sent.run, commands.fraction
    return {
        "mode": run.mode,
        "simulated": run.simulated,
        "sequence": sent.sequence,
        "sent_s": sent.sent_s,
        "clock_s": time.monotonic(),  # the whole host shares this clock, so a reader can tell how long this waited
        "beam": "permitted" if result.hold is Hold.NONE else "held",
        **result_fields(result),
        "advice": [{"cause": cause, "action": action} for cause, action in advice(result.hold, result.faults)],
        "kv_angle_deg": result.exposure and result.exposure.view.angle_deg,
        "latency_ms": 1000 * sent.age_s if result.exposure else None,
        "budget_ms": commands.site.timing.budget_ms,
        "fraction": fraction and _fraction(fraction, commands.site.gate_for(fraction.plan), run.vendor),
        "interrupted": commands.unfinished and _unfinished(commands.unfinished),
    }


def _fraction(fraction: Fraction, gate: GateSettings, vendor: Vendor) -> dict[str, Any]:
    pipeline, plan = fraction.pipeline, fraction.plan
    scores = fraction.latest[1].scores.tolist() if fraction.latest else [math.nan] * len(plan.markers)
    suggested = None
    if resting := pipeline.resting():
        shift_mm = (-resting.position_mm[0], -resting.position_mm[1], -resting.position_mm[2])
        suggested = {"shift_mm": shift_mm, **couch.to_readout(shift_mm, vendor)._asdict(), "basis": resting.basis}
    return {
        "record": fraction.journal.name,
        "label": plan.label,
        "patient_position": plan.patient_position,
        "gate": gate.model_dump(),
        "scores": [score if math.isfinite(score) else None for score in scores],
        "excluded": [marker + 1 for marker in pipeline.excluded],
        "left_out": [marker + 1 for marker in fraction.result.belief.left_out],
        "awaiting_resume": pipeline.awaiting_resume,
        "grace_left_s": pipeline.grace_left_s,
        "arc_needed_deg": pipeline.arc_needed_deg(),
        "couch_in_frames": pipeline.couch_in_frames,
        "couch_readout": fraction.readout and fraction.readout._asdict(),
        "couch_shifted_mm": _total(fraction.shifts_mm),
        "suggested_shift": suggested,
    }


def _unfinished(unfinished: Unfinished) -> dict[str, Any]:
    return {
        "record": unfinished.name,
        "label": unfinished.plan.label,
        "patient_position": unfinished.plan.patient_position,
        "stopped": datetime.fromtimestamp(unfinished.stopped_at).isoformat(timespec="seconds"),
        "couch_shifted_mm": _total(unfinished.shifts_mm),
    }


def _total(shifts_mm: list[Vector]) -> list[float]:
    return [math.fsum(shift[axis] for shift in shifts_mm) for axis in range(3)]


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
