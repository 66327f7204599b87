"""The bundle's float weights: stored once, in fp16, for PyTorch and for the fp32 and fp16 graphs alike."""

import json
from pathlib import Path
from typing import NamedTuple

import safetensors.torch

from xcad.errors import DataError
from xcad_training.model import Model

# Apart, so that a start in INT8 needn't read and hash the float encoder.
ENCODER_FILE, DECODERS_FILE = "encoder.safetensors", "decoders.safetensors"

_LENGTH_BYTES = 8


class Stored(NamedTuple):
    file: str
    offset: int
    length: int


def write_weights(model: Model, folder: Path) -> dict[str, Stored]:
    """Returns where each tensor's bytes lie."""
    tensors = {
        name: tensor.half() if tensor.is_floating_point() else tensor for name, tensor in model.state_dict().items()
    }
    if overflowed := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
        raise DataError(f"{overflowed[0]} holds a value that is not finite in fp16")
    places = {}
    for file in (ENCODER_FILE, DECODERS_FILE):
        names = [name for name in tensors if (".encoder." in name) == (file == ENCODER_FILE)]
        content = safetensors.torch.save({name: tensors[name].contiguous() for name in names})
        (folder / file).write_bytes(content)
        start = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
        for name, entry in json.loads(content[_LENGTH_BYTES:start]).items():
            begin, end = entry["data_offsets"]
            places[name] = Stored(file, start + begin, end - begin)
    return places
