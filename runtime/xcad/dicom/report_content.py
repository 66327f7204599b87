"""A result as the content of a Structured Report: a TID 1500 measurement report with one group."""

from collections.abc import Iterator

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid

from xcad.bundle import Bundle
from xcad.dicom import MAKER
from xcad.phrases import RESEARCH_NOTICE, SCORES_NOTICE, flag_line, percent
from xcad.result import Result
from xcad.version import __version__

SCHEME = "99XCAD"  # a designator that begins with 99 is private

_CONTAINS = sr.RelationshipTypeValues.CONTAINS


def measurement_report(reference: Dataset, result: Result, bundle: Bundle) -> sr.MeasurementReport:
    model = result.model
    group = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(generate_uid(None), "whole image"),
        algorithm_id=sr.AlgorithmIdentification(
            f"{MAKER} {model.name}",
            model.version,
            [
                f"model sha256 {model.sha256}",
                f"xcad {__version__}",
                f"{result.backend.name} {result.backend.precision}",
                *([f"{result.views} views"] if result.views > 1 else []),
            ],
        ),
        source_images=[sr.SourceImageForMeasurementGroup(reference.SOPClassUID, reference.SOPInstanceUID)],
    )
    group[0].ContentSequence.extend(_items(result, bundle))
    device = sr.DeviceObserverIdentifyingAttributes(f"2.25.{int(model.sha256[:32], 16)}", MAKER, model_name=model.name)
    context = sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device))
    return sr.MeasurementReport(context, _code("analysis", "Automated image analysis, for research"), [group])


def _items(result: Result, bundle: Bundle) -> Iterator[sr.ContentItem]:
    assert result.diagnosis is not None and result.probabilities is not None and result.path is not None
    if (malignancy := result.malignancy) is not None:
        flagged = _code("flagged", "Flagged as possibly malignant")
        unflagged = _code("not-flagged", "Not flagged; this does not exclude cancer")
        yield _coded("flag", "Malignancy flag", flagged if malignancy.flagged else unflagged)
        yield _text("flag.text", "Malignancy flag in words", flag_line(malignancy))
        yield _number("flag.score", "Malignancy score", malignancy.score)
        yield _number("flag.threshold", "Malignancy threshold", malignancy.threshold)
    yield _coded("diagnosis", "Model's diagnosis", _code(result.diagnosis.code, result.diagnosis.name))
    for warning in result.warnings:
        yield _text("warning", "Warning", f"{warning.code}: {warning.message}")
    names = {node.code: node.name for node in bundle.taxonomy.nodes}
    for code, probability in result.probabilities.items():
        yield _number(f"score.{code}", f"Score for {names[code]}", probability)
    for number, step in enumerate(result.path, 1):
        yield _coded(f"step.{number}", f"Decision {number}", _code(step.code, step.name))
        yield _number(f"step.{number}.score", f"Score for decision {number}", step.probability)
    for finding in result.findings or ():
        yield _text(
            "finding", "Model's finding", f"{finding.attribute}: {finding.value}, {percent(finding.probability)}"
        )
    if result.sentence:
        yield _text("sentence", "Model's description", result.sentence)
    yield _text("intended-use", "Intended use", bundle.manifest["intended_use"])
    yield _text("notice", "Notice", f"{RESEARCH_NOTICE} {SCORES_NOTICE}")


def _code(value: str, meaning: str) -> sr.CodedConcept:
    return sr.CodedConcept(value, SCHEME, meaning[:64])


def _coded(code: str, meaning: str, value: sr.CodedConcept) -> sr.ContentItem:
    return sr.CodeContentItem(_code(code, meaning), value, _CONTAINS)


def _text(code: str, meaning: str, text: str) -> sr.ContentItem:
    return sr.TextContentItem(_code(code, meaning), text, _CONTAINS)


def _number(code: str, meaning: str, value: float) -> sr.ContentItem:
    return sr.NumContentItem(_code(code, meaning), float(value), codes.UCUM.NoUnits, relationship_type=_CONTAINS)
