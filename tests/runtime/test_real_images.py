import csv
import io
import os
from pathlib import Path

import cv2
import pytest
from PIL import Image

import xcad
from xcad.preprocessing import squash


def test_size_does_not_change_the_scores(diagnoser, real_data):
    originals = sorted((real_data / "ham10000" / "originals").glob("*.jpg"))
    if not originals:
        pytest.skip("needs ham10000/originals, full-size copies of some images")
    for path in originals:
        full = diagnoser.diagnose(path).probabilities
        smaller = Image.open(path).resize((400, 300), Image.Resampling.LANCZOS)
        assert diagnoser.diagnose(smaller).probabilities == pytest.approx(full, abs=0.15)
        # The training copies were also compressed again, which moves a score more than their size does.
        stored, ours = real_data / "ham10000" / "images" / path.name, io.BytesIO()
        Image.fromarray(squash(xcad.load_image(path), 224)).save(ours, "JPEG", qtables=Image.open(stored).quantization)
        expected = diagnoser.diagnose(stored).probabilities
        assert diagnoser.diagnose(ours.getvalue()).probabilities == pytest.approx(expected, abs=0.15)


def test_a_reduced_decode_gives_the_full_decode_s_diagnosis(diagnoser, real_data):
    files = sorted((real_data / "formats" / "dicom-dermoscopy").glob("*"))
    if not files:
        pytest.skip("needs formats/dicom-dermoscopy, SIIM-ISIC 2020 files")
    pytest.importorskip("pydicom")
    for path in files:
        reduced, full = diagnoser.diagnose(path), diagnoser.diagnose(xcad.load_image(path), channels="rgb")
        assert (reduced.diagnosis.code, reduced.malignancy.flagged) == (full.diagnosis.code, full.malignancy.flagged)


def expectations():
    table = Path(os.environ.get("XCAD_DATA", "")) / "formats" / "expected.csv"
    if not table.is_file():
        return []
    rows = csv.DictReader(table.read_text(encoding="utf-8").splitlines())
    return [pytest.param(row, id=row["file"]) for row in rows]


@pytest.fixture
def load(real_data):
    def load(name):
        if name.startswith(("dicom", "heic")):
            pytest.importorskip("pydicom" if name.startswith("dicom") else "pi_heif")
        return xcad.load_image(real_data / "formats" / name)

    return load


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("row", expectations())
def test_each_ordinary_file_loads_as_expected(load, row, capfd):
    if refusal := {"reportsi": "no pixel data", "SC_rgb_2frame": "2 frames"}.get(Path(row["file"]).stem):
        with pytest.raises(xcad.ImageError, match=refusal):
            load(row["file"])
        return
    loaded = load(row["file"])
    assert f"{loaded.shape[1]}x{loaded.shape[0]}" == row["size"]
    if "stretch by its range" in row["expected"]:
        assert (loaded.min(), loaded.max()) == (0, 255)
    else:
        assert cv2.mean(loaded)[:3] == pytest.approx([int(level) for level in row["mean_rgb"].split()], abs=3)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("reference", "pattern", "difference"),
    [
        ("exif/Landscape_1.jpg", "Landscape_[2-8].jpg", 5),
        ("jpeg/hopper.jpg", "../webp/hopper_orientation_6.webp", 8),
        ("png/basn0g16.png", "basi0g16.png", 0),
        ("png/basn6a08.png", "basi6a08.png", 0),
        ("dicom-colour/SC_rgb.dcm", "SC_rgb_[1r]*", 0),
        ("dicom-colour/SC_rgb.dcm", "SC_rgb_dcmtk*", 3),
        ("dicom-colour/SC_rgb.dcm", "SC_ybr*", 3),
        ("dicom-colour/color-px.dcm", "color-pl.dcm", 0),
        ("dicom-grey/MR_small.dcm", "MR_small_*", 0),
    ],
)
def test_files_of_one_picture_agree(load, real_data, reference, pattern, difference):
    expected = load(reference)
    others = list((real_data / "formats" / reference).parent.glob(pattern))
    assert others
    for other in others:
        assert cv2.absdiff(xcad.load_image(other), expected).mean() <= difference, other.name
