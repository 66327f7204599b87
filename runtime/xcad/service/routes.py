"""The routes that programs use."""

from dataclasses import asdict
from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response

from xcad.diagnoser import Diagnoser
from xcad.interpretation import model_info
from xcad.phrases import RESEARCH_NOTICE
from xcad.service import schema
from xcad.service.answers import Format, answer
from xcad.service.limits import Limits
from xcad.service.refusals import RequestError
from xcad.service.uploads import check_declared_size, read_upload
from xcad.service.worker import Worker
from xcad.version import __version__

HEALTH = "/healthz"


def add_routes(app: FastAPI, diagnoser: Diagnoser, worker: Worker, limits: Limits) -> None:
    @app.post("/v1/diagnose", response_class=Response, responses=schema.ANSWERS, openapi_extra=schema.UPLOAD)
    async def diagnose(
        request: Request,
        format: Annotated[Format, Query(description="The result, the explanation picture or the report.")] = "json",
        maps: Annotated[bool, Query(description="Add the attention and pointing maps to the JSON.")] = False,
        force: Annotated[bool, Query(description="Diagnose an unsuitable image, with a warning.")] = False,
    ) -> Response:
        """Diagnose one image, sent as the body or as the only part of a form."""
        if unknown := request.query_params.keys() - {"format", "maps", "force"}:
            raise RequestError(f"the options are format, maps and force, not {min(unknown)!r}")
        check_declared_size(request, limits)
        with worker.place():
            upload = await read_upload(request, limits)
            return await worker.run(partial(answer, diagnoser, upload, format, force, maps))

    @app.get("/v1/model")
    async def model() -> dict[str, Any]:
        """The model, what it runs on, and the service's limits."""
        bundle = diagnoser._bundle
        return {
            **asdict(model_info(bundle)),
            "intended_use": bundle.manifest.get("intended_use"),
            "notice": RESEARCH_NOTICE,
            "taxonomy": bundle.taxonomy.tree,
            "threshold": bundle.threshold,
            "backend": asdict(diagnoser._backend.info),
            "views": diagnoser._views,
            "limits": asdict(limits),
            "xcad_version": __version__,
        }

    @app.get(HEALTH, openapi_extra={"security": [{}]})
    async def health() -> dict[str, str]:
        """Answers once the model is loaded and warm."""
        return {"status": "ok"}
