"""xcad-doctor"""

import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Annotated, Any

import typer

from xcad import known_answer
from xcad.backends.engine_backend import EngineBackend
from xcad.backends.engine_cache import engine_folder
from xcad.backends.selection import PrecisionChoice, Request, default_threads, open_backend
from xcad.bundle import DEFAULT_MODEL, Bundle
from xcad.commands.common import FAILED, EnginesOption, JsonOption, ModelOption, RebuildOption, make_app, run
from xcad.errors import BackendError, BundleError
from xcad.machine import describe_machine, package_versions
from xcad.version import __version__

SCHEMA = 1

# Of several, the first is the one to keep.
_ONNX_RUNTIMES = ("onnxruntime-gpu", "onnxruntime-openvino", "onnxruntime-directml", "onnxruntime")
_OPENCVS = ("opencv-contrib-python", "opencv-python", "opencv-contrib-python-headless", "opencv-python-headless")

app = make_app()


@app.command()
def doctor(
    model: ModelOption = DEFAULT_MODEL,
    precision: Annotated[PrecisionChoice, typer.Option(help="auto checks each backend's default.")] = "auto",
    engines: EnginesOption = None,
    rebuild: RebuildOption = True,
    as_json: JsonOption = False,
) -> None:
    """Show what this machine can run, and prove each backend against the answer stored in the model."""
    machine, packages, folder = describe_machine(), package_versions(), engine_folder(engines)
    sizes = [path.stat().st_size for path in folder.glob("*.engine")]
    report: dict[str, Any] = {
        "schema": SCHEMA,
        "xcad_version": __version__,
        "machine": machine,
        "packages": packages,
        "clashes": list(find_clashes(packages, on_jetson=machine["jetson"] is not None)),
        "cache": {"folder": str(folder), "engines": len(sizes), "bytes": sum(sizes)},
        **_check_model(
            model, Request(precision=precision, threads=default_threads(), engines=engines, rebuild=rebuild)
        ),
    }
    states = {backend["state"] for backend in report["backends"]}
    report["ok"] = "ok" in states and "failed" not in states
    typer.echo(json.dumps(report) if as_json else "\n".join(_lines(report)))
    raise typer.Exit(0 if report["ok"] else FAILED)


def find_clashes(packages: dict[str, str], on_jetson: bool) -> Iterator[str]:
    """These wheels overwrite each other's files, and pip doesn't notice."""
    for family in (_ONNX_RUNTIMES, _OPENCVS):
        wheels = [name for name in family if name in packages]
        if len(wheels) > 1:
            remedy = f"pip uninstall -y {' '.join(wheels)} && pip install {wheels[0]}"
            yield f"{' and '.join(wheels)} overwrite each other: {remedy}"
        elif wheels and on_jetson and family is _OPENCVS:
            yield f"{wheels[0]} hides JetPack's OpenCV, which has camera support: pip uninstall {wheels[0]}"


def _check_model(model: str, request: Request) -> dict[str, Any]:
    try:
        bundle = Bundle(model)
        for name in bundle.manifest["files"]:
            bundle.file(name)
    except BundleError as error:
        unknown = dict.fromkeys(("version", "sha256", "folder"))
        return {"model": {"name": model, **unknown, "reason": str(error)}, "backends": []}
    request.candidates()  # refuses engines in a precision that has none, which would otherwise go unproved
    plain = Request(precision=request.precision, threads=request.threads)
    requests = [replace(request if name == "tensorrt" else plain, backend=name) for name in plain.candidates()]
    found = {"name": bundle.name, "version": bundle.version, "sha256": bundle.sha256, "folder": str(bundle.folder)}
    return {"model": {**found, "reason": None}, "backends": [_check_backend(bundle, each) for each in requests]}


def _check_backend(bundle: Bundle, request: Request) -> dict[str, Any]:
    precision = request.precision_on(request.backend, bundle)
    entry: dict[str, Any] = {"name": request.backend, "precision": precision, "state": "ok"}
    entry |= dict.fromkeys(("reason", "difference", "engines_sha256", "cuda_graph"))
    try:
        with closing(open_backend(bundle, request)) as backend:
            entry["engines_sha256"] = backend.info.engines_sha256
            entry["difference"] = known_answer.check(bundle, backend)
            entry["cuda_graph"] = backend.captured if isinstance(backend, EngineBackend) else None
    except BackendError as error:
        # Whoever names their engines is asking for them to be proved.
        optional = error.code == "backend_unavailable" and request.engines is None and request.rebuild
        entry |= {"state": "unavailable" if optional else "failed", "reason": str(error)}
    return entry


def _lines(report: dict[str, Any]) -> Iterator[str]:
    model, cache = report["model"], report["cache"]
    yield f"xcad      {report['xcad_version']}"
    yield from (f"{key:<9} {value or 'none'}" for key, value in report["machine"].items())
    yield "packages  " + ", ".join(f"{name} {version}" for name, version in report["packages"].items())
    yield "model     " + (model["reason"] or "{name} {version}, {sha256}, in {folder}".format(**model))
    yield f"cache     {cache['engines']} engines, {cache['bytes'] / 2**20:.0f} MiB, in {cache['folder']}"
    yield from (f"clash     {clash}" for clash in report["clashes"])
    for backend in report["backends"]:
        detail = backend["reason"] or f"the known answer is within {backend['difference']:.1e}"
        engines = f"; engines {backend['engines_sha256']}" if backend["engines_sha256"] else ""
        yield f"{backend['name']:<9} {backend['state']} ({backend['precision']}): {detail}{engines}"
    yield "Every usable backend gives the known answer." if report["ok"] else "FAILED: see above."


def main() -> None:
    run(app)
