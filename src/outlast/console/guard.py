"""What every request passes before a route sees it, and the headers of every response."""

from collections.abc import Iterable
from urllib.parse import unquote

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from outlast.base.text import clip, scrub

from .access import Access, Identity, Refused

MAX_BODY = 8 * 1024 * 1024
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
    # The page tells the console's answers from a proxy's by this.
    "Outlast-Console": "1",
}


def problem(status: int, message: str) -> JSONResponse:
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return JSONResponse({"error": scrub(message)}, status, {**_HEADERS, **challenge})


class Guard:
    """Everything but the page's own files needs an identity, and everything but a read needs an approver."""

    def __init__(self, app: ASGIApp, access: Access, hosts: Iterable[str]) -> None:
        self._app, self._access = app, access
        self._names = {host.lower() for host in hosts}
        self._hosts = {*_LOOPBACK, *map(_without_port, self._names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] != "http":
            return
        try:
            receive = await self._admit(Request(scope, receive))
        except Refused as refused:
            await problem(refused.status, str(refused))(scope, receive, send)
        except ClientDisconnect:
            return
        else:
            await self._app(scope, receive, send_guarded)

    async def _admit(self, request: Request) -> Receive:
        path, reads = request.scope["path"], request.method in ("GET", "HEAD")
        if reads and path == "/healthz":
            return request.receive
        self._check_host(request)
        if reads and (path == "/" or path.startswith("/static/")):
            return request.receive
        self._check_site(request.headers)
        request.state.who = who = self._identify(request)
        # A page says whom its header names. Another tab, or the proxy, may have signed someone else in since.
        if unquote(request.headers.get("outlast-user", "")) not in ("", who.name):
            raise Refused(412, f'You are now signed in as "{who.name}", so nothing was changed.')
        # Routes match the path as it was sent, so that an encoded slash stays inside its id.
        request.scope["path"] = request.scope["raw_path"].decode("latin-1")
        if reads:
            return request.receive
        if who.grant.role != "approver":
            raise Refused(403, f'"{who.name}" is a viewer, and can change nothing. Use an approver\'s token.')
        return await _with_json_body(request)

    def _check_host(self, request: Request) -> None:
        """A foreign name that resolves to this machine would make a stranger's page same-origin."""
        host, (own, _) = _without_port(request.headers.get("host", "").lower()), request.scope["server"]
        if host not in self._hosts and host.strip("[]") != own:
            raise Refused(
                403, f'This console does not answer to "{clip(host, 80)}". Name it with --allow-host.'
            )

    def _check_site(self, headers: Headers) -> None:
        origin = headers.get("origin")
        ours = origin is None or origin.lower().partition("://")[2] in {headers["host"].lower(), *self._names}
        if not ours or headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            raise Refused(403, "Requests from other sites are refused. Open the console at its own address.")

    def _identify(self, request: Request) -> Identity:
        who = self._access.bearer(request.headers.get("authorization", ""))
        if who is None and (proxy := self._access.proxy):
            sent = request.headers.getlist(proxy.header)
            names = [name.encode("latin-1").decode(errors="surrogateescape") for name in sent]
            who = proxy.identify(request.client.host if request.client else None, names)
        if who is None:
            raise Refused(401, 'The token is missing or wrong. Send it as "Authorization: Bearer TOKEN".')
        return who


def _without_port(host: str) -> str:
    name, colon, port = host.rpartition(":")
    return name if colon and port.isdigit() else host


async def _with_json_body(request: Request) -> Receive:
    too_large = Refused(413, f"The request is larger than {MAX_BODY:,} bytes. Send less.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            raise too_large
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if (body or kind) and kind != "application/json":
        raise Refused(415, 'The body must be JSON, sent with "Content-Type: application/json".')
    unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

    async def receive() -> Message:
        return unread.pop() if unread else await request.receive()

    return receive
