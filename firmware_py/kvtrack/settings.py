"""Strict YAML into validated settings: what plans and site files share."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo

from kvtrack.errors import InputError

MAX_FILE_BYTES = 256 * 1024
MAX_NESTING = 16


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


# Strict, because pydantic would otherwise take `true` or "3" as a number.
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Whole = Annotated[int, Field(strict=True)]
Switch = Annotated[bool, Field(strict=True)]
Triple = tuple[Number, Number, Number]
LocalPath = Annotated[Path, AfterValidator(_beside_the_file)]
"""A path that, if relative, starts from the folder of the file that names it."""


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


Model = TypeVar("Model", bound=BaseModel)


class _StrictLoader(yaml.SafeLoader):
    _depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        mark = self.peek_event().start_mark  # type: ignore[no-untyped-call]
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
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(path, error.strerror or "cannot be read") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(path, f"larger than {MAX_FILE_BYTES // 1024} KiB")
    try:
        return yaml.load(content, _StrictLoader)
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which may hold a patient's name.
        line = f"line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(path, error.problem or "not YAML", line) from None
    except (yaml.YAMLError, ValueError):
        raise InputError(path, "not YAML text in UTF-8 or UTF-16") from None


def validate(model: type[Model], content: Any, source: Path, under: str = "") -> Model:
    """`content`, found at the key `under` of the file `source`, as a `model`. Errors name the key, never the value."""
    try:
        return model.model_validate(content, context={"folder": source.absolute().parent})
    except ValidationError as error:
        problems = error.errors()
        # A misspelt key also shows as a missing one; the misspelling is the cause.
        first = next((problem for problem in problems if problem["type"] == "extra_forbidden"), problems[0])
        steps = [f"entry {step + 1}" if isinstance(step, int) else step for step in first["loc"]]
        place = " > ".join(filter(None, [under, *steps]))
        cause = _PLAIN_CAUSES.get(first["type"], first["msg"].removeprefix("Value error, "))
        raise InputError(source, cause, place) from None


_PLAIN_CAUSES = {
    "extra_forbidden": "unknown key",
    "missing": "required, but missing",
    "model_type": "expected keys with values",
}


def load(model: type[Model], path: Path) -> Model:
    return validate(model, read_yaml(path), path)
