"""Slips in a user's own recipe, its files and its labels, which would otherwise show late or never."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from drawn_data import write_recipe
from hypothesis import given
from hypothesis import strategies as st

from xcad.bundle import Bundle
from xcad.errors import DataError
from xcad.lexicon import SILENT, Lexicon
from xcad_benchmarks.accuracy import Accuracy
from xcad_benchmarks.targets import Targets
from xcad_training.datasets import in_split, load_samples
from xcad_training.findings import check_learnable, label_findings
from xcad_training.fine_tuning import check_averaging
from xcad_training.model import UNFINISHED, Model
from xcad_training.preflight import describe_run
from xcad_training.recipe_files import load_recipe, load_taxonomy
from xcad_training.samples import Sample
from xcad_training.train import train

pytestmark = pytest.mark.filterwarnings("ignore")

BRIEF = {"rounds": 1, "steps_per_round": 2, "batch": 4}
DOTS = Lexicon({**SILENT, "attributes": {"dots": {"none": [], "few": [], "many": []}}})


def labelled(train_cells, val_cells):
    cells = [("train", cell) for cell in train_cells] + [("val", cell) for cell in val_cells]
    samples = [
        Sample("", str(row), "", "", split, Path(), findings=(("dots", cell),) if cell else ())
        for row, (split, cell) in enumerate(cells)
    ]
    return label_findings(samples, DOTS)


@given(st.lists(st.sampled_from(["", "none", "few", "many"]), max_size=5))
def test_a_finding_needs_two_values_to_be_learnt_from(cells):
    findings = labelled(cells, ["none", "few", "many"])
    if len(values := set(cells) - {""}) > 1:
        check_learnable(findings, DOTS)
    else:
        with pytest.raises(DataError, match="A blank cell means unknown" if values else "no train image has a label"):
            check_learnable(findings, DOTS)


def test_a_value_that_a_split_lacks_is_named(caplog):
    check_learnable(labelled(["none", "few"], ["many"]), DOTS)
    assert caplog.messages == [
        "Warning: no train image has the dots 'many'.",
        "Warning: no val image has the dots 'none' or 'few'.",
    ]


@pytest.mark.parametrize(("values", "scored"), [(["sharp", "sharp"], False), (["sharp", "ill-defined"], True)])
def test_a_finding_with_one_value_gets_no_score(data, bundle, diagnoser, values, scored):
    images = in_split(load_samples(data, ["ham10000"]), "val")
    samples = [replace(images[row], outline=None, findings=(("border", value),)) for row, value in enumerate(values)]
    results = [diagnoser.diagnose(sample.image, force=True) for sample in samples]
    figures = Accuracy(bundle, samples, results, Targets()).report().figures
    assert [figure.value is not None for figure in figures if "border" in figure.name] == [scored]


@pytest.mark.parametrize(
    ("key", "content", "message"),
    [
        ("taxonomy", b"- {code: Mole, name: mole}", r"taxonomy\.0\.code, in .*part\.yaml: String should match"),
        ("lexicon", b"templates: one", r"lexicon\.templates, in .*part\.yaml: Input should be"),
        ("taxonomy", b"# to do\n", r"taxonomy, in .*part\.yaml: Input should be a valid list"),
        ("taxonomy", "- {code: NV, name: nævus}".encode("cp1252"), r"part\.yaml is not plain text in UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_own_file(tmp_path, key, content, message):
    (tmp_path / "part.yaml").write_bytes(content)
    with pytest.raises(DataError, match=message):
        load_recipe(write_recipe(tmp_path / "recipe.yaml", **{key: "part.yaml"}))


def test_a_fault_of_the_whole_recipe_is_told_plainly(tmp_path):
    with pytest.raises(DataError, match=r"recipe\.yaml: a lexicon needs a justifier"):
        load_recipe(write_recipe(tmp_path / "recipe.yaml", justifier=None))


@pytest.mark.parametrize("key", ["taxonomy", "lexicon"])
def test_a_section_cut_from_a_recipe_may_keep_its_key(recipe, tmp_path, key):
    whole = load_recipe(recipe)
    (tmp_path / "part.yaml").write_text(yaml.safe_dump(whole.model_dump(include={key}), sort_keys=False))
    assert load_recipe(write_recipe(tmp_path / "recipe.yaml", **{key: "part.yaml"})) == whole


def test_weights_with_nothing_to_act_on_are_warned_of(data, recipe, tmp_path, caplog):
    stage = load_recipe(recipe).diagnosis.model_dump() | {"findings_weight": 1, "outline_weight": 1}
    samples = load_samples(data, ["ham10000"])
    describe_run(load_recipe(write_recipe(tmp_path / "recipe.yaml", diagnosis=stage)), samples)
    assert "does nothing" not in caplog.text
    bare = [replace(sample, outline=None) for sample in samples]
    describe_run(load_recipe(write_recipe(tmp_path / "recipe.yaml", diagnosis=stage, lexicon=None)), bare)
    assert "findings_weight does nothing" in caplog.text and "outline_weight does nothing" in caplog.text


def test_new_names_do_not_stop_a_mean_with_the_parent_and_a_new_order_does(exported, tmp_path):
    renamed = [node | {"name": "renamed"} for node in load_taxonomy("isic2018-t3")]
    check_averaging(load_recipe(write_recipe(tmp_path / "recipe.yaml", taxonomy=renamed)), Bundle(exported))
    with pytest.raises(DataError, match="needs the network and taxonomy"):
        check_averaging(load_recipe(write_recipe(tmp_path / "recipe.yaml", taxonomy=renamed[::-1])), Bundle(exported))


def test_a_new_network_does_not_trip_over_the_old_one_s_justifier(data, recipe, trained, tmp_path):
    out, tiny = shutil.copytree(trained, tmp_path / "run"), load_recipe(recipe)
    (out / "resume-diagnosis.safetensors").unlink()
    stages = {stage: getattr(tiny, stage).model_copy(update=BRIEF) for stage in ("diagnosis", "justifier")}
    assert Model.from_checkpoint(train(tiny.model_copy(update=stages), data, out)).recipe.diagnosis.rounds == 1


@pytest.mark.parametrize("stale", ["diagnosis", "teacher2"])
def test_a_stale_file_is_named_before_any_teacher_trains(
    data, exported, trained, untrained_dinov2, tmp_path, caplog, stale
):
    caplog.set_level(logging.INFO, "xcad")
    shutil.copy(trained / "resume-diagnosis.safetensors", tmp_path / f"resume-{stale}.safetensors")
    stage = BRIEF | {"distillation": {"teachers": [BRIEF | {"model": untrained_dinov2, "size": n} for n in (28, 56)]}}
    student = write_recipe(tmp_path / "recipe.yaml", parent=str(exported), diagnosis=stage, lexicon=None)
    with pytest.raises(DataError, match=f"resume-{stale}.safetensors is from another .* parent"):
        train(load_recipe(student), data, tmp_path)
    assert not (tmp_path / "resume-teacher1.safetensors").exists()
    assert "has no lexicon, or an empty one, so this model gets no sentence" in caplog.text


def test_a_first_run_that_stopped_is_called_unfinished(tmp_path):
    (tmp_path / UNFINISHED).touch()
    with pytest.raises(DataError, match="is unfinished: run its xcad-train command again"):
        Model.from_checkpoint(tmp_path)
