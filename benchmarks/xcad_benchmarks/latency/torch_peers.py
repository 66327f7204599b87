"""Peers in PyTorch, on the bundle's own weights."""

import torch
from torch import Tensor, nn

from xcad.bundle import Bundle
from xcad_benchmarks.latency import names
from xcad_benchmarks.latency.contenders import Contender, peer
from xcad_training.model import Model

_PAPER_SIZE, _PAPER_SIDE = 299, 9
_PAPER_NETWORK = {
    "encoder": "densenet161",
    "depth": 2208,
    "hidden": 512,
    "attention": 512,
    "stride": 16,
    "drop_path": 0,
}


def eager(bundle: Bundle, threads: int, device: str) -> Contender:
    torch.set_num_threads(threads)
    return peer(
        names.EAGER_GPU if device == "cuda" else names.EAGER, bundle, Model.from_bundle(bundle).to(device).explain
    )


def compiled(bundle: Bundle, threads: int) -> Contender:
    torch.set_num_threads(threads)
    model = Model.from_bundle(bundle)
    model.diagnosis.compile()
    model.justify, model.speak = torch.compile(model.justify), torch.compile(model.speak)  # type: ignore[method-assign]
    return peer(names.COMPILED, bundle, model.explain)


class _LastMap(nn.Module):
    """The paper's encoder: the backbone's last activation map, as it is."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        maps: list[Tensor] = self.backbone(pixels.permute(0, 3, 1, 2) / 255)
        return maps[-1].flatten(2).transpose(1, 2), maps[-2].mean((2, 3))


def paper_set_up(bundle: Bundle, threads: int) -> Contender:
    """Barata 2020's best network, with untrained weights: its time means something, its answers nothing."""
    torch.set_num_threads(threads)
    recipe = Model.from_bundle(bundle).recipe
    network = recipe.diagnosis.network.model_copy(update=_PAPER_NETWORK)
    model = Model(recipe.model_copy(update={"diagnosis": recipe.diagnosis.model_copy(update={"network": network})}))
    model.diagnosis.add_module("encoder", _LastMap(model.diagnosis.encoder.backbone))
    model.justifier.side = _PAPER_SIDE
    return peer(names.PAPER, bundle, model.eval().explain, _PAPER_SIZE)
