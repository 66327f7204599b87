"""What real images do inside the encoder: each activation's range, and the statistics of each convolution's input."""

from collections.abc import Sequence

import numpy as np
import onnx
import torch
from onnx import helper
from torch import Tensor
from torch.nn import functional

from xcad.backends.onnx_runtime import import_onnxruntime
from xcad.preprocessing import Pixels

# Extremes lie 20 to 50 deviations out, so clipping these shares halves the error. Most low ones meet a ReLU anyway.
_CLIPPED_BELOW, _CLIPPED_ABOVE = 1e-3, 1e-4
_VALUES_PER_IMAGE, _PATCHES_PER_IMAGE = 8192, 96


class Calibration:
    def __init__(self, model: onnx.ModelProto, tensors: Sequence[str], images: Sequence[Pixels]) -> None:
        """Run `model` on the images and keep a sample of `tensors`, which must include every convolution's input."""
        probe = onnx.ModelProto()
        probe.CopyFrom(model)
        del probe.graph.output[:]
        probe.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in tensors)
        ort = import_onnxruntime()
        options = ort.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()  # so that OMP_NUM_THREADS limits both runtimes
        options.add_session_config_entry("session.force_spinning_stop", "1")  # PyTorch works between the runs
        session = ort.InferenceSession(probe.SerializeToString(), options, ["CPUExecutionProvider"])
        shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
        convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
        self._values: dict[str, list[Tensor]] = {name: [] for name in tensors}
        self._patches: dict[str, list[Tensor]] = {node.name: [] for node in convolutions}
        random = torch.Generator().manual_seed(0)
        for image in images:
            seen = dict(zip(tensors, map(torch.from_numpy, session.run(None, {"pixels": image[None]})), strict=True))
            for name, values in seen.items():
                chosen = torch.randint(values.numel(), (_VALUES_PER_IMAGE,), generator=random)
                self._values[name].append(values.flatten()[chosen])
            for node in convolutions:
                patches = _unfold(node, seen[node.input[0]], shapes[node.input[1]][2:])
                self._patches[node.name].append(
                    patches[torch.randperm(len(patches), generator=random)[:_PATCHES_PER_IMAGE]]
                )

    def range_of(self, tensor: str) -> tuple[float, float]:
        low, high = np.quantile(torch.cat(self._values[tensor]).numpy(), [_CLIPPED_BELOW, 1 - _CLIPPED_ABOVE])
        return min(float(low), 0.0), max(float(high), 0.0)

    def patches_of(self, convolution: onnx.NodeProto) -> Tensor:
        """[samples, inputs]: what its filters were multiplied with."""
        return torch.cat(self._patches[convolution.name])


def _unfold(convolution: onnx.NodeProto, inputs: Tensor, kernel: Sequence[int]) -> Tensor:
    given = {attribute.name: tuple(attribute.ints[:2]) for attribute in convolution.attribute}
    return functional.unfold(
        inputs, tuple(kernel), given.get("dilations", 1), given.get("pads", 0), given.get("strides", 1)
    )[0].T
