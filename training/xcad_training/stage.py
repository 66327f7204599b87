"""One stage of training under Lightning: the schedule, the random draws, and resuming."""

import gc
import logging
import math
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.plugins.io import CheckpointIO
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from xcad.errors import DataError
from xcad.log import logger
from xcad_training.recipe import Schedule
from xcad_training.storage import load_state, save_state

Batch = tuple[Tensor, ...]

_WARM_UP = 0.1
_MAX_GRADIENT_NORM = 5.0
_READ_LOSS_EVERY = 10  # steps, since reading it waits for a GPU to finish all that is queued
STOPPED = "Stopped before the end, so there is no new checkpoint. Run the same command again to resume."


@dataclass(frozen=True)
class Cluster:
    """Each process draws a whole batch of its own, and their gradients are averaged."""

    devices: int = 1  # GPUs on each machine, or CPU processes where there are none
    nodes: int = 1

    def check(self) -> None:
        if 0 < (gpus := torch.cuda.device_count()) < self.devices:
            raise DataError(f"--devices is {self.devices}, and the number of GPUs here is {gpus}")


ALONE = Cluster()


class Stage(LightningModule):
    """Each step's randomness follows from the seed and the step's number, so a resumed run equals an unbroken one."""

    optimizer_class = torch.optim.AdamW

    def __init__(self, schedule: Schedule, seed: int, fingerprint: str) -> None:
        """`fingerprint` covers whatever shapes the run, so that only the same run is resumed."""
        super().__init__()
        self.schedule, self.seed, self.fingerprint = schedule, seed, fingerprint
        self._unread_losses: dict[int, Tensor] = {}

    def draw(self, random: np.random.Generator, progress: float) -> Batch:
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def drawing_processes(self) -> int:
        return 0

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [parameter for parameter in self.parameters() if parameter.requires_grad]}]

    def train_dataloader(self) -> Iterable[Batch]:
        steps = _Round(self.schedule.steps_per_round, self._draw_step)
        if processes := self.drawing_processes():
            return DataLoader(
                steps,
                None,
                num_workers=processes,
                pin_memory=True,
                worker_init_fn=_after_fork,
                multiprocessing_context="fork",
            )
        return steps

    def _draw_step(self, index: int) -> Batch:
        # Not by `current_epoch`: on resuming, Lightning starts the drawing processes before it has moved that on.
        step = self.global_step - self.global_step % self.schedule.steps_per_round + index
        return self.draw(np.random.default_rng([self.seed, step, self.global_rank]), self._progress(step))

    def _progress(self, step: int) -> float:
        return step / (self.schedule.rounds * self.schedule.steps_per_round)

    def training_step(self, batch: Batch) -> Tensor:
        torch.manual_seed(self.seed * 2**32 + self.global_step * self.trainer.world_size + self.global_rank)
        loss = self.loss(batch)
        self._unread_losses[self.global_step] = loss.detach()
        if len(self._unread_losses) == _READ_LOSS_EVERY or self.trainer.is_last_batch:
            self._read_losses()
        return loss

    def _read_losses(self) -> None:
        for step, loss in self._unread_losses.items():
            if not loss.isfinite():
                raise DataError(f"the loss is {loss.item()} at step {step}: lower the recipe's learning_rate")
        self.log("loss", self._unread_losses[self.global_step], prog_bar=True)
        self._unread_losses.clear()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        def one_cycle(step: int) -> float:
            progress = self._progress(step)
            if progress < _WARM_UP:
                return 0.04 + 0.96 * progress / _WARM_UP
            return (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2

        rate, decay = self.schedule.learning_rate, self.schedule.weight_decay
        optimizer = self.optimizer_class(self.parameter_groups(), rate, weight_decay=decay, fused=True)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, one_cycle)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_train_start(self) -> None:
        if self.trainer.world_size > 1 and threading.current_thread() is threading.main_thread():
            # As for Ctrl-C. Lightning's own handler waits for the other processes, which may be waiting for this one.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        # The fused optimiser walks raw memory, so restored moments must be laid out as their channels-last weights are.
        for parameter, state in self.trainer.optimizers[0].state.items():
            for moment in state.keys() - {"step"}:
                state[moment] = torch.empty_like(parameter).copy_(state[moment])

    def on_train_epoch_start(self) -> None:
        if self.current_epoch == self.schedule.rounds - 1:  # the last figures shown must be the final weights'
            self.trainer.check_val_every_n_epoch = 1

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # Lightning's own clipping refuses a fused optimiser under mixed precision.
        torch.nn.utils.clip_grad_norm_(self.parameters(), _MAX_GRADIENT_NORM)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["fingerprint"], checkpoint["processes"] = self.fingerprint, self.trainer.world_size

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        now = self.trainer.world_size
        before, unfinished = checkpoint.get("processes", now), checkpoint["epoch"] + 1 < self.schedule.rounds
        if before != now and unfinished and self.trainer.is_global_zero:
            logger.warning("Warning: this run had %d devices and now has %d, so its batch size changes.", before, now)

    def fit(self, resume_file: Path, cluster: Cluster = ALONE) -> bool:
        """Train to the end of the schedule, from `resume_file` if it exists, saving there after each round.

        Returns whether this is the cluster's first process.
        """
        check_resumable(resume_file, self.fingerprint)
        resuming = resume_file if resume_file.exists() else None
        on_terminal = sys.stdout.isatty()
        trainer = Trainer(
            max_epochs=self.schedule.rounds,
            check_val_every_n_epoch=self.schedule.validate_every,
            devices=cluster.devices,
            num_nodes=cluster.nodes,
            strategy="auto" if cluster == ALONE else "ddp",
            use_distributed_sampler=False,
            precision="bf16-mixed" if has_fast_bf16() else "32-true",
            plugins=[_SafetensorsIO()],
            callbacks=[_SaveEachRound(resume_file), TQDMProgressBar() if on_terminal else _LineEachRound()],
            enable_progress_bar=on_terminal,
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
        )
        try:
            trainer.fit(self, ckpt_path=resuming)
        except SystemExit:
            # After SIGTERM, Lightning's status would be 0, and a script would export an older checkpoint.
            sys.exit(STOPPED if trainer.is_global_zero else 1)
        return trainer.is_global_zero


def check_resumable(resume_file: Path, fingerprint: str) -> None:
    if resume_file.exists() and load_state(resume_file).get("fingerprint") != fingerprint:
        raise DataError(
            f"{resume_file} is from another recipe, data, split, parent or teacher (an upgrade can replace a shipped "
            "model): go back to those, choose a new --out, or delete this one file, which keeps the stages before it"
        )


@rank_zero_only
def announce(line: str) -> None:
    """Once, however many processes train."""
    logger.info("%s", line)


def quieten_lightning() -> None:
    """For commands. Its advice on worker processes, frozen layers and loggers doesn't apply."""
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="lightning")


def has_fast_bf16() -> bool:
    if torch.cuda.is_available():
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def _after_fork(_: int) -> None:
    """Neither OpenCV's threads nor CUDA survive a fork, and collecting the parent's tensors would call CUDA."""
    cv2.setNumThreads(0)
    gc.freeze()


class _Round(Dataset[Batch]):
    def __init__(self, steps: int, draw: Callable[[int], Batch]) -> None:
        self._steps, self._draw = steps, draw

    def __len__(self) -> int:
        return self._steps

    def __getitem__(self, index: int) -> Batch:
        return self._draw(index)

    def __iter__(self) -> Iterator[Batch]:
        return map(self._draw, range(self._steps))


class _LineEachRound(Callback):
    """For a log file, which a progress bar would flood."""

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        done, metrics = trainer.current_epoch + 1, trainer.progress_bar_metrics
        validated = done % (trainer.check_val_every_n_epoch or 1) == 0  # else its figures are an earlier round's
        if trainer.is_global_zero:
            figures = ", ".join(f"{name} {metrics[name]:.3f}" for name in (metrics if validated else ["loss"]))
            logger.info("Round %d of %d: %s", done, trainer.max_epochs, figures)


class _SaveEachRound(Callback):
    def __init__(self, path: Path) -> None:
        self._path = path

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.save_checkpoint(self._path, weights_only=False)


class _SafetensorsIO(CheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        save_state(Path(path), checkpoint)

    def load_checkpoint(
        self, path: str | Path, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        return load_state(Path(path))

    def remove_checkpoint(self, path: str | Path) -> None:
        Path(path).unlink()
