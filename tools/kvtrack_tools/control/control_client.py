"""Calls a running service over its control socket."""

import json
import socket
from pathlib import Path
from typing import Any

from kvtrack.config import SiteConfig
from kvtrack.errors import InputError
from kvtrack.requests import socket_address
from kvtrack.settings import load

REPLY_WAIT_S = 10.0


def socket_path(site_file: Path) -> Path:
    if not site_file.exists():
        raise InputError(site_file, "no such file; give the service's site file with --site or in KVTRACK_SITE")
    return load(SiteConfig, site_file).socket_path


def call(path: Path, request: dict[str, Any]) -> dict[str, Any]:
    """The service's reply: a status, {"done": words, "record": the one now open} or {"refused": words}."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(REPLY_WAIT_S)
        try:
            with socket_address(path) as address:
                connection.connect(address)
            connection.sendall(json.dumps(request).encode() + b"\n")
            with connection.makefile("rb") as replies:
                return dict(json.loads(replies.readline()))
        except (FileNotFoundError, ConnectionRefusedError):
            raise InputError(path, "no kvtrack service is running") from None
        except PermissionError:
            raise InputError(path, "only the service's owner and group may control it") from None
        except (OSError, ValueError):
            raise InputError(path, "the service did not answer; it may be starting or stuck") from None


def wait_until_attentive(path: Path) -> None:
    """Before a command. One left with a starting or stuck service would be done after its sender had given up."""
    call(path, {"command": "status"})
