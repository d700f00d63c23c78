"""What every imager driver's section of a site file has in common."""

from abc import abstractmethod

from kvtrack.ports import FrameSource
from kvtrack.settings import Settings


class ImagerSettings(Settings):
    """A driver's own keys. Its module imports no Numba, so that a site file is checked quickly."""

    driver: str

    @abstractmethod
    def build(self) -> FrameSource:
        """The driver, not yet started. Raises `InputError` for what can never work."""

    def not_commissioned_because(self) -> str:
        """Why `mode: commissioned` is refused; empty once calibration has proved exactly these settings."""
        return f"the {self.driver} imager cannot be commissioned"
