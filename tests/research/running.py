from typer.testing import CliRunner

from kvtrack_tools.cli import build_app


def run(name, *arguments):
    return CliRunner().invoke(build_app(name), [name, *map(str, arguments)], catch_exceptions=False)
