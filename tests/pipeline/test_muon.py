"""The optimiser for convolutions."""

import pytest
import torch

from xcad_training.muon import Muon


def after_three_steps(optimizer_class, start, **options):
    weight, random = start.clone().requires_grad_(), torch.Generator().manual_seed(1)
    optimizer = optimizer_class([weight], lr=0.01, weight_decay=0.1, **options)
    for _ in range(3):
        weight.grad = torch.randn(start.numel(), generator=random).view(start.shape)
        optimizer.step()
    return weight.detach()


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (32, 8, 1, 1)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_convolution_moves_as_pytorch_s_muon_moves_its_matrix(shape, layout):
    start = torch.randn(shape, generator=torch.Generator().manual_seed(0)).contiguous(memory_format=layout)
    moved = (after_three_steps(Muon, start) - start).flatten(1)
    matrix = start.flatten(1).contiguous()
    expected = after_three_steps(torch.optim.Muon, matrix, adjust_lr_fn="match_rms_adamw") - matrix
    assert (moved - expected).norm() < 0.03 * expected.norm()  # PyTorch's iterates in bf16


@pytest.mark.parametrize("shape", [(8, 3, 7, 7), (8, 1, 3, 3), (8, 16), (8,)])
def test_all_other_weights_move_as_in_adamw(shape):
    assert torch.equal(
        after_three_steps(Muon, torch.ones(shape)), after_three_steps(torch.optim.AdamW, torch.ones(shape))
    )
