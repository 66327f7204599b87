"""A DICOM file's header and pixel data, read in bounded time and memory.

`pydicom.dcmread` would inflate a deflated file whole before its header is seen, and returns what it has of a cut one.
"""

import io
import zlib
from typing import IO

from pydicom import uid
from pydicom.filereader import read_dataset
from pydicom.tag import BaseTag

from xcad.errors import ImageError
from xcad.images import MAX_BYTES, truncated

MAX_HEADER_BYTES = 32 * 2**20
_MAX_READS = 50_000  # two or three for each element; a single frame's header has some hundreds of elements
_PIXEL_DATA = 0x7FE00010
_UNDEFINED_LENGTH = 0xFFFFFFFF
_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0\0\0\0\0"


class _HeaderStream(io.BytesIO):
    """A header that runs into zeros would parse as millions of empty elements."""

    reads = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self.reads += 1
        if self.reads > _MAX_READS:
            raise ValueError("the DICOM header has no end")
        return super().read(size)


class DicomFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        file.seek(132)
        stream = _HeaderStream(file.read(2**16))
        meta = read_dataset(stream, False, True, stop_when=lambda tag, vr, length: tag.group != 2)
        self._start = 132 + stream.tell()
        self.syntax = uid.UID(meta.get("TransferSyntaxUID") or "")
        if not self.syntax.is_transfer_syntax:
            raise ImageError(f"the DICOM file's TransferSyntaxUID is missing or unknown ({self.syntax[:64]!r})")

        self.pixel_vr: str | None = None
        self._pixel_length: int | None = None
        stream = _HeaderStream(content := self._read(MAX_HEADER_BYTES))
        self.header = read_dataset(stream, self.syntax.is_implicit_VR, self.syntax.is_little_endian, None, self._stop)
        self._pixel_start = stream.tell() + (8 if self.pixel_vr is None else 12)
        if not self.has_pixels and len(content) == MAX_HEADER_BYTES:
            raise ImageError(f"no pixel data begins in the file's first {MAX_HEADER_BYTES // 2**20} MiB", "too_large")

    @property
    def has_pixels(self) -> bool:
        return self._pixel_length is not None

    def native_pixels(self, expected: int) -> memoryview:
        if self._pixel_length != expected + expected % 2 and self._pixel_length != expected:
            raise ValueError(f"the header describes {expected} bytes of pixels, and there are {self._pixel_length}")
        if self._pixel_start + expected > MAX_BYTES:
            raise ImageError(f"inflated, the file is past the limit of {MAX_BYTES // 2**20} MiB", "too_large")
        end = self._pixel_start + self._pixel_length
        content = self._read(end + MAX_HEADER_BYTES)  # past the pixels: only its end shows a deflated file to be whole
        if len(content) == end + MAX_HEADER_BYTES:
            raise ValueError("the file goes on long after its pixels")
        pixels = memoryview(content)[self._pixel_start : end]
        if len(pixels) < self._pixel_length:
            raise truncated()
        return pixels

    def encapsulated_pixels(self) -> bytes:
        self._file.seek(self._start + self._pixel_start)
        fragments = self._file.read()
        if self._pixel_length != _UNDEFINED_LENGTH or _END_OF_FRAGMENTS not in fragments:
            raise truncated()
        return fragments

    def _stop(self, tag: BaseTag, vr: str | None, length: int) -> bool:
        if tag == _PIXEL_DATA:
            self.pixel_vr, self._pixel_length = vr, length
        return self.has_pixels

    def _read(self, limit: int) -> bytes:
        """The data set's first bytes."""
        size = self._file.seek(0, io.SEEK_END) - self._start
        self._file.seek(self._start)
        if not self.syntax.is_deflated:
            return self._file.read(min(limit, size))
        inflater, content = zlib.decompressobj(-zlib.MAX_WBITS), io.BytesIO()
        while content.tell() < limit and not inflater.eof:
            block = self._file.read(2**14)
            if not block:
                raise truncated()
            content.write(inflater.decompress(block, limit - content.tell()))
        return content.getvalue()
