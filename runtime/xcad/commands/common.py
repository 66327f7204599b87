"""Options, messages and exit statuses that all of xcad's commands share."""

import gc
import io
import logging
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from xcad.errors import XcadError
from xcad.extras import needs_extra as needs_extra
from xcad.log import logger

FAILED, WRONG_CALL, UNSUITABLE = 1, 2, 3

ModelOption = Annotated[str, typer.Option(help="A shipped model's name, or a bundle's folder.", metavar="NAME_OR_DIR")]
DataFolder = Annotated[Path, typer.Option(help="The folder that holds the data sets.", exists=True, file_okay=False)]
ThreadsOption = Annotated[int | None, typer.Option(min=1, max=256, help="CPU threads. Default: the cores, up to 8.")]
EnginesOption = Annotated[Path | None, typer.Option(help="The folder of TensorRT engines, in place of the cache.")]
RebuildOption = Annotated[bool, typer.Option(help="Whether a missing, stale or damaged engine may be built.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def make_app(description: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=description,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": str.lower},
    )


def run(app: typer.Typer) -> None:
    """Run a command, turning each expected failure into one line and an exit status."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, or a program with no console
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a console that lacks a character must not end the run
    # These are about metadata, which may name the patient, and about sizes that are within our own limit.
    warnings.filterwarnings("ignore", module=r"PIL|pydicom|highdicom|xcad\.dicom")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    gc.freeze()  # the modules imported so far are never garbage, and searching them slows both start and exit
    try:
        app()
    except XcadError as error:
        complain(f"Error: {error}")
        sys.exit(WRONG_CALL if error.code == "bad_argument" else FAILED)
    except OSError as error:
        complain(f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {error}")
        sys.exit(FAILED)


def complain(message: str) -> None:
    print(printable(message), file=sys.stderr)


def printable(text: str) -> str:
    """One line that can't steer a terminal, whatever a file's name holds."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
