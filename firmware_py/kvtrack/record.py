"""A fraction's journal: one JSON object a line, only ever appended to. docs/records.md gives the format."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
from pydantic import Field

from kvtrack import events
from kvtrack.belief import Belief
from kvtrack.config import CoreSettings
from kvtrack.errors import InputError
from kvtrack.frame import Beam, Breathing, Couch, Exposure, Frame, Sightings, Tick
from kvtrack.geometry import Panel, Vector, View
from kvtrack.motion.settings import StoredMotionSettings
from kvtrack.plan import Plan
from kvtrack.safety.faults import NO_FAULT, Fault, fault_names
from kvtrack.safety.result import Hold, Result, State
from kvtrack.settings import validate

FORMAT = 2
JOURNAL = "journal.jsonl"
MAX_LINE_BYTES = 1 << 20

_COMMANDS: dict[str, type[events.Command]] = {
    "couch": events.CouchShifted,
    "exclude-marker": events.MarkerExcluded,
    "relock": events.Relocked,
    "restart": events.Restarted,
    "resume": events.Resumed,
}
_COMMAND_NAMES = {command: name for name, command in _COMMANDS.items()}


class StoredSettings(CoreSettings):
    """The settings that made some results. Only running their method needs its package."""

    motion: StoredMotionSettings = Field(default_factory=StoredMotionSettings)


class Timing(NamedTuple):
    latency_ms: float
    """From the measurement's arrival to the send."""
    step_ms: float
    """The part of that which the core took."""


class Entry(NamedTuple):
    at_s: float
    """Since the fraction began, on the host's clock."""
    event: events.Event
    result: Result
    overruled: Fault = NO_FAULT
    """Faults that arose after the result was made, so that a hold went out in its place."""
    timing: Timing | None = None
    shift_mm: Vector | None = None
    """The couch shift that this event brought, typed or read from the frame."""
    pixels: tuple[str, int] | None = None
    """The stored frame's file within the record, and the panel's full scale."""
    withheld: bool = False
    """Nothing was sent: this was no kV frame, and its permit came too late."""
    restored: bool = False
    """The command was put back after a restart, not entered by the operator."""

    @property
    def sent(self) -> Result:
        return self.result.held_for(self.overruled) if self.overruled else self.result


def line(kind: str, fields: dict[str, Any]) -> bytes:
    return json.dumps({"type": kind, **fields}, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def entry_line(entry: Entry) -> bytes:
    fields = {"at_s": round(entry.at_s, 4), "event": _event_fields(entry.event), "result": result_fields(entry.result)}
    optional = {
        "overruled": fault_names(entry.overruled),
        "timing": entry.timing and {name: round(ms, 4) for name, ms in entry.timing._asdict().items()},
        "shift_mm": entry.shift_mm,
        "pixels": entry.pixels,
        "withheld": entry.withheld,
        "restored": entry.restored,
    }
    return line("entry", fields | {name: value for name, value in optional.items() if value})


def result_fields(result: Result) -> dict[str, Any]:
    belief = result.belief
    return {
        "state": result.state.name.lower(),
        "faults": fault_names(result.faults),
        "hold": result.hold.name.lower(),
        "in_grace": result.in_grace,
        "position_mm": belief.position_mm,
        "error95_mm": belief.error95_mm,
        "rotation_deg": belief.rotation_deg,
        "predicted_mm": belief.predicted_mm,
        "interval95_mm": belief.interval95_mm,
        "couch_deg": belief.couch_deg,
        "left_out": [int(marker) for marker in belief.left_out],
        "source": result.source,
        "time_s": result.time_s,
        "image_age_s": _finite(result.image_age_s),
        "image_wanted": bool(result.image_wanted),
    }


def _event_fields(event: events.Event) -> dict[str, Any]:
    match event:
        case events.Interrupted(fault):
            return {"kind": "interrupted", "faults": fault_names(fault)}
        case events.Sampled(sample):
            fields = {"kind": "breathing" if isinstance(sample, Breathing) else "tick", **sample._asdict()}
        case events.Seen(sightings):
            fields = {"kind": "frame", **_sightings_fields(sightings)}
        case _:
            return {"kind": _COMMAND_NAMES[type(event)], **asdict(event)}
    return fields | {"arrived_s": event.arrived_s, "io_faults": fault_names(event.io_faults)}


def _sightings_fields(sightings: Sightings) -> dict[str, Any]:
    exposure, sigma_mm = sightings.exposure, sightings.sigma_mm
    return {
        "source": exposure.source,
        "time_s": exposure.time_s,
        "delay_s": exposure.delay_s,
        **dict(zip(_view_keys(exposure.source), exposure.view, strict=True)),
        "acquisition": exposure.acquisition,
        "couch": exposure.couch,
        "file": exposure.name,
        "panel": sightings.panel,
        "uv_mm": [None if math.isnan(u + v) else (u, v) for u, v in sightings.uv_mm.tolist()],
        "scores": list(map(_finite, sightings.scores.tolist())),
        "sigma_mm": None if sigma_mm is None else list(map(_finite, sigma_mm.tolist())),
        "breathing": _finite(sightings.breathing),
        "faults": fault_names(sightings.faults),
        "confirmed": bool(sightings.confirmed),
        "afresh": bool(sightings.afresh),
    }


def _view_keys(source: Beam) -> tuple[str, str, str]:
    return f"{source}_angle_deg", "sad_mm", "sdd_mm"


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


class Record:
    """A fraction's folder, opened for reading. A last line that a crash cut short is left out."""

    def __init__(self, path: Path) -> None:
        self.folder = path.parent if path.name == JOURNAL else path
        self.journal = self.folder / JOURNAL
        if not self.journal.is_file():
            raise InputError(path, f"not a fraction's record: it has no {JOURNAL}")
        self.header = next((fields for _, fields in self.lines()), {})
        if self.header.get("type") != "header" or not isinstance(self.header.get("format"), int):
            raise InputError(self.journal, "does not start with a record's header")
        if self.header["format"] > FORMAT:
            raise InputError(self.journal, f"is in format {self.header['format']}, which needs a newer kvtrack")
        self.settings = validate(StoredSettings, self.header.get("settings"), self.journal, "settings")
        self.plan = validate(Plan, self.header.get("plan"), self.journal, "plan")

    def lines(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each whole line, with its number."""
        with self.journal.open("rb") as file:
            for number, text in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
                if not text.endswith(b"\n") and not file.read(1):
                    return
                try:
                    fields = dict(json.loads(text))
                except (ValueError, TypeError, RecursionError):
                    raise InputError(self.journal, "is damaged", f"line {number}") from None
                yield number, fields

    def entries(self) -> Iterator[Entry]:
        for number, fields in self.lines():
            if fields.get("type") == "entry":
                try:
                    entry = _entry(_from_format_1(fields) if self.header["format"] == 1 else fields)
                    _check_markers(entry.event, len(self.plan.markers))
                except (LookupError, AttributeError, TypeError, ValueError):
                    raise InputError(self.journal, "is damaged", f"line {number}") from None
                yield entry

    def frame(self, entry: Entry) -> Frame | None:
        """The entry's frame, if it was stored whole."""
        if entry.pixels is None or not isinstance(entry.event, events.Seen) or entry.event.sightings.panel is None:
            return None
        try:
            pixels = np.load(self.folder / "frames" / Path(entry.pixels[0]).name).astype(np.int32)
        except (OSError, ValueError, EOFError):
            return None
        sightings = entry.event.sightings
        return Frame(sightings.exposure, entry.event.sightings.panel, pixels, entry.pixels[1], sightings.breathing)


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """It knew only kV frames and the couch's yaw, and timed the search for the markers apart."""
    event = fields["event"]
    if event["kind"] == "frame":
        couch = event["couch"] and (event["couch"][0], (0.0, 0.0, event["couch"][1]), True)
        event |= {"source": "kv", "delay_s": 0.0, "sigma_mm": None, "breathing": None, "afresh": False, "couch": couch}
    elif event["kind"] == "couch":
        event["turn_deg"] = (0.0, 0.0, 0.0)
    if timing := fields.get("timing"):
        timing["step_ms"] = timing.pop("find_ms") + timing.pop("update_ms")
    fields["result"] |= {"source": "kv", "time_s": event.get("time_s"), "image_age_s": 0.0, "image_wanted": False}
    fields["result"] |= {"interval95_mm": None, "couch_deg": 0.0, "left_out": ()}
    return fields


def _entry(fields: dict[str, Any]) -> Entry:
    event, told = _event(fields["event"]), fields["result"]
    belief = Belief(
        position_mm=_vector(told["position_mm"]),
        error95_mm=told["error95_mm"],
        interval95_mm=_vector(told["interval95_mm"]),
        rotation_deg=_vector(told["rotation_deg"]),
        predicted_mm=_vector(told["predicted_mm"]),
        couch_deg=float(told["couch_deg"]),
        left_out=tuple(told["left_out"]),
    )
    result = Result(
        None,
        State[told["state"].upper()],
        _faults(told["faults"]),
        Hold[told["hold"].upper()],
        belief,
        in_grace=told["in_grace"],
        source=told["source"],
        time_s=told["time_s"],
        image_age_s=math.inf if told["image_age_s"] is None else float(told["image_age_s"]),
        image_wanted=told["image_wanted"],
    )
    if isinstance(event, events.Seen | events.Sampled):
        result.answering(event.sightings if isinstance(event, events.Seen) else event.sample)
    return Entry(
        float(fields["at_s"]),
        event,
        result,
        _faults(fields.get("overruled", [])),
        Timing(**fields["timing"]) if "timing" in fields else None,
        _vector(fields.get("shift_mm")),
        tuple(fields["pixels"]) if "pixels" in fields else None,
        bool(fields.get("withheld")),
        bool(fields.get("restored")),
    )


def _check_markers(event: events.Event, count: int) -> None:
    """Replay hands these to kernels, which check no index."""
    match event:
        case events.Seen(sightings):
            fits = (sightings.uv_mm.shape, sightings.scores.shape) == ((count, 2), (count,))
            fits &= sightings.sigma_mm is None or sightings.sigma_mm.shape == (count,)
        case events.MarkerExcluded(marker):
            fits = marker in range(count)
        case events.Relocked(pixels):
            fits = pixels.keys() <= set(range(count))
        case _:
            fits = True
    if not fits:
        raise ValueError("not the plan's markers")


def _event(fields: dict[str, Any]) -> events.Event:
    match fields["kind"]:
        case "frame":
            return events.Seen(_sightings(fields), fields["arrived_s"], _faults(fields["io_faults"]))
        case "breathing" | "tick" as kind:
            model = Breathing if kind == "breathing" else Tick
            sample = model(*(float(fields[name]) for name in model._fields))
            return events.Sampled(sample, fields["arrived_s"], _faults(fields["io_faults"]))
        case "interrupted":
            return events.Interrupted(_faults(fields["faults"]))
        case "couch":
            return events.CouchShifted(_triple(fields["shift_mm"]), _triple(fields["turn_deg"]))
        case "relock":
            return events.Relocked({int(marker): tuple(pixel) for marker, pixel in fields["pixels"].items()})
        case kind:
            return _COMMANDS[kind](**{name: value for name, value in fields.items() if name != "kind"})


def _sightings(fields: dict[str, Any]) -> Sightings:
    source, sigma_mm = fields["source"], fields["sigma_mm"]
    if source not in get_args(Beam):
        raise ValueError("not a panel")
    view = View(*(float(fields[name]) for name in _view_keys(source)))
    couch = fields["couch"] and Couch(_vector(fields["couch"][0]), _triple(fields["couch"][1]), fields["couch"][2])
    time_s, delay_s = float(fields["time_s"]), float(fields["delay_s"])
    return Sightings(
        Exposure(time_s, view, fields["acquisition"], couch, fields["file"], source, delay_s),
        np.array([uv or (None, None) for uv in fields["uv_mm"]], np.float64),
        np.array(fields["scores"], np.float64),
        faults=_faults(fields["faults"]),
        confirmed=fields["confirmed"],
        afresh=fields["afresh"],
        panel=fields["panel"] and Panel(*fields["panel"]),
        sigma_mm=None if sigma_mm is None else np.array(sigma_mm, np.float64),
        breathing=None if fields["breathing"] is None else float(fields["breathing"]),
    )


def _faults(names: list[str]) -> Fault:
    return Fault(sum(Fault[name.upper()] for name in names))


def _vector(values: list[float] | None) -> Vector | None:
    return None if values is None else _triple(values)


def _triple(values: list[float]) -> Vector:
    x, y, z = map(float, values)
    return x, y, z
