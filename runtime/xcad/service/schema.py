"""What the OpenAPI document says of the bodies, which the routes read and write themselves."""

from typing import Any

Schema = dict[str, Any]

_TEXT, _NUMBER = {"type": "string"}, {"type": "number"}
_FILE = {"type": "string", "format": "binary"}


def _record(optional: Schema | None = None, /, **required: Schema) -> Schema:
    return {"type": "object", "properties": required | (optional or {}), "required": list(required)}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _or_null(schema: Schema) -> Schema:
    return schema | {"type": [schema["type"], "null"]}


_NOTICE = _record(code=_TEXT, message=_TEXT)
_GRID = _list(_list(_NUMBER)) | {"description": "With maps=true: rows of cells that cover the upright image."}
_STEP = _record({"attention": _GRID}, code=_TEXT, name=_TEXT, probability=_NUMBER, conditional=_NUMBER)
_SCORES = {"type": "object", "additionalProperties": _NUMBER}
_RESULT = _record(
    {"pointing": _or_null(_GRID), "views": {"type": "integer", "description": "Only if several were averaged."}},
    schema={"type": "integer"},
    image=_or_null(_TEXT),
    status={"type": "string", "enum": ["ok", "unsuitable", "error"]},
    reason=_or_null(_NOTICE),
    malignancy=_or_null(_record(score=_NUMBER, threshold=_NUMBER, flagged={"type": "boolean"})),
    diagnosis=_or_null(_record(code=_TEXT, name=_TEXT, probability=_NUMBER)),
    probabilities=_or_null(_SCORES),
    path=_or_null(_list(_STEP)),
    findings=_or_null(_list(_record(attribute=_TEXT, value=_TEXT, probability=_NUMBER))),
    sentence=_or_null(_TEXT),
    warnings=_list(_NOTICE),
    model=_record(name=_TEXT, version=_TEXT, sha256=_TEXT),
    backend=_record(name=_TEXT, precision=_TEXT, engines_sha256=_or_null(_TEXT)),
    timings_ms=_SCORES,
    xcad_version=_TEXT,
)
_AS_JSON = {"application/json": {"schema": {"$ref": "#/components/schemas/Result"}}}

COMPONENTS = {"schemas": {"Result": _RESULT}, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
UPLOAD = {
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _FILE},
            "multipart/form-data": {"schema": _record(image=_FILE)},
        },
    }
}
ANSWERS: dict[int | str, Schema] = {
    200: {"description": "Diagnosed.", "content": _AS_JSON | {"image/png": {}, "text/html": {}}},
    422: {"description": "The image is unsuitable or damaged.", "content": _AS_JSON | {"text/html": {}}},
    503: {"description": "The queue is full.", "content": _AS_JSON, "headers": {"Retry-After": {"schema": _TEXT}}},
    "default": {"description": "Not diagnosed; `reason` says why.", "content": _AS_JSON},
}
