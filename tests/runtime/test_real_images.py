import pytest

import xcad


def test_size_does_not_change_the_scores(diagnoser, real_data):
    originals = sorted((real_data / "ham10000" / "originals").glob("*.jpg"))
    if not originals:
        pytest.skip("needs ham10000/originals, full-size copies of some images")
    for path in originals:
        small = diagnoser.diagnose(real_data / "ham10000" / "images" / path.name)
        assert diagnoser.diagnose(path).probabilities == pytest.approx(small.probabilities, abs=0.15)


def test_a_reduced_decode_gives_the_full_decode_s_diagnosis(diagnoser, real_data):
    files = sorted((real_data / "formats" / "dicom-dermoscopy").glob("*"))
    if not files:
        pytest.skip("needs formats/dicom-dermoscopy, SIIM-ISIC 2020 files")
    for path in files:
        content = path.read_bytes()
        jpeg = content[content.index(b"\xff\xd8\xff") :]
        reduced, full = diagnoser.diagnose(jpeg), diagnoser.diagnose(xcad.load_image(jpeg), channels="rgb")
        assert (reduced.diagnosis.code, reduced.malignancy.flagged) == (full.diagnosis.code, full.malignancy.flagged)
