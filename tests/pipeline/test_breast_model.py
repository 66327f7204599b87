"""The shipped breast model, on its validation masses."""

import numpy as np
import pytest

import xcad
from xcad_benchmarks.answers import Answers, diagnose_pixels
from xcad_training.artefacts import dark_surround
from xcad_training.datasets import in_split, load_samples


@pytest.fixture
def samples(real_data):
    return in_split(load_samples(real_data, ["cbis-ddsm"]), "val")


@pytest.fixture
def answers(samples):
    masses = [sample.pixels() for sample in samples]
    with xcad.Diagnoser("breast-mass", "cpu") as diagnoser:
        yield lambda change: Answers([diagnose_pixels(diagnoser, change(mass)) for mass in masses])


def test_a_mirrored_mass_keeps_most_findings(answers):
    assert (answers(np.fliplr).findings == answers(np.copy).findings).mean() > 0.7


def test_most_masses_behind_a_round_mask_are_doubted(answers):
    random = np.random.default_rng(0)
    masked = answers(lambda mass: dark_surround(mass, random))
    assert (masked.refused | masked.warned).mean() > 0.95


def test_a_black_area_seldom_takes_the_flag_from_a_cancer(samples, answers):
    random = np.random.default_rng(0)
    flagged = answers(np.copy).flagged & [sample.label == "MALIGNANT" for sample in samples]
    for change in (lambda mass: dark_surround(mass, random), lambda mass: mass * (np.arange(128) >= 16)[:, None]):
        assert answers(change).flagged[flagged].mean() > 0.98


def test_a_negative_never_takes_the_flag_from_a_cancer_quietly(samples, answers):
    plain, negative = answers(np.copy), answers(np.invert)
    lost = plain.flagged & ~negative.flagged & [sample.label == "MALIGNANT" for sample in samples]
    assert lost.any() and (negative.refused | negative.warned)[lost].all()
    assert negative.refused.mean() > 0.7 and plain.refused.mean() < 0.01
