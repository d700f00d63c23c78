"""The console as its own process, started as a user starts it."""

import contextlib
import subprocess

from kvtrack_tools.rehearsal.rig import KVTRACK


@contextlib.contextmanager
def console_process(site_file):
    """The process, and the address that it printed."""
    command = [*KVTRACK, "console", "--site", site_file, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()
