"""The commands that score a model on labelled images."""

from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import typer

from xcad import Diagnoser
from xcad.backends.protocol import BackendInfo
from xcad.backends.selection import BackendChoice, PrecisionChoice
from xcad.bundle import DEFAULT_MODEL, Bundle
from xcad.commands.common import DataFolder, JsonOption, ModelOption, complain
from xcad.errors import XcadError
from xcad.extras import needs_extra
from xcad.files import write_atomically
from xcad.views import VIEWS
from xcad_benchmarks.ablation.studies import STUDIES, Settings
from xcad_benchmarks.accuracy import Accuracy
from xcad_benchmarks.answers import diagnose_sample, progress
from xcad_benchmarks.options import DataSetOption, LimitOption, SplitOption
from xcad_benchmarks.robustness import UNCHANGED, diagnose_perturbed, score_robustness
from xcad_benchmarks.splits import describe_draw, held_out, limited, load_as_trained, name_data_set
from xcad_benchmarks.tables import show
from xcad_benchmarks.targets import Targets, targets_on
from xcad_training.datasets import in_split
from xcad_training.findings import label_findings
from xcad_training.images import leaf_labels
from xcad_training.samples import Sample

_INTERVALS = "with 95% bootstrap intervals"


class _Selection(NamedTuple):
    samples: list[Sample]
    title: str
    targets: Targets


def _select(bundle: Bundle, data: Path, data_set: str | None, split: str, limit: int | None) -> _Selection:
    data_set = name_data_set(bundle, data_set)
    whole = held_out(bundle, data, data_set, split)
    leaf_labels(whole, bundle.taxonomy)  # an unknown label is named before the long part
    samples = limited(whole, limit)
    title = f"{data_set} {split}, {describe_draw(samples, whole)}"
    return _Selection(samples, title, targets_on(bundle, data_set, split, whole))


def _ran_on(backend: BackendInfo) -> str:
    return f"{backend.name} {backend.precision}"


def accuracy(
    data: DataFolder,
    data_set: DataSetOption = None,
    split: SplitOption = "test",
    model: ModelOption = DEFAULT_MODEL,
    backend: BackendChoice = "auto",
    precision: PrecisionChoice = "auto",
    views: Annotated[int, typer.Option(min=1, max=len(VIEWS), help="Average this many flipped and turned views.")] = 1,
    chart: Annotated[Path | None, typer.Option(dir_okay=False, help="Draw the ROC curves in this PNG file.")] = None,
    limit: LimitOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score the diagnoses, the flag and the findings, through the runtime."""
    if chart is not None:
        with needs_extra("bench"):
            from xcad_benchmarks.roc_chart import check_replaceable, roc_png

    bundle = Bundle(model)
    samples, title, targets = _select(bundle, data, data_set, split, limit)
    if chart is not None:
        check_replaceable(chart, [data, data / samples[0].data_set, *(sample.image for sample in samples)])
    if bundle.justifies:  # a finding that the lexicon lacks is named before the long part
        label_findings((sample for sample in samples if sample.digest), bundle.lexicon)
    with Diagnoser(model, backend, precision, views=views) as diagnoser:
        results = [diagnose_sample(diagnoser, sample) for sample in progress(samples, "Diagnosing")]
    title += f", {_ran_on(results[0].backend)}" + (f", {views} views" if views > 1 else "")
    scored = Accuracy(bundle, samples, results, targets)
    try:
        show(f"{title}, {_INTERVALS}", scored.report(), as_json, bundle)
    finally:  # also after a closed pipe
        if chart is not None:
            panels = {"Each class against the rest": scored.classes, "Each decision": scored.decisions}
            write_atomically(chart, roc_png(f"{bundle.name} {bundle.version}: {title}", panels))
            complain(f"Chart: {chart}")


def robustness(
    data: DataFolder,
    data_set: DataSetOption = None,
    split: SplitOption = "test",
    model: ModelOption = DEFAULT_MODEL,
    backend: BackendChoice = "auto",
    precision: PrecisionChoice = "auto",
    limit: LimitOption = None,
    as_json: JsonOption = False,
) -> None:
    """Count the answers that change with flips, crops, colours and artefacts."""
    bundle = Bundle(model)
    samples, title, targets = _select(bundle, data, data_set, split, limit)
    results = diagnose_perturbed(bundle, samples, backend, precision)
    title += f", {_ran_on(results[UNCHANGED][0].backend)}, {_INTERVALS}"
    show(title, score_robustness(bundle, samples, results, targets), as_json, bundle)


def explanations(
    data: DataFolder,
    data_set: DataSetOption = None,
    split: SplitOption = "test",
    model: ModelOption = DEFAULT_MODEL,
    backend: BackendChoice = "auto",
    precision: PrecisionChoice = "auto",
    hide: Annotated[int, typer.Option(min=1, max=99, help="The percentage of cells to hide.")] = 20,
    out: Annotated[Path | None, typer.Option(file_okay=False, help="Draw each decision's top channels here.")] = None,
    limit: LimitOption = None,
    as_json: JsonOption = False,
) -> None:
    """Test the maps against outlines and by hiding cells, beside Grad-CAM and controls."""
    bundle = Bundle(model)
    if out is not None and bundle.manifest["recipe"]["diagnosis"]["network"]["channel_reduction"] == 1:
        raise XcadError(f"{bundle.name} has no channel attention (r = 1) to draw: leave out --out", "bad_argument")
    samples, title, targets = _select(bundle, data, data_set, split, limit)
    with needs_extra("train"):
        from xcad_benchmarks.explanations.run import probe_samples, score_explanations
        from xcad_training.model import Model

    rebuilt = Model.from_bundle(bundle)
    if out is not None:
        with needs_extra("bench"):
            from xcad_benchmarks.explanations.channels import write_channel_pictures

        write_channel_pictures(rebuilt, samples, out)
        complain(f"Pictures: {out}")
    with Diagnoser(model, backend, precision) as diagnoser:
        title += f", {_ran_on(diagnose_sample(diagnoser, samples[0]).backend)}, {_INTERVALS}"
        probes = probe_samples(bundle, diagnoser, rebuilt, samples, hide / 100)
    show(title, score_explanations(bundle, samples, probes, hide / 100, targets), as_json, bundle)


def sentences(
    data: DataFolder,
    data_set: DataSetOption = None,
    split: SplitOption = "test",
    model: ModelOption = "breast-mass",
    steps: Annotated[int | None, typer.Option(min=1, help="For each justifier. Default: the recipe's.")] = None,
    limit: LimitOption = None,
    as_json: JsonOption = False,
) -> None:
    """Retrain the justifier with and without the visual word constraint, and score its sentences."""
    bundle = Bundle(model)
    if not bundle.justifies:
        raise XcadError(f"{bundle.name} has no justifier, so there are no sentences to score", "bad_argument")
    samples, title, _ = _select(bundle, data, data_set, split, limit)
    learning = load_as_trained(bundle, data, bundle.manifest["recipe"]["data_sets"])
    train, val = (limited(in_split(learning, part), limit) for part in ("train", "val"))
    with needs_extra("bench,train"):
        from xcad_benchmarks.sentences.run import compare_sentences
        from xcad_training.stage import quieten_lightning

    quieten_lightning()
    report = compare_sentences(bundle, train, val, samples, steps, len(train) == len(in_split(learning, "train")))
    show(f"{title}, {_INTERVALS}", report, as_json, bundle)


def ablation(
    data: DataFolder,
    data_set: Annotated[Literal["isic2017", "ham10000"] | None, typer.Option(help="Default: both.")] = None,
    split: SplitOption = "test",
    encoder: Annotated[str, typer.Option(help="A convolutional network in timm.")] = Settings.encoder,
    pretrained: Annotated[bool, typer.Option(help="Download its weights, or leave them random.")] = Settings.pretrained,
    size: Annotated[int, typer.Option(min=64, max=1024, help="The images' side, in pixels.")] = Settings.size,
    depth: Annotated[int, typer.Option(min=16, help="The principal components to keep.")] = Settings.depth,
    steps: Annotated[int, typer.Option(min=1, max=100_000, help="Training steps in each run.")] = Settings.steps,
    seeds: Annotated[int, typer.Option(min=2, help="Runs of each variant.")] = Settings.seeds,
    limit: LimitOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run Barata's comparisons on a frozen ImageNet encoder's features."""
    with needs_extra("train"):
        from xcad_benchmarks.ablation.run import run_ablation

    settings = Settings(encoder=encoder, pretrained=pretrained, size=size, depth=depth, steps=steps, seeds=seeds)
    report = run_ablation(data, [data_set] if data_set else list(STUDIES), split, limit, settings)
    draws = "" if limit is None else f", on fixed class-stratified draws of {limit} images a split"
    show(f"Ablations on a frozen encoder's cached features{draws}", report, as_json)
