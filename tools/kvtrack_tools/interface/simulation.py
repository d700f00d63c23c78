"""A simulated scan in memory, with its truth."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kvtrack.errors import InputError
from kvtrack.frame import Frame, LostFrame
from kvtrack.plan import Plan
from kvtrack.settings import load, validate
from kvtrack.tables import AXES
from kvtrack_drivers.simulator.arcs import frame_count, length_s, sample_times_s, shots
from kvtrack_drivers.simulator.detector import rendered_part
from kvtrack_drivers.simulator.export import MAX_FRAMES, MAX_SAMPLES, as_treated, stopped
from kvtrack_drivers.simulator.treatment_settings import TreatmentSettings
from kvtrack_tools.commands.simulate import load_scene
from kvtrack_tools.interface.tables import sightings_table

MAX_FRAMES_GIB = 4


class Simulation:
    """Each part is worked out when it is first asked for. Every planned frame is taken, whatever the gate says."""

    def __init__(self, settings: TreatmentSettings, plan: Plan) -> None:
        self.plan = as_treated(plan, settings)
        self._settings, self._scene = settings, settings.scene(self.plan)
        self._shots = [shot for shot in shots(settings.arcs, settings.preset) if not stopped(self._scene, shot)]

    @cached_property
    def frames(self) -> list[Frame | LostFrame]:
        """The rendered kV and MV frames."""
        pixels = sum(math.prod(rendered_part(self._settings, shot.source)[0]) for shot in self._shots)
        if pixels * np.int32().nbytes > MAX_FRAMES_GIB << 30:
            raise InputError("scene", f"its frames need over {MAX_FRAMES_GIB} GiB; give fewer columns, rows or arcs")
        return [self._scene.take(shot) for shot in self._shots]

    @cached_property
    def sightings(self) -> pd.DataFrame:
        """What a perfect marker finder would report. It needs no rendering."""
        seen = (
            self._scene.sightings(time_s, angle_deg, acquisition=acquisition, source=source, open_field=open_field)
            for time_s, angle_deg, acquisition, _, _, source, open_field in self._shots
        )
        return sightings_table(seen, len(self.plan.markers))

    @cached_property
    def truth(self) -> pd.DataFrame:
        """The true position and rotation at each frame."""
        postures = (self._scene.posture(shot.time_s) for shot in self._shots)
        rows = [
            (shot.time_s, *one.displacement_mm, *one.rotation_deg)
            for shot, one in zip(self._shots, postures, strict=True)
        ]
        return pd.DataFrame(rows, columns=["time_s", *(f"{x}_mm" for x in AXES), *(f"about_{x}_deg" for x in AXES)])

    @cached_property
    def breathing(self) -> pd.DataFrame | None:
        """The external signal, if the scene has one."""
        if (signal := self._settings.breathing_signal) is None:
            return None
        samples = filter(None, map(self._scene.breathing, sample_times_s(self._settings.arcs, signal.rate_hz)))
        return pd.DataFrame([sample[:2] for sample in samples], columns=["time_s", "breathing"])


def simulate(scene: str | Path = "prostate", plan: Plan | str | Path | None = None, **keys: Any) -> Simulation:
    """A simulated patient's scan. `scene` is one of those of `kvtrack simulate`, such as "liver", or a scene file.

    `plan` gives other markers. Any key of a scene file can be given too, such as `seed=3` or `columns=256`.
    """
    base, planned = load_scene(str(scene))
    settings = validate(type(base), base.model_dump() | keys, "scene")
    frames = sum(frame_count(arc, settings.preset, source) for arc in settings.arcs for source in ("kv", "mv"))
    signal = settings.breathing_signal
    if frames > MAX_FRAMES or (signal and signal.rate_hz * length_s(settings.arcs) > MAX_SAMPLES):
        raise InputError("scene", f"takes at most {MAX_FRAMES:,} frames and {MAX_SAMPLES:,} samples", "arcs")
    return Simulation(settings, plan if isinstance(plan, Plan) else load(Plan, Path(plan)) if plan else planned)
