"""The `kvtrack` command. Each module in `commands/` is the subcommand of its name, and imports its work lazily."""

import os
import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from kvtrack.errors import InputError
from kvtrack_tools import commands


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"kvtrack {version('kvtrack')}")
        raise typer.Exit


_Version = Annotated[
    bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
]


def build_app(wanted: str = "") -> typer.Typer:
    """The command line; only the `wanted` subcommand if there is one of that name."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

    @app.callback()
    def kvtrack(version: _Version = False) -> None:
        """Tumour tracking and beam gating from a linac's kV imager. Research software, not a medical device."""

    names = [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]
    for name in [wanted] if wanted in names else names:
        command = import_module(f"{commands.__name__}.{name.replace('-', '_')}").command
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
        source = str(error.filename) if error.filename else "input or output"
        _refuse(InputError(source, error.strerror or type(error).__name__))


def _refuse(error: InputError) -> None:
    print(f"kvtrack: {error}", file=sys.stderr)
    sys.exit(2)
