"""What the runtime's answers do when a photograph changes and its lesion doesn't (Barata 2020, section 5.1 c)."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from xcad import Diagnoser, Result
from xcad.backends.selection import BackendChoice, PrecisionChoice
from xcad.bundle import Bundle
from xcad_benchmarks.answers import Answers, diagnose_pixels, progress
from xcad_benchmarks.bootstrap import Bootstrap
from xcad_benchmarks.metrics import class_weights
from xcad_benchmarks.perturbations import FLIP, perturb
from xcad_benchmarks.tables import Figure, Report, Row
from xcad_benchmarks.targets import Targets, at_least
from xcad_training.images import leaf_labels
from xcad_training.samples import Sample

UNCHANGED = "Unchanged"
UNNORMALISED = "No colour normalisation"


class _Unnormalised(Diagnoser):
    """The runtime with Shades of Gray switched off."""

    def __init__(self, bundle: Bundle, backend: BackendChoice, precision: PrecisionChoice) -> None:
        super().__init__(bundle.folder, backend, precision)
        self._bundle.preprocessing = replace(bundle.preprocessing, shades_of_gray=None)


def diagnose_perturbed(
    bundle: Bundle, samples: Sequence[Sample], backend: BackendChoice, precision: PrecisionChoice
) -> dict[str, list[Result]]:
    """Every sample's result under each change."""
    results, grey = defaultdict(list), bundle.manifest["suitability"]["colours"] == "grey"
    with Diagnoser(bundle.folder, backend, precision) as diagnoser:
        for sample in progress(samples, "Diagnosing changed images"):
            image = sample.pixels(bundle.preprocessing.decode_size)
            for name, changed in {UNCHANGED: image, **perturb(sample, image, grey)}.items():
                results[name].append(diagnose_pixels(diagnoser, changed))
    if bundle.preprocessing.shades_of_gray is not None:
        with _Unnormalised(bundle, backend, precision) as diagnoser:
            for sample in progress(samples, "Diagnosing without colour normalisation"):
                results[UNNORMALISED].append(
                    diagnose_pixels(diagnoser, sample.pixels(bundle.preprocessing.decode_size))
                )
    return dict(results)


def score_robustness(
    bundle: Bundle, samples: Sequence[Sample], results: dict[str, list[Result]], targets: Targets
) -> Report:
    true, answers = leaf_labels(samples, bundle.taxonomy), {name: Answers(each) for name, each in results.items()}
    bootstrap, before, malignant = Bootstrap(true), answers[UNCHANGED], bundle.taxonomy.malignant[true]
    could_gain = ~malignant & ~before.flagged & (bundle.threshold is not None)
    could_lose = malignant & before.flagged

    def columns(after: Answers) -> list[Figure]:
        figures = [
            bootstrap.mean("Diagnoses that change", after.predicted != before.predicted, style=".1%"),
            bootstrap.mean("Balanced accuracy", class_weights(true) * (after.predicted == true)),
            bootstrap.mean("Benign, gain the flag", after.flagged, could_gain, ".1%"),
            bootstrap.mean("Cancers, lose the flag", ~after.flagged, could_lose, ".1%"),
            bootstrap.mean("Lose it unwarned", ~(after.flagged | after.refused | after.warned), could_lose, ".1%"),
            bootstrap.mean("Refused", after.refused, style=".1%"),
        ]
        if bundle.justifies:
            changed = (after.findings != before.findings).mean(axis=1)
            figures.append(bootstrap.mean("Findings that change", changed, style=".1%"))
        return figures

    same = answers[FLIP].predicted == before.predicted
    flip = at_least(
        targets.same_after_flip, bootstrap.mean("Same diagnosis after a horizontal flip", same, style=".1%")
    )
    rows = [Row(name, columns(after)) for name, after in answers.items()]
    bases = f"{could_gain.sum()} benign images that had no flag, and of the {could_lose.sum()} cancers that had one"
    flags = "The model has no flag." if bundle.threshold is None else f"The flag's columns are shares of the {bases}."
    return Report([flip], {"Against the unchanged images": rows}, [flags, *_seen_in_training(bundle)])


def _seen_in_training(bundle: Bundle) -> Iterator[str]:
    stage = bundle.manifest["recipe"]["diagnosis"]
    augmentation = stage["augmentation"]
    if bundle.preprocessing.shades_of_gray is None:
        yield "The model uses no colour normalisation, so there is none to leave out."
    yield "Training flips and crops its images too."
    if augmentation["compression"]:
        yield f"Training compressed {augmentation['compression']:.0%} of its images as JPEG."
    if share := stage.get("other_cameras"):
        yield f"Training changed the gamma, saturation, glare or noise of up to {share:.0%} of its images."
    if augmentation["artefacts"]:
        yield (
            f"Training drew ink marks, rulers and dark surrounds with the same code, each on "
            f"{augmentation['artefacts']:.0%} of its images. Real ones may do more harm than these rows show."
        )
