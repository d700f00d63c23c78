"""Names for outputs that must not replace an earlier one."""

import itertools
from pathlib import Path


def next_free(path: Path) -> Path:
    """`path`, or the first of name-2, name-3 and so on that does not exist."""
    numbered = (path.with_stem(f"{path.stem}-{k}") for k in itertools.count(2))
    return next(name for name in itertools.chain([path], numbered) if not name.exists())


def new_private_file(wanted: Path) -> Path:
    """Under a free name, and closed to others as the record is: the plan's label may name the patient."""
    wanted.parent.mkdir(parents=True, exist_ok=True)
    path = next_free(wanted)
    path.touch(0o640, exist_ok=False)
    return path
