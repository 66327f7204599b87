"""The clinician's page and the routes that only it uses."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from fastapi import FastAPI, Response

from xcad.bundle import digest_of
from xcad.diagnoser import Diagnoser
from xcad.report import STYLESHEET
from xcad.report.templating import templates
from xcad.service.answers import answer
from xcad.service.captures import Captures
from xcad.service.worker import Worker
from xcad.version import __version__

_FOLDER = Path(__file__).parent / "page"
_ASSETS = {
    "/style.css": (STYLESHEET, "text/css"),
    "/page.css": (_FOLDER / "page.css", "text/css"),
    **{f"/{script.name}": (script, "text/javascript") for script in _FOLDER.glob("*.js")},
}
_POLICY = "default-src 'self'; img-src data:; style-src 'self' 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'"

PAGE_FILES = ("/", "/setup", *_ASSETS)  # these hold no data, and the page needs them to ask for the token


def add_page(app: FastAPI, watching: bool, model_sha256: str = "") -> None:
    setup = digest_of([watching, model_sha256, __version__])  # an open page reloads when this changes
    template = templates.from_string((_FOLDER / "index.html").read_text(encoding="utf-8"))
    app.get("/", include_in_schema=False)(_constant(template.render(watching=watching, setup=setup), "text/html"))
    app.get("/setup", include_in_schema=False)(_constant(setup, "text/plain"))
    for path, (file, media_type) in _ASSETS.items():
        app.get(path, include_in_schema=False)(_constant(file.read_text(encoding="utf-8"), media_type))


def _constant(text: str, media_type: str) -> Callable[[], Awaitable[Response]]:
    async def route() -> Response:
        return Response(text, media_type=media_type, headers={"Content-Security-Policy": _POLICY})

    return route


def add_captures(app: FastAPI, diagnoser: Diagnoser, worker: Worker, captures: Captures) -> None:
    @app.get("/capture", include_in_schema=False)
    async def news(seen: str | None = None) -> dict[str, str | None]:
        return await captures.news(seen)

    @app.post("/capture", include_in_schema=False)
    async def report(id: str, force: bool = False) -> Response:
        with worker.place():
            return await worker.run(partial(answer, diagnoser, captures.upload(id), "html", force))
