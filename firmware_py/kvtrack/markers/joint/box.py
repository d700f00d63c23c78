"""Hands a kernel all of the tracker's arrays as one reference. Passing them one by one costs more than a fit."""

from typing import Any

from numba.core import types
from numba.experimental import structref

from kvtrack.jit import kernel
from kvtrack.markers.joint.state import State


@structref.register
class _BoxType(types.StructRef):
    pass


class Box(structref.StructRefProxy):
    """Inside a kernel, `state` shares its arrays with the State that was boxed."""

    state: State


structref.define_proxy(Box, _BoxType, ["state"])


@kernel
def boxed(state: State) -> Any:
    return Box(state)
