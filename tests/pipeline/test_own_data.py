"""A user's own images, from the page that describes them."""

import json
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch
from drawn_data import COLOURS, write_recipe
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from xcad.bundle import Bundle
from xcad.drawing import draw_lesion
from xcad.errors import DataError
from xcad.lexicon import Lexicon
from xcad.taxonomy import Taxonomy
from xcad_benchmarks.splits import held_out
from xcad_training.datasets import load_samples, without_fold
from xcad_training.findings import UNKNOWN, label_findings
from xcad_training.fine_tuning import inherit
from xcad_training.images import leaf_labels
from xcad_training.model import Model
from xcad_training.recipe import parse_recipe
from xcad_training.recipe_files import load_recipe
from xcad_training.samples import Sample
from xcad_training.train import train

PAGE = (Path(__file__).parents[2] / "docs" / "own-data.md").read_text(encoding="utf-8")
CLASSES = {"melanoma": "mel", "nevus": "nv", "other": "vasc"}
TAXONOMY = [{"code": name.upper(), "name": name} for name in CLASSES]


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    data = tmp_path_factory.mktemp("own") / "data"
    (data / "clinic" / "photos").mkdir(parents=True)
    rows = block("csv").splitlines()
    rows += [f"photos/{n:04}.jpg,{list(CLASSES)[n // 2 % 3]},P{n // 2 + 10}" for n in range(4, 40)]
    for number, row in enumerate(rows[1:]):
        image, label, _ = row.split(",")
        Image.fromarray(draw_lesion(number, (128, 96), COLOURS[CLASSES[label]])[0]).save(data / "clinic" / image)
    (data / "clinic" / "labels.csv").write_text("\n".join(rows) + "\n")
    return data


@pytest.fixture
def copy(clinic, tmp_path):
    return shutil.copytree(clinic, tmp_path / "data")


def rewrite(data, change):
    path = data / "clinic" / "labels.csv"
    path.write_bytes(change(path.read_text()).encode())


def listed(data):
    return [(sample.image.name, sample.label, sample.lesion, sample.split) for sample in load_samples(data, ["clinic"])]


def test_the_page_runs(command, copy, tmp_path, bundle):
    short = block("yaml").replace("rounds: 5", "rounds: 1").replace("round: 100", "round: 3").replace("h: 32", "h: 8")
    (tmp_path / "clinic.yaml").write_text(short)
    for wanted in ("train", "val"):
        name = max(name for name, *_, split in listed(copy) if split == wanted and name.startswith("0"))
        (copy / "clinic" / "photos" / name).rename(copy / "clinic" / "photos" / f"ISIC_000{name}")
        rewrite(copy, lambda text, name=name: text.replace(name, f"ISIC_000{name}"))
    trained, exported, scored, diagnosed = (
        command(*shlex.split(line), cwd=tmp_path) for line in block("sh").splitlines()
    )
    counts = Counter(split for *_, split in listed(copy))
    assert "Images in clinic: {train} train, {val} val, {test} test".format(**counts) in trained.stderr
    melanomas = sum((label, split) == ("MELANOMA", "val") for _, label, _, split in listed(copy))
    for done in (trained, exported):
        assert f"images: {melanomas}. Expect it to flag about {melanomas / (melanomas + 1):.0%}" in done.stderr
        assert f"only {counts['val']} validation images" in done.stderr
        assert f"1 validation images, such as photos/ISIC_000{name}, are named as" in done.stderr
    assert "as malignant: MEL\n" in trained.stderr
    assert "CC BY-NC" in trained.stderr and "clinic test" in scored.stdout and "melanocytic" in diagnosed.stdout

    tuned = Bundle(tmp_path / "bundles" / "clinic")
    assert tuned.manifest["parent"]["sha256"] == bundle.sha256 and tuned.threshold != bundle.threshold
    assert [entry["name"] for entry in tuned.manifest["training_data"]] == ["ham10000", "isic2017", "clinic"]
    stems = (Model.from_bundle(each).diagnosis.encoder.backbone.conv1.weight for each in (bundle, tuned))
    assert 0 < torch.sub(*stems).abs().max() < 0.01
    image, out = copy / "clinic" / "photos" / "0001.jpg", tmp_path / "out"
    result = json.loads(
        command("xcad-infer", image, "--model", tuned.folder, "--json", "--out", out, "--views", 2).stdout
    )
    assert (result["sentence"], result["findings"], list(result["probabilities"])) == (None, [], ["MEL", "NV", "OTHER"])
    assert result["views"] == 2 and "2 views" in (out / "0001.jpg.xcad.html").read_text(encoding="utf-8")
    command("xcad-doctor", "--model", tuned.folder)

    with pytest.raises(DataError, match="was trained on"):
        held_out(tuned, copy, "clinic/labels.csv", "test")
    assert len(held_out(bundle, copy, "clinic/labels.csv", "test")) == 39
    assert (
        "clinic test"
        in command("xcad-bench", "accuracy", "--data", copy, "--model", tuned.folder, "--data-set", "clinic/").stdout
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeffOur lesions;;\r\n\r\n" + text.replace(",", ";").replace("\n", "\r\n;;\r\n"),
        lambda text: text.replace("image,label,patient", "File Name,Diagnosis,Patient ID").swapcase(),
        lambda text: text.replace("photos/", "photos\\"),
        lambda text: (
            'Lesions of 1" or less\n"A title\n' + text.replace("image,label,patient", 'image,label,"Patient\nID"')
        ),
        lambda text: text.replace("patient", 'patient,"Notes\n(free text)",Comment,Comment').replace(
            "P01", "P01,a,b,c"
        ),
        lambda text: text.replace("patient", 'patient,"notes'),
        lambda text: text.replace("patient", "patient,notes").replace("P01", 'P01,"a nevus, once\n0002.jpg, a, b, c"'),
        lambda text: text.replace("photos/", "").replace(".jpg", ""),
        lambda text: "\n".join([text.splitlines()[0], *reversed(text.splitlines()[1:])]),
    ],
)
def test_a_csv_as_people_save_it(clinic, copy, change):
    rewrite(copy, change)
    assert listed(copy) == listed(clinic)


def test_a_folder_for_each_class_is_split_as_the_csv_is(clinic, tmp_path):
    for sample in load_samples(clinic, ["clinic"]):
        (folder := tmp_path / "clinic" / sample.label.lower() / sample.lesion).mkdir(parents=True, exist_ok=True)
        shutil.copy(sample.image, folder)
        for clutter in ("Thumbs.db", f"{sample.image.name}.xcad.png"):
            (folder / clutter).touch()
    assert sorted(listed(tmp_path)) == listed(clinic)
    assert len({(label, split) for _, label, _, split in listed(clinic)}) == 9


def test_another_decoder_starts_from_the_parent_s_backbone_and_another_backbone_is_refused(bundle, caplog):
    parent = Model.from_bundle(bundle)

    def child(**changes):
        recipe = parent.recipe.model_dump()
        recipe["diagnosis"]["network"] |= changes
        model = Model(parse_recipe(recipe, "the test"))
        inherit(model, bundle)
        return model.diagnosis

    assert torch.equal(child().decoder.w_o.weight, parent.diagnosis.decoder.w_o.weight)
    assert "learnt anew" not in caplog.text
    assert torch.equal(child(depth=8).encoder.backbone.conv1.weight, parent.diagnosis.encoder.backbone.conv1.weight)
    assert "learnt anew" in caplog.text
    assert torch.equal(child(hidden=8).encoder.fine[0].weight, parent.diagnosis.encoder.fine[0].weight)
    with pytest.raises(DataError, match="leave `network` out"):
        child(encoder="test_resnet")


def noted(text, row, note):
    _, *rows = text.splitlines()
    rows[row] += f",{note}"
    return "\n".join(["image,label,patient,notes", *rows])


def with_splits(text):
    header, *rows = text.splitlines()
    return "\n".join([f"{header},split", *(f"{row},{'test' if '0003' in row else 'train'}" for row in rows)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_splits, "patient P02 is in both train .* and test"),
        (lambda text: text.replace("0002.jpg,nevus", "0002.jpg,naevus"), "0002.jpg is labelled NAEVUS"),
        (lambda text: text.replace("0002", "0099"), "lists photos/0099.jpg, which is not one file"),
        (lambda text: text.replace("/000", "/900"), "9001.jpg, which .* 8 more, such as photos/9002.jpg, photos/9003"),
        (lambda text: text.replace("patient", "patient,Path"), "two columns for image, 'image' and 'Path'"),
        (lambda text: text.replace("patient", "patient,split,Split"), "two columns for split"),
        (lambda text: noted(text, 0, '"atypical'), 'stray " in the row of photos/0001.jpg hides .* photos/0002.jpg'),
        (lambda text: noted(text, 37, '"atypical'), 'stray " in the row of photos/0038.jpg hides .* photos/0039.jpg'),
        (lambda text: noted(noted(text, 4, '"'), 5, '"'), 'stray " in the row of photos/0005.jpg hides .*0006.jpg'),
        (lambda text: text.replace("patient", "age"), "no patient or lesion"),
        (lambda text: text + "photos/0001.jpg,nevus,P01\n", "two different rows"),
        (lambda text: re.sub(r"melanoma,P\d+", "melanoma,P01", text), "val split has no image of MELANOMA"),
    ],
)
def test_a_fault_is_named_before_training_starts(copy, tmp_path, change, message):
    rewrite(copy, change)
    recipe = load_recipe(write_recipe(tmp_path / "recipe.yaml", data_sets=["clinic"], taxonomy=TAXONOMY))
    with pytest.raises(DataError, match=message):
        train(recipe, copy, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_damaged_test_image_is_named_before_training_starts(copy, tmp_path):
    image = next(sample.image for sample in load_samples(copy, ["clinic"]) if sample.split == "test")
    image.write_bytes(image.read_bytes()[:900])
    recipe = load_recipe(write_recipe(tmp_path / "recipe.yaml", data_sets=["clinic"], taxonomy=TAXONOMY))
    with pytest.raises(DataError, match=image.name):
        train(recipe, copy, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_numbers_and_labels_in_a_cell_are_not_taken_for_hidden_rows(tmp_path):
    for name in ("0.png", "1.png", "2.png", "3.png", "mel.csv"):
        (tmp_path / name).write_text(name)
    (tmp_path / "some.csv").write_text('image,label,patient,notes\n2.png,1,A,"0, 1, 2, 3"\n3.png,mel,B,')
    assert [sample.name for sample in load_samples(tmp_path, ["some.csv"])] == ["2.png", "3.png"]


def test_a_sign_tells_two_findings_apart():
    values = {"1": ["growth"], "-1": ["shrinkage"], "ER": ["a"], "ER-": ["b"]}
    lexicon = Lexicon({"templates": [], "wordings": {}, "diagnoses": {}, "attributes": {"size": values}})
    samples = [Sample("", "", "", "", "", Path(), findings=(("size", value),)) for value in ("1", "-1", "er", "er-")]
    assert list(label_findings(samples, lexicon).values()) == [[0], [1], [2], [3]]


def test_a_label_matches_its_name_after_it_was_put_in_capitals(copy):
    name = "s\u0131radan ben"  # Turkish, with a dotless i
    rewrite(copy, lambda text: text.replace("nevus", name))
    tree = [TAXONOMY[0], {"code": "NV", "name": name}, TAXONOMY[2]]
    assert set(leaf_labels(load_samples(copy, ["clinic"]), Taxonomy(tree))) == {0, 1, 2}


def test_a_label_that_names_two_leaves_is_refused(clinic):
    tree = [*TAXONOMY[:2], {"code": "A", "name": "other"}, {"code": "B", "name": "Other"}]
    with pytest.raises(DataError, match="labelled OTHER, which could be A or B"):
        leaf_labels(load_samples(clinic, ["clinic"]), Taxonomy(tree))


def test_columns_that_may_have_been_meant_for_the_split_are_named(copy, caplog):
    load_samples(copy, ["clinic"])
    assert not caplog.text
    rewrite(copy, lambda text: re.sub(r"(P\d+)", r"\1,\1,Train", text).replace("patient", "Patient No,lesion,set"))
    load_samples(copy, ["clinic"])
    assert "If one of patient_no, set names the patient" in caplog.text and "To use the column set" in caplog.text


def test_a_linked_folder_is_reported(clinic, tmp_path, caplog):
    shutil.copytree(clinic / "clinic" / "photos", tmp_path / "clinic" / "nevus" / "P1")
    (tmp_path / "clinic" / "nevus" / "P2").symlink_to(clinic / "clinic" / "photos")
    assert {sample.lesion for sample in load_samples(tmp_path, ["clinic"])} == {"P1"}
    assert "P2 is a link to a folder" in caplog.text


def test_scoring_needs_no_patients_and_warns_of_public_images(bundle, copy, caplog):
    rewrite(copy, lambda text: text.replace("patient", "age"))
    assert len(held_out(bundle, copy, "clinic", "test")) == 39 and not caplog.text
    (copy / "clinic" / "photos" / "0001.jpg").rename(copy / "clinic" / "photos" / "ISIC_0000001.jpg")
    rewrite(copy, lambda text: text.replace("/0001", "/ISIC_0000001"))
    held_out(bundle, copy, "clinic", "test")
    assert "such as photos/ISIC_0000001.jpg" in caplog.text


def test_scoring_counts_identical_files_once_and_needs_no_patients_for_one_split(bundle, tmp_path, lesion_file, caplog):
    shutil.copy(lesion_file, tmp_path / "again.jpg")
    (tmp_path / "a.csv").write_text("image,label,split\nlesion.jpg,NV,test\nagain.jpg,NV,Testing\n")
    assert len(held_out(bundle, tmp_path, "a.csv", "test")) == 1 and "are copies of others" in caplog.text
    for other, message in (("val", "has no patient"), ("tset", "got 'tset'"), ("", "has no split")):
        (tmp_path / "a.csv").write_text(f"image,label,split\nlesion.jpg,NV,test\nagain.jpg,NV,{other}\n")
        with pytest.raises(DataError, match=message):
            held_out(bundle, tmp_path, "a.csv", "test")


def test_a_chart_replaces_an_earlier_chart_and_none_of_the_data(command, copy):
    call = "xcad-bench", "accuracy", "--data", copy, "--data-set", "clinic", "--limit", 2, "--chart"
    rewrite(copy, lambda text: text.replace(",other,", ",BKL,"))
    for path in (copy / "clinic" / "labels.csv", copy / "clinic" / "photos" / "0039.jpg"):
        before = path.read_bytes()
        assert "would replace" in command(*call, path, status=2).stderr and path.read_bytes() == before
    for _ in range(2):
        command(*call, copy / "roc.png")


def test_a_file_in_no_class_s_folder_is_reported(clinic, tmp_path, caplog):
    shutil.copytree(clinic / "clinic" / "photos", tmp_path / "clinic" / "nevus" / "P1")
    (tmp_path / "clinic" / "nevus" / "P1" / "0001.jpg").rename(tmp_path / "clinic" / "stray.jpg")
    assert len(load_samples(tmp_path, ["clinic"])) == 38 and "stray.jpg, are in no class's folder" in caplog.text


def test_a_copy_under_another_patient_is_a_leak(copy):
    nevi = [sample for sample in load_samples(copy, ["clinic"]) if sample.label == "NEVUS"]
    shutil.copy(*(next(sample.image for sample in nevi if sample.split == split) for split in ("train", "test")))
    with pytest.raises(DataError, match="the same picture is in both"):
        load_samples(copy, ["clinic"])


def test_columns_label_the_findings(copy):
    lexicon = Lexicon(load_recipe("dermoscopy").lexicon.model_dump())
    rewrite(copy, lambda text: text.replace("patient", "patient,Border").replace("P01", "P01,Ill defined"))
    [labels] = label_findings(load_samples(copy, ["clinic"]), lexicon).values()
    assert labels[:3] == [UNKNOWN, 1, UNKNOWN]
    rewrite(copy, lambda text: text.replace("Ill defined", "fuzzy"))
    with pytest.raises(DataError, match="has the border 'fuzzy'"):
        label_findings(load_samples(copy, ["clinic"]), lexicon)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=60), st.integers(2, 5))
def test_each_lesion_is_left_out_of_exactly_one_fold_whole(lesions, folds):
    samples = [Sample("", str(i), "AB"[lesion % 2], str(lesion), "train", Path()) for i, lesion in enumerate(lesions)]
    kept = [without_fold(samples, fold, folds) for fold in range(folds)]
    assert all(sum(sample in each for each in kept) == folds - 1 for sample in samples)
    assert all({s.lesion for s in each}.isdisjoint(s.lesion for s in samples if s not in each) for each in kept)
