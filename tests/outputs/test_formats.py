import re
import struct
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Hold, State
from kvtrack_drivers.outputs import kim, native
from messages import message

lengths = st.floats(-200, 200, width=32)
vectors = st.tuples(lengths, lengths, lengths)
quick = settings(derandomize=True, max_examples=100, deadline=None)


def test_the_documented_example_is_what_goes_out():
    page = (Path(__file__).parents[2] / "docs/protocol.md").read_text()
    documented = bytes.fromhex("".join(re.findall(r"^ {4}\d\d: ((?:[0-9a-f]{2} ?)+)$", page, re.MULTILINE)))
    assert native.encode(message()) == documented


@quick
@given(vectors, st.none() | vectors, st.sampled_from(State), st.sampled_from(Hold), st.sampled_from(list(Fault)))
def test_a_packet_carries_everything_but_a_position_that_is_not_vouched_for(position, rotation, state, hold, fault):
    sent = message(position=position, rotation=rotation, state=state, hold=hold, faults=fault)
    packet = native.decode(native.encode(sent))
    assert (packet.state, packet.hold, packet.faults, packet.sequence) == (state, hold, fault, sent.sequence)
    vouched = (position, rotation, 1.25) if state is State.TRACKING else (None, None, None)
    assert (packet.position_mm, packet.rotation_deg, packet.error95_mm) == vouched


def test_every_flipped_bit_and_every_cut_is_refused():
    data = native.encode(message())
    damaged = [(int.from_bytes(data) ^ 1 << bit).to_bytes(len(data)) for bit in range(8 * len(data))]
    for bad in [*damaged, *(data[:size] for size in range(len(data))), data + b"\0"]:
        with pytest.raises(ValueError, match=r"CRC|not a kvtrack"):
            native.decode(bad)


noise = st.binary(max_size=120) | st.integers(1, native.SIZES[1] - 1).map(lambda size: native.encode(message())[:size])


@quick
@given(st.lists(noise, min_size=1, max_size=5), st.integers(1, 200))
def test_a_serial_stream_finds_every_whole_packet_between_noise(noises, chunk):
    stream = b"".join(junk + native.encode(message(sequence=k, triggered=bool(k % 2))) for k, junk in enumerate(noises))
    reader = native.StreamReader()
    found = [packet for start in range(0, len(stream), chunk) for packet in reader.feed(stream[start : start + chunk])]
    assert [packet.sequence for packet in found if packet] == list(range(len(noises)))
    assert (None in found) == any(noises)


@pytest.mark.parametrize(
    ("vendor", "kv_deg", "mv_deg"), [("varian", 300, 30), ("elekta", 45, 315), ("elekta", 90 - 1e-14, 0)]
)
def test_kim_gives_the_mv_angle(vendor, kv_deg, mv_deg):
    datagram = kim.encode(message(vendor=vendor, angle_deg=kv_deg, rotation=None))
    assert len(datagram) == 57
    assert struct.unpack("<7d?", datagram) == (1.5, -2.0, 0.25, 0, 0, 0, mv_deg, False)


@pytest.mark.parametrize("state", [State.SEARCHING, State.LEARNING, State.LOST])
def test_kim_carries_zeros_unless_tracking(state):
    *values, _, hold = struct.unpack("<7d?", kim.encode(message(state=state, hold=Hold.FAULT)))
    assert (values, hold) == ([0] * 6, True)


@pytest.mark.parametrize("source", ["mv", "breathing", "coast"])
def test_kim_gives_no_position_twice_but_keeps_the_hold_flag(source):
    for hold in (Hold.NONE, Hold.OUTSIDE_GATE):
        assert struct.unpack("<7d?", kim.encode(message(source=source, hold=hold))) == (*[0] * 7, hold is not Hold.NONE)


def passes_a_version_1_receiver(data):
    return len(data) == 92 and data[:5] == b"KVTK\1" and data[88:] == struct.pack("<I", zlib.crc32(data[:88]))


@pytest.mark.parametrize("source", native.SOURCES)
def test_a_version_1_receiver_takes_continuous_imaging_and_never_triggered(source):
    assert passes_a_version_1_receiver(native.encode(message(source=source)))
    data = native.encode(message(source=source, triggered=True, image_age_s=2.0, delay_s=0.1))
    assert not passes_a_version_1_receiver(data) and not passes_a_version_1_receiver(data[:92])
    packet = native.decode(data)
    assert (packet.source, packet.age_ms, packet.image_age_ms) == (source, pytest.approx(104), pytest.approx(2104))
