"""The `imager` section of a site file for `driver: simulated`."""

from typing import TYPE_CHECKING, Literal, Self

from pydantic import model_validator

from kvtrack_drivers.imagers.settings import ImagerSettings
from kvtrack_drivers.simulator.treatment_settings import Delay, TreatmentSettings

if TYPE_CHECKING:
    from kvtrack_drivers.imagers.simulated import SimulatedImager


class SimulatedSettings(TreatmentSettings, ImagerSettings):
    driver: Literal["simulated"] = "simulated"
    delay_ms: Delay = 0.0

    @model_validator(mode="after")
    def _is_the_imager(self) -> Self:
        if self.source != "kv":
            raise ValueError("a simulated `imager` gives the MV frames too: remove this, and give an arc portal_hz")
        return self

    def build(self) -> "SimulatedImager":
        from kvtrack_drivers.imagers.simulated import SimulatedImager

        return SimulatedImager(self)
