"""kvtrack's own packet, the same over UDP and serial. docs/protocol.md specifies it to the byte."""

import struct
import zlib
from enum import IntFlag
from typing import NamedTuple

from kvtrack.geometry import Vector
from kvtrack.ports import Message
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Hold, State

MAGIC = b"KVTK"
VERSION = 1
MODES = ("phantom", "commissioned")
_BODY = struct.Struct("<4s5BxH3I2d12f")
_CRC = struct.Struct("<I")
SIZE = _BODY.size + _CRC.size
_ZERO = (0.0, 0.0, 0.0)


class Flag(IntFlag):
    SIMULATED = 1
    IN_GRACE = 2
    FRAME = 4
    POSITION = 8
    ROTATION = 16
    PREDICTION = 32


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


def encode(message: Message) -> bytes:
    run, result = message.run, message.result
    exposure, belief = result.exposure, result.belief
    position = rotation = predicted = None
    if result.state is State.TRACKING:  # what is not vouched for is not sent
        position, rotation, predicted = belief.position_mm, belief.rotation_deg, belief.predicted_mm
    flags = run.simulated | result.in_grace << 1 | bool(exposure) << 2
    flags |= bool(position) << 3 | bool(rotation) << 4 | bool(predicted) << 5
    frame = (exposure.time_s, 1000 * message.age_s, exposure.view.angle_deg % 360) if exposure else _ZERO
    error95_mm = (position and belief.error95_mm) or 0.0
    head = MAGIC, VERSION, MODES.index(run.mode), flags, result.state, result.hold, round(run.predict_ms), run.id
    values = *frame, *(position or _ZERO), error95_mm, *(rotation or _ZERO), *(predicted or _ZERO)
    body = _BODY.pack(*head, message.sequence & 0xFFFFFFFF, result.faults, message.sent_s, *values)
    return body + _CRC.pack(zlib.crc32(body))


def decode(data: bytes) -> Packet:
    """Raises `ValueError` for anything but one whole, undamaged packet of this version."""
    if len(data) != SIZE or not data.startswith(MAGIC):
        raise ValueError("not a kvtrack packet")
    if _CRC.pack(zlib.crc32(data[: _BODY.size])) != data[_BODY.size :]:
        raise ValueError("bad CRC")
    _, version, mode, bits, state, hold, predict_ms, run_id, sequence, faults, sent_s, *values = _BODY.unpack_from(data)
    if version != VERSION or mode >= len(MODES):
        raise ValueError("unknown version or mode")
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
        frame_time_s=time_s if Flag.FRAME in flags else None,
        age_ms=age_ms if Flag.FRAME in flags else None,
        kv_angle_deg=angle_deg if Flag.FRAME in flags else None,
        position_mm=(x, y, z) if Flag.POSITION in flags else None,
        error95_mm=error95_mm if Flag.POSITION in flags else None,
        rotation_deg=(about_x, about_y, about_z) if Flag.ROTATION in flags else None,
        predicted_mm=(next_x, next_y, next_z) if Flag.PREDICTION in flags else None,
    )


class StreamReader:
    """Finds packets in a serial stream, and finds its place again after noise."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Packet | None]:
        """The packets that `data` completes, with None wherever bytes had to be thrown away."""
        buffer = self._buffer
        buffer += data
        found: list[Packet | None] = []
        while len(buffer) >= SIZE:
            try:
                found.append(decode(bytes(buffer[:SIZE])))
                del buffer[:SIZE]
            except ValueError:
                found.append(None)
                start = buffer.find(MAGIC, 1)
                del buffer[: start if start > 0 else 1 - len(MAGIC)]
        return found
