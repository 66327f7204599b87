"""The application: the routes behind the guard, with every refusal in the shape of a result."""

from functools import partial

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from xcad.diagnoser import Diagnoser
from xcad.errors import XcadError
from xcad.phrases import RESEARCH_NOTICE
from xcad.service.access import Access, Guard
from xcad.service.captures import Captures
from xcad.service.limits import Limits
from xcad.service.lingering import Lingering
from xcad.service.page_routes import PAGE_FILES, add_captures, add_page
from xcad.service.refusals import RequestError, refusal
from xcad.service.routes import HEALTH, add_routes
from xcad.service.schema import COMPONENTS
from xcad.service.worker import Worker
from xcad.version import __version__


def build_app(
    diagnoser: Diagnoser, worker: Worker, access: Access, limits: Limits, captures: Captures | None
) -> FastAPI:
    # With an openapi_url, FastAPI would add documentation pages that load scripts from the internet.
    app = FastAPI(title="xcad", version=__version__, description=RESEARCH_NOTICE, openapi_url=None)
    add_routes(app, diagnoser, worker, limits)
    add_page(app, watching=captures is not None, model_sha256=diagnoser._bundle.sha256)
    if captures is not None:
        add_captures(app, diagnoser, worker, captures)
    refuse = partial(refusal, diagnoser)
    app.add_middleware(Guard, access=access, public={HEALTH, *PAGE_FILES}, refuse=refuse)
    app.add_middleware(Lingering)

    @app.api_route("/openapi.json", methods=["GET", "HEAD"], include_in_schema=False)
    async def schema() -> Response:
        return JSONResponse(app.openapi_schema)

    @app.exception_handler(XcadError)
    async def failed(request: Request, error: XcadError) -> Response:
        return refuse(error)

    @app.exception_handler(RequestValidationError)
    async def bad_option(request: Request, error: RequestValidationError) -> Response:
        return refuse(RequestError("; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())))

    @app.exception_handler(HTTPException)
    async def not_routed(request: Request, error: HTTPException) -> Response:
        code = "wrong_method" if error.status_code == 405 else "no_route"
        response = refuse(RequestError(f"{error.detail.lower()}; /openapi.json lists the routes", code))
        response.headers.update(error.headers or {})
        return response

    app.openapi_schema = app.openapi() | {"components": COMPONENTS, "security": [{"token": []} if access.token else {}]}
    return app
