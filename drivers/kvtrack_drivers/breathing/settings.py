"""The `breathing` section of a site file."""

from ipaddress import IPv4Address
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from kvtrack.ports import Source
from kvtrack.settings import Number, Settings, Whole


class BreathingSettings(Settings):
    driver: Literal["udp"] = "udp"
    port: Annotated[Whole, Field(ge=1, le=65535)]
    host: IPv4Address = IPv4Address("127.0.0.1")
    """The address of this computer to listen on."""
    sender: IPv4Address | None = None
    """The only address whose datagrams count."""
    delay_ms: Annotated[Number, Field(ge=0, le=1000)] | None = None
    """From the breath to its datagram's arrival, as the site has measured it."""

    @model_validator(mode="after")
    def _knows_its_sender(self) -> Self:
        if not self.host.is_loopback and self.sender is None:
            raise ValueError("a feed that listens beyond this computer needs `sender`")
        return self

    def build(self) -> Source:
        from kvtrack_drivers.breathing.udp_feed import BreathingFeed

        return BreathingFeed(self)

    def not_commissioned_because(self) -> str:
        return "the breathing signal's `delay_ms` has not been measured" if self.delay_ms is None else ""
