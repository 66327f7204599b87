"""A new justifier on a model's frozen diagnosis network."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from xcad_training.justifier import Justifier
from xcad_training.justifier_data import Examples
from xcad_training.justifier_stage import JustifierTraining
from xcad_training.model import Model
from xcad_training.recipe import JustifierStage


def replace_justifier(model: Model, options: JustifierStage, train: Examples, val: Examples) -> None:
    """Every call starts from the same weights and draws the same batches, so only `options` tells two apart."""
    model.recipe = model.recipe.model_copy(update={"justifier": options})
    torch.manual_seed(model.recipe.seed)
    model.justifier = Justifier(options.network, model.recipe.diagnosis.network.depth, model.side, model.grammar)
    with TemporaryDirectory() as folder, redirect_stdout(sys.stderr):  # Lightning's progress is no result
        JustifierTraining(model, train, val, fingerprint="").fit(Path(folder) / "justifier.safetensors")
    model.eval()
