"""Running the studies, and saying how they were run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from xcad.log import logger
from xcad_benchmarks.ablation.comparison import RULE, Outcome, compare
from xcad_benchmarks.ablation.features import frozen_features
from xcad_benchmarks.ablation.fitting import Trial
from xcad_benchmarks.ablation.studies import STUDIES, Settings, Variant
from xcad_benchmarks.metrics import mean_auc
from xcad_benchmarks.splits import describe_draw, limited
from xcad_benchmarks.tables import Figure, Report, Row
from xcad_training.datasets import in_split, load_samples
from xcad_training.samples import Sample


def run_ablation(data: Path, data_sets: Sequence[str], split: str, limit: int | None, settings: Settings) -> Report:
    loaded, tables = {name: load_samples(data, [name]) for name in data_sets}, {}  # a fault shows before the long part
    for name, samples in loaded.items():
        whole = {part: in_split(samples, part) for part in ("train", "val", split)}
        splits = {part: limited(each, limit) for part, each in whole.items()}
        learnt, scored = (describe_draw(splits[part], whole[part]) for part in ("train", split))
        tables[f"{name} {split}, {scored}; trained on {learnt}"] = run_study(STUDIES[name], splits, split, settings)
    return Report(tables=tables, notes=_notes(settings, split))


def run_study(
    variants: Sequence[Variant], splits: Mapping[str, Sequence[Sample]], split: str, settings: Settings
) -> list[Row]:
    logger.info("Encoding %d images", sum(map(len, splits.values())))
    features, baseline, rows = frozen_features(splits, settings), None, []
    for variant in variants:
        logger.info("Training: %s", variant.name)
        trial = Trial(variant, settings, splits, features)
        stops, scores = zip(*((trial.fit(seed), trial.scores(split)) for seed in range(settings.seeds)), strict=True)
        outcome = Outcome(trial.labels[split], np.stack(scores))
        if baseline is None:
            baseline, difference, verdict = outcome, Figure("Against the baseline", None), "baseline"
        else:
            difference, verdict = compare(outcome, baseline)
        figures = [
            *_over_seeds("Balanced accuracy", "SD of accuracy", outcome.credit.mean(axis=1).tolist()),
            *_over_seeds("Mean AUC", "SD of AUC", [mean_auc(outcome.true, each) for each in scores]),
            Figure("Mean stop", float(np.mean(stops)), ".0f"),
        ]
        rows.append(Row(variant.name, [*figures, difference], verdict))
    return rows


def _over_seeds(name: str, spread: str, values: Sequence[float | None]) -> list[Figure]:
    if not (known := [value for value in values if value is not None]):
        return [Figure(name, None), Figure(spread, None)]
    return [Figure(name, float(np.mean(known))), Figure(spread, float(np.std(known, ddof=1)))]


def _notes(settings: Settings, split: str) -> list[str]:
    weights = "pretrained" if settings.pretrained else "random"
    notes = [
        f"Only the decoder is trained, on cached features, with no augmentation: the last map of a frozen "
        f"{settings.encoder} with {weights} weights, from {settings.size}×{settings.size} pixels, reduced to at most "
        f"{settings.depth} whitened principal components. Channel attention weights those components. The paper trains "
        "the whole network for up to 600 epochs, so its figures and its differences need not match these.",
        f"The loss is the paper's, with balanced siblings and unmasked steps. Each run has {settings.steps} steps of "
        f"{settings.batch} images, and stops at the best of {settings.checks} checks of validation accuracy. "
        "The flat classifier is the same decoder with one decision.",
        f"Figures are means and standard deviations (SD) over {settings.seeds} seeds. {RULE}",
    ]
    return notes + ["The stop was chosen on the scored images, so these figures run high."] * (split == "val")
