"""One image's report, which prints on one page."""

import base64
import io
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from PIL import Image

from xcad.bundle import Bundle
from xcad.picture import PANEL, overlay, resized
from xcad.preprocessing import Pixels
from xcad.report.templating import templates
from xcad.result import Result
from xcad.taxonomy import ROOT, Taxonomy

PHOTOGRAPH = 800  # pixels, for the longer side
_MAX_BRANCHES = 12  # as many as fit beside the photograph


class Branch(NamedTuple):
    name: str
    depth: int
    score: float
    taken: bool
    leaf: bool


def report_html(
    result: Result,
    photograph: Pixels,
    bundle: Bundle,
    name: str | None,
    patient_id: str | None,
    time: datetime,
    *,
    source_sha256: str | None = None,
) -> str:
    """`photograph` is the upright RGB image that gave `result`. A result with no diagnosis gets its reason instead."""
    small = resized(photograph, PANEL)
    branches = tree(result, bundle.taxonomy) if result.status == "ok" else []
    return templates.get_template("report.html").render(
        result=result,
        name=name,
        patient_id=patient_id,
        time=time,
        source_sha256=source_sha256,
        intended_use=bundle.manifest.get("intended_use"),
        photograph=_data_uri(resized(photograph, min(PHOTOGRAPH, max(photograph.shape[:2])))),
        aspect=small.shape[1] / small.shape[0],
        branches=branches,
        omitted=len(bundle.taxonomy.leaves) - sum(branch.leaf for branch in branches),
        maps=[_data_uri(overlay(small, step.attention)) for step in result.path or ()],
        pointing=None if result.pointing is None else _data_uri(overlay(small, result.pointing)),
    )


def tree(result: Result, taxonomy: Taxonomy) -> list[Branch]:
    """The taxonomy from top to bottom. Of a large one, the path and the highest scores."""
    assert result.path is not None and result.probabilities is not None
    nodes, taken = taxonomy.nodes, {step.code for step in result.path}
    scores = {
        index: sum(result.probabilities[nodes[leaf].code] for leaf in taxonomy.leaves_under(index))
        for index in range(1, len(nodes))
    }
    ranked = sorted(scores, key=lambda index: (nodes[index].code not in taken, -scores[index]))
    shown = set(ranked[: max(_MAX_BRANCHES, len(taken))])

    def under(parent: int) -> Iterator[Branch]:
        for child in taxonomy.children[parent]:
            if child in shown:
                node = nodes[child]
                yield Branch(node.name, node.depth, scores[child], node.code in taken, not taxonomy.children[child])
                yield from under(child)

    return list(under(ROOT))


def _data_uri(pixels: Pixels) -> str:
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "JPEG", quality=90, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
