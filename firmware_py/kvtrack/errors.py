"""The one error that bad input raises, worded so that it never names a patient."""

import re
from os import PathLike

# Elekta keeps each patient's images under patient_<ID>/. A file such as patient_plan.yaml is not such a folder.
_PATIENT_FOLDER = re.compile(r"(?i)(?<![a-z])patient_(?:[^/\\]+(?=[/\\])|(?![^/\\]*\.[a-z]{3,5}\b)[^/\\]+$)")
# Planning systems export RS.<ID>.<label>.dcm, unless they name the file by its UID.
_EXPORTED_NAME = re.compile(r"(?i)\b(R[ISP]\.)(?![12]\.\d+\.)[^./\\]+(?=\.[^/\\]{0,200}dcm\b)")
_MAX_IDENTITY_LENGTH = 300


def is_patient_folder(name: str) -> bool:
    return name.lower().startswith("patient_")


def without_patient_id(text: str | PathLike[str]) -> str:
    """A path, or a message that holds one, as it may be logged or shown."""
    return _EXPORTED_NAME.sub(r"\1***", _PATIENT_FOLDER.sub("patient_***", str(text)))


def without_identity(text: str, identity: str) -> str:
    """`text` with each word of `identity` masked: a patient's name and ID, as a file states them."""
    identity = identity[:_MAX_IDENTITY_LENGTH]
    for word in re.findall(r"[^\s^=,]{3,}", identity) + re.findall(r"[^\W_]{3,}", identity):
        text = re.sub(rf"(?i)(?<![^\W_]){re.escape(word)}(?![^\W_])", "***", text)
    return text


def printable(text: str) -> str:
    """On one line, and with nothing that a terminal would act on."""
    return "".join(character if character.isprintable() else "?" for character in text)


class InputError(Exception):
    """Input that cannot be used. Commands print it on one line and exit with 2."""

    def __init__(self, source: str | PathLike[str], cause: str, place: str = "") -> None:
        super().__init__(without_patient_id(source), cause, place)

    def masked(self, identity: str) -> "InputError":
        source, cause, place = self.args
        return InputError(without_identity(source, identity), cause, place)

    def __str__(self) -> str:
        source, cause, place = self.args
        return printable(f"{source}, {place}: {cause}" if place else f"{source}: {cause}")
