"""Measuring each kind of map on a split. All but Grad-CAM comes from the runtime."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xcad import Diagnoser
from xcad.bundle import Bundle
from xcad_benchmarks.answers import diagnose_pixels, progress
from xcad_benchmarks.bootstrap import Bootstrap
from xcad_benchmarks.explanations import maps
from xcad_benchmarks.explanations.grad_cam import grad_cam
from xcad_benchmarks.tables import Report, Row
from xcad_benchmarks.targets import Targets, at_least
from xcad_training.images import leaf_labels
from xcad_training.model import Model
from xcad_training.samples import Sample, draw_lot, read_named


class Probe(NamedTuple):
    """One image's measurements. Without an outline, its lesion and what is inside are zero."""

    lesion: float  # a share of the frame
    inside: dict[str, float]  # by map
    drop: dict[str, float]


def probe_samples(
    bundle: Bundle, diagnoser: Diagnoser, model: Model, samples: Sequence[Sample], hide: float
) -> list[Probe]:
    return [_probe(bundle, diagnoser, model, sample, hide) for sample in progress(samples, "Hiding cells")]


def _probe(bundle: Bundle, diagnoser: Diagnoser, model: Model, sample: Sample, hide: float) -> Probe:
    image, random = sample.pixels(bundle.preprocessing.decode_size), np.random.default_rng(draw_lot(sample.name))
    taxonomy, result = bundle.taxonomy, diagnose_pixels(diagnoser, image)
    assert result.diagnosis is not None
    code, probability = result.diagnosis.code, result.diagnosis.probability
    candidates = maps.own_maps(result, len(taxonomy.levels)) | {
        "Grad-CAM": grad_cam(model, bundle.preprocessing.apply(image), taxonomy.leaves[taxonomy.codes.index(code)]),
        "Centred blob": maps.centred_blob(bundle.grid),
        "Random maps": maps.random_map(bundle.grid, random),
    }
    outline = sample.outline
    cover = np.zeros(bundle.grid) if outline is None else maps.lesion_cover(read_named(outline), bundle.grid)
    inside, drop = {}, {}
    for name, cells in candidates.items():
        hidden = diagnose_pixels(diagnoser, maps.hide_top_cells(image, cells, hide, random))
        assert hidden.probabilities is not None
        inside[name], drop[name] = maps.share_inside(cells, cover), probability - hidden.probabilities[code]
    return Probe(float(cover.mean()), inside, drop)


def score_explanations(
    bundle: Bundle, samples: Sequence[Sample], probes: Sequence[Probe], hide: float, targets: Targets
) -> Report:
    bootstrap = Bootstrap(leaf_labels(samples, bundle.taxonomy))
    lesion = np.array([probe.lesion for probe in probes])
    outlined, rows = lesion > 0, []
    attention_drop = np.array([probe.drop[maps.ATTENTION] for probe in probes])
    for name in probes[0].inside:
        inside, drop = np.array([(probe.inside[name], probe.drop[name]) for probe in probes]).T
        figures = [
            bootstrap.mean("Share inside the outline", inside, outlined, ".1%"),
            bootstrap.ratio("Times the lesion's share", inside, lesion, ".2f"),
            bootstrap.mean("Drop in probability", drop),
            bootstrap.mean("Drop, less attention's", drop - attention_drop, style="+.3f"),
        ]
        rows.append(Row(name, figures))
    ratio = replace(rows[0].figures[1], name="Attention inside the lesion, times the lesion's share of the frame")
    headline = [
        at_least(targets.attention_ratio, ratio),
        bootstrap.mean(f"The lesion's share of the frame ({outlined.sum()} outlines)", lesion, outlined, ".1%"),
    ]
    title = f"Each map; the drop is in the diagnosis's probability when the map's top {hide:.0%} of cells are hidden"
    return Report(headline, {title: rows}, list(_notes(bundle, bool(outlined.any()))))


def _notes(bundle: Bundle, has_outlines: bool) -> Iterator[str]:
    training = bundle.manifest["recipe"]["diagnosis"]
    if not has_outlines:
        yield "These images have no outlines, so the shares inside them are n/a."
    if not bundle.justifies:
        yield "The model has no justifier, and so no pointing map."
    if training["outline_weight"]:
        yield (
            f"Training used outlines to keep attention on the lesion (outline_weight {training['outline_weight']:g}), "
            "so its share inside them was taught, and is no evidence that the model found the lesion unaided."
        )
    if erasing := training["augmentation"]["erasing"]:
        yield f"Training hid a patch in {erasing:.0%} of its images, which may make every drop smaller."
