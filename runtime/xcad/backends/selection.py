"""Choosing and opening a backend."""

import os
from dataclasses import dataclass
from typing import Literal, get_args

import cv2

from xcad import known_answer, machine
from xcad.backends.onnx_runtime import CpuBackend
from xcad.backends.protocol import Backend
from xcad.bundle import Bundle, Precision
from xcad.errors import BackendError
from xcad.log import logger

BackendChoice = Literal["auto", "cpu", "cuda", "tensorrt"]
PrecisionChoice = Literal["auto", "fp32", "fp16", "int8"]

# In the order that `auto` tries them, each with its default precision first.
PRECISIONS: dict[BackendChoice, tuple[Precision, ...]] = {
    "tensorrt": ("fp16", "fp32"),
    "cuda": ("fp16", "fp32"),
    "cpu": ("int8", "fp32"),
}

_MAX_DEFAULT_THREADS = 8


def default_threads() -> int:
    return min(cv2.getNumberOfCPUs(), _MAX_DEFAULT_THREADS)  # OpenCV's count honours affinity and container limits


@dataclass(frozen=True)
class Request:
    backend: BackendChoice = "auto"
    precision: PrecisionChoice = "auto"
    threads: int = 1
    engines: str | os.PathLike[str] | None = None
    rebuild: bool = True
    must_store: bool = False  # whether new engines that can't be stored are an error

    def candidates(self) -> list[BackendChoice]:
        for value, choices in ((self.backend, get_args(BackendChoice)), (self.precision, get_args(PrecisionChoice))):
            if value not in choices:
                raise BackendError(f"expected one of {', '.join(choices)}, got {value!r}", "bad_argument")
        names: list[BackendChoice] = list(PRECISIONS) if self.backend == "auto" else [self.backend]
        if self.engines is not None or not self.rebuild:  # whoever names their engines wants nothing else to run
            if "tensorrt" not in names:
                raise BackendError(f"engines are for the tensorrt backend, not {self.backend}", "bad_argument")
            names = ["tensorrt"]
        if able := [name for name in names if self.precision in ("auto", *PRECISIONS[name])]:
            return able
        offered = " or ".join(PRECISIONS[names[0]])
        raise BackendError(f"the {names[0]} backend runs {offered}, not {self.precision}", "bad_argument")

    def precision_on(self, backend: BackendChoice, bundle: Bundle) -> Precision:
        if self.precision != "auto":
            return self.precision
        return bundle.cpu_precision if backend == "cpu" else PRECISIONS[backend][0]


def open_backend(bundle: Bundle, request: Request) -> Backend:
    *preferred, last = request.candidates()
    for name in preferred:
        try:
            return _open(name, bundle, request)
        except BackendError as error:
            # Not installed is ordinary. Installed and failing is something that the user should hear of.
            say = logger.debug if error.code == "backend_unavailable" else logger.warning
            say("Not using %s: %s", name, str(error))
    return _open(last, bundle, request)


def _open(name: BackendChoice, bundle: Bundle, request: Request) -> Backend:
    precision = request.precision_on(name, bundle)
    if precision not in bundle.precisions:
        raise BackendError(f"{bundle.name} was exported without {precision}: use the precision auto", "bad_argument")
    if name == "cpu":
        return CpuBackend(bundle, precision, request.threads)
    if machine.nvidia_driver() is None:
        raise BackendError(
            f"the {name} backend needs an NVIDIA GPU, and no driver was found. "
            "Install NVIDIA's driver (on a Jetson, JetPack), or use the cpu backend, in int8 or fp32",
            "backend_unavailable",
        )
    if name == "cuda":
        from xcad.backends.ort_cuda import CudaBackend

        return _proved(bundle, CudaBackend(bundle, precision))
    from xcad.backends.engine_cache import engine_folder, open_tensorrt

    return open_tensorrt(bundle, precision, engine_folder(request.engines), request.rebuild, request.must_store)


def _proved(bundle: Bundle, backend: Backend) -> Backend:
    """ONNX Runtime moves an operator that CUDA lacks to the CPU, where it never sees a bound input change."""
    try:
        known_answer.check(bundle, backend)
    except BaseException:
        backend.close()
        raise
    return backend
