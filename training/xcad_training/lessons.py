"""One diagnosis network's training: its teachers' first, if it has any, then its own."""

import copy
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from sklearn.metrics import balanced_accuracy_score

from xcad.bundle import Bundle, digest_of
from xcad_training.bundle_teacher import BundleTeacher
from xcad_training.diagnosis_stage import DiagnosisTraining
from xcad_training.findings import UNKNOWN, Findings
from xcad_training.finishing import average_with, settle_norms
from xcad_training.images import Images, load_for_augmenting
from xcad_training.losses import halfway_chances
from xcad_training.model import Model
from xcad_training.probe import Opinions, form_opinions
from xcad_training.recipe import Recipe, TeacherStage
from xcad_training.samples import Sample
from xcad_training.stage import Cluster, announce, check_resumable, has_fast_bf16
from xcad_training.teacher import FineTuned, TeacherTraining

_SHAPING = ("taxonomy", "size", "shades_of_gray", "stretch_contrast", "seed")


class Lessons:
    def __init__(
        self, model: Model, fold: int, samples: Sequence[Sample], val: Images, out: Path, cluster: Cluster
    ) -> None:
        self._model, self._fold, self._samples, self._val = model, fold, samples, val
        self._out, self._cluster = out, cluster
        self._images = load_for_augmenting(samples, model.taxonomy, model.recipe)

    def teach(
        self, findings: Findings, trained: Sequence[BundleTeacher] = (), parent_bundle: Bundle | None = None
    ) -> tuple[bool, str]:
        """Returns whether this is the cluster's first process, and the run's fingerprint."""
        model, recipe = self._model, self._model.recipe
        entries = recipe.diagnosis.distillation.teachers if recipe.diagnosis.distillation else []
        start = model.lineage.parent if parent_bundle is None else _before_refits(parent_bundle)
        bundles, hints = [_before_refits(teacher.bundle) for teacher in trained], None
        lines = [each["sha256"] for each in (start, *bundles) if each]
        if recipe.diagnosis.findings_weight and recipe.lexicon is not None:
            unknown = [UNKNOWN] * len(recipe.lexicon.attributes)
            hints = torch.tensor([findings.get(sample, unknown) for sample in self._samples])
            lines.append(digest_of(hints.tolist()))
        named = recipe.with_teaching_bundles([f"{each['name']} {each['version']}" for each in bundles])
        fingerprint = self._fingerprint(named, True, lines)
        # The checks and the teachers' loading come now, and not after the probe's or a teacher's hour.
        for number, options in enumerate(entries, 1):
            check_resumable(self._resume_file(f"teacher{number}"), self._teacher_fingerprint(options))
        check_resumable(self._resume_file("diagnosis"), fingerprint)
        waiting = [self._teacher_stage(*each) for each in enumerate(entries, 1)]
        opinions = self._probe()
        teachers: list[FineTuned | BundleTeacher] = [*self._train_teachers(entries, waiting), *trained]
        network = model.networks[self._fold]
        parent = copy.deepcopy(network) if recipe.diagnosis.parent_share else None
        if recipe.diagnosis.start_share:
            self._start_among(trained)
        announce(f"The diagnosis network{f', fold {self._fold + 1} of {recipe.folds}' if recipe.folds > 1 else ''}")
        torch.manual_seed(recipe.seed)  # the losses' heads start alike, whether the teachers were trained or resumed
        stage = DiagnosisTraining(network, recipe, self._images, self._val, fingerprint, hints, teachers, opinions)
        is_first_process = stage.fit(self._resume_file("diagnosis"), self._cluster)
        if parent is not None:
            average_with(network, parent, recipe.diagnosis.parent_share)
        if recipe.diagnosis.settle_norms and is_first_process:
            settle_norms(network.encoder, self._images.pixels, stage.chances, recipe.seed)
        return is_first_process, fingerprint

    def _start_among(self, teachers: Sequence[BundleTeacher]) -> None:
        """A mean of weights fits no one's statistics, so all norms are settled, frozen ones too."""
        network, recipe = self._model.networks[self._fold], self._model.recipe
        mean = copy.deepcopy(teachers[0].network)
        for count, teacher in enumerate(teachers[1:], 2):
            average_with(mean, teacher.network, 1 / count)
        average_with(network, mean, recipe.diagnosis.start_share)
        chances = halfway_chances(torch.from_numpy(self._images.labels))
        settle_norms(network.encoder.requires_grad_(), self._images.pixels, chances, recipe.seed)
        network.train()  # the stage freezes its layers again

    def _train_teachers(self, entries: Sequence[TeacherStage], waiting: list[TeacherTraining]) -> Iterator[FineTuned]:
        for number, options in enumerate(entries, 1):
            announce(f"Teacher {number} of {len(entries)}: {options.model}")
            stage = waiting.pop(0)  # so that its optimiser goes once it is done
            stage.fit(self._resume_file(f"teacher{number}"), self._cluster)
            yield stage.teacher.to(torch.bfloat16 if has_fast_bf16() else torch.float32)

    def _teacher_stage(self, number: int, options: TeacherStage) -> TeacherTraining:
        recipe = self._model.recipe
        reseeded = recipe.model_copy(update={"seed": recipe.seed + number})
        torch.manual_seed(reseeded.seed)
        return TeacherTraining(options, reseeded, self._images, self._val, self._teacher_fingerprint(options))

    def _probe(self) -> Opinions | None:
        recipe, lesions = self._model.recipe, [sample.lesion for sample in self._samples]
        if recipe.diagnosis.probe is None:
            return None
        announce(f"Fitting a probe on {recipe.diagnosis.probe.model}")
        opinions = form_opinions(recipe.diagnosis.probe, self._images, lesions, self._resume_file("probe"), recipe.seed)
        accuracy = balanced_accuracy_score(self._images.labels, opinions.logits.argmax(1))
        announce(f"The probe: balanced accuracy {accuracy:.3f}, on lesions that it did not learn from")
        return opinions

    def _teacher_fingerprint(self, options: TeacherStage) -> str:
        """It leaves the student out, so that one teacher serves many."""
        own = options.model_dump_json(exclude_defaults=True)
        return self._fingerprint(self._model.recipe, {"augmentation", "balance"}, [own])

    def _fingerprint(self, recipe: Recipe, of_diagnosis: set[str] | bool, more: list[str]) -> str:
        shaping = dict.fromkeys(_SHAPING, True) | {"diagnosis": of_diagnosis}
        lines = [recipe.model_dump_json(include=shaping, exclude_defaults=True)]
        lines += [" ".join(filter(None, (sample.name, sample.label, sample.digest))) for sample in self._samples]
        return hashlib.sha256("\n".join(lines + more).encode()).hexdigest()

    def _resume_file(self, stage: str) -> Path:
        return self._out / f"resume-{stage}{f'-{self._fold + 1}' if self._fold else ''}.safetensors"


def _before_refits(bundle: Bundle) -> Mapping[str, Any]:
    """Its name, version and hash. A refitted suitability check changes those, and nothing that a run learns from."""
    return {**bundle.manifest, **bundle.manifest.get("refit_of", {})}
