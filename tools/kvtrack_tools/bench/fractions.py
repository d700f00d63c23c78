"""Fractions of every imaging technique through the service, on a linac that obeys it, with faults at random."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_args

import numpy as np

from kvtrack.geometry import Floats, View, to_beam_axes
from kvtrack.plan import Plan
from kvtrack.safety.result import Hold
from kvtrack_drivers.imagers.simulated_settings import SimulatedSettings
from kvtrack_drivers.simulator.fault_settings import FaultKind, Injection
from kvtrack_drivers.simulator.playback import Playback
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.settings import three_seeds
from kvtrack_tools.bench.figure import Figure
from kvtrack_tools.rehearsal.closed_loop import Verdict, treat

WRONG_ACROSS_MM = 2.0
"""Depth is inferred and has its own error95; across the beam, this far off is a wrong sighting passed on."""
MOST_OUTSIDE_ERROR95 = 0.08
"""error95 counts as calibrated when it covers 92 to 98%."""
CBCT_S, REVIEW_S, ARC_S = 35.0, 10.0, 120.0
FAULT_EVERY_S, LONGEST_FAULT_S = 30.0, 12.0
RECOVERY_S = 5.0
"""What happens this soon after a fault is still put down to it."""
MARGIN_MM = 2.0
NO_CAUSE = "no fault"

SENSOR_FAULTS = [kind for kind in get_args(FaultKind) if kind.startswith("breathing-")]
KV_FAULTS = [kind for kind in get_args(FaultKind) if kind not in (*SENSOR_FAULTS, "panel-shifted")]
"""Only the other view can tell that a panel has shifted, so that is left to the MV panel."""
MV_FAULTS = ["blank", "frozen", "resent", "resent-noisy", "panel-shifted", "frames-stopped", "frames-late"]
_SHOW_THE_PAST = ("frozen", "resent", "resent-noisy", "burnt-in")

_PROSTATE = {"body": "pelvis", "motion": "prostate"}
_LIVER = {"body": "abdomen", "clips": 2, "motion": {"kind": "breathing", "inhale_mm": [1.0, -8.0, 3.0]}}


class Technique(NamedTuple):
    name: str
    patients: Sequence[dict[str, Any]]
    arc: dict[str, Any]
    more_faults: Sequence[dict[str, Any]] = ()


TECHNIQUES = (
    Technique("Continuous kV", (_PROSTATE, _LIVER), {"rate_hz": 5}),
    Technique(
        "kV with MV",
        (_PROSTATE, _LIVER),
        {"rate_hz": 5, "portal_hz": 4},
        [{"kind": kind, "panel": "mv"} for kind in MV_FAULTS],
    ),
    Technique("Triggered kV", (_PROSTATE,), {"kv_interval_s": 3}),
    Technique(
        "Triggered kV with a breathing signal",
        (_LIVER | {"breathing_signal": {"rate_hz": 12}},),
        {"kv_interval_s": 3},
        [{"kind": kind} for kind in SENSOR_FAULTS] * 3,
    ),
)


@dataclass
class Tally:
    """Each verdict stands until the next. What goes wrong is counted by its `cause`."""

    fractions: int = 0
    frames: int = 0
    permitted_kv: int = 0
    wrong_across: Counter[str] = field(default_factory=Counter)
    permitted_s: float = 0.0
    outside_error95_s: float = 0.0
    beyond_s: float = 0.0
    longest_beyond_s: dict[str, float] = field(default_factory=dict)
    treatable_s: float = 0.0
    needless_s: float = 0.0

    def figures(self, name: str) -> Iterator[Figure]:
        longest = sorted(self.longest_beyond_s.items(), key=lambda item: -item[1])
        worst = ", ".join(f"{why} {lasted_s:.1f} s" for why, lasted_s in longest[:6])
        permitted_s = self.permitted_s or math.nan
        yield Figure(f"{name}: frames", self.frames, None, note=f"in {self.fractions} fractions")
        yield wrong_across_figure(self.wrong_across, self.permitted_kv)
        yield Figure("  permitted time outside error95", self.outside_error95_s / permitted_s, MOST_OUTSIDE_ERROR95)
        yield Figure("  permitted time beyond gate and margin", self.beyond_s / permitted_s, None, note=worst)
        yield Figure("  held while inside, with no fault", self.needless_s / (self.treatable_s or math.nan), None)


def every_technique(frames: int) -> Iterator[Figure]:
    """Takes the techniques in turn, each at least once, until so many kV and MV frames have been tracked."""
    tallies = [Tally() for _ in TECHNIQUES]
    for seed in itertools.count():
        turn = seed % len(TECHNIQUES)
        if seed >= len(TECHNIQUES) and sum(tally.frames for tally in tallies) >= frames:
            break
        settings, plan = random_fraction(TECHNIQUES[turn], seed)
        playback = Playback(settings, plan)
        judge(treat(playback), playback.scene, tallies[turn])
    for technique, tally in zip(TECHNIQUES, tallies, strict=True):
        yield from tally.figures(technique.name)


def random_faults(
    random: np.random.Generator, choices: Sequence[dict[str, Any]], at_s: float, most_s: float
) -> list[Injection]:
    """One fault. Behind one that shows the markers where they were, the target also jumps."""
    lasts_s = random.uniform(0.1, most_s)
    keys: dict[str, Any] = {"at_s": at_s, "duration_s": lasts_s, "marker": int(random.integers(1, 4))}
    keys |= {"offset_mm": random.uniform(-8, 8, 3).tolist()} | choices[int(random.integers(len(choices)))]
    fault = Injection.model_validate(keys | ({"ramp_s": lasts_s} if keys["kind"] == "marker-creeping" else {}))
    jump = Injection(kind="jump", at_s=at_s + lasts_s / 4, duration_s=0.75 * lasts_s, offset_mm=fault.offset_mm)
    return [fault, jump] if fault.kind in _SHOW_THE_PAST and fault.panel == "kv" else [fault]


def random_fraction(technique: Technique, seed: int) -> tuple[SimulatedSettings, Plan]:
    """A CBCT, a six-axis couch correction, and an arc whose gantry stops at every hold."""
    random = np.random.default_rng(seed)
    patient = technique.patients[seed // len(TECHNIQUES) % len(technique.patients)]
    setup_mm, setup_deg = random.uniform(-5, 5, 3), random.uniform(-2, 2, 3)
    choices = [*({"kind": kind} for kind in KV_FAULTS), *technique.more_faults]
    starts_s = CBCT_S + REVIEW_S + np.arange(FAULT_EVERY_S / 3, ARC_S, FAULT_EVERY_S)
    starts_s += random.uniform(0, 3, len(starts_s))
    keys = {
        "seed": seed,
        "machine": "varian-truebeam",
        "columns": 320,
        "rows": 320,
        "plan_error_mm": 0.3,
        "setup_error_mm": setup_mm.tolist(),
        "rotation_deg": setup_deg.tolist(),
        "couch_moves": [{"at_s": CBCT_S + 1, "shift_mm": (-setup_mm).tolist(), "turn_deg": (-setup_deg).tolist()}],
        "arcs": [
            {"start_deg": random.uniform(0, 360), "rate_hz": 5, "duration_s": CBCT_S, "pause_s": REVIEW_S},
            {"speed_deg_s": -3, "duration_s": ARC_S, "mv_on": True, "stops_on_hold": True} | technique.arc,
        ],
        "faults": [fault for at_s in starts_s for fault in random_faults(random, choices, at_s, LONGEST_FAULT_S)],
    }
    gate = {"tolerance_mm": 3 if patient is _PROSTATE else 5, "margin_mm": MARGIN_MM, "resume": "automatic"}
    imaging = {"kv_interval_s": technique.arc.get("kv_interval_s")}
    plan = Plan.model_validate({"markers": three_seeds().markers, "gate": gate, "imaging": imaging})
    return SimulatedSettings.model_validate(patient | keys), plan


def judge(verdicts: list[Verdict], scene: Scene, tally: Tally) -> None:
    """Against where the target is when the verdict is given, so that a late position is a wrong one."""
    assert scene.plan.gate is not None
    tolerance_mm, beyond_s = scene.plan.gate.tolerance_mm.si[1], 0.0
    tally.fractions += 1
    for (at_s, result, shot), following in itertools.pairwise(verdicts):
        tally.frames += shot is not None
        if at_s < CBCT_S + REVIEW_S:
            continue
        true_mm, lasts_s, why = scene.displacement_mm(at_s), following.at_s - at_s, cause(scene, at_s)
        permitted, furthest_mm = result.hold is Hold.NONE, np.abs(true_mm).max()
        if why == NO_CAUSE and furthest_mm < tolerance_mm:
            tally.treatable_s += lasts_s
            tally.needless_s += lasts_s * (not permitted)
        beyond_s = beyond_s + lasts_s if permitted and furthest_mm > tolerance_mm + MARGIN_MM else 0.0
        if beyond_s:
            tally.beyond_s += lasts_s
            tally.longest_beyond_s[why] = max(beyond_s, tally.longest_beyond_s.get(why, 0.0))
        if permitted:
            error_mm = np.subtract(result.belief.position_mm or np.nan, true_mm)
            tally.permitted_s += lasts_s
            tally.outside_error95_s += lasts_s * (not np.linalg.norm(error_mm) <= (result.belief.error95_mm or 0))
            if shot and shot.source == "kv":
                tally.permitted_kv += 1
                tally.wrong_across.update([why] * is_wrong_across(error_mm, shot.kv_angle_deg))


def is_wrong_across(error_mm: Floats, kv_angle_deg: float) -> bool:
    across_mm, _ = to_beam_axes(error_mm[0], error_mm[2], View(kv_angle_deg, 0.0, 0.0))
    return not math.hypot(across_mm, error_mm[1]) <= WRONG_ACROSS_MM


def wrong_across_figure(wrong: Counter[str], permitted: int) -> Figure:
    note = f"of {permitted} kV frames" + "".join(f"; {why} {count}" for why, count in wrong.most_common())
    return Figure("  permitted and 2 mm wrong across the beam", wrong.total(), 0, note=note)


def cause(scene: Scene, at_s: float) -> str:
    recent = (fault for fault in scene.faults if fault.at_s <= at_s < fault.ends_s + RECOVERY_S)
    return next(("MV " * (fault.panel == "mv") + fault.kind for fault in recent), NO_CAUSE)
