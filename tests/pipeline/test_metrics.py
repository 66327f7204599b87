"""The benchmarks' scores, on cases whose answers are known."""

import inspect
import math
import re
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn

from xcad import notices, suitability
from xcad.bundle import Bundle
from xcad.lexicon import Lexicon
from xcad.taxonomy import Taxonomy
from xcad_benchmarks import metrics
from xcad_benchmarks.ablation.comparison import Outcome, compare
from xcad_benchmarks.answers import DOUBTS, REFUSALS
from xcad_benchmarks.bootstrap import Bootstrap
from xcad_benchmarks.contrasts import decision_contrasts
from xcad_benchmarks.explanations import maps
from xcad_benchmarks.perturbations import FLIP, perturb
from xcad_benchmarks.sentences.run import Statement, check_findings
from xcad_benchmarks.sentences.text_scores import novel_ratio, similarity, unique_ratio
from xcad_benchmarks.splits import held_out, limited
from xcad_benchmarks.targets import Targets, targets_for, targets_on
from xcad_training.findings import UNKNOWN
from xcad_training.recipe_files import load_recipe, load_taxonomy
from xcad_training.samples import Sample


def sample(name="a", label="NV", aspect=None):
    return Sample("set", name, label, name, "val", Path(name), aspect=aspect)


@given(st.integers(0, 1000))
def test_scores_equal_scikit_learn_s(seed):
    random = np.random.default_rng(seed)
    true, scores = np.append([0, 1, 2], random.integers(3, size=40)), random.integers(5, size=(43, 3)) / 4
    predicted, areas = scores.argmax(1), [sklearn.roc_auc_score(true == k, scores[:, k]) for k in range(3)]
    assert metrics.balanced_accuracy(true, predicted) == pytest.approx(sklearn.balanced_accuracy_score(true, predicted))
    assert metrics.mean_auc(true, scores) == pytest.approx(np.mean(areas))
    assert np.array_equal(metrics.confusion(true, predicted, 3), sklearn.confusion_matrix(true, predicted))
    curve = sklearn.roc_curve(true == 0, scores[:, 0], drop_intermediate=False)[:2]
    assert np.allclose(metrics.roc_curve(true == 0, scores[:, 0]), curve)


def test_one_class_alone_has_no_auc():
    assert metrics.mean_auc(np.ones(3, int), np.full((3, 2), 0.5)) is None


def test_the_calibration_error_weights_classes_equally():
    true, scores = np.array([0] * 9 + [1]), np.array([[0.85, 0.15]] * 10)
    assert metrics.calibration_error(true, scores) == pytest.approx(0.35)  # by image it would be 0.05
    scores[-1] = 0.65, 0.35
    assert metrics.calibration_error(true, scores) == pytest.approx((0.15 + 0.65) / 2)  # gaps in two bins don't cancel


def test_the_interval_is_as_wide_as_theory_says():
    right, bootstrap = np.arange(400) % 2, Bootstrap(np.zeros(400))
    for figure in (bootstrap.figure("", np.mean, right), bootstrap.mean("", right)):
        assert (figure.value, figure.interval) == (0.5, pytest.approx((0.451, 0.549), abs=0.008))
    assert Bootstrap(right).mean("", right).interval == (0.5, 0.5)  # strata keep their sizes
    assert bootstrap.mean("", right, among=right > 1).value is None


def test_a_decision_is_scored_conditionally_on_the_images_that_reach_it():
    scores = np.array([[0.3, 0.1, 0.6], [0.2, 0.6, 0.2], [0.3, 0.3, 0.4]])  # MEL, NV, BKL
    origin, melanoma = decision_contrasts(Taxonomy(load_taxonomy("isic2017")), np.arange(3), scores)
    assert (origin.positive.tolist(), origin.chosen.tolist()) == ([True, True, False], [False, True, True])
    assert melanoma.name == "MELANOCYTIC: MEL against NV"
    assert melanoma.scores == pytest.approx([0.75, 0.25])


def test_every_code_of_the_suitability_check_is_counted():
    source = inspect.getsource(notices) + inspect.getsource(suitability)
    assert set(re.findall(r'Notice\(\s*"(\w+)"', source)) == REFUSALS | DOUBTS


def test_a_vendor_s_model_has_no_targets(bundle):
    def targets(name="dermoscopy", data="ham10000", parent=None):
        manifest = {"training_data": [{"name": data}], "parent": parent}
        return targets_for(SimpleNamespace(name=name, manifest=manifest, sha256="0"), "ham10000")

    assert (targets().balanced_accuracy, targets().floor) == (0.8, 0.7)
    assert targets_for(bundle, "ham10000") == targets()
    assert targets(name="clinic") == targets(data="clinic.csv") == targets(parent={"name": "dermoscopy"}) == Targets()


def test_a_shipped_model_has_no_targets_on_other_images_than_its_card_s(bundle, caplog):
    assert targets_on(bundle, "isic2017", "test", [sample()]) == Targets()
    assert "not the model card's test split of isic2017" in caplog.text


@pytest.mark.parametrize("model", ["dermoscopy", "breast-mass"])
def test_the_card_s_splits_have_targets_under_their_own_names_only(real_data, model):
    bundle = Bundle(model)
    for name in bundle.manifest["recipe"]["data_sets"]:
        for split, other in (("val", "test"), ("test", "val")):
            samples = held_out(bundle, real_data, name, split)
            assert targets_on(bundle, name, split, samples) == targets_for(bundle, name) != Targets()
            assert targets_on(bundle, name, other, samples) == Targets()


def test_a_decision_of_two_is_scored_whichever_branch_the_data_has(bundle):
    taxonomy, scores = bundle.taxonomy, np.full((2, 7), 1 / 7)
    for code, positive in (("MEL", True), ("NV", False)):
        *_, last = decision_contrasts(taxonomy, np.full(2, taxonomy.codes.index(code)), scores)
        assert last.name.endswith("MEL against NV") and last.positive.tolist() == [positive] * 2


def test_a_limit_keeps_every_class_and_their_shares():
    samples = [sample(f"{label}{n}", label) for label, count in (("A", 80), ("B", 19), ("C", 1)) for n in range(count)]
    assert Counter(each.label for each in limited(samples, 11)) == {"A": 8, "B": 2, "C": 1}
    assert [each.label for each in limited(samples, 1)] == ["A", "B", "C"]
    assert limited(samples[::-1], 11) == limited(samples, 11)[::-1]
    assert limited(samples, 1000) == samples


@pytest.mark.parametrize(
    ("shape", "aspect", "framed"),
    [((240, 320), None, (180, 320)), ((240, 240), 4 / 3, (180, 240)), ((90, 320), None, (90, 160))],
)
def test_frames_are_cut_in_true_proportions(shape, aspect, framed):
    image = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    changed, (top, left) = perturb(sample(aspect=aspect), image), np.array(shape) // 10
    assert changed["16:9 frame"].shape[:2] == framed
    assert np.array_equal(changed["Central 80% crop"], image[top:-top, left:-left])
    assert np.array_equal(changed[FLIP][:, 0], image[:, -1])
    assert not any(np.array_equal(each, image) for each in changed.values())


def test_a_grey_picture_stays_grey_unless_it_is_inked():
    image = np.random.default_rng(0).integers(256, size=(64, 64, 1), dtype=np.uint8).repeat(3, axis=2)
    changed = perturb(sample(), image, grey=True)
    assert [name for name, each in changed.items() if np.ptp(each, axis=2).any()] == ["Ink marks"]
    assert not any(np.array_equal(each, image) for each in changed.values())


def test_a_map_s_share_inside_the_outline():
    outline = np.zeros((8, 16, 3), np.uint8)
    outline[:4, :12] = 255
    cover = maps.lesion_cover(outline, (2, 2))
    assert cover.tolist() == [[1, 0.5], [0, 0]]
    assert maps.share_inside(np.array([[2, 1], [1, 0]]), cover) == 0.625
    assert maps.share_inside(np.zeros((2, 2)), cover) == 0.375


def test_the_most_attended_cells_are_the_ones_hidden():
    image = np.zeros((8, 16, 3), np.uint8)
    image[4:] = 200
    expected = image.copy()
    expected[:4, 8:] = 100
    assert np.array_equal(
        maps.hide_top_cells(image, np.array([[1, 4], [2, 3]]), 0.25, np.random.default_rng()), expected
    )


def test_text_scores():
    same = similarity(["A b c d.", "E f, g h."], [["a b c d"], ["e f g h"]])
    assert list(same.values()) == pytest.approx([1, 1, 1, 1, 1, 10])
    near = similarity(["a b c x"], [["a b c d"]])
    assert [near["BLEU-1"], near["BLEU-2"], near["ROUGE-L"]] == pytest.approx([3 / 4, math.sqrt(3 / 4 * 2 / 3), 3 / 4])
    assert max(similarity([""], [["a b"]]).values()) < 1e-6
    assert unique_ratio(["A b.", "a b", "c", "d"]) == 0.5
    assert novel_ratio(["A b.", "a b", "c", "d"], ["a b", "c"]) == 0.25


def test_a_finding_is_right_only_if_it_alone_is_stated():
    lexicon = Lexicon(load_recipe("breast-mass").lexicon.model_dump())
    texts = ["It is circular.", "It is round and is oval.", "It has a spiky border.", "It is oval."]
    said = [Statement(text, {("shape", "round")}) for text in texts]
    checks = check_findings(lexicon, said, np.array([[0, UNKNOWN], [0, UNKNOWN], [0, 4], [UNKNOWN, 4]]))
    assert {name: holds[among].tolist() for name, (holds, among) in checks.items()} == {
        "Right shape (3 images)": [True, False, False],
        "Right margin (2 images)": [True, False],
        "Every labelled finding right": [True, False, False, False],
        "States the model's own findings and diagnosis": [True, False, False, False],
    }


@pytest.mark.parametrize(
    ("right", "verdict"),
    [
        ((180, 170, 160), "better"),
        ((20, 30, 40), "worse"),
        ((200, 200, 90), "only noise"),  # the seeds overlap
        ((101, 101, 101), "only noise"),  # too few images differ
    ],
)
def test_the_rule_for_noise(right, verdict):
    true = np.arange(200) % 2

    def outcome(counts):
        return Outcome(true, np.eye(2)[[np.where(np.arange(200) < count, true, 1 - true) for count in counts]])

    difference, said = compare(outcome(right), outcome((100, 100, 100)))
    assert (difference.value, said) == (pytest.approx(np.mean(right) / 200 - 0.5), verdict)


@pytest.mark.parametrize(("images", "verdict"), [(3, "only noise"), (5, "only noise"), (6, "better")])
def test_a_few_images_that_all_favour_one_row_may_be_chance(images, verdict):
    true = np.arange(images) % 2
    right, wrong = (Outcome(true, np.eye(2)[[said] * 3]) for said in (true, 1 - true))
    assert compare(right, wrong)[1] == verdict
