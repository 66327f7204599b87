import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xcad
from xcad.bundle import FORMAT, Bundle


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle.folder, tmp_path / "Modèle 病変")


def test_a_copy_opens_by_its_folder(copy, diagnoser, lesion):
    with xcad.Diagnoser(copy, "cpu") as opened:
        assert opened.diagnose(lesion, channels="rgb") == diagnoser.diagnose(lesion, channels="rgb")


def test_an_unknown_model_lists_the_shipped_ones():
    with pytest.raises(xcad.BundleError, match=r"shipped model \(breast-mass, dermoscopy"):
        xcad.Diagnoser("dermatology")


@pytest.mark.parametrize(
    ("name", "views"),
    [("encoder.int8.onnx", 1), ("decoders.safetensors", 1), ("decoders.int8.onnx", 1), ("sentence_step.int8.onnx", 2)],
)
def test_a_changed_or_missing_file_is_named(copy, name, views):
    content = bytearray((copy / name).read_bytes())
    content[-100] ^= 1
    (copy / name).write_bytes(content)
    with pytest.raises(xcad.BundleError, match=f"{name} is damaged"):
        xcad.Diagnoser(copy, "cpu", views=views)
    (copy / name).unlink()
    with pytest.raises(xcad.BundleError, match=f"{name} can't be read"):
        xcad.Diagnoser(copy, "cpu", views=views)


@pytest.mark.parametrize(
    ("change", "message"), [({"format": FORMAT + 1}, "Upgrade xcad"), ({"thresholds": {"malignancy": 0.9}}, "edited")]
)
def test_a_newer_or_edited_manifest_is_refused(copy, bundle, change, message):
    (copy / "manifest.json").write_text(json.dumps(bundle.manifest | change))
    with pytest.raises(xcad.BundleError, match=message):
        Bundle(copy)


@given(share=st.floats(0, 0.999), value=st.integers(0, 255), cut=st.booleans())
def test_a_corrupt_manifest_never_opens_as_another_model(copy, bundle, share, value, cut):
    content = bytearray((bundle.folder / "manifest.json").read_bytes())
    position = int(share * len(content))
    content[position] = value
    (copy / "manifest.json").write_bytes(content[:position] if cut else content)
    try:
        assert Bundle(copy).manifest == bundle.manifest
    except xcad.BundleError as error:
        assert "manifest.json" in str(error)


@settings(max_examples=12)
@given(data=st.data(), share=st.floats(0, 0.999), cut=st.booleans())
def test_any_cut_or_corrupt_file_is_refused_by_name(copy, bundle, data, share, cut):
    name = data.draw(st.sampled_from(sorted(bundle.manifest["files"])))
    content = bytearray((bundle.folder / name).read_bytes())
    position = int(share * len(content))
    content[position] ^= 0x40
    (copy / name).write_bytes(content[:position] if cut else content)
    try:
        with pytest.raises(xcad.BundleError, match=f"{name} is damaged"):
            Bundle(copy).file(name)
    finally:
        shutil.copy(bundle.folder / name, copy)


def test_the_shipped_model_keeps_its_budget_and_states_its_limits(bundle):
    assert sum(path.stat().st_size for path in bundle.folder.iterdir()) <= 40 * 2**20
    assert "seven diagnoses only" in bundle.manifest["intended_use"]
    assert [entry["licence"].split(";")[0] for entry in bundle.manifest["training_data"]] == ["CC BY-NC 4.0", "CC0"]
    assert sum(path.stat().st_size for path in Bundle("breast-mass").folder.iterdir()) <= 12 * 2**20
