"""The entries of a site file's `outputs`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from kvtrack.errors import InputError
from kvtrack.ports import PositionSink
from kvtrack.settings import LocalPath, Settings, Whole, validate


class UdpSettings(Settings):
    driver: Literal["udp"]
    host: Annotated[str, Field(min_length=1, max_length=253)]
    port: Annotated[Whole, Field(ge=1, le=65535)]
    format: Literal["kvtrack", "kim"] = "kvtrack"

    def build(self) -> PositionSink:
        from kvtrack_drivers.outputs import kim, native
        from kvtrack_drivers.outputs.udp import UdpSink

        return UdpSink(self.host, self.port, kim.encode if self.format == "kim" else native.encode)


class SerialSettings(Settings):
    driver: Literal["serial"]
    device: LocalPath
    baud: Annotated[Whole, Field(ge=19200, le=4_000_000)] = 115200
    format: Literal["kvtrack"] = "kvtrack"
    """KIM's datagram has no framing, so a stream of them cannot be read."""

    def build(self) -> PositionSink:
        from kvtrack_drivers.outputs.serial_port import SerialSink

        return SerialSink(str(self.device), self.baud)


OutputSettings = UdpSettings | SerialSettings
_DRIVERS: dict[str, type[OutputSettings]] = {"udp": UdpSettings, "serial": SerialSettings}


def output_settings(sections: list[dict[str, Any]], site_file: Path) -> list[OutputSettings]:
    outputs: list[OutputSettings] = []
    for number, section in enumerate(sections, 1):
        place = f"outputs > entry {number}"
        model = _DRIVERS.get(str(section.get("driver")))
        if model is None:
            raise InputError(site_file, f"expected one of {', '.join(_DRIVERS)}", f"{place} > driver")
        outputs.append(validate(model, section, site_file, place))
    _refuse_repeats(outputs, site_file)
    return outputs


def build_outputs(outputs: list[OutputSettings], site_file: Path) -> list[PositionSink]:
    sinks = [output.build() for output in outputs]
    _refuse_repeats([sink.name for sink in sinks], site_file)  # two host names may be one address
    return sinks


def _refuse_repeats(outputs: Sequence[object], site_file: Path) -> None:
    """A receiver that adds up positions would get each twice."""
    for index, output in enumerate(outputs):
        if output in outputs[:index]:
            raise InputError(site_file, "repeats an earlier output", f"outputs > entry {index + 1}")
