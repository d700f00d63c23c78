"""Keeps a patient's name and ID out of names that results repeat: those of frame files, ROIs and beams."""

import re

from kvtrack.errors import printable

_MAX_IDENTITY_LENGTH = 300
# Planning systems export RS.<ID>.<label>.dcm, unless they name the file by its UID.
_EXPORTED_NAME = re.compile(r"(?i)\b(R[ISP]\.)(?![12]\.\d+\.)[^./\\]+(?=\.[^/\\]{0,200}dcm\b)")


def without_identity(name: str, identity: str = "") -> str:
    """`name` with each word of `identity` masked: a patient's name and ID, as a file states them."""
    name, identity = _EXPORTED_NAME.sub(r"\1***", name), identity[:_MAX_IDENTITY_LENGTH]
    for word in re.findall(r"[^\s^=,]{3,}", identity) + re.findall(r"[^\W_]{3,}", identity):
        name = re.sub(rf"(?i)(?<![^\W_]){re.escape(word)}(?![^\W_])", "***", name)
    return printable(name)
