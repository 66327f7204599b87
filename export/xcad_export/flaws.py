"""Flaws that can hide a cancer, and the axes that tell them in the encoder's summary."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from xcad.log import logger
from xcad.preprocessing import Pixels
from xcad_export.limits import MIN_IMAGES, upper_limit
from xcad_training.artefacts import rounded

_SHRINKAGE = 0.3  # with much less, an axis fitted on a few hundred images holds for those alone
_INVERSE_PENALTY = 0.1
_FOLDS = 4
_SURE = 4.0  # deviations
_MIN_FOUND = 2 / 3  # of the flawed copies, mild ones among them, for a check to be kept


class Flaw(NamedTuple):
    name: str  # its key in a bundle's limits
    draw: Callable[[Pixels, np.random.Generator], Pixels]
    deviations: float  # above the validation images' mean, where its warning starts


def _haze(image: Pixels, random: np.random.Generator) -> Pixels:
    """A veil of glare, or a tone curve that lifts the dark parts."""
    levels = np.linspace(0, 1, 256)
    veiled = levels + (random.uniform(0.6, 1) - levels) * random.uniform(0.3, 0.6)
    curve = veiled if random.random() < 0.5 else levels ** random.uniform(0.4, 0.65)
    return np.asarray(cv2.LUT(image, rounded(255 * curve)), np.uint8)


def _blur(image: Pixels, random: np.random.Generator) -> Pixels:
    """A sensor adds its noise after the lens has blurred."""
    soft = cv2.GaussianBlur(image, (0, 0), len(image) * random.uniform(0.0054, 0.0134))
    return rounded(soft + random.normal(0, random.choice([0, random.uniform(0, 5)]), image.shape))


def _grain(image: Pixels, random: np.random.Generator) -> Pixels:
    """A sensor's noise, grey or coloured, or a camera's sharpening."""
    if random.random() < 0.5:
        return rounded(image + random.normal(0, random.uniform(3, 10), (*image.shape[:2], random.choice([1, 3]))))
    soft, gain = cv2.GaussianBlur(image, (0, 0), random.uniform(0.8, 2)), random.uniform(1, 2.5)
    return np.asarray(cv2.addWeighted(image, 1 + gain, soft, -gain, 0), np.uint8)


def _fade(image: Pixels, random: np.random.Generator) -> Pixels:
    grey = image.mean(axis=2, keepdims=True)
    return rounded(grey + (image - grey) * random.uniform(0.3, 0.6))


def _swap_channels(image: Pixels, random: np.random.Generator) -> Pixels:
    """Any other order but RBG, whose colours real skin has too."""
    return np.ascontiguousarray(image[..., random.choice([(2, 1, 0), (1, 2, 0), (2, 0, 1), (1, 0, 2)])])


# A colour photograph's negative is far from the training images anyway, and a grey scan has no camera.
OF_SCANS = (Flaw("negatives", lambda image, _: 255 - image, 2.0),)
# The warnings' false alarms add up, so only haze, the hardest to tell, starts as early as 2 deviations.
OF_PHOTOGRAPHS = (
    Flaw("haze", _haze, 2.0),
    Flaw("blur", _blur, 2.5),
    Flaw("grain", _grain, 2.5),
    Flaw("fading", _fade, 2.5),
)
SWAPPED_CHANNELS = Flaw("swapped_channels", _swap_channels, 2.5)


def fit_axis(
    flaw: Flaw,
    sound: NDArray[np.float64],
    flawed: NDArray[np.float64],
    validated: NDArray[np.float64],
    data_sets: Sequence[str],
) -> dict[str, Any] | None:
    """Each array has a direction in each row. None if the axis hardly tells, as when the data often has the flaw."""
    axis, boundary = _discriminant(sound, flawed)
    unseen = validated @ axis
    if len(unseen) < MIN_IMAGES and len(sound) > _FOLDS:  # or the allowance for so few would lift the limits too far
        unseen, data_sets = np.append(unseen, boundary + _cross_validated(sound, flawed)), ()
    likely, sure = (max(upper_limit(unseen, far, data_sets), boundary) for far in (flaw.deviations, _SURE))
    if (found := np.mean(flawed @ axis > likely)) < _MIN_FOUND:
        logger.warning(
            "Warning: the model has no learnt check for %s, a flaw that can hide a cancer: it found %.0f%% of such "
            "pictures, and needs %.0f%%. That happens with few images, or with many that have this flaw.",
            flaw.name.replace("_", " "),
            100 * found,
            100 * _MIN_FOUND,
        )
        return None
    return {"axis": axis.tolist(), "likely": likely, "sure": sure}


def _cross_validated(sound: NDArray[np.float64], flawed: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each sound picture's log odds of the flaw, by a fit that saw neither it nor its flawed copy."""
    log_odds = np.empty(len(sound))
    for fold in np.array_split(np.arange(len(sound)), _FOLDS):  # in blocks, which keeps a repeated picture together
        axis, boundary = _discriminant(np.delete(sound, fold, axis=0), np.delete(flawed, fold, axis=0))
        log_odds[fold] = sound[fold] @ axis - boundary
    return log_odds


def _discriminant(sound: NDArray[np.float64], flawed: NDArray[np.float64]) -> tuple[NDArray[np.float32], float]:
    """A logistic regression's axis, and where on it both are equally likely.

    The directions are whitened first, so that the penalty draws a small sample's axis towards Fisher's.
    """
    covariance = np.cov(sound.T) + np.cov(flawed.T)
    variances, directions = np.linalg.eigh(covariance)
    whitening = directions / np.sqrt(variances + _SHRINKAGE * variances.mean() + 1e-12)
    centre, is_flawed = sound.mean(axis=0), np.repeat([False, True], [len(sound), len(flawed)])
    whitened = (np.vstack([sound, flawed]) - centre) @ whitening
    # One weight for every sample acts as `C`, which scikit-learn 1.10 replaces with an argument that earlier ones lack.
    fit = LogisticRegression(max_iter=1000).fit(whitened, is_flawed, sample_weight=_INVERSE_PENALTY)
    axis = (whitening @ fit.coef_[0]).astype(np.float32)
    return axis, float(centre @ axis - fit.intercept_[0])
