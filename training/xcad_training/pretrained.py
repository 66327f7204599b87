"""Loading a model of transformers."""

from typing import Any


def load_whole(architecture: Any, model: str, **options: Any) -> Any:
    """transformers would make a missing weight up at random."""
    loaded, report = architecture.from_pretrained(model, use_safetensors=True, output_loading_info=True, **options)
    if report["missing_keys"]:
        raise ValueError(f"it has no weight {min(report['missing_keys'])}")
    return loaded
