"""xcad-bench's scoring commands, run in this process on the tiny model."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import xcad
from xcad.bundle import Bundle
from xcad.result import Notice
from xcad_benchmarks import evaluation_commands
from xcad_benchmarks.ablation.fitting import Trial
from xcad_benchmarks.ablation.studies import STUDIES, Settings
from xcad_benchmarks.accuracy import Accuracy
from xcad_benchmarks.answers import Answers, diagnose_sample
from xcad_benchmarks.cli import app
from xcad_benchmarks.explanations.channels import top_channels
from xcad_benchmarks.explanations.grad_cam import grad_cam
from xcad_benchmarks.metrics import balanced_accuracy
from xcad_benchmarks.perturbations import FLIP, NEGATIVE
from xcad_benchmarks.robustness import UNCHANGED, UNNORMALISED, diagnose_perturbed, score_robustness
from xcad_benchmarks.sentences import retraining
from xcad_benchmarks.targets import Targets
from xcad_training.datasets import in_split, load_samples
from xcad_training.model import Model

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


@pytest.fixture
def bench(data):
    def run(*arguments, data=data):
        arguments = [*arguments, "--data", data, "--split", "val", "--json"]
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.stderr
        return json.loads(done.stdout, parse_constant=pytest.fail)

    return run


@pytest.fixture(scope="module")
def samples(data):
    return in_split(load_samples(data, ["ham10000"]), "val")


@pytest.fixture(scope="module")
def results(exported, samples):
    with xcad.Diagnoser(exported, "cpu") as diagnoser:
        return [diagnose_sample(diagnoser, sample) for sample in samples]


def values(figures):
    return {figure["name"]: figure["value"] for figure in figures}


def rows(table):
    return {row["name"]: values(row["figures"]) for row in table["rows"]}


def test_accuracy_s_tables_agree_with_its_figures(bench, exported, tmp_path):
    report = bench("accuracy", "--model", exported, "--views", 2, "--limit", 10, "--chart", tmp_path / "roc.png")
    figures, (classes, decisions, confusion) = values(report["figures"]), map(rows, report["tables"])
    assert "draw of 10 from 14 images" in report["title"] and "2 views" in report["title"]
    assert sum(sum(row.values()) for row in confusion.values()) == 10
    recalls = [row[code] / sum(row.values()) for code, row in confusion.items()]
    assert recalls == pytest.approx([row["Sensitivity"] for row in classes.values()])
    assert figures["Balanced accuracy"] == pytest.approx(np.mean(recalls))
    assert figures["Mean AUC"] == pytest.approx(np.mean([row["AUC"] for row in classes.values()]))
    assert len(decisions) == 7
    assert figures["Flag: specificity, biopsied lesions alone (0 images)"] is None
    assert [each["name"] for each in report["figures"] if each["met"] is not None] == [
        "Sentences that agree with findings"
    ]
    assert Image.open(tmp_path / "roc.png").format == "PNG"


def test_accuracy_and_robustness_need_no_extra(data, exported):
    script = """
import sys
sys.modules.update(dict.fromkeys(["torch", "sklearn", "matplotlib", "pycocoevalcap", "yaml"]))
from xcad.errors import XcadError
from xcad_benchmarks.cli import app
for command in (["accuracy"], ["robustness"], ["explanations"], ["sentences"], ["accuracy", "--chart", "roc.png"]):
    try:
        app([*command, *sys.argv[1:]], standalone_mode=False)
    except XcadError as error:
        print(error.code)
"""
    options = ["--data", data, "--model", exported, "--limit", "7"]
    output = subprocess.check_output([sys.executable, "-X", "utf8", "-c", script, *options], encoding="utf-8")
    assert "Confusion matrix" in output and "Dark surround" in output
    assert output.split()[-3:] == ["missing_extra"] * 3


def test_scores_are_renormalised_over_the_classes_that_the_data_has(exported, samples, results):
    bundle, nothing = Bundle(exported), dict.fromkeys(results[0].probabilities, 0.0)
    kept = [replace(each, biopsied=each.label == "NV") for each in samples if each.label in ("MEL", "NV", "BKL")]
    misled = [replace(results[0], probabilities=nothing | {"DF": 0.6, each.label: 0.4}) for each in kept]
    report = Accuracy(bundle, kept, misled, Targets(renormalised_auc=(("MEL", 0.84),))).report()
    figures = {figure.name: figure for figure in report.figures}
    assert figures["Balanced accuracy"].value == 0
    assert figures["Balanced accuracy, renormalised over MEL, NV, BKL"].value == 1
    assert figures["AUC, MEL, renormalised"].met
    assert figures["Flag: specificity, biopsied lesions alone (2 images)"].value == (not misled[0].malignancy.flagged)


def test_a_forced_diagnosis_counts_as_refused(exported, samples):
    with xcad.Diagnoser(exported, "cpu") as diagnoser:
        images = samples[0].pixels(), samples[0].pixels()[::2, ::2].copy(), np.zeros((96, 96, 3), np.uint8)
        answers = Answers([diagnoser.diagnose(image, channels="rgb", force=True) for image in images])
    assert answers.refused.tolist() == [False, True, True]
    assert not answers.warned[1:].any()


def test_every_change_reaches_the_model(exported, samples, results):
    changed = diagnose_perturbed(Bundle(exported), samples[:1], "cpu", "auto")
    assert changed.pop(UNCHANGED)[0].probabilities == results[0].probabilities
    assert UNNORMALISED in changed and len(changed) == 20
    assert all(each.probabilities != results[0].probabilities for (each,) in changed.values())


def test_robustness_counts_flags_gained_and_lost(exported, samples, results):
    def flagged(codes):
        pairs = zip(samples, results, strict=True)
        return [replace(each, malignancy=replace(each.malignancy, flagged=s.label in codes)) for s, each in pairs]

    bundle, both = Bundle(exported), {UNCHANGED: flagged({"MEL", "BCC"}), FLIP: flagged({"BCC", "NV"})}
    bundle.manifest["recipe"]["diagnosis"]["augmentation"]["artefacts"] = 0.06
    bundle.manifest["recipe"]["diagnosis"]["other_cameras"] = 0.4
    report = score_robustness(bundle, samples, both, Targets(same_after_flip=0.93)).to_dict()
    flip = rows(report["tables"][0])[FLIP]
    assert (flip["Benign, gain the flag"], flip["Cancers, lose the flag"]) == (0.25, 0.5)
    assert flip["Diagnoses that change"] == 0 and report["figures"][0]["met"]
    assert "6% of its images" in report["notes"][-1] and "up to 40% of its images" in report["notes"][-2]


def test_a_lost_flag_is_unwarned_unless_the_picture_is_doubted(exported, samples, results):
    def answering(flagged, code):
        warnings = (Notice(code, ""),)
        return [replace(r, malignancy=replace(r.malignancy, flagged=flagged), warnings=warnings) for r in results]

    codes = ("close_call", "several_lesions", "maybe_negative", "maybe_swapped", "negative")
    changed = {UNCHANGED: answering(True, ""), FLIP: answering(True, "")} | {c: answering(False, c) for c in codes}
    table = rows(score_robustness(Bundle(exported), samples, changed, Targets()).to_dict()["tables"][0])
    assert [table[name]["Lose it unwarned"] for name in (FLIP, *codes)] == [0, 1, 0, 0, 0, 0]


def test_only_a_model_of_grey_images_is_shown_negatives_and_enhanced_copies(samples):
    for name, shown in (("breast-mass", True), ("dermoscopy", False)):
        changes = diagnose_perturbed(Bundle(name), samples[:1], "cpu", "auto")
        assert [change in changes for change in (NEGATIVE, "CLAHE", "Equalised histogram")] == [shown] * 3


def test_robustness_counts_findings_that_change(exported, samples, results):
    changed = [
        replace(each, findings=(replace(each.findings[0], value="other"), *each.findings[1:])) for each in results
    ]
    bundle, both = Bundle(exported), {UNCHANGED: results, FLIP: changed}
    table = rows(score_robustness(bundle, samples, both, Targets()).to_dict()["tables"][0])
    assert [table[name]["Findings that change"] for name in both] == [0, 1 / len(bundle.lexicon.attributes)]


def test_explanations_are_set_beside_their_controls(bench, exported, tmp_path):
    report = bench("explanations", "--model", exported, "--limit", 7, "--out", tmp_path)
    table = rows(report["tables"][0])
    assert {"Pointing map", "Grad-CAM", "Centred blob", "Random maps"} < table.keys()
    ratios = {name: row["Times the lesion's share"] for name, row in table.items()}
    assert ratios["Centred blob"] > 1.5 > ratios["Random maps"] > 0.5  # the drawn lesions are central
    assert all(row["Drop in probability"] for row in table.values())
    assert len(list(tmp_path.glob("channels-*.png"))) == 7


def test_explanations_without_outlines(bench, data, exported, tmp_path):
    bare = shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("masks"))
    report = bench("explanations", "--model", exported, "--limit", 7, data=bare)
    assert list(values(report["figures"]).values()) == [None, None]
    assert "no outlines" in report["notes"][0]
    with pytest.raises(xcad.XcadError, match="no val image has a label"):
        bench("sentences", "--model", exported, data=bare)


def test_grad_cam_and_the_channels_follow_the_network(exported, samples):
    model = Model.from_bundle(Bundle(exported))
    network, leaf = model.diagnosis, model.taxonomy.leaves[-1]
    prepared = model.recipe.preprocessing.apply(samples[-1].pixels())
    cells = grad_cam(model, prepared, leaf).ravel()
    with torch.no_grad():
        diagnosis = network(torch.tensor(prepared[None]))
        nudges = 0.01 * torch.eye(diagnosis.features.shape[-1])[:, None]
        up, down = (network.decide(diagnosis.features + sign * nudges).log_nodes[:, leaf] for sign in (1, -1))
    expected = (diagnosis.features[0] @ (up - down) / 0.02 / len(cells)).relu()
    assert cells.any() and np.allclose(cells, expected, atol=0.05 * cells.max())
    best = int(diagnosis.decisions[0].channel_weights[0, 0].argmax())
    assert np.array_equal(top_channels(model, prepared)[0][1].cells.ravel(), diagnosis.features[0, :, best])


def test_sentences_are_retrained_with_and_without_the_constraint(bench, exported, monkeypatch):
    starts, fit = [], retraining.JustifierTraining.fit

    def recorded(stage, path):
        starts.append((stage.options.constraint_weight, stage.justifier.predict.weight.sum().item()))
        return fit(stage, path)

    monkeypatch.setattr(retraining.JustifierTraining, "fit", recorded)
    table = rows(bench("sentences", "--model", exported, "--limit", 7, "--steps", 2)["tables"][0])
    assert starts == [(2, starts[0][1]), (0, starts[0][1])]
    assert {"BLEU-4", "ROUGE-L", "CIDEr", "Unique sentences", "Novel sentences"} < table.keys()
    # Two steps teach no grammar, so only the masks can make a sentence faithful.
    assert list(table["States the model's own findings and diagnosis"].values()) == [0, 0, 1]
    assert [share is None for share in table["Novel sentences"].values()] == [False, False, True]


def test_a_model_without_a_justifier_has_no_sentences_to_score(bench, exported, monkeypatch):
    silent = Bundle(exported)
    silent.justifies = False
    monkeypatch.setattr(evaluation_commands, "Bundle", lambda model: silent)
    with pytest.raises(xcad.XcadError, match="no justifier"):
        bench("sentences")


def test_ablation_gives_every_row_a_verdict(bench):
    small = ["--encoder", "test_resnet", "--no-pretrained", "--size", 64, "--depth", 16, "--steps", 2, "--seeds", 2]
    report = bench("ablation", "--data-set", "ham10000", *small)
    baseline, *others = report["tables"][0]["rows"]
    assert (baseline["name"], baseline["remark"]) == ("T = 3", "baseline")
    assert [row["name"] for row in others] == ["T = 2", "Inverted", "Flat classifier"]
    for row in others:
        own, other = values(row["figures"]), values(baseline["figures"])
        assert own["Against the baseline"] == pytest.approx(own["Balanced accuracy"] - other["Balanced accuracy"])
        assert row["remark"] in ("better", "worse", "only noise")
    assert "frozen test_resnet" in report["notes"][0]


def test_each_variant_is_another_model_and_learns(samples):
    kept = [sample for sample in samples if sample.label in ("MEL", "NV", "BKL")]
    features = torch.eye(16)[[("MEL", "NV", "BKL").index(sample.label) for sample in kept]][:, None] * 4
    settings, seen = Settings(encoder="test_resnet", steps=8, batch=8, learning_rate=0.01), set()
    for variant in (each for each in STUDIES["isic2017"] if each.hidden == 256):
        trial = Trial(variant, settings, {"train": kept, "val": kept}, {"train": features, "val": features})
        trial.fit(seed=0)
        assert balanced_accuracy(trial.labels["val"], trial.scores("val").argmax(axis=1)) == 1, variant.name
        assert trial.scores("val").tobytes() not in seen, variant.name
        seen.add(trial.scores("val").tobytes())
