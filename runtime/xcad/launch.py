"""The commands' entry points. Nothing heavy is imported here, so that Ctrl-C is quiet from the start."""

import signal
from collections.abc import Callable
from importlib import import_module


def _entry_point(module: str) -> Callable[[], None]:
    def launch() -> None:
        usual = signal.getsignal(signal.SIGINT)
        if usual is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # there is nothing to clean up yet
        main = import_module(module).main
        signal.signal(signal.SIGINT, usual)
        main()

    return launch


infer = _entry_point("xcad.commands.infer")
doctor = _entry_point("xcad.commands.doctor")
serve = _entry_point("xcad.commands.serve")
train = _entry_point("xcad_training.cli")
export = _entry_point("xcad_export.cli")
bench = _entry_point("xcad_benchmarks.cli")
