"""Nested state as one safetensors file, so that nothing is ever unpickled."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from xcad.errors import DataError
from xcad.files import replacing

FORMAT = 1


def save_state(path: Path, state: dict[str, Any]) -> None:
    tensors: dict[str, Tensor] = {}
    storages: set[int] = set()

    def pack(value: Any, name: str) -> Any:
        if isinstance(value, Tensor):
            tensor = value.detach().cpu().contiguous()
            storage = tensor.untyped_storage().data_ptr()
            tensors[name] = tensor.clone() if storage in storages else tensor  # safetensors refuses shared memory
            storages.add(storage)
            return {"tensor": name}
        if isinstance(value, dict):  # as pairs, because an optimiser's keys are integers
            return {"pairs": [[key, pack(item, f"{name}/{key}")] for key, item in value.items()]}
        if isinstance(value, list | tuple):
            return [pack(item, f"{name}/{index}") for index, item in enumerate(value)]
        return value

    metadata = {"xcad": json.dumps({"format": FORMAT, "state": pack(state, "")})}
    with replacing(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode
        try:
            safetensors.torch.save_file(tensors, partial, metadata)  # `save` would hold two more copies in memory
        except safetensors.SafetensorError as error:
            raise OSError(f"can't write {path}: {error}") from error
        partial.chmod(mode)  # it leaves a file that only its owner can read


def load_state(path: Path) -> dict[str, Any]:
    def unpack(value: Any) -> Any:
        if isinstance(value, list):
            return [unpack(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "tensor" in value:
            return file.get_tensor(value["tensor"]).clone()  # a mapped file can't be replaced on Windows
        return {key: unpack(item) for key, item in value["pairs"]}

    try:
        with safetensors.safe_open(path, "pt") as file:
            stored = json.loads(file.metadata()["xcad"])
            if stored["format"] > FORMAT:
                raise DataError(f"{path} has format {stored['format']}; this xcad reads up to {FORMAT}. Upgrade xcad")
            return dict(unpack(stored["state"]))
    except FileNotFoundError:
        raise DataError(f"{path}: no such file") from None
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"{path} is damaged, or not a checkpoint from xcad-train ({error})") from error
