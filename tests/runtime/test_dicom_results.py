import io
import shutil
import subprocess
import warnings
from dataclasses import replace
from datetime import datetime, timezone

import numpy as np
import pytest
from dicom_files import COLOUR, GREY, dicom, item, pydicom, uid

import xcad
from xcad.phrases import RESEARCH_NOTICE
from xcad.result import Malignancy, Notice

pytest.importorskip("highdicom")

from xcad.dicom.results import dicom_results

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # a warning would be printed in the host

PICTURE = COLOUR[:71, :95]  # an odd number of bytes
PATIENT = {"PatientID": "17", "PatientName": "Test^Only", "PatientBirthDate": "19700101", "PatientSex": "F"}
STUDY = {"StudyID": "4", "StudyDate": "20240229", "StudyTime": "101500", "AccessionNumber": "A9"}
ODD = {"PatientID": '"17"', "PatientName": "Anonymous", "PatientBirthDate": "unknown", "PatientSex": "U"} | {
    "SOPClassUID": f'"{uid.VLPhotographicImageStorage}"',
    "StudyDate": "2024.02.29",
    "StudyTime": '"10:15:00"',
    "SeriesNumber": "0",
    "TimezoneOffsetFromUTC": '"+01:00"',
}


@pytest.fixture(scope="module")
def result(diagnoser, lesion):
    diagnosed = diagnoser.diagnose(lesion, channels="rgb", force=True)
    return replace(diagnosed, warnings=(Notice("too_small", "It has 60×40 pixels."),))


@pytest.fixture
def outputs(tmp_path, result, bundle):
    def write(content, **changes):
        (tmp_path / "source").write_bytes(content)
        return dicom_results(tmp_path / "source", replace(result, **changes), PICTURE, bundle)

    return write


@pytest.fixture
def check(tmp_path):
    """Runs the two independent validators on each output."""
    for program, package in (("dciodvfy", "dicom3tools"), ("dsrdump", "dcmtk")):
        if shutil.which(program) is None:
            pytest.skip(f"needs {program}: install {package}")

    def run(*arguments):
        return subprocess.run(arguments, capture_output=True, encoding="utf-8", errors="replace")

    def check(files):
        for ending, content in files.items():
            (tmp_path / ending).write_bytes(content)
            verdict = run("dciodvfy", tmp_path / ending).stderr
            assert {"sc.dcm": "SCImage", "sr.dcm": "ComprehensiveSR"}[ending] in verdict.splitlines()
            assert "Error" not in verdict, verdict
        dump = run("dsrdump", "+Pl", "+Pt", "+Pu", tmp_path / "sr.dcm")
        complaints = [line for line in dump.stderr.splitlines() if "VR checker does not support" not in line]
        assert (dump.returncode, complaints) == (0, [])
        assert all(words in dump.stdout for words in ("TID 1500", "UNVERIFIED", RESEARCH_NOTICE)), dump.stdout

    return check


def read(content):
    return pydicom.dcmread(io.BytesIO(content))


def content_of(report):
    """The measurement group's values, by the code of each item's name."""
    values = {}
    for entry in report.ContentSequence[-1].ContentSequence[0].ContentSequence:
        name = entry.ConceptNameCodeSequence[0]
        if entry.ValueType == "CODE":
            value = entry.ConceptCodeSequence[0].CodeValue
        elif entry.ValueType == "NUM":
            value = entry.MeasuredValueSequence[0].FloatingPointValue
        elif entry.ValueType == "IMAGE":
            value = entry.ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        else:
            value = entry.get("TextValue")
        values[name.CodeValue if name.CodingSchemeDesignator == "99XCAD" else name.CodeMeaning] = value
    return values


def test_both_files_join_the_study_in_series_of_their_own(outputs):
    files = outputs(dicom(COLOUR, ImageLaterality="L", **PATIENT, **STUDY))
    assert list(files) == ["sc.dcm", "sr.dcm"]
    capture, report = map(read, files.values())
    for output in (capture, report):
        assert {keyword: output.get(keyword) for keyword in PATIENT | STUDY} == PATIENT | STUDY
        assert output.StudyInstanceUID == "2.25.1"
    assert len({"2.25.2", capture.SeriesInstanceUID, report.SeriesInstanceUID}) == 3
    assert len({"2.25.3", capture.SOPInstanceUID, report.SOPInstanceUID}) == 3
    assert np.array_equal(capture.pixel_array, PICTURE)
    assert (capture.ImageComments, capture.Laterality) == (RESEARCH_NOTICE, "L")
    assert capture.SourceImageSequence[0].ReferencedSOPInstanceUID == "2.25.3"


@pytest.mark.parametrize("offset", ["+1345", "-0930"])
def test_every_time_is_in_the_source_s_zone(outputs, offset):
    before = datetime.now(timezone.utc).replace(microsecond=0)
    for output in map(read, outputs(dicom(COLOUR, TimezoneOffsetFromUTC=offset, **STUDY)).values()):
        assert (output.TimezoneOffsetFromUTC, output.StudyTime) == (offset, STUDY["StudyTime"])
        made = [each for each in output.iterall() if each.VR == "TM" and each.value and each.keyword != "StudyTime"]
        assert made
        for time in made:
            written = f"{output.get(time.keyword.replace('Time', 'Date'))}{time.value}{offset}"
            assert before <= datetime.strptime(written, "%Y%m%d%H%M%S%z") <= datetime.now(timezone.utc)


@pytest.mark.parametrize("offset", ["", "CET", "+9900"])
def test_a_zone_that_is_not_one_is_left_out(outputs, offset):
    for output in map(read, outputs(dicom(COLOUR, TimezoneOffsetFromUTC=offset)).values()):
        assert "TimezoneOffsetFromUTC" not in output


@pytest.mark.parametrize(("score", "flag"), [(0.7, "flagged"), (0.1, "not-flagged")])
def test_the_report_says_what_the_result_says(outputs, result, score, flag):
    malignancy = Malignancy(score, 0.2, score > 0.2)
    report = read(outputs(dicom(COLOUR), malignancy=malignancy, sentence="It is drawn.")["sr.dcm"])
    assert (report.ContentTemplateSequence[0].TemplateIdentifier, report.VerificationFlag) == ("1500", "UNVERIFIED")
    said = content_of(report)
    assert (said["flag"], said["flag.score"], said["flag.threshold"]) == (flag, score, 0.2)
    assert (said["diagnosis"], said["sentence"]) == (result.diagnosis.code, "It is drawn.")
    assert {code: said[f"score.{code}"] for code in result.probabilities} == result.probabilities
    for number, step in enumerate(result.path, 1):
        assert (said[f"step.{number}"], said[f"step.{number}.score"]) == (step.code, step.probability)
    assert said["warning"] == "too_small: It has 60×40 pixels."
    assert (said["Algorithm Name"], said["Algorithm Version"]) == ("xcad dermoscopy", result.model.version)
    assert "2.25.3" in said.values()
    assert RESEARCH_NOTICE in said["notice"]


def test_a_model_with_no_flag_or_sentence_reports_none(outputs):
    said = content_of(read(outputs(dicom(COLOUR), malignancy=None, sentence=None, findings=None)["sr.dcm"]))
    assert "diagnosis" in said
    assert not {"flag", "flag.score", "sentence", "finding"} & set(said)


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 100", "Müller^Tëst"),
        ("ISO_IR 144", "Тест^Имя"),
        (["", "ISO 2022 IR 87"], "Shiken^Yo=試験^用"),
        ("ISO_IR 192", "试验^用"),
    ],
)
def test_names_in_any_character_set_are_carried_over(outputs, character_set, name):
    nested = [item(PatientID="9", IssuerOfPatientID=name, TypeOfPatientID="TEXT")]
    text = {"PatientName": name, "StudyDescription": name, "OtherPatientIDsSequence": nested}
    for output in map(read, outputs(dicom(COLOUR, SpecificCharacterSet=character_set, **text)).values()):
        assert output.PatientName == output.StudyDescription == name
        assert output.OtherPatientIDsSequence[0].IssuerOfPatientID == name


@pytest.mark.parametrize(
    ("declared", "stored"),
    [("ISO_IR 192", b"\xd6111"), ("", "Ö11".encode()), ("ISO_IR 6", "Ö11".encode()), ("", "Тест".encode("cp1251"))],
)
def test_an_id_that_is_not_in_its_character_set_is_not_changed_quietly(outputs, declared, stored):
    warnings.simplefilter("ignore")  # as the commands do
    source = dicom(COLOUR, SpecificCharacterSet=declared, PatientID="????").replace(b"????", stored)
    with pytest.raises(xcad.XcadError, match="PatientID is not in its SpecificCharacterSet"):
        outputs(source)


def test_odd_values_are_mended_and_identity_is_left_alone(outputs):
    for output in map(read, outputs(dicom(COLOUR, **ODD)).values()):
        assert (output.PatientID, output.PatientName) == ('"17"', "Anonymous")
        assert (output.StudyDate, output.StudyTime) == ("20240229", "101500")
        assert (output.PatientBirthDate, output.PatientSex) == ("", "")


def test_a_date_or_time_that_cannot_be_is_left_empty_and_every_physician_is_kept(outputs):
    physicians = {"NameOfPhysiciansReadingStudy": "Test^Reader", "ConsultingPhysicianName": "Test^Consultant"}
    for output in map(read, outputs(dicom(COLOUR, StudyDate="20240231", StudyTime="1000-1100", **physicians)).values()):
        assert (output.StudyDate, output.StudyTime) == ("", "")
        assert {keyword: output.get(keyword) for keyword in physicians} == physicians


def test_a_study_uid_with_a_leading_zero_stays_the_same_study(outputs):
    with pytest.warns(UserWarning, match="VR UI"):
        files = outputs(dicom(COLOUR, StudyInstanceUID="2.25.01"))
        assert [read(content).StudyInstanceUID for content in files.values()] == ["2.25.01"] * 2


@pytest.mark.parametrize("keyword", ["StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID"])
@pytest.mark.parametrize("value", [None, "", "redacted"])
def test_a_missing_attribute_is_named(outputs, keyword, value):
    with pytest.raises(xcad.XcadError, match=keyword) as raised:
        outputs(dicom(COLOUR, **{keyword: value}))
    assert raised.value.code == "missing_attribute"


def test_only_a_diagnosed_dicom_image_has_dicom_results(outputs):
    with pytest.raises(xcad.XcadError, match="DICOM source"):
        outputs(b"another format")
    with pytest.raises(xcad.XcadError, match="no diagnosis"):
        outputs(dicom(COLOUR), status="unsuitable")
    with pytest.raises(xcad.XcadError, match="SOPClassUID"):
        outputs(dicom(COLOUR, SOPClassUID="2.25.9"))


@pytest.mark.parametrize("rewritten", ["Manufacturer", "SeriesDescription"])
def test_an_output_that_comes_back_is_never_diagnosed(outputs, diagnoser, rewritten):
    for output in map(read, outputs(dicom(COLOUR)).values()):
        setattr(output, rewritten, "anonymised")
        output.save_as(content := io.BytesIO())
        with pytest.raises(xcad.ImageError) as raised:
            diagnoser.diagnose(content.getvalue(), force=True)
        assert raised.value.code == "own_output"


@pytest.mark.parametrize(
    ("source", "changes"),
    [
        (dicom(COLOUR, SpecificCharacterSet="ISO_IR 100", **PATIENT | {"PatientName": "Müller^Tëst"}, **STUDY), {}),
        (dicom(COLOUR, syntax=uid.ImplicitVRLittleEndian, **ODD), {}),
        (
            dicom(GREY, "MONOCHROME2", SOPClassUID=uid.DigitalMammographyXRayImageStorageForPresentation),
            {"malignancy": None, "sentence": None, "findings": (), "warnings": ()},
        ),
    ],
    ids=["ordinary", "odd", "bare mammogram"],
)
def test_independent_validators_accept_the_outputs(outputs, check, source, changes):
    check(outputs(source, **changes))


def test_independent_validators_accept_the_outputs_for_real_files(outputs, check, real_data, capfd):
    sources = sorted((real_data / "formats" / "dicom-dermoscopy").glob("*"))
    if not sources:
        pytest.skip("needs formats/dicom-dermoscopy, SIIM-ISIC 2020 files")
    for source in sources:
        files = outputs(source.read_bytes())
        check(files)
        assert [read(content).PatientID for content in files.values()] == [f'"{source.stem}"'] * 2
    assert capfd.readouterr() == ("", "")
