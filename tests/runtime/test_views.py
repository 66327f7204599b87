import numpy as np
import pytest

import xcad
from xcad.drawing import draw_lesion

FLIPS = [lambda grid: grid, np.fliplr, np.flipud, lambda grid: grid[::-1, ::-1]]


@pytest.fixture(scope="module")
def square(bundle):
    side = bundle.preprocessing.size
    return draw_lesion(size=(400, 300))[0][:side, :side]  # off centre, and not resized, so that flips are exact


def diagnose(image, views):
    with xcad.Diagnoser(backend="cpu", views=views) as diagnoser:
        return diagnoser.diagnose(image, channels="rgb", force=True)


def test_views_average_the_leaves_and_the_path_follows(diagnoser, bundle, square):
    singles = [diagnoser.diagnose(flip(square), channels="rgb", force=True).probabilities for flip in FLIPS]
    result = diagnose(square, 4)
    assert result.probabilities == pytest.approx(
        {code: np.mean([s[code] for s in singles]) for code in singles[0]}, abs=1e-5
    )
    assert result.probabilities != pytest.approx(singles[0], abs=1e-4)
    assert (result.to_dict()["views"], diagnoser.diagnose(square, channels="rgb").views) == (4, 1)
    taxonomy = bundle.taxonomy
    for step in result.path:
        node = [each.code for each in taxonomy.nodes].index(step.code)
        under = sum(result.probabilities[taxonomy.nodes[leaf].code] for leaf in taxonomy.leaves_under(node))
        assert step.probability == pytest.approx(under, abs=1e-5)
    assert ("diagnosis", result.diagnosis.code) in bundle.lexicon.read_back(result.sentence)


def test_with_all_eight_views_a_turned_picture_gives_the_same_result_turned(square):
    upright, turned = diagnose(square, 8), diagnose(np.rot90(square), 8)
    assert turned.probabilities == pytest.approx(upright.probabilities, abs=1e-5)
    for first, second in zip(upright.path, turned.path, strict=True):
        assert np.allclose(np.rot90(first.attention), second.attention, atol=1e-6)
        assert not np.allclose(first.attention, second.attention, atol=1e-3)
