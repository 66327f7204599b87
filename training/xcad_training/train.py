"""A whole training run: the diagnosis network, its calibration, then the justifier on top of it."""

from collections.abc import Sequence
from pathlib import Path

import torch
from tqdm import tqdm

from xcad.bundle import Bundle, digest_of
from xcad.lexicon import Lexicon
from xcad.log import logger
from xcad_training.bundle_teacher import BundleTeacher
from xcad_training.calibration import calibrate, calibrate_findings
from xcad_training.datasets import describe_data, in_split, load_samples, split_digests, without_fold
from xcad_training.findings import Findings, check_learnable, label_findings
from xcad_training.fine_tuning import check_averaging, inherit, inherit_terms
from xcad_training.glove import embed_names
from xcad_training.image_stage import freeze
from xcad_training.images import load_images
from xcad_training.justifier_data import make_examples, run_frozen
from xcad_training.justifier_stage import JustifierTraining
from xcad_training.lessons import Lessons
from xcad_training.model import CHECKPOINT, UNFINISHED, Model
from xcad_training.preflight import check_run, describe_run, warn_of_learnt_validation
from xcad_training.public_data import DATA_SETS
from xcad_training.recipe import Recipe
from xcad_training.samples import LEARNING_SPLITS, Sample
from xcad_training.splitting import known_splits
from xcad_training.stage import ALONE, Cluster, announce
from xcad_training.timm_teacher import TIMM_PREFIX

_RESUME_JUSTIFIER = "resume-justifier.safetensors"


def train(recipe: Recipe, data: Path, out: Path, cluster: Cluster = ALONE) -> Path | None:
    """Train, or resume what `out` holds, and return the checkpoint's path; None in a cluster's other processes."""
    cluster.check()
    parent = None if recipe.parent is None else Bundle(recipe.parent)
    teachers = [BundleTeacher(Bundle(name), recipe) for name in recipe.teaching_bundles]
    sources = filter(None, [parent, *(teacher.bundle for teacher in teachers)])
    known = known_splits([entry for source in sources for entry in source.manifest["training_data"]])
    samples = load_samples(data, recipe.data_sets, known=known)
    check_run(recipe, samples, known)
    # Before the long stage, so that a fault in the findings doesn't surface an hour in.
    findings = _label(recipe, samples)
    if not findings:
        recipe = recipe.model_copy(update={"lexicon": None, "justifier": None})
    model = _start(recipe, data, samples, parent, [teacher.bundle for teacher in teachers])
    describe_run(recipe, samples)
    learning, validation = (in_split(samples, split) for split in LEARNING_SPLITS)
    warn_of_learnt_validation(validation, model.lineage.split_sha256)
    if not any(out.glob("resume-diagnosis*")):
        # It was for another network, which would show only at the end.
        (out / _RESUME_JUSTIFIER).unlink(missing_ok=True)
        if (out / CHECKPOINT).exists():
            logger.warning("Warning: this run starts anew, and at its end replaces the model in %s.", out / CHECKPOINT)
    out.mkdir(parents=True, exist_ok=True)
    (out / UNFINISHED).touch()
    val_images = load_images(validation, model.taxonomy, recipe.preprocessing)
    for fold in range(recipe.folds):
        lessons = Lessons(model, fold, without_fold(learning, fold, recipe.folds), val_images, out, cluster)
        is_first_process, fingerprint = lessons.teach(findings, teachers, parent)
        del lessons  # with its images
    if not is_first_process:
        return None
    frozen = digest_of([fingerprint, [network.decoder.w_o.weight.tolist() for network in model.networks]])
    for network in model.networks:
        log_nodes = torch.cat([each.log_nodes for each in run_frozen(network, val_images.pixels, "Calibrating")])
        calibrate(network, log_nodes, torch.from_numpy(val_images.labels))
    if findings:
        _train_justifier(model, findings, out, frozen)
    model.recipe = model.recipe.with_teachers_renamed(_without_path)
    model.save(out / CHECKPOINT)
    (out / UNFINISHED).unlink(missing_ok=True)
    return out / CHECKPOINT


def _without_path(teacher: str) -> str:
    """A bundle shouldn't record this machine's paths."""
    folder = Path(teacher.removeprefix(f"{TIMM_PREFIX}local-dir:"))
    return folder.name if folder.is_dir() else teacher


def _label(recipe: Recipe, samples: Sequence[Sample]) -> Findings:
    if recipe.lexicon is None:
        logger.info("The recipe has no lexicon, or an empty one, so this model gets no sentence and no pointing map.")
        return {}
    lexicon = Lexicon(recipe.lexicon.model_dump())
    learning = [sample for sample in samples if sample.split in LEARNING_SPLITS]
    if findings := label_findings(tqdm(learning, "Labelling findings", disable=None), lexicon):
        check_learnable(findings, lexicon)
    else:
        logger.warning(
            "Warning: no image has an outline or a label for a finding, so this model gets no sentence. "
            "The lexicon's columns are: %s",
            ", ".join(lexicon.attributes),
        )
    return findings


def _start(
    recipe: Recipe, data: Path, samples: Sequence[Sample], parent: Bundle | None, teachers: Sequence[Bundle]
) -> Model:
    torch.manual_seed(recipe.seed)
    if parent is not None:
        if recipe.diagnosis.parent_share:
            check_averaging(recipe, parent)
        for bundle in [parent, *teachers] if recipe.diagnosis.start_share else []:
            check_averaging(recipe, bundle, "start_share")
        recipe = recipe.model_copy(update={"parent": parent.name})  # the bundle shouldn't record this machine's paths
    recipe = recipe.with_teaching_bundles([f"{teacher.name} {teacher.version}" for teacher in teachers])
    model = Model(recipe, recipe.diagnosis.pretrained and parent is None)
    # Now, so that a slip shows before any teacher's hour.
    model.diagnosis.encoder.check_grid(recipe.size)
    freeze(model.diagnosis.encoder.backbone, recipe.diagnosis.frozen, "encoder")
    if recipe.diagnosis.glove is not None:
        for network in model.networks:
            embed_names(network.decoder.embedding, model.taxonomy, data / recipe.diagnosis.glove)
    if parent is not None:
        inherit(model, parent)
    for teacher in teachers:
        inherit_terms(model, teacher, "learns from")
    entries = [describe_data(name, samples) for name in recipe.data_sets]
    model.lineage.training_data = [entry for entry in model.lineage.training_data if entry not in entries] + entries
    digests = split_digests(samples)
    model.lineage.split_sha256 |= digests
    if parent is not None:
        _warn_of_other_splits("the parent", parent, digests)
    for teacher in teachers:
        _warn_of_other_splits(f"the teacher {teacher.name}", teacher, digests)
    return model


def _warn_of_other_splits(role: str, bundle: Bundle, digests: dict[str, str]) -> None:
    for name, digest in digests.items():
        if name in DATA_SETS and bundle.manifest["split_sha256"].get(name, digest) != digest:
            logger.warning("Warning: %s learnt from another split of %s, so scores on it will be too high.", role, name)


def _train_justifier(model: Model, findings: Findings, out: Path, frozen: str) -> None:
    assert model.recipe.justifier is not None
    train_examples, val_examples = (
        make_examples(
            model,
            {sample: row for sample, row in findings.items() if sample.split == split},
            out / f"features-{split}.safetensors",
            frozen,
            model.recipe.justifier.augmented_copies if split == "train" else 0,
        )
        for split in LEARNING_SPLITS
    )
    settings = model.recipe.model_dump(mode="json", include={"lexicon", "justifier"}, exclude_defaults=True)
    fingerprint = digest_of([frozen, settings, train_examples.choices.tolist()])
    announce("The justifier")
    JustifierTraining(model, train_examples, val_examples, fingerprint).fit(out / _RESUME_JUSTIFIER)
    calibrate_findings(model.justifier, val_examples.features, val_examples.decisions, val_examples.findings)
