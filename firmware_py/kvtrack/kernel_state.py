"""Kernel state as one structured record: typed fields of fixed shape, passed by a single pointer.

    class Path(KernelState):
        count: int
        position_mm: Annotated[Floats, 256, 3]

The class only describes the record. `new(Path)` makes one, which kernels and Python alike read by attribute.
"""

from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, Protocol, TypeVar, cast, get_args, get_origin, get_type_hints, overload

import numpy as np
from numpy.typing import NDArray


class KernelState:
    """A field is a number, a flag, another state, or `Annotated[array type, *shape]`.

    A length may be the name of a class attribute, so that subclasses of different sizes share their kernels.
    """


S = TypeVar("S", bound=KernelState)


class Many(Protocol[S]):
    """An array of states. Outside kernels, a field's name selects that field of them all."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[S]: ...
    @overload
    def __getitem__(self, index: int | tuple[int, int]) -> S: ...
    @overload
    def __getitem__(self, index: slice | tuple[int, slice]) -> "Many[S]": ...
    @overload
    def __getitem__(self, index: str) -> NDArray[Any]: ...
    def __setitem__(self, index: int | str, value: S | float | NDArray[Any]) -> None: ...


@cache
def dtype_of(state: type[KernelState]) -> np.dtype[Any]:
    """Always the same object: Numba takes longer to compare two equal ones, at each call, than most kernels run."""
    fields = [(name, *_field(kind, state)) for name, kind in get_type_hints(state, include_extras=True).items()]
    return np.dtype((np.record, np.dtype(fields, align=True)))


def _field(kind: Any, state: type[KernelState]) -> tuple[Any, ...]:
    if get_origin(kind) is Annotated:
        array, *shape = get_args(kind)
        return get_args(get_args(array)[-1])[0], tuple(getattr(state, n) if isinstance(n, str) else n for n in shape)
    return (dtype_of(kind) if issubclass(kind, KernelState) else kind,)


def many(state: type[S], *shape: int) -> Many[S]:
    """All zero. A kernel is handed an array of one in a tenth of the time that the state itself takes."""
    return cast(Many[S], np.zeros(shape, dtype_of(cast(type, state))))


def new(state: type[S]) -> S:
    return many(state, 1)[0]
