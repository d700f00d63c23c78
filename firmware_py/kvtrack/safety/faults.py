"""Every named reason to distrust a frame. A member's bit is its code on the wire, so it never changes."""

from enum import IntFlag


class Fault(IntFlag):
    LOW_SCORE = 1 << 0
    TOO_FEW_MARKERS = 1 << 1
    SPACING_OFF_PLAN = 1 << 2
    IMPLAUSIBLE_JUMP = 1 << 3
    BLANK_IMAGE = 1 << 4
    SATURATED_IMAGE = 1 << 5
    FROZEN_IMAGE = 1 << 6
    EXPOSURE_DROP = 1 << 7
    MISSING_ANGLE = 1 << 8
    GANTRY_SPEED = 1 << 9
    TIME_BACKWARDS = 1 << 10
    FRAMES_STOPPED = 1 << 11
    FRAMES_LAGGING = 1 << 12
    UNREADABLE_FRAME = 1 << 13
    IMAGER_UNAVAILABLE = 1 << 14
    MISSED_DEADLINE = 1 << 15
    OUTPUT_FAILED = 1 << 16
    RECORDER_FAILED = 1 << 17
    INTERNAL_ERROR = 1 << 18
    NO_PLAN = 1 << 19
    COUCH_UNCONFIRMED = 1 << 20
    COUCH_MISMATCH = 1 << 21
    COUCH_ROTATED = 1 << 22
    SHUTTING_DOWN = 1 << 23
    FRAMES_TOO_SLOW = 1 << 24
    VIEWS_DISAGREE = 1 << 25
    BREATHING_LOST = 1 << 26
    BREATHING_MISMATCH = 1 << 27
    GHOST_IMAGE = 1 << 28


NO_FAULT = Fault(0)


def fault_names(faults: Fault) -> list[str]:
    return [str(fault.name).lower() for fault in faults]
