"""YAML with nothing that could be read two ways, and errors that quote no line."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from kvtrack.errors import InputError, Source

MAX_FILE_BYTES = 256 * 1024
MAX_NESTING = 16
_PASTED_FROM_A_DOCUMENT = str.maketrans({"\u00a0": " ", "\u2212": "-"})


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
