"""What every imager driver's section of a site file has in common."""

from abc import abstractmethod
from typing import Annotated

from pydantic import Field

from kvtrack.frame import Beam
from kvtrack.ports import FrameSource
from kvtrack.settings import Number, Settings


class ImagerSettings(Settings):
    """A driver's own keys. Its module imports no Numba, so that a site file is checked quickly."""

    driver: str
    source: Beam = "kv"
    """Whose frames it delivers. The section decides: `imager` is the kV panel, and `portal` the MV panel."""
    delay_ms: Annotated[Number, Field(ge=0, le=10_000)] | None = None
    """From a frame's exposure to its arrival, as the site has measured it. The driver puts it in each `Exposure`."""

    @abstractmethod
    def build(self) -> FrameSource:
        """The driver, not yet started. Raises `InputError` for what can never work."""

    def not_commissioned_because(self) -> str:
        """Why `mode: commissioned` is refused; empty once calibration has proved exactly these settings."""
        return f"the {self.driver} imager cannot be commissioned"

    def clashes_with(self, portal: "ImagerSettings") -> str:
        """Why this kV imager cannot run beside that portal; empty if it can."""
        return ""
