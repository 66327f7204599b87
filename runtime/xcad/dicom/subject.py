"""What a result takes from its source image: which image it was, and whose."""

import re
from datetime import datetime, tzinfo

from pydicom import DataElement, Dataset, config
from pydicom.datadict import keyword_for_tag
from pydicom.valuerep import DA, TM, validate_value

from xcad.dicom import IDENTIFYING
from xcad.errors import XcadError

_REFERENCES = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
_ALWAYS_PRESENT = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("StudyID", "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName"),
)
_PATIENT_GROUP = 0x0010
_ASCII = "ISO_IR 6"
_NOT_LATIN_1 = re.compile("[\xc2-\xf4][\x80-\xbf]|[\x80-\xff]{4}")  # UTF-8, or a word in another alphabet
_OTHER_CARRIED = {
    *_ALWAYS_PRESENT,
    *("StudyDescription", "IssuerOfAccessionNumberSequence", "ProcedureCodeSequence", "PhysiciansOfRecord"),
    *("NameOfPhysiciansReadingStudy", "ConsultingPhysicianName"),
    *("AdmissionID", "IssuerOfAdmissionIDSequence", "AdmittingDiagnosesDescription"),
    *("PatientIdentityRemoved", "DeidentificationMethod", "DeidentificationMethodCodeSequence"),
}


def reference_to(header: Dataset) -> Dataset:
    """The source's UIDs, with a blank patient: highdicom rejects values that archives really hold."""
    reference = Dataset()
    for keyword in _REFERENCES:
        setattr(reference, keyword, _uid(header, keyword))
    for keyword in _ALWAYS_PRESENT:
        setattr(reference, keyword, None)
    return reference


def patient_and_study(header: Dataset) -> Dataset:
    """Names and ids stay exactly as they are, odd or not, since an archive matches on them."""
    subject = Dataset()
    for tag in sorted(header.keys()):
        keyword = keyword_for_tag(tag)
        if keyword in _OTHER_CARRIED or (keyword and tag.group == _PATIENT_GROUP):
            subject.add(header[tag])
    for element in subject.iterall():  # this also decodes nested text, which is then written as UTF-8
        if element.VR in ("AS", "CS", "DA", "TM") and isinstance(element.value, str):
            element.value = _legal(element)
    _check_character_set(subject, declared=(header.get("SpecificCharacterSet") or _ASCII) != _ASCII)
    if subject.get("PatientSex") not in ("M", "F", "O"):
        subject.PatientSex = None
    return subject


def time_zone(header: Dataset) -> tzinfo | None:
    """That of the study's date and time, if the source names one."""
    try:
        return datetime.strptime(str(header.get("TimezoneOffsetFromUTC")).strip('" '), "%z").tzinfo
    except ValueError:
        return None


def _check_character_set(subject: Dataset, declared: bool) -> None:
    """pydicom replaces what it can't decode, and takes any undeclared character set for Latin-1."""
    for keyword in IDENTIFYING:
        text = str(subject.get(keyword) or "")
        if (not declared and _NOT_LATIN_1.search(text)) or "\N{REPLACEMENT CHARACTER}" in text:
            raise XcadError(f"the source's {keyword} is not in its SpecificCharacterSet, so it can't be copied exactly")


def _uid(header: Dataset, keyword: str) -> str:
    stored = header.get_item(keyword).value if keyword in header else None  # unconverted, or pydicom would warn
    text = (stored.decode("latin-1") if isinstance(stored, bytes) else str(stored or "")).strip('" \0')
    if not re.fullmatch(r"[0-9.]{1,64}", text):
        fault = f"is not a UID ({text[:70]!r})" if text else "is missing"
        raise XcadError(f"DICOM results need the source's {keyword}, which {fault}", "missing_attribute")
    return text


def _legal(element: DataElement) -> str:
    """A date, time, age or code without the quote marks that some writers add; empty if it is still not one."""
    value: str = element.value.strip('"')
    try:
        if element.VR in ("DA", "TM"):
            value = re.sub("[-.]" if element.VR == "DA" else ":", "", value)  # as written before DICOM 3
            (DA if element.VR == "DA" else TM)(value)  # `validate_value` allows a range, and the 31st of February
        validate_value(element.VR, value, config.RAISE)
    except ValueError:
        return ""
    return value
