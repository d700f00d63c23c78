"""The one error that bad input raises, worded so that it never names a patient."""

import re
from os import PathLike

# Elekta keeps each patient's images under patient_<ID>/.
_PATIENT_FOLDER = re.compile(r"(?i)(?<![a-z])patient_[^/\\]+(?=[/\\])|(?<![a-z])patient_[^/\\.]+$")


def is_patient_folder(name: str) -> bool:
    return name.lower().startswith("patient_")


def without_patient_id(text: str | PathLike[str]) -> str:
    """A path, or a message that holds one, as it may be logged or shown."""
    return _PATIENT_FOLDER.sub("patient_***", str(text))


class InputError(Exception):
    """Input that cannot be used. Commands print it on one line and exit with 2."""

    def __init__(self, source: str | PathLike[str], cause: str, place: str = "") -> None:
        super().__init__(without_patient_id(source), cause, place)

    def __str__(self) -> str:
        source, cause, place = self.args
        return f"{source}, {place}: {cause}" if place else f"{source}: {cause}"
