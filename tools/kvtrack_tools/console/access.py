"""Who may use the console. A TCP port has no owner or group, so a secret stands in for the control socket's."""

import secrets

from aiohttp import web
from aiohttp.typedefs import Handler

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Access:
    """The page's own files are public. Everything else is a POST, which needs the page's origin and the secret.

    The secret is no cookie, because a browser sends a host's cookies to every port, whoever listens there.
    """

    def __init__(self, host_name: str) -> None:
        self.secret = secrets.token_urlsafe(24)
        self._names = {"localhost", host_name.lower()}

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not self._is_own_host(request):
            raise web.HTTPForbidden(text="This is not the console's host name; use the address that it printed.")
        if request.method not in ("GET", "HEAD"):
            if request.headers.get("Origin") != f"http://{request.host}":
                raise web.HTTPForbidden(text="Only the console's own page may ask this.")
            offered = request.headers.get("Authorization", "")
            if not (offered.isascii() and secrets.compare_digest(offered, f"Bearer {self.secret}")):
                raise web.HTTPUnauthorized(text="This page's address is incomplete, or the console has restarted.")
        return await handler(request)

    def _is_own_host(self, request: web.Request) -> bool:
        """Any other name may be one that a web site has pointed here. The port is free, for the sake of tunnels."""
        host = request.headers.get("Host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        return name in self._names or name == request.get_extra_info("sockname", [None])[0]


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)
