"""Proving a backend against the answer that export stored in the bundle."""

from dataclasses import asdict
from typing import Any

import numpy as np

from xcad.backends.protocol import Backend
from xcad.bundle import Bundle
from xcad.decoding import Decoder, Outputs
from xcad.errors import BackendError
from xcad.images import load_image

PICTURE = "known-answer.png"  # a drawn lesion, already preprocessed

# For probabilities, and for the share of a map's weight that has moved. Devices round differently: TF32 in fp32,
# the order of sums in fp16, requantisation in INT8.
TOLERANCES = {"fp32": 0.01, "fp16": 0.03, "int8": 0.05}


def as_answer(outputs: Outputs) -> dict[str, Any]:
    return {
        name: value.astype(float).round(6).tolist() if isinstance(value, np.ndarray) else value
        for name, value in asdict(outputs).items()
    }


def check(bundle: Bundle, backend: Backend) -> float:
    """The largest difference from the stored answer. Raises BackendError if it is past the tolerance."""
    info = backend.info
    expected = bundle.manifest["known_answers"][info.precision]
    outputs = Decoder(bundle, backend)(load_image(bundle.file(PICTURE)))
    differences = {
        "probabilities": np.abs(np.exp(outputs.log_nodes) - np.exp(expected["log_nodes"])).max(),
        "findings": np.abs(outputs.findings - expected["findings"]).max(initial=0),
        "attention maps": np.abs(outputs.attention - expected["attention"]).sum(axis=-1).max() / 2,
        "summary": np.abs(outputs.summary - expected["summary"]).sum() / np.abs(expected["summary"]).sum() / 2,
        "pointing map": np.abs(outputs.pointing - expected["pointing"]).sum() / 2,
    }
    tolerance = TOLERANCES[info.precision]
    faults = [f"{name} off by {off:.3f} (at most {tolerance})" for name, off in differences.items() if off > tolerance]
    if outputs.words != expected["words"]:
        faults.append("another sentence")
    if faults:
        message = f"{info.name} in {info.precision} fails the known-answer check: {'; '.join(faults)}"
        raise BackendError(message, "wrong_answer")
    return float(max(differences.values()))
