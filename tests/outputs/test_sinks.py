import contextlib
import os
import socket
import time

import pytest

from kvtrack_drivers.outputs import native
from kvtrack_drivers.outputs.serial_port import SerialSink
from kvtrack_drivers.outputs.udp import UdpSink
from messages import message


def test_udp_fails_while_nothing_listens_and_loses_nothing_once_something_does():
    with socket.socket(type=socket.SOCK_DGRAM) as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = reserved.getsockname()
    with (
        contextlib.closing(UdpSink(*address, native.encode)) as sink,
        socket.socket(type=socket.SOCK_DGRAM) as receiver,
    ):
        sink.send(message())
        with pytest.raises(ConnectionRefusedError):
            sink.send(message())
        receiver.bind(address)
        with contextlib.suppress(ConnectionRefusedError):
            sink.send(message(sequence=7))
        sink.send(message(sequence=8))
        assert [native.decode(receiver.recv(200)).sequence for _ in range(2)] == [7, 8]


@pytest.fixture
def far_end(tmp_path):
    master, slave = os.openpty()
    (tmp_path / "port").symlink_to(os.ttyname(slave))
    yield master
    os.close(slave)
    os.close(master)


def test_a_port_that_nobody_reads_fails_instead_of_blocking(far_end, tmp_path):
    with contextlib.closing(SerialSink(str(tmp_path / "port"), 4_000_000)) as sink:
        with pytest.raises(OSError, match="stalled"):
            for _ in range(5000):
                sink.send(message())
                time.sleep(0.0003)
        assert native.StreamReader().feed(os.read(far_end, native.SIZE))[0].sequence == 1000


def test_a_slow_port_fails_instead_of_queueing(far_end, tmp_path):
    with (
        contextlib.closing(SerialSink(str(tmp_path / "port"), 19200)) as sink,
        pytest.raises(OSError, match="too slow"),
    ):
        for _ in range(20):
            sink.send(message())
