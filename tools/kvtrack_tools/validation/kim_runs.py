"""kvtrack against KIM, from KIM's own sightings of a phantom that a robot moved on real linacs.

The logs do not say which trace was played, when it began or where the robot's home lay. All three are fitted to KIM's
positions in the two directions that the imager resolves, so that neither side's depth has a say in the truth.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from kvtrack.config import CoreSettings
from kvtrack.errors import InputError
from kvtrack.geometry import Floats
from kvtrack.motion.parameters import MotionParameters
from kvtrack.safety.result import State
from kvtrack_drivers.tables.kim_log import KimRun, read_kim_run
from kvtrack_drivers.tables.sightings_file import measurements_from
from kvtrack_drivers.tables.trace_file import Trace, read_trace
from kvtrack_tools.analysis.kim_import import sightings_columns, vendor_of
from kvtrack_tools.analysis.parallel import on_each
from kvtrack_tools.analysis.runs import Choices, infer_rows
from kvtrack_tools.qa.alignment import STEP_S, Misfit
from kvtrack_tools.qa.readings import AS_IT_IS
from kvtrack_tools.qa.views import Views, along_the_beam
from kvtrack_tools.reports.timeline import ROW, row
from kvtrack_tools.study.runner import load_kernels
from kvtrack_tools.validation.figures import Row, basis_of, cell, percent, rms
from kvtrack_tools.validation.inputs import Data, Found
from kvtrack_tools.validation.traces import Bench

GOOD_MM, WRONG_MM = 2.0, 5.0
"""How far KIM's sighting lies from the robot, across the beam."""
MOST_MISFIT_MM = 0.7
"""Beyond this median distance, a trace is not the one that was played."""
FINE_STEP_S = 0.002


class Scored(NamedTuple):
    """One for each frame of the treatment."""

    ours_mm: Floats
    kim_mm: Floats
    trusted: Floats
    sighting_off_mm: Floats
    ours_across_mm: Floats


def kim_runs(data: Data, bench: Bench) -> Iterator[Row]:
    if not data.kim_logs:
        return
    traces = []
    for found in data.robot_traces:
        with suppress(InputError):
            traces.append(read_trace(found.path))
    load_kernels([])
    outcomes = on_each(lambda log: _score(log, traces, bench.parameters), data.kim_logs, "KIM's runs", bench.jobs)
    table, scored, ratios = "RMS 3D error on KIM's runs at real linacs", {}, []
    for log, outcome in zip(data.kim_logs, outcomes, strict=True):
        if outcome:
            scored[log.fingerprint] = outcome
            ratios.append(_ratio(outcome))
            yield Row(table, log.name.removeprefix("kim:"), log.fingerprint, _cells(outcome))
    if scored:
        pooled, basis = Scored(*np.hstack(list(scored.values()))), basis_of(scored)
        yield Row(table, "All runs", basis, _cells(pooled))
        wrong = pooled.sighting_off_mm > WRONG_MM
        passed_on = wrong & (pooled.trusted > 0) & (pooled.ours_across_mm > WRONG_MM)
        cells = {
            "Median run's share of KIM's": cell(float(np.median(ratios))),
            f"Sightings over {WRONG_MM:g} mm wrong": str(wrong.sum()),
            "Of those, passed on": str(passed_on.sum()),
        }
        yield Row("KIM's runs together", "All runs", basis, cells)
    if left_out := len(outcomes) - len(scored):
        yield Row("KIM's runs left out", "No robot trace fits", "", {"Runs": str(left_out)})


def _ratio(scored: Scored) -> float:
    good = scored.sighting_off_mm < GOOD_MM
    return rms(scored.ours_mm[good]) / rms(scored.kim_mm[good])


def _cells(scored: Scored) -> dict[str, str]:
    good = scored.sighting_off_mm < GOOD_MM
    return {
        "kvtrack, mm": cell(rms(scored.ours_mm[good])),
        "KIM, mm": cell(rms(scored.kim_mm[good])),
        "Share of KIM's": cell(_ratio(scored)),
        "Trusted, %": percent(scored.trusted[good].sum(), good.sum()),
    }


def _score(log: Found, traces: list[Trace], parameters: MotionParameters) -> Scored | None:
    """Up to any couch shift, at which the robot may have been stopped. The treatment follows the longest pause."""
    run = read_kim_run(log.path.parent, vendor_of(log.name.removeprefix("kim:").split()[0]), first_log_only=True)
    kim_mm = run.markers_mm.mean(axis=1)
    if len(run.time_s) < 2 or not np.isfinite(kim_mm).all() or (fitted := _truth_mm(run, kim_mm, traces)) is None:
        return None
    truth_mm, beam = fitted
    rows = measurements_from(sightings_columns(run), log.path)
    results = infer_rows(rows, log.path, Choices(CoreSettings(), None, None, parameters), None).results
    ours_mm = np.array([result.belief.position_mm or (0.0, 0.0, 0.0) for result in results]) - truth_mm
    columns = np.array(
        [
            *np.linalg.norm([ours_mm, kim_mm - truth_mm], axis=2),
            [result.state is State.TRACKING for result in results],
            _across_mm(kim_mm - truth_mm, beam),
            _across_mm(ours_mm, beam),
        ]
    )
    return Scored(*columns[:, np.diff(run.time_s).argmax() + 1 :])


def _across_mm(error_mm: Floats, beam: Floats) -> Floats:
    return np.asarray(np.linalg.norm(np.cross(error_mm, beam), axis=1))


def _truth_mm(run: KimRun, kim_mm: Floats, traces: list[Trace]) -> tuple[Floats, Floats] | None:
    """The robot's position at each frame, and the direction of the frame's beam."""
    frames = np.repeat(np.array([row()], ROW), len(kim_mm))
    frames["at_s"], frames["angle_deg"], frames["position_mm"] = run.time_s, run.kv_angle_deg, kim_mm
    beam, fits = along_the_beam(frames), []
    for trace in traces:
        misfit = Misfit(run.time_s, frames, trace)
        on_grid = misfit.on_grid(AS_IT_IS)
        fits.append((on_grid.min(), misfit.starts_s[on_grid.argmin()], trace))
    if not fits:
        return None
    _, start_s, trace = min(fits, key=lambda fit: fit[0])
    good = np.ones(len(frames), bool)
    for _ in range(2):  # the second time without KIM's wrong sightings
        among = Views(frames[good])
        played = (trace.at(run.time_s - start_s - s)[:, :3] for s in np.arange(-3 * STEP_S, 3 * STEP_S, FINE_STEP_S))
        placed = [mm + among.offset_mm((kim_mm - mm)[good]) for mm in played]
        truth_mm = placed[np.argmin([among.misfit_mm2((kim_mm - mm)[good]) for mm in placed])]
        across_mm = _across_mm(kim_mm - truth_mm, beam)
        if np.median(across_mm) > MOST_MISFIT_MM:
            return None
        good = across_mm < GOOD_MM
    return truth_mm, beam
