"""The one error that bad input raises, worded so that it never names a patient."""

import os
import re
from os import PathLike
from pathlib import PurePath

# Elekta keeps each patient's images under patient_<ID>/. A file such as patient_plan.yaml is not such a folder.
_PATIENT_FOLDER = re.compile(r"(?i)(?<![a-z])patient_(?:[^/\\]+(?=[/\\])|(?![^/\\]*\.[a-z]{3,5}\b)[^/\\]+$)")
# Planning systems export RS.<ID>.<label>.dcm, unless they name the file by its UID.
_EXPORTED_NAME = re.compile(r"(?i)\b(R[ISP]\.)(?![12]\.\d+\.)[^./\\]+(?=\.[^/\\]{0,200}dcm\b)")
_MAX_IDENTITY_LENGTH = 300
_EVERYDAY_WORD = (
    "(?:acquisition|ball|bench|cache|calibration|cbct|ccw|config|cw|data|db|demo|dev|dicom|empty|etc|export|file|flex"
    "|folder|fraction|frame|fx|home|image|img|in|incoming|input|kv|kvtrack|lib|liver|lung|media|missing|mnt|obi|opt|out"
    "|output|pancreas|phantom|plan|prostate|qa|record|report|result|run|scan|share|shift|site|srv|study|test|tmp|trace"
    r"|tracked|truebeam|usr|var|xvi)s?(?:[ _-]?\d\d?)?"
)
_NAMES_NOBODY = re.compile(
    rf"(?i)/+|\.\.|--[a-z-]+|{_EVERYDAY_WORD}(?:[ _-]{_EVERYDAY_WORD}){{0,3}}"
    r"|\d{4}-\d\d-\d\d_\d{6}_[0-9a-f]{6}"  # a record
)
_FILE_NAME = re.compile(r"(?i).*\.(?:csv|dcm|his|hn[cd]|html|jsonl?|log|png|sock|tiff?|tsv|txt|xim|xml|ya?ml)")

Source = PathLike[str] | str
"""Where input came from: a path, or words such as an option's name. A path given as text would keep its folders."""


def is_patient_folder(name: str) -> bool:
    return name.lower().startswith("patient_")


def without_folder_names(path: PathLike[str]) -> str:
    """A path as an error or a log may give it, such as /data/***/cbct/00001.his.

    Sites name folders after patients, and no rule can tell a name. So a folder is shown only if it is known to be none.
    """
    parts = PurePath(path).parts
    shown = [part if _NAMES_NOBODY.fullmatch(part) else "***" for part in parts]
    if parts and not os.path.isdir(path) and (os.path.exists(path) or _FILE_NAME.fullmatch(parts[-1])):  # noqa: PTH110, PTH112
        shown[-1] = parts[-1]
    return without_patient_id(PurePath(*shown))


def without_patient_id(text: str | PathLike[str]) -> str:
    """Masks the IDs that vendors put in the names of their folders and files."""
    return _EXPORTED_NAME.sub(r"\1***", _PATIENT_FOLDER.sub("patient_***", str(text)))


def without_identity(text: str, identity: str) -> str:
    """`text` with each word of `identity` masked: a patient's name and ID, as a file states them."""
    if not identity:
        return text
    identity = identity[:_MAX_IDENTITY_LENGTH]
    for word in re.findall(r"[^\s^=,]{3,}", identity) + re.findall(r"[^\W_]{3,}", identity):
        text = re.sub(rf"(?i)(?<![^\W_]){re.escape(word)}(?![^\W_])", "***", text)
    return text


def printable(text: str) -> str:
    """On one line, and with nothing that a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else "?" for character in text)


class InputError(Exception):
    """Input that cannot be used. Commands print it on one line and exit with 2."""

    def __init__(self, source: Source, cause: str, place: str = "") -> None:
        shown = without_patient_id(source) if isinstance(source, str) else without_folder_names(source)
        super().__init__(shown, cause, place)
        self.path = None if isinstance(source, str) else source
        """Unmasked, so never shown."""

    def masked(self, identity: str) -> "InputError":
        source, cause, place = self.args
        error = InputError(without_identity(source, identity), cause, place)
        error.path = self.path
        return error

    def __str__(self) -> str:
        source, cause, place = self.args
        return printable(f"{source}, {place}: {cause}" if place else f"{source}: {cause}")
