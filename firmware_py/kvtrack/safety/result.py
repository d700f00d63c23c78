"""What the core concludes from each event, and what the operator is told about it."""

from dataclasses import dataclass, replace
from enum import IntEnum

from kvtrack.belief import Belief
from kvtrack.frame import Breathing, Exposure, Sightings, Source, Tick
from kvtrack.safety.fault_table import ANOTHER_VIEW, FAULT_TABLE, LOSING_FAULTS
from kvtrack.safety.faults import Fault


class State(IntEnum):
    """Only TRACKING vouches for the position. The values are wire codes."""

    SEARCHING = 0
    LEARNING = 1
    TRACKING = 2
    LOST = 3


class Hold(IntEnum):
    """Why the beam is held. The values are wire codes."""

    NONE = 0
    FAULT = 1
    NOT_TRACKING = 2
    UNCERTAIN = 3
    OUTSIDE_GATE = 4
    ROTATION = 5
    AWAITING_RESUME = 6
    TOO_MOBILE = 7


HOLD_ADVICE: dict[Hold, tuple[str, str]] = {
    Hold.NOT_TRACKING: (
        "The target's depth and the markers' layout are still being learned.",
        ANOTHER_VIEW,
    ),
    Hold.UNCERTAIN: (
        "The position is less certain than the gate allows.",
        f"{ANOTHER_VIEW} If that fails, centre the target or image faster.",
    ),
    Hold.OUTSIDE_GATE: (
        "The target is outside the gate.",
        "Wait for it to return, or apply the suggested couch shift.",
    ),
    Hold.ROTATION: (
        "The target's rotation is outside the gate, or cannot be measured.",
        "Correct the rotation with the couch or a new set-up. Measuring it needs three markers in view.",
    ),
    Hold.AWAITING_RESUME: (
        "The beam stays held after an excursion, a couch shift or a restart.",
        "Check the patient, then resume.",
    ),
    Hold.TOO_MOBILE: (
        "The target may move too far between kV frames, and no breathing signal is following it.",
        "Switch to continuous kV. Sparse kV needs 10 s of that first, and in free breathing a good breathing signal.",
    ),
}


@dataclass(slots=True)
class Result:
    exposure: Exposure | None
    """Of the frame that this answers, if there is one."""
    state: State
    faults: Fault
    hold: Hold
    belief: Belief
    in_grace: bool = False
    """The beam is permitted although the target is outside the gate: the warning before a hold."""
    source: Source = "kv"
    """The kind of measurement that this answers."""
    time_s: float | None = None
    """Of that measurement, as it was stamped."""
    sightings: Sightings | None = None
    """What was seen in the frame."""
    image_age_s: float = 0.0
    """From the newest frame that showed the markers to this measurement."""
    image_wanted: bool = False
    """A kV frame now would do most to keep the beam on."""
    breathing: float | None = None
    """The breathing signal, if this measurement holds a sample of it."""

    def answering(self, measurement: Sightings | Breathing | Tick) -> "Result":
        """Fills in which measurement this is the verdict on."""
        if isinstance(measurement, Sightings):
            self.exposure, self.sightings, self.breathing = measurement.exposure, measurement, measurement.breathing
            self.source, self.time_s = self.exposure.source, self.exposure.time_s
        elif isinstance(measurement, Breathing):
            self.source, self.time_s, self.breathing = "breathing", measurement.time_s, measurement.value
        else:
            self.source, self.time_s = "coast", measurement.time_s
        return self

    def held_for(self, faults: Fault) -> "Result":
        """This result with more faults, found after it was made."""
        state = state_when_lost(self.belief) if faults & LOSING_FAULTS else self.state
        return replace(self, state=state, faults=self.faults | faults, hold=Hold.FAULT, in_grace=False)


def state_when_lost(belief: Belief) -> State:
    return State.SEARCHING if belief.position_mm is None else State.LOST


def advice(hold: Hold, faults: Fault) -> list[tuple[str, str]]:
    """Each cause of a hold, in words, with what to do about it."""
    if faults:
        return [(FAULT_TABLE[fault].meaning, FAULT_TABLE[fault].action) for fault in faults]
    return [HOLD_ADVICE[hold]] if hold in HOLD_ADVICE else []
