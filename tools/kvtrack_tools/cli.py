"""The `kvtrack` command. Each module in `commands/` is the subcommand of its name, and imports its work lazily."""

import os
import pkgutil
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperGroup

from kvtrack.errors import InputError, without_folder_names
from kvtrack_tools import commands

_UsageError: Any = typer.BadParameter.__base__


class _Discreet(TyperGroup):
    """The parser's own complaints quote what was typed, which may be a patient's folder."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except _UsageError as error:
            if "unexpected extra argument" in error.message:
                error.message = "Too many arguments. Put quotes round a path that has spaces."
            for typed in _typed_values():
                if "/" in typed or os.path.lexists(typed):
                    error.message = error.message.replace(repr(typed), repr(without_folder_names(Path(typed))))
            raise


def build_app(wanted: str = "") -> typer.Typer:
    """The command line; only the `wanted` subcommand if there is one of that name."""
    app = typer.Typer(cls=_Discreet, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

    @app.callback()
    def kvtrack() -> None:
        """Tumour tracking and beam gating from a linac's kV imager. Research software, not a medical device."""

    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in [wanted] if wanted in names else names:
        command = import_module(f"{commands.__name__}.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    # Nothing here gains from BLAS threads, and each costs start-up time and locked memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        build_app(sys.argv[1] if len(sys.argv) > 1 else "")(prog_name="kvtrack")
    except InputError as error:
        _refuse(error)
    except OSError as error:
        source = Path(str(error.filename)) if error.filename else "input or output"
        _refuse(InputError(source, error.strerror or type(error).__name__))


def _typed_values() -> list[str]:
    return [word.partition("=")[2] if word.startswith("--") else word for word in sys.argv[1:]]


def _refuse(error: InputError) -> None:
    print(f"kvtrack: {error}{_which_argument(error)}", file=sys.stderr)
    sys.exit(2)


def _which_argument(error: InputError) -> str:
    """Tells apart paths that look alike once their folders are masked."""
    if error.path is None or "***" not in error.args[0]:
        return ""
    numbers = {os.path.realpath(typed): number for number, typed in enumerate(_typed_values(), 1) if typed}
    path = Path(os.path.realpath(error.path))
    number = next((numbers[str(within)] for within in (path, *path.parents) if str(within) in numbers), None)
    return f" (*** may name a patient; see argument {number})" if number else ""
