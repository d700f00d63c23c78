import contextlib
import os
import socket
import time
from types import SimpleNamespace

import pytest
import serial

from kvtrack.errors import InputError
from kvtrack.ports import NotReadyError
from kvtrack_drivers.outputs import native, serial_port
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
        assert native.StreamReader().feed(os.read(far_end, native.SIZES[1]))[0].sequence == 1000


def test_a_slow_port_fails_instead_of_queueing(far_end, tmp_path):
    with (
        contextlib.closing(SerialSink(str(tmp_path / "port"), 19200)) as sink,
        pytest.raises(OSError, match="too slow"),
    ):
        for _ in range(20):
            sink.send(message())


def test_a_hung_port_is_seen_however_fast_packets_come(far_end, tmp_path, monkeypatch):
    written, clock = [], SimpleNamespace(monotonic=lambda: 0.01 * len(written))
    monkeypatch.setattr(serial_port, "time", clock)
    monkeypatch.setattr(serial.Serial, "out_waiting", property(lambda _: native.SIZES[1] * len(written)))
    with contextlib.closing(SerialSink(str(tmp_path / "port"), 115200)) as sink, pytest.raises(OSError, match="stall"):
        for _ in range(5):
            written.append(sink.send(message()))


def test_a_second_program_cannot_take_the_port(far_end, tmp_path):
    with contextlib.closing(SerialSink(str(tmp_path / "port"), 115200)), pytest.raises(OSError, match=r"lock|busy"):
        serial_port.open_port(str(tmp_path / "port"), 115200)
    serial_port.open_port(str(tmp_path / "port"), 115200).close()


@pytest.mark.parametrize(("code", "raised"), [(socket.EAI_AGAIN, NotReadyError), (socket.EAI_NONAME, InputError)])
def test_only_a_name_that_does_not_exist_is_bad_input(monkeypatch, code, raised):
    def look_up(*_, **__):
        raise socket.gaierror(code, "no answer")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    with pytest.raises(raised, match="output to controller"):
        UdpSink("controller", 1400, native.encode)
