"""A fraction as one table of what was sent, whether a record or offline results tell of it."""

import math
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtrack.config import CoreSettings
from kvtrack.couch import Angles
from kvtrack.geometry import Floats, Vector
from kvtrack.plan import PATIENT_SIGNS, PatientPosition, Plan
from kvtrack.safety.result import Hold, State
from kvtrack_tools.reports.linked_records import Part

Rows = NDArray[np.void]
Mask = NDArray[np.bool_]
SOURCE_NAMES = {"kv": "kV frames", "mv": "MV frames", "breathing": "breathing samples", "coast": "coasted positions"}
LEAST_TURN_DEG = 0.2
UNKNOWN = (np.nan,) * 3
_FIELDS: dict[str, tuple[str, Any]] = {
    "at_s": ("f8", np.nan),
    "state": ("i1", State.LOST),
    "hold": ("i1", Hold.FAULT),
    "faults": ("i8", 0),
    "in_grace": ("?", False),
    "position_mm": ("3f8", UNKNOWN),
    "error95_mm": ("f8", np.nan),
    "interval95_mm": ("3f8", UNKNOWN),
    "rotation_deg": ("3f8", UNKNOWN),
    "source": ("U9", ""),  # empty where the row answers no measurement
    "arrived_s": ("f8", np.nan),  # less the delay that the site has declared
    "stamped_s": ("f8", np.nan),  # on the source's own clock
    "acquisition": ("i8", 0),
    "angle_deg": ("f8", np.nan),  # of the kV or MV source
    "markers_seen": ("f8", np.nan),
    "breathing": ("f8", np.nan),
    "latency_ms": ("f8", np.nan),
    "step_ms": ("f8", np.nan),
}
ROW = np.dtype([(name, kind) for name, (kind, _) in _FIELDS.items()])
"""Vectors are in room axes. `at_s` and `arrived_s` count from the fraction's start."""
_BLANK = {name: blank for name, (_, blank) in _FIELDS.items()}


def row(**known: Any) -> tuple[Any, ...]:
    """A blank row is a hold for a fault with no name, which stands for a service that sent nothing."""
    return tuple((_BLANK | known).values())


def are_frames(rows: Rows) -> Mask:
    return np.isin(rows["source"], ("kv", "mv"))


def show_markers(rows: Rows) -> Mask:
    """A frame in which the leaves hide every marker tells no more than a moment between frames."""
    return np.asarray(are_frames(rows) & (rows["markers_seen"] != 0))


class Shift(NamedTuple):
    at_s: float
    shift_mm: Vector
    typed: bool
    rtn_deg: float = 0.0
    """The couch's angle, with which its own axes turn."""


class Action(NamedTuple):
    at_s: float
    words: str
    by_operator: bool = True


class Timeline:
    """`open_timeline` makes one."""

    rows: Rows
    is_frame: Mask
    tracked: Mask
    """The rows that vouch for a position, between frames too."""
    permitted: Mask
    lasts_s: Floats

    def __init__(self, path: Path, name: str, settings: CoreSettings, plan: Plan | None) -> None:
        self.path, self.name, self.settings, self.plan = path, name, settings, plan
        self.gate = settings.gate_for(plan)
        self.margin_mm: float | None = self.gate.margin_mm
        """None for a record from before the gate had that rule."""
        self.patient_position: PatientPosition = plan.patient_position if plan else "HFS"
        self.signs: Floats = np.array(PATIENT_SIGNS[self.patient_position])
        """Room axes times these are the patient's left, superior and anterior."""
        self.kv_interval_s = plan.imaging.kv_interval_s if plan else None
        self.parts: list[Part] = []
        """The records. Offline results have none."""
        self.started: datetime | None = None
        """On the host's clock, which offline results know nothing of."""
        self.software = ""
        """Empty if offline results came without the settings that made them, so that the defaults are assumed."""
        self.simulated = False
        self.shifts: list[Shift] = []
        self.turns: list[tuple[float, Angles]] = []
        """When the couch took each new set of angles."""
        self._angles = Angles()
        self.actions: list[Action] = []
        self.unknown_pauses_s: list[float] = []
        """Where the imager's clock started afresh, and nothing tells how much time had passed."""
        self.dropped = self.missed_deadlines = self.lost_frames = 0
        self.duration_s = 0.0
        self.ended: str | None = None
        """Why the last record was closed; None if it never was."""

    def _keep(self, rows: Rows) -> None:
        self.rows, self.is_frame = rows, are_frames(rows)
        self.tracked = (rows["source"] != "") & (rows["state"] == State.TRACKING)
        self.permitted = rows["hold"] == Hold.NONE
        self.lasts_s = np.diff(rows["at_s"], append=self.duration_s)

    def _note_angles(self, at_s: float, angles: Angles) -> None:
        if math.dist(angles, self._angles) > LEAST_TURN_DEG:
            self._angles = angles
            self.turns.append((at_s, angles))

    def beyond_gate_mm(self, room_mm: Floats) -> Floats:
        """How far outside the tolerance each position lies on each axis; negative inside."""
        low, high = np.transpose(self.gate.tolerance_mm.ranges)
        return np.asarray(np.maximum(low - room_mm * self.signs, room_mm * self.signs - high))
