"""How often the runtime is right."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from xcad import Result
from xcad.bundle import Bundle
from xcad.lexicon import DIAGNOSIS
from xcad_benchmarks.answers import Answers
from xcad_benchmarks.bootstrap import Bootstrap
from xcad_benchmarks.contrasts import Contrast, class_contrasts, decision_contrasts
from xcad_benchmarks.metrics import (
    Array,
    auc,
    balanced_accuracy,
    calibration_error,
    confusion,
    mean_auc,
    renormalised,
    share,
)
from xcad_benchmarks.tables import Figure, Report, Row
from xcad_benchmarks.targets import Targets, at_least, at_most
from xcad_training.findings import UNKNOWN, label_findings
from xcad_training.images import leaf_labels
from xcad_training.samples import Sample

_MELANOMA = "MEL"


class Accuracy:
    def __init__(self, bundle: Bundle, samples: Sequence[Sample], results: Sequence[Result], targets: Targets) -> None:
        self._bundle, self._samples, self._results, self._targets = bundle, samples, results, targets
        self._codes, self._true = bundle.taxonomy.codes, leaf_labels(samples, bundle.taxonomy)
        self._answers, self._bootstrap = Answers(results), Bootstrap(self._true)
        self.classes = class_contrasts(bundle.taxonomy, self._true, self._answers.scores)
        self.decisions = decision_contrasts(bundle.taxonomy, self._true, self._answers.scores)

    def report(self) -> Report:
        figures = [*self._diagnoses(), *self._renormalised(), *self._flag(), *self._suitability(), *self._findings()]
        tables = {
            "Each class against the rest": [_contrast_row(contrast) for contrast in self.classes],
            "Each decision, on the images whose true path reaches it": [_contrast_row(each) for each in self.decisions],
            "Confusion matrix: a row for each true class, a column for each diagnosis": self._confusion(),
        }
        learnt = ", ".join(entry["title"] for entry in self._bundle.manifest["training_data"])
        notes = [f"The model learnt from: {learnt}.", "Images that would be refused are diagnosed and scored too."]
        return Report(figures, {title: rows for title, rows in tables.items() if rows}, notes)

    def _rate(self, name: str, holds: Array, among: Array, style: str = ".3f") -> Figure:
        return self._bootstrap.mean(f"{name} ({among.sum()} images)", holds, among, style)

    def _diagnoses(self) -> Iterator[Figure]:
        figure, targets, true, answers = self._bootstrap.figure, self._targets, self._true, self._answers
        accuracy = figure("Balanced accuracy", balanced_accuracy, true, answers.predicted)
        yield at_least(targets.balanced_accuracy, accuracy)
        if targets.floor is not None:
            yield replace(accuracy, name="Balanced accuracy, against the floor", at_least=targets.floor)
        yield at_least(targets.mean_auc, figure("Mean AUC", mean_auc, true, answers.scores))
        error = figure("Expected calibration error, classes weighted equally", calibration_error, true, answers.scores)
        yield at_most(targets.calibration_error, error)
        for contrast in self.classes:
            yield self._rate(f"Sensitivity, {contrast.name}", contrast.chosen, contrast.positive)

    def _renormalised(self) -> Iterator[Figure]:
        """For data that lacks some of the model's classes."""
        present, true = np.unique(self._true, return_inverse=True)
        if not 1 < len(present) < len(self._codes):
            return
        figure, scores = self._bootstrap.figure, renormalised(self._answers.scores[:, present])
        codes, bounds = [self._codes[label] for label in present], dict(self._targets.renormalised_auc)
        name = f"Balanced accuracy, renormalised over {', '.join(codes)}"
        yield at_least(
            self._targets.renormalised_accuracy, figure(name, balanced_accuracy, true, scores.argmax(axis=1))
        )
        for index, code in enumerate(codes):
            yield at_least(bounds.get(code), figure(f"AUC, {code}, renormalised", auc, true == index, scores[:, index]))

    def _flag(self) -> Iterator[Figure]:
        if self._bundle.threshold is None:
            return
        flagged, malignant = self._answers.flagged, self._bundle.taxonomy.malignant[self._true]
        biopsied = np.array([bool(sample.biopsied) for sample in self._samples])
        yield at_least(self._targets.flag_sensitivity, self._rate("Flag: sensitivity", flagged, malignant))
        yield at_least(self._targets.flag_specificity, self._rate("Flag: specificity", ~flagged, ~malignant))
        for label in np.unique(self._true[malignant]):
            yield self._rate(f"Flag: sensitivity, {self._codes[label]} alone", flagged, self._true == label)
        yield self._rate("Flag: specificity, biopsied lesions alone", ~flagged, ~malignant & biopsied)

    def _suitability(self) -> Iterator[Figure]:
        mean, targets, answers = self._bootstrap.mean, self._targets, self._answers
        yield at_most(targets.refused, mean("Refused as unsuitable", answers.refused, style=".1%"))
        if _MELANOMA in self._codes:
            melanoma = self._true == self._codes.index(_MELANOMA)
            rest = self._rate(f"Refused, all but {_MELANOMA}", answers.refused, ~melanoma, ".1%")
            bound = None if targets.refused is None else rest.value
            yield at_most(bound, self._rate(f"Refused, {_MELANOMA}", answers.refused, melanoma, ".1%"))
            yield rest
        yield at_most(targets.warned, mean("Warned about by the suitability check", answers.warned, style=".1%"))

    def _findings(self) -> Iterator[Figure]:
        if not self._bundle.justifies:
            return
        agree = share(np.array([_agrees(self._bundle, result) for result in self._results]))
        yield Figure("Sentences that agree with findings", agree, ".1%", at_least=1)
        measured = label_findings(self._samples, self._bundle.lexicon)
        pairs = zip(self._samples, self._results, strict=True)
        stated = [result.findings or () for sample, result in pairs if sample in measured]
        for index, (attribute, values) in enumerate(self._bundle.lexicon.attributes.items()):
            true = np.array([labels[index] for labels in measured.values()])
            predicted = np.array([list(values).index(findings[index].value) for findings in stated])
            true, predicted = true[true != UNKNOWN], predicted[true != UNKNOWN]
            name = f"Balanced accuracy, {attribute} ({len(values)} values, {len(true)} images)"
            varied = len(set(true)) > 1  # or a model that always says one value would be perfect
            yield Bootstrap(true).figure(name, balanced_accuracy, true, predicted) if varied else Figure(name, None)

    def _confusion(self) -> list[Row]:
        counts = confusion(self._true, self._answers.predicted, len(self._codes)).tolist()
        return [
            Row(true, [Figure(code, count, "d") for code, count in zip(self._codes, row, strict=True)])
            for true, row in zip(self._codes, counts, strict=True)
            if any(row)
        ]


def _contrast_row(contrast: Contrast) -> Row:
    bootstrap = Bootstrap(contrast.true)
    figures = [
        Figure("Images", int(contrast.positive.sum()), "d"),
        Figure("Against", int((~contrast.positive).sum()), "d"),
        bootstrap.mean("Sensitivity", contrast.chosen, contrast.positive),
        bootstrap.mean("Specificity", ~contrast.chosen, ~contrast.positive),
        bootstrap.figure("AUC", auc, contrast.positive, contrast.scores),
    ]
    return Row(contrast.name, figures)


def _agrees(bundle: Bundle, result: Result) -> bool:
    assert result.findings is not None and result.diagnosis is not None
    facts = {(finding.attribute, finding.value) for finding in result.findings} | {(DIAGNOSIS, result.diagnosis.code)}
    return bundle.lexicon.read_back(result.sentence or "") == facts
