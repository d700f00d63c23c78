"""Hands a kernel all of the tracker's arrays as one reference. Passing them one by one costs more than a fit."""

from typing import Any

from numba.core.types.containers import StructRef
from numba.experimental import structref

from kvtrack.jit import kernel
from kvtrack.markers.joint.state import State


@structref.register
class _BoxType(StructRef):  # type: ignore[misc]
    pass


class Box(structref.StructRefProxy):  # type: ignore[misc]
    """Inside a kernel, `state` shares its arrays with the State that was boxed."""

    state: State


structref.define_proxy(Box, _BoxType, ["state"])


@kernel
def boxed(state: State) -> Any:
    return Box(state)
