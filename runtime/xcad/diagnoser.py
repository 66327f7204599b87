"""The library's front door."""

import numbers
import os
import time
from collections.abc import Callable
from dataclasses import replace

from xcad.backends.selection import BackendChoice, PrecisionChoice, Request, default_threads, open_backend
from xcad.bundle import DEFAULT_MODEL, Bundle
from xcad.decoding import Floats, Outputs
from xcad.errors import XcadError
from xcad.images import Channels, ImageSource, read_image
from xcad.interpretation import interpret, model_info
from xcad.lanes import Lanes
from xcad.notices import RAW
from xcad.preprocessing import Pixels
from xcad.result import Result
from xcad.sideline import Sideline
from xcad.suitability import Frame, Judgement, Suitability, look_at, objection
from xcad.views import VIEWS


class Diagnoser:
    """A model, loaded on a backend. Safe to share between threads.

    `threads` is how many CPU threads it may keep busy. With `workers` above 1 they are divided among that many
    concurrent calls, which gives more images a second and each of them later.
    `views` averages that many flipped and rotated views of each image, for that many times the work.
    `engines` is the folder for TensorRT's engines; with `rebuild=False`, those found there are used or none.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        backend: BackendChoice = "auto",
        precision: PrecisionChoice = "auto",
        *,
        threads: int | None = None,
        workers: int = 1,
        views: int = 1,
        engines: str | os.PathLike[str] | None = None,
        rebuild: bool = True,
    ) -> None:
        threads = default_threads() if threads is None else threads
        if not all(isinstance(count, numbers.Integral) and 1 <= count <= 256 for count in (threads, workers)):
            raise XcadError(
                f"threads and workers must be from 1 to 256, got {threads!r} and {workers!r}", "bad_argument"
            )
        if not hasattr(views, "__index__") or not 1 <= views <= len(VIEWS):
            raise XcadError(f"views must be from 1 to {len(VIEWS)}, got {views!r}", "bad_argument")
        self._bundle, self._views = Bundle(model), int(views)
        self._suitability = Suitability(self._bundle)
        request = Request(backend, precision, max(int(threads // workers), 1), engines, rebuild)
        self._backend = open_backend(self._bundle, request)
        lanes = min(workers, threads) if self._backend.concurrent else 1
        self._lanes = Lanes(self._bundle, self._backend, lanes, self._views, pooled=request.threads > 1)
        self._sideline = Sideline() if self._lanes.joined and request.threads > 1 else None

    def diagnose(self, image: ImageSource, *, channels: Channels | None = None, force: bool = False) -> Result:
        """Diagnose a path, a file's bytes, a PIL image, or a uint8 array whose `channels` are given.

        An unsuitable image is a result, unless `force` has it diagnosed with a warning. Errors raise XcadError.
        """
        started = time.perf_counter()
        pixels, is_raw = read_image(image, channels, self._bundle.preprocessing.decode_size)
        loaded = time.perf_counter()
        prepared = self._bundle.preprocessing.apply(pixels)
        reason = objection(pixels, prepared)
        ready = time.perf_counter()
        if reason is None or force:
            outputs, (foreign, doubts) = self._decode_and_judge(pixels, prepared)
            reason, doubts = reason or foreign, [RAW, *doubts] if is_raw else doubts
        name, backend = os.fsdecode(image) if isinstance(image, str | os.PathLike) else None, self._backend.info
        if reason is None or force:
            result = interpret(self._bundle, outputs, backend, name, doubts if reason is None else [reason, *doubts])
        else:
            result = Result(
                image=name, status="unsuitable", reason=reason, model=model_info(self._bundle), backend=backend
            )
        result = result if self._views == 1 else replace(result, views=self._views)
        done = time.perf_counter()
        spans = {"load": loaded - started, "preprocess": ready - loaded, "model": done - ready, "total": done - started}
        result.timings_ms.update({stage: round(1e6 * seconds) / 1000 for stage, seconds in spans.items()})
        return result

    def _decode_and_judge(self, pixels: Pixels, prepared: Pixels) -> tuple[Outputs, Judgement]:
        """The steps after the encoder use one core, so another can judge the picture meanwhile."""
        offered: list[Callable[[], Judgement]] = []
        # A late job must not keep the model alive, nor read a caller's array that may have been freed.
        suitability, frame = self._suitability, Frame.of(pixels)

        def judge(summary: Floats) -> Judgement:
            return suitability.judge(look_at(frame.thumbnail, prepared), summary, frame)

        def offer(summary: Floats) -> None:
            if self._sideline is not None:
                offered.append(self._sideline.offer(lambda: judge(summary)))

        outputs = self._lanes.decode(prepared, offer)
        reason, doubts = offered[0]() if offered else judge(outputs.summary)
        return outputs, (reason, doubts + suitability.doubt_attention(outputs.attention))

    def close(self) -> None:
        """Wait for the images in hand, then free the model."""
        self._lanes.close()
        if self._sideline is not None:
            self._sideline.close()

    def __enter__(self) -> "Diagnoser":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
