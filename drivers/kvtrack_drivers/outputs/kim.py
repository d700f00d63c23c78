"""KIM's 57-byte datagram: position, rotation, MV gantry angle and a hold flag.

Its one public receiver ignores the flag and adds each y to a couch position, so a repeated value would drive the
couch away. Position and rotation are therefore zero unless the datagram answers a kV frame that is being tracked.
"""

import struct

from kvtrack.ports import KV_MINUS_MV_DEG, Message
from kvtrack.safety.result import Hold, State

DATAGRAM = struct.Struct("<7d?")
_ZERO = (0.0, 0.0, 0.0)


def encode(message: Message) -> bytes:
    result = message.result
    position, rotation, gantry_deg = _ZERO, _ZERO, 0.0
    if result.exposure and result.source == result.exposure.source == "kv":
        # Twice, because a tiny negative angle comes out of the first as 360.0.
        gantry_deg = (result.exposure.view.angle_deg - KV_MINUS_MV_DEG[message.run.vendor]) % 360 % 360
        if result.state is State.TRACKING:
            position, rotation = result.belief.position_mm or _ZERO, result.belief.rotation_deg or _ZERO
    return DATAGRAM.pack(*position, *rotation, gantry_deg, result.hold is not Hold.NONE)
