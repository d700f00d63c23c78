"""The code of docs/python.md, and its example method as an installed package."""

import re
from pathlib import Path

BLOCKS = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs" / "python.md").read_text(), re.DOTALL)
EXAMPLE = next(block for block in BLOCKS if "class Crossing" in block)
exec(EXAMPLE, _names := {})
Crossing = _names["Crossing"]


def install_crossing(folder, monkeypatch, entry_point="my_methods:Crossing"):
    (folder / "my_methods.py").write_text(EXAMPLE)
    (about := folder / "my_methods-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: my_methods\nVersion: 1\n")
    (about / "entry_points.txt").write_text(f"[kvtrack.methods]\ncrossing = {entry_point}\n")
    monkeypatch.syspath_prepend(folder)
