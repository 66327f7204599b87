"""A result as one picture: the photograph, each decision's attention, the pointing map and the sentence."""

import io
import textwrap

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from xcad.images import EXPLANATION_MARK
from xcad.phrases import MAP_LEGEND, RESEARCH_NOTICE, SCORES_NOTICE, flag_line, percent
from xcad.preprocessing import Pixels
from xcad.result import Grid, Result

PANEL = 400  # pixels, for a panel's longer side
DECODE_SIDE = 600  # enough of a large photograph for the picture and the report
_COLUMNS, _MARGIN = 3, 16
_WIDTH = _COLUMNS * (PANEL + _MARGIN) + _MARGIN
_INK, _ALERT, _CAUTION, _QUIET = "#1a1a1a", "#b3261e", "#8a5300", "#555555"
_PLAIN = str.maketrans("×–", "x-")

_Line = tuple[str, int, str]  # text, size, colour


def encode_png(picture: Image.Image, source_sha256: str | None = None) -> bytes:
    encoded, notes = io.BytesIO(), PngInfo()
    if source_sha256 is not None:
        notes.add_text("source-sha256", source_sha256)
    notes.add_text(*EXPLANATION_MARK)
    picture.save(encoded, "PNG", compress_level=3, pnginfo=notes)
    return encoded.getvalue()


def explanation(result: Result, photograph: Pixels, title: str | None) -> Image.Image:
    assert result.diagnosis is not None and result.path is not None
    small = resized(photograph, PANEL)
    panels = [("Image", small)]
    for number, step in enumerate(result.path, 1):
        panels.append((f"Step {number}: {step.name}, {percent(step.probability)}", overlay(small, step.attention)))
    if result.pointing is not None:
        panels.append(("Pointing map, for the sentence", overlay(small, result.pointing)))

    above = _wrap(f"Diagnosis: {result.diagnosis.name}, {percent(result.diagnosis.probability)}", 24, _INK)
    if result.malignancy is not None:
        above = _wrap(flag_line(result.malignancy), 28, _ALERT if result.malignancy.flagged else _INK) + above
    below = _wrap(result.sentence or "", 22, _INK)
    for warning in result.warnings:
        below += _wrap(f"Warning: {warning.message}", 18, _CAUTION)
    below += _wrap(f"{MAP_LEGEND} {SCORES_NOTICE}", 15, _QUIET)
    origin = f"{title}; model" if title else "Model"
    below += _wrap(f"{origin} {result.model.name} {result.model.version}. {RESEARCH_NOTICE}", 15, _QUIET)
    return _lay_out(above, panels, below)


def resized(photograph: Pixels, longer_side: int) -> Pixels:
    scale = longer_side / max(photograph.shape[:2])
    size = max(round(photograph.shape[1] * scale), 1), max(round(photograph.shape[0] * scale), 1)
    return np.asarray(Image.fromarray(photograph).resize(size, Image.Resampling.LANCZOS, reducing_gap=3))


def overlay(photograph: Pixels, cells: Grid) -> Pixels:
    """Cividis over the photograph in grey: it reads the same with any colour vision, and no colour is the lesion's."""
    height, width = photograph.shape[:2]
    weight = cv2.resize(cells / cells.max(), (width, height), interpolation=cv2.INTER_CUBIC).clip(0, 1)
    colours = cv2.applyColorMap(np.rint(255 * weight).astype(np.uint8), cv2.COLORMAP_CIVIDIS)[..., ::-1]
    grey = cv2.cvtColor(photograph, cv2.COLOR_RGB2GRAY)[..., None]
    return np.asarray(0.6 * colours + 0.4 * grey).astype(np.uint8)


def _wrap(text: str, size: int, colour: str, width: int = _WIDTH - 2 * _MARGIN) -> list[_Line]:
    text = text.translate(_PLAIN).encode("ascii", "backslashreplace").decode()  # Pillow's own font has little else
    return [(line, size, colour) for line in textwrap.wrap(text, int(width / size / 0.5), break_on_hyphens=False)]


def _lay_out(above: list[_Line], panels: list[tuple[str, Pixels]], below: list[_Line]) -> Image.Image:
    captions = [_wrap(caption, 15, _INK, PANEL) for caption, _ in panels]
    row_height = panels[0][1].shape[0] + max(map(_height, captions)) + _MARGIN
    grid_height = -(-len(panels) // _COLUMNS) * row_height
    page = Image.new("RGB", (_WIDTH, _height(above + below) + grid_height + 3 * _MARGIN), "white")
    draw = ImageDraw.Draw(page)

    def write(lines: list[_Line], left: int, top: int) -> None:
        for index, (text, size, colour) in enumerate(lines):
            draw.text((left, top + _height(lines[:index])), text, colour, ImageFont.load_default(size))

    write(above, _MARGIN, _MARGIN)
    grid_top = _height(above) + 2 * _MARGIN
    for index, (_, panel) in enumerate(panels):
        left, top = _MARGIN + index % _COLUMNS * (PANEL + _MARGIN), grid_top + index // _COLUMNS * row_height
        page.paste(Image.fromarray(panel), (left, top))
        write(captions[index], left, top + len(panel) + 2)
    write(below, _MARGIN, grid_top + grid_height)
    return page


def _height(lines: list[_Line]) -> int:
    return sum(round(1.35 * size) for _, size, _ in lines)
