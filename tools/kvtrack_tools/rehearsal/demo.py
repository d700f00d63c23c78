"""The real service on a simulated patient whose target slides along the kV beam, judged against the truth."""

import contextlib
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import structlog
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from kvtrack.geometry import Floats
from kvtrack.plan import Plan
from kvtrack.safety.result import Hold
from kvtrack_drivers.imagers.simulated_settings import SimulatedSettings
from kvtrack_drivers.simulator.playback import Playback
from kvtrack_drivers.simulator.settings import three_seeds
from kvtrack_tools.rehearsal.closed_loop import treat
from kvtrack_tools.rehearsal.rig import Heard, Rig
from kvtrack_tools.reports.page import AXIS_COLOURS, new_figure

GATE_MM = 3.0
CBCT_S, BLANK_AT_S = 12.0, 16.0
SLIDE_AT_S, SLIDE_S, SLIDE_EVERY_S, SLIDE_MM = 22.0, 10.0, 40.0, 8.0
PORTAL_HZ = 4.0


class Frames(NamedTuple):
    """One row for each frame that the controller heard of."""

    time_s: Floats
    true_mm: Floats
    sent_mm: Floats
    """NaN where no position was vouched for."""
    error95_mm: Floats
    permitted: NDArray[np.bool_]
    latency_ms: Floats
    is_mv: NDArray[np.bool_]


class KvAlone(NamedTuple):
    """What the service sends for the same patient without the MV frames."""

    time_s: Floats
    true_mm: Floats
    permitted: NDArray[np.bool_]


def demo(folder: Path, seconds: float, with_console: bool) -> None:
    imager = _imager(seconds, PORTAL_HZ)
    gate = {"tolerance_mm": GATE_MM, "resume": "automatic"}
    plan = Plan.model_validate({"markers": three_seeds().markers, "label": "Demo: prostate", "gate": gate})
    rig = Rig(folder, {"imager": imager}, plan)
    terminal = Console(markup=False, highlight=False, soft_wrap=True)
    terminal.print(f"A simulated prostate is imaged for {CBCT_S:g} s, then treated in a {GATE_MM:g} mm gate.")
    terminal.print(f"At {BLANK_AT_S:g} s the kV images go blank for a second.")
    terminal.print(f"At {SLIDE_AT_S:g} s it slides {SLIDE_MM:g} mm along the kV beam, which only the MV view can see.")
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
    with terminal.status("Treating the same patient without the MV view"):
        alone = _kv_alone(float(frames.time_s[-1]), plan)
    terminal.print(_summary(frames, alone))
    _plot(frames, alone, folder / "demo.png")
    terminal.print(f"\nPlot:   {folder / 'demo.png'}\nReport: kvtrack report {rig.records()[-1]}")


def _imager(seconds: float, portal_hz: float) -> dict[str, Any]:
    """A short CBCT and a slow arc. After each slide the target comes back."""
    arc = {"speed_deg_s": 1.6, "rate_hz": 5, "mv_on": True, "portal_hz": portal_hz}
    slide = {"kind": "slide", "duration_s": SLIDE_S, "distance_mm": SLIDE_MM}
    slides = [slide | {"at_s": at_s} for at_s in np.arange(SLIDE_AT_S, seconds, SLIDE_EVERY_S).tolist()]
    return {
        "driver": "simulated",
        "machine": "varian-truebeam",
        "columns": 512,
        "rows": 512,
        "setup_error_mm": [0.5, 1.0, -0.5],
        "arcs": [{"speed_deg_s": 6, "duration_s": CBCT_S}, arc | {"duration_s": max(seconds - CBCT_S, 0.1)}],
        "faults": [{"kind": "blank", "at_s": BLANK_AT_S, "duration_s": 1}, *slides],
    }


def _kv_alone(seconds: float, plan: Plan) -> KvAlone:
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    playback = Playback(SimulatedSettings.model_validate(_imager(seconds, portal_hz=0)), plan)
    verdicts = treat(playback)
    return KvAlone(
        np.array([verdict.at_s for verdict in verdicts]),
        np.array([playback.scene.displacement_mm(verdict.at_s) for verdict in verdicts]),
        np.array([verdict.result.hold is Hold.NONE for verdict in verdicts]),
    )


def _show_progress(rig: Rig, seconds: float, terminal: Console) -> None:
    began_s, told = time.monotonic(), ""
    columns = BarColumn(), TextColumn("{task.completed:.0f} of {task.total:.0f} s"), TextColumn("{task.description}")
    with Progress(*columns, console=terminal, transient=True) as progress:
        task = progress.add_task("", total=seconds)
        while (elapsed_s := time.monotonic() - began_s) < seconds and rig.process and rig.process.poll() is None:
            _, because, packet = rig.heard[-1]
            beam = f"held ({because})" if because else "permitted"
            news = f"{packet.state.name.lower()}, beam {beam}" if packet else told
            progress.update(task, completed=elapsed_s, description=news)
            if packet and news != told:
                terminal.print(f"{elapsed_s:5.1f} s  {news}")
                told = news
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
        np.array([packet.source == "mv" for packet, _ in packets]),
    )


def _permitted_outside_s(run: Frames | KvAlone) -> float:
    outside = run.permitted & (np.abs(run.true_mm).max(axis=1) > GATE_MM)
    return float(np.diff(run.time_s)[outside[:-1]].sum())


def _summary(frames: Frames, alone: KvAlone) -> str:
    tracked = np.isfinite(frames.error95_mm)
    error_mm = np.linalg.norm(frames.sent_mm - frames.true_mm, axis=1)[tracked]
    median_ms, tail_ms, worst_ms = np.percentile(frames.latency_ms, [50, 99, 100])
    furthest_mm = np.abs(frames.true_mm[frames.permitted]).max(initial=0)
    return (
        f"\nFrames    {(~frames.is_mv).sum()} kV and {frames.is_mv.sum()} MV: "
        f"{tracked.sum()} tracked, beam permitted in {frames.permitted.sum()}"
        f"\n3D error  {np.sqrt(np.mean(error_mm**2)):.2f} mm RMS, {error_mm.max():.2f} mm at worst,"
        f" {np.mean(error_mm <= frames.error95_mm[tracked]):.0%} within the stated error95"
        f"\nGate      the target was truly at most {furthest_mm:.1f} mm off on any axis with the beam permitted"
        f"\nSlide     the beam was permitted for {_permitted_outside_s(frames):.1f} s with the target outside the gate;"
        f" with kV alone it would have been {_permitted_outside_s(alone):.1f} s"
        f"\nLatency   {median_ms:.2f} ms median, {tail_ms:.2f} ms 99th percentile, {worst_ms:.2f} ms at worst"
    )


def _plot(frames: Frames, alone: KvAlone, path: Path) -> None:
    figure = new_figure(10, 9)
    *position_axes, error_axes, beam_axes = figure.subplots(5, sharex=True, height_ratios=[3, 3, 3, 3, 1.4])
    time_s, is_mv = frames.time_s, frames.is_mv
    for axes, (name, colour), true, sent in zip(
        position_axes, AXIS_COLOURS.items(), frames.true_mm.T, frames.sent_mm.T, strict=True
    ):
        axes.plot(time_s, true, color="0.3", linewidth=1, label="truth")
        axes.plot(time_s[~is_mv], sent[~is_mv], ".", color=colour, markersize=4, label="sent for a kV frame")
        axes.plot(time_s[is_mv], sent[is_mv], "x", color=colour, markersize=5, label="sent for an MV frame")
        axes.hlines([-GATE_MM, GATE_MM], time_s[0], time_s[-1], "0.5", "dashed", linewidth=0.8, label="gate")
        axes.set_ylabel(f"{name} (mm)")
    error_axes.plot(time_s, frames.error95_mm, color="0.3", linewidth=1, label="stated error95")
    error_axes.plot(time_s, np.linalg.norm(frames.sent_mm - frames.true_mm, axis=1), "k.", markersize=4, label="true")
    error_axes.set(ylabel="3D error (mm)", ylim=(0, None))
    for axes in (*position_axes, error_axes):
        band = {"transform": axes.get_xaxis_transform(), "step": "post", "color": "0.9", "linewidth": 0, "zorder": 0}
        axes.fill_between(time_s, ~frames.permitted, label="beam held", **band)
    runs: dict[str, Frames | KvAlone] = {"kV alone": alone, "kV and MV": frames}
    for row, run in enumerate(runs.values()):
        outside = np.abs(run.true_mm).max(axis=1) > GATE_MM
        for shown, colour, label in (
            (run.permitted & ~outside, "0.55", "beam permitted"),
            (run.permitted & outside, "tab:red", "beam permitted with the target outside the gate"),
        ):
            bar = {"step": "post", "color": colour, "linewidth": 0, "label": label if row else None}
            beam_axes.fill_between(run.time_s, row - 0.35, row - 0.35 + 0.7 * shown, **bar)
    beam_axes.set(yticks=[0, 1], yticklabels=list(runs), xlabel="Time (s)", xlim=(time_s[0], time_s[-1]))
    for axes in (position_axes[0], error_axes, beam_axes):
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=5, frameon=False, borderpad=0)
    figure.suptitle(f"kvtrack on a simulated prostate that slides along the kV beam at {SLIDE_AT_S:g} s")
    figure.savefig(path, dpi=110)
