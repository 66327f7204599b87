"""What xcad says of one image."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from xcad.backends.protocol import BackendInfo
from xcad.version import __version__

SCHEMA = 1

Grid = NDArray[np.float32]


@dataclass(frozen=True)
class Notice:
    code: str
    message: str


@dataclass(frozen=True)
class Malignancy:
    score: float
    threshold: float
    flagged: bool


@dataclass(frozen=True)
class Diagnosis:
    code: str
    name: str
    probability: float


@dataclass(frozen=True)
class Step:
    code: str
    name: str
    probability: float
    conditional: float  # given the step before
    attention: Grid = field(repr=False, compare=False)


@dataclass(frozen=True)
class Finding:
    attribute: str
    value: str
    probability: float


@dataclass(frozen=True)
class ModelInfo:
    name: str
    version: str
    sha256: str


@dataclass(frozen=True, kw_only=True)
class Result:
    """Unless `status` is "ok", `reason` is set and every clinical field is None."""

    image: str | None = None
    status: Literal["ok", "unsuitable", "error"]
    reason: Notice | None = None
    malignancy: Malignancy | None = None
    diagnosis: Diagnosis | None = None
    probabilities: dict[str, float] | None = None
    path: tuple[Step, ...] | None = None
    findings: tuple[Finding, ...] | None = None
    sentence: str | None = None
    pointing: Grid | None = field(default=None, repr=False, compare=False)
    warnings: tuple[Notice, ...] = ()
    model: ModelInfo
    backend: BackendInfo
    views: int = 1  # how many were averaged
    timings_ms: dict[str, float] = field(default_factory=dict, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The object that `xcad-infer --json` prints. It leaves out the maps, and `views` if there was one."""
        return {"schema": SCHEMA, **asdict(self, dict_factory=_json_fields), "xcad_version": __version__}


def _json_fields(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in fields
        if name not in ("attention", "pointing") and (name != "views" or value > 1)
    }
