"""The least that any tracker could take from a file to a datagram on this host: waking up and sending, with no work."""

import socket
import time
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from kvtrack_drivers.imagers.file_events import FileEvents
from kvtrack_tools.rehearsal.controller import udp_receiver

_LOOK_S, _ANSWER_WAIT_S = 0.001, 30.0


def wake_and_send_s(folder: Path, files: int, every_s: float) -> float:
    times_s = []
    with udp_receiver("127.0.0.1", 0) as receiver:
        receiver.settimeout(_ANSWER_WAIT_S)
        arguments = folder, files, receiver.getsockname()
        child = get_context("spawn").Process(target=_answer, args=arguments, daemon=True)
        child.start()
        for k in range(files):
            staged, delivered = folder / "staged", folder / str(k)
            staged.touch()
            time.sleep(every_s)
            appeared_s = time.monotonic()
            staged.rename(delivered)
            receiver.recv(1)
            times_s.append(time.monotonic() - appeared_s)
        child.join()
    return median(times_s)


def _answer(folder: Path, files: int, address: tuple[str, int]) -> None:
    with closing(FileEvents()) as events, socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.connect(address)
        for k in range(files):
            awaited = folder / str(k)
            while not awaited.exists():
                events.wait(str(folder), _LOOK_S)
            sender.send(b"!")
