from kvtrack_tools import options


def command(config: options.Config) -> None:
    """Run the service: frames in, positions and beam holds out, until stopped."""
    import asyncio
    import contextlib
    import sys

    from kvtrack_drivers.outputs.settings import build_outputs
    from kvtrack_tools.site import load_site

    site = load_site(config)
    source, sinks = site.imager.build(), build_outputs(site.outputs, config)

    from kvtrack.service.logs import LogWriter
    from kvtrack.service.main import serve

    with contextlib.closing(LogWriter()):
        sys.exit(asyncio.run(serve(site.config, site.plan, source, sinks)))
