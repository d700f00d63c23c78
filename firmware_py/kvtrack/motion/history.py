"""The last few seconds of a path, which can be read at any moment, whatever the rate of its samples."""

from typing import Annotated

from kvtrack.geometry import Floats, Vector
from kvtrack.jit import kernel
from kvtrack.kernel_state import KernelState

LENGTH = 256
"""Over 8 s at 30 frames a second."""
GAP_S = 1.5


class History(KernelState):
    count: int
    unbroken_from: int
    """The first entry since the last gap."""
    time_s: Annotated[Floats, LENGTH]
    position_mm: Annotated[Floats, LENGTH, 3]


@kernel
def append(history: History, time_s: float, position_mm: Vector) -> None:
    if history.count and time_s - history.time_s[(history.count - 1) % LENGTH] > GAP_S:
        history.unbroken_from = history.count
    history.unbroken_from = max(history.unbroken_from, history.count + 1 - LENGTH)
    slot = history.count % LENGTH
    history.time_s[slot] = time_s
    for axis in range(3):
        history.position_mm[slot, axis] = position_mm[axis]
    history.count += 1


@kernel
def position_at(history: History, time_s: float) -> Vector:
    """Interpolated linearly. Before the last gap ended, it is the first position after that gap."""
    low, high = history.unbroken_from, history.count - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if history.time_s[middle % LENGTH] <= time_s else (low, middle)
    low, high = low % LENGTH, high % LENGTH
    span_s = max(history.time_s[high] - history.time_s[low], 1e-9)
    share = min(max((time_s - history.time_s[low]) / span_s, 0.0), 1.0)
    path = history.position_mm
    return (
        path[low, 0] + share * (path[high, 0] - path[low, 0]),
        path[low, 1] + share * (path[high, 1] - path[low, 1]),
        path[low, 2] + share * (path[high, 2] - path[low, 2]),
    )
