"""Strict YAML into validated settings: what plans and site files share."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args, get_origin

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator

from kvtrack.errors import InputError, Source

MAX_FILE_BYTES = 256 * 1024
MAX_NESTING = 16
_PASTED_FROM_A_DOCUMENT = str.maketrans({"\u00a0": " ", "\u2212": "-"})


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


class _StrictLoader(yaml.SafeLoader):
    """Only plain decimal numbers: YAML 1.1 reads 010 as 8, 1:30 as 90 and 1e-3 as text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [
            (f"tag:yaml.org,2002:{kind}", re.compile(rf"(?:{pattern})\Z", re.ASCII | re.IGNORECASE))
            for kind, pattern in (
                ("null", "~|null|"),
                ("bool", "true|false|yes|no|on|off"),
                ("int", r"[-+]?(0|[1-9]\d{0,30})"),
                ("float", r"[-+]?((\d+\.\d*|\.\d+)(e[-+]?\d+)?|\d+e[-+]?\d+|\.inf)|\.nan"),
            )
        ]
    }
    _depth = 0

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.buffer = self.buffer.translate(_PASTED_FROM_A_DOCUMENT)

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        mark = event.start_mark
        if getattr(event, "tag", None):
            raise yaml.MarkedYAMLError(problem="tags (!name) are not accepted", problem_mark=mark)
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="aliases (*name) are not accepted", problem_mark=mark)
        if self._depth >= MAX_NESTING:
            raise yaml.MarkedYAMLError(problem=f"nested more than {MAX_NESTING} deep", problem_mark=mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value.lower() in seen:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
                seen.add(key.value.lower())
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(path, error.strerror or "cannot be read") from None
    return parse_yaml(content, path)


def parse_yaml(content: bytes, source: Source) -> Any:
    if len(content) > MAX_FILE_BYTES:
        raise InputError(source, f"larger than {MAX_FILE_BYTES // 1024} KiB")
    try:
        return yaml.load(content, _StrictLoader)
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which may hold a patient's name.
        line = f"line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = "a tab; use spaces" if "'\\t'" in str(error.problem) else error.problem or "not YAML"
        raise InputError(source, cause, line) from None
    except (yaml.YAMLError, ValueError):
        raise InputError(source, "not YAML text in UTF-8 or UTF-16") from None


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
