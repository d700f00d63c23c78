from kvtrack_tools import options


def command(config: options.Config) -> None:
    """Run the service: frames in, positions and beam holds out, until stopped."""
    import asyncio
    import contextlib
    import os
    import sys

    from kvtrack.ports import NotReadyError, Sources
    from kvtrack_drivers.outputs.settings import build_outputs
    from kvtrack_tools.site import load_site

    site = load_site(config)
    try:
        portal = site.portal.build() if site.portal else None
        breathing = site.breathing.build() if site.breathing else None
        sources, sinks = Sources(site.imager.build(), portal, breathing), build_outputs(site.outputs, config)
    except NotReadyError as error:
        print(f"kvtrack: {error}", file=sys.stderr)
        sys.exit(os.EX_TEMPFAIL)  # not 2, after which systemd would give up

    from kvtrack.service.logs import LogWriter
    from kvtrack.service.main import serve

    with contextlib.closing(LogWriter()):
        sys.exit(asyncio.run(serve(site.config, site.plan, sources, sinks)))
