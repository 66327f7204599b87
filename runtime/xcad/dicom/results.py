"""A result as two DICOM files for the source image's study: a Secondary Capture and a Structured Report."""

import io
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Any

import highdicom
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom import Dataset
from pydicom.uid import UID, generate_uid

from xcad.bundle import Bundle
from xcad.dicom import MAKER, SERIES_MARK, is_dicom
from xcad.dicom.file import DicomFile
from xcad.dicom.report_content import SCHEME, measurement_report
from xcad.dicom.subject import patient_and_study, reference_to, time_zone
from xcad.errors import XcadError
from xcad.images import decoding_errors, open_file
from xcad.phrases import RESEARCH_NOTICE
from xcad.preprocessing import Pixels
from xcad.result import Result
from xcad.version import __version__

_CAPTURE_SERIES, _REPORT_SERIES = 9001, 9002  # viewers sort by number, and the photographs should come first


def dicom_results(source: Path, result: Result, picture: Pixels, bundle: Bundle) -> dict[str, bytes]:
    """Each file's ending, "sc.dcm" and "sr.dcm", with its content. `picture` is the explanation, in RGB."""
    if result.status != "ok":
        raise XcadError("there is no diagnosis to write as DICOM")
    with open_file(source) as file, decoding_errors():
        if not is_dicom(source):
            raise XcadError("DICOM results need a DICOM source, for its patient and study")
        header = DicomFile(file).header
        reference, subject, zone = reference_to(header), patient_and_study(header), time_zone(header)
        laterality = header.get("ImageLaterality") or header.get("Laterality")
    if UID(reference.SOPClassUID).type != "SOP Class":
        message = f"DICOM results need a standard SOPClassUID in the source, got {reference.SOPClassUID}"
        raise XcadError(message, "missing_attribute")
    try:
        capture = _secondary_capture(reference, picture, laterality if laterality in ("L", "R") else "")
        report = _structured_report(reference, result, bundle)
        return {"sc.dcm": _encoded(capture, subject, zone), "sr.dcm": _encoded(report, subject, zone)}
    except Exception as error:  # pydicom and highdicom raise many types on a value that they can't write
        message = f"the DICOM results can't be made ({error!r:.300}). Check the source, or upgrade the dicom extra"
        raise XcadError(message) from error


def _secondary_capture(reference: Dataset, picture: Pixels, laterality: str) -> Dataset:
    capture = highdicom.sc.SCImage(
        picture,
        photometric_interpretation="RGB",
        coordinate_system="PATIENT",
        patient_orientation=("L", "F"),
        study_instance_uid=reference.StudyInstanceUID,
        **_new_series(_CAPTURE_SERIES, "picture"),
    )
    capture.PatientOrientation = []  # highdicom asks for one, and a page of panels has none
    capture.Laterality = laterality
    capture.ConversionType = "WSD"
    capture.BurnedInAnnotation = "YES"  # the picture shows the file's name, which may be the patient's
    capture.ImageComments = RESEARCH_NOTICE
    capture.DerivationDescription = "The source image with a model's attention maps and diagnosis"
    image = Dataset()
    image.ReferencedSOPClassUID, image.ReferencedSOPInstanceUID = reference.SOPClassUID, reference.SOPInstanceUID
    capture.SourceImageSequence = [image]
    return capture


def _structured_report(reference: Dataset, result: Result, bundle: Bundle) -> Dataset:
    return highdicom.sr.ComprehensiveSR(
        evidence=[reference],
        content=measurement_report(reference, result, bundle),
        is_complete=True,
        is_verified=False,
        coding_schemes=[CodingSchemeIdentificationItem(SCHEME, "xcad's private codes", responsible_organization=MAKER)],
        **_new_series(_REPORT_SERIES, "report"),
    )


def _new_series(number: int, kind: str) -> dict[str, Any]:
    """A series has one modality, so each file gets its own."""
    return {
        "series_instance_uid": generate_uid(None),
        "series_number": number,
        "series_description": f"{SERIES_MARK} {kind}: research use only",
        "sop_instance_uid": generate_uid(None),
        "instance_number": 1,
        "manufacturer": MAKER,
        "manufacturer_model_name": MAKER,
        "software_versions": __version__,
        "specific_character_set": "ISO_IR 192",
    }


def _move_to_zone(output: Dataset, zone: tzinfo) -> None:
    """A file has one zone for all its times, and highdicom has written those of its making in the local one."""
    now = datetime.now(zone)
    output.TimezoneOffsetFromUTC = f"{now:%z}"
    for moment in ("InstanceCreation{}", "Content{}", "{}OfSecondaryCapture"):
        for part, text in (("Date", f"{now:%Y%m%d}"), ("Time", f"{now:%H%M%S}")):
            if moment.format(part) in output:
                setattr(output, moment.format(part), text)


def _encoded(output: Dataset, subject: Dataset, zone: tzinfo | None) -> bytes:
    output.update(subject)
    if zone is not None:
        _move_to_zone(output, zone)
    content = io.BytesIO()
    output.save_as(content, enforce_file_format=True)
    return content.getvalue()
