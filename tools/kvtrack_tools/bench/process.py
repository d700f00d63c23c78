"""The service and the light commands as processes: start-up, memory, idle load, and the console's cost."""

import contextlib
import http.client
import json
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import numpy as np

from kvtrack_tools.bench.figure import Figure
from kvtrack_tools.bench.workloads import OBI, OPEN_GATE, TRUEBEAM
from kvtrack_tools.rehearsal.rig import KVTRACK, Rig

UNIT_PRIORITY = 20
"""CPUSchedulingPriority in kvtrack.service."""
REPEATS = 5
IDLE_S = 10.0
CONSOLE_ROUNDS, CONSOLE_ROUND_S = 10, 2.5
MOST_START_S, MOST_MEMORY_MB, MOST_IDLE_PERCENT, MOST_COMMAND_S, MOST_CONSOLE_RISE = 2.0, 300.0, 1.0, 0.5, 1.1


def memory_mb(pid: int, field: str) -> float:
    """`field` is VmRSS for now, or VmHWM for the most so far."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields[field].split()[0]) * 1024 / 1e6


def give_priority(pid: int) -> bool:
    """The unit's, if this user may."""
    try:
        for thread in Path(f"/proc/{pid}/task").iterdir():
            os.sched_setscheduler(int(thread.name), os.SCHED_RR, os.sched_param(UNIT_PRIORITY))
    except PermissionError:
        return False
    return True


def _cpu_s(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def service(folder: Path) -> Iterator[Figure]:
    (folder / "incoming").mkdir()
    imager = {"driver": "folder", "machine": TRUEBEAM.files, "path": "incoming"}
    with Rig(folder, {"imager": imager}, TRUEBEAM.plan) as rig:
        starts_s = []
        for _ in range(REPEATS):
            rig.stop()
            began_s = time.perf_counter()
            rig.start()
            starts_s.append(time.perf_counter() - began_s)
        yield Figure("Start to READY=1, warm cache", median(starts_s), MOST_START_S, "s")
        assert rig.process is not None
        time.sleep(1)
        before_s = _cpu_s(rig.process.pid)
        time.sleep(IDLE_S)
        yield Figure("CPU when idle", 100 * (_cpu_s(rig.process.pid) - before_s) / IDLE_S, MOST_IDLE_PERCENT, "%")
        site = str(rig.site_file)
        for name, *arguments in (["--help"], ["check", site], ["ctl", "status", "--site", site]):
            times_s = [_command_s(name, *arguments) for _ in range(REPEATS)]
            yield Figure(f"kvtrack {name}", median(times_s), MOST_COMMAND_S, "s")


def cold_start(folder: Path) -> Iterator[Figure]:
    (folder / "incoming").mkdir()
    rig = Rig(folder, {"imager": {"driver": "folder", "machine": TRUEBEAM.files, "path": "incoming"}}, TRUEBEAM.plan)
    rig.environment["NUMBA_CACHE_DIR"] = str(folder / "empty")
    began_s = time.perf_counter()
    with rig:
        took_s = time.perf_counter() - began_s
        assert rig.process is not None
        note = f"{_cpu_s(rig.process.pid):.1f} s of CPU, {memory_mb(rig.process.pid, 'VmHWM'):.0f} MB"
        yield Figure("Start to READY=1, compiling every kernel", took_s, None, "s", note)


def _command_s(*arguments: str) -> float:
    began_s = time.perf_counter()
    subprocess.run([*KVTRACK, *arguments], check=True, capture_output=True)
    return time.perf_counter() - began_s


def console(folder: Path) -> Iterator[Figure]:
    """Latency with a page open and with no console, in alternating rounds of one fraction."""
    imager = {"driver": "simulated", **OBI.patient, "arcs": [{"rate_hz": 15, "duration_s": 3600}], "speed": 3}
    latencies_ms: dict[bool, list[float]] = {False: [], True: []}
    with Rig(folder, {"imager": imager, "gate": OPEN_GATE}, OBI.plan) as rig:
        rig.stop()  # the first start may have compiled, and would still hold the compiler's memory
        rig.start()
        assert rig.process is not None
        give_priority(rig.process.pid)
        rig.wait_for(lambda heard: not heard.held_because)
        for _ in range(CONSOLE_ROUNDS):
            latencies_ms[False] += _latencies_ms(rig)
            with rig.console() as address, _page_open(address):
                latencies_ms[True] += _latencies_ms(rig)
        yield Figure("Service memory at its peak", memory_mb(rig.process.pid, "VmHWM"), MOST_MEMORY_MB, "MB")
    for name, percentile in (("Median", 50), ("99th percentile", 99)):
        without, with_console = (float(np.percentile(latencies_ms[shown], percentile)) for shown in (False, True))
        note = f"{with_console:.3f} ms, without {without:.3f} ms"
        yield Figure(f"{name} latency with the console open", with_console / without, MOST_CONSOLE_RISE, "x", note)


@contextlib.contextmanager
def _page_open(address: str) -> Iterator[None]:
    """Asks the console for each update, as its page does."""
    url, closed = urlsplit(address), threading.Event()
    headers = {"Origin": f"http://{url.netloc}", "Authorization": f"Bearer {url.fragment}"}

    def watch() -> None:
        after_s = 0.0
        with contextlib.closing(http.client.HTTPConnection(url.netloc, timeout=5)) as connection:
            while not closed.is_set():
                connection.request("POST", "/api/watch", json.dumps({"after_s": after_s}), headers)
                after_s = json.load(connection.getresponse())["at_s"]

    with ThreadPoolExecutor(1) as page:
        watching = page.submit(watch)
        try:
            yield
        finally:
            closed.set()
        watching.result()


def _latencies_ms(rig: Rig) -> list[float]:
    time.sleep(0.3)
    since = len(rig.heard)
    time.sleep(CONSOLE_ROUND_S)
    return [heard.packet.age_ms for heard in rig.heard[since:] if heard.packet and heard.packet.age_ms]
