"""Fitting the suitability check. It learns from the model's own kind of image alone."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from xcad.bundle import Bundle, Precision
from xcad.decoding import Outputs
from xcad.islands import is_split
from xcad.log import logger
from xcad.preprocessing import Pixels
from xcad.suitability import COLOURED, GREY, WHITENING, Look, direction, distance, has_full_channel, is_masked, look_at
from xcad_export.flaws import OF_PHOTOGRAPHS, OF_SCANS, SWAPPED_CHANNELS, fit_axis
from xcad_export.limits import all_and_each, upper_limit
from xcad_export.parity import run_on_cpu
from xcad_training import artefacts
from xcad_training.samples import Sample

_SPOILT_EVERY = 9
_MIN_SWAPPED, _MAX_SWAPPED = 128, 2000  # pictures; a few are repeated, so that each is seen in several orders
_SHRINKAGE = 0.001
_WIDEST = 1 / 16  # the share of directions left out: real images differ so much in them that they hide foreign ones
_RARE = 0.005  # the share of a data set's training images that each warning on focus or exposure would get
_UNUSUAL, _FOREIGN = 2.0, 4.0  # deviations above the validation images' mean distance
_FOREIGN_IN_EACH = 3.0  # the same, for each data set apart
_MIN_WASHED_OUT = 0.1
_RARE_SPLIT = 0.05  # more than _RARE, since public data sets do show a second lesion now and then


def fit_suitability(
    bundle: Bundle,
    training: Sequence[Sample],
    validated: Sequence[Outputs],
    folder: Path,
    validated_sets: Sequence[str] = (),
) -> dict[str, Any]:
    """Write the whitening, and return the limits.

    `validated` holds the outputs for the validation images, and `validated_sets` each one's data set.
    """
    random, looks, masked, full, prepared, usual = np.random.default_rng(0), [], [], [], [], []
    # A surround may mislead a model that never saw one, so for that model it must stay unusual.
    framed = bundle.manifest["recipe"]["diagnosis"]["augmentation"]["artefacts"] > 0
    for index, sample in enumerate(training):
        image = sample.pixels(bundle.preprocessing.decode_size)
        prepared.append(bundle.preprocessing.apply(image))
        looks.append(look_at(image, prepared[-1]))
        masked.append(is_masked(image, looks[-1]))
        full.append(has_full_channel(image))
        spoilt = index % _SPOILT_EVERY == 0  # a poor photograph of the right thing is to be warned of, not refused
        usual.append(bundle.preprocessing.apply(_spoil(image, random, framed)) if spoilt else prepared[-1])
    trained_on = _in_both_precisions(bundle, usual)
    whitening = _whitening(_directions(trained_on))
    np.save(folder / WHITENING, whitening)

    distances = np.array([distance(whitening, outputs.summary, direction) for outputs in validated])
    split = [is_split(outputs.attention[0, 0].reshape(bundle.grid)) for outputs in trained_on]
    limits = _limits_of_looks(looks, [sample.data_set for sample in training]) | {
        "by_direction": True,
        "unusual": upper_limit(distances, _UNUSUAL, validated_sets),
        "foreign": max(upper_limit(distances, _FOREIGN), upper_limit(distances, _FOREIGN_IN_EACH, validated_sets)),
        "masks_are_rare": _is_rare(masked, _RARE, "warn of black corners"),
        "full_channels_are_rare": _is_rare(full, _RARE, "refuse a full colour channel"),
        "split_attention_is_rare": _is_rare(split, _RARE_SPLIT, "warn of several lesions"),
    }
    if limits["colours"] == "any":
        logger.info("  it won't refuse a picture for being grey or in colour: the training images aren't clearly one")
    grey = limits["colours"] == "grey"
    as_saved = partial(_directions_as_saved, bundle, None if grey else random)
    sound, held_out = as_saved(prepared), _directions(validated)
    for flaw in OF_SCANS if grey else OF_PHOTOGRAPHS:
        flawed = as_saved(flaw.draw(image, random) for image in prepared)
        limits[flaw.name] = fit_axis(flaw, sound, flawed, held_out, validated_sets)
    if not grey:
        sound, flawed = _sound_and_swapped(bundle, prepared[:_MAX_SWAPPED], framed)
        limits[SWAPPED_CHANNELS.name] = fit_axis(SWAPPED_CHANNELS, sound, flawed, held_out, validated_sets)
    return limits


def _in_both_precisions(bundle: Bundle, images: Sequence[Pixels]) -> list[Outputs]:
    """Half each, in any order. A fit through INT8 alone can refuse sound pictures in fp32."""
    halves = np.array_split(np.random.default_rng(0).permutation(len(images)), 2)
    precisions: tuple[Precision, ...] = (bundle.cpu_precision, "fp32")
    return [
        outputs
        for precision, half in zip(precisions, halves, strict=True)
        for outputs in run_on_cpu(bundle, precision, (images[index] for index in half))
    ]


def _sound_and_swapped(bundle: Bundle, prepared: Sequence[Pixels], framed: bool) -> list[NDArray[np.float64]]:
    """Half are poor photographs, since this check refuses, and would otherwise take a dark one for swapped."""
    random = np.random.default_rng(0)
    repeated = (image for image in prepared for _ in range(math.ceil(_MIN_SWAPPED / len(prepared))))
    pictures = [_spoil(image, random, framed) if random.random() < 0.5 else image for image in repeated]
    swapped = (SWAPPED_CHANNELS.draw(image, random) for image in pictures)
    return [_directions_as_saved(bundle, random, images) for images in (pictures, swapped)]


def _directions_as_saved(
    bundle: Bundle, random: np.random.Generator | None, images: Iterable[Pixels]
) -> NDArray[np.float64]:
    """With `random`, some as JPEG, which wipes out traces that a drawn flaw leaves and a real one doesn't."""
    saved = images if random is None else (_sometimes_compressed(image, random) for image in images)
    return _directions(run_on_cpu(bundle, bundle.cpu_precision, map(bundle.preprocessing.normalise, saved)))


def _limits_of_looks(looks: Sequence[Look], data_sets: Sequence[str]) -> dict[str, Any]:
    groups = all_and_each(np.array(looks), data_sets)
    lowest = Look(*np.min([np.quantile(group, _RARE, axis=0) for group in groups], axis=0).tolist())
    highest = Look(*np.max([np.quantile(group, 1 - _RARE, axis=0) for group in groups], axis=0).tolist())
    # Of all the images, so that a few stray ones in a small data set can't switch a refusal off.
    palest, most_vivid = np.quantile([look.colourfulness for look in looks], [_RARE, 1 - _RARE])
    return {
        "colours": "grey" if most_vivid < GREY else "colour" if palest > COLOURED else "any",
        "sharpness": lowest.sharpness,
        "brightness": lowest.brightness,
        "washed_out": max(highest.washed_out, _MIN_WASHED_OUT),
    }


def _directions(seen: Sequence[Outputs]) -> NDArray[np.float64]:
    return np.array([direction(outputs.summary) for outputs in seen], np.float64)


def _is_rare(found: Sequence[bool], limit: float, check: str) -> bool:
    """The model goes without a check for something that its own training images often show."""
    share = float(np.mean(found))
    if share > limit:
        logger.info("  it won't %s, since it would do so for %.1f%% of the training images", check, 100 * share)
    return share <= limit


def _sometimes_compressed(image: Pixels, random: np.random.Generator) -> Pixels:
    return artefacts.compress(image, int(random.integers(70, 96))) if random.random() < 0.5 else image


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
