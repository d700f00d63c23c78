"""The processes that the service is raced against, from a file to a datagram. They wake just as it does."""

import contextlib
import socket
import time
from collections.abc import Callable, Iterator
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from kvtrack_drivers.imagers.file_events import FileEvents
from kvtrack_tools.bench import peers

ANSWER = b"!"
_LOOK_S, _END_WAIT_S = 0.001, 5.0


class Job(NamedTuple):
    """What a rival is told before the file appears."""

    path: Path
    centres: peers.Centres
    reply_to: tuple[str, int]


Work = Callable[[], float]
"""Deals with the file, and gives the time that reading it took."""
Rival = Callable[[Job], Work]


def only_reading(job: Job) -> Work:
    """The least that any tracker must do."""

    def work() -> float:
        began_s = time.perf_counter()
        job.path.read_bytes()
        return time.perf_counter() - began_s

    return work


def whole_peer(job: Job) -> Work:
    """Its reader and templates are made beforehand, for free."""
    read, refit, templates = peers.rtk_reader(job.path), peers.gaussian_refit(), peers.some_templates(len(job.centres))

    def work() -> float:
        began_s = time.perf_counter()
        pixels = read()
        reading_s = time.perf_counter() - began_s
        peers.match_templates(pixels, job.centres, templates)
        refit()
        return reading_s

    return work


@contextlib.contextmanager
def running(rival: Rival) -> Iterator["Connection[Job, float | None]"]:
    """Send it a job. It replies once when it is waiting for the file, and with the reading time after its datagram."""
    ours, theirs = get_context("spawn").Pipe()
    child = get_context("spawn").Process(target=_serve, args=(rival, theirs), daemon=True)
    child.start()
    theirs.close()
    try:
        yield ours
    finally:
        ours.close()
        child.join(_END_WAIT_S)
        child.kill()


def _serve(rival: Rival, jobs: "Connection[float | None, Job]") -> None:
    events, sender = FileEvents(), socket.socket(type=socket.SOCK_DGRAM)
    with contextlib.closing(events), sender, contextlib.suppress(EOFError):
        while True:
            job = jobs.recv()
            work, folder = rival(job), str(job.path.parent)
            jobs.send(None)
            while not job.path.exists():
                events.wait(folder, _LOOK_S)
            reading_s = work()
            sender.sendto(ANSWER, job.reply_to)
            jobs.send(reading_s)
