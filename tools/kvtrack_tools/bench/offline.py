"""Each offline command on a usual input and on one ten times larger."""

import asyncio
import contextlib
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kvtrack.errors import InputError
from kvtrack.events import Seen
from kvtrack.pipeline import Pipeline
from kvtrack.ports import Run
from kvtrack.record import Entry, Timing
from kvtrack.service.journal import Journal
from kvtrack.service.recorder import Recorder
from kvtrack_tools.bench.figure import Figure
from kvtrack_tools.bench.kim_run import write_kim_run
from kvtrack_tools.bench.process import memory_mb
from kvtrack_tools.bench.workloads import FRAME_S, XVI_512, frames, unpaced_site
from kvtrack_tools.rehearsal.rig import KVTRACK

SCAN_S, FRACTION_S = 60, 300
COHORT_FRACTIONS, SCENES = 10, 5
LARGER = 10
MOST_SLOWING = 12
"""In proportion, with room for a busy host."""
_TRACK = "track scan/frames --plan scan/plan.yaml"


def commands(folder: Path) -> Iterator[Figure]:
    record = folder / _record(folder, FRACTION_S)
    _measure(folder / "warm-up", 0.4, record)
    usual, larger = _measure(folder / "usual", 1, record), _measure(folder / "larger", LARGER, record)
    for name, (usual_s, usual_mb) in usual.items():
        larger_s, larger_mb = larger[name]
        note = f"{usual_s:.1f} s and {usual_mb:.0f} MB; larger {larger_s:.1f} s and {larger_mb:.0f} MB"
        yield Figure(f"{name}, ten times the input", larger_s / usual_s, MOST_SLOWING, "x", note)


def _measure(folder: Path, scale: float, usual_record: Path) -> dict[str, tuple[float, float]]:
    """Seconds and peak megabytes, start-up included."""
    folder.mkdir()
    _write_trace(folder / "trace.txt", scale * FRACTION_S)
    record = _record(folder, scale * FRACTION_S)
    write_kim_run(folder / "kim", XVI_512.scene(), scale * FRACTION_S)
    for k in range(round(scale * COHORT_FRACTIONS)):
        shutil.copytree(usual_record, folder / "fractions" / str(k))
    lines = {
        "simulate": f"simulate liver --duration-s {scale * SCAN_S} --out scan",
        "track": f"{_TRACK} --out tracked",
        "track --refine": f"{_TRACK} --refine --out refined",
        "locate": "locate scan/frames --markers 3 --out located.yaml",
        "infer": f"infer {record}/sightings.csv --out inferred",
        "study": "study trace.txt --gap-s 10",
        "replay": f"replay {record}",
        "report": f"report {record} --csv",
        "qa": f"qa dynamic {record} --trace trace.txt",
        "import-kim": "import-kim kim --centroid kim/centroid.txt --machine elekta-xvi --out imported",
        "cohort": "cohort fractions",
        "validate": f"validate --scenes {round(scale * SCENES)}",
    }
    calls = {
        "kvtrack.track": "kvtrack.track('scan/frames', 'scan/plan.yaml')",
        "kvtrack.infer": "kvtrack.infer('imported/sightings.csv', 'imported/plan.yaml')",
    }
    commands = {name: [*KVTRACK, *line.split()] for name, line in lines.items()}
    commands |= {name: [sys.executable, "-c", f"import kvtrack; {call}"] for name, call in calls.items()}
    return {name: _run(name, command, folder) for name, command in commands.items()}


def _write_trace(path: Path, seconds: float) -> None:
    scene = XVI_512.scene()
    rows = [(time_s, *scene.displacement_mm(time_s), 0, 0, 0) for time_s in np.arange(0, seconds + 1, 0.2)]
    np.savetxt(path, rows, "%.4f")


def _record(folder: Path, seconds: float) -> Path:
    """A fraction as the service would have recorded it in real time."""
    scene, site, recorder = XVI_512.scene(columns=192, rows=192), unpaced_site(folder), Recorder()
    pipeline = Pipeline(site, scene.plan)
    journal = Journal(recorder, site, Run(0, "phantom", scene.vendor, True, 0.0), scene.plan, None)
    asyncio.run(journal.open())
    for frame in frames(scene, round(seconds / FRAME_S)):
        time_s = frame.exposure.time_s
        result = pipeline.step(frame, journal.began_s + time_s)
        assert result.sightings
        journal.add(Entry(time_s, Seen(result.sightings, journal.began_s + time_s), result, timing=Timing(0.0, 0.0)))
    journal.end("the benchmark ended")
    recorder.close()
    return Path(journal.name)


def _run(name: str, command: list[str], folder: Path) -> tuple[float, float]:
    began_s, peak_mb = time.perf_counter(), 0.0
    with (folder / "output").open("w") as output:
        child = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        while child.poll() is None:
            with contextlib.suppress(OSError, KeyError):  # it may end at any moment
                peak_mb = memory_mb(child.pid, "VmHWM")
            time.sleep(0.02)
    if child.returncode:
        raise InputError(name, (folder / "output").read_text()[-300:])
    return time.perf_counter() - began_s, peak_mb
