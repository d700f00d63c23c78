"""Arguments that a user gives from Python, where anything can be passed."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from kvtrack.errors import InputError


def as_path(given: object, name: str, expected: str = "a path") -> Path:
    if not isinstance(given, str | PathLike):
        raise InputError(name, f"expected {expected}, not {type(given).__name__}")
    return Path(given)


def one_or_many(given: Any) -> list[Any]:
    """A text or a table is one thing, although it can be iterated."""
    is_many = isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "columns")
    return list(given) if is_many else [given]
