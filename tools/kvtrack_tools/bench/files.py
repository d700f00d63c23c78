"""From a vendor's file appearing in the watched folder to the datagram at the controller."""

import contextlib
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median

from kvtrack.frame import Frame
from kvtrack.safety.result import State
from kvtrack_drivers.imagers.folder_settings import FolderSettings
from kvtrack_drivers.images import frames_xml
from kvtrack_drivers.outputs import native
from kvtrack_drivers.scans.scan import open_scan
from kvtrack_drivers.scans.scan_writer import CONVENTIONS, write_scan
from kvtrack_tools.bench import peers, rivals
from kvtrack_tools.bench.figure import Figure, against_peer
from kvtrack_tools.bench.workloads import EVERY_SIZE, OPEN_GATE, TRUEBEAM, Workload
from kvtrack_tools.rehearsal.rig import Rig

FRAMES = 100
FRAME_S = 0.06
TURN_DEG = 1.0
PAUSE_S, ANSWER_WAIT_S = 0.005, 2.0
MOST_OF_PEER = {"elekta-xvi": 1.0, "varian-obi": 0.5, "varian-truebeam": 0.5}
MOST_OVER_FLOOR_MS = 1.0
"""For XVI, whose files need no decoding."""
MOST_DECODING, MOST_UNTRACKED = 0.4, 0.05

_Rivals = dict[str, "Connection[rivals.Job, float | None]"]


def file_to_datagram(folder: Path) -> Iterator[Figure]:
    with contextlib.ExitStack() as started:
        others = {"floor": started.enter_context(rivals.running(rivals.only_reading))}
        if peers.HAS_RTK and peers.HAS_OPENCV:
            others["peer"] = started.enter_context(rivals.running(rivals.whole_peer))
        for workload in (*EVERY_SIZE, TRUEBEAM):
            with tempfile.TemporaryDirectory(dir=folder) as own:
                yield from _figures(workload, _race(workload, Path(own), others))


def _figures(workload: Workload, times_s: dict[str, list[float]]) -> Iterator[Figure]:
    if untracked := 1 - len(times_s["kvtrack"]) / FRAMES:
        yield Figure(f"Share of files not tracked: {workload}", untracked, MOST_UNTRACKED)
    if untracked == 1:
        return
    usual_s = {name: median(times) for name, times in times_s.items()}
    ours_s, floor_s = usual_s["kvtrack"], usual_s["floor"]
    yield against_peer(f"File to datagram: {workload}", ours_s, usual_s.get("peer"), MOST_OF_PEER[workload.files])
    if workload.files == "elekta-xvi":
        note = f"that takes {1000 * floor_s:.3f} ms"
        yield Figure("  beyond waking, reading and sending", 1000 * (ours_s - floor_s), MOST_OVER_FLOOR_MS, "ms", note)
    elif workload.markers == 3:
        yield against_peer("  reading alone", usual_s["kvtrack reading"], usual_s.get("peer reading"), MOST_DECODING)


class _Finish(Rig):
    """The service and its rivals all send here, and are timed by the same line."""

    @property
    def address(self) -> tuple[str, int]:
        return self._receiver.getsockname()  # type: ignore[no-any-return]

    def _listen(self) -> None:
        pass

    def time_s(self, source: Path, target: Path, from_service: bool, not_before_s: float) -> float | None:
        """Makes the file appear, whole. None if it was not tracked."""
        staged = self.folder / "staged"
        staged.write_bytes(source.read_bytes())
        time.sleep(max(PAUSE_S, not_before_s - time.monotonic()))
        appeared_s = time.monotonic()
        staged.rename(target)
        while time.monotonic() < appeared_s + ANSWER_WAIT_S:
            with contextlib.suppress(TimeoutError):
                datagram, took_s = self._receiver.recv(1024), time.monotonic() - appeared_s
                if datagram == rivals.ANSWER:
                    return None if from_service else took_s
                if from_service and (packet := native.decode(datagram)).age_ms is not None:
                    return took_s if packet.state in (State.LEARNING, State.TRACKING) else None
        return None


def _race(workload: Workload, folder: Path, others: _Rivals) -> dict[str, list[float]]:
    """Each file goes to the service and to each rival by turns, evenly spaced."""
    scene = workload.scene()
    write_scan(folder / "scan", workload.files, (scene.render(k * FRAME_S, k * TURN_DEG) for k in range(FRAMES)))
    imager = {"driver": "folder", "machine": workload.files, "path": "kvtrack", **CONVENTIONS[workload.files]}
    imager |= {"frame_rate_hz": 1 / FRAME_S} if workload.files == "varian-obi" else {}
    scan = open_scan(folder / "scan", FolderSettings.model_validate(imager))
    first = scan[0]
    assert isinstance(first, Frame)
    centres = peers.centres(first, scene.sightings(0.0, 0.0).uv_mm)
    paths = sorted(path for path in (folder / "scan").rglob("*") if path.suffix in (".his", ".hnd", ".xim"))
    for name in ("kvtrack", *others):
        (folder / name).mkdir()
    site = {"imager": imager, "gate": OPEN_GATE, "timing": {"max_gantry_deg_per_s": 100, "max_lag_ms": 1000}}
    times_s: dict[str, list[float | None]] = defaultdict(list)
    with _Finish(folder, site, workload.plan) as finish:

        def brief(rival: str, k: int) -> None:
            """As soon as its last file is done with, so that it then waits as long as the service does."""
            if k < len(paths):
                others[rival].send(rivals.Job(folder / rival / paths[k].name, centres, finish.address))
                others[rival].recv()

        for rival in others:
            brief(rival, 0)
        for description in (folder / "scan").rglob("*.xml"):
            (folder / "kvtrack" / description.name).write_bytes(description.read_bytes())
        start_s = time.monotonic() + 0.1
        for k, path in enumerate(paths):
            if path.suffix == ".his" and k % 10 == 0:  # a list much older than a frame would be another scan's
                (folder / "kvtrack" / frames_xml.FILE_NAME).touch()
            times_s["kvtrack"].append(finish.time_s(path, folder / "kvtrack" / path.name, True, start_s + k * FRAME_S))
            for turn, (rival, jobs) in enumerate(others.items(), 1):
                due_s = start_s + (k + turn / (len(others) + 1)) * FRAME_S
                times_s[rival].append(finish.time_s(path, folder / rival / path.name, False, due_s))
                times_s[f"{rival} reading"].append(jobs.recv())
                brief(rival, k + 1)
            began_s = time.perf_counter()
            scan[k]
            times_s["kvtrack reading"].append(time.perf_counter() - began_s)
    return {name: list(filter(None, times)) for name, times in times_s.items()}
