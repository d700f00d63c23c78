from kvtrack.belief import Belief
from kvtrack.frame import Exposure
from kvtrack.geometry import View
from kvtrack.ports import Message, Run
from kvtrack.safety.faults import NO_FAULT
from kvtrack.safety.result import Hold, Result, State


def message(
    *,
    sequence=1000,
    sent_s=100.5,
    run_id=0x12345678,
    mode="phantom",
    vendor="varian",
    angle_deg=45.0,
    position=(1.5, -2.0, 0.25),
    rotation=(0.5, 0.0, -1.0),
    state=State.TRACKING,
    hold=Hold.NONE,
    faults=NO_FAULT,
    source="kv",
    triggered=False,
    image_age_s=0.0,
    delay_s=0.0,
):
    """By default the worked example of docs/protocol.md."""
    estimate = Belief(position, 1.25, rotation, (1.5, -2.5, 0.5), learned=True)
    exposure = Exposure(12.25, View(angle_deg, 1000.0, 1500.0), source=source) if source in ("kv", "mv") else None
    result = Result(exposure, state, faults, hold, estimate, source=source, time_s=12.25, image_age_s=image_age_s)
    run = Run(run_id, mode, vendor, False, 200.0)
    return Message(run, sequence, sent_s, 0.004, result, delay_s, angle_deg, triggered)
