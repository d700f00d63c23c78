"""Says what files are that were given as frames but are none, such as a reconstructed scan's CT slices."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from kvtrack.errors import InputError
from kvtrack_drivers.files import reading

_FILES_LOOKED_AT = 20


def no_frames(path: Path, files: Iterable[Path], cause: str) -> InputError:
    """The refusal of `path`: what most of its `files` are, if they are DICOM, and otherwise `cause`."""
    from kvtrack_drivers.dicom import looks_like_dicom
    from kvtrack_drivers.images.rt_image import what_it_is

    kinds: Counter[str] = Counter()
    for candidate in islice(files, _FILES_LOOKED_AT):
        with suppress(InputError):
            if looks_like_dicom(candidate):
                with reading(candidate) as file:
                    kinds[what_it_is(file)] += 1
    if not kinds:
        return InputError(path, cause)
    return InputError(path, f"{'holds no frames, but' if path.is_dir() else 'is'} {kinds.most_common(1)[0][0]}")
