"""What the clients send, and what the library says of the same bytes."""

import io
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from xcad import Diagnoser
from xcad.drawing import draw_lesion
from xcad.preprocessing import Pixels

UPLOAD_MIB = 1


class Good(NamedTuple):
    content: bytes
    fields: dict[str, Any]  # as `comparable` gives them


class Bad(NamedTuple):
    content: bytes
    status: int
    code: str


def jpeg(pixels: Pixels) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "JPEG", quality=92)
    return content.getvalue()


def comparable(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in ("image", "timings_ms")}


def good_cases(diagnoser: Diagnoser, count: int) -> list[Good]:
    """Drawings, forced, so that any model diagnoses them."""
    contents = [jpeg(draw_lesion(seed)[0]) for seed in range(count)]
    return [Good(content, comparable(diagnoser.diagnose(content, force=True).to_dict())) for content in contents]


def bad_cases(whole: bytes) -> list[Bad]:
    return [
        Bad(b"", 400, "empty_file"),
        Bad(b"not a picture", 415, "not_an_image"),
        Bad(whole[: len(whole) // 2], 422, "damaged_image"),
        Bad(jpeg(np.zeros((450, 600, 3), np.uint8)), 422, "blank"),
        Bad(bytes(UPLOAD_MIB * 2**20 + 1), 413, "too_large"),
    ]
