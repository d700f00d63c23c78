"""The couch's moves in a phantom run: as they were entered, and as the images show them."""

from typing import NamedTuple

import numpy as np

from kvtrack.geometry import Floats
from kvtrack.safety.fault_table import COUCH_IN_DOUBT
from kvtrack.safety.faults import Fault
from kvtrack_tools.qa.causes import along_axes
from kvtrack_tools.qa.criteria import Criteria
from kvtrack_tools.qa.findings import Check, confirm
from kvtrack_tools.qa.readings import AS_GOOD, READINGS, Reading, listed
from kvtrack_tools.qa.views import Views
from kvtrack_tools.reports.timeline import Mask, Rows, Shift, Timeline, show_markers

ONE_MOVE_S = 10.0
LEAST_FRAMES = 3
COUCH_AXES = ("lateral", "longitudinal", "vertical")
READOUTS = ("LAT", "LNG", "VRT")
SLACK_MM2 = 0.25
"""A couch and a platform agree no better, so a named mistake may fit this much worse than the best shift of all."""


class Move(NamedTuple):
    """Shifts are one move if they are close together, or if nothing was tracked between them.

    Frames report a travelling couch in steps, axes may be typed in turn, and a mistake may be put right.
    """

    at_s: float
    until_s: float
    entered_mm: Floats
    typed: bool
    error_mm: Floats = np.zeros(3)
    """How much further the images show that the phantom went, if that is beyond doubt."""
    mistake: str = ""


def _shifts(timeline: Timeline) -> list[Shift]:
    """Those before the first tracked frame set the phantom up, so they are no part of its displacement."""
    first_s = timeline.rows["at_s"][timeline.tracked].min(initial=np.inf)
    return [shift for shift in timeline.shifts if shift.at_s > first_s]


def entered_moves(timeline: Timeline) -> list[Move]:
    moves: list[Move] = []
    tracked_s = timeline.rows["at_s"][timeline.tracked]
    for at_s, shift_mm, typed, _ in _shifts(timeline):
        last_s = moves[-1].until_s if moves else -np.inf
        if at_s - last_s < ONE_MOVE_S or np.searchsorted(tracked_s, last_s) == np.searchsorted(tracked_s, at_s):
            moves[-1] = moves[-1]._replace(until_s=at_s, entered_mm=moves[-1].entered_mm + shift_mm)
        else:
            moves.append(Move(at_s, at_s, np.array(shift_mm), typed))
    return moves


def couch_mm(timeline: Timeline, moves: list[Move], at_s: Floats) -> Floats:
    """How far the couch had carried the phantom at each time."""
    steps = sorted(
        [(shift.at_s, *shift.shift_mm) for shift in _shifts(timeline)] + [(m.until_s, *m.error_mm) for m in moves]
    )
    totals_mm = np.cumsum([(0.0, 0.0, 0.0), *(step[1:] for step in steps)], axis=0)
    return np.asarray(totals_mm[np.searchsorted([step[0] for step in steps], at_s, "right")])


def followed(timeline: Timeline, moves: list[Move]) -> Mask:
    """The frames that show where the phantom was: those tracked, and those doubted only for the couch's sake."""
    rows = timeline.rows
    doubted = (rows["faults"] & Fault.COUCH_MISMATCH != 0) & (rows["faults"] & ~int(COUCH_IN_DOUBT) == 0)
    doubted &= np.isfinite(rows["position_mm"]).all(axis=1)
    for move in moves:
        doubted &= (rows["at_s"] < move.at_s) | (rows["at_s"] >= move.until_s)
    return np.asarray(show_markers(rows) & (timeline.tracked | doubted))


def as_seen(moves: list[Move], frames: Rows, residual_mm: Floats, criteria: Criteria) -> list[Move]:
    """`residual_mm` is each frame's position, less the trace and the shifts as they were entered."""
    stretch, seen = np.searchsorted([move.at_s for move in moves], frames["at_s"], "right"), []
    for number, move in enumerate(moves):
        before, after = stretch == number, stretch == number + 1
        if min(before.sum(), after.sum()) >= LEAST_FRAMES:
            left_mm = residual_mm[after] - Views(frames[before]).offset_mm(residual_mm[before])
            move = _explained(move, Views(frames[after]), left_mm, criteria)
        seen.append(move)
    return seen


def _explained(move: Move, views: Views, left_mm: Floats, criteria: Criteria) -> Move:
    error_mm = views.offset_mm(left_mm)
    least, as_entered = views.misfit_mm2(left_mm - error_mm), views.misfit_mm2(left_mm)
    if np.abs(error_mm).max() < criteria.mean_mm or as_entered < max(2 * least, least + criteria.mean_mm**2):
        return move
    shifts_mm = {_in_couch_words(reading): reading.of(move.entered_mm) for reading in READINGS[1:]} | {
        "The couch did not move": np.zeros(3),
        "The couch shift is ten times too large, as if millimetres were taken for centimetres": move.entered_mm / 10,
    }
    misfits = {words: views.misfit_mm2(left_mm - mm + move.entered_mm) for words, mm in shifts_mm.items()}
    enough = min(AS_GOOD * min(misfits.values()), AS_GOOD * least + SLACK_MM2)
    for words, misfit in misfits.items():
        if misfit <= enough:
            return move._replace(error_mm=shifts_mm[words] - move.entered_mm, mistake=words)
    return move._replace(error_mm=error_mm, mistake="The couch did not move as stated")


def _in_couch_words(reading: Reading) -> str:
    clauses = []
    if reading.swapped:
        clauses.append(f"the {listed([COUCH_AXES[axis] for axis in reading.swapped])} couch axes are swapped")
    if reading.reversed:
        clauses.append(reversed_signs(reading.reversed))
    return ", and ".join(clauses).capitalize()


def reversed_signs(axes: list[int]) -> str:
    return f"the {listed([COUCH_AXES[k] for k in axes])} couch {'sign is' if len(axes) == 1 else 'signs are'} reversed"


def move_check(timeline: Timeline, number: int, move: Move) -> Check:
    wrong = np.abs(move.error_mm) >= np.abs(move.error_mm).max() / 3 if move.mistake else np.zeros(3, bool)
    rows = timeline.rows
    held_s = rows["at_s"][(rows["faults"] & Fault.COUCH_MISMATCH != 0) & (rows["at_s"] >= move.at_s)]
    readouts = listed([READOUTS[axis] for axis in np.flatnonzero(wrong)])
    advice = (
        f"{move.mistake}. Shift {number} was {'entered' if move.typed else 'read'} as {along_axes(move.entered_mm)}, "
        f"but the images show {along_axes(move.entered_mm + move.error_mm)}. "
        + (f"kvtrack held the beam for `couch_mismatch` at {held_s[0]:.0f} s. " if len(held_s) else "")
        + f"Check {readouts} against the linac's read-out, and that the site file names the right machine."
    )
    return confirm(f"The phantom moved as couch shift {number} says", ~wrong, advice)
