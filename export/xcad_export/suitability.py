"""Fitting the suitability check. It learns from the model's own kind of image alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import stats

from xcad.bundle import Bundle
from xcad.decoding import Outputs
from xcad.islands import is_split
from xcad.log import logger
from xcad.preprocessing import Pixels
from xcad.suitability import COLOURED, GREY, WHITENING, direction, distance, is_masked, look_at
from xcad_export.parity import run_on_cpu
from xcad_training import artefacts
from xcad_training.samples import Sample

_SPOILT_EVERY = 9
_SHRINKAGE = 0.001
_WIDEST = 1 / 16  # the share of directions left out: real images differ so much in them that they hide foreign ones
_RARE = 0.005  # the share of training images that each warning on focus or exposure would get
_UNUSUAL, _FOREIGN = 2.0, 4.0  # deviations above the validation images' mean distance
_MIN_WASHED_OUT = 0.1
_RARE_SPLIT = 0.05  # more than _RARE, since public data sets do show a second lesion now and then
_MIN_FOUND = 0.8  # of the flawed copies, for a check to be kept


def fit_suitability(
    bundle: Bundle, training: Sequence[Sample], validated: Sequence[Outputs], folder: Path
) -> dict[str, Any]:
    """Write the whitening, and return the limits. `validated` holds the outputs for the validation images."""
    random, looks, masked, prepared = np.random.default_rng(0), [], [], []
    # A surround may mislead a model that never saw one, so for that model it must stay unusual.
    framed = bundle.manifest["recipe"]["diagnosis"]["augmentation"]["artefacts"] > 0
    for index, sample in enumerate(training):
        image = sample.pixels(bundle.preprocessing.decode_size)
        prepared.append(bundle.preprocessing.apply(image))
        looks.append(look_at(image, prepared[-1]))
        masked.append(is_masked(image, looks[-1]))
        if index % _SPOILT_EVERY == 0:  # a poor photograph of the right thing is to be warned of, not refused
            prepared[-1] = bundle.preprocessing.apply(_spoil(image, random, framed))
    trained_on = run_on_cpu(bundle, bundle.cpu_precision, prepared)
    whitening = _whitening(_directions(trained_on))
    np.save(folder / WHITENING, whitening)

    unusual, foreign = _limits([distance(whitening, outputs.summary, direction) for outputs in validated])
    colourfulness, brightness, washed_out, sharpness = np.array(looks).T
    grey, coloured = np.quantile(colourfulness, 1 - _RARE) < GREY, np.quantile(colourfulness, _RARE) > COLOURED
    limits: dict[str, Any] = {
        "colours": "grey" if grey else "colour" if coloured else "any",
        "by_direction": True,
        "unusual": unusual,
        "foreign": foreign,
        "sharpness": float(np.quantile(sharpness, _RARE)),
        "brightness": float(np.quantile(brightness, _RARE)),
        "washed_out": max(float(np.quantile(washed_out, 1 - _RARE)), _MIN_WASHED_OUT),
        "masks_are_rare": bool(np.mean(masked) <= _RARE),
        "split_attention_is_rare": _split_attention_is_rare(trained_on, bundle.grid),
    }
    # A colour photograph's negative is plainly foreign, and a grey scan has no lens to fog.
    flaw, copies = ("negatives", map(np.invert, prepared)) if grey else ("haze", (_haze(p, random) for p in prepared))
    flawed = run_on_cpu(bundle, bundle.cpu_precision, map(bundle.preprocessing.normalise, copies))
    return limits | {flaw: _fit_axis(flaw, trained_on, flawed, validated)}


def _limits(values: Sequence[float] | NDArray[np.float64]) -> list[float]:
    """To warn and to refuse. As rare as the deviations in a normal law, allowing for a small sample's uncertainty."""
    deviations = stats.t.isf(stats.norm.sf([_UNUSUAL, _FOREIGN]), len(values) - 1)
    spread = np.std(values, ddof=1) * np.sqrt(1 + 1 / len(values))
    return [float(np.mean(values) + each * spread) for each in deviations]


def _directions(seen: Sequence[Outputs]) -> NDArray[np.float64]:
    return np.array([direction(outputs.summary) for outputs in seen], np.float64)


def _split_attention_is_rare(trained_on: Sequence[Outputs], grid: Sequence[int]) -> bool:
    share = float(np.mean([is_split(outputs.attention[0, 0].reshape(grid)) for outputs in trained_on]))
    if share > _RARE_SPLIT:
        logger.info(
            "  it won't warn of several lesions, since %.0f%% of the training images would get that", 100 * share
        )
    return share <= _RARE_SPLIT


def _fit_axis(
    flaw: str, trained_on: Sequence[Outputs], flawed: Sequence[Outputs], validated: Sequence[Outputs]
) -> dict[str, Any] | None:
    """Fisher's discriminant, or None if it hardly tells, as when the data itself often has the flaw."""
    before, after = _directions(trained_on), _directions(flawed)
    covariance = np.cov(before.T) + np.cov(after.T)
    covariance += (_SHRINKAGE * covariance.diagonal().mean() + 1e-12) * np.eye(len(covariance))
    axis = np.linalg.solve(covariance, after.mean(axis=0) - before.mean(axis=0)).astype(np.float32)
    midway = float((before + after).mean(axis=0) @ axis / 2)
    likely, sure = (max(limit, midway) for limit in _limits(_directions(validated) @ axis))
    if (found := np.mean(after @ axis > likely)) < _MIN_FOUND:
        logger.info("  it won't check for %s, since it would find only %.0f%% of such pictures", flaw, 100 * found)
        return None
    return {"axis": axis.tolist(), "likely": likely, "sure": sure}


def _haze(image: Pixels, random: np.random.Generator) -> Pixels:
    """A veil of glare, or a tone curve that lifts the dark parts."""
    levels = np.linspace(0, 1, 256)
    veiled = levels + (random.uniform(0.6, 1) - levels) * random.uniform(0.3, 0.6)
    curve = veiled if random.random() < 0.5 else levels ** random.uniform(0.4, 0.65)
    return np.asarray(cv2.LUT(image, np.rint(255 * curve).astype(np.uint8)), np.uint8)


def _spoil(image: Pixels, random: np.random.Generator, framed: bool) -> Pixels:
    kind = random.integers(5 if framed else 4)
    if kind < 2:
        return np.asarray(cv2.GaussianBlur(image, (0, 0), len(image) * random.uniform(0.003, 0.02)), np.uint8)
    if kind < 4:
        gain = random.uniform(0.25, 0.6) if kind == 2 else random.uniform(1.2, 1.7)
        return np.asarray(cv2.convertScaleAbs(image, alpha=gain), np.uint8)
    return artefacts.dark_surround(artefacts.ruler(image, random), random)


def _whitening(summaries: NDArray[np.float64]) -> NDArray[np.float32]:
    mean, spread = summaries.mean(axis=0), summaries.std(axis=0)
    spread += 0.05 * spread.mean() + 1e-6  # a channel that skin never excites must not decide alone
    covariance = np.cov(((summaries - mean) / spread).T) + _SHRINKAGE * np.eye(len(mean))
    variances, directions = np.linalg.eigh(covariance)  # the least first
    rows = (directions / np.sqrt(variances)).T[: len(mean) - int(_WIDEST * len(mean))]
    return np.vstack([mean, rows / spread]).astype(np.float32)
