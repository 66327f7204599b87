"""Whether the bundle is the model that was trained, and what it gains over running that model in PyTorch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from xcad.bundle import Bundle
from xcad.decoding import Outputs
from xcad.errors import DataError
from xcad.lexicon import join_words
from xcad.log import logger
from xcad_benchmarks.latency.contenders import Contender, open_xcad
from xcad_benchmarks.latency.pictures import drawn_photograph
from xcad_benchmarks.latency.timing import Schedule, time_interleaved
from xcad_benchmarks.latency.torch_peers import eager
from xcad_benchmarks.metrics import balanced_accuracy, share
from xcad_benchmarks.tables import Figure
from xcad_export.parity import compare, leaf_scores, run_on_cpu
from xcad_training.images import leaf_labels, preprocessed
from xcad_training.model import Model
from xcad_training.samples import Sample


def measure_parity(bundle: Bundle, samples: Sequence[Sample], checkpoint: Path | None, threads: int) -> list[Figure]:
    torch.set_num_threads(threads)
    if quantised := "int8" in bundle.precisions:
        leaf_labels(samples, bundle.taxonomy)  # an unknown label is named before the long part
    model = Model.from_bundle(bundle) if checkpoint is None else Model.from_checkpoint(checkpoint).round_to_fp16()
    if not _answer_alike(model, bundle):
        raise DataError(f"{checkpoint} is not the checkpoint that {bundle.folder} was exported from")
    images = list(preprocessed(samples, bundle.preprocessing))
    logger.info("Running %d images in PyTorch, with and without the masks, then in the runtime", len(images))
    reference, unmasked = ([model.explain(image, masks) for image in images] for masks in (True, False))
    fp32 = run_on_cpu(bundle, "fp32", images)
    name, default = ("INT8", run_on_cpu(bundle, "int8", images)) if quantised else ("fp32", fp32)
    exact = compare(reference, fp32, bundle.taxonomy)
    same_sentence = exact.same_sentence if bundle.justifies else None
    return [
        Figure("fp32 against PyTorch: largest difference in a probability", exact.probabilities, ".1e", at_most=1e-4),
        Figure("fp32 against PyTorch: largest difference in a map", exact.maps, ".1e", at_most=1e-4),
        Figure("fp32 against PyTorch: same diagnosis", exact.same_diagnosis, ".1%", at_least=0.999),
        Figure("fp32 against PyTorch: same sentence", same_sentence, ".1%", at_least=0.999),
        *(_int8_figures(bundle, samples, fp32, default) if quantised else []),
        Figure(f"Sentences that agree with findings, {name}", _agreement(bundle, model, default), ".1%", at_least=1),
        Figure("The same without the masks, PyTorch", _agreement(bundle, model, unmasked), ".1%"),
        Figure(
            "600×450 array to result: times faster than eager PyTorch", _speed_up(bundle, threads), ".2f", at_least=3
        ),
    ]


def _answer_alike(model: Model, bundle: Bundle) -> bool:
    """Whether their outputs can be compared at all."""
    lexicon = model.recipe.model_dump(mode="json")["lexicon"]
    own = model.taxonomy.nodes, lexicon, model.recipe.preprocessing, (model.side, model.side)
    return own == (bundle.taxonomy.nodes, bundle.manifest["lexicon"], bundle.preprocessing, tuple(bundle.grid))


def _int8_figures(bundle: Bundle, samples: Sequence[Sample], fp32: list[Outputs], int8: list[Outputs]) -> list[Figure]:
    taxonomy = bundle.taxonomy
    true = leaf_labels(samples, taxonomy)
    before, after = leaf_scores(fp32, taxonomy), leaf_scores(int8, taxonomy)
    points = 100 * (balanced_accuracy(true, after.argmax(axis=1)) - balanced_accuracy(true, before.argmax(axis=1)))
    figures = [
        Figure("INT8 against fp32: same diagnosis", compare(fp32, int8, taxonomy).same_diagnosis, ".1%", at_least=0.97),
        Figure("INT8 against fp32: balanced accuracy, points gained", points, "+.2f", at_least=-1.5, at_most=1.5),
    ]
    if bundle.threshold is not None:
        lost = (before @ taxonomy.malignant >= bundle.threshold) & (after @ taxonomy.malignant < bundle.threshold)
        figures.append(
            Figure(
                "INT8 against fp32: cancers that lose their flag",
                share(lost[taxonomy.malignant[true]]),
                ".1%",
                at_most=0.01,
            )
        )
    return figures


def _agreement(bundle: Bundle, model: Model, outputs: Sequence[Outputs]) -> float | None:
    if not model.justifies:
        return None

    def agrees(output: Outputs) -> bool:
        chosen = zip(model.grammar.values.items(), output.choices, strict=True)
        sentence = join_words(bundle.vocabulary[word] for word in output.words)
        return bundle.lexicon.read_back(sentence) == {(subject, values[choice]) for (subject, values), choice in chosen}

    return share(np.array([agrees(output) for output in outputs]))


def _speed_up(bundle: Bundle, threads: int) -> float:
    pair: list[Contender] = [eager(bundle, threads, "cpu"), open_xcad(bundle, "cpu", bundle.cpu_precision, threads)]
    timed = time_interleaved([(contender.from_array, [drawn_photograph((600, 450))]) for contender in pair], Schedule())
    return float(np.median(timed[0].milliseconds) / np.median(timed[1].milliseconds))
