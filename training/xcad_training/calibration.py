"""Calibrating the taxonomy's decisions and the findings on validation images."""

import torch
from torch import Tensor
from torch.nn import functional

from xcad_training.diagnosis import DiagnosisNetwork
from xcad_training.findings import UNKNOWN
from xcad_training.justifier import Justifier

_PRIOR_SPREAD = 0.5  # of a log temperature or a bias; it keeps a small validation set from moving them far


def calibrate(network: DiagnosisNetwork, log_nodes: Tensor, labels: Tensor) -> None:
    """Fit a temperature for each decision and a bias for each choice, and fold them into the output layer.

    The classes are weighted equally.
    """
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


@torch.no_grad()
def calibrate_findings(justifier: Justifier, features: Tensor, decisions: Tensor, findings: Tensor) -> None:
    """Fold a temperature into each attribute's head, which leaves its choice as it is.

    The heads learn from images that the diagnosis network knows by heart, so they are too sure of new ones.
    """
    batches = zip(torch.split(features, 64), torch.split(decisions, 64), strict=True)
    seen = [justifier.eval().look(cells.float(), decided).finding_logits for cells, decided in batches]
    heads, sizes, tried = justifier.finding_heads, justifier.attribute_sizes, torch.linspace(-4, 2, 121)
    for index, true in enumerate(findings.T):
        logits = torch.cat([batch[index] for batch in seen])
        losses = [
            functional.cross_entropy(logits * log.exp(), true, ignore_index=UNKNOWN, reduction="sum") for log in tried
        ]
        sharpness = tried[(torch.stack(losses) + tried.square() / (2 * _PRIOR_SPREAD**2)).argmin()].exp()
        for parameter in (heads.weight, heads.bias):
            torch.split(parameter, sizes)[index].mul_(sharpness)
