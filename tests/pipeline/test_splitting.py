"""A user's patients stay in their splits while the data changes."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from drawn_data import COLOURS, write_recipe
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from xcad.drawing import draw_lesion
from xcad.errors import DataError
from xcad_benchmarks.splits import held_out
from xcad_export.bundling import export_bundle
from xcad_training.datasets import load_samples
from xcad_training.model import Model
from xcad_training.recipe_files import load_recipe
from xcad_training.samples import Sample
from xcad_training.splitting import deal, known_splits, latest_splits, record_splits
from xcad_training.train import train

pytestmark = pytest.mark.filterwarnings("ignore")

TAXONOMY = [
    {"code": "CANCER", "name": "cancer", "malignant": True, "children": [{"code": "MEL", "name": "melanoma"}]},
    {"code": "NV", "name": "nevus"},
]
IMAGES = st.lists(st.tuples(st.integers(0, 40), st.sampled_from("ABC")), min_size=1, max_size=80)


def dealt(images, known):
    samples = [Sample("", "", label, str(who), "", Path(), digest=str(i)) for i, (who, label) in enumerate(images)]
    splits = deal(samples, known)
    return [replace(sample, split=splits[sample.lesion]) for sample in samples]


@given(IMAGES, IMAGES)
def test_more_images_move_no_patient(first, more):
    before = dealt(first, {})
    assert dealt(first + more, known_splits([record_splits(before)]))[: len(first)] == before


@given(IMAGES)
def test_a_record_of_the_training_images_alone_gives_the_split_that_it_came_from(images):
    before = dealt(images, {})
    assert dealt(images, known_splits([{"image_digests": record_splits(before)["image_digests"]}])) == before


def write_clinic(data, patients, split=None):
    (data / "clinic").mkdir(parents=True, exist_ok=True)
    rows = ["image,label,patient,split"]
    for number in patients:
        label = ("mel", "nv")[number % 2]
        Image.fromarray(draw_lesion(number, (96, 72), COLOURS[label])[0]).save(data / "clinic" / f"{number}.png")
        rows.append(f"{number}.png,{label},P{number},{split(number) if split else ''}")
    (data / "clinic" / "labels.csv").write_text("\n".join(rows))
    return data


def fit(folder, data, **changes):
    recipe = load_recipe(
        write_recipe(folder / "recipe.yaml", data_sets=["clinic"], taxonomy=TAXONOMY, lexicon=None, **changes)
    )
    brief = recipe.diagnosis.model_copy(update={"rounds": 1, "steps_per_round": 3})
    return train(recipe.model_copy(update={"diagnosis": brief}), data, folder / "run")


@pytest.fixture(scope="module")
def first_year(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first-year")
    data = write_clinic(folder / "data", range(20))
    return data, export_bundle(fit(folder, data), data, folder / "bundle", int8=False)


def test_a_malignant_branch_gives_the_model_its_flag(first_year):
    _, bundle = first_year
    assert bundle.taxonomy.malignant.tolist() == [True, False] and bundle.threshold is not None


def test_a_test_image_can_be_taken_out_after_training(first_year, tmp_path):
    data, bundle = first_year
    gone, *kept = (sample.name for sample in held_out(bundle, data, "clinic", "test"))
    smaller = write_clinic(tmp_path, [number for number in range(20) if f"{number}.png" != gone])
    assert [sample.name for sample in held_out(bundle, smaller, "clinic", "test")] == kept


def test_validation_images_in_another_list_get_a_warning(first_year, tmp_path, caplog):
    data, bundle = first_year
    write_clinic(tmp_path, [int(sample.image.stem) for sample in held_out(bundle, data, "clinic", "val")])
    assert not caplog.text
    shutil.move(tmp_path / "clinic", tmp_path / "later")
    held_out(bundle, tmp_path, "later", "test")
    assert "were validation images of tiny" in caplog.text


def test_fine_tuning_on_grown_data_keeps_the_parent_s_patients_in_their_splits(first_year, tmp_path):
    (data, parent), grown = first_year, write_clinic(tmp_path / "data", range(60))
    before = {(sample.name, sample.split) for sample in load_samples(data, ["clinic"])}
    assert not before <= {(sample.name, sample.split) for sample in load_samples(grown, ["clinic"])}
    lineage = Model.from_checkpoint(fit(tmp_path, grown, parent=str(parent.folder))).lineage
    after = load_samples(grown, ["clinic"], known=latest_splits(lineage.training_data, ["clinic"]))
    assert before <= {(sample.name, sample.split) for sample in after}
    assert [sample.split for sample in after].count("test") == 8


def test_a_split_column_that_holds_out_the_parent_s_training_images_is_refused(first_year, tmp_path):
    data = write_clinic(tmp_path / "data", range(20), lambda number: ("train", "val", "test")[number // 2 % 3])
    with pytest.raises(DataError, match=r"parent or a teacher was trained on \d+ of the held-out images"):
        fit(tmp_path, data, parent=str(first_year[1].folder))
    assert not (tmp_path / "run").exists()


def test_a_finished_model_is_not_replaced_unannounced(first_year, tmp_path, caplog):
    for _ in range(2):
        fit(tmp_path, first_year[0])
    assert "replaces the model" not in caplog.text
    (tmp_path / "run" / "resume-diagnosis.safetensors").unlink()
    fit(tmp_path, first_year[0], seed=1)
    assert "replaces the model" in caplog.text
