"""A whole training run: the diagnosis network, then the justifier on top of it."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import torch
from tqdm import tqdm

from xcad.bundle import digest_of
from xcad.errors import DataError
from xcad.lexicon import Lexicon
from xcad_training.datasets import Sample, in_split, load_samples, split_digests
from xcad_training.diagnosis_stage import DiagnosisTraining
from xcad_training.findings import check_measurable, label_findings
from xcad_training.images import leaf_labels, load_images
from xcad_training.justifier_data import make_examples
from xcad_training.justifier_stage import JustifierTraining
from xcad_training.model import CHECKPOINT, Model
from xcad_training.recipe import Recipe

_LEARNING_SPLITS = ("train", "val")


def train(recipe: Recipe, data: Path, out: Path) -> Path:
    """Train, or resume what `out` holds, and return the checkpoint's path."""
    samples = load_samples(data, recipe.data_sets)
    torch.manual_seed(recipe.seed)
    model = Model(recipe, recipe.diagnosis.pretrained)
    model.split_sha256 = split_digests(samples)
    leaf_labels(samples, model.taxonomy)
    out.mkdir(parents=True, exist_ok=True)
    # Before the long stage, so that a fault in the outlines doesn't surface an hour in.
    findings = {split: _measure(in_split(samples, split), recipe) for split in _LEARNING_SPLITS}

    frozen = _train_diagnosis(model, samples, out)
    train_examples, val_examples = (
        make_examples(model, findings[split], out / f"features-{split}.safetensors", frozen)
        for split in _LEARNING_SPLITS
    )
    settings = recipe.model_dump(mode="json", include={"lexicon", "justifier"}, exclude_defaults=True)
    fingerprint = digest_of([frozen, settings, train_examples.choices.tolist()])
    JustifierTraining(model, train_examples, val_examples, fingerprint).fit(out / "resume-justifier.safetensors")
    model.save(out / CHECKPOINT)
    return out / CHECKPOINT


def _measure(samples: Sequence[Sample], recipe: Recipe) -> dict[Sample, list[int]]:
    lexicon = Lexicon(recipe.lexicon.model_dump())
    check_measurable(lexicon)
    if labelled := label_findings(tqdm(samples, f"Measuring findings ({samples[0].split})"), lexicon):
        return labelled
    raise DataError(f"no {samples[0].split} image has a usable outline: expected masks/<image id>_segmentation.png")


def _train_diagnosis(model: Model, samples: Sequence[Sample], out: Path) -> str:
    """Returns a fingerprint of the trained weights."""
    recipe = model.recipe
    splits = [in_split(samples, split) for split in _LEARNING_SPLITS]
    shaping = {"taxonomy", "size", "shades_of_gray", "seed", "diagnosis"}
    settings = recipe.model_dump_json(include=shaping, exclude_defaults=True)
    labelled = [f"{sample.name} {sample.label}" for sample in splits[0]]
    fingerprint = hashlib.sha256("\n".join([settings, *labelled]).encode()).hexdigest()
    train_images, val_images = (load_images(split, model.taxonomy, recipe.preprocessing) for split in splits)
    stage = DiagnosisTraining(model.diagnosis, recipe, train_images, val_images, fingerprint)
    stage.fit(out / "resume-diagnosis.safetensors")
    return digest_of([fingerprint, model.diagnosis.decoder.w_o.weight.tolist()])
