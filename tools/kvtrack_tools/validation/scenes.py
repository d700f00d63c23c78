"""Seeded random scenes from the simulator, rendered and tracked from pixels to 3D."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from kvtrack.config import CoreSettings
from kvtrack.geometry import Floats, magnification, to_beam_axes
from kvtrack.motion.parameters import MotionParameters
from kvtrack.plan import Plan
from kvtrack.safety.result import State
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.settings import SceneSettings
from kvtrack_tools.analysis.parallel import on_each
from kvtrack_tools.analysis.runs import Choices
from kvtrack_tools.validation.figures import Row, basis_of, cell, percent
from kvtrack_tools.validation.traces import Bench

FRAMES, RATE_HZ, SPEED_DEG_S = 200, 5.0, 6.0
LOCKED_DEG, LEARNED_DEG = 20.0, 60.0
RECOVERY_S = 1.0
RIGHT_MM, WRONG_MM = 1.0, 2.0
SPREAD_MM, LEAST_APART_MM = 18.0, 10.0
_PANELS = (("elekta-xvi", 224), ("varian-obi", 448))
_BODIES = (("pelvis", "prostate"), ("abdomen", "breathing"), ("thorax", "breathing"))
_HIDING = ("blank", "blade", "all-markers-gone")


def random_plan(rng: np.random.Generator, count: int, shape: dict[str, Any]) -> Plan:
    places_mm: list[Floats] = []
    while len(places_mm) < count:
        trial_mm = [*places_mm, rng.uniform(-SPREAD_MM, SPREAD_MM, 3)]
        if all(np.linalg.norm(a - b) > LEAST_APART_MM for a, b in combinations(trial_mm, 2)):
            places_mm = trial_mm
    return Plan.model_validate({"markers": [{"position_mm": mm.tolist(), **shape} for mm in places_mm]})


def random_scene(seed: int, hard: bool) -> tuple[Scene, Plan]:
    """And another patient's plan, with as many markers of the same kind."""
    rng = np.random.default_rng([seed, hard])

    def pick(*options: Any) -> Any:
        return options[rng.integers(len(options))]

    shape = {"shape": "cylinder", "diameter_mm": 1.0, "length_mm": pick(3.0, 5.0, 10.0)}
    (machine, side), (body, motion) = pick(*_PANELS), pick(*_BODIES)
    spoilers = [*_HIDING, "marker-gone"]
    faults = [{"kind": pick(*spoilers), "at_s": rng.uniform(15, 35), "duration_s": 1.5} for _ in range(pick(0, 1, 2))]
    keys = {"seed": seed, "machine": machine, "columns": side, "rows": side, "body": body, "motion": motion}
    keys |= {"clips": pick(0, 0, 3), "plan_error_mm": 0.4, "setup_error_mm": rng.uniform(-6, 6, 3).tolist()}
    if hard:
        coil = {"shape": "coil", "diameter_mm": pick(0.5, 0.75), "length_mm": pick(5.0, 10.0)}
        shape = pick(shape, coil, {"shape": "sphere", "diameter_mm": pick(1.5, 2.0)})
        keys |= {"exposure": rng.uniform(0.15, 1), "dead_pixels": pick(0, 100), "dead_lines": pick(0, 2)}
        faults += [{"kind": "jump", "at_s": rng.uniform(15, 35)}] * pick(0, 1)
    count = int(rng.integers(1, 9)) if hard else pick(3, 3, 6)
    settings = SceneSettings.model_validate(keys | {"faults": faults})
    return Scene(settings, random_plan(rng, count, shape)), random_plan(rng, count, shape)


def score(seed: int, hard: bool, parameters: MotionParameters, frames: int = FRAMES) -> Counter[str]:
    scene, wrong_plan = random_scene(seed, hard)
    own, stranger = (Choices(CoreSettings(), plan, None, parameters).pipeline() for plan in (scene.plan, wrong_plan))
    counts: dict[str, Any] = Counter({"strangers": int(len(wrong_plan.markers) >= 3)})
    for time_s in (np.arange(frames) / RATE_HZ).tolist():
        turned_deg = SPEED_DEG_S * time_s
        angle_deg = 137.5 * seed + turned_deg
        frame = scene.render(time_s, angle_deg, mv_on=seed % 4 == 3)
        if counts["strangers"]:
            counts["stranger trusted"] |= (
                stranger.step(replace(frame, pixels=frame.pixels.copy())).state is State.TRACKING
            )
        result = own.step(frame)
        assert result.sightings
        view, trusted = frame.exposure.view, result.state is State.TRACKING
        off_mm = np.linalg.norm(result.sightings.uv_mm - scene.sightings(time_s, angle_deg).uv_mm, axis=1)
        off_mm /= magnification(0.0, view)
        if trusted:
            x, y, z = np.array(result.belief.position_mm) - scene.displacement_mm(time_s)
            error_mm = float(np.linalg.norm((x, y, z)))
            counts.update(
                {"positions": 1, "squares": error_mm**2, "inside": int(error_mm <= (result.belief.error95_mm or 0))}
            )
            counts["wrong positions"] += int(np.hypot(to_beam_axes(x, z, view)[0], y) > WRONG_MM)
            counts["wrong sightings"] += int(np.sum(off_mm > WRONG_MM))
            counts["hidden trusted"] += any(
                one.kind in ("blank", "all-markers-gone") for one in scene.faults_at(time_s)
            )
        if not _spoiled(scene, time_s):
            if turned_deg >= LOCKED_DEG:
                counts.update({"sightings": len(off_mm), "right": int(np.sum(off_mm <= RIGHT_MM))})
            if turned_deg >= LEARNED_DEG:
                counts.update({"frames": 1, "trusted": int(trusted)})
    return Counter(counts)


def _spoiled(scene: Scene, time_s: float) -> bool:
    """During a fault of the picture, and for a moment after any sudden change."""
    spans_s = ((one.at_s, one.at_s if one.kind == "jump" else one.ends_s) for one in scene.faults)
    return any(from_s <= time_s < to_s + RECOVERY_S for from_s, to_s in spans_s)


def scenes(count: int, bench: Bench) -> Iterator[Row]:
    on_each(lambda hard: score(0, hard, bench.parameters, frames=2), [False, True], "Compiling", jobs=1)
    Choices(CoreSettings(), random_scene(0, False)[1]).pipeline().warm_up()
    for name, hard in (("Usual", False), ("Hard", True)):
        tasks = [(seed, hard, bench.parameters) for seed in range(count)]
        each = on_each(lambda task: score(*task), tasks, f"{name} scenes", bench.jobs)
        total, basis = sum(each, Counter[str]()), basis_of([str(count)])
        right, trusted = (
            np.array([one[a] / one[b] for one in each]) for a, b in (("right", "sightings"), ("trusted", "frames"))
        )
        cells = {
            "Scenes": str(count),
            f"Within {RIGHT_MM:g} mm, %": percent(right.mean(), 1),
            "Scenes with 99% so": str(np.sum(right >= 0.99)),
            "Worst scene, %": percent(right.min(), 1),
            f"Over {WRONG_MM:g} mm wrong in trusted frames": str(total["wrong sightings"]),
        }
        yield Row("Sightings in random simulated scenes", name, basis, cells)
        cells = {
            "Frames trusted, %": percent(trusted.mean(), 1),
            "Scenes never trusted": str(np.sum(trusted == 0)),
            "RMS 3D error, mm": cell(np.sqrt(total["squares"] / total["positions"]) if total["positions"] else np.nan),
            "Inside error95, %": percent(total["inside"], total["positions"]),
        }
        yield Row("Positions in random simulated scenes", name, basis, cells)
        cells = {
            "Trusted positions": str(total["positions"]),
            f"Over {WRONG_MM:g} mm wrong across the beam": str(total["wrong positions"]),
            "With no marker to see": str(total["hidden trusted"]),
            "Wrong plans tried": str(total["strangers"]),
            "Wrong plans trusted": str(total["stranger trusted"]),
        }
        yield Row("False trust in random simulated scenes", name, basis, cells)
