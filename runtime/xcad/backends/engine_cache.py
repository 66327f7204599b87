"""Keeping TensorRT's engines between runs, and opening the `tensorrt` backend from them."""

import hashlib
import os
import platform
import time
from dataclasses import replace
from pathlib import Path

import platformdirs

from xcad import known_answer
from xcad.backends.engine_backend import EngineBackend
from xcad.backends.protocol import BackendInfo
from xcad.backends.tensorrt import TensorRt, import_tensorrt
from xcad.bundle import Bundle, Precision, digest_of
from xcad.errors import BackendError
from xcad.files import write_atomically
from xcad.log import logger

FORMAT = 1


def engine_folder(named: str | os.PathLike[str] | None = None) -> Path:
    return Path(named) if named is not None else platformdirs.user_cache_path("xcad", appauthor=False) / "engines"


class _EngineFile:
    """One line (format, key, the plan's SHA-256), then the plan. TensorRT trusts a plan, so we check it first."""

    def __init__(self, folder: Path, graph: str, precision: Precision, key: str) -> None:
        self.path, self._key = folder / f"{graph}.{precision}.{key[:16]}.engine", key

    def read(self) -> bytes:
        try:
            header, _, plan = self.path.read_bytes().partition(b"\n")
        except OSError as error:
            reason = f"no engine for this model, TensorRT version and GPU at {self.path} ({error.strerror})"
            raise BackendError(reason) from error
        if header != self._header(plan):
            raise BackendError(f"{self.path} is damaged")
        return plan

    def write(self, plan: bytes) -> None:
        write_atomically(self.path, self._header(plan) + b"\n" + plan)

    def _header(self, plan: bytes) -> bytes:
        return f"xcad-engine {FORMAT} {self._key} {hashlib.sha256(plan).hexdigest()}".encode()


def open_tensorrt(bundle: Bundle, precision: Precision, folder: Path, rebuild: bool, must_store: bool) -> EngineBackend:
    """Engines must give the bundle's known answer, stored ones too: the driver under them may have changed."""
    library = import_tensorrt()
    backend = EngineBackend(BackendInfo("tensorrt", precision))
    try:
        with backend.device.current():
            plans, new = _load_engines(backend, library, bundle, folder, rebuild)
        backend.info = replace(backend.info, engines_sha256=hashlib.sha256(b"".join(plans.values())).hexdigest())
        known_answer.check(bundle, backend)
        _store({file: plans[file] for file in new}, folder, must_store)
    except BaseException:
        backend.close()
        raise
    return backend


def _load_engines(
    backend: EngineBackend, library: TensorRt, bundle: Bundle, folder: Path, rebuild: bool
) -> tuple[dict[_EngineFile, bytes], list[_EngineFile]]:
    """Every graph's plan, and which of them had to be built."""
    device, precision = backend.device, backend.info.precision
    machine = [library.version, device.name, device.capability, platform.system(), platform.machine()]
    plans, new = {}, list[_EngineFile]()
    for number, graph in enumerate(bundle.graphs, 1):
        file = _EngineFile(
            folder, graph, precision, digest_of([bundle.graph_sha256(graph, precision), precision, *machine])
        )
        try:
            plans[file] = file.read()
            backend.engines[graph] = library.load(plans[file])
            continue
        except BackendError as error:
            if not rebuild:
                remedy = f"run xcad-export engines for {bundle.name}, with --precision {precision} --engines {folder}"
                raise BackendError(f"{error}, and rebuilding is forbidden: {remedy}", "no_engine") from error
            if not new:
                logger.warning(
                    "Building TensorRT engines for the %s, once; it can take minutes. Cause: %s",
                    device.name,
                    str(error),
                )
        started = time.perf_counter()
        plans[file] = library.build(bundle.graph(graph, precision), device.capability)
        backend.engines[graph] = library.load(plans[file])
        new.append(file)
        logger.info("  %d of %d: built %s in %.0f s", number, len(bundle.graphs), graph, time.perf_counter() - started)
    return plans, new


def _store(plans: dict[_EngineFile, bytes], folder: Path, must_store: bool) -> None:
    try:
        for file, plan in plans.items():
            file.write(plan)
    except OSError as error:
        message = f"the engines can't be stored in {folder} ({error.strerror}), so the next start will build them again"
        if must_store:
            raise BackendError(message) from error
        logger.warning("Warning: %s", message)
