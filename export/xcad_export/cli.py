"""xcad-export"""

import logging
import warnings
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

import typer

from xcad.backends.selection import Request, open_backend
from xcad.bundle import DEFAULT_MODEL, Bundle
from xcad.commands.common import DataFolder, EnginesOption, make_app, needs_extra, run

app = make_app("Turn a checkpoint into a bundle, and a bundle into TensorRT engines.")


@app.command()
def bundle(
    checkpoint: Annotated[Path, typer.Argument(help="The checkpoint from xcad-train, or its folder.", exists=True)],
    data: DataFolder,
    out: Annotated[
        Path, typer.Option(help="The bundle's folder: new, empty, or a bundle to replace.", file_okay=False)
    ],
    int8: Annotated[bool, typer.Option(help="Without INT8, a CPU runs the model in fp32.")] = True,
) -> None:
    """Write the ONNX graphs and the manifest, and verify them against PyTorch."""
    with needs_extra("export"):
        from xcad_export.bundling import export_bundle

    # The exporter and the quantiser give advice that doesn't apply; verification decides.
    warnings.simplefilter("ignore")
    for name in (None, "torch.onnx"):
        logging.getLogger(name).setLevel(logging.ERROR)
    typer.echo(export_bundle(checkpoint, data, out, int8).folder)


@app.command()
def engines(
    model: Annotated[str, typer.Argument(help="A shipped model's name, or a bundle's folder.")] = DEFAULT_MODEL,
    precision: Literal["fp16", "fp32"] = "fp16",
    engines: EnginesOption = None,
) -> None:
    """Build and check TensorRT engines for this machine's GPU, and print their SHA-256."""
    request = Request("tensorrt", precision, engines=engines, must_store=True)
    with closing(open_backend(Bundle(model), request)) as backend:
        typer.echo(backend.info.engines_sha256)


def main() -> None:
    run(app)
