"""Listening, and stopping in good order."""

import ipaddress
import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import closing, nullcontext
from functools import partial

import uvicorn

from xcad.diagnoser import Diagnoser
from xcad.errors import XcadError
from xcad.service.access import Access
from xcad.service.answers import warm_up
from xcad.service.app import build_app
from xcad.service.captures import Captures
from xcad.service.limits import Limits
from xcad.service.worker import Worker

_KEEP_ALIVE_SECONDS = 75
_DRAIN_SECONDS = 50  # beyond the slowest upload, for the queue to empty


def listen(host: str, port: int, has_token: bool) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        raise XcadError(f"--host must be an address or a name of this machine, got {host!r}", "bad_argument") from None
    if not has_token and not ipaddress.ip_address(address[0]).is_loopback:
        raise XcadError(f"other machines can reach {host}, so it needs a token: set XCAD_TOKEN", "bad_argument")
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise XcadError(f"can't listen on {host}, port {port}: {cause}. Choose another --port or --host") from error
    # Connections inherit this. Without it, each answer's body would wait for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(
    listener: socket.socket,
    diagnoser: Diagnoser,
    access: Access,
    limits: Limits,
    folder: str | None,
    on_ready: Callable[[str], object],
) -> None:
    """Until a signal, or until the watch fails. Either way, the requests in hand are finished first."""
    logging.getLogger().addHandler(logging.NullHandler())  # or libraries' warnings, which quote uploads, are printed
    failures = logging.StreamHandler()
    failures.setFormatter(_WithoutTraceback())
    logging.getLogger("uvicorn.error").addHandler(failures)
    captures = None if folder is None else Captures(folder)
    with closing(Worker(limits.queue, partial(warm_up, diagnoser))) as worker:
        config = uvicorn.Config(
            build_app(diagnoser, worker, access, limits, captures),
            http="h11",  # it bounds the headers' size
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=limits.upload_seconds + _DRAIN_SECONDS,
        )
        config.load()
        server = uvicorn.Server(config)

        def stop(*_: object) -> None:
            server.should_exit = True

        signal.signal(signal.SIGTERM, stop)  # uvicorn raises the signal again at its end, which would skip our cleanup
        with nullcontext() if captures is None else captures.watching(on_end=stop):
            if not server.should_exit:
                on_ready(_url(listener))
                server.run([listener])


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if listener.family == socket.AF_INET6 else f"http://{host}:{port}"


class _WithoutTraceback(logging.Formatter):
    """An exception's message may quote the request."""

    def format(self, record: logging.LogRecord) -> str:
        kind = record.exc_info and record.exc_info[0]
        return f"Unexpected {kind.__name__}" if kind else record.getMessage()
