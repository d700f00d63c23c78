"""The real service as a child process, with the reference controller listening to it on loopback.

The demo, simulated QA, the benchmarks and the hardware-in-the-loop tests all stand on this.
"""

import contextlib
import itertools
import json
import os
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import yaml

from kvtrack import compile_notice
from kvtrack.errors import InputError
from kvtrack.plan import Plan
from kvtrack_drivers.outputs.native import Packet
from kvtrack_tools.control.control_client import call, socket_path
from kvtrack_tools.rehearsal.controller import Controller, Decision, control, over_udp, udp_receiver

KVTRACK = (sys.executable, "-m", "kvtrack_tools")
START_WAIT_S = 300.0
"""Long enough to compile every kernel."""
STOP_WAIT_S = 5.0


class Heard(NamedTuple):
    """The controller's decision after one packet, or after silence."""

    at_s: float
    """`time.monotonic()`"""
    held_because: str
    packet: Packet | None


class Rig:
    """Writes site.yaml and plan.yaml into `folder`. The mode, record and the controller's output are filled in."""

    def __init__(self, folder: Path, site: dict[str, Any], plan: Plan | None = None) -> None:
        self.folder = folder.absolute()
        self.site_file = self.folder / "site.yaml"
        self.log_file = self.folder / "service.log"
        self.heard: list[Heard] = []
        self.process: subprocess.Popen[bytes] | None = None
        self.command: Sequence[str] = KVTRACK
        self.environment: dict[str, str] = {}
        self.log_to: int | None = None
        """A file descriptor to take the log instead of `log_file`."""
        self._receiver = udp_receiver("127.0.0.1", 0)
        self.manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        """Hears what the service tells systemd."""
        self.manager.bind("")
        self._listening = True
        self._listener = threading.Thread(target=self._listen, daemon=True)

        output = {"driver": "udp", "host": "127.0.0.1", "port": self._receiver.getsockname()[1]}
        site = {"mode": "phantom", "record": {"directory": "records"}} | site
        site["outputs"] = [output, *site.get("outputs", [])]
        self.folder.mkdir(parents=True, exist_ok=True)
        if plan:
            site["plan"] = "plan.yaml"
            _write_new(self.folder / "plan.yaml", plan.model_dump(mode="json", exclude_defaults=True))
        _write_new(self.site_file, site)

    def __enter__(self) -> Self:
        self._listener.start()
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._listening = False
        self._listener.join()
        self._receiver.close()
        self.manager.close()

    def start(self) -> None:
        """Returns once the service says that it is ready."""
        notify = {"NOTIFY_SOCKET": "@" + self.manager.getsockname()[1:].decode()}
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [*self.command, "run", str(self.site_file)],
                env=os.environ | notify | self.environment,
                stdin=subprocess.DEVNULL,
                stderr=self.log_to or log,
            )
        give_up_s = time.monotonic() + START_WAIT_S
        while self.process.poll() is None and time.monotonic() < give_up_s:
            if select.select([self.manager], [], [], 0.1)[0] and self.manager.recv(64) == b"READY=1":
                return
            if compile_notice.NOTICE in self.log_file.read_text(errors="replace"):
                compile_notice.give()
        last_words = self.log_file.read_text(errors="replace").strip().rpartition("\n")[2]
        raise InputError(self.site_file, f"the service did not start: {last_words}")

    def stop(self) -> int | None:
        """The exit status, after SIGTERM."""
        if self.process is None:
            return None
        self.process.terminate()
        try:
            return self.process.wait(STOP_WAIT_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    @contextlib.contextmanager
    def console(self) -> Iterator[str]:
        """Runs `kvtrack console` on a free port, and gives its address."""
        command = [*KVTRACK, "console", "--site", str(self.site_file), "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as console:
            try:
                assert console.stdout is not None
                yield console.stdout.readline().strip()
            finally:
                console.terminate()

    def ask(self, command: str, **arguments: Any) -> dict[str, Any]:
        return call(socket_path(self.site_file), {"command": command, **arguments})

    def wait_for(self, wanted: Callable[[Heard], object], timeout_s: float = 30.0, since: int | None = None) -> Heard:
        """The first wanted decision from now on, or from index `since` of `heard`."""
        index, give_up_s = len(self.heard) if since is None else since, time.monotonic() + timeout_s
        while time.monotonic() < give_up_s:
            fresh = self.heard[index:]
            index += len(fresh)
            if found := next(filter(wanted, fresh), None):
                return found
            time.sleep(0.01)
        raise TimeoutError(f"the controller last heard {self.heard[-1:]}")

    def records(self) -> list[Path]:
        """Oldest first."""
        journals = sorted(self.folder.glob("records/*/journal.jsonl"), key=lambda path: path.stat().st_mtime_ns)
        return [journal.parent for journal in journals]

    def _listen(self) -> None:
        def note(decision: Decision) -> None:
            self.heard.append(Heard(time.monotonic(), *decision))

        # Once told to stop, it still takes what has already arrived.
        received = itertools.takewhile(lambda packets: packets or self._listening, over_udp(self._receiver))
        control(Controller(accept_phantom=True), received, note)


def _write_new(path: Path, content: dict[str, Any]) -> None:
    with path.open("x", encoding="utf-8") as file:
        # Through JSON, so that a list used twice is not written as an alias, which a site file may not hold.
        yaml.safe_dump(json.loads(json.dumps(content)), file, sort_keys=False, default_flow_style=None)
