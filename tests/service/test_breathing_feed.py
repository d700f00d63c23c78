import queue
import socket
import threading

import pytest

from kvtrack.errors import InputError
from kvtrack.frame import Breathing
from kvtrack_drivers.breathing_feed import BreathingSettings, parse


@pytest.mark.parametrize(
    ("datagram", "sample"),
    [(b"-0.25\r\n", (7, -0.25)), (b"12.5 3e-1", (12.5, 0.3)), (b"1\t.5\n", (1, 0.5))]
    + [(bad, None) for bad in (b"", b"nan", b"1e999", b"0,5", b"1 2 3", b"\xff")],
)
def test_a_datagram_is_a_value_or_a_time_and_a_value(datagram, sample):
    assert parse(datagram, 7.0) == sample


def test_the_feed_gives_fresh_samples_with_their_delay():
    with socket.socket(type=socket.SOCK_DGRAM) as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = reserved.getsockname()
        settings = BreathingSettings(port=address[1], delay_ms=40)
        with pytest.raises(InputError, match="in use"):
            settings.build()
    feed, got, stop = settings.build(), queue.SimpleQueue(), threading.Event()
    with socket.socket(type=socket.SOCK_DGRAM) as sensor:
        sensor.sendto(b"1 99", address)  # while the service was starting
        threading.Thread(target=feed.run, args=(got.put, stop), daemon=True).start()
        while not stop.wait(0.01) and got.empty():
            sensor.sendto(b"0." + b"1" * 80, address)
            sensor.sendto(b"2 0.5", address)
    stop.set()
    assert got.get().frame == Breathing(2, 0.5, 0.04)


def test_commissioning_needs_its_delay():
    assert "delay_ms" in BreathingSettings(port=1402).not_commissioned_because()
    assert not BreathingSettings(port=1402, delay_ms=0).not_commissioned_because()
