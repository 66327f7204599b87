"""xcad-serve"""

import os
import re
from pathlib import Path
from typing import Annotated

import cv2
import typer

from xcad.backends.selection import BackendChoice, PrecisionChoice, default_threads
from xcad.bundle import DEFAULT_MODEL
from xcad.commands.common import EnginesOption, ModelOption, RebuildOption, ThreadsOption, complain, make_app, run
from xcad.diagnoser import Diagnoser
from xcad.errors import XcadError
from xcad.extras import needs_extra
from xcad.images import MAX_BYTES
from xcad.service.limits import Limits

app = make_app()


@app.command(epilog="The environment variable XCAD_TOKEN sets a token, which any address but loopback needs.")
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    allow_host: Annotated[
        list[str] | None, typer.Option(help="A name by which clients reach it; may be repeated.", metavar="NAME")
    ] = None,
    watch: Annotated[
        Path | None, typer.Option(help="Show this folder's new captures on the page.", exists=True, file_okay=False)
    ] = None,
    max_upload: Annotated[int, typer.Option(min=1, max=MAX_BYTES // 2**20, help="In MiB.")] = Limits.upload_mib,
    upload_timeout: Annotated[int, typer.Option(min=1, max=3600, help="In seconds.")] = Limits.upload_seconds,
    queue: Annotated[int, typer.Option(min=1, max=1024, help="The most requests in hand at once.")] = Limits.queue,
    model: ModelOption = DEFAULT_MODEL,
    backend: Annotated[BackendChoice, typer.Option(help="auto tries tensorrt, cuda, then cpu.")] = "auto",
    precision: Annotated[
        PrecisionChoice, typer.Option(help="auto is fp16 on a GPU, and int8 on a CPU if the model has it.")
    ] = "auto",
    views: Annotated[int, typer.Option(min=1, max=8, help="Average this many flipped and rotated views.")] = 1,
    threads: ThreadsOption = None,
    engines: EnginesOption = None,
    rebuild: RebuildOption = True,
) -> None:
    """Serve diagnoses over HTTP, and a page for them. Research software, not a certified medical device."""
    token = _token()
    with needs_extra("serve"):
        from xcad.service import server
        from xcad.service.access import Access, host_name

    access = Access({host_name(name) for name in ("localhost", host, *(allow_host or ()))}, token)
    limits = Limits(max_upload, upload_timeout, queue)
    cv2.setNumThreads(threads or default_threads())
    with (
        server.listen(host, port, has_token=token is not None) as listener,  # first: the model may take minutes
        Diagnoser(model, backend, precision, threads=threads, views=views, engines=engines, rebuild=rebuild) as loaded,
    ):
        folder = None if watch is None else str(watch)
        server.serve(listener, loaded, access, limits, folder, on_ready=lambda url: complain(f"Ready at {url}"))


def _token() -> str | None:
    """Not an option, since every user of the machine can read a command line."""
    token = os.environ.get("XCAD_TOKEN")
    if token is not None and not re.fullmatch(r"[!-~]{16,}", token):
        message = "XCAD_TOKEN needs at least 16 ASCII characters, and no spaces, line breaks or byte-order mark"
        raise XcadError(message, "bad_argument")
    return token


def main() -> None:
    run(app)
