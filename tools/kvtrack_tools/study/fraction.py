"""A motion trace as the imager of the paper's section 2.2 would see it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from kvtrack.errors import InputError
from kvtrack.frame import Beam, Exposure, Sightings
from kvtrack.geometry import Floats, View, project
from kvtrack.ports import KV_MINUS_MV_DEG
from kvtrack_drivers.tables.breathing_file import Signal
from kvtrack_drivers.tables.trace_file import Trace, read_trace

SAD_MM = 1000.0
PANEL_WIDTH_MM, PANEL_HEIGHT_MM = 397.0, 298.0

CBCT_S = 60.0
CBCT_RATE_HZ = 11.0
CBCT_SPEED_DEG_S = 6.0
CBCT_SDD_MM = 1500.0
HALF_FAN_OFFSET_MM = 148.0
# The paper gives the loss to the half fan, about 40%, but not where its targets lay. This distance gives that loss.
CBCT_OFF_AXIS_MM = 109.0
_CBCT_TIMES_S = np.arange(CBCT_S * CBCT_RATE_HZ, dtype=np.float64) / CBCT_RATE_HZ

TREATMENT_RATE_HZ = 5.0
TREATMENT_SPEED_DEG_S = 1.6
TREATMENT_SDD_MM = 1800.0
TREATMENT_ARC_DEG = 200.0
FIELD_S, FIELD_EVERY_S, FIELD_EVERY_DEG = 26.0, 36.0, 360 / 7
SHORTEST_TREATMENT_S = 10.0
LONGEST_TRACE_S = 4 * 3600.0


class Timing(NamedTuple):
    """What the paper leaves open, or does in two ways."""

    gap_s: float = 60.0
    start_deg: float = 0.0
    longest_treatment_s: float = math.inf
    fixed_fields: bool = False
    """In place of arcs. Nothing is imaged between two fields."""


class Session(NamedTuple):
    """The frames that one panel takes in one acquisition."""

    time_s: Floats
    angle_deg: Floats
    sdd_mm: float
    uv_mm: Floats
    """(frames, markers, 2)"""
    truth_mm: Floats
    acquisition: int
    source: Beam

    def sightings(self) -> Iterator[Sightings]:
        scores = np.ones(self.uv_mm.shape[1])
        for time_s, angle_deg, uv_mm in zip(self.time_s.tolist(), self.angle_deg.tolist(), self.uv_mm, strict=True):
            view = View(angle_deg, SAD_MM, self.sdd_mm)
            yield Sightings(Exposure(time_s, view, self.acquisition, source=self.source), uv_mm, scores)


@dataclass(frozen=True)
class Fraction:
    """`dataclasses.replace` gives the same motion with other markers, noise or timing."""

    name: str
    group: str
    trace: Trace
    timing: Timing
    planned_mm: Floats | None = None
    """(markers, 3), which move and turn as one. Without them, the target is one point."""
    noise_mm: float = 0.0
    """The standard deviation of a kV sighting at the isocentre."""
    signal: Signal | None = None
    """The patient's external breathing signal, on the trace's clock."""

    @property
    def treated_from_s(self) -> float:
        return CBCT_S + self.timing.gap_s

    @property
    def treated_to_s(self) -> float:
        return min(self.trace.duration_s, self.treated_from_s + self.timing.longest_treatment_s)

    @cached_property
    def _set_up(self) -> Floats:
        return np.append(self.trace.at(_CBCT_TIMES_S)[:, :3].mean(axis=0), np.zeros(3))

    def pose(self, time_s: Floats) -> Floats:
        """(times, 6): the displacement from the mean during the CBCT, and the rotation."""
        return self.trace.at(time_s) - self._set_up

    @cached_property
    def cbct(self) -> Session:
        angle_deg = self.timing.start_deg + CBCT_SPEED_DEG_S * _CBCT_TIMES_S
        seen = self._on_panel(_CBCT_TIMES_S, angle_deg, CBCT_SDD_MM, CBCT_OFF_AXIS_MM, HALF_FAN_OFFSET_MM)
        return self._session(_CBCT_TIMES_S[seen], angle_deg[seen], CBCT_SDD_MM, self.noise_mm, 0, "kv")

    @cached_property
    def treatment(self) -> Session:
        time_s = self.treatment_times_s(TREATMENT_RATE_HZ)
        return self.imaged(time_s[self._on_panel(time_s, self.kv_angle_deg(time_s), TREATMENT_SDD_MM)], self.noise_mm)

    def treatment_times_s(self, rate_hz: float) -> Floats:
        time_s = np.arange(self.treated_from_s, self.treated_to_s, 1 / rate_hz)
        return time_s[(time_s - self.treated_from_s) % FIELD_EVERY_S < FIELD_S] if self.timing.fixed_fields else time_s

    def imaged(self, time_s: Floats, noise_mm: float, source: Beam = "kv") -> Session:
        """Frames at any times during the treatment."""
        angle_deg = self.kv_angle_deg(time_s) - (KV_MINUS_MV_DEG["varian"] if source == "mv" else 0.0)
        return self._session(time_s, angle_deg, TREATMENT_SDD_MM, noise_mm, 1, source)

    @property
    def frames(self) -> int:
        return len(self.cbct.time_s) + len(self.treatment.time_s)

    @property
    def cbct_lost(self) -> float:
        return 1 - len(self.cbct.time_s) / len(_CBCT_TIMES_S)

    def kv_angle_deg(self, time_s: Floats) -> Floats:
        if self.timing.fixed_fields:
            fields_done = np.round((time_s - self.treated_from_s - FIELD_S / 2) / FIELD_EVERY_S)
            return np.asarray(self.timing.start_deg + FIELD_EVERY_DEG * fields_done)
        travelled_deg = (TREATMENT_SPEED_DEG_S * (time_s - self.treated_from_s)) % (2 * TREATMENT_ARC_DEG)
        return self.timing.start_deg + np.minimum(travelled_deg, 2 * TREATMENT_ARC_DEG - travelled_deg)

    def _on_panel(
        self, time_s: Floats, angle_deg: Floats, sdd_mm: float, off_axis_mm: float = 0.0, offset_mm: float = 0.0
    ) -> NDArray[np.bool_]:
        x, y, z = self.pose(time_s)[:, :3].T
        u, v = project(x + off_axis_mm, y, z, View(angle_deg, SAD_MM, sdd_mm))  # type: ignore[arg-type]
        return np.asarray((abs(u - offset_mm) <= PANEL_WIDTH_MM / 2) & (abs(v) <= PANEL_HEIGHT_MM / 2))

    def _session(
        self, time_s: Floats, angle_deg: Floats, sdd_mm: float, noise_mm: float, acquisition: int, source: Beam
    ) -> Session:
        pose = self.pose(time_s)
        markers_mm = pose[:, :3, None]
        if self.planned_mm is not None:
            centroid_mm, turns = self.planned_mm.mean(axis=0), Rotation.from_euler("xyz", pose[:, 3:], degrees=True)
            markers_mm = markers_mm + centroid_mm[:, None] + turns.as_matrix() @ (self.planned_mm - centroid_mm).T
        x, y, z = markers_mm.transpose(1, 0, 2)
        uv_mm = np.stack(project(x, y, z, View(angle_deg[:, None], SAD_MM, sdd_mm)), axis=-1)  # type: ignore[arg-type]
        # Seeded by the motion and not by its name, so that a renamed file gives the same figures.
        seed = len(self.trace.time_s), round(self.timing.start_deg) % 360, acquisition, int(source == "mv")
        uv_mm += np.random.default_rng(seed).normal(0, noise_mm * sdd_mm / SAD_MM, uv_mm.shape)
        return Session(time_s, angle_deg % 360, sdd_mm, uv_mm, pose[:, :3], acquisition, source)


def load_fraction(path: Path, name: str, group: str, timing: Timing) -> Fraction:
    fraction = Fraction(name, group, read_trace(path), timing)
    duration_s = fraction.trace.duration_s
    if duration_s < fraction.treated_from_s + SHORTEST_TREATMENT_S:
        parts = f"{CBCT_S:g} s of CBCT, a gap of {timing.gap_s:g} s (--gap-s) and {SHORTEST_TREATMENT_S:g} s to treat"
        raise InputError(path, f"lasts {duration_s:.0f} s, too short for {parts}")
    if duration_s > LONGEST_TRACE_S:
        raise InputError(path, f"lasts more than {LONGEST_TRACE_S / 3600:g} hours; are its times in seconds?")
    taken = len(fraction.treatment_times_s(TREATMENT_RATE_HZ))
    if len(fraction.treatment.time_s) < taken / 2 or not len(fraction.cbct.time_s):
        raise InputError(path, "the target is mostly off the panel; are its positions in millimetres?")
    return fraction
