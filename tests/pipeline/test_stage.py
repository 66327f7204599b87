"""What every stage of training shares."""

import math
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from xcad.errors import DataError
from xcad_training.recipe import Schedule
from xcad_training.stage import Stage
from xcad_training.storage import load_state, save_state

pytestmark = pytest.mark.filterwarnings("ignore")


class OneBadStep(Stage):
    """Its gradients stay finite, so no later step shows the fault."""

    def __init__(self, bad_step):
        super().__init__(Schedule(rounds=1, steps_per_round=13), seed=0, fingerprint="")
        self.weight, self.bad_step = torch.nn.Parameter(torch.ones(())), bad_step

    def draw(self, random, progress):
        return (torch.ones(()),)

    def loss(self, batch):
        return self.weight * batch[0] + (math.inf if self.global_step == self.bad_step else 0)


@pytest.mark.parametrize("step", range(13))
def test_a_loss_that_is_not_finite_at_any_step_is_named_before_anything_is_saved(step, tmp_path):
    with pytest.raises(DataError, match=f"the loss is inf at step {step}:"):
        OneBadStep(step).fit(tmp_path / "resume.safetensors")
    assert not list(tmp_path.iterdir())


class Validated(OneBadStep):
    def __init__(self, rounds):
        super().__init__(bad_step=None)
        self.schedule, self.validated = Schedule(rounds=rounds, steps_per_round=1, validate_every=2), []

    def val_dataloader(self):
        return torch.utils.data.DataLoader([0])

    def validation_step(self, batch):
        self.validated.append(self.current_epoch + 1)


@pytest.mark.parametrize(("rounds", "expected"), [(1, [1]), (4, [2, 4]), (5, [2, 4, 5])])
def test_the_last_round_is_always_validated(rounds, expected, tmp_path):
    (stage := Validated(rounds)).fit(tmp_path / "resume.safetensors")
    assert stage.validated == expected


@pytest.mark.parametrize(("before", "rounds", "warned"), [(2, 2, True), (2, 1, False), (1, 2, False), (None, 2, False)])
def test_going_on_with_other_devices_is_warned_of(before, rounds, warned, tmp_path, caplog):
    Validated(1).fit(file := tmp_path / "resume.safetensors")
    state = load_state(file)
    assert state.pop("processes") == 1
    save_state(file, state | ({"processes": before} if before else {}))
    Validated(rounds).fit(file)
    assert ("batch size changes" in caplog.text) == warned


class Drawn(OneBadStep):
    def __init__(self, rounds, processes):
        super().__init__(bad_step=None)
        self.schedule, self.seen = Schedule(rounds=rounds, steps_per_round=3), []
        self.drawing_processes = lambda: processes

    def draw(self, random, progress):
        return (torch.tensor(random.random(), dtype=torch.float32),)

    def loss(self, batch):
        self.seen.append(batch[0].item())
        return super().loss(batch)


@pytest.mark.parametrize("processes", [0, 2])
def test_a_resumed_run_draws_what_an_unbroken_one_does(processes, tmp_path):
    (unbroken := Drawn(3, 0)).fit(tmp_path / "unbroken.safetensors")
    parts = [Drawn(rounds, processes) for rounds in (1, 3)]
    for part in parts:
        part.fit(tmp_path / "resume.safetensors")
    assert parts[0].seen + parts[1].seen == unbroken.seen and len(set(unbroken.seen)) == 9


class Signalled(OneBadStep):
    def __init__(self, number):
        super().__init__(bad_step=None)
        self.number = number

    def loss(self, batch):
        if self.global_step == 3:
            signal.raise_signal(self.number)
        return super().loss(batch)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_run_as_a_failure_with_a_message(number, tmp_path):
    usual = signal.getsignal(signal.SIGINT)
    with pytest.raises(SystemExit, match="no new checkpoint"):
        Signalled(number).fit(tmp_path / "resume.safetensors")
    signal.signal(signal.SIGINT, usual)  # Lightning ignores it from then on


TERMINATED_WHILE_SAVING = """
import signal, sys, time
from pathlib import Path
from test_stage import OneBadStep
from xcad_training.stage import Cluster

class Terminated(OneBadStep):
    def on_save_checkpoint(self, checkpoint):
        if self.global_rank == 0:
            time.sleep(1)  # until the other waits for the save
            signal.raise_signal(signal.SIGTERM)

Terminated(bad_step=None).fit(Path(sys.argv[1]), Cluster(devices=2))
"""


def test_two_processes_that_are_terminated_while_saving_do_not_wait_for_each_other(no_gpu, tmp_path):
    (tmp_path / "run.py").write_text(TERMINATED_WHILE_SAVING)
    command = [sys.executable, tmp_path / "run.py", tmp_path / "resume.safetensors"]
    environment = no_gpu | {"PYTHONPATH": str(Path(__file__).parent)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=90, check=False)
    assert done.returncode == 1 and "Run the same command again" in done.stderr and "Traceback" not in done.stderr
