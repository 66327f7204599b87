"""xcad-train"""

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
    devices: Annotated[int, typer.Option(min=1, max=64, help="GPUs on each machine; without any, processes.")] = 1,
    nodes: Annotated[int, typer.Option(min=1, help="Machines. Each needs MASTER_ADDR, MASTER_PORT and NODE_RANK.")] = 1,
) -> None:
    """Train the diagnosis network, then its justifier."""
    with needs_extra("train"):
        from xcad_training.recipe_files import load_recipe

        loaded = load_recipe(recipe)  # before torch, so that a typing mistake is reported at once
        from xcad_training.stage import STOPPED, Cluster, announce, quieten_lightning
        from xcad_training.train import train

    quieten_lightning()
    try:
        checkpoint = train(loaded, data, out, Cluster(devices, nodes))
    except KeyboardInterrupt:  # between the stages, which each say this themselves
        announce(STOPPED)
        raise
    if checkpoint:
        typer.echo(checkpoint)


def main() -> None:
    run(app)
