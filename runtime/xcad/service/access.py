"""Who may use the service."""

import hmac
import ipaddress
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from xcad.service.refusals import RequestError

_HOST = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d+)?")
_ON_EVERY_ANSWER = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


@dataclass(frozen=True)
class Access:
    names: Collection[str]  # in lower case
    token: str | None = field(repr=False)

    def check_sender(self, headers: Headers) -> None:
        """A page elsewhere either gives its Origin, or has pointed its own name at this machine and gives that."""
        host = headers.get("host", "").lower()
        match = _HOST.fullmatch(host)
        if match is None or not (match["name"] in self.names or _is_address(match["ipv6"] or match["name"])):
            raise RequestError("the Host must be an IP address, localhost or a name in --allow-host", "foreign_host")
        if "origin" in headers and headers["origin"].lower() not in (f"http://{host}", f"https://{host}"):
            raise RequestError("pages from other origins may not use this service", "foreign_origin")

    def check_token(self, headers: Headers) -> None:
        if self.token is None:
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode(), self.token.encode()):
            raise RequestError("the token is missing or wrong; send Authorization: Bearer TOKEN", "bad_token")


def host_name(given: str) -> str:
    """As `Access.names` holds it. Like a request's Host, what is given may end with a port."""
    match = _HOST.fullmatch(given.lower())
    return (match and match["name"]) or given.lower()


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class Guard:
    """Plain ASGI: Starlette's BaseHTTPMiddleware would add a task and a stream to each request."""

    app: ASGIApp
    access: Access
    public: Collection[str]  # the paths that need no token
    refuse: Callable[[RequestError], Response]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_uncached(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_ON_EVERY_ANSWER]
            await send(message)

        answer, headers = self.app, Headers(scope=scope)
        try:
            self.access.check_sender(headers)
            if scope["path"] not in self.public:
                self.access.check_token(headers)
        except RequestError as error:
            answer = self.refuse(error)
        await answer(scope, receive, send_uncached)
