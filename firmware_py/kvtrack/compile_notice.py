"""Explains the wait, once in each process, when a kernel is not found in the cache."""

import sys
from collections.abc import Callable

NOTICE = "compiling the numerical code, which takes up to a minute; the result is kept for later runs"

_tellers: list[Callable[[str], object]] = [lambda notice: print(f"kvtrack: {notice}", file=sys.stderr)]


def send_to(tell: Callable[[str], object]) -> None:
    """In place of standard error."""
    _tellers[:] = [tell]


def give() -> None:
    if _tellers:
        _tellers.pop()(NOTICE)
