"""A model on disk: a folder of graphs and weights, described by `manifest.json`."""

import hashlib
import itertools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from xcad.errors import BundleError, DataError
from xcad.lexicon import SILENT, Lexicon
from xcad.preprocessing import Preprocessing
from xcad.taxonomy import Taxonomy
from xcad.writing import writer_for

Precision = Literal["fp32", "fp16", "int8"]

FORMAT = 4
MANIFEST = "manifest.json"
GRAPHS = ("encoder", "taxonomy_step", "justify", "sentence_step")
JOINED = "decoders"  # the steps up to the sentence as one graph, which a bundle may have for INT8
DEFAULT_MODEL = "dermoscopy"
MAX_MANIFEST_BYTES = 16 * 2**20

_SHIPPED = Path(__file__).parent / "models"
_REMEDY = "Reinstall xcad, or copy or export the model again"


class Bundle:
    """Each file is checked against its hash when it is first asked for, so start-up reads only what it runs."""

    def __init__(self, model: str | os.PathLike[str] = DEFAULT_MODEL) -> None:
        self.folder = _locate(model)
        self.manifest = manifest = _read_manifest(self.folder / MANIFEST)
        self._verified: set[str] = set()
        try:
            self.name: str = manifest["name"]
            self.version: str = manifest["version"]
            self.sha256: str = manifest["sha256"]
            self.threshold: float | None = manifest["thresholds"]["malignancy"]
            self.vocabulary: list[str] = manifest["vocabulary"]
            self.grid: tuple[int, ...] = tuple(manifest["grid"])
            self.preprocessing = Preprocessing(**manifest["preprocessing"])
            self.taxonomy = Taxonomy(manifest["taxonomy"])
            self.justifies = manifest["lexicon"] is not None
            self.lexicon = Lexicon(manifest["lexicon"] or SILENT)
            self.write_sentence = writer_for(self.lexicon)
            self.networks = [network_graphs(fold) for fold in range(manifest["folds"])]
            self.graphs = [*itertools.chain(*self.networks), *(GRAPHS[2:] if self.justifies else ())]
            described = [*self.graphs, JOINED] if JOINED in manifest["graphs"] else self.graphs
            self.tensors: dict[str, dict[str, Any]] = {name: manifest["graphs"][name]["tensors"] for name in described}
            self.precisions: list[Precision] = list(manifest["graphs"]["encoder"]["files"])
        except (KeyError, TypeError, DataError) as error:
            raise BundleError(f"{self.folder / MANIFEST} is incomplete ({error!r}). {_REMEDY}") from error

    @property
    def cpu_precision(self) -> Precision:
        """The CPU's default, through which export fits the thresholds."""
        return "int8" if "int8" in self.precisions else "fp32"

    def graph(self, graph: str, precision: Precision) -> Path:
        """The ONNX file, once it and the weights that it refers to are known to be intact."""
        paths = [self.file(name) for name in self._graph_files(graph, precision)]
        return paths[0]

    def graph_sha256(self, graph: str, precision: Precision) -> str:
        """Identifies the graph together with its weights."""
        return digest_of([self.manifest["files"][name] for name in self._graph_files(graph, precision)])

    def file(self, name: str) -> Path:
        path = self.folder / name
        if name not in self._verified:
            try:
                intact = file_sha256(path) == self.manifest["files"][name]
            except OSError as error:
                raise BundleError(f"{path} can't be read: {error.strerror}. {_REMEDY}") from error
            if not intact:
                raise BundleError(f"{path} is damaged: its SHA-256 is not the manifest's. {_REMEDY}")
            self._verified.add(name)
        return path

    def _graph_files(self, graph: str, precision: Precision) -> list[str]:
        return list(self.manifest["graphs"][graph]["files"][precision])


def network_graphs(fold: int) -> tuple[str, str]:
    """The names of one diagnosis network's encoder and step. A model trained in k folds has k networks."""
    suffix = f"-{fold + 1}" if fold else ""
    return f"encoder{suffix}", f"taxonomy_step{suffix}"


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**18):
            digest.update(block)
    return digest.hexdigest()


def digest_of(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def manifest_sha256(manifest: Mapping[str, Any]) -> str:
    """The model's identity. It covers every other field, and through `files` every file."""
    return digest_of({key: value for key, value in manifest.items() if key != "sha256"})


def _locate(model: str | os.PathLike[str]) -> Path:
    shipped = {manifest.parent.name: manifest.parent for manifest in _SHIPPED.glob(f"*/{MANIFEST}")}
    if isinstance(model, str) and model.lower() in shipped:
        return shipped[model.lower()]
    if isinstance(model, str | os.PathLike) and os.path.isfile(Path(model) / MANIFEST):
        return Path(model).absolute()
    raise BundleError(f"{model} is neither a shipped model ({', '.join(sorted(shipped))}) nor a folder with {MANIFEST}")


def _read_manifest(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_MANIFEST_BYTES:
            raise BundleError(f"{path} is past the limit of {MAX_MANIFEST_BYTES // 2**20} MiB")
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        if manifest["format"] > FORMAT:
            raise BundleError(f"{path} has format {manifest['format']}; this xcad reads up to {FORMAT}. Upgrade xcad")
        intact = manifest["sha256"] == manifest_sha256(manifest)
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise BundleError(f"{path} is damaged ({type(error).__name__}: {error}). {_REMEDY}") from error
    if not intact:
        raise BundleError(f"{path} is damaged or was edited: its content doesn't match its sha256. {_REMEDY}")
    return manifest
