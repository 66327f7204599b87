"""Grad-CAM (Selvaraju et al. 2017), on the cells that attention chooses among."""

import torch

from xcad.preprocessing import Pixels
from xcad_benchmarks.metrics import Array
from xcad_training.model import Model


def grad_cam(model: Model, prepared: Pixels, leaf: int) -> Array:
    """For the log probability of the node `leaf`, summed over the model's folds."""
    total = torch.zeros(model.side**2)
    for network in model.networks:
        with torch.no_grad():
            features, _ = network.encoder(torch.tensor(prepared[None]))
        score = network.decide(features.requires_grad_()).log_nodes[0, leaf]
        (gradient,) = torch.autograd.grad(score, features)
        total += (features[0].detach() @ gradient[0].mean(0)).relu()
    return total.reshape(model.side, model.side).numpy()
