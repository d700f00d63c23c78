"""How much later MV frames arrive than kV frames, measured live with the turning gantry as their common clock."""

import threading
from contextlib import suppress

import numpy as np

from kvtrack.errors import InputError
from kvtrack.frame import Frame
from kvtrack.ports import KV_MINUS_MV_DEG, Arrival, FrameSource, Vendor
from kvtrack_drivers.images.conventions import PANEL_NAMES
from kvtrack_drivers.scans.portal_clock import Arc, NoCommonClock, match_by_angle

# Arrival times jitter, unlike a frame's own stamp: this is 0.15 s at full speed.
_MAX_MISFIT_DEG = 1.0


def watch(sources: list[FrameSource], seconds: float) -> list[tuple[float, str, float]]:
    """Each frame's arrival, source and angle, until the time is up or the user presses Ctrl-C."""
    seen: list[tuple[float, str, float]] = []
    stop = threading.Event()

    def deliver(arrival: Arrival) -> None:
        if isinstance(frame := arrival.frame, Frame):
            seen.append((arrival.arrived_s, frame.exposure.source, frame.exposure.view.angle_deg))

    for source in sources:
        source.warm_up()
    for source in sources:
        threading.Thread(target=source.run, args=(deliver, stop), daemon=True).start()
    print(f"Watching for {seconds:g} s, or until Ctrl-C. Deliver one arc with kV and MV imaging on.", flush=True)
    with suppress(KeyboardInterrupt):
        stop.wait(seconds)
    stop.set()
    return sorted(seen)


def mv_later_ms(seen: list[tuple[float, str, float]], vendor: Vendor) -> float:
    arcs = {}
    for source, label in PANEL_NAMES.items():
        arrived_s, angles_deg = np.reshape([(at_s, deg) for at_s, kind, deg in seen if kind == source], (-1, 2)).T
        if not len(arrived_s):
            raise InputError("the watched folders", f"no usable {label} frame arrived; see `kvtrack inspect`")
        arcs[source] = Arc.of(arrived_s, angles_deg - (KV_MINUS_MV_DEG[vendor] if source == "kv" else 0.0))
    try:
        return 1000 * match_by_angle(arcs["mv"], {0: arcs["kv"]}, _MAX_MISFIT_DEG).ahead_s
    except NoCommonClock as error:
        raise InputError("the watched folders", f"the MV frames cannot be timed, as {error}") from None
