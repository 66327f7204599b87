"""A teacher that is already trained: an exported model, whose encoder may be of any kind."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from xcad.backends.onnx_runtime import import_onnxruntime
from xcad.bundle import Bundle
from xcad.errors import DataError
from xcad.taxonomy import Taxonomy
from xcad_training.model import Model
from xcad_training.recipe import Recipe


class BundleTeacher(nn.Module):
    """It answers as a `Teacher` does, with the leaves in the student's order."""

    def __init__(self, bundle: Bundle, student: Recipe) -> None:
        super().__init__()
        codes = Taxonomy([entry.model_dump() for entry in student.taxonomy]).codes
        _check_fit(bundle, codes, student)
        model = Model.from_bundle(bundle)
        self.bundle, self.network, self.width = bundle, model.diagnosis, model.recipe.diagnosis.network.depth
        self._leaves = [bundle.taxonomy.leaves[bundle.taxonomy.codes.index(code)] for code in codes]

    @cached_property
    def _encoder(self) -> Any:
        runtime = import_onnxruntime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the student needs the cores next
        path = self.bundle.graph("encoder", self.bundle.cpu_precision)
        return runtime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        size = self.bundle.preprocessing.size
        scaled = functional.interpolate(pixels.float().permute(0, 3, 1, 2), size, mode="bilinear", antialias=True)
        features = self._encode(scaled.permute(0, 2, 3, 1).round().byte().contiguous())
        log_leaves = self.network.decide(features).log_nodes[:, self._leaves]
        return log_leaves, torch.unflatten(features, 1, self.bundle.grid).permute(0, 3, 1, 2)

    def _encode(self, pixels: Tensor) -> Tensor:
        """On a CPU, the exported graph is quicker than PyTorch."""
        if pixels.is_cuda:
            features: Tensor = self.network.encoder(pixels)[0]
            return features
        cells = (self._encoder.run(["features"], {"pixels": image[None]})[0] for image in pixels.numpy())
        return torch.cat([torch.from_numpy(each) for each in cells])


def _check_fit(bundle: Bundle, codes: list[str], student: Recipe) -> None:
    if sorted(bundle.taxonomy.codes) != sorted(codes):
        own, wanted = (", ".join(each) for each in (bundle.taxonomy.codes, codes))
        raise DataError(f"the teacher {bundle.folder} knows {own}, and the recipe's diagnoses are {wanted}")
    for option in ("shades_of_gray", "stretch_contrast"):
        if (own := getattr(bundle.preprocessing, option)) != getattr(student, option):
            raise DataError(f"the teacher {bundle.folder} learnt with {option}: {own}, so the recipe needs that too")
    if len(bundle.networks) > 1:
        raise DataError(f"the teacher {bundle.folder} has {len(bundle.networks)} folds, and a teacher must have one")
