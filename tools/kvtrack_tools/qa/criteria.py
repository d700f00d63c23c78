"""Named sets of tolerances."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from kvtrack.errors import InputError
from kvtrack.settings import Number, Settings, load


class Criteria(Settings):
    name: Annotated[str, Field(min_length=1, max_length=100)]
    mean_mm: Annotated[Number, Field(gt=0, le=2)] = 1.0
    sd_mm: Annotated[Number, Field(gt=0, le=5)] = 1.0
    latency_ms: Annotated[Number, Field(gt=0, le=2000)] = 500.0


NAMED = {
    criteria.name: criteria for criteria in (Criteria(name="default"), Criteria(name="liver", sd_mm=2, latency_ms=1000))
}


def choose_criteria(name_or_file: str) -> Criteria:
    if name_or_file.lower() in NAMED:
        return NAMED[name_or_file.lower()]
    if not Path(name_or_file).is_file():
        raise InputError("--criteria", f"expected {', '.join(NAMED)} or a YAML file")
    criteria = load(Criteria, Path(name_or_file))
    if criteria.name.strip().lower() in NAMED:  # or its verdict would read as one under the published limits
        raise InputError(Path(name_or_file), "is that of a built-in set; choose another", "name")
    return criteria
