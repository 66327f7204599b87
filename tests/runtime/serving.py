"""A real xcad-serve on a free loopback port."""

import http.client
import io
import json
import os
import subprocess
import sysconfig
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
from PIL import Image

for module in ("fastapi", "jinja2", "python_multipart", "uvicorn", "watchfiles"):
    pytest.importorskip(module)

TOKEN = "a-token-for-the-tests"
PATIENCE = 300  # seconds; only so that a fault can't hang the run


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def answer_on(connection):
    with closing(connection):
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())


class Service:
    def __init__(self, process, token):
        self.process = process
        self.authorization = {"Authorization": f"Bearer {token}"} if token else {}
        ready = process.stderr.readline()
        if not ready.startswith("Ready at http://127.0.0.1:"):
            process.kill()  # it may have only warned, and its output would then never end
            pytest.fail(ready + process.stderr.read())
        self.url, self.port = ready.split()[-1], int(ready.rpartition(":")[2])

    def send(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        headers = self.authorization | (headers or {})
        connection.request(method, path, body, {name: value for name, value in headers.items() if value is not None})
        return connection

    def get(self, path, headers=None):
        return answer_on(self.send("GET", path, headers=headers))

    def diagnose(self, body, query="", headers=None):
        return answer_on(self.send("POST", f"/v1/diagnose?{query}", body, headers))

    def start_upload(self, length):
        """A request that holds a place in the queue, and whose body is still to be sent."""
        connection = self.send("POST", "/v1/diagnose", None, {"Content-Length": str(length), "Expect": "100-continue"})
        with connection.sock.makefile("rb", buffering=0) as lines:
            assert b" 100 " in lines.readline() and lines.readline() == b"\r\n"
        return connection

    def stop(self):
        """The exit status, and what was logged after the first line."""
        self.process.terminate()
        return self.process.wait(PATIENCE), self.process.stderr.read()


@contextmanager
def serving(*options, token=None):
    program = Path(sysconfig.get_path("scripts")) / "xcad-serve"
    arguments = [program, "--port=0", "--backend=cpu", *map(str, options)]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, encoding="utf-8", env=environment(token)) as process:
        try:
            yield Service(process, token)
        finally:
            process.kill()


def environment(token):
    others = {name: value for name, value in os.environ.items() if name != "XCAD_TOKEN"}
    return others if token is None else others | {"XCAD_TOKEN": token}


def encoded(pixels, format="JPEG"):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, format, quality=95)
    return content.getvalue()
