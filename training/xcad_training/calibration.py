"""Calibrating each decision of the taxonomy on validation images, with the classes weighted equally."""

import torch
from torch import Tensor

from xcad_training.diagnosis import DiagnosisNetwork

_PRIOR_SPREAD = 0.5  # of a log temperature or a bias; it keeps a small validation set from moving them far


def calibrate(network: DiagnosisNetwork, log_nodes: Tensor, labels: Tensor) -> None:
    """Fit a temperature for each decision and a bias for each choice, and fold them into the output layer."""
    taxonomy = network.taxonomy
    parents = torch.tensor([node.parent for node in taxonomy.nodes])
    siblings = parents[1:, None] == parents[1:]
    paths = torch.tensor([[node in taxonomy.path(leaf) for node in range(1, len(parents))] for leaf in taxonomy.leaves])
    logits = (log_nodes - log_nodes[:, parents])[:, 1:].double()  # up to a constant for each decision
    weights = 1 / labels.bincount()[labels].double()
    weights *= weights.sum() / weights.square().sum()  # together, as many as their effective number
    log_sharpness, biases = (torch.zeros(len(parents), dtype=torch.float64, requires_grad=True) for _ in range(2))
    optimizer = torch.optim.LBFGS([log_sharpness, biases], max_iter=100, line_search_fn="strong_wolfe")

    def surprise() -> Tensor:
        optimizer.zero_grad()
        scaled = logits * log_sharpness[parents[1:]].exp() + biases[1:]
        conditional = scaled - scaled[:, None].masked_fill(~siblings, -torch.inf).logsumexp(-1)
        prior = (log_sharpness.square() + biases.square()).sum() / (2 * _PRIOR_SPREAD**2)
        loss = prior - weights @ (conditional * paths[labels]).sum(1)
        torch.autograd.backward(loss)
        return loss

    optimizer.step(surprise)  # type: ignore[no-untyped-call]
    with torch.no_grad():
        output, sharpness = network.decoder.w_o, log_sharpness[parents].exp().float()
        output.weight.mul_(sharpness[:, None])
        output.bias.mul_(sharpness).add_(biases.float())
