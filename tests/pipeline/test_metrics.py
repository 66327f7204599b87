import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from xcad_benchmarks.metrics import balanced_accuracy, bootstrap, mean_auc


@given(st.integers(0, 1000))
def test_scores_equal_scikit_learn_s(seed):
    random = np.random.default_rng(seed)
    true, scores = np.append([0, 1, 2], random.integers(3, size=40)), random.integers(5, size=(43, 3)) / 4
    assert balanced_accuracy(true, scores.argmax(1)) == pytest.approx(balanced_accuracy_score(true, scores.argmax(1)))
    assert mean_auc(true, scores) == pytest.approx(np.mean([roc_auc_score(true == k, scores[:, k]) for k in range(3)]))


def test_the_interval_is_as_wide_as_theory_says():
    right = np.arange(400) % 2
    assert bootstrap(lambda rows: right[rows].mean(), np.zeros(400)) == pytest.approx((0.451, 0.549), abs=0.008)
