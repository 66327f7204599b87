"""xcad-train"""

import logging
import warnings
from pathlib import Path
from typing import Annotated

import typer

from xcad.commands.common import DataFolder, make_app, needs_extra, run

app = make_app()


@app.command()
def train(
    recipe: Annotated[str, typer.Argument(help="A shipped recipe's name, such as dermoscopy, or a YAML file.")],
    data: DataFolder,
    out: Annotated[Path, typer.Option(help="Where the checkpoint goes. Run again with the same folder to resume.")],
) -> None:
    """Train the diagnosis network, then its justifier."""
    with needs_extra("train"):
        from xcad_training.recipe import load_recipe

        loaded = load_recipe(recipe)  # before torch, so that a typing mistake is reported at once
        from xcad_training.train import train

    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="lightning")  # advice on worker processes and frozen layers
    typer.echo(train(loaded, data, out))


def main() -> None:
    run(app)
