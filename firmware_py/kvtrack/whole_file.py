"""Writes a file whole or not at all, so that a full disk or a power cut never leaves one that is cut short."""

import os
import secrets
from pathlib import Path


def write_whole(path: Path, content: bytes | str, mode: int = 0o666) -> None:
    """Text is written as UTF-8. A file that is replaced keeps its permissions; a new one gets `mode`, less the umask.

    On an `OSError`, which names `path`, whatever was there before is untouched.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".kvtrack-{secrets.token_hex(8)}.draft")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if target.exists():
                os.fchmod(file.fileno(), target.stat().st_mode & 0o777)
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if draft.exists():
            draft.unlink()
