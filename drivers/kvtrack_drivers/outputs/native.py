"""kvtrack's own packet, the same over UDP and serial. docs/protocol.md specifies it to the byte.

With triggered kV a permit may rest on an old image. Those packets are of version 2, which adds the image's age, so a
receiver that knows only version 1 holds the beam.
"""

import struct
import zlib
from enum import IntFlag
from typing import NamedTuple

from kvtrack.frame import Source
from kvtrack.geometry import Vector
from kvtrack.ports import Message
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Hold, State

MAGIC = b"KVTK"
MODES = ("phantom", "commissioned")
SOURCES: tuple[Source, ...] = ("kv", "mv", "breathing", "coast")
_BODY = struct.Struct("<4s6BH3I2d12f")
_IMAGE_AGE = struct.Struct("<f")
_CRC = struct.Struct("<I")
SIZES = {1: _BODY.size + _CRC.size, 2: _BODY.size + _IMAGE_AGE.size + _CRC.size}
"""By version."""
LONGEST = max(SIZES.values())
OLDEST_IMAGE_S = 3600.0
_ZERO = (0.0, 0.0, 0.0)


class Flag(IntFlag):
    SIMULATED = 1
    IN_GRACE = 2
    MEASUREMENT = 4
    POSITION = 8
    ROTATION = 16
    PREDICTION = 32
    IMAGE_WANTED = 64


class Packet(NamedTuple):
    mode: str
    simulated: bool
    in_grace: bool
    state: State
    hold: Hold
    predict_ms: int
    run_id: int
    sequence: int
    faults: Fault
    sent_s: float
    frame_time_s: float | None
    age_ms: float | None
    kv_angle_deg: float | None
    position_mm: Vector | None
    error95_mm: float | None
    rotation_deg: Vector | None
    predicted_mm: Vector | None
    source: Source | None
    image_wanted: bool
    image_age_ms: float | None


def encode(message: Message) -> bytes:
    run, result, belief = message.run, message.result, message.result.belief
    position = rotation = predicted = None
    if result.state is State.TRACKING:  # what is not vouched for is not sent
        position, rotation, predicted = belief.position_mm, belief.rotation_deg, belief.predicted_mm
    present = (run.simulated, result.in_grace, message.measured, position, rotation, predicted, result.image_wanted)
    flags = sum(bool(each) << bit for bit, each in enumerate(present))
    age_s = message.age_s + message.delay_s
    time_s = result.exposure.time_s if result.exposure else result.time_s
    measurement = (time_s, 1000 * age_s, message.kv_angle_deg % 360) if message.measured else _ZERO
    error95_mm = (position and belief.error95_mm) or 0.0
    body = _BODY.pack(
        *(MAGIC, 1 + message.triggered, MODES.index(run.mode), flags, result.state, result.hold),
        *(SOURCES.index(result.source), round(run.predict_ms), run.id, message.sequence & 0xFFFFFFFF, result.faults),
        *(message.sent_s, *measurement, *(position or _ZERO), error95_mm, *(rotation or _ZERO), *(predicted or _ZERO)),
    )
    if message.triggered:
        body += _IMAGE_AGE.pack(1000 * min(OLDEST_IMAGE_S, result.image_age_s + age_s) if position else 0.0)
    return body + _CRC.pack(zlib.crc32(body))


def decode(data: bytes) -> Packet:
    """Raises `ValueError` for anything but one whole, undamaged packet of a known version."""
    if len(data) != _size_at_start(data):
        raise ValueError("not a kvtrack packet")
    if _CRC.pack(zlib.crc32(data[: -_CRC.size])) != data[-_CRC.size :]:
        raise ValueError("bad CRC")
    fields = _BODY.unpack_from(data)
    _, version, mode, bits, state, hold, source, predict_ms, run_id, sequence, faults, sent_s, *values = fields
    if mode >= len(MODES) or source >= len(SOURCES):
        raise ValueError("unknown mode or source")
    time_s, age_ms, angle_deg, x, y, z, error95_mm, about_x, about_y, about_z, next_x, next_y, next_z = values
    flags = Flag(bits)
    return Packet(
        mode=MODES[mode],
        simulated=Flag.SIMULATED in flags,
        in_grace=Flag.IN_GRACE in flags,
        state=State(state),
        hold=Hold(hold),
        predict_ms=predict_ms,
        run_id=run_id,
        sequence=sequence,
        faults=Fault(faults),
        sent_s=sent_s,
        frame_time_s=time_s if Flag.MEASUREMENT in flags else None,
        age_ms=age_ms if Flag.MEASUREMENT in flags else None,
        kv_angle_deg=angle_deg if Flag.MEASUREMENT in flags else None,
        position_mm=(x, y, z) if Flag.POSITION in flags else None,
        error95_mm=error95_mm if Flag.POSITION in flags else None,
        rotation_deg=(about_x, about_y, about_z) if Flag.ROTATION in flags else None,
        predicted_mm=(next_x, next_y, next_z) if Flag.PREDICTION in flags else None,
        source=SOURCES[source] if Flag.MEASUREMENT in flags else None,
        image_wanted=Flag.IMAGE_WANTED in flags,
        image_age_ms=_IMAGE_AGE.unpack_from(data, _BODY.size)[0] if version > 1 and Flag.POSITION in flags else None,
    )


def _size_at_start(data: bytes | bytearray) -> int | None:
    return SIZES.get(data[len(MAGIC)]) if data.startswith(MAGIC) and len(data) > len(MAGIC) else None


class StreamReader:
    """Finds packets in a serial stream, and finds its place again after noise."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Packet | None]:
        """The packets that `data` completes, with None wherever bytes had to be thrown away."""
        buffer = self._buffer
        buffer += data
        found: list[Packet | None] = []
        while len(buffer) >= (size := _size_at_start(buffer) or SIZES[1]):
            try:
                found.append(decode(bytes(buffer[:size])))
                del buffer[:size]
            except ValueError:
                found.append(None)
                start = buffer.find(MAGIC, 1)
                del buffer[: start if start > 0 else 1 - len(MAGIC)]
        return found
