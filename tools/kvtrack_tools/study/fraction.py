"""A motion trace as the imager of the paper's section 2.2 would see it."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kvtrack.errors import InputError
from kvtrack.geometry import Floats, View, project
from kvtrack_drivers.tables.trace_file import read_trace

SAD_MM = 1000.0
PANEL_WIDTH_MM, PANEL_HEIGHT_MM = 397.0, 298.0

CBCT_S = 60.0
CBCT_RATE_HZ = 11.0
CBCT_SPEED_DEG_S = 6.0
CBCT_SDD_MM = 1500.0
HALF_FAN_OFFSET_MM = 148.0
# The paper gives the loss to the half fan, about 40%, but not where its targets lay. This distance gives that loss.
CBCT_OFF_AXIS_MM = 109.0

TREATMENT_RATE_HZ = 5.0
TREATMENT_SPEED_DEG_S = 1.6
TREATMENT_SDD_MM = 1800.0
TREATMENT_ARC_DEG = 200.0
SHORTEST_TREATMENT_S = 10.0
LONGEST_TRACE_S = 4 * 3600.0


class Timing(NamedTuple):
    """What the paper leaves open, or does in two ways."""

    gap_s: float = 60.0
    start_deg: float = 0.0


class Session(NamedTuple):
    """The frames of one acquisition in which the target is on the panel."""

    time_s: Floats
    kv_angle_deg: Floats
    sdd_mm: float
    uv_mm: Floats
    truth_mm: Floats


@dataclass(frozen=True)
class Fraction:
    name: str
    group: str
    cbct: Session
    treatment: Session

    @property
    def frames(self) -> int:
        return len(self.cbct.time_s) + len(self.treatment.time_s)

    @property
    def cbct_lost(self) -> float:
        return 1 - len(self.cbct.time_s) / (CBCT_S * CBCT_RATE_HZ)


def load_fraction(path: Path, name: str, group: str, timing: Timing) -> Fraction:
    trace = read_trace(path)
    treated_from_s = CBCT_S + timing.gap_s
    if trace.duration_s < treated_from_s + SHORTEST_TREATMENT_S:
        parts = f"{CBCT_S:g} s of CBCT, a gap of {timing.gap_s:g} s (--gap-s) and {SHORTEST_TREATMENT_S:g} s to treat"
        raise InputError(path, f"lasts {trace.duration_s:.0f} s, too short for {parts}")
    if trace.duration_s > LONGEST_TRACE_S:
        raise InputError(path, f"lasts more than {LONGEST_TRACE_S / 3600:g} hours; are its times in seconds?")

    time_s = np.arange(CBCT_S * CBCT_RATE_HZ) / CBCT_RATE_HZ
    truth_mm = trace.at(time_s)[:, :3]
    set_up_mm = truth_mm.mean(axis=0)
    angle_deg = timing.start_deg + CBCT_SPEED_DEG_S * time_s
    cbct = _session(time_s, angle_deg, truth_mm - set_up_mm, half_fan=True)

    time_s = np.arange(treated_from_s, trace.duration_s, 1 / TREATMENT_RATE_HZ)
    travelled_deg = (TREATMENT_SPEED_DEG_S * (time_s - treated_from_s)) % (2 * TREATMENT_ARC_DEG)
    angle_deg = timing.start_deg + np.minimum(travelled_deg, 2 * TREATMENT_ARC_DEG - travelled_deg)
    treatment = _session(time_s, angle_deg, trace.at(time_s)[:, :3] - set_up_mm, half_fan=False)
    if len(treatment.time_s) < len(time_s) / 2 or not len(cbct.time_s):
        raise InputError(path, "the target is mostly off the panel; are its positions in millimetres?")
    return Fraction(name, group, cbct, treatment)


def _session(time_s: Floats, angle_deg: Floats, truth_mm: Floats, half_fan: bool) -> Session:
    sdd_mm = CBCT_SDD_MM if half_fan else TREATMENT_SDD_MM
    views = View(angle_deg, SAD_MM, sdd_mm)  # type: ignore[arg-type]
    x, y, z = truth_mm.T
    u, v = project(x + (CBCT_OFF_AXIS_MM if half_fan else 0.0), y, z, views)
    seen = (abs(u - (HALF_FAN_OFFSET_MM if half_fan else 0.0)) <= PANEL_WIDTH_MM / 2) & (abs(v) <= PANEL_HEIGHT_MM / 2)
    uv_mm = np.stack(project(x, y, z, views), axis=1)
    return Session(time_s[seen], angle_deg[seen] % 360, sdd_mm, uv_mm[seen], truth_mm[seen])
