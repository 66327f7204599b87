"""What is compared, and how long it is trained. Needs no torch."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Settings:
    encoder: str = "resnet18.a1_in1k"
    pretrained: bool = True
    size: int = 160
    depth: int = 128  # D, after the projection
    steps: int = 150
    batch: int = 64
    learning_rate: float = 3e-3
    checks: int = 5  # on validation, evenly spaced
    seeds: int = 3


@dataclass(frozen=True)
class Variant:
    name: str
    taxonomy: str
    flat: bool = False  # one decision among all of the taxonomy's leaves
    hierarchical_weight: float = 1.0
    channel_reduction: int = 2  # r
    inference: Literal["CI1", "CI2"] = "CI1"
    embedding: int = 50  # M
    hidden: int = 256  # P


def _flat(baseline: Variant) -> Variant:
    return replace(baseline, name="Flat classifier", flat=True, hierarchical_weight=0)


_ISIC2017 = Variant("Hierarchical loss, r = 2, CI1, M = 50, P = 256", "isic2017")
_HAM10000 = Variant("T = 3", "isic2018-t3")
_TABLE_3 = ((50, 512), (50, 1024), (100, 512), (300, 512))

# For each data set, the baseline comes first.
STUDIES = {
    "isic2017": [
        _ISIC2017,
        replace(_ISIC2017, name="No hierarchical loss", hierarchical_weight=0),
        *(replace(_ISIC2017, name=f"r = {r}", channel_reduction=r) for r in (1, 4, 8, 16)),
        replace(_ISIC2017, name="CI2", inference="CI2"),
        *(replace(_ISIC2017, name=f"M = {m}, P = {p}", embedding=m, hidden=p) for m, p in _TABLE_3),
        _flat(_ISIC2017),
    ],
    "ham10000": [
        _HAM10000,
        Variant("T = 2", "isic2018-t2"),
        Variant("Inverted", "isic2018-inverted"),
        _flat(_HAM10000),
    ],
}
