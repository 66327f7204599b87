"""Why a request gets no diagnosis, in HTTP's terms."""

from fastapi.responses import JSONResponse

from xcad.diagnoser import Diagnoser
from xcad.errors import ImageError, XcadError
from xcad.examination import failure
from xcad.log import logger

UNSUITABLE = 422
STATUSES = {
    "bad_request": 400,
    "empty_file": 400,
    "bad_token": 401,
    "foreign_host": 403,
    "foreign_origin": 403,
    "no_route": 404,
    "wrong_method": 405,
    "slow_upload": 408,
    "superseded": 409,
    "too_large": 413,
    "not_an_image": 415,
    "missing_extra": 415,
    "busy": 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}


class RequestError(XcadError):
    """The fault is in the request, and not in its image."""

    code = "bad_request"


def refusal(diagnoser: Diagnoser, error: XcadError) -> JSONResponse:
    status = STATUSES.get(error.code, UNSUITABLE if isinstance(error, ImageError) else 500)
    if status == 500:
        logger.error("A request failed: %s", error.code)  # not the message, which may quote the file
    return JSONResponse(failure(diagnoser, error).to_dict(), status, _HEADERS.get(status))
