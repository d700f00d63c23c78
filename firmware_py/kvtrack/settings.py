"""Validated settings: what plans, site files and requests share."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator

from kvtrack.errors import InputError, Source
from kvtrack.strict_yaml import read_yaml


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    if "\0" in str(path):
        raise ValueError("not a path; a backslash inside double quotes starts an escape")
    return folder / os.path.expanduser(path)  # noqa: PTH111  (Path.expanduser raises for an unknown user)


# Strict, because pydantic would otherwise take `true` or "3" as a number.
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Whole = Annotated[int, Field(strict=True)]
Switch = Annotated[bool, Field(strict=True)]
Triple = tuple[Number, Number, Number]
LocalPath = Annotated[Path, AfterValidator(_beside_the_file)]
"""A path that, if relative, starts from the folder of the file that names it."""


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _as_people_type(cls, content: Any) -> Any:
        """Letter case never matters in a key or a choice, and a text may be empty or all digits."""
        if not isinstance(content, dict):
            return content
        tidied = {}
        for key, value in content.items():
            name = key.lower() if isinstance(key, str) and key.lower() in cls.model_fields else key
            kind = cls.model_fields[name].annotation if name in cls.model_fields else None
            if isinstance(value, str):
                value = next((word for word in _choices(kind) if str(word).lower() == value.lower()), value)
            elif kind is str and type(value) is int:
                value = str(value)
            elif kind is str and value is None:
                continue
            elif isinstance(value, bool) and any(type(choice) is int for choice in _choices(kind)):
                value = str(value)  # or `true` would pass as the choice 1
            tidied[name] = value
        return tidied


def _driver_in_lower_case(section: dict[str, Any]) -> dict[str, Any]:
    drivers = {key.lower(): str(value).lower() for key, value in section.items() if key.lower() == "driver"}
    return drivers | {key: value for key, value in section.items() if key.lower() != "driver"}


DriverSection = Annotated[dict[str, Any], AfterValidator(_driver_in_lower_case)]
"""Keys whose model is chosen by their `driver`."""


def _choices(kind: Any) -> list[Any]:
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [choice for inner in get_args(kind) if get_origin(inner) is Literal for choice in get_args(inner)]


Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], content: Any, source: Source, under: str = "") -> Model:
    """`content`, found at the key `under` of the file `source`, as a `model`. Errors name the key, never the value."""
    try:
        return model.model_validate(content, context={"folder": Path(source).absolute().parent})
    except ValidationError as error:
        problems = error.errors()
        # A misspelt key also shows as a missing one; the misspelling is the cause.
        first = next((problem for problem in problems if problem["type"] in _UNKNOWN_KEY), problems[0])
        steps = [f"entry {step + 1}" if isinstance(step, int) else step for step in first["loc"]]
        cause = _PLAIN_CAUSES.get(first["type"], first["msg"].removeprefix("Value error, "))
        if first["type"] == "invalid_key" or (first["type"] == "extra_forbidden" and first["input"] is None):
            # What follows the comma in {label: Family, Given} or {tolerance_mm: 2,5} is a value, so it is not quoted.
            steps, cause = steps[:-1], "a key with no value; write decimals with a point, and quote text with a comma"
        raise InputError(source, cause, " > ".join(filter(None, [under, *steps]))) from None


_UNKNOWN_KEY = ("extra_forbidden", "invalid_key")
_PLAIN_CAUSES = {
    "extra_forbidden": "unknown key",
    "missing": "required, but missing",
    "float_type": "expected a number such as 2.5, with no quotes, unit, comma or leading zero",
    "int_type": "expected a whole number, with no quotes, unit or leading zero",
    "string_type": "expected text; put it in quotes",
    "model_type": "expected keys with values",
}


def load(model: type[Model], path: Path) -> Model:
    return validate(model, read_yaml(path), path)
