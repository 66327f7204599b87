"""Reading a request's image into memory, within the limits. Starlette's own forms would spool it to disk."""

import asyncio
import io
from collections.abc import Callable
from typing import NamedTuple

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import ClientDisconnect, Request

from xcad.service.limits import Limits
from xcad.service.refusals import RequestError


class Upload(NamedTuple):
    content: bytes
    name: str | None


def check_declared_size(request: Request, limits: Limits) -> None:
    _check_size(int(request.headers.get("content-length", 0)), limits)


async def read_upload(request: Request, limits: Limits) -> Upload:
    with io.BytesIO() as content:  # closing frees it at once, even if an error's traceback still refers to it
        try:
            name = await asyncio.wait_for(_read(request, content, limits), limits.upload_seconds)
        except asyncio.TimeoutError:
            raise RequestError(f"the upload took more than {limits.upload_seconds} s", "slow_upload") from None
        except ClientDisconnect:
            raise RequestError("the upload was abandoned") from None
        except FormParserError:
            raise RequestError("the multipart body is malformed") from None
        return Upload(content.getvalue(), name)


async def _read(request: Request, content: io.BytesIO, limits: Limits) -> str | None:
    """Fills `content`, and gives the file's name if it has one."""
    kind, options = parse_options_header(request.headers.get("content-type"))
    if kind.lower() != b"multipart/form-data":
        await _pour(request, content.write, limits)
        return None
    if not options.get(b"boundary"):
        raise RequestError("the multipart Content-Type names no boundary")
    form = _Form(content)
    await _pour(request, form.parser(options[b"boundary"]).write, limits)
    if not form.ended:
        raise RequestError("the multipart body has no closing boundary")
    return form.name


async def _pour(request: Request, write: Callable[[bytes], object], limits: Limits) -> None:
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        _check_size(size, limits)  # a chunked body declares none
        write(chunk)


def _check_size(size: int, limits: Limits) -> None:
    if size > limits.upload_mib * 2**20:
        raise RequestError(f"the upload is past the limit of {limits.upload_mib} MiB", "too_large")


class _Form:
    """A multipart body of exactly one part: of two images, the client couldn't tell which had been diagnosed."""

    def __init__(self, content: io.BytesIO) -> None:
        self.name: str | None = None
        self.ended = self._begun = False
        self._content, self._header = content, b""

    def parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_part_begin": self._begin,
                "on_header_value": self._add_to_header,
                "on_header_end": self._end_header,
                "on_part_data": self._add_to_content,
                "on_end": self._end,
            },
        )

    def _begin(self) -> None:
        if self._begun:
            raise RequestError("send one part only, the image; options go in the query string")
        self._begun = True

    def _add_to_header(self, chunk: bytes, start: int, end: int) -> None:
        self._header += chunk[start:end]

    def _end_header(self) -> None:
        if name := parse_options_header(self._header)[1].get(b"filename"):
            self.name = name.decode("utf-8", "replace")
        self._header = b""

    def _add_to_content(self, chunk: bytes, start: int, end: int) -> None:
        self._content.write(chunk[start:end])

    def _end(self) -> None:
        self.ended = True
