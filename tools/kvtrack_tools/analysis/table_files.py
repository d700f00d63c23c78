"""Tables as CSV files."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from kvtrack.errors import InputError
from kvtrack.tables import as_text
from kvtrack.whole_file import write_whole

if TYPE_CHECKING:
    import pandas as pd


def write_table(path: Path, table: "pd.DataFrame", mode: int = 0o666) -> None:
    words = table.select_dtypes(include=["object", "string"])
    texts = {str(name): column.map(as_text, na_action="ignore") for name, column in words.items()}
    text = table.assign(**texts).to_csv(index=False, float_format="{:z.4f}".format, lineterminator="\n")
    write_whole(path, text.encode(errors="replace"), mode)


def check_free(paths: Iterable[Path], overwrite: bool) -> None:
    for path in paths:
        if path.exists() and not overwrite:
            raise InputError(path, "already exists; choose another --out, or give --overwrite")
