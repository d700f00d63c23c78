"""Another gate for a replay, and what a replay with other choices changed."""

from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kvtrack.errors import InputError, Source
from kvtrack.events import Sampled, Seen
from kvtrack.safety.faults import fault_names
from kvtrack.safety.gate_settings import GateSettings
from kvtrack.safety.result import Hold, Result, State
from kvtrack.settings import validate
from kvtrack.strict_yaml import read_yaml
from kvtrack_tools.analysis.replay import WhatIf
from kvtrack_tools.analysis.runs import Choices

SHOWN_CHANGES = 20
PERMITTED = "permitted"


class Change(NamedTuple):
    """An unbroken stretch in which the beam would have been on instead of off, or off instead of on."""

    from_s: float
    to_s: float
    measurements: int
    recorded: str
    replayed: str


def with_gate(choices: Choices, gate: float | str | Path | dict[str, Any] | None) -> Choices:
    """`gate` is a tolerance in mm, or a gate's keys or the file that holds them. Other keys stay as they are."""
    settings, plan = choices.settings, choices.plan
    if gate is None:
        return choices
    source: Source = "gate"
    keys: Any = {"tolerance_mm": float(str(gate))} if _is_number(gate) else gate
    if isinstance(keys, str | Path):
        source, keys = keys, read_yaml(Path(keys))
    keys = keys.get("gate", keys) if isinstance(keys, dict) else keys
    if not isinstance(keys, dict):
        raise InputError(source, "expected a tolerance in mm, or a gate's keys such as tolerance_mm: 3")
    new = validate(GateSettings, settings.gate_for(plan).model_dump() | keys, source)
    settings, plan = settings.model_copy(update={"gate": new}), plan and plan.model_copy(update={"gate": None})
    return choices._replace(settings=settings, plan=plan and settings.check_plan(plan, source))


def _is_number(text: object) -> bool:
    return str(text).lstrip("-").replace(".", "", 1).isdecimal()


def _pairs(outcome: WhatIf) -> list[tuple[float, Result, Result]]:
    pairs = zip(outcome.recorded, outcome.replayed, strict=True)
    return [(old.at_s, old.sent, new.sent) for old, new in pairs if isinstance(old.event, Seen | Sampled)]


def _verdict(result: Result) -> str:
    """A wait for the operator is no verdict on the target, and a replay has none."""
    if result.hold in (Hold.NONE, Hold.AWAITING_RESUME):
        return PERMITTED
    return " ".join(fault_names(result.faults)) or result.hold.name.lower()


def changes(outcome: WhatIf) -> list[Change]:
    found = []
    for (old, new), group in groupby(_pairs(outcome), lambda pair: (_verdict(pair[1]), _verdict(pair[2]))):
        if (old == PERMITTED) != (new == PERMITTED):
            times_s = [at_s for at_s, _, _ in group]
            found.append(Change(times_s[0], times_s[-1], len(times_s), old, new))
    return found


def describe(outcome: WhatIf) -> str:
    """For the terminal."""
    pairs = _pairs(outcome)
    old, new = _counts([pair[1] for pair in pairs]), _counts([pair[2] for pair in pairs])
    names = list(dict.fromkeys([*old, *new]))
    width = max(map(len, names))
    lines = [f"{'':{width}}  Recorded  Replayed", *(f"{name:{width}}{old[name]:10}{new[name]:10}" for name in names)]
    both = [(a.belief.position_mm, b.belief.position_mm) for _, a, b in pairs if a.state is b.state is State.TRACKING]
    if both:
        apart_mm = np.linalg.norm(np.diff(np.array(both), axis=1)[:, 0], axis=1)
        rms_mm = np.sqrt(np.mean(apart_mm**2))
        lines.append(f"Where both track, positions differ by {rms_mm:.2f} mm RMS and {apart_mm.max():.2f} mm at most.")
    found = changes(outcome)
    lines.append(f"Stretches in which the beam would have differed: {len(found) or 'none'}.")
    for one in found[:SHOWN_CHANGES]:
        lines.append(f"  {one.from_s:8.2f} to {one.to_s:8.2f} s: {one.recorded} -> {one.replayed}")
    if len(found) > SHOWN_CHANGES:
        lines.append("  and more, which --out writes to changes.csv")
    if outcome.frames_searched:
        lines.append(f"The markers were found again in {outcome.frames_searched} stored frames.")
    if outcome.frames_missing:
        lines.append(f"{outcome.frames_missing} frames were not stored, so their recorded sightings stood in.")
    return "\n".join(lines)


def _counts(results: list[Result]) -> Counter[str]:
    tracked = sum(result.state is State.TRACKING for result in results)
    counts = Counter({"Measurements": len(results), "Tracking": tracked, "Beam permitted": 0})
    for result in results:
        causes = fault_names(result.faults) or [result.hold.name.lower()]
        counts.update(["Beam permitted"] if result.hold is Hold.NONE else [f"Held: {cause}" for cause in causes])
    return counts
