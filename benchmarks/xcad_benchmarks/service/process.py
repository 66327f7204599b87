"""A service of the benchmark's own, and its clients."""

import http.client
import json
import os
import re
import secrets
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from xcad.errors import XcadError

_SERVE = "from xcad.commands.serve import main; main()"
_READY = "Ready at http://127.0.0.1:"
_TIMEOUT_SECONDS = 300


class Answer(NamedTuple):
    status: int
    fields: dict[str, Any]


class Client:
    """One connection, kept alive."""

    def __init__(self, port: int, token: str) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=_TIMEOUT_SECONDS)
        self._headers = {"Authorization": f"Bearer {token}"}

    def diagnose(self, body: bytes, query: str, headers: Mapping[str, str] | None = None) -> Answer:
        try:
            self._connection.request("POST", f"/v1/diagnose?{query}", body, {**self._headers, **(headers or {})})
            response = self._connection.getresponse()
            return Answer(response.status, json.loads(response.read()))
        except (OSError, http.client.HTTPException, ValueError) as error:
            raise XcadError(f"the service gave no clean answer: {error!r}") from error

    def close(self) -> None:
        self._connection.close()


@dataclass(frozen=True)
class Service:
    pid: int
    port: int
    token: str

    def connect(self) -> Client:
        return Client(self.port, self.token)

    def resident_mb(self) -> float | None:
        """None outside Linux."""
        status = Path(f"/proc/{self.pid}/status")
        found = re.search(r"VmRSS:\s*(\d+)", status.read_text(encoding="utf-8")) if status.exists() else None
        return None if found is None else int(found[1]) * 1024 / 1e6


@contextmanager
def started_service(options: Sequence[str]) -> Iterator[Service]:
    token = secrets.token_urlsafe()
    command, environment = [sys.executable, "-c", _SERVE, "--port=0", *options], os.environ | {"XCAD_TOKEN": token}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True, errors="replace") as process:
        assert process.stderr is not None
        relay = threading.Thread(target=sys.stderr.writelines, args=[process.stderr])  # a full pipe would stop it
        try:
            line = ""
            for line in process.stderr:
                if line.startswith(_READY):
                    break
            else:
                raise XcadError(f"xcad-serve didn't start: {line.strip().removeprefix('Error: ')}")
            relay.start()
            yield Service(process.pid, int(line.removeprefix(_READY)), token)
        finally:
            process.terminate()
            if relay.is_alive():
                relay.join()
