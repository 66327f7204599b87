"""An image's diagnosis, in the form that was asked for."""

import io
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

from fastapi.responses import HTMLResponse, JSONResponse, Response
from PIL import Image

from xcad.diagnoser import Diagnoser
from xcad.dicom import patient_id
from xcad.drawing import draw_lesion
from xcad.images import read_pixels
from xcad.picture import DECODE_SIDE, encode_png, explanation
from xcad.report import report_html
from xcad.result import Result
from xcad.service.refusals import UNSUITABLE
from xcad.service.uploads import Upload

Format = Literal["json", "png", "html"]


def answer(diagnoser: Diagnoser, upload: Upload, format: Format, force: bool, maps: bool = False) -> Response:
    """Only a diagnosis gets 200, so that no client takes an unsuitable image's null for "not flagged"."""
    content, name = upload
    result = replace(diagnoser.diagnose(content, force=force), image=name)
    status = 200 if result.status == "ok" else UNSUITABLE
    if format == "json" or (format == "png" and result.status != "ok"):
        return JSONResponse(_with_maps(result) if maps else result.to_dict(), status)
    photograph = read_pixels(content, min_side=DECODE_SIDE)
    if format == "png":
        return Response(encode_png(explanation(result, photograph, name)), media_type="image/png")
    page = report_html(result, photograph, diagnoser._bundle, name, patient_id(content), datetime.now().astimezone())
    return HTMLResponse(page.encode("utf-8", "backslashreplace"), status)


def warm_up(diagnoser: Diagnoser) -> None:
    """The first call allocates buffers, loads decoders and compiles templates."""
    drawn = io.BytesIO()
    Image.fromarray(draw_lesion(size=(320, 240))[0]).save(drawn, "JPEG")
    answer(diagnoser, Upload(drawn.getvalue(), None), "html", force=True)


def _with_maps(result: Result) -> dict[str, Any]:
    fields = result.to_dict()
    for entry, step in zip(fields["path"] or (), result.path or (), strict=True):
        entry["attention"] = step.attention.tolist()
    return fields | {"pointing": None if result.pointing is None else result.pointing.tolist()}
