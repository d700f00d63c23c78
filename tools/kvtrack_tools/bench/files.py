"""From a vendor's file appearing in the watched folder to the datagram at the controller."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from kvtrack.safety.result import State
from kvtrack_drivers.imagers.folder_settings import FolderSettings
from kvtrack_drivers.images import frames_xml
from kvtrack_drivers.scans.scan import open_scan
from kvtrack_drivers.scans.scan_writer import CONVENTIONS, write_scan
from kvtrack_tools.bench import peers
from kvtrack_tools.bench.figure import Figure, against_peer
from kvtrack_tools.bench.floor import wake_and_send_s
from kvtrack_tools.bench.workloads import EVERY_SIZE, OPEN_GATE, TRUEBEAM, Workload
from kvtrack_tools.rehearsal.rig import Rig

FRAMES = 160
FRAME_S = 0.04
TURN_DEG = 1.0
MOST_DECODING, MOST_UNTRACKED = 0.4, 0.05


def file_to_datagram(folder: Path) -> Iterator[Figure]:
    yield Figure("Waking and sending, with no work", 1000 * wake_and_send_s(folder, FRAMES, FRAME_S), None, "ms")
    for workload in (*EVERY_SIZE, TRUEBEAM):
        with tempfile.TemporaryDirectory(dir=folder) as own:
            yield from _measure(workload, Path(own))


def _measure(workload: Workload, folder: Path) -> Iterator[Figure]:
    scene, refit = workload.scene(), peers.GaussianRefit()
    write_scan(folder / "scan", workload.files, (scene.render(k * FRAME_S, k * TURN_DEG) for k in range(FRAMES)))
    imager = {"driver": "folder", "machine": workload.files, "path": "incoming", **CONVENTIONS[workload.files]}
    imager |= {"frame_rate_hz": 1 / FRAME_S} if workload.files == "varian-obi" else {}
    scan = open_scan(folder / "scan", FolderSettings.model_validate(imager))
    scan[0]  # compiles the decoder
    has_peers = peers.HAS_RTK and peers.HAS_OPENCV
    paths = sorted(path for path in (folder / "scan").rglob("*") if path.suffix in (".his", ".hnd", ".xim"))
    if has_peers:
        peers.rtk_read_s(paths[0])
    (folder / "incoming").mkdir()
    site = {"imager": imager, "gate": OPEN_GATE, "timing": {"max_gantry_deg_per_s": 100, "max_lag_ms": 1000}}
    times_s = []
    with Rig(folder, site, workload.plan) as rig:
        for k, (path, appeared_s, since) in enumerate(_deliver(paths, folder, rig)):
            heard = rig.wait_for(lambda heard: heard.packet and heard.packet.age_ms is not None, since=since)
            began_s = time.perf_counter()
            frame = scan[k]
            decoding_s, reading_s, rest_s = time.perf_counter() - began_s, 0.0, 0.0
            if has_peers and hasattr(frame, "pixels"):
                reading_s = peers.rtk_read_s(path)
                true_uv_mm = scene.sightings(k * FRAME_S, k * TURN_DEG).uv_mm
                rest_s = peers.match_templates_s(frame, true_uv_mm) + refit.time_s()  # type: ignore[arg-type]
            if heard.packet and heard.packet.state in (State.LEARNING, State.TRACKING):
                times_s.append((heard.at_s - appeared_s, reading_s + rest_s, decoding_s, reading_s))
    if untracked := 1 - len(times_s) / FRAMES:
        yield Figure(f"Share of files not tracked: {workload}", untracked, MOST_UNTRACKED)
    if not times_s:
        return
    to_datagram_s, whole_peer_s, decoding_s, reading_s = map(median, zip(*times_s, strict=True))
    yield against_peer(f"File to datagram: {workload}", to_datagram_s, whole_peer_s or None)
    if workload.files != "elekta-xvi" and workload.markers == 3:
        yield against_peer(f"Reading a file: {workload.label}", decoding_s, reading_s or None, MOST_DECODING)


def _deliver(paths: list[Path], folder: Path, rig: Rig) -> Iterator[tuple[Path, float, int]]:
    """Puts each file in the watched folder, whole, at its time. Gives when, and how much had been heard by then."""
    for description in (folder / "scan").rglob("*.xml"):
        (folder / "incoming" / description.name).write_bytes(description.read_bytes())
    time.sleep(0.1)
    start_s = time.monotonic()
    for k, path in enumerate(paths):
        (folder / "staged").write_bytes(path.read_bytes())
        if path.suffix == ".his" and k % 25 == 0:  # a list much older than a frame would be another scan's
            (folder / "incoming" / frames_xml.FILE_NAME).touch()
        time.sleep(max(0.002, start_s + k * FRAME_S - time.monotonic()))
        since, appeared_s = len(rig.heard), time.monotonic()
        (folder / "staged").rename(folder / "incoming" / path.name)
        yield path, appeared_s, since
