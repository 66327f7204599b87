"""How often the runtime is right."""

from collections.abc import Callable, Sequence

import numpy as np

from xcad import Diagnoser, Result
from xcad.bundle import Bundle
from xcad.errors import DataError, ImageError
from xcad.lexicon import DIAGNOSIS
from xcad_benchmarks.metrics import Array, balanced_accuracy, bootstrap, mean_auc, share
from xcad_benchmarks.tables import Figure
from xcad_training.findings import UNKNOWN, label_findings
from xcad_training.images import leaf_labels
from xcad_training.samples import Sample

MIN_BALANCED_ACCURACY = 0.70


def diagnose_sample(diagnoser: Diagnoser, sample: Sample) -> Result:
    try:
        return diagnoser.diagnose(sample.image, force=True)  # a refusal must not take a hard image out of the score
    except ImageError as error:
        raise DataError(f"{sample.image}: {error}") from error


def score(bundle: Bundle, samples: Sequence[Sample], results: Sequence[Result]) -> list[Figure]:
    true = leaf_labels(samples, bundle.taxonomy)
    scores = np.array([list((result.probabilities or {}).values()) for result in results])
    predicted = scores.argmax(axis=1)

    def figure(name: str, measure: Callable[[Array], float | None], at_least: float | None = None) -> Figure:
        return Figure(name, measure(np.arange(len(true))), at_least=at_least, interval=bootstrap(measure, true))

    def rate(name: str, holds: Array, among: Array) -> Figure:
        return figure(f"{name} ({among.sum()} images)", lambda rows: share(holds[rows][among[rows]]))

    figures = [
        figure("Balanced accuracy", lambda rows: balanced_accuracy(true[rows], predicted[rows]), MIN_BALANCED_ACCURACY),
        figure("Mean AUC", lambda rows: mean_auc(true[rows], scores[rows])),
    ]
    for label in np.unique(true):
        figures.append(rate(f"Sensitivity, {bundle.taxonomy.codes[label]}", predicted == label, true == label))
    if bundle.threshold is not None:
        flagged = np.array([result.malignancy is not None and result.malignancy.flagged for result in results])
        malignant = bundle.taxonomy.malignant[true]
        figures += [rate("Flag: sensitivity", flagged, malignant), rate("Flag: specificity", ~flagged, ~malignant)]
    if not bundle.justifies:
        return figures
    agree = share(np.array([_agrees(bundle, result) for result in results]))
    return [
        *figures,
        Figure("Sentences that agree with findings", agree, ".1%", at_least=1),
        *_findings(bundle, samples, results),
    ]


def _agrees(bundle: Bundle, result: Result) -> bool:
    assert result.findings is not None and result.diagnosis is not None
    facts = {(finding.attribute, finding.value) for finding in result.findings} | {(DIAGNOSIS, result.diagnosis.code)}
    return bundle.lexicon.read_back(result.sentence or "") == facts


def _findings(bundle: Bundle, samples: Sequence[Sample], results: Sequence[Result]) -> list[Figure]:
    measured = label_findings(samples, bundle.lexicon)
    stated = [result.findings or () for sample, result in zip(samples, results, strict=True) if sample in measured]
    figures = []
    for index, (attribute, values) in enumerate(bundle.lexicon.attributes.items()):
        true = np.array([labels[index] for labels in measured.values()])
        predicted = np.array([list(values).index(findings[index].value) for findings in stated])
        true, predicted = true[true != UNKNOWN], predicted[true != UNKNOWN]
        name = f"Balanced accuracy, {attribute} ({len(values)} values, {len(true)} images)"
        figures.append(Figure(name, balanced_accuracy(true, predicted) if len(true) else None))
    return figures
