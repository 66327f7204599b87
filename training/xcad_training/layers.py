"""Parts that both networks use, in plain operators that any ONNX backend runs."""

import torch
from torch import Tensor, nn

_FORBIDDEN = -1e4  # exp() of it is 0, and it fits fp16 should a backend choose to compute there


def penalty(allowed: Tensor) -> Tensor:
    return (1 - allowed) * _FORBIDDEN


def masked(logits: Tensor, allowed: Tensor) -> Tensor:
    """Float32 logits in which whatever `allowed` marks 0 can't win."""
    return logits.float() + penalty(allowed)


def log_softmax(logits: Tensor) -> Tensor:
    """Spelled out, because TensorRT takes the log of a softmax, which is -inf for whatever is masked."""
    shifted = logits - logits.amax(-1, keepdim=True)
    return shifted - shifted.exp().sum(-1, keepdim=True).log()


class LstmCell(nn.Module):
    """Barata's eq. 2. `torch.nn.LSTMCell` takes neither a batch of rows nor gates computed ahead."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.gates = nn.Linear(inputs + hidden, 4 * hidden)

    def forward(
        self, inputs: Tensor, hidden: Tensor, memory: Tensor, constant_gates: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        gates = self.gates(torch.cat([inputs, hidden], -1))
        if constant_gates is not None:
            gates = gates + constant_gates
        size = hidden.shape[-1]
        sigmoids, candidate = gates.split([3 * size, size], -1)
        admit, forget, emit = sigmoids.sigmoid().split([size] * 3, -1)
        memory = forget * memory + admit * candidate.tanh()
        return emit * memory.tanh(), memory
