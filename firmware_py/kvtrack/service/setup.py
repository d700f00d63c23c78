"""What the operator has entered in a fraction, which must outlive a restart, and what a couch entry means."""

from typing import Any, Literal, NamedTuple, Self

from kvtrack import couch
from kvtrack.couch import Angles, Readout
from kvtrack.events import Command, CouchShifted, MarkerExcluded
from kvtrack.frame import Couch
from kvtrack.geometry import Vector, to_couch_axes, turn_deg
from kvtrack.ports import Vendor
from kvtrack.requests import MoveCouch, Refusal
from kvtrack.settings import Settings, Triple

MAX_SHIFT_CM = 10.0
MAX_TILT_DEG = 10.0
_ROUNDING = 1e-6
_STILL = Readout(0.0, 0.0, 0.0)

Why = Literal["start", "corrected", "moved"]


class Setup(Settings):
    readout: Readout | None = None
    angles: Angles = Angles()
    shifted_mm: Triple = (0.0, 0.0, 0.0)
    """The sum of the shifts, typed or read from the frames, in axes that turn with the couch."""
    couch_entries: int = 0
    excluded: tuple[int, ...] = ()

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def shifted(self, shift_mm: Vector, rtn_deg: float) -> Self:
        shift_mm = to_couch_axes(shift_mm, rtn_deg)
        return self.but(shifted_mm=tuple(a + b for a, b in zip(self.shifted_mm, shift_mm, strict=True)))

    def to_restore(self) -> list[Command]:
        """What a new pipeline cannot find out for itself."""
        turned = [CouchShifted((0.0, 0.0, 0.0), (0.0, 0.0, self.angles.rtn_deg))] if self.angles.rtn_deg else []
        return [*turned, *map(MarkerExcluded, self.excluded)]


class CouchEntry(NamedTuple):
    setup: Setup
    why: Why
    move: CouchShifted | None
    words: str


def enter_couch(setup: Setup, request: MoveCouch, vendor: Vendor, imaged: bool, in_frames: Couch | None) -> CouchEntry:
    """`in_frames` is what the frames say of the couch's angles."""
    if request.couch_entries not in (None, setup.couch_entries):
        raise Refusal("another couch entry has been made since this one was begun; check what has been applied")
    typed, before = request.readout, setup.readout
    starts = request.start or (typed is not None and before is None and not request.relative)
    if typed and starts and not request.start and (imaged or _could_be_a_shift(typed)):
        raise Refusal(
            "the couch's starting position is not known, so this could be a start or a shift; "
            "enter it as the start (--start) if the couch has not moved, or else enter the change (--by)"
        )
    if typed is None or starts:
        shift, readout = _STILL, typed or before
    elif request.relative:
        shift, readout = typed, before and Readout(*(old + step for old, step in zip(before, typed, strict=True)))
    else:
        shift, readout = couch.change(before or typed, typed), typed
    if max(map(abs, shift)) > MAX_SHIFT_CM:
        since = "" if request.relative else f" from {before}"
        raise Refusal(f"that is a shift of over {MAX_SHIFT_CM:g} cm{since}; the values are in centimetres")

    typed_deg = [request.pitch_deg, request.roll_deg, request.rtn_deg]
    # The core follows the angles that the frames carry. A pitch or roll of 0 there may just be missing.
    carried = [bool(in_frames and (axis == 2 or in_frames.rotation_deg[axis])) for axis in range(3)]
    used_deg = [None if known else angle for angle, known in zip(typed_deg, carried, strict=True)]
    angles = _angles_after(setup.angles, used_deg, request.relative)
    turn = Angles(*map(turn_deg, setup.angles, angles))
    if starts:  # only changes of pitch and roll matter, but the plan's layout turns with the couch angle itself
        turn = Angles(rtn_deg=turn.rtn_deg)
    rtn_deg = in_frames.rotation_deg[2] if in_frames else angles.rtn_deg
    shift_mm = couch.to_room_mm(shift, vendor, rtn_deg)
    after = setup.shifted(shift_mm, rtn_deg).but(readout=readout, angles=angles, couch_entries=setup.couch_entries + 1)
    moves = [str(part) for part in (shift, turn) if max(map(abs, part)) > _ROUNDING]
    move = CouchShifted(shift_mm, (turn[0], turn[1], turn[2])) if moves else None
    if starts:
        words = "Noted as the couch's starting position. NO shift was applied: enter the position again after one."
    elif moves:
        words = f"Couch move of {' and '.join(moves)} noted. The images must confirm it."
    else:
        words = "The couch has not moved."
    if used_deg != typed_deg:
        words += " An angle that the frames carry is taken from the frames, not from this entry."
    return CouchEntry(after, "moved" if not starts else "corrected" if before else "start", move, words)


def _could_be_a_shift(typed: Readout) -> bool:
    return max(map(abs, couch.change(_STILL, typed))) <= MAX_SHIFT_CM


def _angles_after(before: Angles, typed_deg: list[float | None], relative: bool) -> Angles:
    pairs = zip(before, typed_deg, strict=True)
    angles = Angles(*(old if new is None else turn_deg(0.0, new + old * relative) for old, new in pairs))
    if max(abs(angles.pitch_deg), abs(angles.roll_deg)) > MAX_TILT_DEG:
        raise Refusal(f"that is a pitch or roll of over {MAX_TILT_DEG:g} degrees")
    return angles
