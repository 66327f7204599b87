"""Retraining the justifier both ways, and scoring what each says beside the bundle's own sentences."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from xcad import Diagnoser
from xcad.bundle import Bundle
from xcad.errors import DataError
from xcad.lexicon import BOUNDARY, DIAGNOSIS, Lexicon, join_words
from xcad.preprocessing import Pixels
from xcad_benchmarks.answers import diagnose_sample, progress
from xcad_benchmarks.bootstrap import Bootstrap
from xcad_benchmarks.metrics import Array
from xcad_benchmarks.sentences.retraining import replace_justifier
from xcad_benchmarks.sentences.text_scores import novel_ratio, similarity, unique_ratio
from xcad_benchmarks.tables import Figure, Report, Row
from xcad_training.findings import UNKNOWN, label_findings
from xcad_training.images import leaf_labels, preprocessed
from xcad_training.justifier_data import SENTENCES_PER_IMAGE, Examples, make_examples
from xcad_training.model import Model
from xcad_training.recipe import JustifierStage
from xcad_training.samples import Sample

_OWN = "The bundle's own, with masks"


class Statement(NamedTuple):
    sentence: str
    facts: set[tuple[str, str]]  # what the heads found, and the diagnosis


def compare_sentences(
    bundle: Bundle,
    train: Sequence[Sample],
    val: Sequence[Sample],
    scored: Sequence[Sample],
    steps: int | None,
    whole: bool = True,
) -> Report:
    """Unless `train` is the `whole` split, it can't tell which of the bundle's own sentences are novel."""
    model = Model.from_bundle(bundle)
    assert model.recipe.justifier is not None
    options = model.recipe.justifier
    if steps is not None:
        options = options.model_copy(update={"rounds": 1, "steps_per_round": steps})
    alpha = options.constraint_weight or JustifierStage().constraint_weight
    labelled = [_label(bundle, samples) for samples in (scored, train, val)]
    with TemporaryDirectory() as folder:
        truth, *learning = (
            make_examples(model, each, Path(folder) / "features", bundle.sha256, copies)
            for each, copies in zip(labelled, (0, options.augmented_copies, 0), strict=True)
        )
    samples = list(labelled[0])
    images, statements = list(preprocessed(samples, bundle.preprocessing)), {}
    for name, weight in (("With the constraint, no masks", alpha), ("Without it, no masks", 0.0)):
        replace_justifier(model, options.model_copy(update={"constraint_weight": weight}), *learning)
        statements[name] = [_unmasked(model, image) for image in progress(images, "Decoding")]
    statements[_OWN] = _through_runtime(bundle, samples)

    references, corpus = _texts(bundle, truth), [text for texts in _texts(bundle, learning[0]) for text in texts]
    bootstrap, findings = Bootstrap(leaf_labels(samples, bundle.taxonomy)), truth.findings.numpy()
    cells: dict[str, list[Figure]] = {}
    for name, said in statements.items():
        sentences = [statement.sentence for statement in said]
        column = {
            measure: bootstrap.mean(name, holds, among, ".1%")
            for measure, (holds, among) in check_findings(bundle.lexicon, said, findings).items()
        }
        column |= {measure: Figure(name, value) for measure, value in similarity(sentences, references).items()}
        column["Unique sentences"] = Figure(name, unique_ratio(sentences), ".1%")
        novel = novel_ratio(sentences, corpus) if whole or name != _OWN else None
        column["Novel sentences"] = Figure(name, novel, ".1%")
        for measure, figure in column.items():
            cells.setdefault(measure, []).append(figure)
    notes = [
        f"Both justifiers were trained anew on the bundle's frozen network, from one seed: {len(labelled[1])} images, "
        f"{options.rounds * options.steps_per_round} steps, α = {alpha:g} and 0. Decoding is greedy.",
        f"The {SENTENCES_PER_IMAGE} references for each image are composed from its labels by the lexicon's grammar, "
        "so BLEU, ROUGE-L and CIDEr can't be compared with the paper's.",
    ]
    table = {f"Sentences for {len(samples)} images with labelled findings": [Row(*each) for each in cells.items()]}
    return Report(_guesses(bundle.lexicon, bootstrap, learning[0].findings.numpy(), findings), table, notes)


def check_findings(lexicon: Lexicon, said: Sequence[Statement], findings: Array) -> dict[str, tuple[Array, Array]]:
    """For each measure, the images on which it holds, and those that count. Silence or two values is not right."""
    stated, known = [lexicon.read_back(statement.sentence) for statement in said], findings != UNKNOWN
    right, measures = np.zeros(findings.shape, bool), {}
    for index, (attribute, values) in enumerate(lexicon.attributes.items()):
        for row, facts in enumerate(stated):
            claimed = [list(values).index(value) for subject, value in facts if subject == attribute]
            right[row, index] = claimed == [findings[row, index]]
        measures[f"Right {attribute} ({known[:, index].sum()} images)"] = right[:, index], known[:, index]
    faithful = np.array([facts == statement.facts for facts, statement in zip(stated, said, strict=True)])
    return measures | {
        "Every labelled finding right": ((right | ~known).all(axis=1), known.any(axis=1)),
        "States the model's own findings and diagnosis": (faithful, np.ones(len(said), bool)),
    }


def _guesses(lexicon: Lexicon, bootstrap: Bootstrap, learnt: Array, findings: Array) -> list[Figure]:
    """What a sentence could get right without looking at the image."""
    figures = []
    for (attribute, values), seen, true in zip(lexicon.attributes.items(), learnt.T, findings.T, strict=True):
        commonest = np.bincount(seen[seen != UNKNOWN], minlength=1).argmax()
        name = f"Right {attribute} by always saying {list(values)[commonest]}, the commonest in training"
        figures.append(bootstrap.mean(name, true == commonest, true != UNKNOWN, ".1%"))
    return figures


def _label(bundle: Bundle, samples: Sequence[Sample]) -> dict[Sample, list[int]]:
    if labelled := label_findings(progress(samples, "Labelling findings"), bundle.lexicon):
        return labelled
    attributes = ", ".join(bundle.lexicon.attributes)
    raise DataError(f"no {samples[0].split} image has a label for any of the model's findings: {attributes}")


def _unmasked(model: Model, image: Pixels) -> Statement:
    outputs = model.explain(image, masks=False)
    chosen = zip(model.grammar.values.items(), outputs.choices, strict=True)
    facts = {(subject, values[choice]) for (subject, values), choice in chosen}
    return Statement(_text(model.grammar.vocabulary, outputs.words), facts)


def _through_runtime(bundle: Bundle, samples: Sequence[Sample]) -> list[Statement]:
    statements = []
    with Diagnoser(bundle.folder) as diagnoser:
        for sample in progress(samples, "Diagnosing"):
            result = diagnose_sample(diagnoser, sample)
            assert result.sentence is not None and result.findings is not None and result.diagnosis is not None
            facts = {(finding.attribute, finding.value) for finding in result.findings}
            statements.append(Statement(result.sentence, facts | {(DIAGNOSIS, result.diagnosis.code)}))
    return statements


def _texts(bundle: Bundle, examples: Examples) -> list[list[str]]:
    return [[_text(bundle.vocabulary, words) for words in several] for several in examples.sentences.tolist()]


def _text(vocabulary: Sequence[str], words: Iterable[int]) -> str:
    return join_words(vocabulary[word] for word in words if word != BOUNDARY)
