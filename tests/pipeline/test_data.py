"""Recipes, label files and measured findings."""

import shutil

import cv2
import numpy as np
import pytest
import yaml
from drawn_data import write_recipe

from xcad.bundle import Bundle
from xcad.errors import DataError
from xcad_training.datasets import load_samples
from xcad_training.measurements import measure
from xcad_training.recipe import parse_recipe
from xcad_training.recipe_files import load_recipe
from xcad_training.train import train

SKIN, BROWN, BLACK = (215, 190, 180), (175, 125, 85), (45, 30, 25)


@pytest.fixture
def copy(data, tmp_path):
    return shutil.copytree(data, tmp_path / "data")


def rewrite(path, change):
    path.write_bytes(change(path.read_text()).encode())


def labels_in(folder):
    return [(sample.name, sample.label, sample.split) for sample in load_samples(folder, ["ham10000"])]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "My labels,,\n\n" + text.replace("\n", "\n,,\n"),
        lambda text: text.replace("image_id", "Image ID").swapcase(),
    ],
)
def test_label_files_as_spreadsheets_save_them(data, copy, change):
    for path in copy.rglob("*.csv"):
        rewrite(path, change)
    assert labels_in(copy) == labels_in(data)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("HAM10000_metadata.csv", "L9,", "L0,", r"lesion or patient L0 is in both train \(DRAWN_000\) and test"),
        ("HAM10000_metadata.csv", "DRAWN_001,mel", "DRAWN_001,", "line 3: no value for dx"),
        ("HAM10000_metadata.csv", "DRAWN_001,mel", "DRAWN_000,nv", "two different rows for DRAWN_000"),
        ("HAM10000_metadata.csv", "dx", "label", "no header with the columns"),
        ("splits.csv", "L1,train", "L1,trian", "expected DRAWN_001 to be in one of"),
    ],
)
def test_a_fault_in_the_labels_is_named(copy, file, old, new, message):
    rewrite(copy / "ham10000" / file, lambda text: text.replace(old, new))
    with pytest.raises(DataError, match=message):
        labels_in(copy)


def test_images_and_outlines_may_be_in_linked_subfolders(data, copy, tmp_path):
    for name in ("images", "masks"):
        moved = (copy / "ham10000" / name).rename(tmp_path / name)
        (copy / "ham10000" / name).mkdir()
        (copy / "ham10000" / name / "part_1").symlink_to(moved)
    assert labels_in(copy) == labels_in(data) and all(sample.outline for sample in load_samples(copy, ["ham10000"]))


def test_a_missing_image_is_named(copy):
    (copy / "ham10000" / "images" / "DRAWN_005.jpg").unlink()
    with pytest.raises(DataError, match="no image named DRAWN_005"):
        labels_in(copy)


def test_isic2017_labels_and_its_copies_of_test_images(tmp_path):
    folder = tmp_path / "isic2017"
    (folder / "images").mkdir(parents=True)
    parts = {"Training": "A,1.0,0.0\nISIC_0012175,0.0,0.0", "Validation": "B,0.0,1.0", "Test_v2": "C,0,0"}
    for part, rows in parts.items():
        (folder / f"ISIC-2017_{part}_Part3_GroundTruth.csv").write_text(
            f"image_id,melanoma,seborrheic_keratosis\n{rows}"
        )
    for name in "ABC":
        (folder / "images" / f"{name}.JPG").touch()
    samples = load_samples(tmp_path, ["isic2017"])
    assert [(s.name, s.label, s.split) for s in samples] == [
        ("A", "MEL", "train"),
        ("B", "BKL", "val"),
        ("C", "NV", "test"),
    ]


def test_cbis_ddsm_labels_and_compound_findings(tmp_path):
    folder = tmp_path / "cbis-ddsm"
    (folder / "images").mkdir(parents=True)
    header = "patient_id,mass shape,mass margins,pathology,cropped image file path\n"
    parts = {
        "train": 'P_1,LOBULATED-IRREGULAR,OBSCURED-ILL_DEFINED,MALIGNANT,"Mass_A/1/0.dcm\n"\n',
        "test": "P_2,LYMPH_NODE,,BENIGN_WITHOUT_CALLBACK,Mass_B/1/0.dcm\n",
    }
    for (part, row), name in zip(parts.items(), "AB", strict=True):
        (folder / f"mass_case_description_{part}_set.csv").write_text(header + row)
        (folder / "images" / f"Mass_{name}.png").touch()
    first, second = load_samples(tmp_path, ["cbis-ddsm"])
    assert (first.label, dict(first.findings)) == ("MALIGNANT", {"shape": "irregular", "margin": "ill-defined"})
    assert (second.label, second.split, second.findings) == ("BENIGN", "test", ())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "Upgrade xcad"),
        ({"size": 100}, "size: .* multiple of 32"),
        ({"sise": 64}, "sise: Extra inputs"),
        ({"diagnosis": {"network": {"encoder": "vgg16"}, "distillation": {}}}, "1 to 8 teachers and bundles.* got 0"),
        ({"diagnosis": {"network": {"encoder": "vgg16"}, "augmentation": {"area": [1, 0.5]}}}, "smaller area first"),
        ({"taxonomy": "absent.yaml"}, "nor one of the shipped taxonomies: .*isic2018-t3"),
    ],
)
def test_a_fault_in_a_recipe_is_named(tmp_path, change, message):
    with pytest.raises(DataError, match=message):
        load_recipe(write_recipe(tmp_path / "recipe.yaml", **change))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: [", "not valid YAML"),
        ("a sentence", "not a recipe"),
        ("size: 64\nsize: 128", "line 2: size is set twice"),
        ("a: &a [x, x]\nb: &b [*a, *a]", "aliases"),
    ],
)
def test_a_file_that_is_no_recipe_is_refused(tmp_path, text, message):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(DataError, match=message):
        load_recipe(tmp_path / "recipe.yaml")


def test_names_in_a_recipe_stay_as_they_were_typed(tmp_path):
    (tmp_path / "recipe.yaml").write_text(
        "format: 1\nname: 2026-01-02\nversion: 1.10\nintended_use: Tests.\nparent: dermoscopy\ndata_sets: [clinic]\n"
        "taxonomy: [{code: YES, name: yes, malignant: yes}, {code: 010, name: no}]\n"
        "lexicon: {templates: [], diagnoses: {}, attributes: {ulcer: {yes: [an ulcer], no: [no ulcer]}}}\n"
    )
    recipe = load_recipe(tmp_path / "recipe.yaml")
    assert (recipe.name, recipe.version, list(recipe.lexicon.attributes["ulcer"])) == (
        "2026-01-02",
        "1.10",
        ["yes", "no"],
    )
    assert [(node.code, node.name, node.malignant) for node in recipe.taxonomy] == [
        ("YES", "yes", True),
        ("010", "no", False),
    ]


def test_the_parent_s_options_that_a_section_drops_are_named_as_they_can_be_pasted(bundle, tmp_path, caplog):
    def augmentation(given):
        path = write_recipe(tmp_path / "recipe.yaml", parent="dermoscopy", diagnosis={"augmentation": given})
        return load_recipe(path).diagnosis.augmentation

    its = parse_recipe(bundle.manifest["recipe"], "the parent").diagnosis.augmentation
    assert augmentation({"rotation": its.rotation}).artefacts == 0
    [warning] = caplog.messages
    assert augmentation({"rotation": its.rotation} | yaml.safe_load(warning[warning.index("{") :])) == its
    assert caplog.messages == [warning]


@pytest.mark.parametrize(
    ("network", "frozen", "message"),
    [({"channel_reduction": 512}, [], "at most depth"), ({}, ["layer_1"], "can't freeze 'layer_1'")],
)
def test_a_fault_in_the_student_is_named_before_its_teacher_trains(data, tmp_path, network, frozen, message):
    stage = {"network": {"encoder": "test_resnet"} | network, "frozen": frozen, "pretrained": False}
    path = write_recipe(
        tmp_path / "r.yaml", lexicon=None, diagnosis=stage | {"distillation": {"teachers": [{"model": str(tmp_path)}]}}
    )
    with pytest.raises(DataError, match=message):
        train(load_recipe(path), data, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("name", "recipe"), [("dermoscopy", "dermoscopy-merged"), ("breast-mass", "breast-mass")])
def test_a_shipped_model_was_trained_by_its_shipped_recipe(name, recipe, tmp_path, monkeypatch):
    bundle = Bundle(name)
    for earlier in ("averaged", "matched"):  # where the last stage looks for its parent and teachers
        shutil.copytree(bundle.folder, tmp_path / "bundles" / earlier)
    monkeypatch.chdir(tmp_path)
    shipped, trained = load_recipe(recipe), parse_recipe(bundle.manifest["recipe"], name)
    paths = {"parent": True, "diagnosis": {"distillation": {"bundles"}}}  # a bundle records names in their place
    assert shipped.model_dump(exclude=paths) == trained.model_dump(exclude=paths)
    assert (shipped.parent is None) == (trained.parent is None)
    assert len(shipped.teaching_bundles) == len(trained.teaching_bundles)


def test_the_other_recipe_for_a_gpu_keeps_the_shipped_network_and_justifier(bundle, tmp_path, monkeypatch):
    shutil.copytree(bundle.folder, tmp_path / "bundles" / "taught")
    monkeypatch.chdir(tmp_path)
    distilled, shipped = load_recipe("dermoscopy-distilled"), parse_recipe(bundle.manifest["recipe"], "shipped")
    assert (distilled.diagnosis.network, distilled.justifier) == (shipped.diagnosis.network, shipped.justifier)


def drawn(colour=BROWN, patch=None, blur=0, cast=(1, 1, 1), radius=70):
    image, outline = np.full((225, 300, 3), SKIN, np.uint8), np.zeros((225, 300, 3), np.uint8)
    cv2.ellipse(image, (150, 112), (radius + 15, radius), 0, 0, 360, colour, -1)
    cv2.ellipse(outline, (150, 112), (radius + 15, radius), 0, 0, 360, (255,) * 3, -1)
    if patch:
        cv2.ellipse(image, (150, 112), (radius + 15, radius), 0, 0, 90, patch, -1)
    image = cv2.GaussianBlur(image, (0, 0), blur) if blur else image
    return (image * cast).astype(np.uint8), outline


@pytest.mark.parametrize(
    ("options", "changed"),
    [
        ({}, {}),
        ({"cast": (1.1, 0.75, 0.8)}, {}),
        ({"blur": 18}, {"border": "ill-defined"}),
        ({"patch": BLACK}, {"symmetry": "asymmetric", "colours": "variegated"}),
        ({"colour": BLACK}, {"main colour": "dark brown or black"}),
        ({"colour": (205, 90, 120)}, {"main colour": "pink or red"}),
        ({"colour": (110, 115, 135)}, {"main colour": "grey or blue"}),
    ],
)
def test_findings_are_measured_inside_the_outline(options, changed):
    plain = {"symmetry": "symmetric", "border": "sharp", "main colour": "light brown", "colours": "uniform"}
    assert measure(*drawn(**options), None).findings == plain | changed


def test_a_lesion_that_overflows_the_frame_gets_no_findings():
    assert measure(*drawn(radius=165), None) is None
