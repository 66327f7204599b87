"""From a checkpoint to a verified bundle."""

import copy
import json
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from xcad.bundle import FORMAT, JOINED, MANIFEST, Bundle, Precision, file_sha256, manifest_sha256, network_graphs
from xcad.errors import BundleError, DataError
from xcad.log import logger
from xcad.preprocessing import Pixels
from xcad_export.conversion import convert_all, describe_tensors, weight_files
from xcad_export.fitting import fit_threshold, store_known_answer, warn_of_guessing
from xcad_export.graphs import split_model
from xcad_export.joining import joined_graph
from xcad_export.parity import compare, leaf_scores, run_on_cpu
from xcad_export.phrasing import whole_sentence_graph
from xcad_export.quantisation import quantise_encoder
from xcad_export.suitability import fit_suitability
from xcad_export.weights import DECODERS_FILE, ENCODER_FILE, Stored, write_weights
from xcad_training.datasets import in_split, load_samples, split_digests
from xcad_training.images import leaf_labels, preprocessed
from xcad_training.model import Model
from xcad_training.preflight import warn_of_learnt_validation, warn_of_small_validation
from xcad_training.samples import Sample
from xcad_training.splitting import latest_splits

CALIBRATION_IMAGES, SUITABILITY_IMAGES, PARITY_IMAGES = 256, 4000, 100
MAX_FP32_DIFFERENCE = 1e-4
MIN_FP32_SAME_SENTENCE = 0.98  # two phrasings can tie to the last bit
MAX_MOVED: dict[Precision, float] = {"fp16": 0.01, "int8": 0.05}


def export_bundle(checkpoint: Path, data: Path, out: Path, int8: bool = True) -> Bundle:
    """`out` gets the new bundle whole, or stays as it was."""
    model = Model.from_checkpoint(checkpoint).round_to_fp16()
    recipe = model.recipe
    samples = load_samples(data, recipe.data_sets, known=latest_splits(model.lineage.training_data, recipe.data_sets))
    if not split_digests(samples).items() <= model.lineage.split_sha256.items():
        raise DataError(f"{data} has another training split than the checkpoint: its threshold would not be honest")
    training, validation = in_split(samples, "train"), in_split(samples, "val")
    with _staged(out) as folder:
        weights = write_weights(model, folder)
        graphs = _write_float_graphs(model, folder, weights)
        if int8:
            calibration = list(preprocessed(_spread(training, CALIBRATION_IMAGES), recipe.preprocessing))
            _add_int8_graphs(graphs, model, folder, weights, calibration)
        manifest = _describe(model, graphs)
        bundle = _seal(manifest, folder)
        verify(bundle, model, list(preprocessed(_spread(validation, PARITY_IMAGES), recipe.preprocessing)))
        logger.info(
            "Fitting the flag's threshold and the suitability check, with %d validation images", len(validation)
        )
        validated = run_on_cpu(bundle, bundle.cpu_precision, preprocessed(validation, recipe.preprocessing))
        taxonomy = model.taxonomy
        scores, labels = leaf_scores(validated, taxonomy), leaf_labels(validation, taxonomy)
        if taxonomy.malignant.any():
            malignant, flag_scores = taxonomy.malignant[labels], scores @ taxonomy.malignant
            manifest["thresholds"]["malignancy"] = fit_threshold(flag_scores, malignant, recipe.sensitivity)
            logger.info(
                "  threshold: %s, from %d malignant images", manifest["thresholds"]["malignancy"], malignant.sum()
            )
        manifest["suitability"] = fit_suitability(
            bundle, _spread(training, SUITABILITY_IMAGES), validated, folder, [each.data_set for each in validation]
        )
        manifest["known_answers"] = store_known_answer(bundle, folder)
        _seal(manifest, folder)
    warn_of_small_validation(validation, taxonomy, recipe.sensitivity)
    warn_of_learnt_validation(validation, model.lineage.split_sha256)
    warn_of_guessing(scores, labels)
    return Bundle(out)


def verify(bundle: Bundle, model: Model, images: Sequence[Pixels]) -> None:
    logger.info("Comparing the bundle with PyTorch on %d validation images", len(images))
    expected = [model.explain(image) for image in images]
    for precision in bundle.precisions:
        off = compare(expected, run_on_cpu(bundle, precision, images), model.taxonomy)
        summary = (
            f"probabilities within {off.probabilities:.1e}, maps within {off.maps:.1e}, {off.moved:.2%} of the "
            f"probability moved, the same diagnosis on {off.same_diagnosis:.0%}"
            + (f" and sentence on {off.same_sentence:.0%}" if model.justifies else "")
        )
        if precision == "fp32":
            close = off.probabilities <= MAX_FP32_DIFFERENCE and off.maps <= MAX_FP32_DIFFERENCE
            agrees = close and off.same_sentence >= MIN_FP32_SAME_SENTENCE
        else:
            agrees = off.moved <= MAX_MOVED[precision]
        if not agrees:
            remedy = ". Export it with --no-int8, and a CPU will run it in fp32" if precision == "int8" else ""
            raise BundleError(
                f"the {precision} graphs differ from PyTorch, so no bundle was written: {summary}{remedy}"
            )
        logger.info("  %s: %s", precision, summary)


def _spread(samples: Sequence[Sample], count: int) -> list[Sample]:
    """A fixed draw that takes each data set's classes in turn, so that the rare ones are in it."""
    groups: dict[tuple[str, str], list[Sample]] = {}
    for index in np.random.default_rng(0).permutation(len(samples)):
        groups.setdefault((samples[index].data_set, samples[index].label), []).append(samples[index])
    ranked = [pair for group in groups.values() for pair in enumerate(group)]
    return [sample for _, sample in sorted(ranked, key=lambda pair: pair[0])[:count]]


def _write_float_graphs(model: Model, folder: Path, weights: dict[str, Stored]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for precision, source in (("fp32", model), ("fp16", copy.deepcopy(model).half())):
        logger.info("Converting the %s graphs", precision)
        for name, converted in convert_all(split_model(source), weights).items():
            file = f"{name}.{precision}.onnx"
            (folder / file).write_bytes(converted.SerializeToString())
            entry = entries.setdefault(name, {"tensors": describe_tensors(converted), "files": {}})
            entry["files"][precision] = [file, *weight_files(converted)]
    return entries


def _add_int8_graphs(
    entries: dict[str, Any], model: Model, folder: Path, weights: dict[str, Stored], calibration: Sequence[Pixels]
) -> None:
    for entry in entries.values():
        entry["files"]["int8"] = entry["files"]["fp32"]
    if model.justifies:
        words_shape = entries["sentence_step"]["tensors"]["words"]["shape"]
        for_cpu = {"sentence_step": whole_sentence_graph(model, words_shape, weights)}
        if model.recipe.folds == 1:
            for_cpu[JOINED] = joined_graph(model, split_model(model)["taxonomy_step"][1], words_shape, weights)
        for name, converted in for_cpu.items():
            (folder / f"{name}.int8.onnx").write_bytes(converted.SerializeToString())
            entry = entries.setdefault(name, {"tensors": describe_tensors(converted), "files": {}})
            entry["files"]["int8"] = [f"{name}.int8.onnx", *weight_files(converted)]
    logger.info("Calibrating the INT8 encoder on %d training images", len(calibration))
    for name, _ in map(network_graphs, range(model.recipe.folds)):
        quantise_encoder(folder / f"{name}.fp32.onnx", folder / f"{name}.int8.onnx", calibration)
        entries[name]["files"]["int8"] = [f"{name}.int8.onnx"]


def _describe(model: Model, graphs: dict[str, Any]) -> dict[str, Any]:
    recipe = model.recipe.model_dump(mode="json")
    return {
        "format": FORMAT,
        **{key: recipe[key] for key in ("name", "version", "intended_use", "folds")},
        **asdict(model.lineage),
        "thresholds": {"malignancy": None},
        "preprocessing": asdict(model.recipe.preprocessing),
        "grid": [model.side, model.side],
        "taxonomy": recipe["taxonomy"],
        "lexicon": recipe["lexicon"],
        "vocabulary": model.grammar.vocabulary if model.justifies else [],
        "recipe": recipe,
        "weights": [ENCODER_FILE, DECODERS_FILE],
        "graphs": graphs,
    }


def _seal(manifest: dict[str, Any], folder: Path) -> Bundle:
    manifest["files"] = {path.name: file_sha256(path) for path in sorted(folder.iterdir()) if path.name != MANIFEST}
    manifest["sha256"] = manifest_sha256(manifest)
    fields = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in manifest.items())  # a line each
    (folder / MANIFEST).write_bytes(("{\n" + ",\n".join(fields) + "\n}\n").encode())
    return Bundle(folder)


@contextmanager
def _staged(out: Path) -> Iterator[Path]:
    """A folder that takes `out`'s place if all goes well. Only an empty folder or a bundle is ever replaced."""
    out = out.resolve()
    if out.exists():
        expected = {MANIFEST, *Bundle(out).manifest["files"]} if (out / MANIFEST).exists() else set()
        if others := sorted({path.name for path in out.iterdir()} - expected):
            raise DataError(f"{out} holds {others[0]}, which is no part of a bundle: choose a new or empty --out")
    new, old = (out.with_name(f".{out.name}.{uuid.uuid4().hex}.{kind}") for kind in ("partial", "replaced"))
    new.mkdir(parents=True)
    try:
        yield new
        if out.exists():
            out.rename(old)
        new.rename(out)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(new, ignore_errors=True)
