"""The real service on a simulated breathing patient, judged against the simulator's truth."""

import contextlib
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from kvtrack.geometry import Floats
from kvtrack_drivers.imagers.simulated_settings import SimulatedSettings
from kvtrack_drivers.simulator.settings import three_seeds
from kvtrack_tools.rehearsal.rig import Heard, Rig
from kvtrack_tools.reports.page import AXIS_COLOURS, new_figure

GATE_MM = 3.0
BLANK_AT_S = 21.0


class Frames(NamedTuple):
    """One row for each frame that the controller heard of."""

    time_s: Floats
    true_mm: Floats
    sent_mm: Floats
    """NaN where no position was vouched for."""
    error95_mm: Floats
    permitted: NDArray[np.bool_]
    latency_ms: Floats


def demo(folder: Path, seconds: float, with_console: bool) -> None:
    imager = {
        "driver": "simulated",
        "machine": "varian-obi",
        "body": "abdomen",
        "clips": 3,
        "motion": "breathing",
        "setup_error_mm": [1.0, 1.0, -1.0],
        "arcs": [{"speed_deg_s": 6, "duration_s": seconds}],
        "faults": [{"kind": "blank", "at_s": BLANK_AT_S, "duration_s": 1}],
    }
    plan = three_seeds().model_copy(update={"label": "Demo: liver, free breathing"})
    rig = Rig(folder, {"imager": imager, "gate": {"tolerance_mm": GATE_MM, "resume": "automatic"}}, plan)
    terminal = Console(markup=False, highlight=False, soft_wrap=True)
    terminal.print(f"A simulated patient breathes in and out of a {GATE_MM:g} mm gate while the gantry turns.")
    terminal.print(f"At {BLANK_AT_S:g} s the images go blank for a second.")
    with contextlib.ExitStack() as running:
        with terminal.status("Starting the service; the first start compiles its kernels, which takes a minute"):
            running.enter_context(rig)
        if with_console:
            terminal.print(f"Open the console: {running.enter_context(rig.console())}")
        with contextlib.suppress(KeyboardInterrupt):
            _show_progress(rig, seconds, terminal)
    frames = _frames(rig.heard, SimulatedSettings.model_validate(imager))
    if not np.isfinite(frames.sent_mm).any():
        terminal.print(f"Nothing was tracked. The service's log is {rig.log_file}")
        raise SystemExit(1)
    terminal.print(_summary(frames))
    _plot(frames, folder / "demo.png")
    terminal.print(f"\nPlot:   {folder / 'demo.png'}\nReport: kvtrack report {rig.records()[-1]}")


def _show_progress(rig: Rig, seconds: float, terminal: Console) -> None:
    began_s, told = time.monotonic(), ""
    columns = BarColumn(), TextColumn("{task.completed:.0f} of {task.total:.0f} s"), TextColumn("{task.description}")
    with Progress(*columns, console=terminal, transient=True) as progress:
        task = progress.add_task("", total=seconds)
        while (elapsed_s := time.monotonic() - began_s) < seconds and rig.process and rig.process.poll() is None:
            _, because, packet = rig.heard[-1]
            state = packet.state.name.lower() if packet else told
            beam = f"held ({because})" if because else "permitted"
            progress.update(task, completed=elapsed_s, description=f"{state}, beam {beam}")
            if state != told:
                terminal.print(f"{elapsed_s:5.1f} s  {state}" + f" ({because})" * (state == "lost"))
                told = state
            time.sleep(0.1)


def _frames(heard: list[Heard], imager: SimulatedSettings) -> Frames:
    scene = imager.scene()
    packets = [(packet, because) for _, because, packet in heard if packet and packet.frame_time_s is not None]
    time_s = np.array([packet.frame_time_s for packet, _ in packets])
    return Frames(
        time_s,
        np.array([scene.displacement_mm(moment_s) for moment_s in time_s]),
        np.array([packet.position_mm or (None, None, None) for packet, _ in packets], np.float64),
        np.array([packet.error95_mm for packet, _ in packets], np.float64),
        np.array([not because for _, because in packets]),
        np.array([packet.age_ms for packet, _ in packets]),
    )


def _summary(frames: Frames) -> str:
    tracked = np.isfinite(frames.error95_mm)
    error_mm = np.linalg.norm(frames.sent_mm - frames.true_mm, axis=1)[tracked]
    median_ms, tail_ms, worst_ms = np.percentile(frames.latency_ms, [50, 99, 100])
    furthest_mm = np.abs(frames.true_mm[frames.permitted]).max(initial=0)
    return (
        f"\nFrames    {len(tracked)}: {tracked.sum()} tracked, beam permitted in {frames.permitted.sum()}"
        f"\n3D error  {np.sqrt(np.mean(error_mm**2)):.2f} mm RMS, {error_mm.max():.2f} mm at worst,"
        f" {np.mean(error_mm <= frames.error95_mm[tracked]):.0%} within the stated error95"
        f"\nGate      the target was truly at most {furthest_mm:.1f} mm off on any axis with the beam permitted"
        f"\nLatency   {median_ms:.2f} ms median, {tail_ms:.2f} ms 99th percentile, {worst_ms:.2f} ms at worst"
    )


def _plot(frames: Frames, path: Path) -> None:
    figure = new_figure(10, 8)
    *position_axes, error_axes = all_axes = figure.subplots(4, sharex=True)
    time_s = frames.time_s
    for axes, (name, colour), true, sent in zip(
        position_axes, AXIS_COLOURS.items(), frames.true_mm.T, frames.sent_mm.T, strict=True
    ):
        axes.plot(time_s, true, color="0.3", linewidth=1, label="truth")
        axes.plot(time_s, sent, ".", color=colour, markersize=4, label="sent")
        axes.hlines([-GATE_MM, GATE_MM], time_s[0], time_s[-1], "0.5", "dashed", linewidth=0.8, label="gate")
        axes.set_ylabel(f"{name} (mm)")
    error_axes.plot(time_s, frames.error95_mm, color="0.3", linewidth=1, label="stated error95")
    error_axes.plot(time_s, np.linalg.norm(frames.sent_mm - frames.true_mm, axis=1), "k.", markersize=4, label="true")
    error_axes.set(xlabel="Time (s)", ylabel="3D error (mm)", ylim=(0, None), xlim=(time_s[0], time_s[-1]))
    for axes in all_axes:
        band = {"transform": axes.get_xaxis_transform(), "step": "post", "color": "0.9", "linewidth": 0, "zorder": 0}
        axes.fill_between(time_s, ~frames.permitted, label="beam held", **band)
    for axes in (position_axes[0], error_axes):
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, borderpad=0)
    figure.suptitle("kvtrack on a simulated liver patient: positions are sent once depth has been learned")
    figure.savefig(path, dpi=110)
