"""The one error that bad input raises, and the one rule about paths.

Sites name folders and files after patients, and no rule can tell a name. So the user's terminal gets `str(error)`, with
the path as it was typed, and a log or a record gets `error.reason`, which has no path at all.
"""

from os import PathLike

Source = PathLike[str] | str
"""Where input came from: a path, or words such as an option's name."""


def printable(text: str) -> str:
    """On one line, and with nothing that a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else "?" for character in text)


class InputError(Exception):
    """Input that cannot be used. Commands print it on one line and exit with 2."""

    def __init__(self, source: Source, cause: str, place: str = "") -> None:
        super().__init__(str(source), cause, place)
        self.cause, self.place = cause, place

    @property
    def reason(self) -> str:
        """What is wrong, for a log or a record."""
        return printable(f"{self.place}: {self.cause}" if self.place else self.cause)

    def __str__(self) -> str:
        return f"{printable(self.args[0])}{', ' if self.place else ': '}{self.reason}"
